//! The stage between the source and a sink: batches to batches, and tables to tables. No I/O.
//!
//! ```text
//! a table's name ─► route ─► a step for each rule ─► plan ─► apply ─► output
//!                   once for each shape of a table           for each change
//! ```
//!
//! Changes keep their positions, so a sink's progress needs no translation. It goes by the source's tables,
//! and every table that the stage makes tells [which one it is from](Table::source_name).

mod apply;
mod backlog;
mod output;
mod plan;
mod route;
mod rules;
pub mod sql;
mod step;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::backlog::Modernizer;
use self::backlog::Recast;
use self::output::Output;
pub use self::plan::Plan;
use self::route::Route;
pub use self::survey::idle_options;
use crate::job::Transforms;
use crate::model::{Batch, Change, ChangeKind, Result, Shape, Table, TableCache, TableName};

/// The transforms on the way to one sink.
pub struct Transform {
    plans: Plans,
    output: Output,
}

struct Plans {
    transforms: Transforms,
    /// The sink's place among those of its source.
    sink: usize,
    /// See [`Plan::finds_rows`].
    finds_rows: bool,
    cache: TableCache<Option<(Plan, Option<Recast>)>>,
}

impl Plans {
    #[inline]
    fn of(&mut self, table: &Arc<Table>) -> Result<Option<&mut (Plan, Option<Recast>)>> {
        let prepare = || {
            let prepared = backlog::plan(&self.transforms, self.sink, table)?;
            Ok(prepared.map(|(plan, recast)| (Plan { finds_rows: self.finds_rows, ..plan }, recast)))
        };
        self.cache.get(table, prepare).map(Option::as_mut)
    }

    /// Whether there is no transform, and none has left a column of this table to hold back.
    fn are_idle(&self, table: &Table) -> bool {
        self.transforms.is_empty()
            && table.hindsight().is_none_or(|it| it.withheld_from(self.sink).is_empty())
    }
}

impl Transform {
    pub fn new(transforms: &Transforms) -> Self {
        Self::for_sink(transforms, 0, false)
    }

    /// `sink` is its place among those of its source. One that `finds_rows` uses old images only to find a row.
    pub fn for_sink(transforms: &Transforms, sink: usize, finds_rows: bool) -> Self {
        let plans = Plans { transforms: transforms.clone(), sink, finds_rows, cache: TableCache::default() };
        Self { plans, output: Output::default() }
    }

    /// What the sink calls a table; `None` if it does not get it.
    pub fn name(&self, source: &TableName) -> Result<Option<TableName>> {
        Ok(Route::of(&self.plans.transforms, source)?.map(|route| route.name))
    }

    /// The table as the sink sees it; `None` if it does not get it.
    pub fn table(&mut self, table: &Arc<Table>) -> Result<Option<Arc<Table>>> {
        if self.plans.are_idle(table) {
            return Ok(Some(Arc::clone(table)));
        }
        Ok(self.plans.of(table)?.map(|(plan, _)| Arc::clone(&plan.table)))
    }

    /// What the sink gets now, if anything. The last change of an open transaction waits for the next batch,
    /// or for [`flush`](Self::flush). `now` is in microseconds since the Unix epoch.
    pub fn batch(&mut self, batch: Arc<Batch>, now: i64) -> Result<Option<Arc<Batch>>> {
        let is_idle = self.plans.transforms.is_empty()
            && self.output.is_settled()
            && batch.tables().iter().all(|table| self.plans.are_idle(table));
        if is_idle || self.leaves_alone(&batch) {
            return Ok(Some(batch));
        }
        for change in batch.changes() {
            self.output.enter(change);
            self.change(change, now)?;
            self.output.leave(change);
        }
        Ok(self.output.take()?.map(Arc::new))
    }

    /// What the sink must get before a checkpoint.
    pub fn flush(&mut self) -> Result<Option<Arc<Batch>>> {
        Ok(self.output.take_all()?.map(Arc::new))
    }

    /// Prepares to go on from the last checkpoint.
    pub fn restart(&mut self) {
        self.output.discard();
    }

    fn leaves_alone(&mut self, batch: &Batch) -> bool {
        let is_closed = |last: Change<'_>| last.ends_transaction() || last.transaction_id().is_none();
        let mut is_untouched =
            |table| matches!(self.plans.of(table), Ok(Some((plan, None))) if plan.is_untouched());
        self.output.is_settled()
            && batch.changes().next_back().is_some_and(is_closed)
            && batch.tables().iter().all(&mut is_untouched)
            && batch
                .changes()
                .filter_map(|change| change.previous_table())
                .all(|it| !it.is_transformed() && is_untouched(it))
    }

    #[inline]
    fn change(&mut self, change: Change<'_>, now: i64) -> Result<()> {
        let Some((plan, recast)) = self.plans.of(change.table())? else { return Ok(()) };
        match change.kind() {
            ChangeKind::Insert | ChangeKind::Update | ChangeKind::Delete => {
                let mut apply = |change: Change<'_>| plan.apply(change, now, &mut self.output);
                return match recast {
                    None => apply(change),
                    Some(recast) => recast.apply(change)?.changes().try_for_each(apply),
                };
            }
            ChangeKind::Truncate if change.is_snapshot() && !plan.is_copy() => tracing::warn!(
                "table {} is read again. Its transforms keep rows that the source no longer has, so the sink gets no \
                 truncate, and the new rows come on top of the old",
                plan.source.name()
            ),
            ChangeKind::Truncate if !plan.passes_truncates() => tracing::warn!(
                "table {} was truncated. Its transforms pass no deletes as such, so the sink keeps its rows",
                plan.source.name()
            ),
            kind @ (ChangeKind::Truncate | ChangeKind::Loaded) => {
                self.output.push(kind, &plan.table, change, None, None);
            }
            ChangeKind::Schema => {
                let table = Arc::clone(&plan.table);
                let previous = change.previous_table().and_then(|previous| match previous.is_transformed() {
                    // The job's earlier transforms made it.
                    true => {
                        let earlier = Shape::of(previous).to_table(table.name(), previous.id());
                        Some(Arc::new(earlier.with_source(table.source_name())))
                    }
                    false => self.table(previous).ok().flatten(),
                });
                if !previous.as_ref().is_some_and(|previous| is_alike(previous, &table)) {
                    self.output.push_schema(table, previous, change);
                }
            }
        }
        Ok(())
    }
}

/// Whether only what the sink does not get has changed.
fn is_alike(old: &Table, new: &Table) -> bool {
    (old.name(), old.source_name(), old.layout(), old.columns())
        == (new.name(), new.source_name(), new.layout(), new.columns())
}
