//! Alters the target's tables as the source's change, for a job with `schema-changes.enabled`.
//!
//! Such a job commits its checkpoint with its rows, so a table never gets a shape older than its own. Where
//! DDL cannot be rolled back, the session calls these only once the change that needs it is committed to its
//! queue, and calls them again after a crash.

use std::sync::Arc;

use super::{Tables, describe, has_own_column};
use crate::fail_point;
use crate::model::literal::elements;
use crate::model::{Change, Datum, Error, Result, Table, TableName};
use crate::sink::jdbc::catalog::{TargetColumn, TargetName, TargetTable};
use crate::sink::jdbc::fit::{self, Extent, Fit, Plan, Step};
use crate::sink::jdbc::form::{Field, join};
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::mapping::{self, Mapping};
use crate::sink::jdbc::shard;
use crate::sink::jdbc::sqlstate::is_about_rows;

impl Tables {
    /// A target that others write to as well would have to fit them all.
    pub fn follows(&self, link: &mut Link, table: &Table) -> Result<bool> {
        if !self.options.alters_tables() {
            return Ok(false);
        }
        let target = self.target_of(link, table)?;
        Ok(!self.is_merged(&target)
            && !self.has_other_source(&target, table)
            && self.records.others(&target).next().is_none())
    }

    /// Fits the table's target, or the table that stages its rows, to a shape. `None` if that takes DDL and
    /// `may_alter` is false, or if the table has become stale.
    pub async fn follow(
        &mut self,
        link: &mut Link,
        table: &Arc<Table>,
        previous: Option<&Table>,
        staging: Option<&TargetName>,
        may_alter: bool,
    ) -> Result<Option<Arc<Mapping>>> {
        let target = self.prepare(link, table).await?;
        self.run_custom_sql(link, table).await?;
        let (mut written, mut brought) = (Arc::clone(&target), self.records.get(&target.name).brought);
        if let Some(staging) = staging {
            written = Arc::new(describe(link.target(), staging).await?);
            brought = brought.for_copy(&written);
        }
        let (options, dialect) = (Arc::clone(&self.options), Arc::clone(link.target().dialect()));
        let fit = Fit {
            options: &options,
            dialect: &*dialect,
            table,
            previous,
            extent: Extent::Whole,
            is_copy: staging.is_some(),
        };
        let mut plan = fit.plan(&written, &brought)?;
        if !plan.is_empty() {
            if !may_alter {
                return Ok(None);
            }
            let keeps_rows = link.ddl().await?.has_rows(&written).await?;
            if keeps_rows {
                plan = Fit { extent: Extent::InPlace, ..fit }.plan(&written, &brought)?;
            }
            match alter(link, table, &written, &mut plan, keeps_rows).await {
                Err(error) if is_about_rows(&error) => {
                    return self.give_up(link, table, error).map(|()| None);
                }
                outcome => outcome?,
            };
            written = match staging {
                Some(staging) => Arc::new(describe(link.target(), staging).await?),
                None => self.look_again(link, &target.name).await?,
            };
        }
        if staging.is_none() {
            self.records.update(&target.name, |record| record.brought = plan.brought);
        }
        let mut mapping =
            self.mapping_onto(link, table, &written, &mapping::places(&options, table, &written))?;
        // Errors name the table that the user can mend.
        mapping.target = Arc::new(TargetTable { name: target.name.clone(), ..(*written).clone() });
        Ok(Some(self.adopt(mapping)))
    }

    /// The target, without the columns that only hold values of dropped ones. `replaced` is the shape of its rows.
    pub async fn begin_reload(
        &mut self,
        link: &mut Link,
        table: &Table,
        replaced: Option<&Table>,
    ) -> Result<TargetTable> {
        let mut target = (*self.prepare(link, table).await?).clone();
        let mut brought = self.records.get(&target.name).brought;
        replaced
            .inspect(|replaced| brought.note(&self.options, &**link.target().dialect(), replaced, &target));
        target.columns.retain(|column| !column.is_generated && !brought.is_kept(&column.name));
        self.records.update(&target.name, |record| record.brought = brought);
        Ok(target)
    }

    /// Fits the target to the staged rows. Also returns whether it must have them before anyone sees it.
    pub async fn end_reload(
        &mut self,
        link: &mut Link,
        table: &Arc<Table>,
        staging: &TargetName,
    ) -> Result<(Mapping, bool)> {
        let mut target = self.prepare(link, table).await?;
        let (options, dialect) = (Arc::clone(&self.options), Arc::clone(link.target().dialect()));
        let fit = Fit {
            options: &options,
            dialect: &*dialect,
            table,
            previous: None,
            extent: Extent::Whole,
            is_copy: false,
        };
        let mut plan = fit.plan(&target, &self.records.get(&target.name).brought)?;
        let is_blanked = alter(link, table, &target, &mut plan, false).await?;
        let is_urgent = is_blanked || !plan.brought.owed_key.is_empty();
        self.records.update(&target.name, |record| record.brought = plan.brought);
        target = self.look_again(link, &target.name).await?;

        let staged = describe(link.target(), staging).await?;
        for column in &target.columns {
            let Some(copy) = staged.column(&column.name) else { continue };
            let mut wants = Vec::from_iter(
                copy.labels.iter().filter(|label| lacks_label(column, label)).cloned().map(Want::Label),
            );
            if column.is_required && !copy.is_required && !target.is_in_primary_key(&column.name) {
                let (table, name) = (dialect.table(staging), dialect.identifier(&column.name));
                let sql = format!("SELECT 1 FROM {table} WHERE {name} IS NULL LIMIT 1");
                wants.extend(link.ddl().await?.query(&sql).await?.first().map(|_| Want::Null));
            }
            grant(link, &target.name, &column.name, wants).await?;
        }
        target = self.look_again(link, &target.name).await?;
        self.unmap(table.source_name());
        Ok((
            Mapping { label: self.label(table), ..Mapping::onto(&options, &dialect, table, &target)? },
            is_urgent,
        ))
    }

    /// Lets the table that `mapping` writes to take the change's NULLs and labels.
    pub async fn make_room(
        &mut self,
        link: &mut Link,
        mapping: &Mapping,
        change: Change<'_>,
        staging: Option<&TargetName>,
    ) -> Result<()> {
        // That puts a label in its place, and not at the end.
        self.follow_schema(link, None).await?;
        for field in &mapping.fields {
            let name = staging.unwrap_or(&mapping.target.name);
            grant(link, name, &field.column.name, wants(mapping, field, change)).await?;
        }
        self.unmap(change.table().source_name());
        self.look_again(link, &mapping.target.name).await.map(drop)
    }

    /// Adds the primary keys that the old rows stood in the way of.
    pub async fn add_owed_keys(&mut self, link: &mut Link) -> Result<()> {
        let owing = self
            .records
            .all()
            .filter(|(name, record)| !record.brought.owed_key.is_empty() && self.targets.contains_key(name));
        for (name, key) in
            Vec::from_iter(owing.map(|(name, record)| (name.clone(), record.brought.owed_key.clone())))
        {
            if let Err(error) = add_key(link, &name, &key).await? {
                tracing::warn!("{name} goes without a primary key: {error}");
            }
            self.records.update(&name, |record| record.brought.owed_key.clear());
            self.look_again(link, &name).await?;
            self.unmap_all();
        }
        Ok(())
    }

    /// Gives the target of `old` the name of that of `new`. With `is_whole` false, it lacks some changes.
    pub async fn rename(&mut self, link: &mut Link, old: &Table, new: &Table, is_whole: bool) -> Result<()> {
        let (from, to) = (self.target_of(link, old)?, self.target_of(link, new)?);
        self.unmap(old.source_name());
        self.unmap(new.source_name());
        self.targets.entry(from.clone()).and_modify(|known| _ = known.sources.remove(old.source_name()));
        if from == to {
            self.relabel(link, &to, old, new).await?;
        }
        let has_moved = from == to || self.move_target(link, (old, &from), (new, &to)).await?;
        if !has_moved || !is_whole || self.is_stale(old.source_name()) {
            return self.give_up(link, new, format_args!("the rows of {from} cannot be taken over by {to}"));
        }
        self.prepare(link, new).await.map(drop)
    }

    async fn move_target(
        &mut self,
        link: &mut Link,
        (old, from): (&Table, &TargetName),
        (new, to): (&Table, &TargetName),
    ) -> Result<bool> {
        let may_move = self.follows(link, old)? && self.follows(link, new)?;
        let server = link.ddl().await?;
        let dialect = Arc::clone(server.dialect());
        let rename = dialect.rename_table(from, to);
        let sql = match (server.describe(from).await?, server.describe(to).await?) {
            // The other shards' rows stay where they are.
            (Some(table), _) | (_, Some(table)) if shard::has_column(&table) && !has_own_column(new) => {
                return Ok(false);
            }
            // It was renamed just before a crash, or by the user.
            (None, Some(table)) if server.has_rows(&table).await? => None,
            (Some(_), None) if may_move => Some(rename),
            (Some(_), Some(_)) if may_move && self.records.get(to).brought.is_created => {
                Some(format!("DROP TABLE {}; {rename}", dialect.table(to)))
            }
            (Some(_), Some(table))
                if !self.records.get(to).brought.is_created && server.has_rows(&table).await? =>
            {
                return Err(Error::fatal(format!(
                    "table {} is now called {}, but the target has a table {to} of its own, with rows. Rename or empty \
                     that, and run the job again",
                    old.source_name(),
                    new.source_name(),
                )));
            }
            _ => return Ok(false),
        };
        self.targets.remove(from);
        self.targets.remove(to);
        if let Some(sql) = sql {
            tracing::info!("following table {}: {sql}", new.source_name());
            if let Err(error) = link.attempt(&sql).await? {
                tracing::warn!("{error}");
                return Ok(false);
            }
            fail_point::pass("jdbc-after-ddl");
        }
        self.records.rename(from, to);
        self.look_again(link, to).await.map(|_| true)
    }

    /// The last resort: passes over the table's changes, until the job has been told to read it again.
    pub fn give_up(&mut self, link: &mut Link, table: &Table, cause: impl std::fmt::Display) -> Result<()> {
        let name = table.source_name();
        if self.stale.insert(name.clone()) {
            tracing::warn!("{name} will be read again: {cause}");
            let parts = [name.database(), name.schema(), name.table()].map(str::to_owned);
            self.records.update(&self.target_of(link, table)?, |record| match record.stale {
                None => record.stale = Some(parts),
                Some(_) => record.also_stale.extend([parts]),
            });
        }
        Ok(())
    }

    #[inline]
    pub fn is_stale(&self, table: &TableName) -> bool {
        self.stale.contains(table)
    }

    /// A sink can ask for a table only when it is opened, so this fails if one is stale.
    pub fn check_fresh(&self) -> Result<()> {
        match self.stale.is_empty() {
            true => Ok(()),
            false => Err(Error::transient(format!(
                "{} must be read again",
                join(&self.stale, ", ", TableName::to_string)
            ))),
        }
    }

    pub fn recall_stale(&mut self) {
        let names = self.records.all().flat_map(|(_, record)| record.stale.iter().chain(&record.also_stale));
        self.stale.extend(names.map(|[database, schema, table]| TableName::new(database, schema, table)));
    }

    /// The records forget them in the next commit, whose checkpoint says that they are to be read.
    pub fn take_stale(&mut self) -> Vec<TableName> {
        let marked = self.records.all().filter(|(_, record)| record.stale.is_some());
        for name in Vec::from_iter(marked.map(|(name, _)| name.clone())) {
            self.records.update(&name, |record| (record.stale, record.also_stale) = Default::default());
        }
        Vec::from_iter(std::mem::take(&mut self.stale))
    }
}

/// Runs a plan, and returns whether a column lost its values. Unless it `keeps_rows`, one may.
async fn alter(
    link: &mut Link,
    table: &Table,
    target: &TargetTable,
    plan: &mut Plan,
    keeps_rows: bool,
) -> Result<bool> {
    let (dialect, mut is_blanked) = (Arc::clone(link.target().dialect()), false);
    for step in &plan.steps {
        let sql = step.sql(&*dialect, target, false)?;
        tracing::info!("following table {}: {sql}", table.source_name());
        match (link.attempt(&sql).await?, step) {
            (Ok(()), _) => {}
            (Err(_), Step::Retype(column, to)) if !keeps_rows => {
                let column = blank(link, &target.name, &column.name, &mut plan.brought.owed_key).await?;
                link.attempt(&Step::Retype(column, to.clone()).sql(&*dialect, target, true)?)
                    .await?
                    .map_err(advise)?;
                is_blanked = true;
            }
            (Err(error), _) => return Err(advise(error)),
        }
        fail_point::pass("jdbc-after-ddl");
    }
    let key = &mut plan.brought.owed_key;
    if !key.is_empty() && add_key(link, &target.name, key).await?.is_ok() {
        key.clear();
    }
    Ok(is_blanked)
}

fn advise(error: Error) -> Error {
    error.advise("Make that statement work on the target, or run it yourself, and run the job again")
}

/// Sets a column to NULL whose old values do not convert, and returns it as it is then.
async fn blank(
    link: &mut Link,
    table: &TargetName,
    name: &str,
    owed_key: &mut Vec<String>,
) -> Result<TargetColumn> {
    let (target, dialect) = (describe(link.target(), table).await?, Arc::clone(link.target().dialect()));
    let column =
        target.column(name).ok_or_else(|| Error::transient(format!("{table} has lost its column {name}")))?;
    if let Some(key) = target.primary_key.clone().filter(|key| key.columns.contains(name)) {
        *owed_key =
            target.columns.iter().map(|it| it.name.clone()).filter(|it| key.columns.contains(it)).collect();
        link.attempt(&Step::DropKey(key).sql(&*dialect, &target, false)?).await?.map_err(advise)?;
    }
    link.attempt(&Step::Loosen(column.clone()).sql(&*dialect, &target, false)?).await?.map_err(advise)?;
    // Elsewhere the change of type does it.
    if link.ddl_commits() {
        let sql = format!("UPDATE {} SET {} = NULL", dialect.table(table), dialect.identifier(name));
        link.attempt(&sql).await?.map_err(advise)?;
    }
    Ok(TargetColumn { is_required: false, ..column.clone() })
}

async fn add_key(link: &mut Link, table: &TargetName, key: &[String]) -> Result<Result<()>> {
    let target = describe(link.target(), table).await?;
    if target.primary_key.is_some() || target.unique.contains(&target.places(key.iter().map(String::as_str)))
    {
        return Ok(Ok(()));
    }
    let sql = fit::add_key(&**link.target().dialect(), &target, key);
    link.attempt(&sql).await
}

/// What a value asks of a column that would refuse it.
enum Want {
    Null,
    Label(String),
}

/// Whether the change has a NULL or a label that its column does not take yet.
#[inline]
pub fn needs_ddl(mapping: &Mapping, change: Change<'_>) -> bool {
    let mut strict = mapping.fields.iter().filter(|it| it.column.is_required || !it.column.labels.is_empty());
    strict.any(|field| !wants(mapping, field, change).is_empty())
}

fn wants(mapping: &Mapping, field: &Field, change: Change<'_>) -> Vec<Want> {
    let (column, ty) = (&field.column, &mapping.source.columns()[field.source].ty);
    match change.after().map_or(Datum::Absent, |row| row.datum(field.source)) {
        value if field.codec.is_null(value) => {
            let is_bound =
                mapping.key.contains(&field.source) || mapping.target.is_in_primary_key(&column.name);
            Vec::from_iter((column.is_required && !is_bound).then_some(Want::Null))
        }
        Datum::Text(text) if !column.labels.is_empty() && ty.name == "enum" => {
            let labels = ty
                .array_delimiter
                .map_or_else(|| vec![Some(text.to_vec())], |delimiter| elements(text, delimiter));
            let labels = labels.into_iter().flatten().filter_map(|label| String::from_utf8(label).ok());
            labels.filter(|label| lacks_label(column, label)).map(Want::Label).collect()
        }
        _ => Vec::new(),
    }
}

fn lacks_label(column: &TargetColumn, label: &str) -> bool {
    !column.labels.is_empty() && !column.labels.contains(label)
}

async fn grant(link: &mut Link, table: &TargetName, column: &str, wants: Vec<Want>) -> Result<()> {
    for want in wants {
        let (target, dialect) = (describe(link.target(), table).await?, Arc::clone(link.target().dialect()));
        let Some(column) = target.column(column) else { break };
        let sql = match &want {
            Want::Null => Step::Loosen(column.clone()).sql(&*dialect, &target, false)?,
            Want::Label(label) => dialect.add_label(&dialect.table(table), column, label),
        };
        tracing::info!("making room for a value: {sql}");
        let outcome = match want {
            Want::Null => link.attempt(&sql).await?,
            // PostgreSQL lets no transaction use a label that it has added.
            Want::Label(_) => link
                .outside()
                .await?
                .execute(&sql)
                .await
                .map(drop)
                .map_err(|error| error.context(format_args!("running `{sql}`"))),
        };
        outcome.map_err(advise)?;
    }
    Ok(())
}
