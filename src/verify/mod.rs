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

use std::collections::HashMap;
use std::sync::Arc;

use self::report::Outcome;
pub use self::report::{Comparison, Difference, DifferenceKind};
use self::sides::{Feed, Sides};
use self::sums::{KeySums, RangeSums};
use crate::job::{JdbcSink, Job, SinkKind, SourceSpec, Transforms};
use crate::model::{Error, Result};
use crate::server::Connection;
use crate::sink::jdbc::{Target, TargetName, connect, target_name};
use crate::source::database::{Captured, find_tables};
use crate::transform::Plan;

/// Compares each table that the job reads with its copy in each of the job's `Jdbc` sinks, and lists
/// up to `limit` differing keys of each. Changes nothing, and needs no slot or state.
///
/// The source's rows pass the sink's transforms first. Columns that depend on a change or on the clock are left out.
/// A change that the job has not delivered yet is a difference too.
///
/// # Errors
///
/// Of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) if the source is not a database, or no sink
/// is a `Jdbc` sink without a `query`.
pub async fn verify(job: &Job, limit: usize) -> Result<Vec<Comparison>> {
    let sinks: Vec<_> =
        job.sinks.iter().filter_map(|sink| Some((comparable(&sink.kind)?, &sink.transforms))).collect();
    let (SourceSpec::Database(source), [_, ..]) = (&job.source, &sinks[..]) else {
        return Err(Error::invalid_job(
            "verify needs a job with a database as its source, and a Jdbc sink without `query`",
        ));
    };
    let mut connection = Connection::open(&source.endpoint).await?;
    let captured = find_tables(&mut connection, source).await?;
    let mut comparisons = Vec::new();
    for (options, transforms) in sinks {
        let target = &mut *connect(options).await?;
        for (name, feeds) in by_target(options, transforms, target, &captured)? {
            let tables = feeds.iter().map(|feed| feed.captured.name().clone()).collect();
            let mut sides = Sides::new(&mut connection, feeds, target, &name);
            let outcome = compare(&mut sides, options, limit).await;
            let outcome = outcome.map_err(|error| error.context(format_args!("cannot verify {name}")))?;
            comparisons.push(Comparison { tables, target: name.to_string(), outcome });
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

/// Each target table, and the source tables that go to it.
fn by_target<'a>(
    options: &JdbcSink,
    transforms: &Transforms,
    target: &dyn Target,
    captured: &'a [Arc<Captured>],
) -> Result<Vec<(TargetName, Vec<Feed<'a>>)>> {
    let all: Vec<_> = captured.iter().map(|captured| Arc::clone(&captured.table)).collect();
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for captured in captured {
        let Some(plan) = Plan::new(transforms, &captured.table)?.map(Plan::without_volatile_columns) else {
            continue;
        };
        let name = target_name(options, target, &plan.table, &all)?;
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
        groups[place].1.push(Feed { captured, plan });
    }
    Ok(groups)
}

async fn compare(sides: &mut Sides<'_>, options: &JdbcSink, limit: usize) -> Result<Outcome> {
    if let Some(obstacle) = sides.begin(options).await? {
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
