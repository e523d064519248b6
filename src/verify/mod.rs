//! Compares the source's tables with those of a `Jdbc` sink, and mends the rows that differ.
//!
//! Two servers need not sort keys alike, so a range here is a range of a key's *digest*, which both
//! sides agree on whatever their collations, and which a keyless row has too.
//!
//! ```text
//! scan both ─► for each range: rows, sum of digests ─► equal? done
//!                                                        │ no
//! scan both again, keeping only the keys of as many unequal ranges as fit in memory ─► suspects
//!                                                                                        │
//! let the job pass them, and look at them again ─► equal, different or undecided ◄───────┘
//! ```
//!
//! Every scan of a side reads one snapshot. Values are compared by meaning, after the conversion
//! that the sink itself makes. [`suspects`] says what counts as proof, and [`repair`] why a repair is safe.

mod comparer;
mod delivery;
mod digest;
mod lookup;
mod repair;
mod report;
mod sides;
mod sums;
mod suspects;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use self::comparer::Comparer;
use self::delivery::{Delivery, Missed};
pub use self::report::{Comparison, Difference, DifferenceKind};
use self::sides::{Input, Sides};
use crate::job::{JdbcSink, Job, Lane, SinkKind};
use crate::model::{Error, Result};
use crate::server::Connection;
use crate::sink::jdbc::{Target, TargetName, connect, target_name, unchecked_target_name};
use crate::source::database::{Captured, find_tables};
use crate::transform::Plan;

/// A row may be refused until another is repaired, or be written between its proof and its repair.
const REPAIR_SWEEPS: usize = 10;

/// Compares each table that the job reads with its copy in each of the job's `Jdbc` sinks, and lists
/// up to `limit` differing keys of each. Changes no row, and needs no slot or state.
///
/// The source's rows pass the sink's transforms first. Columns that depend on a change or on the clock are left out.
/// A merged table is compared with all of the job's shards together.
///
/// If the job is running, rows that differ are looked at again until it has passed them, as [`Verifier`] says.
/// If it is not, a change that it has yet to deliver is a difference too.
///
/// # Errors
///
/// Of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) unless a source is a database, and reaches
/// a `Jdbc` sink without a `query`.
pub async fn verify(job: &Job, limit: usize) -> Result<Vec<Comparison>> {
    Verifier::new(job).limit(limit).run().await
}

/// [`verify`], with its further settings.
///
/// ```no_run
/// # async fn example(job: gauss_cdc::Job) -> gauss_cdc::Result<()> {
/// let comparisons = gauss_cdc::Verifier::new(&job).repair(true).run().await?;
/// assert!(comparisons.iter().all(|comparison| comparison.is_equal()));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Verifier<'a> {
    job: &'a Job,
    limit: usize,
    timeout: Duration,
    repairs: bool,
}

impl<'a> Verifier<'a> {
    /// Prepares to compare the job's tables.
    pub fn new(job: &'a Job) -> Self {
        Self { job, limit: 1000, timeout: Duration::from_secs(60), repairs: false }
    }

    /// The most keys to list for each table; 1000 by default.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// How long to wait for a running job to pass a row, and for a row to hold still; a minute by default. A table
    /// is [undecided](Comparison::is_undecided) after that.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whether to make the target's rows that differ as the source's are, and then compare again. A job that is
    /// stopped is first run until it has caught up, with its own sinks and state directory.
    pub fn repair(self, repairs: bool) -> Self {
        Self { repairs, ..self }
    }

    /// Compares the tables.
    ///
    /// # Errors
    ///
    /// As [`verify`]. A repair that cannot be made safely is of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) too.
    pub async fn run(self) -> Result<Vec<Comparison>> {
        let (job, mut connections, mut sources) = (self.job, Vec::new(), Vec::new());
        for lane in job.lanes.iter().filter(|lane| lane.sinks.iter().any(|it| comparable(&it.kind).is_some()))
        {
            let Some(source) = lane.database() else { continue };
            let found = async {
                let mut connection = Connection::open(&source.endpoint).await?;
                find_tables(&mut connection, source).await.map(|tables| (connection, tables))
            };
            let (connection, tables) = found.await.map_err(|error| job.blame(lane, error))?;
            connections.push(connection);
            sources.push((lane, tables));
        }
        if sources.is_empty() {
            return Err(Error::invalid_job(
                "verify needs a job with a database as its source, and a Jdbc sink without `query`",
            ));
        }
        let (mut comparisons, mut compared) = (Vec::new(), HashSet::new());
        for sink in sources.iter().flat_map(|(lane, _)| &lane.sinks) {
            let Some(options) = comparable(&sink.kind).filter(|_| compared.insert(&sink.id)) else {
                continue;
            };
            let target = &mut *connect(options).await?;
            let mut tables = by_target(&sink.id, target, &sources)?;
            comparisons.extend(self.compare_all(&mut connections, target, &mut tables).await?);
        }
        if comparisons.is_empty() {
            return Err(Error::invalid_job(
                "verify has nothing to compare: no Jdbc sink gets a copy of any table",
            ));
        }
        Ok(comparisons)
    }

    /// Compares the tables of one sink. The last word on each is from a comparison that repaired nothing.
    async fn compare_all(
        self,
        sources: &mut [Connection],
        target: &mut dyn Target,
        tables: &mut [(TargetName, Vec<Input<'_>>)],
    ) -> Result<Vec<Comparison>> {
        let describe = |(name, inputs): &(TargetName, Vec<Input<'_>>)| {
            let sources = inputs.iter().filter_map(|input| self.job.name_of(input.lane).map(str::to_owned));
            let tables = inputs.iter().map(|input| input.captured.name().clone());
            Comparison::new(tables.collect(), sources.collect(), name.to_string())
        };
        let mut comparisons = Vec::from_iter(tables.iter().map(describe));
        let all = Vec::from_iter(tables.iter().map(|(name, _)| name.clone()));
        let (mut pending, mut missed) = (Vec::from_iter(0..tables.len()), Missed::default());
        for sweep in 0..=REPAIR_SWEEPS {
            let verifier = self.repair(self.repairs && sweep < REPAIR_SWEEPS);
            let (mut has_repaired, mut unsettled) = (false, Vec::new());
            for index in pending {
                let ((name, inputs), comparison) = (&mut tables[index], &mut comparisons[index]);
                let (sides, before) = (Sides::new(sources, inputs, target, name), comparison.repaired());
                let delivery = Delivery::new(self.job, self.repairs, &mut missed);
                let compared = Comparer::new(verifier, sides, delivery).run(comparison, &all).await;
                compared.map_err(|error| error.context(format_args!("cannot verify {name}")))?;
                let is_repaired = comparison.repaired() > before;
                unsettled.extend((is_repaired || !comparison.differences().is_empty()).then_some(index));
                has_repaired |= is_repaired;
            }
            pending = if has_repaired { unsettled } else { Vec::new() };
        }
        Ok(comparisons)
    }
}

fn comparable(sink: &SinkKind) -> Option<&JdbcSink> {
    match sink {
        SinkKind::Jdbc(sink) if sink.query.is_none() => Some(sink),
        _ => None,
    }
}

/// Each table of the sink with this id, and the source tables that go to it.
fn by_target<'a>(
    sink: &str,
    target: &dyn Target,
    sources: &'a [(&'a Lane, Vec<Arc<Captured>>)],
) -> Result<Vec<(TargetName, Vec<Input<'a>>)>> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for (source, (lane, tables)) in sources.iter().enumerate() {
        let Some(sink) = lane.sinks.iter().find(|it| it.id == sink) else { continue };
        let Some(options) = comparable(&sink.kind) else { continue };
        let all = Vec::from_iter(tables.iter().map(|captured| Arc::clone(&captured.table)));
        for captured in tables {
            let plan = Plan::new(&sink.transforms, &captured.table)?;
            let Some(plan) = plan.map(Plan::without_volatile_columns) else { continue };
            // The connection knows only whether it leads to the database of the sink's first source.
            let name = match options.has_siblings() {
                true => unchecked_target_name(options, target, &plan.table)?,
                false => target_name(options, target, &plan.table, &all)?,
            };
            if !plan.is_copy() {
                tracing::warn!(
                    "{name} is not compared: it gets only some changes of {}, or a log of them",
                    captured.name()
                );
                continue;
            }
            let place = *places.entry(name.clone()).or_insert(groups.len());
            if place == groups.len() {
                groups.push((name, Vec::new()));
            }
            groups[place].1.push(Input { source, lane, sink, options, captured, plan });
        }
    }
    Ok(groups)
}
