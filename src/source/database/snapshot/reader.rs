//! Reads the planner's chunks, on one connection.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use super::copy::{ChunkCopy, Piece};
use super::queue::{Message, QueuedRows};
use super::{PlannedChunk, Reading};
use crate::coordinator::ChunkRows;
use crate::job::Endpoint;
use crate::model::{Batch, BatchBuilder, Error, Result};
use crate::server::{SharedSnapshot, View};
use crate::source::BatchLimit;

#[derive(Clone)]
pub struct Reader {
    pub readings: Arc<[Reading]>,
    pub planned: Arc<Mutex<mpsc::Receiver<PlannedChunk>>>,
    pub messages: mpsc::UnboundedSender<Message>,
    pub room: Room,
    pub limit: BatchLimit,
    pub time: i64,
}

/// Bounds the bytes that wait to be delivered. Clones share it.
#[derive(Clone)]
pub struct Room {
    free: Arc<Semaphore>,
    size: usize,
}

impl Room {
    pub fn new(size: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(size)), size }
    }

    /// A batch that is larger than the room waits until it is alone.
    async fn reserve(&self, batch: &Batch) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free).acquire_many_owned(batch.size().max(1).min(self.size) as u32).await.ok()
    }
}

impl Reader {
    /// Connects when there is a first chunk for it, and reads until there are no more.
    pub async fn run(self, endpoint: Endpoint, snapshot: SharedSnapshot) -> Result<Option<View>> {
        let (mut joined, mut builder) = (None, BatchBuilder::default());
        while let Some(PlannedChunk { reading, number, chunk }) = self.next_chunk().await {
            let view = match &mut joined {
                Some(view) => view,
                None => joined.insert(View::join(&endpoint, &snapshot).await?),
            };
            let mut has_loose = false;
            let mut hand_on = |Piece { batch, covers }, is_last| {
                let follows_loose = std::mem::replace(&mut has_loose, covers.is_none());
                self.send(number, ChunkRows { table: reading, batch, covers, follows_loose, is_last })
            };
            let Reading { table, resumable, .. } = &self.readings[reading];
            let copy = ChunkCopy {
                table,
                chunk: &chunk,
                by_key: *resumable,
                most_rows: None,
                limit: self.limit,
                time: self.time,
            };
            let last = copy.run(view, &mut builder, |piece| hand_on(piece, false)).await?;
            hand_on(last, true).await?;
        }
        Ok(None)
    }

    async fn next_chunk(&self) -> Option<PlannedChunk> {
        self.planned.lock().await.recv().await
    }

    async fn send(&self, chunk: usize, rows: ChunkRows) -> Result<()> {
        let ended = || Error::transient("the snapshot has ended");
        let read = tokio::time::Instant::now();
        let _room = self.room.reserve(&rows.batch).await.ok_or_else(ended)?;
        self.messages.send(Message::Rows(QueuedRows { chunk, rows, read, _room })).map_err(|_| ended())
    }
}
