//! Reads the unchanged TOAST values of a row whose key changed, which the server did not send.
//!
//! The row is read as it is now. If a value has changed since, or the row is gone, the stream has a
//! later change that says so, and the sink ends up right.

use super::transaction::Images;
use crate::model::{Datum, Result};
use crate::server::{Connection, catalog, quote_identifier, quote_literal};

/// The values that were read, by column.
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
    ) -> Result<Values> {
        let table = &images.route.table;
        let name = |column: usize| quote_identifier(table.columns()[column].name());
        let missing: Vec<_> =
            (0..table.columns().len()).filter(|&column| images.after(column) == Datum::Absent).collect();
        let conditions = table.key().iter().map(|&column| match images.after(column) {
            Datum::Text(text) => {
                format!("{} = {}", name(column), quote_literal(&String::from_utf8_lossy(text)))
            }
            Datum::Null | Datum::Absent => format!("{} IS NULL", name(column)),
        });
        let conditions = conditions.collect::<Vec<_>>().join(" AND ");
        let names = missing.iter().map(|&column| name(column)).collect::<Vec<_>>().join(", ");

        let mut record = None;
        if let Some(captured) = &images.route.captured {
            if self.visible_xid.replace(xid) != Some(xid) {
                catalog::wait_until_visible(connection, xid).await?;
            }
            let query =
                format!("SELECT {names} FROM {} WHERE {conditions} LIMIT 1", captured.listed.target());
            self.has_read = true;
            record = match connection.query(&query, &[]).await {
                Ok(mut records) => records.pop(),
                Err(error) if matches!(error.sqlstate(), Some("42P01" | "42703")) => None, // dropped since
                Err(error) => {
                    return Err(error.context(format_args!("cannot read back {names} of {}", table.name())));
                }
            };
        }
        let Some(record) = record else {
            tracing::warn!(
                "a row of {} changed its key and is gone by now, so its insert lacks {names}",
                table.name()
            );
            return Ok(Values::default());
        };
        Ok(Values(
            missing
                .into_iter()
                .enumerate()
                .map(|(field, column)| (column, record.optional(field).map(str::to_owned)))
                .collect(),
        ))
    }
}
