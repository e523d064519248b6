//! Spells the values that the plugin sends in binary as the server would.

use std::fmt::LowerExp;
use std::io::{self, Write};

use super::proto::{Point, Value};
use crate::decode::POSTGRES_EPOCH;
use crate::decode::reader::malformed;
use crate::model::{Date, Result, literal};

const BYTEA: u32 = 17;
const MONEY: u32 = 790;
const DATE: u32 = 1082;
const TIME: u32 = 1083;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const TIMETZ: u32 = 1266;

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

pub fn value(type_oid: u32, value: &Value, out: &mut Vec<u8>) -> Result<()> {
    let written = match (type_oid, value) {
        // The plugin moves dates to the Unix epoch with no care for overflow. Moving them back
        // restores the infinities and the last years of the range.
        (DATE, &Value::Int32(days)) => match days.wrapping_sub((POSTGRES_EPOCH / DAY) as i32) {
            i32::MAX => out.write_all(b"infinity"),
            i32::MIN => out.write_all(b"-infinity"),
            days => {
                let era = date(days.into(), out);
                out.write_all(era)
            }
        },
        (TIMESTAMP | TIMESTAMPTZ, Value::Int64(i64::MAX)) => out.write_all(b"infinity"),
        (TIMESTAMP | TIMESTAMPTZ, Value::Int64(i64::MIN)) => out.write_all(b"-infinity"),
        (TIMESTAMP, Value::Int64(micros)) => timestamp(micros.wrapping_sub(POSTGRES_EPOCH), b"", out),
        (TIMESTAMPTZ, Value::Int64(micros)) => timestamp(micros.wrapping_sub(POSTGRES_EPOCH), b"+00", out),
        (TIME, &Value::Int64(micros)) => time(micros, out),
        (TIMETZ, &Value::Double(micros)) => {
            let micros = micros as i64;
            time(if micros == DAY { DAY } else { micros.rem_euclid(DAY) }, out)
                .and_then(|()| out.write_all(b"+00"))
        }
        (MONEY, &Value::Int64(cents)) => money(cents, out),
        (BYTEA, Value::Bytes(bytes)) => {
            literal::write_bytea(bytes, out);
            Ok(())
        }
        (_, Value::String(text) | Value::Bytes(text)) => out.write_all(text),
        (_, &Value::Int32(number)) => out.write_all(itoa::Buffer::new().format(number).as_bytes()),
        (_, &Value::Int64(number)) => out.write_all(itoa::Buffer::new().format(number).as_bytes()),
        (_, &Value::Float(number)) => float(number, f32::DIGITS, out),
        (_, &Value::Double(number)) => float(number, f64::DIGITS, out),
        (_, &Value::Bool(truth)) => out.write_all(if truth { b"t" } else { b"f" }),
        (_, Value::Point(coordinates)) => point(coordinates, out),
        (_, Value::Missing(_)) => Ok(()),
    };
    written.map_err(malformed)
}

/// Writes the date so many days after 2000-01-01, and returns what must end the value.
fn date(days: i64, out: &mut Vec<u8>) -> &'static [u8] {
    literal::write_date(Date::from_unix_days(days + POSTGRES_EPOCH / DAY), out)
}

fn time(micros: i64, out: &mut Vec<u8>) -> io::Result<()> {
    let seconds = micros / SECOND;
    write!(out, "{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60, micros % SECOND)?;
    literal::trim_fraction(out);
    Ok(())
}

fn timestamp(micros: i64, zone: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let era = date(micros.div_euclid(DAY), out);
    out.push(b' ');
    time(micros.rem_euclid(DAY), out)?;
    out.write_all(zone)?;
    out.write_all(era)
}

/// As in the C locale: `-$1,234.50`.
fn money(cents: i64, out: &mut Vec<u8>) -> io::Result<()> {
    out.write_all(if cents < 0 { b"-$" } else { b"$" })?;
    let mut buffer = itoa::Buffer::new();
    let whole = buffer.format(cents.unsigned_abs() / 100).as_bytes();
    for (index, group) in whole.rchunks(3).rev().enumerate() {
        out.write_all(if index > 0 { b"," } else { b"" })?;
        out.write_all(group)?;
    }
    write!(out, ".{:02}", cents.unsigned_abs() % 100)
}

fn point(&Point { x, y }: &Point, out: &mut Vec<u8>) -> io::Result<()> {
    out.push(b'(');
    float(x, f64::DIGITS, out)?;
    out.push(b',');
    float(y, f64::DIGITS, out)?;
    out.write_all(b")")
}

/// The shortest digits, with an exponent below 0.0001 and from 10 to the power of `digits`.
fn float<F>(number: F, digits: u32, out: &mut Vec<u8>) -> io::Result<()>
where
    F: Copy + Into<f64> + LowerExp + std::fmt::Display,
{
    let wide: f64 = number.into();
    if wide.is_infinite() {
        return out.write_all(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    }
    let start = out.len();
    write!(out, "{number:e}")?;
    // NaN has no exponent.
    let Some(marker) = memchr::memchr(b'e', &out[start..]).map(|at| start + at) else { return Ok(()) };
    let exponent: i32 = String::from_utf8_lossy(&out[marker + 1..]).parse().map_err(io::Error::other)?;
    if (-4..digits as i32).contains(&exponent) {
        out.truncate(start);
        write!(out, "{number}")
    } else {
        out.truncate(marker);
        write!(out, "e{exponent:+03}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_values_are_spelled_as_copy_spells_them() {
        let cases = [
            (DATE, Value::Int32(19_782), "2024-02-29"),
            (DATE, Value::Int32(-719_163), "0001-12-31 BC"),
            (DATE, Value::Int32(i32::MAX.wrapping_add(10_957)), "infinity"),
            (DATE, Value::Int32(2_145_042_905), "5874897-12-31"),
            (TIME, Value::Int64(DAY), "24:00:00"),
            (TIME, Value::Int64(10 * SECOND + 250_000), "00:00:10.25"),
            (TIMESTAMP, Value::Int64(-500), "1969-12-31 23:59:59.9995"),
            (TIMESTAMPTZ, Value::Int64(-719_163 * DAY), "0001-12-31 00:00:00+00 BC"),
            (TIMETZ, Value::Double(-3_600e6), "23:00:00+00"),
            (MONEY, Value::Int64(-123_456_705), "-$1,234,567.05"),
            (BYTEA, Value::Bytes(vec![0, 255].into()), r"\x00ff"),
            (0, Value::Float(1e6), "1e+06"),
            (0, Value::Float(0.1), "0.1"),
            (0, Value::Double(1e14), "100000000000000"),
            (0, Value::Double(-1.5e-5), "-1.5e-05"),
            (0, Value::Double(f64::NAN), "NaN"),
            (0, Value::Point(Point { x: -0.0, y: f64::NEG_INFINITY }), "(-0,-Infinity)"),
        ];
        for (type_oid, sent, expected) in cases {
            let mut out = Vec::new();
            value(type_oid, &sent, &mut out).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
