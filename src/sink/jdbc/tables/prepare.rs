//! Finds, creates and empties the target's tables, as the save modes say.

use std::sync::Arc;

use super::{Destination, Tables, describe, forbids_replay};
use crate::job::{DataSaveMode, JdbcSink, SchemaSaveMode};
use crate::model::{Error, Result, Table, TableName};
use crate::sink::jdbc::catalog::{TargetName, TargetTable};
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::fit::{Brought, is_never_null};
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::mapping::{self, key_may_repeat};
use crate::sink::jdbc::query;
use crate::sink::jdbc::records::Record;
use crate::sink::jdbc::target::Target;

impl Tables {
    pub(super) async fn prepare(&mut self, link: &mut Link, table: &Table) -> Result<Arc<TargetTable>> {
        let name = self.target_of(link, table)?;
        let key = mapping::key(&self.options, table)?;
        let mut destination = match self.targets.remove(&name) {
            Some(known) => known,
            None => {
                let found = self.find_or_create(link, &name, table, &key).await;
                found.map_err(|error| {
                    error.context(format_args!("cannot prepare {name} for {}", table.name()))
                })?
            }
        };
        let (target, sources) = (Arc::clone(&destination.table), &mut destination.sources);
        self.forbid_replay |= forbids_replay(&self.options, table, &key, &target);
        self.has_repeating_keys |= key_may_repeat(&self.options, table, &key, &target);
        if sources.insert(table.name().clone()) && sources.len() == 2 {
            let both = join(&*sources, " and ", TableName::to_string);
            tracing::warn!("{both} both go to {name}, where equal keys overwrite each other");
        }
        self.targets.insert(name, destination);
        Ok(target)
    }

    async fn find_or_create(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
        key: &[usize],
    ) -> Result<Destination> {
        let (target, is_created) = self.apply_save_modes(link, name, table, key).await?;
        let Record { token, stamp, .. } = self.records.get(name);
        let is_restamped = !self.is_recovering && !token.is_empty() && stamp != target.stamp;
        let is_asked = is_restamped || key_may_repeat(&self.options, table, key, &target);
        let was_empty =
            is_created || is_asked && !link.outside_if_ddl_commits().await?.has_rows(&target).await?;
        // On MySQL any DDL changes the stamp, but to read into an empty table does no harm.
        let is_new = !self.is_recovering && is_created || is_restamped && was_empty;
        self.records.update(name, |record| {
            if is_new || record.token.is_empty() {
                record.token = Record::new_token(name);
            }
            record.stamp.clone_from(&target.stamp);
            record.brought.adopt_key(&self.options, table, key, &target);
        });
        if let Some(writer) = self.records.other_writer(name) {
            tracing::warn!(
                "another job (sink {writer}) writes to {name} too, where equal keys overwrite each other"
            );
        }
        let sources = self.earlier_targets.tables_in(name);
        Ok(Destination { table: Arc::new(target), sources, is_new, was_empty, reported: None })
    }

    /// Also returns whether the table was created.
    async fn apply_save_modes(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
        key: &[usize],
    ) -> Result<(TargetTable, bool)> {
        // The open transaction may have added a column.
        let existing = link.target().describe(name).await?;
        let is_first = self.applies_modes && !self.earlier_targets.includes(table, name);
        let recreates = is_first && self.options.schema_save_mode == SchemaSaveMode::Recreate;
        let existing = match existing {
            Some(existing) if !recreates => without_foreign_keys(link, existing).await?,
            _ => {
                // The open transaction may have renamed a table of this name.
                let target = match self.options.follows_schema {
                    true => link.outside_if_ddl_commits().await?,
                    false => link.outside().await?,
                };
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
                target.create_table(name, &definition).await?;
                return Ok((describe(target, name).await?, true));
            }
        };
        match self.options.data_save_mode {
            DataSaveMode::Drop if is_first => {
                let own = link.target().dialect().own_rows(&existing);
                link.outside().await?.clear(&own, existing.can_truncate).await?;
            }
            DataSaveMode::RequireEmpty if is_first => require_empty(link.outside().await?, &existing).await?,
            _ => {}
        }
        Ok((existing, false))
    }

    pub(super) async fn run_custom_sql(&mut self, link: &mut Link, table: &Table) -> Result<()> {
        if let DataSaveMode::Custom(template) = &self.options.data_save_mode
            && self.applies_modes
            && !self.earlier_custom_sql.includes(table, &template.fill(&Table::named(table.name())))
        {
            let sql = query::fill(template, table)?;
            if !self.custom_sql_done.contains(&sql) {
                link.outside()
                    .await?
                    .execute(&sql)
                    .await
                    .map_err(|error| error.context("custom_sql failed"))?;
                self.custom_sql_done.insert(sql);
            }
        }
        Ok(())
    }
}

/// The definition of a table that is to be created.
pub fn definition_if_allowed(
    options: &JdbcSink,
    target: &dyn Target,
    name: &TargetName,
    table: &Table,
    key: &[usize],
) -> Result<String> {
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
    if table.cascades {
        return Err(Error::invalid_job(
            "a foreign key to it has an ON DELETE action, which a change of key would set off on rows that the \
             source keeps. Drop that foreign key, or as an administrator run ALTER ROLE … SET \
             session_replication_role = replica for the sink's user, and leave fire_triggers = true out",
        ));
    }
    Ok(table)
}
