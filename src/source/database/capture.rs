//! Finds the tables that a job captures, with their columns and keys.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::transforms::Transformed;
use crate::coordinator::{BlindSpots, KeyColumn, SplitKey, TableFacts};
use crate::decode::Identity;
use crate::job::{DatabaseSource, TableConfig};
use crate::model::{Column, Result, Spelling, Table, TableName};
use crate::server::catalog::{self, Description, Listed, Storage, TypeCatalog};
use crate::server::{Connection, Dolphin};
use crate::source::Finding;

/// A table that the job's names or pattern select.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selected {
    pub name: TableName,
    pub listed: Listed,
    /// On PostgreSQL, the partitions that hold its rows, at any depth.
    pub partitions: Vec<Listed>,
}

/// A selected table, described.
#[derive(Debug)]
pub struct Captured {
    pub table: Arc<Table>,
    pub listed: Listed,
    pub partitions: Vec<Listed>,
    pub description: Description,
    pub split_key: SplitKey,
    pub split_key_is_indexed: bool,
    /// Whether the server guarantees it: a key from `primaryKeys` may repeat.
    pub split_key_is_unique: bool,
    /// The columns that the server logs of an old row; `None` if it logs all.
    pub identity_columns: Option<Vec<String>>,
    pub transformed: Transformed,
    /// What is wrong with the job's settings for this table.
    pub findings: Vec<Finding>,
}

impl Captured {
    pub fn name(&self) -> &TableName {
        self.table.name()
    }

    pub fn selected(&self) -> Selected {
        Selected {
            name: self.name().clone(),
            listed: self.listed.clone(),
            partitions: self.partitions.clone(),
        }
    }

    /// What the coordinator needs to know, as if the job named the table and needed no publication.
    pub fn facts(&self, connection: &Connection) -> TableFacts {
        let (key, split_key) = (self.table.key_names(), &self.split_key);
        let can_resume = !self.transformed.loses_key
            && !split_key.is_empty()
            && split_key.0.iter().all(|column| key.contains(&column.name));
        let can_seek = self.split_key_is_indexed && self.split_key_is_unique && !split_key.is_nullable();
        TableFacts {
            table: Arc::clone(&self.table),
            oid: self.listed.oid,
            partitions: self.partitions.iter().map(|partition| partition.oid).collect(),
            split_key: split_key.clone(),
            can_resume,
            can_slice: can_resume && can_seek && connection.can_cut_without_slot(),
            is_named: true,
            is_published: true,
            is_overlooked: false,
            membership: None,
            evidence: Arc::default(),
            blind_spots: BlindSpots::default(),
            filled: BTreeSet::new(),
            recipes: self.transformed.recipes.clone(),
        }
    }

    /// The relations whose replica identity counts.
    pub fn stores(&self) -> &[Listed] {
        if self.listed.storage == Storage::Partitions {
            &self.partitions
        } else {
            std::slice::from_ref(&self.listed)
        }
    }
}

/// Picks the job's tables from the database's. A partition of a picked table goes under its root.
pub fn select(source: &DatabaseSource, listed: &[Listed]) -> Result<Vec<Selected>> {
    let name = |table: &Listed| TableName::new(&source.endpoint.database, &table.schema, &table.name);
    let mut matching = HashSet::new();
    for table in listed {
        if source.tables.matches(&name(table))? {
            matching.insert(table.oid);
        }
    }
    let parents: HashMap<_, _> = listed.iter().filter_map(|table| Some((table.oid, table.parent?))).collect();
    let topmost = |table: &Listed| {
        let lineage = std::iter::successors(Some(table.oid), |oid| parents.get(oid).copied());
        lineage.take(listed.len()).filter(|oid| matching.contains(oid)).last()
    };
    let mut partitions: HashMap<u32, Vec<Listed>> = HashMap::new();
    for table in listed.iter().filter(|table| table.storage != Storage::Partitions) {
        if let Some(root) = topmost(table).filter(|&root| root != table.oid) {
            partitions.entry(root).or_default().push(table.clone());
        }
    }
    let roots = listed.iter().filter(|table| topmost(table) == Some(table.oid));
    let selected = roots.map(|table| Selected {
        name: name(table),
        listed: table.clone(),
        partitions: partitions.remove(&table.oid).unwrap_or_default(),
    });
    Ok(selected.collect())
}

/// Finds and describes the job's tables, or those of them that `wanted` accepts.
pub async fn capture_now(
    connection: &mut Connection,
    types: &mut TypeCatalog,
    source: &DatabaseSource,
    wanted: impl Fn(&Selected) -> bool,
) -> Result<Vec<Arc<Captured>>> {
    let mut selected = select(source, &catalog::list_tables(connection).await?)?;
    selected.retain(wanted);
    capture(connection, types, source, selected).await
}

/// Describes those of the selected tables that still exist.
pub async fn capture(
    connection: &mut Connection,
    types: &mut TypeCatalog,
    source: &DatabaseSource,
    selected: Vec<Selected>,
) -> Result<Vec<Arc<Captured>>> {
    let oids: Vec<_> = selected.iter().map(|table| table.listed.oid).collect();
    let mut descriptions = catalog::describe(connection, types, oids).await?;
    let described =
        selected.into_iter().filter_map(|table| Some((descriptions.remove(&table.listed.oid)?, table)));
    described
        .map(|(description, table)| captured(source, connection.dolphin(), table, description).map(Arc::new))
        .collect()
}

fn captured(
    source: &DatabaseSource,
    dolphin: Option<Dolphin>,
    selected: Selected,
    description: Description,
) -> Result<Captured> {
    let Selected { name, listed, partitions } = selected;
    let config = source.table_configs.iter().find(|config| config.table == name);
    let mut findings = Vec::new();
    let mut columns = Vec::new();
    for info in &description.columns {
        if !source.columns.matches(&name, &info.column.name)? {
            continue;
        }
        if info.generated {
            findings.push(Finding::warning(format!(
                "{name}: the generated column {} is left out, because the server does not stream it",
                info.column.name,
            )));
        } else {
            findings.extend(dolphin.and_then(|dolphin| super::dolphin::of_column(dolphin, &name, info)));
            columns.push(info.column.clone());
        }
    }

    let identity_columns = identity_columns(&listed, &partitions, &description);
    let mut key_names = key_names(config, &listed, &description);
    let within_key = || {
        description.indexes.iter().filter(|index| index.columns.iter().all(|name| key_names.contains(name)))
    };
    if within_key().any(|index| index.deferrable) && !within_key().any(|index| index.unique) {
        findings.push(Finding::warning(format!(
            "{name} counts as keyless: its key ({}) is deferrable, so two rows can share it for a while",
            std::mem::take(&mut key_names).join(", "),
        )));
    }
    let is_blurred = |column: &Column| dolphin.is_some() && Dolphin::abridges(&column.ty);
    if columns.iter().any(|column| key_names.contains(&column.name) && is_blurred(column)) {
        findings.push(Finding::warning(format!(
            "{name} counts as keyless: dolphin can print two values of its key ({}) alike",
            std::mem::take(&mut key_names).join(", "),
        )));
    }
    let index_of = |name: &String| columns.iter().position(|column| column.name == *name);
    let key = key_names.iter().map(index_of).collect::<Option<Vec<_>>>().unwrap_or_else(|| {
        findings.push(Finding::error(format!(
            "{name}: its key ({}) has a column that does not exist, is generated or is excluded. \
             Capture every key column, or name another key with primaryKeys in table-names-config",
            key_names.join(", "),
        )));
        Vec::new()
    });

    let mut split_names = if key.is_empty() { Vec::new() } else { key_names };
    if let Some(wanted) = config.and_then(|config| config.split_column.as_ref()) {
        if !description.columns.iter().any(|info| info.column.name == *wanted) {
            findings
                .push(Finding::error(format!("{name} has no column {wanted}. Correct snapshotSplitColumn")));
        }
        let exact: Vec<_> = columns.iter().filter(|column| !is_blurred(column)).cloned().collect();
        match split_on(wanted, &split_names, &exact, &description) {
            Ok(names) => split_names = names,
            Err(why) => findings.push(Finding::warning(format!(
                "{name}: snapshotSplitColumn {wanted} is ignored, because {why}"
            ))),
        }
    }
    let split_key_is_indexed =
        description.indexes.iter().any(|index| index.columns.first() == split_names.first());
    let split_key_is_unique = description
        .indexes
        .iter()
        .any(|index| index.unique && index.columns.iter().all(|name| split_names.contains(name)));
    let split_key = split_key(&split_names, &description, dolphin.is_some());
    let new_table =
        |columns| Arc::new(Table::new(name.clone(), columns, key.clone()).with_id(Some(listed.oid)));
    let mut table = new_table(columns);
    let transformed =
        Transformed::of(source, &table, identity_columns.as_deref(), &listed.readable(), &mut findings);
    if !transformed.withheld.is_empty() {
        let mut columns = table.columns().to_vec();
        transformed.withheld.iter().for_each(|&column| columns[column].is_withheld = true);
        table = new_table(columns);
    }
    Ok(Captured {
        table,
        listed,
        partitions,
        description,
        split_key,
        split_key_is_indexed,
        split_key_is_unique,
        identity_columns,
        transformed,
        findings,
    })
}

fn identity_columns(
    listed: &Listed,
    partitions: &[Listed],
    description: &Description,
) -> Option<Vec<String>> {
    let stores =
        if listed.storage == Storage::Partitions { partitions } else { std::slice::from_ref(listed) };
    let weakest = stores.iter().map(|store| store.identity).filter(|&identity| identity != Identity::Full);
    let identity = weakest.max_by_key(|&identity| identity == Identity::Nothing)?;
    Some(description.identity_index(identity).map(|index| index.columns.clone()).unwrap_or_default())
}

/// The configured key, else the replica identity's, else the primary key, else a unique key
/// without NULLs.
fn key_names(config: Option<&TableConfig>, listed: &Listed, description: &Description) -> Vec<String> {
    if let Some(config) = config.filter(|config| !config.primary_keys.is_empty()) {
        return config.primary_keys.clone();
    }
    let required = |name: &String| {
        description
            .columns
            .iter()
            .any(|info| info.column.name == *name && !info.column.nullable && !info.generated)
    };
    let mut keys =
        description.indexes.iter().filter(|index| index.unique && index.columns.iter().all(required));
    let chosen = keys
        .clone()
        .find(|index| index.identity && listed.identity == Identity::Index)
        .or_else(|| keys.next());
    chosen.map(|index| index.columns.clone()).unwrap_or_default()
}

/// A unique key that starts with the wanted column, or why there is none to use.
fn split_on(
    wanted: &String,
    key: &[String],
    captured: &[Column],
    description: &Description,
) -> Result<Vec<String>, &'static str> {
    let unique = description.indexes.iter().filter(|index| index.unique).map(|index| &index.columns[..]);
    let holders = unique.chain([key]).filter(|columns| columns.contains(wanted));
    let best = holders.min_by_key(|columns| (columns.first() != Some(wanted), columns.len()));
    let mut names = best.ok_or("it is not part of a unique key")?.to_vec();
    names.sort_by_key(|name| name != wanted);
    if !names.iter().all(|name| captured.iter().any(|column| column.name == *name)) {
        return Err("its unique key is not captured whole");
    }
    Ok(names)
}

fn split_key(names: &[String], description: &Description, has_dolphin: bool) -> SplitKey {
    let infos =
        names.iter().filter_map(|name| description.columns.iter().find(|info| info.column.name == *name));
    let columns = infos.map(|info| {
        let Column { name, ty, nullable, .. } = &info.column;
        KeyColumn {
            name: name.clone(),
            sql_type: info.sql_type.clone(),
            collation: info.collation.clone(),
            nullable: *nullable,
            number: ty.array_delimiter.is_none()
                && matches!(ty.spelling, Spelling::Integer | Spelling::Numeric)
                // Not every number between two years is one.
                && ty.name != "year",
            value_sql: has_dolphin.then(|| Dolphin::key_value(ty, &info.sql_type)),
        }
    });
    SplitKey(columns.collect())
}
