//! The database source: a snapshot of each table, then its changes from a replication slot.
//!
//! ```text
//!   survey ─► check the slot ─► admit ─► publish ─► create the slot ─► first snapshot ─► stream
//!                                                                                         ▲  ▲
//!                                                      monitor: a new table, a request ───┘  │
//!                                                      re-reads: rows, slice by slice ───────┘
//! ```
//!
//! Every attempt starts from the sinks' checkpoints and the server's catalog alone, so a first run, a
//! restart and a reconnect take the same path. This module does the I/O. What it means is for the
//! [coordinator](crate::coordinator) to say.

mod anchors;
mod attempt;
mod capture;
mod continuity;
mod dolphin;
mod driver;
mod evidence;
mod gauges;
mod generated;
mod inspection;
mod marks;
mod monitor;
mod origins;
mod overlooked;
mod plan;
mod preflight;
mod publishing;
mod read_only;
mod requests;
mod reread;
mod slot;
mod snapshot;
mod split;
mod standbys;
mod stream;
mod survey;
mod transforms;

use std::collections::HashSet;

use async_trait::async_trait;
use attempt::Attempt;
pub use capture::Captured;
pub use inspection::{Inspection, PartlyLogged, SlotStatus, inspect, remove, slot_status, table_names};
pub use plan::{ChunkPlan, TablePlan, find_tables, plan};
pub use requests::Requests;
pub use slot::aim;
pub use snapshot::{Assignment, Joined, Piece, Probe, Split, Witness};
pub use split::Strategy;
use tokio::sync::mpsc;

use super::{Control, Finding, Outlet, Source};
use crate::coordinator::{Coordinator, Progress};
use crate::job::DatabaseSource;
use crate::model::Result;
use crate::server::{Connection, HistoryProbe};

/// Runs a [`DatabaseSource`].
pub struct Database<'a> {
    source: &'a DatabaseSource,
    readers: usize,
    /// Takes the chunks of the first snapshot, until that is over.
    host: Option<mpsc::Sender<Assignment>>,
    memory: Memory,
    /// That of the last attempt.
    coordinator: Coordinator,
}

/// What outlives an attempt. Correctness depends on none of it.
#[derive(Default)]
struct Memory {
    /// The OIDs of the tables captured since the job started; `None` until it has passed its checks.
    tables: Option<HashSet<u32>>,
    warned: HashSet<Finding>,
    /// The server's process that last streamed to us.
    walsender: Option<u64>,
    gauges: gauges::Gauges,
}

impl Memory {
    /// Logs the warnings that are new, and fails with all the errors.
    fn heed(&mut self, findings: &[Finding]) -> Result<()> {
        for warning in findings.iter().filter(|finding| !finding.is_error()) {
            if self.warned.insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
        Finding::refuse(findings)
    }
}

impl<'a> Database<'a> {
    pub fn new(
        source: &'a DatabaseSource,
        parallelism: usize,
        host: Option<mpsc::Sender<Assignment>>,
    ) -> Self {
        let readers = parallelism.min(source.pool_size).max(1);
        Self { source, readers, host, memory: Memory::default(), coordinator: Coordinator::new(Vec::new()) }
    }
}

#[async_trait]
impl Source for Database<'_> {
    type Progress = Progress;

    async fn attempt(&mut self, outlet: &mut dyn Outlet<Progress>, control: &Control) -> Result<()> {
        let Self { source, readers, ref mut host, ref mut memory, ref mut coordinator } = *self;
        *coordinator = Coordinator::new(Vec::new());
        let connect = async {
            let mut connection = Connection::open(&source.endpoint).await?;
            slot::reserve(&mut connection, source, &control.activity).await?;
            let standbys = standbys::Standbys::start(source, &mut connection, &control.activity).await?;
            Ok((connection, anchors::Anchors { probe: HistoryProbe::default(), standbys }))
        };
        let Some((connection, anchors)) = control.stop.run_until_cancelled(connect).await.transpose()? else {
            return Ok(());
        };
        let driver = driver::Driver::new(source, control, memory, connection, anchors, coordinator, outlet);
        Attempt { driver, readers, host }.run().await
    }

    fn progress(&self) -> &[Progress] {
        self.coordinator.progress()
    }
}
