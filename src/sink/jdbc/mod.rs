//! The `Jdbc` sink: applies changes to PostgreSQL, openGauss, MySQL or MariaDB.
//!
//! ```text
//! batches ─► backlog ─► tables ─────────► fold ──────────► apply ───────► commit
//!            a few MB   create, follow    the net effect   a statement    with the checkpoint,
//!                       schema changes    on each key      per kind       if transactional
//! ```
//!
//! One target transaction runs from one [`Sink::commit`] to the next, so readers see whole
//! transactions of a source database. Within it the backlog is written out whenever it fills, so
//! memory is bounded.
//!
//! A crash between the target's commit and the job's checkpoint replays changes. That is harmless
//! where every change is "make the row with this key so" and nothing but the key constrains the
//! table. Everywhere else (no key, a second unique index, a foreign key, a `query`, a moved row, a
//! staged reload, several shards, a job that follows schema changes) the sink is transactional: the
//! checkpoint commits with the data, and nothing is replayed.

mod admission;
mod apply;
mod backlog;
mod binary;
mod catalog;
mod check;
mod checkpoint;
mod connect;
mod dialect;
mod evolution;
mod fit;
mod fold;
mod form;
mod link;
mod loss;
mod mapping;
mod marks;
mod mender;
mod misfits;
mod query;
mod reading;
mod records;
mod refusal;
mod reload;
mod runs;
pub mod schema;
mod session;
pub mod shard;
mod sql;
mod sqlstate;
mod standing;
mod statement;
mod tables;
mod target;
mod triggers;
mod types;
mod value;
#[cfg(test)]
mod value_tests;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use self::backlog::Backlog;
pub use self::catalog::{TargetColumn, TargetName};
use self::checkpoint::CheckpointRow;
pub use self::connect::connect;
pub use self::dialect::postgres::begin_snapshot;
pub use self::form::Field;
pub use self::mapping::{Mapping, key, target_name, unchecked_target_name};
pub use self::mender::Mender;
pub use self::reading::{DateTime, Digits};
use self::records::Records;
pub use self::records::foreign_shards;
use self::session::Session;
pub use self::standing::Standing;
pub use self::target::Target;
pub use self::target::postgres::scan_batches;
pub use self::value::without_padding;
use super::{Capabilities, History, Sink, SinkContext};
use crate::job::JdbcSink;
use crate::model::{Batch, Checkpoint, Error, Lsn, Result, Table, TableName};

/// Applies changes to a database.
pub struct Jdbc {
    options: Arc<JdbcSink>,
    backlog: Backlog,
    /// Taken out for each use, so that an error or a cancelled call drops the connection, and the
    /// server rolls back.
    session: Option<Session>,
    /// Holds the session while it writes one portion, so that the next can gather meanwhile, and
    /// while it waits for a merge.
    writing: JoinSet<Result<Session>>,
    /// Dropped to end that wait.
    interrupt: Option<oneshot::Sender<()>>,
    is_transactional: bool,
    /// Whether some rows wait for another shard.
    is_waiting: bool,
    /// Whether the target's indexes and constraints are still to be built.
    owes_build: bool,
}

impl Jdbc {
    pub fn new(options: &JdbcSink) -> Self {
        Self {
            options: Arc::new(options.clone()),
            backlog: Backlog::default(),
            session: None,
            writing: JoinSet::new(),
            interrupt: None,
            is_transactional: false,
            is_waiting: false,
            owes_build: false,
        }
    }

    async fn take_session(&mut self) -> Result<Session> {
        self.interrupt = None;
        match self.writing.join_next().await {
            Some(written) => written.map_err(Error::fatal)?,
            None => self.session.take().ok_or_else(|| Error::transient("the Jdbc sink is not connected")),
        }
    }

    /// An idle job may not call again for long, so a merge is seen through without it.
    fn put_back(&mut self, mut session: Session) {
        (self.is_waiting, self.owes_build) = (session.awaits_other_shards(), session.owes_build());
        if !session.awaits_merge() {
            self.session = Some(session);
            return;
        }
        let (interrupt, interrupted) = oneshot::channel();
        self.interrupt = Some(interrupt);
        self.writing.spawn(async move {
            let merged = session.finish_merges(interrupted).await;
            session.reconsider(merged).await.map(|()| session)
        });
    }
}

#[async_trait]
impl Sink for Jdbc {
    async fn check(&mut self, context: &SinkContext) -> Result<()> {
        check::check(&self.options, context).await
    }

    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>> {
        self.writing.shutdown().await;
        (self.session, self.backlog) = Default::default();
        let (session, stored) = Session::open(&self.options, context).await?;
        self.is_transactional = session.is_transactional();
        self.session = Some(session);
        Ok(stored)
    }

    async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        let mut session = self.take_session().await?;
        let lost = session.resume(history).await?;
        self.put_back(session);
        Ok(lost)
    }

    async fn destinations(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        let mut session = self.take_session().await?;
        let found = tables.iter().map(|table| session.destination(table)).collect();
        self.put_back(session);
        Ok(found)
    }

    async fn holds_rows(&mut self, table: &Table) -> Result<bool> {
        let mut session = self.take_session().await?;
        let holds_rows = session.holds_rows(table).await?;
        self.put_back(session);
        Ok(holds_rows)
    }

    fn capabilities(&self) -> Capabilities {
        // A database appends to its index faster than it inserts into it, and fills the pages better.
        Capabilities::default()
            .with_transactional(self.is_transactional)
            .with_rolls_back(true)
            .with_key_order(true)
            .with_keeps_copy(self.options.query.is_none())
            .with_separates_shards(self.options.query.is_none())
            .with_stages_reloads(self.options.query.is_none())
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.backlog.push(batch);
        if let Some(written) = self.writing.try_join_next() {
            self.session = Some(written.map_err(Error::fatal)??);
        }
        while self.backlog.is_full() || self.session.is_some() && self.backlog.is_ready_early() {
            let mut session = self.take_session().await?;
            let portion = self.backlog.take_ready();
            self.writing.spawn(async move {
                let written = session.write(&portion.changes()).await;
                session.reconsider(written).await.map(|()| session)
            });
        }
        Ok(())
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let mut session = self.take_session().await?;
        let mut outcome = session.write(&self.backlog.take_all().changes()).await;
        if outcome.is_ok() {
            outcome = session.commit(checkpoint).await;
        }
        session.reconsider(outcome).await?;
        self.put_back(session);
        Ok(())
    }

    fn awaits_commit(&self) -> bool {
        self.is_waiting
    }

    async fn finish(&mut self) -> Result<()> {
        let mut session = self.take_session().await?;
        let finished = session.finish().await;
        session.reconsider(finished).await?;
        session.build(None).await?;
        self.put_back(session);
        Ok(())
    }

    async fn settle(&mut self, position: Lsn) -> Result<()> {
        if self.owes_build {
            let mut session = self.take_session().await?;
            session.build(Some(position)).await?;
            self.put_back(session);
        }
        Ok(())
    }

    async fn forget(&mut self, context: &SinkContext) -> Result<()> {
        let target = &mut *connect(&self.options).await?;
        let checkpoint = CheckpointRow::new(&self.options, target, context.id())?;
        reload::forget(target, &checkpoint).await?;
        Records::forget(&self.options, target, &checkpoint, context.id()).await?;
        marks::forget(&self.options, target).await?;
        schema::Carried::forget(&self.options, target).await?;
        checkpoint.remove(target).await
    }
}
