//! The target's tables as one session knows them, and which source table goes to which.

mod follow;
mod merged;
mod prepare;
mod schema;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

pub use self::follow::needs_ddl;
pub use self::merged::{became_merged, has_own_column, marking};
use self::prepare::refuse_cascades;
pub use self::prepare::{definition_if_allowed, refuse_sibling_source, require_empty, without_foreign_keys};
use super::catalog::{Stamp, TargetName, TargetTable};
use super::evolution::Evolution;
use super::link::Link;
use super::mapping::{self, Mapping, Repeats, key_may_repeat, target_name};
use super::records::Records;
use super::schema::Carrier;
use super::target::Target;
use super::{shard, triggers};
use crate::job::{DataSaveMode, JdbcSink};
use crate::model::{Change, ChangeKind, Error, Result, Table, TableName};
use crate::sink::History;
use crate::sink::known_tables::KnownTables;

pub struct Tables {
    options: Arc<JdbcSink>,
    pub records: Records,
    /// Tells the target's database from others.
    identity: String,
    /// Whether the save modes act, on what earlier runs have not written to.
    applies_modes: bool,
    is_first_run: bool,
    /// Whether no change comes twice.
    pub is_exact: bool,
    /// Whether what an earlier session left in the queue is being applied, whose DDL may have run.
    is_recovering: bool,
    /// Whether the session holds the [lock](Link::lock_tables) throughout, as it does until it is open.
    pub is_locked: bool,
    earlier_targets: KnownTables<TargetName>,
    earlier_custom_sql: KnownTables<String>,
    opened: SystemTime,
    /// The source's tables as they were at `opened`, and where they go.
    known: Vec<Arc<Table>>,
    known_targets: HashMap<TargetName, Sources>,
    targets: HashMap<TargetName, Destination>,
    /// The targets that the open transaction has written to.
    written: BTreeSet<TargetName>,
    /// For each source table, the mapping of its latest change.
    mappings: HashMap<TableName, Arc<Mapping>>,
    /// The id of the latest change's table, and its mapping.
    latest: Option<(u64, Arc<Mapping>)>,
    /// The tables whose changes are passed over, since they must be read again.
    stale: BTreeSet<TableName>,
    custom_sql_done: HashSet<String>,
    forbid_replay: bool,
    has_repeating_keys: bool,
    /// With `copy_schema`.
    carrier: Option<Carrier>,
    /// The tables that it has created since `opened`.
    joined: Vec<Arc<Table>>,
    pub owes_build: bool,
}

/// Tables by their names at the source, with their ids.
type Sources = BTreeMap<TableName, Option<u32>>;

struct Destination {
    table: Arc<TargetTable>,
    sources: Sources,
    /// Whether its rows name their shards.
    is_merged: bool,
    /// Whether the save modes act on each shard's rows, since other sinks had begun to fill it.
    spares_others: bool,
    /// Whether this session made the table, or found it made anew.
    is_new: bool,
    /// Whether it had no rows when the session first saw it. Asked only if its key may repeat.
    was_empty: bool,
    /// Whether the session was a replica when the table's triggers were reported.
    reported: Option<bool>,
}

impl Tables {
    pub async fn open(
        options: &Arc<JdbcSink>,
        link: &mut Link,
        known: &[Arc<Table>],
        first_run: bool,
    ) -> Result<Self> {
        // A mistake in the job must show before a save mode destroys anything.
        let mut known_targets = HashMap::<_, Sources>::new();
        for table in known.iter().filter(|_| options.query.is_none()) {
            mapping::key(options, table)?;
            known_targets
                .entry(target_name(options, link.target(), table, known)?)
                .or_default()
                .insert(table.source_name().clone(), table.id());
        }
        Ok(Self {
            options: Arc::clone(options),
            records: Records::default(),
            identity: link.target().identity().await?,
            applies_modes: first_run,
            is_first_run: first_run,
            is_exact: false,
            is_recovering: true,
            is_locked: true,
            earlier_targets: KnownTables::default(),
            earlier_custom_sql: KnownTables::default(),
            opened: SystemTime::now(),
            known: known.to_vec(),
            known_targets,
            targets: HashMap::new(),
            written: BTreeSet::new(),
            mappings: HashMap::new(),
            latest: None,
            stale: BTreeSet::new(),
            custom_sql_done: HashSet::new(),
            forbid_replay: false,
            has_repeating_keys: false,
            carrier: None,
            joined: Vec::new(),
            owes_build: false,
        })
    }

    /// Makes this the first run of every table but those delivered, if the source has no list of tables.
    pub fn recall(&mut self, target: &dyn Target, history: &History) {
        let Some(names) = history.delivered() else { return };
        for (name, source) in names.iter().zip(&history.sources) {
            if let Ok(name) = target_name(&self.options, target, &Table::named(name), &[]) {
                self.known_targets.entry(name).or_default().insert(source.clone(), None);
            }
        }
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
    pub async fn refresh(&mut self, link: &mut Link, table: &Arc<Table>) -> Result<()> {
        let name = self.target_of(link, table)?;
        if self.targets.contains_key(&name) {
            self.check_unreplaced(link, &[&name]).await?;
            self.look_again(link, &name).await?;
        }
        self.unmap(table.source_name());
        self.known.retain(|known| known.source_name() != table.source_name());
        self.known.push(Arc::clone(table));
        Ok(())
    }

    /// Whether a table has been seen that replayed changes could damage, or be refused by.
    pub fn forbid_replay(&self) -> bool {
        self.forbid_replay
    }

    /// Whether a table has been seen where only the absence of replays tells a repeated key from a repeated change.
    pub fn has_repeating_keys(&self) -> bool {
        self.has_repeating_keys
    }

    pub async fn prepare_known(&mut self, link: &mut Link) -> Result<()> {
        self.is_recovering = false;
        let known = self.known.clone();
        for table in &known {
            self.prepare(link, table).await?;
        }
        for table in &known {
            self.run_custom_sql(link, table).await?;
        }
        self.report_triggers(link)
    }

    /// See [`Sink::destinations`](crate::Sink::destinations).
    pub fn destination(&self, link: &mut Link, table: &Table) -> Option<String> {
        let name = self.target_of(link, table).ok()?;
        let stamp = &self.targets.get(&name)?.table.stamp;
        Some(match () {
            () if link.target().dialect().syntax().has_table_ids => format!("{}/{stamp}", self.identity),
            () if self.records.is_stored() => self.records.get(&name).token,
            () => format!("{}/{name}", self.identity),
        })
    }

    pub async fn holds_rows(&mut self, link: &mut Link, table: &Table) -> Result<bool> {
        let target = self.prepare(link, table).await?;
        match self.is_merged(&target.name) {
            true => Self::has_rows_of(link, &target, &[self.label(table)]).await,
            false => link.target().has_rows(&target).await,
        }
    }

    /// The tables whose target has nothing of what earlier sessions wrote.
    pub fn with_new_targets(&self) -> impl Iterator<Item = &TableName> {
        self.targets.values().filter(|target| target.is_new).flat_map(|target| target.sources.keys())
    }

    pub fn note_written(&mut self, link: &mut Link, mapping: &Mapping) {
        link.note_written(&mapping.table);
        if !self.written.contains(&mapping.target.name) {
            self.written.insert(mapping.target.name.clone());
        }
    }

    /// Rows that went to a table which someone has made anew would make it pass for a whole copy.
    pub async fn check_written(&mut self, link: &mut Link) -> Result<()> {
        let written = std::mem::take(&mut self.written);
        if !written.is_empty() {
            self.check_foreign_keys(link).await?;
        }
        self.check_unreplaced(link, &Vec::from_iter(&written)).await
    }

    async fn check_unreplaced(&self, link: &mut Link, names: &[&TargetName]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        for (name, stamp) in names.iter().zip(link.target().stamps(names).await?) {
            let Some(Destination { table, .. }) = self.targets.get(name) else { continue };
            let known = Stamp { stamp: table.stamp.clone(), has_shards: shard::has_column(table) };
            if !known.has_shards && stamp.as_ref().is_some_and(|now| now.has_shards) {
                return Err(became_merged(name));
            } else if stamp != Some(known) {
                return Err(Error::transient(format!(
                    "{name} was dropped or redefined while the job was using it"
                )));
            }
        }
        Ok(())
    }

    pub fn target_of(&self, link: &mut Link, table: &Table) -> Result<TargetName> {
        target_name(&self.options, link.target(), table, &self.known)
    }

    fn report_triggers(&mut self, link: &Link) -> Result<()> {
        let is_replica = Some(link.is_replica());
        for target in self.targets.values_mut().filter(|target| target.reported != is_replica) {
            target.reported = is_replica;
            triggers::report(&self.options, link, &target.table)?;
        }
        Ok(())
    }

    /// Reads the catalog after DDL.
    async fn look_again(&mut self, link: &mut Link, name: &TargetName) -> Result<Arc<TargetTable>> {
        let described = describe(link.target(), name).await?;
        let target = Arc::new(self.as_written(link, described).await?);
        let lacked_column = |known: &Destination| !known.is_merged && !shard::has_column(&known.table);
        // With no other writer, the column is one that the source has got.
        if shard::has_column(&target) && self.targets.get(name).is_some_and(lacked_column) {
            self.records.refresh(link.target(), name).await?;
            if self.records.others(name).next().is_some() {
                return Err(became_merged(name));
            }
        }
        self.targets.entry(name.clone()).and_modify(|known| known.table = Arc::clone(&target));
        self.records.update(name, |record| record.stamp.clone_from(&target.stamp));
        Ok(target)
    }

    pub fn unmap_all(&mut self) {
        self.mappings.clear();
        self.latest = None;
    }

    fn unmap(&mut self, table: &TableName) {
        self.mappings.remove(table);
        self.latest = None;
    }

    /// The mapping for a change, unless [`map`](Self::map) must make one.
    #[inline]
    pub fn mapping(&mut self, change: Change<'_>) -> Option<Arc<Mapping>> {
        let table = change.table();
        if self.latest.as_ref().is_none_or(|(id, _)| *id != table.serial()) {
            let mapping = self.mappings.get(table.source_name())?;
            let same = |known: &Table| known.columns() == table.columns() && known.key() == table.key();
            if mapping.source.serial() != table.serial() && !same(&mapping.source) {
                return None;
            }
            self.latest = Some((table.serial(), Arc::clone(mapping)));
        }
        self.latest.as_ref().map(|(_, mapping)| Arc::clone(mapping))
    }

    pub fn is_mapped(&self, table: &Table) -> bool {
        self.mappings.contains_key(table.source_name())
    }

    /// Makes the target ready for a table, or a shape of one, that no change had before. If the change
    /// begins a reload, `replaced` is the shape of the rows that the target has.
    pub async fn map(
        &mut self,
        link: &mut Link,
        change: Change<'_>,
        replaced: Option<&Table>,
    ) -> Result<Arc<Mapping>> {
        let table = change.table();
        let mut target = self.prepare(link, table).await?;
        self.run_custom_sql(link, table).await?;
        let (options, dialect) = (Arc::clone(&self.options), Arc::clone(link.target().dialect()));
        let mapped = self.mappings.get(table.source_name()).map(|mapping| Arc::clone(&mapping.source));
        let at_open = self.known.iter().find(|known| known.source_name() == table.source_name()).cloned();
        let evolution = Evolution {
            options: &options,
            table,
            previous: change.previous_table().or(mapped.as_ref()).map(|table| &**table),
            at_open: at_open.as_deref(),
            is_announced: change.kind() == ChangeKind::Schema,
            is_older: !change.is_snapshot() && change.commit_time() < self.opened,
        };
        if self.is_merged(&target.name) {
            let previous = replaced.or(change.previous_table().map(|table| &**table));
            let target = self.widen(link, &target.name, &evolution, previous).await?;
            let mapping = self.mapping_onto(link, table, &target, &evolution.places(&target))?;
            return Ok(self.adopt(mapping.merged()));
        }
        if change.kind() == ChangeKind::Truncate && change.is_snapshot() {
            evolution.check_reload(
                &*dialect,
                &target,
                self.records.get(&target.name).brought.only_key(),
                replaced,
            )?;
        }
        if let Some(sql) = evolution.plan(&*dialect, &target)? {
            tracing::info!("following table {}: {sql}", table.name());
            let altered = link.alter(&dialect.table(&target.name), &sql).await;
            altered.map_err(|error| error.context(format_args!("running `{sql}`")))?;
            target = self.look_again(link, &target.name).await?;
        }
        let mapping = self.mapping_onto(link, table, &target, &evolution.places(&target))?;
        let key = mapping.key_fields().map(|field| field.column.name.clone()).collect();
        self.records.update(&target.name, |record| record.brought.note_only_key(key));
        Ok(self.adopt(mapping))
    }

    fn mapping_onto(
        &mut self,
        link: &mut Link,
        table: &Arc<Table>,
        target: &Arc<TargetTable>,
        places: &[Option<usize>],
    ) -> Result<Mapping> {
        self.report_triggers(link)?;
        refuse_cascades(target)
            .map_err(|error| error.context(format_args!("cannot write to {}", target.name)))?;
        let key = mapping::key(&self.options, table)?;
        let repeats = match () {
            () if !key_may_repeat(&self.options, table, &key, target) => Repeats::Impossible,
            () if !self.is_exact => Repeats::RefusedInHand,
            () if self.targets.get(&target.name).is_some_and(|known| !known.was_empty) => {
                Repeats::RefusedInStream
            }
            () => Repeats::Refused,
        };
        let mapping = Mapping::new(link.target().dialect(), table, target, places, key)?;
        Ok(Mapping { repeats, label: self.label(table), ..mapping })
    }

    fn adopt(&mut self, mapping: Mapping) -> Arc<Mapping> {
        let (source, target) = (mapping.source.source_name(), &mapping.target.name);
        if !self.is_mapped(&mapping.source) {
            if !mapping.key.is_empty() && !mapping.key_is_unique {
                tracing::warn!("{target} has no unique index on the key of {source}, so writing may be slow");
            }
            if mapping.repeats == Repeats::RefusedInHand
                || mapping.repeats == Repeats::RefusedInStream && self.is_first_run
            {
                tracing::warn!(
                    "nothing keeps two rows of {source} from having one key in {target}, and in this run the sink \
                     cannot always tell. One would overwrite the other: `gauss-cdc verify` shows that"
                );
            }
        }
        let mapping = Arc::new(mapping);
        self.mappings.insert(mapping.source.source_name().clone(), Arc::clone(&mapping));
        self.latest = None;
        mapping
    }

    /// A truncate must not take other rows than the table's with it, nor leave any of those.
    pub async fn check_truncate(&mut self, link: &mut Link, table: &Table) -> Result<()> {
        let (target, label) = (self.prepare(link, table).await?, self.label(table));
        let (name, is_merged) = (&target.name, self.is_merged(&target.name));
        if is_merged && Self::has_rows_of(link, &target, &[shard::UNKNOWN.to_owned()]).await? {
            return Err(shard::of_unknown_rows(name, &label));
        }
        self.records.refresh(link.target(), name).await?;
        self.check_unreplaced(link, &[name]).await?;
        match self.records.others(name).find(|(_, it)| !is_merged || it.shards.contains_key(&label)) {
            None => Ok(()),
            Some((writer, _)) => Err(Error::fatal(format!(
                "table {} was truncated or is being read again, but another job (sink {writer}) has written to \
                 {name} too, and its rows cannot be told apart. If it copies another table, run it once with this \
                 release. If it is gone and its rows may go, run this on the target: {}",
                table.source_name(),
                self.records.removal(writer, name),
            ))),
        }
    }
}

/// Whether replayed changes could damage the table, or be refused by it.
pub fn forbids_replay(options: &JdbcSink, table: &Table, key: &[usize], target: &TargetTable) -> bool {
    let places = mapping::places(options, table, target);
    let (_, has_other_unique_index) = target.uniqueness(key.iter().filter_map(|&column| places[column]));
    key.is_empty() || has_other_unique_index || target.is_linked
}

pub async fn describe(target: &mut dyn Target, name: &TargetName) -> Result<TargetTable> {
    target
        .describe(name)
        .await?
        .ok_or_else(|| Error::transient(format!("{name} was dropped while the job was using it")))
}
