//! What a source sees of the rest of the job.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Activity;
use crate::model::{Batch, BatchBuilder, Result, Table, TableName};
use crate::sink::{Capabilities, History};

/// Where a job's changes come from.
#[async_trait]
pub trait Source: Send {
    /// How far one sink has got. Checkpoints store it as JSON.
    type Progress: Clone + Default + PartialEq + Send + Sync + Serialize + DeserializeOwned;

    /// Runs until the job is stopped or caught up. After a transient error it is called again.
    ///
    /// Whenever it returns, each lane's progress covers all that the lane was given, and no more.
    async fn attempt(&mut self, outlet: &mut dyn Outlet<Self::Progress>, control: &Control) -> Result<()>;
}

/// The job's sinks, as numbered lanes. Each has its own progress `P`, which the source keeps in
/// step with what it delivers and the outlet makes durable.
#[async_trait]
pub trait Outlet<P>: Send {
    /// Opens the sinks, and takes every lane back to its last checkpoint. A failed attempt ends with
    /// one of [`Scope::Plain`], so a sink that shows what it was given is not given it again.
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<()>;

    /// Tells a sink what its progress covers. Returns the reloads that it needs started over.
    async fn resume(&mut self, sink: usize, history: &History) -> Result<Vec<TableName>>;

    /// The progress of every lane.
    fn lanes(&mut self) -> &mut [P];

    /// What a sink said it can do when it was last opened.
    fn capabilities(&self, sink: usize) -> Capabilities;

    /// Waits until the job's read limits let this batch through. Called once for each batch read.
    async fn throttle(&mut self, batch: &Batch);

    /// Hands a batch to one lane's sink.
    async fn deliver(&mut self, lane: usize, batch: Arc<Batch>) -> Result<()>;

    /// When the next checkpoint is due.
    fn checkpoint_due(&self) -> Instant;

    /// Makes the sinks in `scope` durable, and then their progress.
    async fn checkpoint(&mut self, scope: Scope) -> Result<()>;
}

/// The lanes that a checkpoint covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every lane: their progress describes exactly what was delivered.
    All,
    /// Only lanes that are not transactional, whose sinks show what they were given anyway.
    Plain,
}

/// How a source is steered and watched.
#[derive(Clone, Debug, Default)]
pub struct Control {
    /// Asks for a checkpoint and a clean return.
    pub stop: CancellationToken,
    /// Return once everything that was there at the start is delivered.
    pub until_caught_up: bool,
    /// Where the source says what it is doing.
    pub activity: Activity,
    /// Keeps batches small enough for the read limits to pace them evenly.
    pub batch_limit: BatchLimit,
    /// The job's state directory, unless its checkpoints are stored elsewhere.
    pub state_dir: Option<PathBuf>,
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
    #[inline]
    pub fn is_reached(self, batch: &BatchBuilder) -> bool {
        batch.is_full() || batch.len() >= self.rows || batch.text_size() >= self.bytes
    }
}
