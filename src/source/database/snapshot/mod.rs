//! Reads what the lanes still lack of each table, under one snapshot.
//!
//! ```text
//!                ┌─► reader ─┐
//!   planner ─ chunks         rows ─► courier ─► lanes
//!      │         └─► reader ─┘          ▲
//!      └──── the bounds of each chunk ──┘
//! ```
//!
//! A chunk is read in key order, and each batch tells the key that it has reached. The courier moves
//! the lanes' spans with every batch, so it can checkpoint, stop or fail between any two. Rows that
//! no key can stand for are *loose*: a transactional lane commits only while there are none.

mod courier;
mod inbox;
mod planner;
mod reader;

use std::collections::HashSet;
use std::sync::Arc;

use courier::Courier;
use inbox::Inbox;
use planner::Planner;
use reader::{Reader, Room};
use tokio::sync::{Mutex, OwnedSemaphorePermit, mpsc, watch};
use tokio::task::JoinSet;

use super::Progress;
use super::capture::{self, Captured};
use super::cut::Cut;
use super::split::{Chunk, KeyRange};
use crate::job::{DatabaseSource, Endpoint, StartupMode};
use crate::model::{Batch, Error, Origin, Result, TableName};
use crate::server::catalog::TypeCatalog;
use crate::server::{SharedSnapshot, View};
use crate::source::{BatchLimit, Control, Outlet};

/// The rows that may wait for the courier, in bytes.
const QUEUE_SIZE: usize = 4 << 20;

/// A snapshot, held open.
pub struct Moment {
    pub endpoint: Endpoint,
    pub view: View,
    pub snapshot: SharedSnapshot,
    pub cut: Cut,
    /// The tables that were published before it was taken.
    pub tables: HashSet<TableName>,
}

/// One table, to be read for lanes that lack the same parts of it.
struct Reading {
    table: Arc<Captured>,
    lanes: Vec<usize>,
    ranges: Vec<KeyRange>,
    resumable: bool,
}

/// A chunk for a reader to take.
struct Assignment {
    reading: usize,
    /// Counts the snapshot's chunks in the order of planning.
    number: usize,
    chunk: Chunk,
}

/// What the planner and the readers tell the courier, about the reading with this index.
enum Message {
    Estimated {
        reading: usize,
        rows: u64,
    },
    /// Sent in key order, and before a reader gets the chunk.
    Planned {
        reading: usize,
        chunk: Chunk,
    },
    AllPlanned {
        reading: usize,
    },
    Rows(Rows),
}

/// The next rows of a chunk.
struct Rows {
    reading: usize,
    /// The chunk's number.
    chunk: usize,
    batch: Batch,
    /// The keys that this batch and the loose ones before it complete.
    covers: Option<KeyRange>,
    /// Whether loose rows of this chunk came before.
    follows_loose: bool,
    is_last: bool,
    _room: OwnedSemaphorePermit,
}

pub async fn read(
    moment: Moment,
    source: &DatabaseSource,
    readers: usize,
    outlet: &mut dyn Outlet<Progress>,
    control: &Control,
) -> Result<()> {
    let Moment { endpoint, mut view, snapshot, cut, tables } = moment;
    // Described under the snapshot, a table has the columns that its rows have.
    let lanes = outlet.lanes();
    let tables = capture::capture_now(view.connection(), &mut TypeCatalog::default(), source, |table| {
        let mut entries = lanes.iter().filter_map(|lane| lane.table(&table.name));
        tables.contains(&table.name) && entries.any(|entry| !entry.spans.is_complete())
    })
    .await?;
    let readings: Arc<[Reading]> =
        readings(&tables, lanes, source.startup != StartupMode::SnapshotOnly)?.into();
    tracing::info!(
        "reading the snapshot of {} table{}",
        tables.len(),
        if tables.len() == 1 { "" } else { "s" }
    );

    let (messages, inbox) = mpsc::unbounded_channel();
    let (chunks, queue) = mpsc::channel(readers);
    let (pause, paused) = watch::channel(false);
    let mut tasks = JoinSet::new();
    let origin = Origin { time: chrono::Utc::now().timestamp_micros(), snapshot: true, ..Origin::default() };
    let reader = Reader {
        readings: Arc::clone(&readings),
        queue: Arc::new(Mutex::new(queue)),
        messages: messages.clone(),
        room: Room::new(QUEUE_SIZE),
        limit: BatchLimit { rows: control.batch_limit.rows.min(source.fetch_size), ..control.batch_limit },
        origin: origin.clone(),
    };
    let in_key_order = (0..outlet.lanes().len()).any(|sink| outlet.capabilities(sink).key_order);
    for mut reader in std::iter::repeat_n(reader, readers) {
        if in_key_order {
            reader.room = Room::new(QUEUE_SIZE / readers);
        }
        tasks.spawn(reader.run(endpoint.clone(), snapshot.clone()));
    }
    let options = source.split.clone();
    let stop = control.stop.clone();
    tasks.spawn(
        Planner { readings: Arc::clone(&readings), options, chunks, messages, paused, stop, planned: 0 }
            .run(view),
    );
    Courier::new(&readings, cut, origin, outlet, control)
        .run(Inbox::new(inbox, in_key_order), tasks, pause)
        .await
}

/// Tables that can resume come first: the others hold up a transactional lane's checkpoints.
fn readings(tables: &[Arc<Captured>], lanes: &mut [Progress], has_cuts: bool) -> Result<Vec<Reading>> {
    let mut readings: Vec<Reading> = Vec::new();
    let positions: Vec<_> = lanes.iter().map(|lane| lane.position).collect();
    for table in tables {
        let (first, resumable) = (readings.len(), has_cuts && table.can_resume());
        for (lane, progress) in lanes.iter_mut().enumerate() {
            let Some(entry) = progress.table_mut(table.name()).filter(|entry| !entry.spans.is_complete())
            else {
                continue;
            };
            if entry.oid != table.listed.oid {
                return Err(Error::transient(format!(
                    "{} was replaced while the snapshot was taken",
                    table.name()
                )));
            }
            entry.resume(table, resumable);
            let ranges = entry.spans.gather_unread();
            let is_alike =
                |other: &&mut Reading| other.ranges == ranges && positions[other.lanes[0]] == positions[lane];
            match readings[first..].iter_mut().find(is_alike) {
                Some(reading) => reading.lanes.push(lane),
                None => {
                    readings.push(Reading { table: Arc::clone(table), lanes: vec![lane], ranges, resumable })
                }
            }
        }
    }
    readings.sort_by_key(|reading| !reading.resumable);
    Ok(readings)
}

/// Names the table. DDL that overtook the snapshot calls for a new one, not for a stop.
fn explain(error: Error, table: &Captured) -> Error {
    const OVERTAKEN: [&str; 4] = ["3F000", "42P01", "42703", "42883"]; // no such schema, table, column, operator
    let error = error.context(format_args!("cannot read {}", table.name()));
    match error.sqlstate() {
        Some(code) if OVERTAKEN.contains(&code) => Error::transient(error),
        _ => error,
    }
}
