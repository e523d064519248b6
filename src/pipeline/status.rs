//! `status`: a job as seen from outside.

use serde::Serialize;

use super::state::StateDirectory;
use crate::coordinator::Progress;
use crate::job::{DatabaseSource, Job};
use crate::model::{Lsn, Result};
use crate::source::database::{self, SlotStatus};
use crate::source::{Phase, TableReport};

/// Where a job stands. What cannot be known is `None`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// [`Phase::Stopped`] unless the job is running with this state directory.
    pub phase: Phase,
    /// The WAL position of the checkpoint that is furthest behind, as the server prints one.
    pub position: Option<String>,
    /// The job's slot, if it exists.
    pub slot: Option<String>,
    /// Whether anyone is streaming from that slot.
    pub slot_active: bool,
    /// WAL from the checkpoint or the slot, whichever is further on, to the server's end, in bytes.
    pub lag_bytes: Option<u64>,
    /// How far a running job is behind, in seconds.
    pub lag_seconds: Option<f64>,
    /// WAL that the slot keeps on the server, in bytes.
    pub retained_wal_bytes: Option<u64>,
    /// Every captured table.
    pub tables: Vec<TableReport>,
}

/// Reads the job's state directory and asks its server. Works while the job runs, and changes nothing.
///
/// # Errors
///
/// Fails if the state is damaged or another job's, or if the server cannot be reached.
pub async fn status(job: &Job) -> Result<Status> {
    let state = StateDirectory::new(&job.state_dir);
    let ledger = state.ledger(job.id())?;
    let mut status = Status { phase: Phase::Stopped, ..Status::default() };
    if state.is_locked() {
        let report = state.report().unwrap_or_default();
        (status.phase, status.lag_seconds, status.tables) = (report.phase, report.lag_seconds, report.tables);
    }
    if let Some(source) = job.database() {
        let mut sinks = ledger.progress(job.sinks.iter().map(|sink| &sink.id))?;
        if sinks.is_empty() {
            sinks = ledger.progress(ledger.sinks.keys())?;
        }
        status.add_database(source, &sinks).await?;
    }
    Ok(status)
}

impl Status {
    async fn add_database(&mut self, source: &DatabaseSource, sinks: &[Progress]) -> Result<()> {
        if self.tables.is_empty() {
            for (name, _) in sinks.iter().take(1).flat_map(Progress::tables) {
                if source.tables.matches(&name)? {
                    let done = sinks.iter().all(|sink| sink.has_read(&name));
                    self.tables.push(TableReport { table: name.to_string(), done, ..TableReport::default() });
                }
            }
        }
        let position = sinks.iter().filter_map(|sink| sink.position).min();
        self.position = position.map(|position| position.to_string());
        let SlotStatus { slot, wal_end } = database::slot_status(source).await?;
        // Slots are named across the server, so this one may be that of a job on another database.
        if let Some(slot) = slot.filter(|slot| slot.database == source.endpoint.database) {
            let behind = |position: Lsn| wal_end.0.saturating_sub(position.0);
            (self.slot, self.slot_active) = (Some(source.slot.clone()), slot.active);
            self.lag_bytes = position.max(slot.confirmed).map(behind);
            self.retained_wal_bytes = slot.restart.map(behind);
        }
        Ok(())
    }
}
