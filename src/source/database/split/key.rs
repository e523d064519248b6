//! The columns that a table is split on, and the SQL that compares with them. Keys are never
//! ordered here: only the server knows their collations.

use serde::{Deserialize, Serialize};

use crate::server::{quote_identifier, quote_literal};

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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub from: Edge,
    pub to: Edge,
}

impl KeyRange {
    pub const WHOLE: Self = Self { from: Edge::Start, to: Edge::End };
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyColumn {
    pub name: String,
    pub sql_type: String,
    pub collation: Option<String>,
    pub nullable: bool,
    /// Whether it is an integer or a `numeric`.
    pub number: bool,
}

/// Empty for a table that has nothing to split on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SplitKey(pub Vec<KeyColumn>);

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

    /// The columns, for a select list or `ORDER BY`.
    pub fn columns(&self) -> String {
        join(self.0.iter().map(|column| quote_identifier(&column.name)), ", ")
    }

    /// The condition that a row lies in the range.
    pub fn within(&self, range: &KeyRange) -> String {
        let nullable =
            || self.0.iter().filter(|column| column.nullable).map(|column| quote_identifier(&column.name));
        let mut conditions: Vec<_> = nullable().map(|name| format!("{name} IS NOT NULL")).collect();
        conditions.extend(match &range.from {
            Edge::Before(key) => Some(self.compare(">=", key)),
            Edge::After(key) => Some(self.compare(">", key)),
            Edge::Start => None,
            Edge::BeforeNulls | Edge::End => Some("false".to_owned()),
        });
        conditions.extend(self.before(&range.to));
        let keyed = if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") };
        let nulls = nullable().filter(|_| range.to == Edge::End).map(|name| format!("{name} IS NULL"));
        join(std::iter::once(keyed).chain(nulls), " OR ")
    }

    /// A query that gives, for each key in turn, the index of the first of `edges` that it is before.
    pub fn locate<'a>(&self, edges: impl Iterator<Item = &'a Edge>, keys: &[Key]) -> String {
        let arms = edges.enumerate().map(|(index, edge)| {
            format!("WHEN {} THEN {index}", self.before(edge).unwrap_or_else(|| "true".to_owned()))
        });
        let rows = keys.iter().enumerate().map(|(index, key)| {
            let values = self.0.iter().zip(key).map(|(column, value)| match &column.collation {
                Some(collation) => format!("{} COLLATE {collation}", cast(column, value)),
                None => cast(column, value),
            });
            format!("({index}, {})", join(values, ", "))
        });
        format!(
            "SELECT CASE {} END FROM (VALUES {}) AS probe (gauss_cdc_order, {}) ORDER BY gauss_cdc_order",
            join(arms, " "),
            join(rows, ", "),
            self.columns(),
        )
    }

    /// `None` where every key is before the edge.
    fn before(&self, edge: &Edge) -> Option<String> {
        match edge {
            Edge::Start => Some("false".to_owned()),
            Edge::Before(key) => Some(self.compare("<", key)),
            Edge::After(key) => Some(self.compare("<=", key)),
            Edge::BeforeNulls | Edge::End => None,
        }
    }

    fn compare(&self, operator: &str, key: &Key) -> String {
        // A computed bound need not satisfy a domain's constraint, so numbers are not cast to it.
        let values =
            self.0.iter().zip(key).map(|(column, value)| {
                if column.number { quote_literal(value) } else { cast(column, value) }
            });
        format!("({}) {operator} ({})", self.columns(), join(values, ", "))
    }
}

fn cast(column: &KeyColumn, value: &str) -> String {
    format!("CAST({} AS {})", quote_literal(value), column.sql_type)
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
