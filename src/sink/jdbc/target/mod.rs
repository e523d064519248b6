//! A connection to the target, behind one interface for all three kinds of server.

#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "mysql")]
mod mysql_error;
pub mod postgres;

use std::sync::Arc;

use async_trait::async_trait;

use super::catalog::{Stamp, TargetColumn, TargetName, TargetTable};
use super::dialect::Dialect;
use crate::model::{Datum, Result};
use crate::server::Connection;

/// Is shown the values of each row that a scan reads.
pub type Visitor<'a> = &'a mut (dyn FnMut(&[Datum<'_>]) + Send);

#[async_trait]
pub trait Target: Send + Sync {
    fn profile(&self) -> &Profile;

    fn dialect(&self) -> &Arc<dyn Dialect> {
        &self.profile().dialect
    }

    /// An empty `schema` is the connection's default.
    fn name(&self, schema: &str, table: &str) -> Result<TargetName> {
        let schema = if schema.is_empty() { &self.profile().default_schema } else { schema };
        self.dialect().new_identifier(schema)?;
        self.dialect().new_identifier(table)?;
        Ok(TargetName { schema: schema.to_owned(), table: table.to_owned() })
    }

    /// The connection itself, if it takes `COPY`.
    fn copier(&mut self) -> Option<&mut Connection> {
        None
    }

    /// Runs statements, and returns how many rows they found: on MySQL all of them, else the last.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// The rows of a short result, with an empty text for NULL.
    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Reads these columns of every row of what follows `FROM`, in no order and in bounded memory.
    async fn scan(&mut self, table: &str, columns: &[&TargetColumn], visit: Visitor<'_>) -> Result<()>;

    async fn describe(&mut self, name: &TargetName) -> Result<Option<TargetTable>>;

    /// The stamp of each table that exists.
    async fn stamps(&mut self, names: &[&TargetName]) -> Result<Vec<Option<Stamp>>>;

    /// Takes a lock that only means something to gauss-cdc, if it is free. It lasts until `unlock` or the
    /// connection's end.
    async fn try_lock(&mut self, key: u32) -> Result<bool>;

    async fn unlock(&mut self, key: u32) -> Result<()>;

    /// Tells this database from others. Not to be asked inside a transaction.
    async fn identity(&mut self) -> Result<String>;

    /// Fails if the user may not alter the table. Changes nothing.
    async fn check_alter(&mut self, name: &TargetName) -> Result<()>;

    async fn has_rows(&mut self, table: &TargetTable) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} LIMIT 1", self.dialect().own_rows(table));
        Ok(!self.query(&sql).await?.is_empty())
    }

    /// Creates the table, and its schema if that is missing.
    async fn create_table(&mut self, name: &TargetName, definition: &str) -> Result<()>;

    /// Fails if the user may not create the table. Changes nothing.
    async fn check_create(&mut self, name: &TargetName) -> Result<()>;

    async fn savepoint(&mut self) -> Result<()> {
        self.execute("SAVEPOINT gauss_cdc").await.map(drop)
    }

    /// Keeps what was done since the savepoint, or undoes it if it failed. The outer error is one
    /// that the transaction does not survive.
    async fn end_savepoint(&mut self, outcome: Result<()>) -> Result<Result<()>> {
        let undo = match &outcome {
            Ok(()) => "",
            Err(error) if error.is_retryable() || error.sqlstate().is_none() => return Err(error.clone()),
            Err(_) => "ROLLBACK TO SAVEPOINT gauss_cdc; ",
        };
        self.execute(&format!("{undo}RELEASE SAVEPOINT gauss_cdc")).await.map(|_| outcome)
    }
}

/// What is learnt of the server on connecting.
pub struct Profile {
    pub dialect: Arc<dyn Dialect>,
    /// The schema of a table that names none; on MySQL the database, which may be empty.
    pub default_schema: String,
    /// Whether this is the very database that the job reads.
    pub is_source: bool,
    /// What follows the columns of a new table, from a space on.
    pub table_options: String,
}
