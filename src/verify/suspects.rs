//! The keys whose rows differed in one look, until each is cleared or proven. No I/O.
//!
//! ```text
//!   look ─────────── the job delivers all that the look saw ─────────── look
//!   └──────────────────────────── one window ──────────────────────────────┘
//! ```
//!
//! A key that held still on both sides for a window has no change on its way, so what the second look shows is final.
//! A *version*, the transaction that wrote a row, tells holding still from changing and changing back. A row that
//! the source lacks has none there, but the job's delete and insert would give it another in the target.
//!
//! A row that never holds still is cleared once the target has values that the source was seen to have: it was
//! right as of then. That does not go for a row without a key, of which the target may have any number by chance.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use super::report::{Difference, DifferenceKind};
use super::sides::{ScannedRow, Versions};
use super::sums::{Key, KeySums, State, Sum};

/// How many windows in a row stand in for a version that a server does not tell.
pub const WINDOWS_WITHOUT_VERSIONS: u32 = 3;
/// How many keys a message names.
const NAMED: usize = 5;

pub struct Suspects {
    /// By the key's digest.
    open: HashMap<u64, Suspect>,
    proven: Vec<Suspect>,
    versions: Versions,
}

pub struct Suspect {
    pub key: Key,
    /// As last seen.
    pub source: State,
    pub target: State,
    /// All that the source was seen to have before.
    earlier: HashSet<Sum>,
    has_moved: bool,
    still_windows: u32,
}

/// What one side has under some keys.
pub struct Look(HashMap<u64, State>);

impl Look {
    pub fn of<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Self {
        Self(keys.into_iter().map(|key| (key.digest, State::default())).collect())
    }

    pub fn add(&mut self, row: &ScannedRow<'_>) {
        self.0.entry(row.digest.key).and_modify(|state| state.add(row));
    }

    pub fn get(&self, key: &Key) -> State {
        self.0.get(&key.digest).copied().unwrap_or_default()
    }
}

impl Suspects {
    pub fn new(source: KeySums<'_>, target: KeySums<'_>, versions: Versions) -> Self {
        let suspect = |(key, source, target)| Suspect::new(key, source, target);
        let open = source.unequal_keys(target).map(suspect).map(|suspect| (suspect.key.digest, suspect));
        Self { open: open.collect(), proven: Vec::new(), versions }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.open.values().map(|suspect| &suspect.key)
    }

    /// Whether any is of a table with a key.
    pub fn have_keys(&self) -> bool {
        self.keys().any(|key| !key.is_whole_row)
    }

    pub fn new_look(&self) -> Look {
        Look::of(self.keys())
    }

    /// Takes in a look within a window.
    pub fn note_source(&mut self, source: &Look) {
        self.open.values_mut().for_each(|suspect| suspect.note_source(source.get(&suspect.key)));
    }

    /// Takes in a look that began after the job had delivered all that the one before saw.
    pub fn end_window(&mut self, source: &Look, target: &Look) {
        let versions = self.versions;
        let settled = self.open.extract_if(|_, suspect| {
            suspect.end_window(source.get(&suspect.key), target.get(&suspect.key));
            suspect.is_cleared() || suspect.still_windows >= suspect.windows_needed(versions)
        });
        self.proven.extend(settled.map(|(_, suspect)| suspect).filter(|suspect| !suspect.is_cleared()));
    }

    /// For when nothing is on its way.
    pub fn prove_all(&mut self) {
        self.proven.extend(self.open.drain().map(|(_, suspect)| suspect));
    }

    pub fn into_proven(self) -> Vec<Suspect> {
        self.proven
    }
}

/// Their number, and a few of them.
pub fn describe<'a>(keys: impl Iterator<Item = &'a Key>) -> String {
    let mut keys = Vec::from_iter(keys.map(|key| key.shown.as_str()));
    keys.sort_by_key(|key| (key.len(), *key));
    format!("{}, as {}", keys.len(), keys[..keys.len().min(NAMED)].join(", "))
}

impl Suspect {
    fn new(key: Key, source: State, target: State) -> Self {
        Self { key, source, target, earlier: HashSet::new(), has_moved: false, still_windows: 0 }
    }

    fn note_source(&mut self, state: State) {
        if state != self.source {
            self.earlier.insert(self.source.sum);
            (self.source, self.has_moved) = (state, true);
        }
    }

    fn end_window(&mut self, source: State, target: State) {
        self.note_source(source);
        let has_moved = std::mem::take(&mut self.has_moved) || target != self.target;
        (self.target, self.still_windows) = (target, if has_moved { 0 } else { self.still_windows + 1 });
    }

    fn is_cleared(&self) -> bool {
        let is_equal = self.source.sum == self.target.sum;
        match self.key.is_whole_row {
            true => is_equal && (self.still_windows > 0 || self.source.sum.rows == 0),
            false => is_equal || self.earlier.contains(&self.target.sum),
        }
    }

    fn windows_needed(&self, versions: Versions) -> u32 {
        let rests_on_target = self.kind() == DifferenceKind::Extra;
        if versions.source && (versions.target || !rests_on_target) { 1 } else { WINDOWS_WITHOUT_VERSIONS }
    }

    pub fn kind(&self) -> DifferenceKind {
        match self.source.sum.rows.cmp(&self.target.sum.rows) {
            Ordering::Greater => DifferenceKind::Missing,
            Ordering::Less => DifferenceKind::Extra,
            Ordering::Equal => DifferenceKind::Changed,
        }
    }

    pub fn into_difference(self) -> Difference {
        Difference { kind: self.kind(), key: self.key.shown }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row's value and its version, or with a value of 0 no row.
    type Row = (u64, u64);

    fn state((value, versions): Row, is_whole_row: bool) -> State {
        let rows = if is_whole_row { value } else { value.min(1) };
        State { sum: Sum { rows, digests: value }, versions }
    }

    /// The verdict after these looks at the source and the target. Without a key, the value counts copies.
    fn verdict(is_whole_row: bool, has_target_versions: bool, looks: &[(Row, Row)]) -> &'static str {
        let key = Key { digest: 1, shown: String::new(), handles: Vec::new(), is_whole_row };
        let suspect = Suspect::new(key, state(looks[0].0, is_whole_row), state(looks[0].1, is_whole_row));
        let versions = Versions { source: true, target: has_target_versions };
        let mut suspects = Suspects { open: HashMap::from([(1, suspect)]), proven: Vec::new(), versions };
        let look = |row| Look(HashMap::from([(1, state(row, is_whole_row))]));
        looks[1..].iter().for_each(|&(source, target)| suspects.end_window(&look(source), &look(target)));
        match (suspects.is_empty(), suspects.proven.is_empty()) {
            (false, _) => "open",
            (true, true) => "equal",
            (true, false) => "different",
        }
    }

    #[test]
    fn only_a_row_that_held_still_is_different() {
        const NONE: Row = (0, 0);
        for (expected, looks) in [
            ("different", [((5, 1), (4, 1)), ((5, 1), (4, 1))]),
            ("different", [(NONE, (4, 1)), (NONE, (4, 1))]),
            ("equal", [((5, 1), (4, 1)), ((5, 1), (5, 2))]),
            ("equal", [((5, 1), (4, 1)), ((9, 7), (5, 2))]),
            ("open", [((5, 1), (4, 1)), ((9, 7), (6, 2))]),
            // Changed, and changed back.
            ("open", [((5, 1), (4, 1)), ((5, 3), (4, 1))]),
            ("open", [(NONE, (4, 1)), (NONE, (4, 2))]),
        ] {
            assert_eq!(verdict(false, true, &looks), expected, "{looks:?}");
        }
        let extra = [(NONE, (4, 0)); 1 + WINDOWS_WITHOUT_VERSIONS as usize];
        assert_eq!([&extra[1..], &extra].map(|looks| verdict(false, false, looks)), ["open", "different"]);
    }

    #[test]
    fn copies_of_a_row_are_not_equal_by_chance() {
        // The target lacks one all along.
        let looks =
            [((5, 5), (4, 4)), ((6, 6), (5, 5)), ((5, 7), (5, 5)), ((5, 7), (4, 6)), ((5, 7), (4, 6))];
        assert_eq!([&looks[..4], &looks].map(|looks| verdict(true, true, looks)), ["open", "different"]);
    }
}
