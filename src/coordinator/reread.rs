//! Reads a table beside the stream, which goes on for every table meanwhile.
//!
//! ```text
//!   queue ─► the stream passes the horizon ─► the table's writers end ─► cut ─► rows ─► cut ─► rows …
//!                                          └── from here on, the table's changes are held ──────────►
//! ```
//!
//! The rows that a cut shows may be older than the stream by the time they arrive. So each change is
//! held until a cut contains it, and follows the rows of any cut that does not, with a position like
//! theirs. A commit from before the holding began is in every cut, once its writer has ended.
//!
//! A table with a key is read in *slices*, each under a new cut, so that little is held and a restart
//! resumes. Any other is read whole, and its changes are spooled until its rows are in.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use super::filter::{Places, keys_of, owed_part};
use super::output::Delivery;
use super::rules::Rule;
use super::table::TableState;
use super::{Coordinator, Cut, Decision, Edge, KeyRange, Lookup, ReadId, TableFacts, Transaction};
use crate::model::{Batch, BatchBuilder, Change, ChangeKind, Lsn, Result, TableName};

/// A read that must wait holds up only this many less one others.
const CONCURRENT_READS: usize = 4;
/// With this many spans a table waits for the stream to pass their cuts.
const MAX_SPANS: usize = if cfg!(test) { 4 } else { 32 };
/// The changes that a read holds in memory, in bytes. Past that it keeps only their transactions' ids.
const MAX_HELD: usize = if cfg!(test) { 400 } else { 4 << 20 };
/// Past this many of those it starts again.
const MAX_DROPPED: usize = 100_000;

#[derive(Default)]
pub struct Rereads {
    /// Each with the position that the stream must reach first.
    queue: VecDeque<(TableName, Lsn)>,
    active: BTreeMap<ReadId, Read>,
    last_id: ReadId,
}

struct Read {
    facts: TableFacts,
    step: Step,
    /// The sinks that the cut's rows are for.
    sinks: Vec<usize>,
    held: Vec<Batch>,
    held_size: usize,
    /// The transactions whose changes were too many to hold.
    dropped: Vec<Transaction>,
    /// Whether changes were spooled since the spool was last asked for some.
    has_spooled: bool,
}

enum Step {
    AwaitingWriters,
    Ready,
    AwaitingCut,
    /// With the time of the cut.
    Copying(Cut, i64),
    /// All rows are in, and this is the horizon of their cut.
    Replaying(Cut, i64, Lsn),
}

impl Read {
    fn name(&self) -> &TableName {
        self.facts.table.name()
    }

    fn cut(&self) -> Option<&Cut> {
        match &self.step {
            Step::Copying(cut, _) | Step::Replaying(cut, ..) => Some(cut),
            _ => None,
        }
    }

    /// The changes of the table that the cut is not known to contain.
    fn missing<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = Change<'a>> {
        batch.changes().filter(|change| {
            change.table().name() == self.name()
                && !self.cut().is_some_and(|cut| cut.contains(change.origin().into()))
        })
    }

    /// Takes in the table's changes. Returns those that are to be spooled.
    fn hold(&mut self, batch: &Batch) -> Result<Option<Batch>> {
        let mut copy = BatchBuilder::default();
        self.missing(batch).for_each(|change| copy.copy_as(change.kind(), change));
        if copy.is_empty() || !Rule::HoldChanges.holds() {
            return Ok(None);
        }
        let copy = copy.finish()?;
        if !self.facts.can_slice && self.cut().is_some() {
            self.has_spooled = true;
            return Ok(Some(copy));
        }
        self.held_size += copy.size();
        self.held.push(copy);
        if self.held_size > MAX_HELD {
            self.held_size = 0;
            for batch in self.held.drain(..) {
                self.dropped.extend(batch.origins().iter().map(Transaction::from));
            }
            self.dropped.dedup();
        }
        Ok(None)
    }

    /// Whether the read has let go of a change that it needs.
    fn is_void(&self) -> bool {
        let lacks_one = |cut: &Cut| self.dropped.iter().any(|&transaction| !cut.contains(transaction));
        self.dropped.len() > MAX_DROPPED
            || (self.cut().is_some_and(lacks_one) && Rule::CutContainsDropped.holds())
    }
}

impl Rereads {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.active.is_empty()
    }

    pub fn is_reading(&self, name: &TableName) -> bool {
        self.active.values().any(|read| read.name() == name)
    }

    /// The sinks that are in the middle of a table that is read whole.
    pub fn loading(&self) -> impl Iterator<Item = usize> {
        let whole = self.active.values().filter(|read| !read.facts.can_slice && read.cut().is_some());
        whole.flat_map(|read| read.sinks.iter().copied())
    }

    pub fn writers_ended(&mut self, id: ReadId) {
        self.active.get_mut(&id).into_iter().for_each(|read| read.step = Step::Ready);
    }
}

impl Coordinator {
    /// Queues each published table that is unread, unless it is in hand.
    pub(super) fn queue_unread(&mut self) {
        let Rereads { queue, active, .. } = &self.rereads;
        let known: HashSet<_> =
            queue.iter().map(|(name, _)| name).chain(active.values().map(Read::name)).collect();
        let is_due = |name: &&TableName| !known.contains(name) && self.can_read(name);
        let due: Vec<_> =
            self.tables.keys().filter(is_due).map(|name| (name.clone(), self.horizon)).collect();
        self.rereads.queue.extend(due);
    }

    fn can_read(&self, name: &TableName) -> bool {
        let is_waiting =
            self.position.is_none() || self.unpublished.contains(name) || self.unsurveyed.contains(name);
        self.is_unread(name) && self.tables.contains_key(name) && !is_waiting
    }

    /// Ends the table's read, and takes it off the queue. A sink keeps the spans that it has.
    pub(super) fn cancel_read(&mut self, name: &TableName) {
        self.rereads.queue.retain(|(queued, _)| queued != name);
        let Some((id, read)) = self.rereads.active.extract_if(.., |_, read| read.name() == name).next()
        else {
            return;
        };
        self.output.push(Decision::EndRead(id));
        for sink in read.sinks {
            let state = self.progress[sink].table_mut(name).map(|entry| &mut entry.state);
            state
                .filter(|state| matches!(state, TableState::Loading { .. }))
                .into_iter()
                .for_each(TableState::start_over);
        }
    }

    /// Sends the table to the back of the queue, so that one that never gets done starves no other.
    pub(super) fn restart_read(&mut self, name: &TableName) {
        self.cancel_read(name);
        if self.can_read(name) {
            self.rereads.queue.push_back((name.clone(), self.horizon));
        }
    }

    /// Begins anew each read that has delivered nothing yet, if its cut may be older than its table's evidence.
    pub(super) fn restart_overtaken_reads(&mut self) {
        let is_overtaken = |read: &&Read| {
            self.tables.get(read.name()).is_some_and(|facts| facts.evidence != read.facts.evidence)
                && self.states(read.name()).any(TableState::is_blank)
        };
        for name in Vec::from_iter(self.rereads.active.values().filter(is_overtaken).map(Read::name).cloned())
        {
            self.restart_read(&name);
        }
    }

    pub(super) fn retry_read(&mut self, id: ReadId) {
        if let Some(name) = self.rereads.active.get(&id).map(|read| read.name().clone()) {
            self.restart_read(&name);
        }
    }

    pub(super) fn settle_reads(&mut self) {
        self.rereads.queue.clear();
        if self.position.is_some() {
            self.progress
                .iter_mut()
                .flat_map(|sink| sink.tables_mut())
                .for_each(|table| table.state.settle());
        }
    }

    pub(super) fn schedule_reads(&mut self) {
        let Some(position) = self.position.filter(|_| !self.rereads.is_idle()) else { return };
        let ready = self.rereads.active.iter().filter(|(_, read)| matches!(read.step, Step::Ready));
        for id in ready.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.ask_for_cut(id, position);
        }
        while self.rereads.active.len() < CONCURRENT_READS {
            let is_due = |(_, horizon): &mut (_, Lsn)| *horizon <= position || !Rule::WaitForHorizon.holds();
            let Some((table, _)) = self.rereads.queue.pop_front_if(is_due) else { break };
            let Some(facts) = self.tables.get(&table).filter(|_| self.can_read(&table)).cloned() else {
                continue;
            };
            self.rereads.last_id.0 += 1;
            let (id, (sinks, held, dropped)) = (self.rereads.last_id, Default::default());
            self.rereads.active.insert(
                id,
                Read {
                    facts,
                    step: Step::AwaitingWriters,
                    sinks,
                    held,
                    held_size: 0,
                    dropped,
                    has_spooled: false,
                },
            );
            self.output.push(Decision::AwaitWriters { read: id, table });
            if !Rule::WaitForWriters.holds() {
                self.ask_for_cut(id, position);
            }
        }
    }

    /// Asks for the next rows that the first sink lacks, on behalf of all that lack the same.
    fn ask_for_cut(&mut self, id: ReadId, position: Lsn) {
        let Some(read) = self.rereads.active.get_mut(&id) else { return };
        let (mut next, mut spans) = (None, 0);
        read.sinks.clear();
        for (sink, progress) in self.progress.iter_mut().enumerate() {
            let Some(entry) = progress.table_mut(read.facts.table.name()) else { continue };
            entry.state.forget_cuts(position);
            let Some(range) = entry.unread_ranges(&read.facts, read.facts.can_slice).into_iter().next()
            else {
                continue;
            };
            if *next.get_or_insert_with(|| range.clone()) == range {
                read.sinks.push(sink);
                let list = entry.state.spans().map_or(&[][..], |spans| spans.list());
                spans = spans.max(list.iter().filter(|span| span.is_bounded()).count());
            }
        }
        match next {
            None => self.retry_read(id),
            Some(_) if spans >= MAX_SPANS => {}
            Some(range) => {
                read.step = Step::AwaitingCut;
                self.output.push(Decision::Read { read: id, slice: read.facts.can_slice.then_some(range) });
                self.reserve_ordinals();
            }
        }
    }

    /// Gives each read its table's changes. A truncate ends a read: it leaves nothing to hold on to.
    pub(super) fn hold(&mut self, batch: &Batch) -> Result<()> {
        let mut ended = Vec::new();
        for (&id, read) in &mut self.rereads.active {
            if !batch.tables().iter().any(|table| table.name() == read.name()) {
                continue;
            }
            let truncates = |change: Change<'_>| {
                change.kind() == ChangeKind::Truncate && change.table().name() == read.name()
            };
            if batch.changes().any(truncates) {
                ended.push(id);
                continue;
            }
            read.hold(batch)?
                .into_iter()
                .for_each(|batch| self.output.push(Decision::Spool { read: id, batch }));
            ended.extend(read.is_void().then_some(id));
        }
        ended.into_iter().for_each(|id| self.retry_read(id));
        Ok(())
    }

    pub(super) fn begin_read(&mut self, id: ReadId, cut: Cut, time: i64, facts: TableFacts) -> Result<()> {
        let Some(read) = self.rereads.active.get_mut(&id) else { return Ok(()) };
        let has_changed = !facts.is_read_like(&read.facts);
        read.step = Step::Copying(cut.clone(), time);
        if has_changed || read.is_void() {
            if has_changed {
                self.unsurveyed.insert(facts.table.name().clone());
                self.output.push(Decision::Survey);
            }
            self.retry_read(id);
            return Ok(());
        }
        (read.facts.table, read.held_size) = (facts.table.clone(), 0);
        read.dropped.clear();
        for batch in std::mem::take(&mut read.held) {
            read.hold(&batch)?
                .into_iter()
                .for_each(|batch| self.output.push(Decision::Spool { read: id, batch }));
        }
        let sinks = read.sinks.clone();
        let to = Delivery { sinks: &sinks, facts: &facts, cut: &cut, time };
        sinks.iter().try_for_each(|&sink| self.begin_rows(sink, &to, facts.can_slice))
    }

    /// The keys of the held changes, some of which may belong to these rows.
    pub(super) fn lookups_for_slice(&self, id: ReadId, range: &KeyRange) -> Vec<Lookup> {
        let Some(Read { facts: TableFacts { table, split_key, .. }, held, .. }) =
            self.rereads.active.get(&id)
        else {
            return Vec::new();
        };
        let changes = held.iter().flat_map(Batch::changes);
        let keys: BTreeSet<_> = changes.flat_map(|change| keys_of(change, split_key)).collect();
        let lookup = (!keys.is_empty()).then(|| Lookup {
            table: table.name().clone(),
            split_key: split_key.clone(),
            edges: edges_around(range).into_iter().cloned().collect(),
            keys: keys.into_iter().collect(),
        });
        Vec::from_iter(lookup)
    }

    pub(super) fn deliver_rows(
        &mut self,
        id: ReadId,
        rows: Batch,
        covers: Option<KeyRange>,
        horizon: Option<Lsn>,
        places: &Places,
    ) -> Result<()> {
        let Some(mut read) = self.rereads.active.remove(&id) else { return Ok(()) };
        let mut is_sound = true;
        if let Step::Copying(cut, time) = &read.step {
            let to = Delivery { sinks: &read.sinks, facts: &read.facts, cut, time: *time };
            match &covers {
                Some(range) => is_sound = self.deliver_slice(&to, rows, range, &read.held, places)?,
                None => self.send(rows, to.sinks),
            }
            if let Some(horizon) = horizon {
                self.horizon = self.horizon.max(horizon);
                self.update(&to, |state| state.bound_cuts(horizon));
                read.step = if read.facts.can_slice {
                    Step::Ready
                } else {
                    Step::Replaying(cut.clone(), *time, horizon)
                };
            }
        }
        if matches!(read.step, Step::Replaying(..)) {
            self.output.push(Decision::Replay(id));
        }
        self.rereads.active.insert(id, read);
        if !is_sound {
            self.retry_read(id);
        }
        Ok(())
    }

    /// Returns false, and delivers nothing, if a held change does not tell its key.
    fn deliver_slice(
        &mut self,
        to: &Delivery<'_>,
        rows: Batch,
        range: &KeyRange,
        held: &[Batch],
        places: &Places,
    ) -> Result<bool> {
        let is_within = |row: crate::model::Row<'_>| {
            places.of(row, &to.facts.split_key, edges_around(range).into_iter()).map(|place| place == 1)
        };
        let mut late = Vec::new();
        for change in held.iter().flat_map(Batch::changes) {
            let Some(kind) = owed_part(change, is_within) else { return Ok(false) };
            late.extend(kind.map(|kind| (kind, change)));
        }
        self.send(rows, to.sinks);
        self.send_late(to.sinks, &late)?;
        self.cover(to, Some(range)).map(|()| true)
    }

    fn send_late(&mut self, sinks: &[usize], late: &[(ChangeKind, Change<'_>)]) -> Result<()> {
        for &sink in sinks {
            let batch = self.assemble(sink, late, |_| (false, false))?;
            self.send(batch, &[sink]);
        }
        Ok(())
    }

    pub(super) fn deliver_spooled(&mut self, id: ReadId, batch: Option<Batch>) -> Result<()> {
        let Some(Read { step: Step::Replaying(cut, time, horizon), sinks, facts, has_spooled, .. }) =
            self.rereads.active.get_mut(&id)
        else {
            return Ok(());
        };
        let (cut, time, horizon, sinks, facts) = (cut.clone(), *time, *horizon, sinks.clone(), facts.clone());
        if std::mem::take(has_spooled) || batch.is_some() {
            let changes = batch.iter().flat_map(Batch::changes);
            self.send_late(&sinks, &Vec::from_iter(changes.map(|change| (change.kind(), change))))?;
            self.output.push(Decision::Replay(id));
            return Ok(());
        }
        let to = Delivery { sinks: &sinks, facts: &facts, cut: &cut, time };
        self.cover(&to, None)?;
        self.update(&to, |state| state.bound_cuts(horizon));
        self.retry_read(id);
        Ok(())
    }
}

/// A key in the range lies before the second of these, and not before the first.
fn edges_around(range: &KeyRange) -> [&Edge; 3] {
    [&range.from, &range.to, &Edge::End]
}
