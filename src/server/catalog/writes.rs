//! Open write transactions. A new slot waits for those in any database, and a read for those of its table.
//!
//! openGauss can [overlook](crate::server::Overlooked) DDL that commits under an older transaction. So a
//! publication's DDL must outlast every older transaction, or the slot must be created after they have ended.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Listed, oid_array};
use crate::model::Result;
use crate::server::Connection;

const POLL: Duration = Duration::from_millis(50);
const MOST_DESCRIBED: usize = 5;

/// Those of the transactions of one moment that have not been seen to end, oldest first.
pub struct OpenWrites {
    locks: Locks,
    open: Vec<Write>,
}

/// Finds transactions by their locks, which go only once their commit is visible.
struct Locks {
    /// What tells one transaction from another.
    id: &'static str,
    condition: String,
}

struct Write {
    id: String,
    description: String,
}

impl Locks {
    fn on_own_ids() -> Self {
        let condition = "l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock'".to_owned();
        Self { id: "l.transactionid", condition }
    }

    async fn holders(&self, connection: &mut Connection) -> Result<Vec<Write>> {
        let Self { id, condition } = self;
        let query = &format!(
            "SELECT {id}, l.pid, floor(extract(epoch FROM now()) - extract(epoch FROM a.xact_start))::bigint \
             FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid AND l.pid <> 0 \
             WHERE {condition} AND l.granted ORDER BY a.xact_start"
        );
        let mut writes = Vec::new();
        for record in connection.query(query, &[]).await? {
            // The age of another user's transaction is hidden from most users.
            let age = record.optional(2).map(|age| format!(", open for {age} s")).unwrap_or_default();
            let description = match record.optional(1) {
                None | Some("0") => "a prepared transaction, listed in pg_prepared_xacts".to_owned(),
                Some(pid) => format!("pid {pid}{age}"),
            };
            writes.push(Write { id: record.text(0)?.to_owned(), description });
        }
        Ok(writes)
    }
}

impl OpenWrites {
    pub async fn now(connection: &mut Connection) -> Result<Self> {
        Self::holding(connection, Locks::on_own_ids()).await
    }

    /// Those that may have changed this table.
    pub async fn to_table(
        connection: &mut Connection,
        table: &Listed,
        partitions: &[Listed],
    ) -> Result<Self> {
        Self::to_tables(connection, Vec::from_iter(partitions.iter().chain([table]).map(|it| it.oid))).await
    }

    pub async fn to_tables(connection: &mut Connection, tables: Vec<u32>) -> Result<Self> {
        let condition = format!(
            "l.locktype = 'relation' AND l.relation = ANY ('{}'::oid[]) AND l.mode IN ('RowExclusiveLock', 'AccessExclusiveLock') \
             AND l.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())",
            oid_array(tables),
        );
        Self::holding(connection, Locks { id: "l.virtualtransaction", condition }).await
    }

    /// Those that must end before a slot is created.
    pub async fn hiding_ddl_from_a_new_slot(connection: &mut Connection) -> Result<Self> {
        match connection.dialect().is_opengauss() {
            true => Self::now(connection).await,
            false => Ok(Self { locks: Locks::on_own_ids(), open: Vec::new() }),
        }
    }

    /// Those that must end before this connection's transaction commits DDL.
    pub async fn hiding_our_ddl(connection: &mut Connection) -> Result<Self> {
        let ours: u64 = connection.query_one("SELECT pg_catalog.txid_current()", &[]).await?.parse(0)?;
        Ok(Self::hiding_ddl_from_a_new_slot(connection).await?.before(ours))
    }

    /// Of those found by their ids, the ones below this.
    pub fn before(mut self, xid: u64) -> Self {
        self.open.retain(|write| write.id.parse().is_ok_and(|id: u64| id < xid));
        self
    }

    async fn holding(connection: &mut Connection, locks: Locks) -> Result<Self> {
        Ok(Self { open: locks.holders(connection).await?, locks })
    }

    /// Waits for them to end, and tells whether they did in time.
    pub async fn end_within(&mut self, connection: &mut Connection, patience: Duration) -> Result<bool> {
        let started = Instant::now();
        while !self.open.is_empty() && started.elapsed() < patience {
            sleep(POLL).await;
            let mut open = self.locks.holders(connection).await?;
            open.retain(|write| self.open.iter().any(|earlier| earlier.id == write.id));
            self.open = open;
        }
        Ok(self.open.is_empty())
    }

    /// The sessions of the oldest few.
    pub fn describe(&self) -> String {
        let mut sessions: Vec<_> = self.open.iter().map(|write| write.description.as_str()).collect();
        // Each subtransaction has an id of its own.
        sessions.dedup();
        sessions.truncate(MOST_DESCRIBED);
        sessions.join("; ")
    }
}
