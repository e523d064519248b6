//! What the planner and the readers send, with the rows of later chunks held back if a sink wants key order.
//!
//! The order is only a preference. A reader that is held back keeps its lock on a table; DDL may
//! queue behind that lock, and the chunk whose turn it is behind the DDL.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::Assignment;
use crate::coordinator::{ChunkRows, Event, Progress};

/// How long later chunks wait for a silent one.
const PATIENCE: Duration = Duration::from_millis(50);

pub enum Message {
    Estimated {
        reading: usize,
        rows: u64,
    },
    Event(Event),
    /// A chunk for the host to read, and its place in the host's queue.
    Assign(Assignment, mpsc::OwnedPermit<Assignment>),
    /// The host has given up on a chunk.
    Abandoned,
    /// The host asks for the progress so far. See [`Probe`](super::Probe).
    Probe(oneshot::Sender<Option<Progress>>),
    Rows(QueuedRows),
}

pub struct QueuedRows {
    /// The chunk's number.
    pub chunk: usize,
    pub rows: ChunkRows,
    pub read: Instant,
    pub _room: OwnedSemaphorePermit,
}

pub struct Queue {
    messages: mpsc::UnboundedReceiver<Message>,
    in_key_order: bool,
    /// The number of the first chunk that has not ended.
    turn: usize,
    ended_early: BTreeSet<usize>,
    /// By chunk. No queue is empty.
    held: BTreeMap<usize, VecDeque<QueuedRows>>,
    deadline: Option<Instant>,
}

impl Queue {
    /// In key order, each reader needs room of its own, since rows that are held keep theirs.
    pub fn new(messages: mpsc::UnboundedReceiver<Message>, in_key_order: bool) -> Self {
        let (turn, ended_early, held, deadline) = Default::default();
        Self { messages, in_key_order, turn, ended_early, held, deadline }
    }

    /// `None` once the planner and the readers have ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<Message> {
        while !self.held.contains_key(&self.turn) {
            let message = if self.held.is_empty() {
                self.messages.recv().await?
            } else {
                let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
                match timeout_at(deadline, self.messages.recv()).await {
                    Ok(Some(message)) => message,
                    Ok(None) | Err(_) => return self.release(),
                }
            };
            match message {
                Message::Rows(rows) if self.in_key_order => {
                    self.held.entry(rows.chunk).or_default().push_back(rows)
                }
                other => return Some(other),
            }
        }
        self.deadline = None;
        self.release()
    }

    /// The next rows of the first chunk that has any.
    fn release(&mut self) -> Option<Message> {
        let mut queue = self.held.first_entry()?;
        let rows = queue.get_mut().pop_front()?;
        if queue.get().is_empty() {
            queue.remove();
        }
        self.ended_early.extend(rows.rows.is_last.then_some(rows.chunk));
        while self.ended_early.remove(&self.turn) {
            self.turn += 1;
        }
        Some(Message::Rows(rows))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::BatchBuilder;

    /// The order in which each burst of (chunk, whether it ends) comes out, with the readers still there.
    async fn order(in_key_order: bool, bursts: &[&[(usize, bool)]]) -> Vec<usize> {
        let (sender, messages) = mpsc::unbounded_channel();
        let (mut queue, mut order) = (Queue::new(messages, in_key_order), Vec::new());
        for burst in bursts {
            for &(chunk, is_last) in *burst {
                let batch = BatchBuilder::default().finish().unwrap();
                let _room = Arc::new(tokio::sync::Semaphore::new(1)).try_acquire_owned().unwrap();
                let rows = QueuedRows {
                    read: Instant::now(),
                    chunk,
                    rows: ChunkRows { table: 0, batch, covers: None, follows_loose: false, is_last },
                    _room,
                };
                assert!(sender.send(Message::Rows(rows)).is_ok());
            }
            for _ in *burst {
                let Some(Message::Rows(rows)) = queue.next().await else { panic!("rows are missing") };
                order.push(rows.chunk);
            }
        }
        order
    }

    #[tokio::test]
    async fn chunks_take_turns_only_in_key_order() {
        let burst = [(1, false), (0, false), (1, true), (2, true), (0, true)];
        assert_eq!(order(true, &[&burst]).await, [0, 0, 1, 1, 2]);
        assert_eq!(order(false, &[&burst]).await, [1, 0, 1, 2, 0]);
    }

    #[tokio::test]
    async fn a_silent_chunk_is_passed_and_the_order_then_resumes() {
        let bursts: [&[_]; 2] = [&[(1, false), (1, true)], &[(3, true), (2, true), (0, true)]];
        assert_eq!(order(true, &bursts).await, [1, 1, 0, 2, 3]);
    }
}
