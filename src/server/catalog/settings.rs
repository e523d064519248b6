//! The server's configuration, as far as replication depends on it.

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
