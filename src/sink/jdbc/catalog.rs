//! A table of the target, as its catalog describes it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ColumnType;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TargetName {
    /// On MySQL, the database.
    pub schema: String,
    pub table: String,
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.schema.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.schema, self.table)
    }
}

#[derive(Debug, Default)]
pub struct TargetTable {
    pub name: TargetName,
    pub columns: Vec<TargetColumn>,
    /// The columns of each unique index or exclusion constraint; none for one that cannot serve as a
    /// key, because it is partial, deferrable or on an expression.
    pub unique: Vec<BTreeSet<usize>>,
    pub can_truncate: bool,
    /// Whether a foreign key that is in force leads to or from the table.
    pub is_linked: bool,
    /// Whether one leads to it.
    pub is_referenced: bool,
    /// Whether one changes other rows when a row of the table is deleted.
    pub cascades: bool,
}

impl TargetTable {
    /// Whether just these columns have a unique index, and whether there is one that rows with
    /// different keys can collide on.
    pub fn uniqueness(&self, key: impl Iterator<Item = usize>) -> (bool, bool) {
        let key: BTreeSet<_> = key.collect();
        let is_keyed = !key.is_empty() && self.unique.contains(&key);
        (is_keyed, self.unique.iter().any(|index| !(is_keyed && index.is_superset(&key))))
    }

    /// The indexes of these columns; none if one of them is not a column.
    pub fn places<'a>(&self, names: impl Iterator<Item = &'a str>) -> BTreeSet<usize> {
        let place = |name| self.columns.iter().position(|column| column.name == name);
        names.map(place).collect::<Option<_>>().unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct TargetColumn {
    pub name: String,
    /// On MySQL, the nearest type of PostgreSQL's.
    pub ty: ColumnType,
    /// The type in the server's own words.
    pub declared: String,
    /// The same without its length or domain.
    pub cast: String,
    /// Whether the column cannot be written.
    pub is_generated: bool,
    /// Whether the server fills it in when it is not written.
    pub is_computed: bool,
}

impl TargetColumn {
    pub fn new(name: &str, ty: ColumnType, declared: &str) -> Self {
        let (name, cast) = (name.to_owned(), declared.to_owned());
        Self { name, ty, declared: cast.clone(), cast, is_generated: false, is_computed: false }
    }
}
