//! Whether a shard's key and types agree with those that another shard gives the merged table. Does no I/O.

use std::collections::BTreeSet;

use super::COLUMN;
use crate::job::JdbcSink;
use crate::model::{ColumnType, Error, Result, Table};
use crate::sink::jdbc::catalog::TargetTable;
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::mapping;
use crate::sink::jdbc::types::holds;

const SAME_KEY: &str = "Name a key that all shards have in primary_keys";
const SAME_TYPE: &str = "CAST the column to one type with Sql";

/// How a merged table's column takes that of a shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Enough,
    /// Once it has the shard's type, which holds the other shards' values too.
    IfWidened,
    Lacking,
}

impl Room {
    /// `wanted` is what the target would declare for the shard's own type.
    pub fn of(written: &ColumnType, own: &ColumnType, wanted: &ColumnType) -> Self {
        match () {
            () if holds(written, own) || holds(written, wanted) => Self::Enough,
            () if wanted.spelling == written.spelling && holds(wanted, written) => Self::IfWidened,
            () => Self::Lacking,
        }
    }
}

/// Fails unless the shard fits the table that the `earlier` ones make. The first of those creates it, and the first
/// that has a column adds that.
pub fn with_shards(
    options: &JdbcSink,
    dialect: &dyn Dialect,
    shard: &Table,
    earlier: &[&Table],
) -> Result<()> {
    let Some(first) = earlier.first() else { return Ok(()) };
    let name = |table: &Table, column: usize| table.columns()[column].name.to_ascii_lowercase();
    let find = |table: &Table, wanted: &str| {
        table.columns().iter().position(|column| column.name.eq_ignore_ascii_case(wanted))
    };
    let (key, first_key) = (mapping::key(options, shard)?, mapping::key(options, first)?);
    let names = |table, key: &[usize]| BTreeSet::from_iter(key.iter().map(|&column| name(table, column)));
    let (own, other) = (names(shard, &key), names(first, &first_key));
    if own != other && (options.create_key || own.iter().any(|name| find(first, name).is_none())) {
        return Err(Error::invalid_job(format!(
            "it has {}, and shard {} has {}. {SAME_KEY}, or create the table yourself, with a key that suits them all",
            shown(&own),
            first.source_name(),
            shown(&other),
        )));
    }
    for (index, column) in shard.columns().iter().enumerate() {
        let namesake = earlier.iter().find_map(|other| Some((other, find(other, &column.name)?)));
        let Some((other, place)) = namesake else { continue };
        let written = dialect.declare(other, Some(&mapping::key(options, other)?), place);
        let wanted = dialect.declare(shard, Some(&key), index);
        if Room::of(&written.ty, &column.ty, &wanted.ty) == Room::Lacking {
            return Err(Error::invalid_job(format!(
                "column {} needs {} for shard {}, but {} for shard {}. {SAME_TYPE}, or create the table yourself, \
                 with a type that holds both",
                column.name,
                wanted.sql,
                shard.source_name(),
                written.sql,
                other.source_name(),
            )));
        }
    }
    Ok(())
}

/// Fails unless the shard fits a merged table that exists. Unless a sink `has_created` that, its types and the
/// choice of its key are the user's.
pub fn with_table(
    options: &JdbcSink,
    dialect: &dyn Dialect,
    shard: &Table,
    target: &TargetTable,
    has_created: bool,
) -> Result<()> {
    let (key, places) = (mapping::key(options, shard)?, mapping::places(options, shard, target));
    let name = |column: usize| places[column].map(|place| target.columns[place].name.clone());
    if let Some(&column) = key.iter().find(|&&column| places[column].is_none()) {
        let name = &shard.columns()[column].name;
        return Err(Error::invalid_job(format!(
            "the merged table lacks its key column {name}. {SAME_KEY}, or add that column"
        )));
    }
    let mut primary = target.primary_key.clone().unwrap_or_default().columns;
    primary.retain(|name| name != COLUMN && target.column(name).is_some_and(|it| !it.is_computed));
    let own = BTreeSet::from_iter(key.iter().copied().filter_map(name));
    let is_fed = primary.is_subset(&(0..places.len()).filter_map(name).collect());
    let is_narrower = !primary.is_empty() && (own.is_empty() || primary.is_subset(&own) && primary != own);
    if !is_fed || has_created && is_narrower {
        return Err(Error::invalid_job(format!(
            "it has {}, and the merged table has {}. {SAME_KEY}, or give the table a key that suits them all",
            shown(&own),
            shown(&primary),
        )));
    }
    for (index, column) in shard.columns().iter().enumerate().filter(|_| has_created) {
        let Some(written) = places[index].map(|place| &target.columns[place]) else { continue };
        let wanted = dialect.declare(shard, Some(&key), index);
        if !written.is_generated && Room::of(&written.ty, &column.ty, &wanted.ty) == Room::Lacking {
            return Err(Error::invalid_job(format!(
                "its column {} needs {}, and the merged table has {}. {SAME_TYPE}, or alter it to one that holds both",
                column.name, wanted.sql, written.declared,
            )));
        }
    }
    Ok(())
}

fn shown(key: &BTreeSet<String>) -> String {
    if key.is_empty() { "no key".to_owned() } else { format!("the key ({})", join(key, ", ", String::clone)) }
}
