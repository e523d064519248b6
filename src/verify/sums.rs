//! What is remembered of a side's rows: sums for every range, and keys for a few.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use super::digest::Digest;
use super::report::{Difference, DifferenceKind};
use super::sides::ScannedRow;

const RANGE_BITS: u32 = 18;

/// The most rows, of both sides together, whose keys are held at once.
const MAX_HELD_ROWS: u64 = 200_000;

/// Ranges to be looked into in one scan.
pub type Ranges = HashSet<usize>;

/// A bag of rows. Unlike an exclusive or, a sum tells two equal rows from none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Sum {
    rows: u64,
    digests: u64,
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

/// Each key in some ranges, by its digest.
pub struct KeySums<'a> {
    ranges: &'a Ranges,
    keys: HashMap<u64, (String, Sum)>,
}

impl<'a> KeySums<'a> {
    pub fn new(ranges: &'a Ranges) -> Self {
        Self { ranges, keys: HashMap::new() }
    }

    pub fn add(&mut self, row: ScannedRow<'_>) {
        if self.ranges.contains(&range_of(row.digest)) {
            let entry =
                self.keys.entry(row.digest.key).or_insert_with(|| (row.describe_key(), Sum::default()));
            entry.1.add(row.digest);
        }
    }

    /// How the target's rows differ from these.
    pub fn differences(self, mut target: Self) -> Vec<Difference> {
        let mut found = Vec::new();
        for (digest, (key, own)) in self.keys {
            let (_, other) = target.keys.remove(&digest).unwrap_or_default();
            let kind = match own.rows.cmp(&other.rows) {
                Ordering::Greater => DifferenceKind::Missing,
                Ordering::Less => DifferenceKind::Extra,
                Ordering::Equal if own == other => continue,
                Ordering::Equal => DifferenceKind::Changed,
            };
            found.push(Difference { kind, key });
        }
        found.extend(
            target.keys.into_values().map(|(key, _)| Difference { kind: DifferenceKind::Extra, key }),
        );
        found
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
