//! The reads that go on beside the stream. Each has a task, which reports in [`Event`]s.

mod reader;
mod spool;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use reader::Reader;
use spool::Spool;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;

use super::anchors::Anchors;
use super::driver::Driver;
use super::survey::Survey;
use crate::coordinator::{Decision, Event, KeyRange, ReadId};
use crate::job::DatabaseSource;
use crate::model::{Error, Result};
use crate::source::Activity;
use crate::source::BatchLimit;

/// The batches that may wait for their turn.
const QUEUE_LENGTH: usize = 8;

pub struct Rereads {
    source: Arc<DatabaseSource>,
    anchors: Anchors,
    limit: BatchLimit,
    pool: Arc<Semaphore>,
    spool_dir: PathBuf,
    reads: HashMap<ReadId, Read>,
    sender: mpsc::Sender<Result<Event>>,
    receiver: mpsc::Receiver<Result<Event>>,
    /// What has been received or replayed, and not yet taken.
    ready: Vec<Result<Event>>,
}

struct Read {
    slices: mpsc::UnboundedSender<Option<KeyRange>>,
    spool: Spool,
    _task: JoinSet<()>,
}

impl Rereads {
    pub fn new(driver: &Driver<'_>) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        let endpoint = driver.connection.endpoint().clone();
        Self {
            source: Arc::new(DatabaseSource { endpoint, ..driver.source.clone() }),
            anchors: driver.anchors.clone(),
            limit: driver.control.batch_limit.with_rows(driver.source.fetch_size),
            pool: Arc::new(Semaphore::new(driver.source.pool_size)),
            spool_dir: driver.control.spool_dir(),
            reads: HashMap::new(),
            sender,
            receiver,
            ready: Vec::new(),
        }
    }

    pub fn carry_out(&mut self, decision: Decision, survey: &Survey) -> Result<()> {
        match decision {
            Decision::AwaitWriters { read: id, table } => {
                let table = survey.tables.iter().find(|known| *known.name() == table).cloned();
                let table =
                    table.ok_or_else(|| Error::fatal("a table is to be read that was never surveyed"))?;
                let (slices, orders) = mpsc::unbounded_channel();
                let (source, events) = (Arc::clone(&self.source), self.sender.clone());
                let (anchors, pool) = (self.anchors.clone(), Arc::clone(&self.pool));
                let reader = Reader { id, table, source, anchors, limit: self.limit, pool, events };
                let mut task = JoinSet::new();
                task.spawn(Activity::current().within(reader.run(orders)));
                self.reads
                    .insert(id, Read { slices, spool: Spool::new(self.spool_dir.clone()), _task: task });
            }
            // A task that has ended has reported why.
            Decision::Read { read, slice } => _ = self.read(read)?.slices.send(slice),
            Decision::Spool { read, batch } => self.read(read)?.spool.push(&batch)?,
            Decision::Replay(read) => {
                let batch = self.read(read)?.spool.pop()?;
                self.ready.push(Ok(Event::Replayed { read, batch }));
            }
            Decision::EndRead(read) => _ = self.reads.remove(&read),
            _ => {}
        }
        Ok(())
    }

    pub fn has_news(&self) -> bool {
        !self.ready.is_empty() || !self.receiver.is_empty()
    }

    /// Waits until there is news. Cancel-safe.
    pub async fn wait(&mut self) {
        if self.ready.is_empty() {
            self.ready.extend(self.receiver.recv().await);
        }
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        self.ready.pop().or_else(|| self.receiver.try_recv().ok()).transpose()
    }

    fn read(&mut self, id: ReadId) -> Result<&mut Read> {
        self.reads.get_mut(&id).ok_or_else(|| Error::fatal("a read has ended too early"))
    }
}
