use std::sync::Arc;

use super::{Change, ChangeKind, Datum, KeyChange, Origin, RowId, Table};

/// Consecutive changes, in delivery order. A transaction may span batches, and a batch may span
/// transactions and tables.
///
/// A batch owns one buffer of text, and every value is a slice of it.
#[derive(Default)]
pub struct Batch {
    pub(super) text: Vec<u8>,
    pub(super) cells: Vec<Cell>,
    pub(super) entries: Vec<Entry>,
    pub(super) tables: Vec<Arc<Table>>,
    pub(super) origins: Vec<Origin>,
    /// What tables were before their schema changes.
    pub(super) previous_tables: Vec<Arc<Table>>,
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.changes()).finish()
    }
}

/// A range of the batch's text, or one of two markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    pub start: u32,
    pub end: u32,
}

impl Cell {
    pub const NULL: Self = Self { start: u32::MAX, end: 0 };
    pub const ABSENT: Self = Self { start: u32::MAX, end: 1 };

    #[inline]
    pub fn read(self, text: &[u8]) -> Datum<'_> {
        match text.get(self.start as usize..self.end as usize) {
            Some(bytes) => Datum::Text(bytes),
            None if self == Self::NULL => Datum::Null,
            None => Datum::Absent,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub kind: ChangeKind,
    pub marks: Marks,
    pub table: u32,
    /// Out of range if there is none.
    pub previous_table: u32,
    pub origin: u32,
    pub ordinal: u64,
    pub before: Option<RowId>,
    pub after: Option<RowId>,
}

/// What is known of a change beside its images.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Marks {
    /// The server logged less than the whole old row.
    pub key_only: bool,
    /// A transform left out the old row of this update, which is there only to say which row changed.
    pub before_unwanted: bool,
    /// The new row lacks values that could not be read back, since the row or their columns have gone.
    pub overtaken: bool,
    pub begins: bool,
    pub ends: bool,
    pub key_change: Option<KeyChange>,
}

impl Batch {
    /// The changes, in order.
    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change<'_>> + DoubleEndedIterator {
        self.entries.iter().map(|entry| Change { batch: self, entry })
    }

    /// The number of changes.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no change.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that the changes take, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.text.len() + size_of_val(&*self.cells) + size_of_val(&*self.entries)
    }

    /// The length of all values together, in bytes.
    pub(crate) fn text_size(&self) -> usize {
        self.text.len()
    }

    /// Every table that a change refers to, perhaps more than once.
    pub(crate) fn tables(&self) -> &[Arc<Table>] {
        &self.tables
    }

    /// Every origin that a change refers to, in order.
    pub(crate) fn origins(&self) -> &[Origin] {
        &self.origins
    }

    /// Where the cells of the first `length` changes end.
    fn cells_of_first(&self, length: usize) -> usize {
        let later =
            self.entries[length..].iter().flat_map(|entry| entry.before.into_iter().chain(entry.after));
        later.map(RowId::first_cell).min().unwrap_or(self.cells.len())
    }

    /// Where their text ends. A later value may share it, and so cannot tell.
    pub(super) fn text_of_first(&self, length: usize) -> usize {
        let values = self.cells[..self.cells_of_first(length)].iter().filter(|cell| cell.start != u32::MAX);
        values.map(|cell| cell.end as usize + 1).max().unwrap_or(0).min(self.text.len())
    }

    /// Drops the changes after the first `length`, and what only they refer to.
    pub(super) fn truncate(&mut self, length: usize) {
        self.text.truncate(self.text_of_first(length));
        self.cells.truncate(self.cells_of_first(length));
        self.entries.truncate(length);
        self.tables.truncate(self.entries.iter().map(|entry| entry.table as usize + 1).max().unwrap_or(0));
        self.origins.truncate(self.entries.last().map_or(0, |entry| entry.origin as usize + 1));
    }

    /// Makes the changes part of a snapshot, with their place in the output. Returns the next ordinal.
    pub(crate) fn place(&mut self, commit: u64, mut ordinal: u64) -> u64 {
        for origin in &mut self.origins {
            (origin.commit, origin.xid, origin.snapshot) = (commit, 0, true);
        }
        for entry in &mut self.entries {
            entry.ordinal = ordinal;
            // Readers take a delete and the very next ordinal for a change of key.
            // A transform may make an update a delete, or two inserts.
            ordinal += 1 + u64::from(entry.before.is_some() && entry.marks.key_change.is_none());
        }
        ordinal
    }
}
