//! The database source: a snapshot of each table, then its changes from a replication slot.
//!
//! ```text
//!  ┌─► survey ─► check the slot ─► admit tables ─► publish ─► create the slot ─► snapshot ─► stream ─┐
//!  └──────────────────────── a table is new, replaced or to be read again ───────────────────────────┘
//! ```
//!
//! Every round starts from the sinks' checkpoints and the server's catalog alone, so a first run, a
//! restart, a reconnect and a new table all take the same path. [`cut`] says why it is exact.

mod admission;
mod capture;
mod continuity;
mod cut;
mod inspection;
mod lookout;
mod parallel_display;
mod plan;
mod preflight;
mod progress;
mod publishing;
mod rereads;
mod round;
mod snapshot;
mod split;
mod stream;
mod survey;
mod tenancy;

use std::collections::HashSet;

use async_trait::async_trait;
pub use capture::Captured;
pub use inspection::{Inspection, SlotStatus, find_table, inspect, remove, slot_status};
pub use plan::{ChunkPlan, TablePlan, find_tables, plan};
pub use progress::Progress;
pub use rereads::Rereads;
use round::{Ending, Round};
pub use split::Strategy;

use super::{Control, Finding, Outlet, Source};
use crate::job::DatabaseSource;
use crate::model::{Result, TableName};
use crate::server::Connection;

/// Runs a [`DatabaseSource`].
pub struct Database<'a> {
    source: &'a DatabaseSource,
    readers: usize,
    memory: Memory,
}

/// What outlives a round. Correctness depends on none of it.
#[derive(Default)]
struct Memory {
    /// The tables captured since the job started; `None` until it has passed its checks.
    tables: Option<HashSet<TableName>>,
    warned: HashSet<Finding>,
    /// The server's process that last streamed to us.
    walsender: Option<u64>,
}

impl Memory {
    /// Logs the warnings that are new, and fails with all the errors.
    fn heed(&mut self, findings: Vec<Finding>) -> Result<()> {
        for warning in findings.iter().filter(|finding| !finding.is_error()) {
            if self.warned.insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
        Finding::refuse(&findings)
    }
}

impl<'a> Database<'a> {
    pub fn new(source: &'a DatabaseSource, parallelism: usize) -> Self {
        Self { source, readers: parallelism.min(source.pool_size).max(1), memory: Memory::default() }
    }
}

#[async_trait]
impl Source for Database<'_> {
    type Progress = Progress;

    async fn attempt(&mut self, outlet: &mut dyn Outlet<Progress>, control: &Control) -> Result<()> {
        let Self { source, readers, ref mut memory } = *self;
        let connect = async {
            let mut connection = Connection::open(&source.endpoint).await?;
            tenancy::reserve(&mut connection, source, &control.activity).await?;
            Ok(connection)
        };
        let Some(mut connection) = control.stop.run_until_cancelled(connect).await.transpose()? else {
            return Ok(());
        };
        loop {
            let round = Round { source, readers, control, memory, connection: &mut connection, outlet };
            match round.run().await? {
                Ending::Again => {}
                Ending::Finished => return Ok(()),
            }
        }
    }
}
