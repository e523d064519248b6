use std::sync::Arc;

use async_trait::async_trait;

use crate::model::{Batch, Capabilities, Checkpoint, Lsn, Result, Table, TableName};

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

    /// Follows each `open`, once the job knows which checkpoint it goes on from.
    ///
    /// Returns those of [`History::reloading`] of which the sink has lost what it had staged. The
    /// job starts them over.
    async fn resume(&mut self, _history: &History) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// For each table, text that stays the same for as long as its rows go to the very same place, and
    /// that differs once that place is another or was made anew. `None` if the sink cannot tell, or not yet.
    ///
    /// Asked after `open` and after a commit. The job reads a table again if its text has changed.
    async fn destinations(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        Ok(vec![None; tables.len()])
    }

    /// Whether a table's new destination holds rows that reading the table again would remove. If so, the
    /// job stops until someone asks for that.
    async fn holds_rows(&mut self, _table: &Table) -> Result<bool> {
        Ok(false)
    }

    /// What the sink can do. Asked after each `open`. By default it claims nothing but what
    /// [`is_transactional`](Sink::is_transactional) says.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_transactional(self.is_transactional())
    }

    /// The short way to claim [`Capabilities::transactional`] and nothing else. The job asks only
    /// [`capabilities`](Sink::capabilities), and so should a sink that wraps another.
    fn is_transactional(&self) -> bool {
        false
    }

    /// Accepts changes, in order. Taking long slows the source down and is otherwise harmless.
    async fn write(&mut self, batch: Arc<Batch>) -> Result<()>;

    /// Makes everything accepted so far durable. Also called when nothing was written.
    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()>;

    /// Whether the sink has work left for a [`commit`](Sink::commit). It then gets one at every checkpoint,
    /// even while the job is idle.
    fn awaits_commit(&self) -> bool {
        false
    }

    /// Waits for work that the sink does after a commit, because the job has caught up and is about to
    /// end. A job that is stopped or fails does not wait, so the next `open` must take such work up.
    async fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    /// Follows the last commit before the job ends, for whatever reason, or waits out an outage. The sink gets
    /// nothing more unless it is opened again. A crash skips this.
    async fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Follows each checkpoint at which the sink holds every table whole, and as of this one position.
    #[doc(hidden)]
    async fn settle(&mut self, _position: Lsn) -> Result<()> {
        Ok(())
    }

    /// Finds out whether the sink could take the job's tables, and changes nothing. Called by
    /// [`Pipeline::check`](crate::Pipeline::check) instead of `open`. Each line of the error is one problem.
    async fn check(&mut self, _context: &SinkContext) -> Result<()> {
        Ok(())
    }

    /// Removes the stored checkpoint, and no data, because the job is being dropped. Called by
    /// [`Pipeline::drop_job`](crate::Pipeline::drop_job) instead of `open`.
    async fn forget(&mut self, _context: &SinkContext) -> Result<()> {
        Ok(())
    }
}

/// What a [`Sink`] has been given, up to the checkpoint that the job goes on from.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct History {
    delivered: Option<Vec<TableName>>,
    reloading: Vec<TableName>,
    /// What the source calls each of `delivered`.
    pub(crate) sources: Vec<TableName>,
}

impl History {
    /// Sets [`delivered`](Self::delivered).
    pub fn with_delivered(self, tables: Vec<TableName>) -> Self {
        Self { sources: tables.clone(), delivered: Some(tables), ..self }
    }

    /// Sets [`reloading`](Self::reloading).
    pub fn with_reloading(self, tables: Vec<TableName>) -> Self {
        Self { reloading: tables, ..self }
    }

    /// The tables that the sink has had changes of, if the source is Kafka, which has no list of
    /// tables to give to [`Sink::open`].
    pub fn delivered(&self) -> Option<&[TableName]> {
        self.delivered.as_deref()
    }

    /// The tables whose reload has begun, behind a truncate, and has not ended.
    pub fn reloading(&self) -> &[TableName] {
        &self.reloading
    }
}

/// What a [`Sink`] is told when it is opened.
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub(crate) id: String,
    pub(crate) tables: Vec<Arc<Table>>,
    /// In a check, the tables that the job's earlier sources send to this sink.
    pub(crate) beside: Vec<Arc<Table>>,
    pub(crate) first_run: bool,
    pub(crate) follows_schema: bool,
}

impl SinkContext {
    /// A context for the tests of a sink. See [`testing`](crate::testing) for its tables.
    pub fn new(id: impl Into<String>, tables: Vec<Arc<Table>>, is_first_run: bool) -> Self {
        Self { id: id.into(), tables, beside: Vec::new(), first_run: is_first_run, follows_schema: false }
    }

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

    /// Whether the job has `schema-changes.enabled`, so that the sink may alter its tables to match.
    pub fn follows_schema_changes(&self) -> bool {
        self.follows_schema
    }
}
