//! A job, ready to run.

use std::convert::Infallible;
use std::fmt;
use std::fs::File;
use std::time::Duration;

use tokio::sync::mpsc;

use super::outlet::{Sinks, Store};
use super::sinks::{self, NamedSink};
use super::state::{CUSTOM_STORE, StateDirectory};
use super::supervisor::supervise;
use super::throttle::Throttle;
use super::{ChangeStream, CheckpointStore, Enumerator};
use crate::job::{Job, SinkKind, SourceSpec};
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
    control: Control,
}

/// Watches and stops a [`Pipeline`] from anywhere.
#[derive(Clone, Debug)]
pub struct Handle(Control);

impl Handle {
    /// Asks the job to finish the transaction or chunks in hand, checkpoint, and return.
    pub fn stop(&self) {
        self.0.stop.cancel();
    }

    /// What the job is doing now.
    pub fn report(&self) -> Report {
        self.0.activity.report()
    }
}

impl Pipeline {
    /// Prepares to run the job with its own sinks and state directory.
    pub fn new(job: Job) -> Self {
        let control = Control { until_caught_up: job.env.until_caught_up, ..Control::default() };
        Self { job, sinks: Vec::new(), store: None, host: None, control }
    }

    /// Whether to return once the snapshot, and all that was committed before the start, is
    /// delivered. By default, only `job.mode = BATCH` does.
    pub fn until_caught_up(mut self, returns: bool) -> Self {
        self.control.until_caught_up = returns;
        self
    }

    /// Delivers to this sink, and to any given before, instead of the job's own. Checkpoints know
    /// the sinks by their order, so keep that the same from run to run.
    ///
    /// The sink gets the job's transforms. If those differ between the job's own sinks, the job fails.
    pub fn with_sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sinks.push(sinks::custom(&self.job, self.sinks.len() + 1, Box::new(sink)));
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
        Handle(self.control.clone())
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
    /// means that those retries ran out.
    pub async fn run(self) -> Result<()> {
        let activity = self.control.activity.clone();
        let outcome = self.run_in_state().await;
        crate::server::finish_cancelling().await;
        note_end(&activity, &outcome);
        outcome
    }

    async fn run_in_state(self) -> Result<()> {
        let Self { mut job, sinks, store, host, mut control } = self;
        if host.is_some() && (sinks.len() != 1 || job.database().is_none()) {
            return Err(Error::invalid_job(
                "an enumerator needs a database source, and one custom sink or a stream",
            ));
        }
        let state = StateDirectory::new(&job.state_dir);
        for sink in job.sinks.iter_mut().filter(|_| store.is_none()) {
            if let SinkKind::Console(console) = &mut sink.kind {
                console.open_line = Some(state.open_line());
            }
        }
        let sinks = if sinks.is_empty() {
            sinks::of_job(&job)
        } else {
            sinks::check_same_transforms(&job).map(|()| sinks)?
        };
        if let Some(store) = store {
            return run_source(&job, control, sinks, Store { store, place: CUSTOM_STORE.to_owned() }, host)
                .await;
        }
        let Some(_lock) =
            control.stop.run_until_cancelled(take(&state, &job, &control.activity)).await.transpose()?
        else {
            return Ok(());
        };
        control.state_dir = Some(job.state_dir.clone());
        let activity = control.activity.clone();
        let store = Store { store: Box::new(state.clone()), place: state.describe() };
        let earlier_error = state.report().and_then(|report| report.last_error);
        let outcome = tokio::select! {
            outcome = run_source(&job, control, sinks, store, host) => outcome,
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
async fn take(state: &StateDirectory, job: &Job, activity: &Activity) -> Result<File> {
    let is_standby = job.database().is_some_and(|source| source.standby);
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
    job: &Job,
    mut control: Control,
    sinks: Vec<NamedSink>,
    store: Store,
    host: Option<mpsc::Sender<Assignment>>,
) -> Result<()> {
    let throttle = Throttle::new(&job.env);
    control.batch_limit = throttle.batch_limit();
    let control = &control;
    match &job.source {
        SourceSpec::Database(source) => {
            let sinks = Sinks::new(job, control, sinks, store, throttle);
            supervise(Database::new(source, job.env.parallelism, host), sinks, &job.env, control).await
        }
        #[cfg(feature = "kafka")]
        SourceSpec::Kafka(source) => {
            supervise(
                crate::source::kafka::Kafka::new(source),
                Sinks::new(job, control, sinks, store, throttle),
                &job.env,
                control,
            )
            .await
        }
    }
}
