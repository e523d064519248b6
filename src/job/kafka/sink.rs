use super::topic::TopicTemplate;
use crate::format::{Format, FormatOptions};
use crate::job::{Inherited, KafkaClient, Options, SourceSpec, Template, topic_name};

/// The `Kafka` sink.
#[derive(Clone, Debug)]
pub struct KafkaSink {
    pub client: KafkaClient,
    /// Without one, the format names the topic.
    pub topic: Option<TopicTemplate>,
    pub format: FormatOptions,
    pub partitioning: Partitioning,
    /// `partition_key_fields`; empty for the table's own key.
    pub key_fields: Vec<Template>,
    /// Present under `semantics = EXACTLY_ONCE`.
    pub transactions: Option<KafkaTransactions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitioning {
    ByKey,
    /// `partition`.
    Fixed(i32),
    /// `assign_partitions`.
    ByContent(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct KafkaTransactions {
    /// `transaction_prefix`.
    pub prefix: String,
    pub checkpoint_topic: String,
}

/// The default of `checkpoint_topic`.
pub const CHECKPOINT_TOPIC: &str = "gauss-cdc-checkpoints";

impl KafkaSink {
    pub(in crate::job) fn parse(
        options: &Options,
        source: Option<&SourceSpec>,
        inherited: &Inherited,
    ) -> Option<Self> {
        let client = KafkaClient::parse(options);
        let format = inherited.format(options, &["format"], Format::Json);
        let (topic, keys) = (options.get("topic"), options.get("partition_key_fields"));
        let (topic, key_fields) = if format.format == Format::CompatibleDebeziumJson {
            keys.refused("compatible_debezium_json has Debezium's own keys");
            (TopicTemplate::parse(&topic), Vec::new())
        } else {
            (TopicTemplate::parse(&topic.required()), keys.list().unwrap_or_default())
        };

        let (fixed, by_content) = (options.get("partition"), options.get("assign_partitions"));
        if fixed.is_given() {
            keys.refused("`partition` is given too");
            by_content.refused("`partition` is given too");
        }
        let partitioning = match (fixed.number(0..=i32::MAX), by_content.list()) {
            (Some(number), _) => Partitioning::Fixed(number),
            (None, Some(texts)) => {
                by_content
                    .warn("spreads one row's changes over partitions, so readers may see them out of order");
                Partitioning::ByContent(texts)
            }
            (None, None) => Partitioning::ByKey,
        };
        let is_own_key =
            |field: &String| field.starts_with("${primary_key") || field.starts_with("${unique_key");
        if inherited.has_changes && !key_fields.iter().all(is_own_key) {
            keys.warn("keeps a row's changes in order only while those columns keep their values");
        }
        let key_fields = key_fields.into_iter().map(Template::new).collect();
        let transactions = KafkaTransactions::parse(options, inherited);
        let sink = Self { client: client?, topic, format, partitioning, key_fields, transactions };
        if let Some(why) =
            sink.topic.as_ref().and_then(TopicTemplate::fixed).and_then(|name| sink.clash(name, source))
        {
            options.get("topic").error(format_args!("{why}; choose another"));
        }
        Some(sink)
    }

    /// Why the sink must not write changes to this topic.
    fn clash(&self, topic: &str, source: Option<&SourceSpec>) -> Option<&'static str> {
        if self.transactions.as_ref().is_some_and(|mode| mode.checkpoint_topic == topic) {
            return Some("holds the checkpoints");
        }
        let SourceSpec::Kafka(source) = source? else { return None };
        let is_read = source.client.servers == self.client.servers && source.topics.includes(topic).ok()?;
        is_read.then_some("is read by the job's source, so each message would go round for ever")
    }
}

impl KafkaTransactions {
    fn parse(options: &Options, inherited: &Inherited) -> Option<Self> {
        let semantics = options.get("semantics");
        let asked = semantics.choice(&[("NON", false), ("AT_LEAST_ONCE", false), ("EXACTLY_ONCE", true)]);
        if inherited.exactly_once && asked == Some(false) {
            semantics.ignored("the source's `exactly_once` turns on EXACTLY_ONCE");
        }
        let (prefix, topic) = (options.get("transaction_prefix"), options.get("checkpoint_topic"));
        if !inherited.exactly_once && asked != Some(true) {
            prefix.ignored("`semantics` is not EXACTLY_ONCE");
            topic.ignored("`semantics` is not EXACTLY_ONCE");
            return None;
        }
        Some(Self {
            prefix: prefix.name().unwrap_or_else(|| "gauss-cdc".to_owned()),
            checkpoint_topic: topic.parse(topic_name).unwrap_or_else(|| CHECKPOINT_TOPIC.to_owned()),
        })
    }
}
