//! Tells a half-dead connection from a server that is working in silence.
//!
//! No time limit can: a sort or a slot creation may rightly take hours. So after the endpoint's timeout
//! of silence we ask, over a second connection, what our backend is doing. If it is gone, or is itself
//! waiting for us, the bytes between us are being lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::connect::{log_in, within_timeout};
use super::dialect::Dialect;
use super::socket::address;
use crate::job::Endpoint;
use crate::model::{Error, ErrorKind, Result};

/// The longest wait for an answer that was on its way when the backend was seen idle.
const GRACE: Duration = Duration::from_secs(1);

/// What a backend has been asked to do.
#[derive(Clone, Copy)]
pub enum Duty {
    Query,
    ReplicationCommand,
    Streaming,
}

pub struct Watchdog {
    subject: Arc<Subject>,
    heard: Instant,
    /// At most one. It is a task so that it goes on while our caller attends to other things.
    inquiry: JoinSet<Verdict>,
    /// The second connection was turned away for good, perhaps for its password.
    turned_away: bool,
}

struct Subject {
    /// Narrowed to one host.
    endpoint: Endpoint,
    /// Returns a row if the backend is at work.
    question: String,
}

enum Verdict {
    KeepWaiting,
    TurnedAway(Error),
    Dead(&'static str),
}

impl Watchdog {
    pub fn new(endpoint: &Endpoint, dialect: Dialect, backend: u64, duty: Duty) -> Self {
        let subject = Subject { endpoint: endpoint.clone(), question: question(dialect, backend, duty) };
        Self {
            subject: Arc::new(subject),
            heard: Instant::now(),
            inquiry: JoinSet::new(),
            turned_away: false,
        }
    }

    /// Starts counting silence from now.
    pub fn reset(&mut self) {
        self.heard = Instant::now();
        if !self.inquiry.is_empty() {
            self.inquiry = JoinSet::new();
        }
    }

    /// Waits for `transfer`, unless the connection proves dead first. Cancel-safe if `transfer` is.
    pub async fn guard(&mut self, transfer: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            outcome = transfer => outcome,
            error = self.death() => Err(error),
        };
        self.reset();
        outcome
    }

    async fn death(&mut self) -> Error {
        while !self.turned_away {
            let endpoint = &self.subject.endpoint;
            if self.inquiry.is_empty() {
                sleep(endpoint.timeout.saturating_sub(self.heard.elapsed())).await;
                self.inquiry.spawn(Arc::clone(&self.subject).inquire());
            }
            match self.inquiry.join_next().await {
                Some(Ok(Verdict::Dead(evidence))) => {
                    return Error::transient(format!(
                        "the connection to {} has been silent for over {} ms (connect.timeout.ms), and {evidence}",
                        address(&endpoint.hosts[0]),
                        endpoint.timeout.as_millis(),
                    ));
                }
                Some(Ok(Verdict::TurnedAway(error))) => {
                    tracing::warn!("cannot check on a silent connection, so it will be waited for: {error}");
                    self.turned_away = true;
                }
                _ => self.heard = Instant::now(),
            }
        }
        std::future::pending().await
    }
}

impl Subject {
    async fn inquire(self: Arc<Self>) -> Verdict {
        match self.is_working().await {
            Ok(true) => Verdict::KeepWaiting,
            Ok(false) => Verdict::Dead("the server is not working for it"),
            Err(error) if error.kind() != ErrorKind::Transient => Verdict::TurnedAway(error),
            // A server that is full, or is waiting for its sessions to end, is alive.
            Err(error) if error.sqlstate().is_some() => Verdict::KeepWaiting,
            Err(_) => Verdict::Dead("the server does not answer a second one"),
        }
    }

    async fn is_working(&self) -> Result<bool> {
        let (endpoint, host) = (&self.endpoint, &self.endpoint.hosts[0]);
        let (mut wire, _) = within_timeout(endpoint, host, log_in(endpoint, host, &[])).await?;
        let mut working = !within_timeout(endpoint, host, wire.ask(&self.question)).await?.is_empty();
        if !working {
            sleep(GRACE.min(endpoint.timeout)).await;
            working = !within_timeout(endpoint, host, wire.ask(&self.question)).await?.is_empty();
        }
        wire.say_goodbye();
        Ok(working)
    }
}

fn question(dialect: Dialect, backend: u64, duty: Duty) -> String {
    let postgres = |at_work| {
        format!(
            "SELECT 1 FROM pg_catalog.pg_stat_activity WHERE pid = {backend} AND coalesce({at_work}, true)"
        )
    };
    match (dialect.is_opengauss(), duty) {
        (false, Duty::Query | Duty::ReplicationCommand) => {
            postgres("wait_event NOT IN ('ClientRead', 'ClientWrite')")
        }
        // A walsender that waits for WAL would have answered our status updates.
        (false, Duty::Streaming) => postgres("wait_event_type NOT IN ('Client', 'Activity')"),
        (true, Duty::Query) => format!(
            "SELECT 1 FROM pg_catalog.pg_thread_wait_status WHERE sessionid = {backend} \
             AND sessionid <> pg_catalog.pg_current_sessid() AND wait_status NOT IN ('wait cmd', 'flush data')"
        ),
        // openGauss does not show what a walsender waits for, but ends one that hears nothing from us.
        (true, Duty::ReplicationCommand) => {
            format!("SELECT 1 FROM pg_catalog.pg_stat_get_wal_senders() WHERE pid = {backend}")
        }
        (true, Duty::Streaming) => format!(
            "SELECT 1 FROM pg_catalog.pg_stat_get_wal_senders() WHERE pid = {backend} \
             AND coalesce(sender_sent_location <> sender_flush_location, true)"
        ),
    }
}
