//! The destinations, each behind the [`Sink`] trait.

mod console;
mod contract;
mod conveyor;

pub use console::Console;
pub use contract::{Sink, SinkContext};
