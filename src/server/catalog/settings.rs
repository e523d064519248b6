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
    pub is_standby: bool,
    /// Whether a standby has its primary keep the rows that it still needs.
    pub sends_feedback: bool,
    /// Amazon RDS or Aurora, which allow neither `ALTER SYSTEM` nor the `REPLICATION` attribute.
    pub is_rds: bool,
    /// The user is not in the role that stands for that attribute there.
    pub lacks_rds_role: bool,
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
        let may_stream_on_rds = match dialect.is_opengauss() {
            true => "NULL",
            false => {
                "(SELECT u.rolreplication OR pg_catalog.pg_has_role(r.oid, 'MEMBER') \
                  FROM pg_catalog.pg_roles r, pg_catalog.pg_roles u \
                  WHERE r.rolname = 'rds_replication' AND u.rolname = current_user)"
            }
        };
        let query = format!(
            "SELECT current_setting('wal_level'), \
             current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_catalog.pg_replication_slots), \
             current_setting('max_wal_senders')::int - (SELECT count(*) FROM {senders}), \
             pg_catalog.has_database_privilege(current_database(), 'CREATE'), {}, {slots_miss_standby}, \
             {may_stream_on_rds}, current_setting('hot_standby_feedback')",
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
            is_standby: connection.is_standby(),
            sends_feedback: record.text(7)? == "on",
            is_rds: record.optional(6).is_some(),
            lacks_rds_role: record.optional(6) == Some("f"),
        })
    }
}
