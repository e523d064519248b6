//! `plan`, `resnapshot` and `drop`.

use super::ledger::Ledger;
use super::shards::Shards;
use super::sinks::NamedSink;
use super::state::{CUSTOM_STORE, StateDirectory};
use super::{CheckpointStore, Pipeline, sinks};
use crate::durable::Lock;
use crate::job::{DatabaseSource, Job, Lane, table_name};
use crate::model::{Error, ErrorKind, Result, START_OVER, TableName};
use crate::server::Connection;
use crate::source::database::{self, Requests, TablePlan};

/// How each of the job's tables would be split for its snapshot. Changes nothing.
///
/// # Errors
///
/// Fails if no source is a database, or one lacks one of its tables.
pub async fn plan(job: &Job) -> Result<Vec<TablePlan>> {
    let mut all = Vec::new();
    for (lane, source) in databases_of(job, "plan")? {
        let mut plans = database::plan(source).await.map_err(|error| job.blame(lane, error))?;
        plans.iter_mut().for_each(|plan| plan.source = job.name_of(lane).map(str::to_owned));
        all.extend(plans);
    }
    Ok(all)
}

/// Has the job read a table again, behind a truncate: within seconds if it is running, and otherwise
/// when it next runs. The table is `schema.table` or `database.schema.table`, or `*` for all. Every
/// source that captures it reads it again.
///
/// # Errors
///
/// Fails if the job does not capture the table, has no state directory yet, or has a sink that
/// cannot mark a truncate.
pub async fn resnapshot(job: &Job, table: &str) -> Result<()> {
    let sources = databases_of(job, "resnapshot")?;
    let name = Some(table).filter(|table| *table != "*").map(table_name).transpose();
    let name = name.map_err(|why| Error::invalid_job(format!("the command {why}")))?;
    let (mut requests, mut sought) = (Vec::new(), None);
    for (lane, source) in sources {
        let mut name = name.clone();
        if let Some(name) = name.as_mut().filter(|name| name.database.is_empty()) {
            name.database.clone_from(&source.endpoint.database);
        }
        let tables =
            tables_to_read(lane, source, name.as_ref()).await.map_err(|error| job.blame(lane, error))?;
        let shown = name.map_or_else(|| "every table".to_owned(), |name| name.to_string());
        requests.extend((!tables.is_empty()).then(|| (lane, tables, shown.clone())));
        sought = job.name_of(lane).is_none().then_some(shown);
    }
    if requests.is_empty() && name.is_some() {
        return Err(Error::invalid_job(format!(
            "the job does not capture a table {}. `gauss-cdc plan` lists its tables",
            sought.as_deref().unwrap_or(table)
        )));
    }
    for (lane, tables, shown) in requests {
        let state = StateDirectory::of(lane);
        tables.iter().try_for_each(|table| Requests::of(Some(state.path())).request(table))?;
        tracing::info!(
            "{} will read {shown} again {}",
            job.name_of(lane).map_or_else(|| "the job".to_owned(), |name| format!("source {name}")),
            if state.is_locked() { "shortly" } else { "when it next runs" }
        );
    }
    Ok(())
}

/// The source's table of this name, or all of them. Fails unless they can be read again.
async fn tables_to_read(
    lane: &Lane,
    source: &DatabaseSource,
    name: Option<&TableName>,
) -> Result<Vec<TableName>> {
    let all = match name {
        Some(name) if name.database != source.endpoint.database || !source.tables.matches(name)? => {
            Vec::new()
        }
        Some(_) => database::table_names(source).await?,
        None => {
            let tables =
                database::find_tables(&mut Connection::open(&source.endpoint).await?, source).await?;
            tables.iter().map(|table| table.name().clone()).collect()
        }
    };
    let tables = Vec::from_iter(all.iter().filter(|table| name.is_none_or(|name| name == *table)).cloned());
    if tables.is_empty() {
        return Ok(tables);
    }
    for sink in &lane.sinks {
        if !sink.kind.carries_truncate() {
            return Err(Error::invalid_job(format!(
                "sink {} cannot mark the truncate that comes before {} is read again. That takes a format \
                 such as rows, ogg_json or canal_json, or for Jdbc no `query`. {START_OVER}",
                sink.id,
                name.map_or_else(|| "every table".to_owned(), TableName::to_string),
            )));
        } else if let Some(mut shards) = Shards::of_sink(lane, sink) {
            shards.note(&all);
            let outcome = shards.allow_truncates(&tables, true).await;
            outcome.map_err(|error| error.context(format_args!("sink {}", sink.id)))?;
        }
    }
    let state = StateDirectory::of(lane);
    if state.ledger(lane.id())?.sinks.is_empty() {
        return Err(Error::invalid_job(format!(
            "{} holds no checkpoint. Give the --state that the job runs with",
            state.describe()
        )));
    }
    Ok(tables)
}

/// Removes the slot and the publication of each of the job's sources, the checkpoints in its sinks and its
/// state. Delivered data stays. The next run reads a database from the start. It reads Kafka from where
/// `start_mode` says: by default the consumer group's offsets, which stay. `start_mode = earliest` starts over.
///
/// # Errors
///
/// Fails, and removes nothing, if the job is running or the state directory is another job's. If one of
/// several sources cannot be reached, the others are still removed.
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
        self.check_lanes()?;
        let Self { job, mut sinks, mut store, .. } = self;
        let mut locked = Vec::new();
        for lane in &job.lanes {
            let state = StateDirectory::of(lane);
            let lock = if store.is_none() && state.exists() { Some(state.lock().await?) } else { None };
            locked.push((lane, state, lock));
        }
        let mut first = Ok(());
        for (lane, state, lock) in locked {
            let dropped = drop_lane(lane, &state, lock, std::mem::take(&mut sinks), store.take()).await;
            match dropped.map_err(|error| job.blame(lane, error)) {
                Err(error) if first.is_err() => tracing::error!("{error}"),
                dropped => first = first.and(dropped),
            }
        }
        first
    }
}

async fn drop_lane(
    lane: &Lane,
    state: &StateDirectory,
    lock: Option<Lock>,
    sinks: Vec<NamedSink>,
    mut store: Option<Box<dyn CheckpointStore>>,
) -> Result<()> {
    let stored = match &mut store {
        Some(store) => store.load().await?.map(|stored| Ledger::open(&stored, lane.id(), CUSTOM_STORE)),
        None => Some(state.ledger(lane.id())),
    };
    let used_store = store.filter(|_| stored.is_some());
    // Dropping is the way out of a damaged checkpoint.
    let ledger = match stored.transpose() {
        Err(error) if error.kind() == ErrorKind::InvalidJob => return Err(error),
        ledger => ledger.ok().flatten(),
    };
    let mut sinks = if sinks.is_empty() { sinks::of_lane(lane) } else { sinks };
    ledger.iter().for_each(|ledger| ledger.match_sinks(&mut sinks));
    if let Some(source) = lane.database() {
        let progress = ledger.and_then(|ledger| ledger.progress(ledger.sinks.keys()).ok());
        database::remove(source, &progress.unwrap_or_default()).await?;
    }
    for mut named in sinks {
        let context = named.context(lane, &[], false)?;
        named
            .sink
            .forget(&context)
            .await
            .map_err(|error| error.context(format_args!("sink {}", named.id)))?;
    }
    if let Some(mut store) = used_store {
        store.store(&Ledger::new(lane.id()).seal()?).await?;
    }
    if lock.is_some() {
        state.remove()?;
        tracing::info!("removed {}", state.describe());
    }
    #[cfg(feature = "kafka")]
    if let crate::job::SourceSpec::Kafka(source) = &lane.source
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

fn databases_of<'a>(job: &'a Job, command: &str) -> Result<Vec<(&'a Lane, &'a DatabaseSource)>> {
    let sources = Vec::from_iter(job.lanes.iter().filter_map(|lane| Some((lane, lane.database()?))));
    match sources.is_empty() {
        true => Err(Error::invalid_job(format!("{command} is for jobs that read a database"))),
        false => Ok(sources),
    }
}
