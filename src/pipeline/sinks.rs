//! Makes a job's sinks.

use std::sync::Arc;

use crate::job::{Job, SinkKind, SinkSpec};
use crate::model::{Batch, Capabilities, Error, Result, Table};
use crate::sink::{Console, Jdbc, LocalFile, Sink, SinkContext};
use crate::transform::Transform;

/// A sink, with the name that checkpoints know it by, and the transforms on its path.
pub struct NamedSink {
    pub id: String,
    pub sink: Box<dyn Sink>,
    transform: Transform,
    refuses_truncates: bool,
}

impl NamedSink {
    pub fn context(&mut self, job: &Job, tables: &[Arc<Table>], first_run: bool) -> Result<SinkContext> {
        let tables = tables.iter().map(|table| self.transform.table(table)).collect::<Result<_>>()?;
        let follows_schema = job.database().is_some_and(|source| source.follows_schema);
        Ok(SinkContext { id: format!("{}.{}", job.id(), self.id), tables, first_run, follows_schema })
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

fn build(spec: &SinkSpec, parallelism: usize) -> Box<dyn Sink> {
    match &spec.kind {
        SinkKind::Console(options) => Box::new(Console::new(options.clone(), parallelism)),
        SinkKind::Jdbc(options) => Box::new(Jdbc::new(options)),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(options) => Box::new(crate::sink::Kafka::new((**options).clone())),
        SinkKind::LocalFile(options) => Box::new(LocalFile::new(options.clone(), parallelism)),
    }
}
