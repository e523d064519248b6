//! What a sink makes of [`History::delivered`](super::History::delivered).

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use crate::model::{Table, TableName};

/// The tables that a sink had before it was opened, and the place `P` that each went to.
pub struct KnownTables<P> {
    names: HashSet<TableName>,
    places: HashMap<P, BTreeSet<TableName>>,
}

impl<P> Default for KnownTables<P> {
    fn default() -> Self {
        Self { names: HashSet::new(), places: HashMap::new() }
    }
}

impl<P: Eq + Hash> KnownTables<P> {
    /// `place` is given tables without columns.
    pub fn new(names: &[TableName], mut place: impl FnMut(&Table) -> Option<P>) -> Self {
        let mut places = HashMap::<_, BTreeSet<_>>::new();
        for name in names {
            if let Some(place) = place(&Table::named(name)) {
                places.entry(place).or_default().insert(name.clone());
            }
        }
        Self { names: names.iter().cloned().collect(), places }
    }

    /// Whether the sink has had this table, or another in its place. A save mode must then keep off.
    pub fn includes(&self, table: &Table, place: &P) -> bool {
        self.names.contains(table.name()) || self.places.contains_key(place)
    }

    pub fn tables_in(&self, place: &P) -> BTreeSet<TableName> {
        self.places.get(place).cloned().unwrap_or_default()
    }
}
