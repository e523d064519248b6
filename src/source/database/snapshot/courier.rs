//! Delivers snapshot rows to the lanes, and keeps their progress in step.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{Inbox, Message, Reading, Rows};
use crate::model::{Batch, BatchBuilder, ChangeKind, Error, Origin, Result};
use crate::server::View;
use crate::source::database::Progress;
use crate::source::database::cut::{Cut, Spans};
use crate::source::database::progress::TableProgress;
use crate::source::database::split::Chunk;
use crate::source::{Control, Outlet, Scope, TableReport};

/// How many ordinals one checkpoint sets aside, so that none is used again after a crash.
const RESERVED_ORDINALS: u64 = 10_000_000;

pub struct Courier<'a> {
    readings: &'a [Reading],
    tallies: Vec<Tally>,
    cut: Cut,
    origin: Origin,
    outlet: &'a mut dyn Outlet<Progress>,
    control: &'a Control,
    next_ordinal: u64,
    /// Checkpoints have announced the ordinals, and the readings, below these.
    reserved_ordinals: u64,
    exposed_readings: usize,
    /// The sum of the tallies' `loose`.
    loose: usize,
}

#[derive(Default)]
struct Tally {
    /// The table's place in the job's report.
    report: Option<usize>,
    open_chunks: usize,
    is_planned: bool,
    /// The chunks with loose rows out; 1 for a table that cannot resume, once it is begun.
    loose: usize,
}

impl<'a> Courier<'a> {
    pub fn new(
        readings: &'a [Reading],
        cut: Cut,
        origin: Origin,
        outlet: &'a mut dyn Outlet<Progress>,
        control: &'a Control,
    ) -> Self {
        let places: HashMap<_, _> = control
            .activity
            .update(|report| report.tables.iter().map(|table| table.table.clone()).zip(0..).collect());
        let place = |reading: &Reading| places.get(&reading.table.name().to_string()).copied();
        let tallies =
            readings.iter().map(|reading| Tally { report: place(reading), ..Tally::default() }).collect();
        let next_ordinal = outlet.lanes().iter().map(|lane| lane.next_ordinal).max().unwrap_or(0);
        Self {
            readings,
            tallies,
            cut,
            origin,
            outlet,
            control,
            next_ordinal,
            reserved_ordinals: 0,
            exposed_readings: 0,
            loose: 0,
        }
    }

    pub async fn run(
        mut self,
        inbox: Inbox,
        tasks: JoinSet<Result<Option<View>>>,
        pause: watch::Sender<bool>,
    ) -> Result<()> {
        let outcome = self.carry(inbox, tasks, pause).await;
        self.settle();
        outcome?;
        self.outlet.checkpoint(if self.loose == 0 { Scope::All } else { Scope::Plain }).await
    }

    async fn carry(
        &mut self,
        mut inbox: Inbox,
        mut tasks: JoinSet<Result<Option<View>>>,
        pause: watch::Sender<bool>,
    ) -> Result<()> {
        let stop = &self.control.stop;
        let is_strict =
            (0..self.outlet.lanes().len()).any(|lane| self.outlet.capabilities(lane).transactional);
        let (mut held_views, mut is_open) = (Vec::new(), true);
        // After a stop the planner ends, and with it the chunks that have loose rows out.
        while (is_open || !tasks.is_empty()) && !(stop.is_cancelled() && self.loose == 0) {
            let must_wait = is_strict && self.loose > 0;
            let is_due = Instant::now() >= self.outlet.checkpoint_due();
            pause.send_if_modified(|paused| std::mem::replace(paused, is_due && must_wait) != *paused);
            if is_due && !must_wait {
                self.outlet.checkpoint(Scope::All).await?;
            }
            tokio::select! {
                biased;
                Some(ended) = tasks.join_next() => held_views.extend(ended.map_err(Error::fatal)??),
                message = inbox.next(), if is_open => match message {
                    Some(message) => self.take(message).await?,
                    None => is_open = false,
                },
                () = stop.cancelled(), if !stop.is_cancelled() => {}
                () = sleep_until(self.outlet.checkpoint_due()), if !must_wait => {}
            }
        }
        Ok(())
    }

    async fn take(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Estimated { reading, rows } => {
                self.report(reading, |table| table.estimated_rows = Some(rows))
            }
            Message::Planned { reading, chunk } => {
                self.tallies[reading].open_chunks += 1;
                if let (Chunk::Keys(range), true) = (chunk, self.readings[reading].resumable) {
                    self.update(reading, |entry| entry.spans.mark(&range, None));
                }
            }
            Message::AllPlanned { reading } => {
                self.tallies[reading].is_planned = true;
                self.finish_if_whole(reading);
            }
            Message::Rows(rows) => self.deliver(rows).await?,
        }
        Ok(())
    }

    async fn deliver(&mut self, rows: Rows) -> Result<()> {
        let Rows { reading: index, batch, covers, follows_loose, is_last, .. } = rows;
        let (reading, count, cut) = (&self.readings[index], batch.len() as u64, Some(self.cut));
        self.announce(index, count + reading.lanes.len() as u64).await?;
        self.outlet.throttle(&batch).await;
        // Should a lane fail from here on, the others hold rows that their spans do not cover.
        let earlier = self.tallies[index].loose;
        self.set_loose(index, if reading.resumable { earlier + usize::from(!follows_loose) } else { 1 });
        for &lane in &reading.lanes {
            self.clear_if_stale(reading, lane).await?;
        }
        if count > 0 {
            self.send(batch, &reading.lanes).await?;
        }
        self.report(index, |table| table.rows += count);
        self.tallies[index].open_chunks -= usize::from(is_last);

        if let Some(range) = covers {
            self.set_loose(index, self.tallies[index].loose - 1);
            self.update(index, |entry| {
                entry.spans.mark(&range, cut);
                if entry.spans.is_complete() {
                    entry.finish();
                }
            });
        }
        self.finish_if_whole(index);
        Ok(())
    }

    /// Records that rows are about to show in the plain lanes, in case of a crash before they are
    /// checkpointed. It does so for ever more tables at a time, to keep such checkpoints few.
    async fn announce(&mut self, index: usize, ordinals: u64) -> Result<()> {
        if index < self.exposed_readings && self.next_ordinal + ordinals <= self.reserved_ordinals {
            return Ok(());
        }
        self.reserved_ordinals = self.next_ordinal + ordinals + RESERVED_ORDINALS;
        for lane in self.outlet.lanes() {
            lane.next_ordinal = self.reserved_ordinals;
        }
        let exposed = self.exposed_readings.max(2 * index + 1).min(self.readings.len());
        for reading in &self.readings[self.exposed_readings..exposed] {
            for &lane in &reading.lanes {
                if !self.outlet.capabilities(lane).transactional {
                    self.entry(reading, lane).into_iter().for_each(|entry| entry.exposed = true);
                }
            }
        }
        self.exposed_readings = exposed;
        self.outlet.checkpoint(Scope::Plain).await
    }

    async fn clear_if_stale(&mut self, reading: &Reading, lane: usize) -> Result<()> {
        if self.entry(reading, lane).is_some_and(|entry| std::mem::take(&mut entry.stale)) {
            let mut marker = BatchBuilder::default();
            marker.set_origin(self.origin.clone());
            marker.push(ChangeKind::Truncate, &reading.table.table, 0, None, None);
            self.send(marker.finish()?, &[lane]).await?;
        }
        Ok(())
    }

    /// Places the rows after every commit that these lanes have, and before the next.
    async fn send(&mut self, mut batch: Batch, lanes: &[usize]) -> Result<()> {
        let position = self.outlet.lanes()[lanes[0]].position.unwrap_or_default();
        batch.place(position.0.saturating_sub(1), self.next_ordinal);
        self.next_ordinal += batch.len() as u64;
        let batch = Arc::new(batch);
        for &lane in lanes {
            self.outlet.deliver(lane, Arc::clone(&batch)).await?;
        }
        Ok(())
    }

    fn finish_if_whole(&mut self, index: usize) {
        if !self.tallies[index].is_planned || self.tallies[index].open_chunks > 0 {
            return;
        }
        if !self.readings[index].resumable {
            let whole = Spans::whole(Some(self.cut));
            self.set_loose(index, 0);
            self.update(index, |entry| {
                entry.spans = whole.clone();
                entry.finish();
            });
        }
        self.report(index, |table| table.done = true);
    }

    /// No more rows follow, so what was announced can give way to what is known.
    fn settle(&mut self) {
        for index in 0..self.exposed_readings {
            if self.tallies[index].loose == 0 {
                self.update(index, |entry| entry.exposed = false);
            }
        }
    }

    fn set_loose(&mut self, index: usize, loose: usize) {
        self.loose = self.loose + loose - std::mem::replace(&mut self.tallies[index].loose, loose);
    }

    fn entry(&mut self, reading: &Reading, lane: usize) -> Option<&mut TableProgress> {
        self.outlet.lanes()[lane].table_mut(reading.table.name())
    }

    fn update(&mut self, index: usize, change: impl Fn(&mut TableProgress)) {
        let reading = &self.readings[index];
        for &lane in &reading.lanes {
            self.entry(reading, lane).into_iter().for_each(&change);
        }
    }

    fn report(&self, index: usize, change: impl FnOnce(&mut TableReport)) {
        let place = self.tallies[index].report;
        self.control
            .activity
            .update(|report| place.and_then(|place| report.tables.get_mut(place)).map(change));
    }
}
