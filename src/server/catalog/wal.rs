//! Where the WAL ends. These positions are for measuring and ordering: none is ever a cut.

use crate::model::{Lsn, Result};
use crate::server::Connection;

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
        let commit = "START TRANSACTION READ WRITE; SET LOCAL synchronous_commit = local; \
                      SELECT pg_catalog.txid_current(); COMMIT";
        connection.execute(commit).await?;
    }
    Ok(position)
}

/// Commits a transaction that changes no table and that a plugin still reports, as an empty one.
pub async fn mark_wal(connection: &mut Connection) -> Result<()> {
    let mark = "START TRANSACTION READ WRITE; CREATE TEMPORARY TABLE gauss_cdc_mark (unused int); \
                DROP TABLE gauss_cdc_mark; COMMIT";
    connection.execute(mark).await.map(drop).map_err(|error| {
        error.context("parallel decoding needs a temporary table to tell that it has caught up")
    })
}

async fn ask(connection: &mut Connection, postgres: &str, opengauss: &str) -> Result<Lsn> {
    let query = match (connection.dialect().is_opengauss(), connection.is_standby()) {
        (false, false) => format!("SELECT pg_catalog.{postgres}()"),
        (true, false) => format!("SELECT pg_catalog.{opengauss}()"),
        (false, true) => "SELECT pg_catalog.pg_last_wal_replay_lsn()".to_owned(),
        (true, true) => "SELECT lsn FROM pg_catalog.pg_last_xlog_replay_location()".to_owned(),
    };
    connection.query_one(&query, &[]).await?.parse(0)
}
