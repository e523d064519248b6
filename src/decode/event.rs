//! The one interface that every plugin's decoder implements.

use std::ops::Range;
use std::sync::Arc;

use super::reader::malformed;
use crate::model::{ChangeKind, Datum, Error, Lsn, Result};

/// Decodes the frames of one replication connection, in order.
pub trait Decoder: Send {
    /// The options to give `START_REPLICATION`.
    fn options(&self) -> Vec<(&'static str, String)>;

    /// If `START_REPLICATION` was refused for an option that older releases of the plugin lack,
    /// leaves it out of [`Decoder::options`] from now on and returns a warning of what is lost.
    fn drop_refused_option(&mut self, _refusal: &Error) -> Option<&'static str> {
        None
    }

    /// Whether [`Event::Begin`] carries the commit. If not, the caller holds a transaction's
    /// frames back until [`Decoder::peek_commit`] finds it.
    fn announces_commit(&self) -> bool;

    /// The commit, if this frame is the one that ends a transaction and the plugin has not
    /// announced it.
    fn peek_commit(&self, _position: Lsn, _frame: &[u8]) -> Result<Option<Commit>> {
        Ok(None)
    }

    /// Decodes one frame, which the server sent with this WAL position.
    fn decode<'a>(&'a mut self, position: Lsn, frame: &'a [u8]) -> Result<Event<'a>>;
}

/// What one frame says.
#[derive(Debug)]
pub enum Event<'a> {
    /// A transaction starts.
    Begin(Option<Commit>),
    /// An insert, update or delete.
    Row(RowChange<'a>),
    /// These tables were truncated together.
    Truncate(Vec<Arc<Relation>>),
    /// The transaction is complete. Streaming from `end` goes on with the next one.
    Commit {
        /// The end of the commit record.
        end: Lsn,
    },
    /// A DDL statement, of a publication that sends them. The rows that it rewrites may follow, as updates.
    Ddl,
    /// Nothing for the caller, such as a description of a table that the decoder keeps.
    Nothing,
}

/// When and where a transaction committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The start of the commit record or, from a plugin that tells only its end, 8 bytes before
    /// that. Records are aligned to 8 bytes, so either lies within the record.
    pub position: Lsn,
    /// Microseconds since the Unix epoch.
    pub time: i64,
    /// The transaction's id.
    pub xid: u64,
    /// openGauss's commit sequence number.
    pub csn: Option<u64>,
}

impl Commit {
    pub(super) fn ending_at(end: Lsn, time: i64, xid: u64, csn: Option<u64>) -> Result<Self> {
        let position = end.0.checked_sub(8).ok_or_else(|| malformed("a commit has no WAL position"))?;
        Ok(Self { position: Lsn(position), time, xid, csn })
    }
}

/// A changed row. Each tuple has one value for each of the relation's columns.
#[derive(Debug)]
pub struct RowChange<'a> {
    /// `Insert`, `Update` or `Delete`.
    pub kind: ChangeKind,
    /// The table. The decoder gives the same `Arc` for as long as the description holds.
    pub relation: &'a Arc<Relation>,
    /// The old image, if one was sent. Columns that it does not cover are absent, never null.
    pub old: Option<Tuple<'a>>,
    /// The new image, unless this is a delete or the plugin could not print it. An unchanged TOAST
    /// value is absent.
    pub new: Option<Tuple<'a>>,
}

/// A table as a plugin describes it. Names are UTF-8 and unquoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    /// The table's OID, if the plugin sends it.
    pub oid: Option<u32>,
    /// The table's schema.
    pub schema: String,
    /// The table's name.
    pub name: String,
    /// The columns, in the order of a tuple's values.
    pub columns: Vec<RelationColumn>,
    /// Whether these are all the columns, rather than only those that one change mentions.
    pub complete: bool,
    /// The replica identity at the time, if the plugin sends it.
    pub identity: Option<Identity>,
}

impl Relation {
    /// A table of which only the name is told.
    pub(super) fn named(schema: String, name: String) -> Self {
        Self { oid: None, schema, name, columns: Vec::new(), complete: false, identity: None }
    }
}

/// One column of a [`Relation`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelationColumn {
    /// The column's name.
    pub name: String,
    /// The column's type.
    pub ty: TypeRef,
    /// The `atttypmod`, if the plugin sends it.
    pub modifier: Option<i32>,
    /// Whether the column is part of the replica identity, if the plugin says so.
    pub in_identity: bool,
}

/// How a plugin names a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TypeRef {
    /// By OID.
    Oid(u32),
    /// As `format_type` prints it.
    Name(String),
}

/// How much of the old row the server logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// The primary key.
    Default,
    /// The columns of a chosen index.
    Index,
    /// Every column.
    Full,
    /// None.
    Nothing,
}

impl Identity {
    /// Reads `pg_class.relreplident`.
    pub fn from_code(code: u8) -> Self {
        match code {
            b'f' => Self::Full,
            b'i' => Self::Index,
            b'n' => Self::Nothing,
            _ => Self::Default,
        }
    }
}

/// The values of one image, in the spelling that `COPY` gives them, converted to UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct Tuple<'a> {
    pub(super) text: &'a [u8],
    pub(super) fields: &'a [Field],
}

#[derive(Clone, Debug)]
pub(super) enum Field {
    Null,
    Absent,
    Text(Range<usize>),
}

impl<'a> Tuple<'a> {
    /// The value of the relation's column at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Datum<'a> {
        match self.fields.get(index) {
            Some(Field::Text(range)) => Datum::Text(&self.text[range.clone()]),
            Some(Field::Null) => Datum::Null,
            Some(Field::Absent) | None => Datum::Absent,
        }
    }
}
