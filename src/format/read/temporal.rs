//! Dates and times as GoldenGate, SeaTunnel and this crate spell them.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use crate::model::{Date, Spelling, Time, Timestamp, literal};

/// A reading of a clock, and how many seconds that clock is ahead of UTC, if that is known.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub wall: Timestamp,
    pub offset: Option<i64>,
}

/// The last year of either server's `date`.
const MAX_YEAR: u32 = 5_874_897;

impl ClockReading {
    /// Reads a date, perhaps with a time, perhaps with a zone.
    pub fn parse(text: &str) -> Option<Self> {
        let mut text = Scanner(text);
        let date = text.date()?;
        if text.0.is_empty() {
            return Some(Self { wall: Timestamp::new(date, Time::new(0, 0, 0, 0)?), offset: None });
        }
        text.skip(&[' ', 'T', ':']);
        let wall = Timestamp::new(date, text.time()?);
        let offset = match text.0.trim_ascii_start() {
            "" => None,
            "Z" => Some(0),
            offset if offset.starts_with(['+', '-']) => Some(Scanner(offset).offset()?),
            region => Some(offset_at_wall(wall, region.parse().ok()?)?),
        };
        Some(Self { wall, offset })
    }

    /// The time in UTC, taking a clock of no known zone to be in `zone`.
    pub fn in_utc(self, zone: Tz) -> Option<Timestamp> {
        Some(self.wall.plus_seconds(-self.offset.or_else(|| offset_at_wall(self.wall, zone))?))
    }

    /// The time on a clock in `zone`, unless its own zone is unknown.
    pub fn in_zone(self, zone: Tz) -> Option<Timestamp> {
        let Some(offset) = self.offset else { return Some(self.wall) };
        let utc = self.wall.plus_seconds(-offset);
        Some(utc.plus_seconds(offset_at_utc(utc, zone)?))
    }
}

/// Appends the server's text for a value of one of the four temporal spellings.
pub fn write_text(text: &str, spelling: Spelling, zone: Tz, out: &mut Vec<u8>) -> Option<()> {
    if spelling == Spelling::Time {
        let mut scanner = Scanner(text);
        match scanner.time().filter(|_| scanner.0.is_empty()) {
            Some(time) => time.write(out),
            None => literal::write_elapsed(literal::elapsed(text.as_bytes())?, out),
        }
    } else if text.as_bytes().starts_with(literal::ZERO_DATE) {
        let time = literal::zero_date(text.as_bytes())?;
        out.extend_from_slice(literal::ZERO_DATE);
        if spelling != Spelling::Date {
            out.push(b' ');
            time.write(out);
        } else if time.micros() != 0 {
            return None;
        }
    } else if matches!(text, "infinity" | "-infinity") {
        out.extend_from_slice(text.as_bytes());
    } else {
        write(ClockReading::parse(text)?, spelling, zone, out)?;
    }
    Some(())
}

pub fn write(time: ClockReading, spelling: Spelling, zone: Tz, out: &mut Vec<u8>) -> Option<()> {
    let value = if spelling == Spelling::TimestampTz { time.in_utc(zone)? } else { time.in_zone(zone)? };
    let (date, time) = (value.date(), value.time());
    if spelling == Spelling::Time {
        time.write(out);
        return Some(());
    }
    let era = literal::write_date(date, out);
    if spelling != Spelling::Date {
        out.push(b' ');
        time.write(out);
    } else if Some(time) != Time::new(0, 0, 0, 0) {
        return None;
    }
    out.extend_from_slice(if spelling == Spelling::TimestampTz { b"+00" } else { b"" });
    out.extend_from_slice(era);
    Some(())
}

fn offset_at_utc(utc: Timestamp, zone: Tz) -> Option<i64> {
    if zone == Tz::UTC {
        return Some(0);
    }
    let seconds = i64::try_from(utc.unix_micros().div_euclid(1_000_000)).ok()?;
    let utc = DateTime::from_timestamp(seconds, 0)?.naive_utc();
    Some(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc().into())
}

/// A time that clocks showed twice, or skipped, takes the offset from before they changed.
fn offset_at_wall(wall: Timestamp, zone: Tz) -> Option<i64> {
    const DAY: i64 = 86_400;
    let [earlier, later] = [-DAY, DAY].map(|shift| offset_at_utc(wall.plus_seconds(shift), zone));
    let holds = |offset: &i64| offset_at_utc(wall.plus_seconds(-offset), zone) == Some(*offset);
    earlier.filter(holds).or(later.filter(holds)).or(earlier)
}

struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    /// `2024-03-09`, `-0043-03-15`, `2024/3/9`, `2024.03.09`, `2024年03月09日` or `20240309`.
    fn date(&mut self) -> Option<Date> {
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        self.skip(&['-', '+']);
        let (year, month, day) = if self.digits() >= 8 {
            (self.number(4, 4)?, self.number(2, 2)?, self.number(2, 2)?)
        } else {
            let year = self.number(4, 7).filter(|_| self.skip(&['-', '/', '.', '年']))?;
            let month = self.number(1, 2).filter(|_| self.skip(&['-', '/', '.', '月']))?;
            (year, month, self.number(1, 2)?)
        };
        self.skip(&['日']);
        Date::new(sign * (year <= MAX_YEAR).then_some(year as i32)?, month as u8, day as u8)
    }

    /// `08:05:00.25`, `08:05`, `08时05分00秒` or `080500`.
    fn time(&mut self) -> Option<Time> {
        let (hour, minute, second) = if self.digits() == 6 {
            (self.number(2, 2)?, self.number(2, 2)?, self.number(2, 2)?)
        } else {
            let hour = self.number(1, 2).filter(|_| self.skip(&[':', '时']))?;
            let minute = self.number(2, 2)?;
            (hour, minute, if self.skip(&[':', '分']) { self.number(2, 2)? } else { 0 })
        };
        let mut nanosecond = 0;
        if self.skip(&['.']) {
            let missing = 9_usize.checked_sub(self.digits())?;
            nanosecond = self.number(1, 9)? * 10_u32.pow(missing as u32);
        }
        self.skip(&['秒']);
        Time::new(hour as u8, minute as u8, second as u8, nanosecond)
    }

    /// The whole text as `+08`, `+0800`, `+08:00` or `+08:05:43`.
    fn offset(mut self) -> Option<i64> {
        let sign = if self.0.starts_with('-') { -1 } else { 1 };
        self.skip(&['-', '+']);
        let mut seconds = self.number(2, 2).filter(|&hours| hours <= 18)? * 3600;
        for unit in [60, 1] {
            if self.skip(&[':']) || !self.0.is_empty() {
                seconds += self.number(2, 2).filter(|&count| count < 60)? * unit;
            }
        }
        self.0.is_empty().then_some(sign * i64::from(seconds))
    }

    fn digits(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let (digits, rest) = self.0.split_at(Some(self.digits().min(most)).filter(|&count| count >= least)?);
        self.0 = rest;
        digits.parse().ok()
    }

    fn skip(&mut self, any: &[char]) -> bool {
        self.0.strip_prefix(any).map(|rest| self.0 = rest).is_some()
    }
}
