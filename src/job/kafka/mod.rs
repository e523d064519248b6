//! The options of the Kafka source and sink.

mod client;
mod sink;
mod source;
mod topic;

pub use client::KafkaClient;
pub use sink::{CHECKPOINT_TOPIC, KafkaSink, KafkaTransactions, Partitioning};
pub use source::{KafkaSource, KafkaStart, KafkaTopics};
pub use topic::{TopicPart, push_topic_text, topic_name};
