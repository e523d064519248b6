//! The connection to the target, and the transaction on it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::catalog::TargetName;
use super::connect::connect;
use super::dialect::Dialect;
use super::marks;
use super::sqlstate::{DUPLICATE_COLUMN, retry_if};
use super::target::Target;
use crate::job::JdbcSink;
use crate::model::{Error, Result};
use crate::server::{Feed, Marks};

const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const LOCK_POLL: Duration = Duration::from_millis(20);

pub struct Link {
    options: Arc<JdbcSink>,
    main: Box<dyn Target>,
    spare: Option<Box<dyn Target>>,
    /// The quoted names of the tables that the open transaction has written to; `None` between transactions.
    written: Option<HashSet<String>>,
    /// Whether foreign keys are suspended, once that has been tried.
    suspended: Option<bool>,
    /// Whether [`lock_tables`](Self::lock_tables) has been given up.
    has_no_locks: bool,
    /// The keys of the locks that stand for [reserved](Self::reserve) tables.
    reserved: Vec<u32>,
    /// `None` until the first write, and unless the sink marks its writes.
    marks: Option<Marks>,
}

impl Link {
    pub async fn open(options: &Arc<JdbcSink>) -> Result<Self> {
        let main = connect(options).await?;
        let mut link = Self {
            options: Arc::clone(options),
            main,
            spare: None,
            written: None,
            suspended: None,
            has_no_locks: false,
            reserved: Vec::new(),
            marks: None,
        };
        if options.fire_triggers == Some(false) && !link.ddl_commits() && !link.become_replica().await? {
            return Err(Error::invalid_job(
                "fire_triggers is false, but the sink's user may not silence triggers. As an administrator, run \
                 ALTER ROLE … SET session_replication_role = replica for that user",
            ));
        }
        // What a trigger writes would be marked too, and so would never reach the other side.
        if options.marks_writes {
            link.become_replica().await?;
        }
        // The target is to get the source's foreign keys and triggers, whose work is in the changes already.
        if options.copies_schema {
            link.suspends_foreign_keys().await?;
        }
        Ok(link)
    }

    /// Whether the sink can write in any order, whatever foreign keys the target has.
    pub async fn suspends_foreign_keys(&mut self) -> Result<bool> {
        Ok(self.ddl_commits() || self.become_replica().await?)
    }

    pub fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::clone(self.main.dialect())
    }

    pub fn ddl_commits(&self) -> bool {
        self.main.dialect().syntax().ddl_commits
    }

    /// Whether the session enforces no foreign key and fires no ordinary trigger.
    pub fn is_replica(&self) -> bool {
        self.suspended == Some(true)
    }

    /// The connection for DDL, and for the queries that it rests on. That is inside the transaction if
    /// the server can roll DDL back; if not, the transaction must not have used the table.
    pub async fn ddl(&mut self) -> Result<&mut dyn Target> {
        if self.ddl_commits() { self.outside().await } else { self.transaction().await }
    }

    /// The same, without beginning a transaction.
    pub async fn outside_if_ddl_commits(&mut self) -> Result<&mut dyn Target> {
        if self.ddl_commits() { self.outside().await } else { Ok(self.target()) }
    }

    /// Runs DDL that may be refused. The outer error is one that the transaction does not survive.
    pub async fn attempt(&mut self, sql: &str) -> Result<Result<()>> {
        let running = |error: Error| error.context(format_args!("running `{sql}`"));
        Ok(self.try_ddl(sql).await.map_err(running)?.map_err(running))
    }

    /// The same, with the server's bare error.
    pub async fn try_ddl(&mut self, sql: &str) -> Result<Result<()>> {
        let (needs_savepoint, target) = (!self.ddl_commits(), self.ddl().await?);
        if needs_savepoint {
            // A table with checks pending cannot be altered.
            target.execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED").await?;
            target.savepoint().await?;
        }
        match target.execute(sql).await.map(drop) {
            outcome if needs_savepoint => target.end_savepoint(outcome).await,
            Err(error) if error.is_retryable() => Err(error),
            outcome => Ok(outcome),
        }
    }

    /// The connection, inside the transaction if one is open.
    pub fn target(&mut self) -> &mut dyn Target {
        &mut *self.main
    }

    pub fn in_transaction(&self) -> bool {
        self.written.is_some()
    }

    /// The connection, inside the transaction.
    pub async fn transaction(&mut self) -> Result<&mut dyn Target> {
        if self.written.is_none() {
            let begin = self.begin().await?;
            self.main.execute(&begin).await?;
            self.written = Some(HashSet::new());
        }
        Ok(self.target())
    }

    /// The statements that begin a transaction.
    async fn begin(&mut self) -> Result<String> {
        let begin = self.main.dialect().syntax().begin;
        Ok(self.marks().await?.map_or_else(|| begin.to_owned(), |marks| format!("{begin}; {}", marks.mark())))
    }

    async fn marks(&mut self) -> Result<Option<&Marks>> {
        if self.options.marks_writes && self.marks.is_none() {
            let options = Arc::clone(&self.options);
            self.marks = Some(marks::find_or_create(&options, self.outside().await?).await?);
        }
        Ok(self.marks.as_ref())
    }

    /// Tells a job that reads the target, and skips marked writes, that this sink is about to write to the table.
    pub async fn announce(&mut self, name: &TargetName) -> Result<()> {
        let (writer, alters) = (self.options.source_id.clone(), self.options.alters_tables());
        let feed = Feed { writer, schema: name.schema.clone(), table: name.table.clone(), alters };
        let Some(marks) = self.marks().await?.filter(|marks| !marks.feeds.contains(&feed)) else {
            return Ok(());
        };
        let sql = marks.addition(&feed);
        self.write_outside(&sql).await
    }

    /// Changes rows [outside](Self::outside) the transaction.
    pub async fn write_outside(&mut self, sql: &str) -> Result<()> {
        if !self.options.marks_writes {
            return self.outside().await?.execute(sql).await.map(drop);
        }
        let (begin, is_replica) = (self.begin().await?, self.is_replica());
        let role = if is_replica { "; SET LOCAL session_replication_role = replica" } else { "" };
        let target = self.outside().await?;
        for statements in [&format!("{begin}{role}"), sql, "COMMIT"] {
            target.execute(statements).await?;
        }
        Ok(())
    }

    /// Changes rows in the open transaction, or else in one of their own. Where DDL commits, that is always so.
    pub async fn write_beside_ddl(&mut self, sql: &str) -> Result<()> {
        match self.in_transaction() && !self.ddl_commits() {
            true => self.main.execute(sql).await.map(drop),
            false => self.write_outside(sql).await,
        }
    }

    /// Notes that the open transaction holds a lock on this table.
    pub fn note_written(&mut self, table: &str) {
        if let Some(written) = self.written.as_mut().filter(|written| !written.contains(table)) {
            written.insert(table.to_owned());
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.spare = None;
        if self.written.take().is_some() {
            self.main.execute("COMMIT").await?;
        }
        for key in std::mem::take(&mut self.reserved) {
            self.main.unlock(key).await?;
        }
        Ok(())
    }

    /// Keeps other sinks from altering a table until the next commit, so that DDL which is planned from now on
    /// still fits when it runs.
    pub async fn reserve(&mut self, table: &str) -> Result<()> {
        if !self.ddl_commits() {
            let lock = format!("LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE");
            return self.transaction().await?.execute(&lock).await.map(drop);
        }
        let key = crc32fast::hash(table.as_bytes());
        if self.has_no_locks || self.reserved.contains(&key) {
            return Ok(());
        }
        let mut has_waited = false;
        while !self.main.try_lock(key).await? {
            // The other sink may be waiting for this one, and the server would not see the deadlock.
            if self.in_transaction() || !self.reserved.is_empty() {
                return Err(Error::transient(format!("another sink is altering {table}")));
            } else if !std::mem::replace(&mut has_waited, true) {
                tracing::info!("waiting for another sink to alter {table}");
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
        self.reserved.push(key);
        Ok(())
    }

    /// Keeps other sinks with the same records from preparing tables. A server may have no such locks, or a
    /// pooler may have kept one, and a sink that has one source then does without.
    pub async fn lock_tables(&mut self) -> Result<()> {
        let (key, started) = (self.lock_key(), Instant::now());
        while !self.has_no_locks {
            match self.main.try_lock(key).await {
                Ok(true) => break,
                Ok(false) if started.elapsed() < LOCK_PATIENCE => tokio::time::sleep(LOCK_POLL).await,
                Ok(false) if self.options.has_siblings() => {
                    return Err(Error::transient("another sink is still preparing its tables in the target"));
                }
                Err(error) if error.is_retryable() || self.options.has_siblings() => {
                    return Err(error.context("cannot take the lock under which sinks prepare their tables"));
                }
                _ => {
                    tracing::warn!(
                        "cannot lock the target's tables. Start no other job now that writes to them"
                    );
                    self.has_no_locks = true;
                }
            }
        }
        Ok(())
    }

    pub async fn unlock_tables(&mut self) -> Result<()> {
        let key = self.lock_key();
        if self.has_no_locks { Ok(()) } else { self.main.unlock(key).await }
    }

    fn lock_key(&self) -> u32 {
        crc32fast::hash(self.options.fixed_schema().unwrap_or(&self.main.profile().default_schema).as_bytes())
    }

    pub async fn roll_back(&mut self) -> Result<()> {
        if self.written.take().is_some() {
            self.main.execute("ROLLBACK").await?;
        }
        Ok(())
    }

    /// A connection outside the transaction, for work on tables that it has not written to. What
    /// is done there outlasts a rollback, and MySQL's DDL does not commit half a transaction.
    pub async fn outside(&mut self) -> Result<&mut dyn Target> {
        if self.written.is_none() {
            return Ok(self.target());
        }
        let spare = match self.spare.take() {
            Some(spare) => spare,
            None => connect(&self.options).await?,
        };
        Ok(&mut **self.spare.insert(spare))
    }

    /// Stops PostgreSQL from enforcing foreign keys in this session, as its own logical replication
    /// does. Returns false if the user may not, or wants triggers to fire.
    pub async fn become_replica(&mut self) -> Result<bool> {
        if self.options.fire_triggers == Some(true) {
            return Ok(false);
        }
        if let Some(suspended) = self.suspended {
            return Ok(suspended);
        }
        let attempt = "DO $$ BEGIN SET session_replication_role = replica; \
                       EXCEPTION WHEN insufficient_privilege THEN NULL; END $$; SHOW session_replication_role";
        let suspended = self.main.query(attempt).await? == [["replica"]];
        if suspended && self.options.fire_triggers.is_none() {
            tracing::info!(
                "the sink writes with session_replication_role = replica, past foreign keys and triggers"
            );
        }
        Ok(*self.suspended.insert(suspended))
    }

    /// Alters a table without committing any data.
    pub async fn alter(&mut self, table: &str, sql: &str) -> Result<()> {
        let altered = match self.ddl_commits() {
            true => self.alter_outside(table, sql).await,
            false => self.write_beside_ddl(sql).await,
        };
        altered.map_err(|error| retry_if(&DUPLICATE_COLUMN, error))
    }

    async fn alter_outside(&mut self, table: &str, sql: &str) -> Result<()> {
        self.reserve(table).await?;
        if !self.written.as_ref().is_some_and(|written| written.contains(table)) {
            return self.outside().await?.execute(sql).await.map(drop);
        }
        // On this connection the statement would commit, and on another it would wait for this one.
        self.roll_back().await?;
        self.main.execute(sql).await?;
        Err(Error::transient(format!(
            "MySQL cannot add a column to {table} inside a transaction, so the transaction was rolled back. \
             The column is there now, and the changes will be applied again"
        )))
    }
}
