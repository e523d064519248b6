//! The options that shape Debezium's messages.

use crate::format::{BinaryMode, DebeziumOptions, DecimalMode, IntervalMode, TimePrecision};
use crate::job::{Options, Setting};

/// The options, and the settings among them that only `compatible_debezium_json` heeds.
pub(in crate::job) fn parse<'a>(source: &'a Options) -> (DebeziumOptions, Vec<Setting<'a>>) {
    let default = DebeziumOptions::default();
    let option = |name| source.debezium(name);
    let server_name = option("database.server.name").or(option("topic.prefix"));
    let decimal_format = option("decimal.format").or(option("value.converter.decimal.format"));
    let [key_schemas, value_schemas, tombstones] =
        ["key.converter.schemas.enable", "value.converter.schemas.enable", "tombstones.on.delete"]
            .map(option);
    let [decimals, times, binary, intervals] =
        ["decimal.handling.mode", "time.precision.mode", "binary.handling.mode", "interval.handling.mode"]
            .map(option);
    option("value.converter.replace.null.with.default").only(&["false"], "a NULL is always written as null");
    option("hstore.handling.mode").only(&["json"], "hstore is always written as a string");

    let precise = decimal_format.choice(&DECIMAL_FORMATS).unwrap_or(default.decimals);
    let decimal_modes =
        [("precise", precise), ("double", DecimalMode::Double), ("string", DecimalMode::String)];
    let options = DebeziumOptions {
        server_name: server_name.name().unwrap_or(default.server_name),
        key_schemas: key_schemas.boolean().unwrap_or(default.key_schemas),
        value_schemas: value_schemas.boolean().unwrap_or(default.value_schemas),
        tombstones: tombstones.boolean().unwrap_or(default.tombstones),
        placeholder: placeholder(source).unwrap_or(default.placeholder),
        decimals: decimals.choice(&decimal_modes).unwrap_or(precise),
        times: times.choice(&TIME_MODES).unwrap_or(default.times),
        binary: binary.choice(&BINARY_MODES).unwrap_or(default.binary),
        intervals: intervals.choice(&INTERVAL_MODES).unwrap_or(default.intervals),
    };
    let settings = vec![
        server_name,
        decimal_format,
        key_schemas,
        value_schemas,
        tombstones,
        decimals,
        times,
        binary,
        intervals,
    ];
    (options, settings)
}

/// What stands for a value that the server did not send, in messages written and read.
pub(in crate::job) fn placeholder(source: &Options) -> Option<String> {
    source.debezium("unavailable.value.placeholder").or(source.debezium("toasted.value.placeholder")).name()
}

const DECIMAL_FORMATS: [(&str, DecimalMode); 2] =
    [("numeric", DecimalMode::PreciseNumber), ("base64", DecimalMode::PreciseBase64)];

const TIME_MODES: [(&str, TimePrecision); 3] = [
    ("adaptive", TimePrecision::Adaptive),
    ("adaptive_time_microseconds", TimePrecision::AdaptiveTimeMicroseconds),
    ("connect", TimePrecision::Connect),
];

const BINARY_MODES: [(&str, BinaryMode); 3] =
    [("bytes", BinaryMode::Bytes), ("base64", BinaryMode::Base64), ("hex", BinaryMode::Hex)];

const INTERVAL_MODES: [(&str, IntervalMode); 2] =
    [("numeric", IntervalMode::Numeric), ("string", IntervalMode::String)];
