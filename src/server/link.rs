//! Requests and replies on a logged-in connection of either kind.

use std::time::Duration;

use super::protocol::{Format, Progress, Reply, Requests};
use super::watchdog::Watchdog;
use super::wire::Wire;
use crate::job::{Endpoint, Host, TlsOptions};
use crate::model::{Error, Result};

pub struct Link {
    pub wire: Wire,
    watchdog: Watchdog,
    in_flight: InFlight,
}

/// Whether a request awaits its reply. If one does when this is dropped, the server is asked to cancel
/// it: a backend notices a closed socket only when it next writes.
struct InFlight {
    active: bool,
    cancel: Option<Cancel>,
}

struct Cancel {
    host: Host,
    tls: Option<TlsOptions>,
    backend_key: Vec<u8>,
    timeout: Duration,
}

impl Link {
    pub fn new(
        wire: Wire,
        watchdog: Watchdog,
        endpoint: &Endpoint,
        host: Host,
        backend_key: Vec<u8>,
    ) -> Self {
        let tls = wire.encrypted.then(|| endpoint.tls.clone());
        let cancel = Some(Cancel { host, tls, backend_key, timeout: endpoint.timeout });
        Self { wire, watchdog, in_flight: InFlight { active: false, cancel } }
    }

    /// Queues a request.
    pub fn request(&mut self, encode: impl FnOnce(&mut Requests) -> Result<()>) -> Result<()> {
        if self.in_flight.active {
            return Err(Error::transient("the connection was lost or abandoned in the middle of a query"));
        }
        encode(&mut self.wire.requests)?;
        self.in_flight.active = true;
        self.watchdog.reset();
        Ok(())
    }

    /// Moves some bytes. If the server hangs up after an error, that error is the one returned.
    pub async fn transfer(&mut self, reply: &mut Reply) -> Result<()> {
        self.watchdog.guard(self.wire.transfer()).await.or_else(|lost| reply.check().and(Err(lost)))
    }

    /// Notes that the reply is complete, and fails with its error if it has one.
    pub fn conclude(&mut self, reply: &mut Reply) -> Result<()> {
        self.in_flight.active = false;
        reply.check()
    }

    /// Reads the reply up to `goal`. A reply that ends before it is an error.
    pub async fn advance(&mut self, reply: &mut Reply, goal: Progress) -> Result<()> {
        loop {
            match self.wire.drain_into(reply)? {
                None => self.transfer(reply).await?,
                Some(Progress::Ready) => {
                    if goal != Progress::Ready {
                        reply.fail(Error::fatal("the statement did not start the expected COPY"));
                    }
                    return self.conclude(reply);
                }
                Some(progress) if progress == goal => return Ok(()),
                Some(Progress::CopyIn) => self.wire.requests.copy_fail()?,
                Some(_) => {}
            }
        }
    }

    /// Sends a simple query and reads its reply up to `goal`.
    pub async fn run(&mut self, sql: &str, goal: Progress) -> Result<Reply> {
        self.request(|requests| requests.query(sql))?;
        let mut reply = Reply::default();
        self.advance(&mut reply, goal).await?;
        Ok(reply)
    }

    /// Sends one statement with its parameters, and reads all of its reply.
    pub async fn run_bound(
        &mut self,
        sql: &str,
        params: &[impl AsRef<[u8]>],
        format: Format,
    ) -> Result<Reply> {
        self.request(|requests| requests.bound_query(sql, params, format))?;
        let mut reply = Reply::default();
        self.advance(&mut reply, Progress::Ready).await?;
        Ok(reply)
    }

    pub fn is_idle(&self) -> bool {
        !self.in_flight.active
    }

    /// Gives up the wire, leaving the request in flight to its new owner.
    pub fn into_wire(mut self) -> Wire {
        self.in_flight.active = false;
        self.wire
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.active
            && let (Some(cancel), Ok(runtime)) = (self.cancel.take(), tokio::runtime::Handle::try_current())
        {
            let on_its_way = CANCELLING.try_read();
            runtime.spawn(async move {
                let _on_its_way = on_its_way;
                tokio::time::timeout(cancel.timeout, cancel.send()).await
            });
        }
    }
}

/// Shared by the cancellations that are on their way.
static CANCELLING: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// Gives dropped connections a moment to cancel their statements, in case the process is about to
/// exit. A walsender that waits to create a slot would not notice that, and would keep WAL.
pub async fn finish_cancelling() {
    let _ = tokio::time::timeout(Duration::from_secs(2), CANCELLING.write()).await;
}

impl Cancel {
    /// Ends when the server hangs up, which is its only answer.
    async fn send(&self) -> Result<()> {
        let mut wire = Wire::connect(&self.host, self.tls.as_ref()).await?;
        wire.requests.cancel(&self.backend_key);
        while wire.has_unsent() {
            wire.transfer().await?;
        }
        wire.transfer().await
    }
}
