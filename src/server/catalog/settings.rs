//! The server's configuration and activity, as far as replication depends on them.

use super::administrator;
use crate::model::Result;
use crate::server::Connection;

/// What must be right before a slot can be made.
#[derive(Debug)]
pub struct Settings {
    pub wal_level: String,
    pub free_slots: i64,
    pub free_senders: i64,
    pub may_create_publication: bool,
    pub is_administrator: bool,
    /// openGauss has a standby, and does not copy slots to it.
    pub slots_miss_standby: bool,
}

impl Settings {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let dialect = connection.dialect();
        let (senders, slots_miss_standby) = if dialect.is_opengauss() {
            (
                // Ordinary users may not see the senders; each logical one holds a slot.
                "pg_catalog.pg_replication_slots WHERE active",
                "EXISTS (SELECT 1 FROM pg_catalog.pg_settings WHERE name LIKE 'replconninfo%' AND length(setting) > 0) \
                 AND EXISTS (SELECT 1 FROM pg_catalog.pg_settings WHERE name = 'enable_slot_log' AND setting = 'off')",
            )
        } else {
            ("pg_catalog.pg_stat_replication", "false")
        };
        let query = format!(
            "SELECT current_setting('wal_level'), \
             current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_catalog.pg_replication_slots), \
             current_setting('max_wal_senders')::int - (SELECT count(*) FROM {senders}), \
             pg_catalog.has_database_privilege(current_database(), 'CREATE'), {}, {slots_miss_standby}",
            administrator(dialect),
        );
        let record = connection.query_one(&query, &[]).await?;
        Ok(Self {
            wal_level: record.text(0)?.to_owned(),
            free_slots: record.parse(1)?,
            free_senders: record.parse(2)?,
            may_create_publication: record.flag(3)?,
            is_administrator: record.flag(4)?,
            slots_miss_standby: record.flag(5)?,
        })
    }
}

/// Describes other sessions' write transactions that are at least this old, oldest first.
/// A new slot waits for them.
pub async fn old_transactions(connection: &mut Connection, seconds: u32) -> Result<Vec<String>> {
    let query = format!(
        "SELECT a.pid, floor(extract(epoch FROM now() - a.xact_start))::bigint FROM pg_catalog.pg_stat_activity a \
         WHERE a.pid <> pg_catalog.pg_backend_pid() \
         AND (a.xact_start IS NULL OR a.xact_start <= now() - interval '{seconds} seconds') \
         AND a.pid IN (SELECT pid FROM pg_catalog.pg_locks WHERE locktype = 'transactionid' AND granted) \
         ORDER BY a.xact_start LIMIT 5"
    );
    let mut sessions = Vec::new();
    for record in connection.query(&query, &[]).await? {
        // The age of another user's transaction is hidden from most users.
        let age = record.optional(1).map(|age| format!(", open for {age} s")).unwrap_or_default();
        sessions.push(format!("pid {}{age}", record.text(0)?));
    }
    Ok(sessions)
}
