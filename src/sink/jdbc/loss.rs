//! The types that take a text which they cannot hold, and drop part of it without a word.

use super::reading::DateTime;
use super::types::{interval_step, second_digits};
use crate::model::ColumnType;
use crate::model::literal::{self, Bounded, Interval};

pub const SECONDS_ROUNDED: &str = "its seconds would be rounded";
pub const TIME_LOST: &str = "its time of day would be lost";

/// What a column of this type would do to the text, if it would not keep it whole. The checks of numbers and
/// timestamps are the [codec's](super::value::Codec), which reads those anyway.
pub fn of(ty: &ColumnType, text: &[u8]) -> Option<&'static str> {
    Some(match &*ty.name {
        "time" | "timetz" if DateTime::parse(text).is_some() => "its date would be lost",
        "time" if literal::time_tz(text).is_some() => "its zone would be lost",
        "time" | "timetz" | "interval" if decimals(text) > second_digits(ty) as usize => SECONDS_ROUNDED,
        "interval" if !has_fields_for(ty, text) => "the column lacks its smallest field",
        "daterange" | "datemultirange" if text.contains(&b':') => TIME_LOST,
        // Every session's `lc_monetary` is C.
        "money" if decimals(text) > 2 => "it would be rounded",
        "oid" if text.starts_with(b"-") => "it is negative",
        "name" if text.len() > 63 => "it is too long",
        // A byte beyond ASCII prints as `\ooo`.
        "char" if !matches!(text, [] | [_] | [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7']) => {
            "it is too long"
        }
        _ => return None,
    })
}

/// How many digits after the last point count.
fn decimals(text: &[u8]) -> usize {
    let after = memchr::memrchr(b'.', text).map_or(&[][..], |point| &text[point + 1..]);
    let digits = after.iter().take_while(|byte| byte.is_ascii_digit());
    digits.zip(1..).filter(|&(&digit, _)| digit != b'0').last().map_or(0, |(_, place)| place)
}

fn has_fields_for(ty: &ColumnType, text: &[u8]) -> bool {
    let step = interval_step(ty);
    match literal::interval(text) {
        Some(Bounded::Finite(Interval { months, days, micros })) => match step {
            Interval { months: 1.., .. } => (months % step.months, days, micros) == (0, 0, 0),
            Interval { days: 1.., .. } => micros == 0,
            _ => micros % step.micros == 0,
        },
        Some(_) => true,
        // A bare number counts the smallest field. What another spelling holds, only the server knows.
        None => literal::is_integer(text) || step <= Interval { micros: 1_000_000, ..Interval::default() },
    }
}
