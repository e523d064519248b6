//! The destinations, each behind the [`Sink`] trait.

mod contract;

pub use contract::{Sink, SinkContext};
