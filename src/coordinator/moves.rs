//! Stops the job if rows turn up in another table, and so get past what held them back in the first.
//!
//! Transforms and column lists go by a table's name. Rows get another by a rename, by attaching or detaching a
//! partition, and on openGauss by exchanging one. All but the last keep the relation's OID, and that keeps its file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::table::TableProgress;
use super::{Catalog, Coordinator, Evidence, Progress, TableFacts};
use crate::model::{Error, Recipe, Result, TableName};

/// What one sink was not to get of a relation, while that was the table of this name or a part of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Restriction {
    table: String,
    /// See [`Recipe::rules`]. Only of rules that filter or mask.
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<u32>,
    /// The columns that the job left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hidden: Vec<String>,
    /// Whether the transforms kept the whole table from the sink.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_kept_out: bool,
}

/// By the OID of a table or a partition.
pub type Restrictions = BTreeMap<u32, Restriction>;

impl Restriction {
    fn of(name: &TableName, entry: &TableProgress) -> Option<Self> {
        let rules =
            entry.recipe.as_ref().filter(|it| it.filters || !it.withheld.is_empty()).map(|it| it.rules);
        let columns = entry.evidence.iter().flat_map(|evidence| evidence.columns.values());
        let hidden = Vec::from_iter(columns.filter(|column| column.hidden).map(|column| column.name.clone()));
        (rules.is_some() || !hidden.is_empty()).then(|| Self {
            table: name.to_string(),
            rules,
            hidden,
            is_kept_out: false,
        })
    }

    /// Fails if the sink would get more of the rows as those of this table. `is_known` if it has one of that name.
    fn check(&self, facts: &TableFacts, recipe: &Recipe, is_known: bool) -> Result<()> {
        let (old, new) = (&self.table, facts.table.name());
        let revealed = self.hidden.iter().find(|name| facts.table.column_index(name).is_some());
        let (cause, fix) = match revealed {
            _ if *old == new.to_string() => return Ok(()),
            // One that is built aside and then takes the place of another is meant to meet the rules for that.
            _ if self.is_kept_out && !is_known => {
                ("TableFilter no longer keeps them from a sink".to_owned(), "the transforms")
            }
            _ if self.rules.is_some_and(|rules| rules != recipe.rules) => {
                ("the transforms that filter or mask them no longer apply".to_owned(), "the transforms")
            }
            Some(column) => (format!("their column {column} is no longer left out"), "the column list"),
            None => return Ok(()),
        };
        Err(Error::fatal(format!(
            "rows of {old} are now in {new}, so {cause}. Give {fix} the new name too. To deliver the rows as they \
             would be now, run `gauss-cdc resnapshot` for {new}"
        )))
    }
}

impl Coordinator {
    pub(super) fn guard_moved_rows(&self, catalog: &Catalog) -> Result<()> {
        for (sink, progress) in self.progress.iter().enumerate() {
            let (by_oid, by_file) = (progress.restrictions(), progress.restrictions_by_file());
            for facts in catalog.tables.iter().filter(|facts| !catalog.requests.contains(facts.table.name()))
            {
                let Some(recipe) = facts.recipe(sink) else { continue };
                let entry = progress.table(facts.table.name());
                let known = entry.map(TableProgress::relations).unwrap_or_default();
                let moved =
                    relations(facts).filter(|oid| !known.contains(oid)).filter_map(|oid| by_oid.get(&oid));
                let had =
                    BTreeSet::from_iter(entry.iter().flat_map(|it| it.evidence.as_deref()).flat_map(files));
                let exchanged = files(&facts.evidence)
                    .filter(|file| !had.contains(file))
                    .filter_map(|file| by_file.get(&file))
                    .filter(|(_, has_partitions)| *has_partitions || facts.evidence.partitions_made > 0);
                for restriction in moved.chain(exchanged.map(|(restriction, _)| restriction)) {
                    restriction.check(facts, &recipe, entry.is_some())?;
                }
            }
        }
        Ok(())
    }

    /// Keeps the restrictions of the relations that the sink does not get now, since they may yet come back.
    pub(super) fn remember_restrictions(&mut self, sink: usize, catalog: &Catalog) {
        let mut kept = self.progress[sink].restrictions();
        kept.retain(|oid, _| catalog.existing.contains(oid));
        for facts in &catalog.tables {
            let is_delivered = facts.recipe(sink).is_some();
            for oid in relations(facts) {
                if is_delivered {
                    kept.remove(&oid);
                } else if kept.get(&oid).is_none_or(|earlier| earlier.is_kept_out) {
                    let table = facts.table.name().to_string();
                    kept.insert(oid, Restriction { table, is_kept_out: true, ..Restriction::default() });
                }
            }
        }
        self.progress[sink].restricted = kept;
    }
}

impl Progress {
    fn restrictions(&self) -> Restrictions {
        let mut all = self.restricted.clone();
        for (name, entry) in self.tables() {
            let Some(restriction) = Restriction::of(&name, entry) else { continue };
            all.extend(entry.relations().into_iter().map(|oid| (oid, restriction.clone())));
        }
        all
    }

    /// Each with whether its table has partitions of openGauss's.
    fn restrictions_by_file(&self) -> HashMap<u32, (Restriction, bool)> {
        let mut all = HashMap::new();
        for (name, entry) in self.tables() {
            let Some((restriction, evidence)) = Restriction::of(&name, entry).zip(entry.evidence.as_deref())
            else {
                continue;
            };
            all.extend(
                files(evidence).map(|file| (file, (restriction.clone(), evidence.partitions_made > 0))),
            );
        }
        all
    }
}

impl TableProgress {
    /// The OIDs of the table and its partitions. Unlike `partitions`, the evidence forgets those that have left.
    fn relations(&self) -> BTreeSet<u32> {
        let stores = self.evidence.as_ref().map(|evidence| evidence.stores.keys().copied().collect());
        let mut all = stores.unwrap_or_else(|| self.partitions.clone());
        all.insert(self.oid);
        all
    }
}

fn relations(facts: &TableFacts) -> impl Iterator<Item = u32> {
    facts.partitions.iter().copied().chain([facts.oid])
}

fn files(evidence: &Evidence) -> impl Iterator<Item = u32> {
    evidence.stores.values().map(|store| store.file).filter(|&file| file != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restrictions_keep_their_format() {
        let stored =
            r#"{"7":{"table":"d.s.t","rules":9,"hidden":["card"]},"8":{"table":"d.s.u","is_kept_out":true}}"#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Restrictions>(stored).unwrap()).unwrap(),
            stored
        );
    }
}
