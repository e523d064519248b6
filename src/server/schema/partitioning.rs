//! How a table is partitioned, in terms that fit both servers.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use bigdecimal::BigDecimal;

use super::tokens::{self, Token};
use super::{Relation, ask};
use crate::model::{Result, Spelling, literal};
use crate::server::{Connection, Record, quote_identifier};

pub struct Partitioning {
    pub method: Method,
    /// Columns or expressions, as SQL.
    pub key: String,
    /// The width of the ranges that openGauss adds by itself.
    pub interval: Option<String>,
    /// Ranges ascend, and a default comes last.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Range,
    List,
    Hash,
}

pub struct Partition {
    pub name: String,
    /// Its OID, where it is a table.
    pub table: Option<u32>,
    pub bound: Bound,
    pub partitioning: Option<Partitioning>,
}

#[derive(Debug)]
pub enum Bound {
    Range {
        from: Vec<Limit>,
        to: Vec<Limit>,
    },
    /// `None` is NULL.
    List(Vec<Option<String>>),
    Hash {
        modulus: usize,
        remainder: usize,
    },
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    Min,
    Value(String),
    Max,
}

impl Method {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Range => "RANGE",
            Self::List => "LIST",
            Self::Hash => "HASH",
        }
    }
}

impl Partitioning {
    /// The key's columns; `None` if it has an expression.
    pub fn columns(&self) -> Option<Vec<String>> {
        tokens::names(&tokens::split(&self.key))
    }

    /// Text is taken to sort by its bytes. A server that finds otherwise refuses the partitions.
    fn sort(&mut self, table: &Relation) {
        let is_number = |name: &String| {
            let spelling = table.column(name).map(|column| column.ty.spelling);
            matches!(
                spelling,
                Some(Spelling::Integer | Spelling::Numeric | Spelling::Float4 | Spelling::Float8)
            )
        };
        let numbers = Vec::from_iter(self.columns().iter().flatten().map(is_number));
        self.partitions.sort_by_cached_key(|partition| {
            let Bound::Range { to, .. } = &partition.bound else {
                return (matches!(partition.bound, Bound::Default), Vec::new());
            };
            let rank = |(place, limit): (usize, &Limit)| match limit {
                Limit::Min => (Ordering::Less, None, String::new()),
                Limit::Max => (Ordering::Greater, None, String::new()),
                Limit::Value(text) => {
                    let number =
                        text.parse::<BigDecimal>().ok().filter(|_| numbers.get(place) == Some(&true));
                    (Ordering::Equal, number, text.clone())
                }
            };
            (false, to.iter().enumerate().map(rank).collect())
        });
    }
}

/// From the records of `tables.sql`, in which a partition follows its parent.
pub fn parse_postgres(records: &[Record], tables: &mut BTreeMap<u32, Relation>) -> Result<()> {
    let mut children = HashMap::<u32, (Vec<Partition>, Vec<u32>)>::new();
    for record in records.iter().rev() {
        let oid = record.parse(0)?;
        let (partitions, descendants) = children.remove(&oid).unwrap_or_default();
        let Some(table) = tables.get_mut(&oid) else { continue };
        let key = tokens::split(record.optional(5).unwrap_or_default());
        let partitioning = tokens::group(&key).map(|[method, key, _]| {
            let is_it = |it: &Method| tokens::text(method) == it.keyword();
            let method = [Method::List, Method::Hash].into_iter().find(is_it).unwrap_or(Method::Range);
            let mut partitioning =
                Partitioning { method, key: tokens::text(key), interval: None, partitions };
            partitioning.sort(table);
            partitioning
        });
        table.partitions.clone_from(&descendants);
        let Some(parent) = record.parse_optional(4)? else {
            table.partitioning = partitioning;
            continue;
        };
        let bound = postgres_bound(&tokens::split(record.text(6)?)).unwrap_or(Bound::Default);
        let (siblings, relatives) = children.entry(parent).or_default();
        siblings
            .insert(0, Partition { name: table.name.name.clone(), table: Some(oid), bound, partitioning });
        relatives.splice(..0, [oid].into_iter().chain(descendants));
    }
    Ok(())
}

fn postgres_bound(bound: &[Token<'_>]) -> Option<Bound> {
    let [words, first, rest] = tokens::group(bound)?;
    let value = |item: &[Token<'_>], word: &str| match item.first()?.string() {
        None => Some(tokens::text(item)).filter(|text| text != word),
        string => string,
    };
    let limits = |list| {
        let limit = |item: &[Token<'_>]| match value(item, "MAXVALUE") {
            _ if tokens::text(item) == "MINVALUE" => Limit::Min,
            value => value.map_or(Limit::Max, Limit::Value),
        };
        tokens::items(list).into_iter().map(limit).collect()
    };
    let items = tokens::items(first);
    let number = |place: usize| items.get(place)?.last()?.text().parse().ok();
    Some(match words.last()?.text() {
        "FROM" => Bound::Range { from: limits(first), to: limits(tokens::group(rest)?[1]) },
        "IN" => Bound::List(items.iter().map(|item| value(item, "NULL")).collect()),
        _ => Bound::Hash { modulus: number(0)?, remainder: number(1)? },
    })
}

pub async fn read_opengauss(connection: &mut Connection, tables: &mut BTreeMap<u32, Relation>) -> Result<()> {
    let oids = Vec::from_iter(tables.keys().copied());
    let records = ask(connection, include_str!("../../../sql/schema/partitions.sql"), &[&oids]).await?;
    let mut children = HashMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record.optional(2) != Some("r")) {
        children.entry(record.text(1)?).or_default().push(record);
    }
    for record in records.iter().filter(|record| record.optional(2) == Some("r")) {
        if let Some(table) = tables.get_mut(&record.parse(1)?) {
            table.partitioning = opengauss_level(table, record, record.text(1)?, &children)?;
        }
    }
    Ok(())
}

/// `record` has the key by which the partitions of `parent` are told apart.
fn opengauss_level(
    table: &Relation,
    record: &Record,
    parent: &str,
    children: &HashMap<&str, Vec<&Record>>,
) -> Result<Option<Partitioning>> {
    let Some(members) = children.get(parent) else { return Ok(None) };
    let method = match members[0].text(4)? {
        "l" => Method::List,
        "h" => Method::Hash,
        _ => Method::Range,
    };
    let column = |number: &str| table.columns.iter().find(|column| number.parse() == Ok(column.number));
    let columns = record.optional(5).unwrap_or_default().split(' ').filter_map(column);
    let key = Vec::from_iter(columns.map(|column| quote_identifier(&column.name)));
    let mut partitions = Vec::new();
    for (remainder, member) in members.iter().enumerate() {
        let values = literal::elements(member.optional(6).unwrap_or("{}").as_bytes(), b',');
        let values = Vec::from_iter(values.into_iter().map(|value| String::from_utf8(value?).ok()));
        let bound = match method {
            Method::Hash => Bound::Hash { modulus: members.len(), remainder },
            Method::List if values == [None] => Bound::Default,
            Method::List => Bound::List(values),
            Method::Range => Bound::Range {
                from: vec![Limit::Min; values.len()],
                to: values.into_iter().map(|value| value.map_or(Limit::Max, Limit::Value)).collect(),
            },
        };
        let partitioning = opengauss_level(table, member, member.text(0)?, children)?;
        partitions.push(Partition { name: member.text(3)?.to_owned(), table: None, bound, partitioning });
    }
    // The catalog keeps a key's expression only as a tree. No server takes an empty key.
    let key = if record.flag(8)? || method == Method::List && key.len() > 1 {
        String::new()
    } else {
        key.join(", ")
    };
    let mut level = Partitioning { method, key, interval: record.optional(7).map(str::to_owned), partitions };
    level.sort(table);
    // A range begins where the one before it ends.
    let mut end = None;
    for partition in &mut level.partitions {
        if let Bound::Range { from, to } = &mut partition.bound {
            end.replace(to.clone()).into_iter().for_each(|before| *from = before);
        }
    }
    Ok(Some(level))
}
