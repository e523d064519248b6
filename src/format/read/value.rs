//! Turns a JSON value into the text that a server would print for it. Each function appends to
//! `out`, and gives `None` if the value does not fit the type. Nothing is rounded or cut.

use std::sync::Once;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono_tz::Tz;
use serde::de::IgnoredAny;

use super::connect::{self, Encoding};
use super::json::Json;
use super::{number, temporal};
use crate::format::json_text::write_string;
use crate::model::literal::{self, NonFinite};
use crate::model::{ColumnType, Spelling};

/// As many as the servers allow.
const MAX_DIMENSIONS: usize = 6;

/// What an array may gain beyond four times its length. `1e1000` grows far more when spelled out.
const MAX_GROWTH: usize = 4 << 20;

/// As [`write()`], for a value as this crate's own formats spell it.
pub fn write_server_text(json: &[u8], ty: &ColumnType, zone: Tz, out: &mut Vec<u8>) -> Option<()> {
    static WARNING: Once = Once::new();
    let json = serde_json::from_slice(json).ok()?;
    if ty.spelling == Spelling::Binary && connect::may_be_hex(json) {
        WARNING.call_once(|| {
            tracing::warn!(
                "a value for a binary column is read as Base64, but could be hexadecimal. If the messages spell \
                 bytes so, declare the column as bytes(hex) in schema.fields"
            );
        });
    }
    write(json, ty, Encoding::Plain, zone, out)
}

/// `json` is not null.
pub fn write(json: Json<'_>, ty: &ColumnType, encoding: Encoding, zone: Tz, out: &mut Vec<u8>) -> Option<()> {
    let scalar = |json: Json<'_>, out: &mut Vec<u8>| write_scalar(json, ty, encoding, zone, out);
    match ty.array_delimiter {
        Some(_) => write_array(json, MAX_DIMENSIONS, &scalar, out),
        None => scalar(json, out),
    }
}

fn write_array(
    json: Json<'_>,
    dimensions: usize,
    scalar: &impl Fn(Json<'_>, &mut Vec<u8>) -> Option<()>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (inner_dimensions, mut element) = (dimensions.checked_sub(1)?, Vec::new());
    let longest = out.len() + 4 * json.raw().len() + MAX_GROWTH;
    out.push(b'{');
    for (index, item) in json.list()?.into_iter().enumerate() {
        if out.len() > longest {
            return None;
        }
        if index > 0 {
            out.push(b',');
        }
        if item.is_null() {
            out.extend_from_slice(b"NULL");
        } else if item.raw().starts_with('[') {
            write_array(item, inner_dimensions, scalar, out)?;
        } else {
            element.clear();
            scalar(item, &mut element)?;
            write_element(&element, out);
        }
    }
    out.push(b'}');
    Some(())
}

/// Appends an element of an array, in quotes.
pub fn write_element(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
}

fn write_scalar(
    json: Json<'_>,
    ty: &ColumnType,
    encoding: Encoding,
    zone: Tz,
    out: &mut Vec<u8>,
) -> Option<()> {
    if json.is_nested() {
        return match ty.spelling {
            Spelling::Text | Spelling::RawJson => json.write_compact(out),
            Spelling::Integer | Spelling::Numeric | Spelling::Float4 | Spelling::Float8 => {
                write_number(&connect::variable_scale_decimal(json)?, ty, out)
            }
            _ => None,
        };
    }
    let text = json.text()?;
    let trimmed = text.trim_ascii();
    match (ty.spelling, encoding) {
        // An undeclared value is given the spelling that every other format has for it.
        (Spelling::RawJson, Encoding::QuotedNumber) if is_json_number(&text) => {
            out.extend_from_slice(text.as_bytes());
        }
        (Spelling::RawJson, Encoding::Latin1) => {
            write_string(BASE64_STANDARD.encode(latin1(&text)?).as_bytes(), out)
        }
        (Spelling::RawJson, _) => out.extend_from_slice(json.raw().as_bytes()),
        (Spelling::Text, _) => out.extend_from_slice(text.as_bytes()),
        (Spelling::Bool, _) => {
            let value = literal::boolean(trimmed.as_bytes())
                .or_else(|| literal::boolean(trimmed.to_ascii_lowercase().as_bytes()))?;
            out.push(if value { b't' } else { b'f' });
        }
        (Spelling::Binary, Encoding::Hex) => {
            literal::write_bytea(&hex::decode(literal::hex_digits(trimmed.as_bytes())).ok()?, out);
        }
        (Spelling::Binary, Encoding::Latin1) => literal::write_bytea(&latin1(&text)?, out),
        (Spelling::Binary, _) => literal::write_bytea(&BASE64_STANDARD.decode(trimmed).ok()?, out),
        (Spelling::Integer | Spelling::Numeric | Spelling::Float4 | Spelling::Float8, _) => match encoding {
            Encoding::Unscaled(scale) if json.is_string() => {
                write_number(&connect::decimal(trimmed, scale)?, ty, out)?;
            }
            _ => write_number(trimmed, ty, out)?,
        },
        (spelling, Encoding::Count(unit)) if !json.is_string() => {
            let count = trimmed.parse().ok()?;
            match connect::infinity(count, spelling) {
                Some(text) => temporal::write_text(text, spelling, zone, out)?,
                None => match connect::clock_reading(count, unit, spelling) {
                    Some(time) => temporal::write(time, spelling, zone, out)?,
                    None => literal::write_elapsed(connect::elapsed(count, unit?, spelling)?, out),
                },
            }
        }
        (spelling, _) => temporal::write_text(trimmed, spelling, zone, out)?,
    }
    Some(())
}

fn is_json_number(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9'] | [b'-' | b'0'..=b'9', .., b'0'..=b'9'])
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|character| character.try_into().ok()).collect()
}

fn write_number(text: &str, ty: &ColumnType, out: &mut Vec<u8>) -> Option<()> {
    if ty.spelling == Spelling::Integer {
        let integer = number::integer(text)?;
        let fits = match ty.name.as_str() {
            "int2" => i16::try_from(integer).is_ok(),
            "int4" => i32::try_from(integer).is_ok(),
            _ => true,
        };
        return fits.then(|| out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()));
    }
    let mut digits = ryu::Buffer::new();
    let spelled = match (NonFinite::parse(text.as_bytes()).or_else(|| connect::non_finite(text)), ty.spelling)
    {
        (Some(value), _) => value.name(),
        (None, Spelling::Float4) => digits.format(literal::float::<f32>(text.as_bytes())?),
        (None, Spelling::Float8) => digits.format(literal::float::<f64>(text.as_bytes())?),
        (None, _) => return number::write_plain(text, out),
    };
    out.extend_from_slice(spelled.as_bytes());
    Some(())
}
