//! Each format's envelope, taken apart into one common form.

use std::borrow::Cow;

use super::canal::{self, Event, Rows};
use super::json::{Json, Object};
use super::mysql::Types;
use super::tables::Name;
use crate::format::Format;
use crate::model::{ChangeKind, Error, Position, Result};

/// One insert, update, delete or truncate, with the images that its kind needs. Only an update may
/// lack its old one.
#[derive(Clone)]
pub struct Operation<'a> {
    pub kind: ChangeKind,
    pub before: Option<Object<'a>>,
    pub after: Option<Object<'a>>,
    /// Whether `before` holds only the columns that the update changed.
    pub is_before_a_difference: bool,
    pub key: Vec<Cow<'a, str>>,
    /// Whether the writer lists no key for a table that has none.
    pub is_key_real: bool,
    /// Whether this is the insert of a row that may have been inserted already.
    pub may_repeat: bool,
    pub types: Types<'a>,
    /// The commit time: text, or a count since the Unix epoch.
    pub time: Option<Json<'a>>,
    pub pos: Option<Cow<'a, str>>,
}

/// What an [`Envelope`] holds.
pub enum Content<'a> {
    One(Operation<'a>),
    Many(Rows<'a>),
    /// DDL of this type, which cannot be told as changes.
    Ddl(Json<'a>),
}

/// A message of which only the table has been read, so that a filter can pass over the rest.
pub struct Envelope<'a> {
    pub table: Option<Name<'a>>,
    members: Object<'a>,
    layout: Layout<'a>,
}

enum Layout<'a> {
    Ogg,
    Debezium { committed: Option<Json<'a>> },
    Canal { event: Option<Event>, format: Format },
    Row,
}

impl<'a> Envelope<'a> {
    /// `None` for a message that bears on no rows.
    pub fn new(members: Object<'a>, format: Format) -> Result<Option<Self>> {
        let (table, layout) = match format {
            Format::OggJson => (text(&members, "table")?.and_then(Name::dotted), Layout::Ogg),
            Format::DebeziumJson | Format::CompatibleDebeziumJson => {
                return Self::debezium(members).map(Some);
            }
            Format::CanalJson | Format::MaxwellJson => match Event::of(&members) {
                Some(Event::Notice) => return Ok(None),
                event => (canal::table(&members)?, Layout::Canal { event, format }),
            },
            Format::Json | Format::Rows | Format::Csv | Format::Text => (None, Layout::Row),
        };
        Ok(Some(Self { table, members, layout }))
    }

    fn debezium(members: Object<'a>) -> Result<Self> {
        let source = object(&members, "source")?.unwrap_or_default();
        let parts = [text(&source, "db")?, text(&source, "schema")?, text(&source, "table")?];
        let is_named = parts[2].is_some();
        let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
        let layout = Layout::Debezium { committed: source.get("ts_ms") };
        Ok(Self { table: is_named.then(|| parts.join(".").into()).and_then(Name::dotted), members, layout })
    }

    pub fn open(self) -> Result<Content<'a>> {
        let members = self.members;
        let operation = match self.layout {
            Layout::Canal { event, format } => return canal::open(&members, event, format),
            Layout::Row => Operation::new(ChangeKind::Insert, None, Some(members)),
            Layout::Ogg if members.has("op_type") || !members.has("type") => goldengate(&members),
            Layout::Ogg => {
                let kinds = [("INSERT", ChangeKind::Insert), ("DELETE", ChangeKind::Delete)];
                let row =
                    object(&members, "data")?.ok_or_else(|| Error::fatal("the message has no `data`"))?;
                match kind(&members, "type", &kinds)? {
                    ChangeKind::Delete => Operation::new(ChangeKind::Delete, Some(row), None),
                    kind => Operation::new(kind, None, Some(row)),
                }
            }
            Layout::Debezium { committed } => {
                let kind = kind(&members, "op", &DEBEZIUM_KINDS)?;
                let (before, after) = (object(&members, "before")?, object(&members, "after")?);
                let time = committed.or(members.get("ts_ms"));
                Ok(Operation { time, ..Operation::new(kind, before, after)? })
            }
        };
        operation.map(Content::One)
    }
}

const OGG_KINDS: [(&str, ChangeKind); 4] = [
    ("I", ChangeKind::Insert),
    ("U", ChangeKind::Update),
    ("D", ChangeKind::Delete),
    ("T", ChangeKind::Truncate),
];

const DEBEZIUM_KINDS: [(&str, ChangeKind); 5] = [
    ("c", ChangeKind::Insert),
    ("r", ChangeKind::Insert),
    ("u", ChangeKind::Update),
    ("d", ChangeKind::Delete),
    ("t", ChangeKind::Truncate),
];

fn goldengate<'a>(members: &Object<'a>) -> Result<Operation<'a>> {
    let kind = kind(members, "op_type", &OGG_KINDS)?;
    let (mut before, mut after) = (object(members, "before")?, object(members, "after")?);
    // SeaTunnel puts a deleted row in `after`.
    if kind == ChangeKind::Delete && before.is_none() {
        before = after.take();
    }
    let pos = text(members, "pos")?;
    Ok(Operation {
        key: key(members, "primary_keys")?,
        // Only this crate writes such a position.
        is_key_real: pos.as_deref().and_then(Position::from_digits).is_some(),
        time: members.get("op_ts"),
        pos,
        ..Operation::new(kind, before, after)?
    })
}

impl<'a> Operation<'a> {
    fn new(kind: ChangeKind, before: Option<Object<'a>>, after: Option<Object<'a>>) -> Result<Self> {
        let (before, after) = match (kind, before, after) {
            (ChangeKind::Update, None, None) => return Err(no_old_row("update")),
            (ChangeKind::Delete, None, _) => return Err(no_old_row("delete")),
            (ChangeKind::Insert | ChangeKind::Update, _, None) => {
                return Err(Error::fatal("the insert or update has no `after` image"));
            }
            (ChangeKind::Insert, _, after) => (None, after),
            (ChangeKind::Update, before, after) => (before, after),
            (ChangeKind::Delete, before, _) => (before, None),
            (ChangeKind::Truncate | ChangeKind::Schema | ChangeKind::Loaded, ..) => (None, None),
        };
        Ok(Self { before, after, ..Self::bare(kind) })
    }

    /// An operation of which nothing else is known yet.
    pub fn bare(kind: ChangeKind) -> Self {
        Self {
            kind,
            before: None,
            after: None,
            is_before_a_difference: false,
            key: Vec::new(),
            is_key_real: false,
            may_repeat: false,
            types: Types::default(),
            time: None,
            pos: None,
        }
    }

    /// The columns that the images name, with repeats.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.after.iter().chain(&self.before).flat_map(Object::names)
    }
}

pub fn no_old_row(operation: &str) -> Error {
    Error::fatal(format!(
        "the {operation} has no `before` image. Have the source log old rows: on PostgreSQL and openGauss, \
         run ALTER TABLE … REPLICA IDENTITY FULL"
    ))
}

fn kind(members: &Object<'_>, name: &str, kinds: &[(&str, ChangeKind)]) -> Result<ChangeKind> {
    let value = members.get(name).ok_or_else(|| Error::fatal(format!("the message has no `{name}`")))?;
    let code = value.text().unwrap_or_default();
    kinds.iter().find(|(known, _)| *known == code.trim()).map(|&(_, kind)| kind).ok_or_else(|| {
        let known: Vec<_> = kinds.iter().map(|&(known, _)| known).collect();
        Error::fatal(format!("unknown operation {value}; `{name}` must be one of {}", known.join(", ")))
    })
}

pub fn key<'a>(members: &Object<'a>, name: &str) -> Result<Vec<Cow<'a, str>>> {
    let names = |list: Json<'a>| list.list()?.into_iter().map(Json::text).collect::<Option<Vec<_>>>();
    Ok(member(members, name, "a list of names", names)?.unwrap_or_default())
}

pub fn text<'a>(members: &Object<'a>, name: &str) -> Result<Option<Cow<'a, str>>> {
    member(members, name, "text", Json::text)
}

fn object<'a>(members: &Object<'a>, name: &str) -> Result<Option<Object<'a>>> {
    member(members, name, "an object", Json::object)
}

pub fn member<'a, T>(
    members: &Object<'a>,
    name: &str,
    wanted: &str,
    read: impl FnOnce(Json<'a>) -> Option<T>,
) -> Result<Option<T>> {
    let read = |value| read(value).ok_or_else(|| Error::fatal(format!("`{name}` is {value}, not {wanted}")));
    members.get(name).map(read).transpose()
}
