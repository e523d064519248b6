//! Follows the slot.
//!
//! ```text
//!   feed ─ events ─► router ─► transcript ─ batches ─► sieve ─► lanes ─► checkpoint ─► confirm
//! ```
//!
//! Changes are decoded once, into batches that every lane shares unless it has some of them already.
//! A batch goes out when it is full or the socket is empty. Checkpoints fall between transactions,
//! and the slot is confirmed only after one, and only as far as the lane that is furthest behind.

mod column_ids;
mod feed;
mod mapping;
mod read_back;
mod router;
mod sieve;
mod spool;
mod transcript;

use std::sync::Arc;
use std::time::Duration;

pub use feed::Feed;
use feed::Item;
use router::Router;
use tokio::time::{Instant, sleep_until};
use transcript::Transcript;

use super::Progress;
use super::capture::Captured;
use super::lookout::Lookout;
use super::round::Ending;
use super::survey::Survey;
use crate::decode::{Event, Relation};
use crate::fail_point;
use crate::job::{DatabaseSource, TruncateMode};
use crate::model::{Error, Lsn, Result};
use crate::server::Connection;
use crate::source::{Control, Outlet, Phase, Scope};

/// How often to ask a silent server how far it has got, while waiting for the horizon.
const HORIZON_POLL: Duration = Duration::from_millis(20);

/// Where the WAL ended at some moment of this round: past every cut, and all that any sink was given.
#[derive(Clone, Copy)]
pub struct Horizon {
    pub position: Lsn,
    /// How the round ends there, if it does.
    pub ending: Option<Ending>,
}

pub struct Follower<'a> {
    source: &'a DatabaseSource,
    control: &'a Control,
    connection: &'a mut Connection,
    outlet: &'a mut dyn Outlet<Progress>,
    lookout: &'a Lookout,
    tables: &'a [Arc<Captured>],
    router: Router<'a>,
    transcript: Transcript,
    /// Every commit before this is in the transcript, or has been delivered.
    position: Lsn,
    /// A batch has not reached every lane, so no lane may advance.
    is_torn: bool,
    /// A table must be read again.
    has_unread: bool,
}

impl<'a> Follower<'a> {
    pub fn new(
        source: &'a DatabaseSource,
        control: &'a Control,
        connection: &'a mut Connection,
        outlet: &'a mut dyn Outlet<Progress>,
        survey: &'a Survey,
        lookout: &'a Lookout,
        position: Lsn,
    ) -> Result<Self> {
        let router = Router::new(source, survey, outlet.lanes())?;
        let transcript = Transcript::new(source.require_full_identity);
        let tables = &survey.tables;
        Ok(Self {
            source,
            control,
            connection,
            outlet,
            lookout,
            tables,
            router,
            transcript,
            position,
            is_torn: false,
            has_unread: false,
        })
    }

    pub async fn run(mut self, mut feed: Feed, horizon: Horizon) -> Result<Ending> {
        let mut overran = Vec::new();
        for lane in 0..self.outlet.lanes().len() {
            let is_plain = !self.outlet.capabilities(lane).transactional;
            overran.push(std::mem::replace(&mut self.outlet.lanes()[lane].overrun, is_plain));
        }
        let outcome = self.follow(&mut feed, horizon).await;
        // Even after an error, the changes before it are good.
        let flushed = if self.is_torn { Ok(()) } else { self.flush().await };
        if !self.is_torn {
            for (lane, overran) in self.outlet.lanes().iter_mut().zip(overran) {
                lane.overrun = overran && self.position < horizon.position;
            }
        }
        let is_whole = !self.is_torn && !self.transcript.has_open_changes();
        match outcome.and_then(|ending| flushed.map(|()| ending)) {
            Ok(ending) => {
                self.checkpoint(&mut feed, horizon).await?;
                feed.close().await;
                Ok(ending)
            }
            Err(error) => {
                if is_whole && let Err(further) = self.outlet.checkpoint(Scope::All).await {
                    tracing::warn!("cannot checkpoint: {further}");
                }
                Err(error)
            }
        }
    }

    /// Returns between two transactions.
    async fn follow(&mut self, feed: &mut Feed, horizon: Horizon) -> Result<Ending> {
        self.checkpoint(feed, horizon).await?;
        self.control.activity.enter(Phase::Streaming);
        feed.request_keepalive();
        loop {
            let wants_pause =
                self.ending(horizon).is_some() || Instant::now() >= self.outlet.checkpoint_due();
            let is_drained = self.drain(feed, wants_pause, horizon).await?;
            self.flush().await?;
            if self.transcript.is_in_transaction() {
                feed.fill().await?;
                continue;
            }
            if let Some(ending) = self.ending(horizon) {
                return Ok(ending);
            }
            if Instant::now() >= self.outlet.checkpoint_due() {
                self.checkpoint(feed, horizon).await?;
                feed.request_keepalive();
            }
            if is_drained {
                self.wait(feed, horizon).await?;
            }
        }
    }

    fn ending(&self, horizon: Horizon) -> Option<Ending> {
        if self.control.stop.is_cancelled() {
            Some(Ending::Finished)
        } else if self.has_unread || self.lookout.news.is_cancelled() {
            Some(Ending::Again)
        } else {
            horizon.ending.filter(|_| self.position >= horizon.position)
        }
    }

    async fn wait(&mut self, feed: &mut Feed, horizon: Horizon) -> Result<()> {
        tokio::select! {
            biased;
            filled = feed.fill() => return filled,
            () = sleep_until(self.outlet.checkpoint_due()) => {}
            () = sleep_until(Instant::now() + HORIZON_POLL), if horizon.ending.is_some() => feed.request_keepalive(),
            () = self.control.stop.cancelled() => {}
            () = self.lookout.news.cancelled() => {}
        }
        Ok(())
    }

    /// Takes in what has arrived. False if it paused after a commit before that was all.
    async fn drain(&mut self, feed: &mut Feed, mut wants_pause: bool, horizon: Horizon) -> Result<bool> {
        let trusts_keepalives = self.source.plugin.has_exact_keepalives();
        let mut is_alive = false;
        while let Some(item) = feed.next_buffered()? {
            if !std::mem::replace(&mut is_alive, true) {
                self.control.activity.touch();
            }
            match item {
                Item::Event(Event::Row(change)) => {
                    let ordinal = self.transcript.count()?;
                    let route = match self.router.known(change.relation) {
                        Some(route) => route,
                        None => self.router.learn(self.connection, change.relation).await?,
                    };
                    if let Some(route) = route.filter(|route| route.is_owed(self.transcript.origin())) {
                        self.transcript.row(self.connection, route, &change, ordinal).await?;
                    }
                }
                Item::Event(Event::Begin(commit)) => self.transcript.begin(commit)?,
                Item::Event(Event::Commit { end }) => {
                    self.transcript.commit()?;
                    self.position = self.position.max(end);
                    if wants_pause || (horizon.ending.is_some() && end >= horizon.position) {
                        return Ok(false);
                    }
                }
                Item::Event(Event::Truncate(relations)) => self.truncate(&relations).await?,
                Item::Keepalive(end) if trusts_keepalives && !self.transcript.is_in_transaction() => {
                    self.position = self.position.max(end);
                }
                Item::Keepalive(_) | Item::Event(Event::Nothing) => {}
            }
            if self.control.batch_limit.is_reached(self.transcript.batch()) {
                self.flush().await?;
                wants_pause =
                    self.ending(horizon).is_some() || Instant::now() >= self.outlet.checkpoint_due();
            }
        }
        Ok(true)
    }

    async fn truncate(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        for relation in relations {
            let ordinal = self.transcript.count()?;
            let route = self.router.learn(self.connection, relation).await?;
            let Some(route) = route.filter(|route| route.is_owed(self.transcript.origin())).cloned() else {
                continue;
            };
            let name = route.table.name();
            if self.transcript.has_just_truncated(name) {
                continue;
            }
            match self.source.truncates {
                TruncateMode::Include if self.router.empties(name, relations) => {
                    self.transcript.truncate(&route.table, ordinal)
                }
                TruncateMode::Include => {
                    self.flush().await?;
                    if sieve::start_over(self.outlet.lanes(), name, self.transcript.origin(), ordinal) {
                        tracing::warn!(
                            "partition {} was truncated, so {name} is read again, behind a truncate",
                            relation.name
                        );
                        self.has_unread = true;
                    }
                }
                TruncateMode::Skip => tracing::warn!(
                    "{name} was truncated; as truncate.handling.mode is skip, the sinks keep its rows"
                ),
                TruncateMode::Fail => {
                    return Err(Error::fatal(format!(
                        "{name} was truncated at {}, and truncate.handling.mode is fail. Set it to include or skip to go on",
                        Lsn(self.transcript.origin().commit),
                    )));
                }
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.is_torn = true;
        let batch = self.transcript.take()?.map(Arc::new);
        let last = batch.as_ref().and_then(|batch| batch.changes().next_back());
        if let Some((batch, last)) = batch.as_ref().zip(last) {
            self.outlet.throttle(batch).await;
            self.lookout.note_delivery(last.origin().time);
        }
        for lane in 0..self.outlet.lanes().len() {
            if let Some(batch) = &batch
                && let Some(owed) =
                    sieve::sift(self.connection, &mut self.outlet.lanes()[lane], batch).await?
            {
                self.outlet.deliver(lane, owed).await?;
            }
            self.outlet.lanes()[lane].advance(self.position, last.map(|change| change.position()));
        }
        self.lookout.note_position(self.position);
        self.is_torn = false;
        Ok(())
    }

    async fn checkpoint(&mut self, feed: &mut Feed, horizon: Horizon) -> Result<()> {
        for lane in self.outlet.lanes() {
            lane.forget_passed_cuts();
            if self.position >= horizon.position {
                lane.forget_dropped_partitions(self.tables);
            }
        }
        self.outlet.checkpoint(Scope::All).await?;
        fail_point::pass("before-confirm");
        feed.confirm(self.outlet.lanes().iter().filter_map(|lane| lane.position).min().unwrap_or_default());
        fail_point::pass("after-confirm");
        Ok(())
    }
}
