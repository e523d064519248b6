//! Changes as Arrow record batches. Needs the feature `arrow`.
//!
//! There is one row for each change: the table's columns, then
//!
//! | Column | Type | |
//! |---|---|---|
//! | `_op` | string | `I`, `U`, `D` or `T`. An update has the new row, and a truncate only nulls |
//! | `_pos` | string | The [`Position`], which rises from row to row |
//! | `_ts` | timestamp in UTC | The commit time |
//!
//! After a table's last `T`, the newest row of each key is the table's, unless it is a `D`. A change of key
//! is a `D` and an `I`, and so is any update of a table without a key.
//!
//! ```
//! use gauss_cdc::arrow::ArrowConverter;
//! use gauss_cdc::testing::{Changes, TableBuilder};
//! use gauss_cdc::{DataType, TableName, Value};
//!
//! let table = TableBuilder::new(TableName::new("shop", "public", "orders")).key_column("id", DataType::Int).build();
//! let batch = Changes::default().update(&table, &[Value::Int(1)], &[Value::Int(2)]).take()?;
//!
//! let mut converter = ArrowConverter::new();
//! converter.push(&batch)?;
//! let taken = converter.take()?;
//! assert_eq!((taken[0].records.num_rows(), taken[0].records.num_columns()), (2, 4));
//! # Ok::<(), gauss_cdc::Error>(())
//! ```

mod column;
mod rows;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use rows::Rows;
#[cfg(feature = "parquet")]
pub(crate) use schema::POSITION;
pub use {arrow_array, arrow_schema};

use crate::format::Warnings;
use crate::model::{
    Batch, Change, ChangeKind, Column, Error, Position, Result, Row, Table, TableCache, TableName,
};

/// Consecutive changes of one of the source's tables, with one schema.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableBatch {
    /// The table, as its first change here had it.
    pub table: Arc<Table>,
    /// The changes. The schema's metadata has the table's name under `gauss_cdc.table`, and the names of its
    /// key's fields as a JSON array under `gauss_cdc.key`.
    pub records: RecordBatch,
}

/// Gathers the changes of [`Batch`]es by table, and gives them as record batches.
///
/// Give one converter all of a job's batches, in order. A value that its Arrow type cannot hold is an error,
/// and so is one that the server did not send, unless the sink asks for
/// [`whole_rows`](crate::Capabilities::whole_rows). After an error, every call fails.
#[derive(Default)]
pub struct ArrowConverter {
    text_columns: Vec<String>,
    schemas: TableCache<SchemaRef>,
    gathered: Vec<Rows>,
    /// Where in `gathered` each source table's next change goes, if it has the same schema.
    latest: HashMap<TableName, usize>,
    /// The same for the table of the last change, by its serial.
    current: Option<(u64, usize)>,
    last_position: Option<Position>,
    size: usize,
    warnings: Warnings,
    failure: Option<Error>,
}

impl ArrowConverter {
    /// A converter that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes these columns strings, which hold any value, spelled as in the format `csv`. A name is `column`,
    /// for every table that has one, or has more before it: `table.column`, up to `database.schema.table.column`.
    #[must_use]
    pub fn with_text_columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { text_columns: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Warns of each text column that none of these tables has. No tables, as from Kafka, say nothing.
    pub fn check(&mut self, tables: &[Arc<Table>]) {
        for name in self.text_columns.iter().filter(|_| !tables.is_empty()) {
            let has_it = |table: &Arc<Table>| table.columns().iter().any(|it| schema::names(name, table, it));
            if !tables.iter().any(has_it) {
                self.warnings.once(
                    name,
                    format_args!("`text_columns` has {name:?}, which names no column of the job's tables"),
                );
            }
        }
    }

    /// Text for a sink's [`destinations`](crate::Sink::destinations). It changes with those of the table's text
    /// columns whose older rows would not fit the newer: its arrays, and those that identify a row.
    pub fn destination(&self, table: &Table) -> String {
        let matters = |&(index, column): &(usize, &Column)| {
            (table.key().is_empty() || table.key().contains(&index) || column.ty.array_delimiter.is_some())
                && schema::is_listed(table, column, &self.text_columns)
        };
        format!(
            "{:?}",
            Vec::from_iter(table.columns().iter().enumerate().filter(matters).map(|(_, it)| it.name()))
        )
    }

    /// Goes on from an earlier converter's [`last_position`](Self::last_position).
    #[cfg(feature = "parquet")]
    pub(crate) fn after(self, last_position: Option<Position>) -> Self {
        Self { last_position, ..self }
    }

    #[cfg(feature = "parquet")]
    pub(crate) fn last_position(&self) -> Option<Position> {
        self.last_position
    }

    /// Adds the batch's changes to those gathered.
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.size += batch.size();
        let outcome = batch.changes().try_for_each(|change| self.push_change(change));
        outcome.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// About how many bytes the gathered changes take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes the gathered changes. Each table's are in order, and `_pos` gives the order between tables.
    pub fn take(&mut self) -> Result<Vec<TableBatch>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.latest.clear();
        (self.current, self.size) = (None, 0);
        let taken: Result<_> = self.gathered.drain(..).map(Rows::finish).collect();
        taken.inspect_err(|error| self.failure = Some(error.clone()))
    }

    #[inline]
    fn push_change(&mut self, change: Change<'_>) -> Result<()> {
        match change.kind() {
            ChangeKind::Insert => self.push_row(b'I', change.after(), change),
            // Only its old values say which row of a keyless table changed.
            ChangeKind::Update
                if change.table().key().is_empty()
                    && let Some(before) = change.wanted_before().filter(|row| row.is_whole()) =>
            {
                self.push_row(b'D', Some(before), change)?;
                self.push_row(b'I', change.after(), change)
            }
            ChangeKind::Update => self.push_row(b'U', change.after(), change),
            ChangeKind::Delete => self.push_row(b'D', change.before(), change),
            ChangeKind::Truncate => self.push_row(b'T', None, change),
            ChangeKind::Schema | ChangeKind::Loaded => Ok(()),
        }
    }

    #[inline]
    fn push_row(&mut self, operation: u8, row: Option<Row<'_>>, change: Change<'_>) -> Result<()> {
        // A source's positions fall after a restore, and those that were relayed may repeat.
        let position =
            self.last_position.map_or(change.position(), |last| last.next().max(change.position()));
        self.last_position = Some(position);
        let index = self.rows_of(change.table())?;
        let absent = self.gathered[index].push(operation, row, position, change)?;
        match row.zip(absent) {
            Some((row, column)) if operation != b'D' => self.excuse_absence(change, row, column),
            _ => Ok(()),
        }
    }

    /// A null must not pass for the value of a row that the table still has.
    #[cold]
    fn excuse_absence(&mut self, change: Change<'_>, row: Row<'_>, column: usize) -> Result<()> {
        let (table, column) = (row.table().name(), row.table().columns()[column].name());
        let excuse = match change.kind() {
            _ if change.is_overtaken() => Some("the row or the column has gone since"),
            ChangeKind::Insert if change.key_change().is_none() => Some("its row is new"),
            _ => None,
        };
        if let Some(excuse) = excuse {
            self.warnings.once((table, excuse), format_args!(
                "a change of table {table} has no value for column {column}. As {excuse}, it is written as null"
            ));
            return Ok(());
        }
        Err(Error::fatal(format!(
            "the change of row {} of table {table} has no value for column {column}, and a null would be wrong. \
             Have the source log whole rows, as with REPLICA IDENTITY FULL. If the job reads the database itself, \
             then run `gauss-cdc resnapshot` for the table",
            row.describe_key(),
        )))
    }

    #[inline]
    fn rows_of(&mut self, table: &Arc<Table>) -> Result<usize> {
        if let Some((_, index)) = self.current.filter(|&(serial, _)| serial == table.serial()) {
            return Ok(index);
        }
        let prepare = || Ok(schema::schema(table, &self.text_columns, &mut self.warnings));
        let schema = self.schemas.get(table, prepare)?;
        let latest = self.latest.get(table.source_name()).copied();
        let index = latest.filter(|&index| self.gathered[index].schema == *schema).unwrap_or_else(|| {
            self.latest.insert(table.source_name().clone(), self.gathered.len());
            self.gathered.push(Rows::new(table, schema));
            self.gathered.len() - 1
        });
        self.current = Some((table.serial(), index));
        Ok(index)
    }
}

impl fmt::Debug for ArrowConverter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowConverter").field("size", &self.size).finish_non_exhaustive()
    }
}
