//! What the target has already.

use std::collections::{HashMap, HashSet};

use super::index::{ConstraintParts, IndexParts, effect};
use super::object::{Id, Kind, Object};
use crate::model::Result;
use crate::server::schema::{Computed, ConstraintKind, Name, Relation, Schema, Sequence, TypeKind};
use crate::server::{Dialect, quote_literal};
use crate::sink::jdbc::catalog::{TargetName, TargetTable};
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::target::Target;

#[derive(Default)]
pub struct Inventory {
    /// Each with the name by which it is altered, if it is a constraint that is not valid yet.
    things: HashMap<Id, Option<Id>>,
    /// The tables that exist, with their OIDs where they have any.
    pub tables: HashMap<TargetName, u32>,
    pub collations: HashSet<String>,
    types: HashMap<u32, TargetName>,
    pub sequences: Vec<Sequence>,
    /// The sequence that each column takes its values from, by its place in `sequences`.
    pub counters: HashMap<Id, usize>,
    /// On MySQL, where a column is altered by defining all of it again.
    pub described: HashMap<TargetName, TargetTable>,
    pub is_mariadb: bool,
}

pub fn named(name: &Name) -> TargetName {
    TargetName { schema: name.schema.clone(), table: name.name.clone() }
}

pub fn schema_id(schema: &str) -> Id {
    Id::new(&TargetName::default(), Kind::Schema, schema)
}

/// Columns are matched without regard to case, as by the sink.
pub fn column_id(table: &TargetName, kind: Kind, column: &str, value: &str) -> Id {
    Id::of_effect(table, kind, &format!("{column}\0{value}"))
}

impl Inventory {
    pub async fn read(target: &mut dyn Target, tables: &[&TargetName]) -> Result<Self> {
        let mut inventory = Self::default();
        let schemas = match target.copier() {
            Some(connection) => {
                inventory.add_shared(Schema::read(connection, &[]).await?);
                let collations = target.query("SELECT collname FROM pg_catalog.pg_collation").await?;
                inventory.collations.extend(collations.into_iter().flatten());
                "SELECT nspname FROM pg_catalog.pg_namespace"
            }
            None => {
                inventory.is_mariadb = target.query("SELECT VERSION() LIKE '%MariaDB%'").await? == [["1"]];
                "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA"
            }
        };
        target.query(schemas).await?.iter().flatten().for_each(|schema| inventory.add(schema_id(schema)));
        inventory.add_tables(target, tables).await.map(|()| inventory)
    }

    /// Each name that must be the only one in its schema, with its table: of an index, or on MySQL of a constraint.
    pub async fn names_in_use(target: &mut dyn Target) -> Result<Vec<(TargetName, TargetName)>> {
        let sql = match target.copier() {
            Some(_) => {
                "SELECT nspname, i.relname, t.relname FROM pg_catalog.pg_index \
                 JOIN pg_catalog.pg_class i ON i.oid = indexrelid JOIN pg_catalog.pg_class t ON t.oid = indrelid \
                 JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace \
                 WHERE t.oid >= 16384 AND t.oid NOT IN (SELECT inhrelid FROM pg_catalog.pg_inherits)"
            }
            None => {
                "SELECT CONSTRAINT_SCHEMA, CONSTRAINT_NAME, TABLE_NAME FROM information_schema.TABLE_CONSTRAINTS \
                 WHERE CONSTRAINT_TYPE IN ('FOREIGN KEY', 'CHECK')"
            }
        };
        let pair = |row: Vec<String>| {
            let [schema, name, table] = row.try_into().ok()?;
            Some((TargetName { schema: String::clone(&schema), table: name }, TargetName { schema, table }))
        };
        Ok(target.query(sql).await?.into_iter().filter_map(pair).collect())
    }

    /// Looks at these tables, or at them again.
    pub async fn add_tables(&mut self, target: &mut dyn Target, names: &[&TargetName]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let stamps = target.stamps(names).await?;
        let found = names
            .iter()
            .zip(stamps)
            .filter_map(|(&name, stamp)| Some((name, stamp?.stamp.parse().unwrap_or(0))));
        let found = Vec::from_iter(found);
        if found.iter().any(|(name, _)| self.tables.contains_key(name)) {
            self.things.retain(|id, _| !names.contains(&&id.on));
        }
        self.tables.extend(found.iter().map(|&(name, oid)| (name.clone(), oid)));
        let Some(connection) = target.copier() else {
            for (name, _) in found {
                self.add_mysql_table(target, name).await?;
            }
            return Ok(());
        };
        let is_postgres = matches!(connection.dialect(), Dialect::Postgres { .. });
        let relations = Schema::read_tables(connection, &Vec::from_iter(found.iter().map(|it| it.1))).await?;
        for table in found.iter().filter_map(|(_, oid)| relations.get(oid)) {
            let name = named(&table.name);
            self.add_columns(&name, table);
            self.add_guards(&name, table);
            let mut levels = Vec::from_iter(&table.partitioning);
            self.things.extend(levels.first().map(|_| (Id::new(&name, Kind::Partitioning, ""), None)));
            while let Some(level) = levels.pop() {
                levels.extend(
                    level.partitions.iter().filter_map(|it| it.partitioning.as_ref()).filter(|_| is_postgres),
                );
                level.partitions.iter().for_each(|it| self.add(Id::new(&name, Kind::Partition, &it.name)));
            }
            for partition in table.partitions.iter().filter_map(|oid| relations.get(oid)) {
                self.add_guards(&name, partition);
            }
        }
        Ok(())
    }

    pub fn add(&mut self, id: Id) {
        self.things.insert(id, None);
    }

    pub fn contains(&self, id: &Id) -> bool {
        self.things.contains_key(id)
    }

    pub fn has(&self, object: &Object) -> bool {
        [&object.id].into_iter().chain(&object.twins).any(|id| self.contains(id))
    }

    /// The constraint that stands for the object, if it has yet to be validated.
    pub fn unvalidated(&self, object: &Object) -> Option<&Id> {
        [&object.id].into_iter().chain(&object.twins).find_map(|id| self.things.get(id))?.as_ref()
    }

    fn add_shared(&mut self, schema: Schema) {
        for ty in &schema.types {
            let name = named(&ty.name);
            self.add(Id::new(&name, Kind::Type, ""));
            self.types.extend([(ty.oid, name.clone()), (ty.array, name.clone())]);
            match &ty.kind {
                TypeKind::Enum(labels) => {
                    labels.iter().for_each(|it| self.add(Id::new(&name, Kind::Label, it)))
                }
                TypeKind::Domain(_, checks) => {
                    checks.iter().for_each(|it| self.add(Id::new(&name, Kind::DomainCheck, &it.name)));
                }
                TypeKind::Composite(_) => {}
            }
        }
        schema.sequences.iter().for_each(|it| self.add(Id::new(&named(&it.name), Kind::Sequence, "")));
        self.sequences = schema.sequences;
    }

    fn add_columns(&mut self, name: &TargetName, table: &Relation) {
        self.things.extend(table.comment.as_ref().map(|_| (column_id(name, Kind::Comment, "", ""), None)));
        for column in &table.columns {
            let id = |kind, value: &str| column_id(name, kind, &column.name, value);
            let user_type = self.types.get(&column.type_oid).map(TargetName::to_string).unwrap_or_default();
            self.add(id(
                Kind::ColumnType,
                &format!("{user_type} {}", column.collation.as_deref().unwrap_or("")),
            ));
            self.add(id(Kind::ColumnType, &column.ty.name));
            self.add(id(Kind::Nullability, &column.is_required.to_string()));
            self.things.extend(column.comment.as_ref().map(|_| (id(Kind::Comment, ""), None)));
            match column.computed {
                Some(Computed::Generated { .. }) => self.add(id(Kind::Generated, "")),
                Some(_) => self.add(id(Kind::Default, "")),
                None => {}
            }
            let is_used = |sequence: &Sequence| {
                let is_counted = matches!(column.computed, Some(Computed::Identity { .. }));
                let own = (table.oid, column.number);
                sequence.users.contains(&own) || is_counted && sequence.owner == Some(own)
            };
            if let Some(place) =
                column.computed.as_ref().and_then(|_| self.sequences.iter().position(is_used))
            {
                self.counters.insert(id(Kind::Sequence, ""), place);
                self.add(id(Kind::Sequence, ""));
            }
        }
    }

    /// The indexes and constraints of a table, or of one of its partitions, which then count as its own too.
    fn add_guards(&mut self, root: &TargetName, table: &Relation) {
        let own = named(&table.name);
        let mut add = |kind, name: &str, effects: &[(Kind, String)], is_valid: bool| {
            let id = Id::new(&own, kind, name);
            let unvalidated = (!is_valid).then(|| id.clone());
            for (kind, effect) in effects {
                self.things
                    .extend([root, &own].map(|on| (Id::of_effect(on, *kind, effect), unvalidated.clone())));
            }
            self.things.insert(id, unvalidated);
        };
        let unique = |effect: String| [(Kind::Index, effect.clone()), (Kind::Key, effect)];
        for index in &table.indexes {
            let effects = unique(IndexParts::of(index).map(|it| it.effect(&|name| name)).unwrap_or_default());
            match index.is_unique {
                true => add(Kind::UniqueIndex, &index.name, &effects, true),
                false => add(Kind::Index, &index.name, &effects[..1], true),
            }
        }
        for constraint in &table.constraints {
            let listed = ConstraintParts::of(constraint)
                .map(|it| effect(&it.columns, &|name| name))
                .unwrap_or_default();
            let (kind, effects) = match constraint.kind {
                ConstraintKind::Primary | ConstraintKind::Unique => (Kind::Key, unique(listed).to_vec()),
                ConstraintKind::Exclusion => (Kind::Key, Vec::new()),
                ConstraintKind::Check => (Kind::Check, vec![(Kind::Check, listed)]),
                ConstraintKind::Foreign(_) => (Kind::ForeignKey, vec![(Kind::ForeignKey, listed)]),
            };
            add(kind, &constraint.name, &effects, constraint.is_valid);
        }
    }

    async fn add_mysql_table(&mut self, target: &mut dyn Target, name: &TargetName) -> Result<()> {
        let Some(table) = target.describe(name).await? else { return Ok(()) };
        for column in &table.columns {
            let id = |kind, value: &str| column_id(name, kind, &column.name, value);
            self.add(id(Kind::ColumnType, &join(&column.labels, "\0", String::clone)));
            self.add(id(Kind::Nullability, &column.is_required.to_string()));
            let flags = [
                (Kind::Generated, column.is_generated),
                (Kind::Default, column.is_computed),
                (Kind::Comment, !column.comment.is_empty()),
            ];
            flags.into_iter().filter(|it| it.1).for_each(|(kind, _)| self.add(id(kind, "")));
        }
        let sql = include_str!("../../../../sql/target/mysql_schema.sql").replace(
            "{of_table}",
            &format!(
                "TABLE_SCHEMA = {} AND TABLE_NAME = {}",
                quote_literal(&name.schema),
                quote_literal(&name.table)
            ),
        );
        for row in target.query(&sql).await? {
            let [kind, title, columns] = &row[..] else { continue };
            let kinds: &[Kind] = match &**kind {
                "index" => &[Kind::Index],
                "unique" => &[Kind::Index, Kind::UniqueIndex, Kind::Key],
                "check" => &[Kind::Check],
                "foreign" => &[Kind::ForeignKey],
                "partition" => &[Kind::Partition],
                "counter" => &[],
                _ => {
                    self.add(column_id(name, Kind::Comment, "", ""));
                    continue;
                }
            };
            for &kind in kinds {
                self.things.extend(
                    [Id::new(name, kind, title), Id::of_effect(name, kind, columns)].map(|id| (id, None)),
                );
            }
            match &**kind {
                "partition" => self.add(Id::new(name, Kind::Partitioning, "")),
                "counter" => self.add(column_id(name, Kind::Sequence, title, "")),
                _ => {}
            }
        }
        self.described.insert(name.clone(), table);
        Ok(())
    }
}
