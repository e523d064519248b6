use std::num::NonZeroU64;
use std::time::Duration;

use crate::job::{Form, Options};

/// The `env` block.
#[derive(Clone, Debug)]
pub struct Env {
    /// `job.name`.
    pub name: String,
    /// The number of snapshot readers; the source's own `parallelism` has been applied.
    pub parallelism: usize,
    /// `job.mode = BATCH`.
    pub until_caught_up: bool,
    pub checkpoint_interval: Duration,
    pub rows_per_second: Option<NonZeroU64>,
    pub bytes_per_second: Option<NonZeroU64>,
    /// How often in a row to try again: the larger of `job.retry.times` and `connect.max-retries`
    /// if both are given, else the one that is, else 3, so that a wrong address is told soon.
    pub retries: u32,
    /// The same once the job has got going. The default is then 15, which lasts ten minutes.
    pub retries_once_running: u32,
    /// `job.retry.interval.seconds`: the wait before the first retry. Later waits double.
    pub retry_interval: Duration,
}

impl Env {
    pub(in crate::job) fn parse(env: &Options, source: &Options, form: Form) -> Self {
        let parallelism = [source.get("parallelism"), env.any(&["parallelism", "execution.parallelism"])]
            .map(|setting| setting.number(1..=1024));
        let retries = [env.get("job.retry.times"), source.get("connect.max-retries")]
            .map(|setting| setting.number(0..=u32::MAX));
        let retries = retries.into_iter().flatten().max();
        let limit = |name| env.get(name).number(NonZeroU64::MIN..=NonZeroU64::MAX);
        let batch = env.get("job.mode").choice(&[("BATCH", true), ("STREAMING", false)]);
        let checkpoint_interval =
            env.any(&["checkpoint.interval", "execution.checkpoint.interval"]).millis(1);
        let retry_seconds = env.get("job.retry.interval.seconds").number(0..=86_400);

        env.get("checkpoint.timeout").ignored("a checkpoint waits for the sinks as long as they need");
        for name in ["savemode.execute.location", "jars", "custom_parameters", "tag_filter"] {
            env.get(name).ignored("the job runs in this process, not on a cluster");
        }
        Self {
            name: env.get("job.name").name().unwrap_or_else(|| "gauss-cdc".to_owned()),
            parallelism: parallelism.into_iter().flatten().next().unwrap_or(1),
            until_caught_up: batch.unwrap_or(form == Form::File),
            checkpoint_interval: checkpoint_interval.unwrap_or(Duration::from_secs(1)),
            rows_per_second: limit("read_limit.rows_per_second"),
            bytes_per_second: limit("read_limit.bytes_per_second"),
            retries: retries.unwrap_or(3),
            retries_once_running: retries.unwrap_or(15),
            retry_interval: Duration::from_secs(retry_seconds.unwrap_or(1)),
        }
    }
}
