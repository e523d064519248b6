//! The native part of the Python package. `gauss_cdc/__init__.py` has its public face.
//!
//! A job runs on threads of its own, which never touch Python. Python polls it, without the GIL.

mod batch;
mod log;
mod sink;
mod task;
mod values;

use std::collections::HashMap;
use std::path::PathBuf;

use gauss_cdc::arrow::ArrowConverter;
use gauss_cdc::{ErrorKind, Pipeline};
use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use task::Task;

create_exception!(
    gauss_cdc,
    Error,
    PyException,
    "Any failure of a job. The message has the cause and the fix."
);
create_exception!(gauss_cdc, InvalidJobError, Error, "The job, or the server's set-up, is wrong.");
create_exception!(gauss_cdc, TransientError, Error, "An outage that may pass. Reading again is safe.");
create_exception!(gauss_cdc, FatalError, Error, "The job cannot go on until someone acts on the message.");

fn exception(error: gauss_cdc::Error) -> PyErr {
    match error.kind() {
        ErrorKind::InvalidJob => InvalidJobError::new_err(error.to_string()),
        ErrorKind::Transient => TransientError::new_err(error.to_string()),
        _ => FatalError::new_err(error.to_string()),
    }
}

#[pyclass(frozen, module = "gauss_cdc._native")]
struct Job(gauss_cdc::Job);

#[pymethods]
impl Job {
    #[new]
    fn new(
        url: String,
        tables: Vec<String>,
        options: HashMap<String, String>,
        state: Option<PathBuf>,
    ) -> PyResult<Self> {
        let builder = tables.into_iter().fold(gauss_cdc::Job::builder(url), |job, table| job.table(table));
        let builder = options.into_iter().fold(builder, |job, (name, value)| job.option(name, value));
        let job = builder.build().map_err(exception)?;
        job.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        // The program may change its directory while the job runs.
        let state = state.unwrap_or_else(|| PathBuf::from_iter([".gauss-cdc", &job.sources()[0].0]));
        Ok(Self(job.with_state_dir(std::path::absolute(state)?)))
    }

    fn read(&self, until_caught_up: bool, text_columns: Vec<String>) -> Task {
        let (sink, items) = sink::Loop::new(ArrowConverter::new().with_text_columns(text_columns));
        let pipeline = Pipeline::new(self.0.clone()).with_sink(sink);
        Task::reading(if until_caught_up { pipeline.until_caught_up(true) } else { pipeline }, items)
    }

    fn drop(&self) -> Task {
        let job = self.0.clone();
        Task::command(async move { gauss_cdc::drop_job(&job).await })
    }

    fn resnapshot(&self, table: String) -> Task {
        let job = self.0.clone();
        Task::command(async move { gauss_cdc::resnapshot(&job, &table).await })
    }
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{Error, FatalError, InvalidJobError, Job, Task, TransientError, batch::Batch, log::take_log};

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::log::start();
        Ok(())
    }
}
