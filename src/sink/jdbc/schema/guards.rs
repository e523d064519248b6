//! A table's indexes and constraints.
//!
//! On PostgreSQL a partition may have its own. A target whose partitions are no tables gets each of those
//! once, on the whole table.

use std::collections::HashSet;

use super::copy::Copy;
use super::index::{ConstraintParts, IndexParts, effect};
use super::object::{Id, Kind, Object, Origin};
use crate::server::Dialect;
use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{Constraint, ConstraintKind, Index, Relation};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::form::join;

/// A table or a partition of the source, and where its indexes and constraints go.
#[derive(Clone, Copy)]
struct Place<'a> {
    table: &'a Relation,
    on: &'a TargetName,
    /// Whether those of a partition go on the whole table.
    is_widened: bool,
}

impl Copy<'_> {
    pub fn guards(&self) -> Vec<Object> {
        let (mut objects, mut effects) = (Vec::new(), HashSet::new());
        let partitions = self.source.partitions.iter().filter_map(|oid| self.plan.source.tables.get(oid));
        let has_tables = matches!(self.plan.server, Some(Dialect::Postgres { .. }));
        let places = partitions.map(|table| {
            let is_there = |name: &&TargetName| {
                self.inventory.contains(&Id::new(self.name, Kind::Partition, &name.table))
            };
            let own = self.plan.name(&table.name).filter(|_| has_tables).filter(is_there);
            Place { table, on: own.unwrap_or(self.name), is_widened: own.is_none() }
        });
        for place in
            [Place { table: self.source, on: self.name, is_widened: false }].into_iter().chain(places)
        {
            let is_wanted = |name: &String| !self.plan.options.uncopied.contains(name);
            let constraints = place.table.constraints.iter().filter(|it| is_wanted(&it.name));
            let indexes = place.table.indexes.iter().filter(|it| is_wanted(&it.name));
            let constraints = constraints.map(|it| self.constraint_object(place, it));
            for object in constraints.chain(indexes.map(|it| self.index_object(place, it))) {
                let is_new = object.twins.iter().filter(|twin| effects.insert((*twin).clone())).count() > 0;
                if is_new || !place.is_widened || object.twins.is_empty() {
                    objects.push(object);
                }
            }
        }
        // The sink needs one index to write by.
        objects.iter_mut().filter(|it| it.is_early).skip(1).for_each(|it| it.is_early = false);
        objects
    }

    fn renaming(&self) -> impl Fn(String) -> String {
        |name| self.column(&name).map_or(name, |column| column.name.clone())
    }

    fn guard(&self, place: Place<'_>, kind: Kind, what: &str, oid: u32, name: &str, sql: &str) -> Object {
        let id = Id::new(place.on, kind, self.plan.guard_name(place.table, name));
        Object {
            origin: Some(Origin::with_sql(place.table.oid, oid, name, sql)),
            ..Object::new(id, format!("{what} {name} of {}", place.table.name), Ok(Vec::new()))
        }
    }

    /// Values that are unique in each partition are so in the table only if they decide the partition.
    fn check_widening(&self, place: Place<'_>, columns: &[Token<'_>]) -> Result<(), String> {
        let key = self.source.partitioning.as_ref().and_then(|partitioning| partitioning.columns());
        let is_decisive =
            key.zip(tokens::names(columns)).is_some_and(|(key, all)| key.iter().all(|it| all.contains(it)));
        match !place.is_widened || is_decisive {
            true => Ok(()),
            false => {
                Err("it holds for one partition, and the target's partitions have none of their own"
                    .to_owned())
            }
        }
    }

    fn is_written_by(&self, place: Place<'_>, columns: &[Token<'_>]) -> bool {
        self.plan.options.create_key && place.table.oid == self.source.oid && self.is_key(columns)
    }

    fn index_object(&self, place: Place<'_>, index: &Index) -> Object {
        let (kind, effect_kind) =
            if index.is_unique { (Kind::UniqueIndex, Kind::Key) } else { (Kind::Index, Kind::Index) };
        let mut object = self.guard(place, kind, "index", index.oid, &index.name, &index.sql);
        object.ways = self.plan.speller().index(self, &object.id, index);
        if let Some(parts) = IndexParts::of(index) {
            object.twins.push(Id::of_effect(place.on, effect_kind, &parts.effect(&self.renaming())));
            if index.is_unique {
                object.is_early = parts.predicate.is_none() && self.is_written_by(place, &parts.keys);
                object.ways = self.check_widening(place, &parts.keys).and(object.ways);
            }
        }
        object
    }

    fn constraint_object(&self, place: Place<'_>, constraint: &Constraint) -> Object {
        let (kind, what) = match constraint.kind {
            ConstraintKind::Check => (Kind::Check, "check"),
            ConstraintKind::Foreign(_) => (Kind::ForeignKey, "foreign key"),
            _ => (Kind::Key, "constraint"),
        };
        let mut object = self.guard(place, kind, what, constraint.oid, &constraint.name, &constraint.sql);
        object.ways = self.plan.speller().constraint(self, &object.id, constraint);
        object.is_valid = constraint.is_valid;
        let Some(parts) = ConstraintParts::of(constraint) else { return object };
        if constraint.kind != ConstraintKind::Exclusion {
            object.twins.push(Id::of_effect(place.on, kind, &effect(&parts.columns, &self.renaming())));
        }
        match constraint.kind {
            ConstraintKind::Foreign(parent) => {
                let parent = self.plan.copy(self.inventory, parent);
                let is_in_doubt = |it: &Copy<'_>| {
                    place.is_widened || self.table.is_transformed() || it.table.is_transformed()
                };
                object.proof =
                    parent.filter(is_in_doubt).and_then(|parent| self.orphan(place, &parts, &parent));
            }
            ConstraintKind::Check | ConstraintKind::Exclusion => {
                object.ways = self.check_widening(place, &[]).and(object.ways);
            }
            ConstraintKind::Primary | ConstraintKind::Unique => {
                let is_deferrable = tokens::around(&parts.rest, "DEFERRABLE").is_some();
                object.is_early = !is_deferrable && self.is_written_by(place, &parts.columns);
                object.ways = self.check_widening(place, &parts.columns).and(object.ways);
            }
        }
        object
    }

    /// A query for a row that refers to no row of the parent.
    fn orphan(&self, place: Place<'_>, parts: &ConstraintParts<'_>, parent: &Copy<'_>) -> Option<String> {
        let quoted = |copy: &Copy<'_>, list| {
            tokens::names(list)?.iter().map(|name| copy.quoted(name).ok()).collect::<Option<Vec<_>>>()
        };
        let (own, theirs) = (quoted(self, &parts.columns)?, quoted(parent, &parts.referenced)?);
        Some(format!(
            "SELECT {} FROM {} c WHERE {} AND NOT EXISTS (SELECT 1 FROM {} p WHERE {}) LIMIT 1",
            own.join(", "),
            self.plan.dialect.table(place.on),
            join(&own, " AND ", |name| format!("c.{name} IS NOT NULL")),
            parent.quoted_table(),
            join(own.iter().zip(&theirs), " AND ", |(own, theirs)| format!("p.{theirs} = c.{own}")),
        ))
    }

    /// The table that a foreign key refers to.
    pub fn parent(&self, oid: u32) -> Result<Copy<'_>, String> {
        let parent = self.plan.copy(self.inventory, oid);
        parent.ok_or_else(|| "the job has no copy of the table that it refers to".to_owned())
    }
}
