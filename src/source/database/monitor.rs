//! Watches the catalog beside the stream, and runs the heartbeat query.
//!
//! It has a connection of its own, so that it never delays a change. What it misses is found at its
//! next look, or the next start: after an error it logs, and tries again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::requests::{Request, Requests};
use super::survey::Survey;
use super::{capture, generated, preflight};
use crate::job::{DatabaseSource, Endpoint, StartupMode};
use crate::model::Result;
use crate::server::catalog::{self, Stamps, TypeCatalog};
use crate::server::{Connection, Marks, Publication};
use crate::source::{Control, Finding};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it ends the watch.
pub struct Monitor {
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

/// The catalog, after the job's tables have changed or one is to be read again.
pub struct News {
    pub survey: Arc<Survey>,
    pub findings: Vec<Finding>,
    /// Those that were made before the survey.
    pub requests: Vec<Request>,
}

impl News {
    /// `known` are the OIDs of the tables that the job has captured so far.
    pub async fn gather(
        connection: &mut Connection,
        source: &DatabaseSource,
        known: Option<&HashSet<u32>>,
        requests: Vec<Request>,
    ) -> Result<Self> {
        let mut survey = Survey::take(connection, &mut TypeCatalog::default(), source).await?;
        generated::unblock_writes(connection, source, &mut survey).await?;
        let findings = preflight::inspect(source, connection, &mut survey, known);
        Ok(Self { survey: Arc::new(survey), findings, requests })
    }
}

#[derive(Default)]
struct Shared {
    /// Only the latest counts.
    news: Mutex<Option<News>>,
    has_news: Notify,
    look_again: Notify,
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
        survey: &Arc<Survey>,
        known: HashSet<u32>,
        control: &Control,
    ) -> Self {
        let shared = Arc::<Shared>::default();
        let watch = Watch {
            source: DatabaseSource { endpoint: endpoint.clone(), ..source.clone() },
            requests: Requests::of(control.state_dir.as_deref()),
            shared: Arc::clone(&shared),
            last: Arc::clone(survey),
            known,
            owes_survey: false,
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
}

struct Watch {
    source: DatabaseSource,
    requests: Requests,
    shared: Arc<Shared>,
    last: Arc<Survey>,
    known: HashSet<u32>,
    /// One was asked for, and has not succeeded yet.
    owes_survey: bool,
}

impl Watch {
    async fn run(mut self, discovers: bool) {
        let beat = self.source.heartbeat_interval.filter(|_| self.source.heartbeat_query.is_some());
        let [mut retry, mut discovery, mut heartbeat] =
            [RETRY_INTERVAL, self.source.discovery_interval, beat.unwrap_or(RETRY_INTERVAL)].map(every);
        let (mut connection, mut last_failure) = (None, String::new());
        loop {
            let is_beat = tokio::select! {
                _ = retry.tick(), if self.owes_survey => false,
                _ = discovery.tick(), if discovers => false,
                () = self.shared.look_again.notified() => {
                    self.owes_survey = true;
                    false
                }
                _ = heartbeat.tick(), if beat.is_some() => true,
            };
            if let Err(error) = self.perform(is_beat, &mut connection).await {
                connection.take_if(|_| error.is_retryable());
                if last_failure != error.to_string() {
                    last_failure = error.to_string();
                    tracing::warn!("{error}");
                }
            }
        }
    }

    async fn perform(&mut self, is_beat: bool, connection: &mut Option<Connection>) -> Result<()> {
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(Connection::open(&self.source.endpoint).await?),
        };
        if is_beat {
            let outcome =
                connection.execute(self.source.heartbeat_query.as_deref().unwrap_or_default()).await;
            return outcome.map(drop).map_err(|error| error.context("heartbeat.action.query failed"));
        }
        self.discover(connection)
            .await
            .map_err(|error| error.context("cannot look for new and altered tables"))
    }

    async fn discover(&mut self, connection: &mut Connection) -> Result<()> {
        let (requests, last) = (self.requests.pending()?, &self.last);
        let listed = catalog::list_tables(connection).await?;
        let mut has_news = self.owes_survey
            || !requests.is_empty()
            || capture::select(&self.source, &listed)? != last.selected
            || !Stamps::read(connection, last.stamps.relations()).await?.agree_with(&last.stamps);
        // The server is silent about a table that someone takes out of the publication.
        if let Some(name) = &last.publication_name {
            has_news |= Publication::find(connection, name).await? != last.publication;
        }
        if self.source.skips_marked {
            has_news |= Marks::find(connection).await? != last.marking.marks;
        }
        if !has_news && last.tables.len() == last.selected.len() {
            return Ok(());
        }
        let news = News::gather(connection, &self.source, Some(&self.known), requests).await?;
        if has_news || news.survey.tables.len() > last.tables.len() {
            (self.last, self.owes_survey) = (Arc::clone(&news.survey), false);
            self.known.extend(news.survey.tables.iter().map(|table| table.listed.oid));
            *self.shared.news() = Some(news);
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
