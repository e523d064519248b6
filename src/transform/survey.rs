//! What the rest of the job has to know of a plan, before any row comes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::plan::{Operation, Plan};
use super::route::Route;
use super::step::{Depends, Slot};
use crate::job::{TransformSpec, Transforms};
use crate::model::{Recipe, RowKind, RowKinds, Shape, Table, TableName};

impl Plan {
    pub fn recipe(&self) -> Recipe {
        let (source, table) = (&self.source, &self.table);
        let digest = |text: String| crc32fast::hash(text.as_bytes());
        let name = if table.name() == source.name() { 0 } else { digest(table.name().to_string()) };
        if self.keeps_rows {
            return Recipe { rules: self.rules, name, ..Recipe::default() };
        }
        let withheld = || self.withheld().map(|index| &source.columns()[index]);
        let columns = table.columns().iter().zip(&self.slots);
        let columns =
            columns.map(|(column, &slot)| format!("{}={}\0", column.name(), self.lineage(slot).digest));
        let operations = self.operations.iter().filter_map(|operation| match operation {
            Operation::Filter(filter) => Some(format!("?{}", filter.lineage.digest)),
            Operation::Kinds(kinds) => Some(kinds.iter().map(RowKind::symbol).chain([";"]).collect()),
            Operation::Append => Some("+".to_owned()),
            Operation::Compute(..) => None,
        });
        // Changes from before a column had this name may not fit the rules.
        let others = withheld().map(|column| format!("!{}\0", column.name()));
        Recipe {
            rules: self.rules,
            effect: digest(columns.chain(operations).chain(others).collect()),
            name,
            filters: self.operations.iter().any(|it| matches!(it, Operation::Filter(_))),
            withheld: withheld().filter_map(|column| column.id()).collect(),
            columns: Some(Arc::new(Shape::of(table))),
        }
    }

    /// The source columns that the sink does not get as they are.
    pub fn withheld(&self) -> impl Iterator<Item = usize> {
        let passed: HashSet<_> = self.slots.iter().copied().collect();
        (0..self.source.columns().len()).filter(move |&column| !passed.contains(&Slot::Source(column)))
    }

    /// The source columns that an old row must have, each set with what needs it.
    pub fn needs_of_old_rows(&self) -> Vec<(&str, BTreeSet<usize>)> {
        let (mut needs, mut kinds, mut is_log) = (Vec::new(), RowKinds::ALL, false);
        let has_old_rows = |kinds: RowKinds| kinds.iter().any(|kind| kind != RowKind::Insert);
        for operation in &self.operations {
            match operation {
                Operation::Filter(filter) if has_old_rows(kinds) => {
                    needs.push((&*filter.title, filter.lineage.sources.clone()))
                }
                Operation::Kinds(kept) if !is_log => kinds = kinds.intersection(*kept),
                Operation::Append => is_log = true,
                _ => {}
            }
        }
        if self.loses_key() && !is_log && has_old_rows(kinds) {
            let sources = self.slots.iter().flat_map(|&slot| self.lineage(slot).sources);
            needs.push(("a row whose key the transforms drop or rewrite", sources.collect()));
        }
        needs
    }

    /// The source columns that a delete must have for the sink to get these of its own.
    pub fn needs_of_deletes(&self, columns: &[usize]) -> BTreeSet<usize> {
        let columns = columns.iter().filter(|_| self.kinds.contains(RowKind::Delete));
        columns.flat_map(|&place| self.lineage(self.slots[place]).sources).collect()
    }

    pub(super) fn find_wavering(&self) -> Option<String> {
        let wavers = !self.appends && self.kinds.iter().any(|kind| kind != RowKind::Insert);
        self.operations.iter().filter(|_| wavers).find_map(|operation| match operation {
            Operation::Filter(filter) if filter.lineage.depends == Depends::OnMoment => Some(format!(
                "{} goes by the clock or by chance, so it cannot tell whether the sink has a row that changes. \
                 Compare with a fixed value, or keep only inserts with FilterRowKind",
                filter.title
            )),
            _ => None,
        })
    }

    /// Without the columns that reading a row again would give other values.
    pub fn without_volatile_columns(mut self) -> Self {
        let is_steady = |place: &usize| self.lineage(self.slots[*place]).depends == Depends::OnRow;
        let (table, kept) = (&self.table, Vec::from_iter((0..self.slots.len()).filter(is_steady)));
        if kept.len() < self.slots.len() {
            let columns = kept.iter().map(|&place| table.columns()[place].clone()).collect();
            let key = table.key().iter().filter_map(|place| kept.binary_search(place).ok()).collect();
            let steady = Table::new(table.name().clone(), columns, key).with_source(table.source_name());
            (self.table, self.slots) =
                (Arc::new(steady), kept.iter().map(|&place| self.slots[place]).collect());
        }
        self
    }
}

/// A warning for each option that is meant for some tables, and finds none among these.
pub fn idle_options<'a>(
    sinks: &[Transforms],
    tables: impl Iterator<Item = &'a TableName> + Clone,
) -> BTreeSet<String> {
    let mut arrivals = HashMap::<*const TransformSpec, (&TransformSpec, Vec<TableName>)>::new();
    let mut warnings = BTreeSet::new();
    for transforms in sinks.iter().filter(|it| !it.is_empty()) {
        let mut is_fed = false;
        for (specs, table) in
            transforms.routes().iter().flat_map(|it| tables.clone().map(move |table| (it, table)))
        {
            let route = Route::through(specs, table, |spec, name| {
                arrivals.entry(spec).or_insert((spec, Vec::new())).1.push(name.clone())
            });
            is_fed |= !matches!(route, Ok(None));
        }
        if !is_fed && tables.clone().next().is_some() {
            warnings.insert("TableFilter leaves a sink without any table".to_owned());
        }
    }
    for (spec, names) in arrivals.values() {
        warnings.extend(spec.idle_selectors(names).iter().map(|option| {
            format!(
                "transform {}: {option} matches none of its tables, such as {}, so that rule does nothing",
                spec.name, names[0]
            )
        }));
    }
    warnings
}
