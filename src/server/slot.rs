//! Replication slots, as SQL sees them.

use super::{Connection, Dialect, quote_literal};
use crate::model::{Lsn, Result};

/// The first key of the locks that stand for slots.
const NAMESPACE: i32 = i32::from_be_bytes(*b"gcdc");

/// A slot on the server.
#[derive(Debug)]
pub struct Slot {
    /// Empty for a physical slot.
    pub plugin: String,
    pub database: String,
    pub active: bool,
    /// The process that streams from it, where the server tells.
    pub active_pid: Option<u64>,
    /// Commits before this are gone from the slot.
    pub confirmed: Option<Lsn>,
    /// The oldest WAL that the slot keeps.
    pub restart: Option<Lsn>,
    /// Whether the server has removed WAL or catalog rows that the slot needs.
    pub invalidated: bool,
    /// The server's word for why.
    invalidation_reason: Option<String>,
}

impl Slot {
    pub async fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let (confirmed, pid, reason) = match connection.dialect() {
            Dialect::OpenGauss { .. } => ("confirmed_flush", "NULL", "NULL"),
            Dialect::Postgres { major: ..13 } => ("confirmed_flush_lsn", "active_pid", "NULL"),
            Dialect::Postgres { major: 13..16 } => {
                ("confirmed_flush_lsn", "active_pid", "CASE WHEN wal_status = 'lost' THEN 'wal_removed' END")
            }
            Dialect::Postgres { major: 16 } => (
                "confirmed_flush_lsn",
                "active_pid",
                "CASE WHEN conflicting THEN 'conflicting' WHEN wal_status = 'lost' THEN 'wal_removed' END",
            ),
            Dialect::Postgres { .. } => ("confirmed_flush_lsn", "active_pid", "invalidation_reason"),
        };
        let query = format!(
            "SELECT plugin, database, active, {pid}, {confirmed}, restart_lsn, {reason} \
             FROM pg_catalog.pg_replication_slots WHERE slot_name = {}",
            quote_literal(name),
        );
        let Some(record) = connection.query(&query, &[]).await?.pop() else { return Ok(None) };
        let position = |index| record.optional(index).and_then(|text| text.parse().ok());
        Ok(Some(Self {
            plugin: record.optional(0).unwrap_or_default().to_owned(),
            database: record.optional(1).unwrap_or_default().to_owned(),
            active: record.flag(2)?,
            active_pid: record.optional(3).and_then(|pid| pid.parse().ok()),
            confirmed: position(4),
            restart: position(5),
            invalidated: record.optional(6).is_some(),
            invalidation_reason: record.optional(6).map(str::to_owned),
        }))
    }

    /// Why the server has invalidated the slot, as a clause that names the setting behind it.
    pub fn invalidation(&self) -> Option<String> {
        let cause = match self.invalidation_reason.as_deref()? {
            "wal_removed" => "the server removed WAL that it needs (see max_slot_wal_keep_size)",
            "idle_timeout" => "no job read it for longer than idle_replication_slot_timeout",
            "rows_removed" => "the primary removed catalog rows that it needs (see hot_standby_feedback)",
            "wal_level_insufficient" => "wal_level on the primary was set below logical",
            "conflicting" => {
                "it conflicted with recovery (see hot_standby_feedback and the primary's wal_level)"
            }
            other => return Some(format!("the server gives the reason {other}")),
        };
        Some(cause.to_owned())
    }

    pub async fn remove(connection: &mut Connection, name: &str) -> Result<()> {
        let query = format!("SELECT pg_catalog.pg_drop_replication_slot({})", quote_literal(name));
        connection.execute(&query).await.map(drop)
    }

    /// Ends the walsender of a connection that we lost, if this user may.
    pub async fn evict(connection: &mut Connection, pid: u64) -> Result<()> {
        match connection.execute(&format!("SELECT pg_catalog.pg_terminate_backend({pid})")).await {
            Err(error) if error.is_retryable() => Err(error),
            _ => Ok(()),
        }
    }

    /// Takes a lock that stands for the slot until this connection closes, if no one holds it.
    /// The slot itself is idle during a snapshot, so it cannot tell a standby instance to wait.
    pub async fn try_reserve(connection: &mut Connection, name: &str) -> Result<bool> {
        let key = lock_key(name);
        // The keepalives free the lock soon after this machine dies.
        let query = format!(
            "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4; \
             SELECT pg_catalog.pg_try_advisory_lock({NAMESPACE}, {key})"
        );
        connection.query_one(&query, &[]).await?.flag(0)
    }

    /// Whether some connection to this database holds that lock.
    pub async fn is_reserved(connection: &mut Connection, name: &str) -> Result<bool> {
        let query = format!(
            "SELECT 1 FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND classid = {NAMESPACE} AND objid = {} \
             AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())",
            lock_key(name),
        );
        Ok(!connection.query(&query, &[]).await?.is_empty())
    }
}

fn lock_key(slot: &str) -> u32 {
    crc32fast::hash(slot.as_bytes()) >> 1
}

/// Whether the server can load a decoding plugin; `None` if this user cannot find out.
pub async fn has_plugin(connection: &mut Connection, plugin: &str) -> Result<Option<bool>> {
    const UNDEFINED_FILE: &str = "58P01";
    match connection.execute(&format!("LOAD {}", quote_literal(plugin))).await {
        Ok(_) => Ok(Some(true)),
        Err(error) if error.sqlstate() == Some(UNDEFINED_FILE) => Ok(Some(false)),
        Err(error) if error.is_retryable() => Err(error),
        Err(_) => Ok(None),
    }
}
