//! What the commands other than `run` ask of the server.

use std::sync::Arc;
use std::time::Duration;

use super::survey::Survey;
use super::{capture, continuity, generated, preflight, read_only, slot, standbys};
use crate::coordinator::Progress;
use crate::decode::{Identity, Plugin};
use crate::job::{DatabaseSource, StartupMode};
use crate::model::{Error, Lsn, Result, Table, TableName};
use crate::server::catalog::{self, OpenWrites, TypeCatalog};
use crate::server::{Connection, Publication, Replication, Slot, has_plugin};
use crate::source::Finding;

/// A write transaction that lasts this long will probably hold up a new slot for long.
const LONG_TRANSACTION: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Inspection {
    pub findings: Vec<Finding>,
    pub tables: Vec<Arc<Table>>,
    pub partly_logged: Vec<PartlyLogged>,
}

/// A streamed table of whose old rows the server logs only some columns.
pub struct PartlyLogged {
    pub table: Arc<Table>,
    pub logged: Vec<String>,
    /// The sentence that has it log all.
    pub fix: String,
}

/// Finds all that would keep the source from running, given its checkpoints. Changes nothing.
pub async fn inspect(source: &DatabaseSource, sinks: &[Progress]) -> Inspection {
    let mut inspection = Inspection::default();
    if let Err(error) = inspection.run(source, sinks).await {
        inspection.findings.push(Finding::error(error));
    }
    inspection
}

impl Inspection {
    async fn run(&mut self, source: &DatabaseSource, sinks: &[Progress]) -> Result<()> {
        let connection = &mut Connection::open(&source.endpoint).await?;
        let mut survey = Survey::take(connection, &mut TypeCatalog::default(), source).await?;
        self.findings = preflight::inspect_start(
            source,
            connection,
            &mut survey,
            preflight::known_tables(sinks).as_ref(),
        );
        let fitting = survey.tables.iter().filter(|table| !table.transformed.misfits);
        self.tables = fitting.map(|table| Arc::clone(&table.table)).collect();
        self.findings.extend(standbys::inspect(source, connection).await?);
        if source.startup == StartupMode::SnapshotOnly {
            return Ok(());
        }

        self.partly_logged.extend(survey.tables.iter().filter_map(|table| {
            let store = table.stores().iter().find(|store| store.identity != Identity::Full)?;
            let fix = generated::way_to_full_identity(store, source.plugin == Plugin::Pgoutput);
            Some(PartlyLogged {
                table: Arc::clone(&table.table),
                logged: table.identity_columns.clone()?,
                fix,
            })
        }));
        let (name, plugin) = (&source.slot, source.plugin.name());
        let is_active = survey.slot.as_ref().is_some_and(|slot| slot.active);
        // A running job has what it needs.
        let shortage = |text| if is_active { Finding::warning(text) } else { Finding::error(text) };
        let needs_spare = !is_active && needs_temporary_slot(source, connection, &survey, sinks);
        if needs_spare && survey.settings.free_slots <= 0 {
            self.findings.push(shortage(
                "the server has no free replication slot, and the job needs a temporary one for its snapshot. Drop \
                 an unused one with pg_drop_replication_slot(), or raise max_replication_slots and restart the server",
            ));
        }
        if needs_spare && survey.settings.free_senders == 1 {
            self.findings.push(shortage(
                "the server has one free WAL sender, and the job needs a second for its snapshot. \
                 Raise max_wal_senders and restart the server",
            ));
        }
        if !connection.dialect().has_timelines() && survey.settings.free_senders == 1 {
            self.findings.push(shortage(
                "the server has one free WAL sender, and the job needs a second to check the server's history. \
                 Raise max_wal_senders and restart the server",
            ));
        }
        if survey.settings.free_senders <= 0 {
            self.findings.push(shortage(
                "the server has no free WAL sender. Raise max_wal_senders and restart the server",
            ));
        } else if !survey.settings.lacks_rds_role
            && let Err(error) = Replication::open(connection, false).await
        {
            self.findings.push(Finding::error(error));
        }
        if has_plugin(connection, plugin).await? == Some(false) {
            self.findings.push(Finding::error(format!(
                "the server cannot load {plugin}. {}",
                slot::plugin_advice(plugin)
            )));
        }
        // A running job moves its slot and its checkpoint between our two looks.
        if !is_active {
            let lost = sinks.iter().find_map(|sink| sink.refusal.as_deref()).map(continuity::refusal);
            let refusal = lost.or_else(|| continuity::check_slot(sinks, name, survey.slot.as_ref()).err());
            self.findings.extend(refusal.map(Finding::error));
        } else if !source.standby {
            self.findings.push(Finding::warning(format!(
                "slot {name} is in use. Stop the job that reads it before you start this one"
            )));
        }
        if survey.slot.is_none() {
            let mut writes = OpenWrites::now(connection).await?;
            if !writes.end_within(connection, LONG_TRANSACTION).await? {
                self.findings.push(Finding::warning(format!(
                    "creating the slot will wait for long write transactions ({}). \
                     Let them end, or end them with pg_terminate_backend()",
                    writes.describe(),
                )));
            }
        }
        Ok(())
    }
}

/// Only a new slot exports a snapshot, so a first snapshot that finds the job's slot made takes another.
/// On a standby, every read does.
fn needs_temporary_slot(
    source: &DatabaseSource,
    connection: &Connection,
    survey: &Survey,
    sinks: &[Progress],
) -> bool {
    let is_unread = |name| match sinks.iter().find_map(|sink| sink.table(name)) {
        Some(_) => !sinks.iter().all(|sink| sink.has_read(name)),
        None => source.startup.reads_tables(),
    };
    connection.dialect().has_exporting_slots()
        && survey.slot.is_some()
        && (connection.is_standby() || sinks.iter().all(|sink| !sink.has_streamed))
        && survey.tables.iter().any(|table| is_unread(table.name()))
}

/// The slot as the server sees it.
pub struct SlotStatus {
    pub slot: Option<Slot>,
    pub wal_end: Lsn,
}

pub async fn slot_status(source: &DatabaseSource) -> Result<SlotStatus> {
    let connection = &mut Connection::open(&source.endpoint).await?;
    let slot = Slot::find(connection, &source.slot).await?;
    Ok(SlotStatus { slot, wal_end: catalog::flushed_wal_position(connection).await? })
}

/// The names of the tables that the source captures now.
pub async fn table_names(source: &DatabaseSource) -> Result<Vec<TableName>> {
    let connection = &mut Connection::open(&source.endpoint).await?;
    let selected = capture::select(source, &catalog::list_tables(connection).await?)?;
    Ok(selected.iter().map(|table| table.name.clone()).collect())
}

/// Drops the slot, and the publication if it is named after the slot or the job created it.
pub async fn remove(source: &DatabaseSource, sinks: &[Progress]) -> Result<()> {
    let name = &source.slot;
    if source.startup == StartupMode::SnapshotOnly {
        return Ok(());
    }
    let connection = &mut Connection::open(&source.endpoint).await?;
    read_only::check_drop(connection, name)?;
    // The slot is idle during a snapshot, but the instance that takes the snapshot has reserved it.
    if !slot::reserve_soon(connection, name).await? {
        return Err(Error::fatal(format!("a job is running with slot {name}. Stop it first")));
    }
    if Slot::find(connection, name).await?.is_some_and(|slot| slot.database != source.endpoint.database) {
        return Err(Error::invalid_job(format!(
            "slot {name} belongs to another database. Correct the URL or slot.name"
        )));
    }
    slot::remove(connection, name).await?;

    let created = sinks.iter().filter_map(|sink| sink.owner.as_ref()?.publication.as_ref());
    let by_default = source.publication.as_ref().is_none_or(|given| given == name).then_some(name);
    for publication in created.chain(by_default) {
        if Publication::find(connection, publication).await?.is_some() {
            match Publication::remove(connection, publication).await {
                Ok(()) => tracing::info!("dropped publication {publication}"),
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => {
                    tracing::warn!("publication {publication} stays until its owner drops it: {error}")
                }
            }
        }
    }
    Ok(())
}
