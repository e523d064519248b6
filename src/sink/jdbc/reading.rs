//! Numbers and dates, reduced so that two spellings of one value are equal.

use crate::model::literal::{self, Bounded, Decimal};
use crate::model::{Date, Time};

/// A number as its significant digits, times a power of ten.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Digits {
    negative: bool,
    digits: Vec<u8>,
    exponent: i64,
}

impl Digits {
    pub fn of(number: Decimal<'_>) -> Self {
        let all = number.whole.iter().chain(number.fraction).copied();
        let mut digits: Vec<_> = all.skip_while(|&digit| digit == b'0').collect();
        let zeros = digits.iter().rev().take_while(|&&digit| digit == b'0').count();
        digits.truncate(digits.len() - zeros);
        if digits.is_empty() {
            return Self::default();
        }
        let written = match number.exponent {
            [] => 0,
            text => String::from_utf8_lossy(text).parse().unwrap_or(i32::MIN),
        };
        let exponent = i64::from(written) + zeros as i64 - number.fraction.len() as i64;
        Self { negative: number.negative, digits, exponent }
    }

    /// The least scale that holds the number.
    pub fn scale(&self) -> i64 {
        if self.digits.is_empty() { i64::MIN } else { -self.exponent }
    }
}

/// A finite date or timestamp, in UTC if it had an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DateTime {
    pub date: Date,
    /// `None` at midnight.
    pub time: Option<Time>,
}

impl DateTime {
    /// Reads a server's text, or ISO 8601 with a `T` and a `Z`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::from_server(text).or_else(|| {
            Self::from_server(
                str::from_utf8(text).ok()?.replacen('T', " ", 1).trim_end_matches('Z').as_bytes(),
            )
        })
    }

    fn from_server(text: &[u8]) -> Option<Self> {
        if let Some(Bounded::Finite(it)) = literal::timestamp(text).or_else(|| literal::timestamp_tz(text)) {
            let time = Some(it.time()).filter(|time| time.micros() != 0 || time.nanosecond() != 0);
            return Some(Self { date: it.date(), time });
        }
        if let Bounded::Finite(date) = literal::date(text)? { Some(Self { date, time: None }) } else { None }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        self.date.write(out);
        if let Some(time) = self.time {
            out.push(b' ');
            time.write(out);
        }
    }
}
