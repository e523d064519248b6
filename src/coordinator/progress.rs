//! What one sink has been given: the content of its checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dropped::DroppedNames;
use super::moves::Restrictions;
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<Anchor>,
    /// From here up to `position` the sink was given nothing, and nothing became known of its tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) idle_since: Option<Lsn>,
    /// Why the job may not go on from here, whatever the server looks like by now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// Whether the first snapshot is over. Later reads go beside the stream.
    pub has_streamed: bool,
    /// No snapshot row has been given this ordinal, or a higher one.
    pub(super) next_ordinal: u64,
    /// By schema, then by name.
    pub(super) tables: BTreeMap<String, BTreeMap<String, TableProgress>>,
    /// The sink may still hold rows of these.
    #[serde(default, skip_serializing_if = "DroppedNames::is_empty")]
    pub(super) dropped: DroppedNames,
    /// What the sink was not to get of relations that are in none of its tables now.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) restricted: Restrictions,
}

/// What a server with the same history streams again, between `since` and the sink's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    /// See [`Event::StreamStarted`](super::Event::StreamStarted).
    pub decoder: u32,
    pub since: Lsn,
    pub last: Option<LastCommit>,
}

/// A place that the server's WAL must still have: the sink may hold what was committed up to there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub position: Lsn,
    /// The checksum of the record that starts there, where the server tells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crc: Option<u32>,
}

impl Anchor {
    /// A server has the anchor once its WAL ends here or later.
    pub fn reach(self) -> Lsn {
        Lsn(self.position.0.saturating_add(self.crc.is_some().into()))
    }
}

/// A transaction that had changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastCommit {
    pub position: Lsn,
    pub xid: u64,
    pub time: i64,
}

/// Past this many columns in all, what is known of them stays out of a sink's own checkpoint.
const MAX_COLUMNS_IN_SINK: usize = 1000;
/// The same for relations that the sink does not get.
const MAX_RESTRICTIONS_IN_SINK: usize = 100;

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

    /// Whether the sink has all of the table in place, and gets each of its changes.
    pub fn follows(&self, name: &TableName) -> bool {
        self.has_read(name) && self.table(name).is_some_and(|table| !table.is_staged && table.doubt.is_none())
    }

    /// The tables whose staged reload goes on.
    pub fn reloading(&self) -> Vec<TableName> {
        self.tables()
            .filter(|(_, table)| table.is_staged && !table.state.is_blank())
            .map(|(name, _)| name)
            .collect()
    }

    /// The sink holds nothing from beyond this point of the WAL, as far as its checkpoint knows.
    pub fn furthest(&self) -> Option<Lsn> {
        let spans = self.states().filter_map(TableState::spans).flat_map(|spans| spans.list());
        let cuts = spans.filter_map(|span| span.cut.as_ref()?.point());
        let partial = self.partial.map(|last| Lsn(last.commit));
        cuts.chain(self.position).chain(partial).chain(self.anchor.map(Anchor::reach)).max()
    }

    pub(super) fn table_mut(&mut self, name: &TableName) -> Option<&mut TableProgress> {
        self.tables.get_mut(name.schema())?.get_mut(name.table())
    }

    pub(super) fn insert(&mut self, name: &TableName, table: TableProgress) {
        self.tables.entry(name.schema().to_owned()).or_default().insert(name.table().to_owned(), table);
    }

    pub(super) fn remove(&mut self, name: &TableName) -> Option<TableProgress> {
        let entry = self.tables.get_mut(name.schema())?.remove(name.table())?;
        self.tables.retain(|_, tables| !tables.is_empty());
        if entry.state != TableState::Waiting {
            self.dropped.insert(name);
        }
        Some(entry)
    }

    pub(super) fn begin_stream(&mut self, decoder: u32) {
        let new = self.position.map(|since| Witness { decoder, since, last: None });
        (self.has_streamed, self.witness) = (true, self.witness.filter(|it| it.decoder == decoder).or(new));
    }

    /// Records that the stream has passed every commit before `position`.
    pub(super) fn pass(&mut self, position: Lsn, last: Option<LastCommit>) {
        let last = last.filter(|last| Some(last.position) >= self.position);
        if let Some(witness) = &mut self.witness {
            witness.last = last.or(witness.last);
        }
        self.advance(Some(position), None);
        if last.is_some() {
            self.end_idleness();
        }
    }

    pub(super) fn end_idleness(&mut self) {
        self.idle_since = self.idle_since.and(self.position);
    }

    /// Gives up the idle stretch before `position`, as far as a slot that is `confirmed` so far streams it
    /// again. A standby that took over within that stretch has lost nothing that the sink holds, and may
    /// have commits of its own there.
    pub(super) fn rewind(&mut self, confirmed: Lsn) {
        if let Some(since) = self.idle_since.filter(|_| self.partial.is_none()) {
            self.position = self.position.min(Some(since.max(confirmed)));
        }
    }

    /// Notes that the sink's next change is of `table`. If its columns are new to the sink, returns
    /// the table as it was, where that is known.
    #[expect(clippy::option_option)]
    pub(super) fn show(&mut self, table: &Table) -> Option<Option<Arc<Table>>> {
        let entry = self.table_mut(table.name()).filter(|entry| !entry.is_shown(table))?;
        let name = table.name();
        let previous = match entry.replaced.take() {
            Some(replaced) => {
                Some(Some(Arc::new(replaced.to_table(name, Some(entry.oid)).with_source(name))))
            }
            None => (entry.shape != table.shape()).then(|| entry.described(name)),
        };
        entry.show(table);
        previous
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

    /// Has the job begin again as on a first run.
    pub(super) fn detach(&mut self, reads_tables: bool) {
        (self.position, self.partial, self.has_streamed) = (None, None, false);
        (self.witness, self.anchor, self.idle_since, self.refusal) = (None, None, None, None);
        if !reads_tables {
            self.tables.clear();
        }
        self.tables_mut().for_each(|table| (table.state, table.doubt) = (TableState::Stale, None));
    }
}

impl SinkProgress for Progress {
    fn from_version_1(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str::<v1::Progress>(json).map(Self::from)
    }

    fn abridged(&self) -> Self {
        let mut short = self.clone();
        let columns = |table: &mut TableProgress| table.evidence.as_ref().map_or(0, |it| it.columns.len());
        if short.tables_mut().map(columns).sum::<usize>() > MAX_COLUMNS_IN_SINK {
            for table in short.tables_mut() {
                (table.columns, table.evidence) = (None, None);
                table.recipe.iter_mut().for_each(|recipe| recipe.columns = None);
            }
        }
        if short.restricted.len() > MAX_RESTRICTIONS_IN_SINK {
            short.restricted.clear();
        }
        short
    }

    fn settled_position(&self) -> Option<Lsn> {
        let is_read = |(_, table): (_, &TableProgress)| !table.is_unread() && !table.is_staged;
        self.position.filter(|_| self.partial.is_none() && !self.has_cuts() && self.tables().all(is_read))
    }

    fn forget_destinations(&mut self) {
        self.tables_mut().for_each(|table| (table.destination, table.is_staged) = (Some(0), false));
    }

    fn complete_from(&mut self, stored: &Self) {
        if self.restricted.is_empty() {
            self.restricted.clone_from(&stored.restricted);
        }
        for (name, known) in stored.tables() {
            let Some(table) = self.table_mut(&name).filter(|table| table.oid == known.oid) else { continue };
            if table.columns.is_none() && table.shape == known.shape {
                table.columns.clone_from(&known.columns);
            }
            if let Some((recipe, known)) = table.recipe.as_mut().zip(known.recipe.as_ref())
                && recipe.effect == known.effect
            {
                recipe.columns = recipe.columns.take().or_else(|| known.columns.clone());
            }
            // Older evidence finds all that newer would.
            if table.evidence.is_none() && known.evidence.is_some() {
                (table.evidence, table.evidence_digest) = (known.evidence.clone(), known.evidence_digest);
            }
        }
    }
}
