//! Follows the slot for the one reader that streams.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::reader::{Mark, Queue};
use super::{CHANGELOG, Source, refuse_successors, refuse_truncates};
use crate::coordinator::{Progress, Scope};
use crate::model::{Batch, Capabilities, ChangeKind, Lsn, Result, Table, TableName};
use crate::sink::History;
use crate::source::database::Database;
use crate::source::{Control, Outlet, Source as _};
use crate::transform::Modernizer;

/// How often the coordinator checkpoints, and so confirms the slot. The engine's checkpoints do not wait for it.
const INTERVAL: Duration = Duration::from_millis(500);

pub async fn follow(source: &Source, progress: Progress, queue: Queue) -> Result<()> {
    let control = Control { activity: queue.shared.activity.clone(), ..Control::default() };
    let mut outlet = Changelog {
        queue,
        modernizer: Modernizer::default(),
        progress: Arc::new(progress),
        is_loose: false,
        has_refused: false,
        due: Instant::now(),
    };
    let mut database = Database::new(&source.database, 1, None);
    control.activity.clone().within(database.attempt(&mut outlet, &control)).await
}

struct Changelog {
    queue: Queue,
    modernizer: Modernizer,
    /// As of the coordinator's last checkpoint.
    progress: Arc<Progress>,
    /// Whether something was delivered since that a restart from there would not deliver alike.
    is_loose: bool,
    /// The coordinator counts a batch as delivered even if it was refused, so no later checkpoint is true.
    has_refused: bool,
    due: Instant,
}

impl Changelog {
    async fn pass_on(&mut self, batch: Arc<Batch>) -> Result<()> {
        refuse_truncates(&batch)?;
        // A change of columns has no row. If it were loose, so would be all of a long transaction that follows.
        let last = batch.changes().rfind(|change| change.kind() != ChangeKind::Schema);
        self.is_loose |= last.is_some()
            && (batch.origins().iter().any(|origin| origin.snapshot)
                || !batch.tables().iter().all(|table| self.progress.has_read(table.name())));
        let mark = if self.is_loose {
            self.due = Instant::now();
            Mark::Loose
        } else {
            last.map_or(Mark::Nothing, |last| Mark::Streamed(last.position()))
        };
        self.queue.send(Some(self.modernizer.batch(batch)?), mark).await
    }
}

#[async_trait]
impl Outlet<Progress> for Changelog {
    async fn open(&mut self, _tables: &[Arc<Table>]) -> Result<Vec<Progress>> {
        self.peek().await
    }

    async fn peek(&mut self) -> Result<Vec<Progress>> {
        Ok(vec![Progress::clone(&self.progress)])
    }

    async fn resume(&mut self, _sink: usize, _history: &History) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    fn capabilities(&self, _sink: usize) -> Capabilities {
        CHANGELOG
    }

    async fn throttle(&mut self, _batch: &Batch) {}

    async fn deliver(&mut self, _sink: usize, batch: Arc<Batch>) -> Result<()> {
        let outcome = self.pass_on(batch).await;
        self.has_refused |= outcome.is_err();
        outcome
    }

    fn checkpoint_due(&self) -> Instant {
        self.due
    }

    async fn checkpoint(&mut self, scope: Scope, progress: &[Progress]) -> Result<()> {
        self.due = Instant::now() + INTERVAL;
        let (Scope::All, [progress], false) = (scope, progress, self.has_refused) else { return Ok(()) };
        refuse_successors(progress, &self.progress)?;
        (self.progress, self.is_loose) = (Arc::new(progress.clone()), false);
        self.queue.send(None, Mark::Checkpoint(Arc::clone(&self.progress))).await
    }

    fn confirmable(&self, position: Lsn) -> Option<Lsn> {
        let confirmed = self.queue.shared.confirmed.load(Ordering::Relaxed);
        (confirmed > 0).then(|| position.min(Lsn(confirmed)))
    }
}
