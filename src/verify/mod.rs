//! Compares the source's tables with those of a `Jdbc` sink.
//!
//! Two servers need not sort keys alike, so a range here is a range of a key's *digest*, which both
//! sides agree on whatever their collations, and which a keyless row has too.
//!
//! ```text
//! scan both ─► for each range: rows, sum of digests ─► equal? done
//!                                                        │ no
//! scan both again, keeping only the keys of as many unequal ranges as fit in memory ─► differences
//! ```
//!
//! Every scan of a side reads one snapshot. Values are compared by meaning, after the conversion
//! that the sink itself makes.

mod digest;
mod report;
mod sides;
mod sums;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::report::Outcome;
pub use self::report::{Comparison, Difference, DifferenceKind};
use self::sides::{Input, Sides};
use self::sums::{KeySums, RangeSums};
use crate::job::{JdbcSink, Job, Lane, SinkKind};
use crate::model::{Error, Result};
use crate::server::Connection;
use crate::sink::jdbc::{Target, TargetName, connect, foreign_shards, target_name, unchecked_target_name};
use crate::source::database::{Captured, find_tables};
use crate::transform::Plan;

/// Compares each table that the job reads with its copy in each of the job's `Jdbc` sinks, and lists
/// up to `limit` differing keys of each. Changes nothing, and needs no slot or state.
///
/// The source's rows pass the sink's transforms first. Columns that depend on a change or on the clock are left out.
/// A merged table is compared with all of the job's shards together.
/// A change that the job has not delivered yet is a difference too.
///
/// # Errors
///
/// Of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) unless a source is a database, and reaches
/// a `Jdbc` sink without a `query`.
pub async fn verify(job: &Job, limit: usize) -> Result<Vec<Comparison>> {
    let (mut connections, mut sources) = (Vec::new(), Vec::new());
    for lane in job.lanes.iter().filter(|lane| lane.sinks.iter().any(|sink| comparable(&sink.kind).is_some()))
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
        let Some(options) = comparable(&sink.kind).filter(|_| compared.insert(&sink.id)) else { continue };
        let target = &mut *connect(options).await?;
        for (name, inputs) in by_target(&sink.id, target, &sources)? {
            let lane = |input: &Input<'_>| sources[input.source].0;
            let tables = inputs.iter().map(|input| input.captured.name().clone()).collect();
            let names =
                inputs.iter().filter_map(|input| job.name_of(lane(input)).map(str::to_owned)).collect();
            let ids = Vec::from_iter(inputs.iter().map(|input| lane(input).id()));
            let outcome = async {
                let foreign = foreign_shards(options, target, &name, &ids).await?;
                compare(&mut Sides::new(&mut connections, inputs, foreign, target, &name), limit).await
            };
            let outcome =
                outcome.await.map_err(|error| error.context(format_args!("cannot verify {name}")))?;
            comparisons.push(Comparison { tables, sources: names, target: name.to_string(), outcome });
        }
    }
    if comparisons.is_empty() {
        return Err(Error::invalid_job(
            "verify has nothing to compare: no Jdbc sink gets a copy of any table",
        ));
    }
    Ok(comparisons)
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
            groups[place].1.push(Input { source, options, captured, plan });
        }
    }
    Ok(groups)
}

async fn compare(sides: &mut Sides<'_>, limit: usize) -> Result<Outcome> {
    if let Some(obstacle) = sides.begin().await? {
        return Ok(Outcome { obstacle: Some(obstacle), ..Outcome::default() });
    }
    let (mut source, mut target) = (RangeSums::default(), RangeSums::default());
    sides.scan(|row| source.add(row.digest), |row| target.add(row.digest)).await?;
    let unequal = source.unequal_ranges(&target);
    let mut outcome = Outcome {
        rows: (source.rows(), target.rows()),
        has_unlisted: !unequal.is_empty(),
        ..Outcome::default()
    };
    for (index, ranges) in unequal.iter().enumerate() {
        if outcome.differences.len() >= limit {
            break;
        }
        let (mut source, mut target) = (KeySums::new(ranges), KeySums::new(ranges));
        sides.scan(|row| source.add(row), |row| target.add(row)).await?;
        outcome.differences.extend(source.differences(target));
        outcome.has_unlisted = index + 1 < unequal.len() || outcome.differences.len() > limit;
    }
    // Shorter first puts numbers in order.
    outcome
        .differences
        .sort_by(|left, right| (left.key.len(), &left.key).cmp(&(right.key.len(), &right.key)));
    outcome.differences.truncate(limit);
    sides.end().await?;
    Ok(outcome)
}
