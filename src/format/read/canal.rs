//! The envelopes of Canal and Maxwell, as those tools, SeaTunnel, Flink and this crate write them.

use std::borrow::Cow;

use super::MAX_OVERHEAD;
use super::json::{Json, Object};
use super::mysql::Types;
use super::operation::{Content, Operation, key, member, text};
use super::tables::Name;
use crate::format::Format;
use crate::model::{ChangeKind, Error, Position, Result, TableName};

/// What a message's `type` says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Change(ChangeKind),
    /// A row that Maxwell read from the table, and may have sent before.
    Bootstrap,
    /// DDL that may have changed or removed rows, in ways that no message tells.
    Ddl,
    /// Anything else, which leaves every row as it is.
    Notice,
}

const EVENTS: [(Event, &[&str]); 7] = [
    (Event::Change(ChangeKind::Insert), &["INSERT"]),
    (Event::Change(ChangeKind::Update), &["UPDATE"]),
    (Event::Change(ChangeKind::Delete), &["DELETE"]),
    (Event::Change(ChangeKind::Truncate), &["TRUNCATE"]),
    (Event::Bootstrap, &["bootstrap-insert"]),
    (Event::Ddl, &["ALTER", "ERASE", "RENAME", "table-alter", "table-drop"]),
    (Event::Notice, &NOTICES),
];

const NOTICES: [&str; 15] = [
    "CREATE",
    "QUERY",
    "CINDEX",
    "DINDEX",
    "GTID",
    "XACOMMIT",
    "MHEARTBEAT",
    "TIDB_WATERMARK",
    "bootstrap-start",
    "bootstrap-complete",
    "heartbeat",
    "table-create",
    "database-create",
    "database-alter",
    "database-drop",
];

impl Event {
    /// In any case: SeaTunnel once wrote Canal's words for Maxwell.
    pub fn of(members: &Object<'_>) -> Option<Self> {
        let ty = members.get("type")?.text()?;
        let is_it = |name: &&str| name.eq_ignore_ascii_case(ty.trim());
        let known = EVENTS.iter().find(|(_, names)| names.iter().any(is_it)).map(|&(event, _)| event);
        known.or_else(|| members.get("isDdl").filter(|flag| flag.raw() == "true").map(|_| Self::Ddl))
    }
}

pub fn table<'a>(members: &Object<'a>) -> Result<Option<Name<'a>>> {
    let Some(table) = text(members, "table")?.filter(|table| !table.is_empty()) else { return Ok(None) };
    let [database, schema] = [text(members, "database")?, members.get("schema").and_then(Json::text)];
    let [database, schema] = [database, schema].map(Option::unwrap_or_default);
    Ok(Some(Name::of_parts(TableName::new(&database, &schema, &table))))
}

/// The rows of one message, and what they share.
pub struct Rows<'a> {
    /// An operation with no images.
    shared: Operation<'a>,
    data: Vec<Json<'a>>,
    /// Empty, or as long as `data`.
    old: Vec<Json<'a>>,
    format: Format,
}

pub fn open<'a>(members: &Object<'a>, event: Option<Event>, format: Format) -> Result<Content<'a>> {
    let ty = members.get("type").ok_or_else(|| Error::fatal("the message has no `type`"))?;
    let kind = match event {
        Some(Event::Change(kind)) => kind,
        Some(Event::Bootstrap) => ChangeKind::Insert,
        Some(Event::Ddl | Event::Notice) => return Ok(Content::Ddl(ty)),
        None => {
            return Err(Error::fatal(format!(
                "unknown operation {ty}; `type` must be INSERT, UPDATE, DELETE, TRUNCATE or a kind of DDL"
            )));
        }
    };
    // SeaTunnel once wrote Canal's rows without their lists.
    let rows = |name| {
        let one_or_many = |value: Json<'a>| match value.raw().as_bytes() {
            [b'{', ..] => Some(vec![value]),
            _ => value.list(),
        };
        member(members, name, "a row or a list of rows", one_or_many)
    };
    let data = rows("data")?;
    let is_single = data.as_ref().is_none_or(|rows| rows.len() == 1);
    let is_position = |pos: &Cow<'_, str>| is_single && Position::from_digits(pos).is_some();
    let pos = members.get("pos").and_then(Json::text).filter(is_position);
    let shared = Operation {
        key: key(members, if format == Format::CanalJson { "pkNames" } else { "primary_key_columns" })?,
        is_key_real: true,
        time: members.get("es").or(members.get("ts")),
        // This crate writes all that it knows of the old row, and what it leaves out is unknown.
        is_before_a_difference: kind == ChangeKind::Update && pos.is_none(),
        may_repeat: event == Some(Event::Bootstrap),
        types: Types::of(members),
        pos,
        ..Operation::bare(kind)
    };
    if kind == ChangeKind::Truncate {
        return Ok(Content::One(shared));
    }
    let data = data.ok_or_else(|| {
        Error::fatal("the message has no `data`. MySQL must log rows, with binlog_format = ROW")
    })?;
    let old = if kind == ChangeKind::Update { rows("old")?.unwrap_or_default() } else { Vec::new() };
    if !old.is_empty() && old.len() != data.len() {
        return Err(Error::fatal(format!("`data` has {} rows, but `old` has {}", data.len(), old.len())));
    }
    check_work(members, data.len())?;
    Ok(Content::Many(Rows { shared, data, old, format }))
}

/// What the rows share is looked at again for each, so a short message could take very long.
fn check_work(members: &Object<'_>, rows: usize) -> Result<()> {
    let shared = members.0.iter().filter(|(name, _)| !matches!(&**name, "data" | "old" | "sql"));
    let length: usize = shared.map(|(_, value)| value.raw().len()).sum();
    if length.saturating_mul(rows.saturating_sub(1)) > MAX_OVERHEAD {
        return Err(Error::fatal(format!(
            "the message's {rows} rows share {length} bytes of names and types, which comes to over {} MiB. \
             Send fewer rows in each",
            MAX_OVERHEAD >> 20
        )));
    }
    Ok(())
}

impl<'a> Rows<'a> {
    pub fn operations(&self) -> impl Iterator<Item = Result<Operation<'a>>> {
        (0..self.data.len()).map(|index| self.operation(index))
    }

    fn operation(&self, index: usize) -> Result<Operation<'a>> {
        let object = |name, row: Json<'a>| {
            row.object().ok_or_else(|| Error::fatal(format!("a row of `{name}` is not an object")))
        };
        let data = Some(object("data", self.data[index])?);
        let (before, after) = match (self.shared.kind, self.old.get(index).filter(|old| !old.is_null())) {
            (ChangeKind::Delete, _) => (data, None),
            (ChangeKind::Update, Some(&old)) => (Some(object("old", old)?), data),
            // Maxwell writes no `old` where it would be empty.
            (ChangeKind::Update, None) if self.format == Format::MaxwellJson => {
                (Some(Object::default()), data)
            }
            _ => (None, data),
        };
        let is_before_a_difference = self.shared.is_before_a_difference && before.is_some();
        Ok(Operation { before, after, is_before_a_difference, ..self.shared.clone() })
    }
}
