//! The sink between one `open` and the next.

use std::pin::pin;
use std::sync::Arc;

use super::checkpoint::{self, CheckpointRow};
use super::link::Link;
use super::mapping::Mapping;
use super::records::Records;
use super::reload::{Journal, Queue, Reloads};
use super::runs::Runs;
use super::tables::{Tables, needs_ddl};
use super::{apply, query};
use crate::fail_point;
use crate::job::JdbcSink;
use crate::model::{BatchBuilder, Change, ChangeKind, Checkpoint, Result, Table, TableName};
use crate::sink::{History, SinkContext};

pub struct Session {
    options: Arc<JdbcSink>,
    link: Link,
    tables: Tables,
    checkpoint: CheckpointRow,
    reloads: Reloads,
    queue: Queue,
    has_moved_rows: bool,
}

impl Session {
    pub async fn open(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<(Self, Option<Checkpoint>)> {
        let mut session = Self::connect(options, context).await?;
        // The queue is older than the tables that the job has now, so it goes before any of them is created.
        match session.drain().await {
            // The source no longer has these changes, so no fix there would get the job past them.
            Err(error) if !error.is_retryable() => {
                drop(session);
                session = Self::connect(options, context).await?;
                session.discard_queue(&error.to_string()).await?;
            }
            outcome => outcome?,
        }
        if options.query.is_none() {
            session.tables.prepare_known(&mut session.link).await?;
            session.tables.add_owed_keys(&mut session.link).await?;
            session.tables.records.save(&mut session.link).await?;
            session.link.commit().await?;
        }
        session.become_transactional_if_needed().await?;
        if session.tables.has_repeating_keys()
            && let Err(error) = session.checkpoint.create_if_missing(&mut session.link).await
        {
            tracing::warn!("{error}");
        }
        let stored = session.checkpoint.stored().cloned();
        session.tables.is_exact |= session.is_transactional() && context.is_first_run();
        Ok((session, stored))
    }

    async fn connect(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<Self> {
        let mut link = Link::open(options).await?;
        let mut checkpoint = CheckpointRow::new(options, link.target(), context.id())?;
        checkpoint.load(link.target()).await?;
        let has_checkpoint = checkpoint.stored().is_some();
        let mut tables =
            Tables::open(options, &mut link, context.tables(), context.is_first_run() && !has_checkpoint)
                .await?;
        tables.is_exact = has_checkpoint;
        let (mut reloads, mut queue) =
            (Reloads::new(options, &checkpoint), Queue::open(link.target(), &checkpoint).await?);
        if options.query.is_none() {
            tables.records = Records::open(options, link.target(), &checkpoint, context.id()).await?;
            tables.recall_stale();
        }
        if !has_checkpoint && !queue.is_empty() {
            queue.clear(&mut link).await?;
            link.commit().await?;
        }
        if stages_reloads(options) {
            // The queue may hold the rest of such a table's reload.
            for table in
                reloads.recover(link.target(), &checkpoint).await?.iter().filter(|_| !queue.is_empty())
            {
                tables.give_up(&mut link, &Table::named(table), "its staged rows are gone")?;
            }
        }
        Ok(Self {
            options: Arc::clone(options),
            link,
            tables,
            checkpoint,
            reloads,
            queue,
            has_moved_rows: false,
        })
    }

    pub async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        if let Some(names) = history.delivered() {
            self.tables.recall(self.link.target(), names);
        }
        if !stages_reloads(&self.options) {
            return Ok(Vec::new());
        }
        self.tables.end_first_run();
        self.tables.unmap_all();
        let mut lost = self.tables.take_stale();
        for table in self.tables.with_new_targets().chain(&lost) {
            self.reloads.abandon(&mut self.link, table).await?;
        }
        lost.extend(self.reloads.resume(&mut self.link, history.reloading()).await?);
        self.link.commit().await?;
        self.reloads.after_commit(self.link.is_replica());
        Ok(lost)
    }

    pub fn destination(&mut self, table: &Table) -> Option<String> {
        self.tables.destination(&mut self.link, table)
    }

    pub async fn holds_rows(&mut self, table: &Table) -> Result<bool> {
        self.tables.holds_rows(&mut self.link, table).await
    }

    pub fn is_transactional(&self) -> bool {
        self.checkpoint.exists()
    }

    /// Whether [`finish_merges`](Self::finish_merges) has something to do, and would commit nothing else.
    pub fn awaits_merge(&self) -> bool {
        self.reloads.has_running_merge() && !self.link.in_transaction()
    }

    pub async fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        match &self.options.query {
            Some(sql) => query::run(&mut self.link, &self.options, sql, changes).await,
            None => self.write_changes(changes).await,
        }
    }

    pub async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if !self.queue.is_empty() {
            self.commit_and_drain(checkpoint).await?;
        }
        while self.queue.is_empty()
            && let Some(mut journal) = self.reloads.reopen(self.link.target()).await?
        {
            let mut loaded = BatchBuilder::default();
            self.replay(&journal)
                .await?
                .inspect(|table| loaded.push(ChangeKind::Loaded, table, 0, None, None));
            journal.clear(self.link.transaction().await?).await?;
            self.write_changes(&Vec::from_iter(loaded.finish()?.changes())).await?;
        }
        self.commit_and_drain(checkpoint).await?;
        // Only now, so that each run gets closer to the changes that would mend the rows.
        self.reloads.refusal().cloned().map_or(Ok(()), Err)
    }

    async fn commit_and_drain(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.commit_transaction(checkpoint).await?;
        self.drain().await?;
        self.tables.check_fresh()
    }

    async fn commit_transaction(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.become_transactional_if_needed().await?;
        self.tables.check_written(&mut self.link).await?;
        self.tables.records.save(&mut self.link).await?;
        if self.is_transactional()
            && (self.link.in_transaction() || self.checkpoint.stored() != Some(checkpoint))
        {
            self.checkpoint.store(self.link.transaction().await?, checkpoint).await?;
        }
        fail_point::pass("jdbc-before-commit");
        self.link.commit().await?;
        fail_point::pass("jdbc-after-commit");
        self.reloads.after_commit(self.link.is_replica());
        Ok(())
    }

    /// Applies the changes that the last commit left in the queue.
    async fn drain(&mut self) -> Result<()> {
        while !self.queue.is_empty()
            && let Some(checkpoint) = self.checkpoint.stored().cloned()
        {
            let (batch, mut applied) = self.queue.front(self.link.target()).await?;
            let changes = Vec::from_iter(batch.changes());
            loop {
                self.tables.add_owed_keys(&mut self.link).await?;
                applied += self.write_stretch(changes.get(applied..).unwrap_or_default(), true).await?;
                self.queue.advance(&mut self.link, applied, changes.len()).await?;
                self.commit_transaction(&checkpoint).await?;
                if applied >= changes.len() {
                    break;
                }
            }
            self.tables.add_owed_keys(&mut self.link).await?;
        }
        Ok(())
    }

    /// Has the tables read again that the queue holds changes of.
    async fn discard_queue(&mut self, cause: &str) -> Result<()> {
        while !self.queue.is_empty() {
            let (batch, applied) = self.queue.front(self.link.target()).await?;
            for change in batch.changes().skip(applied) {
                self.tables.give_up(&mut self.link, change.table(), cause)?;
            }
            self.queue.advance(&mut self.link, batch.len(), batch.len()).await?;
        }
        self.tables.records.save(&mut self.link).await?;
        self.link.commit().await
    }

    /// As each merge ends, applies and commits the changes that waited for it. Stops waiting when
    /// `interrupt` completes.
    pub async fn finish_merges(&mut self, interrupt: impl Future) -> Result<()> {
        let mut interrupt = pin!(interrupt);
        while self.awaits_merge() {
            let journal = tokio::select! {
                biased;
                journal = self.reloads.next_merged() => journal?,
                _ = &mut interrupt => break,
            };
            if let Some((journal, checkpoint)) = journal.zip(self.checkpoint.stored().cloned()) {
                self.replay(&journal).await?;
                self.reloads.close(&mut self.link, journal).await?;
                self.commit_and_drain(&checkpoint).await?;
            }
        }
        Ok(())
    }

    /// Waits until all that is committed shows in the target's tables, and the staging tables are gone.
    pub async fn finish(&mut self) -> Result<()> {
        while !self.link.in_transaction() {
            self.finish_merges(std::future::pending::<()>()).await?;
            let Some(checkpoint) = self.reloads.refusal().and(self.checkpoint.stored()).cloned() else {
                break;
            };
            self.commit(&checkpoint).await?;
        }
        self.reloads.wait_for_drops().await;
        Ok(())
    }

    /// Returns the table as the last change has it.
    async fn replay(&mut self, journal: &Journal) -> Result<Option<Arc<Table>>> {
        let mut last = None;
        for entry in journal.entries() {
            let batch = journal.changes(self.link.target(), entry).await?;
            self.write_changes(&Vec::from_iter(batch.changes())).await?;
            last = batch.changes().next_back().map(|change| Arc::clone(change.table())).or(last);
        }
        Ok(last)
    }

    async fn become_transactional_if_needed(&mut self) -> Result<()> {
        if checkpoint::is_required(&self.options) || self.tables.forbid_replay() || self.has_moved_rows {
            self.checkpoint.create_if_missing(&mut self.link).await?;
        }
        Ok(())
    }

    async fn write_changes(&mut self, mut changes: &[Change<'_>]) -> Result<()> {
        let may_alter = !self.link.ddl_commits();
        while !changes.is_empty() && self.queue.is_empty() {
            changes = &changes[self.write_stretch(changes, may_alter).await?..];
            if !may_alter {
                break;
            }
        }
        if changes.is_empty() { Ok(()) } else { self.queue.push(&mut self.link, changes).await }
    }

    /// Writes changes up to one that a table must be altered for to follow its source, and returns how many.
    /// With `may_alter` the first may be such a one.
    async fn write_stretch(&mut self, changes: &[Change<'_>], may_alter: bool) -> Result<usize> {
        let (follows, stages) = (self.options.follows_schema, stages_reloads(&self.options));
        let is_reload =
            |change: &Change<'_>| change.kind() == ChangeKind::Truncate && change.is_snapshot() && stages;
        // All other DDL comes first, when MySQL is least likely to be inside a transaction.
        let (mut runs, mut held, mut loaded) =
            (Runs::default(), Vec::<Change<'_>>::new(), Vec::<Arc<Mapping>>::new());
        let mut taken = 0;
        while let Some(&(mut change)) = changes.get(taken) {
            let (kind, table, name) = (change.kind(), change.table(), change.table().name());
            let may_alter = may_alter && taken == 0;
            let previous = change.previous_table().map(|table| &**table);
            let is_marker = matches!(kind, ChangeKind::Schema | ChangeKind::Loaded) || is_reload(&change);
            if follows
                && !may_alter
                && is_marker
                && (kind != ChangeKind::Loaded || self.reloads.staging(name).is_some())
            {
                break;
            }
            taken += 1;
            if let Some(old) = previous.filter(|old| old.name() != name && follows) {
                let is_whole =
                    !self.reloads.is_merging(old.name()) && self.reloads.staging(old.name()).is_none();
                self.reloads.abandon(&mut self.link, old.name()).await?;
                self.reloads.abandon(&mut self.link, name).await?;
                self.tables.rename(&mut self.link, old, table, is_whole).await?;
            }
            if self.tables.is_stale(name) {
                continue;
            }
            // Such a schema change only tells what the reload replaces.
            if let Some(&next) = changes
                .get(taken)
                .filter(|next| kind == ChangeKind::Schema && is_reload(next) && next.table().name() == name)
            {
                (change, taken) = (next, taken + 1);
            }
            if change.kind() == ChangeKind::Truncate {
                self.tables.check_truncate(&mut self.link, table).await?;
            }
            if is_reload(&change) {
                held.retain(|change| change.table().name() != name);
                loaded.retain(|mapping| mapping.source.name() != name);
                runs.end_run();
                if let Some(mapping) = self.begin_reload(change, previous).await? {
                    runs.push(mapping, change);
                }
                continue;
            }
            if self.reloads.is_merging(name) {
                held.extend((kind != ChangeKind::Loaded).then_some(change));
                continue;
            }
            let known =
                self.tables.mapping(change).filter(|it| !(follows && (is_marker || needs_ddl(it, change))));
            // A run is applied table by table, so it must hold only one shape of each.
            if known.is_none() && self.tables.is_mapped(table) {
                runs.end_run();
            }
            let mut mapping = match known {
                Some(mapping) => mapping,
                None if !self.tables.follows(&mut self.link, table)? => match self.tables.mapping(change) {
                    Some(mapping) => mapping,
                    None => self.tables.map(&mut self.link, change, None).await?,
                },
                None => match self.follow(change, may_alter).await? {
                    Some(mapping) => mapping,
                    None if may_alter => continue,
                    None => {
                        taken -= 1;
                        break;
                    }
                },
            };
            // The merge waits for the rest of these changes: in mid-transaction, a constraint
            // that the source deferred need not hold.
            let merge =
                loaded.iter().position(|it| it.source.name() == name).map(|index| loaded.remove(index));
            if kind == ChangeKind::Loaded || merge.is_some() {
                loaded.push(Arc::clone(&mapping));
            }
            if !self.options.alters_tables()
                && let Some(staging) = self.reloads.staging(name)
            {
                mapping = staging.redirect(&mut self.link, mapping).await?;
            }
            if !is_marker {
                runs.push(mapping, change);
            }
        }
        self.has_moved_rows |= runs.has_move();
        for run in &runs.finish() {
            apply::apply(self.link.transaction().await?, &self.options, run).await?;
            for table in run.chunk_by(|left, right| Arc::ptr_eq(&left.mapping, &right.mapping)) {
                self.tables.note_written(&mut self.link, &table[0].mapping);
            }
        }
        self.reloads.hold(&mut self.link, &held).await?;
        for mapping in loaded {
            self.reloads.end(&mut self.link, &mapping, false).await?;
        }
        self.reloads.drop_spent(&mut self.link).await.map(|()| taken)
    }

    /// Returns the mapping to apply the truncate with, if the rows cannot be staged.
    async fn begin_reload(
        &mut self,
        change: Change<'_>,
        replaced: Option<&Table>,
    ) -> Result<Option<Arc<Mapping>>> {
        let (Self { options, link, tables, checkpoint, reloads, .. }, table) = (self, change.table());
        reloads.abandon(link, table.name()).await?;
        tables.refresh(link, table).await?;
        if options.alters_tables() {
            let target = tables.begin_reload(link, table, replaced).await?;
            reloads.begin_in_copy(link, table.name(), &target).await?;
            let staging = reloads.staging(table.name()).map(|staging| &staging.name);
            return tables.follow(link, table, None, staging, true).await.map(|_| None);
        }
        let mapping = tables.map(link, change, replaced).await?;
        Ok((!reloads.begin(link, checkpoint, &mapping).await?).then_some(mapping))
    }

    /// Alters what the change needs altered. `None` if that must wait for `may_alter`, or else if nothing is
    /// left to do for the change.
    async fn follow(&mut self, change: Change<'_>, may_alter: bool) -> Result<Option<Arc<Mapping>>> {
        let (Self { link, tables, reloads, .. }, table) = (self, change.table());
        let staging = reloads.staging(table.name()).map(|staging| staging.name.clone());
        if let Some(staging) = staging.as_ref().filter(|_| change.kind() == ChangeKind::Loaded) {
            let (mapping, is_urgent) = tables.end_reload(link, table, staging).await?;
            reloads.end(link, &mapping, is_urgent).await?;
            if !link.ddl_commits() {
                tables.add_owed_keys(link).await?;
            }
            return Ok(None);
        }
        let previous = change.previous_table().map(|table| &**table);
        match tables.follow(link, table, previous, staging.as_ref(), may_alter).await? {
            Some(mapping) if needs_ddl(&mapping, change) && may_alter => {
                tables.make_room(link, &mapping, change, staging.as_ref()).await?;
                tables.follow(link, table, None, staging.as_ref(), true).await
            }
            mapping => Ok(mapping.filter(|mapping| !needs_ddl(mapping, change))),
        }
    }
}

/// Whether the source says when a reload ends. Kafka passes on only the truncate that begins one.
fn stages_reloads(options: &JdbcSink) -> bool {
    options.source.is_some() && options.query.is_none()
}
