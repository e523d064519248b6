//! One record batch in the making.

use std::sync::Arc;

use arrow_array::builder::TimestampMicrosecondBuilder;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, SchemaRef};

use super::TableBatch;
use super::column::ColumnBuilder;
use crate::format::write_text;
use crate::model::{Change, Datum, Error, Position, Result, Row, Table, literal};

pub struct Rows {
    table: Arc<Table>,
    pub schema: SchemaRef,
    columns: Vec<ColumnBuilder>,
    operations: Vec<u8>,
    positions: Vec<[u8; 32]>,
    times: TimestampMicrosecondBuilder,
}

impl Rows {
    pub fn new(table: &Arc<Table>, schema: &SchemaRef) -> Self {
        let fields = &schema.fields()[..table.columns().len()];
        Self {
            table: Arc::clone(table),
            schema: Arc::clone(schema),
            columns: fields.iter().map(|field| ColumnBuilder::new(field.data_type())).collect(),
            operations: Vec::new(),
            positions: Vec::new(),
            times: TimestampMicrosecondBuilder::with_capacity(0).with_timezone("UTC"),
        }
    }

    /// Returns a column that neither image has a value for, and that is therefore null.
    #[inline]
    pub fn push(
        &mut self,
        operation: u8,
        row: Option<Row<'_>>,
        position: Position,
        change: Change<'_>,
    ) -> Result<Option<usize>> {
        self.operations.push(operation);
        self.positions.push(position.digits());
        self.times.append_option(Some(change.origin().time).filter(|&time| time != 0));
        let Some(row) = row else {
            self.columns.iter_mut().for_each(ColumnBuilder::push_null);
            return Ok(None);
        };
        let (values, mut absent) = (row.table().columns().iter().zip(row.datums()), None);
        for (index, (builder, (column, datum))) in self.columns.iter_mut().zip(values).enumerate() {
            let datum = match datum {
                Datum::Absent => change.before().map_or(datum, |old| old.datum(index)),
                _ => datum,
            };
            match datum {
                Datum::Text(text) if builder.push(&column.ty, text).is_some() => {}
                Datum::Text(text) => return Err(self.misfit(row, index, text)),
                Datum::Null => builder.push_null(),
                Datum::Absent => {
                    builder.push_null();
                    absent = Some(index);
                }
            }
        }
        Ok(absent)
    }

    #[cold]
    fn misfit(&self, row: Row<'_>, index: usize, text: &[u8]) -> Error {
        let column = &row.table().columns()[index];
        if write_text(&column.ty, text, &mut Vec::new()).is_none() {
            return literal::misfit(row, index);
        }
        Error::fatal(format!(
            "column {name} of table {} holds {:?} in row {}, which does not fit the Arrow type {}. To get the \
             column as text, add \"{}.{name}\" to `text_columns`",
            row.table().name(),
            literal::excerpt(text),
            row.describe_key(),
            self.schema.field(index).data_type(),
            row.table().name().table(),
            name = column.name(),
        ))
    }

    pub fn finish(mut self) -> Result<TableBatch> {
        let fields = self.columns.into_iter().zip(self.schema.fields());
        let columns = fields.map(|(builder, field)| builder.finish(field.data_type()));
        let rows = self.operations.len();
        let ours = [
            strings(self.operations, rows),
            strings(self.positions.into_flattened(), rows),
            Ok(Arc::new(self.times.finish()) as ArrayRef),
        ];
        let columns: Result<_, _> = columns.chain(ours).collect();
        let records = columns.and_then(|columns| RecordBatch::try_new(Arc::clone(&self.schema), columns));
        let failure =
            |error| Error::fatal(format!("cannot convert {} to Arrow", self.table.name())).because(error);
        Ok(TableBatch { records: records.map_err(failure)?, table: self.table })
    }
}

/// So many strings of one length.
fn strings(mut bytes: Vec<u8>, count: usize) -> Result<ArrayRef, ArrowError> {
    i32::try_from(bytes.len()).map_err(|_| ArrowError::OffsetOverflowError(bytes.len()))?;
    bytes.shrink_to_fit();
    let offsets = OffsetBuffer::from_repeated_length(bytes.len() / count, count);
    Ok(Arc::new(StringArray::try_new(offsets, bytes.into(), None)?))
}
