//! Runs the job up to the end of its first snapshot, and leaves the reading to the engine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::state::State;
use super::{CHANGELOG, Source, conclude, refuse_successors, refuse_truncates};
use crate::coordinator::{Progress, Scope};
use crate::job::StartupMode;
use crate::model::{Batch, Capabilities, Error, Result, Table, TableName};
use crate::sink::History;
use crate::source::database::{Assignment, Database, Probe};
use crate::source::{Control, Outlet, Source as _};

/// Says whether the engine can take a table's rows.
type Check = Box<dyn Fn(&Table) -> Result<()> + Send + Sync>;

/// Plans the splits of one attempt. Any thread may call it.
pub struct Enumerator {
    source: Source,
    assignments: tokio::sync::Mutex<mpsc::Receiver<Assignment>>,
    open: Mutex<Open>,
    /// As of the coordinator's last checkpoint, which falls before the first split or after the last.
    progress: watch::Receiver<Progress>,
    outcome: watch::Receiver<Option<Result<()>>>,
}

#[derive(Default)]
struct Open {
    assignments: HashMap<u64, Assignment>,
    count: u64,
    probe: Option<Probe>,
    /// Whether a checkpoint must come before the first row: to announce the rows, or to fix what `latest` means.
    must_announce: bool,
    /// The chunk that waits for that.
    first: Option<Assignment>,
}

/// What an enumerator has for a reader.
#[derive(Debug)]
pub enum Next {
    /// Ask again once a checkpoint that begins after this is complete.
    Checkpoint,
    /// A chunk of the snapshot.
    Chunk(String),
    /// Every chunk is finished, and this is the stream.
    Stream(String),
    /// Every chunk is finished, and no stream follows.
    End,
}

impl Enumerator {
    /// Goes on from the `states` of a checkpoint: the enumerator's and every reader's, or none for a new job.
    /// `is_exact` is false for sinks that do not roll back. The future does the work, and must be spawned.
    pub fn new(
        source: &Source,
        states: &[String],
        is_exact: bool,
        check: Check,
    ) -> Result<(Self, impl Future<Output = ()> + Send + use<>)> {
        let (host, assignments) = mpsc::channel(1);
        let (checkpoints, progress) = watch::channel(merge(states, source.lane.id())?);
        let (end, outcome) = watch::channel(None);
        let database = Arc::clone(&source.database);
        // Without a stream, nothing could mend what such a sink has kept.
        let keeps_surplus = !is_exact && database.startup != StartupMode::SnapshotOnly;
        let work = async move {
            let control = Control { until_streaming: true, ..Control::default() };
            let mut outlet = Planning { checkpoints, keeps_surplus, check };
            let mut database = Database::new(&database, 1, Some(host));
            end.send_replace(Some(conclude(database.attempt(&mut outlet, &control)).await));
        };
        let is_adrift =
            source.database.startup == StartupMode::Latest && progress.borrow().position.is_none();
        let open = Mutex::new(Open { must_announce: keeps_surplus || is_adrift, ..Open::default() });
        Ok((Self { source: source.clone(), assignments: assignments.into(), open, progress, outcome }, work))
    }

    /// Waits for the next split. The last comes once every other is [finished](Self::finish).
    pub async fn next(&self) -> Result<Next> {
        let mut next = self.open().first.take();
        if next.is_none() {
            next = self.assignments.lock().await.recv().await;
        }
        if let Some(assignment) = next {
            let mut open = self.open();
            if std::mem::take(&mut open.must_announce) {
                open.first = Some(assignment);
                return Ok(Next::Checkpoint);
            }
            let (number, split) = (open.count, assignment.split().clone());
            (open.count, open.probe) = (number + 1, assignment.probe());
            open.assignments.insert(number, assignment);
            return State::Chunk(number, split).seal(self.source.lane.id()).map(Next::Chunk);
        }
        let ended = self.outcome.clone().wait_for(Option::is_some).await.map(|outcome| outcome.clone());
        ended.ok().flatten().unwrap_or_else(|| Err(Error::closed("the enumerator was closed")))?;
        match self.source.database.startup {
            StartupMode::SnapshotOnly => Ok(Next::End),
            StartupMode::Latest if std::mem::take(&mut self.open().must_announce) => {
                tracing::info!("the stream starts after the next checkpoint");
                Ok(Next::Checkpoint)
            }
            _ => self.seal(self.progress.borrow().clone()).map(Next::Stream),
        }
    }

    /// Notes that a reader has emitted all of the chunk with this [number](super::Step::finished).
    pub fn finish(&self, number: u64) {
        self.open().assignments.remove(&number).into_iter().for_each(Assignment::finish);
    }

    /// What a checkpoint must store; `None` if there can be none now.
    pub async fn state(&self) -> Result<Option<String>> {
        let probe = self.open().probe.clone();
        let mut progress = match &probe {
            Some(probe) => probe.progress().await,
            None => None,
        };
        if probe.is_none() || matches!(*self.outcome.borrow(), Some(Ok(()))) {
            progress = Some(self.progress.borrow().clone());
        }
        progress.map(|progress| self.seal(progress)).transpose()
    }

    fn seal(&self, progress: Progress) -> Result<String> {
        State::Progress(Box::new(progress)).seal(self.source.lane.id())
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The progress that the states of one checkpoint add up to.
pub(super) fn merge(states: &[String], job: &str) -> Result<Progress> {
    let (mut progress, mut receipts) = (Progress::default(), Vec::new());
    for state in states {
        match State::open(state, job)? {
            State::Progress(stored) => progress = *stored,
            State::Receipts(more) => receipts.extend(more),
            State::Chunk(..) => {}
        }
    }
    receipts.iter().for_each(|receipt| progress.redeem(receipt));
    Ok(progress)
}

/// A sink that gets no rows.
struct Planning {
    checkpoints: watch::Sender<Progress>,
    keeps_surplus: bool,
    check: Check,
}

#[async_trait]
impl Outlet<Progress> for Planning {
    async fn open(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Progress>> {
        tables.iter().try_for_each(|table| (self.check)(table))?;
        Ok(vec![self.checkpoints.borrow().clone()])
    }

    async fn peek(&mut self) -> Result<Vec<Progress>> {
        Ok(Vec::from_iter(Some(self.checkpoints.borrow().clone()).filter(|it| it.owner.is_some())))
    }

    async fn resume(&mut self, _sink: usize, _history: &History) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    fn capabilities(&self, _sink: usize) -> Capabilities {
        Capabilities { keeps_surplus: self.keeps_surplus, ..CHANGELOG }
    }

    async fn throttle(&mut self, _batch: &Batch) {}

    async fn deliver(&mut self, _sink: usize, batch: Arc<Batch>) -> Result<()> {
        refuse_truncates(&batch)
    }

    /// Never: the engine asks when it wants one.
    fn checkpoint_due(&self) -> Instant {
        Instant::now() + Duration::from_hours(24)
    }

    /// Any scope will do, since no row is out while an engine is given this progress.
    async fn checkpoint(&mut self, _scope: Scope, progress: &[Progress]) -> Result<()> {
        if let [progress] = progress {
            refuse_successors(progress, &self.checkpoints.borrow())?;
            self.checkpoints.send_replace(progress.clone());
        }
        Ok(())
    }
}
