//! What one shard's DDL does to its rows in a merged table. Does no I/O.
//!
//! The other shards still need the table's columns, so those are only ever added. A shard's values move from
//! column to column instead.

use super::owned_by;
use crate::job::JdbcSink;
use crate::model::{Datum, Result, Table};
use crate::sink::jdbc::form::{Field, join};
use crate::sink::jdbc::mapping::{self, Mapping};

/// The way from one shape of a shard to the next. Numbers are columns of the target.
pub struct Carry<'m> {
    mapping: &'m Mapping,
    /// The renamed columns, each with the place that its values are in.
    moves: Vec<(&'m Field, usize)>,
    added: Vec<&'m Field>,
    /// What the shard no longer writes, and is to be NULL in its rows.
    vacated: Vec<usize>,
}

impl<'m> Carry<'m> {
    pub fn new(options: &JdbcSink, previous: &Table, mapping: &'m Mapping) -> Self {
        let places = mapping::places(options, previous, &mapping.target);
        let (mut moves, mut added) = (Vec::new(), Vec::new());
        for field in &mapping.fields {
            let column = &mapping.source.columns()[field.source];
            match previous.columns().iter().position(|old| old.is_same(column)).map(|index| places[index]) {
                None => added.push(field),
                Some(Some(from)) if from != field.target => moves.push((field, from)),
                Some(_) => {}
            }
        }
        let blanks = options.alters_tables() && !options.keep_dropped_columns;
        let is_vacated = |place: &usize| {
            let column = &mapping.target.columns[*place];
            blanks
                && !(column.is_required || column.is_generated)
                && mapping.fields.iter().all(|field| field.target != *place)
        };
        Self { mapping, moves, added, vacated: places.into_iter().flatten().filter(is_vacated).collect() }
    }

    pub fn only_adds(&self) -> bool {
        self.moves.is_empty() && self.vacated.is_empty()
    }

    /// Whether no column both gets and gives values. MySQL assigns from left to right.
    pub fn is_simple(&self) -> bool {
        self.moves.iter().all(|(field, _)| self.moves.iter().all(|(_, from)| *from != field.target))
    }

    /// For rows that are about to be replaced, which leaves the columns alone that the shard does not write.
    pub fn only_vacating(self) -> Self {
        Self { moves: Vec::new(), added: Vec::new(), ..self }
    }

    /// `None` if the rows are right as they are.
    pub fn sql(&self) -> Result<Option<String>> {
        let Mapping { dialect, target, source, own, label, .. } = self.mapping;
        let name = |place: usize| dialect.identifier(&target.columns[place].name);
        let mut set = Vec::from_iter(self.moves.iter().map(|&(to, from)| (to.name.clone(), name(from))));
        let mut blanked = Vec::from_iter(self.vacated.iter().copied().map(name));
        for field in &self.added {
            match &source.columns()[field.source].backfill {
                Some(text) => {
                    set.push((field.name.clone(), field.codec.literal(Datum::Text(text.as_bytes()))?))
                }
                // They may hold a default of the target's, or the values of an earlier column.
                None if !field.column.is_required => blanked.push(field.name.clone()),
                None => {}
            }
        }
        let mut condition = owned_by(label);
        if set.is_empty() {
            condition += &format!(" AND ({})", join(&blanked, " OR ", |name| format!("{name} IS NOT NULL")));
        }
        set.extend(blanked.into_iter().map(|name| (name, "NULL".to_owned())));
        let assignments = join(&set, ", ", |(name, value)| format!("{name} = {value}"));
        Ok((!set.is_empty()).then(|| format!("UPDATE {own} SET {assignments} WHERE {condition}")))
    }
}
