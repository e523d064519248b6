//! The destinations, each behind the [`Sink`] trait.

mod console;
mod contract;
mod conveyor;
mod jdbc;
mod local_file;

pub use console::Console;
pub use contract::{Sink, SinkContext};
pub use jdbc::Jdbc;
pub use local_file::LocalFile;
