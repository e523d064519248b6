//! Follows the slot.
//!
//! ```text
//!   feed ─ events ─► dispatcher: router, transaction builder ─ batches ─► coordinator ─► sinks ─► confirm
//!                        └─ re-reads, surveys
//! ```
//!
//! Changes are decoded once, into batches that every sink shares unless it has some of them already.
//! A batch goes out when it is full or the socket is empty. Everything else happens between two
//! transactions: rows of a table that is read again, news of the catalog, and checkpoints.

mod column_ids;
mod dispatcher;
mod feed;
mod gate;
mod mapping;
mod proof;
mod read_back;
mod rest;
mod router;
mod spool;
mod transaction;

use std::time::Duration;

pub use dispatcher::Dispatcher;
pub use feed::Feed;
use feed::Item;
use gate::Gate;
pub use proof::Proof;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::anchors::StreamAnchors;
use super::driver::Driver;
use crate::coordinator::Event;
use crate::decode;
use crate::fail_point;
use crate::model::Result;
use crate::source::Phase;

/// How often to ask a silent server how far it has got, while waiting for the horizon.
const HORIZON_POLL: Duration = Duration::from_millis(20);
/// While both have work, the stream and the re-reads take turns of about this length.
const TURN: Duration = Duration::from_millis(25);
/// The stream's turn ends early once it has been silent for this long.
const LULL: Duration = Duration::from_millis(2);
/// How long a job that is ending waits for the anchor of its last checkpoint.
const LAST_ANCHOR: Duration = Duration::from_secs(3);

pub struct Follower<'a, 'b> {
    feed: Feed,
    to: Dispatcher<'a, 'b>,
    /// `None` unless the job requires standbys.
    gate: Option<Gate>,
    anchors: StreamAnchors,
    turn_ends: Instant,
}

impl<'a, 'b> Follower<'a, 'b> {
    pub fn new(feed: Feed, to: Dispatcher<'a, 'b>) -> Self {
        let (gate, anchors) =
            (to.driver.anchors.standbys.clone().map(Gate::new), StreamAnchors::new(to.driver));
        Self { feed, to, gate, anchors, turn_ends: Instant::now() }
    }

    /// `started` is an [`Event::StreamStarted`].
    pub async fn run(mut self, started: Event) -> Result<()> {
        let outcome = self.follow(started).await;
        let to = &mut self.to;
        // Even after an error, the changes before it are good.
        let flushed = if to.is_torn { Ok(()) } else { to.flush().await };
        to.driver.memory.gauges.note_end_of_stream();
        let halted = to.driver.handle(Event::Halted).await.map(drop);
        let is_whole = !to.is_torn && !to.transaction.has_open_changes();
        match outcome.and(flushed).and(halted) {
            Ok(()) => {
                self.checkpoint().await?;
                self.feed.close().await;
                Ok(())
            }
            Err(error) => {
                if is_whole
                    && let Err(further) = to.driver.handle(Event::CheckpointDue).await
                    && further.to_string() != error.to_string()
                {
                    tracing::warn!("cannot checkpoint: {further}");
                }
                Err(error)
            }
        }
    }

    /// Returns between two transactions.
    async fn follow(&mut self, started: Event) -> Result<()> {
        self.to.handle(started).await?;
        self.to.driver.control.activity.enter(Phase::Streaming);
        self.to.publish();
        self.feed.request_keepalive();
        loop {
            self.confirm();
            let is_drained = self.drain().await?;
            self.to.flush().await?;
            if self.to.transaction.is_open() {
                self.feed.fill().await?;
                continue;
            }
            if let Some(ended) = self.to.publishing.try_join_next() {
                self.to.note_published(ended)?;
            }
            if let Some(news) = self.to.monitor.take_news() {
                self.to.admit(news).await?;
            }
            if Instant::now() >= self.turn_ends {
                self.serve_rereads().await?;
            }
            if let Some(gate) = &mut self.gate {
                gate.check(&mut self.to.driver.connection).await?;
            }
            if self.is_checkpoint_due() {
                if !(self.may_rest() && self.to.driver.outlet.put_off_checkpoint()) {
                    self.renew_anchor().await?;
                    self.checkpoint().await?;
                }
                self.feed.request_keepalive();
            } else if self.to.driver.coordinator.wants_review() {
                self.to.handle(Event::ReviewDue).await?;
            }
            if self.is_finished() {
                self.anchors.hurry();
                // An outage is no reason to fail now.
                _ = timeout(LAST_ANCHOR, self.renew_anchor()).await;
                return Ok(());
            }
            if is_drained {
                self.wait().await?;
            }
        }
    }

    /// Only a history that is proved may be anchored.
    async fn renew_anchor(&mut self) -> Result<()> {
        let to = &mut self.to;
        match to.proof.start() {
            None => self.anchors.renew(to.driver, to.position, to.proof.last).await,
            Some(_) => Ok(()),
        }
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.to.handle(Event::CheckpointDue).await?;
        self.to.rest.begin(self.to.position);
        self.confirm();
        self.to.driver.ask_for_destinations(false).await
    }

    fn confirm(&mut self) {
        if let Some(position) = self.to.confirmable.take() {
            fail_point::pass("before-confirm");
            self.feed.confirm(position);
            fail_point::pass("after-confirm");
        }
    }

    fn is_checkpoint_due(&self) -> bool {
        Instant::now() >= self.to.driver.outlet.checkpoint_due()
    }

    fn may_rest(&self) -> bool {
        let to = &self.to;
        to.rest.goes_on(to.position) && to.driver.coordinator.is_caught_up() && to.proof.start().is_none()
    }

    fn is_finished(&self) -> bool {
        let Driver { control, coordinator, .. } = &*self.to.driver;
        let is_done =
            coordinator.is_caught_up() && self.to.publishing.is_empty() && self.to.proof.start().is_none();
        control.stop.is_cancelled() || (control.until_caught_up && is_done)
    }

    /// Whether something is waiting for the end of a transaction.
    fn wants_pause(&self) -> bool {
        let has_news = || self.to.rereads.has_news() || self.to.monitor.has_news();
        self.is_finished()
            || self.is_checkpoint_due()
            || self.to.driver.coordinator.wants_review()
            || (Instant::now() >= self.turn_ends && has_news())
    }

    async fn wait(&mut self) -> Result<()> {
        let to = &mut self.to;
        if to.rereads.has_news() {
            return timeout(LULL, more(&mut self.feed, self.gate.as_ref())).await.unwrap_or_else(|_| {
                self.turn_ends = Instant::now();
                Ok(())
            });
        }
        let Driver { control, coordinator, outlet, .. } = &*to.driver;
        let awaits_horizon = coordinator.awaits_stream() || to.proof.start().is_some();
        tokio::select! {
            biased;
            filled = more(&mut self.feed, self.gate.as_ref()) => return filled,
            Some(ended) = to.publishing.join_next() => to.note_published(ended)?,
            () = to.rereads.wait() => {}
            () = to.monitor.wait() => {}
            () = sleep_until(outlet.checkpoint_due()) => {}
            () = sleep(HORIZON_POLL), if awaits_horizon => self.feed.request_keepalive(),
            () = control.stop.cancelled() => {}
        }
        Ok(())
    }

    async fn serve_rereads(&mut self) -> Result<()> {
        let (started, to) = (Instant::now(), &mut self.to);
        while started.elapsed() < TURN
            && let Some(event) = to.rereads.next()?
        {
            match &event {
                Event::Rows { batch, .. } => to.driver.pace_rows(batch).await,
                // The table may be gone.
                Event::ReadFailed(_) => to.monitor.look_again(),
                _ => {}
            }
            to.handle(event).await?;
        }
        self.turn_ends = Instant::now() + TURN;
        Ok(())
    }

    /// Takes in what has arrived. False if it paused after a commit before that was all.
    async fn drain(&mut self) -> Result<bool> {
        let trusts_keepalives = self.to.driver.source.plugin.has_exact_keepalives();
        let (mut wants_pause, mut is_alive) = (self.wants_pause(), false);
        loop {
            let to = &mut self.to;
            let item = match &mut self.gate {
                Some(gate) if !to.transaction.is_open() => gate.next(&mut self.feed)?,
                _ => self.feed.next_buffered()?,
            };
            let Some(item) = item else { return Ok(true) };
            if !std::mem::replace(&mut is_alive, true) {
                to.driver.control.activity.touch();
            }
            match item {
                Item::Event(decode::Event::Row(change)) => to.row(&change).await?,
                Item::Event(decode::Event::Begin(commit)) => to.begin(commit).await?,
                Item::Event(decode::Event::Commit { end }) => {
                    let horizon = to.driver.coordinator.horizon();
                    let reaches_horizon = to.position < horizon && end >= horizon;
                    self.feed.take_notices().into_iter().for_each(|notice| to.note(&notice));
                    to.commit(end).await?;
                    if wants_pause || reaches_horizon {
                        return Ok(false);
                    }
                }
                Item::Event(decode::Event::Truncate(relations)) => to.truncate(&relations).await?,
                Item::Event(decode::Event::Ddl) => to.has_ddl = true,
                Item::Keepalive(end) if trusts_keepalives && !to.transaction.is_open() => {
                    to.reach(end).await?
                }
                Item::Keepalive(_) | Item::Event(decode::Event::Nothing) => {}
            }
            if to.driver.control.batch_limit.is_reached(to.transaction.batch()) {
                to.flush().await?;
                wants_pause = self.wants_pause();
            }
        }
    }
}

/// Waits until there may be another item. Cancel-safe.
async fn more(feed: &mut Feed, gate: Option<&Gate>) -> Result<()> {
    match gate.filter(|gate| gate.is_shut()) {
        Some(gate) => gate.wait().await,
        None => feed.fill().await,
    }
}
