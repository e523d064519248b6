//! What a sink makes of [`History::delivered`](super::History::delivered).

use std::collections::HashSet;
use std::hash::Hash;

use crate::model::{Table, TableName};

/// The tables that a sink had before it was opened, and the places `P` that they went to.
pub struct KnownTables<P> {
    names: HashSet<TableName>,
    places: HashSet<P>,
}

impl<P> Default for KnownTables<P> {
    fn default() -> Self {
        Self { names: HashSet::new(), places: HashSet::new() }
    }
}

impl<P: Eq + Hash> KnownTables<P> {
    /// `place` is given tables without columns.
    pub fn new(names: &[TableName], mut place: impl FnMut(&Table) -> Option<P>) -> Self {
        let places = names.iter().filter_map(|name| place(&Table::named(name))).collect();
        Self { names: names.iter().cloned().collect(), places }
    }

    /// Whether the sink has had this table, or another in its place. A save mode must then keep off.
    pub fn includes(&self, table: &Table, place: &P) -> bool {
        self.names.contains(table.name()) || self.places.contains(place)
    }
}
