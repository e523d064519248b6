//! The values that expressions compute with: read from the server's text, and written as it.

use std::cmp::Ordering;

use super::memory::Memory;
use super::types::Type;
use super::{decimal, moment};
use crate::model::Timestamp;
use crate::model::literal::{self, Bounded};

/// Why a value cannot be computed. It is static so that it cannot show a value, which may be masked.
pub type Reason = &'static str;

pub type Outcome<'a> = Result<Scalar<'a>, Reason>;

/// A value. Its [`Type`] is known from the expression that made it.
#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// In the form that [`decimal`] describes.
    Decimal(&'a str),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// A date is at midnight, a time is on 1970-01-01, and a timestamp with a zone is in UTC.
    Moment(Bounded<Timestamp>),
}

impl<'a> Scalar<'a> {
    /// Reads the server's text. `None` if it does not fit the type.
    #[inline]
    pub fn read(text: &'a [u8], ty: Type, memory: &'a Memory) -> Option<Self> {
        let string = || simdutf8::basic::from_utf8(text).ok();
        Some(match ty {
            Type::Null => Self::Null,
            Type::Bool => Self::Bool(literal::boolean(text)?),
            Type::Int | Type::BigInt => Self::Int(string()?.parse().ok()?),
            Type::Decimal => Self::Decimal(decimal::parse(string()?, memory).ok()?),
            Type::Float => Self::Float(literal::float::<f32>(text)?.into()),
            Type::Double => Self::Float(literal::float(text)?),
            Type::Text | Type::Untyped | Type::Array => Self::Text(string()?),
            Type::Bytes => {
                let digits = literal::hex_digits(text);
                let bytes =
                    memory.bytes(|out| literal::append_hex(digits, out).ok_or("it is not hexadecimal"));
                Self::Bytes(bytes.ok()?)
            }
            Type::Date => Self::Moment(match literal::date(text)? {
                Bounded::Finite(date) => Bounded::Finite(moment::midnight(date)),
                Bounded::Infinity => Bounded::Infinity,
                Bounded::NegativeInfinity => Bounded::NegativeInfinity,
            }),
            Type::Time => moment::time_of_day(literal::time(text)?).into(),
            Type::Timestamp => Self::Moment(literal::timestamp(text)?),
            Type::TimestampTz(_) => Self::Moment(literal::timestamp_tz(text)?),
        })
    }

    /// Appends the text that [`Scalar::read`] reads; nothing for NULL.
    pub fn write(self, ty: Type, out: &mut Vec<u8>) {
        let (mut integer, mut float) = (itoa::Buffer::new(), ryu::Buffer::new());
        let text = match self {
            Self::Null => "",
            Self::Bool(true) => "t",
            Self::Bool(false) => "f",
            Self::Int(value) => integer.format(value),
            Self::Decimal(text) | Self::Text(text) => text,
            Self::Float(value) if !value.is_finite() => decimal::non_finite(value),
            Self::Float(value) if ty == Type::Float => float.format_finite(value as f32),
            Self::Float(value) => float.format_finite(value),
            Self::Bytes(bytes) => return literal::write_bytea(bytes, out),
            Self::Moment(Bounded::Finite(value)) => return moment::write(value, ty, out),
            Self::Moment(Bounded::Infinity) => "infinity",
            Self::Moment(Bounded::NegativeInfinity) => "-infinity",
        };
        out.extend_from_slice(text.as_bytes());
    }

    /// The order of two values of one type; `None` if either is NULL. As on the servers, NaN equals
    /// itself and follows every number. Text goes by code point.
    #[inline]
    pub fn compare(self, other: Scalar<'_>) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Int(left), Scalar::Int(right)) => left.cmp(&right),
            (Self::Text(left), Scalar::Text(right)) => left.cmp(right),
            (Self::Bool(left), Scalar::Bool(right)) => left.cmp(&right),
            (Self::Decimal(left), Scalar::Decimal(right)) => decimal::compare(left, right),
            (Self::Float(left), Scalar::Float(right)) => compare_floats(left, right),
            (Self::Bytes(left), Scalar::Bytes(right)) => left.cmp(right),
            (Self::Moment(left), Scalar::Moment(right)) => {
                let key = |moment| match moment {
                    Bounded::NegativeInfinity => (0, None),
                    Bounded::Finite(moment) => (1, Some(moment)),
                    Bounded::Infinity => (2, None),
                };
                key(left).cmp(&key(right))
            }
            _ => return None,
        })
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    /// `None` is SQL's unknown.
    #[inline]
    pub fn truth(self) -> Option<bool> {
        if let Self::Bool(truth) = self { Some(truth) } else { None }
    }
}

pub fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

impl From<bool> for Scalar<'_> {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl<'a> From<&'a str> for Scalar<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(value)
    }
}

impl From<Timestamp> for Scalar<'_> {
    fn from(value: Timestamp) -> Self {
        Self::Moment(Bounded::Finite(value))
    }
}

impl<T: Into<Self>> From<Option<T>> for Scalar<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A value that outlives a row.
#[derive(Clone, Debug)]
pub enum Constant {
    Plain(Scalar<'static>),
    Decimal(Box<str>),
    Text(Box<str>),
    Bytes(Box<[u8]>),
}

impl Constant {
    pub fn new(value: Scalar<'_>) -> Self {
        match value {
            Scalar::Null => Self::Plain(Scalar::Null),
            Scalar::Bool(value) => Self::Plain(Scalar::Bool(value)),
            Scalar::Int(value) => Self::Plain(Scalar::Int(value)),
            Scalar::Float(value) => Self::Plain(Scalar::Float(value)),
            Scalar::Moment(value) => Self::Plain(Scalar::Moment(value)),
            Scalar::Decimal(text) => Self::Decimal(text.into()),
            Scalar::Text(text) => Self::Text(text.into()),
            Scalar::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    #[inline]
    pub fn get(&self) -> Scalar<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Decimal(text) => Scalar::Decimal(text),
            Self::Text(text) => Scalar::Text(text),
            Self::Bytes(bytes) => Scalar::Bytes(bytes),
        }
    }
}
