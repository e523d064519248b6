//! The job's sinks, each with its own progress, and the order in which things become durable:
//! first each sink, then the job's state. Only after that may the source let go.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep_until, timeout};

use super::CheckpointStore;
use super::ledger::{Entry, Ledger};
use super::sinks::{self, NamedSink};
use super::throttle::Throttle;
use crate::coordinator::Scope;
use crate::fail_point;
use crate::job::Lane;
use crate::model::{
    Batch, Capabilities, Error, ErrorKind, Result, START_OVER, SinkProgress, Table, TableName,
};
use crate::sink::History;
use crate::source::{Control, Outlet};

/// A sink that takes this long is reported as what the job is waiting for.
const SLOW_SINK: Duration = Duration::from_secs(10);

/// A checkpoint store, and what to call it.
pub struct Store {
    pub store: Box<dyn CheckpointStore>,
    pub place: String,
}

pub struct Sinks<'a, P> {
    lane: &'a Lane,
    control: &'a Control,
    sinks: Vec<OpenSink<P>>,
    store: Store,
    ledger: Ledger,
    is_stored: bool,
    throttle: Throttle,
    due: Instant,
    headway: Headway,
}

struct OpenSink<P> {
    named: NamedSink,
    /// The progress of the last commit; `None` while the sink is not open, or has failed.
    committed: Option<P>,
    has_changes: bool,
    capabilities: Capabilities,
    was_opened: bool,
    awaits_close: bool,
}

impl<P> OpenSink<P> {
    fn has_work(&self) -> bool {
        self.has_changes || self.named.sink.awaits_commit()
    }
}

/// What an attempt came to.
#[derive(Clone, Copy, Default)]
pub struct Headway {
    pub committed_changes: bool,
    pub sink_failed: bool,
}

impl<'a, P: SinkProgress> Sinks<'a, P> {
    pub fn new(
        lane: &'a Lane,
        control: &'a Control,
        sinks: Vec<NamedSink>,
        store: Store,
        throttle: Throttle,
    ) -> Self {
        let open = |named| OpenSink {
            named,
            committed: None,
            has_changes: false,
            capabilities: Capabilities::default(),
            was_opened: false,
            awaits_close: false,
        };
        Self {
            lane,
            control,
            sinks: sinks.into_iter().map(open).collect(),
            store,
            ledger: Ledger::new(lane.id()),
            is_stored: true,
            throttle,
            due: Instant::now(),
            headway: Headway::default(),
        }
    }

    /// After a failed attempt, records what the sinks that cannot roll back have been given.
    pub async fn salvage(&mut self, progress: &[P]) -> Headway {
        // The others may hold half a source transaction.
        self.sinks
            .iter_mut()
            .filter(|open| open.capabilities.rolls_back)
            .for_each(|open| open.committed = None);
        if let Err(error) = self.checkpoint(Scope::Plain, progress).await
            && error.kind() != ErrorKind::Closed
        {
            tracing::warn!("cannot checkpoint: {error}");
        }
        self.sinks.iter_mut().for_each(|open| open.committed = None);
        std::mem::take(&mut self.headway)
    }

    /// Waits for what the sinks still do with their last commit.
    pub async fn finish(&mut self) -> Result<()> {
        for index in 0..self.sinks.len() {
            let named = &mut self.sinks[index].named;
            let outcome = patiently(&named.id, named.sink.finish()).await;
            self.blame(index, outcome)?;
        }
        Ok(())
    }

    /// Ends an attempt. One sink's failure does not keep the others open.
    pub async fn close(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for OpenSink { named, awaits_close, .. } in &mut self.sinks {
            if std::mem::take(awaits_close) {
                outcome = outcome.and(patiently(&named.id, named.sink.close()).await);
            }
        }
        outcome
    }

    async fn open_sink(&mut self, index: usize, tables: &[Arc<Table>]) -> Result<P> {
        let (job, open) = (self.lane.id(), &mut self.sinks[index]);
        let stored = self.ledger.sinks.get(&open.named.id).cloned();
        let context = open.named.context(self.lane, tables, stored.is_none())?;
        let (id, place) = (&open.named.id.clone(), format!("sink {}", open.named.id));
        let own = patiently(id, open.named.sink.open(&context)).await?;
        open.awaits_close = true;
        let own = own.map(|checkpoint| Ledger::open(&checkpoint, job, &place)).transpose()?;
        open.named.find_shards().await.inspect(|warning| tracing::warn!("{warning}"));
        open.capabilities = open.named.capabilities();
        if !open.capabilities.transactional && !std::mem::replace(&mut open.was_opened, true) {
            sinks::limits_of_plain(self.lane, id).for_each(|limit| tracing::warn!("{limit}"));
        }

        let in_state = stored.as_ref().and_then(|entry| entry.progress().ok());
        let own = own.and_then(|mut ledger| ledger.sinks.remove(id));
        let is_lost =
            own.is_none() && open.capabilities.transactional && stored.as_ref().is_some_and(|it| it.in_sink);
        let entry = match (own, stored) {
            // The sink has run without its transactions since it stored that.
            (Some(own), Some(stored)) if stored.sequence > own.sequence && !stored.in_sink => Some(stored),
            (own, stored) => own.or(stored),
        };
        let mut progress = entry.as_ref().map_or_else(|| Ok(P::default()), Entry::progress)?;
        let can_refill =
            open.capabilities.keeps_copy && self.lane.database().is_some_and(|it| it.startup.reads_tables());
        if is_lost && !can_refill {
            return Err(Error::fatal(format!(
                "{place} has lost its checkpoint, so what it holds is unknown. If its destination has changed, \
                 change it back. {START_OVER}"
            )));
        } else if is_lost {
            progress.forget_destinations();
        }
        in_state.iter().for_each(|in_state| progress.complete_from(in_state));
        if let Some(Entry { sequence, in_sink, .. }) = entry {
            self.ledger.sinks.insert(id.clone(), Entry::new(sequence, in_sink, &progress)?);
        }
        (open.committed, open.has_changes) = (Some(progress.clone()), false);
        Ok(progress)
    }

    async fn commit_sink(&mut self, index: usize, progress: &P) -> Result<()> {
        let open = &mut self.sinks[index];
        let id = open.named.id.clone();
        let has_work = open.has_work();
        if open.committed.take_if(|committed| has_work || committed != progress).is_none() {
            return Ok(());
        }
        let sequence = self.ledger.sinks.get(&id).map_or(0, |entry| entry.sequence + 1);
        let (mut own, in_sink) = (Ledger::new(self.lane.id()), open.capabilities.transactional);
        own.sinks.insert(id.clone(), Entry::new(sequence, in_sink, &progress.abridged())?);
        fail_point::pass("before-sink-commit");
        patiently(&id, open.named.commit(&own.seal()?)).await?;
        fail_point::pass("after-sink-commit");
        self.ledger.sinks.insert(id, Entry::new(sequence, in_sink, progress)?);
        self.is_stored = false;
        self.headway.committed_changes |= std::mem::take(&mut open.has_changes);
        open.committed = Some(progress.clone());
        Ok(())
    }

    /// A sink may take hours over this, so a request to stop ends it. All else is durable by then.
    async fn settle(&mut self, index: usize, progress: &P) -> Result<()> {
        let OpenSink { named, committed, .. } = &mut self.sinks[index];
        let is_due = committed.is_some() && !self.control.stop.is_cancelled();
        let Some(position) = progress.settled_position().filter(|_| is_due) else { return Ok(()) };
        let settled =
            self.control.stop.run_until_cancelled(patiently(&named.id, named.sink.settle(position))).await;
        settled.unwrap_or_else(|| Err(Error::closed("stopped")))
    }

    /// A sink that failed may have dropped what it accepted, so it commits nothing until it is reopened.
    fn blame<T>(&mut self, index: usize, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            (self.sinks[index].committed, self.headway.sink_failed) = (None, true);
        }
        outcome
    }
}

#[async_trait]
impl<P: SinkProgress> Outlet<P> for Sinks<'_, P> {
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<Vec<P>> {
        self.sinks.iter_mut().for_each(|open| open.committed = None);
        let (job, stored) = (self.lane.id(), self.store.store.load().await?);
        self.ledger = stored
            .map_or_else(|| Ok(Ledger::new(job)), |stored| Ledger::open(&stored, job, &self.store.place))?;
        self.is_stored = true;
        self.ledger.match_sinks(self.sinks.iter_mut().map(|open| &mut open.named));
        let mut progress = Vec::new();
        for index in 0..self.sinks.len() {
            let outcome = self.open_sink(index, tables).await;
            progress.push(self.blame(index, outcome)?);
        }
        self.due = Instant::now() + self.lane.env.checkpoint_interval;
        Ok(progress)
    }

    async fn peek(&mut self) -> Result<Vec<P>> {
        let stored = self.store.store.load().await?;
        let ledger = stored.and_then(|stored| Ledger::open(&stored, self.lane.id(), &self.store.place).ok());
        Ok(ledger.and_then(|ledger| ledger.progress(ledger.sinks.keys()).ok()).unwrap_or_default())
    }

    async fn resume(&mut self, index: usize, history: &History) -> Result<Vec<TableName>> {
        let named = &mut self.sinks[index].named;
        let outcome = patiently(&named.id.clone(), named.resume(history)).await;
        self.blame(index, outcome)
    }

    async fn destinations(&mut self, index: usize, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let named = &mut self.sinks[index].named;
        let outcome = patiently(&named.id.clone(), named.destinations(tables)).await;
        self.blame(index, outcome)
    }

    async fn holds_rows(&mut self, index: usize, table: &Arc<Table>) -> Result<bool> {
        let named = &mut self.sinks[index].named;
        let outcome = patiently(&named.id.clone(), named.holds_rows(table)).await;
        self.blame(index, outcome)
    }

    fn capabilities(&self, sink: usize) -> Capabilities {
        self.sinks[sink].capabilities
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
        let open = &mut self.sinks[index];
        if open.committed.is_none() {
            return Ok(());
        }
        open.has_changes = true;
        let outcome = patiently(&open.named.id.clone(), open.named.write(batch)).await;
        self.blame(index, outcome)
    }

    fn checkpoint_due(&self) -> Instant {
        self.due
    }

    fn put_off_checkpoint(&mut self) -> bool {
        let is_idle = !self.sinks.iter().any(OpenSink::has_work);
        if is_idle {
            self.due = Instant::now() + self.lane.env.checkpoint_interval;
        }
        is_idle
    }

    async fn checkpoint(&mut self, scope: Scope, progress: &[P]) -> Result<()> {
        for (index, progress) in progress.iter().enumerate() {
            if scope.covers(self.sinks[index].capabilities) {
                let outcome = self.commit_sink(index, progress).await;
                self.blame(index, outcome)?;
            }
        }
        if !self.is_stored {
            for OpenSink { named, .. } in &self.sinks {
                self.ledger.sinks.entry(named.id.clone()).and_modify(|entry| entry.address = named.address);
            }
            fail_point::pass("before-checkpoint");
            self.store.store.store(&self.ledger.seal()?).await?;
            fail_point::pass("after-checkpoint");
            self.is_stored = true;
            self.control.activity.update(|report| report.checkpoints += 1);
        }
        for (index, progress) in progress.iter().enumerate().filter(|_| scope == Scope::All) {
            let outcome = self.settle(index, progress).await;
            self.blame(index, outcome)?;
        }
        // Frequent checkpoints of some sinks must not put off that of the others.
        if scope == Scope::All || self.due <= Instant::now() {
            self.due = Instant::now() + self.lane.env.checkpoint_interval;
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
