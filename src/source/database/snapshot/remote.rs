//! Has a host read the snapshot's chunks, perhaps in other processes.
//!
//! To the coordinator such a chunk has loose rows out from when it is assigned until it is finished.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::copy::ChunkCopy;
use super::queue::Message;
use super::{PlannedChunk, Reading};
use crate::coordinator::{Chunk, ChunkRows, Event, KeyRange};
use crate::job::DatabaseSource;
use crate::model::{Batch, BatchBuilder, Error, Result};
use crate::server::catalog::TypeCatalog;
use crate::server::{SharedSnapshot, View};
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
}

/// A [`Split`] that the job is waiting for.
///
/// Dropping it unfinished counts as an outage: once every other assignment has ended, the job goes
/// on from its checkpoint, under a new snapshot.
#[must_use = "the job waits for this"]
pub struct Assignment {
    split: Split,
    reading: usize,
    /// The keys of the chunk, if the table can resume.
    covers: Option<KeyRange>,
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

    fn end(&mut self, message: Message) {
        if let Some(messages) = self.messages.take() {
            // The snapshot may have ended first.
            let _ = messages.send(message);
        }
    }

    /// What the coordinator is told at its start, or at its end.
    pub(super) fn rows(&self, is_last: bool) -> Event {
        let (table, covers) = (self.reading, self.covers.clone().filter(|_| is_last));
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

/// Takes the place of the readers.
pub struct Assigner {
    pub readings: Arc<[Reading]>,
    pub chunks: mpsc::Receiver<PlannedChunk>,
    pub messages: mpsc::UnboundedSender<Message>,
    pub host: mpsc::Sender<Assignment>,
}

impl Assigner {
    pub async fn run(mut self, snapshot: SharedSnapshot, time: i64) -> Result<Option<View>> {
        while let Some(PlannedChunk { reading, chunk, .. }) = self.chunks.recv().await {
            let place = self.host.clone().reserve_owned().await;
            let place =
                place.map_err(|_| Error::fatal("the enumerator was dropped before the snapshot ended"))?;
            let Reading { table, resumable, .. } = &self.readings[reading];
            let covers =
                if let (Chunk::Keys(range), true) = (&chunk, resumable) { Some(range.clone()) } else { None };
            let split = Split { snapshot: snapshot.name.clone(), time, table: table.listed.oid, chunk };
            let assignment = Assignment { split, reading, covers, messages: Some(self.messages.clone()) };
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

    pub async fn read<F: Future<Output = Result<()>>>(
        &mut self,
        split: &Split,
        limit: BatchLimit,
        mut hand_on: impl FnMut(Batch) -> F,
    ) -> Result<()> {
        let table = self.tables.get(&split.table).ok_or_else(|| {
            Error::invalid_job(
                "the split is of a table that this job does not select. Give its reader the same job",
            )
        })?;
        let copy =
            ChunkCopy { table, chunk: &split.chunk, by_key: false, most_rows: None, limit, time: split.time };
        let last =
            copy.run(&mut self.view, &mut BatchBuilder::default(), |piece| hand_on(piece.batch)).await?;
        if last.batch.is_empty() { Ok(()) } else { hand_on(last.batch).await }
    }
}
