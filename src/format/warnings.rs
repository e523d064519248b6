//! Warnings that would otherwise come with every row.

use std::collections::HashSet;
use std::fmt::Arguments;
use std::hash::{BuildHasher, Hash};

/// Tables may come and go without end, and nobody reads more warnings than this.
const MOST: usize = 1000;

/// Remembers what has been warned of.
#[derive(Default)]
pub struct Warnings(HashSet<u64>);

impl Warnings {
    /// Logs the text, unless there was one on this subject.
    #[cold]
    pub fn once(&mut self, subject: impl Hash, text: Arguments<'_>) {
        if self.0.len() < MOST && self.0.insert(self.0.hasher().hash_one(subject)) {
            tracing::warn!("{text}");
        }
    }
}
