//! The topics that are written to.

use std::collections::HashMap;

use super::partitioner;
use crate::job::{Partitioning, topic_name};
use crate::kafka::Cluster;
use crate::model::{Error, Result};

/// A topic keeps the number of partitions that it had when first used, so that keys stay put until
/// the sink reconnects.
pub struct Topics {
    cluster: Cluster,
    needed: usize,
    partition_counts: HashMap<String, usize>,
}

impl Topics {
    pub fn new(cluster: Cluster, partitioning: &Partitioning) -> Self {
        Self { cluster, needed: partitioner::needed(partitioning), partition_counts: HashMap::new() }
    }

    /// The number of partitions of a topic, which is created if it is missing.
    pub async fn partition_count(&mut self, topic: &str) -> Result<usize> {
        match self.inspect(topic).await? {
            Some(count) => Ok(count),
            None => {
                let wanted = i32::try_from(self.needed).ok().filter(|&needed| needed > 1);
                let count = self.cluster.create_topic(topic, wanted, &[]).await?;
                self.adopt(topic, count)
            }
        }
    }

    /// The number of partitions of a topic, if it exists. Fails if the job cannot use it.
    pub async fn inspect(&mut self, topic: &str) -> Result<Option<usize>> {
        if let Some(&count) = self.partition_counts.get(topic) {
            return Ok(Some(count));
        }
        topic_name(topic).map_err(|rule| {
            Error::invalid_job(format!("the Kafka topic {topic:?} {rule}. Change `topic`"))
        })?;
        self.cluster.partition_count(topic, "Write").await?.map(|count| self.adopt(topic, count)).transpose()
    }

    fn adopt(&mut self, topic: &str, count: usize) -> Result<usize> {
        if count < self.needed {
            return Err(Error::invalid_job(format!(
                "`partition` or `assign_partitions` needs {} partitions, and the Kafka topic {topic} has {count}",
                self.needed
            )));
        }
        self.partition_counts.insert(topic.to_owned(), count);
        Ok(count)
    }
}
