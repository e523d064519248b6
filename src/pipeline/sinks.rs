//! Makes a job's sinks.

use std::sync::Arc;

use super::metadata::WithMetadata;
use crate::job::{Job, SinkKind, SinkSpec};
use crate::model::Table;
use crate::sink::{Console, Jdbc, LocalFile, Sink, SinkContext};

/// A sink, with the name that checkpoints know it by.
pub struct NamedSink {
    pub id: String,
    pub sink: Box<dyn Sink>,
}

impl NamedSink {
    pub fn context(&self, job: &str, tables: &[Arc<Table>], first_run: bool) -> SinkContext {
        SinkContext { id: format!("{job}.{}", self.id), tables: tables.to_vec(), first_run }
    }
}

pub fn of_job(job: &Job) -> Vec<NamedSink> {
    job.sinks
        .iter()
        .map(|spec| NamedSink { id: spec.id.clone(), sink: build(spec, job.env.parallelism) })
        .collect()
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
    let sink: Box<dyn Sink> = match &spec.kind {
        SinkKind::Console(options) => Box::new(Console::new(options.clone(), parallelism)),
        SinkKind::Jdbc(options) => Box::new(Jdbc::new(options)),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(options) => Box::new(crate::sink::Kafka::new((**options).clone())),
        SinkKind::LocalFile(options) => Box::new(LocalFile::new(options.clone(), parallelism)),
    };
    if spec.metadata.is_empty() { sink } else { Box::new(WithMetadata::new(sink, spec.metadata.clone())) }
}
