//! Asks a cluster about its topics, and creates them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, ThreadedProducer};
use tokio::sync::OnceCell;

use super::{Acl, ErrorContext, configure, detached};
use crate::job::KafkaClient;
use crate::model::Result;

/// A connection for everything but messages.
pub struct Cluster {
    options: KafkaClient,
    /// A producer, because that kind of client reports its trouble without being polled.
    client: Arc<ThreadedProducer<ErrorContext>>,
    admin: OnceCell<AdminClient<ErrorContext>>,
    has_answered: AtomicBool,
}

/// Stands for a number of partitions or replicas that the broker chooses.
const BROKER_DEFAULT: i32 = -1;
/// A broker that cannot describe topics never answers, and the answer is only advice. So it gets this share of
/// `request.timeout.ms`, and at least this long.
const SETTING_SHARE: u32 = 15;
const SETTING_TIMEOUT: Duration = Duration::from_secs(2);

impl Cluster {
    pub fn new(options: &KafkaClient) -> Result<Self> {
        let errors = ErrorContext::new(options);
        let client = configure(options, &[])
            .create_with_context(errors.clone())
            .map_err(|error| errors.explain("start a client", &[], &error))?;
        Ok(Self {
            options: options.clone(),
            client: Arc::new(client),
            admin: OnceCell::new(),
            has_answered: AtomicBool::new(false),
        })
    }

    pub fn options(&self) -> &KafkaClient {
        &self.options
    }

    /// Every topic that the user may see, with its number of partitions.
    pub async fn topics(&self) -> Result<BTreeMap<String, usize>> {
        self.ask("list the topics", &[], |client, timeout| {
            let metadata = client.fetch_metadata(None, timeout)?;
            let counted =
                metadata.topics().iter().map(|topic| (topic.name().to_owned(), topic.partitions().len()));
            Ok(counted.filter(|(_, count)| *count > 0).collect())
        })
        .await
    }

    /// Empty if the brokers tell none.
    pub async fn id(&self) -> Result<String> {
        self.ask("tell its id", &[], |client, timeout| {
            Ok(client.fetch_cluster_id(timeout).unwrap_or_default())
        })
        .await
    }

    /// The number of partitions of a topic, if it exists. `operations` are those that the job needs on it.
    pub async fn partition_count(&self, topic: &str, operations: &'static str) -> Result<Option<usize>> {
        let name = topic.to_owned();
        self.ask(
            &format!("look up topic {topic}"),
            &[Acl::Topic(operations, topic)],
            move |client, timeout| {
                let metadata = client.fetch_metadata(Some(&name), timeout)?;
                let Some(topic) = metadata.topics().first() else { return Ok(None) };
                match topic.error().map(Code::from) {
                    None => Ok(Some(topic.partitions().len()).filter(|&count| count > 0)),
                    Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::LeaderNotAvailable) => {
                        Ok(None)
                    }
                    Some(code) => Err(KafkaError::MetadataFetch(code)),
                }
            },
        )
        .await
    }

    /// Creates a topic, unless someone else just has, and returns its number of partitions.
    pub async fn create_topic(
        &self,
        topic: &str,
        partitions: Option<i32>,
        settings: &[(&str, &str)],
    ) -> Result<usize> {
        let (action, needs) = (format!("create topic {topic}"), [Acl::Topic("Create", topic)]);
        let failed = |error| self.client.context().explain(&action, &needs, &error);
        let new = NewTopic {
            name: topic,
            num_partitions: partitions.unwrap_or(BROKER_DEFAULT),
            replication: TopicReplication::Fixed(BROKER_DEFAULT),
            config: settings.to_vec(),
        };
        let (admin, limits) = self.admin().await.map_err(failed)?;
        match admin.create_topics([&new], &limits).await.map_err(failed)?.pop() {
            Some(Err((_, Code::TopicAlreadyExists))) => {}
            Some(Err((_, code))) => return Err(failed(KafkaError::AdminOp(code))),
            _ => tracing::info!("created the Kafka topic {topic}"),
        }
        // The broker that is asked may not have heard of it yet.
        let started = Instant::now();
        while started.elapsed() < self.options.timeout {
            if let Some(count) = self.partition_count(topic, "Describe").await? {
                return Ok(count);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Err(failed(KafkaError::AdminOp(Code::LeaderNotAvailable)))
    }

    /// A setting of a topic, if the broker is willing to tell.
    pub async fn topic_setting(&self, topic: &str, name: &str) -> Option<String> {
        let (admin, limits) = self.admin().await.ok()?;
        // Any broker knows. Left alone, librdkafka waits for a controller, which a cluster may not show.
        let asked = topic.to_owned();
        let any = self.ask("list the brokers", &[], move |client, timeout| {
            Ok(client.fetch_metadata(Some(&asked), timeout)?.brokers().first().map(|broker| broker.id()))
        });
        let timeout = SETTING_TIMEOUT.max(self.options.timeout / SETTING_SHARE);
        let limits = limits.broker_id(any.await.ok()?).request_timeout(Some(timeout));
        let described = admin.describe_configs([&ResourceSpecifier::Topic(topic)], &limits).await.ok()?;
        described.first()?.as_ref().ok()?.get(name)?.value.clone()
    }

    async fn admin(&self) -> KafkaResult<(&AdminClient<ErrorContext>, AdminOptions)> {
        let start =
            async || configure(&self.options, &[]).create_with_context(ErrorContext::new(&self.options));
        let limits = AdminOptions::new().request_timeout(Some(self.options.timeout));
        Ok((self.admin.get_or_try_init(start).await?, limits))
    }

    async fn ask<T: Send + 'static>(
        &self,
        action: &str,
        needs: &[Acl<'_>],
        call: impl FnOnce(&Client<ErrorContext>, Duration) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (producer, timeout, errors) =
            (Arc::clone(&self.client), self.options.timeout, self.client.context());
        // A new client may have been refused already, and librdkafka does not say so twice.
        if self.has_answered.load(Ordering::Relaxed) {
            errors.clear();
        }
        let answer = tokio::select! {
            answer = detached(move || call(producer.client(), timeout)) => answer?,
            () = errors.refusal() => Err(KafkaError::Global(Code::Authentication)),
        };
        let has_answered = self.has_answered.fetch_or(answer.is_ok(), Ordering::Relaxed);
        answer.map_err(|error| match errors.explain(action, needs, &error) {
            // A listener of another protocol hangs up without a word.
            error if error.is_retryable() && !has_answered => error.advise(
                "If the brokers are up, check `bootstrap.servers`, and `security.protocol` in `kafka.config`",
            ),
            error => error,
        })
    }
}
