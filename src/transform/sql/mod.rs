//! The `Sql` transform: `SELECT … FROM … WHERE …` over one row at a time.
//!
//! ```text
//! text ─► statement, expression ─► tree ─► bind, functions ─► node ─► a value
//!         once for the job                 once for each table        for each row
//! ```
//!
//! Binding settles every type and puts in every conversion, so a row meets no name and no type check. A column
//! that is only passed on is never read, and values are slices of the row or of a [`Memory`] that rows share.

mod bind;
mod cast;
mod decimal;
mod expression;
mod functions;
mod memory;
mod moment;
mod node;
mod pushdown;
#[cfg(any(test, feature = "internals"))]
pub mod sample;
mod scalar;
mod statement;
#[cfg(test)]
mod tests;
mod tree;
mod typed;
mod types;

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use chrono_tz::Tz;

use self::bind::{Binder, Mistake};
#[cfg(feature = "mysql")]
pub use self::expression::arguments;
use self::functions::Call;
use self::memory::Memory;
use self::node::{Input, Node, Stop};
use self::scalar::Scalar;
pub use self::tree::Query;
use self::tree::{Expr, Item};
use self::typed::Typed;
use self::types::Type;
use super::step::{Compute, Depends, Expression, Inputs, Step, Test, Value};
use crate::model::{Column, Error, Result, Table};

impl Query {
    /// What the query makes of a table's rows, with clocks in `zone`. With `is_partial`, the table has only the
    /// columns that its messages have named so far, and what needs another is left out.
    pub(super) fn step(&self, table: &Table, zone: Tz, is_partial: bool) -> Result<Step> {
        let (mut step, mut mistakes) = (Step::with_columns(Vec::new()), Vec::new());
        for item in &self.items {
            match columns(item, table, zone) {
                Ok(columns) => step.columns.extend(columns),
                Err(Mistake::NoSuchColumn(lack)) if is_partial => {
                    tracing::warn!(
                        "Sql leaves a column out of {} for now, since {lack} so far",
                        table.name()
                    );
                }
                Err(Mistake::NoSuchColumn(message) | Mistake::Other(message)) => mistakes.push(message),
            }
        }
        match self.filter.as_ref().map(|condition| filter(condition, table, zone, is_partial)).transpose() {
            Ok(filter) => step.filter = filter,
            Err(Mistake::NoSuchColumn(message) | Mistake::Other(message)) => mistakes.push(message),
        }
        mistakes.dedup();
        if mistakes.is_empty() { Ok(step) } else { Err(Error::invalid_job(mistakes.join("; "))) }
    }
}

fn columns(item: &Item, table: &Table, zone: Tz) -> Result<Vec<(Column, Value)>, Mistake> {
    Ok(match item {
        Item::All => Step::keeping(table).columns,
        Item::Column(name, alias) => {
            let index = bind::find(table, name)?;
            let column = table.columns()[index].clone();
            vec![(Column { name: alias.clone().unwrap_or(column.name), ..column }, Value::Input(index))]
        }
        Item::Computed(computed, name) => {
            let mut binder = Binder::new(table, zone);
            let typed = binder.bind(computed)?;
            let (column, ty) = (Column::new(name, typed.column_type()), typed.ty);
            let mut program = Program::new(typed, table, &binder.inputs);
            let function: Box<Compute> = Box::new(move |row, out| {
                program.run(row, |value| {
                    value.write(ty, out);
                    !value.is_null()
                })
            });
            vec![(column, Value::Computed(expression(computed, zone, binder.inputs, function)))]
        }
    })
}

fn filter(condition: &Expr, table: &Table, zone: Tz, is_partial: bool) -> Result<Expression<Test>, Mistake> {
    let mut binder = Binder::new(table, zone);
    let function: Box<Test> = match binder.bind(condition) {
        // A truncate passes such a table, but no row can be judged.
        Err(Mistake::NoSuchColumn(lack)) if is_partial => Box::new(move |_| Err(Error::fatal(&lack))),
        typed => {
            let typed = Call::new("WHERE", Vec::new(), zone, false).convert(typed?, Type::Bool)?;
            let mut program = Program::new(typed, table, &binder.inputs);
            Box::new(move |row| program.run(row, |value| value.truth() == Some(true)))
        }
    };
    Ok(expression(condition, zone, binder.inputs, function))
}

fn expression<F: ?Sized>(tree: &Expr, zone: Tz, inputs: Vec<usize>, function: Box<F>) -> Expression<F> {
    let depends = if tree.volatile().is_some() { Depends::OnMoment } else { Depends::OnRow };
    Expression { text: format!("{tree:?} in {}", zone.name()), inputs, depends, function }
}

/// A bound expression, with all that it needs to run.
struct Program {
    node: Node,
    /// Never locked: it only makes the program `Sync`.
    memory: Mutex<Memory>,
    /// The columns that it reads, for messages.
    columns: Vec<(usize, Column)>,
}

impl Program {
    fn new(typed: Typed, table: &Table, inputs: &[usize]) -> Self {
        let columns = inputs.iter().map(|&index| (index, table.columns()[index].clone())).collect();
        Self { node: typed.node, memory: Mutex::default(), columns }
    }

    #[inline]
    fn run<T>(&mut self, row: &Inputs<'_>, take: impl FnOnce(Scalar<'_>) -> T) -> Result<T> {
        let memory = self.memory.get_mut().unwrap_or_else(PoisonError::into_inner);
        let input = Input { datum: &|column| row.datum(column), memory, now: row.now };
        let result = self.node.evaluate(&input).map(take);
        memory.reset();
        result.map_err(|stop| self.explain(stop))
    }

    #[cold]
    fn explain(&self, stop: Stop) -> Error {
        Error::fatal(match stop {
            Stop::Failed { name, reason } => format!("{name} fails: {reason}"),
            Stop::Misfit(index) => match self.columns.iter().find(|(read, _)| *read == index) {
                Some((_, column)) => {
                    format!("the value of {} is not a valid {}", column.name, column.ty.name)
                }
                None => "a value does not fit its type".to_owned(),
            },
        })
    }
}

/// The start of a piece of the query, for messages.
fn excerpt(text: &str) -> Cow<'_, str> {
    text.char_indices().nth(60).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}
