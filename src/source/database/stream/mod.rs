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
mod mapping;
mod proof;
mod read_back;
mod router;
mod spool;
mod transaction;

use std::time::Duration;

pub use dispatcher::Dispatcher;
pub use feed::Feed;
use feed::Item;
pub use proof::Proof;
use tokio::time::{Instant, sleep, sleep_until, timeout};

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

pub struct Follower<'a, 'b> {
    feed: Feed,
    to: Dispatcher<'a, 'b>,
    turn_ends: Instant,
}

impl<'a, 'b> Follower<'a, 'b> {
    pub fn new(feed: Feed, to: Dispatcher<'a, 'b>) -> Self {
        Self { feed, to, turn_ends: Instant::now() }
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
            if self.is_checkpoint_due() {
                self.checkpoint().await?;
                self.feed.request_keepalive();
            } else if self.to.driver.coordinator.wants_review() {
                self.to.handle(Event::ReviewDue).await?;
            }
            if self.is_finished() {
                return Ok(());
            }
            if is_drained {
                self.wait().await?;
            }
        }
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.to.handle(Event::CheckpointDue).await?;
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
            return timeout(LULL, self.feed.fill()).await.unwrap_or_else(|_| {
                self.turn_ends = Instant::now();
                Ok(())
            });
        }
        let Driver { control, coordinator, outlet, .. } = &*to.driver;
        let awaits_horizon = coordinator.awaits_stream() || to.proof.start().is_some();
        tokio::select! {
            biased;
            filled = self.feed.fill() => return filled,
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
        while let Some(item) = self.feed.next_buffered()? {
            let to = &mut self.to;
            if !std::mem::replace(&mut is_alive, true) {
                to.driver.control.activity.touch();
            }
            match item {
                Item::Event(decode::Event::Row(change)) => to.row(&change).await?,
                Item::Event(decode::Event::Begin(commit)) => to.begin(commit).await?,
                Item::Event(decode::Event::Commit { end }) => {
                    let horizon = to.driver.coordinator.horizon();
                    let reaches_horizon = to.position < horizon && end >= horizon;
                    to.commit(end).await?;
                    if wants_pause || reaches_horizon {
                        return Ok(false);
                    }
                }
                Item::Event(decode::Event::Truncate(relations)) => to.truncate(&relations).await?,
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
        Ok(true)
    }
}
