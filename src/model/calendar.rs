//! Dates and times over the whole range that the servers store, which is wider than `chrono`'s.

use std::fmt;

/// A day of the proleptic Gregorian calendar. Displays as ISO 8601: `2024-03-09`, `-0043-03-15`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date {
    year: i32,
    month: u8,
    day: u8,
}

/// The calendar repeats every 400 years.
const DAYS_IN_CYCLE: i64 = 146_097;
/// From 0000-03-01, where a year is taken to start so that its leap day comes last, to 1970-01-01.
const DAYS_TO_EPOCH: i64 = 719_468;
const SECONDS_IN_DAY: i64 = 86_400;

impl Date {
    #[inline]
    pub(crate) fn new(year: i32, month: u8, day: u8) -> Option<Self> {
        let length = match month {
            1 | 3 | 5 | 7 | 8 | 10 | 12 => 31,
            4 | 6 | 9 | 11 => 30,
            2 => 28 + u8::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
            _ => return None,
        };
        (1..=length).contains(&day).then_some(Self { year, month, day })
    }

    pub(crate) fn from_unix_days(days: i64) -> Self {
        let days = days + DAYS_TO_EPOCH;
        let (cycle, day) = (days.div_euclid(DAYS_IN_CYCLE), days.rem_euclid(DAYS_IN_CYCLE));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let since_march = (5 * day + 2) / 153;
        Self {
            year: (cycle * 400 + year + i64::from(since_march >= 10)) as i32,
            month: ((since_march + 2) % 12 + 1) as u8,
            day: (day - (153 * since_march + 2) / 5 + 1) as u8,
        }
    }

    /// The year, as ISO 8601 counts: 1 BC is 0, and 44 BC is -43.
    pub fn year(&self) -> i32 {
        self.year
    }

    /// The month, from 1 to 12.
    pub fn month(&self) -> u8 {
        self.month
    }

    /// The day of the month, from 1.
    pub fn day(&self) -> u8 {
        self.day
    }

    /// The number of days since 1970-01-01.
    #[inline]
    pub fn unix_days(&self) -> i64 {
        let year = i64::from(self.year) - i64::from(self.month <= 2);
        let (cycle, year) = (year.div_euclid(400), year.rem_euclid(400));
        let since_march = (i64::from(self.month) + 9) % 12;
        let day = (153 * since_march + 2) / 5 + i64::from(self.day) - 1;
        cycle * DAYS_IN_CYCLE + 365 * year + year / 4 - year / 100 + day - DAYS_TO_EPOCH
    }

    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        if (0..=9999).contains(&self.year) {
            let ([y0, y1], [y2, y3]) = (pair((self.year / 100) as u8), pair((self.year % 100) as u8));
            out.extend_from_slice(&[y0, y1, y2, y3]);
        } else {
            out.extend_from_slice(format!("{:+05}", self.year).as_bytes());
        }
        self.write_month_and_day(out);
    }

    #[inline]
    pub(super) fn write_month_and_day(&self, out: &mut Vec<u8>) {
        let ([m0, m1], [d0, d1]) = (pair(self.month), pair(self.day));
        out.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
    }
}

/// A time of day, from `00:00:00` to `24:00:00`. Displays as `08:05:00.250000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    hour: u8,
    minute: u8,
    second: u8,
    nanosecond: u32,
}

impl Time {
    #[inline]
    pub(crate) fn new(hour: u8, minute: u8, second: u8, nanosecond: u32) -> Option<Self> {
        let within_day = hour < 24 && minute < 60 && second < 60 && nanosecond < 1_000_000_000;
        let end_of_day = (hour, minute, second, nanosecond) == (24, 0, 0, 0);
        (within_day || end_of_day).then_some(Self { hour, minute, second, nanosecond })
    }

    /// The hour, from 0 to 24.
    pub fn hour(&self) -> u8 {
        self.hour
    }

    /// The minute, from 0 to 59.
    pub fn minute(&self) -> u8 {
        self.minute
    }

    /// The second, from 0 to 59.
    pub fn second(&self) -> u8 {
        self.second
    }

    /// The fraction of the second, in nanoseconds. The servers store microseconds.
    pub fn nanosecond(&self) -> u32 {
        self.nanosecond
    }

    /// The number of microseconds since midnight.
    #[inline]
    pub fn micros(&self) -> i64 {
        self.seconds() * 1_000_000 + i64::from(self.nanosecond / 1000)
    }

    #[inline]
    fn seconds(&self) -> i64 {
        i64::from(self.hour) * 3600 + i64::from(self.minute) * 60 + i64::from(self.second)
    }

    /// Always six digits after the point, so that times sort as text; nine if six would lose some.
    #[inline]
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let (micros, nanos) = (self.nanosecond / 1000, self.nanosecond % 1000);
        let ([h0, h1], [m0, m1], [s0, s1]) = (pair(self.hour), pair(self.minute), pair(self.second));
        let ([a, b], [c, d], [e, f]) =
            (pair((micros / 10_000) as u8), pair((micros / 100 % 100) as u8), pair((micros % 100) as u8));
        out.extend_from_slice(&[h0, h1, b':', m0, m1, b':', s0, s1, b'.', a, b, c, d, e, f]);
        if nanos != 0 {
            out.push(b'0' + (nanos / 100) as u8);
            out.extend_from_slice(&pair((nanos % 100) as u8));
        }
    }
}

/// A date and a time of day. Displays as `2024-03-09T08:05:00.250000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    pub(super) date: Date,
    pub(super) time: Time,
}

impl Timestamp {
    pub(crate) fn new(date: Date, time: Time) -> Self {
        Self { date, time }
    }

    pub(crate) fn from_unix_micros(micros: i64) -> Self {
        Self::from_unix(micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) as u32 * 1000)
    }

    pub(crate) fn from_unix(seconds: i64, nanosecond: u32) -> Self {
        let (days, seconds) = (seconds.div_euclid(SECONDS_IN_DAY), seconds.rem_euclid(SECONDS_IN_DAY));
        let (hour, minute, second) =
            ((seconds / 3600) as u8, (seconds / 60 % 60) as u8, (seconds % 60) as u8);
        Self { date: Date::from_unix_days(days), time: Time { hour, minute, second, nanosecond } }
    }

    pub(crate) fn plus_seconds(self, seconds: i64) -> Self {
        Self::from_unix(
            self.date.unix_days() * SECONDS_IN_DAY + self.time.seconds() + seconds,
            self.time.nanosecond,
        )
    }

    /// The date.
    pub fn date(&self) -> Date {
        self.date
    }

    /// The time of day.
    pub fn time(&self) -> Time {
        self.time
    }

    /// The number of microseconds since 1970-01-01T00:00:00. The latest timestamps overflow an `i64`.
    #[inline]
    pub fn unix_micros(&self) -> i128 {
        i128::from(self.date.unix_days() * SECONDS_IN_DAY) * 1_000_000 + i128::from(self.time.micros())
    }

    #[inline]
    pub(crate) fn write(&self, separator: u8, out: &mut Vec<u8>) {
        self.date.write(out);
        out.push(separator);
        self.time.write(out);
    }
}

#[inline]
fn pair(number: u8) -> [u8; 2] {
    [b'0' + number / 10, b'0' + number % 10]
}

fn display(f: &mut fmt::Formatter<'_>, write: impl FnOnce(&mut Vec<u8>)) -> fmt::Result {
    let mut text = Vec::new();
    write(&mut text);
    f.pad(&String::from_utf8_lossy(&text))
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(f, |out| self.write(out))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(f, |out| self.write(out))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(f, |out| self.write(b'T', out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calendar_agrees_with_chrono() {
        let (two_cycles, far) = (-DAYS_IN_CYCLE..DAYS_IN_CYCLE, -90_000_000..90_000_000);
        for days in two_cycles.chain(far.step_by(9973)) {
            let date = Date::from_unix_days(days);
            let expected = chrono::DateTime::from_timestamp(days * SECONDS_IN_DAY, 0).unwrap().date_naive();
            assert_eq!(date.to_string(), expected.to_string());
            assert_eq!(Date::new(date.year, date.month, date.day).map(|date| date.unix_days()), Some(days));
        }
    }

    #[test]
    fn a_fraction_before_the_epoch_counts_forward_from_its_second() {
        let timestamp = Timestamp::from_unix_micros(-500);
        assert_eq!(timestamp.to_string(), "1969-12-31T23:59:59.999500");
        assert_eq!(timestamp.unix_micros(), -500);
    }
}
