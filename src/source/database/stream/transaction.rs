//! Writes the changes of each transaction into a batch, with whole images, stable ordinals and marks.

use std::sync::Arc;

use super::mapping::Route;
use super::read_back::{self, ReadBack};
use crate::decode::{Commit, RowChange, Tuple};
use crate::model::{
    Batch, BatchBuilder, ChangeKind, Datum, Error, KeyChange, Lsn, Origin, Result, RowId, Table, TableName,
};
use crate::server::Connection;

/// A change of key takes both.
const ORDINALS_PER_CHANGE: u64 = 2;

#[derive(Default)]
pub struct TransactionBuilder {
    requires_full_identity: bool,
    /// Whether to read back what any update lacks, and not only what a change of key does.
    completes_updates: bool,
    batch: BatchBuilder,
    origin: Origin,
    /// The next ordinal; `None` between transactions.
    ordinal: Option<u64>,
    has_open_changes: bool,
    /// The tables truncated since the last row. A plugin may name each of their partitions too.
    truncated: Vec<Arc<Table>>,
    read_back: ReadBack,
}

impl TransactionBuilder {
    pub fn new(requires_full_identity: bool, completes_updates: bool) -> Self {
        Self { requires_full_identity, completes_updates, ..Self::default() }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn batch(&self) -> &BatchBuilder {
        &self.batch
    }

    pub fn is_open(&self) -> bool {
        self.ordinal.is_some()
    }

    /// Whether changes were written whose commit has not come yet.
    pub fn has_open_changes(&self) -> bool {
        self.has_open_changes
    }

    pub fn has_just_truncated(&self, name: &TableName) -> bool {
        self.truncated.iter().any(|table| table.name() == name)
    }

    /// The changes so far, but for the last of an open transaction: only its COMMIT can mark it.
    pub fn take(&mut self) -> Result<Option<Batch>> {
        if self.has_open_changes {
            return self.batch.finish_keeping_last();
        }
        self.take_all()
    }

    pub fn take_all(&mut self) -> Result<Option<Batch>> {
        (!self.batch.is_empty()).then(|| self.batch.finish()).transpose()
    }

    /// Whether values were read from the tables since the last call. They may be of later commits.
    pub fn take_read_back(&mut self) -> bool {
        std::mem::take(&mut self.read_back.has_read)
    }

    pub fn begin(&mut self, commit: Option<Commit>) -> Result<()> {
        let commit =
            commit.filter(|_| self.ordinal.is_none()).ok_or_else(|| out_of_order("a BEGIN inside"))?;
        let Commit { position, time, xid, csn } = commit;
        self.origin = Origin { commit: position.0, time, xid, csn, ..Origin::default() };
        self.batch.set_origin(self.origin.clone());
        self.ordinal = Some(0);
        Ok(())
    }

    /// Returns whether the transaction had changes, of any table.
    pub fn commit(&mut self) -> Result<bool> {
        let ordinal = self.ordinal.take().ok_or_else(|| out_of_order("a COMMIT outside"))?;
        if std::mem::take(&mut self.has_open_changes) {
            self.batch.end_transaction();
        }
        self.truncated.clear();
        Ok(ordinal > 0)
    }

    /// The ordinal of the next change. Every change is counted, so that no filter moves the others.
    #[inline]
    pub fn count(&mut self) -> Result<u64> {
        let next = self.ordinal.as_mut().ok_or_else(|| out_of_order("a change outside"))?;
        Ok(std::mem::replace(next, *next + ORDINALS_PER_CHANGE))
    }

    pub fn truncate(&mut self, table: &Arc<Table>, ordinal: u64) {
        self.push(ChangeKind::Truncate, table, ordinal, None, None);
        self.truncated.push(Arc::clone(table));
    }

    #[inline]
    pub async fn row(
        &mut self,
        connection: &mut Connection,
        route: &Route,
        change: &RowChange<'_>,
        ordinal: u64,
    ) -> Result<()> {
        let (table, images) = (&route.table, Images { route, old: change.old, new: change.new });
        let columns = || 0..table.columns().len();
        self.truncated.clear();
        require_new_row(change, table, Lsn(self.origin.commit))?;
        if change.kind == ChangeKind::Insert {
            let after = self.batch.row(columns().map(|column| images.after(column)));
            self.push(ChangeKind::Insert, table, ordinal, None, Some(after));
            return Ok(());
        }

        let is_key_only = images.is_key_only();
        if is_key_only {
            self.check_identity(&images)?;
        }
        let moves = change.new.is_some()
            && table.key().iter().any(|&column| images.before(column) != images.after(column));
        let mut fetched = read_back::Values::default();
        let reads_back = (moves || (self.completes_updates && change.new.is_some()))
            && columns().any(|column| images.after(column) == Datum::Absent);
        if reads_back {
            fetched = Box::pin(self.read_back.fetch(connection, &images, self.origin.xid, moves)).await?;
        }
        let before = Some(self.batch.row(columns().map(|column| images.before(column))));
        let after = change
            .new
            .map(|_| self.batch.row(columns().map(|column| fetched.or(column, images.after(column)))));
        match after {
            Some(_) if !moves => self.push(ChangeKind::Update, table, ordinal, before, after),
            _ => self.push(ChangeKind::Delete, table, ordinal, before, None),
        }
        if is_key_only {
            self.batch.mark_key_only();
        }
        if moves {
            self.batch.mark_key_change(KeyChange::Old);
            self.push(ChangeKind::Insert, table, ordinal + 1, None, after);
            self.batch.mark_key_change(KeyChange::New);
        }
        if reads_back {
            self.batch.mark_overtaken();
        }
        Ok(())
    }

    #[inline]
    fn push(
        &mut self,
        kind: ChangeKind,
        table: &Arc<Table>,
        ordinal: u64,
        before: Option<RowId>,
        after: Option<RowId>,
    ) {
        self.batch.push(kind, table, ordinal, before, after);
        if !std::mem::replace(&mut self.has_open_changes, true) {
            self.batch.mark_transaction(true, false);
        }
    }

    /// Whether the server logged too little of the change's old row.
    pub fn lacks_identity(&self, route: &Route, change: &RowChange<'_>) -> bool {
        let images = Images { route, old: change.old, new: change.new };
        change.kind != ChangeKind::Insert && images.is_key_only() && self.check_identity(&images).is_err()
    }

    fn check_identity(&self, images: &Images<'_>) -> Result<()> {
        let Route { table, logs_key, .. } = images.route;
        let has_key = !table.key().is_empty()
            && table.key().iter().all(|&column| images.before(column) != Datum::Absent);
        let has_key = has_key && (*logs_key || images.old.is_some());
        if has_key && !self.requires_full_identity {
            return Ok(());
        }
        let name = images
            .route
            .captured
            .as_ref()
            .map_or_else(|| table.name().to_string(), |it| it.listed.readable());
        let partitions = if images.route.captured.as_ref().is_some_and(|it| !it.partitions.is_empty()) {
            " for each partition,"
        } else {
            ""
        };
        let other_way = if has_key {
            "; or set require-replica-identity-full = false to get only their keys"
        } else {
            ""
        };
        Err(Error::fatal(format!(
            "the replica identity of {} changed: at {} the server did not log an old row whole. Run \
             ALTER TABLE {name} REPLICA IDENTITY FULL;{partitions} and then `gauss-cdc resnapshot` for the table{other_way}",
            table.name(),
            Lsn(self.origin.commit),
        )))
    }
}

/// A change's two images, each filled in from the other as far as that is sure.
pub struct Images<'a> {
    pub route: &'a Route,
    old: Option<Tuple<'a>>,
    new: Option<Tuple<'a>>,
}

impl<'a> Images<'a> {
    #[inline]
    fn is_key_only(&self) -> bool {
        self.old.is_none()
            || (0..self.route.table.columns().len()).any(|column| self.before(column) == Datum::Absent)
    }

    /// The server sends no old image when it logs only the key, and that has not changed.
    #[inline]
    pub fn before(&self, column: usize) -> Datum<'a> {
        match (self.old, self.new) {
            (Some(old), _) => self.route.old_value(old, column),
            (None, Some(new)) if self.route.table.key().contains(&column) => self.route.value(new, column),
            (None, _) => Datum::Absent,
        }
    }

    /// An unchanged TOAST value is not sent again.
    #[inline]
    pub fn after(&self, column: usize) -> Datum<'a> {
        match (self.new.map_or(Datum::Absent, |new| self.route.value(new, column)), self.old) {
            (Datum::Absent, Some(old)) => self.route.old_value(old, column),
            (value, _) => value,
        }
    }
}

#[inline]
fn require_new_row(change: &RowChange<'_>, table: &Table, commit: Lsn) -> Result<()> {
    if change.new.is_some() || change.kind == ChangeKind::Delete || table.columns().is_empty() {
        return Ok(());
    }
    Err(Error::fatal(format!(
        "at {commit} the decoding plugin sent a row of {} without its values. Run `gauss-cdc resnapshot` for \
         the table. If this returns, turn off its row compression",
        table.name(),
    )))
}

#[cold]
fn out_of_order(what: &str) -> Error {
    Error::fatal(format!("the server sent {what} a transaction"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::{Charset, DecoderSetup, Event, Plugin};
    use crate::model::sample;

    #[test]
    fn a_row_that_the_server_cannot_print_stops_the_job() {
        let setup = DecoderSetup { opengauss: true, charset: Charset::UTF8, publication: String::new() };
        let (mut decoder, table) = (Plugin::Mppdb.decoder(setup), sample::table("t", &[("id", "int4")]));
        for (operation, is_refused) in [("INSERT", true), ("UPDATE", true), ("DELETE", false)] {
            let frame = format!(
                r#"{{"table_name":"s.t","op_type":"{operation}","columns_name":[],"columns_type":[],"columns_val":[],"old_keys_name":["id"],"old_keys_type":["integer"],"old_keys_val":["1"]}}"#
            );
            let Ok(Event::Row(row)) = decoder.decode(Lsn(1), frame.as_bytes()) else { panic!("{frame}") };
            assert_eq!(require_new_row(&row, &table, Lsn(1)).is_err(), is_refused, "{operation}");
            assert!(!row.relation.complete, "the key is not the whole table");
        }
    }
}
