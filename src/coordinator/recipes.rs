//! Answers an edit of the job's transforms, and DDL that would get a value past them.

use std::collections::HashMap;

use super::evidence::Harm;
use super::table::TableState;
use super::{Catalog, Coordinator, TableFacts};
use crate::model::{Error, Recipe, Result};

impl Coordinator {
    /// Rules go by names, so a rename of a column would let out what they hold back.
    pub(super) fn guard_withheld_values(&self, catalog: &Catalog) -> Result<()> {
        let unrequested =
            catalog.tables.iter().filter(|facts| !catalog.requests.contains(facts.table.name()));
        let by_oid: HashMap<_, _> = unrequested.map(|facts| (facts.oid, facts)).collect();
        for (sink, progress) in self.progress.iter().enumerate() {
            for (old_name, entry) in progress.tables() {
                let Some((old, facts)) = entry.recipe.as_ref().zip(by_oid.get(&entry.oid)) else { continue };
                let (Some(new), name) = (facts.recipe(sink), facts.table.name()) else { continue };
                let is_revealed = |id: u32| old.withheld.contains(&id) && !new.withheld.contains(&id);
                let revealed =
                    facts.table.columns().iter().find(|column| column.id().is_some_and(is_revealed));
                let is_renamed = progress.table(name).is_none_or(|it| it.oid != entry.oid);
                if let Some(column) =
                    revealed.filter(|_| old.rules == new.rules && (is_renamed || old_name == *name))
                {
                    return Err(Error::fatal(format!(
                        "a column of {old_name} that the transforms drop or mask is now called {}, and would be \
                         delivered. Give the transforms the new name. To go on as they are, run `gauss-cdc \
                         resnapshot` for {name}",
                        column.name()
                    )));
                }
            }
        }
        Ok(())
    }

    /// Has the table read again if the sink's rows were made by other transforms.
    pub(super) fn note_recipe(
        &mut self,
        sink: usize,
        facts: &TableFacts,
        mut new: Recipe,
        catalog: &Catalog,
    ) {
        let name = facts.table.name();
        let Some(entry) = self.progress[sink].table_mut(name) else { return };
        // A checkpoint without a recipe is from a release whose only transform was `Metadata`.
        let old = entry.recipe.take().or_else(|| (!catalog.has_only_metadata).then(Recipe::default));
        // No rule can name a column that is gone, but the slot may still hold its values.
        let is_gone =
            |id: &&u32| **id <= facts.evidence.attributes && !facts.evidence.columns.contains_key(id);
        new.withheld.extend(old.iter().flat_map(|old| &old.withheld).filter(is_gone));
        let outdated = old.filter(|old| new.outdates(old) && entry.state != TableState::Waiting);
        entry.recipe = Some(new);
        if let Some(old) = outdated {
            entry.replaced = entry.replaced.take().or(old.columns).or_else(|| entry.columns.clone());
            self.suffer(
                sink,
                name,
                &Harm::Edited("has other transforms than its rows were delivered with".into()),
            );
        }
    }
}
