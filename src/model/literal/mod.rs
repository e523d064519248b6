//! Reads the text that servers print for a value, as each [`Spelling`](super::Spelling) describes
//! it. Every reader gives `None` for text that does not fit; [`misfit`] makes the error.

mod array;
mod binary;
mod interval;
mod mysql;
mod number;
mod print;
mod temporal;

use std::borrow::Cow;

pub use array::{ArrayReader, Token, elements};
pub use binary::{append_hex, decode_hex, hex_digits};
pub use interval::{Interval, interval};
pub use mysql::{ZERO_DATE, elapsed, write_elapsed, zero_date, zero_date_of};
pub use number::{Decimal, NonFinite, float, integer, is_integer};
pub use print::{trim_fraction, write_bytea, write_date};
pub use temporal::{Bounded, date, time, time_tz, timestamp, timestamp_tz};

use super::{Datum, Error, Row};

/// Reads a boolean.
#[inline]
pub fn boolean(text: &[u8]) -> Option<bool> {
    match text {
        b"t" | b"true" | b"1" => Some(true),
        b"f" | b"false" | b"0" => Some(false),
        _ => None,
    }
}

/// As much of a value as a message shows.
pub fn excerpt(text: &[u8]) -> Cow<'_, str> {
    const SHOWN_BYTES: usize = 64;
    String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)])
}

/// The error for a value whose text does not fit its column's type.
#[cold]
pub fn misfit(row: Row<'_>, index: usize) -> Error {
    let column = &row.table().columns()[index];
    let shown = match row.datum(index) {
        Datum::Text(text) => excerpt(text),
        Datum::Null | Datum::Absent => "".into(),
    };
    let brackets = if column.ty.array_delimiter.is_some() { "[]" } else { "" };
    Error::fatal(format!(
        "column {} of table {} holds {shown:?}, which is not a valid {}{brackets}, in row {}. \
         Leave the column out with column.exclude.list, or correct the value and run `gauss-cdc resnapshot`",
        column.name(),
        row.table().name(),
        column.ty.name,
        row.describe_key(),
    ))
}
