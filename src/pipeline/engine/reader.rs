//! Reads splits for the engine, and knows the state that goes with what the engine has taken.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::timeout;

use super::state::State;
use super::{Source, conclude, stream};
use crate::coordinator::{Progress, Receipt};
use crate::model::{Batch, Error, Lsn, Position, Result};
use crate::source::database::{Joined, Piece, Split, Witness};
use crate::source::{Activity, BatchLimit, Report};
use crate::transform::Transform;

/// The most chunks that an engine may give a reader beyond those that it knows to be finished.
pub const WINDOW: usize = 3;
/// How many batches may wait for the engine.
const QUEUE_LENGTH: usize = 4;
/// A reader without work leaves the snapshot after this long, since it keeps the server from vacuuming.
const IDLE: Duration = Duration::from_secs(2);

/// One of the engine's readers.
pub struct Reader {
    source: Source,
    splits: mpsc::UnboundedSender<State>,
    items: mpsc::Receiver<Result<Item>>,
    shared: Arc<Shared>,
    /// Those that the enumerator's state may lack, each with its chunk's number, unless it is from a checkpoint.
    receipts: VecDeque<(Option<u64>, Option<Receipt>)>,
    stream: Option<Followed>,
}

/// What a reader has in common with its task.
#[derive(Default)]
pub(super) struct Shared {
    pub activity: Activity,
    /// The slot may be confirmed up to here.
    pub confirmed: AtomicU64,
    arrival: Arc<Notify>,
}

struct Followed {
    progress: Arc<Progress>,
    /// The last change that was taken since.
    last: Option<Position>,
    /// False until the coordinator has checkpointed. It may first set the position back.
    is_confirmable: bool,
}

pub(super) struct Item {
    pub batch: Option<Arc<Batch>>,
    pub mark: Mark,
}

/// What becomes of the reader's state with an item.
pub(super) enum Mark {
    Nothing,
    Loose,
    Chunk { number: u64, receipt: Option<Receipt> },
    Finished(u64),
    Streamed(Position),
    Checkpoint(Arc<Progress>),
}

/// What the engine is to emit next, with no checkpoint in between.
#[derive(Debug)]
pub struct Step {
    /// Inserts, updates, deletes and changes of columns.
    pub batch: Option<Arc<Batch>>,
    /// Whether the next step, too, must come before any checkpoint.
    pub is_loose: bool,
    /// The chunk that this ends, for [`Enumerator::finish`](super::Enumerator::finish).
    pub finished: Option<u64>,
}

impl Reader {
    /// The future does the work, and must be spawned.
    pub fn new(source: &Source) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let ((splits, assigned), (sender, items)) = (mpsc::unbounded_channel(), mpsc::channel(QUEUE_LENGTH));
        let (shared, task_source) = (Arc::<Shared>::default(), source.clone());
        let queue =
            Queue { items: sender.clone(), shared: Arc::clone(&shared), transform: source.transform() };
        let arrival = Arc::clone(&shared.arrival);
        let work = async move {
            if let Err(error) = conclude(read(&task_source, assigned, queue)).await {
                // The engine may have closed the reader.
                let _ = sender.send(Err(error)).await;
                arrival.notify_one();
            }
        };
        (
            Self { source: source.clone(), splits, items, shared, receipts: VecDeque::new(), stream: None },
            work,
        )
    }

    /// Takes a split from the enumerator, or a reader's state from a checkpoint.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let split = State::open(text, self.source.lane.id())?;
        match &split {
            State::Receipts(receipts) => {
                self.receipts.extend(receipts.iter().map(|it| (None, Some(it.clone()))))
            }
            // The enumerator would not send this unless it had redeemed those, and seen these finished.
            State::Chunk(number, _) => {
                self.receipts.retain(|(number, _)| number.is_some());
                self.receipts.drain(..self.receipts.len().saturating_sub(WINDOW - 1));
                self.receipts.push_back((Some(*number), None));
            }
            State::Progress(progress) => {
                let progress = Arc::new(Progress::clone(progress));
                self.stream = Some(Followed { progress, last: None, is_confirmable: false });
            }
        }
        // If the task has failed, the next step says why.
        let _ = self.splits.send(split);
        Ok(())
    }

    /// Whether this is the reader that follows the slot.
    pub fn has_stream(&self) -> bool {
        self.stream.is_some()
    }

    /// Is notified after each step that arrives.
    pub fn arrival(&self) -> Arc<Notify> {
        Arc::clone(&self.shared.arrival)
    }

    /// The next step, if it has arrived.
    pub fn poll(&mut self) -> Result<Option<Step>> {
        self.items.try_recv().ok().map(|item| Ok(self.take(item?))).transpose()
    }

    /// Waits for the next step. Cancel-safe.
    pub async fn next(&mut self) -> Result<Step> {
        let item = self.items.recv().await.ok_or_else(closed)?;
        Ok(self.take(item?))
    }

    fn take(&mut self, Item { batch, mark }: Item) -> Step {
        let mut step = Step { batch, is_loose: false, finished: None };
        match mark {
            Mark::Nothing => {}
            Mark::Loose => step.is_loose = true,
            Mark::Chunk { number, receipt } => {
                let place = self.receipts.iter_mut().find(|(chunk, _)| *chunk == Some(number));
                place.into_iter().for_each(|(_, held)| held.clone_from(&receipt));
            }
            Mark::Finished(number) => step.finished = Some(number),
            Mark::Streamed(position) => self.stream.iter_mut().for_each(|it| it.last = Some(position)),
            Mark::Checkpoint(progress) => {
                self.stream = Some(Followed { progress, last: None, is_confirmable: true })
            }
        }
        step
    }

    /// What a checkpoint must store after the steps so far, if anything.
    pub fn state(&self) -> Result<Option<String>> {
        let state = match &self.stream {
            Some(Followed { progress, last, .. }) => {
                let mut progress = Box::new(Progress::clone(progress));
                last.iter().for_each(|&last| progress.skip_to(last));
                State::Progress(progress)
            }
            None => match Vec::from_iter(self.receipts.iter().filter_map(|(_, receipt)| receipt.clone())) {
                receipts if receipts.is_empty() => return Ok(None),
                receipts => State::Receipts(receipts),
            },
        };
        state.seal(self.source.lane.id()).map(Some)
    }

    /// What to [confirm](Self::confirm) once the present state is in a complete checkpoint.
    pub fn position(&self) -> u64 {
        let stream = self.stream.as_ref().filter(|stream| stream.is_confirmable);
        stream.and_then(|stream| stream.progress.position).map_or(0, |Lsn(position)| position)
    }

    /// Lets the slot forget every commit before this position.
    pub fn confirm(&self, position: u64) {
        self.shared.confirmed.fetch_max(position, Ordering::Relaxed);
    }

    /// Watches the stream.
    pub fn monitor(&self) -> impl Fn() -> Report + Send + Sync + use<> {
        let activity = self.shared.activity.clone();
        move || activity.report()
    }
}

/// The way from a reader's task to the engine.
pub(super) struct Queue {
    items: mpsc::Sender<Result<Item>>,
    pub shared: Arc<Shared>,
    transform: Transform,
}

impl Queue {
    /// Waits for room.
    pub async fn send(&mut self, mut batch: Option<Arc<Batch>>, mark: Mark) -> Result<()> {
        if let Some(read) = batch.take().filter(|batch| !batch.is_empty()) {
            batch = self.transform.batch(read, chrono::Utc::now().timestamp_micros())?;
            if let Some(rest) = self.transform.flush()? {
                self.push(Item { batch: batch.replace(rest), mark: Mark::Loose }).await?;
            }
        }
        self.push(Item { batch, mark }).await
    }

    async fn push(&mut self, item: Item) -> Result<()> {
        self.items.send(Ok(item)).await.map_err(|_| closed())?;
        self.shared.arrival.notify_one();
        Ok(())
    }
}

fn closed() -> Error {
    Error::closed("the reader was closed")
}

async fn read(source: &Source, mut splits: mpsc::UnboundedReceiver<State>, mut queue: Queue) -> Result<()> {
    let mut session = None;
    loop {
        let split = match timeout(IDLE, splits.recv()).await {
            Ok(split) => split,
            Err(_) => {
                session = None;
                splits.recv().await
            }
        };
        match split.ok_or_else(closed)? {
            State::Chunk(number, split) => {
                let kept = session.take().filter(|session: &Session| session.joined.can_read(&split));
                let session = session.insert(match kept {
                    Some(kept) => kept,
                    None => Session::open(source, &split).await?,
                });
                session.read(source, number, &split, &mut queue).await?;
            }
            State::Progress(progress) => {
                drop(session);
                return stream::follow(source, *progress, queue).await;
            }
            State::Receipts(_) => {}
        }
    }
}

/// A reader's connections to one snapshot.
struct Session {
    joined: Joined,
    /// The enumerator vouches for a chunk only at its end, and a receipt may be stored before that.
    witness: Option<Witness>,
}

impl Session {
    async fn open(source: &Source, split: &Split) -> Result<Self> {
        let mut joined = Joined::open(&source.database, split).await?;
        Ok(Self { witness: joined.witness().await?, joined })
    }

    async fn read(&mut self, source: &Source, number: u64, split: &Split, queue: &mut Queue) -> Result<()> {
        let (by_key, limit) =
            (split.keys().is_some(), BatchLimit::default().with_rows(source.database.fetch_size));
        let to = &Mutex::new((&mut *queue, self.witness.as_mut().filter(|_| by_key)));
        let hand_on = |Piece { batch, covers }| async move {
            let (queue, witness) = &mut *to.lock().await;
            let mark = match covers {
                None if by_key => Mark::Loose,
                covers => Mark::Chunk { number, receipt: covers.and_then(|keys| split.receipt(keys)) },
            };
            if let Some(witness) = witness {
                witness.vouch().await?;
            }
            queue.send(Some(Arc::new(batch)), mark).await
        };
        self.joined.read(split, by_key, limit, hand_on).await?;
        queue.send(None, Mark::Finished(number)).await
    }
}
