//! The types that other formats leave as the server's text, and Debezium takes apart.

use std::io::Write;

use super::form::{Workspace, write_bytes, write_integer};
use crate::format::IntervalMode;
use crate::format::json_text::{write_escape, write_string};
use crate::format::value::{self, Separator};
use crate::model::Spelling;
use crate::model::literal::{self, Bounded, Interval};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// A twelfth of 365.25 days.
const MONTH: i64 = 36_525 * DAY / 1200;

pub fn write_interval(
    text: &[u8],
    mode: IntervalMode,
    workspace: &mut Workspace,
    out: &mut Vec<u8>,
) -> Option<()> {
    match (literal::interval(text)?, mode) {
        (Bounded::Finite(Interval { months, days, micros }), IntervalMode::Numeric) => {
            let total = i128::from(months) * i128::from(MONTH) + i128::from(days) * i128::from(DAY);
            match i64::try_from(total + i128::from(micros)) {
                Ok(total) => write_integer(total, out),
                Err(_) => {
                    workspace.give_up("Such values are null unless interval.handling.mode is string", out)
                }
            }
        }
        (Bounded::Finite(Interval { months, days, micros }), IntervalMode::String) => {
            let (years, months, minutes) = (months / 12, months % 12, micros / (60 * SECOND));
            write!(out, "\"P{years}Y{months}M{days}DT{}H{}M", minutes / 60, minutes % 60).ok()?;
            let micros = micros % (60 * SECOND);
            let sign = if micros < 0 { "-" } else { "" };
            write!(out, "{sign}{}.{:06}", micros.abs() / SECOND, micros.abs() % SECOND).ok()?;
            literal::trim_fraction(out);
            out.extend_from_slice(b"S\"");
        }
        (Bounded::Infinity, IntervalMode::Numeric) => write_integer(i64::MAX, out),
        (Bounded::NegativeInfinity, IntervalMode::Numeric) => write_integer(i64::MIN, out),
        (_, IntervalMode::String) => write_string(text, out),
    }
    Some(())
}

/// A bit string as a little-endian number, without zero bytes at its end.
pub fn write_bits(text: &[u8], bytes: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
    for bits in text.rchunks(8) {
        let shift_in = |byte: u8, &bit: &u8| matches!(bit, b'0' | b'1').then(|| byte << 1 | bit & 1);
        bytes.push(bits.iter().try_fold(0, shift_in)?);
    }
    while bytes.pop_if(|last| *last == 0).is_some() {}
    write_bytes(bytes, out)
}

/// `"a"=>"1", "b"=>NULL` as a string that holds a JSON object. The two escapes of hstore are JSON's too.
pub fn write_hstore(text: &[u8], object: &mut Vec<u8>, out: &mut Vec<u8>) -> Option<()> {
    let (mut bytes, mut is_quoted) = (text.iter().copied(), false);
    object.push(b'{');
    while let Some(byte) = bytes.next() {
        is_quoted ^= byte == b'"';
        match (is_quoted, byte) {
            (true, b'\\') => object.extend_from_slice(&[byte, bytes.next()?]),
            (true, ..b' ') => write_escape(byte, object),
            (true, _) | (false, b'"' | b',') => object.push(byte),
            (false, b'N' | b'U' | b'L') => object.push(byte.to_ascii_lowercase()),
            (false, b'=') => object.push(b':'),
            (false, b'>' | b' ') => {}
            (false, _) => return None,
        }
    }
    object.push(b'}');
    write_string(object, out);
    (!is_quoted).then_some(())
}

/// `(1.5,-2)` as its coordinates, and as well-known binary.
pub fn write_point(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const LITTLE_ENDIAN_POINT: [u8; 5] = [1, 1, 0, 0, 0];
    let pair = text.strip_prefix(b"(")?.strip_suffix(b")")?;
    let comma = memchr::memchr(b',', pair)?;
    let mut wkb = [0; 21];
    wkb[..5].copy_from_slice(&LITTLE_ENDIAN_POINT);
    let coordinates = [(br#"{"x":"#, &pair[..comma]), (br#","y":"#, &pair[comma + 1..])];
    for ((label, text), bytes) in coordinates.into_iter().zip(wkb[5..].as_chunks_mut().0) {
        out.extend_from_slice(label);
        value::write_json(Spelling::Float8, Separator::T, text, out)?;
        *bytes = literal::float::<f64>(text)?.to_le_bytes();
    }
    out.extend_from_slice(br#","wkb":"#);
    write_bytes(&wkb, out)?;
    out.extend_from_slice(br#","srid":null}"#);
    Some(())
}

/// PostGIS's extended well-known binary, which comes in hex, and the SRID from its header.
pub fn write_geometry(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const HAS_SRID: u32 = 0x2000_0000;
    let word = |at: usize| {
        let mut bytes = [0; 4];
        literal::decode_hex(text.get(2 * at..2 * at + 8)?, &mut bytes)?;
        Some(if text.starts_with(b"00") { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    };
    out.extend_from_slice(br#"{"wkb":"#);
    value::write_json(Spelling::Binary, Separator::T, text, out)?;
    out.extend_from_slice(br#","srid":"#);
    match word(1)? & HAS_SRID {
        0 => out.extend_from_slice(b"null"),
        _ => write_integer(word(5)?.cast_signed(), out),
    }
    out.push(b'}');
    Some(())
}
