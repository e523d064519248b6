//! The names of tables that were dropped, in a fixed space.

use serde::{Deserialize, Serialize};

use crate::model::TableName;

const WORDS: usize = 32;
const PROBES: u32 = 3;

/// A Bloom filter. A name that it wrongly takes for known costs only a needless truncate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DroppedNames([u64; WORDS]);

impl DroppedNames {
    pub fn is_empty(&self) -> bool {
        self.0 == [0; WORDS]
    }

    pub fn insert(&mut self, name: &TableName) {
        places(name).for_each(|(word, bit)| self.0[word] |= bit);
    }

    pub fn may_contain(&self, name: &TableName) -> bool {
        places(name).all(|(word, bit)| self.0[word] & bit != 0)
    }
}

/// Checkpoints store the filter, so this recipe is fixed.
fn places(name: &TableName) -> impl Iterator<Item = (usize, u64)> {
    let hash = crc32fast::hash(format!("{}\0{}", name.schema(), name.table()).as_bytes());
    (0..PROBES)
        .map(move |probe| hash.rotate_left(11 * probe) as usize)
        .map(|bits| (bits / 64 % WORDS, 1 << (bits % 64)))
}
