//! The sink's part of `gauss-cdc check`: what would stop `open` or the first write. Changes nothing.

use std::sync::Arc;

use super::catalog::{TargetName, TargetTable};
use super::checkpoint::{self, CheckpointRow};
use super::evolution::Evolution;
use super::link::Link;
use super::mapping::{self, target_name};
use super::query;
use super::tables::{definition_if_allowed, forbids_replay, require_empty, without_foreign_keys};
use super::target::Target;
use crate::job::{DataSaveMode, JdbcSink, SchemaSaveMode};
use crate::model::{Error, Result, Table};
use crate::sink::SinkContext;

/// The error has one line for each problem.
pub async fn check(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<()> {
    let mut link = Link::open(options).await?;
    let mut checkpoint = CheckpointRow::new(options, link.target(), context.id())?;
    let mut problems = Vec::new();
    let has_row = checkpoint.load(link.target()).await.map_err(|error| problems.push(error));
    let first_run = context.is_first_run() && has_row.is_ok() && checkpoint.stored().is_none();
    let needs_checkpoint = has_row == Ok(true) || checkpoint::is_required(options);
    let mut probe = Probe { options, link, first_run, needs_checkpoint };
    for table in context.tables() {
        problems.extend(probe.source(table, context.tables()).await.err());
    }
    if probe.needs_checkpoint && has_row.is_ok() {
        let name = checkpoint.table();
        let problem = probe.checkpoint(name).await.err();
        problems
            .extend(problem.map(|error| error.context(format_args!("cannot keep a checkpoint in {name}"))));
    }
    let lines: Vec<_> = problems.iter().map(Error::to_string).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::invalid_job(lines.join("\n"))) }
}

struct Probe<'a> {
    options: &'a JdbcSink,
    link: Link,
    first_run: bool,
    needs_checkpoint: bool,
}

impl Probe<'_> {
    async fn source(&mut self, table: &Arc<Table>, all: &[Arc<Table>]) -> Result<()> {
        if let Some(sql) = &self.options.query {
            return query::prepare(self.link.target(), sql, table).map(drop);
        }
        let key = mapping::key(self.options, table)?;
        let name = target_name(self.options, self.link.target(), table, all)?;
        self.needs_checkpoint |= key.is_empty();
        let outcome = self.destination(&name, table, &key).await;
        outcome.map_err(|error| error.context(format_args!("cannot write {} to {name}", table.name())))
    }

    async fn destination(&mut self, name: &TargetName, table: &Table, key: &[usize]) -> Result<()> {
        let Self { options, first_run, .. } = *self;
        let recreates = first_run && options.schema_save_mode == SchemaSaveMode::Recreate;
        let Some(existing) = self.link.target().describe(name).await?.filter(|_| !recreates) else {
            definition_if_allowed(options, self.link.target(), name, table, key)?;
            return self.link.target().check_create(name).await;
        };
        let existing = without_foreign_keys(&mut self.link, existing).await?;
        self.needs_checkpoint |= forbids_replay(options, table, key, &existing);
        let target = self.link.target();
        may_write(target, &existing).await?;
        if first_run && options.data_save_mode == DataSaveMode::RequireEmpty {
            require_empty(target, name).await?;
        }
        let evolution =
            Evolution { options, table, previous: None, at_open: None, is_announced: false, is_older: false };
        evolution.plan(&**target.dialect(), &existing).map(drop)
    }

    async fn checkpoint(&mut self, name: &TargetName) -> Result<()> {
        let target = self.link.target();
        match target.describe(name).await? {
            Some(existing) => may_write(target, &existing).await,
            None => target.check_create(name).await,
        }
    }
}

/// `EXPLAIN` needs the rights that its statement does, and runs nothing.
async fn may_write(target: &mut dyn Target, table: &TargetTable) -> Result<()> {
    let name = target.dialect().table(&table.name);
    let mut statements = vec![format!("DELETE FROM {name}")];
    if let Some(column) = table.columns.iter().find(|column| !column.is_generated && !column.is_computed) {
        let column = target.dialect().identifier(&column.name);
        statements.push(format!("UPDATE {name} SET {column} = {column}"));
        statements.push(format!("INSERT INTO {name} ({column}) SELECT {column} FROM {name}"));
    }
    for statement in statements {
        let explained = target.execute(&format!("EXPLAIN {statement} WHERE 1 = 0")).await;
        explained
            .map_err(|error| error.advise("Grant the sink's user SELECT, INSERT, UPDATE and DELETE on it"))?;
    }
    Ok(())
}
