//! The sink between one `open` and the next.

use std::sync::Arc;

use super::apply;
use super::checkpoint::{self, CheckpointRow};
use super::link::Link;
use super::query;
use super::runs::Runs;
use super::tables::Tables;
use crate::fail_point;
use crate::job::JdbcSink;
use crate::model::{Change, ChangeKind, Checkpoint, Result, TableName};
use crate::sink::SinkContext;

pub struct Session {
    options: Arc<JdbcSink>,
    link: Link,
    tables: Tables,
    checkpoint: CheckpointRow,
    /// Whether the checkpoint row exists. Once it does, it is kept up to date for good.
    transactional: bool,
    has_moved_rows: bool,
}

impl Session {
    pub async fn open(options: &Arc<JdbcSink>, context: &SinkContext) -> Result<(Self, Option<Checkpoint>)> {
        let mut link = Link::open(options).await?;
        let mut checkpoint = CheckpointRow::new(options, link.target(), context.id())?;
        let transactional = checkpoint.load(link.target()).await?;
        let stored = checkpoint.stored().cloned();
        let mut tables = Tables::new(options, context.tables(), context.is_first_run() && stored.is_none());
        if options.query.is_none() {
            tables.prepare_known(&mut link).await?;
        }
        let options = Arc::clone(options);
        let mut session = Self { options, link, tables, checkpoint, transactional, has_moved_rows: false };
        session.become_transactional_if_needed().await?;
        Ok((session, stored))
    }

    pub fn recall(&mut self, names: &[TableName]) {
        self.tables.recall(self.link.target(), names);
    }

    pub fn is_transactional(&self) -> bool {
        self.transactional
    }

    pub async fn write(&mut self, changes: &[Change<'_>]) -> Result<()> {
        match &self.options.query {
            Some(sql) => query::run(&mut self.link, &self.options, sql, changes).await,
            None => self.write_changes(changes).await,
        }
    }

    pub async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.become_transactional_if_needed().await?;
        if self.transactional && (self.link.in_transaction() || self.checkpoint.stored() != Some(checkpoint))
        {
            self.checkpoint.store(self.link.transaction().await?, checkpoint).await?;
        }
        fail_point::pass("jdbc-before-commit");
        self.link.commit().await?;
        fail_point::pass("jdbc-after-commit");
        Ok(())
    }

    async fn become_transactional_if_needed(&mut self) -> Result<()> {
        let needed =
            checkpoint::is_required(&self.options) || self.tables.forbid_replay() || self.has_moved_rows;
        if needed && !self.transactional {
            self.checkpoint.create(self.link.outside().await?).await?;
            self.transactional = true;
        }
        Ok(())
    }

    async fn write_changes(&mut self, changes: &[Change<'_>]) -> Result<()> {
        let Self { options, link, tables, has_moved_rows, .. } = self;
        // All DDL comes first, when MySQL is least likely to be inside a transaction.
        let mut runs = Runs::default();
        for &change in changes {
            let mapping = match tables.mapping(change) {
                Some(mapping) => mapping,
                None => {
                    // A run is applied table by table, so it must hold only one shape of each.
                    if tables.is_mapped(change.table()) {
                        runs.end_run();
                    }
                    tables.map(link, change).await?
                }
            };
            if change.kind() == ChangeKind::Truncate {
                tables.check_truncate(&mapping)?;
            }
            if change.kind() != ChangeKind::Schema {
                runs.push(mapping, change);
            }
        }
        *has_moved_rows |= runs.has_move();
        for run in &runs.finish() {
            apply::apply(link.transaction().await?, options, run).await?;
            for table in run.chunk_by(|left, right| Arc::ptr_eq(&left.mapping, &right.mapping)) {
                link.note_written(&table[0].mapping.target.name);
            }
        }
        Ok(())
    }
}
