//! Makes a job's sinks.

use std::sync::Arc;

use crate::job::{JdbcAddress, Job, SinkKind, SinkSpec};
use crate::model::{Batch, Capabilities, Error, Result, Table};
use crate::sink::{Console, Jdbc, LocalFile, Sink, SinkContext};
use crate::transform::Transform;

/// A sink, with the name that checkpoints know it by, and the transforms on its path.
pub struct NamedSink {
    pub id: String,
    pub sink: Box<dyn Sink>,
    /// A digest of where the job says that it writes.
    pub address: Option<u32>,
    transform: Transform,
    refuses_truncates: bool,
}

impl NamedSink {
    pub fn context(&mut self, job: &Job, tables: &[Arc<Table>], first_run: bool) -> Result<SinkContext> {
        let tables = self.transformed(tables)?;
        let follows_schema = job.database().is_some_and(|source| source.follows_schema);
        Ok(SinkContext { id: format!("{}.{}", job.id(), self.id), tables, first_run, follows_schema })
    }

    pub fn transformed(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Arc<Table>>> {
        tables.iter().map(|table| self.transform.table(table)).collect()
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities { refuses_truncates: self.refuses_truncates, ..self.sink.capabilities() }
    }

    /// Transforms the batch, and writes it.
    pub async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        let batch = self.transform.batch(batch, chrono::Utc::now().timestamp_millis())?;
        self.sink.write(batch).await
    }
}

pub fn of_job(job: &Job) -> Vec<NamedSink> {
    let named = |spec: &SinkSpec| NamedSink {
        id: spec.id.clone(),
        address: address(&spec.kind).map(|text| crc32fast::hash(text.as_bytes())),
        sink: build(spec, job.env.parallelism),
        transform: Transform::new(&spec.metadata),
        refuses_truncates: !spec.kind.carries_truncate(),
    };
    job.sinks.iter().map(named).collect()
}

/// A sink of the caller's, behind the job's transforms.
pub fn custom(job: &Job, number: usize, sink: Box<dyn Sink>) -> NamedSink {
    NamedSink {
        id: format!("custom-{number}"),
        address: None,
        sink,
        transform: custom_transform(job),
        refuses_truncates: false,
    }
}

pub fn custom_transform(job: &Job) -> Transform {
    job.sinks.first().map(|spec| Transform::new(&spec.metadata)).unwrap_or_default()
}

/// Fails unless it is clear which transforms a custom sink gets.
pub fn check_same_transforms(job: &Job) -> Result<()> {
    match job.sinks.array_windows().find(|[one, other]| one.metadata != other.metadata) {
        None => Ok(()),
        Some([one, other]) => Err(Error::invalid_job(format!(
            "sinks {} and {} of the job have different transforms, so it is unclear which a custom sink or a \
             stream should get. Keep only the sink whose transforms you want",
            one.id, other.id,
        ))),
    }
}

/// What the job asks for that a sink without transactions cannot give.
pub fn limits_of_plain(job: &Job, id: &str) -> impl Iterator<Item = String> {
    let repeats = format!(
        "exactly_once is true, but sink {id} has no exactly-once mode: after a crash it may get changes again"
    );
    let forgets = format!(
        "slot.standby is true, but sink {id} holds no checkpoint: an instance can take over only if it shares the state directory"
    );
    let is_standby = job.database().is_some_and(|source| source.standby);
    job.exactly_once.then_some(repeats).into_iter().chain(is_standby.then_some(forgets))
}

/// This only matches sinks with their checkpoints when their order changes, so its recipe may change.
fn address(kind: &SinkKind) -> Option<String> {
    Some(match kind {
        SinkKind::Console(_) => return None,
        SinkKind::Jdbc(sink) => {
            let (JdbcAddress::Postgres(endpoint) | JdbcAddress::MySql(endpoint)) = &sink.address;
            format!("{:?}", (&endpoint.hosts, &endpoint.database, &sink.schema, &sink.table, &sink.query))
        }
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(sink) => format!("{:?}", (&sink.client.servers, &sink.topic)),
        SinkKind::LocalFile(sink) => format!("{:?}", sink.path),
    })
}

fn build(spec: &SinkSpec, parallelism: usize) -> Box<dyn Sink> {
    match &spec.kind {
        SinkKind::Console(options) => Box::new(Console::new(options.clone(), parallelism)),
        SinkKind::Jdbc(options) => Box::new(Jdbc::new(options)),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(options) => Box::new(crate::sink::Kafka::new((**options).clone())),
        SinkKind::LocalFile(options) => Box::new(LocalFile::new(options.clone(), parallelism)),
    }
}
