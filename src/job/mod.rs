//! Job files and their typed options.
//!
//! [`syntax`] turns text into a tree, [`document`] splits the tree into blocks, and each plugin reads
//! its block through [`Options`], which gathers every problem before the job is refused.

mod builder;
mod console;
mod database_options;
mod database_source;
mod debezium;
mod definition;
mod document;
mod endpoint;
mod endpoint_options;
mod env;
mod file;
mod inherited;
mod jdbc;
mod jdbc_address;
#[cfg(feature = "kafka")]
mod kafka_client;
#[cfg(feature = "kafka")]
mod kafka_sink;
#[cfg(feature = "kafka")]
mod kafka_source;
#[cfg(feature = "kafka")]
mod kafka_topic;
mod local_file;
mod metadata;
mod options;
mod password;
mod plugins;
mod problems;
mod read_options;
mod selection;
mod setting;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod time_zone;
mod url;
mod wiring;

pub use builder::JobBuilder;
pub use console::ConsoleSink;
pub use database_source::*;
use definition::Form;
pub use definition::Job;
pub use endpoint::*;
pub use env::Env;
pub use inherited::Inherited;
pub use jdbc::{DataSaveMode, JdbcSink, SchemaSaveMode};
pub use jdbc_address::JdbcAddress;
#[cfg(feature = "kafka")]
pub use kafka_client::KafkaClient;
#[cfg(feature = "kafka")]
pub use kafka_sink::{CHECKPOINT_TOPIC, KafkaSink, KafkaTransactions, Partitioning};
#[cfg(feature = "kafka")]
pub use kafka_source::{KafkaSource, KafkaStart, KafkaTopics};
#[cfg(feature = "kafka")]
pub use kafka_topic::{TopicPart, push_topic_text, topic_name};
pub use local_file::LocalFileSink;
pub use metadata::MetadataKey;
pub use options::{Options, read_pairs};
pub use plugins::{SinkKind, SinkSpec, SourceSpec};
pub use selection::{ColumnSelection, TableSelection, table_name};
use setting::Setting;
pub use template::Template;
