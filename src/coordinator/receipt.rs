//! What a host adds to a checkpoint, if it has passed on more than that covers and knows just what.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Cut, KeyRange, Progress};
use crate::model::{Position, TableName};

/// Says that the rows at the front of a chunk were delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The table's OID.
    pub table: u32,
    /// From the start of the chunk.
    pub keys: KeyRange,
    pub cut: Cut,
}

impl Progress {
    /// Counts the receipt's rows as delivered. This progress must be from after its chunk was planned.
    /// If it has those rows already, no unread span starts where they do, and nothing changes.
    pub fn redeem(&mut self, Receipt { table, keys, cut }: &Receipt) {
        for state in self.tables_mut().filter(|entry| entry.oid == *table).map(|entry| &mut entry.state) {
            if state.spans().is_some_and(|spans| spans.is_unread_from(&keys.from)) {
                state.mark(keys, Some(cut));
            }
        }
    }

    /// Counts the stream as delivered up to this change. Each change since this progress must have been of
    /// a table that it [has read](Self::has_read), so that the stream would owe just the same again.
    pub fn skip_to(&mut self, last: Position) {
        self.advance(None, Some(last));
    }

    /// A table that `earlier` does not know, and of which the sink may have rows all the same: under its former
    /// name, or from a dropped table that had its name.
    pub fn successor(&self, earlier: &Self) -> Option<TableName> {
        let mut names = HashMap::<_, usize>::new();
        self.tables().for_each(|(_, entry)| *names.entry(entry.oid).or_default() += 1);
        let mut new = self.tables().filter(|(name, _)| earlier.table(name).is_none());
        new.find(|(name, entry)| self.dropped.may_contain(name) || names[&entry.oid] > 1)
            .map(|(name, _)| name)
    }
}
