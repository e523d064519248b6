//! Waiting. A deadline only keeps a broken test from hanging, so it is generous.

use std::time::{Duration, Instant};

use super::setting;

pub const POLL: Duration = Duration::from_millis(10);

/// The longest that any one wait may take.
pub fn patience() -> Duration {
    Duration::from_secs(setting("PATIENCE").unwrap_or(180))
}

/// Polls until `ready` holds, and tells whether it did before the deadline.
pub async fn poll(mut ready: impl AsyncFnMut() -> bool) -> bool {
    let started = Instant::now();
    while !ready().await {
        if started.elapsed() > patience() {
            return false;
        }
        tokio::time::sleep((started.elapsed() / 10).clamp(POLL, 20 * POLL)).await;
    }
    true
}

/// Polls until `ready` holds.
pub async fn eventually(what: &str, ready: impl AsyncFnMut() -> bool) {
    assert!(poll(ready).await, "gave up waiting for {what}");
}

/// Awaits `work`, but not for ever.
pub async fn within<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(patience(), work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
