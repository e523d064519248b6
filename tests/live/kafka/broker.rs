//! A broker for a case, and jobs that read from it.

use std::collections::HashMap;
use std::fs;
use std::ops::Deref;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gauss_cdc::internals::kafka::TestClient;
use rdkafka::Message;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::Value;
use tempfile::TempDir;

use super::node::Node;
use crate::support::*;

pub const CHECKPOINTS: &str = "gauss-cdc-checkpoints";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Apache Kafka, and a client that may do anything there.
pub struct Broker {
    client: TestClient,
    node: Mutex<Node>,
}

impl Deref for Broker {
    type Target = TestClient;

    fn deref(&self) -> &TestClient {
        &self.client
    }
}

impl Broker {
    /// Started by the first case that needs it. It ends with the tests.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(Broker::own);
        &SHARED
    }

    /// One that the case may kill.
    pub fn own() -> Self {
        let node = Node::create();
        Self { client: TestClient { servers: node.address("PLAINTEXT").to_owned() }, node: Mutex::new(node) }
    }

    pub fn node(&self) -> MutexGuard<'_, Node> {
        self.node.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// Creates a topic, and gives its name.
    pub async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[]).await
    }

    pub async fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> String {
        let (name, admin) = (unique_name(), self.admin());
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        let topic = NewTopic { config: settings.to_vec(), ..topic };
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let is_led = |partition| admin.inner().fetch_watermarks(&name, partition, TIMEOUT).is_ok();
        eventually("the topic", async || (0..partitions).all(is_led)).await;
        name
    }

    /// Waits until a transaction is open in the topic, or until none is. Kafka ends one after it has answered
    /// the commit.
    pub async fn wait_for_transaction(&self, topic: &str, open: bool) {
        let [all, committed] = ["read_uncommitted", "read_committed"]
            .map(|level| self.config().set("isolation.level", level).create::<BaseConsumer>().unwrap());
        let is_open = || {
            let count = all.fetch_metadata(Some(topic), TIMEOUT).ok()?.topics()[0].partitions().len();
            let ends = |of: &BaseConsumer| {
                let end = |partition| Some(of.fetch_watermarks(topic, partition, TIMEOUT).ok()?.1);
                (0..count as i32).map(end).sum::<Option<i64>>()
            };
            Some(ends(&all)? > ends(&committed)?)
        };
        eventually("a transaction to begin or end", async || is_open() == Some(open)).await;
    }

    /// Waits until the first transaction in a topic of one partition has ended, however briefly it was open.
    pub async fn wait_for_first_outcome(&self, topic: &str) {
        let reader: BaseConsumer = self.config().set("isolation.level", "read_committed").create().unwrap();
        let has_ended = async || reader.fetch_watermarks(topic, 0, TIMEOUT).is_ok_and(|(_, end)| end > 0);
        eventually("a transaction to end", has_ended).await;
    }

    /// A topic's committed Ogg messages in the order of their `pos`, one a line. Demands that each key keeps
    /// to one partition, and that `pos` rises along each.
    pub async fn ordered_lines(&self, topic: &str) -> String {
        self.wait_for_transaction(topic, false).await;
        let (messages, mut homes) = (self.messages(topic), HashMap::new());
        let mut lines = Vec::new();
        for message in &messages {
            let line = message.payload_view::<str>().unwrap().unwrap();
            let home = *homes.entry(message.key()).or_insert(message.partition());
            assert_eq!(message.partition(), home, "a key has moved: {line}");
            lines.push((home, &line.split_once(r#""pos":""#).unwrap().1[..32], line));
        }
        for pair in lines.windows(2) {
            assert!((pair[0].0, pair[0].1) < (pair[1].0, pair[1].1), "repeated or out of order: {pair:?}");
        }
        lines.sort_by_key(|&(_, position, _)| position);
        lines.iter().flat_map(|(.., line)| [line, "\n"]).collect()
    }

    /// A topic's messages as JSON, in the order of their `pos`, and without the time of writing.
    pub fn contents(&self, topic: &str) -> Vec<Value> {
        let messages = self.messages(topic);
        let parse = |message: &_| serde_json::from_slice(Message::payload(message).unwrap()).unwrap();
        let mut contents: Vec<Value> = messages.iter().map(parse).collect();
        contents.iter_mut().for_each(|content| drop(content.as_object_mut().unwrap().remove("current_ts")));
        contents.sort_by_cached_key(|content| content["pos"].to_string());
        contents
    }

    /// A topic's values, one a line, partition by partition.
    pub fn lines(&self, topic: &str) -> String {
        let messages = self.messages(topic);
        messages.iter().flat_map(|message| [message.payload_view().unwrap().unwrap(), "\n"]).collect()
    }
}

/// A `Kafka` block that reads or writes Ogg JSON, with these further options.
pub fn ogg_block(cluster: &TestClient, topic: &str, options: &str) -> String {
    format!("Kafka {{ {}, topic = \"{topic}\", format = ogg_json, {options} }}", cluster.option())
}

/// A job file with a folder for its state.
pub struct JobFile(TempDir);

impl JobFile {
    pub fn new(text: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("job.conf"), text).unwrap();
        Self(folder)
    }

    pub fn of(source: &str, sink: &str) -> Self {
        Self::checkpointing(100, source, sink)
    }

    pub fn checkpointing(millis: u32, source: &str, sink: &str) -> Self {
        let env =
            format!("job.mode = STREAMING, checkpoint.interval = {millis}, job.retry.interval.seconds = 1");
        Self::new(&format!("env {{ {env} }}\nsource {{ {source} }}\nsink {{ {sink} }}"))
    }

    pub fn command(&self, command: &str) -> Invocation {
        gauss_cdc(&[command, "job.conf"]).in_folder(self.0.path())
    }

    pub fn start(&self) -> Running {
        self.command("run").start()
    }

    pub async fn try_catch_up(&self) -> Finished {
        self.command("run").args(&["--until-caught-up"]).run().await
    }

    pub async fn catch_up(&self) -> Finished {
        self.try_catch_up().await.succeeded()
    }
}
