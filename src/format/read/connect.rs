//! Kafka Connect's values: times as counts, decimals as bytes, and Debezium's placeholder for what was
//! not sent.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;

use super::ReadOptions;
use super::json::{Json, Object};
use super::mysql::{Described, Types};
use super::tables::Shape;
use super::temporal::ClockReading;
use crate::format::Format;
use crate::format::debezium::{INFINITY, NEGATIVE_INFINITY, NON_FINITE_NAMES, placeholders};
use crate::format::warnings::Warnings;
use crate::model::literal::NonFinite;
use crate::model::{Column, Date, Spelling, Time, Timestamp};

/// How a column's values may be written, besides as text.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    Plain,
    /// Bytes that are known to be in Base64, as plain ones are taken to be.
    Base64,
    Hex,
    /// Bytes, with one character for each.
    Latin1,
    /// A number in a string.
    QuotedNumber,
    /// A number that counts from midnight or from 1970, in this unit if it is known.
    Count(Option<Unit>),
    /// A big-endian integer in Base64, with this many digits after the point.
    Unscaled(i32),
}

/// Its value is its length in nanoseconds.
#[derive(Clone, Copy, Debug)]
#[repr(i64)]
pub enum Unit {
    Days = 86_400_000_000_000,
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

/// What the latest message's schema says of each declared column.
#[derive(Default)]
pub struct Encodings {
    /// As JSON. `None` unless the format is Debezium's.
    placeholders: Option<Vec<Vec<u8>>>,
    schema: String,
    columns: Vec<Option<Encoding>>,
    mysql: Described,
    has_warned_of_undeclared: bool,
    warnings: Warnings,
}

impl Encodings {
    pub fn learn(
        &mut self,
        schema: Option<Json<'_>>,
        types: Types<'_>,
        shape: &Shape,
        options: &ReadOptions,
    ) {
        self.mysql.learn(types, shape);
        if options.is_debezium() {
            self.placeholders.get_or_insert_with(|| placeholders(&options.placeholder));
        }
        let written = schema.map_or("", Json::raw);
        if self.schema == written || self.has_warned_of_undeclared {
            return;
        }
        written.clone_into(&mut self.schema);
        self.columns = vec![None; options.fields.len()];
        let fields = schema.and_then(|schema| row_fields(schema, options));
        for field in fields.into_iter().flatten().filter_map(Json::object) {
            let name = field.get("field").and_then(Json::text).unwrap_or_default();
            let encoding = described(&field.get("items").and_then(Json::object).unwrap_or(field));
            if !options.fields.is_empty() {
                shape
                    .place(&name, 0, &mut String::new())
                    .inspect(|place| self.columns[place.index] = encoding);
            } else if matches!(encoding, Some(Encoding::Count(_) | Encoding::Unscaled(_))) {
                tracing::warn!(
                    "column {name} of table {} is a time or a decimal in Kafka Connect's encoding. Such values \
                     pass through as they are written, unless schema.fields declares their types",
                    shape.table.name(),
                );
                self.has_warned_of_undeclared = true;
                return;
            }
        }
    }

    pub fn is_placeholder(&self, json: Json<'_>) -> bool {
        fn without_layout(text: &[u8]) -> impl Iterator<Item = &u8> {
            text.iter().filter(|byte| !byte.is_ascii_whitespace())
        }
        let text = json.raw().as_bytes();
        self.placeholders.iter().flatten().any(|placeholder| match json.is_nested() {
            true => without_layout(placeholder).eq(without_layout(text)),
            false => placeholder == text,
        })
    }

    /// Without a schema in the message, the unit is the one that Debezium picks for the declared type.
    #[inline]
    pub fn of(&mut self, index: usize, column: &Column, json: Json<'_>, options: &ReadOptions) -> Encoding {
        let typed = self.mysql.of(index);
        let Some(field) = options.fields.get(index) else { return typed.unwrap_or(Encoding::Plain) };
        if let Some(known) = field.encoding.or(typed).or(self.columns.get(index).copied().flatten()) {
            return known;
        }
        let (name, is_count) = (column.name(), || !json.raw().contains('"'));
        let unit = match (column.ty.spelling, column.ty.modifier) {
            (Spelling::Binary, _) if may_be_hex(json) => {
                self.warnings.once(name, format_args!(
                    "column {name} is read as Base64, but has a value that could be hexadecimal. Declare it as \
                     bytes(base64) or bytes(hex)"
                ));
                return Encoding::Plain;
            }
            _ if !options.is_debezium() => return Encoding::Plain,
            (Spelling::Date, _) => Unit::Days,
            (Spelling::Time | Spelling::Timestamp | Spelling::TimestampTz, 0..=3) => Unit::Millis,
            (Spelling::Time | Spelling::Timestamp | Spelling::TimestampTz, 4..) => Unit::Micros,
            (Spelling::Time, _) if is_count() => {
                self.warnings.once(name, format_args!(
                    "column {name} is a count in a message without a schema, and is taken for microseconds. \
                     Declare it as time(3) for milliseconds or time(6) for microseconds"
                ));
                Unit::Micros
            }
            (Spelling::Timestamp | Spelling::TimestampTz, _) if is_count() => {
                self.warnings.once(name, format_args!(
                    "column {name} is a count in a message without a schema, so its unit is guessed from its \
                     size, which is wrong for some dates. Declare it as timestamp(3) for milliseconds or \
                     timestamp(6) for microseconds"
                ));
                return Encoding::Count(None);
            }
            _ => return Encoding::Plain,
        };
        Encoding::Count(Some(unit))
    }
}

/// Whether a string, or every string of an array, holds only hexadecimal digits, and some do.
pub fn may_be_hex(json: Json<'_>) -> bool {
    let strings = || json.raw().split('"').skip(1).step_by(2).flat_map(str::bytes);
    strings().next().is_some() && strings().all(|byte| byte.is_ascii_hexdigit())
}

/// The description of each column, from that of the message.
fn row_fields<'a>(schema: Json<'a>, options: &ReadOptions) -> Option<Vec<Json<'a>>> {
    let members = schema.object()?.get("fields")?.list()?;
    if options.format == Format::Json {
        return Some(members);
    }
    let is_row = |member: &Object<'_>| {
        member
            .get("field")
            .is_some_and(|name| matches!(name.raw(), r#""after""# | r#""before""# | r#""data""#))
    };
    members.into_iter().filter_map(Json::object).rfind(is_row)?.get("fields")?.list()
}

fn described(field: &Object<'_>) -> Option<Encoding> {
    let name = field.get("name").and_then(Json::text).unwrap_or_default();
    let unit = match name.rsplit('.').next()? {
        "Date" => Unit::Days,
        "Time" | "Timestamp" => Unit::Millis,
        "MicroTime" | "MicroTimestamp" => Unit::Micros,
        "NanoTime" | "NanoTimestamp" => Unit::Nanos,
        "Decimal" => return scale(&field.get("parameters")?.object()?).map(Encoding::Unscaled),
        _ => return (field.get("type")?.raw() == r#""bytes""#).then_some(Encoding::Base64),
    };
    Some(Encoding::Count(Some(unit)))
}

fn scale(members: &Object<'_>) -> Option<i32> {
    members.get("scale")?.text()?.parse().ok()
}

/// The server's text for a count that stands for an infinite date or timestamp.
pub fn infinity(count: i64, spelling: Spelling) -> Option<&'static str> {
    let stands_for = |days: i32, micros: i64| match spelling {
        Spelling::Date => count == i64::from(days),
        _ => count == micros || count == micros.div_euclid(1000),
    };
    let both = [(i32::MAX, INFINITY, "infinity"), (i32::MIN, NEGATIVE_INFINITY, "-infinity")];
    both.into_iter().find(|&(days, micros, _)| stands_for(days, micros)).map(|(.., text)| text)
}

/// The time that a count stands for. A count of no known unit is judged by its size, in favour of
/// microseconds, which are Debezium's unit for a plain `timestamp`.
pub fn clock_reading(count: i64, unit: Option<Unit>, spelling: Spelling) -> Option<ClockReading> {
    const SECOND: i128 = 1_000_000_000;
    const YEAR_2286_IN_MILLIS: u64 = 10_000_000_000_000;
    const YEAR_10000_IN_MICROS: u64 = 253_402_300_800_000_000;
    let unit = unit.unwrap_or(match count.unsigned_abs() {
        ..YEAR_2286_IN_MILLIS => Unit::Millis,
        YEAR_2286_IN_MILLIS..YEAR_10000_IN_MICROS => Unit::Micros,
        _ => Unit::Nanos,
    });
    let (nanos, day) = (i128::from(count) * unit as i128, Unit::Days as i128);
    if spelling == Spelling::Time && !(0..day).contains(&nanos) {
        let wall = Timestamp::new(Date::new(1970, 1, 1)?, Time::new(24, 0, 0, 0)?);
        return (nanos == day).then_some(ClockReading { wall, offset: None });
    }
    let range = i128::from(i32::MIN) * day..i128::from(i32::MAX) * day;
    let seconds = range.contains(&nanos).then(|| nanos.div_euclid(SECOND) as i64)?;
    let wall = Timestamp::from_unix(seconds, nanos.rem_euclid(SECOND) as u32);
    Some(ClockReading { wall, offset: (spelling == Spelling::TimestampTz).then_some(0) })
}

/// The microseconds of a `time` that is no time of day, within MySQL's range.
pub fn elapsed(count: i64, unit: Unit, spelling: Spelling) -> Option<i64> {
    const LIMIT: i128 = 839 * 3_600_000_000_000;
    let nanos = i128::from(count) * unit as i128;
    (spelling == Spelling::Time && nanos.abs() < LIMIT && nanos % 1000 == 0).then_some((nanos / 1000) as i64)
}

/// Reads the names that `decimal.handling.mode = string` has for numbers without digits.
pub fn non_finite(text: &str) -> Option<NonFinite> {
    NON_FINITE_NAMES.into_iter().find(|&(_, name)| name == text).map(|(value, _)| value)
}

/// Reads `{"scale":1,"value":"GQ=="}` as `25E-1`.
pub fn variable_scale_decimal(json: Json<'_>) -> Option<String> {
    let members = json.object()?;
    decimal(&members.get("value")?.text()?, scale(&members)?)
}

/// Reads a two's-complement integer in Base64, and spells it with an exponent.
pub fn decimal(base64: &str, scale: i32) -> Option<String> {
    // Enough for 2,400 digits. The work grows with the square of the length.
    const MAX_BYTES: usize = 1024;
    let bytes = BASE64_STANDARD.decode(base64).ok().filter(|bytes| (1..=MAX_BYTES).contains(&bytes.len()))?;
    Some(format!("{}E{}", BigInt::from_signed_bytes_be(&bytes), scale.checked_neg()?))
}
