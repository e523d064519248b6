//! The types that an engine may declare, and each value in the form that `gausscdc.Frame` reads.

use std::fmt;

use gauss_cdc::{DataType, Timestamp, Value};

const MICROS_IN_DAY: i64 = 86_400_000_000;
/// Stands for the scale of a decimal that has too many digits for a `long`, and follows as text.
const AS_TEXT: u8 = 0xff;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal,
    String,
    Bytes,
    Date,
    Time,
    Timestamp,
    TimestampLtz,
    Array(Box<Self>),
}

const NAMES: [(&str, Type); 14] = [
    ("BOOLEAN", Type::Boolean),
    ("TINYINT", Type::TinyInt),
    ("SMALLINT", Type::SmallInt),
    ("INT", Type::Int),
    ("BIGINT", Type::BigInt),
    ("FLOAT", Type::Float),
    ("DOUBLE", Type::Double),
    ("DECIMAL", Type::Decimal),
    ("STRING", Type::String),
    ("BYTES", Type::Bytes),
    ("DATE", Type::Date),
    ("TIME", Type::Time),
    ("TIMESTAMP", Type::Timestamp),
    ("TIMESTAMP_LTZ", Type::TimestampLtz),
];

impl Type {
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("ARRAY<").and_then(|rest| rest.strip_suffix('>')) {
            Some(element) => Some(Self::Array(Box::new(Self::parse(element)?))),
            None => NAMES.into_iter().find(|(name, _)| *name == text).map(|(_, ty)| ty),
        }
    }

    /// The type that holds a column's values as they are.
    pub fn of(column: &DataType) -> Self {
        match column {
            DataType::Boolean => Self::Boolean,
            DataType::Int => Self::Int,
            DataType::BigInt => Self::BigInt,
            DataType::Float => Self::Float,
            DataType::Double => Self::Double,
            DataType::Decimal { .. } => Self::Decimal,
            DataType::Bytes => Self::Bytes,
            DataType::Date => Self::Date,
            DataType::Time => Self::Time,
            DataType::Timestamp => Self::Timestamp,
            DataType::TimestampTz => Self::TimestampLtz,
            DataType::Array(element) => Self::Array(Box::new(Self::of(element))),
            _ => Self::String,
        }
    }

    /// Whether a column may be declared so. Single values may still not fit.
    pub fn takes(&self, column: &DataType) -> bool {
        let is_exact = matches!(column, DataType::Int | DataType::BigInt | DataType::Decimal { .. });
        match (self, column) {
            // A column's type does not tell how many dimensions its arrays have.
            (Self::Array(inner), DataType::Array(element)) => inner.takes(element) || inner.takes(column),
            (Self::Array(_), _) | (_, DataType::Array(_)) => false,
            (Self::String, _) => true,
            (Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt | Self::Decimal, _) => is_exact,
            (Self::Double, DataType::Float | DataType::Double) => true,
            (Self::Double, _) => is_exact,
            // In openGauss's mode A, a `date` is a timestamp.
            (Self::Date, DataType::Timestamp) | (Self::Timestamp, DataType::TimestampTz) => true,
            _ => *self == Self::of(column),
        }
    }

    /// Writes whether there is a value, and then that. `None` if it does not fit.
    #[inline]
    pub fn write(&self, value: &Value<'_>, out: &mut Vec<u8>) -> Option<()> {
        out.push((!matches!(value, Value::Null)).into());
        match (self, value) {
            (_, Value::Null) => {}
            (_, Value::Absent) => return None,
            (Self::String, Value::Text(text) | Value::Decimal(text)) => write_bytes(text.as_bytes(), out)?,
            (Self::Array(element), Value::Array(items)) => {
                out.extend(i32::try_from(items.len()).ok()?.to_le_bytes());
                items.iter().try_for_each(|item| element.write(item, out))?;
            }
            (_, Value::Array(_)) => return None,
            (Self::String, other) => write_bytes(other.to_string().as_bytes(), out)?,
            (Self::Boolean, Value::Bool(value)) => out.push((*value).into()),
            (Self::TinyInt, _) => out.extend(i8::try_from(integer(value)?).ok()?.to_le_bytes()),
            (Self::SmallInt, _) => out.extend(i16::try_from(integer(value)?).ok()?.to_le_bytes()),
            (Self::Int, _) => out.extend(i32::try_from(integer(value)?).ok()?.to_le_bytes()),
            (Self::BigInt, _) => out.extend(integer(value)?.to_le_bytes()),
            (Self::Float, Value::Float(value)) => out.extend(value.to_le_bytes()),
            (Self::Double, _) => out.extend(double(value)?.to_le_bytes()),
            (Self::Decimal, Value::Int(value)) => write_unscaled(*value, 0, out),
            (Self::Decimal, Value::Decimal(digits)) => write_decimal(digits, out)?,
            (Self::Bytes, Value::Bytes(bytes)) => write_bytes(bytes, out)?,
            (Self::Date, Value::Date(date)) => {
                out.extend(i32::try_from(date.unix_days()).ok()?.to_le_bytes())
            }
            (Self::Date, Value::Timestamp(moment)) if moment.time().micros() == 0 => {
                out.extend(i32::try_from(moment.date().unix_days()).ok()?.to_le_bytes());
            }
            (Self::Time, Value::Time(time)) if time.micros() < MICROS_IN_DAY => {
                out.extend(time.micros().to_le_bytes())
            }
            (Self::Timestamp, Value::Timestamp(moment))
            | (Self::Timestamp | Self::TimestampLtz, Value::TimestampTz(moment)) => {
                write_timestamp(moment, out)
            }
            _ => return None,
        }
        Some(())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            _ => NAMES.iter().filter(|(_, ty)| ty == self).try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

#[inline]
fn integer(value: &Value<'_>) -> Option<i64> {
    match value {
        Value::Int(value) => Some(*value),
        Value::Decimal(digits) => {
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
        }
        _ => None,
    }
}

fn double(value: &Value<'_>) -> Option<f64> {
    match value {
        Value::Double(value) => Some(*value),
        Value::Float(value) => Some((*value).into()),
        Value::Int(value) => Some(*value as f64),
        Value::Decimal(digits) => digits.parse().ok().filter(|it: &f64| it.is_finite() || !is_finite(digits)),
        _ => None,
    }
}

/// `NaN` and the infinities end in a letter.
fn is_finite(digits: &str) -> bool {
    digits.ends_with(|last: char| last.is_ascii_digit())
}

#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend(i32::try_from(bytes.len()).ok()?.to_le_bytes());
    out.extend_from_slice(bytes);
    Some(())
}

fn write_decimal(digits: &str, out: &mut Vec<u8>) -> Option<()> {
    const DIGITS_IN_LONG: usize = 18;
    if !is_finite(digits) {
        return None;
    }
    let (sign, unsigned) = digits.strip_prefix('-').map_or((1, digits), |rest| (-1, rest));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut all = whole.bytes().chain(fraction.bytes()).map(|digit| char::from(digit).to_digit(10));
    let is_short = whole.len() + fraction.len() <= DIGITS_IN_LONG;
    match is_short.then(|| all.try_fold(0, |sum, digit| Some(sum * 10 + i64::from(digit?)))).flatten() {
        Some(unscaled) => write_unscaled(sign * unscaled, fraction.len() as u8, out),
        None => {
            out.push(AS_TEXT);
            write_bytes(digits.as_bytes(), out)?;
        }
    }
    Some(())
}

fn write_unscaled(unscaled: i64, scale: u8, out: &mut Vec<u8>) {
    out.push(scale);
    out.extend(unscaled.to_le_bytes());
}

/// Milliseconds since the epoch, and the nanoseconds beyond those.
fn write_timestamp(moment: &Timestamp, out: &mut Vec<u8>) {
    let micros = moment.time().micros();
    out.extend((moment.date().unix_days() * (MICROS_IN_DAY / 1000) + micros / 1000).to_le_bytes());
    out.extend(((micros % 1000) as i32 * 1000).to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(ty: &str, value: &Value<'_>) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        Type::parse(ty).unwrap().write(value, &mut out).map(|()| out[1..].to_vec())
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused() {
        let decimal = |digits: &'static str| Value::Decimal(digits.into());
        let misfits = [
            ("SMALLINT", Value::Int(32_768)),
            ("BIGINT", decimal("1.50")),
            ("BIGINT", decimal("9223372036854775808")),
            ("DECIMAL", decimal("NaN")),
            ("DOUBLE", Value::Decimal("9".repeat(400).into())),
            ("TIMESTAMP", Value::Infinity),
            ("DATE", Value::Text("0000-00-00".into())),
            ("ARRAY<INT>", Value::Array(vec![Value::Array(vec![Value::Int(1)])])),
            ("ARRAY<STRING>", Value::Array(vec![Value::Array(Vec::new())])),
            ("ARRAY<ARRAY<INT>>", Value::Array(vec![Value::Int(1)])),
            ("STRING", Value::Absent),
        ];
        for (ty, value) in misfits {
            assert_eq!(written(ty, &value), None, "{value} as {ty}");
        }
        assert_eq!(written("INT", &decimal("-7.00")), Some((-7_i32).to_le_bytes().to_vec()));
    }

    #[test]
    fn a_decimal_keeps_every_digit() {
        let short = written("DECIMAL", &Value::Decimal("-0.050".into())).unwrap();
        assert_eq!((short[0], &short[1..]), (3, &(-50_i64).to_le_bytes()[..]));
        let long = written("DECIMAL", &Value::Decimal("9999999999999999999".into())).unwrap();
        assert_eq!((long[0], &long[5..]), (AS_TEXT, &b"9999999999999999999"[..]));
    }
}
