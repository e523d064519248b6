//! Splits tables into chunks that readers take in parallel.

mod key;
mod splitter;
mod strategy;

pub use key::locate;
pub use splitter::{Splitter, sizes};
pub use strategy::Strategy;
