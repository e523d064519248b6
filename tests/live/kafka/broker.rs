//! A broker for a case, and jobs that read from it.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use gauss_cdc::internals::kafka::{Mock, TestClient};
use rdkafka::Message;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

pub const CHECKPOINTS: &str = "gauss-cdc-checkpoints";

/// The broker that `GAUSS_CDC_TEST_KAFKA` names, or else one of the case's own.
pub enum Broker {
    Named(TestClient),
    Tansu(Tansu),
    Mock(Mock),
}

impl Deref for Broker {
    type Target = TestClient;

    fn deref(&self) -> &TestClient {
        match self {
            Self::Named(client) | Self::Tansu(Tansu { client, .. }) => client,
            Self::Mock(mock) => mock,
        }
    }
}

impl Broker {
    pub async fn start() -> Self {
        match (Self::named(), free_port()) {
            (Some(named), _) => named,
            (None, port) => Self::Tansu(Tansu::start(port, port).await),
        }
    }

    /// Needs no peer, and can end a transaction, which tansu cannot.
    pub fn with_transactions() -> Self {
        Self::named().unwrap_or_else(|| Self::Mock(Mock::with(&[(CHECKPOINTS, 1)])))
    }

    fn named() -> Option<Self> {
        setting("KAFKA").map(|servers| Self::Named(TestClient { servers }))
    }

    /// Creates a topic, and gives its name.
    pub async fn topic(&self, partitions: i32) -> String {
        let name = unique_name();
        if let Self::Mock(mock) = self {
            mock.cluster.create_topic(&name, partitions, 1).unwrap();
            return name;
        }
        let admin: AdminClient<_> = self.config().create().unwrap();
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(-1));
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let lookup = || admin.inner().fetch_metadata(Some(&name), None).unwrap();
        eventually("the topic", async || lookup().topics()[0].error().is_none()).await;
        name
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

/// A broker that keeps everything in memory.
pub struct Tansu {
    pub client: TestClient,
    process: Child,
    folder: Scratch,
}

impl Tansu {
    /// Listens on `port` of loopback, and tells clients to use `advertised`.
    pub async fn start(port: u16, advertised: u16) -> Self {
        let folder = Scratch::new();
        let mut command = Command::new(Peer::Kafka.path().unwrap());
        command
            .arg("broker")
            .env_clear()
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.arg(format!("--listener-url=tcp://127.0.0.1:{port}"));
        command.arg(format!("--advertised-listener-url=tcp://127.0.0.1:{advertised}"));
        let client = TestClient { servers: format!("127.0.0.1:{advertised}") };
        let tansu = Self { client, process: command.stderr(Stdio::null()).spawn().unwrap(), folder };
        tansu.folder.write("tansu.pid", format!("{}\n", tansu.process.id()));
        eventually("tansu to listen", async || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()).await;
        tansu
    }
}

impl Drop for Tansu {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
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
        let env = "job.mode = STREAMING, checkpoint.interval = 100, job.retry.interval.seconds = 1";
        Self::new(&format!("env {{ {env} }}\nsource {{ {source} }}\nsink {{ {sink} }}"))
    }

    pub fn command(&self, command: &str) -> Invocation {
        gauss_cdc(&[command, "job.conf"]).in_folder(self.0.path())
    }

    pub fn start(&self) -> Running {
        self.command("run").start()
    }

    pub async fn catch_up(&self) -> Finished {
        self.command("run").args(&["--until-caught-up"]).run().await.succeeded()
    }
}
