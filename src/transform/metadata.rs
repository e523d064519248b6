//! The `Metadata` transform: appends facts about each change to its rows.

use std::sync::Arc;

use crate::job::MetadataKey;
use crate::model::{
    Batch, BatchBuilder, Change, ChangeKind, Column, ColumnType, Datum, Error, Result, Row, RowId, Table,
    TableCache,
};

pub struct Metadata {
    fields: Vec<(MetadataKey, String)>,
    tables: TableCache<Arc<Table>>,
    builder: BatchBuilder,
}

impl Metadata {
    pub fn new(fields: Vec<(MetadataKey, String)>) -> Self {
        Self { fields, tables: TableCache::default(), builder: BatchBuilder::default() }
    }

    pub fn table(&mut self, table: &Table) -> Result<Arc<Table>> {
        let widened = self.tables.get(table, || {
            let columns = self.fields.iter().map(|(key, name)| match table.column_index(name) {
                Some(_) => Err(Error::invalid_job(format!(
                    "{} has a column {name} already. Use another name in metadata_fields",
                    table.name()
                ))),
                None => {
                    Ok(Column { is_metadata: true, ..Column::new(name, ColumnType::new(type_of(*key), -1)) })
                }
            });
            Ok(Arc::new(table.with_more_columns(columns.collect::<Result<_>>()?)))
        });
        widened.cloned()
    }

    pub fn batch(&mut self, batch: &Batch, now: i64) -> Result<Batch> {
        for change in batch.changes() {
            let table = self.table(change.table())?;
            let previous = change.previous_table().map(|table| self.table(table)).transpose()?;
            let (old_kind, new_kind) =
                if change.kind() == ChangeKind::Update { ("-U", "+U") } else { ("-D", "+I") };
            let before = change.before().map(|row| self.image(change, row, old_kind, now));
            let after = change.after().map(|row| self.image(change, row, new_kind, now));
            self.builder.push_like(change.kind(), &table, change, before, after);
            self.builder.set_previous_table(previous.as_ref());
        }
        self.builder.finish()
    }

    fn image(&mut self, change: Change<'_>, row: Row<'_>, kind: &str, now: i64) -> RowId {
        let id = self.builder.row(row.datums());
        let (name, committed) = (row.table().name(), change.origin().time.div_euclid(1000));
        let mut digits = itoa::Buffer::new();
        for (key, _) in &self.fields {
            let text = match key {
                MetadataKey::Database => name.database(),
                MetadataKey::Table => name.table(),
                MetadataKey::RowKind => kind,
                MetadataKey::EventTime | MetadataKey::SourceTimestamp => digits.format(committed),
                MetadataKey::Delay => digits.format(now.saturating_sub(committed).max(0)),
            };
            self.builder.value(Datum::Text(text.as_bytes()));
        }
        id
    }
}

fn type_of(key: MetadataKey) -> &'static str {
    match key {
        MetadataKey::Database | MetadataKey::Table | MetadataKey::RowKind => "text",
        MetadataKey::EventTime | MetadataKey::SourceTimestamp | MetadataKey::Delay => "int8",
    }
}
