//! Each format's envelope, taken apart into one common form.

use std::borrow::Cow;

use super::json::{Json, Object};
use crate::model::{ChangeKind, Error, Result};

/// One insert, update, delete or truncate, with the images that its kind needs. Only an update may
/// lack its old one.
pub struct Operation<'a> {
    pub kind: ChangeKind,
    pub before: Option<Object<'a>>,
    pub after: Option<Object<'a>>,
    pub key: Vec<Cow<'a, str>>,
    /// The commit time: text, or milliseconds since the Unix epoch.
    pub time: Option<Json<'a>>,
    pub pos: Option<Cow<'a, str>>,
}

/// An operation of which only the table has been read, so that a filter can pass over the rest.
pub struct Envelope<'a> {
    pub table: Option<Cow<'a, str>>,
    members: Object<'a>,
    layout: Layout<'a>,
}

enum Layout<'a> {
    Ogg,
    Debezium { committed: Option<Json<'a>> },
    Row,
}

impl<'a> Envelope<'a> {
    pub fn ogg(members: Object<'a>) -> Result<Self> {
        Ok(Self { table: text(&members, "table")?, members, layout: Layout::Ogg })
    }

    pub fn debezium(members: Object<'a>) -> Result<Self> {
        let source = object(&members, "source")?.unwrap_or_default();
        let parts = [text(&source, "db")?, text(&source, "schema")?, text(&source, "table")?];
        let is_named = parts[2].is_some();
        let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
        let layout = Layout::Debezium { committed: source.get("ts_ms") };
        Ok(Self { table: is_named.then(|| parts.join(".").into()), members, layout })
    }

    pub fn row(members: Object<'a>) -> Self {
        Self { table: None, members, layout: Layout::Row }
    }

    pub fn open(self) -> Result<Operation<'a>> {
        let members = self.members;
        match self.layout {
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
        }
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
    let names = |list: Json<'a>| list.list()?.into_iter().map(Json::text).collect::<Option<Vec<_>>>();
    Ok(Operation {
        key: member(members, "primary_keys", "a list of names", names)?.unwrap_or_default(),
        time: members.get("op_ts"),
        pos: text(members, "pos")?,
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
        Ok(Self { kind, before, after, key: Vec::new(), time: None, pos: None })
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

fn text<'a>(members: &Object<'a>, name: &str) -> Result<Option<Cow<'a, str>>> {
    member(members, name, "text", Json::text)
}

fn object<'a>(members: &Object<'a>, name: &str) -> Result<Option<Object<'a>>> {
    member(members, name, "an object", Json::object)
}

fn member<'a, T>(
    members: &Object<'a>,
    name: &str,
    wanted: &str,
    read: impl FnOnce(Json<'a>) -> Option<T>,
) -> Result<Option<T>> {
    let read = |value| read(value).ok_or_else(|| Error::fatal(format!("`{name}` is {value}, not {wanted}")));
    members.get(name).map(read).transpose()
}
