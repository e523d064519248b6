use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::{io, mem, thread};

use tokio::sync::OwnedSemaphorePermit as Room;

use super::{Output, Piece};
use crate::format::{Encoder, FormatOptions};
use crate::model::{Batch, Error, Result};

/// What the writer does next. A batch keeps its room in the queue until it is written.
#[expect(dead_code, reason = "the room is held, not read")]
pub enum Task<O> {
    Encode(Arc<Batch>, Room),
    /// Write the next batch of the encoder thread with this index.
    Collect(usize, Room),
    Call(Step<O>),
}

type Step<O> = Box<dyn FnOnce(&mut O) -> Result<()> + Send>;

/// The threads' queues. The threads end when these are dropped, or at the first failure.
pub struct Threads<O> {
    pub tasks: Sender<Task<O>>,
    pub encoders: Vec<Sender<Arc<Batch>>>,
}

/// How many pieces an encoder thread may have waiting for the writer.
const PIECES_AHEAD: usize = 2;

impl<O: Output> Threads<O> {
    pub fn spawn(
        output: O,
        format: &FormatOptions,
        delimiter: &str,
        encoder_threads: usize,
        failure: &Arc<OnceLock<Error>>,
    ) -> io::Result<Self> {
        let (mut encoders, mut links) = (Vec::new(), Vec::new());
        for _ in 0..encoder_threads {
            let (batch_sender, batches) = mpsc::channel();
            let (encoded_sender, encoded) = mpsc::sync_channel(PIECES_AHEAD);
            let (spare_sender, spares) = mpsc::channel();
            let worker = Worker { encoded: encoded_sender, spares, delimiter: delimiter.to_owned() };
            let encoder = Encoder::new(format);
            thread::Builder::new().name("encoder".into()).spawn(move || worker.run(encoder, batches))?;
            encoders.push(batch_sender);
            links.push(Link { encoded, spares: spare_sender });
        }
        let (tasks, queue) = mpsc::channel();
        let (encoder, piece, failure) = (Encoder::new(format), Piece::new(delimiter), Arc::clone(failure));
        let mut writer = Writer { output, encoder, piece, links, task: None };
        thread::Builder::new().name("writer".into()).spawn(move || {
            if let Err(error) = writer.run(&queue) {
                failure.get_or_init(|| error);
            }
        })?;
        Ok(Self { tasks, encoders })
    }
}

/// For a thread that ended without a word, which only a panic does.
pub fn vanished() -> Error {
    Error::fatal("a thread that writes the output stopped unexpectedly. Please report this")
}

struct Encoded {
    piece: Piece,
    ends_batch: bool,
}

/// The writer's end of an encoder thread.
struct Link {
    encoded: Receiver<Result<Encoded>>,
    /// Written pieces go back, so that their memory is used again.
    spares: Sender<Piece>,
}

struct Worker {
    encoded: SyncSender<Result<Encoded>>,
    spares: Receiver<Piece>,
    delimiter: String,
}

impl Worker {
    fn run(self, mut encoder: Encoder, batches: Receiver<Arc<Batch>>) {
        let mut piece = Piece::new(&self.delimiter);
        for batch in batches {
            let encoded = piece.encode(&batch, &mut encoder, |full| self.hand_over(full, false));
            if let Err(error) = encoded.and_then(|()| self.hand_over(&mut piece, true)) {
                // If the writer is gone, it has a failure of its own to report.
                let _ = self.encoded.send(Err(error));
            }
        }
    }

    fn hand_over(&self, piece: &mut Piece, ends_batch: bool) -> Result<()> {
        let spare = self.spares.try_recv().unwrap_or_else(|_| Piece::new(&self.delimiter));
        let piece = mem::replace(piece, spare);
        self.encoded.send(Ok(Encoded { piece, ends_batch })).map_err(|_| vanished())
    }
}

struct Writer<O> {
    output: O,
    encoder: Encoder,
    /// The lines of small batches, gathered while more tasks are waiting.
    piece: Piece,
    links: Vec<Link>,
    /// Kept here so that, on a failure, whoever waits for it wakes only once the cause is stored.
    task: Option<Task<O>>,
}

impl<O: Output> Writer<O> {
    fn run(&mut self, queue: &Receiver<Task<O>>) -> Result<()> {
        loop {
            self.task = match queue.try_recv() {
                Ok(task) => Some(task),
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => {
                    unload(&mut self.piece, &mut self.output)?;
                    queue.recv().ok()
                }
            };
            match &self.task {
                None => return Ok(()),
                Some(Task::Encode(batch, _)) => {
                    self.piece.encode(batch, &mut self.encoder, |full| unload(full, &mut self.output))?;
                }
                Some(Task::Collect(encoder, _)) => self.collect(*encoder)?,
                Some(Task::Call(_)) => unload(&mut self.piece, &mut self.output)?,
            }
            if let Some(Task::Call(step)) = self.task.take() {
                step(&mut self.output)?;
            }
        }
    }

    fn collect(&mut self, encoder: usize) -> Result<()> {
        unload(&mut self.piece, &mut self.output)?;
        let link = &self.links[encoder];
        loop {
            let Encoded { mut piece, ends_batch } = link.encoded.recv().map_err(|_| vanished())??;
            unload(&mut piece, &mut self.output)?;
            // The encoder thread may have run out of batches and ended.
            let _ = link.spares.send(piece);
            if ends_batch {
                return Ok(());
            }
        }
    }
}

fn unload(piece: &mut Piece, output: &mut impl Output) -> Result<()> {
    if !piece.messages().is_empty() {
        output.write(piece)?;
    }
    piece.clear();
    Ok(())
}
