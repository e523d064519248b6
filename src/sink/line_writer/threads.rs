use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::{io, mem, thread};

use tokio::sync::OwnedSemaphorePermit as Permit;

use super::{Block, Output};
use crate::format::{Encoder, FormatOptions};
use crate::model::{Batch, Error, Result};

/// What the writer does next. A batch keeps its room in the queue until it is written.
#[expect(dead_code, reason = "the permit is held, not read")]
pub enum Task<O> {
    Encode(Arc<Batch>, Permit),
    /// Write the next batch of the encoder thread with this index.
    Collect(usize, Permit),
    Call(Step<O>),
}

type Step<O> = Box<dyn FnOnce(&mut O) -> Result<()> + Send>;

/// The threads' queues. The threads end when these are dropped, or at the first failure.
pub struct Threads<O> {
    pub tasks: Sender<Task<O>>,
    pub encoders: Vec<Sender<Arc<Batch>>>,
}

/// How many blocks an encoder thread may have waiting for the writer.
const BLOCKS_AHEAD: usize = 2;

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
            let (encoded_sender, encoded) = mpsc::sync_channel(BLOCKS_AHEAD);
            let (spare_sender, spares) = mpsc::channel();
            let worker = EncoderThread { encoded: encoded_sender, spares, delimiter: delimiter.to_owned() };
            let encoder = Encoder::new(format);
            thread::Builder::new().name("encoder".into()).spawn(move || worker.run(encoder, batches))?;
            encoders.push(batch_sender);
            links.push(Link { encoded, spares: spare_sender });
        }
        let (tasks, queue) = mpsc::channel();
        let (encoder, block, failure) = (Encoder::new(format), Block::new(delimiter), Arc::clone(failure));
        let mut writer = OutputThread { output, encoder, block, links, task: None };
        thread::Builder::new().name("writer".into()).spawn(move || {
            if let Err(error) = writer.run(&queue) {
                failure.get_or_init(|| error);
            }
        })?;
        Ok(Self { tasks, encoders })
    }
}

/// For a thread that ended without a word, which only a panic does.
pub fn thread_died() -> Error {
    Error::fatal("a thread that writes the output stopped unexpectedly. Please report this")
}

struct Encoded {
    block: Block,
    ends_batch: bool,
}

/// The writer's end of an encoder thread.
struct Link {
    encoded: Receiver<Result<Encoded>>,
    /// Written blocks go back, so that their memory is used again.
    spares: Sender<Block>,
}

struct EncoderThread {
    encoded: SyncSender<Result<Encoded>>,
    spares: Receiver<Block>,
    delimiter: String,
}

impl EncoderThread {
    fn run(self, mut encoder: Encoder, batches: Receiver<Arc<Batch>>) {
        let mut block = Block::new(&self.delimiter);
        for batch in batches {
            let encoded = block.encode(&batch, &mut encoder, |full| self.hand_over(full, false));
            if let Err(error) = encoded.and_then(|()| self.hand_over(&mut block, true)) {
                // If the writer is gone, it has a failure of its own to report.
                let _ = self.encoded.send(Err(error));
            }
        }
    }

    fn hand_over(&self, block: &mut Block, ends_batch: bool) -> Result<()> {
        let spare = self.spares.try_recv().unwrap_or_else(|_| Block::new(&self.delimiter));
        let block = mem::replace(block, spare);
        self.encoded.send(Ok(Encoded { block, ends_batch })).map_err(|_| thread_died())
    }
}

struct OutputThread<O> {
    output: O,
    encoder: Encoder,
    /// The lines of small batches, gathered while more tasks are waiting.
    block: Block,
    links: Vec<Link>,
    /// Kept here so that, on a failure, whoever waits for it wakes only once the cause is stored.
    task: Option<Task<O>>,
}

impl<O: Output> OutputThread<O> {
    fn run(&mut self, queue: &Receiver<Task<O>>) -> Result<()> {
        loop {
            self.task = match queue.try_recv() {
                Ok(task) => Some(task),
                Err(TryRecvError::Empty | TryRecvError::Disconnected) => {
                    flush(&mut self.block, &mut self.output)?;
                    queue.recv().ok()
                }
            };
            match &self.task {
                None => return Ok(()),
                Some(Task::Encode(batch, _)) => {
                    self.block.encode(batch, &mut self.encoder, |full| flush(full, &mut self.output))?;
                }
                Some(Task::Collect(encoder, _)) => self.collect(*encoder)?,
                Some(Task::Call(_)) => flush(&mut self.block, &mut self.output)?,
            }
            if let Some(Task::Call(step)) = self.task.take() {
                step(&mut self.output)?;
            }
        }
    }

    fn collect(&mut self, encoder: usize) -> Result<()> {
        flush(&mut self.block, &mut self.output)?;
        let link = &self.links[encoder];
        loop {
            let Encoded { mut block, ends_batch } = link.encoded.recv().map_err(|_| thread_died())??;
            flush(&mut block, &mut self.output)?;
            // The encoder thread may have run out of batches and ended.
            let _ = link.spares.send(block);
            if ends_batch {
                return Ok(());
            }
        }
    }
}

fn flush(block: &mut Block, output: &mut impl Output) -> Result<()> {
    if !block.messages().is_empty() {
        output.write(block)?;
    }
    block.clear();
    Ok(())
}
