//! The Kafka source.
//!
//! The checkpoint says where to go on; the consumer group's offsets only follow it, for monitoring
//! and for the first start. Sinks with the same progress share a [`Cursor`]. Sinks that differ, as
//! after a crash between two sinks' commits, are read for separately until they meet again.

mod cursor;
mod merge;
#[cfg(test)]
mod merge_tests;
mod offsets;
mod start;
#[cfg(test)]
mod tests;
mod truncate_filter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use self::cursor::Cursor;
pub use self::offsets::Offsets;
use super::{Control, Outlet, Phase, Source};
use crate::coordinator::Scope;
use crate::job::{KafkaSource, KafkaTopics};
use crate::kafka::{Cluster, Consumer, Partition};
use crate::model::{Error, ErrorKind, Result};
use crate::sink::History;
use crate::transform::Plan;

/// Each topic that is read, with its number of partitions.
type Topics = BTreeMap<String, usize>;

/// The longest time between two signs of life from the cluster.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// How often an idle source looks at what announces itself with no message, such as a commit marker.
const IDLE_LOOK: Duration = Duration::from_millis(100);
/// How long a consumer group that refused its offsets is left alone.
const GROUP_PAUSE: Duration = Duration::from_secs(60);

/// Runs a [`KafkaSource`].
pub struct Kafka<'a> {
    source: &'a KafkaSource,
    progress: Vec<Offsets>,
}

impl<'a> Kafka<'a> {
    pub fn new(source: &'a KafkaSource) -> Self {
        Self { source, progress: Vec::new() }
    }
}

#[async_trait]
impl Source for Kafka<'_> {
    type Progress = Offsets;

    async fn attempt(&mut self, outlet: &mut dyn Outlet<Offsets>, control: &Control) -> Result<()> {
        self.progress.clear();
        run(self.source, &mut self.progress, outlet, control).await
    }

    fn progress(&self) -> &[Offsets] {
        &self.progress
    }
}

/// One attempt at the job.
async fn run(
    source: &KafkaSource,
    progress: &mut Vec<Offsets>,
    outlet: &mut dyn Outlet<Offsets>,
    control: &Control,
) -> Result<()> {
    try_transforms(source)?;
    let cluster = Cluster::new(&source.client)?;
    let Some(topics) = control.stop.run_until_cancelled(topics(source, &cluster)).await.transpose()? else {
        return Ok(());
    };
    *progress = outlet.open(&[]).await?;
    for (sink, offsets) in progress.iter().enumerate() {
        outlet.resume(sink, &History::default().with_delivered(offsets.tables())).await?;
    }
    require(source, &topics, progress)?;
    let mut attempt = Attempt {
        source,
        control,
        progress,
        cluster,
        cursors: Vec::new(),
        arrival: Arc::default(),
        surveyed_at: Instant::now(),
        discovered_at: Instant::now(),
        committed: BTreeMap::new(),
        refused_at: None,
    };
    attempt.start(&topics, outlet).await?;
    attempt.follow(outlet).await
}

/// Finds out whether the cluster answers, has the topics and lets them be read. Changes nothing.
pub async fn check(source: &KafkaSource) -> Result<()> {
    try_transforms(source)?;
    let consumer = Consumer::new(&source.client, &source.group, Arc::default())?;
    let topics = topics(source, &Cluster::new(&source.client)?).await?;
    require(source, &topics, &[])?;
    for topic in topics.keys() {
        consumer.check_access(topic).await?;
    }
    Ok(())
}

/// Fails if a transform does not fit the columns that the job declares.
fn try_transforms(source: &KafkaSource) -> Result<()> {
    let topics = match &source.topics {
        KafkaTopics::Named(names) => &names[..],
        KafkaTopics::Matching(_) => &["any topic".to_owned()],
    };
    for table in topics.iter().filter_map(|topic| source.read.declared_table(topic)) {
        source.transforms.iter().try_for_each(|transforms| Plan::new(transforms, &table).map(drop))?;
    }
    Ok(())
}

/// Fails unless every topic that the job names is there.
fn require(source: &KafkaSource, topics: &Topics, sinks: &[Offsets]) -> Result<()> {
    match &source.topics {
        KafkaTopics::Named(names)
            if let Some(name) = names.iter().find(|name| !topics.contains_key(*name)) =>
        {
            // A broker that has just started may not know a topic yet.
            let was_there = sinks.iter().any(|sink| sink.topics.contains_key(name));
            let kind = if was_there { ErrorKind::Transient } else { ErrorKind::InvalidJob };
            let servers = &source.client.servers;
            return Err(Error::new(
                kind,
                format!("Kafka at {servers} has no topic {name}. Create it, or correct `topic`"),
            ));
        }
        KafkaTopics::Matching(_) if topics.is_empty() => tracing::warn!("no Kafka topic matches `topic` yet"),
        _ => {}
    }
    Ok(())
}

async fn topics(source: &KafkaSource, cluster: &Cluster) -> Result<Topics> {
    let mut topics = Topics::new();
    if let KafkaTopics::Named(names) = &source.topics {
        for name in names {
            topics.extend(cluster.partition_count(name, "Read").await?.map(|count| (name.clone(), count)));
        }
        return Ok(topics);
    }
    for (name, count) in cluster.topics().await? {
        if source.topics.includes(&name)? {
            topics.insert(name, count);
        }
    }
    Ok(topics)
}

struct Attempt<'a> {
    source: &'a KafkaSource,
    control: &'a Control,
    /// By sink.
    progress: &'a mut [Offsets],
    cluster: Cluster,
    cursors: Vec<Cursor>,
    arrival: Arc<Notify>,
    surveyed_at: Instant,
    discovered_at: Instant,
    /// What the consumer group was last given.
    committed: BTreeMap<Partition, i64>,
    /// When the group last refused its offsets.
    refused_at: Option<Instant>,
}

impl Attempt<'_> {
    async fn start(&mut self, topics: &Topics, outlet: &mut dyn Outlet<Offsets>) -> Result<()> {
        let sinks = self.progress.to_vec();
        for (first, progress) in sinks.iter().enumerate().filter(|&(sink, own)| !sinks[..sink].contains(own))
        {
            let alike = (first..sinks.len()).filter(|&sink| sinks[sink] == *progress).collect();
            let mut cursor = Cursor::new(self.source, alike, progress.clone(), Arc::clone(&self.arrival))?;
            cursor.extend(self.source, topics).await?;
            self.cursors.push(cursor);
        }
        // `latest` must not be looked up afresh after a crash.
        self.checkpoint(outlet).await?;
        let partitions: usize = topics.values().sum();
        tracing::info!("reading Kafka; topics: {}, partitions: {partitions}", topics.len());
        self.control.activity.enter(Phase::Streaming);
        self.control.activity.touch();
        Ok(())
    }

    async fn follow(&mut self, outlet: &mut dyn Outlet<Offsets>) -> Result<()> {
        let Control { stop, until_caught_up, activity, .. } = self.control;
        loop {
            let mut busy = false;
            for index in 0..self.cursors.len() {
                let step = self.cursors[index].step(outlet, self.progress, self.control).await?;
                if let Some(error) = step.unreadable {
                    self.checkpoint(outlet).await?;
                    return Err(error);
                }
                busy |= step.busy;
            }
            if stop.is_cancelled() || (*until_caught_up && self.cursors.iter().all(Cursor::is_caught_up)) {
                return self.checkpoint(outlet).await;
            }
            if Instant::now() >= outlet.checkpoint_due() {
                self.checkpoint(outlet).await?;
            }
            stop.run_until_cancelled(self.survey()).await.transpose()?;
            if busy {
                tokio::task::yield_now().await;
                continue;
            }
            activity.update(|report| report.lag_seconds = Some(0.0));
            tokio::select! {
                () = self.arrival.notified() => {}
                () = stop.cancelled() => {}
                () = sleep_until(outlet.checkpoint_due().min(Instant::now() + IDLE_LOOK)) => {}
            }
        }
    }

    /// Notices an outage, which a consumer would wait out in silence, and new partitions.
    async fn survey(&mut self) -> Result<()> {
        let discovers =
            self.source.discovery.is_some_and(|interval| self.discovered_at.elapsed() >= interval);
        if !discovers && self.surveyed_at.elapsed() < HEARTBEAT {
            return Ok(());
        }
        let topics = topics(self.source, &self.cluster).await?;
        self.control.activity.touch();
        self.surveyed_at = Instant::now();
        if discovers {
            self.discovered_at = self.surveyed_at;
            for cursor in &mut self.cursors {
                cursor.extend(self.source, &topics).await?;
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self, outlet: &mut dyn Outlet<Offsets>) -> Result<()> {
        for mut cursor in std::mem::take(&mut self.cursors) {
            cursor.record(self.progress)?;
            match self.cursors.iter_mut().find(|other| other.progress() == cursor.progress()) {
                Some(other) => other.absorb(cursor),
                None => self.cursors.push(cursor),
            }
        }
        outlet.checkpoint(Scope::All, self.progress).await?;
        if self.source.commits && self.refused_at.is_none_or(|then| then.elapsed() > GROUP_PAUSE) {
            self.commit_group().await;
        }
        Ok(())
    }

    /// Moves the consumer group up to the slowest sink. Nothing is lost if that fails.
    async fn commit_group(&mut self) {
        let mut slowest = BTreeMap::new();
        for (partition, offset) in self.cursors.iter().flat_map(Cursor::restart_points) {
            slowest.entry(partition).and_modify(|least| *least = offset.min(*least)).or_insert(offset);
        }
        let Some(cursor) = self.cursors.first().filter(|_| slowest != self.committed) else { return };
        match cursor.consumer().commit(slowest.clone().into_iter().collect()).await {
            Ok(()) => self.committed = slowest,
            Err(error) => {
                tracing::warn!("{error}. The job goes on from its own checkpoint");
                self.refused_at = Some(Instant::now());
            }
        }
    }
}
