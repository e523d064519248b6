//! What a running job is doing, for progress bars, metrics and `status`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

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
