//! Binds an expression to a table: finds its columns, and gives each part a type.

use chrono_tz::Tz;

use super::cast::{self, Target};
use super::expression::nested_field;
use super::functions::Call;
use super::memory::Memory;
use super::scalar::Scalar;
use super::tree::{Expr, Name};
use super::typed::{self, Typed};
use super::types::Type;
use super::{decimal, excerpt};
use crate::job::nearest;
use crate::model::{Column, Table};

pub enum Mistake {
    NoSuchColumn(String),
    Other(String),
}

impl From<String> for Mistake {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

pub struct Binder<'a> {
    table: &'a Table,
    zone: Tz,
    /// The columns that were met, each once.
    pub inputs: Vec<usize>,
}

impl<'a> Binder<'a> {
    pub fn new(table: &'a Table, zone: Tz) -> Self {
        Self { table, zone, inputs: Vec::new() }
    }

    pub fn bind(&mut self, expression: &Expr) -> Result<Typed, Mistake> {
        Ok(match expression {
            Expr::Column(name) => {
                let index = find(self.table, name)?;
                if !self.inputs.contains(&index) {
                    self.inputs.push(index);
                }
                Typed::column(index, &self.table.columns()[index], self.zone)
            }
            Expr::Null => Typed::constant(Scalar::Null, Type::Null),
            Expr::Bool(value) => Typed::constant(Scalar::Bool(*value), Type::Bool),
            Expr::Number(digits) => number(digits)?,
            Expr::String(text) => Typed::constant(Scalar::Text(text), Type::Untyped),
            Expr::Call { name, function, arguments } => {
                let arguments =
                    arguments.iter().map(|argument| self.bind(argument)).collect::<Result<_, _>>()?;
                (function.bind)(Call::new(name, arguments, self.zone, function.is_volatile))?
            }
            Expr::Cast { value, target, is_try } => cast(self.bind(value)?, *target, *is_try, self.zone)?,
        })
    }
}

/// A name without quotes may differ in case, if just one column does so.
pub fn find(table: &Table, name: &Name) -> Result<usize, Mistake> {
    let Name { qualifier, column, is_quoted } = name;
    if let Some(qualifier) = qualifier.as_ref().filter(|it| table.column_index(it).is_some()) {
        return Err(nested_field(&format!("{qualifier}.{column}")).into());
    }
    let names = table.columns().iter().map(Column::name);
    let alike = || {
        let lower = column.to_lowercase();
        let mut alike =
            names.clone().enumerate().filter(|(_, name)| !is_quoted && name.to_lowercase() == lower);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    };
    table.column_index(column).or_else(alike).ok_or_else(|| {
        let near = nearest(column, names.clone()).map(|near| format!(" (did you mean {near}?)"));
        let quotes = if *is_quoted { " (a string goes in single quotes)" } else { "" };
        Mistake::NoSuchColumn(format!(
            "it has no column {}{}{quotes}",
            excerpt(column),
            near.unwrap_or_default()
        ))
    })
}

/// The narrowest of `INT`, `BIGINT` and `DECIMAL`.
fn number(digits: &str) -> Result<Typed, String> {
    if let Ok(value) = digits.parse() {
        let ty = if i32::try_from(value).is_ok() { Type::Int } else { Type::BigInt };
        return Ok(Typed::constant(Scalar::Int(value), ty));
    }
    let memory = Memory::default();
    let exact =
        decimal::parse(digits, &memory).map_err(|_| format!("{} is no number in range", excerpt(digits)))?;
    Ok(Typed::constant(Scalar::Decimal(exact), Type::Decimal))
}

fn cast(value: Typed, target: Target, is_try: bool, zone: Tz) -> Result<Typed, String> {
    let (from, to) = (value.ty, target.ty(zone));
    if !cast::exists(from, to) {
        return Err(format!("cannot CAST {} to {target}", value.describe()));
    }
    let node = typed::call("CAST", vec![value], true, move |a| {
        let converted =
            cast::convert(a.get(0), from, to, zone, a.memory).and_then(|it| target.fit(it, a.memory));
        if is_try { converted.or(Ok(Scalar::Null)) } else { converted }
    });
    Ok(Typed { declared: Some(target.column_type()), ..Typed::new(typed::fold(node)?, to) })
}
