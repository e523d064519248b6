//! One thing that the target should have, and how to make it.

use serde::{Deserialize, Serialize};

use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{Attribute, Computed};
use crate::sink::jdbc::catalog::TargetName;

/// In the order in which things are made. [`Carried`](super::carried::Carried) stores the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Schema,
    Type,
    Label,
    DomainCheck,
    Sequence,
    ColumnType,
    Generated,
    Partitioning,
    Partition,
    Nullability,
    Comment,
    Index,
    UniqueIndex,
    /// A primary key, or a unique or exclusion constraint.
    Key,
    /// Also an identity, which on MySQL needs an index first.
    Default,
    Check,
    ForeignKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id {
    /// The table, type or sequence.
    pub on: TargetName,
    pub kind: Kind,
    pub name: String,
}

impl Id {
    pub fn new(on: &TargetName, kind: Kind, name: &str) -> Self {
        Self { on: on.clone(), kind, name: name.to_owned() }
    }

    /// Stands for any index or constraint of this effect, whatever its name.
    pub fn of_effect(on: &TargetName, kind: Kind, effect: &str) -> Self {
        Self::new(on, kind, &format!("\0{}", effect.to_lowercase()))
    }
}

/// What at the source a thing was made after.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The OID of its table or domain.
    pub owner: u32,
    /// Differs once the source has dropped or redefined it.
    pub version: String,
}

impl Origin {
    pub fn new(owner: u32, oid: u32, name: &str) -> Self {
        Self { owner, version: format!("{oid} {:08x}", crc32fast::hash(name.as_bytes())) }
    }

    /// The same for a thing with SQL, whose strings change under it when a label or a sequence is renamed.
    pub fn with_sql(owner: u32, oid: u32, name: &str, sql: &str) -> Self {
        let strings = tokens::split(sql).into_iter().filter_map(Token::string);
        Self::new(owner, oid, &String::from_iter([name.to_owned()].into_iter().chain(strings)))
    }

    /// Of a column's default, expression or identity.
    pub fn of_column(table: u32, column: &Attribute) -> Option<Self> {
        Some(match column.computed.as_ref()? {
            Computed::Default { oid, sql } => Self::with_sql(table, *oid, &column.name, sql),
            // It must be out of the way of whatever becomes of the columns that it names.
            Computed::Generated { oid, sql, .. } => Self::new(table, *oid, &format!("{} {sql}", column.name)),
            Computed::Identity { is_always } => Self::new(table, (*is_always).into(), &column.name),
        })
    }
}

/// Statements that each make it, with the most faithful first; or why none can.
pub type Ways = Result<Vec<String>, String>;

pub struct Object {
    pub id: Id,
    /// The target has it too if it has one of these.
    pub twins: Vec<Id>,
    /// What messages call it.
    pub title: String,
    pub ways: Ways,
    /// `None` if it stays whatever the source does.
    pub origin: Option<Origin>,
    /// Whether it is made before the rows come. The rest would slow the load, or refuse rows that were
    /// read at different times.
    pub is_early: bool,
    /// Whether the application's statements fail without it.
    pub is_vital: bool,
    /// Whether it replaces one of its name that the job has no record of.
    pub overrides: bool,
    /// Whether the source has checked all of its rows against it.
    pub is_valid: bool,
    /// A query for a row that breaks it, if equal rows do not prove that there is none.
    pub proof: Option<String>,
}

impl Object {
    pub fn new(id: Id, title: String, ways: Ways) -> Self {
        Self {
            is_early: id.kind <= Kind::Sequence
                || matches!(id.kind, Kind::Partition | Kind::Comment | Kind::Default),
            id,
            twins: Vec::new(),
            title,
            ways,
            origin: None,
            is_vital: false,
            overrides: false,
            is_valid: false,
            proof: None,
        }
    }
}

/// Something that the target lacks, with the cause and the fix.
pub struct Gap {
    pub text: String,
    /// Whether the application cannot start without it.
    pub is_blocking: bool,
}

impl Gap {
    pub fn warning(text: String) -> Self {
        Self { text, is_blocking: false }
    }

    pub fn blocking(text: String) -> Self {
        Self { text, is_blocking: true }
    }

    /// `cause` is the server's refusal, if it was asked.
    pub fn of(object: &Object, cause: &str) -> Self {
        let (title, cause) = (&object.title, cause.trim_end_matches('.'));
        let fix = match (object.ways.as_ref().ok().and_then(|ways| ways.first()), object.id.kind) {
            (Some(sql), _) => format!("Make this work on the target, or run the like of it there: {sql};"),
            (None, Kind::Default) => "Give the column a default on the target, with ALTER TABLE".to_owned(),
            (None, _) => "If the application needs it, make the like of it on the target".to_owned(),
        };
        Self { text: format!("{title} is not carried: {cause}. {fix}"), is_blocking: object.is_vital }
    }
}
