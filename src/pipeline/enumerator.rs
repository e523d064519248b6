//! A first snapshot that the caller reads, in as many processes as it likes.

use std::fmt;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::sinks;
use crate::job::{DatabaseSource, Job};
use crate::model::{Batch, Error, Result};
use crate::source::BatchLimit;
use crate::source::database::{Assignment, Joined, Piece, Split};
use crate::transform::Transform;

/// Hands out the splits of a job's first snapshot. See [`Pipeline::enumerate`](crate::Pipeline::enumerate).
#[derive(Debug)]
pub struct Enumerator(pub(super) mpsc::Receiver<Assignment>);

impl Enumerator {
    /// The next split; `None` once every one is finished, or the job has ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<Assignment> {
        self.0.recv().await
    }
}

/// Reads [`Split`]s, one at a time, on one connection. It needs nothing of the job's state.
pub struct SplitReader {
    source: DatabaseSource,
    transform: Transform,
    joined: Option<Joined>,
}

impl SplitReader {
    /// A reader for the splits of this job.
    ///
    /// # Errors
    ///
    /// The job has several sources, its source is not a database, or its sinks have different transforms.
    pub fn new(job: &Job) -> Result<Self> {
        let lane = job.only_lane("a split reader")?;
        sinks::check_same_transforms(lane)?;
        let source =
            lane.database().ok_or_else(|| Error::invalid_job("only a database source has splits"))?;
        Ok(Self { source: source.clone(), transform: sinks::custom_transform(lane, 0), joined: None })
    }

    /// Gives the split's rows to `deliver`, through the job's transforms. They have no
    /// [position](crate::Change::position), and the job's read limits do not pace them.
    ///
    /// # Errors
    ///
    /// After any error, drop the split's [`Assignment`].
    pub async fn read<F: Future<Output = Result<()>>>(
        &mut self,
        split: &Split,
        mut deliver: impl FnMut(Arc<Batch>) -> F,
    ) -> Result<()> {
        let mut joined = match self.joined.take().filter(|joined| joined.can_read(split)) {
            Some(joined) => joined,
            None => Joined::open(&self.source, split).await?,
        };
        let hand_on = |Piece { batch, .. }| {
            let transformed = match batch.is_empty() {
                true => Ok(None),
                false => self.transform.batch(Arc::new(batch), chrono::Utc::now().timestamp_micros()),
            };
            let delivery = transformed.map(|batch| batch.map(&mut deliver));
            async {
                match delivery? {
                    Some(delivery) => delivery.await,
                    None => Ok(()),
                }
            }
        };
        joined.read(split, false, BatchLimit::default().with_rows(self.source.fetch_size), hand_on).await?;
        self.joined = Some(joined);
        Ok(())
    }
}

impl fmt::Debug for SplitReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SplitReader").finish_non_exhaustive()
    }
}
