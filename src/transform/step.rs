//! What one rule makes of the rows of one table.
//!
//! A step speaks only of single, whole rows. Keys, updates that cross a filter, values that the server did
//! not send and schema changes are the business of the [`Plan`](super::plan::Plan) that it joins.

use crate::model::{Column, Datum, Result, Row, RowKind, RowKinds, Table};

pub struct Step {
    /// The output, in order. The plan sets each column's id and its marks.
    pub columns: Vec<(Column, Value)>,
    /// Which rows pass. It reads the input's columns, and nothing is computed for a row that fails it.
    pub filter: Option<Expression<Test>>,
    pub kinds: RowKinds,
    /// Whether each image becomes an insert of its own.
    pub appends: bool,
}

pub enum Value {
    /// That of the input's column with this index.
    Input(usize),
    Computed(Expression<Compute>),
}

/// Appends a value to the empty buffer, in the spelling of its column. `false` stands for NULL.
pub type Compute = dyn FnMut(&Inputs<'_>, &mut Vec<u8>) -> Result<bool> + Send + Sync;

pub type Test = dyn FnMut(&Inputs<'_>) -> Result<bool> + Send + Sync;

pub struct Expression<F: ?Sized> {
    /// Differs whenever the function does. Checkpoints store a digest of it, and a table is read again if
    /// that changes, so keep it the same from release to release.
    pub text: String,
    /// The input's columns that it may read. It is not called unless the row has them all.
    pub inputs: Vec<usize>,
    pub depends: Depends,
    /// Its errors must quote no value, since any may be one that the job hides.
    pub function: Box<F>,
}

/// The most that a value depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::enum_variant_names, reason = "they read as a sentence")]
pub enum Depends {
    /// The row's values.
    OnRow,
    /// The change that carries the row: its kind or its commit.
    OnChange,
    /// The clock, or chance.
    OnMoment,
}

impl Step {
    /// The step that changes nothing.
    pub fn keeping(table: &Table) -> Self {
        let columns = table.columns().iter().cloned().zip((0..).map(Value::Input));
        Self::with_columns(columns.collect())
    }

    pub fn with_columns(columns: Vec<(Column, Value)>) -> Self {
        Self { columns, filter: None, kinds: RowKinds::ALL, appends: false }
    }
}

/// The row that an expression reads.
pub struct Inputs<'a> {
    pub kind: RowKind,
    /// The commit time, and the time now, in microseconds since the Unix epoch.
    pub committed: i64,
    pub now: i64,
    pub(super) slots: &'a [Slot],
    pub(super) image: Image<'a>,
}

impl<'a> Inputs<'a> {
    /// The value in one of the expression's [`inputs`](Expression::inputs): text or NULL.
    #[inline]
    pub fn datum(&self, column: usize) -> Datum<'a> {
        self.image.known(self.slots[column])
    }
}

/// Where a plan has a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Slot {
    Source(usize),
    Computed(usize),
}

/// One image of a change, and what has been computed of it.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    pub row: Row<'a>,
    /// For the new image of an update, the old one.
    pub earlier: Option<Row<'a>>,
    pub computed: &'a [Register],
}

impl<'a> Image<'a> {
    /// The value as the image has it.
    #[inline]
    pub fn sent(&self, slot: Slot) -> Datum<'a> {
        match slot {
            Slot::Source(column) => self.row.datum(column),
            Slot::Computed(index) => self.computed[index].datum(),
        }
    }

    /// The same, or the old value of one that an update left out because it did not change.
    #[inline]
    pub fn known(&self, slot: Slot) -> Datum<'a> {
        match (self.sent(slot), slot, self.earlier) {
            (Datum::Absent, Slot::Source(column), Some(earlier)) => earlier.datum(column),
            (datum, ..) => datum,
        }
    }
}

/// Holds one computed value after another.
#[derive(Default)]
pub(super) struct Register {
    pub text: Vec<u8>,
    /// What it holds, if that is not its text.
    pub blank: Option<Datum<'static>>,
}

impl Register {
    #[inline]
    fn datum(&self) -> Datum<'_> {
        self.blank.unwrap_or(Datum::Text(&self.text))
    }
}
