//! Partitions, and librdkafka's lists of them.

use std::fmt;

use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

/// Displays as `topic-0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    /// Every partition of a topic that has `count` of them.
    pub fn all(topic: &str, count: usize) -> impl Iterator<Item = Self> {
        (0..).take(count).map(|number| Self { topic: topic.to_owned(), number })
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

pub fn listed(partitions: &[Partition]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}

pub fn with_offsets(offsets: &[(Partition, i64)]) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(Offset::Offset(*offset))?;
    }
    Ok(list)
}

pub fn offsets_of(partitions: &[Partition], answer: &TopicPartitionList) -> KafkaResult<Vec<Option<i64>>> {
    let offset = |partition: &Partition| match answer.find_partition(&partition.topic, partition.number) {
        Some(element) => element.error().map(|()| absolute(element.offset())),
        None => Ok(None),
    };
    partitions.iter().map(offset).collect()
}

pub fn absolute(offset: Offset) -> Option<i64> {
    if let Offset::Offset(offset) = offset { Some(offset) } else { None }
}
