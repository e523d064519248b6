//! Splits tables into chunks that readers take in parallel.

mod key;
mod splitter;
mod strategy;

pub use key::{Edge, Key, KeyColumn, KeyRange, SplitKey};
pub use splitter::{Chunk, Splitter};
pub use strategy::Strategy;
