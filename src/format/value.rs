//! The one place that spells values. Each function appends to `out`, and gives `None` if the
//! server's text does not fit the type.

use std::str::FromStr;
use std::sync::Once;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;

use super::json_text::write_string;
use crate::model::literal::{self, ArrayReader, Bounded, Decimal, NonFinite, Token};
use crate::model::{ColumnType, Result, Spelling};

/// What stands between the date and the time of a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Separator {
    T = b'T',
    Space = b' ',
}

/// A value that is not an array, as JSON.
#[inline]
pub fn write_json(spelling: Spelling, separator: Separator, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    write_scalar::<true>(spelling, separator, text, out)
}

/// The same without JSON's quotes and escapes.
#[inline]
pub fn write_plain(spelling: Spelling, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    write_scalar::<false>(spelling, Separator::T, text, out)
}

/// Any value as `csv` has it: plain, or as JSON if it is an array.
#[inline]
pub fn write_text(ty: &ColumnType, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match ty.array_delimiter {
        None => write_plain(ty.spelling, text, out),
        Some(delimiter) => {
            write_array(text, delimiter, out, |text, out| write_json(ty.spelling, Separator::T, text, out))
        }
    }
}

/// An object, of the members that `members` appends, each with a comma before it.
#[inline(always)]
pub fn write_object(out: &mut Vec<u8>, members: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    members(out)?;
    match out.get_mut(start) {
        Some(first_comma) => *first_comma = b'{',
        None => out.push(b'{'),
    }
    out.push(b'}');
    Ok(())
}

/// An array as JSON, with each element that is not NULL written by `element`.
pub fn write_array(
    text: &[u8],
    delimiter: u8,
    out: &mut Vec<u8>,
    mut element: impl FnMut(&[u8], &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    static WARNING: Once = Once::new();
    if text.starts_with(b"[") {
        WARNING.call_once(|| {
            tracing::warn!(
                "an array's subscripts do not start at 1. JSON has no bounds, so only its elements are written"
            );
        });
    }
    let mut reader = ArrayReader::new(text, delimiter);
    let mut follows_item = false;
    loop {
        let token = reader.token()?;
        if follows_item && !matches!(token, Token::Close | Token::End) {
            out.push(b',');
        }
        follows_item = !matches!(token, Token::Open);
        match token {
            Token::Open => out.push(b'['),
            Token::Element(text) => element(text, out)?,
            Token::Null => out.extend_from_slice(b"null"),
            Token::Close => out.push(b']'),
            Token::End => return Some(()),
        }
    }
}

#[inline(always)]
fn write_scalar<const JSON: bool>(
    spelling: Spelling,
    separator: Separator,
    text: &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    match spelling {
        Spelling::Text if JSON => write_string(text, out),
        Spelling::Text => out.extend_from_slice(text),
        Spelling::Integer => literal::is_integer(text).then(|| out.extend_from_slice(text))?,
        Spelling::Bool if literal::boolean(text)? => out.extend_from_slice(b"true"),
        Spelling::Bool => out.extend_from_slice(b"false"),
        Spelling::Numeric => match Decimal::parse(text) {
            Some(number) => number.write(out),
            None => write_non_finite::<JSON>(text, out)?,
        },
        Spelling::Float4 => write_float::<f32, JSON>(text, f32::DIGITS, out)?,
        Spelling::Float8 => write_float::<f64, JSON>(text, f64::DIGITS, out)?,
        Spelling::Binary => quoted::<JSON, _>(out, |out| write_base64(text, out))?,
        Spelling::Date => {
            let Some(date) = literal::date(text) else {
                return write_mysql::<JSON>(spelling, separator, text, out);
            };
            write_bounded::<JSON, _>(date, out, |date, out| date.write(out));
        }
        Spelling::Time => {
            let Some(time) = literal::time(text) else {
                return write_mysql::<JSON>(spelling, separator, text, out);
            };
            quoted::<JSON, _>(out, |out| time.write(out));
        }
        Spelling::Timestamp => {
            let Some(time) = literal::timestamp(text) else {
                return write_mysql::<JSON>(spelling, separator, text, out);
            };
            write_bounded::<JSON, _>(time, out, |time, out| time.write(separator as u8, out));
        }
        Spelling::TimestampTz => {
            let Some(time) = literal::timestamp_tz(text) else {
                return write_mysql::<JSON>(spelling, separator, text, out);
            };
            write_bounded::<JSON, _>(time, out, |time, out| {
                time.write(separator as u8, out);
                out.push(b'Z');
            });
        }
        Spelling::RawJson => write_raw_json::<JSON>(text, out)?,
    }
    Some(())
}

#[inline]
fn quoted<const JSON: bool, T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    if JSON {
        out.push(b'"');
    }
    let written = write(out);
    if JSON {
        out.push(b'"');
    }
    written
}

#[cold]
fn write_non_finite<const JSON: bool>(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let name = NonFinite::parse(text)?.name();
    quoted::<JSON, _>(out, |out| out.extend_from_slice(name.as_bytes()));
    Some(())
}

/// The zero date, or a time that is no time of day, in the pattern of its type's other values.
#[cold]
fn write_mysql<const JSON: bool>(
    spelling: Spelling,
    separator: Separator,
    text: &[u8],
    out: &mut Vec<u8>,
) -> Option<()> {
    if spelling == Spelling::Time {
        let micros = literal::elapsed(text)?;
        quoted::<JSON, _>(out, |out| literal::write_elapsed(micros, out));
        return Some(());
    }
    let time = literal::zero_date_of(spelling, text)?;
    quoted::<JSON, _>(out, |out| {
        out.extend_from_slice(literal::ZERO_DATE);
        if spelling != Spelling::Date {
            out.push(separator as u8);
            time.write(out);
        }
        out.extend((spelling == Spelling::TimestampTz).then_some(b'Z'));
    });
    Some(())
}

#[inline]
fn write_bounded<const JSON: bool, T>(
    value: Bounded<T>,
    out: &mut Vec<u8>,
    finite: impl FnOnce(T, &mut Vec<u8>),
) {
    quoted::<JSON, _>(out, |out| match value {
        Bounded::Finite(value) => finite(value, out),
        Bounded::Infinity => out.extend_from_slice(b"infinity"),
        Bounded::NegativeInfinity => out.extend_from_slice(b"-infinity"),
    });
}

/// No two decimals of up to `exact_digits` digits read as the same float, so such a one, with no
/// zero at its end, is the shortest already. Any other is parsed and printed again.
#[inline]
fn write_float<F, const JSON: bool>(text: &[u8], exact_digits: u32, out: &mut Vec<u8>) -> Option<()>
where
    F: ryu::Float + FromStr + Into<f64>,
{
    if text.len() <= exact_digits as usize + 1
        && let Some(number) = Decimal::parse(text)
        && number.whole.len() + number.fraction.len() <= exact_digits as usize
        && number.exponent.is_empty()
        && !number.fraction.ends_with(b"0")
        // Smaller numbers may be printed with an exponent.
        && !number.fraction.starts_with(b"0000")
    {
        number.write(out);
        if number.fraction.is_empty() {
            out.extend_from_slice(b".0");
        }
        return Some(());
    }
    let value: F = literal::float(text)?;
    if !value.into().is_finite() {
        return write_non_finite::<JSON>(text, out);
    }
    out.extend_from_slice(ryu::Buffer::new().format_finite(value).as_bytes());
    Some(())
}

/// A binary value in Base64, without quotes.
pub fn write_base64(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // A multiple of three, so that only the last block is padded.
    const BLOCK: usize = 384;
    let digits = literal::hex_digits(text);
    out.reserve(digits.len().div_ceil(6) * 4);
    let (mut bytes, mut encoded) = ([0; BLOCK], [0; BLOCK / 3 * 4]);
    for digits in digits.chunks(2 * BLOCK) {
        let bytes = &mut bytes[..digits.len() / 2];
        literal::decode_hex(digits, bytes)?;
        let length = BASE64_STANDARD.encode_slice(bytes, &mut encoded).ok()?;
        out.extend_from_slice(&encoded[..length]);
    }
    Some(())
}

fn write_raw_json<const JSON: bool>(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    if !JSON && text.starts_with(b"\"") {
        // Only a string with an escape needs a copy.
        match memchr::memchr(b'\\', text) {
            None => out.extend_from_slice(serde_json::from_slice::<&str>(text).ok()?.as_bytes()),
            Some(_) => out.extend_from_slice(serde_json::from_slice::<String>(text).ok()?.as_bytes()),
        }
        return Some(());
    }
    serde_json::from_slice::<IgnoredAny>(text).ok()?;
    // In valid JSON a line break is only ever layout.
    text.split(|byte| matches!(byte, b'\n' | b'\r')).for_each(|line| out.extend_from_slice(line));
    Some(())
}
