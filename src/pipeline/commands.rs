//! `plan`, `resnapshot` and `drop`.

use super::ledger::Ledger;
use super::state::{CUSTOM_STORE, StateDirectory};
use super::{Pipeline, sinks};
use crate::job::{DatabaseSource, Job};
use crate::model::{Error, ErrorKind, Result, START_OVER};
use crate::server::Connection;
use crate::source::database::{self, Requests, TablePlan};

/// How each of the job's tables would be split for its snapshot. Changes nothing.
///
/// # Errors
///
/// Fails if the source is not a database, or lacks one of the tables.
pub async fn plan(job: &Job) -> Result<Vec<TablePlan>> {
    database::plan(database_of(job, "plan")?).await
}

/// Has the job read a table again, behind a truncate: within seconds if it is running, and otherwise
/// when it next runs. The table is `schema.table` or `database.schema.table`, or `*` for all.
///
/// # Errors
///
/// Fails if the job does not capture the table, has no state directory yet, or has a sink that
/// cannot mark a truncate.
pub async fn resnapshot(job: &Job, table: &str) -> Result<()> {
    let source = database_of(job, "resnapshot")?;
    let (tables, table) = match table {
        "*" => {
            let tables =
                database::find_tables(&mut Connection::open(&source.endpoint).await?, source).await?;
            (tables.iter().map(|table| table.name().clone()).collect(), "every table".to_owned())
        }
        name => {
            database::find_table(source, name).await.map(|table| (vec![table.clone()], table.to_string()))?
        }
    };
    if let Some(sink) = job.sinks.iter().find(|sink| !sink.kind.carries_truncate()) {
        return Err(Error::invalid_job(format!(
            "sink {} cannot mark the truncate that comes before {table} is read again. That takes the format \
             rows or ogg_json, or for Jdbc no `query`. {START_OVER}",
            sink.id,
        )));
    }
    let state = StateDirectory::new(&job.state_dir);
    if state.ledger(job.id())?.sinks.is_empty() {
        return Err(Error::invalid_job(format!(
            "{} holds no checkpoint. Give the --state that the job runs with",
            state.describe()
        )));
    }
    tables.iter().try_for_each(|table| Requests::of(Some(&job.state_dir)).request(table))?;
    tracing::info!(
        "the job will read {table} again {}",
        if state.is_locked() { "shortly" } else { "when it next runs" }
    );
    Ok(())
}

/// Removes the job's slot, its publication, the checkpoints in its sinks and its state. Delivered
/// data stays. The next run reads a database from the start. It reads Kafka from where `start_mode`
/// says: by default the consumer group's offsets, which stay. `start_mode = earliest` starts over.
///
/// # Errors
///
/// Fails, and removes nothing, if the job is running or the state directory is another job's.
pub async fn drop_job(job: &Job) -> Result<()> {
    Pipeline::new(job.clone()).drop_job().await
}

impl Pipeline {
    /// As [`drop_job`], with the sinks and the checkpoint store that this pipeline would run with. Such a
    /// store is left with a checkpoint from which the job starts over.
    ///
    /// # Errors
    ///
    /// As [`drop_job`]. With a store of your own there is no lock, so stop the job first.
    pub async fn drop_job(self) -> Result<()> {
        let Self { job, sinks, mut store, .. } = self;
        let state = StateDirectory::new(&job.state_dir);
        let lock = if store.is_none() && state.exists() { Some(state.lock().await?) } else { None };
        let stored = match &mut store {
            Some(store) => store.load().await?.map(|stored| Ledger::open(&stored, job.id(), CUSTOM_STORE)),
            None => Some(state.ledger(job.id())),
        };
        let used_store = store.filter(|_| stored.is_some());
        // Dropping is the way out of a damaged checkpoint.
        let ledger = match stored.transpose() {
            Err(error) if error.kind() == ErrorKind::InvalidJob => return Err(error),
            ledger => ledger.ok().flatten(),
        };
        let mut sinks = if sinks.is_empty() { sinks::of_job(&job) } else { sinks };
        ledger.iter().for_each(|ledger| ledger.match_sinks(&mut sinks));
        if let Some(source) = job.database() {
            let progress = ledger.and_then(|ledger| ledger.progress(ledger.sinks.keys()).ok());
            database::remove(source, &progress.unwrap_or_default()).await?;
        }
        for mut named in sinks {
            let context = named.context(&job, &[], false)?;
            named
                .sink
                .forget(&context)
                .await
                .map_err(|error| error.context(format_args!("sink {}", named.id)))?;
        }
        if let Some(mut store) = used_store {
            store.store(&Ledger::new(job.id()).seal()?).await?;
        }
        if lock.is_some() {
            state.remove()?;
            tracing::info!("removed {}", state.describe());
        }
        #[cfg(feature = "kafka")]
        if let crate::job::SourceSpec::Kafka(source) = &job.source
            && source.start == crate::job::KafkaStart::GroupOffsets
        {
            tracing::warn!(
                "consumer group {} keeps its offsets, and the next run goes on from them. To read the topics \
             from the start, set `start_mode = earliest`",
                source.group
            );
        }
        Ok(())
    }
}

fn database_of<'a>(job: &'a Job, command: &str) -> Result<&'a DatabaseSource> {
    job.database().ok_or_else(|| Error::invalid_job(format!("{command} is for jobs that read a database")))
}
