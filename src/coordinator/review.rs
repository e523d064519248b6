//! Answers DDL in one of three ways: carry on, read the table again, or stop until someone acts.
//!
//! A survey is ahead of the stream. Harm that is plain at once is answered at once, so that no change
//! is delivered under it. The rest is reviewed when the stream has passed the survey, and only then does
//! the survey's evidence become what later ones are compared with.

use std::collections::HashMap;

use super::evidence::Harm;
use super::table::TableState;
use super::{Coordinator, Decision, TableFacts, shapes};
use crate::model::{BatchBuilder, ChangeKind, Recipe, Result, START_OVER, Shape, Table, TableName};

impl Coordinator {
    /// Whether something waits for the next pause between two transactions.
    pub fn wants_review(&self) -> bool {
        self.owes_review && self.position >= Some(self.horizon) && self.rereads.is_idle()
    }

    /// Why some sink's rows of the table may be wrong.
    pub fn doubt(&self, name: &TableName) -> Option<&str> {
        self.progress.iter().find_map(|sink| sink.table(name)?.doubt.as_deref())
    }

    /// Has the table read from the start for this sink.
    pub(super) fn start_over(&mut self, sink: usize, name: &TableName) {
        let Some(entry) = self.progress[sink].table_mut(name) else { return };
        entry.state.start_over();
        entry.doubt = None;
        self.tables.get(name).into_iter().for_each(|facts| entry.rest_on(&facts.evidence));
        self.owes_review = true;
        self.output.push(Decision::Report(name.clone()));
        self.restart_read(name);
    }

    pub(super) fn suffer(&mut self, sink: usize, name: &TableName, harm: &Harm) {
        let (sink_can, progress, cause) = (self.capabilities[sink], &mut self.progress[sink], harm.cause());
        // A crash could have the stream replayed unfiltered, so it must pass the harm before a read.
        progress.has_streamed |=
            progress.position.is_some() && progress.owner.as_ref().is_some_and(|it| it.slot.is_some());
        let Some(entry) = progress.table_mut(name) else { return };
        let is_fed = sink_can.keeps_copy && self.fed.contains(name);
        let may_read = match harm {
            _ if is_fed && (!entry.is_unread() || entry.doubt.is_some()) => false,
            Harm::Gap(_) => true,
            _ if entry.is_unread() => true,
            _ if sink_can.refuses_truncates => false,
            Harm::Emptied(_) | Harm::Edited(_) if self.policy.reads_tables => true,
            Harm::Unproven(_) if sink_can.keeps_copy && self.policy.reads_tables => true,
            Harm::Emptied(_) | Harm::Unproven(_) | Harm::Values(_) | Harm::Edited(_) => {
                self.policy.follows_schema
            }
        };
        if may_read {
            if !entry.state.is_blank() {
                self.output.warn(format!("{name} {cause}. It is read again, behind a truncate"));
            }
            return self.start_over(sink, name);
        }
        let is_news = entry.doubt.is_none();
        entry.is_current = false;
        entry.doubt.get_or_insert_with(|| cause.to_owned());
        self.tables.get(name).into_iter().for_each(|facts| entry.rest_on(&facts.evidence));
        self.output.push(Decision::Report(name.clone()));
        if sink_can.keeps_copy {
            entry.state = TableState::Stale;
        } else if is_news {
            let mend = if sink_can.refuses_truncates { START_OVER } else { MEND };
            self.output.warn(format!(
                "{name} {cause}. What was delivered of it is stale, and its changes go on. {mend}"
            ));
        }
    }

    /// The harm of giving a sink a streamed change of `table`, after one of `previous` in the same batch.
    pub(super) fn harm_of_step(&self, sink: usize, previous: Option<&Table>, table: &Table) -> Option<Harm> {
        let entry = self.progress[sink].table(table.name()).filter(|entry| entry.is_current)?;
        let latest = self.tables.get(table.name()).map_or(table, |facts| &facts.table);
        match previous {
            Some(previous) if previous.layout() == table.layout() => None,
            Some(previous) => shapes::harm(previous, table, latest),
            None if entry.is_shown(table) => None,
            None => shapes::harm(&*entry.described(table.name())?, table, latest),
        }
    }

    pub(super) fn stop_for_stale_copies(&mut self) {
        let copies = self.progress.iter().zip(&self.capabilities).filter(|(_, sink)| sink.keeps_copy);
        let mut lines: Vec<_> = copies
            .flat_map(|(sink, _)| {
                self.tables
                    .keys()
                    .filter_map(|name| Some(format!("{name} {}", sink.table(name)?.doubt.as_ref()?)))
            })
            .collect();
        lines.sort();
        lines.dedup();
        if !lines.is_empty() {
            let mend = if self.fed.iter().any(|name| self.doubt(name).is_some()) { MEND_FED } else { MEND };
            self.output
                .refuse(format!("{}. Its copy would be stale, so the job stops. {mend}", lines.join("; ")));
        }
    }

    /// Gives a copy the table under its new name, if it has all of it under the old.
    pub(super) fn follow_renames(&mut self, sink: usize) -> Result<()> {
        if !self.policy.follows_schema || !self.capabilities[sink].keeps_copy {
            return Ok(());
        }
        let progress = &self.progress[sink];
        let is_candidate = |facts: &&TableFacts| {
            progress.table(facts.table.name()).is_none() && facts.evidence.name.is_none()
        };
        let newcomers: HashMap<_, _> =
            self.tables.values().filter(is_candidate).map(|facts| (facts.oid, facts.table.name())).collect();
        let followed = progress.tables().filter(|(_, entry)| entry.state.is_streaming());
        let renames: Vec<_> =
            followed.filter_map(|(old, entry)| Some((old, (*newcomers.get(&entry.oid)?).clone()))).collect();
        for (old, new) in renames {
            // Under its new name it may meet other transforms.
            let recipe = self.tables.get(&new).and_then(|facts| facts.recipe(sink));
            let is_alike = |it: &Recipe| recipe.as_ref().is_some_and(|new| new.effect == it.effect);
            let entry =
                self.progress[sink].table(&old).filter(|entry| entry.recipe.as_ref().is_none_or(is_alike));
            let Some(entry) = entry else { continue };
            let Some((previous, table)) = entry.described(&old).zip(entry.described(&new)) else { continue };
            let Some(mut entry) = self.progress[sink].remove(&old) else { continue };
            (entry.destination, entry.recipe) = (None, recipe);
            self.progress[sink].insert(&new, entry);
            let mut schema = BatchBuilder::default();
            schema.push(ChangeKind::Schema, &table, 0, None, None);
            schema.set_previous_table(Some(&previous));
            self.send(schema.finish()?, &[sink]);
        }
        Ok(())
    }

    /// Between two transactions, settles what waited for the stream to pass a cut or the last survey.
    pub(super) fn review(&mut self) -> Result<()> {
        self.forget_what_is_passed();
        self.end_reloads()?;
        if !self.owes_review || self.position < Some(self.surveyed) {
            return Ok(());
        }
        let tables = self.tables.values().filter(|facts| !self.unpublished.contains(facts.table.name()));
        for facts in tables.cloned().collect::<Vec<_>>() {
            (0..self.progress.len()).try_for_each(|sink| self.review_table(sink, &facts))?;
        }
        for name in std::mem::take(&mut self.gone) {
            self.progress.iter_mut().for_each(|sink| _ = sink.remove(&name));
        }
        self.stop_for_stale_copies();
        self.progress.iter_mut().for_each(|sink| sink.idle_since = sink.position);
        self.owes_review = self.position < Some(self.horizon) || !self.rereads.is_idle();
        Ok(())
    }

    fn review_table(&mut self, sink: usize, facts: &TableFacts) -> Result<()> {
        let (name, position) = (facts.table.name(), self.position);
        // A sink that is ahead of the stream may have seen later columns.
        let progress = Some(&mut self.progress[sink]).filter(|sink| sink.position == position);
        let entry = progress.and_then(|sink| sink.table_mut(name)).filter(|entry| entry.state.is_streaming());
        let Some(entry) =
            entry.filter(|entry| !entry.is_current || entry.evidence.as_ref() != Some(&facts.evidence))
        else {
            return Ok(());
        };
        let previous = entry.described(name);
        let mut harm = entry
            .evidence
            .as_ref()
            .and_then(|old| old.harm_of_rewrite(&facts.evidence, facts.blind_spots, entry.truncated));
        if let Some(previous) = previous.as_ref().filter(|_| entry.is_current) {
            harm = harm.or_else(|| shapes::harm(previous, &facts.table, &facts.table));
        }
        let known = entry.evidence.as_ref().map_or(u32::MAX, |old| old.attributes);
        let mut added = facts.evidence.columns.iter().filter(|&(&id, column)| id > known && !column.hidden);
        if self.capabilities[sink].whole_rows {
            harm = harm.or_else(|| entry.evidence.as_ref()?.harm_to_whole_rows(&facts.evidence));
            harm = harm.or_else(|| shapes::revival(&entry.former, &facts.table));
        } else if !self.capabilities[sink].keeps_copy && added.any(|(_, column)| column.backfill.is_some()) {
            self.output.warn(format!(
                "{name} has a new column with a default, which the rows delivered before it lack. To deliver it for \
                 them too, run `gauss-cdc resnapshot` for the table"
            ));
        }
        entry.rest_on(&facts.evidence);
        entry.is_current = true;
        entry.partitions.clone_from(&facts.partitions);
        harm.iter().for_each(|harm| self.suffer(sink, name, harm));

        let Some(entry) = self.progress[sink].table_mut(name).filter(|entry| entry.state.is_streaming())
        else {
            return Ok(());
        };
        let is_retouched = self.policy.follows_schema
            && entry.columns.as_deref().is_some_and(|it| *it != Shape::of(&facts.table));
        let is_news = entry.shape != facts.table.shape() || is_retouched;
        entry.show(&facts.table);
        if is_news {
            let mut schema = BatchBuilder::default();
            schema.push(ChangeKind::Schema, &facts.table, 0, None, None);
            schema.set_previous_table(previous.as_ref());
            self.send(schema.finish()?, &[sink]);
        }
        Ok(())
    }
}

const MEND_FED: &str = "Another job writes to the table, so a new read could overwrite newer rows. If the application writes to this job's source, run `gauss-cdc resnapshot` for the table. If it writes to the target, run `gauss-cdc drop`, and start this job again with startup.mode = latest";
const MEND: &str = "Run `gauss-cdc resnapshot` for the table, or set schema-changes.enabled = true to have such changes followed";
