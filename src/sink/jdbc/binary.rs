//! PostgreSQL's binary forms of values, which spare the target a third of its work: it need not parse.

use super::form::Field;
use crate::model::literal::{self, Bounded, Decimal};
use crate::model::{Date, Timestamp};

/// COPY's signature, no flags and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: [u8; 2] = (-1_i16).to_be_bytes();
pub const NULL: [u8; 4] = (-1_i32).to_be_bytes();

/// From 1970 to 2000, where the server starts counting.
const EPOCH_DAYS: i64 = 10_957;
/// Longer numbers might overflow the format's counts.
const LONGEST_NUMBER: usize = 1000;

#[derive(Clone, Copy)]
pub struct Encoder {
    oid: u32,
    /// Appends the value that the target would read from the text. `None` leaves the text for the target to judge.
    pub encode: fn(&[u8], &mut Vec<u8>) -> Option<()>,
}

impl Encoder {
    /// Goes by the type's name in SQL, which no type of a user's can have.
    pub fn of(field: &Field) -> Option<Self> {
        let new = |oid, encode| Some(Self { oid, encode });
        match &*field.column.cast {
            "boolean" => new(16, |text, out| put(out, &[literal::boolean(text)?.into()])),
            "smallint" => new(21, |text, out| put(out, &literal::integer::<i16>(text)?.to_be_bytes())),
            "integer" => new(23, |text, out| put(out, &literal::integer::<i32>(text)?.to_be_bytes())),
            "bigint" => new(20, |text, out| put(out, &literal::integer::<i64>(text)?.to_be_bytes())),
            "real" => new(700, |text, out| put(out, &float::<f32>(text)?.to_be_bytes())),
            "double precision" => new(701, |text, out| put(out, &float::<f64>(text)?.to_be_bytes())),
            "numeric" => new(1700, numeric),
            "date" => new(1082, |text, out| put(out, &days(literal::date(text)?)?.to_be_bytes())),
            "time without time zone" => {
                new(1083, |text, out| put(out, &literal::time(text)?.micros().to_be_bytes()))
            }
            "timestamp without time zone" => {
                new(1114, |text, out| put(out, &micros(literal::timestamp(text)?)?.to_be_bytes()))
            }
            "timestamp with time zone" => {
                new(1184, |text, out| put(out, &micros(literal::timestamp_tz(text)?)?.to_be_bytes()))
            }
            "text" => new(25, string),
            "character varying" => new(1043, string),
            "bpchar" => new(1042, string),
            "json" => new(114, string),
            "jsonb" => new(3802, |text, out| put(out, &[1]).and(string(text, out))),
            "bytea" => new(17, |text, out| literal::append_hex(text.strip_prefix(b"\\x")?, out)),
            "uuid" => new(2950, |text, out| put(out, uuid::Uuid::try_parse_ascii(text).ok()?.as_bytes())),
            _ => None,
        }
    }

    /// What precedes the elements of an array: one dimension, which counts from 1 and may hold NULLs.
    pub fn array_header(self, length: usize) -> Vec<u8> {
        [1, 1, self.oid, length as u32, 1].into_iter().flat_map(u32::to_be_bytes).collect()
    }
}

#[inline]
fn put(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    out.extend_from_slice(bytes);
    Some(())
}

fn string(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    memchr::memchr(0, text).is_none().then(|| out.extend_from_slice(text))
}

/// The server refuses a number that is too small for its type, where Rust makes it zero.
fn float<F: std::str::FromStr + Into<f64> + Copy>(text: &[u8]) -> Option<F> {
    literal::float(text).filter(|&value: &F| value.into() != 0.0 || text.iter().all(|it| b"-0.".contains(it)))
}

/// Digits in base 10,000, counted from the point.
fn numeric(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let Decimal { negative, whole, fraction, .. } =
        Decimal::parse(text).filter(|number| number.exponent.is_empty() && text.len() <= LONGEST_NUMBER)?;
    let (before, after) = (whole.len().div_ceil(4) as i16, fraction.len().div_ceil(4) as i16);
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + i16::from(digit - b'0'));
    let digits = whole.rchunks(4).rev().map(value);
    let digits = digits.chain(fraction.chunks(4).map(|it| value(it) * 10_i16.pow(4 - it.len() as u32)));
    let head = [before + after, before - 1, if negative { 0x4000 } else { 0 }, fraction.len() as i16];
    head.into_iter().chain(digits).try_for_each(|part| put(out, &part.to_be_bytes()))
}

/// A year 0 could be a message's, which the server refuses, so years before Christ go as text.
fn days(date: Bounded<Date>) -> Option<i32> {
    match date {
        Bounded::Finite(date) if date.year() > 0 => {
            (date.unix_days() - EPOCH_DAYS).try_into().ok().filter(|&days| days < i32::MAX)
        }
        Bounded::Finite(_) => None,
        Bounded::Infinity => Some(i32::MAX),
        Bounded::NegativeInfinity => Some(i32::MIN),
    }
}

fn micros(timestamp: Bounded<Timestamp>) -> Option<i64> {
    match timestamp {
        Bounded::Finite(timestamp) if timestamp.date().year() > 1 => {
            let micros = timestamp.unix_micros() - i128::from(EPOCH_DAYS) * 86_400_000_000;
            micros.try_into().ok().filter(|&micros| micros < i64::MAX)
        }
        Bounded::Finite(_) => None,
        Bounded::Infinity => Some(i64::MAX),
        Bounded::NegativeInfinity => Some(i64::MIN),
    }
}
