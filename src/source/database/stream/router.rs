//! Finds the captured table that a streamed relation belongs to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::mapping::{Route, TableMapper};
use crate::coordinator::Progress;
use crate::decode::Relation;
use crate::job::DatabaseSource;
use crate::model::{Result, TableName};
use crate::server::Connection;
use crate::server::catalog::{Listed, Storage, TypeCatalog};
use crate::source::database::survey::Survey;

/// Plugins without a publication report every table in the database, and tables may come and go.
const MAX_ROUTES: usize = 1 << 16;

/// How a plugin tells relations apart: by OID where it can, since names change.
#[derive(Clone, PartialEq, Eq, Hash)]
enum RelationId {
    Oid(u32),
    Name(String, String),
}

impl RelationId {
    fn of(relation: &Relation) -> Self {
        relation.oid.map_or_else(|| Self::Name(relation.schema.clone(), relation.name.clone()), Self::Oid)
    }

    fn both(table: &Listed) -> [Self; 2] {
        [Self::Oid(table.oid), Self::Name(table.schema.clone(), table.name.clone())]
    }
}

pub struct Router<'a> {
    source: &'a DatabaseSource,
    types: TypeCatalog,
    mappers: HashMap<TableName, TableMapper>,
    owners: HashMap<RelationId, TableName>,
    /// The tables that an unknown relation may be a new partition of, at any depth.
    parents: Vec<u32>,
    /// Holding the relation keeps its address from being used again.
    routes: Vec<(Arc<Relation>, Option<Route>)>,
    by_address: HashMap<usize, usize>,
    latest: usize,
}

impl<'a> Router<'a> {
    pub fn new(source: &'a DatabaseSource, survey: &Survey, sinks: &[Progress]) -> Result<Self> {
        let (mut mappers, mut owners) = (HashMap::<_, TableMapper>::new(), HashMap::new());
        // The slot may hold changes of tables and partitions that only the sinks remember.
        let entries =
            sinks.iter().enumerate().flat_map(|(sink, it)| it.tables().map(move |entry| (sink, entry)));
        for (sink, (name, entry)) in entries {
            mappers
                .entry(name.clone())
                .or_insert_with(|| TableMapper::new(name.clone(), entry))
                .recall(sink, entry);
            if !entry.is_unread() && source.tables.matches(&name)? {
                let oids = entry.partitions.iter().chain([&entry.oid]).map(|&oid| RelationId::Oid(oid));
                let ids = oids.chain([RelationId::Name(name.schema.clone(), name.table.clone())]);
                owners.extend(ids.map(|id| (id, name.clone())));
            }
        }
        for table in &survey.tables {
            mappers
                .get_mut(table.name())
                .into_iter()
                .for_each(|mapper| mapper.describe(Arc::clone(table), survey.labels(table)));
            let ids = table.partitions.iter().chain([&table.listed]).flat_map(RelationId::both);
            owners.extend(ids.map(|id| (id, table.name().clone())));
        }
        let partitioned = survey.tables.iter().filter(|table| table.listed.storage == Storage::Partitions);
        let parents =
            partitioned.flat_map(|table| survey.descendants(table).into_iter().chain([table.listed.oid]));
        let leaves: HashSet<_> =
            survey.tables.iter().flat_map(|table| &table.partitions).map(|leaf| leaf.oid).collect();
        let (types, parents) =
            (TypeCatalog::default(), parents.filter(|oid| !leaves.contains(oid)).collect());
        Ok(Self {
            source,
            types,
            mappers,
            owners,
            parents,
            routes: Vec::new(),
            by_address: HashMap::new(),
            latest: 0,
        })
    }

    /// The relation's route, or that it has none, if it has been learnt.
    #[inline]
    #[expect(clippy::option_option)]
    pub fn known(&mut self, relation: &Arc<Relation>) -> Option<Option<&Route>> {
        if !self.routes.get(self.latest).is_some_and(|(latest, _)| Arc::ptr_eq(latest, relation)) {
            self.latest = *self.by_address.get(&Arc::as_ptr(relation).addr())?;
        }
        Some(self.routes[self.latest].1.as_ref())
    }

    /// The table that the relation belongs to, if the job captures it.
    pub fn owner(&self, relation: &Relation) -> Option<&TableName> {
        self.owners.get(&RelationId::of(relation))
    }

    /// The relations whose DDL bears on this one's route.
    pub fn relations_behind(&self, relation: &Relation) -> Vec<u32> {
        match self.owner(relation).and_then(|name| self.mappers.get(name)?.captured()) {
            Some(table) => {
                let leaf = table
                    .partitions
                    .iter()
                    .filter(|it| RelationId::both(it).contains(&RelationId::of(relation)));
                leaf.chain([&table.listed]).map(|it| it.oid).collect()
            }
            None => self.parents.clone(),
        }
    }

    pub async fn learn(&mut self, connection: &mut Connection, relation: &Arc<Relation>) -> Result<()> {
        let id = RelationId::of(relation);
        let route = match self.owners.get(&id).and_then(|name| self.mappers.get_mut(name)) {
            Some(mapper) => Some(mapper.route(connection, &mut self.types, self.source, relation).await?),
            None => None,
        };
        if self.routes.len() == MAX_ROUTES {
            (self.routes, self.by_address) = Default::default();
        }
        self.latest = self.routes.len();
        self.by_address.insert(Arc::as_ptr(relation).addr(), self.latest);
        self.routes.push((Arc::clone(relation), route));
        Ok(())
    }

    /// Whether truncating these relations leaves nothing of the table.
    pub fn empties(&self, name: &TableName, relations: &[Arc<Relation>]) -> bool {
        let Some(table) = self.mappers.get(name).and_then(TableMapper::captured) else { return true };
        let truncated: HashSet<_> = relations.iter().map(|relation| RelationId::of(relation)).collect();
        let is_truncated = |table: &Listed| RelationId::both(table).iter().any(|id| truncated.contains(id));
        table.listed.storage != Storage::Partitions
            || is_truncated(&table.listed)
            || table.partitions.iter().all(is_truncated)
    }
}
