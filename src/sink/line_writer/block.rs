use std::ops::Range;
use std::sync::Arc;

use crate::format::{Encoder, Messages};
use crate::model::{Batch, Result, Table};

/// Consecutive whole lines.
#[derive(Debug)]
pub struct Block {
    messages: Messages,
    /// The table of each run of messages, and the index of the run's first.
    runs: Vec<(Arc<Table>, usize)>,
}

/// Holds a usual batch, so that most batches are one write.
const FULL_SIZE: usize = 512 << 10;

impl Block {
    pub(super) fn new(delimiter: &str) -> Self {
        Self { messages: Messages::lines(delimiter), runs: Vec::new() }
    }

    pub fn messages(&self) -> &Messages {
        &self.messages
    }

    /// The ranges of messages that belong to one table, in order.
    pub fn runs(&self) -> impl Iterator<Item = (&Table, Range<usize>)> {
        let ends = self.runs.iter().skip(1).map(|(_, start)| *start).chain([self.messages.len()]);
        self.runs.iter().zip(ends).map(|((table, start), end)| (&**table, *start..end))
    }

    pub(super) fn clear(&mut self) {
        self.messages.clear();
        self.runs.clear();
    }

    /// Adds the batch's messages. `flush` empties the block whenever it is full.
    pub(super) fn encode(
        &mut self,
        batch: &Batch,
        encoder: &mut Encoder,
        mut flush: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        for change in batch.changes() {
            let start = self.messages.len();
            encoder.encode(change, &mut self.messages)?;
            let continues_run = self.runs.last().is_some_and(|(table, _)| Arc::ptr_eq(table, change.table()));
            if !continues_run && self.messages.len() > start {
                self.runs.push((Arc::clone(change.table()), start));
            }
            if self.messages.as_bytes().len() >= FULL_SIZE {
                flush(self)?;
            }
        }
        Ok(())
    }
}
