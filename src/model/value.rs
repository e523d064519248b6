use std::borrow::Cow;
use std::fmt;

use super::literal::{self, ArrayReader, Bounded, Decimal, NonFinite, Token};
use super::{ColumnType, DataType, Date, Datum, Error, Result, Row, Spelling, Time, Timestamp};

/// One value of a [`Row`]. It is the same from a snapshot and from the stream, on either server.
///
/// Displays as plain text for people to read; to store values, match on them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL NULL.
    Null,
    /// The server did not send the value, so keep the one you have: an unchanged TOAST value, or a
    /// column outside a key-only old image. Never a NULL.
    Absent,
    /// A `bool`.
    Bool(bool),
    /// An integer of up to 64 bits.
    Int(i64),
    /// A `float4`.
    Float(f32),
    /// A `float8`.
    Double(f64),
    /// A `numeric` with its exact digits and scale, such as `0.50`; or `NaN`, `Infinity` or `-Infinity`.
    Decimal(Cow<'a, str>),
    /// A `bytea`, `blob` or `raw`.
    Bytes(Vec<u8>),
    /// A `date`.
    Date(Date),
    /// A `time`.
    Time(Time),
    /// A `timestamp`.
    Timestamp(Timestamp),
    /// A `timestamptz`, in UTC.
    TimestampTz(Timestamp),
    /// The date or timestamp `infinity`.
    Infinity,
    /// The date or timestamp `-infinity`.
    NegativeInfinity,
    /// An array. One of several dimensions holds arrays.
    Array(Vec<Value<'a>>),
    /// The server's text for a value of any other type. Also for what only openGauss's mode B can hold: the
    /// date `0000-00-00`, and a `time` that is negative or longer than a day.
    Text(Cow<'a, str>),
    /// A value of a message that was read without a schema, as its JSON text.
    Json(Cow<'a, str>),
}

impl<'a> Row<'a> {
    /// The value of the column at this index of [`Table::columns`](super::Table::columns). Fails if
    /// there is no such column, or if the server's text does not fit the column's type.
    pub fn get(&self, index: usize) -> Result<Value<'a>> {
        let Some(column) = self.table().columns().get(index) else {
            return Err(Error::fatal(format!(
                "table {} has no column at index {index}",
                self.table().name()
            )));
        };
        let value = match (self.datum(index), column.ty.array_delimiter) {
            (Datum::Null, _) => Some(Value::Null),
            (Datum::Absent, _) => Some(Value::Absent),
            (Datum::Text(text), None) => scalar(&column.ty, text),
            (Datum::Text(text), Some(delimiter)) => array(&column.ty, ArrayReader::new(text, delimiter)),
        };
        value.ok_or_else(|| literal::misfit(*self, index))
    }

    /// The value of the column with exactly this name. Fails as [`Row::get`] does.
    pub fn get_by_name(&self, name: &str) -> Result<Value<'a>> {
        match self.table().column_index(name) {
            Some(index) => self.get(index),
            None => Err(Error::fatal(format!("table {} has no column named {name}", self.table().name()))),
        }
    }

    /// Every value, in the order of [`Table::columns`](super::Table::columns).
    pub fn values(&self) -> impl ExactSizeIterator<Item = Result<Value<'a>>> + use<'a> {
        let row = *self;
        (0..row.table().columns().len()).map(move |index| row.get(index))
    }
}

fn scalar<'a>(ty: &ColumnType, text: &'a [u8]) -> Option<Value<'a>> {
    let string = || str::from_utf8(text).ok();
    Some(match ty.spelling {
        Spelling::Bool => Value::Bool(literal::boolean(text)?),
        Spelling::Integer if !literal::is_integer(text) => return None,
        Spelling::Integer if matches!(ty.scalar_type(), DataType::Decimal { .. }) => {
            Value::Decimal(string()?.into())
        }
        Spelling::Integer => Value::Int(string()?.parse().ok()?),
        Spelling::Numeric => Value::Decimal(match Decimal::parse(text) {
            Some(number) if number.whole.is_empty() => string()?.replacen('.', "0.", 1).into(),
            Some(_) => string()?.into(),
            None => NonFinite::parse(text)?.name().into(),
        }),
        Spelling::Float4 => Value::Float(literal::float(text)?),
        Spelling::Float8 => Value::Double(literal::float(text)?),
        Spelling::Binary => {
            let mut bytes = Vec::new();
            literal::append_hex(literal::hex_digits(text), &mut bytes)?;
            Value::Bytes(bytes)
        }
        Spelling::Date | Spelling::Timestamp | Spelling::TimestampTz
            if text.starts_with(literal::ZERO_DATE) =>
        {
            literal::zero_date_of(ty.spelling, text).and(Some(Value::Text(string()?.into())))?
        }
        Spelling::Date => bounded(literal::date(text)?, Value::Date),
        Spelling::Time => match literal::time(text) {
            Some(time) => Value::Time(time),
            None => literal::elapsed(text).and(Some(Value::Text(string()?.into())))?,
        },
        Spelling::Timestamp => bounded(literal::timestamp(text)?, Value::Timestamp),
        Spelling::TimestampTz => bounded(literal::timestamp_tz(text)?, Value::TimestampTz),
        Spelling::Text => Value::Text(string()?.into()),
        Spelling::RawJson => Value::Json(string()?.into()),
    })
}

fn bounded<'a, T>(value: Bounded<T>, finite: fn(T) -> Value<'a>) -> Value<'a> {
    match value {
        Bounded::Finite(value) => finite(value),
        Bounded::Infinity => Value::Infinity,
        Bounded::NegativeInfinity => Value::NegativeInfinity,
    }
}

fn array(ty: &ColumnType, mut reader: ArrayReader<'_>) -> Option<Value<'static>> {
    let (mut outer, mut items) = (Vec::new(), Vec::new());
    loop {
        match reader.token()? {
            Token::Open => outer.push(std::mem::take(&mut items)),
            Token::Element(text) => items.push(scalar(ty, text)?.into_owned()),
            Token::Null => items.push(Value::Null),
            Token::Close => {
                let inner = std::mem::replace(&mut items, outer.pop()?);
                items.push(Value::Array(inner));
            }
            Token::End => return items.pop(),
        }
    }
}

impl Value<'_> {
    /// The same value, free to outlive its batch.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Absent => Value::Absent,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Double(value) => Value::Double(value),
            Self::Decimal(digits) => Value::Decimal(digits.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Date(value) => Value::Date(value),
            Self::Time(value) => Value::Time(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::TimestampTz(value) => Value::TimestampTz(value),
            Self::Infinity => Value::Infinity,
            Self::NegativeInfinity => Value::NegativeInfinity,
            Self::Array(items) => Value::Array(items.into_iter().map(Self::into_owned).collect()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(text) => Value::Json(text.into_owned().into()),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.pad("NULL"),
            Self::Absent => f.pad("(absent)"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => fmt::Debug::fmt(value, f),
            Self::Double(value) => fmt::Debug::fmt(value, f),
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => f.pad(text),
            Self::Bytes(bytes) => write!(f, "\\x{}", hex::encode(bytes)),
            Self::Date(value) => value.fmt(f),
            Self::Time(value) => value.fmt(f),
            Self::Timestamp(value) => value.fmt(f),
            Self::TimestampTz(value) => write!(f, "{value}Z"),
            Self::Infinity => f.pad("infinity"),
            Self::NegativeInfinity => f.pad("-infinity"),
            Self::Array(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample::{insert, table};

    fn read(ty: &str, datum: Datum<'_>) -> Result<Value<'static>> {
        let batch = insert(&table("t", &[("v", ty)]), &[datum]);
        batch.changes().next().unwrap().after().unwrap().get_by_name("v").map(Value::into_owned)
    }

    fn value(ty: &str, text: &str) -> Value<'static> {
        read(ty, Datum::Text(text.as_bytes())).unwrap()
    }

    #[test]
    fn numbers_keep_every_digit() {
        assert_eq!(value("int8", "-9223372036854775808"), Value::Int(i64::MIN));
        assert_eq!(value("int16", "9223372036854775808"), Value::Decimal("9223372036854775808".into()));
        assert_eq!(value("numeric", "-.50"), Value::Decimal("-0.50".into()));
        assert_eq!(value("numeric", "NaN"), Value::Decimal("NaN".into()));
        assert_eq!(value("float4", ".100000001"), Value::Float(0.1));
        assert_eq!(value("float8", "-Infinity"), Value::Double(f64::NEG_INFINITY));
    }

    #[test]
    fn a_zoned_timestamp_is_in_utc() {
        let Value::TimestampTz(moment) = value("timestamptz", "1970-01-01 08:00:01.5+08") else { panic!() };
        assert_eq!(moment.unix_micros(), 1_500_000);
        assert_eq!((moment.date().year(), moment.time().hour(), moment.time().second()), (1970, 0, 1));
        assert_eq!(value("date", "-infinity"), Value::NegativeInfinity);
    }

    #[test]
    fn what_only_mode_b_can_hold_is_text_or_a_decimal() {
        assert_eq!(value("date", "0000-00-00"), Value::Text("0000-00-00".into()));
        assert_eq!(value("time", "-838:59:59"), Value::Text("-838:59:59".into()));
        assert_eq!(
            value("bigint unsigned", "18446744073709551615"),
            Value::Decimal(u64::MAX.to_string().into())
        );
    }

    #[test]
    fn arrays_nest_as_stored() {
        let inner = |first| Value::Array(vec![first, Value::Null]);
        let expected = Value::Array(vec![inner(Value::Bytes(vec![0, 255])), inner(Value::Bytes(vec![]))]);
        assert_eq!(value("bytea[]", r#"{{"\\x00ff",NULL},{"\\x",NULL}}"#), expected);
        assert_eq!(expected.to_string(), r"[[\x00ff, NULL], [\x, NULL]]");
    }

    #[test]
    fn absent_is_not_null() {
        assert_eq!(read("text", Datum::Absent).unwrap(), Value::Absent);
        assert_eq!(read("text", Datum::Null).unwrap(), Value::Null);
    }

    #[test]
    fn mistakes_are_errors_that_name_the_table() {
        let batch = insert(&table("t", &[("v", "int4")]), &[Datum::Text(b"x")]);
        let row = batch.changes().next().unwrap().after().unwrap();
        for result in [row.get(1), row.get_by_name("w"), row.values().next().unwrap()] {
            assert!(result.unwrap_err().to_string().contains("table d.s.t"));
        }
    }
}
