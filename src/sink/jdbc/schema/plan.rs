//! Which of the source's things go to the target, and what they are called there. Does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::copy::{Copy, Speller};
use super::inventory::{Inventory, column_id, schema_id};
use super::object::{Id, Kind, Object, Origin};
use super::postgres::Postgres;
use crate::job::JdbcSink;
use crate::model::{Result, Table, TableName};
use crate::server;
use crate::server::schema::{ConstraintKind, Name, Relation, Schema, Sequence, TypeKind, UserType};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::mapping::unchecked_target_name;
use crate::sink::jdbc::records::digest;
use crate::sink::jdbc::target::Target;

pub struct Plan {
    pub options: Arc<JdbcSink>,
    pub dialect: Arc<dyn Dialect>,
    /// The target's kind; `None` for MySQL.
    pub server: Option<server::Dialect>,
    pub table_options: String,
    pub source: Arc<Schema>,
    /// The tables as the sink gets them, by OID.
    pub tables: BTreeMap<u32, Arc<Table>>,
    /// The targets that several of them go to, which have no one schema to take.
    pub merged: Vec<TargetName>,
    /// Of the tables, partitions, types and sequences that go to the target.
    names: HashMap<Name, TargetName>,
    /// Of indexes and constraints, by their tables' OIDs and their names.
    guard_names: HashMap<(u32, String), String>,
    taken: HashSet<(TargetName, bool)>,
    schemas: HashMap<String, String>,
    is_trial: bool,
}

impl Plan {
    /// `occupied` has the target's [names in use](Inventory::names_in_use). Without it the plan is a trial, in which
    /// all that is made for a table gets a name that nothing has.
    pub fn new(
        options: &Arc<JdbcSink>,
        target: &mut dyn Target,
        source: Arc<Schema>,
        tables: &[Arc<Table>],
        occupied: Option<&[(TargetName, TargetName)]>,
    ) -> Result<Self> {
        let mut plan = Self {
            options: Arc::clone(options),
            dialect: Arc::clone(target.dialect()),
            server: target.copier().map(|connection| connection.dialect()),
            table_options: target.profile().table_options.clone(),
            source: Arc::clone(&source),
            tables: BTreeMap::new(),
            merged: Vec::new(),
            names: HashMap::new(),
            guard_names: HashMap::new(),
            taken: HashSet::new(),
            schemas: HashMap::new(),
            is_trial: occupied.is_none(),
        };
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        for table in tables {
            by_target.entry(unchecked_target_name(options, target, table)?).or_default().push(table);
        }
        for (name, tables) in by_target {
            let [table] = tables[..] else {
                plan.merged.push(name);
                continue;
            };
            let Some(relation) = table.id().and_then(|oid| source.tables.get(&oid)) else { continue };
            plan.schemas.entry(relation.name.schema.clone()).or_insert_with(|| name.schema.clone());
            let name = plan.take(&name.schema, &name.table, true);
            plan.names.insert(relation.name.clone(), name);
            plan.tables.insert(relation.oid, Arc::clone(table));
        }
        let targets = HashSet::<_>::from_iter(plan.targets());
        let foreign = occupied.into_iter().flatten().filter(|(_, table)| !targets.contains(table));
        let foreign = Vec::from_iter(foreign.map(|(name, _)| (name.clone(), plan.server.is_some())));
        plan.taken.extend(foreign);
        for root in Vec::from_iter(plan.tables.keys().map(|oid| &source.tables[oid])) {
            plan.name_parts(root);
        }
        let schema_of = |plan: &Self, name: &Name| match plan.schemas.get(&name.schema) {
            Some(schema) => Ok(schema.clone()),
            None => {
                let database = options.source.as_ref().map_or("", |source| &source.database);
                let table = Table::named(&TableName::new(database, &name.schema, "t"));
                unchecked_target_name(options, target, &table).map(|name| name.schema)
            }
        };
        for ty in plan.wanted_types(&source) {
            let name = TargetName { schema: schema_of(&plan, &ty.name)?, table: ty.name.name.clone() };
            let name = plan.take_as_is(name, true);
            plan.names.insert(ty.name.clone(), name);
        }
        for sequence in Vec::from_iter(source.sequences.iter().filter(|it| plan.wants(it))) {
            let name = match sequence.owner.filter(|(table, _)| plan.tables.contains_key(table)) {
                Some((table, _)) => plan.after_table(&source.tables[&table], &sequence.name.name, true),
                None => {
                    let schema = schema_of(&plan, &sequence.name)?;
                    plan.take(&schema, &sequence.name.name, true)
                }
            };
            plan.names.insert(sequence.name.clone(), name);
        }
        Ok(plan)
    }

    fn name_parts(&mut self, root: &Relation) {
        let source = Arc::clone(&self.source);
        for partition in root.partitions.iter().filter_map(|oid| source.tables.get(oid)) {
            let name = self.after_table(root, &partition.name.name, true);
            self.names.insert(partition.name.clone(), name);
        }
        let is_mysql = self.server.is_none();
        for table in [root].into_iter().chain(root.partitions.iter().filter_map(|oid| source.tables.get(oid)))
        {
            let is_indexed = |kind| !matches!(kind, ConstraintKind::Check | ConstraintKind::Foreign(_));
            let constraints = table.constraints.iter().map(|it| (&it.name, is_indexed(it.kind)));
            for (name, is_indexed) in constraints.chain(table.indexes.iter().map(|it| (&it.name, true))) {
                // An index's name must be the only one in its schema, and on MySQL a constraint's.
                let taken = match is_indexed == is_mysql {
                    true => self.renamed(root, name),
                    false => self.after_table(root, name, is_indexed).table,
                };
                self.guard_names.insert((table.oid, name.clone()), taken);
            }
        }
    }

    /// The name of something of a table, which follows the table's if that differs on the target.
    fn renamed(&self, root: &Relation, name: &str) -> String {
        let (old, new) =
            (&root.name.name, self.names.get(&root.name).map_or(&root.name.name, |it| &it.table));
        self.fitted(&match name.strip_prefix(old) {
            _ if old == new => name.to_owned(),
            Some(rest) => format!("{new}{rest}"),
            None => format!("{new}_{name}"),
        })
    }

    fn after_table(&mut self, root: &Relation, name: &str, is_relation: bool) -> TargetName {
        let schema = self.names.get(&root.name).map(|it| it.schema.clone()).unwrap_or_default();
        self.take(&schema, &self.renamed(root, name), is_relation)
    }

    fn take(&mut self, schema: &str, name: &str, is_relation: bool) -> TargetName {
        let table = if self.is_trial { format!("gauss_cdc_{}", digest(name)) } else { name.to_owned() };
        self.take_as_is(TargetName { schema: schema.to_owned(), table }, is_relation)
    }

    fn take_as_is(&mut self, wanted: TargetName, is_relation: bool) -> TargetName {
        let mut name = wanted.clone();
        for number in 2.. {
            if self.taken.insert((name.clone(), is_relation)) {
                break;
            }
            name.table = self.fitted(&format!("{}_{number}", wanted.table));
        }
        name
    }

    /// A name that is too long ends in a digest of itself.
    pub fn fitted(&self, name: &str) -> String {
        let (length, limit, _) = self.dialect.measure(name);
        match length <= limit {
            true => name.to_owned(),
            false => format!("{}_{:.8}", &name[..name.floor_char_boundary(limit - 9)], digest(name)),
        }
    }

    /// Those of the tables' columns and schemas, and those that they are made of.
    fn wanted_types<'s>(&self, source: &'s Schema) -> Vec<&'s UserType> {
        let columns = self.tables.keys().flat_map(|oid| &source.tables[oid].columns);
        let mut wanted = HashSet::<u32>::from_iter(columns.map(|column| column.type_oid));
        let mut types = Vec::from_iter(source.types.iter().rev().filter(|ty| {
            let is_wanted = wanted.contains(&ty.oid)
                || wanted.contains(&ty.array)
                || self.schemas.contains_key(&ty.name.schema);
            wanted.extend(ty.parts().into_iter().filter(|_| is_wanted));
            is_wanted
        }));
        types.reverse();
        types
    }

    /// Whether a table of the job uses the sequence, or it stands free in the schema of one.
    fn wants(&self, sequence: &Sequence) -> bool {
        let mut columns = sequence.users.iter().chain(&sequence.owner).peekable();
        match columns.peek() {
            None => self.schemas.contains_key(&sequence.name.schema),
            Some(_) => columns.any(|(table, _)| self.source.tables.contains_key(table)),
        }
    }

    pub fn name(&self, source: &Name) -> Option<&TargetName> {
        self.names.get(source)
    }

    pub fn guard_name<'a>(&'a self, table: &Relation, name: &'a str) -> &'a str {
        self.guard_names.get(&(table.oid, name.to_owned())).map_or(name, |name| name)
    }

    pub fn target_schema<'a>(&'a self, source: &'a str) -> &'a str {
        self.schemas.get(source).map_or(source, |schema| schema)
    }

    pub fn targets(&self) -> Vec<&TargetName> {
        self.tables.keys().filter_map(|oid| self.name(&self.source.tables[oid].name)).collect()
    }

    pub fn speller(&self) -> &'static dyn Speller {
        match self.server {
            #[cfg(feature = "mysql")]
            None => &super::mysql::MySql,
            _ => &Postgres,
        }
    }

    pub fn copy<'a>(&'a self, inventory: &'a Inventory, oid: u32) -> Option<Copy<'a>> {
        let (table, source) = self.tables.get(&oid).zip(self.source.tables.get(&oid))?;
        Some(Copy::new(self, inventory, table, source, self.name(&source.name)?))
    }

    pub fn copies<'a>(&'a self, inventory: &'a Inventory) -> impl Iterator<Item = Copy<'a>> {
        self.tables.keys().filter_map(|&oid| self.copy(inventory, oid))
    }

    pub fn sequences(&self) -> impl Iterator<Item = (&Sequence, &TargetName)> {
        self.source.sequences.iter().filter_map(|sequence| Some((sequence, self.name(&sequence.name)?)))
    }

    /// The columns of the target that stand for those which take their values from the sequence.
    pub fn counted_columns(&self, inventory: &Inventory, sequence: &Sequence) -> Vec<(TargetName, String)> {
        let mut columns =
            Vec::from_iter(sequence.users.iter().chain(&sequence.owner).filter_map(|&(table, number)| {
                let copy = self.copy(inventory, table)?;
                let column = copy
                    .columns
                    .iter()
                    .find(|it| it.source.number == number && it.source.computed.is_some())?;
                Some((copy.name.clone(), column.name.clone()))
            }));
        columns.sort();
        columns.dedup();
        columns
    }

    /// What tables are made of: schemas, types and sequences.
    pub fn shared_objects(&self, inventory: &Inventory) -> Vec<Object> {
        let (speller, mut objects) = (self.speller(), Vec::new());
        let schemas =
            self.names.iter().filter(|_| self.server.is_some()).map(|(_, name)| name).chain(self.targets());
        for schema in std::collections::BTreeSet::from_iter(schemas.map(|name| &name.schema)) {
            let sql = format!("CREATE SCHEMA {}", self.dialect.identifier(schema));
            objects.push(Object::new(schema_id(schema), format!("schema {schema}"), Ok(vec![sql])));
        }
        for ty in &self.source.types {
            objects.extend(
                self.name(&ty.name).into_iter().flat_map(|name| speller.user_type(self, inventory, ty, name)),
            );
        }
        for (sequence, name) in self.sequences() {
            let Some(ways) = speller.sequence(self, inventory, sequence, name) else { continue };
            let counted = self.counted_columns(inventory, sequence);
            objects.push(Object {
                twins: counted
                    .iter()
                    .map(|(table, column)| column_id(table, Kind::Sequence, column, ""))
                    .collect(),
                ..Object::new(Id::new(name, Kind::Sequence, ""), format!("sequence {}", sequence.name), ways)
            });
        }
        objects
    }

    /// Of all that the source has now, and that the job could have made something after.
    pub fn origins(&self) -> HashSet<Origin> {
        let mut origins = HashSet::new();
        let checks = |ty: &'_ UserType| match &ty.kind {
            TypeKind::Domain(_, checks) => Vec::from_iter(checks.iter().map(|it| (it.oid, it.name.clone()))),
            _ => Vec::new(),
        };
        for ty in &self.source.types {
            origins.extend(checks(ty).iter().map(|(oid, name)| Origin::new(ty.oid, *oid, name)));
        }
        for table in self.source.tables.values() {
            origins.extend(
                table.constraints.iter().map(|it| Origin::with_sql(table.oid, it.oid, &it.name, &it.sql)),
            );
            origins.extend(
                table.indexes.iter().map(|it| Origin::with_sql(table.oid, it.oid, &it.name, &it.sql)),
            );
            origins.extend(table.columns.iter().filter_map(|it| Origin::of_column(table.oid, it)));
            let mut add = |oid, name: &str| _ = origins.insert(Origin::new(table.oid, oid, name));
            table.comment.iter().for_each(|text| add(0, text));
            for column in &table.columns {
                column.comment.iter().for_each(|text| add(column.number, text));
                for domain in self.domains(column.type_oid) {
                    add(domain.oid, &column.name);
                    checks(domain).iter().for_each(|(oid, _)| add(*oid, &column.name));
                }
            }
        }
        origins
    }

    /// The domain with this OID, if it is one, and those that it is built on.
    pub fn domains(&self, oid: u32) -> impl Iterator<Item = &UserType> {
        let domain = |oid| {
            self.source.types.iter().find(|it| it.oid == oid && matches!(it.kind, TypeKind::Domain(..)))
        };
        std::iter::successors(domain(oid), move |ty| domain(*ty.parts().first()?))
            .take(self.source.types.len())
    }
}
