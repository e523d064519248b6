//! The destinations, each behind the [`Sink`] trait.

mod console;
mod contract;
pub mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod known_tables;
mod line_writer;
mod local_file;

pub use console::Console;
pub use contract::{History, Sink, SinkContext};
pub use jdbc::Jdbc;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
pub use local_file::LocalFile;

pub use crate::model::Capabilities;
