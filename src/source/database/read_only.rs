//! What a job that reads from a standby cannot do there, and must have done on the primary.

use super::survey::Survey;
use crate::job::{DatabaseSource, StartupMode};
use crate::model::{Error, Result};
use crate::server::{Connection, Dialect, quote_literal};
use crate::source::Finding;

pub fn findings(source: &DatabaseSource, dialect: Dialect, survey: &Survey) -> Vec<Finding> {
    let (name, mut findings) = (&source.slot, Vec::new());
    if survey.settings.is_standby && !dialect.standby_keeps_snapshots() {
        return vec![Finding::error(
            "the server is a standby, where before openGauss 6.0 a snapshot misses rows that are being changed. \
             Put the primary in the URL",
        )];
    }
    if !survey.settings.is_standby || source.startup == StartupMode::SnapshotOnly {
        return findings;
    }
    if !dialect.streams_from_standby() {
        return vec![Finding::error(
            "the server is a standby, and one streams changes only from PostgreSQL 16 on. \
             Put the primary in the URL, or use startup.mode = snapshot-only",
        )];
    }
    if survey.slot.is_none() && !dialect.standby_has_own_slots() {
        findings.push(Finding::error(format!(
            "slot {name} does not exist, and a standby cannot create it. On the primary, set enable_slot_log = on, \
             create the publication if the job needs one, and then run: \
             SELECT pg_create_logical_replication_slot({}, {});",
            quote_literal(name),
            quote_literal(source.plugin.name()),
        )));
    }
    if source.drop_slot_on_stop && !dialect.standby_has_own_slots() {
        findings.push(Finding::error(
            "slot.drop.on.stop cannot drop the primary's slot from a standby. Turn it off, or put the primary in the URL",
        ));
    }
    if !source.plugin.has_exact_keepalives() {
        findings.push(Finding::error(
            "parallel decoding must write to tell that it has caught up, which a standby does not allow. \
             Set parallel-decode-num = 1",
        ));
    }
    if !survey.settings.sends_feedback {
        findings.push(Finding::warning(match dialect.standby_has_own_slots() {
            true => "the primary may remove catalog rows that the slot needs, and the standby then invalidates it. \
                     On the standby, set hot_standby_feedback = on and primary_slot_name",
            false => "the primary may remove rows that a snapshot needs, and the standby then ends the read. \
                      Set hot_standby_feedback = on on both",
        }));
    }
    findings
}

/// The primary would keep its slot, and all the WAL behind it.
pub fn check_drop(connection: &Connection, name: &str) -> Result<()> {
    if connection.is_standby() && !connection.dialect().standby_has_own_slots() {
        return Err(Error::invalid_job(format!(
            "the server is a standby, whose slot {name} is a copy of the primary's. Run this with the primary in the URL"
        )));
    }
    Ok(())
}
