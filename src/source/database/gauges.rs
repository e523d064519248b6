//! Measures the lag and the retained WAL for as long as the job runs, whatever its attempts are doing.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::job::DatabaseSource;
use crate::model::{Lsn, Result};
use crate::server::{Connection, Slot, catalog};
use crate::source::{Activity, Phase};

const INTERVAL: Duration = Duration::from_secs(1);
/// Once a checkpoint is this late, what the sinks have accepted no longer counts as delivered.
const GRACE: Duration = Duration::from_secs(2);
/// A day of samples. Past that the newest are left out, and the lag reads a little low.
const MAX_SAMPLES: usize = 86_400;
/// A stream that only commits move on gets one after this much WAL, so that its slot lets go.
const MARK_DISTANCE: u64 = 16 << 20;

/// Dropping it ends the measuring.
#[derive(Default)]
pub struct Gauges {
    stream: Arc<Mutex<Stream>>,
    task: JoinSet<()>,
}

#[derive(Default)]
struct Stream {
    /// How far it has been passed on, and when the next checkpoint is due. `None` while there is no stream.
    position: Option<(Lsn, Instant)>,
    /// The commit time of a change that was delivered since the last look.
    commit_time: Option<i64>,
}

fn lock(stream: &Mutex<Stream>) -> MutexGuard<'_, Stream> {
    stream.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gauges {
    /// Does nothing if they have been started.
    pub fn start(&mut self, source: &DatabaseSource, activity: &Activity) {
        if self.task.is_empty() {
            let (source, activity, stream) = (source.clone(), activity.clone(), Arc::clone(&self.stream));
            self.task.spawn(
                Meter { source, activity, stream, samples: VecDeque::new(), marked: Lsn::default() }.run(),
            );
        }
    }

    pub fn note_position(&self, position: Lsn, checkpoint_due: Instant, commit_time: Option<i64>) {
        let mut stream = lock(&self.stream);
        *stream = Stream {
            position: Some((position, checkpoint_due)),
            commit_time: commit_time.or(stream.commit_time),
        };
    }

    pub fn note_end_of_stream(&self) {
        *lock(&self.stream) = Stream::default();
    }
}

struct Meter {
    source: DatabaseSource,
    activity: Activity,
    stream: Arc<Mutex<Stream>>,
    /// Where the WAL ended at earlier times, as far as the slot has not got there.
    samples: VecDeque<(Instant, Lsn)>,
    marked: Lsn,
}

impl Meter {
    async fn run(mut self) {
        let (mut connection, mut last_failure) = (None, String::new());
        loop {
            sleep(INTERVAL).await;
            let Err(error) = self.measure(&mut connection).await else { continue };
            self.activity
                .update(|it| (it.lag_bytes, it.lag_seconds, it.retained_wal_bytes) = (None, None, None));
            // The job itself tells of an outage. A refused password must not be tried over and over.
            if !error.is_retryable() {
                if std::mem::replace(&mut last_failure, error.to_string()) != last_failure {
                    tracing::warn!("cannot measure the lag: {error}");
                }
                if connection.is_none() {
                    return;
                }
            }
            connection.take_if(|_| error.is_retryable());
        }
    }

    async fn measure(&mut self, connection: &mut Option<Connection>) -> Result<()> {
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(Connection::open(&self.source.endpoint).await?),
        };
        let slot = Slot::find(connection, &self.source.slot).await?;
        let end = catalog::flushed_wal_position(connection).await?;
        let (streamed, commit_time) = {
            let mut stream = lock(&self.stream);
            let on_time = stream.position.filter(|(_, due)| due.elapsed() < GRACE);
            (on_time.map(|(position, _)| position), stream.commit_time.take())
        };
        let confirmed = slot.as_ref().and_then(|slot| slot.confirmed);
        let position = streamed.max(confirmed);

        let is_adrift = streamed.is_some_and(|position| end.0 > position.max(self.marked).0 + MARK_DISTANCE);
        if is_adrift && !self.source.plugin.has_exact_keepalives() {
            self.marked = end;
            catalog::mark_wal(connection).await?;
        }

        self.samples.retain(|&(_, sampled)| confirmed < Some(sampled));
        let oldest = self.samples.iter().find(|&&(_, sampled)| position < Some(sampled));
        let waiting = oldest.map_or(0.0, |(then, _)| then.elapsed().as_secs_f64());
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push_back((Instant::now(), end));
        }
        // The samples cannot tell the age of a backlog that was there before the job started.
        let age = |time: i64| (chrono::Utc::now().timestamp_micros() - time) as f64 / 1e6;
        let late = commit_time.filter(|_| position < Some(end)).map_or(0.0, age);

        if self.activity.phase() == Phase::Snapshot {
            self.activity.touch();
        }
        self.activity.update(|report| {
            let behind = |position: Lsn| end.0.saturating_sub(position.0);
            report.lag_bytes = position.map(behind);
            report.lag_seconds = Some(waiting.max(late));
            report.retained_wal_bytes = slot.and_then(|slot| slot.restart).map(behind);
        });
        Ok(())
    }
}
