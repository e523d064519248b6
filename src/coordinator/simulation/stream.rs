//! The stream, and the reads beside it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::database::{Statement, Write, image, name, number};
use super::host::{End, Host, Outcome};
use super::snapshot::{after, copy, rows_within};
use crate::coordinator::{Decision, Event, Harm, KeyRange, LastCommit, ReadId, Transaction};
use crate::model::{Batch, BatchBuilder, ChangeKind, KeyChange, Lsn, Origin};

#[derive(Default)]
struct Stream {
    /// The next commit in the WAL, and the next of its statements.
    commit: usize,
    statement: usize,
    position: Lsn,
    last: Option<LastCommit>,
    batch: BatchBuilder,
    has_open_changes: bool,
    /// A batch was taken and may not have reached the coordinator.
    is_torn: bool,
    gaps: Vec<usize>,
    reads: BTreeMap<ReadId, Read>,
    /// What the reads have to say, including those that have been ended.
    news: VecDeque<Event>,
}

#[derive(Default)]
struct Read {
    table: usize,
    writers: Option<BTreeSet<u64>>,
    orders: VecDeque<Option<KeyRange>>,
    spool: VecDeque<Batch>,
}

impl Host {
    /// Whether the schedule is over.
    pub fn follow(&mut self) -> Outcome<bool> {
        let position = self.coordinator.start().unwrap();
        let commit = self.database.wal.partition_point(|commit| commit.transaction.commit < position);
        let stream = &mut Stream { commit, position, ..Stream::default() };
        let outcome = self.run_stream(stream);
        if matches!(outcome, Ok(_) | Err(End::Outage)) {
            let flushed = if stream.is_torn { Ok(()) } else { self.flush(stream) };
            if matches!(flushed, Ok(()) | Err(End::Outage)) {
                self.handle(Event::Halted)?;
            }
            flushed?;
            if !stream.is_torn && !stream.has_open_changes {
                let decisions = self.handle(Event::CheckpointDue)?;
                self.carry_out(stream, if outcome.is_ok() { decisions } else { Vec::new() });
            }
        }
        outcome
    }

    fn run_stream(&mut self, stream: &mut Stream) -> Outcome<bool> {
        self.report(stream, Event::StreamStarted { horizon: self.database.wal_end, decoder: 0 })?;
        // The stream falls far behind in some attempts, and the reads in others.
        let (pace, requests) = (self.rng.u32(1..12), self.rng.choice([15, 40, 200]).unwrap());
        loop {
            self.pass_time()?;
            if stream.statement > 0 || self.rng.u32(..pace + 4) < pace {
                for _ in 0..self.rng.u8(1..8) {
                    self.decode(stream)?;
                }
                self.flush(stream)?;
                continue;
            }
            let table = self.rng.usize(..self.database.keys.len());
            if self.rarely(requests) && !self.selected.insert(table) {
                self.requests.insert(table);
            }
            let has_news = self.owes_survey || !self.requests.is_empty() || self.selected != self.admitted;
            if self.rng.bool() && (has_news || self.publish()) {
                let decisions = self.survey(Some(self.database.wal_end), false)?;
                self.carry_out(stream, decisions);
            }
            self.step_reads(stream);
            for _ in 0..self.rng.u8(..4) {
                let Some(event) = stream.news.pop_front() else { break };
                self.report(stream, event)?;
            }
            if self.rng.u8(..5) == 0 {
                self.report(stream, Event::CheckpointDue)?;
            } else if self.coordinator.wants_review() {
                self.report(stream, Event::ReviewDue)?;
            }
            if self.coordinator.is_caught_up() && stream.position == self.database.wal_end {
                self.compare()?;
                if self.is_over() && !has_news {
                    return Ok(true);
                }
            }
            if self.is_unlucky() {
                return Ok(false);
            }
        }
    }

    fn compare(&self) -> Outcome {
        for (index, sink) in self.sinks.iter().enumerate() {
            let compared =
                self.admitted.iter().try_for_each(|&table| sink.compare(&self.database.logged[table]));
            compared.map_err(|fault| End::Wrong(format!("sink {index}: {fault}")))?;
        }
        Ok(())
    }

    /// Takes in one statement, a commit or a keepalive.
    fn decode(&mut self, stream: &mut Stream) -> Outcome {
        let Some(commit) = self.database.wal.get(stream.commit) else {
            stream.position = self.database.wal_end;
            return Ok(());
        };
        let (transaction, end) = (commit.transaction, commit.end);
        if let Some(statement) = Arc::clone(&commit.statements).get(stream.statement) {
            if statement.shape.columns().len() > self.surveyed[statement.table] {
                self.database.wait_until_visible(transaction.xid);
                self.report(stream, Event::Pausing)?;
                let batch = stream.batch.finish().unwrap();
                self.pass_on(stream, Some(batch))?;
                let decisions = self.survey(Some(self.database.wal_end), true)?;
                self.carry_out(stream, decisions);
            }
            let Transaction { commit, xid, csn } = transaction;
            let origin = Origin { commit: commit.0, xid, csn, ..Origin::default() };
            let is_sent = statement.is_published && self.admitted.contains(&statement.table);
            if is_sent
                && self.coordinator.wants(statement.shape.name(), &origin)
                && !stream.gaps.contains(&statement.table)
            {
                stream.batch.set_origin(origin);
                stream.push(statement);
            }
            stream.statement += 1;
            return Ok(());
        }
        let had_changes = commit.statements.iter().any(|statement| statement.is_published);
        if std::mem::take(&mut stream.has_open_changes) {
            stream.batch.end_transaction();
        }
        if !stream.gaps.is_empty() {
            self.flush(stream)?;
            for table in std::mem::take(&mut stream.gaps) {
                self.report(
                    stream,
                    Event::Gap { table: name(table), harm: Harm::Gap(String::new()), transaction },
                )?;
            }
        }
        if had_changes {
            stream.last = Some(LastCommit { position: transaction.commit, xid: transaction.xid, time: 0 });
        }
        (stream.commit, stream.statement, stream.position) = (stream.commit + 1, 0, end);
        Ok(())
    }

    fn flush(&mut self, stream: &mut Stream) -> Outcome {
        let batch = match stream.has_open_changes {
            true => stream.batch.finish_keeping_last().unwrap(),
            false => (!stream.batch.is_empty()).then(|| stream.batch.finish().unwrap()),
        };
        self.pass_on(stream, batch)
    }

    fn pass_on(&mut self, stream: &mut Stream, batch: Option<Batch>) -> Outcome {
        stream.is_torn = true;
        self.report(
            stream,
            Event::Changes { batch: batch.map(Arc::new), position: stream.position, last: stream.last },
        )?;
        stream.is_torn = false;
        Ok(())
    }

    fn report(&mut self, stream: &mut Stream, event: Event) -> Outcome {
        self.handle(event).map(|decisions| self.carry_out(stream, decisions))
    }

    fn carry_out(&mut self, stream: &mut Stream, decisions: Vec<Decision>) {
        for decision in decisions {
            match decision {
                Decision::Confirm(position) => self.database.slot = self.database.slot.max(Some(position)),
                Decision::AwaitWriters { read, table } => {
                    let table = number(&table);
                    stream.reads.insert(
                        read,
                        Read { table, writers: Some(self.database.writers_of(table)), ..Read::default() },
                    );
                }
                Decision::Read { read, slice } => stream.read(read).orders.push_back(slice),
                Decision::Spool { read, batch } => stream.read(read).spool.push_back(batch),
                Decision::Replay(read) => {
                    let batch = stream.read(read).spool.pop_front();
                    stream.news.push_front(Event::Replayed { read, batch });
                }
                Decision::EndRead(read) => _ = stream.reads.remove(&read),
                other => panic!("{other:?} while streaming"),
            }
        }
    }

    fn step_reads(&mut self, stream: &mut Stream) {
        for (&id, read) in &mut stream.reads {
            if let Some(slice) = read.orders.pop_front() {
                read.writers = None;
                let mut events = self.read(id, read.table, slice);
                if self.is_unlucky() {
                    events.truncate(self.rng.usize(..events.len()));
                    events.push(Event::ReadFailed(id));
                }
                stream.news.extend(events);
            } else if read
                .writers
                .take_if(|writers| writers.is_disjoint(&self.database.writers_of(read.table)))
                .is_some()
            {
                stream.news.push_back(Event::WritersEnded(id));
            }
        }
    }

    fn read(&mut self, read: ReadId, table: usize, mut slice: Option<KeyRange>) -> Vec<Event> {
        let (cut, tables) = self.database.snapshot(false);
        let content = &tables[table];
        let mut rows = rows_within(content, slice.as_ref().unwrap_or(&KeyRange::WHOLE));
        let limit = self.rng.usize(1..6);
        if let Some(slice) = slice.as_mut().filter(|_| rows.len() >= limit) {
            rows.truncate(limit);
            slice.to = after(rows[limit - 1]);
        }
        let pieces = copy(&mut self.rng, content, &rows, slice, true);
        let (count, horizon) = (pieces.len(), self.database.wal_end);
        let rows = pieces.into_iter().zip(1..).map(|((batch, covers), number)| Event::Rows {
            read,
            batch,
            covers,
            horizon: (number == count).then_some(horizon),
        });
        [Event::CutTaken { read, cut, time: 0, table: self.database.facts(&content.table) }]
            .into_iter()
            .chain(rows)
            .collect()
    }
}

impl Stream {
    fn read(&mut self, id: ReadId) -> &mut Read {
        self.reads.get_mut(&id).unwrap()
    }

    fn push(&mut self, statement: &Statement) {
        let (table, ordinal) = (&statement.shape, 2 * self.statement as u64);
        let mut push = |kind, ordinal, old: Option<_>, new: Option<_>, half: Option<_>| {
            let [before, after] = [old, new].map(|row| row.map(|row| image(&mut self.batch, table, row)));
            self.batch.push(kind, table, ordinal, before, after);
            self.batch.mark_transaction(!std::mem::replace(&mut self.has_open_changes, true), false);
            half.into_iter().for_each(|half| self.batch.mark_key_change(half));
        };
        match statement.write {
            Write::Row(None, new) => push(ChangeKind::Insert, ordinal, None, new, None),
            Write::Row(old, None) => push(ChangeKind::Delete, ordinal, old, None, None),
            Write::Row(Some(old), Some(new)) if old.0 != new.0 && !table.key().is_empty() => {
                push(ChangeKind::Delete, ordinal, Some(old), None, Some(KeyChange::Old));
                push(ChangeKind::Insert, ordinal + 1, None, Some(new), Some(KeyChange::New));
            }
            Write::Row(old, new) => push(ChangeKind::Update, ordinal, old, new, None),
            Write::Truncate => push(ChangeKind::Truncate, ordinal, None, None, None),
            Write::TruncatePartition(_) => self.gaps.push(statement.table),
            Write::AddColumn => {}
        }
    }
}
