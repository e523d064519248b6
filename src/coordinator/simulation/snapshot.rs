//! The first snapshot: a planner and some readers, whose messages come in any order.

use std::collections::VecDeque;

use fastrand::Rng;

use super::database::{Content, KEYS, Key, Row, image, is_within, number};
use super::host::{End, Host, Outcome};
use crate::coordinator::{Chunk, ChunkRows, Cut, Decision, Edge, Event, KeyRange, Scope, TableRead};
use crate::model::{Batch, BatchBuilder, ChangeKind, Origin};

const READERS: usize = 3;

/// Some rows in batches, each with the keys that it completes. With `is_ordered` each can tell, and
/// otherwise only the last.
pub fn copy(
    rng: &mut Rng,
    content: &Content,
    mut rows: &[Row],
    mut rest: Option<KeyRange>,
    is_ordered: bool,
) -> Vec<(Batch, Option<KeyRange>)> {
    let mut pieces = Vec::new();
    loop {
        let (size, mut batch) = (rng.usize(1..4), BatchBuilder::default());
        let piece = rows.split_off(..size.min(rows.len())).unwrap();
        let is_last = piece.len() < size;
        batch.set_origin(Origin { snapshot: true, ..Origin::default() });
        for &row in piece {
            let row = image(&mut batch, &content.table, row);
            batch.push(ChangeKind::Insert, &content.table, 0, None, Some(row));
        }
        let covers = rest.as_mut().filter(|_| is_last || is_ordered).map(|rest| {
            let to = if is_last { rest.to.clone() } else { after(piece[size - 1]) };
            KeyRange { from: std::mem::replace(&mut rest.from, to.clone()), to }
        });
        pieces.push((batch.finish().unwrap(), covers));
        if is_last {
            return pieces;
        }
    }
}

pub fn after((key, _): Row) -> Edge {
    Edge::After(vec![key.to_string()])
}

pub fn rows_within(content: &Content, range: &KeyRange) -> Vec<Row> {
    content.rows.iter().copied().filter(|&(key, _)| is_within(key, range)).collect()
}

impl Host {
    /// Whether it was read to its end, rather than stopped.
    pub fn read_snapshot(&mut self, cut: Cut, tables: &[Content]) -> Outcome<bool> {
        let is_due = |content: &&Content| {
            self.admitted.contains(&number(content.table.name()))
                && self.coordinator.is_unread(content.table.name())
        };
        let due: Vec<_> = tables.iter().filter(is_due).collect();
        let tables = due.iter().map(|content| self.database.facts(&content.table)).collect();
        let mut plan = VecDeque::new();
        for decision in self.handle(Event::SnapshotTaken { cut: Some(cut), time: 0, tables })? {
            let Decision::Snapshot(reads) = decision else { continue };
            for (index, read) in reads.iter().enumerate() {
                plan.extend(self.plan(index, read, due[read.table]));
            }
        }
        let outcome = self.deliver_chunks(plan);
        if matches!(outcome, Ok(_) | Err(End::Outage)) {
            // Such rows cannot be found again, so they may come twice.
            if self.coordinator.has_loose_rows() {
                self.sinks
                    .iter_mut()
                    .filter(|sink| !sink.capabilities.rolls_back)
                    .for_each(|sink| sink.expect_repeats());
            }
            self.handle(Event::Halted)?;
        }
        let is_whole = outcome?;
        self.handle(Event::CheckpointDue).map(|_| is_whole)
    }

    /// The planner's events, each with those of the chunk that it names.
    fn plan(&mut self, table: usize, read: &TableRead, content: &Content) -> Vec<(Event, VecDeque<Event>)> {
        let is_ordered = self.database.keys[number(content.table.name())] == Key::Indexed;
        let mut plan = Vec::new();
        for range in &read.ranges {
            let inner = (1..KEYS)
                .filter(|&key| is_within(key - 1, range) && is_within(key, range) && self.rng.u8(..4) == 0);
            let inner = inner.map(|key| Edge::Before(vec![key.to_string()]));
            let edges: Vec<_> =
                [range.from.clone()].into_iter().chain(inner).chain([range.to.clone()]).collect();
            for [from, to] in edges.array_windows().cloned() {
                let range = KeyRange { from, to };
                let rows = rows_within(content, &range);
                let pieces =
                    copy(&mut self.rng, content, &rows, read.resumable.then(|| range.clone()), is_ordered);
                let (count, mut has_loose) = (pieces.len(), false);
                let events = pieces.into_iter().zip(1..).map(|((batch, covers), number)| {
                    let follows_loose = std::mem::replace(&mut has_loose, covers.is_none());
                    Event::ChunkRows(ChunkRows {
                        table,
                        batch,
                        covers,
                        follows_loose,
                        is_last: number == count,
                    })
                });
                plan.push((Event::ChunkPlanned { table, chunk: Chunk::Keys(range) }, events.collect()));
            }
        }
        plan.push((Event::TablePlanned { table }, VecDeque::new()));
        plan
    }

    fn deliver_chunks(&mut self, mut plan: VecDeque<(Event, VecDeque<Event>)>) -> Outcome<bool> {
        let (mut chunks, mut is_stopped) = (Vec::<VecDeque<Event>>::new(), false);
        while !chunks.is_empty() || (!plan.is_empty() && !is_stopped) {
            self.pass_time()?;
            is_stopped |= self.is_unlucky();
            if is_stopped && !self.coordinator.has_loose_rows() {
                break;
            }
            if self.rarely(5) && self.coordinator.checkpoint_scope() == Scope::All {
                self.handle(Event::CheckpointDue)?;
            }
            let reader = self.rng.usize(..READERS);
            if let Some(event) = chunks.get_mut(reader).and_then(VecDeque::pop_front) {
                self.handle(event)?;
            } else if let Some((event, chunk)) = plan.pop_front_if(|_| !is_stopped) {
                self.handle(event)?;
                chunks.push(chunk);
            }
            chunks.retain(|chunk| !chunk.is_empty());
        }
        Ok(!is_stopped)
    }
}
