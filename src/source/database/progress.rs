//! What one sink has been given. This is the content of a checkpoint, so fields may be added with
//! a default, and none may change its meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::capture::Captured;
use super::cut::{Cut, Spans};
use super::split::SplitKey;
use crate::model::{Lsn, Position, TableName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    /// Stored before the slot is created, as the intent to create it.
    pub owner: Option<Owner>,
    /// Every commit before this has been delivered. `None` until there is a slot.
    pub position: Option<Lsn>,
    /// The last change delivered of a transaction that was cut short.
    pub partial: Option<Position>,
    /// The sink may hold streamed changes beyond `position`.
    pub overrun: bool,
    /// No snapshot row has been given this ordinal, or a higher one.
    pub next_ordinal: u64,
    /// By schema, then by name.
    tables: BTreeMap<String, BTreeMap<String, TableProgress>>,
}

/// The server and slot that a checkpoint's positions refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// Empty for a snapshot-only job, which may not have the right to ask.
    pub system_id: String,
    pub timeline: u32,
    pub database: String,
    /// `None` for a snapshot-only job.
    pub slot: Option<String>,
    /// The publication that the job created, if it did.
    pub publication: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableProgress {
    pub oid: u32,
    /// The shape of the columns that the sink saw last.
    pub shape: u32,
    /// Its key, and its partitions, for changes that are streamed after those were dropped.
    pub key: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub partitions: BTreeSet<u32>,
    /// What the edges of `spans` are keys of.
    #[serde(default, skip_serializing_if = "SplitKey::is_empty")]
    pub split_key: SplitKey,
    #[serde(default = "passed", skip_serializing_if = "is_passed")]
    pub spans: Spans,
    /// The sink may hold rows beyond `spans`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub exposed: bool,
    /// The sink holds rows of an unknown cut, so no change may be dropped.
    #[serde(default, skip_serializing_if = "is_false")]
    pub unfiltered: bool,
    /// The sink holds rows that a truncate must clear before the table is read.
    #[serde(default, skip_serializing_if = "is_false")]
    pub stale: bool,
    /// The job has run while no table had this name, so one that has it now is read again.
    #[serde(default, skip_serializing_if = "is_false")]
    pub lapsed: bool,
    /// The OID of its entry in the publication. Another entry means a time without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<u32>,
}

/// The spans of a table that has nothing left to read and no change left to drop.
fn passed() -> Spans {
    Spans::whole(Some(Cut::Empty))
}

fn is_passed(spans: &Spans) -> bool {
    *spans == passed()
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Progress {
    pub fn table(&self, name: &TableName) -> Option<&TableProgress> {
        self.tables.get(name.schema())?.get(name.table())
    }

    pub fn table_mut(&mut self, name: &TableName) -> Option<&mut TableProgress> {
        self.tables.get_mut(name.schema())?.get_mut(name.table())
    }

    pub fn insert(&mut self, name: &TableName, table: TableProgress) {
        self.tables.entry(name.schema().to_owned()).or_default().insert(name.table().to_owned(), table);
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableName, &TableProgress)> {
        let database = self.owner.as_ref().map_or("", |owner| &owner.database);
        self.tables.iter().flat_map(move |(schema, tables)| {
            tables.iter().map(move |(name, table)| (TableName::new(database, schema, name), table))
        })
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut TableProgress> {
        self.tables.values_mut().flat_map(BTreeMap::values_mut)
    }

    pub fn has_read(&self, name: &TableName) -> bool {
        self.table(name).is_some_and(|table| table.spans.is_complete())
    }

    /// Whether every table is still to be read from its start, so that no streamed change is owed.
    pub fn is_blank(&self) -> bool {
        self.tables.values().flat_map(BTreeMap::values).all(TableProgress::is_blank)
    }

    /// The sink holds nothing from beyond this point of the WAL.
    pub fn furthest(&self) -> Option<Lsn> {
        let tables = self.tables.values().flat_map(BTreeMap::values);
        let cuts = tables.filter_map(|table| table.spans.newest_cut().point());
        cuts.chain(self.position).chain(self.partial.map(|last| Lsn(last.commit))).max()
    }

    /// Whether the sink already has the streamed change at this position.
    pub fn has(&self, change: Position) -> bool {
        self.position.is_some_and(|position| change.commit < position.0)
            || self.partial.is_some_and(|last| change <= last)
    }

    /// Records that the stream has delivered every commit before `position`, and `last`.
    pub fn advance(&mut self, position: Lsn, last: Option<Position>) {
        self.position = self.position.max(Some(position));
        self.partial = self.partial.max(last).filter(|last| Some(Lsn(last.commit)) >= self.position);
    }

    /// Prepares for the slot to be dropped: the next run begins as a first run does.
    pub fn detach(&mut self, reads_tables: bool) {
        (self.position, self.partial, self.overrun) = (None, None, false);
        if !reads_tables {
            self.tables.clear();
        }
        for table in self.tables_mut() {
            table.start_over();
            table.stale = true;
        }
    }

    /// Call once the stream has passed the time at which `tables` were described.
    pub fn forget_dropped_partitions(&mut self, tables: &[Arc<Captured>]) {
        for table in tables.iter().filter(|table| table.description.partitioned) {
            self.table_mut(table.name())
                .into_iter()
                .for_each(|entry| entry.partitions = table.partition_oids());
        }
    }

    /// Forgets the cuts that the stream has passed. CSNs arrive in no order, so theirs are kept.
    pub fn forget_passed_cuts(&mut self) {
        let position = self.position;
        for table in self.tables_mut().filter(|table| table.spans.is_complete()) {
            if table.spans.newest_cut().point().is_some_and(|point| Some(point) <= position) {
                table.clear_cuts();
            }
        }
    }
}

impl TableProgress {
    pub fn unread(table: &Captured) -> Self {
        Self {
            oid: table.listed.oid,
            shape: table.table.shape(),
            key: table.table.key_names(),
            partitions: table.partition_oids(),
            split_key: table.split_key.clone(),
            spans: Spans::whole(None),
            exposed: false,
            unfiltered: false,
            stale: false,
            lapsed: false,
            membership: None,
        }
    }

    /// Whether the table will be read from its start, with nothing of it left in the sink by then.
    pub fn is_blank(&self) -> bool {
        self.spans.is_untouched() && !self.exposed && !self.unfiltered
    }

    /// From now on every streamed change is delivered.
    pub fn clear_cuts(&mut self) {
        (self.spans, self.split_key, self.unfiltered) = (passed(), SplitKey::default(), false);
    }

    /// Has the table read from the start, behind a truncate if the sink may hold any of it.
    pub fn start_over(&mut self) {
        self.stale |= !self.is_blank();
        (self.spans, self.exposed, self.unfiltered) = (Spans::whole(None), false, false);
    }

    /// Prepares to go on with an unfinished snapshot, after a stop or a crash.
    pub fn resume(&mut self, table: &Captured, resumable: bool) {
        if !resumable || self.split_key != table.split_key || self.shape != table.table.shape() {
            self.start_over();
        }
        (self.split_key, self.shape, self.key) =
            (table.split_key.clone(), table.table.shape(), table.table.key_names());
        self.unfiltered |= std::mem::take(&mut self.exposed) && !self.stale;
    }

    /// Notes that the last row has been delivered.
    pub fn finish(&mut self) {
        self.exposed = false;
        if self.unfiltered {
            self.clear_cuts();
        } else if self.spans.list().len() == 1 {
            self.split_key = SplitKey::default();
        }
    }
}
