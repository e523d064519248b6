use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::batch::{Cell, Entry};
use super::{Batch, Position, RowId, Table};

/// What a [`Change`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChangeKind {
    /// A new row, or a row of a snapshot. Has an `after` image.
    Insert,
    /// A row changed and kept its key. Has both images. A change of key is a delete and an insert.
    Update,
    /// A row is gone. Has a `before` image.
    Delete,
    /// Every row of the table is gone. Has no image.
    Truncate,
    /// The table's columns changed: from here on they are those of [`Change::table`]. Has no image.
    /// [`Change::previous_table`] has the old ones.
    Schema,
    /// The table's snapshot, or its reload, is complete. Has no image. Only a sink that
    /// [stages reloads](crate::Capabilities::stages_reloads) gets it.
    Loaded,
}

/// Which half of a change of key a [`Change`] is. The halves are next to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyChange {
    /// The delete of the row under its old key.
    Old,
    /// The insert of the row under its new key.
    New,
}

/// One value, as the server sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Datum<'a> {
    /// SQL NULL.
    Null,
    /// Not sent: an unchanged TOAST value, or a column outside a key-only old image.
    Absent,
    /// UTF-8 text in the [`Spelling`](super::Spelling) of its column.
    Text(&'a [u8]),
}

/// The transaction, or the snapshot read, that changes came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The first half of each change's [`Position`].
    pub commit: u64,
    /// The commit time, or when a snapshot was taken, in microseconds since the Unix epoch.
    pub time: i64,
    /// The transaction's id, or 0.
    pub xid: u64,
    /// openGauss's commit sequence number.
    pub csn: Option<u64>,
    /// Whether the changes are snapshot rows, or the truncate marker that comes before them.
    pub snapshot: bool,
    pub relayed: Relayed,
}

/// What an Ogg message that was read said of itself, to be written again as it was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relayed {
    pub op_ts: Option<Arc<str>>,
    /// Only if it is not the 32 digits of a [`Position`].
    pub pos: Option<Arc<str>>,
}

/// One change in a [`Batch`].
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub(super) batch: &'a Batch,
    pub(super) entry: &'a Entry,
}

impl<'a> Change<'a> {
    /// What the change does.
    #[inline]
    pub fn kind(&self) -> ChangeKind {
        self.entry.kind
    }

    /// The table, with the columns it had at the time.
    #[inline]
    pub fn table(&self) -> &'a Arc<Table> {
        &self.batch.tables[self.entry.table as usize]
    }

    /// For a [schema change](ChangeKind::Schema), the table as the sink last had it, if that is known.
    pub fn previous_table(&self) -> Option<&'a Arc<Table>> {
        self.batch.previous_tables.get(self.entry.previous_table as usize)
    }

    /// The row before the change. Without `REPLICA IDENTITY FULL` it holds only the key.
    #[inline]
    pub fn before(&self) -> Option<Row<'a>> {
        self.entry.before.map(|id| self.image(id))
    }

    /// The row after the change.
    #[inline]
    pub fn after(&self) -> Option<Row<'a>> {
        self.entry.after.map(|id| self.image(id))
    }

    /// Where the change stands in the output.
    #[inline]
    pub fn position(&self) -> Position {
        Position { commit: self.origin().commit, ordinal: self.entry.ordinal }
    }

    /// When the change was committed, or its snapshot taken.
    pub fn commit_time(&self) -> SystemTime {
        let micros = self.origin().time;
        let distance = Duration::from_micros(micros.unsigned_abs());
        if micros < 0 { SystemTime::UNIX_EPOCH - distance } else { SystemTime::UNIX_EPOCH + distance }
    }

    /// Whether this is a snapshot row, or the truncate that comes before a table is read again.
    #[inline]
    pub fn is_snapshot(&self) -> bool {
        self.origin().snapshot
    }

    /// The id that the server gave the change's transaction. PostgreSQL's has 32 bits, and wraps
    /// around. `None` for a snapshot, and for a Kafka source.
    #[inline]
    pub fn transaction_id(&self) -> Option<u64> {
        Some(self.origin().xid).filter(|&id| id != 0)
    }

    /// Whether this is the first change that the sink gets of a source transaction. A snapshot and
    /// a Kafka source have no transactions.
    #[inline]
    pub fn begins_transaction(&self) -> bool {
        self.entry.marks.begins
    }

    /// Whether this is the last change that the sink gets of a source transaction, which may have
    /// begun in an earlier batch. If an outage cuts a transaction short and its remaining tables are
    /// then read again, none of its changes has this mark.
    #[inline]
    pub fn ends_transaction(&self) -> bool {
        self.entry.marks.ends
    }

    /// Whether this delete or insert is one half of an update that changed the row's key. From a
    /// Kafka source the halves may be two messages: the delete then lacks its mark if it ends a batch.
    /// Any update that `canal_json` or `maxwell_json` split in two is read back as such halves.
    #[inline]
    pub fn key_change(&self) -> Option<KeyChange> {
        self.entry.marks.key_change
    }

    #[inline]
    pub(crate) fn origin(&self) -> &'a Origin {
        &self.batch.origins[self.entry.origin as usize]
    }

    /// Whether the server logged less than the whole old row.
    pub(crate) fn is_key_only(&self) -> bool {
        self.entry.marks.key_only
    }

    /// Whether the values that the new row lacks belong to a row, or to columns, that have gone since.
    pub(crate) fn is_overtaken(&self) -> bool {
        self.entry.marks.overtaken
    }

    /// The old image, if formats that write each image as a row of its own are to write it.
    #[inline]
    pub(crate) fn wanted_before(&self) -> Option<Row<'a>> {
        self.before().filter(|_| !self.entry.marks.before_unwanted)
    }

    /// The image that identifies the row: `after` if there is one.
    #[inline]
    pub(crate) fn row(&self) -> Option<Row<'a>> {
        self.after().or_else(|| self.before())
    }

    #[inline]
    fn image(&self, id: RowId) -> Row<'a> {
        let table = self.table();
        let cells = &self.batch.cells[id.first_cell()..][..table.columns().len()];
        Row { table, text: &self.batch.text, cells }
    }
}

impl std::fmt::Debug for Change<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}", self.kind(), self.table().name())?;
        self.before().into_iter().chain(self.after()).try_for_each(|row| write!(f, " {row:?}"))
    }
}

/// One image of a row: a value for each of its table's columns.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    text: &'a [u8],
    cells: &'a [Cell],
}

impl<'a> Row<'a> {
    /// The table that the row belongs to.
    pub fn table(&self) -> &'a Table {
        self.table
    }

    #[inline]
    pub(crate) fn datum(&self, column: usize) -> Datum<'a> {
        self.cells.get(column).map_or(Datum::Absent, |cell| cell.read(self.text))
    }

    #[inline]
    pub(crate) fn datums(&self) -> impl ExactSizeIterator<Item = Datum<'a>> + use<'a> {
        let text = self.text;
        self.cells.iter().map(move |cell| cell.read(text))
    }

    /// Whether no value is absent.
    pub(crate) fn is_whole(&self) -> bool {
        self.datums().all(|datum| datum != Datum::Absent)
    }

    /// The key as `(id=7)`, for messages; every column if the table has no key.
    pub(crate) fn describe_key(&self) -> String {
        let is_shown = |&column: &usize| !self.table.columns()[column].is_withheld;
        match self.table.key() {
            [] => self.describe((0..self.cells.len()).filter(is_shown)),
            key => self.describe(key.iter().copied().filter(is_shown)),
        }
    }

    fn describe(&self, columns: impl Iterator<Item = usize>) -> String {
        describe_values(columns.map(|index| (self.table.columns()[index].name(), self.datum(index))))
    }
}

/// Columns and their values as `(id=7)`, for messages.
pub fn describe_values<'a>(values: impl Iterator<Item = (&'a str, Datum<'a>)>) -> String {
    const SHOWN_BYTES: usize = 64;
    let pairs = values.filter_map(|(name, value)| match value {
        Datum::Absent => None,
        Datum::Null => Some(format!("{name}=NULL")),
        Datum::Text(text) => {
            let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
            let more = if text.len() > SHOWN_BYTES { "…" } else { "" };
            Some(format!("{name}={shown}{more}"))
        }
    });
    format!("({})", pairs.collect::<Vec<_>>().join(", "))
}

impl std::fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe(0..self.cells.len()))
    }
}
