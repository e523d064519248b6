//! Maps a streamed relation onto its table, with the columns that it had at that moment.
//!
//! The stream is the authority on names and types. The catalog, which may be ahead of it or behind,
//! adds what the stream does not tell: the key, generated columns, ids and whether NULL is allowed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::column_ids;
use crate::coordinator::TableProgress;
use crate::decode::{Identity, Relation, RelationColumn, Tuple, TypeRef};
use crate::job::DatabaseSource;
use crate::model::{Column, ColumnType, Datum, Hindsight, Result, Table, TableName};
use crate::server::Connection;
use crate::server::catalog::{self, Listed, TypeCatalog};
use crate::source::database::capture::Captured;
use crate::source::database::evidence::Labels;

/// How the changes of one relation become those of a table.
#[derive(Clone)]
pub struct Route {
    pub table: Arc<Table>,
    /// The table as the catalog has it, unless it has been dropped.
    pub captured: Option<Arc<Captured>>,
    /// For each of the table's columns, its place in the relation's tuples; out of range if it has none.
    places: Vec<usize>,
    /// The columns in which an old image's NULL stands for a value that was not logged.
    unlogged: Vec<bool>,
    /// Whether an update that comes without an old image has kept its key.
    pub logs_key: bool,
    /// The columns that are enums, each with a digest of each label that it has now.
    enums: Vec<(usize, HashSet<u32>)>,
}

impl Route {
    /// Whether the row has a label that the catalog lacks: it was added, or added and renamed.
    #[inline]
    pub fn has_unknown_label(&self, tuple: Tuple<'_>) -> bool {
        // Dolphin stores an empty text for a value that is no label.
        let is_unknown = |(column, labels): &(usize, HashSet<u32>)| matches!(self.value(tuple, *column), Datum::Text(text @ [_, ..]) if !labels.contains(&crc32fast::hash(text)));
        self.enums.iter().any(is_unknown)
    }

    #[inline]
    pub fn value<'a>(&self, tuple: Tuple<'a>, column: usize) -> Datum<'a> {
        tuple.get(self.places[column])
    }

    #[inline]
    pub fn old_value<'a>(&self, tuple: Tuple<'a>, column: usize) -> Datum<'a> {
        match self.value(tuple, column) {
            Datum::Null if self.unlogged[column] => Datum::Absent,
            value => value,
        }
    }
}

/// A table that the sinks know.
pub struct TableMapper {
    name: TableName,
    oid: u32,
    captured: Option<Arc<Captured>>,
    /// The table as the stream last showed it.
    current: Option<Arc<Table>>,
    /// Whether `current` did come from the stream, and not from a catalog that may be ahead of it.
    is_streamed: bool,
    /// The table had at least this many attributes at every change to come.
    existed: Option<u32>,
    /// Those that were dropped before every change to come.
    dropped: Option<BTreeSet<u32>>,
    /// The ids of the columns that the job leaves out, or did when the sinks last saw the table.
    hidden: BTreeSet<u32>,
    /// The names of those that it captured then.
    shown: BTreeSet<String>,
    /// See [`Hindsight::withheld`].
    withheld: Vec<Vec<u32>>,
    labels: Labels,
    /// The key as the sinks last saw it.
    key: Vec<String>,
}

impl TableMapper {
    pub fn new(name: TableName, entry: &TableProgress) -> Self {
        Self {
            name,
            oid: entry.oid,
            captured: None,
            current: None,
            is_streamed: false,
            existed: None,
            dropped: None,
            hidden: BTreeSet::new(),
            shown: BTreeSet::new(),
            withheld: Vec::new(),
            labels: Labels::new(),
            key: entry.key.clone(),
        }
    }

    /// Takes in what one sink knows of the table.
    pub fn recall(&mut self, sink: usize, entry: &TableProgress) {
        let seen = entry.described(&self.name).filter(|_| entry.is_current);
        let existed = seen.and_then(|table| table.columns().iter().filter_map(Column::id).max()).unwrap_or(0);
        self.existed = Some(self.existed.map_or(existed, |other| other.min(existed)));
        let passed = entry.evidence.iter().filter(|_| entry.is_current);
        let dropped = passed.flat_map(|it| (1..=it.attributes).filter(|id| !it.columns.contains_key(id)));
        let dropped = BTreeSet::from_iter(dropped);
        let withheld = entry.recipe.iter().flat_map(|recipe| &recipe.withheld);
        self.withheld.resize(sink, Vec::new());
        self.withheld.push(withheld.copied().filter(|id| !dropped.contains(id)).collect());
        self.dropped = Some(
            dropped
                .into_iter()
                .filter(|id| self.dropped.as_ref().is_none_or(|other| other.contains(id)))
                .collect(),
        );
        for (&id, column) in entry.evidence.iter().flat_map(|evidence| &evidence.columns) {
            _ = if column.hidden { self.hidden.insert(id) } else { self.shown.insert(column.name.clone()) };
        }
    }

    pub fn captured(&self) -> Option<&Arc<Captured>> {
        self.captured.as_ref()
    }

    pub fn describe(&mut self, captured: Arc<Captured>, labels: Labels) {
        self.labels = labels;
        for column in captured.description.columns.iter().map(|info| &info.column) {
            let Some(id) = column.id else { continue };
            let is_hidden = captured.table.column_index(&column.name).is_none();
            _ = if is_hidden { self.hidden.insert(id) } else { self.hidden.remove(&id) };
        }
        self.current.get_or_insert_with(|| Arc::clone(&captured.table));
        (self.oid, self.captured) = (captured.listed.oid, Some(captured));
    }

    pub async fn route(
        &mut self,
        connection: &mut Connection,
        types: &mut TypeCatalog,
        source: &DatabaseSource,
        relation: &Relation,
    ) -> Result<Route> {
        let mut streamed = Vec::new();
        for column in &relation.columns {
            if source.columns.matches(&self.name, &column.name)? {
                let oid = match &column.ty {
                    TypeRef::Oid(oid) => *oid,
                    TypeRef::Name(name) => types.oid_of(connection, name).await?,
                };
                streamed.push((column, oid));
            }
        }
        types.load(connection, streamed.iter().map(|&(_, oid)| oid).collect()).await?;
        let streamed: Vec<_> = streamed
            .iter()
            .map(|&(column, oid)| (column, types.resolve(oid, column.modifier.unwrap_or(-1))))
            .collect();

        let mut columns = self.columns(relation, &streamed);
        self.identify(connection, source, relation, &mut columns).await?;
        // Under another name a column may have matched the list, so one that is gone must have been known.
        let is_live =
            |id| self.captured.iter().flat_map(|it| it.table.columns()).any(|now| now.id == Some(id));
        columns.retain(|column| match column.id {
            Some(id) if self.hidden.contains(&id) => false,
            Some(id) if is_live(id) => true,
            _ => !source.columns.has_list() || self.shown.contains(&column.name),
        });
        for column in &mut columns {
            let mut now = self.captured.iter().flat_map(|captured| captured.table.columns());
            column.is_withheld = !source.transforms.is_empty();
            if let Some(now) = now.find(|now| now.id == column.id) {
                (column.nullable, column.backfill) = (now.nullable, now.backfill.clone());
                column.is_withheld = now.is_withheld;
            }
        }
        let table = self.table(columns);
        let place = |column: &Column| {
            relation.columns.iter().position(|sent| sent.name == column.name).unwrap_or(usize::MAX)
        };
        let is_logged = |column: &Column| match (relation.identity, &self.captured) {
            (Some(Identity::Full), _) | (None, None) => true,
            (Some(_), _) => relation.columns.get(place(column)).is_some_and(|sent| sent.in_identity),
            (None, Some(captured)) => {
                captured.identity_columns.as_ref().is_none_or(|logged| logged.contains(&column.name))
            }
        };
        let labels = |(index, column): (_, &Column)| {
            let now = self
                .captured
                .as_ref()?
                .table
                .columns()
                .iter()
                .find(|now| now.id == column.id && now.ty == column.ty)?;
            Some((index, self.labels.get(&now.id?)?.clone()))
        };
        Ok(Route {
            enums: table.columns().iter().enumerate().filter_map(labels).collect(),
            places: table.columns().iter().map(place).collect(),
            unlogged: table
                .columns()
                .iter()
                .map(|column| relation.identity.is_none() && !is_logged(column))
                .collect(),
            logs_key: !table.key().is_empty()
                && table.key().iter().all(|&index| is_logged(&table.columns()[index])),
            captured: self.captured.clone(),
            table,
        })
    }

    /// The table's columns, given those that the relation shows.
    fn columns(&self, relation: &Relation, streamed: &[(&RelationColumn, ColumnType)]) -> Vec<Column> {
        let described = self.captured.iter().flat_map(|captured| &captured.description.columns);
        let current = self.current.as_ref().map_or(&[][..], |table| table.columns());
        let mut columns = Vec::new();
        for (sent, ty) in streamed {
            let info = described.clone().find(|info| info.column.name == sent.name);
            if info.is_some_and(|info| info.generated) {
                continue;
            }
            let mut known = info
                .map(|info| &info.column)
                .into_iter()
                .chain(current.iter().filter(|it| it.name == sent.name));
            let same = known.find(|known| is_same_type(&known.ty, ty, sent.modifier.is_some()));
            columns.push(same.cloned().unwrap_or_else(|| Column::new(&sent.name, ty.clone())));
        }

        // Under REPLICA IDENTITY FULL, an old image has every column.
        let is_full = self.captured.as_ref().is_none_or(|captured| captured.identity_columns.is_none());
        let is_complete =
            relation.complete || (is_full && columns.iter().any(|column| !self.key.contains(&column.name)));
        if !is_complete {
            let take =
                |known: &Column| columns.iter().find(|sent| sent.name == known.name).unwrap_or(known).clone();
            let added = columns.iter().filter(|sent| !current.iter().any(|known| known.name == sent.name));
            return current.iter().map(take).chain(added.cloned()).collect();
        }
        // A partition may order its columns differently from its root.
        if self.captured.as_ref().is_some_and(|captured| !captured.partitions.is_empty()) {
            columns.sort_by_cached_key(|column| {
                described.clone().position(|info| info.column.name == column.name).unwrap_or(usize::MAX)
            });
        }
        columns
    }

    /// Gives each column its id, or none where that is in doubt.
    async fn identify(
        &self,
        connection: &mut Connection,
        source: &DatabaseSource,
        relation: &Relation,
        columns: &mut Vec<Column>,
    ) -> Result<()> {
        let earlier =
            self.current.as_ref().filter(|_| self.is_streamed).map_or(&[][..], |table| table.columns());
        if !relation.complete && *columns == earlier {
            *columns = earlier.to_vec();
            return Ok(());
        }
        let is_it = |it: &&Listed| (&it.schema, &it.name) == (&relation.schema, &relation.name);
        let partition = || self.captured.iter().flat_map(|captured| &captured.partitions).find(is_it);
        let oid = relation.oid.or_else(|| Some(partition()?.oid)).unwrap_or(self.oid);
        let mut attributes = catalog::attributes(connection, oid, self.oid, &source.slot).await?;
        for (attribute, id) in attributes.iter_mut().zip(1..).filter(|_| oid == self.oid) {
            attribute.is_settled |= self.dropped.as_ref().is_some_and(|dropped| dropped.contains(&id));
        }
        let ids = if relation.complete {
            // A partition numbers its attributes in its own way.
            let existed =
                earlier.iter().filter_map(Column::id).max().max(self.existed).filter(|_| oid == self.oid);
            let names: Vec<_> = relation.columns.iter().map(|column| column.name.as_str()).collect();
            column_ids::by_order(&attributes, &names, existed.unwrap_or(0) as usize)
        } else {
            column_ids::by_name(&attributes)
        };
        columns.iter_mut().for_each(|column| column.id = ids.get(column.name.as_str()).copied());
        Ok(())
    }

    /// The same `Table` as before, if the columns and their ids are the same.
    fn table(&mut self, columns: Vec<Column>) -> Arc<Table> {
        let known = || self.captured.iter().map(|captured| &captured.table).chain(&self.current);
        let is_same = |table: &&Arc<Table>| {
            table.columns() == columns
                && table.columns().iter().map(Column::id).eq(columns.iter().map(Column::id))
        };
        let table = known().find(is_same).cloned().unwrap_or_else(|| {
            let by_id = |table: &Arc<Table>| {
                let place = |&index: &usize| {
                    let id = table.columns()[index].id?;
                    columns.iter().position(|column| column.id == Some(id))
                };
                table.key().iter().map(place).collect::<Option<Vec<_>>>()
            };
            let by_name = |key: &[String]| {
                key.iter()
                    .map(|name| columns.iter().position(|column| column.name == *name))
                    .collect::<Option<Vec<_>>>()
            };
            // A key column that was renamed keeps its place.
            let by_place = |table: &Arc<Table>| {
                let is_same = |&index: &usize| {
                    columns.get(index).is_some_and(|column| column.ty == table.columns()[index].ty)
                };
                (table.columns().len() == columns.len() && table.key().iter().all(is_same))
                    .then(|| table.key().to_vec())
            };
            let key = known().find_map(|table| by_id(table).or_else(|| by_name(&table.key_names())));
            let key = key
                .or_else(|| by_name(&self.key))
                .or_else(|| known().find_map(by_place))
                .unwrap_or_else(|| {
                    tracing::warn!(
                        "{} has lost its key ({}), and counts as keyless",
                        self.name,
                        self.key.join(", ")
                    );
                    Vec::new()
                });
            let hindsight = (self.captured.as_ref())
                .map(|it| Hindsight { latest: Arc::clone(&it.table), withheld: self.withheld.clone() });
            Arc::new(
                Table::new(self.name.clone(), columns, key).with_id(Some(self.oid)).with_hindsight(hindsight),
            )
        });
        (self.key, self.current) = (table.key_names(), Some(Arc::clone(&table)));
        self.is_streamed = true;
        table
    }
}

/// Some plugins do not send a type's modifier, and `mppdb_decoding` calls a `clob` a `text`.
fn is_same_type(known: &ColumnType, sent: &ColumnType, has_modifier: bool) -> bool {
    let is_same_name =
        known.name == sent.name || (known.name == "clob" && sent.name == "text" && !has_modifier);
    is_same_name
        && known.array_delimiter == sent.array_delimiter
        && (!has_modifier || known.modifier == sent.modifier)
}
