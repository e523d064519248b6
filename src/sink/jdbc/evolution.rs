//! What a source table's new shape means for its target: added columns are followed, and any other
//! change stops the job with the DDL to run.
//!
//! The stop rolls back, so after the DDL the job replays changes of the *old* shape, and then meets
//! the same announcement again. Both must pass the second time.

use super::mapping;
use super::sql::join;
use super::target::{Flavor, Target, TargetTable};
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
    pub fn plan(&self, server: &dyn Target, target: &TargetTable) -> Result<Option<String>> {
        let places = self.places(target);
        self.warn_of_guesses(target, &places);
        let lacking = self.table.columns().iter().zip(&places).filter(|(_, place)| place.is_none());
        let added: Vec<_> =
            lacking.map(|(column, _)| column).filter(|column| !self.is_gone(column)).collect();
        let ignores_schema = self.options.schema_save_mode == SchemaSaveMode::Ignore;
        let is_typed = self.table.columns().iter().all(|column| column.ty.spelling != Spelling::RawJson);
        let alter = format!("ALTER TABLE {}", server.flavor().table(&target.name));
        if self.is_announced && is_typed && !ignores_schema {
            let mut clauses = self.removals(server.flavor(), target, &places, &added);
            clauses.extend(self.retypings(server, target, &places, added.is_empty()));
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
        let clauses: Result<Vec<_>> = added.iter().map(|column| self.addition(server, column)).collect();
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
        flavor: Flavor,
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
        let name = |name: &str| flavor.identifier(name);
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
        server: &dyn Target,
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
            let wanted = self.declare(server, index);
            if may_have_changed(column)
                && !types::holds(&written.ty, &column.ty)
                && !types::holds(&written.ty, &wanted.ty)
            {
                let (name, sql) = (server.flavor().identifier(&written.name), wanted.sql);
                clauses.push(match server.flavor() {
                    Flavor::MySql => format!("MODIFY COLUMN {name} {sql}"),
                    _ => format!("ALTER COLUMN {name} TYPE {sql} USING {name}::{sql}"),
                });
            }
        }
        clauses
    }

    fn declare(&self, server: &dyn Target, column: usize) -> types::Declared {
        let room = types::Room::of(self.table, self.table.key(), column);
        types::declare(server.profile(), &self.table.columns()[column].ty, room)
    }

    /// The default fills the old rows, and later the rows of the old shape that a replay brings.
    fn addition(&self, server: &dyn Target, column: &Column) -> Result<String> {
        let flavor = server.flavor();
        let declared = self.declare(server, self.table.column_index(&column.name).unwrap_or_default());
        let name = flavor.new_identifier(&self.options.case.apply(&column.name))?;
        let mut clause = format!("ADD COLUMN {name} {}", declared.sql);
        match &column.backfill {
            Some(text) => {
                let default = default(flavor, column, &declared, text).map_err(|error| {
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

/// MySQL takes a default for its large types only as an expression, and garbles a quote in one.
fn default(flavor: Flavor, column: &Column, declared: &types::Declared, text: &str) -> Result<String> {
    let (codec, datum) = (Codec::new(flavor, &column.ty, &declared.ty), Datum::Text(text.as_bytes()));
    let mut value = Vec::new();
    if matches!(&*declared.sql, "LONGTEXT" | "JSON") {
        codec.write_text(datum, &mut value)?;
        return Ok(format!("(CONVERT(X'{}' USING utf8mb4))", hex::encode(value)));
    }
    codec.write_literal(datum, &mut value)?;
    let literal = String::from_utf8(value).map_err(Error::fatal)?;
    Ok(if declared.sql == "LONGBLOB" { format!("({literal})") } else { literal })
}
