//! A thread for one enumerator or reader, and its log. Nothing runs once every session is closed.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use gauss_cdc::engine::Enumerator;
use gauss_cdc::{Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::{Dispatch, dispatcher};

use crate::Reading;

/// Lines beyond these are dropped while Java's logger is behind.
const LOG_LINES: usize = 1024;

/// That of a program's main thread, which the core's limits on nesting are made for.
const STACK_SIZE: usize = 8 << 20;

static SESSIONS: Mutex<BTreeMap<i64, Arc<Session>>> = Mutex::new(BTreeMap::new());
static LAST_HANDLE: AtomicI64 = AtomicI64::new(0);

pub enum Role {
    Enumerator(Enumerator),
    Reader(Reading),
}

pub struct Session {
    role: OnceLock<Role>,
    closed: CancellationToken,
    log: tokio::sync::Mutex<mpsc::Receiver<String>>,
    runtime: Runtime,
}

impl Session {
    pub fn open() -> Result<i64> {
        let (lines, log) = mpsc::channel(LOG_LINES);
        let format = tracing_subscriber::fmt().without_time().with_target(false);
        let logger = Dispatch::new(format.with_writer(move || Log(lines.clone())).finish());
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("gauss-cdc")
            .thread_stack_size(STACK_SIZE)
            .on_thread_start(move || std::mem::forget(dispatcher::set_default(&logger)))
            .enable_all()
            .build()
            .map_err(|error| Error::transient(format!("cannot start a thread: {error}")))?;
        let session =
            Self { role: OnceLock::new(), closed: CancellationToken::new(), log: log.into(), runtime };
        let handle = LAST_HANDLE.fetch_add(1, Ordering::Relaxed) + 1;
        sessions().insert(handle, Arc::new(session));
        Ok(handle)
    }

    pub fn get(handle: i64) -> Result<Arc<Self>> {
        sessions().get(&handle).cloned().ok_or_else(closed)
    }

    /// Ends every wait. The last call to return drops the runtime, and with it the connections.
    pub fn close(handle: i64) {
        let session = sessions().remove(&handle);
        session.iter().for_each(|session| session.closed.cancel());
    }

    pub fn start(&self, role: Role, work: impl Future<Output = ()> + Send + 'static) -> Result<()> {
        self.role.set(role).map_err(|_| Error::fatal("the session was started twice"))?;
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(work));
        Ok(())
    }

    pub fn enumerator(&self) -> Result<&Enumerator> {
        match self.role.get() {
            Some(Role::Enumerator(enumerator)) => Ok(enumerator),
            _ => Err(Error::fatal("the session is no enumerator")),
        }
    }

    pub fn reading(&self) -> Result<&Reading> {
        match self.role.get() {
            Some(Role::Reader(reading)) => Ok(reading),
            _ => Err(Error::fatal("the session is no reader")),
        }
    }

    /// Blocks the caller's thread, until the session is closed at the latest.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.runtime.block_on(self.closed.run_until_cancelled(work)).ok_or_else(closed)
    }

    /// As [`wait`](Self::wait), for work that logs or may need more stack than a Java thread has.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.wait(self.runtime.spawn(work))?.map_err(Error::fatal)?
    }

    /// Waits for a line, which starts with its level. `None` once the session is closed.
    pub fn next_log(&self) -> Option<String> {
        self.wait(async { self.log.lock().await.recv().await }).ok().flatten()
    }
}

fn sessions() -> MutexGuard<'static, BTreeMap<i64, Arc<Session>>> {
    SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only a job that is being stopped or restarted meets this.
fn closed() -> Error {
    Error::transient("the source was closed")
}

struct Log(mpsc::Sender<String>);

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(String::from_utf8_lossy(line).trim().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
