//! What a source table's new shape means for a target that does not follow schema changes: added columns are
//! added, and any other change stops the job with the DDL to run.
//!
//! The stop rolls back, so after the DDL the job replays changes of the *old* shape, and then meets
//! the same announcement again. Both must pass the second time.

use super::catalog::{TargetColumn, TargetTable};
use super::dialect::{Declared, Dialect};
use super::fit::{self, Brought, Extent, Fit, Step};
use super::form::join;
use super::mapping;
use super::types;
use crate::job::{JdbcSink, SchemaSaveMode};
use crate::model::{Column, Error, Result, Spelling, Table};

pub struct Evolution<'a> {
    pub options: &'a JdbcSink,
    /// The shape to make the target ready for.
    pub table: &'a Table,
    /// The shape before, where that is known.
    pub previous: Option<&'a Table>,
    /// The shape when the session began.
    pub at_open: Option<&'a Table>,
    /// Whether the source said that the shape changed.
    pub is_announced: bool,
    /// Whether the shape dates from before the session began.
    pub is_older: bool,
}

impl Evolution<'_> {
    /// The `ALTER TABLE` that adds the columns which the target lacks, if it lacks any.
    pub fn plan(&self, dialect: &dyn Dialect, target: &TargetTable) -> Result<Option<String>> {
        let places = self.places(target);
        let lacking = self.table.columns().iter().zip(&places).filter(|(_, place)| place.is_none());
        let mut added: Vec<_> =
            lacking.map(|(column, _)| column).filter(|column| !self.is_gone(column)).collect();
        let ignores_schema = self.options.schema_save_mode == SchemaSaveMode::Ignore;
        let is_typed = self.table.columns().iter().all(|column| column.ty.spelling != Spelling::RawJson);
        let alter = format!("ALTER TABLE {}", dialect.table(&target.name));
        if self.is_announced && is_typed {
            let mut removed = self.removed(target, &places);
            let mut clauses = self.renames(dialect, target, &mut removed, &mut added);
            let may_ignore = clauses.is_empty();
            if !ignores_schema {
                clauses.extend(self.removals(dialect, &removed, &added));
                let retypings = self.retypings(dialect, target, &places, may_ignore && added.is_empty());
                clauses.extend(retypings);
            }
            if !clauses.is_empty() {
                return Err(self.stop(clauses.iter().map(|clause| format!("{alter} {clause}")), may_ignore));
            }
        }
        if let Some(column) =
            added.iter().find(|column| !self.is_new(column) && self.name_now(column) != column.name)
        {
            return Err(Error::fatal(format!(
                "column {} of table {} is now called {now}, and {} has neither name. Rename the column that \
                 holds its values to {now}, and run the job again",
                column.name,
                self.table.name(),
                target.name,
                now = self.name_now(column),
            )));
        }
        if added.is_empty() {
            return Ok(None);
        }
        let clauses: Result<Vec<_>> = added.iter().map(|column| self.addition(dialect, column)).collect();
        let sql = format!("{alter} {}", clauses?.join(", "));
        if ignores_schema {
            return Err(Error::fatal(format!(
                "{} lacks columns of table {}, and schema_save_mode is IGNORE. Run this on the target, then run \
                 the job again: {sql};",
                target.name,
                self.table.name(),
            )));
        }
        Ok(Some(sql))
    }

    /// Fails unless the target can take the table's rows anew. `before` is the shape of those that it has,
    /// if its columns were others.
    pub fn check_reload(
        &self,
        dialect: &dyn Dialect,
        target: &TargetTable,
        mut brought: Brought,
        before: Option<&Table>,
    ) -> Result<()> {
        let Self { options, table, .. } = *self;
        before.inspect(|before| brought.note(options, dialect, before, target));
        let plan = Fit { options, dialect, table, previous: None, extent: Extent::Least, is_copy: false }
            .plan(target, &brought)?;
        if options.schema_save_mode == SchemaSaveMode::Ignore
            || plan.steps.iter().all(|step| matches!(step, Step::Add(..)))
        {
            return Ok(());
        }
        let key = &plan.brought.owed_key;
        let keeps_rows_apart =
            target.primary_key.as_ref().is_some_and(|old| old.columns.iter().all(|it| key.contains(it)))
                && key.iter().all(|name| target.column(name).is_some_and(|column| column.is_required));
        let may_refuse =
            |step: &Step| matches!(step, Step::Retype(column, to) if !types::holds(&to.ty, &column.ty));
        // The statements must work whatever the old rows hold, and those are about to be replaced.
        let empties = plan.steps.iter().any(may_refuse) || !(key.is_empty() || keeps_rows_apart);
        let mut statements =
            Vec::from_iter(empties.then(|| format!("DELETE FROM {}", dialect.own_rows(target))));
        for step in &plan.steps {
            statements.push(step.sql(dialect, target, empties)?);
        }
        statements.extend((!key.is_empty()).then(|| fit::add_key(dialect, target, key)));
        Err(self.stop(statements, false))
    }

    fn stop(&self, statements: impl IntoIterator<Item = String>, may_ignore: bool) -> Error {
        let ignore =
            " To leave the target as it is, run the job past this change with schema_save_mode = IGNORE.";
        let follow = " With schema-changes.enabled = true, the job does this by itself";
        Error::fatal(format!(
            "table {} has changed in a way that is not followed automatically. Run this on the target, then run \
             the job again: {}{}{}",
            self.table.name(),
            join(statements, " ", |sql| format!("{sql};")),
            if may_ignore { ignore } else { "" },
            if self.options.source.is_some() && !self.options.follows_schema { follow } else { "" },
        ))
    }

    /// The target column of each source column. One that was renamed since may go by its new name.
    pub fn places(&self, target: &TargetTable) -> Vec<Option<usize>> {
        let mut places = mapping::places(self.options, self.table, target);
        let places_now =
            self.at_open.map(|now| mapping::places(self.options, now, target)).unwrap_or_default();
        for (column, place) in self.table.columns().iter().zip(&mut places) {
            *place = place.or_else(|| places_now[self.index_now(column)?]);
        }
        places
    }

    /// Where the same column is in the shape `at_open`, if that is the newer.
    fn index_now(&self, column: &Column) -> Option<usize> {
        let is_same_table =
            |now: &&Table| now.id().zip(self.table.id()).is_none_or(|(now, then)| now == then);
        let now = self.at_open.filter(|_| self.is_older).filter(is_same_table)?;
        now.columns().iter().position(|now| column.is_same(now))
    }

    fn name_now<'c>(&'c self, column: &'c Column) -> &'c str {
        self.at_open
            .zip(self.index_now(column))
            .map_or(&column.name, |(now, index)| &now.columns()[index].name)
    }

    fn is_new(&self, column: &Column) -> bool {
        self.is_announced
            && !self.previous.is_some_and(|table| table.columns().iter().any(|old| old.is_same(column)))
    }

    /// Whether the column belongs to an old shape, and the source has dropped it since.
    fn is_gone(&self, column: &Column) -> bool {
        // The source tells the id of every new column that it still has.
        let may_be_newer = self.is_new(column) && column.id.is_some();
        self.is_older && !may_be_newer && self.at_open.is_some() && self.index_now(column).is_none()
    }

    /// The shape before this one, where that is known.
    fn baseline(&self) -> Option<&Table> {
        self.previous.or(self.at_open.filter(|_| !self.is_older))
    }

    /// The target's columns that the source no longer writes.
    fn removed<'t>(&self, target: &'t TargetTable, places: &[Option<usize>]) -> Vec<&'t TargetColumn> {
        let places_of = |table| mapping::places(self.options, table, target);
        // With nothing to compare with, only a column that the target fills itself is surely its own.
        let fed = match self.baseline() {
            Some(baseline) => places_of(baseline).into_iter().flatten().collect::<Vec<_>>(),
            None => (0..target.columns.len()).filter(|&index| !target.columns[index].is_computed).collect(),
        };
        let fed_later = self.at_open.filter(|_| self.is_older).map(places_of).unwrap_or_default();
        let is_unfed = |index: &usize| !places.contains(&Some(*index)) && !fed_later.contains(&Some(*index));
        fed.into_iter().filter(is_unfed).map(|index| &target.columns[index]).collect()
    }

    /// Takes the pairs that ids show to be one column out of `removed` and `added`.
    fn renames(
        &self,
        dialect: &dyn Dialect,
        target: &TargetTable,
        removed: &mut Vec<&TargetColumn>,
        added: &mut Vec<&Column>,
    ) -> Vec<String> {
        let Some(baseline) = self.baseline() else { return Vec::new() };
        let mut clauses = Vec::new();
        for (old, place) in baseline.columns().iter().zip(mapping::places(self.options, baseline, target)) {
            if let Some((place, index)) = place.zip(added.iter().position(|new| old.is_same(new))) {
                let (from, to) = (
                    &target.columns[place].name,
                    self.options.case.apply(self.name_now(added.remove(index))),
                );
                removed.retain(|column| column.name != *from);
                clauses.push(format!(
                    "RENAME COLUMN {} TO {}",
                    dialect.identifier(from),
                    dialect.identifier(&to)
                ));
            }
        }
        clauses
    }

    fn removals(&self, dialect: &dyn Dialect, removed: &[&TargetColumn], added: &[&Column]) -> Vec<String> {
        let name = |name: &str| dialect.identifier(name);
        match (removed, added) {
            ([old], [new])
                if (new.id.is_none() || self.baseline().is_none()) && types::holds(&old.ty, &new.ty) =>
            {
                let (old, new) = (name(&old.name), name(&self.options.case.apply(&new.name)));
                vec![format!(
                    "RENAME COLUMN {old} TO {new} /* or, if it was not renamed, DROP COLUMN {old} */"
                )]
            }
            _ => removed.iter().map(|old| format!("DROP COLUMN {}", name(&old.name))).collect(),
        }
    }

    /// `is_unexplained` says that no added column accounts for the announcement.
    fn retypings(
        &self,
        dialect: &dyn Dialect,
        target: &TargetTable,
        places: &[Option<usize>],
        is_unexplained: bool,
    ) -> Vec<String> {
        let may_have_changed = |column: &Column| match self.baseline() {
            Some(old) => old.columns().iter().any(|old| old.is_same(column) && old.ty != column.ty),
            None => is_unexplained,
        };
        let mut clauses = Vec::new();
        for (index, (column, place)) in self.table.columns().iter().zip(places).enumerate() {
            let Some(written) = place.map(|place| &target.columns[place]) else { continue };
            let wanted = self.declare(dialect, index);
            if may_have_changed(column)
                && !types::holds(&written.ty, &column.ty)
                && !types::holds(&written.ty, &wanted.ty)
            {
                clauses.push(dialect.retype(written, &wanted));
            }
        }
        clauses
    }

    fn declare(&self, dialect: &dyn Dialect, column: usize) -> Declared {
        dialect.declare(self.table, Some(self.table.key()), column)
    }

    /// The default fills the old rows, and later the rows of the old shape that a replay brings.
    fn addition(&self, dialect: &dyn Dialect, column: &Column) -> Result<String> {
        let declared = self.declare(dialect, self.table.column_index(&column.name).unwrap_or_default());
        let name = dialect.new_identifier(&self.options.case.apply(self.name_now(column)))?;
        let default =
            fit::default(dialect, column, &declared).map_err(|error| error.context(self.table.name()))?;
        // A database source knows when that is so, and stops.
        if default.is_none() && !column.nullable && self.options.source.is_none() {
            tracing::warn!(
                "the values of new column {name} in the old rows of {} are unknown, so the target has NULL until \
                 they come again",
                self.table.name(),
            );
        }
        Ok(format!("ADD COLUMN {name} {}{}", declared.sql, default.unwrap_or_default()))
    }
}
