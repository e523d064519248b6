//! One expression for one row, for tests.

use chrono_tz::Tz;

use super::bind::{Binder, Mistake};
use super::memory::Memory;
use super::node::{Input, Stop};
use super::tree::{Item, Query};
use crate::model::{Datum, Table};

/// The server's text for what the expression gives for each row, `None` for NULL, or why it fails.
pub fn compute(
    expression: &str,
    table: &Table,
    zone: &str,
    rows: &[Vec<Option<&str>>],
) -> Result<Vec<Result<Option<String>, String>>, String> {
    let query = Query::parse(&format!("SELECT {expression}"))?;
    let mut binder = Binder::new(table, zone.parse::<Tz>().map_err(|error| error.to_string())?);
    let typed = match query.items.into_iter().next() {
        Some(Item::Computed(tree, _)) => binder.bind(&tree),
        Some(Item::Column(name, _)) => binder.bind(&super::Expr::Column(name)),
        _ => return Err("it is no expression".to_owned()),
    };
    let typed = typed.map_err(|(Mistake::NoSuchColumn(message) | Mistake::Other(message))| message)?;
    let values = rows.iter().map(|row| {
        let datum = |index: usize| row[index].map_or(Datum::Null, |text| Datum::Text(text.as_bytes()));
        let (memory, mut text) = (Memory::default(), Vec::new());
        // 2024-03-09 20:05:00.25 in UTC.
        let input = Input { datum: &datum, memory: &memory, now: 1_710_014_700_250_000 };
        let value = typed.node.evaluate(&input).map_err(|stop| match stop {
            Stop::Failed { name, reason } => format!("{name} fails: {reason}"),
            Stop::Misfit(index) => format!("column {index} does not fit"),
        })?;
        value.write(typed.ty, &mut text);
        Ok((!value.is_null()).then(|| String::from_utf8_lossy(&text).into_owned()))
    });
    Ok(values.collect())
}
