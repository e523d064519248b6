//! Takes the anchors that tie a checkpoint to the server's history.
//!
//! A cut gets one before any of its rows go out, since they may show commits that the stream has yet to
//! bring. On openGauss the stream gets one at a checkpoint: its last commit if the plugin tells where that
//! record starts, and else the newest record. What is streamed after the last anchor is for the
//! [proof](super::stream::Proof).

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::driver::Driver;
use super::standbys::Standbys;
use crate::coordinator::{Anchor, Cut, Event, LastCommit};
use crate::decode::Plugin;
use crate::model::{Error, Lsn, Result};
use crate::server::{Connection, HistoryProbe, catalog, wal_file_start};
use crate::source::Finding;

/// openGauss reads a whole WAL file for each answer. The stream runs this many times as long as one took
/// before it asks again.
const REST: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// How long a checkpoint waits for the standbys to get an anchor.
const STANDBY_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Anchors {
    pub probe: HistoryProbe,
    /// Those that must have a change before the sinks may.
    pub standbys: Option<Standbys>,
}

impl Anchors {
    /// Waits until neither a crash nor a failover to a required standby can undo what the cut contains.
    pub async fn secure(&self, connection: &mut Connection, cut: &Cut) -> Result<Anchor> {
        let end = catalog::secure(connection, cut).await?;
        let anchor = match cut {
            Cut::Csn(_) => self.probe.newest(connection).await?,
            Cut::Empty | Cut::Lsn(_) | Cut::Xids { .. } => Anchor { position: end, crc: None },
        };
        if let Some(standbys) = &self.standbys {
            standbys.outlast(connection, anchor.reach()).await?;
        }
        Ok(anchor)
    }
}

/// Keeps the checkpoints of one stream tied to the history that it comes from.
pub struct StreamAnchors {
    /// The sinks' anchors cover the commits up to here.
    covered: Option<Lsn>,
    timeline: u32,
    rests_until: Instant,
}

impl StreamAnchors {
    pub fn new(driver: &Driver<'_>) -> Self {
        let sinks = driver.coordinator.progress();
        Self {
            covered: sinks.iter().map(|sink| Some(sink.anchor?.position)).min().flatten(),
            timeline: sinks.iter().find_map(|sink| sink.owner.as_ref()).map_or(0, |owner| owner.timeline),
            rests_until: Instant::now(),
        }
    }

    /// Has the next renewal made however soon it comes.
    pub fn hurry(&mut self) {
        self.rests_until = Instant::now();
    }

    /// Call before a checkpoint at `position`, whose `last` transaction with changes is given.
    pub async fn renew(
        &mut self,
        driver: &mut Driver<'_>,
        position: Lsn,
        last: Option<LastCommit>,
    ) -> Result<()> {
        let started = Instant::now();
        if started < self.rests_until {
            return Ok(());
        }
        let news = match driver.connection.dialect().has_timelines() {
            true => self.new_timeline(driver).await,
            false => self.new_anchor(driver, position, last).await,
        };
        match news {
            Ok(None) => Ok(()),
            Ok(Some(Event::TimelineBegan(timeline))) => {
                driver.handle(Event::TimelineBegan(timeline)).await?;
                Err(Error::transient(format!("the server has gone on to timeline {timeline}")))
            }
            Ok(Some(event)) => {
                self.rests_until = Instant::now() + (started.elapsed() * REST).min(LONGEST_REST);
                driver.handle(event).await.map(drop)
            }
            // An outage ends the stream. Anything else need not, since the proof covers what is streamed.
            Err(error) => {
                driver.connection.execute("SELECT 1").await.map_err(|_| Error::transient(&error))?;
                self.rests_until = Instant::now() + LONGEST_REST;
                driver.memory.heed(&[Finding::warning(error.context("cannot record the server's history"))])
            }
        }
    }

    /// A stream from a standby goes on when that is promoted, or follows one that was.
    async fn new_timeline(&self, driver: &mut Driver<'_>) -> Result<Option<Event>> {
        if !driver.connection.is_standby() {
            return Ok(None);
        }
        let timeline = driver.anchors.probe.timeline(&mut driver.connection).await?;
        Ok((timeline != self.timeline).then_some(Event::TimelineBegan(timeline)))
    }

    /// An idle job keeps its anchor for as long as the slot keeps that record. A newer one would prove
    /// no more, and a standby might lack it.
    async fn new_anchor(
        &mut self,
        driver: &mut Driver<'_>,
        position: Lsn,
        last: Option<LastCommit>,
    ) -> Result<Option<Event>> {
        let Driver { source, connection, anchors, .. } = driver;
        let commit = last.map(|last| last.position).filter(|&commit| commit >= wal_file_start(position));
        let needed = commit.unwrap_or(wal_file_start(position));
        if self.covered >= Some(needed) {
            return Ok(None);
        }
        let exact = match commit.filter(|_| source.plugin == Plugin::Pgoutput) {
            Some(commit) => anchors.probe.record(connection, commit).await?,
            None => None,
        };
        let anchor = match exact {
            Some(anchor) => anchor,
            None => anchors.probe.newest(connection).await?,
        };
        if let Some(standbys) = &anchors.standbys
            && !matches!(timeout(STANDBY_PATIENCE, standbys.wait_for(anchor.reach())).await, Ok(Ok(())))
        {
            self.rests_until = Instant::now() + STANDBY_PATIENCE * REST;
            return Ok(None);
        }
        self.covered = Some(needed.max(anchor.position));
        Ok(Some(Event::Anchored { anchor, precedes_rows: false }))
    }
}
