//! What a source's options decide for every sink, and the options that shape messages.

use std::cell::Cell;

use chrono_tz::Tz;

use super::{Endpoint, Options};
use crate::format::{
    BinaryMode, DebeziumOptions, DecimalMode, Format, FormatOptions, IntervalMode, OggStyle, TimePrecision,
};

/// What the sinks inherit from the source.
pub struct Inherited {
    /// `exactly_once`, which turns on each sink's exactly-once mode.
    pub exactly_once: bool,
    /// Where the source is, if it is a database.
    pub(super) database: Option<Endpoint>,
    /// Whether the source may send updates and deletes.
    pub(super) has_changes: bool,
    /// The source's `format`, unless it is `DEFAULT`.
    pub(super) format: Option<Format>,
    /// Whether some sink writes that format.
    pub(super) format_is_used: Cell<bool>,
    shared: FormatOptions,
}

impl Inherited {
    /// Reads `exactly_once`, `server-time-zone` and the `debezium` block's message settings.
    pub fn parse(source: &Options) -> Self {
        let mut shared = FormatOptions::new(Format::default());
        shared.time_zone = source.get("server-time-zone").parse(time_zone).unwrap_or(shared.time_zone);
        shared.debezium = debezium(source);
        Self {
            exactly_once: source.get("exactly_once").boolean().unwrap_or(false),
            database: None,
            has_changes: true,
            format: None,
            format_is_used: Cell::new(false),
            shared,
        }
    }

    /// Reads a sink's format from the option with these `names`, and then its settings.
    pub fn format(&self, sink: &Options, names: &[&str], default: Format) -> FormatOptions {
        let setting = sink.any(names);
        let format = setting.choice(&Format::NAMES).or(self.format).unwrap_or(default);
        if self.format == Some(format) {
            self.format_is_used.set(true);
        }
        if self.has_changes && !format.marks_deletes() {
            setting.warn(format_args!(
                "is {format}, which cannot mark a delete or an update; rows, ogg_json and debezium_json can"
            ));
        }
        self.settings(sink, format)
    }

    /// Reads the settings of a format that is already chosen.
    pub fn settings(&self, sink: &Options, format: Format) -> FormatOptions {
        let mut options = FormatOptions { format, ..self.shared.clone() };
        let (style, delimiter) = (sink.get("ogg_json.style"), sink.get("field_delimiter"));
        if format == Format::OggJson {
            let styles = [("goldengate", OggStyle::GoldenGate), ("seatunnel", OggStyle::SeaTunnel)];
            options.ogg_style = style.choice(&styles).unwrap_or_default();
        } else {
            style.ignored(format_args!("the format is {format}"));
        }
        if format == Format::Text {
            options.field_delimiter = delimiter.name().unwrap_or(options.field_delimiter);
        } else if format != Format::Csv || delimiter.text().is_some_and(|text| text != ",") {
            delimiter.ignored(format_args!("the format is {format}, not text"));
        }
        options
    }
}

fn debezium(source: &Options) -> DebeziumOptions {
    let default = DebeziumOptions::default();
    let option = |name| source.debezium(name);
    let precise = option("decimal.format")
        .or(option("value.converter.decimal.format"))
        .choice(&[("numeric", DecimalMode::PreciseNumber), ("base64", DecimalMode::PreciseBase64)])
        .unwrap_or(default.decimals);
    let decimals = [("precise", precise), ("double", DecimalMode::Double), ("string", DecimalMode::String)];
    let times = [
        ("adaptive", TimePrecision::Adaptive),
        ("adaptive_time_microseconds", TimePrecision::AdaptiveTimeMicroseconds),
        ("connect", TimePrecision::Connect),
    ];
    let binary = [("bytes", BinaryMode::Bytes), ("base64", BinaryMode::Base64), ("hex", BinaryMode::Hex)];
    let intervals = [("numeric", IntervalMode::Numeric), ("string", IntervalMode::String)];
    option("value.converter.replace.null.with.default").only(&["false"], "a NULL is always written as null");
    option("hstore.handling.mode").only(&["json"], "hstore is always written as a string");
    DebeziumOptions {
        server_name: option("database.server.name")
            .or(option("topic.prefix"))
            .name()
            .unwrap_or(default.server_name),
        key_schemas: option("key.converter.schemas.enable").boolean().unwrap_or(default.key_schemas),
        value_schemas: option("value.converter.schemas.enable").boolean().unwrap_or(default.value_schemas),
        tombstones: option("tombstones.on.delete").boolean().unwrap_or(default.tombstones),
        placeholder: option("unavailable.value.placeholder")
            .or(option("toasted.value.placeholder"))
            .text()
            .unwrap_or(default.placeholder),
        decimals: option("decimal.handling.mode").choice(&decimals).unwrap_or(precise),
        times: option("time.precision.mode").choice(&times).unwrap_or(default.times),
        binary: option("binary.handling.mode").choice(&binary).unwrap_or(default.binary),
        intervals: option("interval.handling.mode").choice(&intervals).unwrap_or(default.intervals),
    }
}

/// A zone as Java names it: a region, or an offset east of Greenwich such as `+08:00` or `GMT+8`.
pub(super) fn time_zone(text: &str) -> Result<Tz, &'static str> {
    let text = text.trim();
    let offset =
        ["UTC", "GMT", "UT", "Z"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    let zone = if offset.is_empty() { Some(Tz::UTC) } else { fixed_zone(offset) };
    zone.or_else(|| chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(text)))
        .ok_or("must be a zone such as Asia/Shanghai, or an offset that some zone keeps all year, such as +08:00")
}

fn fixed_zone(offset: &str) -> Option<Tz> {
    let (sign, digits) = offset.split_at_checked(1)?;
    let (hours, minutes) = digits
        .split_once(':')
        .or(digits.split_at_checked(2).filter(|_| digits.len() == 4))
        .unwrap_or((digits, "00"));
    match (sign, hours.parse::<u8>().ok()?, minutes) {
        // The names under Etc count westwards.
        ("+", hours, "00") => format!("Etc/GMT-{hours}").parse().ok(),
        ("-", hours, "00") => format!("Etc/GMT+{hours}").parse().ok(),
        ("-", 9, "30") => Some(Tz::Pacific__Marquesas),
        ("+", 3, "30") => Some(Tz::Asia__Tehran),
        ("+", 4, "30") => Some(Tz::Asia__Kabul),
        ("+", 5, "30") => Some(Tz::Asia__Kolkata),
        ("+", 5, "45") => Some(Tz::Asia__Kathmandu),
        ("+", 6, "30") => Some(Tz::Asia__Yangon),
        ("+", 8, "45") => Some(Tz::Australia__Eucla),
        ("+", 9, "30") => Some(Tz::Australia__Darwin),
        _ => None,
    }
}
