//! Watches the server beside the stream: for new tables, for the lag, and to run the heartbeat query.
//!
//! It has a connection of its own, so that it never delays a change. Nothing depends on it for
//! correctness: after an error it logs, and tries again.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::capture::{self, Selected};
use super::survey::Survey;
use super::{Requests, preflight};
use crate::job::{DatabaseSource, Endpoint, StartupMode};
use crate::model::{Lsn, Result, TableName};
use crate::server::catalog::{self, TypeCatalog};
use crate::server::{Connection, Publication, Slot};
use crate::source::{Activity, Control, Finding, Phase};

const GAUGE_INTERVAL: Duration = Duration::from_secs(1);
/// A day of samples. Past that the newest are left out, and the lag reads a little low.
const MAX_SAMPLES: usize = 86_400;

/// A stream that only commits move on gets one after this much WAL, so that its slot lets go.
const MARK_DISTANCE: u64 = 16 << 20;

/// Dropping it ends the watch.
pub struct Monitor {
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

/// The catalog, after the job's tables have changed or one is to be read again.
pub struct News {
    pub survey: Survey,
    pub findings: Vec<Finding>,
}

#[derive(Default)]
struct Shared {
    /// Only the latest counts.
    news: Mutex<Option<News>>,
    has_news: Notify,
    look_again: Notify,
    position: AtomicU64,
    /// The commit time of a change that was delivered since the last look, or 0.
    commit_time: AtomicI64,
}

impl Shared {
    fn news(&self) -> MutexGuard<'_, Option<News>> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Monitor {
    pub fn start(
        source: &DatabaseSource,
        endpoint: &Endpoint,
        survey: &Survey,
        known: HashSet<TableName>,
        control: &Control,
    ) -> Self {
        let shared = Arc::<Shared>::default();
        let watch = Watch {
            source: DatabaseSource { endpoint: endpoint.clone(), ..source.clone() },
            activity: control.activity.clone(),
            requests: Requests::of(control.state_dir.as_deref()),
            shared: Arc::clone(&shared),
            selected: survey.selected.clone(),
            publication: survey.publication_name.clone().map(|name| (name, survey.publication.clone())),
            ready: survey.tables.len(),
            known,
            owes_survey: false,
            samples: VecDeque::new(),
            marked: Lsn::default(),
        };
        let mut task = JoinSet::new();
        task.spawn(watch.run(!control.until_caught_up && source.startup != StartupMode::SnapshotOnly));
        Self { shared, _task: task }
    }

    pub fn has_news(&self) -> bool {
        self.shared.news().is_some()
    }

    pub fn take_news(&self) -> Option<News> {
        self.shared.news().take()
    }

    /// Waits until there may be news. Cancel-safe.
    pub async fn wait(&self) {
        self.shared.has_news.notified().await;
    }

    /// Asks for news now, even if the job looks for no new tables.
    pub fn look_again(&self) {
        self.shared.look_again.notify_one();
    }

    pub fn note_position(&self, position: Lsn) {
        self.shared.position.store(position.0, Ordering::Relaxed);
    }

    pub fn note_delivery(&self, commit_time: i64) {
        self.shared.commit_time.store(commit_time, Ordering::Relaxed);
    }
}

struct Watch {
    source: DatabaseSource,
    activity: Activity,
    requests: Requests,
    shared: Arc<Shared>,
    selected: Vec<Selected>,
    /// Its name and its state. The server is silent about a table that someone takes out of it.
    publication: Option<(String, Option<Publication>)>,
    /// How many of the selected tables passed their checks.
    ready: usize,
    known: HashSet<TableName>,
    /// One was asked for, and has not succeeded yet.
    owes_survey: bool,
    /// Where the WAL ended at earlier times, as far as the stream has not got there.
    samples: VecDeque<(Instant, Lsn)>,
    marked: Lsn,
}

enum Duty {
    Measure,
    Discover,
    Survey,
    Beat,
}

impl Watch {
    async fn run(mut self, discovers: bool) {
        let beat = self.source.heartbeat_interval.filter(|_| self.source.heartbeat_query.is_some());
        let [mut gauges, mut discovery, mut heartbeat] =
            [GAUGE_INTERVAL, self.source.discovery_interval, beat.unwrap_or(GAUGE_INTERVAL)].map(every);
        let (mut connection, mut last_failure) = (None, String::new());
        loop {
            let duty = tokio::select! {
                _ = gauges.tick() => if self.owes_survey { Duty::Survey } else { Duty::Measure },
                _ = discovery.tick(), if discovers => Duty::Discover,
                () = self.shared.look_again.notified() => Duty::Survey,
                _ = heartbeat.tick(), if beat.is_some() => Duty::Beat,
            };
            self.owes_survey |= matches!(duty, Duty::Survey);
            if let Err(error) = self.perform(duty, &mut connection).await {
                connection.take_if(|_| error.is_retryable());
                if last_failure != error.to_string() {
                    last_failure = error.to_string();
                    tracing::warn!("{error}");
                }
            }
        }
    }

    async fn perform(&mut self, duty: Duty, connection: &mut Option<Connection>) -> Result<()> {
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(Connection::open(&self.source.endpoint).await?),
        };
        match duty {
            Duty::Measure => {
                self.measure(connection).await.map_err(|error| error.context("cannot measure the lag"))
            }
            Duty::Discover | Duty::Survey => {
                self.discover(connection).await.map_err(|error| error.context("cannot look for new tables"))
            }
            Duty::Beat => {
                let outcome =
                    connection.execute(self.source.heartbeat_query.as_deref().unwrap_or_default()).await;
                outcome.map(drop).map_err(|error| error.context("heartbeat.action.query failed"))
            }
        }
    }

    async fn measure(&mut self, connection: &mut Connection) -> Result<()> {
        let slot = Slot::find(connection, &self.source.slot).await?;
        let end = catalog::flushed_wal_position(connection).await?;
        let streamed =
            Some(Lsn(self.shared.position.load(Ordering::Relaxed))).filter(|position| position.0 > 0);
        let position = streamed.or(slot.as_ref().and_then(|slot| slot.confirmed));

        let is_adrift = streamed.is_some_and(|position| end.0 > position.max(self.marked).0 + MARK_DISTANCE);
        if is_adrift && !self.source.plugin.has_exact_keepalives() {
            self.marked = end;
            catalog::mark_wal(connection).await?;
        }

        self.samples.retain(|&(_, sampled)| position.is_some_and(|position| position < sampled));
        let waiting = self.samples.front().map_or(0.0, |(then, _)| then.elapsed().as_secs_f64());
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push_back((Instant::now(), end));
        }
        // The samples cannot tell the age of a backlog that was there before the job started.
        let delivered = self.shared.commit_time.swap(0, Ordering::Relaxed);
        let is_behind = delivered != 0 && position < Some(end);
        let late =
            if is_behind { (chrono::Utc::now().timestamp_micros() - delivered) as f64 / 1e6 } else { 0.0 };

        if self.activity.phase() == Phase::Snapshot {
            self.activity.touch();
        }
        self.activity.update(|report| {
            let behind = |position: Lsn| end.0.saturating_sub(position.0);
            report.lag_bytes = position.map(behind);
            report.lag_seconds = position.map(|_| waiting.max(late));
            report.retained_wal_bytes = slot.and_then(|slot| slot.restart).map(behind);
        });
        Ok(())
    }

    async fn discover(&mut self, connection: &mut Connection) -> Result<()> {
        let selected = capture::select(&self.source, &catalog::list_tables(connection).await?)?;
        let mut has_news =
            self.owes_survey || selected != self.selected || !self.requests.pending()?.is_empty();
        if let Some((name, known)) = &self.publication {
            has_news |= Publication::find(connection, name).await? != *known;
        }
        if !has_news && self.ready == selected.len() {
            return Ok(());
        }
        let mut survey = Survey::take(connection, &mut TypeCatalog::default(), &self.source).await?;
        let findings = preflight::inspect(&self.source, connection, &mut survey, Some(&self.known));
        if has_news || survey.tables.len() > self.ready {
            (self.selected, self.ready, self.owes_survey) =
                (survey.selected.clone(), survey.tables.len(), false);
            self.publication = survey.publication_name.clone().map(|name| (name, survey.publication.clone()));
            self.known.extend(survey.tables.iter().map(|table| table.name().clone()));
            *self.shared.news() = Some(News { survey, findings });
            self.shared.has_news.notify_one();
        }
        Ok(())
    }
}

fn every(period: Duration) -> Interval {
    let period = period.max(Duration::from_millis(1));
    let mut timer = interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}
