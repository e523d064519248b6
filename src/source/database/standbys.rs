//! `require-standbys`: how far the URL's other hosts have replayed the primary's WAL.
//!
//! Each is asked itself. That takes no rights, which the primary's list of its senders does, and it counts
//! just the servers that the job can fail over to. A replayed position is always the end of a record, so a
//! standby that is past any place in a commit has all of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::job::{DatabaseSource, Endpoint};
use crate::model::{Error, Lsn, Result};
use crate::server::{Connection, address, catalog};
use crate::source::{Activity, Finding};

/// The pauses between two questions to a standby that is behind, which grow with the wait.
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(200);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// How long a wait lasts before it is logged, and then between two logs.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(10);
/// How often whoever waits makes sure that the primary is still there.
pub const PRIMARY_CHECK: Duration = Duration::from_secs(1);

/// The asking ends with the last clone.
#[derive(Clone)]
pub struct Standbys {
    state: watch::Receiver<State>,
    /// The furthest position that anyone has waited for.
    wanted: watch::Sender<Lsn>,
    _tasks: Arc<JoinSet<()>>,
}

struct State {
    required: usize,
    /// How far each host has got, and that or its trouble in words.
    hosts: Vec<(Lsn, String)>,
    /// Enough hosts have replayed up to here.
    safe: Lsn,
    /// One that asking again cannot mend, such as a refused password.
    failure: Option<String>,
}

impl Standbys {
    /// `None` if the job requires none.
    pub async fn start(
        source: &DatabaseSource,
        primary: &mut Connection,
        activity: &Activity,
    ) -> Result<Option<Self>> {
        if source.required_standbys == 0 {
            return Ok(None);
        }
        let hosts = Standby::all(source, primary).await?;
        let (reports, state) = watch::channel(State {
            required: source.required_standbys,
            hosts: hosts.iter().map(|host| (Lsn::default(), format!("{} is silent", host.name))).collect(),
            safe: Lsn::default(),
            failure: None,
        });
        let (wanted, mut tasks) = (watch::Sender::new(Lsn::default()), JoinSet::new());
        for (index, host) in hosts.into_iter().enumerate() {
            tasks.spawn(host.follow(index, wanted.subscribe(), reports.clone()));
        }
        tasks.spawn(report_waits(wanted.subscribe(), state.clone(), activity.clone()));
        Ok(Some(Self { state, wanted, _tasks: Arc::new(tasks) }))
    }

    /// Whether enough standbys are known to have the WAL up to `position`. If not, they are asked.
    pub fn have(&self, position: Lsn) -> bool {
        let is_safe = self.state.borrow().safe >= position;
        if !is_safe {
            self.wanted
                .send_if_modified(|wanted| std::mem::replace(wanted, position.max(*wanted)) < position);
        }
        is_safe
    }

    /// Waits until they [`have`](Self::have) it. Cancel-safe.
    pub async fn wait_for(&self, position: Lsn) -> Result<()> {
        if self.have(position) {
            return Ok(());
        }
        let mut state = self.state.clone();
        let state = state.wait_for(|state| state.safe >= position || state.failure.is_some()).await;
        state.map_err(Error::fatal)?.failure.as_ref().map_or(Ok(()), |text| Err(Error::invalid_job(text)))
    }

    /// As [`wait_for`](Self::wait_for), but fails once the primary is gone, since then they never may.
    pub async fn outlast(&self, primary: &mut Connection, position: Lsn) -> Result<()> {
        loop {
            match timeout(PRIMARY_CHECK, self.wait_for(position)).await {
                Ok(outcome) => return outcome,
                Err(_) => _ = primary.execute("SELECT 1").await?,
            }
        }
    }

    /// Waits until they have all that a query on the primary has seen so far.
    pub async fn catch_up(&self, primary: &mut Connection) -> Result<()> {
        let end = catalog::settled_wal_position(primary).await?;
        self.outlast(primary, end).await
    }
}

/// What would keep the job waiting for its standbys.
pub async fn inspect(source: &DatabaseSource, primary: &mut Connection) -> Result<Vec<Finding>> {
    let required = source.required_standbys;
    if required == 0 {
        return Ok(Vec::new());
    }
    let (mut ready, mut troubles) = (0, Vec::new());
    for mut host in Standby::all(source, primary).await? {
        match host.position().await {
            Ok(_) => ready += 1,
            Err(error) if error.is_retryable() => troubles.push(error.to_string()),
            Err(error) => return Ok(vec![Finding::error(error.context("require-standbys"))]),
        }
    }
    let troubles = troubles.join("; ");
    Ok(match () {
        () if ready < required => vec![Finding::error(format!(
            "require-standbys is {required}, but {ready} of the URL's hosts can count, so nothing would be \
             delivered: {troubles}. {WAY_OUT}"
        ))],
        () if troubles.is_empty() => Vec::new(),
        () => vec![Finding::warning(format!("not every host counts for require-standbys: {troubles}"))],
    })
}

const WAY_OUT: &str = "Bring a standby back, with hot_standby on, or lower require-standbys";

/// One of the URL's hosts, other than the primary.
struct Standby {
    name: String,
    endpoint: Endpoint,
    /// The primary's system identifier.
    cluster: Option<String>,
    connection: Option<Connection>,
}

impl Standby {
    async fn all(source: &DatabaseSource, primary: &mut Connection) -> Result<Vec<Self>> {
        let (cluster, mut seen) =
            (catalog::system_identifier(primary).await?, primary.endpoint().hosts.clone());
        let mut all = Vec::new();
        for host in &source.endpoint.hosts {
            if !seen.contains(host) {
                seen.push(host.clone());
                let endpoint = Endpoint { hosts: vec![host.clone()], ..source.endpoint.clone() };
                all.push(Self { name: address(host), endpoint, cluster: cluster.clone(), connection: None });
            }
        }
        Ok(all)
    }

    async fn position(&mut self) -> Result<Lsn> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let position = catalog::replayed_wal_position(&mut connection).await;
        let position = position.map_err(|error| error.context(&self.name))?;
        self.connection = Some(connection);
        position.ok_or_else(|| Error::transient(format!("{} is not a standby", self.name)))
    }

    async fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.endpoint).await?;
        if catalog::system_identifier(&mut connection).await? != self.cluster {
            return Err(Error::invalid_job(format!(
                "{} belongs to another cluster than the primary. Take it out of the URL",
                self.name
            )));
        }
        Ok(connection)
    }

    /// Asks only while someone waits for more than the host is known to have.
    async fn follow(mut self, index: usize, mut wanted: watch::Receiver<Lsn>, state: watch::Sender<State>) {
        let (mut known, mut moved) = (Lsn::default(), Instant::now());
        while wanted.wait_for(|&wanted| wanted > known).await.is_ok() {
            let (news, pause) = match self.position().await {
                Ok(position) if position > known => {
                    (known, moved) = (position, Instant::now());
                    (format!("{} is at {position}", self.name), SHORTEST_POLL)
                }
                Ok(position) => (format!("{} is at {position}", self.name), moved.elapsed() / 10),
                Err(error) if error.is_retryable() => (error.to_string(), RECONNECT_PAUSE),
                Err(error) => {
                    let failure = Some(error.context("require-standbys").to_string());
                    return state.send_modify(|state| state.failure = failure);
                }
            };
            state.send_modify(|state| state.note(index, known, news));
            if *wanted.borrow() > known {
                let longest = if self.connection.is_some() { LONGEST_POLL } else { RECONNECT_PAUSE };
                sleep(pause.clamp(SHORTEST_POLL, longest)).await;
            } else if wanted.wait_for(|&wanted| wanted > known).await.is_ok() {
                moved = Instant::now();
            }
        }
    }
}

impl State {
    fn note(&mut self, index: usize, position: Lsn, news: String) {
        self.hosts[index] = (position, news);
        let mut positions: Vec<_> = self.hosts.iter().map(|&(position, _)| position).collect();
        positions.sort_unstable();
        self.safe = positions.into_iter().nth_back(self.required - 1).unwrap_or_default();
    }
}

async fn report_waits(
    mut wanted: watch::Receiver<Lsn>,
    mut state: watch::Receiver<State>,
    activity: Activity,
) {
    while wanted.changed().await.is_ok() {
        let (goal, mut patience, mut wait) = (*wanted.borrow_and_update(), QUIET_WAIT, None);
        while timeout(patience, state.wait_for(|state| state.safe >= goal)).await.is_err() {
            let hosts = Vec::from_iter(state.borrow().hosts.iter().map(|(_, news)| news.clone())).join("; ");
            let reason = format!("the job is waiting for a standby to replay up to {goal}: {hosts}");
            tracing::warn!("{reason}. {WAY_OUT}");
            wait.get_or_insert_with(|| activity.wait(&reason)).explain(&reason);
            patience = REMINDER;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_safe_once_enough_hosts_have_it() {
        let safe = |required| {
            let hosts = vec![(Lsn::default(), String::new()); 3];
            let mut state = State { required, hosts, safe: Lsn::default(), failure: None };
            state.note(0, Lsn(10), String::new());
            state.note(2, Lsn(30), String::new());
            state.safe.0
        };
        assert_eq!([1, 2, 3, 4].map(safe), [30, 10, 0, 0]);
    }
}
