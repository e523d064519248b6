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
    pub(super) repairs: Repairs,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Why no rows were compared.
    pub obstacle: Option<String>,
    /// In the source, and in the target.
    pub rows: (u64, u64),
    pub differences: Vec<Difference>,
    pub has_unlisted: bool,
    /// Why some rows are neither known to be equal nor to differ.
    pub doubt: Option<String>,
}

impl Outcome {
    pub fn extend(&mut self, found: impl Iterator<Item = Difference>, limit: usize) {
        keep_first(&mut self.differences, found, limit);
    }

    fn is_unequal(&self) -> bool {
        self.obstacle.is_some() || !self.differences.is_empty() || self.has_unlisted
    }
}

#[derive(Clone, Debug, Default)]
pub struct Repairs {
    count: usize,
    listed: Vec<Difference>,
}

impl Repairs {
    pub fn extend(&mut self, mended: impl ExactSizeIterator<Item = Difference>, limit: usize) {
        self.count += mended.len();
        keep_first(&mut self.listed, mended, limit);
    }
}

fn keep_first(list: &mut Vec<Difference>, more: impl Iterator<Item = Difference>, limit: usize) {
    list.extend(more);
    // Shorter first puts numbers in order.
    list.sort_by(|left, right| (left.key.len(), &left.key).cmp(&(right.key.len(), &right.key)));
    list.truncate(limit);
}

impl Comparison {
    pub(super) fn new(tables: Vec<TableName>, sources: Vec<String>, target: String) -> Self {
        Self { tables, sources, target, outcome: Outcome::default(), repairs: Repairs::default() }
    }

    /// The source tables that go to the target table; usually one.
    pub fn tables(&self) -> &[TableName] {
        &self.tables
    }

    /// The target table, as `schema.table`; on MySQL, `database.table`.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Whether the target has the same rows. False also if it lacks the table or a column, and if that
    /// is [undecided](Self::is_undecided).
    pub fn is_equal(&self) -> bool {
        !self.outcome.is_unequal() && self.outcome.doubt.is_none()
    }

    /// Whether no row is known to differ, but some may: the job did not pass them in time, or they never held still.
    pub fn is_undecided(&self) -> bool {
        !self.outcome.is_unequal() && self.outcome.doubt.is_some()
    }

    /// How many keys were [repaired](crate::Verifier::repair). All else tells of the table after that.
    pub fn repaired(&self) -> usize {
        self.repairs.count
    }

    /// How those keys differed, up to the limit.
    pub fn repairs(&self) -> &[Difference] {
        &self.repairs.listed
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
        let Outcome { obstacle, rows: (source, target), differences, has_unlisted, doubt } = &self.outcome;
        match (obstacle, doubt) {
            (Some(obstacle), _) => write!(f, "not compared: {obstacle}")?,
            _ if self.is_equal() => write!(f, "equal; rows: {source}")?,
            (_, Some(doubt)) if self.is_undecided() => write!(f, "undecided: {doubt}")?,
            _ => {
                let (more, count) = (if *has_unlisted { "more than " } else { "" }, differences.len());
                write!(
                    f,
                    "differences: {more}{count}; rows: {source} in the source, {target} in the target"
                )?;
                doubt.iter().try_for_each(|doubt| write!(f, "; undecided: {doubt}"))?;
            }
        }
        match self.repaired() {
            0 => Ok(()),
            count => write!(f, "; repaired: {count}"),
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
