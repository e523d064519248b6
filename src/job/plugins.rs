//! Every source and sink, by name.

use std::sync::Arc;

use super::file::document::PluginBlock;
use super::{ConsoleSink, DatabaseSource, Form, Inherited, JdbcSink, LocalFileSink, Transforms};
use crate::format::FormatOptions;

/// One of a job's sources.
#[derive(Clone, Debug)]
pub enum SourceSpec {
    Database(Box<DatabaseSource>),
    #[cfg(feature = "kafka")]
    Kafka(Box<super::KafkaSource>),
}

impl SourceSpec {
    pub(super) fn parse<'a>(block: &'a PluginBlock, inherited: &mut Inherited<'a>) -> Option<Self> {
        let options = &block.options;
        match block.name.as_str() {
            "opengauss-cdc" | "postgres-cdc" => {
                inherited.read_default_format(options.get("format"));
                DatabaseSource::parse(options, inherited, Form::File).map(Box::new).map(Self::Database)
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

    pub fn database(&self) -> Option<&DatabaseSource> {
        match self {
            Self::Database(source) => Some(source),
            #[cfg(feature = "kafka")]
            Self::Kafka(_) => None,
        }
    }

    /// Lets the source know what becomes of its tables.
    pub(super) fn feeding(mut self, sinks: &[SinkSpec]) -> Self {
        let transforms = || sinks.iter().map(|sink| sink.transforms.clone()).collect();
        match &mut self {
            _ if sinks.iter().all(|sink| sink.transforms.is_empty()) => {}
            Self::Database(source) => source.transforms = transforms(),
            #[cfg(feature = "kafka")]
            Self::Kafka(source) => (source.transforms, source.read.quotes_values) = (transforms(), false),
        }
        self
    }

    /// Names the source's state. Made of ASCII letters, digits, `_`, `-` and `.`.
    pub fn id(&self) -> &str {
        match self {
            Self::Database(source) => &source.slot,
            #[cfg(feature = "kafka")]
            Self::Kafka(source) => &source.id,
        }
    }
}

/// What a sink's block gets from one source.
#[derive(Clone, Debug)]
pub struct Feed {
    pub source: SourceSpec,
    pub transforms: Transforms,
}

/// One of a job's sinks, as one source has it.
#[derive(Clone, Debug)]
pub struct SinkSpec {
    /// The plugin's name in lower case, with a number from its second use on: `jdbc`, `jdbc-2`.
    pub id: String,
    pub transforms: Transforms,
    /// Of every source that reaches the block, this one included.
    pub feeds: Arc<[Feed]>,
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
    /// Whether the options make the sink commit its checkpoint with its data.
    pub fn keeps_checkpoint(&self) -> bool {
        match self {
            Self::Console(_) => false,
            Self::LocalFile(_) => true,
            Self::Jdbc(sink) => sink.keeps_checkpoint(),
            #[cfg(feature = "kafka")]
            Self::Kafka(sink) => sink.transactions.is_some(),
        }
    }

    /// Whether the sink can be told that a table starts over.
    pub fn carries_truncate(&self) -> bool {
        match self {
            Self::Console(sink) => sink.format.carries_truncate(),
            Self::LocalFile(sink) => sink.format.lines().is_none_or(FormatOptions::carries_truncate),
            Self::Jdbc(sink) => sink.query.is_none(),
            #[cfg(feature = "kafka")]
            Self::Kafka(sink) => sink.format.carries_truncate(),
        }
    }

    /// `source` is `None` if it has been refused.
    pub(super) fn parse(
        block: &PluginBlock,
        source: Option<&SourceSpec>,
        feeds: &Arc<[Feed]>,
        inherited: &Inherited,
    ) -> Option<Self> {
        let options = &block.options;
        match block.name.as_str() {
            "console" => Some(Self::Console(ConsoleSink::parse(options, inherited))),
            "localfile" => {
                let ids = feeds.iter().map(|feed| feed.source.id());
                let siblings =
                    ids.filter(|&id| Some(id) != source.map(SourceSpec::id)).map(str::to_owned).collect();
                LocalFileSink::parse(options, inherited)
                    .map(|sink| Self::LocalFile(LocalFileSink { siblings, ..sink }))
            }
            "jdbc" => JdbcSink::parse(options, source, feeds, inherited).map(Box::new).map(Self::Jdbc),
            #[cfg(feature = "kafka")]
            "kafka" => {
                super::KafkaSink::parse(options, source, inherited).map(|sink| Self::Kafka(Box::new(sink)))
            }
            #[cfg(not(feature = "kafka"))]
            "kafka" => block.unknown("sink in this build", "a build with the feature `kafka`"),
            _ => block.unknown("sink", "Console, LocalFile, Jdbc or Kafka"),
        }
    }
}
