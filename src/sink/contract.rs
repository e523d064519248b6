use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Batch, Checkpoint, Result, Table, TableName};

/// A destination for changes.
///
/// A job calls [`open`](Sink::open), then [`write`](Sink::write) and [`commit`](Sink::commit) in
/// turn. What `write` took is *accepted*; only `commit` makes it *durable*, and only then may the
/// source forget it. The job never asks a transactional sink to commit part of a source
/// transaction.
///
/// After an error that [is retryable](crate::Error::is_retryable), from this sink or from
/// elsewhere, the job may call `open` again. Any other error stops the job.
#[async_trait]
pub trait Sink: Send {
    /// Connects or reconnects. A transactional sink discards what it has not committed, and returns
    /// the checkpoint of its last commit; the job goes on from there. Other sinks return `None`.
    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>>;

    /// Follows each `open` if the source is Kafka, which has no list of tables. No part of the API:
    /// other crates cannot name the argument.
    #[doc(hidden)]
    async fn recall(&mut self, _tables: Delivered<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether `commit` stores the changes and the checkpoint in one atomic step, with nothing
    /// visible before it. Such a sink gets each change exactly once across any crash; another may
    /// get a change again after one. Asked after each `open`.
    fn is_transactional(&self) -> bool {
        false
    }

    /// Accepts changes, in order. Taking long slows the source down and is otherwise harmless.
    async fn write(&mut self, batch: Arc<Batch>) -> Result<()>;

    /// Makes everything accepted so far durable. Also called when nothing was written.
    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()>;

    /// Finds out whether the sink could take the job's tables, and changes nothing. Called by
    /// [`check`](crate::check) instead of `open`. Each line of the error is one problem.
    async fn check(&mut self, _context: &SinkContext) -> Result<()> {
        Ok(())
    }

    /// Removes the stored checkpoint, and no data, because the job is being dropped. Called
    /// instead of `open`.
    async fn forget(&mut self, _context: &SinkContext) -> Result<()> {
        Ok(())
    }
}

/// The tables that a sink has had changes of, up to the checkpoint that the job goes on from.
pub struct Delivered<'a>(pub &'a [TableName]);

/// What a [`Sink`] is told when it is opened.
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub(crate) id: String,
    pub(crate) tables: Vec<Arc<Table>>,
    pub(crate) first_run: bool,
}

impl SinkContext {
    /// Names this sink of this job, the same in every run: a key to store the checkpoint under.
    /// Made of ASCII letters, digits, `_`, `-` and `.`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tables captured so far, as they are now. A change carries its table as it was at the
    /// time, and may belong to a table that is not listed here.
    pub fn tables(&self) -> &[Arc<Table>] {
        &self.tables
    }

    /// Whether the job's state has no checkpoint for this sink. Unless the sink holds one itself,
    /// it is about to get everything from the start.
    pub fn is_first_run(&self) -> bool {
        self.first_run
    }
}
