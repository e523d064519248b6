//! Finds the captured table that a streamed relation belongs to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::mapping::{Route, Subject};
use crate::decode::Relation;
use crate::job::DatabaseSource;
use crate::model::{Result, TableName};
use crate::server::Connection;
use crate::server::catalog::{self, Listed, Storage, TypeCatalog};
use crate::source::database::survey::Survey;
use crate::source::database::{Progress, capture};

/// Plugins without a publication report every table in the database, and tables may come and go.
const MAX_ROUTES: usize = 1 << 16;

/// How a plugin tells relations apart: by OID where it can, since names change.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Handle {
    Oid(u32),
    Name(String, String),
}

impl Handle {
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
    subjects: HashMap<TableName, Subject>,
    owners: HashMap<Handle, TableName>,
    /// Every relation that the catalog has shown. Another may be a new partition.
    listed: HashSet<Handle>,
    /// Holding the relation keeps its address from being used again.
    routes: Vec<(Arc<Relation>, Option<Route>)>,
    by_address: HashMap<usize, usize>,
    latest: usize,
}

impl<'a> Router<'a> {
    pub fn new(source: &'a DatabaseSource, survey: &Survey, lanes: &[Progress]) -> Result<Self> {
        let (mut subjects, mut owners) = (HashMap::<_, Subject>::new(), HashMap::new());
        // The slot may hold changes of tables and partitions that only the lanes remember.
        for (name, entry) in lanes.iter().flat_map(Progress::tables) {
            let subject = subjects.entry(name.clone()).or_insert_with(|| Subject::new(name.clone(), entry));
            if entry.spans.is_complete() && source.tables.matches(&name)? {
                subject.owe_after(entry.spans.oldest_cut());
                let oids = entry.partitions.iter().chain([&entry.oid]).map(|&oid| Handle::Oid(oid));
                let handles = oids.chain([Handle::Name(name.schema.clone(), name.table.clone())]);
                owners.extend(handles.map(|handle| (handle, name.clone())));
            }
        }
        for table in &survey.tables {
            subjects
                .get_mut(table.name())
                .into_iter()
                .for_each(|subject| subject.describe(Arc::clone(table)));
            let handles = table.partitions.iter().chain([&table.listed]).flat_map(Handle::both);
            owners.extend(handles.map(|handle| (handle, table.name().clone())));
        }
        let listed = survey.listed.iter().flat_map(Handle::both).collect();
        let types = TypeCatalog::default();
        Ok(Self {
            source,
            types,
            subjects,
            owners,
            listed,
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

    /// `None` if the job does not capture the relation.
    pub async fn learn(
        &mut self,
        connection: &mut Connection,
        relation: &Arc<Relation>,
    ) -> Result<Option<&Route>> {
        let handle = Handle::of(relation);
        if !self.owners.contains_key(&handle) && self.listed.insert(handle.clone()) {
            self.find_new_partitions(connection, relation).await?;
        }
        let route = match self.owners.get(&handle).and_then(|name| self.subjects.get_mut(name)) {
            Some(subject) => subject.route(connection, &mut self.types, self.source, relation).await?,
            None => None,
        };
        if self.routes.len() == MAX_ROUTES {
            (self.routes, self.by_address) = Default::default();
        }
        self.latest = self.routes.len();
        self.by_address.insert(Arc::as_ptr(relation).addr(), self.latest);
        self.routes.push((Arc::clone(relation), route));
        Ok(self.routes[self.latest].1.as_ref())
    }

    async fn find_new_partitions(&mut self, connection: &mut Connection, relation: &Relation) -> Result<()> {
        let is_partitioned =
            |subject: &Subject| subject.captured().is_some_and(|it| it.listed.storage == Storage::Partitions);
        if !self.subjects.values().any(is_partitioned) {
            return Ok(());
        }
        let listed = catalog::list_tables(connection).await?;
        if !listed.iter().flat_map(Handle::both).any(|handle| handle == Handle::of(relation)) {
            tracing::warn!(
                "the slot has changes of {}.{}, which was dropped before the job saw it. \
                 If it was a partition of a captured table, its rows are not delivered",
                relation.schema,
                relation.name,
            );
        }
        let mut selected = capture::select(self.source, &listed)?;
        selected.retain(|table| self.subjects.get(&table.name).is_some_and(is_partitioned));
        for table in capture::capture(connection, &mut self.types, self.source, selected).await? {
            self.owners.extend(
                table.partitions.iter().flat_map(Handle::both).map(|handle| (handle, table.name().clone())),
            );
            self.subjects
                .get_mut(table.name())
                .into_iter()
                .for_each(|subject| subject.describe(Arc::clone(&table)));
        }
        Ok(())
    }

    /// Whether truncating these relations leaves nothing of the table.
    pub fn empties(&self, name: &TableName, relations: &[Arc<Relation>]) -> bool {
        let Some(table) = self.subjects.get(name).and_then(Subject::captured) else { return true };
        let truncated: HashSet<_> = relations.iter().map(|relation| Handle::of(relation)).collect();
        let is_truncated =
            |table: &Listed| Handle::both(table).iter().any(|handle| truncated.contains(handle));
        table.listed.storage != Storage::Partitions
            || is_truncated(&table.listed)
            || table.partitions.iter().all(is_truncated)
    }
}
