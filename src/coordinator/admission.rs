//! Brings each sink's list of tables in line with the catalog.

use std::collections::BTreeSet;

use super::table::{TableProgress, TableState};
use super::{Catalog, Coordinator, Decision, Owner, Scope, TableFacts};
use crate::model::TableName;

impl Coordinator {
    /// Decides, for each sink and table, whether it goes on or must be read. The checkpoint records
    /// that before anything is created or published.
    pub(super) fn admit(&mut self, catalog: Catalog) {
        let by_name = |facts: &TableFacts| (facts.table.name().clone(), facts.clone());
        self.tables = catalog.tables.iter().map(by_name).collect();
        let mut restarted = BTreeSet::new();
        for sink in 0..self.progress.len() {
            self.admit_to(sink, &catalog, &mut restarted);
        }
        let unpublished = catalog.tables.iter().filter(|facts| !facts.is_published);
        self.unpublished = unpublished.map(|facts| facts.table.name().clone()).collect();
        self.horizon = self.horizon.max(catalog.horizon.unwrap_or_default());
        restarted.iter().for_each(|name| self.cancel_read(name));
        self.queue_unread();
        self.output.push(Decision::Checkpoint(Scope::All));
    }

    /// Whether a table that is not to be read has yet to be published, and so misses changes.
    pub fn follows_unpublished(&self) -> bool {
        self.unpublished.iter().any(|name| self.states(name).any(|state| !state.is_unread()))
    }

    fn admit_to(&mut self, sink: usize, catalog: &Catalog, restarted: &mut BTreeSet<TableName>) {
        let progress = &mut self.progress[sink];
        let created = progress.owner.take().and_then(|earlier| earlier.publication);
        let publication = catalog.owner.publication.clone().or(created);
        progress.owner = Some(Owner { publication, ..catalog.owner.clone() });

        let names = progress.tables().map(|(name, _)| name);
        for name in names.filter(|name| !self.tables.contains_key(name)).collect::<Vec<_>>() {
            let Some(entry) = progress.table_mut(&name) else { continue };
            // A table that left the job misses changes, so it starts over should it come back.
            if catalog.deselected.contains(&name) {
                entry.state.start_over()
            } else {
                entry.state.lapse()
            }
            restarted.insert(name);
        }

        let (has_begun, mut has_hole) = (progress.position.is_some(), false);
        for (name, facts) in &self.tables {
            let Some(entry) = progress.table_mut(name) else {
                // A table that a pattern finds later was written before it could be published.
                let is_read = catalog.reads_tables || (has_begun && !facts.is_named);
                let state = if is_read { TableState::Waiting } else { TableState::Streaming };
                progress.insert(
                    name,
                    TableProgress { membership: facts.membership, ..TableProgress::new(facts, state) },
                );
                continue;
            };
            if let Some(gap) = gap(entry, facts, has_begun && !self.unpublished.contains(name)) {
                if !entry.state.is_blank() {
                    self.output.warn(format!("{name} {gap}. It is read again, behind a truncate"));
                }
                entry.state.start_over();
                (entry.oid, entry.membership) = (facts.oid, None);
                entry.partitions.clear();
                restarted.insert(name.clone());
                has_hole = true;
            } else if entry.partitions != facts.partitions && !entry.state.is_blank() {
                self.output.warn(format!(
                    "the partitions of {name} have changed. The server streams nothing for rows that ATTACH, DETACH \
                     or DROP moves in or out: if there were any, run `gauss-cdc resnapshot` for it"
                ));
            }
            entry.partitions.extend(&facts.partitions);
            entry.membership = entry.membership.or(facts.membership);
            if entry.columns.is_none() && entry.shape == facts.table.shape() {
                entry.columns = TableProgress::new(facts, TableState::Streaming).columns;
            }
        }
        // A crash could have the stream replayed unfiltered, so it must pass the hole before a read.
        progress.has_streamed |= has_hole && has_begun && catalog.owner.slot.is_some();
        for name in &catalog.requests {
            progress.table_mut(name).into_iter().for_each(|entry| entry.state.start_over());
            restarted.insert(name.clone());
        }
    }
}

/// Why the stream cannot be trusted to have carried all of the table's changes.
fn gap(entry: &TableProgress, facts: &TableFacts, was_published: bool) -> Option<&'static str> {
    match () {
        () if entry.oid != facts.oid => Some("was replaced by another table of that name"),
        () if was_published && !facts.is_published => {
            Some("is missing from the publication, so changes may have been missed")
        }
        () if entry.membership.is_some_and(|known| Some(known) != facts.membership) => {
            Some("has left the publication and joined it again, so changes may have been missed")
        }
        () if matches!(entry.state, TableState::Missing(_)) => {
            Some("had another name for a while, so changes may have been missed")
        }
        () => None,
    }
}
