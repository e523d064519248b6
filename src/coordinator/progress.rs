//! What one sink has been given: the content of its checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rules::Rule;
use super::table::{TableProgress, TableState};
use super::v1;
use crate::model::{Lsn, Position, SinkProgress, Table, TableName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    /// Stored before the slot is created, as the intent to create it.
    pub owner: Option<Owner>,
    /// Every commit before this has been delivered. `None` until there is a slot.
    pub position: Option<Lsn>,
    /// The last change delivered of a transaction that was cut short.
    pub(super) partial: Option<Position>,
    /// Why the job may not go on from here, whatever the server looks like by now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// Whether the first snapshot is over. Later reads go beside the stream.
    pub(super) has_streamed: bool,
    /// No snapshot row has been given this ordinal, or a higher one.
    pub(super) next_ordinal: u64,
    /// By schema, then by name.
    pub(super) tables: BTreeMap<String, BTreeMap<String, TableProgress>>,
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

impl Progress {
    #[inline]
    pub fn table(&self, name: &TableName) -> Option<&TableProgress> {
        self.tables.get(name.schema())?.get(name.table())
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableName, &TableProgress)> {
        let database = self.owner.as_ref().map_or("", |owner| &owner.database);
        self.tables.iter().flat_map(move |(schema, tables)| {
            tables.iter().map(move |(name, table)| (TableName::new(database, schema, name), table))
        })
    }

    pub fn has_read(&self, name: &TableName) -> bool {
        self.table(name).is_some_and(|table| !table.state.is_unread())
    }

    /// The tables whose read has begun behind a truncate, and not ended.
    pub fn reloading(&self) -> Vec<TableName> {
        self.tables().filter(|(_, table)| table.state.is_reloading()).map(|(name, _)| name).collect()
    }

    /// The sink holds nothing from beyond this point of the WAL, as far as its checkpoint knows.
    pub fn furthest(&self) -> Option<Lsn> {
        let spans = self.states().filter_map(TableState::spans).flat_map(|spans| spans.list());
        let cuts = spans.filter_map(|span| span.cut.as_ref()?.point());
        cuts.chain(self.position).chain(self.partial.map(|last| Lsn(last.commit))).max()
    }

    pub(super) fn table_mut(&mut self, name: &TableName) -> Option<&mut TableProgress> {
        self.tables.get_mut(name.schema())?.get_mut(name.table())
    }

    pub(super) fn insert(&mut self, name: &TableName, table: TableProgress) {
        self.tables.entry(name.schema().to_owned()).or_default().insert(name.table().to_owned(), table);
    }

    /// Notes that the sink's next change is of `table`. If its columns are new to the sink, returns
    /// the table as it was, where that is known.
    #[expect(clippy::option_option)]
    pub(super) fn show(&mut self, table: &Table) -> Option<Option<Arc<Table>>> {
        let entry = self.table_mut(table.name()).filter(|entry| entry.shape != table.shape())?;
        let previous = entry.described(table.name());
        entry.show(table);
        Some(previous)
    }

    pub(super) fn tables_mut(&mut self) -> impl Iterator<Item = &mut TableProgress> {
        self.tables.values_mut().flat_map(BTreeMap::values_mut)
    }

    fn states(&self) -> impl Iterator<Item = &TableState> {
        self.tables.values().flat_map(BTreeMap::values).map(|table| &table.state)
    }

    /// Whether every table is still to be read from its start, so that no streamed change is owed.
    pub(super) fn is_blank(&self) -> bool {
        self.states().all(TableState::is_blank)
    }

    /// Whether a table that is read has a cut that the stream has not passed.
    pub(super) fn has_cuts(&self) -> bool {
        self.states()
            .filter(|state| !state.is_unread())
            .filter_map(TableState::spans)
            .any(|spans| !spans.is_passed())
    }

    /// Whether the sink already has the streamed change at this position.
    #[inline]
    pub(super) fn has(&self, change: Position) -> bool {
        let is_passed = self.position.is_some_and(|position| change.commit < position.0);
        (is_passed || self.partial.is_some_and(|last| change <= last)) && Rule::SkipDelivered.holds()
    }

    /// Records that the stream has delivered every commit before `position`, and `last`.
    pub(super) fn advance(&mut self, position: Option<Lsn>, last: Option<Position>) {
        self.position = self.position.max(position);
        self.partial = self.partial.max(last).filter(|last| Some(Lsn(last.commit)) >= self.position);
    }

    /// Prepares for the slot to be dropped: the next run begins as a first run does.
    pub(super) fn detach(&mut self, reads_tables: bool) {
        (self.position, self.partial, self.has_streamed) = (None, None, false);
        if !reads_tables {
            self.tables.clear();
        }
        self.tables_mut().for_each(|table| table.state = TableState::Stale);
    }
}

impl SinkProgress for Progress {
    fn from_version_1(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str::<v1::Progress>(json).map(Self::from)
    }

    fn abridged(&self) -> Self {
        let mut short = self.clone();
        short.tables_mut().for_each(|table| table.columns = None);
        short
    }

    fn complete_from(&mut self, stored: &Self) {
        for (name, known) in stored.tables() {
            let same =
                self.table_mut(&name).filter(|table| (table.oid, table.shape) == (known.oid, known.shape));
            same.into_iter().for_each(|table| table.columns.clone_from(&known.columns));
        }
    }
}
