//! Reads a target table, and the source tables that go to it.

use std::sync::Arc;

use super::digest::{Digest, Digester};
use crate::job::JdbcSink;
use crate::model::{Batch, Datum, Error, Result, describe_values};
use crate::server::Connection;
use crate::sink::jdbc::{Mapping, Target, TargetName, begin_snapshot, scan_batches};
use crate::source::database::Captured;
use crate::transform::Plan;

/// A keyless row is its own key, and may be very wide.
const SHOWN_COLUMNS: usize = 16;

/// A source table, and what the sink's transforms make of it.
pub struct Feed<'a> {
    pub captured: &'a Captured,
    pub plan: Plan,
}

pub struct Sides<'a> {
    source: &'a mut Connection,
    tables: Vec<Feed<'a>>,
    target: &'a mut dyn Target,
    name: &'a TargetName,
    /// One for each of `tables`.
    mappings: Vec<Mapping>,
}

/// A row of either side.
pub struct ScannedRow<'a> {
    pub digest: Digest,
    mapping: &'a Mapping,
    values: &'a [Datum<'a>],
}

impl ScannedRow<'_> {
    pub fn describe_key(&self) -> String {
        let Mapping { fields, source, .. } = self.mapping;
        let key = fields.iter().zip(self.values).filter(|(field, _)| self.mapping.identifies(field));
        describe_values(
            key.take(SHOWN_COLUMNS).map(|(field, &value)| (source.columns()[field.source].name(), value)),
        )
    }
}

impl<'a> Sides<'a> {
    pub fn new(
        source: &'a mut Connection,
        tables: Vec<Feed<'a>>,
        target: &'a mut dyn Target,
        name: &'a TargetName,
    ) -> Self {
        Self { source, tables, target, name, mappings: Vec::new() }
    }

    /// Opens a snapshot on each side, or returns why the tables cannot be compared.
    pub async fn begin(&mut self, options: &JdbcSink) -> Result<Option<String>> {
        let Some(table) = self.target.describe(self.name).await?.map(Arc::new) else {
            return Ok(Some("the target has no such table".to_owned()));
        };
        let dialect = Arc::clone(self.target.dialect());
        let mappings =
            self.tables.iter().map(|source| Mapping::onto(options, &dialect, &source.plan.table, &table));
        self.mappings = match mappings.collect() {
            Ok(mappings) => mappings,
            Err(error) => return Ok(Some(error.to_string())),
        };
        let layout = |mapping: &Mapping| -> Vec<_> {
            mapping.fields.iter().map(|field| (field.target, mapping.identifies(field))).collect()
        };
        if self.mappings.windows(2).any(|pair| layout(&pair[0]) != layout(&pair[1])) {
            return Ok(Some("the source tables differ in their columns or keys".to_owned()));
        }
        let sources: Vec<_> = self.tables.iter().map(|table| table.captured.listed.target()).collect();
        self.source.execute(&begin_snapshot(&sources.join(", "))).await?;
        self.target.execute(&dialect.begin_snapshot(&dialect.table(self.name))).await.map(|_| None)
    }

    /// Reads both sides at once.
    pub async fn scan(
        &mut self,
        mut on_source: impl FnMut(ScannedRow<'_>) + Send,
        mut on_target: impl FnMut(ScannedRow<'_>) + Send,
    ) -> Result<()> {
        let Self { source, tables, target, mappings, .. } = self;
        let sources = async {
            for (Feed { captured, plan }, mapping) in tables.iter_mut().zip(&*mappings) {
                let (mut digester, now) = (Digester::new(mapping), chrono::Utc::now().timestamp_micros());
                let visit = |batch: Batch| {
                    let batch = if plan.is_untouched() { batch } else { plan.rows(&batch, now)? };
                    let mut values = Vec::new();
                    for row in batch.changes().filter_map(|change| change.after()) {
                        values.clear();
                        values.extend(mapping.columns.iter().map(|&column| row.datum(column)));
                        on_source(ScannedRow {
                            digest: digester.of_source(&values),
                            mapping,
                            values: &values,
                        });
                    }
                    Ok(())
                };
                scan_batches(source, &captured.listed.target(), &captured.table, visit).await?;
            }
            Ok::<_, Error>(())
        };
        let target = async {
            let Some(mapping) = mappings.first() else { return Ok(()) };
            let columns: Vec<_> = mapping.fields.iter().map(|field| &field.column).collect();
            let digester = Digester::new(mapping);
            let visit = &mut |values: &[Datum<'_>]| {
                on_target(ScannedRow { digest: digester.of_target(values), mapping, values })
            };
            target.scan(&mapping.own, &columns, visit).await
        };
        tokio::try_join!(sources, target).map(drop)
    }

    pub async fn end(&mut self) -> Result<()> {
        self.source.execute("ROLLBACK").await?;
        self.target.execute("ROLLBACK").await.map(drop)
    }
}
