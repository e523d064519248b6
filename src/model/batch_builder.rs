use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use super::batch::{Cell, Entry, Marks};
use super::{Batch, Change, ChangeKind, Datum, Error, KeyChange, Origin, Result, Table};

/// A row image within the batch being built.
#[derive(Clone, Copy, Debug)]
pub struct RowId(NonZeroU32);

impl RowId {
    #[inline]
    pub(super) fn first_cell(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Builds a [`Batch`]: name the origin, add a change's images, then push the change.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    batch: Batch,
    origin: Origin,
    origin_is_stored: bool,
}

/// Large enough to spread the cost of a hand-over, small enough to stay in the processor's cache.
const FULL_SIZE: usize = 256 << 10;

/// How far back to look for a large value before storing it again: over the widest row.
const RECENT_VALUES: usize = 4096;

/// How far back to look for a table before storing it again.
const RECENT_TABLES: usize = 8;

impl BatchBuilder {
    /// Sets the origin of the changes pushed from now on, in this batch and later ones.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
        self.origin_is_stored = false;
    }

    /// Adds an image, with one value for each column of its table.
    #[inline]
    pub fn row<'a>(&mut self, values: impl IntoIterator<Item = Datum<'a>>) -> RowId {
        let id = self.start_row();
        for value in values {
            self.value(value);
        }
        id
    }

    /// Starts an image whose values are added one by one.
    #[inline]
    pub fn start_row(&self) -> RowId {
        RowId(NonZeroU32::MIN.saturating_add(self.batch.cells.len() as u32))
    }

    /// Adds the next value of the image.
    #[inline]
    pub fn value(&mut self, value: Datum<'_>) {
        match value {
            Datum::Null => self.batch.cells.push(Cell::NULL),
            Datum::Absent => self.batch.cells.push(Cell::ABSENT),
            Datum::Text(text) if text.len() >= FULL_SIZE => self.large_value(text),
            Datum::Text(text) => self.value_with(|out| out.extend_from_slice(text)),
        }
    }

    /// Both images of an update share a large value that it left alone.
    #[cold]
    fn large_value(&mut self, text: &[u8]) {
        let mut recent = self.batch.cells.iter().copied().rev().take(RECENT_VALUES);
        match recent.find(|cell| cell.read(&self.batch.text) == Datum::Text(text)) {
            Some(same) => self.batch.cells.push(same),
            None => self.value_with(|out| out.extend_from_slice(text)),
        }
    }

    /// Adds the text that `write` appends as the next value of the image.
    #[inline]
    pub fn value_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = self.batch.text.len();
        let written = write(&mut self.batch.text);
        self.value_at(start..self.batch.text.len());
        // Keeps two invalid halves of a character from passing the UTF-8 check as one.
        self.batch.text.push(b'\t');
        written
    }

    /// Stores text that holds several values, each ended by an ASCII byte, and returns its offset.
    #[inline]
    pub fn store(&mut self, text: &[u8]) -> usize {
        self.batch.text.extend_from_slice(text);
        self.batch.text.len() - text.len()
    }

    /// Adds a range of the stored text as the next value of the image.
    #[inline]
    pub fn value_at(&mut self, range: Range<usize>) {
        self.batch.cells.push(Cell { start: range.start as u32, end: range.end as u32 });
    }

    /// Adds a change whose images were added before.
    #[inline]
    pub fn push(
        &mut self,
        kind: ChangeKind,
        table: &Arc<Table>,
        ordinal: u64,
        before: Option<RowId>,
        after: Option<RowId>,
    ) {
        if !self.origin_is_stored {
            self.batch.origins.push(self.origin.clone());
            self.origin_is_stored = true;
        }
        let origin = self.batch.origins.len() as u32 - 1;
        let table = self.table_index(table);
        let (marks, previous_table) = (Marks::default(), u32::MAX);
        self.batch.entries.push(Entry { kind, marks, table, previous_table, origin, ordinal, before, after });
    }

    /// Adds a schema change to the table of `like`, at its position, with no marks.
    pub fn push_schema(&mut self, previous: Option<&Arc<Table>>, like: Change<'_>) {
        self.push_like(ChangeKind::Schema, like.table(), like, None, None);
        self.mark(|marks| *marks = Marks::default());
        self.set_previous_table(previous);
    }

    /// Adds a change with the origin, position and marks of `like`, whose images were added before.
    pub fn push_like(
        &mut self,
        kind: ChangeKind,
        table: &Arc<Table>,
        like: Change<'_>,
        before: Option<RowId>,
        after: Option<RowId>,
    ) {
        if self.origin != *like.origin() {
            self.set_origin(like.origin().clone());
        }
        self.push(kind, table, like.position().ordinal, before, after);
        let key_only = like.is_key_only() && before.is_some();
        let key_change = like.key_change().filter(|_| kind == like.kind());
        self.mark(|marks| *marks = Marks { key_only, key_change, ..like.entry.marks });
    }

    /// Adds a change from another batch as `kind`, with its marks and the images that this kind has.
    pub fn copy_as(&mut self, kind: ChangeKind, change: Change<'_>) {
        let before = change.before().filter(|_| matches!(kind, ChangeKind::Update | ChangeKind::Delete));
        let after = change.after().filter(|_| matches!(kind, ChangeKind::Update | ChangeKind::Insert));
        let before = before.map(|row| self.row(row.datums()));
        let after = after.map(|row| self.row(row.datums()));
        self.push_like(kind, change.table(), change, before, after);
        self.set_previous_table(change.previous_table());
    }

    /// Says what the table was before the schema change just pushed.
    pub fn set_previous_table(&mut self, previous: Option<&Arc<Table>>) {
        if let Some((previous, entry)) = previous.zip(self.batch.entries.last_mut()) {
            entry.previous_table = self.batch.previous_tables.len() as u32;
            self.batch.previous_tables.push(Arc::clone(previous));
        }
    }

    /// Notes that the server logged less than the whole old row for the change just pushed.
    pub fn mark_key_only(&mut self) {
        self.mark(|marks| marks.key_only = true);
    }

    /// Notes that what the new row of the change just pushed lacks has gone from the table since.
    pub fn mark_overtaken(&mut self) {
        self.mark(|marks| marks.overtaken = true);
    }

    /// Notes that the old image of the update just pushed is no row of its own.
    pub fn mark_before_unwanted(&mut self) {
        self.mark(|marks| marks.before_unwanted = true);
    }

    /// Puts the change just pushed that much later.
    pub fn skip_ordinals(&mut self, count: u64) {
        self.batch.entries.last_mut().into_iter().for_each(|entry| entry.ordinal += count);
    }

    /// Sets, or clears, both transaction marks of the change just pushed.
    #[inline]
    pub fn mark_transaction(&mut self, begins: bool, ends: bool) {
        self.mark(|marks| (marks.begins, marks.ends) = (begins, ends));
    }

    /// Notes that the change just pushed ends its transaction, whether or not it begins it.
    #[inline]
    pub fn end_transaction(&mut self) {
        self.mark(|marks| marks.ends = true);
    }

    /// Notes that the change just pushed is one half of a change of key.
    pub fn mark_key_change(&mut self, half: KeyChange) {
        self.mark(|marks| marks.key_change = Some(half));
    }

    /// Makes the change just pushed a plain delete or insert, because its other half is left out.
    pub fn clear_key_change(&mut self) {
        self.mark(|marks| marks.key_change = None);
    }

    #[inline]
    fn mark(&mut self, set: impl FnOnce(&mut Marks)) {
        if let Some(entry) = self.batch.entries.last_mut() {
            set(&mut entry.marks);
        }
    }

    /// The change just pushed.
    pub fn last(&self) -> Option<Change<'_>> {
        self.batch.changes().next_back()
    }

    /// The changes pushed since there were `length`.
    #[cfg(feature = "kafka")]
    pub fn changes_from(&self, length: usize) -> impl Iterator<Item = Change<'_>> {
        self.batch.entries.iter().skip(length).map(|entry| Change { batch: &self.batch, entry })
    }

    /// The number of changes so far.
    pub fn len(&self) -> usize {
        self.batch.len()
    }

    /// Whether there is no change yet.
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// The length of all values so far, in bytes.
    pub fn text_size(&self) -> usize {
        self.batch.text_size()
    }

    /// Whether the batch is big enough to hand on.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.size() >= FULL_SIZE
    }

    /// Takes the batch and starts the next. Fails if a value is not UTF-8.
    pub fn finish(&mut self) -> Result<Batch> {
        // The next batch is probably like this one, unless this one held a huge value.
        let room = |used: usize, limit: usize| (used + used / 8).min(limit);
        let next = Batch {
            text: Vec::with_capacity(room(self.batch.text.len(), FULL_SIZE)),
            cells: Vec::with_capacity(room(self.batch.cells.len(), FULL_SIZE / size_of::<Cell>())),
            entries: Vec::with_capacity(room(self.batch.len(), FULL_SIZE / size_of::<Entry>())),
            ..Batch::default()
        };
        let batch = std::mem::replace(&mut self.batch, next);
        self.origin_is_stored = false;
        if batch.text.len() >= u32::MAX as usize {
            return Err(Error::fatal(
                "a change is larger than 4 GiB. Leave its largest column out with column.exclude.list",
            ));
        }
        if simdutf8::basic::from_utf8(&batch.text).is_err() {
            check_each_value(&batch)?;
        }
        Ok(batch)
    }

    /// Takes the batch but for its last change, or both halves of a change of key. That starts the
    /// next batch, where it can still be marked. `None` if there is nothing before it.
    pub fn finish_keeping_last(&mut self) -> Result<Option<Batch>> {
        let is_second_half = self.last().is_some_and(|last| last.key_change() == Some(KeyChange::New));
        let length = self.len().saturating_sub(1 + usize::from(is_second_half));
        if length == 0 {
            return Ok(None);
        }
        let (mut batch, origin) = (self.finish()?, self.origin.clone());
        let earlier = batch.text_of_first(length);
        if batch.text.len() - earlier > earlier.max(FULL_SIZE) && earlier <= 2 * FULL_SIZE {
            // A huge last change stays where it is, and the text before it is copied instead.
            let copy = batch.text[..earlier].to_vec();
            self.batch.text = std::mem::replace(&mut batch.text, copy);
            self.batch.cells.clone_from(&batch.cells);
            for change in batch.changes().skip(length) {
                self.push_like(
                    change.kind(),
                    change.table(),
                    change,
                    change.entry.before,
                    change.entry.after,
                );
                self.set_previous_table(change.previous_table());
            }
        } else {
            batch.changes().skip(length).for_each(|change| self.copy_as(change.kind(), change));
        }
        if self.origin != origin {
            self.set_origin(origin);
        }
        batch.truncate(length);
        // A huge value that moved on must not stay in memory twice.
        batch.text.shrink_to(2 * FULL_SIZE);
        Ok(Some(batch))
    }

    #[inline]
    fn table_index(&mut self, table: &Arc<Table>) -> u32 {
        let tables = &mut self.batch.tables;
        let age = tables.iter().rev().take(RECENT_TABLES).position(|known| Arc::ptr_eq(known, table));
        if age.is_none() {
            tables.push(Arc::clone(table));
        }
        (tables.len() - 1 - age.unwrap_or(0)) as u32
    }
}

fn check_each_value(batch: &Batch) -> Result<()> {
    for row in batch.changes().flat_map(|change| change.before().into_iter().chain(change.after())) {
        for (column, value) in row.table().columns().iter().zip(row.datums()) {
            if matches!(value, Datum::Text(text) if str::from_utf8(text).is_err()) {
                return Err(Error::fatal(format!(
                    "column {} of table {} holds bytes that cannot be converted to UTF-8, in row {}. \
                     Correct the value and run `gauss-cdc resnapshot`, or leave the column out with column.exclude.list",
                    column.name(),
                    row.table().name(),
                    row.describe_key(),
                )));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Column, ColumnType, TableName};

    fn insert(values: [Datum<'_>; 3]) -> Result<Batch> {
        let columns = ["a", "b", "c"].map(|name| Column::new(name, ColumnType::new("text", -1)));
        let table = Arc::new(Table::new(TableName::new("d", "s", "t"), columns.to_vec(), vec![0]));
        let mut builder = BatchBuilder::default();
        let row = builder.row(values);
        builder.push(ChangeKind::Insert, &table, 0, None, Some(row));
        builder.finish()
    }

    #[test]
    fn empty_null_and_absent_stay_apart() {
        let values = [Datum::Text(b""), Datum::Null, Datum::Absent];
        let batch = insert(values).unwrap();
        let row = batch.changes().next().unwrap().after().unwrap();
        assert_eq!(row.datums().collect::<Vec<_>>(), values);
    }

    #[test]
    fn a_change_of_key_is_kept_back_whole_and_leaves_nothing_behind() {
        let [first, second] = ["t", "u"].map(|name| crate::model::sample::table(name, &[("id", "int4")]));
        let mut builder = BatchBuilder::default();
        let row = builder.row([Datum::Text(b"1")]);
        builder.push(ChangeKind::Insert, &first, 0, None, Some(row));
        assert!(builder.finish_keeping_last().unwrap().is_none());
        builder.set_origin(Origin { commit: 9, ..Origin::default() });
        let [old, new] = [b"2", b"3"].map(|id| builder.row([Datum::Text(id)]));
        builder.push(ChangeKind::Delete, &second, 0, Some(old), None);
        builder.mark_transaction(true, false);
        builder.mark_key_change(KeyChange::Old);
        builder.push(ChangeKind::Insert, &second, 1, None, Some(new));
        builder.mark_key_change(KeyChange::New);

        let taken = builder.finish_keeping_last().unwrap().unwrap();
        assert_eq!(
            (taken.len(), taken.tables().len(), taken.origins().len(), taken.text_size()),
            (1, 1, 1, 2)
        );
        builder.end_transaction();
        let kept = builder.finish().unwrap();
        let describe = |it: Change<'_>| {
            let marks = (it.position().commit, it.begins_transaction(), it.ends_transaction());
            format!("{it:?} {marks:?} {:?}", it.key_change())
        };
        assert_eq!(
            kept.changes().map(describe).collect::<Vec<_>>(),
            [
                "Delete d.s.u (id=2) (9, true, false) Some(Old)",
                "Insert d.s.u (id=3) (9, false, true) Some(New)"
            ]
        );
    }

    #[test]
    fn a_large_value_is_stored_once_and_stays_in_place_when_kept_back() {
        let table = crate::model::sample::table("t", &[("id", "int4"), ("v", "text")]);
        let (mut builder, large) = (BatchBuilder::default(), vec![b'x'; 4 * FULL_SIZE]);
        let small = [Datum::Text(b"1"), Datum::Null];
        let images = [b"2", b"3"].map(|id| [Datum::Text(id), Datum::Text(&large)]);
        let row = builder.row(small);
        builder.push(ChangeKind::Insert, &table, 0, None, Some(row));
        let [old, new] = images.map(|image| builder.row(image));
        builder.push(ChangeKind::Update, &table, 2, Some(old), Some(new));
        assert!(builder.text_size() < 5 * FULL_SIZE);
        let place = builder.batch.text.as_ptr();

        let rows = |batch: &Batch, expected: &[[Datum<'_>; 2]]| {
            let rows = batch.changes().flat_map(|change| change.before().into_iter().chain(change.after()));
            assert!(rows.map(|row| [row.datum(0), row.datum(1)]).eq(expected.iter().copied()));
        };
        rows(&builder.finish_keeping_last().unwrap().unwrap(), &[small]);
        assert_eq!(builder.batch.text.as_ptr(), place);
        let row = builder.row(images[0]);
        builder.push(ChangeKind::Insert, &table, 4, None, Some(row));
        rows(&builder.finish_keeping_last().unwrap().unwrap(), &images);
        rows(&builder.finish().unwrap(), &images[..1]);
    }

    #[test]
    fn a_character_split_over_two_values_is_an_error_that_names_the_column() {
        let error = insert([Datum::Text(b"1"), Datum::Text(b"\xc3"), Datum::Text(b"\xa9")]).unwrap_err();
        assert!(error.to_string().starts_with("column b of table d.s.t"), "{error}");
    }
}
