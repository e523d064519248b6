//! An SQL connection.

use super::connect::{log_in, within_timeout};
use super::copy::{CopyIn, CopyOut};
use super::dialect::{Dialect, refusal_of_release};
use super::dolphin::{APPLICATION_WITH_LETTERS, Dolphin};
use super::link::Link;
use super::protocol::{Format, Progress, Record};
use super::session::Session;
use super::socket::address;
use super::watchdog::{Duty, Watchdog};
use crate::job::{Endpoint, Host};
use crate::model::{Error, Result};

/// An SQL session with pinned display settings and no timeouts.
///
/// It stays usable after an error that the server raised, but not after a call or a COPY was dropped
/// half-way. Dropping the connection closes it and cancels what it was running.
pub struct Connection {
    link: Link,
    endpoint: Endpoint,
    pub(super) session: Session,
}

impl Connection {
    /// Connects to the endpoint's only host, or to the first of several that is a primary.
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        if let [host] = &endpoint.hosts[..] {
            return Self::open_host(endpoint, host).await;
        }
        let mut failures = Vec::new();
        for host in &endpoint.hosts {
            match Self::open_host(endpoint, host).await {
                Ok(it) if it.session.is_standby => failures.push(format!("{} is a standby", address(host))),
                Err(error) if error.is_retryable() => failures.push(error.to_string()),
                // A refused password, above all, must not be tried on the next host.
                outcome => return outcome,
            }
        }
        Err(Error::transient(format!("no host is a running primary: {}", failures.join("; "))))
    }

    async fn open_host(endpoint: &Endpoint, host: &Host) -> Result<Self> {
        let attempt = async {
            let (mut wire, greeting) = log_in(endpoint, host, &[("client_encoding", "UTF8")]).await?;
            let session = Session::begin(&mut wire, &greeting, endpoint.needs_boolean_letters).await?;
            let mut endpoint = Endpoint { hosts: vec![host.clone()], ..endpoint.clone() };
            if session.dolphin.is_some() && endpoint.needs_boolean_letters {
                // The name in a replication connection's start-up packet outranks its options.
                APPLICATION_WITH_LETTERS.clone_into(&mut endpoint.application_name);
            }
            let watchdog = Watchdog::new(&endpoint, session.dialect, session.backend, Duty::Query);
            let link = Link::new(wire, watchdog, &endpoint, host.clone(), greeting.backend_key);
            Ok(Self { link, endpoint, session })
        };
        within_timeout(endpoint, host, attempt).await
    }

    /// The kind of server.
    pub fn dialect(&self) -> Dialect {
        self.session.dialect
    }

    /// Fails if the server is too old to be a source.
    pub(crate) fn check_release(&self) -> Result<()> {
        refusal_of_release(&self.session.version).map_or(Ok(()), |text| Err(Error::invalid_job(text)))
    }

    /// The dolphin extension, if the database has it.
    pub(crate) fn dolphin(&self) -> Option<Dolphin> {
        self.session.dolphin
    }

    /// Whether the server was in recovery when the session began.
    pub fn is_standby(&self) -> bool {
        self.session.is_standby
    }

    /// Whether a pooler seems to stand between us and the server.
    pub(crate) fn is_pooled(&self) -> bool {
        self.session.is_pooled
    }

    /// Whether [`View::take`](super::View::take) works. A standby of PostgreSQL does not tell which
    /// transactions a snapshot counts as running.
    pub(crate) fn can_cut_without_slot(&self) -> bool {
        self.dialect().is_opengauss() || !self.is_standby()
    }

    /// The database's encoding, as the server names it.
    pub fn server_encoding(&self) -> &str {
        &self.session.server_encoding
    }

    /// The endpoint, narrowed to the host that answered.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Runs one or more statements, and returns the number of rows that the last affected.
    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.link.run(sql, Progress::Ready).await?.last_count)
    }

    /// Returns the rows of a query. Without `params` it may hold several statements.
    pub async fn query(&mut self, sql: &str, params: &[&str]) -> Result<Vec<Record>> {
        if params.is_empty() {
            return Ok(self.link.run(sql, Progress::Ready).await?.records);
        }
        Ok(self.link.run_bound(sql, params, Format::Text).await?.records)
    }

    /// Runs one statement with parameters in their binary form, and returns the number of rows that it affected.
    pub(crate) async fn execute_binary(&mut self, sql: &str, params: &[Vec<u8>]) -> Result<u64> {
        Ok(self.link.run_bound(sql, params, Format::Binary).await?.last_count)
    }

    /// Returns the row of a query that must have exactly one.
    pub async fn query_one(&mut self, sql: &str, params: &[&str]) -> Result<Record> {
        let [record] = <[Record; 1]>::try_from(self.query(sql, params).await?)
            .map_err(|rows| Error::fatal(format!("expected one row, not {}, from: {sql}", rows.len())))?;
        Ok(record)
    }

    /// Starts a `COPY … TO STDOUT`. Other statements may stand before and after it.
    pub async fn copy_out(&mut self, sql: &str) -> Result<CopyOut<'_>> {
        let reply = self.link.run(sql, Progress::CopyOut).await?;
        Ok(CopyOut::new(&mut self.link, reply.records))
    }

    /// Starts a `COPY … FROM STDIN`. Other statements may stand before and after it.
    pub async fn copy_in(&mut self, sql: &str) -> Result<CopyIn<'_>> {
        self.link.run(sql, Progress::CopyIn).await?;
        Ok(CopyIn::new(&mut self.link))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.link.is_idle() {
            self.link.wire.say_goodbye();
        }
    }
}
