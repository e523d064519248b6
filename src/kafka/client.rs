//! What every librdkafka client needs: settings, a thread for its blocking calls, and errors.

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::{oneshot, watch};

use super::Acl;
use crate::job::KafkaClient;
use crate::model::{Error, ErrorKind, Result};

/// The settings of a client: `defaults`, and over them those of the job.
pub fn configure(options: &KafkaClient, defaults: &[(&str, &str)]) -> ClientConfig {
    // Keeps OpenSSL from freeing its state at exit, under a client thread that is still using it.
    openssl_sys::init();
    let common = [
        ("bootstrap.servers", options.servers.as_str()),
        ("client.id", "gauss-cdc"),
        ("socket.keepalive.enable", "true"),
        ("allow.auto.create.topics", "false"),
    ];
    let mut config = ClientConfig::new();
    for (name, value) in common.into_iter().chain(defaults.iter().copied()).chain(options.settings()) {
        config.set(name, value);
    }
    config.set_log_level(RDKafkaLogLevel::Debug);
    config
}

/// Runs a blocking call on a thread of its own, so that giving up on it never holds the runtime up.
pub async fn detached<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new()
        .name("kafka-call".to_owned())
        .spawn(move || drop(sender.send(call())))
        .map_err(|error| Error::transient("cannot start a thread").because(error))?;
    receiver.await.map_err(|_| Error::fatal("the Kafka client panicked"))
}

/// Hears what goes wrong in a client's own threads. A failed call says only that it timed out.
#[derive(Clone)]
pub struct ErrorContext {
    servers: String,
    last: watch::Sender<Option<ClientError>>,
}

#[derive(Clone)]
struct ClientError {
    reason: String,
    /// The login or the certificate was turned down, which waiting does not cure.
    refused: bool,
}

impl ErrorContext {
    pub fn new(options: &KafkaClient) -> Self {
        Self { servers: options.servers.clone(), last: watch::Sender::new(None) }
    }

    pub fn clear(&self) {
        self.last.send_replace(None);
    }

    /// Returns once a broker has turned the client down.
    pub async fn refusal(&self) {
        let mut changes = self.last.subscribe();
        // The sender is `self`, so the channel stays open.
        let _ = changes.wait_for(|error| error.as_ref().is_some_and(|error| error.refused)).await;
    }

    /// The error for a failed attempt to `action`, with what the client knows of the cause.
    pub fn explain(&self, action: &str, needs: &[Acl<'_>], error: &KafkaError) -> Error {
        let failed = |kind, why: &dyn std::fmt::Display| {
            Error::new(kind, format!("cannot {action} on Kafka at {}: {why}", self.servers))
        };
        let code = match error {
            // The text of this one holds the value, which may be a password.
            KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => {
                return failed(ErrorKind::InvalidJob, why).advise("Correct `kafka.config`");
            }
            KafkaError::AdminOp(code) => *code,
            _ => error.rdkafka_error_code().unwrap_or(Code::Fail),
        };
        let why: &dyn std::fmt::Display = match error {
            KafkaError::Transaction(why) => why,
            _ if code == Code::Fail => error,
            _ => &code,
        };
        if let Some(acl) = needs.iter().find(|acl| acl.explains(code)) {
            return failed(ErrorKind::InvalidJob, &code).advise(acl.advice());
        }
        match (classify(code), &*self.last.borrow()) {
            (Some((kind, fix)), _) => failed(kind, why).advise(fix),
            (None, Some(ClientError { reason, refused: true })) => failed(ErrorKind::InvalidJob, reason)
                .advise("Check the login and certificates in `kafka.config`"),
            (None, Some(ClientError { reason, .. })) => {
                failed(ErrorKind::Transient, &format!("{why}, after {reason}"))
            }
            (None, None) => failed(ErrorKind::Transient, why),
        }
    }
}

/// The kind and the fix of an error that will not pass by itself.
fn classify(code: Code) -> Option<(ErrorKind, &'static str)> {
    use ErrorKind::{Fatal, InvalidJob};
    Some(match code {
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => {
            (InvalidJob, "Grant this access to the job's Kafka user")
        }
        Code::InvalidTopic => (InvalidJob, "Choose another `topic`"),
        Code::InvalidReplicationFactor
        | Code::InvalidPartitions
        | Code::InvalidConfig
        | Code::PolicyViolation => (InvalidJob, "Create the topic yourself"),
        Code::InvalidTransactionTimeout => (
            InvalidJob,
            "Set `transaction.timeout.ms` in `kafka.config` to at most the brokers' transaction.max.timeout.ms",
        ),
        Code::Fenced | Code::ProducerFenced => (
            Fatal,
            "Either another instance of this job has taken over, or the transaction outlived \
             `transaction.timeout.ms` of `kafka.config`",
        ),
        Code::UnsupportedFeature | Code::UnsupportedVersion | Code::UnsupportedForMessageFormat => {
            (Fatal, "The broker is too old, or lacks this feature")
        }
        Code::InvalidRecord | Code::InvalidTimestamp | Code::UnsupportedCompressionType => {
            (Fatal, "The broker's log says which rule of the topic was broken")
        }
        Code::BadCompression | Code::NotImplemented => (Fatal, "The topic holds a batch that cannot be read"),
        _ => return None,
    })
}

impl ClientContext for ErrorContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let refused = match error.rdkafka_error_code() {
            // Each broker's own error has been reported, and says more.
            Some(Code::AllBrokersDown) => return,
            Some(Code::PartitionEOF) => return,
            // A request that was under way when its connection was closed, by us or with an error of its own.
            _ if reason.contains(" in state DOWN") => return,
            // A connection that breaks during the login is reported under this code too.
            Some(Code::Authentication) => !reason.contains("Local: "),
            Some(Code::SSL) if reason.contains("certificate") => true,
            // TLS 1.3 turns a client's certificate down after the handshake, as a failure to receive.
            Some(Code::SSL | Code::BrokerTransportFailure) => reason
                .split_once(" alert ")
                .is_some_and(|(_, why)| why.contains("certificate") || why.contains("unknown ca")),
            _ => false,
        };
        let last = self.last.send_replace(Some(ClientError { reason: reason.to_owned(), refused }));
        // A client tries again many times a second, and each report ends with how long the try took.
        let cause = |reason: &str| reason.split(" (after ").next().map(str::to_owned);
        if !refused && last.is_none_or(|last| cause(&last.reason) != cause(reason)) {
            tracing::warn!("Kafka: {reason}");
        }
    }
}

impl ConsumerContext for ErrorContext {}

/// For a producer that only asks questions.
impl ProducerContext for ErrorContext {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}
