//! Gathers what is left of the changes, and marks the first and last of each transaction anew.

use std::sync::Arc;

use crate::model::{Batch, BatchBuilder, Change, ChangeKind, KeyChange, Origin, Result, RowId, Table};

#[derive(Default)]
pub struct Output {
    rows: BatchBuilder,
    /// The commit of a transaction that has begun, and of which nothing has got through yet.
    unbegun: Option<u64>,
    /// Whether the last change is of a transaction that goes on. The rest of that may be filtered out.
    is_open: bool,
    /// Schema changes after that change. They have no marks, so they wait until it has its own.
    schemas: Vec<Schema>,
    /// Whether the last change is the delete of a change of key, whose insert may not get through.
    awaits_new_key: bool,
}

struct Schema {
    table: Arc<Table>,
    previous: Option<Arc<Table>>,
    origin: Origin,
    ordinal: u64,
}

impl Output {
    /// Where the images of the next change go.
    #[inline]
    pub fn rows(&mut self) -> &mut BatchBuilder {
        &mut self.rows
    }

    /// Whether nothing is kept back or owed.
    pub fn is_settled(&self) -> bool {
        self.rows.is_empty() && self.unbegun.is_none()
    }

    /// Comes before all that is pushed for this change of the input.
    #[inline]
    pub fn enter(&mut self, change: Change<'_>) {
        if change.begins_transaction() {
            self.unbegun = Some(change.origin().commit);
        }
    }

    /// Comes after it.
    #[inline]
    pub fn leave(&mut self, change: Change<'_>) {
        if self.awaits_new_key && change.key_change() == Some(KeyChange::New) {
            self.rows.clear_key_change();
            self.awaits_new_key = false;
        }
        if change.ends_transaction() {
            if self.is_open {
                self.rows.end_transaction();
            }
            self.unbegun = None;
            self.close();
        }
    }

    /// Adds what has become of `like`, whose images were added before.
    #[inline]
    pub fn push(
        &mut self,
        kind: ChangeKind,
        table: &Arc<Table>,
        like: Change<'_>,
        before: Option<RowId>,
        after: Option<RowId>,
    ) -> &mut BatchBuilder {
        self.close();
        self.rows.push_like(kind, table, like, before, after);
        let begins = !like.is_snapshot() && self.unbegun.take() == Some(like.origin().commit);
        self.rows.mark_transaction(begins, false);
        self.is_open = like.transaction_id().is_some() || begins || like.ends_transaction();
        let has_old_key =
            std::mem::replace(&mut self.awaits_new_key, like.key_change() == Some(KeyChange::Old));
        if like.key_change() == Some(KeyChange::New) && !has_old_key {
            self.rows.clear_key_change();
        }
        &mut self.rows
    }

    pub fn push_schema(&mut self, table: Arc<Table>, previous: Option<Arc<Table>>, like: Change<'_>) {
        self.schemas.push(Schema {
            table,
            previous,
            origin: like.origin().clone(),
            ordinal: like.position().ordinal,
        });
        if !self.is_open || like.is_snapshot() {
            self.close();
        }
    }

    /// Notes that the last change gets no more marks.
    #[inline]
    fn close(&mut self) {
        self.is_open = false;
        if !self.schemas.is_empty() {
            self.push_schemas();
        }
    }

    #[cold]
    fn push_schemas(&mut self) {
        for Schema { table, previous, origin, ordinal } in self.schemas.drain(..) {
            self.rows.set_origin(origin);
            self.rows.push(ChangeKind::Schema, &table, ordinal, None, None);
            self.rows.set_previous_table(previous.as_ref());
        }
    }

    /// The changes so far, but for one that may turn out to end its transaction.
    pub fn take(&mut self) -> Result<Option<Batch>> {
        if self.is_open { self.rows.finish_keeping_last() } else { self.take_all() }
    }

    pub fn take_all(&mut self) -> Result<Option<Batch>> {
        self.close();
        (!self.rows.is_empty()).then(|| self.rows.finish()).transpose()
    }

    /// Forgets what no checkpoint covers. A transaction that an outage cut short may still owe its first mark.
    pub fn discard(&mut self) {
        *self = Self { unbegun: self.unbegun, ..Self::default() };
    }
}
