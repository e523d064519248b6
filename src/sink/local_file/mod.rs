//! The `LocalFile` sink: files that hold each change exactly once, across any crash.
//!
//! ```text
//! write    append to   root/.gauss-cdc-ID/.7.staged     or, for Parquet, .7.journal
//! commit   1. close the files that are due, and sync all
//!          2. replace  root/.gauss-cdc-ID/.manifest     the checkpoint, the closed files, and each open one's length
//!          3. rename   the closed ones to root/orders/0…07-ID.json, in order
//! recover  finish the manifest's renames, cut its open files back to their lengths, and delete all else;
//!          then commit the same checkpoint again, with those files closed
//! ```
//!
//! Step 2 is the commit. It makes every row so far durable, whether or not its file is closed, so the slot never
//! waits for a file to roll. A file is renamed only after a manifest has listed it as closed, so one that is listed
//! as open must be there, and one that is listed as closed and is gone has been published. File numbers only rise,
//! so a staged file that the manifest lists is never a later one.

mod directory;
mod draft;
mod layout;
mod manifest;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(all(test, feature = "parquet"))]
mod parquet_tests;
mod staged;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use layout::Layout;
use store::Store;

use super::line_writer::LineWriter;
use super::{History, Sink, SinkContext};
use crate::format::{Format, FormatOptions};
use crate::job::LocalFileSink;
use crate::model::{Batch, Capabilities, Checkpoint, Error, Result, Table, TableName};

/// Writes rolling files, and commits them together with the checkpoint.
pub struct LocalFile {
    options: LocalFileSink,
    parallelism: usize,
    id: String,
    writer: Option<LineWriter<Store>>,
    /// When the oldest open file is to be published.
    due: Option<Instant>,
    snapshot: Snapshot,
}

/// Whoever starts a job looks for its snapshot, so that is published once its rows stop coming.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Snapshot {
    Awaited,
    Arriving,
    /// No rows have come since the last commit.
    Paused,
    Published,
}

impl LocalFile {
    pub fn new(options: LocalFileSink, parallelism: usize) -> Self {
        Self { options, parallelism, id: String::new(), writer: None, due: None, snapshot: Snapshot::Awaited }
    }

    fn writer(&mut self) -> Result<&mut LineWriter<Store>> {
        self.writer.as_mut().ok_or_else(|| Error::fatal("the LocalFile sink was used before it was opened"))
    }

    fn start(&mut self, id: &str) -> Result<&mut LineWriter<Store>> {
        if self.writer.is_none() {
            let options = &self.options;
            let store = Store::new(options, Layout::new(options, id));
            self.writer = Some(match options.format.lines() {
                Some(lines) => LineWriter::start(store, lines, &options.row_delimiter, self.parallelism)?,
                None => LineWriter::start(store, &FormatOptions::new(Format::default()), "", 1)?,
            });
            id.clone_into(&mut self.id);
        }
        self.writer()
    }
}

#[async_trait]
impl Sink for LocalFile {
    async fn check(&mut self, context: &SinkContext) -> Result<()> {
        let tables = context.tables().to_vec();
        self.start(context.id())?.call(move |store| store.check(&tables)).await
    }

    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>> {
        let tables = context.tables().to_vec();
        let outcome = self.start(context.id())?.call(move |store| store.open(&tables)).await;
        (self.due, self.snapshot) = (None, Snapshot::Awaited);
        // A writer that has failed stays failed.
        self.writer.take_if(|_| outcome.is_err());
        outcome
    }

    async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        let Some(tables) = history.delivered().map(<[_]>::to_vec) else { return Ok(Vec::new()) };
        let recall = move |store: &mut Store| {
            store.recall(&tables);
            Ok(Vec::new())
        };
        self.writer()?.call(recall).await
    }

    #[cfg(feature = "parquet")]
    async fn destinations(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        let text_columns = self.options.format.parquet().map(|parquet| &parquet.text_columns);
        let converter =
            text_columns.map(|names| crate::arrow::ArrowConverter::new().with_text_columns(names));
        Ok(tables.iter().map(|table| Some(converter.as_ref()?.destination(table))).collect())
    }

    /// Readers may have taken the files away, so any row that was ever committed counts.
    async fn holds_rows(&mut self, _table: &Table) -> Result<bool> {
        self.writer()?.call(|store| Ok(store.has_written_parquet())).await
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_transactional(true)
            .with_whole_rows(self.options.format.lines().is_none())
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        if self.snapshot != Snapshot::Published && batch.origins().iter().any(|origin| origin.snapshot) {
            self.snapshot = Snapshot::Arriving;
        }
        #[cfg(feature = "parquet")]
        if self.options.format.parquet().is_some() {
            return self.writer()?.write_with(batch, Store::convert).await;
        }
        self.writer()?.write(batch).await
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let (checkpoint, publishes_all) = (checkpoint.clone(), self.snapshot == Snapshot::Paused);
        self.snapshot = match self.snapshot {
            Snapshot::Arriving => Snapshot::Paused,
            Snapshot::Paused => Snapshot::Published,
            other => other,
        };
        self.due = self.writer()?.call(move |store| store.commit(&checkpoint, publishes_all)).await?;
        Ok(())
    }

    fn awaits_commit(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now() || self.snapshot == Snapshot::Paused)
    }

    async fn close(&mut self) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        if writer.call(|_| Ok(())).await.is_err() {
            // What it committed before it failed is still good.
            self.writer = None;
        }
        self.start(&self.id.clone())?.call(Store::recover).await
    }

    async fn forget(&mut self, context: &SinkContext) -> Result<()> {
        self.start(context.id())?.call(Store::forget).await
    }
}
