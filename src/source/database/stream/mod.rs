//! Follows the slot.
//!
//! ```text
//!   feed ─ events ─► router ─► transaction builder ─ batches ─► coordinator ─► sinks ─► confirm
//!                                                re-reads, surveys ─┘
//! ```
//!
//! Changes are decoded once, into batches that every sink shares unless it has some of them already.
//! A batch goes out when it is full or the socket is empty. Everything else happens between two
//! transactions: rows of a table that is read again, news of the catalog, and checkpoints.

mod column_ids;
mod feed;
mod mapping;
mod read_back;
mod router;
mod spool;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

pub use feed::Feed;
use feed::Item;
use router::Router;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use transaction::TransactionBuilder;

use super::driver::Driver;
use super::monitor::{Monitor, News};
use super::publishing::Publishing;
use super::reread::Rereads;
use super::slot;
use super::survey::Survey;
use crate::coordinator::{Decision, Event, Owner};
use crate::decode::{self, Relation, RowChange};
use crate::fail_point;
use crate::job::TruncateMode;
use crate::model::{Error, Lsn, Result, TableName};
use crate::server::Connection;
use crate::source::Phase;

/// How often to ask a silent server how far it has got, while waiting for the horizon.
const HORIZON_POLL: Duration = Duration::from_millis(20);
/// While both have work, the stream and the re-reads take turns of about this length.
const TURN: Duration = Duration::from_millis(25);
/// The stream's turn ends early once it has been silent for this long.
const LULL: Duration = Duration::from_millis(2);

pub struct Follower<'a, 'b> {
    driver: &'b mut Driver<'a>,
    feed: Feed,
    survey: Survey,
    owner: Owner,
    monitor: Monitor,
    publishing: JoinSet<Result<()>>,
    rereads: Rereads,
    router: Router<'a>,
    transaction: TransactionBuilder,
    /// The tables to which the open transaction did something that the stream cannot express.
    gaps: Vec<TableName>,
    /// Every commit before this is in the transaction builder, or has been passed on.
    position: Lsn,
    turn_ends: Instant,
    /// A batch was taken and did not reach the coordinator, so `position` must not either.
    is_torn: bool,
}

impl<'a, 'b> Follower<'a, 'b> {
    pub fn new(
        driver: &'b mut Driver<'a>,
        feed: Feed,
        survey: Survey,
        owner: Owner,
        monitor: Monitor,
    ) -> Result<Self> {
        Ok(Self {
            router: Router::new(driver.source, &survey, driver.coordinator.progress())?,
            transaction: TransactionBuilder::new(driver.source.require_full_identity),
            rereads: Rereads::new(driver),
            position: driver.coordinator.start().unwrap_or_default(),
            publishing: JoinSet::new(),
            gaps: Vec::new(),
            turn_ends: Instant::now(),
            is_torn: false,
            driver,
            feed,
            survey,
            owner,
            monitor,
        })
    }

    /// `horizon` is past every cut so far, and all that any sink was given.
    pub async fn run(mut self, horizon: Lsn) -> Result<()> {
        let outcome = self.follow(horizon).await;
        // Even after an error, the changes before it are good.
        let flushed = if self.is_torn { Ok(()) } else { self.flush().await };
        let halted = self.driver.handle(Event::Halted).await.map(drop);
        let is_whole = !self.is_torn && !self.transaction.has_open_changes();
        match outcome.and(flushed).and(halted) {
            Ok(()) => {
                self.handle(Event::CheckpointDue).await?;
                self.feed.close().await;
                Ok(())
            }
            Err(error) => {
                if is_whole && let Err(further) = self.driver.handle(Event::CheckpointDue).await {
                    tracing::warn!("cannot checkpoint: {further}");
                }
                Err(error)
            }
        }
    }

    /// Returns between two transactions.
    async fn follow(&mut self, horizon: Lsn) -> Result<()> {
        self.handle(Event::StreamStarted { horizon }).await?;
        self.driver.control.activity.enter(Phase::Streaming);
        self.publish();
        self.feed.request_keepalive();
        loop {
            let is_drained = self.drain().await?;
            self.flush().await?;
            if self.transaction.is_open() {
                self.feed.fill().await?;
                continue;
            }
            if let Some(ended) = self.publishing.try_join_next() {
                self.note_published(ended)?;
            }
            if let Some(news) = self.monitor.take_news() {
                self.admit(news).await?;
            }
            if Instant::now() >= self.turn_ends {
                self.serve_rereads().await?;
            }
            if self.is_finished() {
                return Ok(());
            }
            if Instant::now() >= self.driver.outlet.checkpoint_due() {
                self.handle(Event::CheckpointDue).await?;
                self.feed.request_keepalive();
            }
            if is_drained {
                self.wait().await?;
            }
        }
    }

    fn is_finished(&self) -> bool {
        let Driver { control, coordinator, .. } = &*self.driver;
        control.stop.is_cancelled()
            || (control.until_caught_up && coordinator.is_caught_up() && self.publishing.is_empty())
    }

    /// Whether something is waiting for the end of a transaction.
    fn wants_pause(&self) -> bool {
        let now = Instant::now();
        self.is_finished()
            || now >= self.driver.outlet.checkpoint_due()
            || (now >= self.turn_ends && (self.rereads.has_news() || self.monitor.has_news()))
    }

    async fn wait(&mut self) -> Result<()> {
        if self.rereads.has_news() {
            return timeout(LULL, self.feed.fill()).await.unwrap_or_else(|_| {
                self.turn_ends = Instant::now();
                Ok(())
            });
        }
        let Driver { control, coordinator, outlet, .. } = &*self.driver;
        let awaits_horizon =
            coordinator.awaits_stream() || (control.until_caught_up && self.position < coordinator.horizon());
        tokio::select! {
            biased;
            filled = self.feed.fill() => return filled,
            Some(ended) = self.publishing.join_next() => self.note_published(ended)?,
            () = self.rereads.wait() => {}
            () = self.monitor.wait() => {}
            () = sleep_until(outlet.checkpoint_due()) => {}
            () = sleep(HORIZON_POLL), if awaits_horizon => self.feed.request_keepalive(),
            () = control.stop.cancelled() => {}
        }
        Ok(())
    }

    async fn handle(&mut self, event: Event) -> Result<()> {
        let decisions = self.driver.handle(event).await?;
        self.carry_out(decisions)
    }

    fn carry_out(&mut self, decisions: Vec<Decision>) -> Result<()> {
        for decision in decisions {
            if let Decision::Confirm(position) = decision {
                fail_point::pass("before-confirm");
                self.feed.confirm(position);
                fail_point::pass("after-confirm");
            } else {
                self.rereads.carry_out(decision, &self.survey)?;
            }
        }
        Ok(())
    }

    async fn serve_rereads(&mut self) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < TURN
            && let Some(event) = self.rereads.next()?
        {
            match &event {
                Event::Rows { batch, .. } => self.driver.pace_rows(batch).await,
                // The table may be gone.
                Event::ReadFailed(_) => self.monitor.look_again(),
                _ => {}
            }
            self.handle(event).await?;
        }
        self.turn_ends = Instant::now() + TURN;
        Ok(())
    }

    async fn admit(&mut self, News { survey, findings }: News) -> Result<()> {
        self.driver.memory.heed(&findings)?;
        if let Some(name) = self.survey.publication_name.as_ref().filter(|_| survey.publication.is_none()) {
            return Err(Error::transient(format!("publication {name} was dropped")));
        }
        let horizon = slot::horizon(&mut self.driver.connection, self.driver.source).await?;
        self.survey = survey;
        let decisions = self.driver.admit(&self.survey, &self.owner, Some(horizon)).await?;
        self.router = Router::new(self.driver.source, &self.survey, self.driver.coordinator.progress())?;
        self.publish();
        self.carry_out(decisions)
    }

    /// Has the publication brought in line with the survey, unless that is under way.
    fn publish(&mut self) {
        let plan = Publishing::plan(self.driver.source, &self.survey, self.driver.coordinator.progress());
        if let Some(plan) = plan.filter(|_| self.publishing.is_empty()) {
            let endpoint = self.driver.connection.endpoint().clone();
            self.publishing
                .spawn(async move { plan.run(&mut Connection::open(&endpoint).await?).await.map(drop) });
        }
    }

    fn note_published(&self, ended: Result<Result<()>, JoinError>) -> Result<()> {
        if !self.survey.tables.iter().all(|table| self.survey.is_published(table)) {
            self.monitor.look_again();
        }
        ended.map_err(Error::fatal)?
    }

    /// Takes in what has arrived. False if it paused after a commit before that was all.
    async fn drain(&mut self) -> Result<bool> {
        let trusts_keepalives = self.driver.source.plugin.has_exact_keepalives();
        let (mut wants_pause, mut is_alive) = (self.wants_pause(), false);
        while let Some(item) = self.feed.next_buffered()? {
            if !std::mem::replace(&mut is_alive, true) {
                self.driver.control.activity.touch();
            }
            match item {
                Item::Event(decode::Event::Row(change)) => {
                    row(self.driver, &mut self.router, &mut self.transaction, &self.gaps, &change).await?;
                }
                Item::Event(decode::Event::Begin(commit)) => self.transaction.begin(commit)?,
                Item::Event(decode::Event::Commit { end }) => {
                    self.transaction.commit()?;
                    if !self.gaps.is_empty() {
                        self.report_gaps().await?;
                    }
                    let horizon = self.driver.coordinator.horizon();
                    let reaches_horizon = self.position < horizon && end >= horizon;
                    self.position = self.position.max(end);
                    if wants_pause || reaches_horizon {
                        return Ok(false);
                    }
                }
                Item::Event(decode::Event::Truncate(relations)) => self.truncate(&relations).await?,
                Item::Keepalive(end) if trusts_keepalives && !self.transaction.is_open() => {
                    self.position = self.position.max(end);
                }
                Item::Keepalive(_) | Item::Event(decode::Event::Nothing) => {}
            }
            if self.driver.control.batch_limit.is_reached(self.transaction.batch()) {
                self.flush().await?;
                wants_pause = self.wants_pause();
            }
        }
        Ok(true)
    }

    async fn truncate(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        for relation in relations {
            let ordinal = self.transaction.count()?;
            let Driver { source, connection, coordinator, .. } = &mut *self.driver;
            let is_wanted = |name: &TableName| {
                coordinator.wants(name, self.transaction.origin()) && !self.gaps.contains(name)
            };
            let Some(table) = self
                .router
                .learn(connection, relation, is_wanted)
                .await?
                .map(|route| Arc::clone(&route.table))
            else {
                continue;
            };
            let name = table.name();
            match source.truncates {
                _ if self.transaction.has_just_truncated(name) => {}
                TruncateMode::Include if self.router.empties(name, relations) => {
                    self.transaction.truncate(&table, ordinal)
                }
                TruncateMode::Include => self.gaps.push(name.clone()),
                TruncateMode::Skip => {
                    tracing::warn!(
                        "{name} was truncated; as truncate.handling.mode is skip, the sinks keep its rows"
                    )
                }
                TruncateMode::Fail => {
                    return Err(Error::fatal(format!(
                        "{name} was truncated at {}, and truncate.handling.mode is fail. Set it to include or skip to go on",
                        Lsn(self.transaction.origin().commit),
                    )));
                }
            }
        }
        Ok(())
    }

    async fn report_gaps(&mut self) -> Result<()> {
        self.flush().await?;
        for table in std::mem::take(&mut self.gaps) {
            self.handle(Event::Gap { table, transaction: self.transaction.origin().into() }).await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        self.is_torn = true;
        let batch = self.transaction.take()?.map(Arc::new);
        if let Some((batch, last)) =
            batch.as_ref().and_then(|batch| Some((batch, batch.changes().next_back()?)))
        {
            self.driver.outlet.throttle(batch).await;
            self.monitor.note_delivery(last.origin().time);
        }
        self.handle(Event::Changes { batch, position: self.position }).await?;
        self.monitor.note_position(self.position);
        self.is_torn = false;
        Ok(())
    }
}

/// A change that no sink needs is not even looked at, so `resnapshot` gets past one that cannot be read.
#[inline]
async fn row(
    driver: &mut Driver<'_>,
    router: &mut Router<'_>,
    transaction: &mut TransactionBuilder,
    gaps: &[TableName],
    change: &RowChange<'_>,
) -> Result<()> {
    let (ordinal, Driver { connection, coordinator, .. }) = (transaction.count()?, driver);
    let is_wanted = |name: &TableName| coordinator.wants(name, transaction.origin()) && !gaps.contains(name);
    let route = match router.known(change.relation) {
        Some(route) => route.filter(|route| is_wanted(route.table.name())),
        None => router.learn(connection, change.relation, is_wanted).await?,
    };
    match route {
        Some(route) => transaction.row(connection, route, change, ordinal).await,
        None => Ok(()),
    }
}
