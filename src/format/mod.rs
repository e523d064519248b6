//! The message formats, and the one place that spells values. No I/O.

mod canal;
mod debezium;
mod delimited;
mod encoder;
mod json_text;
mod messages;
mod name;
mod object;
mod ogg;
mod options;
mod read;
#[cfg(test)]
mod tests;
mod value;
#[cfg(test)]
mod value_tests;
mod warnings;
mod wrapped;

pub use delimited::Delimited;
pub use encoder::Encoder;
pub use messages::{Image, Message, Messages};
pub use object::JsonObject;
pub use options::{
    BinaryMode, DebeziumOptions, DecimalMode, Format, FormatOptions, IntervalMode, OggStyle, TimePrecision,
};
pub use read::{
    ClockReading, Field, Json, MessageReader, OnError, ReadOptions, Skipped, Splitter, write_element,
    write_plain_number, write_server_text, write_temporal,
};
pub use value::{Separator, write_array, write_json, write_plain};
#[cfg(feature = "arrow")]
pub use {value::write_text, warnings::Warnings};
