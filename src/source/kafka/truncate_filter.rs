//! Leaves out what a delivered truncate has made void, and applies `truncate.handling.mode`.
//!
//! A producer that restarts sends its last changes again, and with them perhaps a truncate and the
//! rows that it removed. Those lie at or before the truncate both in position and in commit time.
//! Position alone would not do: it starts afresh when a job is pointed at another server.

use std::collections::BTreeMap;

use super::offsets::Truncated;
use crate::job::TruncateMode;
use crate::model::{Batch, BatchBuilder, Change, ChangeKind, Error, Result};

pub fn filter(
    batch: Batch,
    truncated: &mut BTreeMap<String, Truncated>,
    mode: TruncateMode,
) -> Result<Batch> {
    let horizon = truncated.values().map(|last| last.position).max();
    let mut unwanted = Vec::new();
    for (index, change) in batch.changes().enumerate() {
        let is_replay = Some(change.position()) <= horizon && is_void(change, truncated);
        if is_replay || is_skipped(change, mode)? {
            unwanted.push(index);
        }
    }
    if unwanted.is_empty() {
        return Ok(batch);
    }
    let mut kept = BatchBuilder::default();
    for (_, change) in batch.changes().enumerate().filter(|(index, _)| unwanted.binary_search(index).is_err())
    {
        kept.copy_as(change.kind(), change);
    }
    kept.finish()
}

fn is_void(change: Change<'_>, truncated: &mut BTreeMap<String, Truncated>) -> bool {
    let table = change.table().name().to_string();
    let Some(last) = truncated.get(&table).filter(|last| change.position() <= last.position) else {
        return false;
    };
    let is_earlier = change.position() < last.position || change.kind() == ChangeKind::Truncate;
    if is_earlier && change.origin().time <= last.time {
        return true;
    }
    // In doubt the change is delivered, and so is the truncate if it comes again.
    truncated.remove(&table);
    false
}

fn is_skipped(change: Change<'_>, mode: TruncateMode) -> Result<bool> {
    match mode {
        _ if change.kind() != ChangeKind::Truncate || change.is_snapshot() => Ok(false),
        TruncateMode::Include => Ok(false),
        TruncateMode::Skip => Ok(true),
        TruncateMode::Fail => Err(Error::fatal(format!(
            "table {} was truncated, and truncate.handling.mode is fail. Set it to include or skip to go on",
            change.table().name()
        ))),
    }
}
