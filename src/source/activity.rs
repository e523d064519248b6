//! What a running job is doing, for progress bars, metrics and `status`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use chrono::{SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use crate::model::Error;

tokio::task_local! {
    static CURRENT: Activity;
}

/// The stage that a job is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Phase {
    /// Connecting and checking.
    #[default]
    Starting,
    /// Waiting for another instance to give up the slot.
    Standby,
    /// Reading tables.
    Snapshot,
    /// Following changes.
    Streaming,
    /// Waiting to try again after an outage.
    Retrying,
    /// Not running.
    Stopped,
}

/// A running job at one moment. Counts start at zero with each run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The stage that the job is in.
    pub phase: Phase,
    /// Every captured table.
    pub tables: Vec<TableReport>,
    /// Snapshot rows and changes read.
    pub changes: u64,
    /// The size of their values, in bytes.
    pub bytes: u64,
    /// Checkpoints made.
    pub checkpoints: u64,
    /// Attempts made after an outage.
    pub retries: u64,
    /// Messages and fields that could not be read and were skipped, as the job allows.
    pub parse_errors: u64,
    /// WAL between the last change delivered and the server's end, in bytes.
    pub lag_bytes: Option<u64>,
    /// How far the last change delivered is behind, in seconds; 0 when none is waiting.
    pub lag_seconds: Option<f64>,
    /// WAL that the slot keeps on the server, in bytes.
    pub retained_wal_bytes: Option<u64>,
    /// When the source last gave a sign of life.
    pub last_contact: Option<SystemTime>,
    /// What the job, or one of its tables, is waiting for, oldest first. Most waits are brief.
    pub waits: Vec<Wait>,
    /// The error behind the latest retry, or the one that ended the job.
    pub last_error: Option<Failure>,
}

impl Report {
    /// That of a job with these sources: their counts together, and the worst of the rest.
    pub(crate) fn total(mut sources: Vec<(String, Self)>) -> Self {
        if sources.len() == 1 {
            return sources.remove(0).1;
        }
        let has = |phase: &Phase| sources.iter().any(|(_, report)| report.phase == *phase);
        let phases = [Phase::Retrying, Phase::Starting, Phase::Standby, Phase::Snapshot, Phase::Streaming];
        let mut total =
            Self { phase: phases.into_iter().find(has).unwrap_or(Phase::Stopped), ..Self::default() };
        for (source, report) in sources {
            let named =
                |table: TableReport| TableReport { table: format!("{source}:{}", table.table), ..table };
            total.tables.extend(report.tables.into_iter().map(named));
            total.changes += report.changes;
            total.bytes += report.bytes;
            total.checkpoints += report.checkpoints;
            total.retries += report.retries;
            total.parse_errors += report.parse_errors;
            total.lag_bytes = total.lag_bytes.max(report.lag_bytes);
            total.lag_seconds = total.lag_seconds.into_iter().chain(report.lag_seconds).reduce(f64::max);
            total.retained_wal_bytes = total.retained_wal_bytes.max(report.retained_wal_bytes);
            total.last_contact = total.last_contact.into_iter().chain(report.last_contact).min();
            total.waits.extend(report.waits);
            let errors = total.last_error.into_iter().chain(report.last_error);
            total.last_error = errors.max_by(|left, right| left.time.cmp(&right.time));
        }
        total.waits.sort_by_key(|wait| wait.since);
        total
    }
}

/// Something that holds the job up, such as an open transaction or a sink.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// Who is waiting for what.
    pub reason: String,
    /// When the wait began.
    pub since: SystemTime,
    #[serde(skip)]
    id: u64,
}

/// An error that a job has met.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The cause and the fix.
    pub message: String,
    /// When it happened, in RFC 3339 and UTC.
    pub time: String,
}

/// How far one table's snapshot has got.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TableReport {
    /// `database.schema.table`.
    pub table: String,
    /// Snapshot rows read in this run.
    pub rows: u64,
    /// The table's estimated size in rows, once its snapshot has started.
    pub estimated_rows: Option<u64>,
    /// Whether nothing is left to read.
    pub done: bool,
    /// Why some sink's rows of the table may be wrong, until `resnapshot` has it read again.
    pub stale: Option<String>,
}

/// The [`Report`] that a job keeps up to date, shared with whoever watches it.
#[derive(Clone, Debug, Default)]
pub struct Activity(Arc<Mutex<Report>>);

impl Activity {
    /// Runs part of a job so that [`current`](Self::current) finds this, however deep the call.
    pub async fn within<T>(self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self, work).await
    }

    /// That of the job which this task works for. Outside one, nobody watches it.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Reports a wait until the result is dropped.
    pub fn wait(&self, reason: &str) -> Waiting {
        let id = self.update(|report| {
            let id = report.waits.last().map_or(0, |last| last.id + 1);
            report.waits.push(Wait { reason: reason.to_owned(), since: SystemTime::now(), id });
            id
        });
        Waiting { activity: self.clone(), id }
    }

    pub fn note_error(&self, error: &Error) {
        let time = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        self.update(|report| report.last_error = Some(Failure { message: error.to_string(), time }));
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn report(&self) -> Report {
        self.update(|report| report.clone())
    }

    pub fn phase(&self) -> Phase {
        self.update(|report| report.phase)
    }

    /// Returns whether the job was in another phase.
    pub fn enter(&self, phase: Phase) -> bool {
        self.update(|report| std::mem::replace(&mut report.phase, phase)) != phase
    }

    /// Notes that the source is alive.
    pub fn touch(&self) {
        self.update(|report| report.last_contact = Some(SystemTime::now()));
    }
}

/// A [`Wait`] that lasts as long as this value.
#[must_use]
pub struct Waiting {
    activity: Activity,
    id: u64,
}

impl Waiting {
    /// Brings its reason up to date.
    pub fn explain(&self, reason: &str) {
        self.activity.update(|report| {
            let own = report.waits.iter_mut().find(|wait| wait.id == self.id);
            own.into_iter().for_each(|wait| reason.clone_into(&mut wait.reason));
        });
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.activity.update(|report| report.waits.retain(|wait| wait.id != self.id));
    }
}
