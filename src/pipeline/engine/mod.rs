//! A job inside a stream engine such as Flink, which runs the readers and takes the checkpoints.
//!
//! ```text
//!   Enumerator: slot, snapshot, plan ─ splits ─► Reader, Reader, … ─► rows
//!        └─ at the end, its progress as one more split ─► one Reader: the stream ─► changes
//! ```
//!
//! The engine moves only text between them, and stores only text. An error ends the attempt, and the engine
//! starts the next from its last checkpoint.
//!
//! # Why the changelog is exact
//!
//! An engine's checkpoint takes the enumerator's state first, and then each reader's, between two
//! [steps](Step). It rolls the output back to just there. So it is enough that those states together are
//! the [progress](crate::coordinator) of a transactional sink that has committed just that output.
//!
//! - **Within a split.** The enumerator's state has the bounds of every chunk that it has given out. A reader
//!   keeps a [`Receipt`](crate::coordinator::Receipt) of the key that it has reached in each, until the
//!   enumerator has heard of its end. A restart redeems the receipts, and reads the rest under a new cut.
//! - **A table that cannot resume** has no receipts. While it is partly read, the enumerator has no state,
//!   and the engine must take no checkpoint.
//! - **Within a transaction.** The streaming reader's state is the coordinator's last checkpoint, and the position
//!   of the last change since. A restart decodes the same changes at the same positions, and skips those.
//! - **Rows that would not come again alike**, as those of a table that joins, are *loose*: the engine must
//!   take further steps, and no checkpoint, until one of them ends with a state again.
//! - **No change overtakes its row.** The engine hands out the stream only once every row has arrived:
//!   after a checkpoint that follows the last split, or to the reader that read them all.
//! - **`latest`** would mean a later place after a restart without state, so that stream waits for a checkpoint.
//! - **Aborted checkpoints** leave no trace, since taking a state changes nothing. The slot is confirmed only
//!   as far as the engine [says](Reader::confirm), for a checkpoint that is complete.
//! - **A savepoint that the slot has passed** is refused, as is any checkpoint that the server cannot go on from.
//! - **A truncate, a new read of a table, and DDL that changes rows** would have to take rows back, which a
//!   changelog cannot. They stop the job, at every start.
//! - **The declared columns** are those of today. A change from before a rename, or before a column was
//!   added, is given them, so a job whose declaration was mended gets through its backlog.
//! - **An unchanged TOAST value** is in the old row, if that is logged whole. If not, it is read from the table.
//!   That may be a later value, but then a later change has it too.
//!
//! # Sinks that do not roll back
//!
//! Such a sink keeps the rows that followed the last checkpoint, and an exact changelog would never take back one
//! that is deleted before the next snapshot. So on request the job gives up exactness, and does as for the core's
//! plain sinks: a checkpoint announces the rows before the first goes out, and a restart from it replays the changes
//! of every unfinished keyed table unfiltered.

mod enumerator;
mod reader;
mod state;
mod stream;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub use enumerator::{Enumerator, Next};
use futures_util::FutureExt;
pub use reader::{Reader, Step, WINDOW};

use super::sinks;
use crate::coordinator::Progress;
use crate::job::{DatabaseSource, Job, Lane};
use crate::model::{Batch, Capabilities, ChangeKind, Error, Result, Table};
use crate::server::Connection;
use crate::source::database::find_tables;
use crate::transform::Transform;

/// What an engine is to the coordinator.
const CHANGELOG: Capabilities = Capabilities {
    transactional: true,
    rolls_back: true,
    key_order: false,
    stages_reloads: false,
    keeps_copy: true,
    separates_shards: false,
    whole_rows: false,
    whole_updates: true,
    keeps_surplus: false,
    refuses_truncates: true,
};

/// A job with one database source, which an engine can run.
#[derive(Clone)]
pub struct Source {
    lane: Arc<Lane>,
    database: Arc<DatabaseSource>,
}

impl Source {
    /// Refuses the options that no engine could honour.
    pub fn new(job: &Job) -> Result<Self> {
        let lane = job.only_lane("an engine")?;
        let database = lane.database().ok_or_else(|| Error::invalid_job("the source is not a database"))?;
        let refused = [
            (database.follows_schema, "schema-changes.enabled", "the engine's columns are fixed"),
            (database.drop_slot_on_stop, "slot.drop.on.stop", "a savepoint needs the slot"),
            (database.standby, "slot.standby", "the engine restarts the job"),
        ];
        if let Some((_, option, reason)) = refused.iter().find(|(is_set, ..)| *is_set) {
            return Err(Error::invalid_job(format!("`{option}` cannot be true here, since {reason}")));
        }
        Ok(Self { lane: Arc::new(lane.clone()), database: Arc::new(database.clone()) })
    }

    /// The job's tables, as they are now.
    pub async fn tables(&self) -> Result<Vec<Arc<Table>>> {
        let found =
            find_tables(&mut Connection::open(&self.database.endpoint).await?, &self.database).await?;
        Ok(found.iter().map(|captured| Arc::clone(&captured.table)).collect())
    }

    /// Applies `where_condition`.
    fn transform(&self) -> Transform {
        sinks::custom_transform(&self.lane, 0)
    }
}

/// Fails if the batch would take back rows.
fn refuse_truncates(batch: &Batch) -> Result<()> {
    if let Some(truncate) = batch.changes().find(|change| change.kind() == ChangeKind::Truncate) {
        let table = truncate.table().name();
        return Err(Error::fatal(match truncate.is_snapshot() {
            true => format!(
                "{table} has to be read again, since it was altered or its changes were not all streamed, and a \
                 changelog cannot take back its rows. {START_AFRESH}"
            ),
            false => format!(
                "{table} was truncated, and a changelog cannot carry that. {START_AFRESH}. To go on and keep the old \
                 rows, set debezium.truncate.handling.mode to skip"
            ),
        }));
    }
    Ok(())
}

/// Fails if a table has joined since the `earlier` progress, whose rows would meet others that stand for them.
fn refuse_successors(progress: &Progress, earlier: &Progress) -> Result<()> {
    progress.successor(earlier).map_or(Ok(()), |table| {
        Err(Error::fatal(format!(
            "{table} was renamed, or has the name of a table that was dropped, and a changelog cannot take back the \
             earlier rows. {START_AFRESH}"
        )))
    })
}

const START_AFRESH: &str = "Empty the job's sinks, and start it without its saved state";

/// The last word on an error. The core's advice may name commands that do not reach an engine's state.
async fn conclude<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|panic| Err(panicked(&*panic))).map_err(|error| {
        let text = error.to_string();
        match ["`gauss-cdc resnapshot`", "`gauss-cdc drop`", "--state"].iter().any(|it| text.contains(it)) {
            true => error.advise(format_args!(
                "Inside an engine, do this instead: {START_AFRESH}, on a new slot.name. Remove the old slot with \
                 `gauss-cdc drop --url … --table … --slot …`"
            )),
            false => error,
        }
    })
}

/// The error that stands for a panic.
pub fn panicked(payload: &(dyn Any + Send)) -> Error {
    let text =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Error::fatal(format!("gauss-cdc has a bug, and panicked: {}", text.unwrap_or("no message")))
}
