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
