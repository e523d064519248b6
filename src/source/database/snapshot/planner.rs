//! Splits each table as the readers come to need its chunks.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{Message, PlannedChunk, Reading, explain};
use crate::coordinator::Event;
use crate::job::SplitOptions;
use crate::model::Result;
use crate::server::{Size, View};
use crate::source::database::split::{self, Splitter};

pub struct Planner {
    pub readings: Arc<[Reading]>,
    pub options: SplitOptions,
    pub chunks: mpsc::Sender<PlannedChunk>,
    pub messages: mpsc::UnboundedSender<Message>,
    /// Set while a checkpoint waits for the loose rows to end.
    pub paused: watch::Receiver<bool>,
    pub stop: CancellationToken,
    /// How many chunks have gone to the readers.
    pub planned: usize,
}

impl Planner {
    /// Returns the view, which may be the one that exported the snapshot: a reader may be about to join that.
    pub async fn run(mut self, mut view: View) -> Result<Option<View>> {
        let readings = Arc::clone(&self.readings);
        let mut sizes = Vec::new();
        for (index, reading) in readings.iter().enumerate() {
            let planned = async {
                // Ever more at a time, so that the first table does not wait for all.
                if index == sizes.len() {
                    let ahead = Vec::from_iter(readings[index..].iter().take(index + 1).map(|it| &*it.table));
                    sizes.extend(split::sizes(&mut view, &ahead).await?);
                }
                self.plan(&mut view, index, reading, sizes[index]).await
            };
            if !planned.await.map_err(|error| explain(error, &reading.table))? {
                break;
            }
        }
        Ok(Some(view))
    }

    /// Whether to go on. A send fails only when the snapshot has ended.
    async fn plan(&mut self, view: &mut View, index: usize, reading: &Reading, size: Size) -> Result<bool> {
        let splitter = Splitter::new(view, &reading.table, size, &self.options).await?;
        let _ = self.messages.send(Message::Estimated { reading: index, rows: splitter.rows });
        let mut may_pause = true;
        for range in &reading.ranges {
            let mut chunks = splitter.split(view, range.clone()).await?;
            while let Some(chunk) = chunks.next(view).await? {
                let turn = async {
                    if may_pause {
                        self.paused.wait_for(|paused| !paused).await.ok()?;
                    }
                    self.chunks.reserve().await.ok()
                };
                let Some(place) = self.stop.run_until_cancelled(turn).await.flatten() else {
                    return Ok(false);
                };
                let _ = self
                    .messages
                    .send(Message::Event(Event::ChunkPlanned { table: index, chunk: chunk.clone() }));
                place.send(PlannedChunk { reading: index, number: self.planned, chunk });
                self.planned += 1;
                // All rows of a table that cannot resume are loose until its last chunk is in.
                may_pause = reading.resumable;
            }
        }
        Ok(self.messages.send(Message::Event(Event::TablePlanned { table: index })).is_ok())
    }
}
