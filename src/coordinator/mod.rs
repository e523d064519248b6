//! All progress of a database job: each table's state, its spans and cuts, and each sink's position.
//!
//! The [`Coordinator`] has no I/O and no clock. Its host tells it what happened, as [`Event`]s, and
//! carries out the [`Decision`]s that come back, in order. The database source is one host, and
//! the simulation another. An [`Enumerator`](crate::Enumerator) passes the snapshot's part on to the caller.
//!
//! ```text
//!             ┌──────────────── a gap, or a request ─────────────────┐
//!             ▼                                                      │
//!   Waiting, Stale ─► Reading (by key) or Loading (whole) ─► CatchingUp ─► Streaming
//! ```
//!
//! # Why it is exact
//!
//! Every snapshot has a *cut*: an exact test of whether it contains a given transaction. Rows are
//! read in key order, so what a sink holds of a table is a short list of key spans, each with the
//! cut that it was read under.
//!
//! ```text
//!   keys   Start ─────────── After(40) ─────────── After(90) ─────────── End
//!          │   read under A   │   read under B     │       unread        │
//!   WAL    ──────── A ──────────── B ──────────────►
//!          drop all │ deliver if key ≤ 40 │ deliver if key ≤ 90
//! ```
//!
//! Each row is as of its span's cut, so it lacks exactly the changes that this cut does not contain.
//! A streamed change is delivered if its key's span has been read under a cut that lacks it, and only
//! then. [`Rule`](rules::Rule) lists the corners of that argument.

mod admission;
mod cut;
mod dropped;
mod event;
mod evidence;
mod filter;
mod keys;
mod moves;
mod output;
mod progress;
mod receipt;
mod recipes;
mod reread;
mod review;
mod rules;
mod shapes;
#[cfg(test)]
mod simulation;
mod snapshot;
mod spans;
mod table;
mod v1;

use std::collections::{BTreeMap, BTreeSet};

pub use cut::{Cut, Transaction};
pub use event::{
    Catalog, ChunkRows, Decision, Destination, Event, Lookup, Policy, ReadId, Scope, TableFacts, TableRead,
};
pub use evidence::{Attribute, BlindSpots, Evidence, Harm, Store};
use filter::Places;
pub use keys::{Chunk, Edge, Key, KeyColumn, KeyRange, SplitKey};
use output::Output;
pub use progress::{Anchor, LastCommit, Owner, Progress};
pub use receipt::Receipt;
use reread::Rereads;
use snapshot::Snapshot;
pub use table::TableProgress;
use table::TableState;

use crate::model::{Batch, Capabilities, Lsn, Origin, Result, TableName};

pub struct Coordinator {
    /// By sink, as are the next three.
    progress: Vec<Progress>,
    capabilities: Vec<Capabilities>,
    /// The position of the last checkpoint.
    durable: Vec<Option<Lsn>>,
    /// The last change of a transaction that goes on, kept until it is known whether it ends it.
    kept_back: Vec<Option<Batch>>,
    /// The job's tables, as last described.
    tables: BTreeMap<TableName, TableFacts>,
    /// Those that the stream does not carry yet, since they are not published or are overlooked.
    unpublished: BTreeSet<TableName>,
    /// Those that a read has found changed since then.
    unsurveyed: BTreeSet<TableName>,
    /// The sinks' tables that no longer exist.
    gone: Vec<TableName>,
    /// Those that another job writes to. A read would send its rows back, over newer ones, so only a request
    /// has them read.
    fed: BTreeSet<TableName>,
    policy: Policy,
    /// Past that survey.
    surveyed: Lsn,
    /// Whether some table may be waiting to be compared with it.
    owes_review: bool,
    snapshot: Option<Snapshot>,
    rereads: Rereads,
    /// Every commit before this has been passed on. `None` until the stream starts.
    position: Option<Lsn>,
    /// Past every cut, and past the last look at the catalog.
    horizon: Lsn,
    /// Set only while every change of the job's tables is owed to every sink.
    is_settled: bool,
    /// The event that waits for [`Event::Located`].
    pending: Option<(Event, Vec<Lookup>)>,
    output: Output,
}

impl Coordinator {
    /// Goes on from each sink's checkpoint.
    pub fn new(sinks: Vec<(Progress, Capabilities)>) -> Self {
        let (mut progress, capabilities): (Vec<_>, Vec<_>) = sinks.into_iter().unzip();
        progress.iter_mut().flat_map(Progress::tables_mut).for_each(TableProgress::restore);
        Self {
            durable: progress.iter().map(|sink| sink.position).collect(),
            kept_back: progress.iter().map(|_| None).collect(),
            output: Output::new(progress.iter().map(|sink| sink.next_ordinal).max().unwrap_or(0)),
            progress,
            capabilities,
            tables: BTreeMap::new(),
            unpublished: BTreeSet::new(),
            unsurveyed: BTreeSet::new(),
            gone: Vec::new(),
            fed: BTreeSet::new(),
            policy: Policy::default(),
            surveyed: Lsn::default(),
            owes_review: false,
            snapshot: None,
            rereads: Rereads::default(),
            position: None,
            horizon: Lsn::default(),
            is_settled: false,
            pending: None,
        }
    }

    /// Takes in what happened, and says what to do.
    ///
    /// [`progress`](Self::progress) counts the deliveries as made. A sink that misses one must not be
    /// checkpointed again by this coordinator.
    pub fn handle(&mut self, event: Event) -> Result<Vec<Decision>> {
        let (event, places) = match (event, self.pending.take()) {
            (Event::Located(found), Some((event, lookups))) => (event, Places::new(lookups, found)),
            (event, _) => {
                let lookups = self.lookups(&event);
                if !lookups.is_empty() {
                    self.pending = Some((event, lookups.clone()));
                    return Ok(vec![Decision::Locate(lookups)]);
                }
                (event, Places::default())
            }
        };
        self.apply(event, &places)?;
        self.schedule_reads();
        self.is_settled &=
            self.rereads.is_idle() && self.unpublished.is_empty() && self.unsurveyed.is_empty();
        Ok(self.output.take())
    }

    fn lookups(&self, event: &Event) -> Vec<Lookup> {
        match event {
            Event::Changes { batch: Some(batch), .. } => self.lookups_for_stream(batch),
            Event::Rows { read, covers: Some(range), .. } => self.lookups_for_slice(*read, range),
            _ => Vec::new(),
        }
    }

    fn apply(&mut self, event: Event, places: &Places) -> Result<()> {
        match event {
            Event::ReloadsLost { sink, tables } => tables.iter().for_each(|name| self.start_over(sink, name)),
            Event::Surveyed(catalog) => self.admit(catalog)?,
            Event::Destinations { sink, found } => self.note_destinations(sink, found),
            Event::SlotAt(start) => {
                self.progress.iter_mut().for_each(|sink| sink.position = sink.position.or(Some(start)))
            }
            Event::SnapshotTaken { cut, time, tables } => self.begin_snapshot(cut, time, tables)?,
            Event::ChunkPlanned { table, chunk } => self.plan_chunk(table, chunk)?,
            Event::TablePlanned { table } => self.end_plan(table)?,
            Event::ChunkRows(rows) => self.deliver_chunk_rows(rows)?,
            Event::StreamStarted { horizon, decoder } => self.begin_stream(horizon, decoder),
            Event::Changes { batch, position, last } => self.pass_on(batch, position, last, places)?,
            Event::Pausing => self.is_settled = false,
            Event::Truncated { table, xid } => self
                .progress
                .iter_mut()
                .filter_map(|sink| sink.table_mut(&table))
                .for_each(|it| it.truncated = Some(xid)),
            Event::SlotFound(confirmed) => self.rewind(confirmed),
            Event::Anchored { anchor, precedes_rows } => self.note_anchor(anchor, precedes_rows),
            Event::TimelineBegan(timeline) => {
                let owners = self.progress.iter_mut().filter_map(|sink| sink.owner.as_mut());
                owners.for_each(|owner| owner.timeline = timeline);
            }
            Event::HistoryLost(cause) => {
                self.progress.iter_mut().for_each(|sink| sink.refusal = Some(cause.clone()));
                self.output.push(Decision::Checkpoint(Scope::All));
            }
            Event::Gap { table, harm, transaction } => self.note_gap(&table, &harm, transaction),
            Event::WritersEnded(read) => self.rereads.writers_ended(read),
            Event::CutTaken { read, cut, time, table } => self.begin_read(read, cut, time, table)?,
            Event::Rows { read, batch, covers, horizon } => {
                self.deliver_rows(read, batch, covers, horizon, places)?
            }
            Event::Replayed { read, batch } => self.deliver_spooled(read, batch)?,
            Event::ReadFailed(read) => self.retry_read(read),
            Event::ReviewDue => self.review()?,
            Event::CheckpointDue => {
                self.review()?;
                self.output.push(Decision::Checkpoint(self.checkpoint_scope()));
            }
            Event::Checkpointed(scope) => self.confirm(scope),
            Event::Halted => self.halt()?,
            Event::Detached { reads_tables } => {
                self.progress.iter_mut().for_each(|sink| sink.detach(reads_tables));
                self.output.push(Decision::Checkpoint(Scope::All));
            }
            Event::Located(_) => {}
        }
        Ok(())
    }

    /// What a checkpoint stores for each sink.
    pub fn progress(&self) -> &[Progress] {
        &self.progress
    }

    /// Where the stream must start.
    pub fn start(&self) -> Option<Lsn> {
        self.progress.iter().filter_map(|sink| sink.position).min()
    }

    /// Whether some sink has yet to read some of the table.
    pub fn is_unread(&self, name: &TableName) -> bool {
        self.states(name).any(TableState::is_unread)
    }

    /// Whether the tables are to be read under one snapshot before the stream starts: nothing has
    /// been streamed yet, or the slot's backlog is to be `skipped` and no sink is owed any of it.
    pub fn wants_snapshot(&self, skipped: bool) -> bool {
        self.progress.iter().all(|sink| !sink.has_streamed || (skipped && sink.is_blank()))
            && self.tables.keys().any(|name| self.is_unread(name))
    }

    /// Whether any of the transaction's changes of this table may be needed.
    #[inline]
    pub fn wants(&self, name: &TableName, transaction: &Origin) -> bool {
        self.is_settled
            || self.states(name).any(|state| state.may_lack(transaction.into()))
            || self.rereads.is_reading(name)
    }

    /// Whether some sink needs every value of an updated row.
    pub fn wants_whole_rows(&self) -> bool {
        self.capabilities.iter().any(|sink| sink.whole_rows || sink.whole_updates)
    }

    /// Whether the stream has yet to pass the horizon, and something waits for that.
    pub fn awaits_stream(&self) -> bool {
        self.position < Some(self.horizon) && (self.owes_review || !self.rereads.is_idle())
    }

    /// Whether every table is read, and the stream has passed every cut.
    pub fn is_caught_up(&self) -> bool {
        let is_waiting = self.owes_review || !self.unpublished.is_empty() || !self.unsurveyed.is_empty();
        self.position >= Some(self.horizon) && self.rereads.is_idle() && !is_waiting
    }

    /// Past every cut so far.
    pub fn horizon(&self) -> Lsn {
        self.horizon
    }

    /// The sinks that can be checkpointed now. A transactional one commits no rows that a restart
    /// could neither resume from nor, between two stretches of the stream, clear with a truncate.
    pub fn checkpoint_scope(&self) -> Scope {
        let cannot_clear = self
            .rereads
            .loading()
            .any(|sink| self.capabilities[sink].transactional && self.capabilities[sink].refuses_truncates);
        let is_strict = self.capabilities.iter().any(|sink| sink.transactional);
        if cannot_clear || (is_strict && self.has_loose_rows()) { Scope::Plain } else { Scope::All }
    }

    fn states(&self, name: &TableName) -> impl Iterator<Item = &TableState> {
        self.progress.iter().filter_map(move |sink| Some(&sink.table(name)?.state))
    }

    fn rewind(&mut self, confirmed: Lsn) {
        for (sink, durable) in self.progress.iter_mut().zip(&mut self.durable) {
            sink.rewind(confirmed);
            *durable = sink.position.min(*durable);
        }
    }

    fn begin_stream(&mut self, horizon: Lsn, decoder: u32) {
        self.surveyed = horizon;
        (self.position, self.horizon) = (self.start().or(Some(Lsn::default())), horizon);
        for sink in &mut self.progress {
            sink.begin_stream(decoder);
            sink.tables_mut().for_each(|table| table.state.bound_cuts(horizon));
        }
        self.give_up_overlooked();
        self.queue_unread();
        self.forget_what_is_passed();
        self.output.push(Decision::Checkpoint(Scope::All));
    }

    fn forget_what_is_passed(&mut self) {
        for sink in &mut self.progress {
            let Some(position) = sink.position else { continue };
            sink.tables_mut().for_each(|table| table.state.forget_cuts(position));
        }
        self.is_settled = self.position.is_some() && !self.progress.iter().any(Progress::has_cuts);
    }

    /// The slot may let go only of what every sink has made durable.
    fn confirm(&mut self, scope: Scope) {
        for (sink, durable) in self.durable.iter_mut().enumerate() {
            if scope.covers(self.capabilities[sink]) {
                *durable = self.progress[sink].position;
            }
        }
        let positions = self.durable.iter().copied();
        let safe = if rules::Rule::ConfirmTheSlowest.holds() { positions.min() } else { positions.max() };
        if let Some(position) = safe.flatten().filter(|_| self.position.is_some()) {
            self.output.push(Decision::Confirm(position));
        }
    }

    /// No more rows follow, so what was announced can give way to what is known.
    fn halt(&mut self) -> Result<()> {
        self.release_kept_back(None)?;
        self.settle_snapshot();
        self.settle_reads();
        Ok(())
    }
}
