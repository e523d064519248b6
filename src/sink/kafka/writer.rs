//! Turns changes into records.

use super::partitioner;
use super::producer::{Producer, Record};
use super::route::Route;
use super::topics::Topics;
use crate::fail_point;
use crate::format::{Encoder, Format, Messages};
use crate::job::{KafkaSink, Partitioning};
use crate::kafka::{Broadcast, Cluster};
use crate::model::{Batch, Change, ChangeKind, Result, Table, TableCache};

/// How many changes are encoded before they are sent. A format can make a batch many times larger.
const CHANGES_AT_ONCE: usize = 256;

pub struct Writer {
    options: KafkaSink,
    topics: Topics,
    encoder: Encoder,
    routes: TableCache<Route>,
    messages: Messages,
    topic: String,
    key: Vec<u8>,
    last_broadcast: u64,
}

impl Writer {
    pub fn new(options: &KafkaSink, cluster: Cluster) -> Self {
        Self {
            options: options.clone(),
            topics: Topics::new(cluster, &options.partitioning),
            encoder: Encoder::new(&options.format),
            routes: TableCache::default(),
            messages: Messages::records(),
            topic: String::new(),
            key: Vec::new(),
            last_broadcast: 0,
        }
    }

    /// Finds what is wrong with a table's topic or key before its first change does.
    pub async fn prepare(&mut self, table: &Table) -> Result<()> {
        if let Some(topic) = self.routes.get(table, || Route::new(&self.options, table))?.fixed_topic() {
            self.topics.partition_count(topic).await?;
        }
        Ok(())
    }

    pub async fn write(&mut self, batch: &Batch, producer: &mut Producer) -> Result<()> {
        let mut changes = batch.changes();
        let mut owners = Vec::with_capacity(CHANGES_AT_ONCE);
        while changes.len() > 0 {
            self.messages.clear();
            owners.clear();
            for change in changes.by_ref().take(CHANGES_AT_ONCE) {
                self.encoder.encode(change, &mut self.messages)?;
                owners.resize(self.messages.len(), change);
            }
            self.send(&owners, producer).await?;
        }
        producer.check().await
    }

    /// Sends the encoded messages, each of which came from the change at its place in `owners`.
    async fn send(&mut self, owners: &[Change<'_>], producer: &mut Producer) -> Result<()> {
        let format_has_keys = self.options.format.format == Format::CompatibleDebeziumJson;
        for (message, &change) in self.messages.iter().zip(owners) {
            let route = &*self.routes.get(change.table(), || Route::new(&self.options, change.table()))?;
            let topic = route.topic(change, &message, &mut self.topic)?;
            let count = self.topics.partition_count(topic).await?;
            let key = if format_has_keys {
                message.key
            } else {
                Some(route.key(change, &message, &mut self.key)?)
            };
            let partitioning = &self.options.partitioning;
            let (hashed, value) = (key.unwrap_or(route.table_name()), message.value);
            let partition = partitioner::choose(partitioning, hashed, value.unwrap_or_default(), count);
            let record = Record { subject: &route.subject, topic, partition, key, value, broadcast: None };
            if change.kind() != ChangeKind::Truncate {
                producer.send(&record).await?;
                continue;
            }
            let partitions = match partitioning {
                Partitioning::Fixed(_) => partition..partition + 1,
                _ => 0..count as i32,
            };
            let now = chrono::Utc::now().timestamp_micros().unsigned_abs();
            self.last_broadcast = now.max(self.last_broadcast + 1);
            let broadcast = Some(Broadcast {
                id: self.last_broadcast,
                copies: partitions.len(),
                snapshot: change.is_snapshot(),
            });
            for partition in partitions {
                producer.send(&Record { partition, broadcast, ..record }).await?;
            }
            producer.flush().await?;
            fail_point::pass("kafka-truncate-sent");
        }
        Ok(())
    }
}
