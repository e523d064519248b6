//! Open write transactions, in any database. A new slot waits for them.
//!
//! When openGauss starts to decode, DDL from before the slot's restart point can be invisible to it
//! if an older transaction was still open at that point. So a publication's DDL must outlast every
//! older transaction, or the slot must be created after they have ended.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::model::Result;
use crate::server::Connection;

const POLL: Duration = Duration::from_millis(50);
const MOST_DESCRIBED: usize = 5;

/// Those of the transactions of one moment that have not been seen to end, oldest first.
pub struct OpenWrites(Vec<Write>);

struct Write {
    xid: u64,
    description: String,
}

impl OpenWrites {
    pub async fn now(connection: &mut Connection) -> Result<Self> {
        let query = "SELECT l.transactionid, l.pid, floor(extract(epoch FROM now() - a.xact_start))::bigint \
             FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid AND l.pid <> 0 \
             WHERE l.locktype = 'transactionid' AND l.mode = 'ExclusiveLock' AND l.granted ORDER BY a.xact_start";
        let mut writes = Vec::new();
        for record in connection.query(query, &[]).await? {
            // The age of another user's transaction is hidden from most users.
            let age = record.optional(2).map(|age| format!(", open for {age} s")).unwrap_or_default();
            let description = match record.optional(1) {
                None | Some("0") => "a prepared transaction, listed in pg_prepared_xacts".to_owned(),
                Some(pid) => format!("pid {pid}{age}"),
            };
            writes.push(Write { xid: record.parse(0)?, description });
        }
        Ok(Self(writes))
    }

    /// Those that began to write before this connection's transaction.
    pub async fn older_than_ours(connection: &mut Connection) -> Result<Self> {
        let ours: u64 = connection.query_one("SELECT pg_catalog.txid_current()", &[]).await?.parse(0)?;
        let mut writes = Self::now(connection).await?;
        writes.0.retain(|write| write.xid < ours);
        Ok(writes)
    }

    /// Waits for them to end, and tells whether they did in time.
    pub async fn end_within(&mut self, connection: &mut Connection, patience: Duration) -> Result<bool> {
        let started = Instant::now();
        while !self.0.is_empty() && started.elapsed() < patience {
            sleep(POLL).await;
            let mut open = Self::now(connection).await?.0;
            open.retain(|write| self.0.iter().any(|earlier| earlier.xid == write.xid));
            self.0 = open;
        }
        Ok(self.0.is_empty())
    }

    /// The sessions of the oldest few.
    pub fn describe(&self) -> String {
        let mut sessions: Vec<_> = self.0.iter().map(|write| write.description.as_str()).collect();
        // Each subtransaction has an id of its own.
        sessions.dedup();
        sessions.truncate(MOST_DESCRIBED);
        sessions.join("; ")
    }
}
