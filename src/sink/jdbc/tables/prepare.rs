//! Finds, creates and empties the target's tables, as the save modes say.

use std::sync::Arc;

use super::{Destination, Sources, Tables, describe, forbids_replay, has_own_column};
use crate::job::{DataSaveMode, JdbcAddress, JdbcSink, SchemaSaveMode};
use crate::model::{Error, Result, Table, TableName};
use crate::server::{Connection, Slot};
use crate::sink::jdbc::catalog::{TargetName, TargetTable};
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::fit::{Brought, is_never_null};
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::mapping::{self, key_may_repeat};
use crate::sink::jdbc::records::{Record, digest};
use crate::sink::jdbc::sqlstate::{DUPLICATE_TABLE, FOREIGN_KEY_VIOLATION, retry_if};
use crate::sink::jdbc::target::Target;
use crate::sink::jdbc::target::postgres::is_same_database;
use crate::sink::jdbc::{misfits, query, shard, triggers};

impl Tables {
    pub(super) async fn prepare(&mut self, link: &mut Link, table: &Table) -> Result<Arc<TargetTable>> {
        let name = self.target_of(link, table)?;
        let key = mapping::key(&self.options, table)?;
        if !self.targets.get(&name).is_some_and(|known| known.sources.contains_key(table.source_name())) {
            let joined = match self.is_locked {
                true => self.join(link, &name, table, &key).await,
                false => self.join_late(link, &name, table, &key).await,
            };
            joined.map_err(|error| {
                error.context(format_args!("cannot prepare {name} for {}", table.source_name()))
            })?;
        }
        let target = Arc::clone(&self.targets[&name].table);
        misfits::refuse(&self.options, &*link.dialect(), table, &key, &target)
            .map_err(|error| error.context(format_args!("cannot write {} to {name}", table.source_name())))?;
        self.forbid_replay |= forbids_replay(&self.options, table, &key, &target);
        self.has_repeating_keys |= key_may_repeat(&self.options, table, &key, &target);
        Ok(target)
    }

    /// Takes in a source table. An error ends the session, and with it the lock.
    async fn join(&mut self, link: &mut Link, name: &TargetName, table: &Table, key: &[usize]) -> Result<()> {
        let mut before = None;
        if !self.targets.contains_key(name) {
            let record = self.records.get(name);
            if record.token.is_empty() {
                refuse_sibling_source(&self.options, name).await?;
            }
            link.announce(name).await?;
            let (destination, is_created) = self.find_or_create(link, name, table, key).await?;
            triggers::silence_twins(&self.options, link, table, &destination.table).await?;
            self.targets.insert(name.clone(), destination);
            before = (!is_created).then_some(record);
        }
        self.admit_shard(link, name, table, before).await?;
        let Some(known) = self.targets.get_mut(name) else { return Ok(()) };
        known.sources.insert(table.source_name().clone(), table.id());
        if known.spares_others && self.applies_modes {
            let target = Arc::clone(&known.table);
            self.start_beside_others(link, &target, table).await?;
        }
        Ok(())
    }

    /// The same once the session is open. The next sink to take the lock must find this one's record.
    async fn join_late(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
        key: &[usize],
    ) -> Result<()> {
        link.lock_tables().await?;
        self.records.refresh(link.target(), name).await?;
        let is_unrecorded = self.records.get(name).token.is_empty();
        self.join(link, name, table, key).await?;
        self.run_custom_sql(link, table).await?;
        // A table that is created within the transaction has its record there, and no one can use it before that.
        let is_hidden =
            self.creates_in_transaction() && self.records.get(name).brought.is_created && !link.ddl_commits();
        if is_unrecorded && !is_hidden && self.records.is_stored() {
            self.records.write(link.outside().await?, std::slice::from_ref(name)).await?;
        }
        link.unlock_tables().await
    }

    /// Whether a table is created within the open transaction, where DDL can be rolled back.
    fn creates_in_transaction(&self) -> bool {
        self.options.follows_schema || self.options.copies_schema
    }

    /// Also returns whether the table was created.
    async fn find_or_create(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
        key: &[usize],
    ) -> Result<(Destination, bool)> {
        // The open transaction may have added a column.
        let existing = link.target().describe(name).await?;
        // Another sink's commit may have brought the table and its record since the records were read.
        if existing.is_some() && self.records.get(name).token.is_empty() {
            self.records.refresh(link.target(), name).await?;
        }
        let is_first = self.applies_modes && !self.earlier_targets.includes(table, name);
        let spares_others = is_first && self.has_rivals(name, table);
        let (target, is_created) =
            self.apply_save_modes(link, name, existing, table, key, is_first && !spares_others).await?;
        let is_merged = shard::has_column(&target) && !has_own_column(table);
        let Record { token, stamp, .. } = self.records.get(name);
        let is_restamped = !self.is_recovering && !token.is_empty() && stamp != target.stamp;
        let is_asked = is_restamped || key_may_repeat(&self.options, table, key, &target);
        let was_empty = match () {
            () if is_created || !is_asked => is_created,
            // Another shard may have been the first to fill a table that was made anew.
            () if is_merged => {
                let labels =
                    self.own_shards(name, table).into_keys().chain(self.records.get(name).shards.into_keys());
                !Self::has_rows_of(link, &target, &Vec::from_iter(labels.chain([shard::UNKNOWN.to_owned()])))
                    .await?
            }
            () => !link.outside_if_ddl_commits().await?.has_rows(&target).await?,
        };
        // On MySQL any DDL changes the stamp, but to read into an empty table does no harm.
        let is_new = !self.is_recovering && is_created || is_restamped && was_empty;
        self.records.update(name, |record| {
            if is_new || record.token.is_empty() {
                record.token = Record::new_token(name);
            }
            record.stamp.clone_from(&target.stamp);
            record.brought.adopt_key(&self.options, table, key, &target);
        });
        if let Some((writer, _)) =
            self.records.others(name).next().filter(|_| !is_merged && !self.has_rivals(name, table))
        {
            tracing::warn!(
                "another job (sink {writer}) writes to {name} too, where equal keys overwrite each other"
            );
        }
        let (table, sources) = (Arc::new(target), Sources::new());
        Ok((
            Destination { table, sources, is_merged, spares_others, is_new, was_empty, reported: None },
            is_created,
        ))
    }

    /// Also returns whether the table was created.
    async fn apply_save_modes(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        existing: Option<TargetTable>,
        table: &Table,
        key: &[usize],
        is_first: bool,
    ) -> Result<(TargetTable, bool)> {
        let recreates = is_first && self.options.schema_save_mode == SchemaSaveMode::Recreate;
        if existing.is_some()
            && (recreates || (is_first && matches!(self.options.data_save_mode, DataSaveMode::Drop)))
        {
            self.await_unrecorded_siblings().await?;
        }
        let existing = match existing {
            Some(existing) if !recreates => self.as_written(link, existing).await?,
            _ => {
                // The open transaction may have renamed a table of this name.
                let is_inside = self.creates_in_transaction();
                let target = creator(link, is_inside).await?;
                let definition = definition_if_allowed(&self.options, target, name, table, key)?;
                if existing.is_some() {
                    target.execute(&format!("DROP TABLE {}", target.dialect().table(name))).await?;
                }
                tracing::info!("creating {name}");
                // The record comes first, since a crash may fall between the two.
                let brought = Brought::of_new_table(&self.options, &**target.dialect(), table);
                self.records.update(name, |record| {
                    (record.brought, record.token) = (brought, Record::new_token(name))
                });
                self.records.write(target, std::slice::from_ref(name)).await?;
                let created = match self.create_with_schema(link, name, table).await {
                    Ok(false) => creator(link, is_inside).await?.create_table(name, &definition).await,
                    outcome => outcome.map(drop),
                };
                created.map_err(|error| retry_if(&DUPLICATE_TABLE, error))?;
                return Ok((describe(creator(link, is_inside).await?, name).await?, true));
            }
        };
        match self.options.data_save_mode {
            DataSaveMode::Drop if is_first => {
                link.write_outside(&existing.clearing(&link.dialect().own_rows(&existing))).await?;
            }
            DataSaveMode::RequireEmpty if is_first => require_empty(link.outside().await?, &existing).await?,
            _ => {}
        }
        Ok((existing, false))
    }

    /// The foreign keys that a cutover has added are in the way only of a change, and there may be none.
    pub(super) async fn as_written(&self, link: &mut Link, table: TargetTable) -> Result<TargetTable> {
        match self.options.copies_schema && !link.is_replica() {
            true => Ok(table),
            false => without_foreign_keys(link, table).await,
        }
    }

    /// Fails while another source of the job has run and has yet to record its tables, since its rows could be in any.
    async fn await_unrecorded_siblings(&self) -> Result<()> {
        for source in self.options.siblings().filter_map(|source| source.database()) {
            if !self.records.knows_source(&source.slot)
                && Slot::find(&mut Connection::open(&source.endpoint).await?, &source.slot).await?.is_some()
            {
                return Err(Error::transient(format!(
                    "the save mode would empty it, and it may hold rows of source {0}, which has not recorded its \
                     tables. Run the job once with --source {0}, or set data_save_mode = APPEND_DATA and \
                     schema_save_mode = CREATE_SCHEMA_WHEN_NOT_EXIST",
                    source.slot
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn run_custom_sql(&mut self, link: &mut Link, table: &Table) -> Result<()> {
        if let DataSaveMode::Custom(template) = &self.options.data_save_mode
            && self.applies_modes
            && !self.earlier_custom_sql.includes(table, &template.fill(&Table::named(table.name())))
        {
            let sql = query::fill(template, table)?;
            let name = self.target_of(link, table)?;
            self.records.update(&name, |record| record.custom_sql = Some(digest(&sql)));
            if !self.custom_sql_done.contains(&sql)
                && !self.records.has_run(&self.options, &name, &self.own_shards(&name, table), &sql)
            {
                link.write_outside(&sql).await.map_err(|error| error.context("custom_sql failed"))?;
                self.custom_sql_done.insert(sql);
            }
        }
        Ok(())
    }
}

async fn creator(link: &mut Link, is_inside: bool) -> Result<&mut dyn Target> {
    if is_inside { link.outside_if_ddl_commits().await } else { link.outside().await }
}

/// Fails if the table is one that another source of the sink reads.
pub async fn refuse_sibling_source(options: &JdbcSink, name: &TargetName) -> Result<()> {
    let JdbcAddress::Postgres(target) = &options.address else { return Ok(()) };
    for source in options.siblings().filter_map(|source| source.database()) {
        if source.endpoint.database == target.database
            && source.tables.matches(&TableName::new(&target.database, &name.schema, &name.table))?
            && is_same_database(&source.endpoint, target).await?
        {
            return Err(Error::invalid_job(format!(
                "the Jdbc sink would write to {name}, which source {} reads. Set schema, table or tablePrefix",
                source.slot
            )));
        }
    }
    Ok(())
}

/// The definition of a table that is to be created.
pub fn definition_if_allowed(
    options: &JdbcSink,
    target: &dyn Target,
    name: &TargetName,
    table: &Table,
    key: &[usize],
) -> Result<String> {
    misfits::refuse_namesakes(options, &**target.dialect(), table)?;
    let definition = definition(&**target.dialect(), options, table, key)?;
    match options.schema_save_mode {
        SchemaSaveMode::Create | SchemaSaveMode::Recreate => Ok(definition),
        SchemaSaveMode::Require | SchemaSaveMode::Ignore => Err(Error::invalid_job(format!(
            "it does not exist, and schema_save_mode forbids creating it. Run: CREATE TABLE {} ({definition});",
            target.dialect().table(name)
        ))),
    }
}

/// What stands between the parentheses of `CREATE TABLE`.
fn definition(dialect: &dyn Dialect, options: &JdbcSink, table: &Table, key: &[usize]) -> Result<String> {
    let (mut names, mut parts) = (Vec::new(), Vec::new());
    for (index, column) in table.columns().iter().enumerate() {
        let name = dialect.new_identifier(&options.case.apply(&column.name))?;
        let declared = dialect.declare(table, Some(key), index);
        let required = if is_never_null(dialect, column) || key.contains(&index) { " NOT NULL" } else { "" };
        parts.push(format!("{name} {}{required}", declared.sql));
        names.push(name);
    }
    if options.create_key && !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", join(key, ", ", |&column| names[column].clone())));
    }
    Ok(parts.join(", "))
}

pub async fn require_empty(target: &mut dyn Target, table: &TargetTable) -> Result<()> {
    if !target.has_rows(table).await? {
        return Ok(());
    }
    Err(Error::invalid_job(
        "it holds rows, and data_save_mode is ERROR_WHEN_DATA_EXISTS. Empty it, or choose another mode",
    ))
}

/// The table as the sink's session sees it, with its foreign keys suspended if they can be.
pub async fn without_foreign_keys(link: &mut Link, table: TargetTable) -> Result<TargetTable> {
    if table.is_linked && link.become_replica().await? {
        return Ok(TargetTable { is_linked: false, is_referenced: false, cascades: false, ..table });
    }
    refuse_cascades(&table).map(|()| table)
}

pub fn refuse_cascades(table: &TargetTable) -> Result<()> {
    if table.cascades {
        return Err(Error::invalid_job(
            "a foreign key to it has an ON DELETE action, which a change of key would set off on rows that the \
             source keeps. Drop that foreign key, or as an administrator run ALTER ROLE … SET \
             session_replication_role = replica for the sink's user, and leave fire_triggers = true out",
        ).with_sqlstate(FOREIGN_KEY_VIOLATION));
    }
    Ok(())
}
