use serde::{Deserialize, Serialize};

/// A column's type in SeaTunnel's terms. Values are never rounded to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataType {
    /// `bool`.
    Boolean,
    /// `int1`, `int2` and `int4`.
    Int,
    /// `int8`.
    BigInt,
    /// `float4`.
    Float,
    /// `float8`.
    Double,
    /// `numeric`. Without declared bounds it is reported as precision 38 and scale 18.
    Decimal {
        /// The number of significant digits.
        precision: u32,
        /// The number of digits after the point.
        scale: i32,
    },
    /// `bytea`, `blob` and `raw`.
    Bytes,
    /// `date`.
    Date,
    /// `time`.
    Time,
    /// `timestamp` and `smalldatetime`.
    Timestamp,
    /// `timestamptz`.
    TimestampTz,
    /// An array, of any number of dimensions.
    Array(Box<DataType>),
    /// Every other type, as the server's text.
    String,
}

/// How the text of a value is to be read, under the display settings that every connection pins:
/// ISO dates, UTC, hex `bytea`, and floats with all their digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Spelling {
    /// `t` or `f`.
    Bool,
    /// Decimal digits.
    Integer,
    /// Decimal digits with a point, perhaps without a leading zero; `NaN` or an infinity.
    Numeric,
    /// As `Numeric`, perhaps with an exponent and more digits than the value needs.
    Float4,
    /// As `Float4`.
    Float8,
    /// `\x` and hex digits (`bytea`), or bare hex digits (`blob`, `raw`).
    Binary,
    /// `2024-03-09`, perhaps followed by ` BC`; an infinity; or `0000-00-00`.
    Date,
    /// `08:05:00.25`; from dolphin also `-838:59:59`.
    Time,
    /// `2024-03-09 08:05:00.25`, with any date; or an infinity.
    Timestamp,
    /// As `Timestamp`, with an offset such as `+00` or `+08:05:43` after the time.
    TimestampTz,
    /// Any text.
    Text,
    /// One JSON value from a message that was read without a schema, passed on as written.
    RawJson,
}

/// What a column holds. A domain is described by its base type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ColumnType {
    /// The `pg_type` name of the type, or of the element type of an array; `enum` for any enum, and
    /// `set` for any set. The integers of openGauss's dolphin extension have MySQL's names.
    pub name: String,
    /// The `atttypmod`, or -1.
    pub modifier: i32,
    /// How a value, or an element of an array, is spelled.
    pub spelling: Spelling,
    /// The byte between elements, if the column is an array.
    pub array_delimiter: Option<u8>,
    /// The zone of a [`Spelling::RawJson`] time that names none, if that is not UTC.
    pub zone: Option<chrono_tz::Tz>,
}

/// The length word that `atttypmod` includes for `numeric` and the character types.
const VARLENA_HEADER: i32 = 4;

impl ColumnType {
    /// The built-in type with this `pg_type` name.
    pub fn new(name: &str, modifier: i32) -> Self {
        let spelling = match name {
            "bool" => Spelling::Bool,
            "int1" | "int2" | "int4" | "int8" | "int16" | "oid" => Spelling::Integer,
            "tinyint" | "tinyint unsigned" | "smallint unsigned" | "int unsigned" | "bigint unsigned"
            | "year" => Spelling::Integer,
            "binary" | "varbinary" | "tinyblob" | "mediumblob" | "longblob" => Spelling::Binary,
            "numeric" => Spelling::Numeric,
            "float4" => Spelling::Float4,
            "float8" => Spelling::Float8,
            "bytea" | "blob" | "raw" => Spelling::Binary,
            "date" => Spelling::Date,
            "time" => Spelling::Time,
            "timestamp" | "smalldatetime" => Spelling::Timestamp,
            "timestamptz" => Spelling::TimestampTz,
            _ => Spelling::Text,
        };
        Self { name: name.to_owned(), modifier, spelling, array_delimiter: None, zone: None }
    }

    /// `numeric(precision, scale)`.
    pub fn numeric(precision: u32, scale: i32) -> Self {
        Self::new("numeric", (((precision & 0x3ff) << 16) as i32 | scale & 0x7ff) + VARLENA_HEADER)
    }

    /// A character type with a length.
    pub fn string(name: &str, length: u32) -> Self {
        Self::new(name, VARLENA_HEADER.saturating_add_unsigned(length))
    }

    /// An array of this type.
    pub fn into_array(self, delimiter: u8) -> Self {
        Self { array_delimiter: Some(delimiter), ..self }
    }

    /// The declared precision and scale of a `numeric`.
    pub fn precision_and_scale(&self) -> Option<(u32, i32)> {
        let packed = self.length().filter(|_| self.spelling == Spelling::Numeric)?;
        // The scale is an 11-bit signed number.
        Some((packed >> 16, ((packed & 0x7ff) ^ 0x400) as i32 - 0x400))
    }

    /// The declared length of a character type.
    pub fn length(&self) -> Option<u32> {
        u32::try_from(self.modifier.checked_sub(VARLENA_HEADER)?).ok()
    }

    /// The type as the library reports it.
    pub fn data_type(&self) -> DataType {
        match self.array_delimiter {
            Some(_) => DataType::Array(Box::new(self.scalar_type())),
            None => self.scalar_type(),
        }
    }

    /// The same for a value that is no array, or for one element.
    pub fn scalar_type(&self) -> DataType {
        match self.spelling {
            Spelling::Bool => DataType::Boolean,
            Spelling::Integer => match self.name.as_str() {
                "int1" | "int2" | "int4" => DataType::Int,
                "tinyint" | "tinyint unsigned" | "smallint unsigned" | "year" => DataType::Int,
                "bigint unsigned" => DataType::Decimal { precision: 20, scale: 0 },
                "int16" => DataType::Decimal { precision: 39, scale: 0 },
                _ => DataType::BigInt,
            },
            Spelling::Numeric => {
                let (precision, scale) = self.precision_and_scale().unwrap_or((38, 18));
                DataType::Decimal { precision, scale }
            }
            Spelling::Float4 => DataType::Float,
            Spelling::Float8 => DataType::Double,
            Spelling::Binary => DataType::Bytes,
            Spelling::Date => DataType::Date,
            Spelling::Time => DataType::Time,
            Spelling::Timestamp => DataType::Timestamp,
            Spelling::TimestampTz => DataType::TimestampTz,
            Spelling::Text | Spelling::RawJson => DataType::String,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numeric_reports_its_bounds_or_the_manuals_default() {
        let reported = |modifier| ColumnType::new("numeric", modifier).data_type();
        assert_eq!(reported((12 << 16 | 2) + 4), DataType::Decimal { precision: 12, scale: 2 });
        assert_eq!(reported((5 << 16 | 0x7fe) + 4), DataType::Decimal { precision: 5, scale: -2 });
        assert_eq!(reported(-1), DataType::Decimal { precision: 38, scale: 18 });
    }
}
