//! The DDL that openGauss overlooks when it starts to decode a slot.
//!
//! A decoder starts at the slot's restart point, a record of the running transactions, and takes every id
//! below that record's next id for finished. At the following record it goes back to the oldest id that is still
//! running, and from there up it knows only the commits that it has read itself.
//!
//! ```text
//!   WAL  ── K begins ── DDL commits ── restart point ── next record ── K ends ──►
//!   ids     K           D              N
//! ```
//!
//! So while K spans both records, all DDL from K up to N is lost to it. It skips the rows of a table that was
//! rewritten or published, and leaves out a new column. No view shows K and N, and the slot's `catalog_xmin`
//! can be on either side of D. But a decoder tells them at level `debug3`, so a dry run finds them out.

use std::collections::HashSet;
use std::ops::Range;

use super::protocol::Frame;
use super::{Connection, ReplicationStream, catalog, quote_literal};
use crate::model::{Lsn, Result};

/// The transactions whose DDL a decoder that starts now cannot be trusted to see.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overlooked {
    ids: Range<u64>,
    /// Those whose commit it has read.
    seen: HashSet<u64>,
    /// Whether it has come to the second record. Until then it is right, and `ids` are what it may yet overlook.
    has_begun: bool,
}

impl Overlooked {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn contains(&self, xid: u64) -> bool {
        self.ids.contains(&xid) && !self.seen.contains(&xid)
    }

    /// Whether any commit is overlooked in the WAL so far. The first id is still running there.
    pub fn has_any(&self) -> bool {
        self.has_begun && self.ids.clone().skip(1).any(|xid| self.contains(xid))
    }

    /// Once the transactions below this id have ended and the slot has moved past them, nothing is overlooked.
    pub fn end(&self) -> u64 {
        self.ids.end
    }

    /// Takes in one of the decoder's messages.
    fn note(&mut self, message: &str) {
        let numbers = || message.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse::<u64>().ok());
        if self.has_begun {
            return;
        }
        if message.starts_with("found top level transaction") || message.starts_with("found subtransaction") {
            self.seen.extend(numbers());
        } else if message.starts_with("xmin: ")
            && let [_, next, oldest_running, _] = numbers().collect::<Vec<_>>()[..]
        {
            (self.ids, self.has_begun) = (oldest_running..next, true);
        }
    }
}

/// A stream that only shows how its decoder starts.
pub struct DryRun {
    found: Overlooked,
    /// Where the stream must start: every commit before is read, and none is sent.
    pub end: Lsn,
}

impl DryRun {
    pub async fn prepare(connection: &mut Connection, slot: &str) -> Result<Self> {
        // The second record may not be written yet. Its oldest transaction is then one of those that are open now,
        // which a standby does not list.
        let oldest = match connection.is_standby() {
            true => &format!(
                "SELECT catalog_xmin::text FROM pg_catalog.pg_replication_slots WHERE slot_name = {}",
                quote_literal(slot)
            ),
            false => {
                "SELECT min(transactionid::text::bigint) FROM pg_catalog.pg_locks WHERE locktype = 'transactionid'"
            }
        };
        let query = format!("SELECT ({oldest}), next_xid FROM pg_catalog.gs_get_next_xid_csn()");
        let record = connection.query_one(&query, &[]).await?;
        let next = record.parse(1)?;
        let ids = record.parse_optional(0)?.unwrap_or(next)..next;
        let end = catalog::settled_wal_position(connection).await?;
        Ok(Self { found: Overlooked { ids, ..Overlooked::default() }, end })
    }

    /// Reads up to the second record, or to the end of the WAL. The slot is `confirmed` so far, and stays there.
    pub async fn run(mut self, mut stream: ReplicationStream, confirmed: Option<Lsn>) -> Result<Overlooked> {
        // Before it has read anything, the server reports the slot's position as its own.
        let mut is_reading = false;
        loop {
            let reached = match stream.next_buffered()? {
                Some(Frame::Keepalive { wal_end }) => Some(wal_end),
                Some(Frame::Data { .. }) => continue,
                None => None,
            };
            for notice in stream.take_notices() {
                is_reading |= notice.contains("consistent point");
                self.found.note(&notice);
            }
            if self.found.has_begun || (reached >= Some(self.end) && (is_reading || reached != confirmed)) {
                break;
            }
            stream.fill().await?;
        }
        stream.close().await;
        Ok(self.found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(messages: &[&str]) -> Overlooked {
        let mut found = Overlooked { ids: 200..300, ..Overlooked::default() };
        messages.iter().for_each(|message| found.note(message));
        found
    }

    #[test]
    fn the_ids_from_the_oldest_running_one_are_overlooked_unless_their_commit_was_read() {
        let found = after(&[
            "found subtransaction 103:104 with catalog changes.",
            "found top level transaction 105, with catalog changes!",
            "purged committed transactions from 3 to 3, xmin: 101, xmax: 106",
            "xmin: 101, xmax: 106, oldest running: 101, oldest xmin: 101",
        ]);
        assert_eq!(Vec::from_iter((90..400).filter(|&xid| found.contains(xid))), [101, 102]);
        assert!(found.has_any());
    }

    #[test]
    fn nothing_is_overlooked_unless_a_transaction_spans_both_records() {
        let found = after(&["xmin: 110, xmax: 106, oldest running: 110, oldest xmin: 110"]);
        assert!(!found.has_any() && !(90..400).any(|xid| found.contains(xid)));
    }

    #[test]
    fn before_the_second_record_the_open_transactions_count() {
        let found = after(&["found top level transaction 250, with catalog changes!"]);
        assert!(found.contains(249) && !found.contains(250) && !found.has_any());
    }
}
