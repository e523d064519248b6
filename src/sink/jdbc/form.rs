//! The pieces that a dialect builds its statements from.

use super::catalog::TargetColumn;
use super::value::Codec;

/// Marks a place for a value in a row's form. No name can hold this character.
pub const MARK: char = '\0';

/// A source column, and the target column that it is written to.
#[derive(Clone)]
pub struct Field {
    /// The place among the fields of its table.
    pub index: usize,
    pub source: usize,
    pub target: usize,
    pub column: TargetColumn,
    /// The target column's name, quoted.
    pub name: String,
    pub codec: Codec,
}

impl Field {
    /// The `source` of the field that takes a shard's label, which no row has.
    pub const LABEL: usize = usize::MAX;

    /// The same field of a table that was made from a query.
    pub fn in_copy(&self) -> Self {
        Self { column: TargetColumn { is_fixed: false, ..self.column.clone() }, ..self.clone() }
    }
}

/// What a statement writes: these fields of a table, whose name is quoted.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub table: &'a str,
    /// The same without the tables that inherit from it, for all but an insert.
    pub own: &'a str,
    pub fields: &'a [&'a Field],
    pub key: &'a [&'a Field],
}

impl Rows<'_> {
    /// `None` if there is nothing to set beside the key.
    pub fn assignments(&self, value: impl Fn(&Field) -> String) -> Option<String> {
        let others = self.fields.iter().filter(|field| self.key.iter().all(|key| key.index != field.index));
        Some(join(others.filter(|field| !field.column.is_fixed), ", ", |field| {
            format!("{} = {}", field.name, value(field))
        }))
        .filter(|set| !set.is_empty())
    }
}

/// `head`, then `row` for each row with `separator` between, then `tail`.
#[derive(Default)]
pub struct Form {
    pub head: String,
    pub row: String,
    pub separator: &'static str,
    pub tail: String,
    /// A statement that does the same, with an array of all rows' values as the parameter for each slot.
    pub on_arrays: Option<String>,
}

impl Form {
    pub fn list(head: String, row: String, tail: String) -> Self {
        Self { head, row, separator: ",", tail, on_arrays: None }
    }

    /// One statement for each row, many in a round trip.
    pub fn script(row: String) -> Self {
        Self { row, separator: "\n;", ..Self::default() }
    }
}

/// Stands for a field's value in [`Form::row`].
pub fn slot(field: &Field) -> String {
    format!("{MARK}{}{MARK}", field.index)
}

pub fn slots(fields: &[&Field]) -> String {
    join(fields, ",", |field| slot(field))
}

pub fn names(fields: &[&Field]) -> String {
    join(fields, ", ", |field| field.name.clone())
}

pub fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, form: impl FnMut(T) -> String) -> String {
    items.into_iter().map(form).collect::<Vec<_>>().join(separator)
}
