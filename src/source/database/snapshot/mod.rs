//! Reads a job's first snapshot: what the sinks still lack of each table, under one cut.
//!
//! ```text
//!                ┌─► reader ─┐
//!   planner ─ chunks         rows ─► queue ─► coordinator ─► sinks
//!      │         └─► reader ─┘         ▲
//!      └──── the bounds of each chunk ─┘
//! ```

mod copy;
mod export;
mod keeper;
mod planner;
mod queue;
mod reader;
mod remote;

use std::sync::Arc;

pub use copy::{ChunkCopy, Piece, explain};
pub use export::ExportedSnapshot;
use keeper::Keeper;
pub use keeper::Witness;
use planner::Planner;
use queue::{Message, Queue};
use reader::{Reader, Room};
use remote::Assigner;
pub use remote::{Assignment, Joined, Probe, Split};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::capture::{self, Captured};
use super::driver::Driver;
use super::survey::Survey;
use crate::coordinator::{Chunk, Decision, Event, KeyRange, Scope};
use crate::model::{Error, Result};
use crate::server::View;
use crate::server::catalog::TypeCatalog;

/// The rows that may wait to be delivered, in bytes.
const QUEUE_SIZE: usize = 4 << 20;

/// One table, to be read for sinks that lack the same parts of it.
pub struct Reading {
    pub table: Arc<Captured>,
    pub ranges: Vec<KeyRange>,
    pub resumable: bool,
}

/// A chunk for a reader to take.
pub struct PlannedChunk {
    reading: usize,
    /// Counts the snapshot's chunks in the order of planning.
    number: usize,
    chunk: Chunk,
}

/// Tells the coordinator of the snapshot, and returns what is to be read under it.
async fn begin(
    snapshot: &mut ExportedSnapshot,
    survey: &Survey,
    time: i64,
    driver: &mut Driver<'_>,
) -> Result<Vec<Reading>> {
    // Described under the snapshot, a table has the columns that its rows have. Only those of the
    // survey were published before it was taken.
    let surveyed: std::collections::HashSet<_> = survey.tables.iter().map(|table| table.name()).collect();
    let is_due = |table: &capture::Selected| {
        surveyed.contains(&table.name) && driver.coordinator.is_unread(&table.name)
    };
    let connection = snapshot.view.connection();
    let tables = capture::capture_now(connection, &mut TypeCatalog::default(), driver.source, is_due).await?;
    tracing::info!(
        "reading the snapshot of {} table{}",
        tables.len(),
        if tables.len() == 1 { "" } else { "s" }
    );

    let facts = tables.iter().map(|table| table.facts(connection)).collect();
    if let Some(anchor) = snapshot.anchor {
        driver.handle(Event::Anchored { anchor, precedes_rows: true }).await?;
    }
    let mut readings = Vec::new();
    for decision in
        driver.handle(Event::SnapshotTaken { cut: snapshot.cut.clone(), time, tables: facts }).await?
    {
        if let Decision::Snapshot(reads) = decision {
            readings.extend(reads.into_iter().map(|read| Reading {
                table: Arc::clone(&tables[read.table]),
                ranges: read.ranges,
                resumable: read.resumable,
            }));
        }
    }
    Ok(readings)
}

/// With a `host`, that reads the chunks.
pub async fn read(
    mut snapshot: ExportedSnapshot,
    survey: &Survey,
    readers: usize,
    host: Option<mpsc::Sender<Assignment>>,
    driver: &mut Driver<'_>,
) -> Result<()> {
    let time = chrono::Utc::now().timestamp_micros();
    let keeper = Keeper::new(&mut snapshot).await?;
    let readings: Arc<[Reading]> = begin(&mut snapshot, survey, time, driver).await?.into();
    let Driver { source, control, .. } = *driver;

    let (messages, received) = mpsc::unbounded_channel();
    let (chunks, planned) = mpsc::channel(readers);
    let (pause, paused) = watch::channel(false);
    let mut tasks = JoinSet::new();
    let in_key_order =
        (0..driver.coordinator.progress().len()).any(|sink| driver.outlet.capabilities(sink).key_order);
    if let Some(host) = host {
        let assigner =
            Assigner { readings: Arc::clone(&readings), chunks: planned, messages: messages.clone(), host };
        tasks.spawn(assigner.run(snapshot.shared.clone(), snapshot.cut.clone(), time));
    } else {
        let reader = Reader {
            readings: Arc::clone(&readings),
            planned: Arc::new(Mutex::new(planned)),
            messages: messages.clone(),
            room: Room::new(QUEUE_SIZE),
            limit: control.batch_limit.with_rows(source.fetch_size),
            time,
        };
        for mut reader in std::iter::repeat_n(reader, readers) {
            if in_key_order {
                reader.room = Room::new(QUEUE_SIZE / readers);
            }
            tasks.spawn(reader.run(snapshot.endpoint.clone(), snapshot.shared.clone()));
        }
    }
    let (options, stop) = (source.split.clone(), control.stop.clone());
    let planner =
        Planner { readings: Arc::clone(&readings), options, chunks, messages, paused, stop, planned: 0 };
    tasks.spawn(planner.run(snapshot.view));

    let mut queue = Queue::new(received, in_key_order);
    let outcome = deliver(&readings, &mut queue, tasks, keeper, pause, driver).await;
    // No row of this snapshot may still be on its way when the next one begins.
    while queue.next().await.is_some() {}
    outcome.and(driver.handle(Event::Halted).await)?;
    driver.handle(Event::CheckpointDue).await.map(drop)
}

async fn deliver(
    readings: &[Reading],
    queue: &mut Queue,
    mut tasks: JoinSet<Result<Option<View>>>,
    mut keeper: Keeper,
    pause: watch::Sender<bool>,
    driver: &mut Driver<'_>,
) -> Result<()> {
    let stop = &driver.control.stop;
    let (mut held_views, mut is_open) = (Vec::new(), true);
    // After a stop the planner ends, and with it the chunks that have loose rows out.
    while (is_open || !tasks.is_empty()) && (!stop.is_cancelled() || driver.coordinator.has_loose_rows()) {
        let must_wait = driver.coordinator.checkpoint_scope() != Scope::All;
        let is_due = Instant::now() >= driver.outlet.checkpoint_due();
        pause.send_if_modified(|paused| std::mem::replace(paused, is_due && must_wait) != *paused);
        if is_due && !must_wait {
            driver.handle(Event::CheckpointDue).await?;
        }
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next() => held_views.extend(ended.map_err(Error::fatal)??),
            message = queue.next(), if is_open => match message {
                Some(Message::Estimated { reading, rows }) => {
                    driver.report(readings[reading].table.name(), |table| table.estimated_rows = Some(rows));
                }
                Some(Message::Event(event)) => {
                    if matches!(event, Event::ChunkRows(_)) {
                        keeper.vouch_for(Instant::now()).await?;
                    }
                    driver.handle(event).await?;
                }
                Some(Message::Rows(queued)) => {
                    keeper.vouch_for(queued.read).await?;
                    driver.pace_rows(&queued.rows.batch).await;
                    driver.handle(Event::ChunkRows(queued.rows)).await?;
                }
                Some(Message::Assign(assignment, place)) => {
                    driver.handle(assignment.rows(false)).await?;
                    place.send(assignment);
                }
                Some(Message::Probe(answer)) => _ = answer.send(driver.coordinator.resumable_progress().cloned()),
                Some(Message::Abandoned) => return Err(Error::transient("a split was not finished")),
                None => is_open = false,
            },
            () = stop.cancelled(), if !stop.is_cancelled() => {}
            () = sleep_until(driver.outlet.checkpoint_due()), if !must_wait => {}
        }
    }
    Ok(())
}
