//! Read-only transactions that share one snapshot.
//!
//! A view holds no lock between statements: each ends by rolling back to a savepoint. Locks held
//! throughout would deadlock with DDL, since other readers would queue behind the DDL that waits
//! for this one, and would fill the lock table when there are thousands of tables. The price is
//! that a table can be rewritten under the snapshot, which then sees it empty; see [`View::copy`].
//! A standby of openGauss has no savepoints, so there the locks stay. Replay ends a session that is in its way.

use std::collections::HashMap;

use super::catalog::{Listed, Storage, oid_array};
use super::{Connection, CopyOut, Dialect, Record, quote_literal};
use crate::coordinator::Cut;
use crate::job::Endpoint;
use crate::model::{Error, Result};

const BEGIN: &str = "START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// The export has only the low half of the snapshot's CSN. The server's next one is near it, and has the rest.
const EXPORT_WITH_CSN: &str = "SELECT e.*, n.next_csn \
                               FROM pg_catalog.pg_export_snapshot_and_csn() e, pg_catalog.gs_get_next_xid_csn() n";

/// A connection inside a snapshot.
pub struct View {
    connection: Connection,
}

/// A snapshot that other connections can join while the view that exported it is open.
#[derive(Clone, Debug)]
pub struct SharedSnapshot {
    pub name: String,
    /// On openGauss, the snapshot contains the transactions with a lower commit sequence number.
    pub csn: Option<u64>,
}

/// How big a table is, in pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub pages: u64,
    /// The pages of the largest partition.
    pub longest: u64,
    /// The rows and pages that the statistics last saw.
    pub analyzed_rows: f64,
    pub analyzed_pages: u64,
}

impl View {
    /// Takes a snapshot, or adopts the one that a slot exported, and shares it.
    pub async fn share(endpoint: &Endpoint, adopt: Option<&str>) -> Result<(Self, SharedSnapshot)> {
        let mut connection = Connection::open(endpoint).await?;
        let opengauss = connection.dialect().is_opengauss();
        let export = if opengauss { EXPORT_WITH_CSN } else { "SELECT pg_catalog.pg_export_snapshot()" };
        let statements =
            format!("{}; {export}; {}", Self::begin(connection.dialect(), adopt), savepoint(&connection));
        let record = connection.query_one(&statements, &[]).await?;
        let csn = opengauss.then(|| exported_csn(&record));
        let snapshot = SharedSnapshot { name: record.text(0)?.to_owned(), csn: csn.transpose()? };
        Ok((Self { connection }, snapshot))
    }

    /// Takes a snapshot for this connection alone. Its cut needs no slot, and waits for nobody.
    pub async fn take(mut connection: Connection) -> Result<(Self, Cut)> {
        let opengauss = connection.dialect().is_opengauss();
        let ask = if opengauss { EXPORT_WITH_CSN } else { "SELECT pg_catalog.txid_current_snapshot()" };
        let statements =
            format!("{}; {ask}; {}", Self::begin(connection.dialect(), None), savepoint(&connection));
        let record = connection.query_one(&statements, &[]).await?;
        let cut = if opengauss { Cut::Csn(exported_csn(&record)?) } else { running_cut(record.text(0)?)? };
        Ok((Self { connection }, cut))
    }

    /// The statements that begin a read-only transaction under one snapshot, which may be an exported one.
    pub fn begin(dialect: Dialect, snapshot: Option<&str>) -> String {
        let adopt = snapshot.map(|name| format!("; SET TRANSACTION SNAPSHOT {}", quote_literal(name)));
        // With row security off, a policy is an error instead of hiding rows. Compiling a chunk's
        // query, or starting workers for it, takes longer than running it.
        let settings = match dialect {
            Dialect::OpenGauss { .. } => "",
            Dialect::Postgres { major: ..11 } => {
                "; SET LOCAL row_security = off; SET LOCAL max_parallel_workers_per_gather = 0"
            }
            Dialect::Postgres { .. } => {
                "; SET LOCAL row_security = off; SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off"
            }
        };
        format!("{BEGIN}{}{settings}", adopt.unwrap_or_default())
    }

    pub async fn end(mut self) -> Result<Connection> {
        self.connection.execute("COMMIT").await.map(|_| self.connection)
    }

    pub async fn join(endpoint: &Endpoint, snapshot: &SharedSnapshot) -> Result<Self> {
        let mut connection = Connection::open(endpoint).await?;
        let statements = format!(
            "{}; {}",
            Self::begin(connection.dialect(), Some(&snapshot.name)),
            savepoint(&connection)
        );
        // The usual cause of a refusal is that the exporting session has ended.
        connection
            .execute(&statements)
            .await
            .map_err(|error| Error::transient(error.context("cannot join the snapshot")))?;
        Ok(Self { connection })
    }

    /// For catalog queries, which lock no table.
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    /// Whether a range of pages can be read without reading the whole table.
    pub fn can_scan_pages(&self) -> bool {
        matches!(self.connection.dialect(), Dialect::Postgres { major: 14.. })
    }

    pub async fn query(&mut self, query: &str) -> Result<Vec<Record>> {
        self.connection.query(&format!("{query}; {}", self.release_locks()), &[]).await
    }

    /// Makes the view usable again after a statement failed.
    pub async fn recover(&mut self) -> Result<()> {
        self.connection.execute(self.release_locks()).await.map(drop)
    }

    fn release_locks(&self) -> &'static str {
        if savepoint(&self.connection).is_empty() { "" } else { "ROLLBACK TO SAVEPOINT unlocked" }
    }

    /// The size of each table, which comes with its partitions.
    pub async fn sizes(&mut self, tables: &[(&Listed, &[Listed])]) -> Result<Vec<Size>> {
        let query = format!(
            "SELECT oid, COALESCE(pg_catalog.pg_relation_size(oid), 0), current_setting('block_size'), \
             reltuples::float8, relpages::bigint FROM pg_catalog.pg_class WHERE oid = ANY ('{}'::oid[])",
            oid_array(tables.iter().flat_map(|(table, partitions)| stores(table, partitions))),
        );
        let records = self.query(&query).await?;
        let by_oid = records.iter().map(|record| Ok((record.parse::<u32>(0)?, record)));
        let records = by_oid.collect::<Result<HashMap<_, _>>>()?;
        let size = |&(table, partitions): &(&Listed, &[Listed])| {
            let mut size = Size::default();
            for record in stores(table, partitions).iter().filter_map(|oid| records.get(oid)) {
                let pages = record.parse::<u64>(1)?.div_ceil(record.parse::<u64>(2)?.max(1));
                size.pages += pages;
                size.longest = size.longest.max(pages);
                size.analyzed_rows += record.parse::<f64>(3)?.max(0.0);
                size.analyzed_pages += record.parse::<i64>(4)?.max(0).unsigned_abs();
            }
            Ok(size)
        };
        tables.iter().map(size).collect()
    }

    /// Copies out the result of a query on one table, having made sure under a lock that the table
    /// still has the name and the files that the snapshot knows.
    pub async fn copy(&mut self, table: &Listed, partitions: &[Listed], query: &str) -> Result<CopyOut<'_>> {
        let mut changes = format!(
            "SELECT 1 FROM pg_catalog.pg_class WHERE oid = ANY ('{}'::oid[]) \
             AND (relfilenode <> COALESCE(pg_catalog.pg_relation_filenode(oid), 0) OR {}::regclass::oid <> {})",
            oid_array(stores(table, partitions).into_iter().chain([table.oid])),
            quote_literal(&table.quoted()),
            table.oid,
        );
        if let Dialect::OpenGauss { major } = self.connection.dialect() {
            let file = match major {
                // These releases tell a subpartition's file only by its path.
                ..6 => "substring(pg_catalog.pg_partition_filepath(oid) FROM '/([0-9]+)[^/]*$')::oid",
                _ => "pg_catalog.pg_partition_filenode(oid)",
            };
            changes += &format!(
                " UNION ALL SELECT 1 FROM pg_catalog.pg_partition WHERE parttype IN ('p', 's') AND relfilenode <> 0 \
                 AND (parentid = {0} OR parentid IN (SELECT oid FROM pg_catalog.pg_partition WHERE parentid = {0})) \
                 AND relfilenode <> COALESCE({file}, 0)",
                table.oid,
            );
        }
        let statements = format!(
            "LOCK TABLE {} IN ACCESS SHARE MODE; {changes}; COPY ({query}) TO STDOUT; {}",
            table.target(),
            self.release_locks(),
        );
        let copy = self.connection.copy_out(&statements).await?;
        if !copy.preceding().is_empty() {
            return Err(Error::transient(format!(
                "{} was rewritten or replaced while it was being read",
                table.readable()
            )));
        }
        Ok(copy)
    }
}

fn exported_csn(record: &Record) -> Result<u64> {
    let hex = record.text(1)?;
    let (low, next) = (u64::from_str_radix(hex, 16).ok(), record.parse(2)?);
    low.and_then(|low| widen(low as u32, next))
        .ok_or_else(|| Error::fatal(format!("the server exported the CSN {hex:?}, and its next is {next}")))
}

/// The number nearest to `near` that has this low half.
fn widen(low: u32, near: u64) -> Option<u64> {
    near.checked_add_signed(low.wrapping_sub(near as u32).cast_signed().into())
}

/// Reads `xmin:xmax:running,…`. The stream's ids lack the epoch in the upper half.
fn running_cut(snapshot: &str) -> Result<Cut> {
    let ids = snapshot.split([':', ',']).skip(1).filter(|id| !id.is_empty());
    let ids: Option<Vec<_>> = ids.map(|id| id.parse::<u64>().ok().map(|id| id as u32)).collect();
    match ids.as_deref() {
        Some([next, running @ ..]) => Ok(Cut::Xids { next: *next, running: running.to_vec() }),
        _ => Err(Error::fatal(format!("the server described a snapshot as {snapshot:?}"))),
    }
}

/// On openGauss a savepoint takes a transaction id, which a standby cannot give.
fn savepoint(connection: &Connection) -> &'static str {
    if connection.dialect().is_opengauss() && connection.is_standby() { "" } else { "SAVEPOINT unlocked" }
}

/// The relations that hold a table's rows.
fn stores(table: &Listed, partitions: &[Listed]) -> Vec<u32> {
    match table.storage {
        Storage::Partitions => partitions.iter().map(|partition| partition.oid).collect(),
        _ => vec![table.oid],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_csn_gets_its_high_half_back_also_across_a_carry() {
        for csn in [7, (1 << 32) - 1, 1 << 32, (5 << 32) + 9] {
            for later in [0, 1, 1 << 20] {
                assert_eq!(widen(csn as u32, csn + later), Some(csn));
            }
        }
    }
}
