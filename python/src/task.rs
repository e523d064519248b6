//! A job or a command, on a runtime of its own.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gauss_cdc::arrow::TableBatch;
use gauss_cdc::{Error, Handle, Pipeline, Result};
use pyo3::prelude::*;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::batch::Batch;
use crate::sink::Item;

/// How long Python may have to wait before it can handle a signal.
const POLL: Duration = Duration::from_millis(50);
/// How long a job that is closed gets to end in order, before it ends as in a crash.
const GRACE: Duration = Duration::from_secs(2);

type Work = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

#[pyclass(frozen, module = "gauss_cdc._native")]
pub struct Task {
    handle: Option<Handle>,
    state: Mutex<State>,
    process: u32,
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(std::mem::take(&mut self.state));
        }
    }
}

#[derive(Default)]
enum State {
    New(Work, mpsc::Receiver<Item>),
    Running(Running),
    #[default]
    Ended,
}

struct Running {
    /// Dropping it ends the work as in a crash.
    leave: oneshot::Sender<()>,
    runtime: Runtime,
    work: JoinHandle<Result<()>>,
    items: mpsc::Receiver<Item>,
}

impl Running {
    fn start(work: Work, items: mpsc::Receiver<Item>) -> Result<Self> {
        let runtime =
            Runtime::new().map_err(|error| Error::fatal(format!("cannot start threads: {error}")))?;
        let (handle, (leave, revoked)) = (runtime.handle().clone(), oneshot::channel());
        // On one of the runtime's workers, a busy job would hold up the timers, and so the server's keepalives.
        let work = runtime.spawn_blocking(move || {
            handle.block_on(async {
                tokio::select! {
                    biased;
                    _ = revoked => Ok(()),
                    outcome = work => outcome,
                }
            })
        });
        Ok(Self { leave, runtime, work, items })
    }

    fn close(self) {
        let Self { leave, runtime, mut work, items } = self;
        drop(items);
        runtime.block_on(async {
            if timeout(GRACE, &mut work).await.is_err() {
                drop(leave);
                _ = work.await;
            }
        });
        runtime.shutdown_timeout(GRACE);
    }
}

impl Task {
    pub fn reading(pipeline: Pipeline, items: mpsc::Receiver<Item>) -> Self {
        Self::new(Some(pipeline.handle()), Box::pin(pipeline.run()), items)
    }

    pub fn command(work: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self::new(None, Box::pin(work), mpsc::channel(1).1)
    }

    fn new(handle: Option<Handle>, work: Work, items: mpsc::Receiver<Item>) -> Self {
        Self { handle, state: Mutex::new(State::New(work, items)), process: std::process::id() }
    }

    /// A forked child has none of the job's threads, and shares its locks and sockets. It must touch nothing.
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self) -> Result<(Option<TableBatch>, bool)> {
        if self.is_inherited() {
            return Err(Error::invalid_job("this reader is another process's. Call `read` after the fork"));
        }
        let mut state = self.state();
        let mut running = match std::mem::take(&mut *state) {
            State::New(work, items) => Running::start(work, items)?,
            State::Running(running) => running,
            State::Ended => return Ok((None, true)),
        };
        let Running { runtime, work, items, .. } = &mut running;
        let batch = match runtime.block_on(async { timeout(POLL, next(items, work)).await }) {
            Ok(Ok(Some(batch))) => Some(batch),
            Ok(outcome) => {
                running.runtime.shutdown_timeout(GRACE);
                return outcome.map(|_| (None, true));
            }
            Err(_) => None,
        };
        *state = State::Running(running);
        Ok((batch, false))
    }
}

/// The next batch, or `None` at the end. Cancel-safe.
async fn next(
    items: &mut mpsc::Receiver<Item>,
    work: &mut JoinHandle<Result<()>>,
) -> Result<Option<TableBatch>> {
    while let Some(item) = items.recv().await {
        match item {
            Item::Batch(batch) => return Ok(Some(batch)),
            Item::Checkpoint(acknowledgement) => _ = acknowledgement.send(()),
        }
    }
    work.await.map_err(Error::fatal)?.map(|()| None)
}

#[pymethods]
impl Task {
    /// Acknowledges the last batch, and waits a moment for the next. Also tells whether the task has ended.
    fn poll(&self, py: Python<'_>) -> PyResult<(Option<Batch>, bool)> {
        let (batch, has_ended) = py.detach(|| self.wait()).map_err(crate::exception)?;
        Ok((batch.map(Batch), has_ended))
    }

    fn stop(&self) {
        self.handle.iter().filter(|_| !self.is_inherited()).for_each(Handle::stop);
    }

    /// Acknowledges nothing more.
    fn close(&self, py: Python<'_>) {
        self.stop();
        py.detach(|| {
            if !self.is_inherited()
                && let State::Running(running) = std::mem::take(&mut *self.state())
            {
                running.close();
            }
        });
    }
}
