//! Finds out that a table has several [shards](crate::sink::jdbc::shard), and keeps it fit for them all.
//!
//! Sinks learn of each other from their records, which they read and write under one lock. The one that comes
//! second adds the column. That waits for the first one's transaction, and each later one looks for the column
//! before it commits. So no row is committed without its shard once a second shard may write.
//!
//! DDL rests on a look at the table, so the table is [reserved](Link::reserve) from that look on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Tables;
use crate::job::{DataSaveMode, JdbcSink, SchemaSaveMode};
use crate::model::{Error, Result, Spelling, Table, TableName};
use crate::sink::jdbc::catalog::{TargetName, TargetTable};
use crate::sink::jdbc::evolution::Evolution;
use crate::sink::jdbc::fit::{Step, is_never_null};
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::mapping;
use crate::sink::jdbc::records::{Record, Shards, shard_of};
use crate::sink::jdbc::shard::agreement::Room;
use crate::sink::jdbc::shard::{self, COLUMN, UNKNOWN};
use crate::sink::jdbc::target::Target;

impl Tables {
    pub fn label(&self, table: &Table) -> String {
        shard::label(&self.options.source_id, table.source_name())
    }

    pub fn has_merged(&self) -> bool {
        self.targets.values().any(|known| known.is_merged)
    }

    pub(super) fn is_merged(&self, name: &TargetName) -> bool {
        self.targets.get(name).is_some_and(|known| known.is_merged)
    }

    /// Whether this sink writes the shard with this label.
    pub fn writes(&self, name: &TargetName, label: &str) -> bool {
        self.sources_of(name).any(|(source, _)| shard::label(&self.options.source_id, source) == label)
    }

    /// The job's tables that go to this target, with their ids; perhaps more than once.
    fn sources_of(&self, name: &TargetName) -> impl Iterator<Item = (&TableName, &Option<u32>)> {
        let seen = self.targets.get(name).into_iter().flat_map(|known| &known.sources);
        seen.chain(self.known_targets.get(name).into_iter().flatten())
    }

    /// Whether another of the job's tables goes to this target, and not just this one under another name.
    pub(super) fn has_other_source(&self, name: &TargetName, table: &Table) -> bool {
        let is_other = |(source, id): (&TableName, &Option<u32>)| {
            source != table.source_name() && (id.is_none() || *id != table.id())
        };
        self.sources_of(name).any(is_other)
    }

    pub(super) fn own_shards(&self, name: &TargetName, table: &Table) -> Shards {
        let sources = self.sources_of(name).map(|(source, _)| source).chain([table.source_name()]);
        sources.map(|source| shard_of(&self.options, source)).collect()
    }

    pub(super) fn has_rivals(&self, name: &TargetName, table: &Table) -> bool {
        self.records.rivals(&self.options, name, &self.own_shards(name, table)).next().is_some()
    }

    /// Makes the target a merged table if this is not its only shard. `before` is its record as it was found.
    pub(super) async fn admit_shard(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
        before: Option<Record>,
    ) -> Result<()> {
        let own = self.own_shards(name, table);
        self.records.refuse_namesakes(&self.options, name, &own)?;
        let is_shared = self.has_other_source(name, table) || self.has_rivals(name, table);
        if is_shared && !self.is_merged(name) {
            let owner = self.owner_of_rows(name, &own, before);
            let sql = marking(&self.options, link.target(), name, table, owner.as_deref())?;
            tracing::info!("{name} has several shards, so its rows get the column {COLUMN}");
            let is_in_use = self.is_in_use(name);
            if is_in_use {
                link.roll_back().await?;
            }
            let altered = link.alter(&link.dialect().table(name), &sql).await;
            altered.map_err(|error| error.context(format_args!("running `{sql}`")))?;
            if is_in_use {
                return Err(became_merged(name));
            }
            self.note_merged(link, name).await?;
        }
        let (is_merged, shard) = (self.is_merged(name), shard_of(&self.options, table.source_name()));
        self.forbid_replay |= is_merged;
        self.records.update(name, |record| {
            record.shards.retain(|_, _| is_merged);
            record.shards.extend([shard]);
        });
        Ok(())
    }

    /// The label for the rows that a table has when it becomes a merged one; `None` if no job wrote them.
    fn owner_of_rows(&self, name: &TargetName, own: &Shards, before: Option<Record>) -> Option<String> {
        let recorded = self.records.get(name).shards;
        let rivals = Vec::from_iter(self.records.rivals(&self.options, name, own).map(|(_, it)| &it.shards));
        // Records of older releases name no shards, and some jobs keep no record.
        let is_unrecorded = before.is_some_and(|before| {
            !self.is_first_run && recorded.is_empty() && (!before.token.is_empty() || !self.records.were_kept)
        });
        let mut owners = BTreeMap::from_iter(rivals.into_iter().chain([&recorded]).flatten());
        owners.extend(own.iter().filter(|_| is_unrecorded));
        let has_older_writer = self.records.others(name).any(|(_, record)| record.shards.is_empty());
        match owners.len() {
            0 | 1 if !has_older_writer => owners.into_keys().next().cloned(),
            _ => Some(UNKNOWN.to_owned()),
        }
    }

    /// Whether changes in hand, or in the open transaction, may be for the table as it was.
    fn is_in_use(&self, name: &TargetName) -> bool {
        self.written.contains(name) || self.mappings.values().any(|mapping| mapping.target.name == *name)
    }

    async fn note_merged(&mut self, link: &mut Link, name: &TargetName) -> Result<()> {
        self.targets.entry(name.clone()).and_modify(|known| known.is_merged = true);
        self.forbid_replay = true;
        self.look_again(link, name).await.map(drop)
    }

    /// Prepares the target for a table or a shape that may be new, and sees whether another sink has merged into
    /// it meanwhile. That spares sources which start together a retry, and keeps one shard's DDL off the others.
    pub async fn meet(&mut self, link: &mut Link, table: &Table) -> Result<()> {
        self.prepare(link, table).await?;
        self.meet_if_known(link, table).await
    }

    /// The same for a table that has been renamed, whose target is not to be created again.
    pub async fn meet_if_known(&mut self, link: &mut Link, table: &Table) -> Result<()> {
        let known = self.targets.get(&self.target_of(link, table)?);
        let Some(target) = known.map(|known| Arc::clone(&known.table)) else { return Ok(()) };
        if shard::has_column(&target) || !(self.options.alters_tables() || self.options.has_siblings()) {
            return Ok(());
        }
        let name = &target.name;
        let Some(now) = link.target().stamps(&[name]).await?.pop().flatten().filter(|now| now.has_shards)
        else {
            return Ok(());
        };
        if self.is_in_use(name) || link.dialect().syntax().has_table_ids && now.stamp != target.stamp {
            return Err(became_merged(name));
        }
        self.note_merged(link, name).await
    }

    /// Whether the target has rows that are, or may be, from these shards.
    pub(super) async fn has_rows_of(
        link: &mut Link,
        target: &TargetTable,
        labels: &[String],
    ) -> Result<bool> {
        let server = link.outside_if_ddl_commits().await?;
        let (table, labels) = (server.dialect().own_rows(target), labels.join("', '"));
        let sql = format!("SELECT 1 FROM {table} WHERE {COLUMN} IN ('{labels}') LIMIT 1");
        Ok(!server.query(&sql).await?.is_empty())
    }

    /// What the save modes do on a first run that finds other shards at work: they act on this one's rows.
    pub(super) async fn start_beside_others(
        &mut self,
        link: &mut Link,
        target: &TargetTable,
        table: &Table,
    ) -> Result<()> {
        let (JdbcSink { schema_save_mode, data_save_mode, .. }, label) = (&*self.options, self.label(table));
        if *schema_save_mode == SchemaSaveMode::Recreate || *data_save_mode == DataSaveMode::Drop {
            let sql =
                format!("DELETE FROM {} WHERE {}", link.dialect().own_rows(target), shard::owned_by(&label));
            link.write_beside_ddl(&sql).await?;
        } else if *data_save_mode == DataSaveMode::RequireEmpty
            && Self::has_rows_of(link, target, std::slice::from_ref(&label)).await?
        {
            return Err(Error::invalid_job(format!(
                "{} holds rows of shard {label}, and data_save_mode is ERROR_WHEN_DATA_EXISTS. Delete them, or \
                 choose another mode",
                target.name
            )));
        }
        Ok(())
    }

    /// Makes a merged table take a shape of one shard, in ways that cost the others nothing. `previous` is the
    /// shape that the shard's rows were written in, if it has changed.
    pub(super) async fn widen(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        evolution: &Evolution<'_>,
        previous: Option<&Table>,
    ) -> Result<Arc<TargetTable>> {
        if let (target, None) = self.plan_widening(link, name, evolution, previous).await? {
            return Ok(target);
        }
        // A plan from before another shard's DDL could narrow what that has widened.
        let (table, was_idle) = (link.dialect().table(name), !link.in_transaction());
        link.reserve(&table).await?;
        let (mut target, sql) = self.plan_widening(link, name, evolution, previous).await?;
        if let Some(sql) = sql {
            tracing::info!("following table {}: {sql}", evolution.table.source_name());
            link.alter(&table, &sql).await.map_err(|error| error.context(format_args!("running `{sql}`")))?;
            target = self.look_again(link, name).await?;
        }
        if was_idle {
            link.commit().await?;
        }
        Ok(target)
    }

    /// The table as it is now, and the DDL that it needs.
    async fn plan_widening(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        evolution: &Evolution<'_>,
        previous: Option<&Table>,
    ) -> Result<(Arc<TargetTable>, Option<String>)> {
        self.check_unreplaced(link, &[name]).await?;
        let target = self.look_again(link, name).await?;
        let (options, table, dialect) = (evolution.options, evolution.table, link.dialect());
        let (key, places) = (mapping::key(options, table)?, evolution.places(&target));
        let ignores_schema = options.schema_save_mode == SchemaSaveMode::Ignore;
        let is_ours = !ignores_schema && self.records.is_created(name);
        let may_loosen = is_ours || options.alters_tables();
        let (mut steps, mut refused) = (Vec::new(), Vec::new());
        for (index, (column, place)) in table.columns().iter().zip(&places).enumerate() {
            let wanted = dialect.declare(table, Some(&key), index);
            let Some(written) = place.map(|place| &target.columns[place]) else {
                if key.contains(&index) {
                    return Err(Error::fatal(format!(
                        "{name} lacks key column {} of its shard {}. If that column was renamed, rename it in \
                         every shard and then in {name}, and run the job again",
                        column.name,
                        table.source_name(),
                    )));
                }
                let step = Step::Add(options.case.apply(&column.name), wanted, None);
                if ignores_schema { &mut refused } else { &mut steps }.push(step);
                continue;
            };
            let is_bound = key.contains(&index) || target.is_in_primary_key(&written.name);
            let mut written = written.clone();
            if may_loosen && written.is_required && !is_bound && !is_never_null(&*dialect, column) {
                steps.push(Step::Loosen(written.clone()));
                written.is_required = false;
            }
            let old = previous.and_then(|old| old.columns().iter().find(|old| old.is_same(column)));
            let has_changed = old.is_some_and(|old| old.ty != column.ty);
            let room = Room::of(&written.ty, &column.ty, &wanted.ty);
            // Another shard gave the column its type, which would take '007' for 7.
            let is_misread =
                is_ours && column.ty.spelling == Spelling::Text && written.ty.spelling != Spelling::Text;
            match room {
                Room::Enough => {}
                _ if ignores_schema || written.is_generated => {}
                Room::IfWidened if options.alters_tables() && has_changed || is_ours && !has_changed => {
                    steps.push(Step::Retype(written, wanted))
                }
                _ if has_changed || is_misread => refused.push(Step::Retype(written, wanted)),
                _ => {}
            }
        }
        let unfed = target.columns.iter().enumerate().filter(|(place, _)| !places.contains(&Some(*place)));
        for (_, column) in unfed.filter(|(_, it)| may_loosen && it.is_required && !it.is_computed) {
            if column.name != COLUMN && !target.is_in_primary_key(&column.name) {
                steps.push(Step::Loosen(column.clone()));
            }
        }
        let script = |steps: &[Step]| -> Result<_> {
            let statements = steps.iter().map(|step| step.sql(&*dialect, &target, false));
            Ok(statements.collect::<Result<Vec<_>>>()?.join("; "))
        };
        if !refused.is_empty() {
            return Err(Error::fatal(format!(
                "shard {} does not fit {name}. Make sure that the other shards' values would fit too. Run this \
                 on the target, then run the job again: {};",
                table.source_name(),
                script(&refused)?
            )));
        }
        let sql = Some(script(&steps)?).filter(|_| !steps.is_empty());
        Ok((target, sql))
    }

    /// Gives the rows of a shard its new name. Those of an earlier table of that name go.
    pub(super) async fn relabel(
        &self,
        link: &mut Link,
        name: &TargetName,
        old: &Table,
        new: &Table,
    ) -> Result<()> {
        let Some(known) = self.targets.get(name).filter(|known| known.is_merged) else { return Ok(()) };
        let [old, new] = [old, new].map(|table| shard::owned_by(&self.label(table)));
        let table = link.dialect().own_rows(&known.table);
        let sql = format!("DELETE FROM {table} WHERE {new}; UPDATE {table} SET {new} WHERE {old}");
        link.transaction().await?.execute(&sql).await?;
        link.note_written(&link.dialect().table(name));
        Ok(())
    }
}

/// The DDL that makes a table a merged one, if the sink may run it.
pub fn marking(
    options: &JdbcSink,
    server: &dyn Target,
    name: &TargetName,
    table: &Table,
    owner: Option<&str>,
) -> Result<String> {
    let sql = shard::add_column(&**server.dialect(), name, owner);
    match () {
        () if has_own_column(table) => Err(Error::invalid_job(format!(
            "{name} has several shards, which the column {COLUMN} tells apart, but {} has such a column itself. \
             Leave it out, or rename it with FieldRename",
            table.source_name()
        ))),
        () if options.schema_save_mode == SchemaSaveMode::Ignore => Err(Error::invalid_job(format!(
            "{name} has several shards and needs a column that tells their rows apart, but schema_save_mode is \
             IGNORE. Run this on the target, then run the job again: {sql};"
        ))),
        () => Ok(sql),
    }
}

/// Whether the source's table is itself a merged one, whose column is copied as any other.
pub fn has_own_column(table: &Table) -> bool {
    table.columns().iter().any(|column| column.name.eq_ignore_ascii_case(COLUMN))
}

pub fn became_merged(name: &TargetName) -> Error {
    Error::transient(format!("{name} has got another shard, so the last changes are applied again"))
}
