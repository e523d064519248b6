//! The dates and times that only MySQL and openGauss's dolphin extension have.

use super::interval::clock;
use super::temporal::leading_time;
use crate::model::{Spelling, Time};

/// The date that stands for none.
pub const ZERO_DATE: &[u8] = b"0000-00-00";

/// Reads the zero date as a server or a format spells it, and gives its time of day. It is in no zone.
#[cold]
pub fn zero_date(text: &[u8]) -> Option<Time> {
    match text.strip_prefix(ZERO_DATE)? {
        [] => Time::new(0, 0, 0, 0),
        [b' ' | b'T', rest @ ..] => {
            let (time, zone) = leading_time(rest)?;
            matches!(zone, [] | [b'Z'] | [b'+' | b'-', ..]).then_some(time)
        }
        _ => None,
    }
}

/// As [`zero_date`], for a value that has a time of day only if its type does.
pub fn zero_date_of(spelling: Spelling, text: &[u8]) -> Option<Time> {
    zero_date(text).filter(|_| (spelling == Spelling::Date) == (text == ZERO_DATE))
}

/// Reads a `time` that may be negative or longer than a day, such as `-838:59:59.5`, as microseconds.
#[cold]
pub fn elapsed(text: &[u8]) -> Option<i64> {
    let micros = clock(str::from_utf8(text).ok()?)?;
    let mut written = Vec::new();
    write_elapsed(micros, &mut written);
    // Minutes above 59, say, are no time.
    (written.starts_with(text) && text.len() + ".000000".len() >= written.len()).then_some(micros)
}

/// Appends such a time, with six decimals.
pub fn write_elapsed(micros: i64, out: &mut Vec<u8>) {
    let (sign, micros) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    out.extend_from_slice(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{fraction:06}").as_bytes());
}
