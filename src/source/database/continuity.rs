//! Makes sure that the server and the slot go on exactly where the checkpoints end.

use crate::coordinator::{Owner, Progress};
use crate::job::DatabaseSource;
use crate::model::{Error, Result, START_OVER};
use crate::server::{Connection, HistoryProbe, Replication, Slot, catalog, wal_file_start};
use crate::source::Finding;

/// Refuses the state of another job, server or slot.
pub fn check_owner(sinks: &[Progress], current: &Owner) -> Result<()> {
    let reader = |owner: &Owner| {
        owner.slot.as_ref().map_or("a snapshot-only job".to_owned(), |slot| format!("slot {slot}"))
    };
    for stored in sinks.iter().filter_map(|sink| sink.owner.as_ref()) {
        let difference = if stored.slot != current.slot {
            format!("{}, not {}", reader(stored), reader(current))
        } else if stored.database != current.database {
            format!("database {}, not {}", stored.database, current.database)
        } else if stored.system_id != current.system_id {
            format!(
                "another server: its system identifier is {}, not {}",
                stored.system_id, current.system_id
            )
        } else {
            continue;
        };
        return Err(Error::invalid_job(format!(
            "the checkpoint belongs to {difference}. Correct the job, or give it its own --state directory and sinks"
        )));
    }
    Ok(())
}

/// How a job gets past a history or a slot that it cannot go on from.
pub fn refusal(cause: &str) -> Error {
    Error::fatal(format!(
        "{cause}. To read every table again, run `gauss-cdc resnapshot` with `'*'` for the table, and then the job. {START_OVER}"
    ))
}

/// Why the server may lack changes that were delivered, as after a restore or a failover.
pub async fn lost_history(
    sinks: &[Progress],
    current: &Owner,
    connection: &mut Connection,
    replication: &mut Replication,
) -> Result<Option<String>> {
    for (stored, furthest) in sinks.iter().filter_map(|sink| sink.owner.as_ref().zip(sink.furthest())) {
        let shared_end = match stored.timeline == current.timeline {
            true => catalog::wal_position(connection).await?,
            false => replication.timeline_end(stored.timeline, current.timeline).await?.unwrap_or_default(),
        };
        if furthest > shared_end {
            return Ok(Some(format!(
                "the checkpoint is at {furthest} on timeline {}, but the server has that history only up to \
                 {shared_end}: it was restored, or promoted while behind, and the sinks may hold changes that it \
                 has lost",
                stored.timeline,
            )));
        }
    }
    Ok(None)
}

/// As [`lost_history`], for a WAL that is long enough but holds another record at an anchor.
pub async fn lost_anchor(
    sinks: &[Progress],
    slot: Option<&Slot>,
    connection: &mut Connection,
    probe: &HistoryProbe,
) -> Result<Option<String>> {
    let mut anchors: Vec<_> =
        sinks.iter().filter_map(|sink| sink.anchor).filter(|it| it.crc.is_some()).collect();
    anchors.dedup();
    for anchor in anchors {
        let is_kept =
            slot.and_then(|slot| slot.restart).is_some_and(|it| wal_file_start(it) <= anchor.position);
        match probe.record(connection, anchor.position).await? {
            Some(found) if found == anchor => {}
            // It may have been recycled. The slot has passed it then, or is refused for being gone.
            None if !is_kept => {}
            _ => {
                return Ok(Some(format!(
                    "the server's WAL no longer has the record that the checkpoint saw at {}: it was restored, or \
                     promoted while behind, and the sinks may hold changes that it has lost",
                    anchor.position,
                )));
            }
        }
    }
    Ok(None)
}

/// A standby that has just restarted replays again what it has streamed before. It has lost nothing yet.
pub async fn lag_of_standby(sinks: &[Progress], connection: &mut Connection) -> Result<Option<Error>> {
    let positions = catalog::replayed_wal_position(connection)
        .await?
        .zip(sinks.iter().filter_map(Progress::furthest).max());
    Ok(positions.filter(|(replayed, furthest)| replayed < furthest).map(|(replayed, furthest)| {
        Error::transient(format!(
            "the checkpoint is at {furthest}, and the standby has replayed only up to {replayed}. Let it catch up. \
             If its primary was restored, run `gauss-cdc resnapshot` with `'*'` for the table"
        ))
    }))
}

/// A job that is started in another directory finds its slot, but not its state.
pub fn doubt_first_run(sinks: &[Progress], source: &DatabaseSource, slot: Option<&Slot>) -> Option<Finding> {
    let is_first = sinks.iter().all(|sink| sink.owner.is_none());
    (is_first && slot.is_some() && source.startup.reads_tables()).then(|| {
        Finding::warning(format!(
            "slot {} exists, but the job has no checkpoint, so it reads every table and moves the slot on. \
             To go on from an earlier run, give that run's --state",
            source.slot,
        ))
    })
}

/// The server looks a publication up as it was at each change, so making it anew may not help.
pub fn explain_lost_publication(error: Error, publication: Option<&str>) -> Error {
    const UNDEFINED_OBJECT: &str = "42704";
    let names = |name| error.to_string().contains(&format!("\"{name}\""));
    if error.sqlstate() != Some(UNDEFINED_OBJECT) || !publication.is_some_and(names) {
        return error;
    }
    error.advise(format_args!(
        "The slot holds changes from a time without that publication. If it was just dropped, run the job \
         again to have it made anew. If this error returns, the slot cannot get past them. {START_OVER}"
    ))
}

/// Refuses a slot that no longer holds every change after the checkpoints.
pub fn check_slot(sinks: &[Progress], name: &str, slot: Option<&Slot>) -> Result<()> {
    let checkpoint = sinks.iter().filter_map(|sink| sink.position).min();
    let at =
        |position: Option<_>| position.map_or("no position".to_owned(), |position| format!("{position}"));
    let problem = match slot {
        None if checkpoint.is_some() => "does not exist: it was dropped, or lost in a failover".to_owned(),
        Some(slot) if slot.invalidated => {
            format!("was invalidated at {}: {}", at(slot.confirmed), slot.invalidation().unwrap_or_default())
        }
        Some(slot) if checkpoint.is_some() && slot.confirmed > checkpoint => format!(
            "is at {}, ahead of the checkpoint: it was recreated, advanced or read by someone else, or the \
             checkpoint is an old copy",
            at(slot.confirmed),
        ),
        _ => return Ok(()),
    };
    Err(refusal(&format!(
        "slot {name} {problem}. The checkpoint is at {}, and the changes after it cannot be streamed",
        at(checkpoint),
    )))
}
