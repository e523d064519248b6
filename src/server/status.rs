//! Status updates, on a task of their own so that a stalled consumer is not disconnected.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::dialect::Dialect;
use super::protocol::{Requests, status_update};
use super::wire::connection_lost;
use crate::model::{Lsn, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Dropping it ends the task. The task ends by itself if a write fails; the reader then fails too.
pub struct StatusSender {
    orders: Arc<Orders>,
    _task: JoinSet<Result<()>>,
}

#[derive(Default)]
struct Orders {
    confirmed: AtomicU64,
    keepalive_wanted: AtomicBool,
    closing: AtomicBool,
    changed: Notify,
}

impl StatusSender {
    pub fn spawn(
        writer: impl AsyncWrite + Send + Unpin + 'static,
        dialect: Dialect,
        interval: Duration,
    ) -> Self {
        let orders = Arc::<Orders>::default();
        let mut task = JoinSet::new();
        task.spawn(send_updates(writer, dialect, interval.max(SHORTEST_INTERVAL), Arc::clone(&orders)));
        Self { orders, _task: task }
    }

    pub fn send_now(&self) {
        self.orders.changed.notify_one();
    }

    pub fn confirm(&self, position: Lsn) {
        self.orders.confirmed.fetch_max(position.0, Ordering::SeqCst);
        self.send_now();
    }

    pub fn request_keepalive(&self) {
        self.orders.keepalive_wanted.store(true, Ordering::SeqCst);
        self.send_now();
    }

    /// Sends a last update and asks the server to hang up.
    pub fn close(&self) {
        self.orders.closing.store(true, Ordering::SeqCst);
        self.send_now();
    }
}

async fn send_updates(
    mut writer: impl AsyncWrite + Unpin,
    dialect: Dialect,
    interval: Duration,
    orders: Arc<Orders>,
) -> Result<()> {
    let mut timer = tokio::time::interval(interval);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // Timed updates ask for a reply, so that silence means something.
        let timed = tokio::select! {
            _ = timer.tick() => true,
            () = orders.changed.notified() => false,
        };
        // Read first: whatever was confirmed before closing must be in the last update.
        let closing = orders.closing.load(Ordering::SeqCst);
        let confirmed = Lsn(orders.confirmed.load(Ordering::SeqCst));
        let reply_wanted = orders.keepalive_wanted.swap(false, Ordering::SeqCst) || timed;
        let mut requests = Requests::default();
        requests.copy_data(&status_update(dialect, confirmed, SystemTime::now(), reply_wanted))?;
        if closing {
            requests.terminate();
        }
        writer.write_all(requests.unsent()).await.map_err(connection_lost)?;
        writer.flush().await.map_err(connection_lost)?;
        if closing {
            return Ok(());
        }
    }
}
