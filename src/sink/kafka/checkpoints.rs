//! Checkpoints in a compacted topic: the key is the transactional id, so only the one live producer
//! writes it, and the last committed value counts.
//!
//! Jobs share the topic, and a reader of committed records stops at anyone's open transaction. So
//! reaching the end of what can be read proves nothing: a later checkpoint of ours may lie behind
//! it. We read up to the true end, as it was once our old producer had been shut out.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::producer::{Producer, Record};
use crate::fail_point;
use crate::job::KafkaTransactions;
use crate::kafka::{Acl, Cluster, Consumer, Partition};
use crate::model::{Checkpoint, Error, Result};
use crate::sink::SinkContext;

pub struct Checkpoints {
    partition: Partition,
    transactional_id: String,
    committed: Option<Checkpoint>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    checkpoint: String,
}

const VERSION: u32 = 1;
/// What the job needs on the topic.
const OPERATIONS: &str = "Read and Write";
/// Only closed segments are compacted, so they are kept small.
const TOPIC_SETTINGS: &[(&str, &str)] = &[("cleanup.policy", "compact"), ("segment.bytes", "16777216")];
/// How many offsets from the end are searched first. Each further step goes 16 times as far.
const FIRST_STEP: i64 = 256;

impl Checkpoints {
    pub fn new(mode: &KafkaTransactions, context: &SinkContext) -> Self {
        Self {
            partition: Partition { topic: mode.checkpoint_topic.clone(), number: 0 },
            transactional_id: format!("{}-{}", mode.prefix, context.id()),
            committed: None,
        }
    }

    pub fn transactional_id(&self) -> &str {
        &self.transactional_id
    }

    /// Creates the topic if it is missing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<()> {
        if !self.inspect(cluster).await? {
            cluster.create_topic(&self.partition.topic, Some(1), TOPIC_SETTINGS).await?;
        }
        Ok(())
    }

    /// Fails if the topic is there and cannot be used. Changes nothing.
    pub async fn check(&self, cluster: &Cluster) -> Result<()> {
        if self.inspect(cluster).await? {
            self.reader(cluster, Arc::default()).await?;
        }
        Ok(())
    }

    /// Whether the topic exists. Fails if it would let a checkpoint expire.
    async fn inspect(&self, cluster: &Cluster) -> Result<bool> {
        let topic = &self.partition.topic;
        if cluster.partition_count(topic, OPERATIONS).await?.is_none() {
            return Ok(false);
        }
        match cluster.topic_setting(topic, "cleanup.policy").await {
            Some(policy) if policy.contains("delete") => Err(Error::invalid_job(format!(
                "the Kafka topic {topic} has cleanup.policy={policy}, so checkpoints in it would expire. \
                 Set cleanup.policy=compact, or choose another `checkpoint_topic`"
            ))),
            Some(_) => Ok(true),
            None => {
                tracing::warn!(
                    "Kafka does not show the cleanup.policy of topic {topic}. Make sure that it is compact. \
                     {} to have that checked",
                    Acl::Topic("DescribeConfigs", topic).advice()
                );
                Ok(true)
            }
        }
    }

    /// The last checkpoint that was committed. The producer must have been started.
    pub async fn load(&mut self, cluster: &Cluster) -> Result<Option<Checkpoint>> {
        let arrival = Arc::new(Notify::new());
        let mut consumer = self.reader(cluster, Arc::clone(&arrival)).await?;
        let marks = consumer.watermarks(vec![self.partition.clone()]).await?.pop().unwrap_or_default();
        let (mut end, mut step) = (marks.end, FIRST_STEP);
        while end > marks.start {
            let start = marks.start.max(end - step);
            let found =
                self.last_value(&mut consumer, &arrival, start..end, cluster.options().timeout).await?;
            consumer.remove(&self.partition)?;
            if let Some(value) = found {
                self.committed = (!value.is_empty()).then(|| self.decode(&value)).transpose()?;
                break;
            }
            (end, step) = (start, step.saturating_mul(16));
        }
        Ok(self.committed.clone())
    }

    /// Commits the producer's transaction, with this checkpoint in it.
    pub async fn commit(&mut self, producer: &mut Producer, checkpoint: &Checkpoint) -> Result<()> {
        if producer.is_in_transaction() {
            fail_point::pass("kafka-transaction-open");
        }
        if producer.is_in_transaction() || self.committed.as_ref() != Some(checkpoint) {
            self.store(producer, Some(&encode(checkpoint)?)).await?;
            self.committed = Some(checkpoint.clone());
        }
        Ok(())
    }

    /// Also aborts whatever transaction the job left open.
    pub async fn forget(&self, cluster: &Cluster) -> Result<()> {
        if cluster.partition_count(&self.partition.topic, OPERATIONS).await?.is_none() {
            return Ok(());
        }
        self.store(&mut Producer::start(cluster.options(), Some(&self.transactional_id)).await?, None).await
    }

    /// A first run has nothing to read, but should not leave a missing ACL for a restart to find.
    async fn reader(&self, cluster: &Cluster, arrival: Arc<Notify>) -> Result<Consumer> {
        let consumer = Consumer::of_checkpoints(cluster.options(), &self.transactional_id, arrival)?;
        consumer.check_access(&self.partition.topic).await?;
        Ok(consumer)
    }

    async fn store(&self, producer: &mut Producer, value: Option<&[u8]>) -> Result<()> {
        let record = Record {
            subject: &Arc::new("the checkpoint".to_owned()),
            topic: &self.partition.topic,
            partition: self.partition.number,
            key: Some(self.transactional_id.as_bytes()),
            value,
            broadcast: None,
        };
        producer.send(&record).await?;
        producer.flush().await?;
        fail_point::pass("kafka-checkpoint-sent");
        producer.commit().await
    }

    /// Our last value among these offsets or later ones; empty for a tombstone.
    async fn last_value(
        &self,
        consumer: &mut Consumer,
        arrival: &Notify,
        offsets: Range<i64>,
        timeout: Duration,
    ) -> Result<Option<Vec<u8>>> {
        consumer.add(vec![(self.partition.clone(), offsets.start)]).await?;
        let (mut last, mut reached, mut moved_at) = (None, offsets.start, Instant::now());
        loop {
            while let Some(message) = consumer.poll()? {
                if message.key() == Some(self.transactional_id.as_bytes()) {
                    last = Some(message.payload().unwrap_or_default().to_vec());
                }
                if message.offset() >= offsets.end {
                    return Ok(last);
                }
            }
            match consumer.positions()?.pop() {
                Some((_, position)) if position >= offsets.end => return Ok(last),
                Some((_, position)) if position > reached => (reached, moved_at) = (position, Instant::now()),
                _ if moved_at.elapsed() > timeout => {
                    return Err(Error::transient(format!(
                        "cannot read the Kafka topic {} past offset {reached}: a broker is down, or another job \
                         died while committing. Start that job, or wait for its transaction to time out",
                        self.partition.topic
                    )));
                }
                _ => drop(tokio::time::timeout(Duration::from_millis(100), arrival.notified()).await),
            }
        }
    }

    fn decode(&self, value: &[u8]) -> Result<Checkpoint> {
        decode(value).ok_or_else(|| {
            Error::fatal(format!(
                "the checkpoint {} in the Kafka topic {} is damaged or from a newer gauss-cdc. \
                 Upgrade this one, or run `gauss-cdc drop` and start again",
                self.transactional_id, self.partition.topic
            ))
        })
    }
}

fn encode(checkpoint: &Checkpoint) -> Result<Vec<u8>> {
    serde_json::to_vec(&Stored { version: VERSION, checkpoint: checkpoint.as_str().to_owned() })
        .map_err(Error::fatal)
}

fn decode(value: &[u8]) -> Option<Checkpoint> {
    let stored = serde_json::from_slice::<Stored>(value).ok().filter(|stored| stored.version == VERSION)?;
    Some(Checkpoint::from_stored(stored.checkpoint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_and_no_other() {
        let stored = include_bytes!("checkpoint-v1.json").trim_ascii_end();
        let checkpoint = Checkpoint::from_stored(r#"a "b""#);
        assert_eq!(encode(&checkpoint).unwrap(), stored);
        assert_eq!(decode(stored), Some(checkpoint));
        assert_eq!(decode(br#"{"version":2,"checkpoint":"a"}"#), None);
    }
}
