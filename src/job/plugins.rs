//! Every source and sink, by name.

use super::document::PluginBlock;
use super::{ConsoleSink, DatabaseSource, Form, Inherited, JdbcSink, LocalFileSink, MetadataKey};
use crate::format::Format;

/// A job's one source.
#[derive(Clone, Debug)]
pub enum SourceSpec {
    Database(Box<DatabaseSource>),
    #[cfg(feature = "kafka")]
    Kafka(Box<super::KafkaSource>),
}

impl SourceSpec {
    pub(super) fn parse(block: &PluginBlock, inherited: &mut Inherited) -> Option<Self> {
        let options = &block.options;
        match block.name.as_str() {
            "opengauss-cdc" | "postgres-cdc" => {
                let formats =
                    [("DEFAULT", None), ("COMPATIBLE_DEBEZIUM_JSON", Some(Format::CompatibleDebeziumJson))];
                inherited.format = options.get("format").choice(&formats).flatten();
                let source = DatabaseSource::parse(options, inherited, Form::File)?;
                inherited.database = Some(source.endpoint.clone());
                Some(Self::Database(Box::new(source)))
            }
            #[cfg(feature = "kafka")]
            "kafka" => {
                super::KafkaSource::parse(options, inherited).map(|source| Self::Kafka(Box::new(source)))
            }
            #[cfg(not(feature = "kafka"))]
            "kafka" => block.unknown("source in this build", "a build with the feature `kafka`"),
            _ => block.unknown("source", "Opengauss-CDC, Postgres-CDC or Kafka"),
        }
    }

    /// Names the job's state. Made of ASCII letters, digits, `_`, `-` and `.`.
    pub(super) fn id(&self) -> &str {
        match self {
            Self::Database(source) => &source.slot,
            #[cfg(feature = "kafka")]
            Self::Kafka(source) => &source.id,
        }
    }
}

/// One of a job's sinks.
#[derive(Clone, Debug)]
pub struct SinkSpec {
    /// The plugin's name in lower case, with a number from its second use on: `jdbc`, `jdbc-2`.
    pub id: String,
    /// The columns that the `Metadata` transforms on this sink's path append, in order.
    pub metadata: Vec<(MetadataKey, String)>,
    pub kind: SinkKind,
}

#[derive(Clone, Debug)]
pub enum SinkKind {
    Console(ConsoleSink),
    LocalFile(LocalFileSink),
    Jdbc(Box<JdbcSink>),
    #[cfg(feature = "kafka")]
    Kafka(Box<super::KafkaSink>),
}

impl SinkKind {
    pub(super) fn parse(block: &PluginBlock, inherited: &Inherited) -> Option<Self> {
        let options = &block.options;
        match block.name.as_str() {
            "console" => Some(Self::Console(ConsoleSink::parse(options, inherited))),
            "localfile" => LocalFileSink::parse(options, inherited).map(Self::LocalFile),
            "jdbc" => JdbcSink::parse(options, inherited).map(Box::new).map(Self::Jdbc),
            #[cfg(feature = "kafka")]
            "kafka" => super::KafkaSink::parse(options, inherited).map(|sink| Self::Kafka(Box::new(sink))),
            #[cfg(not(feature = "kafka"))]
            "kafka" => block.unknown("sink in this build", "a build with the feature `kafka`"),
            _ => block.unknown("sink", "Console, LocalFile, Jdbc or Kafka"),
        }
    }
}
