//! What a source sees of the rest of the job.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Activity;
use crate::model::{Batch, Result, Table};

/// The job's sinks, as numbered lanes. Each has its own progress `P`, which the source keeps in
/// step with what it delivers and the outlet makes durable.
#[async_trait]
pub trait Outlet<P>: Send {
    /// Opens the sinks. A lane that is transactional, or whose sink failed, goes back to its last
    /// checkpoint; another keeps the progress that it had in memory.
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<()>;

    /// The progress of every lane.
    fn lanes(&mut self) -> &mut [P];

    /// Whether the lane's sink commits data and checkpoint together.
    fn is_transactional(&self, lane: usize) -> bool;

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
}
