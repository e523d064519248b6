//! Places in a table's key space. Keys are never ordered here: only the server knows their collations.

use serde::{Deserialize, Serialize};

use crate::model::{Datum, Row};

/// The server's text for each column of a key.
pub type Key = Vec<String>;

/// A place in a table's key space, which holds the keys in order and then the rows with a NULL in
/// their key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Start,
    Before(Key),
    After(Key),
    BeforeNulls,
    End,
}

/// The part of the key space between two edges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub from: Edge,
    pub to: Edge,
}

impl KeyRange {
    pub const WHOLE: Self = Self { from: Edge::Start, to: Edge::End };
}

/// The rows that one query reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chunk {
    Keys(KeyRange),
    /// Page numbers; `None` where the range is open.
    Pages {
        from: Option<u64>,
        to: Option<u64>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub name: String,
    pub sql_type: String,
    pub collation: Option<String>,
    pub nullable: bool,
    /// Whether it is an integer or a `numeric`.
    pub number: bool,
    /// The SQL for a value, with `?` for its text, where a plain cast would not do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_sql: Option<String>,
}

/// The columns that a table is split on. Empty for a table that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SplitKey(pub Vec<KeyColumn>);

/// What a row shows of its split key.
pub enum RowKey {
    Key(Key),
    HasNull,
    /// The row lacks one of the columns.
    Unknown,
}

impl SplitKey {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_nullable(&self) -> bool {
        self.0.iter().any(|column| column.nullable)
    }

    pub fn is_one_number(&self) -> bool {
        matches!(&self.0[..], [column] if column.number)
    }

    /// The row's key, if it has all of it.
    pub fn key_of(&self, row: Row<'_>) -> Option<Key> {
        if let RowKey::Key(key) = self.read(row) { Some(key) } else { None }
    }

    pub(super) fn read(&self, row: Row<'_>) -> RowKey {
        let mut key = Vec::with_capacity(self.0.len());
        for column in &self.0 {
            match row.table().column_index(&column.name).map_or(Datum::Absent, |index| row.datum(index)) {
                Datum::Text(text) => key.push(String::from_utf8_lossy(text).into_owned()),
                Datum::Null => return RowKey::HasNull,
                Datum::Absent => return RowKey::Unknown,
            }
        }
        RowKey::Key(key)
    }
}
