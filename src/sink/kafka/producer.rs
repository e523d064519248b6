//! An idempotent producer with a bounded queue, which remembers what it failed to deliver.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer,
};
use rdkafka::{ClientContext, Message};
use tokio::time::sleep;

use crate::job::KafkaClient;
use crate::kafka::{Acl, Broadcast, ErrorContext, configure, detached};
use crate::model::{Error, Result};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// What an error calls the record.
    pub subject: &'a Arc<String>,
    pub topic: &'a str,
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub broadcast: Option<Broadcast>,
}

pub struct Producer {
    client: Arc<ThreadedProducer<Reports>>,
    timeout: Duration,
    transactional_id: Option<String>,
    transaction: Transaction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    Never,
    Closed,
    Open,
}

/// The Java client's `max.request.size`.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const QUEUE_BYTES: usize = 8 << 20;
/// The pause between two looks at a queue that is draining.
const PAUSE: Duration = Duration::from_millis(1);
/// How long a producer that is being given up may take to put its affairs in order.
const GRACE: Duration = Duration::from_secs(1);

impl Producer {
    /// With a transactional id, every earlier producer of that id is shut out, and its transaction
    /// has ended, by the time this returns.
    pub async fn start(options: &KafkaClient, transactional_id: Option<&str>) -> Result<Self> {
        let mut producer = Self::new(options, transactional_id)?;
        if transactional_id.is_some() {
            producer.call("start transactions", |client, timeout| client.init_transactions(timeout)).await?;
            producer.transaction = Transaction::Closed;
        }
        Ok(producer)
    }

    /// Only checks the settings, and shuts no one out.
    pub fn new(options: &KafkaClient, transactional_id: Option<&str>) -> Result<Self> {
        let largest = options.get("message.max.bytes").and_then(|text| text.parse().ok());
        let largest: usize = largest.unwrap_or(MAX_MESSAGE_BYTES);
        let (queue_kbytes, largest) = ((QUEUE_BYTES.max(2 * largest) >> 10).to_string(), largest.to_string());
        let mut defaults = vec![
            ("enable.idempotence", "true"),
            ("acks", "all"),
            ("message.max.bytes", &largest),
            ("queue.buffering.max.kbytes", &queue_kbytes),
            ("queue.buffering.max.messages", "32768"),
        ];
        if let Some(id) = transactional_id {
            // The most that brokers allow by default: a source transaction is never split.
            defaults.extend([("transactional.id", id), ("transaction.timeout.ms", "900000")]);
        }
        // Left alone, these follow the transaction timeout, which suits only one that the job sets.
        if transactional_id.is_none() || options.get("transaction.timeout.ms").is_none() {
            defaults.extend([("message.timeout.ms", "120000"), ("socket.timeout.ms", "60000")]);
        }
        let errors = ErrorContext::new(options);
        let client = configure(options, &defaults)
            .create_with_context(Reports { errors: errors.clone(), failures: Mutex::default() })
            .map_err(|error| errors.explain("start a producer", &[], &error))?;
        Ok(Self {
            client: Arc::new(client),
            timeout: options.timeout,
            transactional_id: transactional_id.map(str::to_owned),
            transaction: Transaction::Never,
        })
    }

    /// Queues a record, in a transaction if this producer has them. Waits while the queue is full.
    pub async fn send(&mut self, record: &Record<'_>) -> Result<()> {
        if self.transaction == Transaction::Closed {
            if let Err(error) = self.client.begin_transaction() {
                return Err(self.diagnose("begin a transaction", None, error).await);
            }
            self.transaction = Transaction::Open;
        }
        let mut queue_was_empty = false;
        while let Err(error) = self.enqueue(record) {
            match error.rdkafka_error_code() {
                Some(Code::QueueFull) if !queue_was_empty => {
                    self.check().await?;
                    sleep(PAUSE).await;
                    queue_was_empty = self.client.in_flight_count() == 0;
                }
                Some(Code::QueueFull | Code::MessageSizeTooLarge) => {
                    return Err(Failure::new(error, record).too_large(
                        "the producer's limit. Raise `max.request.size` (and `buffer.memory`, if it is set) in \
                         `kafka.config` and the topic's max.message.bytes",
                    ));
                }
                _ => return Err(self.diagnose("write", Some(record.topic), error).await),
            }
        }
        Ok(())
    }

    /// Fails if a record that was queued could not be delivered.
    pub async fn check(&self) -> Result<()> {
        let error = self.client.context().with_failures(|all| Some(all.cause.as_ref()?.error.clone()));
        match error {
            Some(error) => Err(self.diagnose("write", None, error).await),
            None => Ok(()),
        }
    }

    /// Waits until every replica in sync has every record that was queued.
    pub async fn flush(&self) -> Result<()> {
        // A record leaves the count only after its report has been heard.
        while self.client.in_flight_count() > 0 {
            self.check().await?;
            sleep(PAUSE).await;
        }
        self.check().await
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction == Transaction::Open
    }

    /// Follows a flush. After an error the transaction may or may not have been committed.
    pub async fn commit(&mut self) -> Result<()> {
        self.call("commit a transaction", |client, timeout| client.commit_transaction(timeout)).await?;
        self.transaction = Transaction::Closed;
        Ok(())
    }

    #[inline]
    fn enqueue(&self, record: &Record<'_>) -> KafkaResult<()> {
        let record = BaseRecord {
            topic: record.topic,
            partition: Some(record.partition),
            key: record.key,
            payload: record.value,
            // The copies of a truncate share a time, so that `start_mode = timestamp` gets all or none.
            timestamp: record.broadcast.map(|broadcast| (broadcast.id / 1000) as i64),
            headers: record.broadcast.map(Broadcast::headers),
            delivery_opaque: Arc::clone(record.subject),
        };
        self.client.send(record).map_err(|(error, _)| error)
    }

    async fn call(
        &self,
        action: &str,
        call: fn(&ThreadedProducer<Reports>, Duration) -> KafkaResult<()>,
    ) -> Result<()> {
        let (client, timeout) = (Arc::clone(&self.client), self.timeout);
        match detached(move || call(&client, timeout)).await? {
            Ok(()) => Ok(()),
            Err(error) => Err(self.diagnose(action, None, error).await),
        }
    }

    /// The first cause of an error. A call that fails often says only that the producer is unwell.
    async fn diagnose(&self, action: &str, topic: Option<&str>, error: KafkaError) -> Error {
        let started = Instant::now();
        while self.client.in_flight_count() > 0 && started.elapsed() < GRACE {
            sleep(PAUSE).await;
        }
        let reports = self.client.context();
        let fatal = self.client.client().fatal_error().map(|(code, _)| KafkaError::Global(code));
        let doom = self.doom();
        reports.with_failures(|Failures { cause, topics }| {
            if let Some(failure) = cause.as_ref().filter(|it| fatal.is_none() && is_too_large(&it.error)) {
                return failure.too_large(
                    "the broker's limit, alone or with its batch. Raise the topic's max.message.bytes, \
                     or keep `batch.size` in `kafka.config` below it",
                );
            }
            let error = fatal.or(doom).or_else(|| Some(cause.as_ref()?.error.clone())).unwrap_or(error);
            topics.extend(topic.map(str::to_owned));
            let topics = Vec::from_iter(topics.iter().map(String::as_str)).join(", ");
            let mut needs = Vec::from_iter(self.transactional_id.as_deref().map(Acl::TransactionalId));
            if topics.is_empty() {
                return reports.errors.explain(action, &needs, &error);
            }
            needs.push(Acl::Topic("Write", &topics));
            reports.errors.explain(&format!("write to topic {topics}"), &needs, &error)
        })
    }

    /// Why the open transaction can only be aborted, if it is so. Its records say only that they were purged.
    fn doom(&self) -> Option<KafkaError> {
        // Within a transaction this call changes nothing, and always fails.
        let error = self.is_in_transaction().then(|| self.client.begin_transaction())?.err()?;
        matches!(&error, KafkaError::Transaction(why) if why.txn_requires_abort()).then_some(error)
    }
}

impl Drop for Producer {
    /// An open transaction holds every reader of its partitions back, so it is worth a short wait.
    fn drop(&mut self) {
        if self.is_in_transaction() {
            self.client.purge(PurgeConfig::default().queue().inflight());
            if let Err(error) = self.client.abort_transaction(GRACE) {
                tracing::debug!("the next producer will abort the Kafka transaction: {error}");
            }
        }
    }
}

struct Reports {
    errors: ErrorContext,
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    /// The one that tells most.
    cause: Option<Failure>,
    /// Those of every record that was not delivered. One topic's refusal purges the records of the others.
    topics: BTreeSet<String>,
}

/// A record that was turned down.
struct Failure {
    error: KafkaError,
    subject: Arc<String>,
    topic: String,
    key: String,
    size: usize,
}

impl Failure {
    fn new(error: KafkaError, record: &Record<'_>) -> Self {
        const SHOWN_BYTES: usize = 256;
        let key = record.key.unwrap_or(b"null");
        // Debezium's key starts with its schema, and ends with what tells the row.
        let shown = String::from_utf8_lossy(&key[key.len().saturating_sub(SHOWN_BYTES)..]);
        Self {
            error,
            subject: Arc::clone(record.subject),
            topic: record.topic.to_owned(),
            key: format!("{}{shown}", if key.len() > SHOWN_BYTES { "…" } else { "" }),
            size: record.key.into_iter().chain(record.value).map(<[u8]>::len).sum(),
        }
    }

    fn too_large(&self, limit_and_fix: &str) -> Error {
        let Self { subject, topic, key, size, .. } = self;
        Error::fatal(format!(
            "{subject}, with key {key}, makes a message of {size} bytes for topic {topic}, which is over \
             {limit_and_fix}; or leave its largest column out with column.exclude.list"
        ))
    }
}

fn is_too_large(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge))
}

impl Reports {
    fn with_failures<T>(&self, look: impl FnOnce(&mut Failures) -> T) -> T {
        look(&mut self.failures.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.errors.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.errors.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Arc<String>;

    fn delivery(&self, result: &DeliveryResult<'_>, subject: Arc<String>) {
        let Err((error, message)) = result else { return };
        let (topic, partition, key, value) =
            (message.topic(), message.partition(), message.key(), message.payload());
        let new = Failure::new(
            error.clone(),
            &Record { subject: &subject, topic, partition, key, value, broadcast: None },
        );
        // A broker turns down a whole batch; its largest record is the one to name.
        let rank = |failure: &Failure| is_too_large(&failure.error).then_some(failure.size);
        self.with_failures(|Failures { cause, topics }| {
            topics.insert(new.topic.clone());
            if cause.as_ref().is_none_or(|kept| rank(&new) > rank(kept)) {
                *cause = Some(new);
            }
        });
    }
}
