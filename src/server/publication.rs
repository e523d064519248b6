//! Publications: the tables that pgoutput sends.

use std::collections::{HashMap, HashSet};

use super::catalog::{Listed, Storage};
use super::{Connection, Dialect, quote_identifier, quote_literal};
use crate::model::{Error, Result};

/// A publication on the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub all_tables: bool,
    /// Whether it publishes inserts, updates and deletes.
    pub all_rows: bool,
    /// Whether it leaves out truncates, which the server could send.
    pub lacks_truncates: bool,
    /// The tables whose changes it sends, or under whose name it sends them.
    sent: HashSet<u32>,
    /// The tables that were added to it by name, each with the OID of its entry.
    pub members: HashMap<u32, u32>,
    /// The members with a row filter or a column list.
    pub narrowed: HashSet<u32>,
    /// Whether the current user has the rights of its owner.
    pub is_owned: bool,
    /// Whether it would block the writes of a table with a stored generated column in its replica identity.
    pub lacks_generated: bool,
    /// The tables and partitions whose updates and deletes fail now, since it does not send a generated
    /// column of their replica identity.
    pub blocked: HashSet<u32>,
}

/// What the loser of a race to create the same thing is told, after the winner's commit and before it.
const DUPLICATE: [&str; 2] = ["42710", "23505"];

fn is_duplicate(error: &Error) -> bool {
    error.sqlstate().is_some_and(|sqlstate| DUPLICATE.contains(&sqlstate))
}

impl Publication {
    pub async fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let major = match connection.dialect() {
            Dialect::Postgres { major } => major,
            Dialect::OpenGauss { .. } => 0,
        };
        let lacks_truncates =
            if connection.dialect().streams_truncates() { "pubtruncate IS NOT TRUE" } else { "false" };
        let narrowed = if major >= 15 { "prqual IS NOT NULL OR prattrs IS NOT NULL" } else { "false" };
        let minds_generated = connection.dialect().must_publish_generated();
        let lacks_generated = if minds_generated { "pubgencols <> 's'" } else { "false" };
        let literal = quote_literal(name);
        let query = format!(
            "SELECT oid, puballtables, pubinsert AND pubupdate AND pubdelete, \
             pg_catalog.pg_has_role(pubowner, 'USAGE'), {lacks_generated}, pubupdate OR pubdelete, {lacks_truncates} \
             FROM pg_catalog.pg_publication WHERE pubname = {literal}"
        );
        let Some(record) = connection.query(&query, &[]).await?.pop() else { return Ok(None) };
        let mut publication = Self {
            all_tables: record.flag(1)?,
            all_rows: record.flag(2)?,
            lacks_truncates: record.flag(6)?,
            sent: HashSet::new(),
            members: HashMap::new(),
            narrowed: HashSet::new(),
            is_owned: record.flag(3)?,
            lacks_generated: record.flag(4)?,
            blocked: HashSet::new(),
        };
        let oid: u32 = record.parse(0)?;
        let query = format!(
            "SELECT prrelid, {narrowed}, oid FROM pg_catalog.pg_publication_rel WHERE prpubid = {oid}"
        );
        for member in connection.query(&query, &[]).await? {
            publication.members.insert(member.parse(0)?, member.parse(2)?);
            if member.flag(1)? {
                publication.narrowed.insert(member.parse(0)?);
            }
        }
        if major >= 13 && !publication.all_tables {
            let query = format!("SELECT relid FROM pg_catalog.pg_get_publication_tables({literal})");
            for table in connection.query(&query, &[]).await? {
                publication.sent.insert(table.parse(0)?);
            }
        }
        if minds_generated && record.flag(5)? {
            let query = format!(
                "SELECT g.oid, g.in_identity = 'v', \
                 pg_catalog.array_to_string(ARRAY(SELECT relid::oid FROM pg_catalog.pg_partition_ancestors(g.oid)), ' ') \
                 FROM ({}) g WHERE g.in_identity IS NOT NULL",
                include_str!("../../sql/catalog/generated.sql"),
            );
            for table in connection.query(&query, &[]).await? {
                let oid = table.parse(0)?;
                let mut lineage = table.text(2)?.split(' ').filter_map(|oid| oid.parse().ok()).chain([oid]);
                let is_published =
                    publication.all_tables || lineage.any(|oid| publication.sent.contains(&oid));
                if is_published && (publication.lacks_generated || table.flag(1)?) {
                    publication.blocked.insert(oid);
                }
            }
        }
        Ok(Some(publication))
    }

    /// Whether the changes of this table are sent, given the partitions that hold its rows.
    pub fn covers(&self, table: &Listed, partitions: &[Listed]) -> bool {
        self.sends(table.oid) || (!partitions.is_empty() && partitions.iter().all(|it| self.sends(it.oid)))
    }

    pub fn sends(&self, oid: u32) -> bool {
        self.all_tables || self.members.contains_key(&oid) || self.sent.contains(&oid)
    }

    /// What to add to a publication for it to cover this table.
    pub fn members_for<'a>(dialect: Dialect, table: &'a Listed, partitions: &'a [Listed]) -> &'a [Listed] {
        match dialect {
            Dialect::Postgres { major: ..13 } if table.storage == Storage::Partitions => partitions,
            _ => std::slice::from_ref(table),
        }
    }

    /// Creates a publication of these tables, or of all tables. `false` if someone else just has.
    ///
    /// Partitions are not published under their root's name: the server would then describe their
    /// rows with the root's replica identity rather than their own, and omit their truncates.
    pub async fn create(connection: &mut Connection, name: &str, tables: Option<&[&Listed]>) -> Result<bool> {
        let scope = match tables {
            None => " FOR ALL TABLES".to_owned(),
            Some([]) => String::new(),
            Some(tables) => {
                format!(
                    " FOR TABLE {}",
                    tables.iter().map(|table| table.target()).collect::<Vec<_>>().join(", ")
                )
            }
        };
        // From the start, so that a table may gain such a column at any time.
        let options = match connection.dialect().must_publish_generated() {
            true => " WITH (publish_generated_columns = stored)",
            false => "",
        };
        match connection
            .execute(&format!("CREATE PUBLICATION {}{scope}{options}", quote_identifier(name)))
            .await
        {
            Err(error) if is_duplicate(&error) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// The statement that has a publication send stored generated columns.
    pub fn sending_generated(name: &str) -> String {
        format!("ALTER PUBLICATION {} SET (publish_generated_columns = stored);", quote_identifier(name))
    }

    /// Adds a table once no transaction is writing to it; `false` if that took too long for now.
    /// Without the lock, a transaction that stays open across the change can mute the table.
    /// Ends the transaction that the caller has started for it.
    pub async fn try_add(connection: &mut Connection, name: &str, table: &Listed) -> Result<bool> {
        const LOCK_NOT_AVAILABLE: &str = "55P03";
        const OPENGAUSS_LOCK_WAIT_TIMEOUT: &str = "YY003";
        // The application's writes queue behind the lock, so it waits only briefly.
        let timeout = if connection.dialect().is_opengauss() { "lockwait_timeout" } else { "lock_timeout" };
        let (name, table) = (quote_identifier(name), table.target());
        let statements = format!(
            "SET LOCAL {timeout} = 500; LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE; \
             ALTER PUBLICATION {name} ADD TABLE {table}; COMMIT"
        );
        match connection.execute(&statements).await {
            Ok(_) => Ok(true),
            // Someone else added it meanwhile, and we have had the lock since.
            Err(error) if is_duplicate(&error) => connection.execute("ROLLBACK").await.map(|_| true),
            Err(error)
                if matches!(error.sqlstate(), Some(LOCK_NOT_AVAILABLE | OPENGAUSS_LOCK_WAIT_TIMEOUT)) =>
            {
                connection.execute("ROLLBACK").await.map(|_| false)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn remove_table(connection: &mut Connection, name: &str, table: &Listed) -> Result<()> {
        let statement = format!("ALTER PUBLICATION {} DROP TABLE {}", quote_identifier(name), table.target());
        connection.execute(&statement).await.map(drop)
    }

    pub async fn remove(connection: &mut Connection, name: &str) -> Result<()> {
        connection.execute(&format!("DROP PUBLICATION IF EXISTS {}", quote_identifier(name))).await.map(drop)
    }
}
