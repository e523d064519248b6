//! Reads partitions from given offsets. It joins no group, so nothing is ever rebalanced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset};
use tokio::sync::Notify;

use super::fetch::{Action, FetchState};
use super::partition::{absolute, listed, offsets_of, with_offsets};
use super::watermarks::{measure, reported};
use super::{Acl, ErrorContext, Partition, Watermarks, configure, detached};
use crate::job::KafkaClient;
use crate::model::{Error, Result};

pub struct Consumer {
    client: Arc<BaseConsumer<ErrorContext>>,
    config: ClientConfig,
    timeout: Duration,
    /// By topic and partition.
    fetches: BTreeMap<String, BTreeMap<i32, FetchState>>,
}

/// A short queue bounds memory, and refilling it at once keeps it from costing speed.
const DEFAULTS: &[(&str, &str)] = &[
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "10000"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("check.crcs", "true"),
];
const COORDINATOR_PAUSE: Duration = Duration::from_millis(100);

impl Consumer {
    /// `arrival` is notified when there is something to poll again.
    pub fn new(options: &KafkaClient, group: &str, arrival: Arc<Notify>) -> Result<Self> {
        Self::with(options, configure(options, DEFAULTS).set("group.id", group), arrival)
    }

    /// A consumer that sees only committed transactions, whatever the job says.
    pub fn of_checkpoints(options: &KafkaClient, group: &str, arrival: Arc<Notify>) -> Result<Self> {
        let mut config = configure(options, DEFAULTS);
        // A checkpoint has a checksum of its own.
        config.set("group.id", group).set("isolation.level", "read_committed").set("check.crcs", "false");
        Self::with(options, &mut config, arrival)
    }

    fn with(options: &KafkaClient, config: &mut ClientConfig, arrival: Arc<Notify>) -> Result<Self> {
        let errors = ErrorContext::new(options);
        let mut client: BaseConsumer<_> = config
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "false")
            .set("auto.offset.reset", "error")
            .create_with_context(errors.clone())
            .map_err(|error| errors.explain("start a consumer", &[], &error))?;
        client.set_nonempty_callback(move || arrival.notify_one());
        Ok(Self {
            client: Arc::new(client),
            config: config.clone(),
            timeout: options.timeout,
            fetches: BTreeMap::new(),
        })
    }

    /// Fails if Kafka does not let the user read this topic, or look the group up.
    ///
    /// Only a poll hears of either refusal, and any other call that needs the group waits for it in vain. So a
    /// spare consumer goes the whole way once. Other trouble is left for the real calls to report.
    pub async fn check_access(&self, topic: &str) -> Result<()> {
        let mut config = self.config.clone();
        config
            .set("auto.offset.reset", "latest")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "1");
        let mut first = listed(&[Partition { topic: topic.to_owned(), number: 0 }]);
        let needs = [Acl::Topic("Read", topic), Acl::Group("Describe", self.group())];
        self.ask(&format!("read topic {topic}"), &needs, move |consumer, timeout| {
            let spare: BaseConsumer<_> =
                config.create_with_context(ErrorContext::clone(consumer.context()))?;
            first.set_all_offsets(Offset::Stored)?;
            spare.assign(&first)?;
            let deadline = Instant::now() + timeout;
            loop {
                match spare.poll(deadline.saturating_duration_since(Instant::now())) {
                    Some(Err(
                        refusal @ KafkaError::MessageConsumption(
                            Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed,
                        ),
                    )) => return Err(refusal),
                    Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                    _ if Instant::now() >= deadline => return Ok(()),
                    // librdkafka gives up on the partition if the group's coordinator is not ready, or has moved.
                    Some(Err(KafkaError::MessageConsumption(
                        Code::NotCoordinator
                        | Code::CoordinatorNotAvailable
                        | Code::CoordinatorLoadInProgress,
                    ))) => {
                        std::thread::sleep(COORDINATOR_PAUSE);
                        spare.assign(&first)?;
                    }
                    _ => {}
                }
            }
        })
        .await
    }

    /// Starts to read these partitions too, each from its offset.
    pub async fn add(&mut self, mut starts: Vec<(Partition, i64)>) -> Result<()> {
        if starts.is_empty() {
            return Ok(());
        }
        let partitions: Vec<_> = starts.iter().map(|(partition, _)| partition.clone()).collect();
        let held = self
            .ask("look up offsets", &[], move |consumer, timeout| reported(consumer, &partitions, timeout));
        for ((partition, offset), held) in starts.iter_mut().zip(held.await?) {
            let fetch = FetchState::new(*offset, &held);
            *offset = fetch.fetch_start();
            self.fetches.entry(partition.topic.clone()).or_default().insert(partition.number, fetch);
        }
        let added = with_offsets(&starts).and_then(|list| self.client.incremental_assign(&list));
        added.map_err(|error| self.explain("start reading", &[], &error))
    }

    /// Stops reading a partition, and discards what has arrived from it.
    pub fn remove(&mut self, partition: &Partition) -> Result<()> {
        self.fetches.entry(partition.topic.clone()).or_default().remove(&partition.number);
        let removed = self.client.incremental_unassign(&listed(std::slice::from_ref(partition)));
        removed.map_err(|error| self.explain(&format!("stop reading {partition}"), &[], &error))
    }

    /// The next message that has arrived. Broken connections are mended in the background.
    pub fn poll(&mut self) -> Result<Option<BorrowedMessage<'_>>> {
        loop {
            let message = match self.client.poll(Duration::ZERO) {
                None => return Ok(None),
                Some(Ok(message)) => message,
                Some(Err(KafkaError::MessageConsumption(
                    Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::Resolve
                    | Code::OperationTimedOut,
                ))) => continue,
                Some(Err(error)) => return Err(self.explain_poll(&error)),
            };
            let (topic, number) = (message.topic(), message.partition());
            let fetch = self.fetches.get_mut(topic).and_then(|fetches| fetches.get_mut(&number));
            match fetch.map(|fetch| fetch.on_offset(message.offset())) {
                Some(Action::Take) => return Ok(Some(message)),
                Some(Action::FetchFrom(offset)) => self.seek(topic, number, offset)?,
                Some(Action::Skip) | None => {}
            }
        }
    }

    /// The offset after the last one polled in each partition. Unlike the offsets of messages, it
    /// also moves past the ends of transactions.
    pub fn positions(&mut self) -> Result<Vec<(Partition, i64)>> {
        let list = self.client.position().map_err(|error| self.explain("read", &[], &error))?;
        let mut positions = Vec::new();
        for element in list.elements() {
            let (topic, number) = (element.topic(), element.partition());
            let Some(fetch) = self.fetches.get_mut(topic).and_then(|fetches| fetches.get_mut(&number)) else {
                continue;
            };
            let beyond = absolute(element.offset()).filter(|&position| position > fetch.wanted());
            let action = beyond.map(|position| fetch.on_offset(position - 1));
            positions.push((Partition { topic: topic.to_owned(), number }, fetch.wanted()));
            if let Some(Action::FetchFrom(offset)) = action {
                self.seek(topic, number, offset)?;
            }
        }
        Ok(positions)
    }

    pub async fn watermarks(&self, partitions: Vec<Partition>) -> Result<Vec<Watermarks>> {
        let mut config = self.config.clone();
        config.set("isolation.level", "read_uncommitted").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10");
        self.ask("look up offsets", &[], move |consumer, timeout| {
            let probe = config.create_with_context(ErrorContext::clone(consumer.context()))?;
            measure(consumer, &probe, &partitions, timeout)
        })
        .await
    }

    /// The group's offset in each partition.
    pub async fn committed(&self, partitions: Vec<Partition>) -> Result<Vec<Option<i64>>> {
        self.ask(
            "read the consumer group's offsets",
            &[Acl::Group("Describe", self.group())],
            move |consumer, timeout| {
                offsets_of(&partitions, &consumer.committed_offsets(listed(&partitions), timeout)?)
            },
        )
        .await
    }

    /// The first offset at or after this time in each partition.
    pub async fn offsets_at(&self, partitions: Vec<Partition>, millis: i64) -> Result<Vec<Option<i64>>> {
        self.ask("look up offsets by time", &[], move |consumer, timeout| {
            let mut times = listed(&partitions);
            times.set_all_offsets(Offset::Offset(millis))?;
            offsets_of(&partitions, &consumer.offsets_for_times(times, timeout)?)
        })
        .await
    }

    /// Sets the group's offsets.
    pub async fn commit(&self, offsets: Vec<(Partition, i64)>) -> Result<()> {
        const ACTION: &str = "commit the consumer group's offsets";
        let needs = [Acl::Group("Read", self.group())];
        let commit = self.ask(ACTION, &needs, move |consumer, _| {
            consumer.commit(&with_offsets(&offsets)?, CommitMode::Sync)
        });
        let late = |_| self.explain(ACTION, &[], &KafkaError::ConsumerCommit(Code::OperationTimedOut));
        tokio::time::timeout(self.timeout, commit).await.map_err(late)?
    }

    fn seek(&self, topic: &str, number: i32, offset: i64) -> Result<()> {
        let moved = self.client.seek(topic, number, Offset::Offset(offset), self.timeout);
        moved.map_err(|error| self.explain("read", &[], &error))
    }

    fn group(&self) -> &str {
        self.config.get("group.id").unwrap_or_default()
    }

    async fn ask<T: Send + 'static>(
        &self,
        action: &str,
        needs: &[Acl<'_>],
        call: impl FnOnce(&BaseConsumer<ErrorContext>, Duration) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (client, timeout) = (Arc::clone(&self.client), self.timeout);
        detached(move || call(&client, timeout)).await?.map_err(|error| self.explain(action, needs, &error))
    }

    /// The error does not say which topic it concerns.
    fn explain_poll(&self, error: &KafkaError) -> Error {
        let assigned = self.client.assignment().unwrap_or_default();
        let topics =
            BTreeSet::from_iter(assigned.elements().iter().map(|element| element.topic().to_owned()));
        let topics = Vec::from_iter(topics).join(", ");
        self.explain("read", &[Acl::Topic("Read", &topics), Acl::Group("Describe", self.group())], error)
    }

    fn explain(&self, action: &str, needs: &[Acl<'_>], error: &KafkaError) -> Error {
        self.client.context().explain(action, needs, error)
    }
}
