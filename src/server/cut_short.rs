//! Transactions that openGauss streams only up to their first DDL.
//!
//! Before 6.0, and in parallel decoding, the server drops all that follows a write to the catalog: a `TRUNCATE`, a
//! temporary table, an `ANALYZE`. It warns of that for every such transaction, whether anything followed or not.
//! Another of its decoders reads any stretch of WAL, without regard to transactions, and so can tell what did.

use std::collections::HashSet;

use super::Connection;
use crate::model::{Lsn, Result};

/// The server takes at most ten files of WAL at a time, and holds all their rows.
const STEP: u64 = 16 << 20;

/// The part of a transaction that was not streamed.
#[derive(Debug, PartialEq, Eq)]
pub struct CutShort {
    /// Those of it and its subtransactions that wrote anything.
    xids: Vec<u64>,
    from: Lsn,
    /// Its commit.
    to: Lsn,
}

impl CutShort {
    /// Reads the warning, which lists `<xid, first, final, skipped from>` for each subtransaction.
    pub fn parse(notice: &str) -> Option<Self> {
        let (_, list) = notice.strip_prefix("Due to DDL in the same top transaction")?.split_once('{')?;
        let mut found = Self { xids: Vec::new(), from: Lsn(u64::MAX), to: Lsn(0) };
        for entry in list.split('<').skip(1) {
            let fields: Vec<_> = entry.split_once('>')?.0.split(", ").collect();
            let [xid, _, last, skipped] = fields[..] else { return None };
            found.xids.push(xid.parse().ok()?);
            found.from = found.from.min(skipped.parse().ok()?);
            found.to = found.to.max(last.parse().ok()?);
        }
        Some(found)
    }

    /// Whether it has committed by this point of the WAL.
    pub fn is_before(&self, end: Lsn) -> bool {
        self.to < end
    }

    /// The OIDs of the tables that the missing part may have changed. A table whose file has been replaced since
    /// is not among them: its new file shows that.
    pub async fn tables(&self, connection: &mut Connection) -> Result<HashSet<u32>> {
        let query = include_str!("../../sql/catalog/cut_short.sql");
        let xids = self.xids.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let mut tables = HashSet::new();
        for from in (self.from.0..self.to.0).step_by(STEP as usize) {
            let [from, to] = [from, self.to.0.min(from + STEP)].map(|position| Lsn(position).to_string());
            for record in connection.query(query, &[&from, &to, &xids]).await? {
                tables.insert(record.parse(0)?);
            }
        }
        Ok(tables)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warning_gives_every_subtransaction_and_the_stretch_of_wal() {
        let notice = "Due to DDL in the same top transaction, partial modification may be lost for \
                      <XID, FIRST_LSN, FINAL_LSN, SKIP_START_LSN> = { <7, 0/10, 1/90, 0/50>, <9, 0/20, 1/90, 0/30>";
        let expected = CutShort { xids: vec![7, 9], from: Lsn(0x30), to: Lsn(0x1_0000_0090) };
        assert_eq!(CutShort::parse(notice), Some(expected));
        assert_eq!(CutShort::parse("something else"), None);
    }
}
