//! A table of the target, as its catalog describes it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::admission::Admits;
use crate::model::ColumnType;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default)]
pub struct TargetTable {
    pub name: TargetName,
    /// Differs once the table is made anew: its OID, or on MySQL the time of its last DDL.
    pub stamp: String,
    /// On MySQL, the collation of a new column.
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    pub collation: String,
    /// Whether statements need `ONLY` to keep off tables that inherit from it.
    pub needs_only: bool,
    pub primary_key: Option<PrimaryKey>,
    pub triggers: Vec<Trigger>,
    /// The tables that its foreign keys refer to.
    pub parents: Vec<TargetName>,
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

/// What is looked up before each commit, of the tables that it has written to.
#[derive(Clone, PartialEq, Eq)]
pub struct Stamp {
    /// As [`TargetTable::stamp`].
    pub stamp: String,
    /// Whether the table has the column that names a row's shard.
    pub has_shards: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PrimaryKey {
    pub name: String,
    pub columns: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct Trigger {
    pub name: String,
    pub fires_ordinarily: bool,
    /// Whether it fires with `session_replication_role = replica`.
    pub fires_on_replica: bool,
}

impl TargetTable {
    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The statement that removes every row as part of a transaction, given the table's quoted name.
    pub fn clearing(&self, table: &str) -> String {
        format!("{} {table}", if self.can_truncate { "TRUNCATE TABLE" } else { "DELETE FROM" })
    }

    pub fn is_in_primary_key(&self, column: &str) -> bool {
        self.primary_key.as_ref().is_some_and(|key| key.columns.contains(column))
    }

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
    /// Whether it is `NOT NULL`.
    pub is_required: bool,
    /// Whether only an insert can set it, as with `GENERATED ALWAYS AS IDENTITY`.
    pub is_fixed: bool,
    /// Whether its collation finds different texts equal, where the dialect does not make up for that.
    pub folds_text: bool,
    /// On MySQL, its collation and its comment, which a new definition must repeat.
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    pub collation: String,
    pub comment: String,
    /// Empty unless it is an enum.
    pub labels: BTreeSet<String>,
    /// `None` if the server refuses what the column cannot take.
    pub admits: Option<Admits>,
}

impl TargetColumn {
    /// Whether the server gives it a value when a row leaves it out.
    pub fn fills_itself(&self) -> bool {
        self.is_computed || self.is_generated
    }

    pub fn new(name: &str, ty: ColumnType, declared: &str) -> Self {
        let (name, cast) = (name.to_owned(), declared.to_owned());
        Self {
            name,
            ty,
            declared: cast.clone(),
            cast,
            is_generated: false,
            is_computed: false,
            is_required: false,
            is_fixed: false,
            folds_text: false,
            collation: String::new(),
            comment: String::new(),
            labels: BTreeSet::new(),
            admits: None,
        }
    }
}
