//! Which table, columns and key of the target a source table goes to.

use std::sync::Arc;

use super::catalog::{TargetColumn, TargetName, TargetTable};
use super::dialect::Dialect;
use super::form::Field;
use super::shard;
use super::target::Target;
use super::value::Codec;
use crate::job::JdbcSink;
use crate::model::{ColumnType, Error, Result, Spelling, Table};

/// One shape of a source table, and the target table that it is written to.
#[derive(Clone)]
pub struct Mapping {
    pub source: Arc<Table>,
    pub target: Arc<TargetTable>,
    pub dialect: Arc<dyn Dialect>,
    /// The quoted name that statements use: the target's, or during a reload its staging table's.
    pub table: String,
    /// The same without the tables that inherit from it.
    pub own: String,
    pub fields: Vec<Field>,
    /// The source column of each field.
    pub columns: Vec<usize>,
    /// The source columns that identify a row; empty if none do.
    pub key: Vec<usize>,
    /// The key, or else the columns that make two rows equal: all but those of `Metadata`.
    pub identity: Vec<usize>,
    /// Whether the target has a unique index on just the key.
    pub key_is_unique: bool,
    pub has_other_unique_index: bool,
    /// Whether the target's other columns may be the source's too: without a schema, a table has
    /// only those that its messages have named so far.
    pub may_lack_columns: bool,
    pub repeats: Repeats,
    /// Names the source table among the shards of a merged table.
    pub label: String,
    /// The column that takes the label, if the target is a merged table.
    pub shard: Option<Field>,
}

/// What is done about a row whose key the target has already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    /// The source keeps the key unique, so this is the same row again.
    Impossible,
    /// It may be another row, but changes may also come twice. Only a repeat among those in hand is refused.
    RefusedInHand,
    /// It is another row, unless it is of a snapshot, which overwrites what the target held before.
    RefusedInStream,
    Refused,
}

impl Mapping {
    /// `places` gives the target column of each source column that is to be written.
    pub fn new(
        dialect: &Arc<dyn Dialect>,
        source: &Arc<Table>,
        target: &Arc<TargetTable>,
        places: &[Option<usize>],
        mut key: Vec<usize>,
    ) -> Result<Self> {
        // Messages cannot tell a key of every column from none, but the target's index can.
        let listed: Option<Vec<_>> = source.listed_key().iter().map(|&column| places[column]).collect();
        if key.is_empty()
            && listed.is_some_and(|listed| !listed.is_empty() && target.uniqueness(listed.into_iter()).0)
        {
            key = source.listed_key().to_vec();
        }
        key.sort_unstable();
        let mut fields = Vec::new();
        for (index, (column, place)) in source.columns().iter().zip(places).enumerate() {
            if let Some(place) = place.filter(|&place| !target.columns[place].is_generated) {
                let written = &target.columns[place];
                let codec =
                    Codec::new(dialect.values(), &column.ty, &written.ty).admitting(written.admits.clone());
                let name = dialect.identifier(&written.name);
                let column = written.clone();
                fields.push(Field { index: fields.len(), source: index, target: place, column, name, codec });
            }
        }
        let columns: Vec<_> = fields.iter().map(|field| field.source).collect();
        if let Some(&unwritten) = key.iter().find(|column| !columns.contains(column)) {
            return Err(Error::invalid_job(format!(
                "{} has no column that key column {} of table {} can be written to. Add one, or name another \
                 key in primary_keys",
                target.name,
                source.columns()[unwritten].name(),
                source.name(),
            )));
        }
        let (key_is_unique, has_other_unique_index) =
            target.uniqueness(key.iter().filter_map(|&column| places[column]));
        let stored = columns.iter().copied().filter(|&column| !source.columns()[column].is_metadata);
        let may_lack_columns = source.columns().iter().any(|column| column.ty.spelling == Spelling::RawJson)
            && fields.len() < target.columns.iter().filter(|column| !column.is_generated).count();
        Ok(Self {
            identity: if key.is_empty() { stored.collect() } else { key.clone() },
            source: Arc::clone(source),
            target: Arc::clone(target),
            dialect: Arc::clone(dialect),
            table: dialect.table(&target.name),
            own: dialect.own_rows(target),
            repeats: Repeats::Impossible,
            label: String::new(),
            shard: None,
            fields,
            columns,
            key,
            key_is_unique,
            has_other_unique_index,
            may_lack_columns,
        })
    }

    /// The same onto a merged table.
    pub fn merged(mut self) -> Self {
        let columns = &self.target.columns;
        let Some(place) = columns.iter().position(|column| column.name == shard::COLUMN) else { return self };
        // With the label in its key, the table lets shards share theirs.
        let with_label = self.target.uniqueness(self.key_fields().map(|field| field.target).chain([place]));
        if with_label.0 && !self.key.is_empty() {
            (self.key_is_unique, self.has_other_unique_index) = with_label;
        }
        self.may_lack_columns &= self.fields.len() + 1 < columns.iter().filter(|it| !it.is_generated).count();
        let column = columns[place].clone();
        let codec = Codec::new(self.dialect.values(), &ColumnType::new("text", -1), &column.ty);
        let (index, name) = (self.fields.len(), self.dialect.identifier(&column.name));
        self.shard = Some(Field { index, source: Field::LABEL, target: place, column, name, codec });
        self
    }

    /// Whether one shard's row can stand in the way of another's with the same key.
    pub fn may_collide(&self) -> bool {
        self.shard.is_some() && self.target.uniqueness(self.key_fields().map(|field| field.target)).0
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| self.key.contains(&field.source))
    }

    pub fn identifies(&self, field: &Field) -> bool {
        self.identity.binary_search(&field.source).is_ok()
    }

    /// The mapping onto a table that must have every column.
    pub fn onto(
        options: &JdbcSink,
        dialect: &Arc<dyn Dialect>,
        source: &Arc<Table>,
        target: &Arc<TargetTable>,
    ) -> Result<Self> {
        let places = places(options, source, target);
        if let Some(missing) = places.iter().position(Option::is_none) {
            let column = source.columns()[missing].name();
            return Err(Error::fatal(format!("{} has no column {column}", target.name)));
        }
        Self::new(dialect, source, target, &places, key(options, source)?)
    }
}

/// Where a table goes. That must not be one of the `captured` tables, which the job reads.
pub fn target_name(
    options: &JdbcSink,
    target: &dyn Target,
    table: &Table,
    captured: &[Arc<Table>],
) -> Result<TargetName> {
    let name = unchecked_target_name(options, target, table)?;
    let is_it = |source: &Table| {
        source.source_name().table() == name.table && source.source_name().schema() == name.schema
    };
    if target.profile().is_source && (is_it(table) || captured.iter().any(|source| is_it(source))) {
        return Err(Error::invalid_job(format!(
            "the Jdbc sink would write to {name}, which the job reads. Set schema, table or tablePrefix"
        )));
    }
    Ok(name)
}

pub fn unchecked_target_name(options: &JdbcSink, target: &dyn Target, table: &Table) -> Result<TargetName> {
    let schema = options.schema.as_ref().map(|schema| schema.fill(table)).unwrap_or_default();
    target.name(&schema, &options.case.apply(&options.table.fill(table)))
}

/// `primary_keys`, or else the table's own key.
pub fn key(options: &JdbcSink, table: &Table) -> Result<Vec<usize>> {
    let mut key = Vec::new();
    for name in options.primary_keys.iter().flat_map(|item| item.fill_list(table)) {
        let similar = || table.columns().iter().position(|column| column.name().eq_ignore_ascii_case(&name));
        let column = table.column_index(&name).or_else(similar).ok_or_else(|| {
            Error::invalid_job(format!(
                "primary_keys names {name}, which is no column of table {}",
                table.name()
            ))
        })?;
        if !key.contains(&column) {
            key.push(column);
        }
    }
    Ok(if key.is_empty() { table.key().to_vec() } else { key })
}

/// Whether two rows of the source can have what is one key to the target: the key is only declared, or the
/// target's columns tell fewer values apart.
pub fn key_may_repeat(options: &JdbcSink, table: &Table, key: &[usize], target: &TargetTable) -> bool {
    let is_guaranteed = !table.listed_key().is_empty()
        && table.listed_key().iter().all(|column| key.contains(column))
        && !options.declared_keys.contains(table.source_name());
    let places = places(options, table, target);
    let is_blurred = |&column: &usize| {
        places[column].is_some_and(|place| blurs(&table.columns()[column].ty, &target.columns[place]))
    };
    options.source.is_some() && !key.is_empty() && (!is_guaranteed || key.iter().any(is_blurred))
}

/// Numbers and times that would be rounded are refused, so only texts can run together.
fn blurs(from: &ColumnType, to: &TargetColumn) -> bool {
    let is_plain = matches!(&*to.ty.name, "text" | "varchar" | "nvarchar2" | "clob" | "bytea");
    from.spelling == Spelling::Text
        && (to.folds_text || !is_plain && to.ty.name != from.name && to.labels.is_empty())
}

/// The target column of each source column: the one of the same name, or else one that differs
/// only in case and that no other column claims.
pub fn places(options: &JdbcSink, source: &Table, target: &TargetTable) -> Vec<Option<usize>> {
    let names: Vec<_> = source.columns().iter().map(|column| options.case.apply(column.name())).collect();
    let mut claimed = vec![false; target.columns.len()];
    let mut places = vec![None; names.len()];
    for same in [<str as PartialEq>::eq, str::eq_ignore_ascii_case] {
        for (name, place) in names.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            *place =
                (0..claimed.len()).find(|&index| !claimed[index] && same(&target.columns[index].name, name));
            place.inspect(|&index| claimed[index] = true);
        }
    }
    places
}
