//! A job's first snapshot: all its tables under one cut, in parallel chunks, before the stream.
//!
//! Each batch of a chunk tells the key that it has reached, and the spans move with it, so the job
//! can checkpoint, stop or fail between any two.

use std::sync::Arc;

use super::output::Delivery;
use super::rules::Rule;
use super::table::TableState;
use super::{Chunk, ChunkRows, Coordinator, Cut, Decision, Progress, TableFacts, TableRead};
use crate::model::{Error, Result};

pub struct Snapshot {
    plan: Arc<Plan>,
    tallies: Vec<Tally>,
    /// The sinks are ready for rows of the entries before this one.
    announced: usize,
    /// The sum of the tallies' `loose`.
    loose: usize,
}

struct Plan {
    cut: Cut,
    time: i64,
    tables: Vec<TableFacts>,
    /// Each with the sinks that it is for.
    entries: Vec<(TableRead, Vec<usize>)>,
}

#[derive(Clone, Default)]
struct Tally {
    is_begun: bool,
    is_planned: bool,
    open_chunks: usize,
    /// The chunks with loose rows out; 1 for a table that cannot resume, once it has rows out.
    loose: usize,
}

impl Plan {
    fn delivery(&self, index: usize) -> (Delivery<'_>, bool) {
        let (read, sinks) = &self.entries[index];
        (Delivery { sinks, facts: &self.tables[read.table], cut: &self.cut, time: self.time }, read.resumable)
    }
}

impl Snapshot {
    fn set_loose(&mut self, index: usize, loose: usize) {
        self.loose = self.loose + loose - std::mem::replace(&mut self.tallies[index].loose, loose);
    }
}

impl Coordinator {
    /// Whether rows are out that the progress does not account for.
    pub fn has_loose_rows(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.loose > 0) && Rule::CommitNoLooseRows.holds()
    }

    /// The first sink's progress, unless loose rows are out that no [`Receipt`](super::Receipt) could stand for.
    pub fn resumable_progress(&self) -> Option<&Progress> {
        let is_amid_whole_table = self.snapshot.as_ref().is_some_and(|Snapshot { plan, tallies, .. }| {
            plan.entries.iter().zip(tallies).any(|((read, _), tally)| !read.resumable && tally.loose > 0)
        });
        self.progress.first().filter(|_| !is_amid_whole_table)
    }

    pub(super) fn begin_snapshot(
        &mut self,
        cut: Option<Cut>,
        time: i64,
        tables: Vec<TableFacts>,
    ) -> Result<()> {
        for sink in self.progress.iter_mut().filter(|sink| sink.is_blank()) {
            sink.advance(cut.as_ref().and_then(Cut::point), None);
            (sink.has_streamed, sink.witness) = (false, None);
        }
        let mut entries: Vec<(TableRead, Vec<usize>)> = Vec::new();
        for (table, facts) in tables.iter().enumerate() {
            let (name, first, resumable) =
                (facts.table.name(), entries.len(), cut.is_some() && facts.can_resume);
            if !self.tables.get(name).is_some_and(|surveyed| surveyed.is_read_like(facts)) {
                return Err(Error::transient(format!(
                    "{name} was altered or replaced while the snapshot was taken"
                )));
            }
            for sink in 0..self.progress.len() {
                let entry = self.progress[sink].table_mut(name).filter(|entry| entry.state.is_unread());
                let Some(entry) = entry else { continue };
                let ranges = entry.unread_ranges(facts, resumable);
                if entry.state == TableState::Waiting {
                    entry.show(&facts.table);
                    (entry.is_current, entry.replaced) = (true, None);
                }
                let position = |sink: usize| self.progress[sink].position;
                let mut alike = entries[first..].iter_mut();
                match alike
                    .find(|(read, sinks)| read.ranges == ranges && position(sinks[0]) == position(sink))
                {
                    Some((_, sinks)) => sinks.push(sink),
                    None => entries.push((TableRead { table, ranges, resumable }, vec![sink])),
                }
            }
        }
        // Tables that can resume come first: the others hold up a transactional sink's checkpoints.
        entries.sort_by_key(|(read, _)| !read.resumable);
        self.output.push(Decision::Snapshot(entries.iter().map(|(read, _)| read.clone()).collect()));
        self.reserve_ordinals();
        let tallies = vec![Tally::default(); entries.len()];
        let plan = Arc::new(Plan { cut: cut.unwrap_or(Cut::Empty), time, tables, entries });
        self.snapshot = Some(Snapshot { plan, tallies, announced: 0, loose: 0 });
        Ok(())
    }

    pub(super) fn plan_chunk(&mut self, index: usize, chunk: Chunk) -> Result<()> {
        let is_at_once = self.capabilities.iter().any(|sink| sink.keeps_surplus);
        let (snapshot, plan) = self.entry(index)?;
        snapshot.tallies[index].open_chunks += 1;
        let is_first = !std::mem::replace(&mut snapshot.tallies[index].is_begun, true);
        // Ever more tables are announced at a time, to keep such checkpoints few. Those that cannot resume
        // go slowly, since a crash then costs each a truncate.
        let from = snapshot.announced;
        if index >= from {
            let resumable = plan.entries.partition_point(|(read, _)| read.resumable);
            let end = (2 * index + 1).max(resumable.min(index.saturating_mul(index)));
            snapshot.announced = plan.entries.len().min(if is_at_once { usize::MAX } else { end });
        }
        for ahead in from..snapshot.announced {
            self.begin_entry(&plan, ahead, |state| *state != TableState::Stale)?;
        }
        if is_first {
            self.begin_entry(&plan, index, |state| *state == TableState::Stale)?;
        }
        if let (Chunk::Keys(range), (to, true)) = (chunk, plan.delivery(index)) {
            self.update(&to, |state| _ = state.mark(&range, None));
        }
        Ok(())
    }

    fn begin_entry(&mut self, plan: &Plan, index: usize, is_due: fn(&TableState) -> bool) -> Result<()> {
        let (to, resumable) = plan.delivery(index);
        for &sink in to.sinks {
            let Some(entry) = self.progress[sink].table(to.facts.table.name()) else { continue };
            // Such a sink commits the table whole, so it never needs to know that it has begun.
            let is_atomic =
                !resumable && self.capabilities[sink].transactional && entry.state == TableState::Waiting;
            if is_due(&entry.state) && !is_atomic {
                self.begin_rows(sink, &to, resumable)?;
            }
        }
        Ok(())
    }

    pub(super) fn end_plan(&mut self, index: usize) -> Result<()> {
        self.entry(index)?.0.tallies[index].is_planned = true;
        self.finish_if_whole(index)
    }

    pub(super) fn deliver_chunk_rows(&mut self, rows: ChunkRows) -> Result<()> {
        let ChunkRows { table: index, batch, covers, follows_loose, is_last } = rows;
        let (snapshot, plan) = self.entry(index)?;
        let ((to, resumable), tally) = (plan.delivery(index), &mut snapshot.tallies[index]);
        tally.open_chunks = tally.open_chunks.saturating_sub(is_last.into());
        let others = tally.loose.saturating_sub(follows_loose.into());
        snapshot.set_loose(index, if resumable { others + usize::from(covers.is_none()) } else { 1 });
        self.send(batch, to.sinks);
        if let Some(range) = covers.filter(|_| resumable) {
            self.cover(&to, Some(&range))?;
        }
        self.finish_if_whole(index)
    }

    fn finish_if_whole(&mut self, index: usize) -> Result<()> {
        let (snapshot, plan) = self.entry(index)?;
        let ((to, resumable), tally) = (plan.delivery(index), &snapshot.tallies[index]);
        if resumable || !tally.is_planned || tally.open_chunks > 0 {
            return Ok(());
        }
        snapshot.set_loose(index, 0);
        self.cover(&to, None)
    }

    /// Takes back the announcement for each table that has no loose rows out.
    pub(super) fn settle_snapshot(&mut self) {
        let Some(snapshot) = self.snapshot.take() else { return };
        for index in (0..snapshot.announced).filter(|&index| snapshot.tallies[index].loose == 0) {
            self.update(&snapshot.plan.delivery(index).0, |state| match state {
                TableState::Loading { replaces: false } => *state = TableState::Waiting,
                state => state.settle(),
            });
        }
        self.snapshot = Some(snapshot).filter(|snapshot| snapshot.loose > 0);
    }

    fn entry(&mut self, index: usize) -> Result<(&mut Snapshot, Arc<Plan>)> {
        let snapshot = self.snapshot.as_mut().filter(|snapshot| index < snapshot.tallies.len());
        let snapshot =
            snapshot.ok_or_else(|| Error::fatal("a chunk is not of the snapshot that is being read"))?;
        let plan = Arc::clone(&snapshot.plan);
        Ok((snapshot, plan))
    }

    pub(super) fn update(&mut self, to: &Delivery<'_>, mut change: impl FnMut(&mut TableState)) {
        for &sink in to.sinks {
            self.progress[sink]
                .table_mut(to.facts.table.name())
                .into_iter()
                .for_each(|it| change(&mut it.state));
        }
    }
}
