//! Tables and batches for unit tests and benchmarks.

use std::sync::Arc;

use super::{Batch, BatchBuilder, ChangeKind, Column, ColumnType, Datum, Table, TableName};

/// Table `d.s.name`, keyed by its first column. A type is a `pg_type` name, with `[]` for an array.
pub fn table(name: &str, columns: &[(&str, &str)]) -> Arc<Table> {
    let columns = columns.iter().map(|(name, ty)| match ty.strip_suffix("[]") {
        Some(element) => Column::new(name, ColumnType::new(element, -1).into_array(b',')),
        None => Column::new(name, ColumnType::new(ty, -1)),
    });
    Arc::new(Table::new(TableName::new("d", "s", name), columns.collect(), vec![0]))
}

/// A batch of one insert.
pub fn insert(table: &Arc<Table>, values: &[Datum<'_>]) -> Batch {
    let mut builder = BatchBuilder::default();
    let row = builder.row(values.iter().copied());
    builder.push(ChangeKind::Insert, table, 0, None, Some(row));
    builder.finish().unwrap()
}

/// A batch that inserts each id into its table, which has one column.
pub fn ids<'a>(rows: impl IntoIterator<Item = (&'a Arc<Table>, u64)>) -> Arc<Batch> {
    let mut builder = BatchBuilder::default();
    for (table, id) in rows {
        let row = builder.row([Datum::Text(id.to_string().as_bytes())]);
        builder.push(ChangeKind::Insert, table, id, None, Some(row));
    }
    Arc::new(builder.finish().unwrap())
}
