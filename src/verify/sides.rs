//! Reads a target table, and the source tables that go to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::digest::{Digest, Digester};
use crate::job::JdbcSink;
use crate::model::{Batch, Datum, Error, Result, describe_values};
use crate::server::Connection;
use crate::sink::jdbc::{Mapping, Target, TargetName, begin_snapshot, scan_batches, shard};
use crate::source::database::Captured;
use crate::transform::Plan;

/// A keyless row is its own key, and may be very wide.
const SHOWN_COLUMNS: usize = 16;

/// A source table, and what the sink's transforms make of it.
pub struct Input<'a> {
    /// Which connection has the table.
    pub source: usize,
    pub options: &'a JdbcSink,
    pub captured: &'a Captured,
    pub plan: Plan,
}

pub struct Sides<'a> {
    sources: &'a mut [Connection],
    tables: Vec<Input<'a>>,
    /// The shards whose rows are other jobs'.
    foreign: BTreeSet<String>,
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
        sources: &'a mut [Connection],
        tables: Vec<Input<'a>>,
        foreign: BTreeSet<String>,
        target: &'a mut dyn Target,
        name: &'a TargetName,
    ) -> Self {
        Self { sources, tables, foreign, target, name, mappings: Vec::new() }
    }

    /// Opens a snapshot on each side, or returns why the tables cannot be compared.
    pub async fn begin(&mut self) -> Result<Option<String>> {
        let Some(table) = self.target.describe(self.name).await?.map(Arc::new) else {
            return Ok(Some("the target has no such table".to_owned()));
        };
        let dialect = Arc::clone(self.target.dialect());
        for Input { options, captured, plan, .. } in &self.tables {
            let mut mapping = match Mapping::onto(options, &dialect, &plan.table, &table) {
                Ok(mapping) => {
                    Mapping { label: shard::label(&options.source_id, captured.name()), ..mapping }
                }
                Err(error) => return Ok(Some(error.to_string())),
            };
            // Equal rows of two shards must have one digest.
            if self.tables.len() > 1 {
                mapping.fields.sort_by_key(|field| field.target);
            }
            self.mappings.push(mapping);
        }
        let layout = |mapping: &Mapping| -> Vec<_> {
            mapping.fields.iter().map(|field| (field.target, mapping.identifies(field))).collect()
        };
        if !shard::has_column(&table)
            && self.mappings.windows(2).any(|pair| layout(&pair[0]) != layout(&pair[1]))
        {
            return Ok(Some("the source tables differ in their columns or keys".to_owned()));
        }
        for tables in self.tables.chunk_by(|left, right| left.source == right.source) {
            let names: Vec<_> = tables.iter().map(|table| table.captured.listed.target()).collect();
            self.sources[tables[0].source].execute(&begin_snapshot(&names.join(", "))).await?;
        }
        self.target.execute(&dialect.begin_snapshot(&dialect.table(self.name))).await.map(|_| None)
    }

    /// Reads both sides at once.
    pub async fn scan(
        &mut self,
        mut on_source: impl FnMut(ScannedRow<'_>) + Send,
        mut on_target: impl FnMut(ScannedRow<'_>) + Send,
    ) -> Result<()> {
        let Self { sources, tables, foreign, target, mappings, .. } = self;
        let sources = async {
            for (Input { source, captured, plan, .. }, mapping) in tables.iter_mut().zip(&*mappings) {
                let (mut digester, now) = (Digester::new(mapping), chrono::Utc::now().timestamp_micros());
                let visit = |batch: Batch| {
                    let batch = if plan.is_untouched() { batch } else { plan.rows(&batch, now)? };
                    let mut values = Vec::new();
                    for row in batch.changes().filter_map(|change| change.after()) {
                        values.clear();
                        values.extend(mapping.fields.iter().map(|field| row.datum(field.source)));
                        on_source(ScannedRow {
                            digest: digester.of_source(&values),
                            mapping,
                            values: &values,
                        });
                    }
                    Ok(())
                };
                scan_batches(&mut sources[*source], &captured.listed.target(), &captured.table, visit)
                    .await?;
            }
            Ok::<_, Error>(())
        };
        tokio::try_join!(sources, scan_target(&mut **target, mappings, foreign, &mut on_target)).map(drop)
    }

    pub async fn end(&mut self) -> Result<()> {
        for tables in self.tables.chunk_by(|left, right| left.source == right.source) {
            self.sources[tables[0].source].execute("ROLLBACK").await?;
        }
        self.target.execute("ROLLBACK").await.map(drop)
    }
}

async fn scan_target(
    target: &mut dyn Target,
    mappings: &[Mapping],
    foreign: &BTreeSet<String>,
    on_row: &mut (impl FnMut(ScannedRow<'_>) + Send),
) -> Result<()> {
    let Some(first) = mappings.first() else { return Ok(()) };
    let Some(marker) = first.target.columns.iter().position(|column| column.name == shard::COLUMN) else {
        let columns: Vec<_> = first.fields.iter().map(|field| &field.column).collect();
        let digester = Digester::new(first);
        let visit = &mut |values: &[Datum<'_>]| {
            on_row(ScannedRow { digest: digester.of_target(values), mapping: first, values })
        };
        return target.scan(&first.own, &columns, visit).await;
    };
    // Each row is compared in the columns of its shard. If it came through Kafka, only the table's name is known.
    let fed = mappings.iter().flat_map(|mapping| &mapping.fields).map(|field| field.target);
    let places = Vec::from_iter(BTreeSet::from_iter(fed.chain([marker])));
    let by_label = BTreeMap::from_iter(mappings.iter().map(|mapping| (&*mapping.label, mapping)));
    let table_of = |label: &str| label.split_once(':').map(|(_, table)| table.to_owned());
    let columns: Vec<_> = places.iter().map(|&place| &first.target.columns[place]).collect();
    let visit = &mut |row: &[Datum<'_>]| {
        let value = |place| places.binary_search(&place).map_or(Datum::Absent, |index| row[index]);
        let label =
            if let Datum::Text(text) = value(marker) { str::from_utf8(text).unwrap_or("") } else { "" };
        let namesake = || mappings.iter().find(|mapping| table_of(&mapping.label) == table_of(label));
        let mapping = match by_label.get(label) {
            Some(mapping) => *mapping,
            None if foreign.contains(label) => return,
            None => namesake().unwrap_or(first),
        };
        let values = Vec::from_iter(mapping.fields.iter().map(|field| value(field.target)));
        on_row(ScannedRow { digest: Digester::new(mapping).of_target(&values), mapping, values: &values })
    };
    target.scan(&first.own, &columns, visit).await
}
