//! `cutover`: finishes a migration, and says whether the application can start on the target.
//!
//! ```text
//! catch up ─► wait ─► catch up ─► schema, sequences ─► verify ─► catch up
//!          └────────── no change may arrive, and no write be open ────────┘
//! ```
//!
//! The job does the catching up: the running one, or else one in this process. So it is also what notices a write.

mod watch;

use std::sync::Arc;
use std::time::Duration;

use self::watch::Watch;
use crate::job::{JdbcSink, Job, Lane, SinkKind};
use crate::model::{Error, ErrorKind, Result, Table};
use crate::server::Connection;
use crate::server::catalog::OpenWrites;
use crate::sink::jdbc::schema::{Gap, Switch};
use crate::source::Finding;
use crate::source::database::{Captured, find_tables};
use crate::transform::Transform;
use crate::verify::{Comparison, verify};

/// How many differing keys of a table are listed.
const LISTED: usize = 10;

/// What [`cutover`](fn@cutover) found.
#[derive(Clone, Debug, Default)]
pub struct Cutover {
    findings: Vec<Finding>,
    comparisons: Vec<Comparison>,
}

impl Cutover {
    /// Whether the application can start on the target.
    pub fn is_ready(&self) -> bool {
        !self.findings.iter().any(Finding::is_error) && self.comparisons.iter().all(Comparison::is_equal)
    }

    /// An error keeps the application from starting. A warning names something that the target lacks.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// How the tables compare; empty if the cutover did not get that far.
    pub fn comparisons(&self) -> &[Comparison] {
        &self.comparisons
    }
}

/// Has the job catch up, finishes the schema of its `Jdbc` targets, sets their sequences and compares the rows.
/// The source must not be written from `quiet` before that work until its end.
///
/// It may be called at any time, and again, whether or not the job is running with this state directory.
///
/// # Errors
///
/// Of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) if the job is wrong, or copies no database to another.
/// Any other failure is one of the [findings](Cutover::findings).
pub async fn cutover(job: &Job, quiet: Duration) -> Result<Cutover> {
    if job.lanes.iter().all(|lane| copies(lane).next().is_none()) {
        return Err(Error::invalid_job(
            "cutover needs a job with a database as its source, and a Jdbc sink without `query`",
        ));
    }
    let (mut sources, mut outcome) = (Vec::new(), Cutover::default());
    let mut ended = run(job, quiet, &mut sources, &mut outcome).await;
    for source in sources {
        ended = ended.and(source.watch.end().await);
    }
    match ended {
        Err(error) if error.kind() == ErrorKind::InvalidJob => return Err(error),
        ended => outcome.findings.extend(ended.err().map(Finding::error)),
    }
    Ok(outcome)
}

async fn run<'a>(
    job: &'a Job,
    quiet: Duration,
    sources: &mut Vec<Source<'a>>,
    outcome: &mut Cutover,
) -> Result<()> {
    for (lane, (_, alone)) in job.lanes.iter().zip(job.sources()) {
        if copies(lane).next().is_some() {
            sources.push(Source::open(lane, alone).await.map_err(|error| job.blame(lane, error))?);
        }
    }
    tracing::info!("catching up");
    // Each may be waiting for a key that another has yet to give up.
    futures_util::future::try_join_all(sources.iter_mut().map(Source::catch_up)).await?;
    tracing::info!("making sure that the source stays quiet for {quiet:?}");
    tokio::time::sleep(quiet).await;
    check_quiet(job, sources).await?;
    for source in sources.iter_mut() {
        let gaps = source.finish().await.map_err(|error| job.blame(source.lane, error))?;
        let finding =
            |gap: Gap| if gap.is_blocking { Finding::error(gap.text) } else { Finding::warning(gap.text) };
        outcome.findings.extend(gaps.into_iter().map(finding));
    }
    tracing::info!("comparing the rows");
    outcome.comparisons = verify(job, LISTED).await?;
    check_quiet(job, sources).await
}

async fn check_quiet(job: &Job, sources: &mut [Source<'_>]) -> Result<()> {
    for source in sources {
        if let Some(sign) = source.sign_of_writes().await.map_err(|error| job.blame(source.lane, error))? {
            let error = Error::fatal(format!(
                "the source is still being written: {sign}. Stop the application, and run the cutover again"
            ));
            return Err(job.blame(source.lane, error));
        }
    }
    Ok(())
}

/// The lane's sinks that keep a copy of a database's tables, by their places.
fn copies(lane: &Lane) -> impl Iterator<Item = (usize, &JdbcSink)> {
    lane.sinks.iter().enumerate().filter_map(|(place, sink)| match &sink.kind {
        SinkKind::Jdbc(sink) if sink.query.is_none() && sink.source.is_some() => Some((place, &**sink)),
        _ => None,
    })
}

struct Source<'a> {
    lane: &'a Lane,
    connection: Connection,
    tables: Vec<Arc<Captured>>,
    watch: Watch<'a>,
    /// How many changes the job had read when it first caught up.
    changes: u64,
    switches: Vec<Switch>,
}

impl<'a> Source<'a> {
    /// `alone` is the job with only this lane.
    async fn open(lane: &'a Lane, alone: Job) -> Result<Self> {
        let source = lane.database().ok_or_else(|| Error::invalid_job("the source is no database"))?;
        let mut connection = Connection::open(&source.endpoint).await?;
        let tables = find_tables(&mut connection, source).await?;
        let watch = Watch::new(lane, source, alone);
        Ok(Self { lane, connection, tables, watch, changes: 0, switches: Vec::new() })
    }

    /// The tables as the sink at this place gets them.
    fn tables_of(&self, sink: usize) -> Result<Vec<Arc<Table>>> {
        let mut transform = Transform::new(&self.lane.sinks[sink].transforms);
        self.tables.iter().filter_map(|captured| transform.table(&captured.table).transpose()).collect()
    }

    async fn catch_up(&mut self) -> Result<()> {
        let mut outcome = self.watch.catch_up(&mut self.connection).await;
        let mut is_released = false;
        if outcome.as_ref().is_err_and(Switch::may_be_due_to_foreign_keys) {
            for (place, sink) in copies(self.lane) {
                is_released |=
                    Switch::open(sink, &self.tables_of(place)?).await?.release_foreign_keys().await?;
            }
        }
        if is_released {
            outcome = self.watch.catch_up(&mut self.connection).await;
        }
        outcome.map(|changes| self.changes = changes)
    }

    async fn finish(&mut self) -> Result<Vec<Gap>> {
        let mut gaps = Vec::new();
        for (place, sink) in copies(self.lane) {
            let mut switch = Switch::open(sink, &self.tables_of(place)?).await?;
            gaps.extend(switch.finish().await?);
            self.switches.push(switch);
        }
        Ok(gaps)
    }

    async fn sign_of_writes(&mut self) -> Result<Option<String>> {
        // First, so that a transaction which ends meanwhile shows as changes.
        let stores = self.tables.iter().flat_map(|table| table.partitions.iter().chain([&table.listed]));
        let oids = Vec::from_iter(stores.map(|store| store.oid));
        let open = OpenWrites::to_tables(&mut self.connection, oids).await?.describe();
        if !open.is_empty() {
            return Ok(Some(format!("a transaction that writes to the job's tables is open ({open})")));
        }
        match self.watch.catch_up(&mut self.connection).await?.checked_sub(self.changes) {
            Some(0) => {}
            Some(count) => {
                return Ok(Some(format!("the job has read changes since it caught up, {count} so far")));
            }
            None => return Err(Error::fatal("the job has restarted meanwhile. Run the cutover again")),
        }
        for switch in &self.switches {
            if let Some(name) = switch.moved_sequences(&mut self.connection).await?.first() {
                return Ok(Some(format!("sequence {name} has moved")));
            }
        }
        Ok(None)
    }
}
