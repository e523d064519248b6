//! A sink's progress as version 1 of the checkpoint has it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::spans::Spans;
use super::table::{Coverage, Surplus, TableProgress, TableState};
use super::{Cut, Owner, SplitKey};
use crate::model::{Lsn, Position};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    owner: Option<Owner>,
    position: Option<Lsn>,
    partial: Option<Position>,
    /// The sink may hold streamed changes beyond `position`.
    overrun: bool,
    next_ordinal: u64,
    tables: BTreeMap<String, BTreeMap<String, Table>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Table {
    oid: u32,
    shape: u32,
    key: Vec<String>,
    partitions: BTreeSet<u32>,
    membership: Option<u32>,
    split_key: SplitKey,
    /// `None` if the stream has passed them.
    spans: Option<Spans>,
    /// The sink may hold rows beyond `spans`.
    exposed: bool,
    /// The sink holds rows of an unknown cut.
    unfiltered: bool,
    stale: bool,
    /// No table has had this name for a while.
    lapsed: bool,
}

impl From<Progress> for super::Progress {
    fn from(old: Progress) -> Self {
        let Progress { owner, position, partial, overrun, next_ordinal, tables } = old;
        let upgrade =
            |tables: BTreeMap<_, Table>| tables.into_iter().map(|(name, it)| (name, it.into())).collect();
        let tables = tables.into_iter().map(|(schema, tables)| (schema, upgrade(tables))).collect();
        let mut new = Self { owner, position, partial, next_ordinal, tables, ..Self::default() };
        // A wrong guess costs only speed or lag, as long as a sink that is ahead counts as streamed.
        let has_read = new.tables().all(|(_, table)| !table.state.is_unread());
        let has_passed = new.tables().any(|(_, table)| table.state.is_streaming());
        new.has_streamed = position.is_some() && (overrun || partial.is_some() || has_read || has_passed);
        new
    }
}

impl From<Table> for TableProgress {
    fn from(old: Table) -> Self {
        let Table { oid, shape, key, partitions, membership, split_key, spans, .. } = old;
        let coverage = Coverage { key: split_key, spans: spans.unwrap_or(Spans::whole(Some(Cut::Empty))) };
        let surplus = if old.exposed || old.unfiltered { Surplus::Unknown } else { Surplus::None };
        let mut state = match () {
            () if coverage.spans.is_complete() => TableState::caught_up_to(coverage),
            () if old.stale => TableState::Stale,
            () if coverage.key.is_empty() && surplus == Surplus::Unknown => TableState::Stale,
            () => TableState::Reading { coverage, shape, surplus, replaces: false },
        };
        if old.lapsed {
            state.lapse();
        }
        Self { oid, shape, key, partitions, membership, state, ..Self::default() }
    }
}
