//! SQL for the tests.

use std::ops::Deref;
use std::str::FromStr;

use gauss_cdc::Result;
use gauss_cdc::internals::{Connection, Endpoint, Lsn, Record};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Job, Replica, Server, eventually, within};

/// One SQL connection, opened when first used and again after it broke.
pub struct Session {
    endpoint: Endpoint,
    connection: Mutex<Option<Connection>>,
}

impl Session {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, connection: Mutex::new(None) }
    }

    async fn connection(&self) -> Result<MappedMutexGuard<'_, Connection>> {
        let mut slot = self.connection.lock().await;
        if slot.is_none() {
            *slot = Some(Connection::open(&self.endpoint).await?);
        }
        Ok(MutexGuard::map(slot, |slot| slot.as_mut().unwrap()))
    }

    /// Closes the connection, which rolls back its transaction.
    pub async fn disconnect(&self) {
        *self.connection.lock().await = None;
    }

    async fn attempt<T>(&self, sql: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = within(sql, work).await;
        if outcome.as_ref().is_err_and(|error| error.is_retryable()) {
            self.disconnect().await;
        }
        outcome
    }

    pub async fn try_execute(&self, sql: &str) -> Result<()> {
        self.attempt(sql, async { self.connection().await?.execute(sql).await.map(drop) }).await
    }

    /// Runs statements. Several in one string are one transaction.
    pub async fn execute(&self, sql: &str) {
        self.try_execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    pub async fn query(&self, sql: &str) -> Vec<Record> {
        let records = self.attempt(sql, async { self.connection().await?.query(sql, &[]).await });
        records.await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Each row of a query, with `|` between its values and `NULL` for a null.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let line =
            |record: &Record| Vec::from_iter(record.fields().map(|field| field.unwrap_or("NULL"))).join("|");
        self.query(sql).await.iter().map(line).collect()
    }

    /// The first column of every row, with `NULL` for a null.
    pub async fn column(&self, sql: &str) -> Vec<String> {
        self.query(sql).await.iter().map(|record| record.optional(0).unwrap_or("NULL").to_owned()).collect()
    }

    /// The one value that a query gives.
    pub async fn value<T: FromStr>(&self, sql: &str) -> T {
        let values = self.column(sql).await;
        let [value] = &values[..] else { panic!("{sql} gave {} rows", values.len()) };
        value.parse().unwrap_or_else(|_| panic!("{sql} gave {value:?}"))
    }

    /// Polls until a query gives a row.
    pub async fn wait_for_row(&self, sql: &str) {
        eventually(sql, async || !self.query(sql).await.is_empty()).await;
    }
}

/// A case's own database, with a [`Session`] on it.
pub struct Database {
    pub server: Server,
    pub name: String,
    session: Session,
}

impl Deref for Database {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Database {
    pub(super) fn new(server: Server, name: String) -> Self {
        Self { session: Session::new(server.endpoint(&name)), server, name }
    }

    /// The same database on a standby of its server.
    pub fn on(&self, server: &Server) -> Self {
        Self::new(server.clone(), self.name.clone())
    }

    pub fn url(&self) -> String {
        self.server.url(&self.name)
    }

    pub fn endpoint(&self) -> Endpoint {
        self.server.endpoint(&self.name)
    }

    /// A further session, for a concurrent transaction.
    pub fn session(&self) -> Session {
        Session::new(self.endpoint())
    }

    /// `database.schema.table`, from `schema.table` or a table of `public`.
    pub fn qualify(&self, table: &str) -> String {
        qualify(&self.name, table)
    }

    /// Creates a table with REPLICA IDENTITY FULL.
    pub async fn create_table(&self, table: &str, columns: &str) {
        self.execute(&format!("CREATE TABLE {table} ({columns}); ALTER TABLE {table} REPLICA IDENTITY FULL"))
            .await;
    }

    /// Creates a table of `id int PRIMARY KEY, v text` that holds the ids from 1 to `rows`.
    pub async fn create_numbered(&self, table: &str, rows: u32) {
        self.create_table(table, "id int PRIMARY KEY, v text").await;
        self.execute(&format!("INSERT INTO {table} SELECT g, 'first' FROM generate_series(1, {rows}) g"))
            .await;
    }

    /// Expects this output to replay strictly into what the tables hold now.
    pub async fn assert_replays(&self, tables: &[&str], output: &str) {
        Replica::strict(self, tables).await.apply(output).assert_matches(self).await;
    }

    /// Whether the database has openGauss's dolphin extension.
    pub async fn has_dolphin(&self) -> bool {
        !self.query("SELECT 1 FROM pg_extension WHERE extname = 'dolphin'").await.is_empty()
    }

    /// A collation that differs from byte order, where the server has one.
    pub async fn linguistic_collation(&self) -> String {
        let query = "SELECT coalesce(max(collname::text), 'C') FROM pg_collation
                     WHERE collname IN ('en-x-icu', 'en_US.utf8') AND getdatabaseencoding() = 'UTF8'";
        self.value(query).await
    }

    /// A job that reads these tables, with a slot and a state folder of its own.
    pub fn job(&self, tables: &[&str]) -> Job {
        Job::new(self, tables)
    }

    /// The replication slots of this database.
    pub async fn slots(&self) -> Vec<String> {
        self.column("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()").await
    }

    /// How far a slot is confirmed, once it has been created.
    pub async fn confirmed(&self, slot: &str) -> Option<Lsn> {
        let column = self.server.pick("confirmed_flush_lsn", "confirmed_flush");
        let sql = format!("SELECT {column} FROM pg_replication_slots WHERE slot_name = '{slot}'");
        self.column(&sql).await.first()?.parse().ok()
    }

    /// The end of the write-ahead log.
    pub async fn wal_end(&self) -> Lsn {
        self.value(self.server.pick("SELECT pg_current_wal_lsn()", "SELECT pg_current_xlog_location()")).await
    }

    /// Waits until a standby has replayed everything committed so far.
    pub async fn wait_until_replayed(&self, standby: &Server) {
        let (end, session) = (self.wal_end().await, standby.session());
        let sql =
            standby.pick("SELECT pg_last_wal_replay_lsn()", "SELECT lsn FROM pg_last_xlog_replay_location()");
        eventually("the standby to replay", async || session.value::<Lsn>(sql).await >= end).await;
    }

    /// Waits until a slot is confirmed past everything committed so far.
    pub async fn wait_until_confirmed(&self, slot: &str) {
        let end = Some(self.wal_end().await);
        eventually("the slot to be confirmed", async || self.confirmed(slot).await >= end).await;
    }

    /// Waits until the server has noticed that a slot's reader is gone.
    pub async fn wait_until_released(&self, slot: &str) {
        self.wait_for_row(&format!(
            "SELECT 1 FROM pg_replication_slots WHERE slot_name = '{slot}' AND NOT active"
        ))
        .await;
    }
}

pub(super) fn qualify(database: &str, table: &str) -> String {
    format!("{database}.{}{table}", if table.contains('.') { "" } else { "public." })
}
