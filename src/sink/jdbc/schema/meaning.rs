//! Finds expressions that both PostgreSQL and openGauss take, but compute differently.

use super::plan::Plan;
use super::rewrite::column_names;
use crate::model::Spelling;
use crate::server::schema::Relation;
use crate::server::schema::tokens::{self, Token};
use crate::sink::jdbc::value::Empty;

/// Fails unless the target gives an expression over the table's columns the values that the source does.
pub fn check(plan: &Plan, table: Option<&Relation>, all: &[Token<'_>]) -> Result<(), String> {
    let crosses = plan.server.is_some_and(|it| it.is_opengauss() != plan.source.dialect.is_opengauss());
    let is_mode_a = plan.dialect.values().empty != Empty::Kept;
    let has_null = table.is_some_and(|table| {
        column_names(all, table).any(|(_, name)| table.column(&name).is_some_and(|it| !it.is_required))
    });
    let differs = |place: usize| match all[place].text() {
        "/" if crosses && !is_fraction(table, &all[place + 1..]) => Some(
            "it may divide integers, which gives a fraction on openGauss and a whole number on PostgreSQL",
        ),
        "|" if has_null && is_mode_a != plan.source.is_mode_a => {
            Some("`||` with a NULL gives the other text in openGauss's mode A, and NULL elsewhere")
        }
        "''" if is_mode_a && !plan.source.is_mode_a => Some("an empty string is NULL in openGauss's mode A"),
        _ => None,
    };
    (0..all.len()).find_map(differs).map_or(Ok(()), |why| Err(why.to_owned()))
}

/// Whether the operand that begins here is plainly no integer. Beside a fraction, the server prints one with a cast.
fn is_fraction(table: Option<&Relation>, operand: &[Token<'_>]) -> bool {
    let after = match operand {
        [first, ..] if first.is("(") => tokens::group(operand).map_or(&[][..], |[_, _, after]| after),
        _ => operand.get(1..).unwrap_or_default(),
    };
    let column = operand.first().and_then(|first| table?.column(&first.name()?));
    match after {
        [cast, ty, ..] if cast.is("::") => matches!(ty.text(), "numeric" | "real" | "double"),
        [point, ..] if point.is(".") => operand[0].name().is_none(),
        _ => column.is_some_and(|column| column.ty.spelling != Spelling::Integer),
    }
}
