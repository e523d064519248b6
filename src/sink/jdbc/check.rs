//! The sink's part of `gauss-cdc check`: what would stop `open` or the first write. Changes nothing.

use std::sync::Arc;

use super::catalog::{TargetName, TargetTable};
use super::checkpoint::{self, CheckpointRow};
use super::dialect::Dialect;
use super::evolution::Evolution;
use super::form::join;
use super::link::Link;
use super::mapping::{self, target_name};
use super::records::{Records, shard_of};
use super::shard::agreement;
use super::tables::{
    definition_if_allowed, forbids_replay, has_own_column, marking, refuse_sibling_source, require_empty,
    without_foreign_keys,
};
use super::target::Target;
use super::{marks, misfits, query, shard, triggers};
use crate::job::{DataSaveMode, JdbcSink, SchemaSaveMode};
use crate::model::{Error, Result, Table};
use crate::sink::SinkContext;

/// The error has one line for each problem.
pub async fn check(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<()> {
    let mut link = Link::open(options).await?;
    let mut checkpoint = CheckpointRow::new(options, link.target(), context.id())?;
    let mut problems = Vec::from_iter(marks::check(options, link.target()).await.err());
    let has_row = checkpoint.load(link.target()).await.map_err(|error| problems.push(error));
    let first_run = context.is_first_run() && has_row.is_ok() && checkpoint.stored().is_none();
    let needs_checkpoint = has_row == Ok(true) || checkpoint::is_required(options);
    let (name, mut records) = (Records::name(&checkpoint), Records::default());
    // Whatever keeps them from being read is told below, if the job needs them.
    if options.query.is_none() && link.target().describe(&name).await.is_ok_and(|table| table.is_some()) {
        records = Records::read(options, link.target(), &name, context.id()).await.unwrap_or_default();
    }
    let beside = &context.beside;
    let mut probe = Probe { options, link, records, beside, first_run, needs_checkpoint, found: Vec::new() };
    for table in context.tables() {
        problems.extend(probe.source(table, context.tables()).await.err());
    }
    // Only now is it known whether the session is a replica.
    for table in &probe.found {
        problems.extend(triggers::report(options, &probe.link, table).err());
    }
    if options.needs_records() && options.query.is_none() {
        let problem = probe.own_table(&name).await.err();
        problems.extend(problem.map(|error| error.context(format_args!("cannot keep records in {name}"))));
    }
    if probe.needs_checkpoint && has_row.is_ok() {
        let name = checkpoint.table();
        let problem = probe.own_table(name).await.err();
        problems
            .extend(problem.map(|error| error.context(format_args!("cannot keep a checkpoint in {name}"))));
    }
    let lines: Vec<_> = problems.iter().map(Error::to_string).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::invalid_job(lines.join("\n"))) }
}

struct Probe<'a> {
    options: &'a JdbcSink,
    link: Link,
    records: Records,
    /// See [`SinkContext::beside`].
    beside: &'a [Arc<Table>],
    first_run: bool,
    needs_checkpoint: bool,
    found: Vec<TargetTable>,
}

impl Probe<'_> {
    async fn source(&mut self, table: &Arc<Table>, all: &[Arc<Table>]) -> Result<()> {
        if let Some(sql) = &self.options.query {
            return query::prepare(self.link.target(), sql, table).map(drop);
        }
        let key = mapping::key(self.options, table)?;
        let name = target_name(self.options, self.link.target(), table, all)?;
        self.needs_checkpoint |= key.is_empty();
        let outcome = self.destination(&name, table, &key, all).await;
        outcome.map_err(|error| error.context(format_args!("cannot write {} to {name}", table.source_name())))
    }

    async fn destination(
        &mut self,
        name: &TargetName,
        table: &Table,
        key: &[usize],
        all: &[Arc<Table>],
    ) -> Result<()> {
        let options = self.options;
        refuse_sibling_source(options, name).await?;
        let target = self.link.target();
        let is_shard = |it: &&Table| target_name(options, target, it, &[]).is_ok_and(|it| it == *name);
        let [own, beside] =
            [all, self.beside].map(|it| Vec::from_iter(it.iter().map(|it| &**it).filter(is_shard)));
        let shards = own.iter().map(|table| shard_of(options, table.source_name())).collect();
        self.records.refuse_namesakes(options, name, &shards)?;
        let has_rivals = self.records.rivals(options, name, &shards).next().is_some();
        let (is_shared, first_run) =
            (has_rivals || shards.len() + beside.len() > 1, self.first_run && !has_rivals);
        self.needs_checkpoint |= is_shared;
        let existing = match target.describe(name).await? {
            Some(existing) if !(first_run && options.schema_save_mode == SchemaSaveMode::Recreate) => {
                existing
            }
            existing => {
                definition_if_allowed(options, target, name, table, key)?;
                check_new_shard(options, &**target.dialect(), table, &own, &beside)?;
                if existing.as_ref().is_some_and(|existing| existing.is_referenced) {
                    return Err(Error::invalid_job(
                        "a foreign key leads to it, so RECREATE_SCHEMA cannot drop it. Drop that key, or choose another mode",
                    ));
                }
                if existing.is_some() {
                    target.check_alter(name).await?;
                }
                return target.check_create(name).await;
            }
        };
        let existing = without_foreign_keys(&mut self.link, existing).await?;
        triggers::silence_twins(options, &mut self.link, table, &existing).await?;
        self.found.push(existing.clone());
        self.needs_checkpoint |= forbids_replay(options, table, key, &existing);
        let target = self.link.target();
        may_write(target, &existing).await?;
        misfits::refuse(options, &**target.dialect(), table, key, &existing)?;
        if is_shared {
            let has_created =
                self.records.is_created(name) && options.schema_save_mode != SchemaSaveMode::Ignore;
            agreement::with_table(options, &**target.dialect(), table, &existing, has_created)?;
        }
        if first_run && options.data_save_mode == DataSaveMode::RequireEmpty {
            require_empty(target, &existing).await?;
        }
        if is_shared && (!shard::has_column(&existing) || has_own_column(table)) {
            marking(options, target, name, table, None)?;
            target.check_alter(name).await?;
        }
        let evolution =
            Evolution { options, table, previous: None, at_open: None, is_announced: false, is_older: false };
        if evolution.plan(&**target.dialect(), &existing)?.is_some() || options.alters_tables() {
            target.check_alter(name).await?;
        }
        if first_run {
            if !is_shared && !shard::has_column(&existing) {
                check_own_columns(options, table, &existing)?;
            }
            self.check_foreign_keys(&existing, all).await?;
        }
        Ok(())
    }

    /// A snapshot arrives table by table, in no order.
    async fn check_foreign_keys(&mut self, table: &TargetTable, all: &[Arc<Table>]) -> Result<()> {
        let (options, target) = (self.options, self.link.target());
        let empties = options.data_save_mode == DataSaveMode::Drop;
        for parent in table.parents.iter().filter(|parent| table.is_linked && **parent != table.name) {
            let is_written =
                all.iter().any(|it| target_name(options, target, it, &[]).is_ok_and(|it| it == *parent));
            let Some(found) = target.describe(parent).await?.filter(|_| is_written) else { continue };
            if empties || !target.has_rows(&found).await? {
                return Err(Error::invalid_job(format!(
                    "its foreign key to {parent} is in force for the sink, and its rows may come before that table's. \
                     Drop the key until the job has caught up, or as an administrator run ALTER ROLE … SET \
                     session_replication_role = replica for the sink's user"
                )));
            }
        }
        Ok(())
    }

    async fn own_table(&mut self, name: &TargetName) -> Result<()> {
        let target = self.link.target();
        match target.describe(name).await? {
            Some(existing) => may_write(target, &existing).await,
            None => target.check_create(name).await,
        }
    }
}

/// A source's own shards come to a new table in their order, and those of different sources in any.
fn check_new_shard(
    options: &JdbcSink,
    dialect: &dyn Dialect,
    table: &Table,
    own: &[&Table],
    beside: &[&Table],
) -> Result<()> {
    let place = own.iter().position(|it| it.source_name() == table.source_name()).unwrap_or(0);
    agreement::with_shards(options, dialect, table, &own[..place])?;
    agreement::with_shards(options, dialect, table, beside)?;
    beside
        .iter()
        .take(1)
        .try_for_each(|other| agreement::with_shards(options, dialect, other, &own[..=place]))
}

/// Every insert would fail on a column that must have a value and gets none, unless a trigger gives it one.
fn check_own_columns(options: &JdbcSink, table: &Table, target: &TargetTable) -> Result<()> {
    let places = mapping::places(options, table, target);
    let unfed = target.columns.iter().enumerate().filter(|(place, _)| !places.contains(&Some(*place)));
    let names = join(
        unfed.filter(|(_, it)| it.is_required && !it.fills_itself() && it.labels.is_empty()),
        ", ",
        |(_, it)| it.name.clone(),
    );
    if names.is_empty() || !target.triggers.is_empty() {
        return Ok(());
    }
    Err(Error::invalid_job(format!(
        "the source has no values for its NOT NULL column {names}. Give that a default, or let it be NULL"
    )))
}

/// `EXPLAIN` needs the rights that its statement does, and runs nothing.
pub async fn may_write(target: &mut dyn Target, table: &TargetTable) -> Result<()> {
    let name = target.dialect().table(&table.name);
    let mut statements = vec![format!("DELETE FROM {name}")];
    // MariaDB refuses even to explain an insert that leaves out a column without a default.
    let bare = table.columns.iter().filter(|column| !column.fills_itself());
    let columns: Vec<_> = bare.map(|column| target.dialect().identifier(&column.name)).collect();
    if let Some(column) = columns.first() {
        statements.push(format!("UPDATE {name} SET {column} = {column}"));
        statements.push(format!("INSERT INTO {name} ({0}) SELECT {0} FROM {name}", columns.join(", ")));
    }
    for statement in statements {
        let explained = target.execute(&format!("EXPLAIN {statement} WHERE 1 = 0")).await;
        explained
            .map_err(|error| error.advise("Grant the sink's user SELECT, INSERT, UPDATE and DELETE on it"))?;
    }
    Ok(())
}
