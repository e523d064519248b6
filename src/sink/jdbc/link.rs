//! The connection to the target, and the transaction on it.

use std::collections::HashSet;
use std::sync::Arc;

use super::connect::connect;
use super::target::Target;
use crate::job::JdbcSink;
use crate::model::{Error, Result};

pub struct Link {
    options: Arc<JdbcSink>,
    main: Box<dyn Target>,
    spare: Option<Box<dyn Target>>,
    /// The quoted names of the tables that the open transaction has written to; `None` between transactions.
    written: Option<HashSet<String>>,
    /// Whether foreign keys are suspended, once that has been tried.
    suspended: Option<bool>,
}

impl Link {
    pub async fn open(options: &Arc<JdbcSink>) -> Result<Self> {
        let main = connect(options).await?;
        Ok(Self { options: Arc::clone(options), main, spare: None, written: None, suspended: None })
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
            self.main.execute(self.main.dialect().syntax().begin).await?;
            self.written = Some(HashSet::new());
        }
        Ok(self.target())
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
    /// does. Returns false if the user may not.
    pub async fn suspend_foreign_keys(&mut self) -> Result<bool> {
        if let Some(suspended) = self.suspended {
            return Ok(suspended);
        }
        let attempt = "DO $$ BEGIN SET session_replication_role = replica; \
                       EXCEPTION WHEN insufficient_privilege THEN NULL; END $$; SHOW session_replication_role";
        let suspended = self.main.query(attempt).await? == [["replica"]];
        if suspended {
            tracing::info!(
                "the target has foreign keys, so the sink writes with session_replication_role = replica"
            );
        }
        Ok(*self.suspended.insert(suspended))
    }

    /// Creates or alters a table without committing any data.
    pub async fn alter(&mut self, table: &str, sql: &str) -> Result<()> {
        if !self.main.dialect().syntax().ddl_commits {
            return self.main.execute(sql).await.map(drop);
        }
        if !self.written.as_ref().is_some_and(|written| written.contains(table)) {
            return self.outside().await?.execute(sql).await.map(drop);
        }
        // On this connection the statement would commit, and on another it would wait for this one.
        self.main.execute("ROLLBACK").await?;
        self.main.execute(sql).await?;
        Err(Error::transient(format!(
            "MySQL cannot add a column to {table} inside a transaction, so the transaction was rolled back. \
             The column is there now, and the changes will be applied again"
        )))
    }
}
