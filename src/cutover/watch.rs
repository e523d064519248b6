//! Waits for a job to catch up, and runs it meanwhile unless another process does.

use std::time::{Duration, SystemTime};

use tokio::task::JoinSet;

use crate::job::{DatabaseSource, Job, Lane, StartupMode};
use crate::model::{Error, Lsn, Result, SinkProgress};
use crate::pipeline::{Handle, Pipeline, SinkState, StateDirectory};
use crate::server::Connection;
use crate::source::Phase;
use crate::source::database::aim;

const POLL: Duration = Duration::from_millis(50);
/// The application is down, so the job's own interval may be far too long.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);

pub struct Watch<'a> {
    lane: &'a Lane,
    source: &'a DatabaseSource,
    job: Job,
    state: StateDirectory,
    /// The job in this process, once it has been started.
    handle: Option<Handle>,
    run: JoinSet<Result<()>>,
}

impl<'a> Watch<'a> {
    pub fn new(lane: &'a Lane, source: &'a DatabaseSource, mut job: Job) -> Self {
        for lane in &mut job.lanes {
            lane.env.checkpoint_interval = lane.env.checkpoint_interval.min(CHECKPOINT_INTERVAL);
        }
        Self { lane, source, job, state: StateDirectory::of(lane), handle: None, run: JoinSet::new() }
    }

    /// Returns once the sinks have all that is committed now, with how many changes the job has read in its run.
    pub async fn catch_up(&mut self, connection: &mut Connection) -> Result<u64> {
        if self.source.startup == StartupMode::SnapshotOnly {
            // With no stream, only the comparison can tell of a write.
            return Pipeline::new(self.job.clone()).run().await.map(|()| 0);
        }
        let mut end = None;
        loop {
            if let Some(ended) = self.run.try_join_next() {
                self.handle = None;
                ended.map_err(Error::fatal)??;
                return Err(Error::fatal("the job has ended, since its output was closed"));
            } else if self.handle.is_none() && !self.state.is_locked() {
                let pipeline = Pipeline::new(self.job.clone()).until_caught_up(false);
                self.handle = Some(pipeline.handle());
                self.run.spawn(pipeline.run());
            }
            let report = self.handle.as_ref().map(Handle::report).or_else(|| self.state.report());
            match report.map(|report| report.phase) {
                Some(Phase::Standby) => {
                    return Err(Error::fatal(
                        "another instance has the slot. Run the cutover where that one runs",
                    ));
                }
                // Some plugins get to the end only through a mark, which must be in their slot.
                Some(Phase::Streaming) if end.is_none() => end = Some(aim(connection, self.source).await?),
                Some(Phase::Streaming) if self.position() >= end => {
                    if let Some(changes) = self.changes().await {
                        return Ok(changes);
                    }
                }
                _ => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// How far every sink has whole tables.
    fn position(&self) -> Option<Lsn> {
        let settled = |sink| SinkState::read(self.lane, sink).progress(None)?.settled_position();
        self.lane.sinks.iter().map(settled).min().flatten()
    }

    /// `None` if the other process ends before it tells.
    async fn changes(&self) -> Option<u64> {
        if let Some(handle) = &self.handle {
            return Some(handle.report().changes);
        }
        let asked = SystemTime::now();
        while self.state.reported().is_none_or(|reported| reported <= asked) {
            tokio::time::sleep(POLL).await;
            self.state.is_locked().then_some(())?;
        }
        self.state.report().map(|report| report.changes)
    }

    /// Stops the job, if it runs in this process.
    pub async fn end(mut self) -> Result<()> {
        self.handle.iter().for_each(Handle::stop);
        self.run.join_next().await.map_or(Ok(()), |ended| ended.map_err(Error::fatal)?)
    }
}
