//! What a source table's new shape means for its target: added columns are followed, and any other
//! change stops the job with the DDL to run.
//!
//! The stop rolls back, so after the DDL the job replays changes of the *old* shape, and then meets
//! the same announcement again. Both must pass the second time.

use super::catalog::TargetTable;
use super::dialect::{Declared, Dialect};
use super::form::join;
use super::mapping;
use super::types;
use super::value::Codec;
use crate::job::{JdbcSink, SchemaSaveMode};
use crate::model::{Column, Datum, Error, Result, Spelling, Table};

pub struct Evolution<'a> {
    pub options: &'a JdbcSink,
    /// The shape to make the target ready for.
    pub table: &'a Table,
    /// The shape of the table's previous change in this session.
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
        self.warn_of_guesses(target, &places);
        let lacking = self.table.columns().iter().zip(&places).filter(|(_, place)| place.is_none());
        let added: Vec<_> =
            lacking.map(|(column, _)| column).filter(|column| !self.is_gone(column)).collect();
        let ignores_schema = self.options.schema_save_mode == SchemaSaveMode::Ignore;
        let is_typed = self.table.columns().iter().all(|column| column.ty.spelling != Spelling::RawJson);
        let alter = format!("ALTER TABLE {}", dialect.table(&target.name));
        if self.is_announced && is_typed && !ignores_schema {
            let mut clauses = self.removals(dialect, target, &places, &added);
            clauses.extend(self.retypings(dialect, target, &places, added.is_empty()));
            if !clauses.is_empty() {
                return Err(Error::fatal(format!(
                    "table {} has changed in a way that is not followed automatically. Run this on the target, \
                     then run the job again: {} To leave the target as it is, run the job past this change \
                     with schema_save_mode = IGNORE",
                    self.table.name(),
                    join(clauses, " ", |clause| format!("{alter} {clause};")),
                )));
            }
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

    /// The target column of each source column. One that seems renamed since goes by its new name.
    pub fn places(&self, target: &TargetTable) -> Vec<Option<usize>> {
        let mut places = mapping::places(self.options, self.table, target);
        let Some(now) = self.at_open else { return places };
        let places_now = mapping::places(self.options, now, target);
        for (index, (column, place)) in self.table.columns().iter().zip(&mut places).enumerate() {
            let is_successor =
                |new: &Column| new.ty == column.ty && self.table.column_index(&new.name).is_none();
            if place.is_none() && self.is_gone(column) && now.columns().get(index).is_some_and(is_successor) {
                *place = places_now[index];
            }
        }
        places
    }

    /// A column that was dropped, with another added in its place, looks just like a renamed one.
    fn warn_of_guesses(&self, target: &TargetTable, places: &[Option<usize>]) {
        let by_name = mapping::places(self.options, self.table, target);
        for ((column, place), named) in self.table.columns().iter().zip(places).zip(by_name) {
            if let (Some(place), None) = (*place, named) {
                tracing::warn!(
                    "column {old} of {table} seems to have been renamed, so its values go to column {new} of {}. \
                     If {old} was dropped and {new} added instead, those values are wrong: run \
                     `gauss-cdc resnapshot JOB {table}`",
                    target.name,
                    old = column.name,
                    new = target.columns[place].name,
                    table = self.table.name(),
                );
            }
        }
    }

    /// Whether the column belongs to an old shape, and the source has dropped or renamed it since.
    fn is_gone(&self, column: &Column) -> bool {
        let has_it = |table: &Table| table.column_index(&column.name).is_some();
        let is_new = self.is_announced && !self.previous.is_some_and(has_it);
        self.is_older && !is_new && self.at_open.is_some_and(|now| !has_it(now))
    }

    /// The shape before this one, where that is known.
    fn baseline(&self) -> Option<&Table> {
        self.previous.or(self.at_open.filter(|_| !self.is_older))
    }

    fn removals(
        &self,
        dialect: &dyn Dialect,
        target: &TargetTable,
        places: &[Option<usize>],
        added: &[&Column],
    ) -> Vec<String> {
        let places_of = |table| mapping::places(self.options, table, target);
        // With nothing to compare with, only a column that the target fills itself is surely its own.
        let fed = match self.baseline() {
            Some(baseline) => places_of(baseline).into_iter().flatten().collect::<Vec<_>>(),
            None => (0..target.columns.len()).filter(|&index| !target.columns[index].is_computed).collect(),
        };
        let fed_later = self.at_open.filter(|_| self.is_older).map(places_of).unwrap_or_default();
        let is_unfed = |index: &usize| !places.contains(&Some(*index)) && !fed_later.contains(&Some(*index));
        let removed: Vec<_> = fed.into_iter().filter(is_unfed).map(|index| &target.columns[index]).collect();
        let name = |name: &str| dialect.identifier(name);
        match (&removed[..], added) {
            ([old], [new]) if types::holds(&old.ty, &new.ty) => {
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
            Some(old) => {
                old.column_index(&column.name).is_some_and(|index| old.columns()[index].ty != column.ty)
            }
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
                clauses.push(dialect.retype(&dialect.identifier(&written.name), &wanted.sql));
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
        let name = dialect.new_identifier(&self.options.case.apply(&column.name))?;
        let mut clause = format!("ADD COLUMN {name} {}", declared.sql);
        match &column.backfill {
            Some(text) => {
                let codec = Codec::new(dialect.values(), &column.ty, &declared.ty);
                let default = dialect.default_value(&codec, &declared.sql, Datum::Text(text.as_bytes()));
                let default = default.map_err(|error| {
                    error.context(format_args!("the default of {}.{name}", self.table.name()))
                })?;
                clause += &format!(" DEFAULT {default}");
            }
            None if !column.nullable => tracing::warn!(
                "the values of new column {name} in the old rows of {table} are unknown, so the target has NULL. \
                 `gauss-cdc resnapshot JOB {table}` reads them",
                table = self.table.name(),
            ),
            None => {}
        }
        Ok(clause)
    }
}
