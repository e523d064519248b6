//! The destinations, each behind the [`Sink`] trait.

mod console;
mod contract;
mod conveyor;
mod local_file;

pub use console::Console;
pub use contract::{Sink, SinkContext};
pub use local_file::LocalFile;
