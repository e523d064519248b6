//! A job, ready to run.
//!
//! Each source runs in a [`Lane`] of its own. Lanes share only the read limits and the request to stop.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::outlet::{Sinks, Store};
use super::sinks::{self, NamedSink};
use super::state::{CUSTOM_STORE, StateDirectory};
use super::supervisor::supervise;
use super::throttle::Throttle;
use super::{ChangeStream, CheckpointStore, Enumerator};
use crate::durable::Lock;
use crate::job::{Job, Lane, SinkKind, SourceSpec};
use crate::model::{Error, Result};
use crate::sink::Sink;
use crate::source::database::{Assignment, Database};
use crate::source::{Activity, Control, Failure, Phase, Report};

/// How often `status` gets news.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Runs a [`Job`] on the caller's Tokio runtime, which must have I/O and timers enabled.
///
/// It logs through `tracing`. It never prints, exits or handles a signal.
///
/// ```no_run
/// # async fn example() -> gauss_cdc::Result<()> {
/// use gauss_cdc::{Job, Pipeline};
///
/// let job = Job::from_file("orders.conf", &[])?;
/// Pipeline::new(job).until_caught_up(true).run().await
/// # }
/// ```
#[must_use]
pub struct Pipeline {
    pub(super) job: Job,
    /// The caller's, if any.
    pub(super) sinks: Vec<NamedSink>,
    pub(super) store: Option<Box<dyn CheckpointStore>>,
    host: Option<mpsc::Sender<Assignment>>,
    until_caught_up: bool,
    handle: Handle,
}

/// Watches and stops a [`Pipeline`] from anywhere.
#[derive(Clone, Debug)]
pub struct Handle {
    stop: CancellationToken,
    /// Of each lane, with its name.
    activities: Vec<(String, Activity)>,
}

impl Handle {
    /// Asks the job to finish the transaction or chunks in hand, checkpoint, and return.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// What the job is doing now. With several sources it has their counts together and the worst of their
    /// lags, and each table's name begins with its source's and a colon.
    pub fn report(&self) -> Report {
        Report::total(self.reports())
    }

    /// What each of the job's [sources](Job::sources) is doing now.
    pub fn reports(&self) -> Vec<(String, Report)> {
        self.activities.iter().map(|(source, activity)| (source.clone(), activity.report())).collect()
    }
}

impl Pipeline {
    /// Prepares to run the job with its own sinks and state directory.
    pub fn new(job: Job) -> Self {
        let activities = job.lanes.iter().map(|lane| (lane.id().to_owned(), Activity::default())).collect();
        let handle = Handle { stop: CancellationToken::new(), activities };
        let until_caught_up = job.lanes[0].env.until_caught_up;
        Self { job, sinks: Vec::new(), store: None, host: None, until_caught_up, handle }
    }

    /// Whether to return once the snapshot, and all that was committed before the start, is
    /// delivered. By default, only `job.mode = BATCH` does.
    pub fn until_caught_up(mut self, returns: bool) -> Self {
        self.until_caught_up = returns;
        self
    }

    /// Delivers to this sink, and to any given before, instead of the job's own. Checkpoints know
    /// the sinks by their order, so keep that the same from run to run.
    ///
    /// The sink gets the job's transforms. If those differ between the job's own sinks, the job fails.
    /// So does one with several sources: give each of [`Job::sources`] a pipeline.
    pub fn with_sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sinks.push(sinks::custom(&self.job.lanes[0], self.sinks.len() + 1, Box::new(sink)));
        self
    }

    /// Keeps the checkpoint here, and leaves the state directory alone. [`status`](crate::status) and
    /// [`resnapshot`](crate::resnapshot) go through that directory, so they do not reach such a job.
    pub fn with_checkpoint_store(mut self, store: impl CheckpointStore + 'static) -> Self {
        self.store = Some(Box::new(store));
        self
    }

    /// Leaves the reading of the first snapshot to the caller, who can have a
    /// [`SplitReader`](crate::SplitReader) do it in any process.
    ///
    /// The job still plans the splits, checkpoints what is finished, and then streams. It needs one
    /// custom sink, or a stream, which gets everything but the splits' rows. No change reaches it before
    /// the last split is finished, and a transactional one commits only while none is assigned.
    pub fn enumerate(&mut self) -> Enumerator {
        let (host, assignments) = mpsc::channel(1);
        self.host = Some(host);
        Enumerator(assignments)
    }

    /// A handle that stays valid while the job runs, and after.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Delivers to the caller instead of the job's own sinks, through the job's transforms. The job
    /// starts when the stream is first polled.
    pub fn stream(self) -> ChangeStream {
        ChangeStream::new(self)
    }

    /// Runs until the job is stopped or caught up, or its output is closed.
    ///
    /// Cancel-safe: dropping the future is like a crash, and the next run goes on from the last
    /// checkpoint. [`Handle::stop`] ends the job without repeating anything.
    ///
    /// # Errors
    ///
    /// Outages are retried as the job's options say. A [retryable](crate::Error::is_retryable) error
    /// means that those retries ran out. An error of one source stops the others, as [`Handle::stop`] does.
    pub async fn run(self) -> Result<()> {
        let handle = self.handle();
        let outcome = self.run_lanes().await;
        crate::server::finish_cancelling().await;
        for (_, activity) in handle.activities.iter().filter(|(_, it)| it.phase() != Phase::Stopped) {
            note_end(activity, &outcome);
        }
        outcome
    }

    /// Fails if the job has several sources, and the caller has given it what can serve only one.
    pub(super) fn check_lanes(&self) -> Result<()> {
        if self.sinks.is_empty() && self.store.is_none() && self.host.is_none() {
            return Ok(());
        }
        self.job.only_lane("a custom sink, a stream, an enumerator or a checkpoint store").map(drop)
    }

    async fn run_lanes(self) -> Result<()> {
        self.check_lanes()?;
        let Self { job, mut sinks, mut store, mut host, until_caught_up, handle } = self;
        // Standard output is one, whichever source left half a line on it.
        let open_line = store.is_none().then(|| StateDirectory::of(&job.lanes[0]).open_line());
        let (throttle, mut runs) = (Throttle::new(&job.lanes[0].env), Vec::new());
        for (lane, (_, activity)) in job.lanes.into_iter().zip(handle.activities) {
            let (stop, batch_limit) = (handle.stop.clone(), throttle.batch_limit());
            let control = Control { stop, until_caught_up, activity, batch_limit, ..Control::default() };
            let (sinks, store, host) = (std::mem::take(&mut sinks), store.take(), host.take());
            runs.push(Run {
                lane,
                control,
                throttle: throttle.clone(),
                sinks,
                store,
                host,
                open_line: open_line.clone(),
            });
        }
        if runs.len() == 1 { runs.remove(0).run().await } else { run_together(runs, &handle.stop).await }
    }
}

/// Returns the first error, once every lane has ended.
async fn run_together(runs: Vec<Run>, stop: &CancellationToken) -> Result<()> {
    let mut tasks = JoinSet::new();
    for run in runs {
        let (source, activity) = (run.lane.id().to_owned(), run.control.activity.clone());
        let span = tracing::error_span!("source", name = %source);
        let task = async move {
            let outcome = run.run().await;
            note_end(&activity, &outcome);
            outcome.map_err(|error| error.context(format_args!("source {source}")))
        };
        tasks.spawn(task.instrument(span));
    }
    let mut first = Ok(());
    while let Some(joined) = tasks.join_next().await {
        match joined.map_err(Error::fatal).flatten() {
            Ok(()) => {}
            Err(error) if first.is_err() => tracing::error!("{error}"),
            Err(error) => {
                if !tasks.is_empty() {
                    tracing::warn!("a source has failed, so the others stop at their next checkpoint");
                }
                stop.cancel();
                first = Err(error);
            }
        }
    }
    first
}

/// One lane, and what it runs with.
struct Run {
    lane: Lane,
    control: Control,
    throttle: Throttle,
    /// The caller's, if any.
    sinks: Vec<NamedSink>,
    store: Option<Box<dyn CheckpointStore>>,
    host: Option<mpsc::Sender<Assignment>>,
    open_line: Option<PathBuf>,
}

impl Run {
    async fn run(self) -> Result<()> {
        let Self { mut lane, mut control, throttle, sinks, store, host, open_line } = self;
        if host.is_some() && (sinks.len() != 1 || lane.database().is_none()) {
            return Err(Error::invalid_job(
                "an enumerator needs a database source, and one custom sink or a stream",
            ));
        }
        for sink in &mut lane.sinks {
            if let SinkKind::Console(console) = &mut sink.kind {
                console.open_line.clone_from(&open_line);
            }
        }
        let sinks = if sinks.is_empty() {
            sinks::of_lane(&lane)
        } else {
            sinks::check_same_transforms(&lane).map(|()| sinks)?
        };
        if let Some(store) = store {
            return run_source(
                &lane,
                control,
                throttle,
                sinks,
                Store { store, place: CUSTOM_STORE.to_owned() },
                host,
            )
            .await;
        }
        let state = StateDirectory::of(&lane);
        let Some(_lock) =
            control.stop.run_until_cancelled(take(&state, &lane, &control.activity)).await.transpose()?
        else {
            return Ok(());
        };
        control.state_dir = Some(state.path().to_owned());
        let activity = control.activity.clone();
        let store = Store { store: Box::new(state.clone()), place: state.describe() };
        let earlier_error = state.report().and_then(|report| report.last_error);
        let outcome = tokio::select! {
            outcome = run_source(&lane, control, throttle, sinks, store, host) => outcome,
            never = publish_reports(&state, &activity, earlier_error) => match never {},
        };
        // While the directory is still ours.
        note_end(&activity, &outcome);
        state.publish(&activity.report());
        outcome
    }
}

fn note_end(activity: &Activity, outcome: &Result<()>) {
    activity.enter(Phase::Stopped);
    if let Err(error) = outcome {
        activity.note_error(error);
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("job", &self.job).finish_non_exhaustive()
    }
}

/// Locks the state directory. A standby instance waits for it.
async fn take(state: &StateDirectory, lane: &Lane, activity: &Activity) -> Result<Lock> {
    let is_standby = lane.database().is_some_and(|source| source.standby);
    loop {
        match state.lock().await {
            Err(error) if error.is_retryable() && is_standby => {
                if activity.enter(Phase::Standby) {
                    tracing::info!(
                        "standing by: waiting for another instance to give up {}",
                        state.describe()
                    );
                }
            }
            outcome => return outcome,
        }
    }
}

/// The error of the run before stays until this one gets going, so that restarts in a loop do not hide it.
async fn publish_reports(
    state: &StateDirectory,
    activity: &Activity,
    mut earlier: Option<Failure>,
) -> Infallible {
    loop {
        let mut report = activity.report();
        earlier.take_if(|_| matches!(report.phase, Phase::Snapshot | Phase::Streaming));
        report.last_error = report.last_error.or_else(|| earlier.clone());
        state.publish(&report);
        let (phase, started) = (activity.phase(), tokio::time::Instant::now());
        // Most phases before the stream are short, and would be over before they were told.
        let step = if phase == Phase::Streaming { REPORT_INTERVAL } else { REPORT_INTERVAL / 20 };
        while started.elapsed() < REPORT_INTERVAL && activity.phase() == phase {
            tokio::time::sleep(step).await;
        }
    }
}

async fn run_source(
    lane: &Lane,
    control: Control,
    throttle: Throttle,
    sinks: Vec<NamedSink>,
    store: Store,
    host: Option<mpsc::Sender<Assignment>>,
) -> Result<()> {
    let control = &control;
    match &lane.source {
        SourceSpec::Database(source) => {
            let sinks = Sinks::new(lane, control, sinks, store, throttle);
            supervise(Database::new(source, lane.env.parallelism, host), sinks, &lane.env, control).await
        }
        #[cfg(feature = "kafka")]
        SourceSpec::Kafka(source) => {
            supervise(
                crate::source::kafka::Kafka::new(source),
                Sinks::new(lane, control, sinks, store, throttle),
                &lane.env,
                control,
            )
            .await
        }
    }
}
