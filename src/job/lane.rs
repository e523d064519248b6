use std::path::PathBuf;

use super::{DatabaseSource, Env, SinkSpec, SourceSpec};

/// One source of a job, and its own instance of each sink that it reaches. It has its own checkpoint.
#[derive(Clone, Debug)]
pub struct Lane {
    /// With the source's own options applied.
    pub env: Env,
    pub source: SourceSpec,
    pub sinks: Vec<SinkSpec>,
    pub exactly_once: bool,
    /// The source's `plugin_output`.
    pub output: Option<String>,
    /// Whether the job file has other sources, even if they are not being run.
    pub has_siblings: bool,
    /// The job's state directory, if one was given.
    pub state_dir: Option<PathBuf>,
}

impl Lane {
    pub(super) fn new(env: Env, source: SourceSpec, mut sinks: Vec<SinkSpec>, exactly_once: bool) -> Self {
        if let Some(source) = source.database() {
            sinks.iter_mut().for_each(|sink| source.conditions.put_before(&mut sink.transforms));
        }
        let source = source.feeding(&sinks);
        Self { env, source, sinks, exactly_once, output: None, has_siblings: false, state_dir: None }
    }

    /// The slot's name, or a name-safe form of the consumer group.
    pub fn id(&self) -> &str {
        self.source.id()
    }

    /// The source, if it is a database.
    pub fn database(&self) -> Option<&DatabaseSource> {
        self.source.database()
    }
}
