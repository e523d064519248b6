//! Reads the unchanged TOAST values that the server did not send: of a row whose key changed, or for
//! a sink that needs whole rows.
//!
//! The row is read as it is now. If a value has changed since, or the row is gone, the stream has a
//! later change that says so, and the sink ends up right.

use super::transaction::Images;
use crate::model::{Datum, Error, Result, Table};
use crate::server::{Connection, catalog, quote_identifier, quote_literal};

/// The values that were read, by column. Any others have gone, with their row or their columns.
#[derive(Default)]
pub struct Values(Vec<(usize, Option<String>)>);

impl Values {
    #[inline]
    pub fn or<'a>(&'a self, column: usize, sent: Datum<'a>) -> Datum<'a> {
        let fetched = self.0.iter().find(|&&(index, _)| index == column);
        fetched.map_or(sent, |(_, value)| {
            value.as_ref().map_or(Datum::Null, |text| Datum::Text(text.as_bytes()))
        })
    }
}

#[derive(Default)]
pub struct ReadBack {
    visible_xid: Option<u64>,
    pub has_read: bool,
}

impl ReadBack {
    pub async fn fetch(
        &mut self,
        connection: &mut Connection,
        images: &Images<'_>,
        xid: u64,
        moves: bool,
    ) -> Result<Values> {
        let (table, captured) = (&images.route.table, images.route.captured.as_ref());
        let name_now = |column| name_in(&captured?.table, table, column);
        let name =
            |column: usize| quote_identifier(name_now(column).unwrap_or(table.columns()[column].name()));
        let absent = (0..table.columns().len()).filter(|&column| images.after(column) == Datum::Absent);
        let missing: Vec<_> = absent.clone().filter(|&column| name_now(column).is_some()).collect();
        let conditions = table.key().iter().map(|&column| match images.after(column) {
            Datum::Text(text) => {
                format!("{} = {}", name(column), quote_literal(&String::from_utf8_lossy(text)))
            }
            Datum::Null | Datum::Absent => format!("{} IS NULL", name(column)),
        });
        let conditions = conditions.collect::<Vec<_>>().join(" AND ");
        let names = missing.iter().map(|&column| name(column)).collect::<Vec<_>>().join(", ");

        let mut values = Values::default();
        let has_key = table.key().iter().all(|&column| name_now(column).is_some());
        if let Some(captured) = captured.filter(|_| has_key && !missing.is_empty()) {
            if self.visible_xid.replace(xid) != Some(xid) {
                catalog::wait_until_visible(connection, xid).await?;
            }
            let query =
                format!("SELECT {names} FROM {} WHERE {conditions} LIMIT 1", captured.listed.target());
            self.has_read = true;
            match connection.query(&query, &[]).await {
                Ok(records) => {
                    for record in records {
                        let texts = (0..).map(|field| record.optional(field).map(str::to_owned));
                        values.0 = missing.iter().copied().zip(texts).collect();
                    }
                }
                Err(error) if error.sqlstate() == Some("42P01") => {} // dropped since
                Err(error) if error.sqlstate() == Some("42703") => {
                    // The next attempt knows the columns as they are now.
                    return Err(Error::transient(format!(
                        "{} was altered while a row was read back",
                        table.name()
                    )));
                }
                Err(error) => {
                    return Err(error.context(format_args!("cannot read back {names} of {}", table.name())));
                }
            }
        }
        if moves && values.0.is_empty() {
            let names = absent.map(name).collect::<Vec<_>>().join(", ");
            tracing::warn!(
                "a row of {} changed its key and is gone by now, so its insert lacks {names}",
                table.name()
            );
        }
        Ok(values)
    }
}

/// What a column of `then` is called in `now`, unless it has been dropped, or its values are spelled otherwise now.
fn name_in<'a>(now: &'a Table, then: &Table, column: usize) -> Option<&'a str> {
    let old = &then.columns()[column];
    let new = now.columns().iter().find(|new| new.is_same(old))?;
    (new.ty.spelling == old.ty.spelling && new.ty.array_delimiter == old.ty.array_delimiter)
        .then(|| new.name())
}
