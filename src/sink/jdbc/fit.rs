//! The DDL that makes a table of the target fit a shape of its source. Does no I/O.
//!
//! A plan compares the shape with the catalog, so planning again after any of its steps gives the rest. That is
//! what makes it safe to repeat after a crash where DDL cannot be rolled back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::catalog::{PrimaryKey, TargetColumn, TargetTable};
use super::dialect::{Declared, Dialect};
use super::form::join;
use super::mapping;
use super::types::holds;
use super::value::{Codec, Empty};
use crate::job::JdbcSink;
use crate::model::{Column, Datum, Result, Spelling, Table};

/// What of a target table is the job's, and so may be changed or dropped.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Brought {
    pub is_created: bool,
    /// The columns that the source writes, each with the type that its shape last called for.
    columns: BTreeMap<String, Option<String>>,
    /// The columns of the source's key.
    key: Option<BTreeSet<String>>,
    /// The columns that the source has dropped, each with the name it moves to if its own is needed.
    kept: BTreeMap<String, String>,
    /// The primary key to add once the rows allow it.
    pub owed_key: Vec<String>,
}

impl Brought {
    pub fn of_new_table(options: &JdbcSink, dialect: &dyn Dialect, table: &Table) -> Self {
        let mut brought = Self { is_created: true, ..Self::default() };
        brought.note(options, dialect, table, &TargetTable::default());
        brought
    }

    /// Notes just the key, for a table that its user alters.
    pub fn note_only_key(&mut self, key: BTreeSet<String>) {
        (self.key, self.columns, self.owed_key) = (Some(key), BTreeMap::new(), Vec::new());
    }

    /// Takes the primary key of a table that was there before the job for the source's, if they agree.
    pub fn adopt_key(&mut self, options: &JdbcSink, table: &Table, key: &[usize], target: &TargetTable) {
        let places = mapping::places(options, table, target);
        let names = key.iter().map(|&index| Some(target.columns[places[index]?].name.clone())).collect();
        let primary = target.primary_key.clone().unwrap_or_default().columns;
        self.key = self.key.take().or(Option::filter(names, |names| *names == primary));
    }

    pub fn only_key(&self) -> Self {
        Self { key: self.key.clone(), ..Self::default() }
    }

    /// Notes that the target was written to in this shape, where nothing else is known.
    pub fn note(&mut self, options: &JdbcSink, dialect: &dyn Dialect, table: &Table, target: &TargetTable) {
        let (places, key) =
            (mapping::places(options, table, target), mapping::key(options, table).unwrap_or_default());
        let name = |index: usize| match places[index] {
            Some(place) => target.columns[place].name.clone(),
            None => options.case.apply(&table.columns()[index].name),
        };
        for index in (0..places.len()).filter(|&index| !self.kept.contains_key(&name(index))) {
            let declared = || dialect.declare(table, Some(&key), index).sql;
            self.columns.entry(name(index)).or_default().get_or_insert_with(declared);
        }
        self.key.get_or_insert_with(|| key.iter().copied().map(name).collect());
    }

    /// The same for a copy of the table, all of which is the job's.
    pub fn for_copy(&self, copy: &TargetTable) -> Self {
        let known =
            |column: &TargetColumn| (column.name.clone(), self.columns.get(&column.name).cloned().flatten());
        Self {
            is_created: self.is_created,
            columns: copy.columns.iter().map(known).collect(),
            key: Some(copy.primary_key.clone().unwrap_or_default().columns),
            ..Self::default()
        }
    }

    pub fn is_kept(&self, column: &str) -> bool {
        self.kept.contains_key(column)
    }
}

pub enum Step {
    DropKey(PrimaryKey),
    Drop(String),
    Rename {
        from: String,
        to: String,
    },
    Retype(TargetColumn, Declared),
    /// With the source column whose backfill the rows get, if they do.
    Add(String, Declared, Option<Column>),
    /// Gives the rows their backfill in a column that was there before the source had it. If that may have
    /// come from here, through a job in the other direction, it is filled only while it has no value.
    Fill {
        column: TargetColumn,
        source: Column,
        may_be_origin: bool,
    },
    Loosen(TargetColumn),
}

impl Step {
    /// With `is_blank`, the values that are there need not be kept.
    pub fn sql(&self, dialect: &dyn Dialect, target: &TargetTable, is_blank: bool) -> Result<String> {
        let alter = format!("ALTER TABLE {}", dialect.table(&target.name));
        let clause = match self {
            Self::DropKey(key) => dialect.drop_key(key),
            Self::Drop(name) => format!("DROP COLUMN {}", dialect.identifier(name)),
            Self::Rename { from, to } => {
                format!("RENAME COLUMN {} TO {}", dialect.identifier(from), dialect.new_identifier(to)?)
            }
            Self::Retype(column, to) if is_blank => dialect.retype_blank(column, to),
            Self::Retype(column, to) => dialect.retype(column, to),
            Self::Add(name, declared, source) => {
                let name = dialect.new_identifier(name)?;
                let default =
                    source.as_ref().map(|source| default(dialect, source, declared)).transpose()?.flatten();
                let undo =
                    default.as_ref().and(dialect.drop_default(&name)).map(|undo| format!("; {alter} {undo}"));
                format!(
                    "ADD COLUMN {name} {}{}{}",
                    declared.sql,
                    default.unwrap_or_default(),
                    undo.unwrap_or_default()
                )
            }
            Self::Fill { column, source, may_be_origin } => {
                let value = source.backfill.as_ref().map_or(Datum::Null, |text| Datum::Text(text.as_bytes()));
                let value = Codec::new(dialect.values(), &source.ty, &column.ty).literal(value)?;
                let (table, name) = (dialect.own_rows(target), dialect.identifier(&column.name));
                let if_blank = format!(" WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {name} IS NOT NULL)");
                let condition = if *may_be_origin { &if_blank } else { "" };
                return Ok(format!("UPDATE {table} SET {name} = {value}{condition}"));
            }
            Self::Loosen(column) => dialect.loosen(column),
        };
        Ok(format!("{alter} {clause}"))
    }
}

/// The `DEFAULT` that gives older rows their value in a new column, if they have one.
pub fn default(dialect: &dyn Dialect, column: &Column, declared: &Declared) -> Result<Option<String>> {
    let Some(text) = &column.backfill else { return Ok(None) };
    let codec = Codec::new(dialect.values(), &column.ty, &declared.ty);
    match dialect.default_value(&codec, &declared.sql, Datum::Text(text.as_bytes())) {
        Ok(value) => Ok(Some(format!(" DEFAULT {value}"))),
        Err(error) => Err(error.context(format_args!("the default of column {}", column.name))),
    }
}

pub fn add_key(dialect: &dyn Dialect, target: &TargetTable, key: &[String]) -> String {
    let names = join(key, ", ", |name| dialect.identifier(name));
    format!("ALTER TABLE {} ADD PRIMARY KEY ({names})", dialect.table(&target.name))
}

/// Whether the target stores none of the column's values as NULL.
pub fn is_never_null(dialect: &dyn Dialect, column: &Column) -> bool {
    let may_be_empty = matches!(column.ty.spelling, Spelling::Text | Spelling::Binary | Spelling::RawJson);
    !(column.nullable || may_be_empty && dialect.values().empty == Empty::Null)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The rows stay, so no type gets narrower and the key stays too.
    InPlace,
    /// The rows are replaced, and the table changes only as far as it must to take them.
    Least,
    /// The rows are replaced, and the table becomes as the source is.
    Whole,
}

#[derive(Clone, Copy)]
pub struct Fit<'a> {
    pub options: &'a JdbcSink,
    pub dialect: &'a dyn Dialect,
    pub table: &'a Table,
    /// The shape before, if the columns of the two can be matched.
    pub previous: Option<&'a Table>,
    pub extent: Extent,
    /// Whether the table only stages rows.
    pub is_copy: bool,
}

pub struct Plan {
    pub steps: Vec<Step>,
    /// As it is after the steps.
    pub brought: Brought,
    table: TargetTable,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.brought.owed_key.is_empty()
    }
}

impl Fit<'_> {
    pub fn plan(&self, target: &TargetTable, brought: &Brought) -> Result<Plan> {
        let key = mapping::key(self.options, self.table)?;
        let mut plan = Plan { steps: Vec::new(), brought: brought.clone(), table: target.clone() };
        if let Some(previous) = self.previous {
            plan.brought.note(self.options, self.dialect, previous, target);
            self.follow_names(&mut plan, previous);
        }
        for place in self.places(&plan).into_iter().flatten() {
            let name = plan.table.columns[place].name.clone();
            if plan.brought.is_kept(&name) {
                self.set_aside(&mut plan, &name);
            }
        }
        let places = self.places(&plan);
        let name = |(column, place): (&Column, &Option<usize>)| match *place {
            Some(place) => plan.table.columns[place].name.clone(),
            None => self.options.case.apply(&column.name),
        };
        let names: Vec<_> = self.table.columns().iter().zip(&places).map(name).collect();
        self.follow_key(&mut plan, key.iter().map(|&index| names[index].clone()).collect());
        // A wider row may need the room that a change of type makes.
        for (index, place) in places.iter().enumerate() {
            place.inspect(|&place| self.follow_type(&mut plan, &key, index, place));
        }
        for (index, column) in
            self.table.columns().iter().enumerate().filter(|&(index, _)| places[index].is_none())
        {
            let declared = self.dialect.declare(self.table, Some(&key), index);
            plan.brought.columns.insert(names[index].clone(), Some(declared.sql.clone()));
            let fills = self.extent == Extent::InPlace;
            plan.steps.push(Step::Add(names[index].clone(), declared, fills.then(|| column.clone())));
        }
        let unfed: Vec<_> =
            plan.brought.columns.keys().filter(|name| !names.contains(name)).cloned().collect();
        unfed.iter().for_each(|name| self.remove(&mut plan, name));
        Ok(plan)
    }

    fn places(&self, plan: &Plan) -> Vec<Option<usize>> {
        mapping::places(self.options, self.table, &plan.table)
    }

    fn find(&self, plan: &Plan, name: &str) -> Option<String> {
        let is_it = |it: &&TargetColumn| {
            it.name == name || self.dialect.syntax().folds_names && it.name.eq_ignore_ascii_case(name)
        };
        plan.table.columns.iter().find(is_it).map(|column| column.name.clone())
    }

    fn follow_names(&self, plan: &mut Plan, previous: &Table) {
        let places = mapping::places(self.options, previous, &plan.table);
        let found: Vec<_> =
            places.iter().map(|place| place.map(|it| plan.table.columns[it].name.clone())).collect();
        for (old, found) in previous.columns().iter().zip(found) {
            let from = found.clone().unwrap_or_else(|| self.options.case.apply(&old.name));
            match self.table.columns().iter().find(|new| old.is_same(new)) {
                // It would pass for the new column.
                None if self.table.columns().iter().any(|new| new.name.eq_ignore_ascii_case(&from)) => {
                    self.remove(plan, &from)
                }
                Some(new) if new.name != old.name => {
                    let to = self.options.case.apply(&new.name);
                    if found.is_some() && from != to {
                        let in_the_way = self.find(plan, &to).filter(|other| *other != from);
                        in_the_way.inspect(|other| self.set_aside(plan, other));
                        rename(plan, &from, &to);
                    }
                    let Brought { columns, key, kept, .. } = &mut plan.brought;
                    kept.remove(&to);
                    let last = columns.remove(&from).flatten();
                    columns.insert(to.clone(), last);
                    key.iter_mut().for_each(|key| _ = key.remove(&from) && key.insert(to.clone()));
                }
                _ => {}
            }
        }
    }

    /// Frees the name of a column that holds other values than the source's column of that name.
    fn set_aside(&self, plan: &mut Plan, name: &str) {
        let aside = plan.brought.kept.remove(name).unwrap_or_else(|| self.free_name(plan, name));
        if self.find(plan, &aside).is_none() {
            rename(plan, name, &aside);
        }
        let next = self.free_name(plan, &aside);
        plan.brought.kept.insert(aside, next);
    }

    fn free_name(&self, plan: &Plan, name: &str) -> String {
        let stem = &name[..name.floor_char_boundary(48)];
        let is_free = |name: &String| {
            self.find(plan, name).is_none() && !plan.brought.kept.values().any(|it| it == name)
        };
        (1..).map(|number| format!("{stem}_old{number}")).find(is_free).unwrap_or_default()
    }

    fn remove(&self, plan: &mut Plan, name: &str) {
        plan.brought.columns.remove(name);
        let Some(column) = plan.table.column(name).cloned() else { return };
        if !self.options.keep_dropped_columns || self.is_copy {
            plan.table.columns.retain(|column| column.name != name);
            return plan.steps.push(Step::Drop(column.name));
        }
        let aside = self.free_name(plan, name);
        plan.brought.kept.insert(column.name.clone(), aside);
        if column.is_required && !plan.table.is_in_primary_key(name) {
            plan.steps.push(Step::Loosen(column));
        }
    }

    fn follow_key(&self, plan: &mut Plan, key: Vec<String>) {
        let new = BTreeSet::from_iter(key.iter().cloned());
        let old = plan.brought.key.get_or_insert_with(|| new.clone()).clone();
        if old == new || self.extent == Extent::InPlace {
            return;
        }
        let is_least = self.extent == Extent::Least;
        let is_in_the_way = !is_least || new.is_empty() || !old.is_superset(&new);
        let dropped = plan.table.primary_key.take_if(|key| key.columns == old && is_in_the_way);
        let may_add = if is_least { dropped.is_some() } else { self.options.create_key || self.is_copy };
        plan.brought.owed_key = if may_add && plan.table.primary_key.is_none() { key } else { Vec::new() };
        plan.brought.key = Some(new);
        plan.steps.extend(dropped.map(Step::DropKey));
    }

    fn follow_type(&self, plan: &mut Plan, key: &[usize], index: usize, place: usize) {
        let (column, wanted) =
            (&self.table.columns()[index], self.dialect.declare(self.table, Some(key), index));
        let mut written = plan.table.columns[place].clone();
        let before = self.previous.and_then(|table| table.columns().iter().find(|old| old.is_same(column)));
        let known = plan.brought.columns.get(&written.name).cloned();
        let last = known.clone().flatten();
        let has_changed = last.as_ref().is_some_and(|last| *last != wanted.sql)
            || before.is_some_and(|old| old.ty != column.ty);
        let is_roomy = holds(&written.ty, &column.ty) || holds(&written.ty, &wanted.ty);
        // A roomier type may be the user's choice. MariaDB shows JSON as text, and still checks it.
        let is_ours =
            self.extent == Extent::Whole && (plan.brought.is_created || last.as_deref() == Some("JSON"));
        let bars_key =
            plan.brought.owed_key.contains(&written.name) && !self.dialect.can_index_whole(&written);
        let retypes = has_changed && (!is_roomy || is_ours) || bars_key;
        let fitted =
            last.filter(|_| !retypes && self.extent == Extent::InPlace).unwrap_or_else(|| wanted.sql.clone());
        plan.brought.columns.insert(written.name.clone(), Some(fitted));
        if written.is_generated {
            return;
        }
        if retypes {
            plan.steps.push(Step::Retype(written.clone(), wanted.clone()));
            (written.declared, written.ty) = (wanted.sql, wanted.ty);
        }
        let is_bound = key.contains(&index) || plan.table.is_in_primary_key(&written.name);
        let is_copied = plan.brought.is_created || before.is_some_and(|old| !old.nullable);
        if written.is_required && !is_bound && is_copied && !is_never_null(self.dialect, column) {
            plan.steps.push(Step::Loosen(written.clone()));
        }
        if self.previous.is_some() && before.is_none() && known.is_none() && column.backfill.is_some() {
            let may_be_origin = self.options.marks_writes;
            plan.steps.push(Step::Fill { column: written, source: column.clone(), may_be_origin });
        }
    }
}

fn rename(plan: &mut Plan, from: &str, to: &str) {
    plan.table.columns.iter_mut().filter(|it| it.name == from).for_each(|it| it.name = to.to_owned());
    plan.table
        .primary_key
        .iter_mut()
        .for_each(|key| _ = key.columns.remove(from) && key.columns.insert(to.to_owned()));
    plan.steps.push(Step::Rename { from: from.to_owned(), to: to.to_owned() });
}
