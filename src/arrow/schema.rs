//! The Arrow schema of a table's changes.

use std::sync::Arc;

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType as ArrowType, Field, Schema, SchemaRef, TimeUnit};

use crate::format::Warnings;
use crate::model::{Column, ColumnType, DataType, Spelling, Table};

const OPERATION: &str = "_op";
pub const POSITION: &str = "_pos";
const TIME: &str = "_ts";

pub fn schema(table: &Table, text_columns: &[String], warnings: &mut Warnings) -> SchemaRef {
    let field = |column: &Column| {
        let name = field_name(column);
        if name != column.name {
            warnings.once((table.name(), &name), format_args!(
                    "column {} of table {} is written as {name}, to keep it apart from {OPERATION}, {POSITION} and {TIME}",
                    column.name,
                    table.name(),
                ));
        }
        let is_text = is_listed(table, column, text_columns);
        // A truncate has no values, and a delete may have only the key.
        Field::new(name, if is_text { ArrowType::Utf8 } else { arrow_type(&column.ty) }, true)
    };
    let mut fields: Vec<_> = table.columns().iter().map(field).collect();
    fields.extend([
        Field::new(OPERATION, ArrowType::Utf8, false),
        Field::new(POSITION, ArrowType::Utf8, false),
        Field::new(TIME, instant(), true),
    ]);
    let key: serde_json::Value = table.key().iter().map(|&index| fields[index].name().as_str()).collect();
    let metadata = [("gauss_cdc.table", table.name().to_string()), ("gauss_cdc.key", key.to_string())];
    Arc::new(Schema::new_with_metadata(fields, metadata))
}

pub fn is_listed(table: &Table, column: &Column, list: &[String]) -> bool {
    list.iter().any(|name| names(name, table, column))
}

pub fn names(name: &str, table: &Table, column: &Column) -> bool {
    let Some(rest) = name.strip_suffix(&column.name) else { return false };
    rest.is_empty() || (rest.ends_with('.') && format!(".{}.", table.name()).ends_with(&format!(".{rest}")))
}

/// `_op` becomes `_op_`, which in turn becomes `_op__`. Most query engines ignore case.
fn field_name(column: &Column) -> String {
    let stem = column.name.trim_end_matches('_');
    let is_taken = [OPERATION, POSITION, TIME].iter().any(|ours| ours.eq_ignore_ascii_case(stem));
    format!("{}{}", column.name, if is_taken { "_" } else { "" })
}

fn arrow_type(ty: &ColumnType) -> ArrowType {
    let scalar = match ty.scalar_type() {
        DataType::Boolean => ArrowType::Boolean,
        DataType::Int if matches!(&*ty.name, "int1" | "int2" | "tinyint" | "tinyint unsigned") => {
            ArrowType::Int16
        }
        DataType::Int => ArrowType::Int32,
        DataType::BigInt => ArrowType::Int64,
        DataType::Float => ArrowType::Float32,
        DataType::Double => ArrowType::Float64,
        DataType::Decimal { .. }
            if ty.spelling == Spelling::Numeric && ty.precision_and_scale().is_none() =>
        {
            ArrowType::Utf8
        }
        DataType::Decimal { precision, scale } => decimal(precision, scale).unwrap_or(ArrowType::Utf8),
        DataType::Bytes => ArrowType::Binary,
        DataType::Date => ArrowType::Date32,
        DataType::Time => ArrowType::Time64(TimeUnit::Microsecond),
        DataType::Timestamp => ArrowType::Timestamp(TimeUnit::Microsecond, None),
        DataType::TimestampTz => instant(),
        DataType::String | DataType::Array(_) => ArrowType::Utf8,
    };
    match ty.array_delimiter {
        // The name that Parquet prescribes.
        Some(_) => ArrowType::List(Arc::new(Field::new("element", scalar, true))),
        None => scalar,
    }
}

/// Parquet wants a scale from 0 to the precision. Readers round decimals of 256 bits to floats, or reject them.
fn decimal(precision: u32, scale: i32) -> Option<ArrowType> {
    // With no digit before the point, DuckDB spells 0.5 as `.5`, which would not match it once the column is widened.
    let whole_digits = precision.saturating_add_signed(-scale).max(1);
    let scale = u8::try_from(scale.max(0)).ok()?;
    let precision = u8::try_from(whole_digits + u32::from(scale)).ok()?;
    (precision <= DECIMAL128_MAX_PRECISION).then_some(ArrowType::Decimal128(precision, scale as i8))
}

fn instant() -> ArrowType {
    ArrowType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}
