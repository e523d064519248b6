use std::sync::Arc;

use crate::model::{
    Batch, BatchBuilder, ChangeKind, Datum, Error, KeyChange, Origin, Result, RowId, Table, Value,
};

/// Builds [`Batch`]es as a database source would, with rising positions and every mark.
///
/// Changes outside [`begin`](Self::begin) and [`commit`](Self::commit) are those of a snapshot. A
/// row has a value for each column; [`Value::Text`] suits any type, spelled as the server would.
#[derive(Debug, Default)]
pub struct Changes {
    batch: BatchBuilder,
    commit: u64,
    ordinal: u64,
    transaction: Option<u64>,
    has_open_changes: bool,
    mistake: Option<Error>,
}

impl Changes {
    /// Begins the transaction with this id, and commits any before it.
    pub fn begin(&mut self, id: u64) -> &mut Self {
        self.commit();
        (self.transaction, self.commit, self.ordinal) = (Some(id), self.commit + 1, 0);
        self
    }

    /// Ends the transaction.
    pub fn commit(&mut self) -> &mut Self {
        if std::mem::take(&mut self.has_open_changes) {
            self.batch.end_transaction();
        }
        self.transaction = None;
        self
    }

    /// Adds an insert, or a row of a snapshot.
    pub fn insert(&mut self, table: &Arc<Table>, row: &[Value<'_>]) -> &mut Self {
        let after = self.row(table, row);
        self.push(ChangeKind::Insert, table, None, after)
    }

    /// Adds an update; or, if the keys differ, the two halves of a change of key.
    pub fn update(&mut self, table: &Arc<Table>, before: &[Value<'_>], after: &[Value<'_>]) -> &mut Self {
        let (old, new) = (self.row(table, before), self.row(table, after));
        if table.key().iter().all(|&column| before.get(column).map(text) == after.get(column).map(text)) {
            return self.push(ChangeKind::Update, table, old, new);
        }
        self.push(ChangeKind::Delete, table, old, None).batch.mark_key_change(KeyChange::Old);
        self.ordinal -= 1;
        self.push(ChangeKind::Insert, table, None, new).batch.mark_key_change(KeyChange::New);
        self
    }

    /// Adds a delete.
    pub fn delete(&mut self, table: &Arc<Table>, row: &[Value<'_>]) -> &mut Self {
        let before = self.row(table, row);
        self.push(ChangeKind::Delete, table, before, None)
    }

    /// Adds a truncate. Outside a transaction, it begins a reload.
    pub fn truncate(&mut self, table: &Arc<Table>) -> &mut Self {
        self.push(ChangeKind::Truncate, table, None, None)
    }

    /// Adds a [`ChangeKind::Loaded`].
    pub fn loaded(&mut self, table: &Arc<Table>) -> &mut Self {
        self.push(ChangeKind::Loaded, table, None, None)
    }

    /// Adds a schema change from `previous` to `table`.
    pub fn schema(&mut self, previous: &Arc<Table>, table: &Arc<Table>) -> &mut Self {
        self.push(ChangeKind::Schema, table, None, None).batch.set_previous_table(Some(previous));
        self
    }

    /// The changes since the last call. The last of an open transaction waits for the next batch.
    ///
    /// # Errors
    ///
    /// Fails if a row has too few values or too many, or one that does not fit its column.
    pub fn take(&mut self) -> Result<Arc<Batch>> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let batch = match self.has_open_changes {
            true => self.batch.finish_keeping_last()?.unwrap_or_default(),
            false => self.batch.finish()?,
        };
        let rows = batch.changes().flat_map(|change| change.before().into_iter().chain(change.after()));
        rows.flat_map(|row| row.values()).try_for_each(|value| value.map(drop))?;
        Ok(Arc::new(batch))
    }

    fn row(&mut self, table: &Table, values: &[Value<'_>]) -> Option<RowId> {
        let (name, wanted, given) = (table.name(), table.columns().len(), values.len());
        if given != wanted {
            self.mistake
                .get_or_insert(Error::fatal(format!("a row of {name} takes {wanted} values, not {given}")));
            return None;
        }
        let id = self.batch.start_row();
        for value in values {
            match value {
                Value::Null => self.batch.value(Datum::Null),
                Value::Absent => self.batch.value(Datum::Absent),
                value => self.batch.value(Datum::Text(text(value).as_bytes())),
            }
        }
        Some(id)
    }

    fn push(
        &mut self,
        kind: ChangeKind,
        table: &Arc<Table>,
        before: Option<RowId>,
        after: Option<RowId>,
    ) -> &mut Self {
        let (xid, snapshot) = (self.transaction.unwrap_or(0), self.transaction.is_none());
        self.batch.set_origin(Origin { commit: self.commit, xid, snapshot, ..Origin::default() });
        self.batch.push(kind, table, self.ordinal, before, after);
        self.batch.mark_transaction(!snapshot && !self.has_open_changes, false);
        (self.has_open_changes, self.ordinal) = (!snapshot, self.ordinal + 2);
        self
    }
}

/// What a server would send.
fn text(value: &Value<'_>) -> String {
    match value {
        Value::Bool(value) => if *value { "t" } else { "f" }.to_owned(),
        Value::Float(_) | Value::Double(_) => value.to_string().replace("inf", "Infinity"),
        Value::Timestamp(_) | Value::TimestampTz(_) => {
            value.to_string().replace('T', " ").replace('Z', "+00")
        }
        Value::Array(items) => {
            let element = |item: &Value<'_>| match item {
                Value::Null | Value::Array(_) => text(item),
                _ => format!("\"{}\"", text(item).replace('\\', r"\\").replace('"', "\\\"")),
            };
            format!("{{{}}}", items.iter().map(element).collect::<Vec<_>>().join(","))
        }
        _ => value.to_string(),
    }
}
