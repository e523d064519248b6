//! Partitions: tables of their own on PostgreSQL, and clauses of their table elsewhere.
//!
//! A range in a clause has only an upper bound, so it also takes the gap below it.

use super::copy::Copy;
use super::index::{ConstraintParts, IndexParts};
use super::object::{Id, Kind, Ways};
use crate::model::Datum;
use crate::server::quote_literal;
use crate::server::schema::{Bound, ConstraintKind, Limit, Method, Partition, Partitioning};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::value::Codec;

fn key(copy: &Copy<'_>, level: &Partitioning) -> Result<String, String> {
    match level.columns() {
        _ if level.key.is_empty() => Err("its key is an expression, or a list of several columns".to_owned()),
        Some(names) => {
            Ok(names.iter().map(|name| copy.quoted(name)).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        None => copy.plan.speller().expression(copy, &level.key),
    }
}

/// Fails unless each unique key has the partitions' key, as PostgreSQL and MySQL demand.
pub fn check_unique_keys(copy: &Copy<'_>, level: &Partitioning) -> Result<(), String> {
    let is_unique = |kind| matches!(kind, ConstraintKind::Primary | ConstraintKind::Unique);
    let constraints = copy.source.constraints.iter().filter(|it| is_unique(it.kind));
    let constraints = constraints.filter_map(|it| Some((&it.name, ConstraintParts::of(it)?.columns)));
    let indexes = copy.source.indexes.iter().filter(|it| it.is_unique);
    let key = level.columns().unwrap_or_default();
    let mut all = constraints.chain(indexes.filter_map(|it| Some((&it.name, IndexParts::of(it)?.keys))));
    match all.find(|(_, columns)| {
        !key.iter().all(|name| columns.iter().any(|it| it.name().as_ref() == Some(name)))
    }) {
        Some((name, _)) => Err(format!(
            "the target could not keep {name} unique across partitions. The table is a plain one"
        )),
        None => level
            .partitions
            .iter()
            .filter_map(|it| it.partitioning.as_ref())
            .try_for_each(|it| check_unique_keys(copy, it)),
    }
}

/// The partition's name as a table.
fn table_name(copy: &Copy<'_>, partition: &Partition) -> TargetName {
    let known = partition.table.and_then(|oid| copy.plan.name(&copy.plan.source.tables.get(&oid)?.name));
    // On openGauss, the partitions of two tables may have one name.
    let own = |name: &str| match name.starts_with(&copy.name.table) {
        true => name.to_owned(),
        false => copy.plan.fitted(&format!("{}_{name}", copy.name.table)),
    };
    known
        .cloned()
        .unwrap_or_else(|| TargetName { schema: copy.name.schema.clone(), table: own(&partition.name) })
}

/// PostgreSQL's clause, and the statements that create the partitions.
pub fn as_tables(copy: &Copy<'_>, level: &Partitioning) -> Result<String, String> {
    if copy.plan.source.dialect.is_opengauss() {
        check_unique_keys(copy, level)?;
    }
    let mut sql = format!("PARTITION BY {} ({})", level.method.keyword(), key(copy, level)?);
    for (_, ways) in each_table(copy, level) {
        sql += &format!("; {}", ways?.concat());
    }
    Ok(sql)
}

/// Each parent comes before its partitions.
pub fn each_table(copy: &Copy<'_>, level: &Partitioning) -> Vec<(String, Ways)> {
    let mut tables = Vec::new();
    add_tables(copy, copy.name, level, &mut tables);
    tables
}

fn add_tables(copy: &Copy<'_>, parent: &TargetName, level: &Partitioning, tables: &mut Vec<(String, Ways)>) {
    // openGauss adds a range for a row that has none, and keeps NULL in the last.
    let takes_null =
        level.columns().iter().flatten().any(|it| copy.source.column(it).is_some_and(|it| !it.is_required));
    let is_open =
        |it: &Partition| matches!(&it.bound, Bound::Range { to, .. } if to.first() == Some(&Limit::Max));
    let needs_default = copy.plan.source.dialect.is_opengauss()
        && (level.interval.is_some() || takes_null && level.partitions.iter().any(is_open));
    let default = needs_default.then(|| Partition {
        name: format!("{}_default", parent.table),
        table: None,
        bound: Bound::Default,
        partitioning: None,
    });
    for partition in level.partitions.iter().chain(&default) {
        let name = table_name(copy, partition);
        let limits = |limits: &[Limit]| {
            // Nothing may follow an open limit but its like.
            let open = limits.iter().position(|it| !matches!(it, Limit::Value(_))).unwrap_or(limits.len());
            join(0..limits.len(), ", ", |place| match &limits[place.min(open)] {
                Limit::Min => "MINVALUE".to_owned(),
                Limit::Value(text) => quote_literal(text),
                Limit::Max => "MAXVALUE".to_owned(),
            })
        };
        let bound = match &partition.bound {
            Bound::Range { from, to } => format!("FOR VALUES FROM ({}) TO ({})", limits(from), limits(to)),
            Bound::List(values) => {
                format!(
                    "FOR VALUES IN ({})",
                    join(values, ", ", |it| it.as_deref().map_or("NULL".to_owned(), quote_literal))
                )
            }
            Bound::Hash { modulus, remainder } => {
                format!("FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder})")
            }
            Bound::Default => "DEFAULT".to_owned(),
        };
        let below = partition.partitioning.as_ref().map_or(Ok(String::new()), |below| {
            key(copy, below).map(|key| format!(" PARTITION BY {} ({key})", below.method.keyword()))
        });
        let (own, parent) = (copy.plan.dialect.table(&name), copy.plan.dialect.table(parent));
        let ways = below.map(|below| {
            vec![format!("CREATE TABLE {own} PARTITION OF {parent} {bound}{below}{}", copy.logging(&name))]
        });
        tables.push((name.table.clone(), ways));
        partition.partitioning.iter().for_each(|below| add_tables(copy, &name, below, tables));
    }
}

/// The level below, if openGauss can have it: one that all partitions share, and that is the last.
fn subpartitioning<'p>(copy: &Copy<'_>, level: &'p Partitioning) -> Option<&'p Partitioning> {
    let first = level.partitions.first()?.partitioning.as_ref().filter(|_| copy.plan.server.is_some())?;
    let is_like_it = |it: &Partitioning| {
        it.method == first.method
            && it.key == first.key
            && it.partitions.iter().all(|it| it.partitioning.is_none())
    };
    level.partitions.iter().all(|it| it.partitioning.as_ref().is_some_and(is_like_it)).then_some(first)
}

/// The clause of openGauss or MySQL.
pub fn inline(copy: &Copy<'_>, level: &Partitioning) -> Result<String, String> {
    let by = |level: &Partitioning| {
        level.columns().ok_or("its key is an expression")?;
        let method = match (copy.plan.server, level.method) {
            (None, Method::Hash) => "KEY".to_owned(),
            (None, method) => format!("{} COLUMNS", method.keyword()),
            (Some(_), method) => method.keyword().to_owned(),
        };
        Ok::<_, String>(format!("BY {method} ({})", key(copy, level)?))
    };
    let mut sql = format!("PARTITION {}", by(level)?);
    if let Some(width) = level.interval.as_ref() {
        sql += &format!(" INTERVAL ({})", quote_literal(width));
    }
    if let Some(below) = subpartitioning(copy, level) {
        sql += &format!(" SUBPARTITION {}", by(below)?);
    }
    Ok(format!("{sql} ({})", clauses(copy, level, "PARTITION")?))
}

fn clauses(copy: &Copy<'_>, level: &Partitioning, word: &str) -> Result<String, String> {
    let all =
        level.partitions.iter().filter(|it| !is_shadowed(level, it)).map(|it| clause(copy, level, it, word));
    Ok(all.collect::<Result<Vec<_>, _>>()?.join(", "))
}

/// Whether it is a default for which the ranges leave no room.
fn is_shadowed(level: &Partitioning, partition: &Partition) -> bool {
    let is_last =
        |it: &Partition| matches!(&it.bound, Bound::Range { to, .. } if to.first() == Some(&Limit::Max));
    matches!(partition.bound, Bound::Default) && level.partitions.iter().any(is_last)
}

/// The partition's bound as the clause has it.
fn values(copy: &Copy<'_>, level: &Partitioning, partition: &Partition) -> Result<String, String> {
    let columns = level.columns().unwrap_or_default();
    let literal = |place: usize, text: &str| {
        let column = columns.get(place).and_then(|name| copy.column(name)).and_then(|column| column.place);
        let place = column.ok_or("its key is not copied as it is")?;
        let declared = copy.plan.dialect.declare(copy.table, Some(&copy.key()), place);
        let codec = Codec::new(copy.plan.dialect.values(), &copy.table.columns()[place].ty, &declared.ty);
        codec.literal(Datum::Text(text.as_bytes())).map_err(|error| error.to_string())
    };
    let values: Vec<_> = match &partition.bound {
        Bound::Range { to, .. } => {
            Result::from_iter(to.iter().enumerate().map(|(place, limit)| match limit {
                Limit::Value(text) => literal(place, text),
                Limit::Max => Ok("MAXVALUE".to_owned()),
                Limit::Min => Err("a range ends at MINVALUE".to_owned()),
            }))?
        }
        Bound::List(values) => Result::from_iter(
            values.iter().map(|it| it.as_deref().map_or(Ok("NULL".to_owned()), |text| literal(0, text))),
        )?,
        Bound::Default if level.method == Method::Range => vec!["MAXVALUE".to_owned(); columns.len()],
        Bound::Default => vec!["DEFAULT".to_owned()],
        Bound::Hash { .. } => Vec::new(),
    };
    Ok(values.join(", "))
}

fn clause(
    copy: &Copy<'_>,
    level: &Partitioning,
    partition: &Partition,
    word: &str,
) -> Result<String, String> {
    let (name, values) = (copy.plan.dialect.identifier(&partition.name), values(copy, level, partition)?);
    let mut sql = match (level.method, copy.plan.server) {
        (Method::Hash, _) => format!("{word} {name}"),
        (Method::Range, _) => format!("{word} {name} VALUES LESS THAN ({values})"),
        (Method::List, Some(_)) => format!("{word} {name} VALUES ({values})"),
        (Method::List, None) if matches!(partition.bound, Bound::Default) => format!("{word} {name} DEFAULT"),
        (Method::List, None) => format!("{word} {name} VALUES IN ({values})"),
    };
    if let Some(below) = subpartitioning(copy, level).and(partition.partitioning.as_ref()) {
        sql += &format!(" ({})", clauses(copy, below, "SUBPARTITION")?);
    }
    Ok(sql)
}

pub fn each_inline(copy: &Copy<'_>, level: &Partitioning) -> Vec<(String, Ways)> {
    let (alter, mut all) = (format!("ALTER TABLE {}", copy.quoted_table()), Vec::new());
    // The target adds those by itself, under its own names.
    let wanted = Vec::from_iter(
        level.partitions.iter().filter(|it| level.interval.is_none() && !is_shadowed(level, it)),
    );
    for (place, partition) in wanted.iter().enumerate() {
        let is_there =
            |it: &&&Partition| copy.inventory.contains(&Id::new(copy.name, Kind::Partition, &it.name));
        let own = clause(copy, level, partition, "PARTITION");
        let ways = own.and_then(|own| {
            // A range that is not the last is cut out of the next.
            let next = wanted[place + 1..].iter().find(is_there).filter(|_| level.method == Method::Range);
            let [name, above] = [Some(partition), next].map(|it| it.map(|it| copy.plan.dialect.identifier(&it.name)).unwrap_or_default());
            Ok(vec![match (next, copy.plan.server) {
                (None, Some(_)) => format!("{alter} ADD {own}"),
                (None, None) => format!("{alter} ADD PARTITION ({own})"),
                (Some(_), Some(_)) => format!(
                    "{alter} SPLIT PARTITION {above} AT ({}) INTO (PARTITION {name}, PARTITION {above}) UPDATE GLOBAL INDEX",
                    values(copy, level, partition)?
                ),
                (Some(next), None) => {
                    format!("{alter} REORGANIZE PARTITION {above} INTO ({own}, {})", clause(copy, level, next, "PARTITION")?)
                }
            }])
        });
        all.push((partition.name.clone(), ways));
        if partition.partitioning.is_some() && subpartitioning(copy, level).is_none() {
            let why =
                "the target cannot have these partitions of a partition, so their rows share one".to_owned();
            all.push((format!("{}.*", partition.name), Err(why)));
        }
    }
    all
}
