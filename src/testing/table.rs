use std::sync::Arc;

use crate::model::{Column, ColumnType, DataType, Table, TableName};

/// Builds a [`Table`]. Its columns have the ids 1, 2 and so on, as those of a new table do.
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    name: TableName,
    id: Option<u32>,
    columns: Vec<Column>,
    key: Vec<usize>,
}

impl TableBuilder {
    /// A table with no column, and no id.
    pub fn new(name: TableName) -> Self {
        Self { name, id: None, columns: Vec::new(), key: Vec::new() }
    }

    /// Sets [`Table::id`].
    pub fn id(self, id: u32) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Adds a column that may hold NULL.
    pub fn column(self, name: &str, data_type: DataType) -> Self {
        self.add(Column::new(name, column_type(&data_type)))
    }

    /// Adds a column that is part of the key.
    pub fn key_column(mut self, name: &str, data_type: DataType) -> Self {
        self.key.push(self.columns.len());
        self.add(Column { nullable: false, ..Column::new(name, column_type(&data_type)) })
    }

    /// The table, as changes carry it.
    pub fn build(self) -> Arc<Table> {
        Arc::new(Table::new(self.name, self.columns, self.key).with_id(self.id))
    }

    fn add(mut self, column: Column) -> Self {
        self.columns.push(Column { id: Some(self.columns.len() as u32 + 1), ..column });
        self
    }
}

fn column_type(data_type: &DataType) -> ColumnType {
    let name = match data_type {
        DataType::Decimal { precision, scale } => return ColumnType::numeric(*precision, *scale),
        DataType::Array(element) => return column_type(element).into_array(b','),
        DataType::Boolean => "bool",
        DataType::Int => "int4",
        DataType::BigInt => "int8",
        DataType::Float => "float4",
        DataType::Double => "float8",
        DataType::Bytes => "bytea",
        DataType::Date => "date",
        DataType::Time => "time",
        DataType::Timestamp => "timestamp",
        DataType::TimestampTz => "timestamptz",
        DataType::String => "text",
    };
    ColumnType::new(name, -1)
}
