//! Watches a source's calls to its sinks, to tell when they hold the job up, and when they have recovered.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::outlet::Sinks;
use crate::coordinator::Scope;
use crate::model::{Batch, Capabilities, Result, SinkProgress, Table, TableName};
use crate::sink::History;
use crate::source::{Activity, Outlet, Phase, Waiting};

const BLOCKED: &str = "the job is waiting for a sink";
const FAILING: &str = "a sink is failing, and `gauss-cdc status` shows its error";

/// By then, changes that a failed commit did store are not going to come again.
const REPLAY_PATIENCE: Duration = Duration::from_secs(60);

pub struct Watched<'a, P> {
    pub sinks: Sinks<'a, P>,
    activity: Activity,
    /// Lasts from a sink's failure until every sink has got past it, over any number of attempts.
    failing: Option<Waiting>,
    /// Whether any attempt has delivered changes that some sink has yet to commit.
    is_owed: bool,
    /// Whether this attempt has.
    has_delivered: bool,
    opened: Instant,
    /// A sink that has failed is passed over, so that later checkpoints of the attempt prove nothing.
    has_failed: bool,
    has_recovered: bool,
}

impl<'a, P> Watched<'a, P> {
    pub fn new(sinks: Sinks<'a, P>, activity: Activity) -> Self {
        let opened = Instant::now();
        Self {
            sinks,
            activity,
            failing: None,
            is_owed: false,
            has_delivered: false,
            opened,
            has_failed: false,
            has_recovered: false,
        }
    }

    /// Notes who ended an attempt. Returns whether all sinks got on during it: that one of them did
    /// says nothing about another that keeps failing.
    pub fn end_attempt(&mut self, sink_failed: bool) -> bool {
        let earlier = self.failing.take();
        self.failing = sink_failed.then(|| earlier.unwrap_or_else(|| self.activity.wait(FAILING)));
        std::mem::take(&mut self.has_recovered)
    }
}

#[async_trait]
impl<P: SinkProgress> Outlet<P> for Watched<'_, P> {
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<Vec<P>> {
        let _wait = self.activity.wait(BLOCKED);
        let outcome = self.sinks.open(tables).await;
        (self.has_delivered, self.has_failed, self.opened) = (false, false, Instant::now());
        outcome
    }

    async fn resume(&mut self, sink: usize, history: &History) -> Result<Vec<TableName>> {
        let _wait = self.activity.wait(BLOCKED);
        self.sinks.resume(sink, history).await
    }

    async fn peek(&mut self) -> Result<Vec<P>> {
        self.sinks.peek().await
    }

    async fn destinations(&mut self, sink: usize, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        let _wait = self.activity.wait(BLOCKED);
        self.sinks.destinations(sink, tables).await
    }

    async fn holds_rows(&mut self, sink: usize, table: &Arc<Table>) -> Result<bool> {
        let _wait = self.activity.wait(BLOCKED);
        self.sinks.holds_rows(sink, table).await
    }

    fn capabilities(&self, sink: usize) -> Capabilities {
        self.sinks.capabilities(sink)
    }

    async fn throttle(&mut self, batch: &Batch) {
        self.sinks.throttle(batch).await;
    }

    async fn deliver(&mut self, sink: usize, batch: Arc<Batch>) -> Result<()> {
        let _wait = self.activity.wait(BLOCKED);
        (self.is_owed, self.has_delivered) = (true, true);
        self.sinks.deliver(sink, batch).await.inspect_err(|_| self.has_failed = true)
    }

    fn checkpoint_due(&self) -> Instant {
        self.sinks.checkpoint_due()
    }

    fn put_off_checkpoint(&mut self) -> bool {
        self.failing.is_none() && self.sinks.put_off_checkpoint()
    }

    async fn checkpoint(&mut self, scope: Scope, progress: &[P]) -> Result<()> {
        let _wait = self.activity.wait(BLOCKED);
        self.sinks.checkpoint(scope, progress).await.inspect_err(|_| self.has_failed = true)?;
        let is_idle = self.activity.phase() == Phase::Streaming
            && (!self.is_owed || self.opened.elapsed() > REPLAY_PATIENCE);
        if scope == Scope::All && !self.has_failed && (self.has_delivered || is_idle) {
            (self.failing, self.is_owed, self.has_recovered) = (None, false, true);
        }
        Ok(())
    }
}
