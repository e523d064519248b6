//! Encodes batches as lines and writes them in order, off the async runtime.
//!
//! ```text
//!            ┌─ large batch ─► encoder thread ─ blocks ─┐
//! write() ───┤                                          ├─► writer thread ─► Output
//!            └─ small batch ────────────────────────────┘
//! ```
//!
//! Every batch puts one task in the writer's queue, and the writer takes tasks in turn, so order
//! holds whoever encodes. A small batch is encoded by the writer itself and goes out as soon as
//! the queue is empty. Batches in the queue are limited in bytes, and each encoder thread may run
//! only a few blocks ahead, so memory does not depend on how much a format inflates a row.

mod block;
mod threads;

use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

pub use block::Block;
use threads::{Task, Threads};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::format::FormatOptions;
use crate::model::{Batch, Error, Result};

/// Where lines end up. It runs on its own thread, and may block.
pub trait Output: Send + 'static {
    fn write(&mut self, block: &Block) -> Result<()>;
}

/// The first failure stops the writer, and every later call returns it.
pub struct LineWriter<O> {
    tasks: Sender<Task<O>>,
    encoders: Vec<Sender<Arc<Batch>>>,
    next_encoder: usize,
    room: Arc<Semaphore>,
    failure: Arc<OnceLock<Error>>,
}

/// The batches that may wait, in bytes. A larger batch waits until it is alone.
const QUEUE_SIZE: usize = 4 << 20;
/// What even the smallest batch counts for, since it has room to grow that it does not report.
const LEAST_CHARGE: usize = 16 << 10;
/// Below this, handing a batch to another thread takes longer than encoding it.
const LARGE_BATCH: usize = 32 << 10;
/// More would only wait for the one writer.
const MAX_ENCODERS: usize = 8;

impl<O: Output> LineWriter<O> {
    pub fn start(output: O, format: &FormatOptions, delimiter: &str, parallelism: usize) -> Result<Self> {
        let encoders = if parallelism > 1 { parallelism.min(MAX_ENCODERS) } else { 0 };
        let failure = Arc::default();
        let Threads { tasks, encoders } = Threads::spawn(output, format, delimiter, encoders, &failure)
            .map_err(|error| Error::fatal("cannot start a thread to write the output").because(error))?;
        Ok(Self { tasks, encoders, next_encoder: 0, room: Arc::new(Semaphore::new(QUEUE_SIZE)), failure })
    }

    /// Queues a batch, once there is room for it.
    pub async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        let room = self.room_for(&batch).await?;
        let task = match self.encoders.get(self.next_encoder) {
            Some(encoder) if batch.size() >= LARGE_BATCH => {
                encoder.send(batch).map_err(|_| self.failure())?;
                let task = Task::Collect(self.next_encoder, room);
                self.next_encoder = (self.next_encoder + 1) % self.encoders.len();
                task
            }
            _ => Task::Encode(batch, room),
        };
        self.send(task)
    }

    /// Queues a batch for an output that encodes it in its own way.
    #[cfg(feature = "parquet")]
    pub async fn write_with(
        &mut self,
        batch: Arc<Batch>,
        write: fn(&mut O, &Batch) -> Result<()>,
    ) -> Result<()> {
        let room = self.room_for(&batch).await?;
        self.send(Task::Call(Box::new(move |output| {
            let _room = room;
            write(output, &batch)
        })))
    }

    async fn room_for(&mut self, batch: &Batch) -> Result<OwnedSemaphorePermit> {
        let charge = batch.size().clamp(LEAST_CHARGE, QUEUE_SIZE) as u32;
        Arc::clone(&self.room).acquire_many_owned(charge).await.map_err(|_| self.failure())
    }

    /// Runs `step` on the writer's thread, after everything queued has been written.
    pub async fn call<T: Send + 'static>(
        &mut self,
        step: impl FnOnce(&mut O) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.send(Task::Call(Box::new(move |output| {
            let outcome = step(output);
            let failure = outcome.as_ref().err().cloned();
            // The caller may have stopped waiting.
            let _ = reply.send(outcome);
            failure.map_or(Ok(()), Err)
        })))?;
        outcome.await.map_err(|_| self.failure())?
    }

    fn send(&self, task: Task<O>) -> Result<()> {
        match self.failure.get() {
            Some(failure) => Err(failure.clone()),
            None => self.tasks.send(task).map_err(|_| self.failure()),
        }
    }

    fn failure(&self) -> Error {
        self.failure.get().cloned().unwrap_or_else(threads::thread_died)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;
    use crate::format::Format;
    use crate::model::sample::{ids, insert, table};
    use crate::model::{Datum, ErrorKind};

    impl Output for Vec<u8> {
        fn write(&mut self, block: &Block) -> Result<()> {
            self.extend_from_slice(block.messages().as_bytes());
            Ok(())
        }
    }

    /// Takes each block only when the test does.
    impl Output for mpsc::SyncSender<usize> {
        fn write(&mut self, block: &Block) -> Result<()> {
            self.send(block.messages().as_bytes().len()).map_err(|_| Error::new(ErrorKind::Closed, "gone"))
        }
    }

    fn start<O: Output>(output: O, format: Format, parallelism: usize) -> LineWriter<O> {
        LineWriter::start(output, &FormatOptions::new(format), "\n", parallelism).unwrap()
    }

    #[tokio::test]
    async fn small_and_large_batches_stay_in_order() {
        let table = table("t", &[("id", "int8")]);
        for parallelism in [1, 3] {
            let mut writer = start(Vec::new(), Format::Csv, parallelism);
            let (mut random, mut next) = (fastrand::Rng::with_seed(7), 0);
            for _ in 0..60 {
                let end = next + [0, 1, 20, 2000][random.usize(..4)];
                writer.write(ids((next..end).map(|id| (&table, id)))).await.unwrap();
                next = end;
            }
            let written = writer.call(|lines| Ok(std::mem::take(lines))).await.unwrap();
            assert!(written == (0..next).map(|id| format!("{id}\n")).collect::<String>().as_bytes());
        }
    }

    #[tokio::test]
    async fn a_small_batch_goes_out_without_a_commit() {
        let (output, blocks) = mpsc::sync_channel(0);
        let mut writer = start(output, Format::Csv, 2);
        writer.write(ids([(&table("t", &[("id", "int8")]), 42)])).await.unwrap();
        assert_eq!(blocks.recv(), Ok("42\n".len()));
    }

    #[tokio::test]
    async fn a_batch_that_inflates_is_written_in_blocks() {
        let (output, blocks) = mpsc::sync_channel(100);
        let mut writer = start(output, Format::Rows, 2);
        let table = table(&"t".repeat(4000), &[("id", "int8")]);
        writer.write(ids((0..2000).map(|id| (&table, id)))).await.unwrap();
        writer.call(|_| Ok(())).await.unwrap();
        let sizes: Vec<_> = blocks.try_iter().collect();
        assert!(sizes.iter().sum::<usize>() > 8_000_000 && sizes.iter().all(|&size| size < 1 << 20));
    }

    #[tokio::test]
    async fn a_stalled_output_holds_the_source_back_and_a_failed_one_lets_it_go() {
        let (output, blocks) = mpsc::sync_channel(0);
        let mut writer = start(output, Format::Csv, 2);
        let huge = vec![b'x'; 2 * QUEUE_SIZE];
        let batch = Arc::new(insert(&table("t", &[("v", "text")]), &[Datum::Text(&huge)]));
        writer.write(Arc::clone(&batch)).await.unwrap();
        assert!(writer.write(Arc::clone(&batch)).now_or_never().is_none());
        drop(blocks);
        assert_eq!(writer.write(batch).await.unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(writer.call(|_| Ok(())).await.unwrap_err().kind(), ErrorKind::Closed);
    }

    #[tokio::test]
    async fn a_value_that_fails_on_an_encoder_thread_fails_the_commit() {
        let mut writer = start(Vec::new(), Format::Rows, 2);
        let batch = insert(&table("t", &[("v", "int4")]), &[Datum::Text(&[b'x'; LARGE_BATCH])]);
        writer.write(Arc::new(batch)).await.unwrap();
        let error = writer.call(|_| Ok(())).await.unwrap_err();
        assert!(error.to_string().starts_with("column v of table d.s.t"), "{error}");
    }
}
