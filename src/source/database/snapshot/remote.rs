//! Has a host read the snapshot's chunks, perhaps in other processes.
//!
//! To the coordinator such a chunk has loose rows out from when it is assigned until it is finished.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::copy::{ChunkCopy, Piece};
use super::keeper::Witness;
use super::queue::Message;
use super::{PlannedChunk, Reading};
use crate::coordinator::{Chunk, ChunkRows, Cut, Event, KeyRange, Progress, Receipt};
use crate::job::DatabaseSource;
use crate::model::{Batch, BatchBuilder, Error, Result};
use crate::server::catalog::TypeCatalog;
use crate::server::{Connection, SharedSnapshot, View};
use crate::source::BatchLimit;
use crate::source::database::capture::{self, Captured};

/// One chunk of a table under a job's snapshot, for a [`SplitReader`](crate::SplitReader) in any process.
///
/// It is good only while its [`Assignment`] lasts, and only for the same release. It holds keys, and no password.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    snapshot: String,
    time: i64,
    table: u32,
    chunk: Chunk,
    /// The snapshot's, if the table can resume.
    cut: Option<Cut>,
}

impl Split {
    /// Stands for the split's rows up to the end of those that a piece `covers`.
    pub(crate) fn receipt(&self, covers: KeyRange) -> Option<Receipt> {
        let keys = KeyRange { from: self.keys()?.from.clone(), to: covers.to };
        Some(Receipt { table: self.table, keys, cut: self.cut.clone()? })
    }

    /// The keys of the chunk, if the table can resume.
    pub(crate) fn keys(&self) -> Option<&KeyRange> {
        if let (Chunk::Keys(range), Some(_)) = (&self.chunk, &self.cut) { Some(range) } else { None }
    }
}

/// A [`Split`] that the job is waiting for.
///
/// Dropping it unfinished counts as an outage: once every other assignment has ended, the job goes
/// on from its checkpoint, under a new snapshot.
#[must_use = "the job waits for this"]
pub struct Assignment {
    split: Split,
    reading: usize,
    messages: Option<mpsc::UnboundedSender<Message>>,
}

impl Assignment {
    /// What is to be read.
    pub fn split(&self) -> &Split {
        &self.split
    }

    /// Says that every row of the split has arrived where the job's sink writes, so that the sink's
    /// next commit makes them durable. For a [stream](crate::Pipeline::stream) they must be durable already.
    pub fn finish(mut self) {
        self.end(Message::Event(self.rows(true)));
    }

    pub(crate) fn probe(&self) -> Option<Probe> {
        self.messages.as_ref().map(|messages| Probe(messages.downgrade()))
    }

    fn end(&mut self, message: Message) {
        if let Some(messages) = self.messages.take() {
            // The snapshot may have ended first.
            let _ = messages.send(message);
        }
    }

    /// What the coordinator is told at its start, or at its end.
    pub(super) fn rows(&self, is_last: bool) -> Event {
        let (table, covers) = (self.reading, self.split.keys().filter(|_| is_last).cloned());
        Event::ChunkRows(ChunkRows {
            table,
            batch: Batch::default(),
            covers,
            follows_loose: is_last,
            is_last,
        })
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.end(Message::Abandoned);
    }
}

impl std::fmt::Debug for Assignment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Assignment").field(&self.split).finish()
    }
}

/// Asks a snapshot for its progress at any moment, without waiting for the splits that are out.
#[derive(Clone)]
pub struct Probe(mpsc::WeakUnboundedSender<Message>);

impl Probe {
    /// Has every split that was assigned or finished before this call. `None` while a table that cannot
    /// resume is partly read, and once the snapshot has ended.
    pub async fn progress(&self) -> Option<Progress> {
        let (answer, progress) = oneshot::channel();
        self.0.upgrade()?.send(Message::Probe(answer)).ok()?;
        progress.await.ok()?
    }
}

/// Takes the place of the readers.
pub struct Assigner {
    pub readings: Arc<[Reading]>,
    pub chunks: mpsc::Receiver<PlannedChunk>,
    pub messages: mpsc::UnboundedSender<Message>,
    pub host: mpsc::Sender<Assignment>,
}

impl Assigner {
    pub async fn run(
        mut self,
        snapshot: SharedSnapshot,
        cut: Option<Cut>,
        time: i64,
    ) -> Result<Option<View>> {
        while let Some(PlannedChunk { reading, chunk, .. }) = self.chunks.recv().await {
            let place = self.host.clone().reserve_owned().await;
            let place =
                place.map_err(|_| Error::fatal("the enumerator was dropped before the snapshot ended"))?;
            let Reading { table, resumable, .. } = &self.readings[reading];
            let cut = cut.clone().filter(|_| *resumable);
            let split = Split { snapshot: snapshot.name.clone(), time, table: table.listed.oid, chunk, cut };
            let assignment = Assignment { split, reading, messages: Some(self.messages.clone()) };
            let _ = self.messages.send(Message::Assign(assignment, place));
        }
        Ok(None)
    }
}

/// A connection in the snapshot of some splits, with the job's tables as that shows them.
pub struct Joined {
    snapshot: SharedSnapshot,
    view: View,
    tables: HashMap<u32, Arc<Captured>>,
}

impl Joined {
    pub async fn open(source: &DatabaseSource, split: &Split) -> Result<Self> {
        let snapshot = SharedSnapshot { name: split.snapshot.clone(), csn: None };
        let mut view = View::join(&source.endpoint, &snapshot).await?;
        let tables =
            capture::capture_now(view.connection(), &mut TypeCatalog::default(), source, |_| true).await?;
        Ok(Self {
            snapshot,
            view,
            tables: tables.into_iter().map(|table| (table.listed.oid, table)).collect(),
        })
    }

    pub fn can_read(&self, split: &Split) -> bool {
        self.snapshot.name == split.snapshot
    }

    /// Hands on the split's pieces, the last even if it is empty. With `by_key` they tell the keys that they cover.
    pub async fn read<F: Future<Output = Result<()>>>(
        &mut self,
        split: &Split,
        by_key: bool,
        limit: BatchLimit,
        mut hand_on: impl FnMut(Piece) -> F,
    ) -> Result<()> {
        let table = self.tables.get(&split.table).ok_or_else(|| {
            Error::invalid_job(
                "the split is of a table that this job does not select. Give its reader the same job",
            )
        })?;
        let copy = ChunkCopy { table, chunk: &split.chunk, by_key, most_rows: None, limit, time: split.time };
        let last = copy.run(&mut self.view, &mut BatchBuilder::default(), &mut hand_on).await?;
        hand_on(last).await
    }

    /// What a reader needs in order to vouch for rows itself, where a joined snapshot may decay.
    pub async fn witness(&mut self) -> Result<Option<Witness>> {
        let connection = self.view.connection();
        if connection.dialect().keeps_joined_snapshots() {
            return Ok(None);
        }
        Ok(Some(Witness::new(Connection::open(connection.endpoint()).await?, &self.snapshot)))
    }
}
