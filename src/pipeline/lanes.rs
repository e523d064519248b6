//! The job's sinks, each with its own progress, and the order in which things become durable:
//! first each sink, then the job's state. Only after that may the source let go.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::CheckpointStore;
use super::ledger::{Entry, Ledger};
use super::sinks::{self, NamedSink};
use super::throttle::Throttle;
use crate::fail_point;
use crate::job::Job;
use crate::model::{Batch, Error, ErrorKind, Result, START_OVER, Table, TableName};
use crate::sink::{Capabilities, History};
use crate::source::{Control, Outlet, Scope};

/// A sink that takes this long is reported as what the job is waiting for.
const SLOW_SINK: Duration = Duration::from_secs(10);

/// A checkpoint store, and what to call it.
pub struct Store {
    pub store: Box<dyn CheckpointStore>,
    pub place: String,
}

pub struct Lanes<'a, P> {
    job: &'a Job,
    control: &'a Control,
    lanes: Vec<Lane<P>>,
    progress: Vec<P>,
    store: Store,
    ledger: Ledger,
    is_stored: bool,
    throttle: Throttle,
    due: Instant,
    headway: Headway,
}

struct Lane<P> {
    named: NamedSink,
    /// The progress of the last commit; `None` while the sink is not open, or has failed.
    committed: Option<P>,
    has_changes: bool,
    capabilities: Capabilities,
    was_opened: bool,
}

/// What an attempt came to.
#[derive(Clone, Copy, Default)]
pub struct Headway {
    pub committed_changes: bool,
    pub sink_failed: bool,
}

impl<'a, P: Clone + Default + PartialEq + Send + Sync + Serialize + DeserializeOwned> Lanes<'a, P> {
    pub fn new(
        job: &'a Job,
        control: &'a Control,
        sinks: Vec<NamedSink>,
        store: Store,
        throttle: Throttle,
    ) -> Self {
        let lane = |named| Lane {
            named,
            committed: None,
            has_changes: false,
            capabilities: Capabilities::default(),
            was_opened: false,
        };
        Self {
            job,
            control,
            progress: vec![P::default(); sinks.len()],
            lanes: sinks.into_iter().map(lane).collect(),
            store,
            ledger: Ledger::new(job.id()),
            is_stored: true,
            throttle,
            due: Instant::now(),
            headway: Headway::default(),
        }
    }

    /// After a failed attempt, records what the sinks that cannot roll back have been given.
    pub async fn salvage(&mut self) -> Headway {
        // The others may hold half a source transaction.
        self.lanes
            .iter_mut()
            .filter(|lane| lane.capabilities.rolls_back)
            .for_each(|lane| lane.committed = None);
        if let Err(error) = self.checkpoint(Scope::Plain).await
            && error.kind() != ErrorKind::Closed
        {
            tracing::warn!("cannot checkpoint: {error}");
        }
        self.lanes.iter_mut().for_each(|lane| lane.committed = None);
        std::mem::take(&mut self.headway)
    }

    async fn open_lane(&mut self, index: usize, tables: &[Arc<Table>]) -> Result<()> {
        let (job, lane) = (self.job.id(), &mut self.lanes[index]);
        let stored = self.ledger.sinks.get(&lane.named.id).cloned();
        let context = lane.named.context(job, tables, stored.is_none())?;
        let (id, place) = (&lane.named.id, format!("sink {}", lane.named.id));
        let own = patiently(id, lane.named.sink.open(&context)).await?;
        let own = own.map(|checkpoint| Ledger::open(&checkpoint, job, &place)).transpose()?;
        lane.capabilities = lane.named.sink.capabilities();
        if !lane.capabilities.transactional && !std::mem::replace(&mut lane.was_opened, true) {
            sinks::limits_of_plain(self.job, id).for_each(|limit| tracing::warn!("{limit}"));
        }

        let entry = match (own.and_then(|mut ledger| ledger.sinks.remove(id)), stored) {
            // The sink has run without its transactions since it stored that.
            (Some(own), Some(stored)) if stored.sequence > own.sequence && !stored.in_sink => Some(stored),
            (None, Some(stored)) if stored.in_sink && lane.capabilities.transactional => {
                return Err(Error::fatal(format!(
                    "{place} has lost its checkpoint, so what it holds is unknown. If its destination has changed, \
                     change it back. {START_OVER}"
                )));
            }
            (own, stored) => own.or(stored),
        };
        self.progress[index] = entry.as_ref().map_or_else(|| Ok(P::default()), Entry::progress)?;
        self.ledger.sinks.extend(entry.map(|entry| (id.clone(), entry)));
        (lane.committed, lane.has_changes) = (Some(self.progress[index].clone()), false);
        Ok(())
    }

    async fn commit_lane(&mut self, index: usize) -> Result<()> {
        let (lane, progress) = (&mut self.lanes[index], &self.progress[index]);
        let id = &lane.named.id;
        if lane.committed.take_if(|committed| lane.has_changes || committed != progress).is_none() {
            return Ok(());
        }
        let sequence = self.ledger.sinks.get(id).map_or(0, |entry| entry.sequence + 1);
        let mut own = Ledger::new(self.job.id());
        own.sinks.insert(id.clone(), Entry::new(sequence, lane.capabilities.transactional, progress)?);
        fail_point::pass("before-sink-commit");
        patiently(id, lane.named.sink.commit(&own.seal()?)).await?;
        fail_point::pass("after-sink-commit");
        self.ledger.sinks.append(&mut own.sinks);
        self.is_stored = false;
        self.headway.committed_changes |= std::mem::take(&mut lane.has_changes);
        lane.committed = Some(progress.clone());
        Ok(())
    }

    /// A sink that failed may have dropped what it accepted, so it commits nothing until it is reopened.
    fn blame<T>(&mut self, index: usize, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            (self.lanes[index].committed, self.headway.sink_failed) = (None, true);
        }
        outcome
    }
}

#[async_trait]
impl<P: Clone + Default + PartialEq + Send + Sync + Serialize + DeserializeOwned> Outlet<P> for Lanes<'_, P> {
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.lanes.iter_mut().for_each(|lane| lane.committed = None);
        let (job, stored) = (self.job.id(), self.store.store.load().await?);
        self.ledger = stored
            .map_or_else(|| Ok(Ledger::new(job)), |stored| Ledger::open(&stored, job, &self.store.place))?;
        self.is_stored = true;
        for index in 0..self.lanes.len() {
            let outcome = self.open_lane(index, tables).await;
            self.blame(index, outcome)?;
        }
        self.due = Instant::now() + self.job.env.checkpoint_interval;
        Ok(())
    }

    async fn resume(&mut self, index: usize, history: &History) -> Result<Vec<TableName>> {
        let named = &mut self.lanes[index].named;
        let outcome = patiently(&named.id, named.sink.resume(history)).await;
        self.blame(index, outcome)
    }

    fn lanes(&mut self) -> &mut [P] {
        &mut self.progress
    }

    fn capabilities(&self, sink: usize) -> Capabilities {
        self.lanes[sink].capabilities
    }

    async fn throttle(&mut self, batch: &Batch) {
        if let Some(turn) = self.throttle.admit(batch.len(), batch.text_size(), Instant::now()) {
            self.control.stop.run_until_cancelled(sleep_until(turn)).await;
        }
        self.control.activity.update(|report| {
            report.changes += batch.len() as u64;
            report.bytes += batch.text_size() as u64;
        });
    }

    async fn deliver(&mut self, index: usize, batch: Arc<Batch>) -> Result<()> {
        let lane = &mut self.lanes[index];
        lane.has_changes = true;
        let outcome = patiently(&lane.named.id.clone(), lane.named.write(batch)).await;
        self.blame(index, outcome)
    }

    fn checkpoint_due(&self) -> Instant {
        self.due
    }

    async fn checkpoint(&mut self, scope: Scope) -> Result<()> {
        for index in 0..self.lanes.len() {
            if scope == Scope::All || !self.lanes[index].capabilities.transactional {
                let outcome = self.commit_lane(index).await;
                self.blame(index, outcome)?;
            }
        }
        if !self.is_stored {
            fail_point::pass("before-checkpoint");
            self.store.store.store(&self.ledger.seal()?).await?;
            fail_point::pass("after-checkpoint");
            self.is_stored = true;
            self.control.activity.update(|report| report.checkpoints += 1);
        }
        if scope == Scope::All {
            self.due = Instant::now() + self.job.env.checkpoint_interval;
        }
        Ok(())
    }
}

/// Waits for a sink as long as it takes, but not in silence.
async fn patiently<T>(sink: &str, call: impl Future<Output = T>) -> T {
    let mut call = std::pin::pin!(call);
    let mut waited = Duration::ZERO;
    loop {
        let patience = waited.max(SLOW_SINK);
        match timeout(patience, &mut call).await {
            Ok(outcome) => return outcome,
            Err(_) => waited += patience,
        }
        tracing::warn!("waiting for sink {sink}, for {} s so far", waited.as_secs());
    }
}
