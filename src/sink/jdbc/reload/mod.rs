//! Reads a table again without its readers ever seeing it empty or half full.
//!
//! ```text
//!          truncate                Loaded                       merged
//! table ────────────► staging ──────────────► journal ─────────────────────► table
//!                                 └─ merge, on a second connection ─┘ then the journal is applied
//! ```
//!
//! The line shows where the table's changes go. Nothing writes to the staging table or to the table
//! itself during a merge, so it needs no snapshot and holds nothing up. A small table is merged at
//! once, in the open transaction, and skips the journal.
//!
//! Rows that were read at different times may collide on a unique index of the table until the stream
//! has caught up with them. So after a refused merge the journal is applied to the staging table, and
//! the merge is tried again.
//!
//! DDL cannot be rolled back on MySQL, so no step rests on it. Each reload has tables of its own,
//! which count only while the journal has its header. That is written and deleted with the
//! checkpoint, and tables without one are litter, which anyone may drop.

mod journal;
mod merge;
mod queue;
mod staging;
mod stored;

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

pub use self::journal::Journal;
use self::journal::{Area, Header};
use self::merge::Merge;
pub use self::queue::Queue;
use self::staging::Staging;
pub use self::stored::StoredChanges;
use super::catalog::{TargetName, TargetTable};
use super::checkpoint::CheckpointRow;
use super::connect::connect;
use super::form::join;
use super::link::Link;
use super::mapping::Mapping;
use super::shard;
use super::sqlstate::is_about_rows;
use super::tables::{became_merged, describe, without_foreign_keys};
use super::target::Target;
use crate::fail_point;
use crate::job::JdbcSink;
use crate::model::{Change, Error, Result, TableName};

/// Up to this many rows, a merge takes a small part of a checkpoint's interval.
const SMALL_TABLE: u32 = 10_000;
/// A collision that outlasts this many merges is taken to be a true one.
const MAX_REFUSALS: u32 = 4;
/// How often a merge looks whether another shard has given up its keys.
const COLLISION_POLL: Duration = Duration::from_millis(500);

pub struct Reloads {
    options: Arc<JdbcSink>,
    area: Area,
    loading: HashMap<TableName, Loading>,
    merging: HashMap<TableName, Merging>,
    /// How many merges in a row were refused.
    refusals: u32,
    /// Temporary tables to drop once the changes in hand are written.
    spent: Vec<TargetName>,
    /// Tables to drop once the transaction has committed.
    litter: Vec<TargetName>,
    dropping: JoinSet<()>,
}

struct Loading {
    staging: Staging,
    /// `None` if the staging table is temporary.
    journal: Option<Journal>,
}

struct Merging {
    journal: Journal,
    target: TargetName,
    state: MergeState,
}

enum MergeState {
    /// The staged rows are not committed yet.
    Planned,
    Running(JoinSet<Result<()>>),
    Refused(Error),
}

impl Merging {
    fn new(journal: Journal, target: TargetName) -> Self {
        Self { journal, target, state: MergeState::Planned }
    }

    fn refusal(&self) -> Option<&Error> {
        if let MergeState::Refused(error) = &self.state { Some(error) } else { None }
    }
}

impl Reloads {
    pub fn new(options: &Arc<JdbcSink>, checkpoint: &CheckpointRow) -> Self {
        Self {
            options: Arc::clone(options),
            area: Area::new(checkpoint),
            loading: HashMap::new(),
            merging: HashMap::new(),
            refusals: 0,
            spent: Vec::new(),
            litter: Vec::new(),
            dropping: JoinSet::new(),
        }
    }

    /// Takes up what earlier sessions left, and returns the tables whose staged rows are gone.
    pub async fn recover(
        &mut self,
        target: &mut dyn Target,
        checkpoint: &CheckpointRow,
    ) -> Result<Vec<TableName>> {
        let mut lost = Vec::new();
        self.litter = self.area.tables(target).await?;
        // Without their checkpoint, nothing says which changes the tables hold.
        let journals =
            self.litter.iter().filter(|_| checkpoint.stored().is_some()).filter_map(Journal::named);
        for mut journal in journals.collect::<Vec<_>>() {
            let Some((header, is_loaded)) = journal.open(target).await? else { continue };
            let (table, names) = (header.table(), journal.tables());
            if is_loaded {
                self.merging.insert(table, Merging::new(journal, header.target));
            } else if let Some(staging) = self.find_staging(target, &journal, &header.target).await? {
                self.loading.insert(table, Loading { staging, journal: Some(journal) });
            } else {
                journal.close(target).await?;
                lost.push(table);
                continue;
            }
            self.litter.retain(|name| !names.contains(name));
        }
        Ok(lost)
    }

    async fn find_staging(
        &self,
        server: &mut dyn Target,
        journal: &Journal,
        target: &TargetName,
    ) -> Result<Option<Staging>> {
        // One that follows its source need not be like its target.
        let model = if self.options.alters_tables() { &journal.staging() } else { target };
        Staging::find(server, journal.staging(), model).await
    }

    /// Keeps only the staged rows of the tables that are `reloading`, and returns those that have none.
    pub async fn resume(&mut self, link: &mut Link, reloading: &[TableName]) -> Result<Vec<TableName>> {
        for table in Vec::from_iter(self.loading.keys().filter(|table| !reloading.contains(table)).cloned()) {
            self.abandon(link, &table).await?;
        }
        Ok(reloading.iter().filter(|table| !self.loading.contains_key(table)).cloned().collect())
    }

    /// Stages the table's rows in an empty copy of `target`, which is then free to follow the source.
    pub async fn begin_in_copy(
        &mut self,
        link: &mut Link,
        table: &TableName,
        target: &TargetTable,
    ) -> Result<()> {
        let (journal, dialect) = (self.area.new_journal(table), Arc::clone(link.target().dialect()));
        let columns = join(&target.columns, ", ", |column| dialect.copied("", column));
        let created = async {
            journal.create(link.outside().await?).await?;
            link.ddl()
                .await?
                .execute(&dialect.empty_copy(&dialect.table(&journal.staging()), target, &columns))
                .await
        };
        created
            .await
            .map_err(|error| error.context(format_args!("cannot stage the rows of {}", target.name)))?;
        journal.begin(link.transaction().await?, &Header::new(table, &target.name)).await?;
        self.loading.insert(
            table.clone(),
            Loading { staging: Staging::named(journal.staging()), journal: Some(journal) },
        );
        Ok(())
    }

    /// Gives up the table's reload, in whichever state, since a newer one is about to begin.
    pub async fn abandon(&mut self, link: &mut Link, table: &TableName) -> Result<()> {
        if let Some(Merging { journal, .. }) = self.merging.remove(table) {
            self.close(link, journal).await?;
        }
        match self.loading.remove(table) {
            Some(loading) => self.release(link, loading).await,
            None => Ok(()),
        }
    }

    /// Returns false if the user may create no table of any kind to stage the rows in.
    pub async fn begin(
        &mut self,
        link: &mut Link,
        row: &mut CheckpointRow,
        mapping: &Mapping,
    ) -> Result<bool> {
        let (table, target) = (mapping.source.source_name(), &mapping.target.name);
        let journal = self.area.new_journal(table);
        let durable = async {
            journal.create(link.outside().await?).await?;
            row.create_if_missing(link).await
        };
        let loading = match durable.await {
            Ok(()) => {
                let staging = Staging::create(link, journal.staging(), mapping).await?;
                journal.begin(link.transaction().await?, &Header::new(table, target)).await?;
                Loading { staging, journal: Some(journal) }
            }
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => {
                tracing::warn!(
                    "cannot stage {table} durably, so a restart will read it from the start: {error}"
                );
                match Staging::create_temporary(link, journal.staging(), mapping).await {
                    Ok(staging) => Loading { staging, journal: None },
                    Err(error) if error.is_retryable() => return Err(error),
                    Err(error) => {
                        tracing::warn!(
                            "readers of {target} will see it empty, and then fill: {error}. To prevent that, let \
                             the sink's user create tables, or temporary tables"
                        );
                        return Ok(false);
                    }
                }
            }
        };
        self.loading.insert(table.clone(), loading);
        Ok(true)
    }

    /// Where the table's changes go for now.
    #[inline]
    pub fn staging(&mut self, table: &TableName) -> Option<&mut Staging> {
        self.loading.get_mut(table).map(|loading| &mut loading.staging)
    }

    /// Whether the table's changes must wait in its journal.
    #[inline]
    pub fn is_merging(&self, table: &TableName) -> bool {
        self.merging.contains_key(table)
    }

    pub fn has_merges(&self) -> bool {
        !self.merging.is_empty()
    }

    pub fn has_running_merge(&self) -> bool {
        self.merging.values().any(|merging| matches!(merging.state, MergeState::Running(_)))
    }

    /// Why a merge was refused, if one was.
    pub fn refusal(&self) -> Option<&Error> {
        self.merging.values().find_map(Merging::refusal)
    }

    /// Sends a refused table's changes to its staging table again, if some have come that may end
    /// the collision. Returns the journal that has them.
    pub async fn reopen(&mut self, server: &mut dyn Target) -> Result<Option<Journal>> {
        let may_pass = |merging: &Merging| {
            merging.refusal().is_some()
                && !merging.journal.entries().is_empty()
                && self.refusals < MAX_REFUSALS
        };
        let Some((table, merging)) = self.merging.iter().find(|(_, merging)| may_pass(merging)) else {
            return Ok(None);
        };
        let (table, journal) = (table.clone(), merging.journal.clone());
        let Some(staging) = self.find_staging(server, &journal, &merging.target).await? else {
            return Ok(None);
        };
        self.merging.remove(&table);
        self.loading.insert(table.clone(), Loading { staging, journal: Some(journal.clone()) });
        Ok(Some(journal))
    }

    /// Puts changes of tables that are merging into their journals.
    pub async fn hold(&mut self, link: &mut Link, changes: &[Change<'_>]) -> Result<()> {
        for (table, Merging { journal, .. }) in &mut self.merging {
            let own: Vec<_> =
                changes.iter().copied().filter(|change| change.table().source_name() == table).collect();
            if !own.is_empty() {
                journal.append(link.transaction().await?, &own).await?;
            }
        }
        Ok(())
    }

    /// Ends the reload of a table whose rows have all been written. `mapping` is onto its target, which
    /// with `is_urgent` gets them in the open transaction.
    pub async fn end(&mut self, link: &mut Link, mapping: &Mapping, is_urgent: bool) -> Result<()> {
        let table = mapping.source.source_name();
        let Some(loading) = self.loading.remove(table) else { return Ok(()) };
        let (merge, target) = (Merge::new(&loading.staging, mapping), link.transaction().await?);
        // A foreign key that is in force ties the table to what this transaction does to others.
        let may_wait = loading.journal.is_some()
            && !is_urgent
            && !mapping.target.is_linked
            && (is_large(target, &mapping.target.name).await?
                || is_large(target, &loading.staging.name).await?
                || merge.collision(target, &mapping.target).await?.is_some());
        match loading.journal {
            Some(mut journal) if may_wait => {
                journal.clear(target).await?;
                journal.plan(target, &merge).await?;
                self.merging.insert(table.clone(), Merging::new(journal, merge.into));
            }
            _ => {
                merge.run(target, &mapping.target).await?;
                self.release(link, loading).await?;
            }
        }
        link.note_written(&mapping.table);
        Ok(())
    }

    /// Drops the temporary tables that are no longer needed, once the changes in hand are written.
    pub async fn drop_spent(&mut self, link: &mut Link) -> Result<()> {
        for name in self.spent.drain(..) {
            let dialect = link.target().dialect();
            let sql = format!("{} {}", dialect.syntax().drop_temporary, dialect.table(&name));
            link.target().execute(&sql).await?;
        }
        Ok(())
    }

    /// Starts what had to wait for the commit.
    pub fn after_commit(&mut self, is_replica: bool) {
        for Merging { journal, state, .. } in self.merging.values_mut() {
            if matches!(state, MergeState::Planned) {
                let merge = merge_apart(Arc::clone(&self.options), journal.clone(), is_replica);
                *state = MergeState::Running(JoinSet::from_iter([merge]));
            }
        }
        while self.dropping.try_join_next().is_some() {}
        if !self.litter.is_empty() {
            // A drop waits for whoever still reads the table, such as an abandoned merge.
            let (options, litter) = (Arc::clone(&self.options), std::mem::take(&mut self.litter));
            self.dropping.spawn(async move {
                if let Err(error) = async { drop_tables(&mut *connect(&options).await?, &litter).await }.await
                {
                    tracing::warn!("{error}. The job tries again when it next starts");
                }
            });
        }
    }

    /// Waits for a merge to end. Unless it was refused, returns its journal, to be applied and closed.
    /// Cancel safe.
    pub async fn next_merged(&mut self) -> Result<Option<Journal>> {
        let (table, outcome) = poll_fn(|context| {
            for (table, merging) in &mut self.merging {
                if let MergeState::Running(task) = &mut merging.state
                    && let Poll::Ready(Some(outcome)) = task.poll_join_next(context)
                {
                    return Poll::Ready((table.clone(), outcome));
                }
            }
            Poll::Pending
        })
        .await;
        match outcome.map_err(Error::fatal)? {
            Ok(()) => {
                self.refusals = 0;
                Ok(self.merging.remove(&table).map(|merging| merging.journal))
            }
            Err(error) if is_about_rows(&error) => {
                tracing::warn!("{error}. The job stops unless the next changes of {table} mend that");
                self.refusals += 1;
                self.merging.entry(table).and_modify(|merging| merging.state = MergeState::Refused(error));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn close(&mut self, link: &mut Link, journal: Journal) -> Result<()> {
        self.litter.extend(journal.tables());
        journal.close(link.transaction().await?).await
    }

    pub async fn wait_for_drops(&mut self) {
        while self.dropping.join_next().await.is_some() {}
    }

    async fn release(&mut self, link: &mut Link, Loading { staging, journal }: Loading) -> Result<()> {
        match journal {
            Some(journal) => self.close(link, journal).await?,
            None => self.spent.push(staging.name),
        }
        Ok(())
    }
}

/// Drops the tables of every reload of the sink.
pub async fn forget(target: &mut dyn Target, checkpoint: &CheckpointRow) -> Result<()> {
    let mut tables = Area::new(checkpoint).tables(target).await?;
    let queue = Journal::of_queue(checkpoint).name();
    tables.extend(target.describe(&queue).await?.map(|_| queue));
    drop_tables(target, &tables).await
}

/// Whether the sink has changes in its queue, or rows for this table that are staged or wait for a merge.
pub async fn holds_back(
    target: &mut dyn Target,
    checkpoint: &CheckpointRow,
    table: &TargetName,
) -> Result<bool> {
    if !Queue::open(target, checkpoint).await?.is_empty() {
        return Ok(true);
    }
    for mut journal in Area::new(checkpoint).tables(target).await?.iter().filter_map(Journal::named) {
        if journal.open(target).await?.is_some_and(|(header, _)| header.target == *table) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Runs the journal's merge on a connection of its own, unless that has been done.
async fn merge_apart(options: Arc<JdbcSink>, journal: Journal, is_replica: bool) -> Result<()> {
    let link = &mut Link::open(&options).await?;
    if is_replica {
        link.become_replica().await?;
    }
    let Some(merge) = journal.take_plan(link.transaction().await?).await? else { return Ok(()) };
    let table = describe(link.target(), &merge.into).await?;
    let table = without_foreign_keys(link, table).await?;
    // The row may be on its way from the other shard.
    let started = Instant::now();
    while started.elapsed() < options.move_timeout && merge.collision(link.target(), &table).await?.is_some()
    {
        tokio::time::sleep(COLLISION_POLL).await;
    }
    merge.run(link.target(), &table).await?;
    if shard::has_column(&describe(link.target(), &merge.into).await?) != shard::has_column(&table) {
        return Err(became_merged(&merge.into));
    }
    fail_point::pass("jdbc-before-merge-commit");
    link.commit().await?;
    fail_point::pass("jdbc-after-merge-commit");
    Ok(())
}

async fn is_large(target: &mut dyn Target, table: &TargetName) -> Result<bool> {
    let sql = format!("SELECT 1 FROM {} LIMIT 1 OFFSET {SMALL_TABLE}", target.dialect().table(table));
    Ok(!target.query(&sql).await?.is_empty())
}

async fn drop_tables(target: &mut dyn Target, tables: &[TargetName]) -> Result<()> {
    for name in tables {
        let dropped = target.execute(&format!("DROP TABLE IF EXISTS {}", target.dialect().table(name))).await;
        dropped.map_err(|error| error.context(format_args!("cannot drop {name}")))?;
    }
    Ok(())
}
