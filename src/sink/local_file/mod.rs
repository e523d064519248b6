//! The `LocalFile` sink: files that hold each change exactly once, across any crash.
//!
//! ```text
//! write    append to   root/.gauss-cdc-ID/.7.staged
//! commit   1. sync the staged files
//!          2. replace  root/.gauss-cdc-ID/.manifest     the checkpoint, and where each file goes
//!          3. rename   each to root/orders/0…07-ID.json, in order
//! open     finish the manifest's renames, and delete every other staged file
//! ```
//!
//! Step 2 is the commit. Before it no reader can see the files, and the next `open` deletes them.
//! After it they are complete and durable, and the next `open` publishes those still staged. File
//! numbers only rise, so a staged file that the manifest lists is never a later one.

mod layout;
mod manifest;
mod staged;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use layout::Layout;
use store::Store;

use super::line_writer::LineWriter;
use super::{History, Sink, SinkContext};
use crate::job::LocalFileSink;
use crate::model::{Batch, Checkpoint, Error, Result, TableName};

/// Writes rolling files, and commits them together with the checkpoint.
pub struct LocalFile {
    options: LocalFileSink,
    parallelism: usize,
    writer: Option<LineWriter<Store>>,
}

impl LocalFile {
    pub fn new(options: LocalFileSink, parallelism: usize) -> Self {
        Self { options, parallelism, writer: None }
    }

    fn writer(&mut self) -> Result<&mut LineWriter<Store>> {
        self.writer.as_mut().ok_or_else(|| Error::fatal("the LocalFile sink was used before it was opened"))
    }

    fn start(&mut self, context: &SinkContext) -> Result<&mut LineWriter<Store>> {
        if self.writer.is_none() {
            let options = &self.options;
            let store = Store::new(options, Layout::new(options, context.id()));
            self.writer =
                Some(LineWriter::start(store, &options.format, &options.row_delimiter, self.parallelism)?);
        }
        self.writer()
    }
}

#[async_trait]
impl Sink for LocalFile {
    async fn check(&mut self, context: &SinkContext) -> Result<()> {
        let tables = context.tables().to_vec();
        self.start(context)?.call(move |store| store.check(&tables)).await
    }

    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>> {
        let tables = context.tables().to_vec();
        let outcome = self.start(context)?.call(move |store| store.open(&tables)).await;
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

    fn is_transactional(&self) -> bool {
        true
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.writer()?.write(batch).await
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let checkpoint = checkpoint.clone();
        self.writer()?.call(move |store| store.commit(&checkpoint)).await
    }

    async fn forget(&mut self, context: &SinkContext) -> Result<()> {
        self.start(context)?.call(Store::forget).await
    }
}
