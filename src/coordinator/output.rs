//! The decisions in the making, and the places that snapshot rows get in the output.

use std::sync::Arc;

use super::rules::Rule;
use super::spans::Spans;
use super::table::{Coverage, TableState};
use super::{Anchor, Coordinator, Cut, Decision, KeyRange, Scope, TableFacts};
use crate::model::{Batch, BatchBuilder, ChangeKind, Origin, Result, Table};

/// How many ordinals one checkpoint sets aside. Half of it is more than any event uses.
const RESERVED_ORDINALS: u64 = 10_000_000;

pub struct Output {
    decisions: Vec<Decision>,
    next_ordinal: u64,
    /// The sinks' progress has set aside the ordinals below this.
    reserved: u64,
    /// Whether the sinks that are not transactional must record their progress before more rows come.
    must_announce: bool,
    refusals: Vec<String>,
}

/// The snapshot that some sinks get rows of one table from.
pub struct Delivery<'a> {
    pub sinks: &'a [usize],
    pub facts: &'a TableFacts,
    pub cut: &'a Cut,
    pub time: i64,
}

impl Output {
    pub fn new(next_ordinal: u64) -> Self {
        Self { decisions: Vec::new(), next_ordinal, reserved: 0, must_announce: false, refusals: Vec::new() }
    }

    pub fn push(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    pub fn warn(&mut self, text: String) {
        self.push(Decision::Warn(text));
    }

    pub fn refuse(&mut self, text: String) {
        self.refusals.push(text);
    }

    pub fn take(&mut self) -> Vec<Decision> {
        if std::mem::take(&mut self.must_announce) {
            self.push(Decision::Checkpoint(Scope::Plain));
        }
        if !self.refusals.is_empty() {
            let text = std::mem::take(&mut self.refusals).join("\n");
            self.push(Decision::Refuse(text));
        }
        std::mem::take(&mut self.decisions)
    }
}

impl Coordinator {
    /// Sets ordinals aside well before they are needed, so that none is used again after a crash.
    pub(super) fn reserve_ordinals(&mut self) {
        let output = &mut self.output;
        if output.next_ordinal + RESERVED_ORDINALS / 2 > output.reserved && Rule::ReserveOrdinals.holds() {
            (output.reserved, output.must_announce) = (output.next_ordinal + RESERVED_ORDINALS, true);
            self.progress.iter_mut().for_each(|sink| sink.next_ordinal = output.reserved);
        }
    }

    /// A sink that shows rows before their checkpoint must record first what they may contain.
    pub(super) fn note_anchor(&mut self, anchor: Anchor, precedes_rows: bool) {
        for (sink, can) in self.progress.iter_mut().zip(&self.capabilities) {
            if sink.anchor.is_none_or(|known| known.position < anchor.position) {
                sink.anchor = Some(anchor);
                self.output.must_announce |= precedes_rows && !can.transactional;
            }
        }
    }

    /// Prepares a sink for rows, which may come once the checkpoint that this calls for is made.
    pub(super) fn begin_rows(&mut self, sink: usize, to: &Delivery<'_>, by_key: bool) -> Result<()> {
        let is_transactional =
            self.capabilities[sink].transactional && !self.capabilities[sink].keeps_surplus;
        let Some(entry) = self.progress[sink].table_mut(to.facts.table.name()) else { return Ok(()) };
        let before = entry.state.clone();
        let replaces = entry.begin_reading(to.facts, by_key, is_transactional);
        entry.is_staged |= replaces && self.capabilities[sink].stages_reloads;
        self.output.must_announce |= !is_transactional && entry.state != before;
        if replaces { self.send_marker(ChangeKind::Truncate, &to.facts.table, to.time, sink) } else { Ok(()) }
    }

    /// Places rows after every commit that these sinks have, and before the next.
    pub(super) fn send(&mut self, mut batch: Batch, sinks: &[usize]) {
        let Some(&first) = sinks.first().filter(|_| !batch.is_empty()) else { return };
        let position = self.progress[first].position.unwrap_or_default();
        self.output.next_ordinal = batch.place(position.0.saturating_sub(1), self.output.next_ordinal);
        self.reserve_ordinals();
        let batch = Arc::new(batch);
        for &sink in sinks {
            self.progress[sink].end_idleness();
            self.output.push(Decision::Deliver { sink, batch: Arc::clone(&batch) });
        }
    }

    /// Notes that the sinks have all rows of `range`, or without one, of the table.
    pub(super) fn cover(&mut self, to: &Delivery<'_>, range: Option<&KeyRange>) -> Result<()> {
        let (table, mut has_ended) = (&to.facts.table, false);
        for &sink in to.sinks {
            let Some(entry) = self.progress[sink].table_mut(table.name()) else { continue };
            // A sink was not told of a table that joined after it was opened, and it may be empty.
            let is_awaited = !entry.is_staged && self.position.is_some();
            match range {
                Some(range) if !entry.state.mark(range, Some(to.cut)) => continue,
                Some(_) => {}
                None => entry.state = TableState::caught_up_to(Coverage::whole(to.cut.clone())),
            }
            has_ended = true;
            if is_awaited && self.capabilities[sink].stages_reloads {
                self.send_marker(ChangeKind::Loaded, table, to.time, sink)?;
            }
        }
        if has_ended && !self.is_unread(table.name()) {
            self.output.push(Decision::Report(table.name().clone()));
        }
        Ok(())
    }

    /// Ends each staged reload whose cuts the stream has passed, since only then are its rows of one moment.
    pub(super) fn end_reloads(&mut self) -> Result<()> {
        for sink in 0..self.progress.len() {
            for name in self.progress[sink].reloading() {
                let is_passed =
                    |state: &TableState| !state.is_unread() && state.spans().is_none_or(Spans::is_passed);
                let Some(entry) = self.progress[sink].table_mut(&name).filter(|it| is_passed(&it.state))
                else {
                    continue;
                };
                entry.is_staged = false;
                let known = self.tables.get(&name).map(|facts| Arc::clone(&facts.table));
                let table = known
                    .clone()
                    .filter(|table| entry.is_shown(table))
                    .or_else(|| entry.described(&name))
                    .or(known);
                table.iter().try_for_each(|table| self.send_marker(ChangeKind::Loaded, table, 0, sink))?;
            }
        }
        Ok(())
    }

    /// In one batch with a schema change, if the sink last saw other columns.
    fn send_marker(&mut self, kind: ChangeKind, table: &Arc<Table>, time: i64, sink: usize) -> Result<()> {
        let mut marker = BatchBuilder::default();
        marker.set_origin(Origin { time, ..Origin::default() });
        if let Some(previous) = self.progress[sink].show(table) {
            marker.push(ChangeKind::Schema, table, 0, None, None);
            marker.set_previous_table(previous.as_ref());
        }
        marker.push(kind, table, 0, None, None);
        self.send(marker.finish()?, &[sink]);
        Ok(())
    }
}
