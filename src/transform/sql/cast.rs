//! Conversions between types.

use std::fmt;
use std::ops::RangeInclusive;

use bigdecimal::RoundingMode;
use chrono_tz::Tz;

use super::decimal::{self, NOT_A_NUMBER, OUT_OF_RANGE};
use super::memory::Memory;
use super::moment;
use super::scalar::{Outcome, Reason, Scalar};
use super::types::Type;
use crate::format::{ClockReading, write_temporal};
use crate::model::literal::{self, Bounded};
use crate::model::{ColumnType, Date, Spelling, Time};

const NOT_A_TIME: Reason = "the value is not a date or a time";
const NOT_A_BOOLEAN: Reason = "the value is not true, false, 1 or 0";

/// What `CAST` converts to.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Plain(Type),
    TinyInt,
    SmallInt,
    Decimal { precision: u32, scale: u32 },
}

impl Target {
    /// A timestamp with a zone is in `zone`.
    pub fn ty(self, zone: Tz) -> Type {
        match self {
            Self::Plain(Type::TimestampTz(_)) => Type::TimestampTz(zone),
            Self::Plain(ty) => ty,
            Self::TinyInt | Self::SmallInt => Type::Int,
            Self::Decimal { .. } => Type::Decimal,
        }
    }

    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Plain(ty) => ty.column_type(),
            Self::TinyInt | Self::SmallInt => ColumnType::new("int2", -1),
            Self::Decimal { precision, scale } => ColumnType::numeric(precision, scale as i32),
        }
    }

    /// Applies the target's bounds to a value of its type.
    pub fn fit<'a>(self, value: Scalar<'a>, memory: &'a Memory) -> Outcome<'a> {
        match (self, value) {
            (Self::TinyInt, Scalar::Int(value)) => within(value, i8::MIN.into()..=i8::MAX.into()),
            (Self::SmallInt, Scalar::Int(value)) => within(value, i16::MIN.into()..=i16::MAX.into()),
            (Self::Decimal { precision, scale }, Scalar::Decimal(number)) if number != "NaN" => {
                let number = decimal::round(number, scale.into(), RoundingMode::HalfUp, memory)?;
                let fits = decimal::sign(number).is_finite()
                    && decimal::leading(number).is_none_or(|(power, _)| power < (precision - scale).into());
                fits.then_some(Scalar::Decimal(number)).ok_or(OUT_OF_RANGE)
            }
            _ => Ok(value),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(ty) => ty.fmt(f),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
        }
    }
}

/// Whether every value of `from` is already a value of `to`.
pub fn is_free(from: Type, to: Type) -> bool {
    use Type::*;
    from == to
        || matches!(
            (from, to),
            (Null, _) | (Untyped, Text) | (Int, BigInt) | (Float, Double) | (TimestampTz(_), TimestampTz(_))
        )
}

pub fn exists(from: Type, to: Type) -> bool {
    use Type::*;
    match (from, to) {
        (Null, _) | (_, Text) | (Array, Array) => true,
        (Array, _) | (_, Array) => false,
        (Untyped | Text, _) | (_, Bytes) | (Bool, Int | BigInt) => true,
        (Int | BigInt, Bool | Date | Time | Timestamp | TimestampTz(_)) => true,
        (_, Time) => from.has_time(),
        _ => from.common(to).is_some(),
    }
}

/// Converts a value, if such a cast [`exists`]. A time that names no zone is in `zone`.
pub fn convert<'a>(value: Scalar<'a>, from: Type, to: Type, zone: Tz, memory: &'a Memory) -> Outcome<'a> {
    let spelled = || {
        memory.text(|out| {
            value.write(from, out);
            Ok(())
        })
    };
    match (value, to) {
        _ if is_free(from, to) => Ok(value),
        (Scalar::Text(text) | Scalar::Decimal(text), Type::Text) => Ok(text.into()),
        (Scalar::Bool(truth), Type::Text) => Ok(if truth { "true" } else { "false" }.into()),
        (Scalar::Bytes(bytes), Type::Text) => {
            str::from_utf8(bytes).map(Scalar::Text).map_err(|_| "the bytes are not UTF-8")
        }
        (_, Type::Text) => spelled().map(Scalar::Text),
        (Scalar::Text(text), Type::Bytes) => Ok(Scalar::Bytes(text.as_bytes())),
        (_, Type::Bytes) => {
            convert(convert(value, from, Type::Text, zone, memory)?, Type::Text, to, zone, memory)
        }
        (Scalar::Text(text), _) => parse(text.trim_ascii(), to, zone, memory),

        (Scalar::Bool(truth), _) => Ok(Scalar::Int(truth.into())),
        (Scalar::Int(value @ (0 | 1)), Type::Bool) => Ok((value == 1).into()),
        (_, Type::Bool) => Err(NOT_A_BOOLEAN),

        (_, Type::Decimal) => decimal::parse(spelled()?.trim_end_matches(".0"), memory).map(Scalar::Decimal),
        (Scalar::Int(value), Type::Int | Type::BigInt) => integer(value, to),
        (Scalar::Int(value), Type::Float) => Ok(Scalar::Float((value as f32).into())),
        (Scalar::Int(value), Type::Double) => Ok(Scalar::Float(value as f64)),
        (Scalar::Int(value), _) => from_integer(value, to, zone),
        (Scalar::Decimal(number), Type::Int | Type::BigInt) => {
            let whole = decimal::round(number, 0, RoundingMode::HalfUp, memory)?;
            integer(whole.parse().map_err(|_| OUT_OF_RANGE)?, to)
        }
        (Scalar::Decimal(number), _) => Scalar::read(number.as_bytes(), to, memory).ok_or(OUT_OF_RANGE),
        (Scalar::Float(value), Type::Float) if (value as f32).is_finite() == value.is_finite() => {
            Ok(Scalar::Float((value as f32).into()))
        }
        (Scalar::Float(value), Type::Int | Type::BigInt)
            if (i64::MIN as f64..i64::MAX as f64).contains(&value) =>
        {
            integer(value.round_ties_even() as i64, to)
        }
        (Scalar::Float(_), _) => Err(OUT_OF_RANGE),

        (Scalar::Moment(Bounded::Finite(value)), _) => {
            moment::from_wall(moment::wall(value, from)?, to).map(Scalar::from)
        }
        (Scalar::Moment(_), Type::Time) => Ok(Scalar::Null),
        (Scalar::Moment(_) | Scalar::Bytes(_) | Scalar::Null, _) => Ok(value),
    }
}

/// Fails if the value is too large for `INT`, when that is its type.
pub fn integer(value: i64, ty: Type) -> Outcome<'static> {
    if ty == Type::Int { within(value, i32::MIN.into()..=i32::MAX.into()) } else { Ok(Scalar::Int(value)) }
}

fn within(value: i64, range: RangeInclusive<i64>) -> Outcome<'static> {
    range.contains(&value).then_some(Scalar::Int(value)).ok_or(OUT_OF_RANGE)
}

fn parse<'a>(text: &'a str, to: Type, zone: Tz, memory: &'a Memory) -> Outcome<'a> {
    let read = |text| Scalar::read(text, to, memory);
    match to {
        Type::Bool if text.eq_ignore_ascii_case("true") => Ok(true.into()),
        Type::Bool if text.eq_ignore_ascii_case("false") => Ok(false.into()),
        Type::Bool => literal::boolean(text.as_bytes()).map(Scalar::Bool).ok_or(NOT_A_BOOLEAN),
        Type::Int | Type::BigInt => {
            integer(text.parse().map_err(|_| "the text is not an integer in range")?, to)
        }
        _ if to.is_number() => read(text.as_bytes()).ok_or(NOT_A_NUMBER),
        Type::Time => {
            let time =
                memory.bytes(|out| write_temporal(text, Spelling::Time, zone, out).ok_or(NOT_A_TIME))?;
            read(time).ok_or(NOT_A_TIME)
        }
        // What the servers print comes first: only that has the infinities and BC.
        _ => read(text.as_bytes()).map(Ok).unwrap_or_else(|| {
            let reading = ClockReading::parse(text).ok_or(NOT_A_TIME)?;
            let value = match to {
                Type::TimestampTz(zone) => reading.in_utc(zone).ok_or(moment::OUT_OF_RANGE),
                _ => moment::from_wall(reading.in_zone(zone).ok_or(moment::OUT_OF_RANGE)?, to),
            };
            value.map(Scalar::from)
        }),
    }
}

/// As in SeaTunnel: `20240309` is a date, `80500` a time, and a timestamp is milliseconds since 1970.
fn from_integer(value: i64, to: Type, zone: Tz) -> Outcome<'static> {
    let (high, middle, low) = (value / 10_000, (value / 100 % 100) as u8, (value % 100) as u8);
    let nanos = i128::from(value) * 1_000_000;
    let converted = match to {
        Type::Date | Type::Time if !(0..=99_999_999).contains(&value) => None,
        Type::Date => Date::new(high as i32, middle, low).map(moment::midnight),
        Type::Time => {
            high.try_into().ok().and_then(|hour| Time::new(hour, middle, low, 0)).map(moment::time_of_day)
        }
        Type::Timestamp => Some(moment::from_wall(moment::wall_at(nanos, zone)?, to)?),
        _ => Some(moment::from_wall(moment::from_nanos(nanos)?, Type::Timestamp)?),
    };
    converted.map(Scalar::from).ok_or(NOT_A_TIME)
}
