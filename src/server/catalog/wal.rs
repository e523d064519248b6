//! Where the WAL ends. These positions are for measuring and ordering: none is ever a cut.

use std::time::Duration;

use crate::coordinator::Cut;
use crate::model::{Lsn, Result};
use crate::server::Connection;

const EMPTY_COMMIT: &str = "START TRANSACTION READ WRITE; SET LOCAL synchronous_commit = local; \
                            SELECT pg_catalog.txid_current(); COMMIT";

/// The end of the WAL, flushed or not.
pub async fn wal_position(connection: &mut Connection) -> Result<Lsn> {
    ask(connection, "pg_current_wal_insert_lsn", "pg_current_xlog_insert_location").await
}

/// The end of the WAL that can be streamed now.
pub async fn flushed_wal_position(connection: &mut Connection) -> Result<Lsn> {
    ask(connection, "pg_current_wal_flush_lsn", "pg_current_xlog_location").await
}

/// A position past every commit so far, which a stream is sure to reach soon.
pub async fn settled_wal_position(connection: &mut Connection) -> Result<Lsn> {
    let position = wal_position(connection).await?;
    // An idle server may not flush its last records for a while, but a commit behind them makes it.
    if flushed_wal_position(connection).await? < position {
        connection.execute(EMPTY_COMMIT).await?;
    }
    Ok(position)
}

/// Commits an empty transaction, except on a standby.
pub async fn extend_wal(connection: &mut Connection) -> Result<()> {
    if !connection.is_standby() {
        connection.execute(EMPTY_COMMIT).await?;
    }
    Ok(())
}

/// Waits until no crash can undo a commit that the cut contains, or have the cut contain a later one.
/// Returns a position past those commits.
pub async fn secure(connection: &mut Connection, cut: &Cut) -> Result<Lsn> {
    if let Some(point) = cut.point() {
        // A slot reads only what is on disk.
        return Ok(point);
    }
    if let Some(replayed) = replayed_wal_position(connection).await? {
        return Ok(replayed);
    }
    match cut {
        // An asynchronous commit is visible before it is on disk.
        Cut::Empty | Cut::Lsn(_) | Cut::Xids { .. } => {}
        // After a crash, openGauss numbers commits on from the last on disk.
        Cut::Csn(_) => _ = connection.execute(EMPTY_COMMIT).await?,
    }
    let end = settled_wal_position(connection).await?;
    while flushed_wal_position(connection).await? < end {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(end)
}

/// Commits a transaction that changes no table and that a plugin still reports, as an empty one.
pub async fn mark_wal(connection: &mut Connection) -> Result<()> {
    let mark = "START TRANSACTION READ WRITE; CREATE TEMPORARY TABLE gauss_cdc_mark (unused int); \
                DROP TABLE gauss_cdc_mark; COMMIT";
    connection.execute(mark).await.map(drop).map_err(|error| {
        error.context("parallel decoding needs a temporary table to tell that it has caught up")
    })
}

/// The end of the last record that a standby has replayed. `None` on a primary, also one that was a
/// standby when the session began.
pub async fn replayed_wal_position(connection: &mut Connection) -> Result<Option<Lsn>> {
    let query = match connection.dialect().is_opengauss() {
        _ if !connection.is_standby() => return Ok(None),
        false => "SELECT pg_catalog.pg_last_wal_replay_lsn() WHERE pg_catalog.pg_is_in_recovery()",
        true => {
            "SELECT lsn FROM pg_catalog.pg_last_xlog_replay_location() WHERE pg_catalog.pg_is_in_recovery()"
        }
    };
    connection.query(query, &[]).await?.first().map(|record| record.parse(0)).transpose()
}

/// The same on a primary and its standbys. `None` if this user may not know it.
pub async fn system_identifier(connection: &mut Connection) -> Result<Option<String>> {
    match connection.query_one("SELECT system_identifier FROM pg_catalog.pg_control_system()", &[]).await {
        Ok(record) => Ok(Some(record.text(0)?.to_owned())),
        Err(error) if error.is_retryable() => Err(error),
        Err(_) => Ok(None),
    }
}

async fn ask(connection: &mut Connection, postgres: &str, opengauss: &str) -> Result<Lsn> {
    if let Some(replayed) = replayed_wal_position(connection).await? {
        return Ok(replayed);
    }
    let function = if connection.dialect().is_opengauss() { opengauss } else { postgres };
    connection.query_one(&format!("SELECT pg_catalog.{function}()"), &[]).await?.parse(0)
}
