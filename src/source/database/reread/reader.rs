//! Reads one table beside the stream, on connections of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, mpsc};

use crate::coordinator::{Anchor, Chunk, Cut, Event, KeyRange, ReadId};
use crate::job::DatabaseSource;
use crate::model::{BatchBuilder, Error, Result};
use crate::server::catalog::{OpenWrites, TypeCatalog};
use crate::server::{Connection, View};
use crate::source::BatchLimit;
use crate::source::database::anchors::Anchors;
use crate::source::database::capture::{self, Captured};
use crate::source::database::slot;
use crate::source::database::snapshot::{ChunkCopy, ExportedSnapshot, Piece};

/// How long a slice should take. A new cut costs a few round trips and a WAL flush; an old one, the
/// changes that are held for it.
const SLICE_TIME: Duration = Duration::from_millis(500);
const FIRST_SLICE_BATCHES: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Reader {
    pub id: ReadId,
    pub table: Arc<Captured>,
    pub source: Arc<DatabaseSource>,
    pub anchors: Anchors,
    pub limit: BatchLimit,
    /// A permit for each connection that may read at once.
    pub pool: Arc<Semaphore>,
    pub events: mpsc::Sender<Result<Event>>,
}

impl Reader {
    pub async fn run(self, orders: mpsc::UnboundedReceiver<Option<KeyRange>>) {
        const OUT_OF_RESOURCES: &str = "53";
        let Err(error) = self.read(orders).await else { return };
        let may_pass =
            error.is_retryable() || error.sqlstate().is_some_and(|code| code.starts_with(OUT_OF_RESOURCES));
        if may_pass {
            tracing::warn!("reading {} is waiting, and the stream goes on: {error}", self.table.name());
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let _ = self.events.send(if may_pass { Ok(Event::ReadFailed(self.id)) } else { Err(error) }).await;
    }

    async fn read(&self, mut orders: mpsc::UnboundedReceiver<Option<KeyRange>>) -> Result<()> {
        let connection = &mut Connection::open(&self.source.endpoint).await?;
        let writers = OpenWrites::to_table(connection, &self.table.listed, &self.table.partitions).await?;
        slot::outlast(connection, writers, &format!("reading {}", self.table.name())).await?;
        tracing::info!("reading the snapshot of {} beside the stream", self.table.name());
        self.send(Event::WritersEnded(self.id)).await?;

        let (mut idle, mut builder) = (None, BatchBuilder::default());
        let mut rows = self.limit.rows.saturating_mul(FIRST_SLICE_BATCHES);
        while let Some(slice) = orders.recv().await {
            let _turn = self.pool.acquire().await;
            let (mut view, cut, anchor) = self.take_snapshot(connection, idle.take()).await?;
            self.send(Event::Anchored { anchor, precedes_rows: true }).await?;
            let (read, time, table) =
                (self.id, chrono::Utc::now().timestamp_micros(), self.describe(&mut view).await?);
            self.send(Event::CutTaken { read, cut, time, table: table.facts(connection) }).await?;

            let (by_key, started) = (slice.is_some(), Instant::now());
            let chunk = &Chunk::Keys(slice.unwrap_or(KeyRange::WHOLE));
            let copy = ChunkCopy {
                table: &table,
                chunk,
                by_key,
                most_rows: by_key.then_some(rows),
                limit: self.limit,
                time,
            };
            let hand_on =
                |Piece { batch, covers }, horizon| self.send(Event::Rows { read, batch, covers, horizon });
            let last = copy.run(&mut view, &mut builder, |piece| hand_on(piece, None)).await?;
            rows = if started.elapsed() < SLICE_TIME { rows.saturating_mul(2) } else { rows.div_ceil(2) };
            idle = Some(view.end().await?);
            // Only now, since openGauss numbers a commit before it logs it, and a reader waits for that.
            hand_on(last, Some(slot::horizon(connection, &self.source).await?)).await?;
        }
        Ok(())
    }

    async fn take_snapshot(
        &self,
        connection: &mut Connection,
        idle: Option<Connection>,
    ) -> Result<(View, Cut, Anchor)> {
        if !connection.can_cut_without_slot() {
            let ExportedSnapshot { view, cut, anchor, .. } =
                ExportedSnapshot::take(connection, &self.source, &self.anchors, None).await?;
            return Ok((view, cut.unwrap_or(Cut::Empty), anchor.unwrap_or_default()));
        }
        let idle = match idle {
            Some(idle) => idle,
            None => Connection::open(&self.source.endpoint).await?,
        };
        let (view, cut) = View::take(idle).await?;
        let anchor = self.anchors.secure(connection, &cut).await?;
        Ok((view, cut, anchor))
    }

    /// Described under the snapshot, the table has the columns and partitions that its rows have.
    async fn describe(&self, view: &mut View) -> Result<Arc<Captured>> {
        let (connection, types, known) =
            (view.connection(), &mut TypeCatalog::default(), self.table.selected());
        let mut found = match self.table.description.partitioned {
            true => {
                let is_it = |table: &capture::Selected| {
                    (&table.name, table.listed.oid) == (&known.name, known.listed.oid)
                };
                capture::capture_now(connection, types, &self.source, is_it).await?
            }
            false => capture::capture(connection, types, &self.source, vec![known]).await?,
        };
        found.pop().ok_or_else(|| Error::transient("it was dropped or renamed"))
    }

    async fn send(&self, event: Event) -> Result<()> {
        self.events.send(Ok(event)).await.map_err(|_| Error::transient("the stream has ended"))
    }
}
