//! Finds, creates and empties the target's tables, as the save modes say.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use super::catalog::{TargetName, TargetTable};
use super::dialect::Dialect;
use super::evolution::Evolution;
use super::form::join;
use super::link::Link;
use super::mapping::{self, Mapping, target_name};
use super::query;
use super::target::Target;
use crate::job::{DataSaveMode, JdbcSink, SchemaSaveMode};
use crate::model::{Change, ChangeKind, Error, Result, Table, TableName};
use crate::sink::known_tables::KnownTables;

pub struct Tables {
    options: Arc<JdbcSink>,
    /// Whether the save modes act, on what earlier runs have not written to.
    applies_modes: bool,
    earlier_targets: KnownTables<TargetName>,
    earlier_custom_sql: KnownTables<String>,
    opened: SystemTime,
    /// The source's tables as they were at `opened`.
    known: Vec<Arc<Table>>,
    targets: HashMap<TargetName, Destination>,
    /// For each source table, the mapping of its latest change.
    mappings: HashMap<TableName, Arc<Mapping>>,
    /// The id of the latest change's table, and its mapping.
    latest: Option<(u64, Arc<Mapping>)>,
    /// For each source table, the time of the newest shape that was announced.
    announced: HashMap<TableName, i64>,
    custom_sql_done: HashSet<String>,
    forbid_replay: bool,
}

struct Destination {
    table: Arc<TargetTable>,
    sources: BTreeSet<TableName>,
}

impl Tables {
    pub fn new(options: &Arc<JdbcSink>, known: &[Arc<Table>], first_run: bool) -> Self {
        Self {
            options: Arc::clone(options),
            applies_modes: first_run,
            earlier_targets: KnownTables::default(),
            earlier_custom_sql: KnownTables::default(),
            opened: SystemTime::now(),
            known: known.to_vec(),
            targets: HashMap::new(),
            mappings: HashMap::new(),
            latest: None,
            announced: HashMap::new(),
            custom_sql_done: HashSet::new(),
            forbid_replay: false,
        }
    }

    /// Makes this the first run of every table but these.
    pub fn recall(&mut self, target: &dyn Target, names: &[TableName]) {
        self.applies_modes = true;
        self.earlier_targets =
            KnownTables::new(names, |table| target_name(&self.options, target, table, &[]).ok());
        if let DataSaveMode::Custom(template) = &self.options.data_save_mode {
            self.earlier_custom_sql = KnownTables::new(names, |table| Some(template.fill(table)));
        }
    }

    /// Keeps the save modes off a table that joins the job from now on, as they are after a restart.
    pub fn end_first_run(&mut self) {
        self.applies_modes = false;
    }

    /// Takes this to be the table as it is now, and looks at its target again, which the user may
    /// have altered or dropped before having the table read again.
    pub fn refresh(&mut self, target: &dyn Target, table: &Arc<Table>) -> Result<()> {
        let name = target_name(&self.options, target, table, &self.known)?;
        // A shared target stays known, so that it is not emptied.
        self.targets.retain(|known, destination| {
            *known != name || destination.sources.iter().any(|it| it != table.name())
        });
        self.mappings.remove(table.name());
        self.latest = None;
        self.known.retain(|known| known.name() != table.name());
        self.known.push(Arc::clone(table));
        Ok(())
    }

    /// Whether a table has been seen that replayed changes could damage, or be refused by.
    pub fn forbid_replay(&self) -> bool {
        self.forbid_replay
    }

    pub async fn prepare_known(&mut self, link: &mut Link) -> Result<()> {
        let known = self.known.clone();
        // A mistake in the job must show before a save mode destroys anything.
        for table in &known {
            mapping::key(&self.options, table)?;
            target_name(&self.options, link.target(), table, &known)?;
        }
        for table in &known {
            self.prepare(link, table).await?;
        }
        for table in &known {
            self.run_custom_sql(link, table).await?;
        }
        Ok(())
    }

    /// The mapping for a change, unless [`map`](Self::map) must make one.
    #[inline]
    pub fn mapping(&mut self, change: Change<'_>) -> Option<Arc<Mapping>> {
        let table = change.table();
        if self.latest.as_ref().is_none_or(|(id, _)| *id != table.serial()) {
            let mapping = self.mappings.get(table.name())?;
            let same = |known: &Table| known.columns() == table.columns() && known.key() == table.key();
            if mapping.source.serial() != table.serial() && !same(&mapping.source) {
                return None;
            }
            self.latest = Some((table.serial(), Arc::clone(mapping)));
        }
        self.latest.as_ref().map(|(_, mapping)| Arc::clone(mapping))
    }

    pub fn is_mapped(&self, table: &Table) -> bool {
        self.mappings.contains_key(table.name())
    }

    /// Makes the target ready for a table, or a shape of one, that no change had before.
    pub async fn map(&mut self, link: &mut Link, change: Change<'_>) -> Result<Arc<Mapping>> {
        let table = change.table();
        let mut target = self.prepare(link, table).await?;
        self.run_custom_sql(link, table).await?;
        let is_announced = change.kind() == ChangeKind::Schema && self.is_news(change);
        let evolution = Evolution {
            options: &self.options,
            table,
            previous: self.mappings.get(table.name()).map(|mapping| &*mapping.source),
            at_open: self.known.iter().find(|known| known.name() == table.name()).map(|known| &**known),
            is_announced,
            is_older: !change.is_snapshot() && change.commit_time() < self.opened,
        };
        if let Some(sql) = evolution.plan(&**link.target().dialect(), &target)? {
            tracing::info!("following table {}: {sql}", table.name());
            let quoted = link.target().dialect().table(&target.name);
            link.alter(&quoted, &sql)
                .await
                .map_err(|error| error.context(format_args!("running `{sql}`")))?;
            let described = describe(link.target(), &target.name).await?;
            target = Arc::new(without_foreign_keys(link, described).await?);
            self.targets.entry(target.name.clone()).and_modify(|known| known.table = Arc::clone(&target));
        }
        let (places, key) = (evolution.places(&target), mapping::key(&self.options, table)?);
        let mapping = Arc::new(Mapping::new(link.target().dialect(), table, &target, &places, key)?);
        if !mapping.key.is_empty() && !mapping.key_is_unique && !self.is_mapped(table) {
            tracing::warn!(
                "{} has no unique index on the key of {}, so writing may be slow",
                target.name,
                table.name()
            );
        }
        self.mappings.insert(table.name().clone(), Arc::clone(&mapping));
        self.latest = None;
        Ok(mapping)
    }

    /// Rows that are read beside the stream may be older or newer than it, so a shape may come back
    /// for a while. That drops no column.
    fn is_news(&mut self, schema: Change<'_>) -> bool {
        let time = schema.origin().time;
        let newest = self.announced.entry(schema.table().name().clone()).or_insert(time);
        *newest = time.max(*newest);
        *newest == time || self.options.source.is_none()
    }

    /// A truncate must not take the rows of other source tables with it.
    pub fn check_truncate(&self, mapping: &Mapping) -> Result<()> {
        let (source, target) = (mapping.source.name(), &mapping.target.name);
        let mut sources = self.targets.get(target).into_iter().flat_map(|known| &known.sources);
        match sources.find(|other| *other != source) {
            None => Ok(()),
            Some(other) => Err(Error::fatal(format!(
                "table {source} was truncated or is being read again, but {target} also holds the rows of \
                 {other}. Give each table a target of its own, or set truncate.handling.mode = skip and delete \
                 the rows yourself"
            ))),
        }
    }

    async fn prepare(&mut self, link: &mut Link, table: &Table) -> Result<Arc<TargetTable>> {
        let name = target_name(&self.options, link.target(), table, &self.known)?;
        let key = mapping::key(&self.options, table)?;
        let known = self.targets.get(&name).map(|known| Arc::clone(&known.table));
        let target = match known {
            Some(target) => target,
            None => {
                let prepared = self.apply_save_modes(link, &name, table, &key).await;
                prepared.map_err(|error| {
                    error.context(format_args!("cannot prepare {name} for {}", table.name()))
                })?
            }
        };
        self.forbid_replay |= forbids_replay(&self.options, table, &key, &target);
        let as_left = |name: &TargetName| Destination {
            table: Arc::clone(&target),
            sources: self.earlier_targets.tables_in(name),
        };
        let sources = &mut self.targets.entry(name).or_insert_with_key(as_left).sources;
        if sources.insert(table.name().clone()) && sources.len() == 2 {
            let both = join(&*sources, " and ", TableName::to_string);
            tracing::warn!("{both} both go to {}, where equal keys overwrite each other", target.name);
        }
        Ok(target)
    }

    async fn apply_save_modes(
        &self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
        key: &[usize],
    ) -> Result<Arc<TargetTable>> {
        // The open transaction may have added a column.
        let existing = link.target().describe(name).await?;
        let is_first = self.applies_modes && !self.earlier_targets.includes(table, name);
        let recreates = is_first && self.options.schema_save_mode == SchemaSaveMode::Recreate;
        let existing = match existing {
            Some(existing) if !recreates => without_foreign_keys(link, existing).await?,
            _ => {
                let target = link.outside().await?;
                let definition = definition_if_allowed(&self.options, target, name, table, key)?;
                if existing.is_some() {
                    target.execute(&format!("DROP TABLE {}", target.dialect().table(name))).await?;
                }
                tracing::info!("creating {name}");
                target.create_table(name, &definition).await?;
                return describe(target, name).await.map(Arc::new);
            }
        };
        match self.options.data_save_mode {
            DataSaveMode::Drop if is_first => {
                let quoted = link.target().dialect().table(name);
                link.outside().await?.clear(&quoted, existing.can_truncate).await?;
            }
            DataSaveMode::RequireEmpty if is_first => require_empty(link.outside().await?, name).await?,
            _ => {}
        }
        Ok(Arc::new(existing))
    }

    async fn run_custom_sql(&mut self, link: &mut Link, table: &Table) -> Result<()> {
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

/// Whether replayed changes could damage the table, or be refused by it.
pub fn forbids_replay(options: &JdbcSink, table: &Table, key: &[usize], target: &TargetTable) -> bool {
    let places = mapping::places(options, table, target);
    let (_, has_other_unique_index) = target.uniqueness(key.iter().filter_map(|&column| places[column]));
    key.is_empty() || has_other_unique_index || target.is_linked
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
        let required = if column.nullable && !key.contains(&index) { "" } else { " NOT NULL" };
        parts.push(format!("{name} {}{required}", declared.sql));
        names.push(name);
    }
    if options.create_key && !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", join(key, ", ", |&column| names[column].clone())));
    }
    Ok(parts.join(", "))
}

pub async fn require_empty(target: &mut dyn Target, name: &TargetName) -> Result<()> {
    if target.query(&format!("SELECT 1 FROM {} LIMIT 1", target.dialect().table(name))).await?.is_empty() {
        return Ok(());
    }
    Err(Error::invalid_job(
        "it holds rows, and data_save_mode is ERROR_WHEN_DATA_EXISTS. Empty it, or choose another mode",
    ))
}

/// The table as the sink's session sees it, with its foreign keys suspended if they can be.
pub async fn without_foreign_keys(link: &mut Link, table: TargetTable) -> Result<TargetTable> {
    if table.is_linked && link.suspend_foreign_keys().await? {
        return Ok(TargetTable { is_linked: false, is_referenced: false, cascades: false, ..table });
    }
    if table.cascades {
        return Err(Error::invalid_job(
            "a foreign key to it has an ON DELETE action, which a change of key would set off on rows that the \
             source keeps. Drop that foreign key, or as an administrator run ALTER ROLE … SET \
             session_replication_role = replica for the sink's user",
        ));
    }
    Ok(table)
}

pub async fn describe(target: &mut dyn Target, name: &TargetName) -> Result<TargetTable> {
    target
        .describe(name)
        .await?
        .ok_or_else(|| Error::fatal(format!("{name} was dropped while the job was using it")))
}
