use super::number::split_digits;
use crate::model::{Date, Time, Timestamp};

/// A date or a timestamp, or one of the two values that lie beyond them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bounded<T> {
    Finite(T),
    Infinity,
    NegativeInfinity,
}

/// Reads `2024-03-09`.
#[inline]
pub fn date(text: &[u8]) -> Option<Bounded<Date>> {
    bounded(text, |text, before_christ| whole(leading_date(text, before_christ)?))
}

/// Reads `08:05:00.25`.
#[inline]
pub fn time(text: &[u8]) -> Option<Time> {
    whole(leading_time(text)?)
}

/// Reads `16:05:00.25+08`, and gives that time of day in UTC.
pub fn time_tz(text: &[u8]) -> Option<Time> {
    let (time, offset) = leading_time(text)?;
    Some(in_utc(Timestamp { date: Date::new(1970, 1, 1)?, time }, offset)?.time())
}

/// Reads `2024-03-09 08:05:00.25`.
#[inline]
pub fn timestamp(text: &[u8]) -> Option<Bounded<Timestamp>> {
    bounded(text, |text, before_christ| whole(leading_timestamp(text, before_christ)?))
}

/// Reads `2024-03-09 16:05:00.25+08`, and gives that moment in UTC.
#[inline]
pub fn timestamp_tz(text: &[u8]) -> Option<Bounded<Timestamp>> {
    bounded(text, |text, before_christ| match leading_timestamp(text, before_christ)? {
        (utc, b"+00") => Some(utc),
        (local, offset) => in_utc(local, offset),
    })
}

fn in_utc(local: Timestamp, offset: &[u8]) -> Option<Timestamp> {
    match offset {
        [b'+', offset @ ..] => Some(local.plus_seconds(-offset_seconds(offset)?)),
        [b'-', offset @ ..] => Some(local.plus_seconds(offset_seconds(offset)?)),
        _ => None,
    }
}

#[inline]
fn bounded<T>(text: &[u8], finite: impl FnOnce(&[u8], bool) -> Option<T>) -> Option<Bounded<T>> {
    match text {
        b"infinity" => Some(Bounded::Infinity),
        b"-infinity" => Some(Bounded::NegativeInfinity),
        _ => {
            let without_era = text.strip_suffix(b" BC");
            finite(without_era.unwrap_or(text), without_era.is_some()).map(Bounded::Finite)
        }
    }
}

#[inline]
fn whole<T>((value, rest): (T, &[u8])) -> Option<T> {
    rest.is_empty().then_some(value)
}

#[inline]
fn leading_timestamp(text: &[u8], before_christ: bool) -> Option<(Timestamp, &[u8])> {
    let (date, rest) = leading_date(text, before_christ)?;
    let (time, rest) = leading_time(rest.strip_prefix(b" ")?)?;
    Some((Timestamp { date, time }, rest))
}

#[inline]
fn leading_date(text: &[u8], before_christ: bool) -> Option<(Date, &[u8])> {
    let (year, rest) = split_digits(text);
    let (&[b'-', m0, m1, b'-', d0, d1], rest) = rest.split_first_chunk()? else { return None };
    let year = (4..=7).contains(&year.len()).then(|| number(year) as i32)?;
    let year = if before_christ { 1 - year } else { year };
    Some((Date::new(year, pair(m0, m1)?, pair(d0, d1)?)?, rest))
}

#[inline]
pub(super) fn leading_time(text: &[u8]) -> Option<(Time, &[u8])> {
    const NANOSECONDS_IN_LAST_DIGIT: [u32; 9] =
        [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
    let (&[h0, h1, b':', m0, m1, b':', s0, s1], rest) = text.split_first_chunk()? else { return None };
    let (nanosecond, rest) = match rest.strip_prefix(b".").map(split_digits) {
        Some((digits, rest)) => {
            let unit = NANOSECONDS_IN_LAST_DIGIT.get(digits.len().checked_sub(1)?)?;
            (number(digits) * unit, rest)
        }
        None => (0, rest),
    };
    Some((Time::new(pair(h0, h1)?, pair(m0, m1)?, pair(s0, s1)?, nanosecond)?, rest))
}

fn offset_seconds(text: &[u8]) -> Option<i64> {
    let mut units = [3600, 60, 1].into_iter();
    text.split(|&byte| byte == b':').try_fold(0, |seconds, part| match *part {
        [tens, ones] => Some(seconds + i64::from(pair(tens, ones)?) * units.next()?),
        _ => None,
    })
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<u8> {
    (tens.is_ascii_digit() & ones.is_ascii_digit()).then(|| (tens - b'0') * 10 + (ones - b'0'))
}

/// The value of at most nine digits.
#[inline]
fn number(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}
