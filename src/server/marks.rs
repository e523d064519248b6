//! The table `gauss_cdc_marks`, through which a sink and the job that reads its target know of each other.
//!
//! Each transaction of a sink that marks its writes begins by inserting a row here, and deleting it. Every plugin
//! streams that ahead of the writes, and it takes no special right. A replication origin would take an
//! administrator, and on openGauss would hide the writes from every job.
//!
//! The rows that stay say which tables each such sink writes to. A database has one such table, in any schema:
//! whoever needs it first creates it.

use super::{Connection, quote_identifier, quote_literal};
use crate::model::{Error, Result};

const VERSION: &str = "1";
/// The `writer` of a row that its transaction deletes again. No slot or consumer group has this name.
const PASSING: &str = "'*'";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marks {
    pub oid: u32,
    /// Its name in SQL.
    pub table: String,
    schema: String,
    /// Whether the current user may read and write it.
    may_use: bool,
    /// Whether the current user has the rights of its owner.
    pub is_owned: bool,
    /// Empty unless the user may read them.
    pub feeds: Vec<Feed>,
}

/// A table that a sink writes to, with marks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Feed {
    /// The slot or consumer group of the sink's source.
    pub writer: String,
    pub schema: String,
    pub table: String,
    /// Whether the sink alters it as its source's changes.
    pub alters: bool,
}

impl Marks {
    pub const NAME: &str = "gauss_cdc_marks";
    pub const COLUMNS: &str = "version integer NOT NULL, writer text, table_schema text, table_name text, \
                               alters boolean NOT NULL, PRIMARY KEY (writer, table_schema, table_name)";

    pub async fn find(connection: &mut Connection) -> Result<Option<Self>> {
        let query = include_str!("../../sql/catalog/marks.sql");
        let Some(record) = connection.query(query, &[Self::NAME]).await?.pop() else { return Ok(None) };
        let schema = quote_identifier(record.text(1)?);
        let mut marks = Self {
            oid: record.parse(0)?,
            table: format!("{schema}.{}", Self::NAME),
            schema,
            may_use: record.flag(2)?,
            is_owned: record.flag(3)?,
            feeds: Vec::new(),
        };
        if marks.may_use {
            let read = marks.read_feeds(connection).await;
            marks.feeds = read.map_err(|error| error.context(format_args!("cannot read {}", marks.table)))?;
        }
        Ok(Some(marks))
    }

    async fn read_feeds(&self, connection: &mut Connection) -> Result<Vec<Feed>> {
        let query = format!(
            "SELECT version, writer, table_schema, table_name, alters FROM {} ORDER BY 2, 3, 4",
            self.table
        );
        let mut feeds = Vec::new();
        for record in connection.query(&query, &[]).await? {
            if record.text(0)? != VERSION {
                return Err(Error::fatal("a later release of gauss-cdc has written to it. Run that release"));
            }
            let text = |index| record.text(index).map(str::to_owned);
            feeds.push(Feed { writer: text(1)?, schema: text(2)?, table: text(3)?, alters: record.flag(4)? });
        }
        Ok(feeds)
    }

    /// Fails unless `user`, who is the current one, may read and write it.
    pub fn check_rights(&self, user: &str) -> Result<()> {
        let (Self { table, schema, .. }, user) = (self, quote_identifier(user));
        match self.may_use {
            true => Ok(()),
            false => Err(Error::invalid_job(format!(
                "user {user} may not use {table}. Run: GRANT USAGE ON SCHEMA {schema} TO {user}; \
                 GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user};"
            ))),
        }
    }

    pub fn feeds_of(&self, schema: &str, table: &str) -> impl Iterator<Item = &Feed> {
        self.feeds.iter().filter(move |feed| feed.schema == schema && feed.table == table)
    }

    /// The statements that mark the rest of their transaction. They wait for no other.
    pub fn mark(&self) -> String {
        self.with_passing_row("")
    }

    /// Has each job that skips marks in this database make a checkpoint past all that is committed, even if it is
    /// resting. Only this updates a row. Where the user cannot write, that is left to the job's heartbeat.
    pub async fn nudge(connection: &mut Connection) -> Result<()> {
        let marks = Self::find(connection).await?;
        let Some(marks) = marks.filter(|marks| marks.may_use && !connection.is_standby()) else {
            return Ok(());
        };
        let update = format!("UPDATE {} SET alters = true WHERE writer = {PASSING}; ", marks.table);
        let statements = format!("START TRANSACTION READ WRITE; {}; COMMIT", marks.with_passing_row(&update));
        connection.execute(&statements).await.map(drop)
    }

    fn with_passing_row(&self, statements: &str) -> String {
        let table = &self.table;
        format!(
            "INSERT INTO {table} VALUES ({VERSION}, {PASSING}, {PASSING}, pg_catalog.txid_current()::text, false); \
             {statements}DELETE FROM {table} WHERE writer = {PASSING}"
        )
    }

    /// The statements that record a feed.
    pub fn addition(&self, feed: &Feed) -> String {
        let [writer, schema, name] =
            [&feed.writer, &feed.schema, &feed.table].map(|text| quote_literal(text));
        format!(
            "DELETE FROM {0} WHERE writer = {writer} AND table_schema = {schema} AND table_name = {name}; \
             INSERT INTO {0} VALUES ({VERSION}, {writer}, {schema}, {name}, {1})",
            self.table, feed.alters,
        )
    }

    /// The statement that removes a writer's feeds.
    pub fn removal(&self, writer: &str) -> String {
        format!("DELETE FROM {} WHERE writer = {};", self.table, quote_literal(writer))
    }
}
