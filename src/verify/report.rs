//! What `verify` found.

use std::fmt;
use std::iter::repeat;

use crate::model::TableName;

/// How one table of a target compares with the source. Displays as one line.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub(super) tables: Vec<TableName>,
    /// The source of each table; empty if the job has only one.
    pub(super) sources: Vec<String>,
    pub(super) target: String,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Why no rows were compared.
    pub obstacle: Option<String>,
    /// In the source, and in the target.
    pub rows: (u64, u64),
    pub differences: Vec<Difference>,
    pub has_unlisted: bool,
}

impl Comparison {
    /// The source tables that go to the target table; usually one.
    pub fn tables(&self) -> &[TableName] {
        &self.tables
    }

    /// The target table, as `schema.table`; on MySQL, `database.table`.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Whether the target has the same rows. False also if it lacks the table or a column.
    pub fn is_equal(&self) -> bool {
        let Outcome { obstacle, differences, has_unlisted, .. } = &self.outcome;
        obstacle.is_none() && differences.is_empty() && !has_unlisted
    }

    /// The keys that differ, up to the limit.
    pub fn differences(&self) -> &[Difference] {
        &self.outcome.differences
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sources = self.sources.iter().map(|source| format!("{source}:")).chain(repeat(String::new()));
        let tables: Vec<_> =
            sources.zip(&self.tables).map(|(source, table)| format!("{source}{table}")).collect();
        write!(f, "{} -> {}: ", tables.join(", "), self.target)?;
        let Outcome { obstacle, rows: (source, target), differences, has_unlisted } = &self.outcome;
        match obstacle {
            Some(obstacle) => write!(f, "not compared: {obstacle}"),
            None if self.is_equal() => write!(f, "equal; rows: {source}"),
            None => {
                let (more, count) = (if *has_unlisted { "more than " } else { "" }, differences.len());
                write!(f, "differences: {more}{count}; rows: {source} in the source, {target} in the target")
            }
        }
    }
}

/// A key whose row is not the same on both sides. Displays as `missing (id=7)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub(super) kind: DifferenceKind,
    pub(super) key: String,
}

/// How a row differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DifferenceKind {
    /// The target lacks the row, or has fewer copies of it.
    Missing,
    /// The source lacks the row, or has fewer copies of it.
    Extra,
    /// Both have the key, with different values.
    Changed,
}

impl Difference {
    /// How the row differs.
    pub fn kind(&self) -> DifferenceKind {
        self.kind
    }

    /// The key, as `(id=7)`, or the row if the table has no key. Long values are cut short.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            DifferenceKind::Missing => "missing",
            DifferenceKind::Extra => "extra",
            DifferenceKind::Changed => "changed",
        };
        write!(f, "{kind} {}", self.key)
    }
}
