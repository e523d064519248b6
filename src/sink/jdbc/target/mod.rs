//! A connection to the target, behind one interface for all three kinds of server.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "mysql")]
mod mysql_error;
mod postgres;
mod table;

use std::collections::HashSet;

use async_trait::async_trait;

pub use self::postgres::scan_copy;
pub use self::table::{TargetColumn, TargetName, TargetTable};
use crate::job::{JdbcAddress, JdbcSink};
use crate::model::{Datum, Error, Result};
use crate::server::{Connection, quote_identifier};

/// Is shown the values of each row that a scan reads.
pub type Visitor<'a> = &'a mut (dyn FnMut(&[Datum<'_>]) + Send);

#[async_trait]
pub trait Target: Send + Sync {
    fn profile(&self) -> &Profile;

    fn flavor(&self) -> Flavor {
        self.profile().flavor
    }

    /// The connection itself, unless it is MySQL's.
    fn postgres(&mut self) -> Option<&mut Connection> {
        None
    }

    /// Runs statements, and returns how many rows they found: on MySQL all of them, else the last.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// The rows of a short result, with an empty text for NULL.
    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Reads these columns of every row, in no order and in bounded memory.
    async fn scan(&mut self, table: &TargetName, columns: &[&TargetColumn], visit: Visitor<'_>)
    -> Result<()>;

    async fn describe(&mut self, name: &TargetName) -> Result<Option<TargetTable>>;

    /// Creates the table, and its schema if that is missing.
    async fn create_table(&mut self, name: &TargetName, definition: &str) -> Result<()>;

    /// Fails if the user may not create the table. Changes nothing.
    async fn check_create(&mut self, name: &TargetName) -> Result<()>;

    /// Removes every row, as part of the transaction.
    async fn clear(&mut self, table: &TargetTable) -> Result<()> {
        let verb = if table.can_truncate { "TRUNCATE TABLE" } else { "DELETE FROM" };
        self.execute(&format!("{verb} {}", self.flavor().table(&table.name))).await.map(drop)
    }
}

pub async fn connect(options: &JdbcSink) -> Result<Box<dyn Target>> {
    let target: Result<Box<dyn Target>> = match &options.address {
        JdbcAddress::Postgres(endpoint) => postgres::connect(endpoint, options).await,
        #[cfg(feature = "mysql")]
        JdbcAddress::MySql(endpoint) => mysql::connect(endpoint).await,
        #[cfg(not(feature = "mysql"))]
        JdbcAddress::MySql(_) => {
            Err(Error::invalid_job("this gauss-cdc was built without the feature `mysql`"))
        }
    };
    target.map_err(|error| error.context("the Jdbc sink cannot connect"))
}

/// What is learnt of the server on connecting.
pub struct Profile {
    pub flavor: Flavor,
    /// The schema of a table that names none; on MySQL the database, which may be empty.
    pub default_schema: String,
    /// The `pg_type` names that a new column can have.
    pub types: HashSet<String>,
    /// Whether `varchar(n)` counts bytes here, but characters at the source.
    pub has_shorter_strings: bool,
    /// Whether this is the very database that the job reads.
    pub is_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Postgres,
    OpenGauss { empty: Empty },
    MySql,
}

/// What becomes of an empty value. In compatibility mode A, openGauss stores it as NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Empty {
    Kept,
    Refused,
    Null,
}

impl Flavor {
    pub fn identifier(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            _ => quote_identifier(name),
        }
    }

    /// Quotes the name of something to be created, which PostgreSQL would cut short silently.
    pub fn new_identifier(self, name: &str) -> Result<String> {
        let (length, limit, unit) = match self {
            Self::MySql => (name.chars().count(), 64, "characters"),
            _ => (name.len(), 63, "bytes"),
        };
        if !(1..=limit).contains(&length) || name.contains('\0') {
            return Err(Error::invalid_job(format!(
                "the target cannot have the name {name:?}: a name has 1 to {limit} {unit}, and no NUL"
            )));
        }
        Ok(self.identifier(name))
    }

    pub fn table(self, name: &TargetName) -> String {
        format!("{}.{}", self.identifier(&name.schema), self.identifier(&name.table))
    }
}
