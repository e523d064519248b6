//! `status`: a job as seen from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::state::StateDirectory;
use crate::coordinator::Progress;
use crate::job::{DatabaseSource, Job};
use crate::model::{Lsn, Result};
use crate::source::database::{self, SlotStatus};
use crate::source::{Failure, Phase, TableReport};

/// A shorter wait is part of the job's ordinary work.
const NOTABLE_WAIT: Duration = Duration::from_secs(5);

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
    /// What has held a running job up for some seconds.
    pub waiting: Option<String>,
    /// The latest error of the running job, or else of its last run.
    pub last_error: Option<Failure>,
    /// Why the job will not go on until someone acts.
    pub refusal: Option<String>,
    /// Why the server could not be asked. Nothing is then known of the slot.
    pub server_error: Option<String>,
}

/// Reads the job's state directory and asks its server. Works while the job runs or the server is
/// down, and changes nothing.
///
/// # Errors
///
/// Fails if the state is damaged or another job's, or if the job has several [sources](Job::sources).
pub async fn status(job: &Job) -> Result<Status> {
    let lane = job.only_lane("a status")?;
    let state = StateDirectory::of(lane);
    let ledger = state.ledger(lane.id())?;
    let report = state.report().unwrap_or_default();
    let mut status = Status { phase: Phase::Stopped, last_error: report.last_error, ..Status::default() };
    if state.is_locked() {
        (status.phase, status.lag_seconds, status.tables) = (report.phase, report.lag_seconds, report.tables);
        let oldest = report.waits.into_iter().next();
        status.waiting = oldest
            .filter(|wait| wait.since.elapsed().is_ok_and(|age| age > NOTABLE_WAIT))
            .map(|wait| wait.reason);
    }
    if let Some(source) = lane.database() {
        let mut sinks = ledger.progress(lane.sinks.iter().map(|sink| &sink.id))?;
        if sinks.is_empty() {
            sinks = ledger.progress(ledger.sinks.keys())?;
        }
        status.add_database(source, &sinks).await?;
    }
    Ok(status)
}

/// The job's tables whose rows in some sink may be wrong, each with the reason.
pub(super) fn stale_tables(source: &DatabaseSource, sinks: &[Progress]) -> Result<BTreeMap<String, String>> {
    let mut stale = BTreeMap::new();
    for (name, table) in sinks.iter().flat_map(Progress::tables) {
        if let Some(doubt) = &table.doubt
            && source.tables.matches(&name)?
        {
            stale.entry(name.to_string()).or_insert_with(|| doubt.clone());
        }
    }
    Ok(stale)
}

impl Status {
    async fn add_database(&mut self, source: &DatabaseSource, sinks: &[Progress]) -> Result<()> {
        if self.tables.is_empty() {
            let names: BTreeSet<_> = sinks.iter().flat_map(Progress::tables).map(|(name, _)| name).collect();
            for name in names {
                if source.tables.matches(&name)? {
                    let done = sinks.iter().all(|sink| sink.has_read(&name));
                    self.tables.push(TableReport { table: name.to_string(), done, ..TableReport::default() });
                }
            }
        }
        let mut stale = stale_tables(source, sinks)?;
        for table in &mut self.tables {
            table.stale = table.stale.take().or(stale.remove(&table.table));
        }
        // A running job does not report a table that has left it.
        let others = stale.into_iter().map(|(table, why)| TableReport {
            table,
            stale: Some(why),
            done: true,
            ..TableReport::default()
        });
        self.tables.extend(others);
        self.refusal = sinks.iter().find_map(|sink| sink.refusal.clone());

        let position = sinks.iter().filter_map(|sink| sink.position).min();
        self.position = position.map(|position| position.to_string());
        let SlotStatus { slot, wal_end } = match database::slot_status(source).await {
            Ok(status) => status,
            Err(error) => {
                self.server_error = Some(error.to_string());
                return Ok(());
            }
        };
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
