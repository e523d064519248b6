//! Reads the server's text into the buffers of one Arrow array.

use std::sync::{Arc, Once};

use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringArray,
};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, FieldRef};

use crate::format::{write_plain, write_text};
use crate::model::literal::{self, ArrayReader, Bounded, Decimal, Token};
use crate::model::{ColumnType, Time, Timestamp};

pub struct ColumnBuilder {
    nulls: NullBufferBuilder,
    values: Values,
    is_element: bool,
}

enum Values {
    Boolean(BooleanBufferBuilder),
    Int16(Vec<i16>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Float32(Vec<f32>),
    Float64(Vec<f64>),
    Decimal { values: Vec<i128>, whole_digits: usize, scale: usize },
    Date(Vec<i32>),
    Time(Vec<i64>),
    Timestamp(Vec<i64>),
    TimestampTz(Vec<i64>),
    Binary(Ends, Vec<u8>),
    Text(Ends, Vec<u8>),
    List(Ends, FieldRef, Box<ColumnBuilder>),
}

/// Where each value ends, after a first 0.
struct Ends(Vec<usize>);

impl ColumnBuilder {
    pub fn new(ty: &DataType) -> Self {
        let ends = || Ends(vec![0]);
        let values = match ty {
            DataType::Boolean => Values::Boolean(BooleanBufferBuilder::new(0)),
            DataType::Int16 => Values::Int16(Vec::new()),
            DataType::Int32 => Values::Int32(Vec::new()),
            DataType::Int64 => Values::Int64(Vec::new()),
            DataType::Float32 => Values::Float32(Vec::new()),
            DataType::Float64 => Values::Float64(Vec::new()),
            &DataType::Decimal128(precision, scale) => {
                let scale = scale as usize;
                Values::Decimal { values: Vec::new(), whole_digits: usize::from(precision) - scale, scale }
            }
            DataType::Date32 => Values::Date(Vec::new()),
            DataType::Time64(_) => Values::Time(Vec::new()),
            DataType::Timestamp(_, None) => Values::Timestamp(Vec::new()),
            DataType::Timestamp(_, Some(_)) => Values::TimestampTz(Vec::new()),
            DataType::Binary => Values::Binary(ends(), Vec::new()),
            DataType::List(element) => {
                let elements = Self { is_element: true, ..Self::new(element.data_type()) };
                Values::List(ends(), Arc::clone(element), Box::new(elements))
            }
            _ => Values::Text(ends(), Vec::new()),
        };
        Self { nulls: NullBufferBuilder::new(0), values, is_element: false }
    }

    /// `None` if the value does not fit, and the builder is then of no more use.
    #[inline]
    pub fn push(&mut self, ty: &ColumnType, text: &[u8]) -> Option<()> {
        self.nulls.append_non_null();
        match &mut self.values {
            Values::Boolean(values) => values.append(literal::boolean(text)?),
            Values::Int16(values) => values.push(literal::integer(text)?),
            Values::Int32(values) => values.push(literal::integer(text)?),
            Values::Int64(values) => values.push(literal::integer(text)?),
            Values::Float32(values) => values.push(literal::float(text)?),
            Values::Float64(values) => values.push(literal::float(text)?),
            Values::Decimal { values, whole_digits, scale } => {
                values.push(decimal(text, *whole_digits, *scale)?)
            }
            Values::Date(values) => {
                values.push(bounded(literal::date(text)?, i32::MAX, |date| date.unix_days().try_into().ok())?)
            }
            Values::Time(values) => values
                .push(literal::time(text).filter(|time| time.hour() < 24 && is_in_micros(*time))?.micros()),
            Values::Timestamp(values) => values.push(bounded(literal::timestamp(text)?, i64::MAX, micros)?),
            Values::TimestampTz(values) => {
                values.push(bounded(literal::timestamp_tz(text)?, i64::MAX, micros)?)
            }
            Values::Binary(ends, bytes) => {
                literal::append_hex(literal::hex_digits(text), bytes)?;
                ends.0.push(bytes.len());
            }
            Values::Text(ends, bytes) => {
                if self.is_element {
                    write_plain(ty.spelling, text, bytes)?
                } else {
                    write_text(ty, text, bytes)?
                }
                ends.0.push(bytes.len());
            }
            Values::List(ends, _, elements) => {
                elements.push_elements(ty, text)?;
                ends.0.push(elements.nulls.len());
            }
        }
        Some(())
    }

    /// A list has one dimension.
    fn push_elements(&mut self, ty: &ColumnType, text: &[u8]) -> Option<()> {
        static WARNING: Once = Once::new();
        if text.starts_with(b"[") {
            WARNING.call_once(|| {
                tracing::warn!(
                    "an array's subscripts do not start at 1. A list has no bounds, so it gets only the elements"
                );
            });
        }
        let mut reader = ArrayReader::new(text, ty.array_delimiter?);
        reader.token()?;
        loop {
            match reader.token()? {
                Token::Element(text) => self.push(ty, text)?,
                Token::Null => self.push_null(),
                Token::Open => return None,
                Token::Close => {}
                Token::End => return Some(()),
            }
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Boolean(values) => values.append(false),
            Values::Int16(values) => values.push(0),
            Values::Int32(values) | Values::Date(values) => values.push(0),
            Values::Int64(values) | Values::Time(values) => values.push(0),
            Values::Timestamp(values) | Values::TimestampTz(values) => values.push(0),
            Values::Float32(values) => values.push(0.0),
            Values::Float64(values) => values.push(0.0),
            Values::Decimal { values, .. } => values.push(0),
            Values::Binary(ends, bytes) | Values::Text(ends, bytes) => ends.0.push(bytes.len()),
            Values::List(ends, _, elements) => ends.0.push(elements.nulls.len()),
        }
    }

    /// `ty` is the type that the builder was made for.
    pub fn finish(mut self, ty: &DataType) -> Result<ArrayRef, ArrowError> {
        let nulls = self.nulls.finish();
        Ok(match self.values {
            Values::Boolean(mut values) => Arc::new(BooleanArray::new(values.finish(), nulls)),
            Values::Int16(values) => primitive::<Int16Type>(values, nulls, ty),
            Values::Int32(values) => primitive::<Int32Type>(values, nulls, ty),
            Values::Int64(values) => primitive::<Int64Type>(values, nulls, ty),
            Values::Float32(values) => primitive::<Float32Type>(values, nulls, ty),
            Values::Float64(values) => primitive::<Float64Type>(values, nulls, ty),
            Values::Decimal { values, .. } => primitive::<Decimal128Type>(values, nulls, ty),
            Values::Date(values) => primitive::<Date32Type>(values, nulls, ty),
            Values::Time(values) => primitive::<Time64MicrosecondType>(values, nulls, ty),
            Values::Timestamp(values) | Values::TimestampTz(values) => {
                primitive::<TimestampMicrosecondType>(values, nulls, ty)
            }
            Values::Binary(ends, bytes) => {
                Arc::new(BinaryArray::try_new(ends.finish()?, fitted(bytes).into(), nulls)?)
            }
            Values::Text(ends, bytes) => {
                Arc::new(StringArray::try_new(ends.finish()?, fitted(bytes).into(), nulls)?)
            }
            Values::List(ends, element, elements) => {
                let elements = elements.finish(element.data_type())?;
                Arc::new(ListArray::try_new(element, ends.finish()?, elements, nulls)?)
            }
        })
    }
}

impl Ends {
    fn finish(self) -> Result<OffsetBuffer<i32>, ArrowError> {
        let last = self.0.last().copied().unwrap_or(0);
        i32::try_from(last).map_err(|_| ArrowError::OffsetOverflowError(last))?;
        Ok(OffsetBuffer::new(self.0.iter().map(|&end| end as i32).collect()))
    }
}

fn primitive<T: ArrowPrimitiveType>(
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
    ty: &DataType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(fitted(values).into(), nulls).with_data_type(ty.clone()))
}

/// The caller may keep an array for long.
fn fitted<T>(mut values: Vec<T>) -> Vec<T> {
    values.shrink_to_fit();
    values
}

/// The number in units of its last place. Nothing is rounded.
#[inline]
fn decimal(text: &[u8], whole_digits: usize, scale: usize) -> Option<i128> {
    let number = Decimal::parse(text).filter(|number| number.exponent.is_empty())?;
    let whole = number.whole.strip_prefix(b"0").unwrap_or(number.whole);
    let (fraction, surplus) = number.fraction.split_at(number.fraction.len().min(scale));
    if whole.len() > whole_digits || surplus.iter().any(|&digit| digit != b'0') {
        return None;
    }
    let units = whole.iter().chain(fraction).fold(0, |value, digit| value * 10 + i128::from(digit - b'0'));
    let units = units * 10_i128.pow((scale - fraction.len()) as u32);
    Some(if number.negative { -units } else { units })
}

/// The infinities are the greatest number and its negative, as in DuckDB.
#[inline]
fn bounded<T, N>(value: Bounded<T>, infinity: N, finite: impl FnOnce(T) -> Option<N>) -> Option<N>
where
    N: std::ops::Neg<Output = N> + PartialOrd,
{
    match value {
        Bounded::Finite(value) => finite(value).filter(|number| *number < infinity),
        Bounded::Infinity => Some(infinity),
        Bounded::NegativeInfinity => Some(-infinity),
    }
}

#[inline]
fn micros(timestamp: Timestamp) -> Option<i64> {
    timestamp.unix_micros().try_into().ok().filter(|_| is_in_micros(timestamp.time()))
}

/// A time that was read from a message may have nanoseconds.
#[inline]
fn is_in_micros(time: Time) -> bool {
    time.nanosecond().is_multiple_of(1000)
}
