//! The message formats, and the one place that spells values. No I/O.

mod name;
mod options;

pub use options::{
    BinaryMode, DebeziumOptions, DecimalMode, Format, FormatOptions, IntervalMode, OggStyle, TimePrecision,
};
