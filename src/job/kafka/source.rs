use std::collections::BTreeMap;
use std::time::Duration;

use super::topic::fits_topic;
use crate::format::ReadOptions;
use crate::job::{
    CHECKPOINT_TOPIC, Inherited, KafkaClient, Options, Setting, Transforms, TruncateMode, topic_name,
};
use crate::model::{Pattern, Result};

/// The `Kafka` source.
#[derive(Clone, Debug)]
pub struct KafkaSource {
    pub client: KafkaClient,
    pub topics: KafkaTopics,
    /// `consumer.group`.
    pub group: String,
    /// Names the job's state: after the group if the job gives one, or else after the topics.
    pub id: String,
    /// `commit_on_checkpoint`.
    pub commits: bool,
    pub start: KafkaStart,
    /// How often to look for new partitions and topics, if at all.
    pub discovery: Option<Duration>,
    pub read: ReadOptions,
    pub truncates: TruncateMode,
    /// Those on the way to each sink; empty if the job has none.
    pub transforms: Vec<Transforms>,
}

#[derive(Clone, Debug)]
pub enum KafkaTopics {
    Named(Vec<String>),
    Matching(Pattern),
}

/// `start_mode`: where a sink with no checkpoint starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KafkaStart {
    GroupOffsets,
    Earliest,
    Latest,
    /// In milliseconds since the Unix epoch.
    Timestamp(i64),
    /// By `topic-0`.
    Offsets(BTreeMap<String, i64>),
}

const DEFAULT_GROUP: &str = "SeaTunnel-Consumer-Group";
const DEFAULT_DISCOVERY: Duration = Duration::from_secs(10);

impl KafkaSource {
    pub(in crate::job) fn parse(options: &Options, inherited: &mut Inherited) -> Option<Self> {
        let client = KafkaClient::parse(options);
        let topics = KafkaTopics::parse(options);
        let group = group(options);
        let commits = options.get("commit_on_checkpoint").boolean().unwrap_or(true);
        let start = KafkaStart::parse(options);
        let discovery = match options.get("partition-discovery.interval-millis").number(-1..=i32::MAX) {
            None => Some(DEFAULT_DISCOVERY),
            Some(..=0) => None,
            Some(millis) => Some(Duration::from_millis(millis.unsigned_abs().into())),
        };
        let (read, truncates) = (ReadOptions::parse(options), TruncateMode::parse(options));
        inherited.has_changes = read.as_ref().is_some_and(|read| read.format.marks_deletes());
        options.get("poll.timeout").ignored("messages are delivered as they arrive");
        options.get("where_condition").refused("filter messages with the Sql transform");
        options.get("table_list").refused("list the topics in `topic`, or run one job for each schema");
        // Unrelated jobs share the default group, and must not share a checkpoint.
        let id = match &group {
            Some(group) => state_name("group", group),
            None => state_name("topic", &topics.as_ref()?.1),
        };
        let group = group.unwrap_or_else(|| DEFAULT_GROUP.to_owned());
        Some(Self {
            client: client?,
            topics: topics?.0,
            group,
            id,
            commits,
            start: start?,
            discovery,
            read: read?,
            truncates,
            transforms: Vec::new(),
        })
    }
}

fn group(options: &Options) -> Option<String> {
    let group = options.get("consumer.group");
    if !group.is_given() {
        group.warn(
            "is not given, so this job shares its checkpoint's name and its group's offsets with any other \
             such job on the same topics. Give each job a group of its own",
        );
    }
    group.name()
}

/// A short name of safe characters. A checksum stands in for whatever it leaves out of `text`.
fn state_name(kind: &str, text: &str) -> String {
    let kept: String = text.chars().filter(|&character| fits_topic(character)).take(40).collect();
    if kept == text {
        format!("kafka-{kind}-{kept}")
    } else {
        format!("kafka-{kind}-{kept}-{:08x}", crc32fast::hash(text.as_bytes()))
    }
}

impl KafkaTopics {
    /// The topics, and a text that stands for them.
    fn parse(options: &Options) -> Option<(Self, String)> {
        let topic = options.get("topic").required();
        if options.get("pattern").boolean() == Some(true) {
            return topic
                .parse(|text| Pattern::new(text).map(|pattern| (Self::Matching(pattern), text.to_owned())));
        }
        let names = topic.list()?;
        let wrong = names.iter().find_map(|name| topic_name(name).err());
        if let Some(rule) = wrong.or(names.is_empty().then_some("must name a topic")) {
            topic.error(format_args!("{rule}, unless `pattern = true`"));
        }
        let text = names.join(",");
        Some((Self::Named(names), text))
    }

    /// A pattern never matches the brokers' own topics, nor the sinks' checkpoints.
    pub fn includes(&self, topic: &str) -> Result<bool> {
        match self {
            Self::Named(names) => Ok(names.iter().any(|name| name == topic)),
            Self::Matching(_) if topic.starts_with("__") || topic == CHECKPOINT_TOPIC => Ok(false),
            Self::Matching(pattern) => pattern.matches(topic),
        }
    }
}

impl KafkaStart {
    fn parse(options: &Options) -> Option<Self> {
        let modes = [
            ("group_offsets", Self::GroupOffsets),
            ("earliest", Self::Earliest),
            ("latest", Self::Latest),
            ("timestamp", Self::Timestamp(0)),
            ("specific_offsets", Self::Offsets(BTreeMap::new())),
        ];
        let (time, offsets) = (options.get("start_mode.timestamp"), options.map("start_mode.offsets"));
        let mode = options.get("start_mode").choice(&modes).unwrap_or(Self::GroupOffsets);
        if !matches!(mode, Self::Timestamp(_)) {
            time.ignored("`start_mode` is not timestamp");
        }
        if !matches!(mode, Self::Offsets(_)) {
            offsets.iter().for_each(|(_, offset)| offset.ignored("`start_mode` is not specific_offsets"));
        }
        match mode {
            Self::Timestamp(_) => {
                time.required().number(0..=chrono::Utc::now().timestamp_millis()).map(Self::Timestamp)
            }
            Self::Offsets(_) if offsets.is_empty() => {
                options.error("`start_mode.offsets` is required, as in { my_topic-0 = 5 }");
                None
            }
            Self::Offsets(_) => {
                let offset =
                    |(name, offset): &(String, Setting)| Some((name.clone(), offset.number(0..=i64::MAX)?));
                Some(Self::Offsets(offsets.iter().filter_map(offset).collect()))
            }
            mode => Some(mode),
        }
    }
}
