//! Asks the server for what the planner needs, and for the bounds of each strategy.

use super::strategy::{self, Facts, Strategy, Tiler};
use crate::coordinator::{Chunk, Edge, Key, KeyRange};
use crate::job::SplitOptions;
use crate::model::Result;
use crate::server::{Record, Size, View};
use crate::source::database::capture::Captured;

/// Without statistics, rows are counted on about this many pages.
const COUNTED_PAGES: u64 = 1000;

/// On a page of 8 KB.
const MOST_ROWS_IN_PAGE: u64 = 291;

/// Without an index every chunk scans the whole table, so there are few.
const UNINDEXED_CHUNKS: u64 = 16;

/// Splits one table.
pub struct Splitter<'a> {
    table: &'a Captured,
    options: &'a SplitOptions,
    pub strategy: Strategy,
    pub rows: u64,
    chunk_rows: u64,
    pages: u64,
    extent: Option<(i128, i128)>,
}

/// The chunks of one range, found as they are asked for.
pub struct Chunks<'a> {
    splitter: &'a Splitter<'a>,
    range: KeyRange,
    tiler: Option<Tiler>,
    ready: Box<dyn Iterator<Item = Chunk> + Send>,
    bounds: Bounds,
}

enum Bounds {
    Known(Box<dyn Iterator<Item = Key> + Send>),
    /// The next is `skip` rows past the edge.
    Walked {
        edge: Edge,
        skip: u64,
    },
}

impl<'a> Splitter<'a> {
    pub async fn new(
        view: &mut View,
        table: &'a Captured,
        size: Size,
        options: &'a SplitOptions,
    ) -> Result<Self> {
        let rows = estimate_rows(view, table, size, options.chunk_rows).await?;
        let key = &table.split_key;
        let chunk_rows = if table.split_key_is_indexed || key.is_empty() {
            options.chunk_rows
        } else {
            options.chunk_rows.max(rows.div_ceil(UNINDEXED_CHUNKS))
        };
        let extent = if key.is_one_number() && rows > chunk_rows {
            extent(view, table, &KeyRange::WHOLE).await?
        } else {
            None
        };
        let facts = Facts { rows, has_key: !key.is_empty(), extent, can_scan_pages: view.can_scan_pages() };
        let strategy = strategy::choose(facts, chunk_rows, options);
        Ok(Self { table, options, strategy, rows, chunk_rows, pages: size.longest, extent })
    }

    pub async fn split(&'a self, view: &mut View, range: KeyRange) -> Result<Chunks<'a>> {
        let mut chunks = Chunks {
            splitter: self,
            tiler: Some(Tiler::new(range.clone())),
            ready: Box::new(std::iter::empty()),
            bounds: Bounds::Known(Box::new(std::iter::empty())),
            range,
        };
        let range = &chunks.range;
        match (self.strategy, self.extent) {
            (Strategy::Pages, _) => (chunks.ready, chunks.tiler) = (Box::new(self.page_ranges()), None),
            (Strategy::Even, Some(whole)) => {
                let step = strategy::even_step(whole, self.rows, self.chunk_rows);
                let left = if *range == KeyRange::WHOLE {
                    Some(whole)
                } else {
                    extent(view, self.table, range).await?
                };
                let bounds = left.into_iter().flat_map(move |extent| strategy::even_bounds(extent, step));
                chunks.bounds = Bounds::Known(Box::new(bounds.map(|bound| vec![bound.to_string()])));
            }
            (Strategy::Sampled, _) => {
                chunks.bounds = Bounds::Known(Box::new(self.sample(view, range).await?.into_iter()))
            }
            (Strategy::Uneven, _) => {
                chunks.bounds = Bounds::Walked { edge: range.from.clone(), skip: self.chunk_rows }
            }
            _ => {}
        }
        Ok(chunks)
    }

    fn page_ranges(&self) -> impl Iterator<Item = Chunk> + Send + use<> {
        let extent = (0, i128::from(self.pages.saturating_sub(1)));
        let step = strategy::even_step(extent, self.rows, self.chunk_rows);
        let ends = strategy::even_bounds(extent, step).map(|page| Some(page as u64)).chain([None]);
        ends.scan(None, |from, to| Some(Chunk::Pages { from: std::mem::replace(from, to), to }))
    }

    /// Every `stride`th key of a sample, so that only the bounds leave the server.
    async fn sample(&self, view: &mut View, range: &KeyRange) -> Result<Vec<Key>> {
        let stride = (self.chunk_rows / self.options.inverse_sampling_rate).max(1);
        let sample = sampling("BERNOULLI", stride as f64 / self.chunk_rows as f64);
        let columns = self.table.split_key.columns();
        let query = format!(
            "SELECT {columns} FROM (SELECT {columns}, row_number() OVER (ORDER BY {columns}) AS gauss_cdc_order \
             FROM {}{sample} WHERE {}) AS sampled \
             WHERE gauss_cdc_order % {stride} = 0 ORDER BY gauss_cdc_order",
            self.table.listed.target(),
            keyed_within(self.table, range),
        );
        view.query(&query).await?.iter().map(|record| self.key(record)).collect()
    }

    fn key(&self, record: &Record) -> Result<Key> {
        (0..self.table.split_key.0.len()).map(|index| record.text(index).map(str::to_owned)).collect()
    }
}

impl Chunks<'_> {
    pub async fn next(&mut self, view: &mut View) -> Result<Option<Chunk>> {
        while let Some(mut tiler) = self.tiler.take() {
            let Some(bound) = self.next_bound(view).await? else {
                self.ready =
                    Box::new(tiler.finish(self.splitter.table.split_key.is_nullable()).map(Chunk::Keys));
                break;
            };
            let chunk = tiler.cut(bound);
            self.tiler = Some(tiler);
            if let Some(range) = chunk {
                return Ok(Some(Chunk::Keys(range)));
            }
        }
        Ok(self.ready.next())
    }

    async fn next_bound(&mut self, view: &mut View) -> Result<Option<Key>> {
        let (edge, skip) = match &mut self.bounds {
            Bounds::Known(bounds) => return Ok(bounds.next()),
            Bounds::Walked { edge, skip } => (edge, skip),
        };
        let table = self.splitter.table;
        let rest = KeyRange { from: edge.clone(), to: self.range.to.clone() };
        let columns = table.split_key.columns();
        let query = format!(
            "SELECT {columns} FROM {} WHERE {} ORDER BY {columns} LIMIT 1 OFFSET {skip}",
            table.listed.target(),
            keyed_within(table, &rest),
        );
        let Some(record) = view.query(&query).await?.pop() else { return Ok(None) };
        let bound = self.splitter.key(&record)?;
        // Going on after the bound, not at it, makes headway even through a run of equal keys.
        (*edge, *skip) = (Edge::After(bound.clone()), self.splitter.chunk_rows - 1);
        Ok(Some(bound))
    }
}

/// Asks in one query, which matters when there are thousands.
pub async fn sizes(view: &mut View, tables: &[&Captured]) -> Result<Vec<Size>> {
    view.sizes(&Vec::from_iter(tables.iter().map(|table| (&table.listed, &table.partitions[..])))).await
}

/// The condition that a row lies in the range and has no NULL in its key.
fn keyed_within(table: &Captured, range: &KeyRange) -> String {
    let to = if range.to == Edge::End { Edge::BeforeNulls } else { range.to.clone() };
    table.split_key.within(&KeyRange { from: range.from.clone(), to })
}

/// The clause that reads this share of a table. openGauss takes 0.000001% to just under 100%.
fn sampling(method: &str, share: f64) -> String {
    match (100.0 * share).max(0.00001) {
        99.99.. => String::new(),
        percent => format!(" TABLESAMPLE {method} ({percent}) REPEATABLE (0)"),
    }
}

/// Trusts the statistics only if they are fresh, and cannot be wrong about making the table a single chunk.
async fn estimate_rows(view: &mut View, table: &Captured, size: Size, chunk_rows: u64) -> Result<u64> {
    let is_harmless = size.analyzed_rows > chunk_rows as f64 || size.pages * MOST_ROWS_IN_PAGE <= chunk_rows;
    if is_harmless && size.pages.abs_diff(size.analyzed_pages) <= size.pages / 10 {
        return Ok((size.analyzed_rows * size.pages as f64 / size.analyzed_pages.max(1) as f64) as u64);
    }
    let share = (COUNTED_PAGES as f64 / size.pages.max(1) as f64).min(1.0);
    let sample = sampling("SYSTEM", share);
    let counted = view.query(&format!("SELECT count(*) FROM {}{sample}", table.listed.target())).await?;
    Ok((counted.first().map_or(Ok(0.0), |record| record.parse::<f64>(0))? / share) as u64)
}

async fn extent(view: &mut View, table: &Captured, range: &KeyRange) -> Result<Option<(i128, i128)>> {
    let (column, within) = (table.split_key.columns(), keyed_within(table, range));
    let query = format!("SELECT min({column}), max({column}) FROM {} WHERE {within}", table.listed.target());
    let records = view.query(&query).await?;
    let end = |index| records.first()?.optional(index).and_then(strategy::floor);
    Ok(end(0).zip(end(1)))
}
