//! The tables that messages have named so far.
//!
//! With `schema.fields` every table has those columns. Without, a table has every column that its
//! messages have named, in the order first seen, and one that a message leaves out is absent.
//!
//! GoldenGate lists every column in `primary_keys` for a table without a key, whose rows may be equal
//! or hold NULL. So a listed key is in doubt until something shows that the table has more columns.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono_tz::Tz;

use super::ReadOptions;
use super::operation::Operation;
use super::options::untyped;
use crate::model::{ChangeKind, Column, ColumnType, Error, Pattern, Result, Table, TableName};

/// The most columns that one operation may name. The servers allow 1,600, and Oracle 4,096.
pub const MAX_COLUMNS: usize = 4096;

/// How much to remember, in tables and columns together, before starting afresh.
const CAPACITY: usize = 1 << 18;

#[derive(Default)]
pub struct Tables {
    known: HashMap<String, Shape>,
    /// How many tables and columns have been made, ever and when `known` was last cleared.
    made: usize,
    made_when_cleared: usize,
}

/// A table as a message names it.
pub struct Name<'a> {
    /// Different for each table.
    text: Cow<'a, str>,
    /// If the message has them apart. Otherwise `text` has dots between them.
    parts: Option<TableName>,
}

impl<'a> Name<'a> {
    /// `None` if the name is empty.
    pub fn dotted(text: Cow<'a, str>) -> Option<Self> {
        (!text.is_empty()).then_some(Self { text, parts: None })
    }

    pub fn of_parts(parts: TableName) -> Self {
        let text = [parts.database(), parts.schema(), parts.table()].join("\0").into();
        Self { text, parts: Some(parts) }
    }

    pub fn to_table_name(&self) -> TableName {
        self.parts.clone().unwrap_or_else(|| table_name(&self.text))
    }

    /// What the include patterns test.
    fn database_and_table(&self) -> [Option<&str>; 2] {
        match &self.parts {
            Some(parts) => [Some(parts.database()), Some(parts.table())],
            None => [self.text.split('.').next(), self.text.rsplit('.').next()],
        }
    }
}

impl<'a> From<&'a str> for Name<'a> {
    fn from(text: &'a str) -> Self {
        Self { text: text.into(), parts: None }
    }
}

/// A table, and the way from the names in its messages to its columns.
pub struct Shape {
    pub table: Arc<Table>,
    is_included: bool,
    /// The key as messages name it.
    key: Vec<String>,
    /// For each column, whether it is in the key.
    is_key: Vec<bool>,
    evidence: Evidence,
    places: HashMap<String, usize>,
    /// By name in lower case, if the columns are declared.
    loose_places: HashMap<String, usize>,
}

/// What the messages that list a key have shown of it, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// They were updates and deletes, which may hold only the key.
    Nothing,
    /// An insert had no other column.
    WholeRow,
    RealKey,
}

/// The column that a name stands for.
#[derive(Clone, Copy)]
pub struct Place {
    pub index: usize,
    pub is_exact: bool,
}

impl Tables {
    /// Whether the table passes the filters.
    pub fn includes(&mut self, name: &Name<'_>, options: &ReadOptions) -> Result<bool> {
        if let Some(shape) = self.known.get(&*name.text) {
            return Ok(shape.is_included);
        }
        if self.made - self.made_when_cleared > CAPACITY {
            self.known.clear();
            self.made_when_cleared = self.made;
        }
        let passes = |pattern: &Option<Pattern>, part: Option<&str>| {
            pattern.as_ref().zip(part).map_or(Ok(true), |(pattern, part)| pattern.matches(part))
        };
        let [database, table] = name.database_and_table();
        let is_included = passes(&options.databases, database)? && passes(&options.tables, table)?;
        let columns = options.fields.iter().map(|field| field.column.clone()).collect();
        let shape = Shape::new(name.to_table_name(), columns, is_included, options);
        self.made += 1 + name.text.len() / 64 + options.fields.len();
        self.known.insert(name.text.to_string(), shape);
        Ok(is_included)
    }

    /// The shape of a table that was just included, with this key and room for the operation's columns.
    pub fn shape<'a>(
        &mut self,
        name: &Name<'_>,
        operation: &'a Operation<'_>,
        key: &[&'a str],
        options: &ReadOptions,
    ) -> Result<&Shape> {
        let unknown = || Error::fatal(format!("table {} is unknown", name.to_table_name()));
        let shape = self.known.get_mut(&*name.text).ok_or_else(unknown)?;
        let named = operation.names().chain(key.iter().copied());
        let grows = options.fields.is_empty() && !shape.has_all(named.clone());
        if grows || shape.key != key {
            let mut columns = shape.table.columns().to_vec();
            if grows {
                let added =
                    new_columns(named.clone().filter(|name| !shape.places.contains_key(*name)), options)?;
                if columns.len() + added.len() > MAX_COLUMNS {
                    // Columns that are long gone must not stop a table for good.
                    columns = new_columns(named, options)?;
                    shape.places.clear();
                    let name = shape.table.name();
                    tracing::warn!(
                        "the messages of table {name} have named over {MAX_COLUMNS} columns, so it starts afresh \
                         with those of the latest. To fix its columns, declare them in schema.fields"
                    );
                } else {
                    columns.extend(added);
                }
            }
            self.made += columns.iter().map(|column| 1 + column.name().len() / 64).sum::<usize>();
            shape.reshape(columns, key, options);
        }
        if shape.evidence != Evidence::RealKey && !key.is_empty() {
            shape.weigh_key(operation, options);
        }
        Ok(shape)
    }

    /// Grows with the memory that new tables have taken: by one for a column.
    pub fn made(&self) -> usize {
        self.made
    }
}

impl Shape {
    fn new(name: TableName, columns: Vec<Column>, is_included: bool, options: &ReadOptions) -> Self {
        let (table, places, loose_places) = (Arc::new(Table::named(&name)), HashMap::new(), HashMap::new());
        let mut shape = Self {
            table,
            is_included,
            key: Vec::new(),
            is_key: Vec::new(),
            evidence: Evidence::Nothing,
            places,
            loose_places,
        };
        shape.reshape(columns, &[], options);
        shape
    }

    /// `columns` starts with those that have places.
    fn reshape(&mut self, columns: Vec<Column>, key: &[&str], options: &ReadOptions) {
        for (index, column) in columns.iter().enumerate().skip(self.places.len()) {
            self.places.insert(column.name().to_owned(), index);
            if !options.fields.is_empty() {
                self.loose_places.entry(column.name().to_lowercase()).or_insert(index);
            }
        }
        let name = self.table.name().clone();
        let place = |name: &&str| Some(self.place(name, 0, &mut String::new())?.index);
        // Part of a key would make different rows look like one.
        let indexes: Vec<_> = key.iter().map(place).collect::<Option<_>>().unwrap_or_else(|| {
            tracing::warn!("table {name} is read without a key, since schema.fields lacks part of {key:?}");
            Vec::new()
        });
        self.is_key = vec![false; columns.len()];
        indexes.iter().for_each(|&index| self.is_key[index] = true);
        self.table = Arc::new(Table::new(name, columns, indexes));
        if self.key != key {
            (self.key, self.evidence) = (key.iter().map(|&name| name.into()).collect(), Evidence::Nothing);
        }
    }

    /// Puts the key in doubt, or takes it out.
    fn weigh_key(&mut self, operation: &Operation<'_>, options: &ReadOptions) {
        let mut lowered = String::new();
        let is_all_key = operation.names().try_fold(0, |likely, name| {
            self.place(name, likely, &mut lowered)
                .filter(|place| self.is_key[place.index])
                .map(|place| place.index + 1)
        });
        let shown = match operation.kind {
            _ if options.key.is_some() || operation.is_key_real || is_all_key.is_none() => Evidence::RealKey,
            ChangeKind::Insert => Evidence::WholeRow,
            _ => Evidence::Nothing,
        };
        let (name, key) = (self.table.name(), self.table.listed_key());
        if shown == Evidence::WholeRow && self.evidence < shown {
            tracing::info!(
                "table {name} lists every column in primary_keys, as GoldenGate does where there is no key, so \
                 it may hold equal rows. If that is a real key, name it in schema.primaryKey.columnNames"
            );
        }
        self.evidence = self.evidence.max(shown);
        let is_in_doubt = match self.evidence {
            Evidence::Nothing => options.fields.len() <= key.len(),
            Evidence::WholeRow => true,
            Evidence::RealKey => false,
        };
        if is_in_doubt != self.table.key().is_empty() && !key.is_empty() {
            let table = Table::new(name.clone(), self.table.columns().to_vec(), key.to_vec());
            self.table = Arc::new(table.with_key_in_doubt(is_in_doubt));
        }
    }

    /// `likely` is where the column is if the message has them in the table's order.
    pub fn place(&self, name: &str, likely: usize, lowered: &mut String) -> Option<Place> {
        if let Some(index) = self.exact_place(name, likely) {
            return Some(Place { index, is_exact: true });
        }
        lowered.clear();
        lowered.extend(name.chars().flat_map(char::to_lowercase));
        self.loose_places.get(lowered).map(|&index| Place { index, is_exact: false })
    }

    fn exact_place(&self, name: &str, likely: usize) -> Option<usize> {
        match self.table.columns().get(likely) {
            Some(column) if column.name() == name => Some(likely),
            _ => self.places.get(name).copied(),
        }
    }

    fn has_all<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        names.try_fold(0, |likely, name| Some(self.exact_place(name, likely)? + 1)).is_some()
    }
}

/// A column for each different name.
fn new_columns<'a>(names: impl Iterator<Item = &'a str>, options: &ReadOptions) -> Result<Vec<Column>> {
    let ty = ColumnType { zone: Some(options.time_zone).filter(|&zone| zone != Tz::UTC), ..untyped() };
    let mut seen = HashSet::new();
    let names = names.filter(|name| seen.insert(*name)).take(MAX_COLUMNS + 1);
    let columns: Vec<_> = names.map(|name| Column::new(name, ty.clone())).collect();
    if columns.len() > MAX_COLUMNS {
        return Err(Error::fatal(format!("the row has over {MAX_COLUMNS} columns")));
    }
    Ok(columns)
}

impl ReadOptions {
    /// What `schema` makes of the topic's messages, unless they name a table; `None` without `schema.fields`.
    pub fn declared_table(&self, topic: &str) -> Option<Arc<Table>> {
        let columns = Vec::from_iter(self.fields.iter().map(|field| field.column.clone()));
        let name = table_name(self.table.as_deref().unwrap_or(topic));
        (!columns.is_empty()).then(|| Arc::new(Table::new(name, columns, Vec::new())))
    }
}

/// Splits a name so that it displays as it was written.
fn table_name(name: &str) -> TableName {
    match name.splitn(3, '.').collect::<Vec<_>>()[..] {
        [database, schema, table] if !database.is_empty() && !schema.is_empty() => {
            TableName::new(database, schema, table)
        }
        [schema, table] if !schema.is_empty() => TableName::new("", schema, table),
        _ => TableName::new("", "", name),
    }
}
