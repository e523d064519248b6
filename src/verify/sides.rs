//! Reads a target table, and the source tables that go to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::digest::{Digest, Digester};
use super::lookup::{Lookup, Searchable};
use super::sums::Key;
use crate::job::{JdbcSink, Lane, SinkSpec};
use crate::model::{Batch, ColumnType, Datum, Result, Row, describe_values};
use crate::server::{Connection, quote_identifier};
use crate::sink::jdbc::{
    Field, Mapping, Target, TargetColumn, TargetName, begin_snapshot, foreign_shards, scan_batches, shard,
};
use crate::source::database::Captured;
use crate::transform::Plan;

/// A keyless row is its own key, and may be very wide.
const SHOWN_COLUMNS: usize = 16;

/// A source table, and what the sink's transforms make of it.
pub struct Input<'a> {
    /// Which connection has the table.
    pub source: usize,
    pub lane: &'a Lane,
    pub sink: &'a SinkSpec,
    pub options: &'a JdbcSink,
    pub captured: &'a Captured,
    pub plan: Plan,
}

/// No transaction is open between two calls.
pub struct Sides<'a, 'b> {
    pub sources: &'a mut [Connection],
    pub tables: &'a mut [Input<'b>],
    pub target: &'a mut dyn Target,
    pub name: &'a TargetName,
    /// One for each of `tables`.
    pub mappings: Vec<Mapping>,
    layout: Layout,
}

/// How rows are read.
#[derive(Default)]
struct Layout {
    /// The shards whose rows are other jobs'.
    foreign: BTreeSet<String>,
    /// The key columns that a [`Lookup`] may use, by their places in the target.
    searchable: BTreeMap<usize, Searchable>,
    versions: Versions,
}

/// Whether each side tells which transaction wrote a row.
#[derive(Clone, Copy, Default)]
pub struct Versions {
    pub source: bool,
    pub target: bool,
}

/// A row of either side.
pub struct ScannedRow<'a> {
    pub digest: Digest,
    /// 0 if it is not known.
    pub version: u64,
    /// Which of the source tables it is of, or is taken for.
    pub input: usize,
    /// Whether it is in a merged table, and labelled as none of these shards'.
    pub is_stray: bool,
    /// A row of the source, as it is before the transforms.
    pub original: Option<Row<'a>>,
    mapping: &'a Mapping,
    layout: &'a Layout,
    values: &'a [Datum<'a>],
}

impl ScannedRow<'_> {
    /// The fields that identify it, with their values.
    pub fn identity(&self) -> impl Iterator<Item = (&Field, Datum<'_>)> {
        let fields = self.mapping.fields.iter().zip(self.values.iter().copied());
        fields.filter(|(field, _)| self.mapping.identifies(field))
    }

    pub fn key(&self) -> Key {
        let columns = self.mapping.source.columns();
        let named = self.identity().map(|(field, value)| (columns[field.source].name(), value));
        let handles = self.identity().filter_map(|(field, value)| {
            Some((field.target, self.layout.searchable.get(&field.target)?.literal(value)?))
        });
        Key {
            digest: self.digest.key,
            shown: describe_values(named.take(SHOWN_COLUMNS)),
            handles: handles.take(SHOWN_COLUMNS).collect(),
            is_whole_row: self.mapping.key.is_empty(),
        }
    }
}

impl<'a, 'b> Sides<'a, 'b> {
    pub fn new(
        sources: &'a mut [Connection],
        tables: &'a mut [Input<'b>],
        target: &'a mut dyn Target,
        name: &'a TargetName,
    ) -> Self {
        Self { sources, tables, target, name, mappings: Vec::new(), layout: Layout::default() }
    }

    /// Matches the columns, or returns why the tables cannot be compared.
    pub async fn map(&mut self) -> Result<Option<String>> {
        let Some(table) = self.target.describe(self.name).await?.map(Arc::new) else {
            return Ok(Some("the target has no such table".to_owned()));
        };
        let dialect = Arc::clone(self.target.dialect());
        for Input { options, captured, plan, .. } in &*self.tables {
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
        let ids = Vec::from_iter(self.tables.iter().map(|input| input.lane.id()));
        self.layout.foreign = foreign_shards(self.tables[0].options, self.target, self.name, &ids).await?;
        let searchable = (0..table.columns.len()).filter_map(|place| Some((place, self.searchable(place)?)));
        self.layout.searchable = searchable.collect();
        Ok(None)
    }

    fn searchable(&self, place: usize) -> Option<Searchable> {
        let kinds = self.tables.iter().zip(&self.mappings).map(|(input, mapping)| {
            let field = mapping.fields.iter().find(|it| it.target == place && mapping.identifies(it))?;
            Searchable::of(&input.plan.source_column(field.source)?.ty, &field.column.ty)
        });
        kinds.reduce(|one, other| one.filter(|_| one == other))?
    }

    /// Has later scans read each row's version, where there is one that the user may see.
    pub async fn ask_for_versions(&mut self) -> Result<()> {
        let mut versions = Versions { source: true, target: false };
        for Input { source, captured, .. } in &*self.tables {
            versions.source &= has_versions(&mut self.sources[*source], &captured.listed.target()).await?;
        }
        if let Some(connection) = self.target.copier() {
            versions.target = has_versions(connection, &self.mappings[0].own).await?;
        }
        self.layout.versions = versions;
        Ok(())
    }

    pub fn versions(&self) -> Versions {
        self.layout.versions
    }

    /// Reads both sides at once, each in one snapshot. The target's is the older, so it has nothing that the
    /// source's has yet to see.
    pub async fn scan(
        &mut self,
        lookup: Option<&Lookup>,
        mut on_source: impl FnMut(ScannedRow<'_>) + Send,
        mut on_target: impl FnMut(ScannedRow<'_>) + Send,
    ) -> Result<()> {
        let Self { sources, tables, target, mappings, layout, .. } = self;
        let (begin, table) = (target.dialect().begin_snapshot(&mappings[0].table), &mappings[0].own);
        target.execute(&format!("{begin}; SELECT 1 FROM {table} LIMIT 1")).await?;
        for tables in tables.chunk_by(|left, right| left.source == right.source) {
            let names: Vec<_> = tables.iter().map(|table| table.captured.listed.target()).collect();
            sources[tables[0].source].execute(&begin_snapshot(&names.join(", "))).await?;
        }
        tokio::try_join!(
            scan_source(sources, tables, mappings, layout, lookup, &mut on_source),
            scan_target(&mut **target, mappings, layout, lookup, &mut on_target),
        )?;
        for tables in tables.chunk_by(|left, right| left.source == right.source) {
            sources[tables[0].source].execute("ROLLBACK").await?;
        }
        target.execute("ROLLBACK").await.map(drop)
    }

    /// Reads the source tables alone, each in a snapshot of its own.
    pub async fn scan_source(
        &mut self,
        lookup: Option<&Lookup>,
        mut on_row: impl FnMut(ScannedRow<'_>) + Send,
    ) -> Result<()> {
        scan_source(self.sources, self.tables, &self.mappings, &self.layout, lookup, &mut on_row).await
    }

    /// Reads the target table on another connection, which may have written to it.
    pub async fn scan_target(
        &mut self,
        target: &mut dyn Target,
        lookup: Option<&Lookup>,
        mut on_row: impl FnMut(ScannedRow<'_>) + Send,
    ) -> Result<()> {
        scan_target(target, &self.mappings, &self.layout, lookup, &mut on_row).await
    }
}

async fn has_versions(connection: &mut Connection, table: &str) -> Result<bool> {
    match connection.execute(&format!("SELECT xmin FROM {table} LIMIT 1")).await {
        Err(error) if error.is_retryable() => Err(error),
        outcome => Ok(outcome.is_ok()),
    }
}

async fn scan_source(
    sources: &mut [Connection],
    tables: &mut [Input<'_>],
    mappings: &[Mapping],
    layout: &Layout,
    lookup: Option<&Lookup>,
    on_row: &mut (impl FnMut(ScannedRow<'_>) + Send),
) -> Result<()> {
    for (input, (Input { source, captured, plan, .. }, mapping)) in
        tables.iter_mut().zip(mappings).enumerate()
    {
        let column = |place| {
            let field = mapping.fields.iter().find(|field| field.target == place)?;
            Some(quote_identifier(plan.source_column(field.source)?.name()))
        };
        let relation = captured.listed.target() + &lookup.map(|it| it.clause(column)).unwrap_or_default();
        let (mut digester, now) = (Digester::new(mapping), chrono::Utc::now().timestamp_micros());
        let visit = |read: Batch, versions: &[u64]| {
            let transformed = if plan.is_untouched() { None } else { Some(plan.rows(&read, now)?) };
            let (originals, mut values) = (Vec::from_iter(read.changes().map(|it| it.after())), Vec::new());
            for change in transformed.as_ref().unwrap_or(&read).changes() {
                let (Some(row), index) = (change.after(), change.position().ordinal as usize) else {
                    continue;
                };
                values.clear();
                values.extend(mapping.fields.iter().map(|field| row.datum(field.source)));
                let (digest, version) =
                    (digester.of_source(&values), versions.get(index).copied().unwrap_or(0));
                let original = originals.get(index).copied().flatten();
                on_row(ScannedRow {
                    digest,
                    version,
                    input,
                    is_stray: false,
                    original,
                    mapping,
                    layout,
                    values: &values,
                });
            }
            Ok(())
        };
        scan_batches(&mut sources[*source], &relation, &captured.table, layout.versions.source, visit)
            .await?;
    }
    Ok(())
}

async fn scan_target(
    target: &mut dyn Target,
    mappings: &[Mapping],
    layout: &Layout,
    lookup: Option<&Lookup>,
    on_row: &mut (impl FnMut(ScannedRow<'_>) + Send),
) -> Result<()> {
    let Some(first) = mappings.first() else { return Ok(()) };
    let all = &first.target.columns;
    let column = |place: usize| Some(first.dialect.identifier(&all[place].name));
    let relation = format!("{}{}", first.own, lookup.map(|it| it.clause(column)).unwrap_or_default());
    // It comes last, where no field looks.
    let xmin = layout.versions.target.then(|| TargetColumn::new("xmin", ColumnType::new("text", -1), "text"));
    let mut emit = |input: usize, is_stray: bool, values: &[Datum<'_>], row: &[Datum<'_>]| {
        let version = match row.last().filter(|_| layout.versions.target) {
            Some(Datum::Text(text)) => str::from_utf8(text).ok().and_then(|it| it.parse().ok()).unwrap_or(0),
            _ => 0,
        };
        let mapping = &mappings[input];
        let digest = Digester::new(mapping).of_target(values);
        on_row(ScannedRow { digest, version, input, is_stray, original: None, mapping, layout, values })
    };
    let Some(marker) = all.iter().position(|column| column.name == shard::COLUMN) else {
        let columns = Vec::from_iter(first.fields.iter().map(|field| &field.column).chain(&xmin));
        return target.scan(&relation, &columns, &mut |row: &[Datum<'_>]| emit(0, false, row, row)).await;
    };
    // Each row is compared in the columns of its shard. If it came through Kafka, only the table's name is known.
    let fed = mappings.iter().flat_map(|mapping| &mapping.fields).map(|field| field.target);
    let places = Vec::from_iter(BTreeSet::from_iter(fed.chain([marker])));
    let by_label = BTreeMap::from_iter(mappings.iter().map(|mapping| &*mapping.label).zip(0..));
    let table_of = |label: &str| label.split_once(':').map(|(_, table)| table.to_owned());
    let columns = Vec::from_iter(places.iter().map(|&place| &all[place]).chain(&xmin));
    let visit = &mut |row: &[Datum<'_>]| {
        let value = |place| places.binary_search(&place).map_or(Datum::Absent, |index| row[index]);
        let label =
            if let Datum::Text(text) = value(marker) { str::from_utf8(text).unwrap_or("") } else { "" };
        let namesake = || mappings.iter().position(|mapping| table_of(&mapping.label) == table_of(label));
        let (input, is_stray): (usize, _) = match by_label.get(label) {
            Some(input) => (*input, false),
            None if layout.foreign.contains(label) => return,
            None => (namesake().unwrap_or(0), true),
        };
        let values = Vec::from_iter(mappings[input].fields.iter().map(|field| value(field.target)));
        emit(input, is_stray, &values, row)
    };
    target.scan(&relation, &columns, visit).await
}
