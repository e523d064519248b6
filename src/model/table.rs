use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{ColumnType, DataType};

/// A table's name. Displays as `database.schema.table`, without the parts that are empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub(crate) database: String,
    pub(crate) schema: String,
    pub(crate) table: String,
}

impl TableName {
    /// A name from its parts, of which the first two may be empty.
    pub fn new(database: &str, schema: &str, table: &str) -> Self {
        Self { database: database.to_owned(), schema: schema.to_owned(), table: table.to_owned() }
    }

    /// The database; empty if a message read from Kafka did not name one.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// The schema; empty if a message read from Kafka did not name one.
    pub fn schema(&self) -> &str {
        &self.schema
    }

    /// The table's own name.
    pub fn table(&self) -> &str {
        &self.table
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.database, &self.schema] {
            if !part.is_empty() {
                write!(f, "{part}.")?;
            }
        }
        f.write_str(&self.table)
    }
}

/// One column of a [`Table`].
///
/// `==` ignores [`Column::id`], so like columns of two tables are equal.
#[derive(Clone, Debug, Eq)]
pub struct Column {
    pub(crate) id: Option<u32>,
    pub(crate) name: String,
    pub(crate) ty: ColumnType,
    pub(crate) nullable: bool,
    /// The server's text for what rows older than the column hold, where that is known.
    pub(crate) backfill: Option<String>,
    /// Added by a transform to describe a change, so it cannot identify a row.
    pub(crate) is_metadata: bool,
    /// Computed from the clock or by chance, so an old row does not have the value that was delivered.
    pub(crate) is_random: bool,
    /// A transform drops or masks it, so no message may quote its values.
    pub(crate) is_withheld: bool,
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        let Self { id: _, name, ty, nullable, backfill, is_metadata, is_random: _, is_withheld: _ } = self;
        (name, ty, nullable, backfill, is_metadata)
            == (&other.name, &other.ty, &other.nullable, &other.backfill, &other.is_metadata)
    }
}

impl Column {
    pub(crate) fn new(name: &str, ty: ColumnType) -> Self {
        Self {
            id: None,
            name: name.to_owned(),
            ty,
            nullable: true,
            backfill: None,
            is_metadata: false,
            is_random: false,
            is_withheld: false,
        }
    }

    /// The column's attribute number, which a rename keeps and its table never uses again. `None`
    /// for a Kafka source, for a column that a transform adds, and where the catalog has changed too
    /// much since the change to be sure.
    pub fn id(&self) -> Option<u32> {
        self.id
    }

    /// Whether the two are one column, at any two times. Ids decide where both are known, and otherwise names.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.id.zip(other.id).map_or(self.name == other.name, |(own, other)| own == other)
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The column's type.
    pub fn data_type(&self) -> DataType {
        self.ty.data_type()
    }

    /// Whether the column may hold NULL.
    pub fn is_nullable(&self) -> bool {
        self.nullable
    }
}

/// A table as it was at one moment. When its columns change, later changes carry a new `Table`.
#[derive(Debug)]
pub struct Table {
    serial: u64,
    id: Option<u32>,
    name: TableName,
    /// The name at the source, if transforms made this table.
    source: Option<TableName>,
    columns: Vec<Column>,
    key: Vec<usize>,
    /// Whether `key` may be only a message's list of every column of a table that has none.
    is_key_in_doubt: bool,
    /// Whether its rows are the changes of another table, whose key it lists.
    is_log: bool,
    shape: u32,
    layout: u32,
    hindsight: Option<Hindsight>,
}

/// What is known of a streamed table whose columns have changed since.
#[derive(Debug)]
pub struct Hindsight {
    /// The table as the catalog has it.
    pub latest: Arc<Table>,
    /// By sink, the ids of the columns that its transforms drop or mask, or did until the source dropped them.
    pub withheld: Vec<Vec<u32>>,
}

impl Hindsight {
    pub fn withheld_from(&self, sink: usize) -> &[u32] {
        self.withheld.get(sink).map_or(&[], Vec::as_slice)
    }
}

impl Table {
    /// `key` holds indexes into `columns`.
    pub(crate) fn new(name: TableName, columns: Vec<Column>, key: Vec<usize>) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        debug_assert!(key.iter().all(|&index| index < columns.len()));
        let mut shape = crc32fast::Hasher::new();
        for Column { name, ty, .. } in &columns {
            let brackets = if ty.array_delimiter.is_some() { "[]" } else { "" };
            shape.update(format!("{name}\0{}({}){brackets}\0", ty.name, ty.modifier).as_bytes());
        }
        let mut layout = shape.clone();
        let ids =
            columns.iter().map(|column| column.id.unwrap_or(0)).chain(key.iter().map(|&index| index as u32));
        ids.for_each(|id| layout.update(&id.to_le_bytes()));
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let (shape, layout) = (shape.finalize(), layout.finalize());
        let (id, source, hindsight) = (None, None, None);
        Self {
            serial,
            id,
            name,
            source,
            columns,
            key,
            is_key_in_doubt: false,
            is_log: false,
            shape,
            layout,
            hindsight,
        }
    }

    pub(crate) fn with_hindsight(self, hindsight: Option<Hindsight>) -> Self {
        Self { hindsight, ..self }
    }

    pub(crate) fn hindsight(&self) -> Option<&Hindsight> {
        self.hindsight.as_ref()
    }

    pub(crate) fn with_id(self, id: Option<u32>) -> Self {
        Self { id, ..self }
    }

    pub(crate) fn with_key_in_doubt(self, is_key_in_doubt: bool) -> Self {
        Self { is_key_in_doubt, ..self }
    }

    pub(crate) fn with_log(self, is_log: bool) -> Self {
        Self { is_log, ..self }
    }

    pub(crate) fn is_log(&self) -> bool {
        self.is_log
    }

    /// The same table, with a serial of its own.
    pub(crate) fn duplicate(&self) -> Self {
        let Self { id, ref source, is_key_in_doubt, is_log, .. } = *self;
        Self {
            id,
            source: source.clone(),
            is_key_in_doubt,
            is_log,
            ..Self::new(self.name.clone(), self.columns.clone(), self.key.clone())
        }
    }

    /// A table of which only the name is known.
    pub(crate) fn named(name: &TableName) -> Self {
        Self::new(name.clone(), Vec::new(), Vec::new())
    }

    /// Notes that transforms made this of the source's table `name`.
    pub(crate) fn with_source(self, name: &TableName) -> Self {
        Self { source: Some(name.clone()), ..self }
    }

    pub(crate) fn is_transformed(&self) -> bool {
        self.source.is_some()
    }

    /// The table's OID, which a rename keeps; for a partition, its root's. `None` for a Kafka source.
    pub fn id(&self) -> Option<u32> {
        self.id
    }

    /// The table's name. A partition goes by the name of its root.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The name of the source's table that the rows are from. Transforms may give several of those one name.
    pub fn source_name(&self) -> &TableName {
        self.source.as_ref().unwrap_or(&self.name)
    }

    /// The captured columns, in the order of a [`Row`](super::Row)'s values.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Indexes into [`Table::columns`] of the key; empty if the table has none.
    pub fn key(&self) -> &[usize] {
        if self.is_key_in_doubt { &[] } else { &self.key }
    }

    /// The key as the source gave it, to pass on in messages. Unlike [`Table::key`], it may not be unique.
    pub(crate) fn listed_key(&self) -> &[usize] {
        &self.key
    }

    /// The index of the column with exactly this name.
    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub(crate) fn key_names(&self) -> Vec<String> {
        self.key().iter().map(|&index| self.columns[index].name.clone()).collect()
    }

    /// Distinguishes this value from every other `Table` in the process.
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    /// A digest of the [shape](Self::shape), the columns' ids and the key.
    #[inline]
    pub(crate) fn layout(&self) -> u32 {
        self.layout
    }

    /// A digest of the columns' names and types. Checkpoints store it, so its recipe is fixed.
    pub(crate) fn shape(&self) -> u32 {
        self.shape
    }
}
