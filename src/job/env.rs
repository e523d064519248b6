use std::num::NonZeroU64;
use std::time::Duration;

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
    /// if both are given, else the one that is, else 3.
    pub retries: u32,
    /// `job.retry.interval.seconds`: the wait before the first retry. Later waits double.
    pub retry_interval: Duration,
}
