//! What is remembered of a side's rows: sums for every range, and keys for a few.

use std::collections::{HashMap, HashSet};

use super::digest::Digest;
use super::sides::ScannedRow;

const RANGE_BITS: u32 = 18;

/// The most rows, of both sides together, whose keys are held at once.
const MAX_HELD_ROWS: u64 = 200_000;

/// Ranges to be looked into in one scan.
pub type Ranges = HashSet<usize>;

/// A bag of rows. Unlike an exclusive or, a sum tells two equal rows from none.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    pub rows: u64,
    pub digests: u64,
}

impl Sum {
    fn add(&mut self, digest: Digest) {
        self.rows += 1;
        self.digests = self.digests.wrapping_add(digest.row);
    }
}

fn range_of(digest: Digest) -> usize {
    (digest.key >> (u64::BITS - RANGE_BITS)) as usize
}

pub struct RangeSums(Vec<Sum>);

impl Default for RangeSums {
    fn default() -> Self {
        Self(vec![Sum::default(); 1 << RANGE_BITS])
    }
}

impl RangeSums {
    pub fn add(&mut self, digest: Digest) {
        self.0[range_of(digest)].add(digest);
    }

    pub fn rows(&self) -> u64 {
        self.0.iter().map(|sum| sum.rows).sum()
    }

    /// The ranges that differ, in groups that each fit in a [`KeySums`].
    pub fn unequal_ranges(&self, other: &Self) -> Vec<Ranges> {
        let (mut groups, mut held) = (Vec::<Ranges>::new(), 0);
        for (range, (own, other)) in self.0.iter().zip(&other.0).enumerate().filter(|(_, (a, b))| a != b) {
            let rows = own.rows + other.rows;
            held += rows;
            match groups.last_mut() {
                Some(group) if held <= MAX_HELD_ROWS => group.extend([range]),
                _ => {
                    groups.push(Ranges::from([range]));
                    held = rows;
                }
            }
        }
        groups
    }
}

/// What names some rows.
pub struct Key {
    pub digest: u64,
    /// As `(id=7)`.
    pub shown: String,
    /// The literals by which a server can find it, each with its column's place in the target.
    pub handles: Vec<(usize, String)>,
    /// Whether the table has no key.
    pub is_whole_row: bool,
}

/// What one side has under a key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct State {
    pub sum: Sum,
    /// The sum of the rows' versions.
    pub versions: u64,
}

impl State {
    pub fn add(&mut self, row: &ScannedRow<'_>) {
        self.sum.add(row.digest);
        self.versions = self.versions.wrapping_add(row.version);
    }
}

/// Each key in some ranges, by its digest.
pub struct KeySums<'a> {
    ranges: &'a Ranges,
    keys: HashMap<u64, (Key, State)>,
}

impl<'a> KeySums<'a> {
    pub fn new(ranges: &'a Ranges) -> Self {
        Self { ranges, keys: HashMap::new() }
    }

    pub fn add(&mut self, row: &ScannedRow<'_>) {
        if self.ranges.contains(&range_of(row.digest)) {
            self.keys.entry(row.digest.key).or_insert_with(|| (row.key(), State::default())).1.add(row);
        }
    }

    /// The keys under which the target has other rows than these, with the state of each side.
    pub fn unequal_keys(self, mut target: KeySums<'_>) -> impl Iterator<Item = (Key, State, State)> + use<> {
        let mut other = |digest| target.keys.remove(&digest).map(|(_, state)| state).unwrap_or_default();
        let both =
            Vec::from_iter(self.keys.into_iter().map(|(digest, (key, own))| (key, own, other(digest))));
        let extra = target.keys.into_values().map(|(key, other)| (key, State::default(), other));
        both.into_iter().filter(|(_, own, other)| own.sum != other.sum).chain(extra)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unequal_ranges_come_in_groups_that_fit_in_memory() {
        let (mut full, mut rng) = (RangeSums::default(), fastrand::Rng::with_seed(1));
        (0..2 * MAX_HELD_ROWS + 1000).for_each(|_| full.add(Digest { key: rng.u64(..), row: 0 }));
        let groups = full.unequal_ranges(&RangeSums::default());
        let sizes: Vec<u64> =
            groups.iter().map(|group| group.iter().map(|&range| full.0[range].rows).sum()).collect();
        assert!(sizes.len() == 3 && sizes.iter().all(|&rows| rows <= MAX_HELD_ROWS), "{sizes:?}");
        assert_eq!(sizes.iter().sum::<u64>(), full.rows());
        assert!(full.unequal_ranges(&full).is_empty());
    }
}
