//! The sink between one `open` and the next.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use super::apply;
use super::checkpoint::{self, CheckpointRow};
use super::link::Link;
use super::query;
use super::reload::{Journal, Reloads};
use super::runs::Runs;
use super::tables::Tables;
use crate::fail_point;
use crate::job::JdbcSink;
use crate::model::{Change, ChangeKind, Checkpoint, Result, TableName};
use crate::sink::{History, SinkContext};

pub struct Session {
    options: Arc<JdbcSink>,
    link: Link,
    tables: Tables,
    checkpoint: CheckpointRow,
    reloads: Reloads,
    /// Whether the source says when a reload ends. Kafka passes on only the truncate that begins one.
    stages_reloads: bool,
    has_moved_rows: bool,
}

impl Session {
    pub async fn open(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<(Self, Option<Checkpoint>)> {
        let mut link = Link::open(options).await?;
        let mut checkpoint = CheckpointRow::new(options, link.target(), context.id())?;
        checkpoint.load(link.target()).await?;
        let stored = checkpoint.stored().cloned();
        let mut tables = Tables::new(options, context.tables(), context.is_first_run() && stored.is_none());
        if options.query.is_none() {
            tables.prepare_known(&mut link).await?;
        }
        let (reloads, options) = (Reloads::new(options, &checkpoint), Arc::clone(options));
        let mut session =
            Self { options, link, tables, checkpoint, reloads, stages_reloads: false, has_moved_rows: false };
        session.become_transactional_if_needed().await?;
        Ok((session, stored))
    }

    pub async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        match history.delivered() {
            Some(names) => self.tables.recall(self.link.target(), names),
            None if self.options.query.is_none() => {
                self.stages_reloads = true;
                self.tables.end_first_run();
                return self.reloads.resume(self.link.target(), &self.checkpoint, history.reloading()).await;
            }
            None => {}
        }
        Ok(Vec::new())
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
        while let Some((table, journal)) = self.reloads.reopen(self.link.target()).await? {
            self.replay(&journal).await?;
            self.reloads.end(&mut self.link, BTreeSet::from([&table])).await?;
        }
        self.commit_transaction(checkpoint).await?;
        // Only now, so that each run gets closer to the changes that would mend the rows.
        self.reloads.refusal().cloned().map_or(Ok(()), Err)
    }

    async fn commit_transaction(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.become_transactional_if_needed().await?;
        if self.is_transactional()
            && (self.link.in_transaction() || self.checkpoint.stored() != Some(checkpoint))
        {
            self.checkpoint.store(self.link.transaction().await?, checkpoint).await?;
        }
        fail_point::pass("jdbc-before-commit");
        self.link.commit().await?;
        fail_point::pass("jdbc-after-commit");
        self.reloads.after_commit();
        Ok(())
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
                self.commit_transaction(&checkpoint).await?;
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

    async fn replay(&mut self, journal: &Journal) -> Result<()> {
        for entry in journal.entries() {
            let batch = journal.changes(self.link.target(), entry).await?;
            self.write_changes(&Vec::from_iter(batch.changes())).await?;
        }
        Ok(())
    }

    async fn become_transactional_if_needed(&mut self) -> Result<()> {
        if checkpoint::is_required(&self.options) || self.tables.forbid_replay() || self.has_moved_rows {
            self.checkpoint.create_if_missing(&mut self.link).await?;
        }
        Ok(())
    }

    async fn write_changes(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let Self { options, link, tables, checkpoint, reloads, stages_reloads, has_moved_rows } = self;
        // All DDL comes first, when MySQL is least likely to be inside a transaction.
        let (mut runs, mut held, mut loaded) = (Runs::default(), Vec::<Change<'_>>::new(), BTreeSet::new());
        for &change in changes {
            let (kind, name) = (change.kind(), change.table().name());
            let begins_reload = kind == ChangeKind::Truncate && change.is_snapshot() && *stages_reloads;
            if begins_reload {
                reloads.abandon(link, name).await?;
                held.retain(|change| change.table().name() != name);
                loaded.remove(name);
                tables.refresh(link.target(), change.table())?;
            } else if reloads.is_merging(name) {
                held.extend((kind != ChangeKind::Loaded).then_some(change));
                continue;
            }
            let mut mapping = match tables.mapping(change) {
                Some(mapping) => mapping,
                None => {
                    // A run is applied table by table, so it must hold only one shape of each.
                    if tables.is_mapped(change.table()) {
                        runs.end_run();
                    }
                    tables.map(link, change).await?
                }
            };
            if kind == ChangeKind::Truncate {
                tables.check_truncate(&mapping)?;
            }
            if begins_reload && reloads.begin(link, checkpoint, &mapping).await? {
                continue;
            }
            if let Some(staging) = reloads.staging(&mapping) {
                mapping = staging.redirect(link, mapping).await?;
            }
            match kind {
                ChangeKind::Schema => {}
                // The merge waits for the rest of these changes: in mid-transaction, a constraint
                // that the source deferred need not hold.
                ChangeKind::Loaded => _ = loaded.insert(name),
                _ => runs.push(mapping, change),
            }
        }
        *has_moved_rows |= runs.has_move();
        for run in &runs.finish() {
            apply::apply(link.transaction().await?, options, run).await?;
            for table in run.chunk_by(|left, right| Arc::ptr_eq(&left.mapping, &right.mapping)) {
                link.note_written(&table[0].mapping.table);
            }
        }
        reloads.hold(link, &held).await?;
        reloads.end(link, loaded).await
    }
}
