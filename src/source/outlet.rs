//! What a source sees of the rest of the job.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Activity;
use crate::coordinator::Scope;
use crate::model::{Batch, BatchBuilder, Capabilities, Lsn, Result, SinkProgress, Table, TableName};
use crate::sink::History;

/// Where a job's changes come from.
#[async_trait]
pub trait Source: Send {
    type Progress: SinkProgress;

    /// Runs until the job is stopped or caught up. After a transient error it is called again.
    async fn attempt(&mut self, outlet: &mut dyn Outlet<Self::Progress>, control: &Control) -> Result<()>;

    /// For each sink that has not failed, all that the last attempt gave it, and no more. Empty if
    /// that attempt did not get as far as its sinks.
    fn progress(&self) -> &[Self::Progress];
}

/// The job's sinks, by number. The source keeps the progress `P` of each in step with what it
/// delivers, and the outlet makes it durable.
#[async_trait]
pub trait Outlet<P>: Send {
    /// Opens the sinks, and returns the progress of each at its last checkpoint. A failed attempt ends
    /// with one of [`Scope::Plain`], so a sink that shows what it was given is not given it again.
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<Vec<P>>;

    /// What the job's state has of its sinks, as far as it can be read. Opens none of them.
    async fn peek(&mut self) -> Result<Vec<P>> {
        Ok(Vec::new())
    }

    /// Tells a sink what its progress covers. Returns the reloads that it needs started over.
    async fn resume(&mut self, sink: usize, history: &History) -> Result<Vec<TableName>>;

    /// See [`Sink::destinations`](crate::Sink::destinations).
    async fn destinations(&mut self, _sink: usize, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        Ok(vec![None; tables.len()])
    }

    /// See [`Sink::holds_rows`](crate::Sink::holds_rows).
    async fn holds_rows(&mut self, _sink: usize, _table: &Arc<Table>) -> Result<bool> {
        Ok(false)
    }

    /// What a sink said it can do when it was last opened.
    fn capabilities(&self, sink: usize) -> Capabilities;

    /// Waits until the job's read limits let this batch through. Called once for each batch read.
    async fn throttle(&mut self, batch: &Batch);

    /// Hands a batch to a sink. One that has failed gets nothing, and no checkpoint, until it is opened again.
    async fn deliver(&mut self, sink: usize, batch: Arc<Batch>) -> Result<()>;

    /// When the next checkpoint is due.
    fn checkpoint_due(&self) -> Instant;

    /// Leaves out the checkpoint that is due, unless a sink has something to commit. Returns whether it did.
    fn put_off_checkpoint(&mut self) -> bool {
        false
    }

    /// Makes the sinks in `scope` durable, and then their progress.
    async fn checkpoint(&mut self, scope: Scope, progress: &[P]) -> Result<()>;

    /// How far the slot may be confirmed, after a checkpoint at `position`. Less than that if
    /// checkpoints become durable later.
    fn confirmable(&self, position: Lsn) -> Option<Lsn> {
        Some(position)
    }
}

/// How a source is steered and watched.
#[derive(Clone, Debug, Default)]
pub struct Control {
    /// Asks for a checkpoint and a clean return.
    pub stop: CancellationToken,
    /// Return once everything that was there at the start is delivered.
    pub until_caught_up: bool,
    /// Return once the first snapshot is over, since the stream runs elsewhere.
    pub until_streaming: bool,
    /// Where the source says what it is doing.
    pub activity: Activity,
    /// Keeps batches small enough for the read limits to pace them evenly.
    pub batch_limit: BatchLimit,
    /// The job's state directory, unless its checkpoints are stored elsewhere.
    pub state_dir: Option<PathBuf>,
}

impl Control {
    /// Where data waits that is too large for memory.
    pub fn spool_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

/// The most that one batch may hold.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimit {
    pub rows: usize,
    pub bytes: usize,
}

impl Default for BatchLimit {
    fn default() -> Self {
        Self { rows: usize::MAX, bytes: usize::MAX }
    }
}

impl BatchLimit {
    pub fn with_rows(self, rows: usize) -> Self {
        Self { rows: self.rows.min(rows), ..self }
    }

    #[inline]
    pub fn is_reached(self, batch: &BatchBuilder) -> bool {
        batch.is_full() || batch.len() >= self.rows || batch.text_size() >= self.bytes
    }
}
