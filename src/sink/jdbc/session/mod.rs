//! The sink between one `open` and the next.

mod changes;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::{self, CheckpointRow};
use super::link::Link;
use super::query;
use super::records::Records;
use super::reload::{Journal, Queue, Reloads};
use super::shard::waiting::Waiting;
use super::tables::Tables;
use crate::fail_point;
use crate::job::JdbcSink;
use crate::model::{BatchBuilder, Change, ChangeKind, Checkpoint, Lsn, Result, Table, TableName};
use crate::sink::{History, SinkContext};

/// How often a job that has caught up tries the rows again that wait for another shard.
const WAITING_POLL: Duration = Duration::from_millis(200);

pub struct Session {
    options: Arc<JdbcSink>,
    link: Link,
    tables: Tables,
    checkpoint: CheckpointRow,
    reloads: Reloads,
    queue: Queue,
    waiting: Waiting,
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
        session.link.unlock_tables().await?;
        session.tables.is_locked = false;
        let stored = session.checkpoint.stored().cloned();
        session.tables.is_exact |= session.is_transactional() && context.is_first_run();
        Ok((session, stored))
    }

    async fn connect(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<Self> {
        let mut link = Link::open(options).await?;
        let mut checkpoint = CheckpointRow::new(options, link.target(), context.id())?;
        checkpoint.load(link.target()).await?;
        link.lock_tables().await?;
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
        let mut waiting = Waiting::default();
        waiting.load(&tables.records)?;
        if !has_checkpoint {
            waiting.take_all();
            waiting.save(&mut tables.records)?;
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
        tables.follow_schema(&mut link, None).await?;
        Ok(Self {
            options: Arc::clone(options),
            link,
            tables,
            checkpoint,
            reloads,
            queue,
            waiting,
            has_moved_rows: false,
        })
    }

    pub async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        self.tables.recall(self.link.target(), history);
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
            None => {
                self.try_waiting_rows().await?;
                self.write_changes(changes).await
            }
        }
    }

    pub async fn reconsider(&mut self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        Err(self.tables.reconsider(&mut self.link, error).await)
    }

    pub fn owes_build(&self) -> bool {
        self.tables.owes_build
    }

    /// See [`Tables::build`]. It waits for a later call while some rows are still on their way into their tables.
    pub async fn build(&mut self, position: Option<Lsn>) -> Result<()> {
        match self.link.in_transaction() || self.reloads.has_merges() || !self.queue.is_empty() {
            true => Ok(()),
            false => self.tables.build(&mut self.link, position).await,
        }
    }

    /// Whether rows, or a merge, may be waiting for the keys of another shard.
    pub fn awaits_other_shards(&self) -> bool {
        !self.waiting.is_empty() || self.reloads.has_merges() && self.tables.has_merged()
    }

    /// The queue's changes are later than these rows, which must not get behind them.
    async fn try_waiting_rows(&mut self) -> Result<()> {
        if self.waiting.is_empty() || !self.queue.is_empty() {
            return Ok(());
        }
        for (target, rows) in self.waiting.take_all() {
            // A shard that has a new destination is read into it.
            if let Some(table) = rows.tables().first()
                && self.tables.target_of(&mut self.link, table)? == target
            {
                self.write_changes(&Vec::from_iter(rows.changes())).await?;
            }
        }
        Ok(())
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
        self.waiting.check(|_, _| self.options.move_timeout)?;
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
        self.waiting.save(&mut self.tables.records)?;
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
                let rest = changes.get(applied..).unwrap_or_default();
                if let Some(&first) = rest.first() {
                    self.reserve_targets(first).await?;
                }
                applied += self.write_stretch(rest, true).await?;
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

    /// DDL that takes a table for this sink's own could not be undone if another sink had just merged into it.
    async fn reserve_targets(&mut self, change: Change<'_>) -> Result<()> {
        for table in [change.previous_table().unwrap_or(change.table()), change.table()] {
            let target = self.tables.target_of(&mut self.link, table)?;
            self.link.reserve(&self.link.dialect().table(&target)).await?;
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
        while !self.waiting.is_empty()
            && !self.link.in_transaction()
            && let Some(checkpoint) = self.checkpoint.stored().cloned()
        {
            self.try_waiting_rows().await?;
            self.commit(&checkpoint).await?;
            // This source's other shards have nothing more to come.
            let is_done = |target: &_, holder: &str| self.tables.writes(target, holder);
            self.waiting.check(
                |target, holder| if is_done(target, holder) { Duration::ZERO } else { Duration::MAX },
            )?;
            tokio::time::sleep(WAITING_POLL).await;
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
}

/// Whether the source says when a reload ends. Kafka passes on only the truncate that begins one.
fn stages_reloads(options: &JdbcSink) -> bool {
    options.source.is_some() && options.query.is_none()
}
