//! The options that say how messages are written and read.

mod debezium;
pub mod inherited;
mod read;
pub mod time_zone;
