//! A job as a [`Stream`] of batches and of checkpoints to acknowledge.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use futures_util::Stream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::Pipeline;
use crate::model::{Batch, Checkpoint, Error, Result};
use crate::sink::{Sink, SinkContext};

/// One item of a [`ChangeStream`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// The next changes.
    Batch(Arc<Batch>),
    /// The job wants to checkpoint the batches so far. Nothing follows until that is acknowledged.
    Checkpoint(Acknowledgement),
}

/// Tells the job that every batch before it is safe, so that the source may forget them.
///
/// Dropping it instead stops the job with an error, and the next run delivers those batches again.
#[derive(Debug)]
#[must_use = "the job waits for this, and fails if it is dropped"]
pub struct Acknowledgement(oneshot::Sender<()>);

impl Acknowledgement {
    /// Lets the job store its checkpoint and go on.
    pub fn send(self) {
        // The job is gone only if its stream was dropped.
        let _ = self.0.send(());
    }
}

/// The events of a running job, from [`Pipeline::stream`].
///
/// It ends when the job is stopped or caught up, or after an error. Dropping it ends the job as a
/// crash would: the next run repeats what no checkpoint covers. To repeat nothing, call
/// [`Handle::stop`](crate::Handle::stop) and read on to the end.
#[must_use = "the job starts when the stream is polled"]
pub struct ChangeStream {
    unstarted: Option<Box<Pipeline>>,
    events: mpsc::Receiver<Event>,
    job: JoinSet<Result<()>>,
}

impl ChangeStream {
    pub(super) fn new(pipeline: Pipeline) -> Self {
        let (sender, events) = mpsc::channel(1);
        let pipeline = pipeline.with_sink(Channel { sender, has_batches: false });
        Self { unstarted: Some(Box::new(pipeline)), events, job: JoinSet::new() }
    }

    /// The next event; `None` once the job has ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event>> {
        std::future::poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl Stream for ChangeStream {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some(pipeline) = self.unstarted.take() {
            self.job.spawn(pipeline.run());
        }
        if let Some(event) = ready!(self.events.poll_recv(context)) {
            return Poll::Ready(Some(Ok(event)));
        }
        let outcome = ready!(self.job.poll_join_next(context));
        Poll::Ready(outcome.and_then(|joined| joined.map_err(Error::fatal).flatten().err()).map(Err))
    }
}

impl fmt::Debug for ChangeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeStream").finish_non_exhaustive()
    }
}

struct Channel {
    sender: mpsc::Sender<Event>,
    /// Whether any batch awaits an acknowledgement.
    has_batches: bool,
}

impl Channel {
    async fn send(&self, event: Event) -> Result<()> {
        self.sender.send(event).await.map_err(|_| Error::closed("the stream was dropped"))
    }
}

#[async_trait]
impl Sink for Channel {
    async fn open(&mut self, _context: &SinkContext) -> Result<Option<Checkpoint>> {
        Ok(None)
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.has_batches = true;
        self.send(Event::Batch(batch)).await
    }

    async fn commit(&mut self, _checkpoint: &Checkpoint) -> Result<()> {
        if std::mem::take(&mut self.has_batches) {
            let (sender, acknowledged) = oneshot::channel();
            self.send(Event::Checkpoint(Acknowledgement(sender))).await?;
            acknowledged
                .await
                .map_err(|_| Error::fatal("a checkpoint was dropped without being acknowledged"))?;
        }
        Ok(())
    }
}
