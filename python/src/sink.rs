//! The sink that feeds Python's loop.
//!
//! Changes are gathered until there are many or a checkpoint is due. A checkpoint then waits in line behind its
//! batches, so the loop reaches it only by asking for the batch after them.

use std::sync::Arc;

use gauss_cdc::arrow::{ArrowConverter, TableBatch};
use gauss_cdc::{Batch, Capabilities, Checkpoint, Error, Result, Sink, SinkContext, Table, async_trait};
use tokio::sync::{mpsc, oneshot};

/// Large enough to spread Python's cost for each batch.
const FULL_SIZE: usize = 4 << 20;

pub enum Item {
    Batch(TableBatch),
    Checkpoint(oneshot::Sender<()>),
}

pub struct Loop {
    converter: ArrowConverter,
    items: mpsc::Sender<Item>,
    awaits_acknowledgement: bool,
}

impl Loop {
    pub fn new(converter: ArrowConverter) -> (Self, mpsc::Receiver<Item>) {
        let (items, receiver) = mpsc::channel(2);
        (Self { converter, items, awaits_acknowledgement: false }, receiver)
    }

    async fn hand_over(&mut self) -> Result<()> {
        for batch in self.converter.take()? {
            self.awaits_acknowledgement = true;
            self.items.send(Item::Batch(batch)).await.map_err(closed)?;
        }
        Ok(())
    }
}

fn closed<T>(_: T) -> Error {
    Error::closed("the reader was closed")
}

#[async_trait]
impl Sink for Loop {
    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>> {
        self.converter.check(context.tables());
        Ok(None)
    }

    async fn destinations(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        Ok(tables.iter().map(|table| Some(self.converter.destination(table))).collect())
    }

    /// The loop may have kept them.
    async fn holds_rows(&mut self, _: &Table) -> Result<bool> {
        Ok(true)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_whole_rows(true)
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.converter.push(&batch)?;
        if self.converter.size() >= FULL_SIZE { self.hand_over().await } else { Ok(()) }
    }

    async fn commit(&mut self, _: &Checkpoint) -> Result<()> {
        self.hand_over().await?;
        if self.awaits_acknowledgement {
            let (acknowledgement, acknowledged) = oneshot::channel();
            self.items.send(Item::Checkpoint(acknowledgement)).await.map_err(closed)?;
            acknowledged.await.map_err(closed)?;
            self.awaits_acknowledgement = false;
        }
        Ok(())
    }
}
