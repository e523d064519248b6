//! `read_limit.rows_per_second` and `read_limit.bytes_per_second`.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::job::Env;
use crate::source::BatchLimit;

/// A batch holds at most this share of a second's allowance, and no more than that is saved up.
const BATCHES_PER_SECOND: u32 = 10;

/// Clones share the allowance.
#[derive(Clone)]
pub struct Throttle {
    rows: Option<NonZeroU64>,
    bytes: Option<NonZeroU64>,
    /// When all that was let through is paid for.
    paid_until: Arc<Mutex<Instant>>,
}

impl Throttle {
    pub fn new(env: &Env) -> Self {
        Self {
            rows: env.rows_per_second,
            bytes: env.bytes_per_second,
            paid_until: Arc::new(Instant::now().into()),
        }
    }

    pub fn batch_limit(&self) -> BatchLimit {
        let share = |rate: Option<NonZeroU64>| {
            rate.and_then(|rate| usize::try_from(rate.get().div_ceil(BATCHES_PER_SECOND.into())).ok())
                .unwrap_or(usize::MAX)
        };
        BatchLimit { rows: share(self.rows), bytes: share(self.bytes) }
    }

    /// When a batch of this size may pass; `None` if there is no limit.
    pub fn admit(&self, rows: usize, bytes: usize, now: Instant) -> Option<Instant> {
        let seconds = |amount: usize, rate: Option<NonZeroU64>| Some(amount as f64 / rate?.get() as f64);
        let cost = seconds(rows, self.rows).into_iter().chain(seconds(bytes, self.bytes)).reduce(f64::max)?;
        let earliest = now.checked_sub(Duration::from_secs(1) / BATCHES_PER_SECOND).unwrap_or(now);
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_until = paid_until.max(earliest) + Duration::from_secs_f64(cost);
        Some(*paid_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stricter_limit_sets_the_pace_and_idle_time_is_not_saved_up() {
        let start = Instant::now();
        let throttle = Throttle {
            rows: NonZeroU64::new(100),
            bytes: NonZeroU64::new(1000),
            paid_until: Arc::new(start.into()),
        };
        let pass = |rows, bytes, second| {
            (throttle.admit(rows, bytes, start + Duration::from_secs(second)).unwrap() - start).as_millis()
        };
        assert_eq!([pass(50, 10, 0), pass(1, 250, 0), pass(100, 0, 60)], [500, 750, 60_900]);
    }
}
