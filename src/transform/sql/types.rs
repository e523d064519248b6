//! The types of expressions, and which of them mix.

use std::fmt;

use chrono_tz::Tz;

use crate::model::{ColumnType, DataType, Spelling};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// The literal `NULL`.
    Null,
    /// Text that takes the type its place asks for: a string literal, or a value of a message that
    /// was read without a schema.
    Untyped,
    Bool,
    Int,
    BigInt,
    Decimal,
    Float,
    Double,
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    /// A moment, and the zone in which its day and hour are told.
    TimestampTz(Tz),
    /// The server's text for an array.
    Array,
}

impl Type {
    pub fn of(column: &ColumnType, zone: Tz) -> Self {
        match column.data_type() {
            DataType::Array(_) => Self::Array,
            DataType::Boolean => Self::Bool,
            DataType::Int => Self::Int,
            DataType::BigInt => Self::BigInt,
            DataType::Float => Self::Float,
            DataType::Double => Self::Double,
            DataType::Decimal { .. } => Self::Decimal,
            DataType::Bytes => Self::Bytes,
            DataType::Date => Self::Date,
            DataType::Time => Self::Time,
            DataType::Timestamp => Self::Timestamp,
            DataType::TimestampTz => Self::TimestampTz(zone),
            DataType::String if column.spelling == Spelling::RawJson => Self::Untyped,
            DataType::String => Self::Text,
        }
    }

    /// The type of a column that holds such values.
    pub fn column_type(self) -> ColumnType {
        let name = match self {
            Self::Null | Self::Untyped | Self::Text | Self::Array => "text",
            Self::Bool => "bool",
            Self::Int => "int4",
            Self::BigInt => "int8",
            Self::Decimal => "numeric",
            Self::Float => "float4",
            Self::Double => "float8",
            Self::Bytes => "bytea",
            Self::Date => "date",
            Self::Time => "time",
            Self::Timestamp => "timestamp",
            Self::TimestampTz(_) => "timestamptz",
        };
        ColumnType::new(name, -1)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int | Self::BigInt)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || matches!(self, Self::Decimal | Self::Float | Self::Double)
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz(_))
    }

    pub fn has_time(self) -> bool {
        matches!(self, Self::Time | Self::Timestamp | Self::TimestampTz(_))
    }

    /// The narrowest type that takes values of both.
    pub fn common(self, other: Self) -> Option<Self> {
        let [narrow, wide] = if other.rank() > self.rank() { [self, other] } else { [other, self] };
        let mixes = narrow == wide
            || matches!(narrow, Self::Null | Self::Untyped)
            || narrow.is_number() && wide.is_number()
            || narrow.has_date() && wide.has_date();
        mixes.then_some(wide)
    }

    fn rank(self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Untyped => 1,
            Self::Bool | Self::Text | Self::Bytes | Self::Time | Self::Array | Self::Int | Self::Date => 2,
            Self::BigInt | Self::Timestamp => 3,
            Self::Decimal | Self::TimestampTz(_) => 4,
            Self::Float => 5,
            Self::Double => 6,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "NULL",
            Self::Untyped | Self::Text => "STRING",
            Self::Bool => "BOOLEAN",
            Self::Int => "INT",
            Self::BigInt => "BIGINT",
            Self::Decimal => "DECIMAL",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Bytes => "BYTES",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::Timestamp => "TIMESTAMP",
            Self::TimestampTz(_) => "TIMESTAMP_TZ",
            Self::Array => "ARRAY",
        })
    }
}
