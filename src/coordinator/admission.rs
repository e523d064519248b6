//! Brings each sink's list of tables in line with the catalog, and with the sink's destinations.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::evidence::Harm;
use super::table::{TableProgress, TableState};
use super::{Catalog, Coordinator, Decision, Destination, Owner, Scope, TableFacts, shapes};
use crate::model::{Error, Result, TableName};

impl Coordinator {
    /// Decides, for each sink and table, whether it goes on or must be read. Between two transactions a
    /// checkpoint records that, before anything is created or published.
    pub(super) fn admit(&mut self, catalog: Catalog) -> Result<()> {
        self.guard_hidden_columns(&catalog)?;
        self.guard_moved_rows(&catalog)?;
        self.guard_withheld_values(&catalog)?;
        let by_name = |facts: &TableFacts| (facts.table.name().clone(), facts.clone());
        self.tables = catalog.tables.iter().map(by_name).collect();
        self.policy = catalog.policy;
        self.fed.clone_from(&catalog.fed);
        self.horizon = self.horizon.max(catalog.horizon.unwrap_or_default());
        let unpublished = catalog.tables.iter().filter(|facts| !facts.is_published || facts.is_overlooked);
        let unpublished = unpublished.map(|facts| facts.table.name().clone()).collect();
        let were_unpublished = std::mem::replace(&mut self.unpublished, unpublished);
        self.unsurveyed.clear();
        for sink in 0..self.progress.len() {
            let before = self.progress[sink].clone();
            self.remember_restrictions(sink, &catalog);
            self.follow_renames(sink)?;
            self.admit_to(sink, &catalog, &were_unpublished);
            // A start that finds nothing new costs no sink a commit.
            if self.progress[sink] != before {
                self.progress[sink].idle_since = None;
            }
        }
        self.give_up_overlooked();
        (self.gone, self.surveyed, self.owes_review) = (catalog.gone, self.horizon, true);
        self.restart_overtaken_reads();
        self.queue_unread();
        if !catalog.is_within_transaction {
            self.output.push(Decision::Checkpoint(Scope::All));
        }
        self.stop_for_stale_copies();
        Ok(())
    }

    /// Once the stream has started, has each table that the decoder may misread wait for a new read.
    pub(super) fn give_up_overlooked(&mut self) {
        let overlooked = self.tables.values().filter(|facts| facts.is_overlooked && self.position.is_some());
        let harm = Harm::Gap(
            "may have had DDL under an older open transaction, which openGauss's decoder has overlooked"
                .into(),
        );
        for name in overlooked.map(|facts| facts.table.name().clone()).collect::<Vec<_>>() {
            (0..self.progress.len()).for_each(|sink| self.suffer(sink, &name, &harm));
        }
    }

    /// Whether a table that is not to be read has yet to be published, and so misses changes.
    pub fn follows_unpublished(&self) -> bool {
        self.unpublished.iter().any(|name| self.states(name).any(|state| !state.is_unread()))
    }

    /// A column list goes by names, so a rename of the column or its table would let hidden values out.
    fn guard_hidden_columns(&self, catalog: &Catalog) -> Result<()> {
        let unrequested =
            catalog.tables.iter().filter(|facts| !catalog.requests.contains(facts.table.name()));
        let by_oid: HashMap<_, _> = unrequested.map(|facts| (facts.oid, facts)).collect();
        for (old_table, entry) in self.progress.iter().flat_map(|sink| sink.tables()) {
            let Some((evidence, facts)) = entry.evidence.as_ref().zip(by_oid.get(&entry.oid)) else {
                continue;
            };
            let table = facts.table.name();
            let is_followed =
                self.progress.iter().any(|sink| sink.table(table).is_some_and(|it| it.oid == entry.oid));
            let is_renamed =
                |(old, new): &(&str, &str)| if old_table == *table { old != new } else { !is_followed };
            if let Some((old, new)) = evidence.revealed(&facts.evidence).find(is_renamed) {
                return Err(Error::fatal(format!(
                    "column {old} of {old_table} is left out of the job, but it is now column {new} of {table}, which is not. \
                     Change the column list so that it leaves out the new name. To deliver its values, run `gauss-cdc resnapshot` for {table}"
                )));
            }
        }
        Ok(())
    }

    fn admit_to(&mut self, sink: usize, catalog: &Catalog, were_unpublished: &BTreeSet<TableName>) {
        let progress = &mut self.progress[sink];
        let created = progress.owner.take().and_then(|owner| owner.publication);
        let publication = catalog.owner.publication.clone().or(created);
        progress.owner = Some(Owner { publication, ..catalog.owner.clone() });
        let has_begun = progress.position.is_some();

        let names = progress.tables().map(|(name, _)| name);
        for name in names.filter(|name| !self.tables.contains_key(name)).collect::<Vec<_>>() {
            let Some(entry) = self.progress[sink].table_mut(&name) else { continue };
            // A table that left the job misses changes, so it starts over should it come back.
            if catalog.deselected.contains(&name) {
                entry.state.start_over()
            } else {
                entry.state.lapse()
            }
            self.cancel_read(&name);
        }

        for facts in &catalog.tables {
            let (name, progress) = (facts.table.name(), &mut self.progress[sink]);
            let Some(recipe) = facts.recipe(sink) else {
                // Like a table that left the job, it starts over should the sink get it again.
                progress.remove(name);
                continue;
            };
            let may_hold_rows =
                progress.dropped.may_contain(name) && !self.capabilities[sink].refuses_truncates;
            let Some(entry) = progress.table_mut(name) else {
                let is_fed = self.fed.contains(name) && self.capabilities[sink].keeps_copy;
                let state = match () {
                    () if is_fed => TableState::Streaming,
                    () if may_hold_rows => TableState::Stale,
                    // A table that a pattern finds later was written before it could be published.
                    () if self.policy.reads_tables || (has_begun && !facts.is_named) => TableState::Waiting,
                    () => TableState::Streaming,
                };
                progress.insert(name, TableProgress::new(facts, state, recipe));
                if is_fed && may_hold_rows {
                    self.suffer(sink, name, &Harm::Gap("has taken the name of an earlier table".into()));
                } else if is_fed && self.policy.reads_tables {
                    self.output.warn(format!(
                        "{name} is not read, since another job writes to it. Only its changes are delivered"
                    ));
                }
                continue;
            };
            let was_published = has_begun && !were_unpublished.contains(name) && !entry.is_new();
            if let Some(cause) = gap(entry, facts, was_published) {
                (entry.oid, entry.membership) = (facts.oid, None);
                entry.partitions.clear();
                self.suffer(sink, name, &Harm::Gap(cause.to_owned()));
            } else if let Some(harm) = harm(entry, facts) {
                self.suffer(sink, name, &harm);
            }
            self.note_recipe(sink, facts, recipe, catalog);
            self.note_facts(sink, facts);
        }
        for name in &catalog.requests {
            self.start_over(sink, name);
            let edited = self.progress[sink].table_mut(name).filter(|entry| entry.replaced.is_some());
            edited.into_iter().for_each(|entry| entry.destination = None);
        }
    }

    fn note_facts(&mut self, sink: usize, facts: &TableFacts) {
        let name = facts.table.name();
        let Some(entry) = self.progress[sink].table_mut(name) else { return };
        entry.partitions.extend(&facts.partitions);
        entry.membership = entry.membership.or(facts.membership);
        if entry.columns.is_none() && entry.shape == facts.table.shape() {
            entry.show(&facts.table);
        }
        // All rows of one read have the same columns.
        let is_altered = |old: &super::Evidence| {
            (&old.columns, old.attributes) != (&facts.evidence.columns, facts.evidence.attributes)
        };
        let is_overtaken =
            entry.is_unread() && !entry.state.is_blank() && entry.evidence.as_deref().is_some_and(is_altered);
        if entry.state.is_blank()
            || entry.evidence.is_none()
            || (entry.is_new() && facts.evidence.publication.is_some())
        {
            entry.rest_on(&facts.evidence);
        } else if let Some(extended) =
            entry.evidence.as_ref().and_then(|old| old.extended_by(&facts.evidence))
        {
            entry.rest_on(&Arc::new(extended));
        }
        let may_mend = self.policy.follows_schema
            && !self.capabilities[sink].refuses_truncates
            && !self.fed.contains(name);
        if is_overtaken || (entry.doubt.is_some() && may_mend) {
            self.start_over(sink, name);
        }
    }

    /// Has a table read into a new destination, unless that would take rows which someone else put there.
    pub(super) fn note_destinations(&mut self, sink: usize, found: Vec<Destination>) {
        for Destination { table, id, holds_rows } in found {
            let Some(entry) = self.progress[sink].table_mut(&table) else { continue };
            // An edit of the transforms may be what made the destination another.
            let may_replace = entry.state == TableState::Stale && entry.replaced.is_none();
            if entry.destination.is_some_and(|known| known != id) && !may_replace {
                if !self.policy.reads_tables {
                    self.output.warn(format!("{table} has a new destination, which gets only its later changes, as startup.mode says"));
                } else if holds_rows {
                    self.output.refuse(format!(
                        "{table} has a new destination, and that holds rows already. If this is a mistake, change it back. \
                         To replace those rows, run `gauss-cdc resnapshot` for the table"
                    ));
                    continue;
                } else {
                    entry.state = TableState::Waiting;
                    self.output.warn(format!("{table} has a new destination, so it is read again"));
                    self.start_over(sink, &table);
                }
            }
            self.progress[sink].table_mut(&table).into_iter().for_each(|entry| entry.destination = Some(id));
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

fn harm(entry: &TableProgress, facts: &TableFacts) -> Option<Harm> {
    match &entry.evidence {
        _ if entry.state.is_blank() => None,
        Some(old) if *old == facts.evidence => None,
        Some(old) => old
            .harm(&facts.evidence, facts.blind_spots, &facts.filled)
            .or_else(|| shapes::reuse(&*entry.described(facts.table.name())?, &facts.table, old.attributes)),
        None if entry.evidence_digest.is_some_and(|digest| digest != facts.evidence.digest()) => Some(
            Harm::Unproven("has changed in the catalog, and the state that could tell how is lost".into()),
        ),
        // A checkpoint of version 1 has only these.
        None if entry.shape == facts.table.shape() && entry.key != facts.table.key_names() => {
            Some(Harm::Unproven("has another key".into()))
        }
        None => None,
    }
}
