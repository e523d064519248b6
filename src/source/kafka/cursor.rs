//! One consumer, and the sinks that it reads for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rdkafka::Message;
use tokio::sync::Notify;

use super::merge::Merge;
use super::{Offsets, Topics, start};
use crate::job::KafkaSource;
use crate::kafka::{Consumer, Partition};
use crate::model::{Batch, Error, Result};
use crate::source::{Activity, Control, Outlet};

pub struct Cursor {
    sinks: Vec<usize>,
    consumer: Consumer,
    merge: Merge,
    /// Each partition that is read, and where it ended when the attempt began.
    goals: BTreeMap<Partition, i64>,
    paused: BTreeSet<Partition>,
    /// Since when some partition has been paused.
    waiting_since: Option<Instant>,
    skipped: u64,
    /// Whether the consumer has gone past a message that could not be read.
    stranded: bool,
}

/// What came of a [`Cursor::step`].
pub struct Step {
    /// Whether there was a message.
    pub busy: bool,
    /// Why a message cannot be read. Everything before it has been delivered.
    pub unreadable: Option<Error>,
}

/// How much one step reads, which also bounds what a held partition keeps in memory.
const STEP_BYTES: usize = 1 << 20;
/// What a message counts for beyond its value, so that a run of tombstones ends a step too.
const MESSAGE_OVERHEAD: usize = 128;
/// How long a truncate is awaited before finding out whether it can still come.
const MAX_WAIT: Duration = Duration::from_secs(1);

impl Cursor {
    pub fn new(
        source: &KafkaSource,
        sinks: Vec<usize>,
        progress: Offsets,
        arrival: Arc<Notify>,
    ) -> Result<Self> {
        Ok(Self {
            sinks,
            consumer: Consumer::new(&source.client, &source.group, arrival)?,
            merge: Merge::new(source, progress),
            goals: BTreeMap::new(),
            paused: BTreeSet::new(),
            waiting_since: None,
            skipped: 0,
            stranded: false,
        })
    }

    pub fn progress(&self) -> &Offsets {
        &self.merge.progress
    }

    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Takes over the sinks of a cursor with the same progress.
    pub fn absorb(&mut self, other: Self) {
        self.sinks.extend(other.sinks);
    }

    /// Starts on those partitions of the topics that are not being read.
    pub async fn extend(&mut self, source: &KafkaSource, topics: &Topics) -> Result<()> {
        let all = topics.iter().flat_map(|(topic, &count)| Partition::all(topic, count));
        let new: Vec<_> = all.filter(|partition| !self.goals.contains_key(partition)).collect();
        if new.is_empty() {
            self.merge.progress.started = true;
            return Ok(());
        }
        if self.goals.is_empty() {
            self.consumer.check_access(&new[0].topic).await?;
        }
        let watermarks = self.consumer.watermarks(new.clone()).await?;
        let starts = if self.progress().started {
            let resume = |(partition, marks)| start::resume(partition, self.next(partition), marks);
            new.iter().zip(&watermarks).map(resume).collect::<Result<_>>()?
        } else {
            let readable: Vec<_> = watermarks.iter().map(|marks| marks.start..marks.readable).collect();
            start::first_offsets(source, &self.consumer, &new, &readable).await?
        };
        let starts: Vec<_> = new.iter().cloned().zip(starts).collect();
        self.consumer.add(starts.clone()).await?;
        self.merge.progress.started = true;
        for (partition, offset) in starts {
            let next = &mut self.merge.progress.topics.entry(partition.topic).or_default().next;
            if next.len() == partition.number as usize {
                next.push(offset);
            }
        }
        self.goals.extend(new.into_iter().zip(watermarks.iter().map(|marks| marks.readable)));
        Ok(())
    }

    pub fn is_caught_up(&self) -> bool {
        self.goals.iter().all(|(partition, &goal)| self.next(partition) >= Some(goal))
    }

    /// Where the consumer group may be moved to, once the progress is durable.
    pub fn restart_points(&self) -> impl Iterator<Item = (Partition, i64)> {
        self.goals.keys().filter_map(|partition| {
            Some((
                partition.clone(),
                self.progress().topics.get(&partition.topic)?.restart_point(partition.number)?,
            ))
        })
    }

    /// Delivers some of what has arrived.
    pub async fn step(
        &mut self,
        outlet: &mut dyn Outlet<Offsets>,
        progress: &mut [Offsets],
        control: &Control,
    ) -> Result<Step> {
        self.look_for_lost_truncates().await?;
        let (mut size, mut unreadable) = (0, None);
        while size < STEP_BYTES && !self.merge.is_full(control.batch_limit) && unreadable.is_none() {
            let Some(message) = self.consumer.poll()? else { break };
            size += MESSAGE_OVERHEAD + message.payload().map_or(0, <[u8]>::len);
            unreadable = self.merge.accept(&message).err();
        }
        if size == 0 {
            self.pass_markers()?;
        }
        match unreadable.or_else(|| self.merge.release().err()) {
            Some(error) if !self.merge.is_intact() => Err(error),
            unreadable => {
                self.stranded = unreadable.is_some();
                self.deliver(outlet, progress, &control.activity).await?;
                self.pause_held().await?;
                Ok(Step { busy: size > 0, unreadable })
            }
        }
    }

    /// Gives the sinks the progress, for a checkpoint.
    pub fn record(&mut self, progress: &mut [Offsets]) -> Result<()> {
        self.pass_markers()?;
        self.sinks.iter().for_each(|&sink| progress[sink].clone_from(&self.merge.progress));
        Ok(())
    }

    async fn deliver(
        &mut self,
        outlet: &mut dyn Outlet<Offsets>,
        progress: &mut [Offsets],
        activity: &Activity,
    ) -> Result<()> {
        let batches: Vec<_> = self.merge.take()?.into_iter().map(Arc::new).collect();
        let skipped = self.merge.skipped() - std::mem::replace(&mut self.skipped, self.merge.skipped());
        activity.update(|report| report.parse_errors += skipped);
        if batches.is_empty() {
            return Ok(());
        }
        for batch in &batches {
            outlet.throttle(batch).await;
            note(batch, activity);
        }
        for &sink in &self.sinks {
            for batch in &batches {
                outlet.deliver(sink, Arc::clone(batch)).await?;
            }
            progress[sink].clone_from(&self.merge.progress);
        }
        Ok(())
    }

    /// Moves the progress past commit markers and aborted transactions.
    fn pass_markers(&mut self) -> Result<()> {
        if self.stranded {
            return Ok(());
        }
        self.consumer
            .positions()?
            .iter()
            .try_for_each(|(partition, offset)| self.merge.skip_to(partition, *offset))
    }

    async fn pause_held(&mut self) -> Result<()> {
        let held: BTreeSet<_> = self.merge.held().cloned().collect();
        held.difference(&self.paused).try_for_each(|partition| self.consumer.remove(partition))?;
        let released = self.paused.difference(&held);
        let starts =
            released.filter_map(|partition| Some((partition.clone(), self.next(partition)?))).collect();
        self.consumer.add(starts).await?;
        self.waiting_since = (!held.is_empty()).then(|| self.waiting_since.unwrap_or_else(Instant::now));
        self.paused = held;
        Ok(())
    }

    async fn look_for_lost_truncates(&mut self) -> Result<()> {
        let overdue = self.waiting_since.is_some_and(|since| since.elapsed() > MAX_WAIT);
        let Some(topic) = self.merge.topic_without_ends().filter(|_| overdue).map(str::to_owned) else {
            return Ok(());
        };
        tracing::info!("waiting for every partition of topic {topic} to reach a truncate");
        let count = self.progress().topics.get(&topic).map_or(0, |progress| progress.next.len());
        let watermarks = self.consumer.watermarks(Partition::all(&topic, count).collect()).await?;
        self.merge.set_ends(&topic, &watermarks.iter().map(|marks| marks.end).collect::<Vec<_>>());
        self.waiting_since = Some(Instant::now());
        Ok(())
    }

    fn next(&self, partition: &Partition) -> Option<i64> {
        self.progress().topics.get(&partition.topic)?.next.get(partition.number as usize).copied()
    }
}

fn note(batch: &Batch, activity: &Activity) {
    let now = SystemTime::now();
    let age =
        batch.changes().next_back().map(|last| now.duration_since(last.commit_time()).unwrap_or_default());
    activity.update(|report| {
        report.lag_seconds = age.map(|age| age.as_secs_f64());
        report.last_contact = Some(now);
    });
}
