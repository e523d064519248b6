//! Merges partitions into one stream in which a truncate comes once, and in its place. No I/O.
//!
//! ```text
//! partition 0:  a  T  c        a b T c d
//! partition 1:  b  T  d   ─►   (c waits until partition 1 has reached T)
//! ```
//!
//! The truncate is delivered with its last copy. A partition that has passed its own copy is held,
//! but only at the next change of that table. That cannot deadlock, even with several jobs on one
//! topic: a sink sends such a change only once every copy is stored, so the copies that the oldest
//! held message waits for lie before every held message.
//!
//! The exception is a truncate that lacks a copy, because its sink died while sending them (and
//! sends it anew) or the reader started in their midst. It is given up once that is certain: a
//! partition has been read to where it ended after a message was held, or the held partitions wait
//! for each other. A truncate with no [`Broadcast`] header is another program's, and is not awaited.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use super::offsets::{Offsets, Pending, TopicProgress, Truncated};
use super::truncate_filter::filter;
use crate::format::MessageReader;
use crate::job::{KafkaSource, TruncateMode};
use crate::kafka::{Broadcast, Partition};
use crate::model::{Batch, BatchBuilder, ChangeKind, Error, Origin, Result};
use crate::source::BatchLimit;

pub struct Merge {
    /// Covers the batches that [`Merge::take`] has yet to give, and no held message.
    pub progress: Offsets,
    held: BTreeMap<Partition, Held>,
    reader: MessageReader,
    /// Tells a message's table before it is read in earnest.
    scout: MessageReader,
    truncates: TruncateMode,
    batch: BatchBuilder,
    ready: Vec<Batch>,
    /// Whether an error left part of a message in the batch.
    torn: bool,
}

/// The messages of a partition that waits. The first is a change of `table`.
struct Held {
    table: String,
    messages: VecDeque<OwnedMessage>,
    /// Where the topic's partitions ended at some time after the first message was held.
    ends: Option<Vec<i64>>,
}

impl Merge {
    pub fn new(source: &KafkaSource, progress: Offsets) -> Self {
        Self {
            progress,
            held: BTreeMap::new(),
            reader: MessageReader::new(source.read.clone()),
            scout: MessageReader::new(source.read.clone()),
            truncates: source.truncates,
            batch: BatchBuilder::default(),
            ready: Vec::new(),
            torn: false,
        }
    }

    /// Takes the next message of a partition.
    pub fn accept(&mut self, message: &impl Message) -> Result<()> {
        if !self.held.is_empty()
            && let Some(held) = self.held.get_mut(&partition_of(message))
        {
            held.messages.push_back(owned(message));
        } else if let Some(table) = self.try_read(message)? {
            self.held
                .insert(partition_of(message), Held { table, messages: [owned(message)].into(), ends: None });
        }
        Ok(())
    }

    /// Lets through every held message that no longer has to wait.
    pub fn release(&mut self) -> Result<()> {
        loop {
            let free =
                self.held.iter().find(|(partition, held)| self.awaited(partition, held).next().is_none());
            if let Some((partition, _)) = free {
                let messages =
                    self.held.remove(&partition.clone()).into_iter().flat_map(|held| held.messages);
                for message in messages {
                    self.accept(&message)?;
                }
            } else if let Some((topic, lost)) = self.lost_truncate() {
                tracing::warn!(
                    "a truncate of table {} is not in every partition of topic {topic}, and is not applied. \
                     If its job was interrupted, it sends the truncate again",
                    lost.table
                );
                progress_of(&mut self.progress, &topic)?.pending.retain(|pending| *pending != lost);
            } else {
                return Ok(());
            }
        }
    }

    /// The changes that were read since the last call.
    pub fn take(&mut self) -> Result<Vec<Batch>> {
        self.seal()?;
        Ok(std::mem::take(&mut self.ready))
    }

    pub fn is_full(&self, limit: BatchLimit) -> bool {
        limit.is_reached(&self.batch)
    }

    /// Whether, after an error, the batches and the progress still agree.
    pub fn is_intact(&self) -> bool {
        !self.torn
    }

    /// Messages and fields that could not be read and were skipped.
    pub fn skipped(&self) -> u64 {
        self.reader.skipped()
    }

    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.held.keys()
    }

    /// A topic with a held message for which [`Merge::set_ends`] has not been called.
    pub fn topic_without_ends(&self) -> Option<&str> {
        self.held.iter().find(|(_, held)| held.ends.is_none()).map(|(partition, _)| partition.topic.as_str())
    }

    /// Notes where each partition of a topic ends now, open transactions included.
    pub fn set_ends(&mut self, topic: &str, ends: &[i64]) {
        for (_, held) in self.held.iter_mut().filter(|(partition, _)| partition.topic == topic) {
            held.ends.get_or_insert_with(|| ends.to_vec());
        }
    }

    /// Notes that a partition has no message left before this offset.
    pub fn skip_to(&mut self, partition: &Partition, offset: i64) -> Result<()> {
        if !self.held.contains_key(partition) {
            let next = next_of(progress_of(&mut self.progress, &partition.topic)?, partition.number)?;
            *next = offset.max(*next);
        }
        Ok(())
    }

    /// Reads a message, unless it has to wait for a truncate of the table that is returned.
    fn try_read(&mut self, message: &impl Message) -> Result<Option<String>> {
        self.try_read_unplaced(message)
            .map_err(|error| error.context(format_args!("cannot read {}", Address(message))))
    }

    fn try_read_unplaced(&mut self, message: &impl Message) -> Result<Option<String>> {
        let (topic, partition) = (message.topic(), message.partition());
        if let Some(broadcast) = Broadcast::of(message)? {
            self.reach(message, broadcast)?;
        } else {
            let pending = &progress_of(&mut self.progress, topic)?.pending;
            if pending.iter().any(|pending| pending.reached.contains_key(&partition)) {
                let scouted = scout(&mut self.scout, message)?;
                let mut tables = scouted.tables().iter().map(|table| table.name().to_string());
                let waiting =
                    tables.find(|table| pending.iter().any(|pending| pending.holds(partition, table)));
                if waiting.is_some() {
                    return Ok(waiting);
                }
            }
            let before = self.batch.len();
            self.read(message, false)?;
            self.warn_of_lone_truncate(topic, before);
        }
        *next_of(progress_of(&mut self.progress, topic)?, partition)? = message.offset() + 1;
        Ok(None)
    }

    /// Another program's truncate has no place among the messages of the other partitions.
    fn warn_of_lone_truncate(&self, topic: &str, before: usize) {
        let read = self.batch.changes_from(before);
        for truncate in read.filter(|change| change.kind() == ChangeKind::Truncate) {
            let is_spread = self.progress.topics.get(topic).is_some_and(|topic| topic.next.len() > 1);
            if is_spread && self.truncates == TruncateMode::Include {
                tracing::warn!(
                    "a truncate of table {} is in only one partition of topic {topic}, so it may be applied out \
                     of order with the table's changes in the others. Compare the copy with its source, and \
                     keep such a table in one partition",
                    truncate.table().name(),
                );
            }
        }
    }

    fn read(&mut self, message: &impl Message, snapshot: bool) -> Result<()> {
        let count = &mut progress_of(&mut self.progress, message.topic())?.messages;
        let origin = Origin { commit: *count + 1, snapshot, ..origin_of(message) };
        let before = self.batch.len();
        self.reader
            .read_at(
                &Address(message),
                Ok(message.payload().unwrap_or_default()),
                message.topic(),
                origin,
                &mut self.batch,
            )
            .inspect(|()| *count += 1)
            .inspect_err(|_| self.torn |= self.batch.len() > before)
    }

    /// Notes a copy of a truncate, and delivers the truncate if this is the last.
    fn reach(&mut self, message: &impl Message, broadcast: Broadcast) -> Result<()> {
        let scouted = scout(&mut self.scout, message)?;
        let Some(truncate) = scouted.changes().find(|change| change.kind() == ChangeKind::Truncate) else {
            return self.read(message, false);
        };
        let table = truncate.table().name().to_string();
        let TopicProgress { next, pending, .. } = progress_of(&mut self.progress, message.topic())?;
        let mut this = match pending.iter().position(|other| other.id == broadcast.id && other.table == table)
        {
            Some(index) => pending.remove(index),
            None => {
                let copies = broadcast.copies.min(next.len());
                Pending { id: broadcast.id, table, copies, reached: BTreeMap::new() }
            }
        };
        this.reached.insert(message.partition(), message.offset());
        if this.reached.len() < this.copies {
            pending.push(this);
            return Ok(());
        }
        let precedes = |(partition, offset): (&i32, &i64)| this.reached.get(partition) > Some(offset);
        pending.retain(|other| other.table != this.table || !other.reached.iter().all(precedes));

        self.seal()?;
        let sealed = self.ready.len();
        self.read(message, broadcast.snapshot)?;
        self.seal()?;
        // The scout gives no position, so this one is the message's own, and a replay has it too.
        let has_position = truncate.position().commit() != 0 && self.reader.keeps_positions();
        if self.ready.len() > sealed && has_position {
            let last = Truncated { position: truncate.position(), time: truncate.origin().time };
            self.progress.truncated.insert(this.table, last);
        }
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        if !self.batch.is_empty() {
            let filtered =
                self.batch.finish().and_then(|all| filter(all, &mut self.progress.truncated, self.truncates));
            let batch = filtered.inspect_err(|_| self.torn = true)?;
            if !batch.is_empty() {
                self.progress.note_tables(&batch);
                self.ready.push(batch);
            }
        }
        Ok(())
    }

    /// The truncates that a held partition waits for.
    fn awaited<'a>(&'a self, partition: &'a Partition, held: &'a Held) -> impl Iterator<Item = &'a Pending> {
        let pending = self.progress.topics.get(&partition.topic).into_iter().flat_map(|topic| &topic.pending);
        pending.filter(|pending| pending.holds(partition.number, &held.table))
    }

    /// A truncate that is awaited in vain, and its topic.
    fn lost_truncate(&self) -> Option<(String, Pending)> {
        let passed_over = self.held.iter().find_map(|(partition, held)| {
            let (next, ends) = (&self.progress.topics.get(&partition.topic)?.next, held.ends.as_ref()?);
            let is_done = |other: i32| next.get(other as usize) >= ends.get(other as usize);
            Some((partition, self.awaited(partition, held).find(|pending| pending.missing().any(is_done))?))
        });
        let (partition, pending) = passed_over.or_else(|| self.oldest_in_deadlock())?;
        Some((partition.topic.clone(), pending.clone()))
    }

    /// If every held partition waits for another that is held, what the oldest message waits for.
    fn oldest_in_deadlock(&self) -> Option<(&Partition, &Pending)> {
        let waits = self.held.iter().map(|(partition, held)| {
            let is_held = |number| self.held.contains_key(&Partition { number, ..partition.clone() });
            let stuck = self.awaited(partition, held).filter(|pending| pending.missing().any(is_held));
            Some((
                held.messages.front()?.timestamp().to_millis(),
                partition,
                stuck.min_by_key(|pending| pending.id)?,
            ))
        });
        let waits: Vec<_> = waits.collect::<Option<_>>()?;
        let oldest = waits.into_iter().min_by_key(|&(time, _, pending)| (time, pending.id));
        oldest.map(|(_, partition, pending)| (partition, pending))
    }
}

/// Displays as `offset 7 of topic-0`.
struct Address<'a, M>(&'a M);

impl<M: Message> fmt::Display for Address<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of {}", self.0.offset(), partition_of(self.0))
    }
}

fn scout(reader: &mut MessageReader, message: &impl Message) -> Result<Batch> {
    let mut changes = BatchBuilder::default();
    reader.read(message.payload().unwrap_or_default(), message.topic(), origin_of(message), &mut changes)?;
    changes.finish()
}

fn origin_of(message: &impl Message) -> Origin {
    let millis = message.timestamp().to_millis().unwrap_or_else(|| chrono::Utc::now().timestamp_millis());
    Origin { time: millis.saturating_mul(1000), ..Origin::default() }
}

fn partition_of(message: &impl Message) -> Partition {
    Partition { topic: message.topic().to_owned(), number: message.partition() }
}

/// A copy that keeps no fetch buffer alive, with only the header that matters here.
fn owned(message: &impl Message) -> OwnedMessage {
    let headers = Broadcast::copy_header(message);
    let (payload, topic) = (message.payload().map(<[u8]>::to_vec), message.topic().to_owned());
    OwnedMessage::new(
        payload,
        None,
        topic,
        message.timestamp(),
        message.partition(),
        message.offset(),
        headers,
    )
}

fn progress_of<'a>(progress: &'a mut Offsets, topic: &str) -> Result<&'a mut TopicProgress> {
    progress.topics.get_mut(topic).ok_or_else(unasked)
}

fn next_of(progress: &mut TopicProgress, partition: i32) -> Result<&mut i64> {
    progress.next.get_mut(partition as usize).ok_or_else(unasked)
}

fn unasked() -> Error {
    Error::transient("Kafka sent a partition that was not asked for")
}
