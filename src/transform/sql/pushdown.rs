//! The part of a filter that a snapshot can leave to the server.
//!
//! The filter still judges every row that comes, so the server may send too many, but never too few. It is asked
//! only what no collation, time zone or compatibility mode can make it answer with fewer: how an integer
//! compares with another, and whether a string is a plain one.

use super::bind;
use super::tree::{Expr, Query};
use crate::model::{ColumnType, Table};

impl Query {
    /// A condition that holds for every row that passes the filter. `quote` spells a column's name.
    pub fn server_condition(&self, table: &Table, quote: fn(&str) -> String) -> Option<String> {
        condition(self.filter.as_ref()?, table, quote)
    }
}

fn condition(expression: &Expr, table: &Table, quote: fn(&str) -> String) -> Option<String> {
    let Expr::Call { function, arguments, .. } = expression else { return None };
    let (operator, parts) = (function.names[0], arguments.iter().map(|part| condition(part, table, quote)));
    let parts: Vec<_> = match (operator, &arguments[..]) {
        ("AND", _) => parts.flatten().collect(),
        ("OR", _) => parts.collect::<Option<_>>()?,
        (_, [Expr::Column(name), values @ ..]) => {
            let column = &table.columns()[bind::find(table, name).ok()?];
            let values = values.iter().map(|value| literal(value, &column.ty, operator));
            return comparison(&quote(column.name()), operator, &values.collect::<Option<Vec<_>>>()?);
        }
        _ => return None,
    };
    (!parts.is_empty()).then(|| format!("({})", parts.join(&format!(" {operator} "))))
}

fn comparison(column: &str, operator: &str, values: &[String]) -> Option<String> {
    match (operator, values) {
        ("=" | "<>" | "<" | "<=" | ">" | ">=", [value]) => Some(format!("{column} {operator} {value}")),
        ("BETWEEN", [low, high]) => Some(format!("{column} BETWEEN {low} AND {high}")),
        ("IN", _) => Some(format!("{column} IN ({})", values.join(", "))),
        _ => None,
    }
}

fn literal(value: &Expr, ty: &ColumnType, operator: &str) -> Option<String> {
    // Every encoding has these, and no mode reads them as an escape, as padding or as NULL.
    let is_plain = |text: &str| {
        text.bytes().all(|byte| (byte == b' ' || byte.is_ascii_graphic()) && !b"'\\".contains(&byte))
            && !text.is_empty()
            && !text.ends_with(' ')
    };
    match (value, &*ty.name, operator) {
        _ if ty.array_delimiter.is_some() => None,
        (Expr::Number(digits), "int2" | "int4" | "int8", _) => Some(digits.parse::<i64>().ok()?.to_string()),
        (Expr::String(text), "text" | "varchar", "=" | "IN") if is_plain(text) => Some(format!("'{text}'")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_server_cannot_judge_more_strictly_is_left_to_it() {
        let table = crate::model::sample::table("t", &[("n", "int4"), ("s", "text"), ("d", "date")]);
        for (filter, pushed) in [
            ("N >= -1 AND s IN ('a', 'b c')", "([n] >= -1 AND [s] IN ('a', 'b c'))"),
            ("n BETWEEN 1 AND 2 OR (s = 'a' AND d = '2024-03-09')", "([n] BETWEEN 1 AND 2 OR ([s] = 'a'))"),
            ("n = 1 OR s > 'a'", ""),
            ("NOT (n = 1 AND s LIKE 'a%')", ""),
            ("s <> 'a' AND s = '' AND s = 'é' AND s = 'a''b' AND s = 'a ' AND n = 1.5 AND n IS NULL", ""),
        ] {
            let query = Query::parse(&format!("SELECT * WHERE {filter}")).unwrap();
            assert_eq!(
                query.server_condition(&table, |name| format!("[{name}]")).unwrap_or_default(),
                pushed
            );
        }
    }
}
