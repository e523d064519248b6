//! Calendar arithmetic, over the whole range that the servers store.

use chrono_tz::Tz;

use super::scalar::Reason;
use super::types::Type;
use crate::format::ClockReading;
use crate::model::{Date, Time, Timestamp, literal};

pub const OUT_OF_RANGE: Reason = "the date is out of range";

/// In nanoseconds.
pub const SECOND: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * SECOND;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

pub fn midnight(date: Date) -> Timestamp {
    Timestamp::new(date, Timestamp::from_unix(0, 0).time())
}

pub fn time_of_day(time: Time) -> Timestamp {
    Timestamp::new(Date::from_unix_days(0), time)
}

/// Nanoseconds since 1970.
pub fn nanos(moment: Timestamp) -> i128 {
    moment.unix_micros() * 1000 + i128::from(moment.time().nanosecond() % 1000)
}

pub fn from_nanos(nanos: i128) -> Result<Timestamp, Reason> {
    // From 4714-11-24 BC to the end of 5874897.
    if !(-2_440_588 * DAY..2_145_042_906 * DAY).contains(&nanos) {
        return Err(OUT_OF_RANGE);
    }
    Ok(Timestamp::from_unix(nanos.div_euclid(SECOND) as i64, nanos.rem_euclid(SECOND) as u32))
}

/// What a clock shows for a value of this type.
pub fn wall(moment: Timestamp, ty: Type) -> Result<Timestamp, Reason> {
    let Type::TimestampTz(zone) = ty else { return Ok(moment) };
    ClockReading { wall: moment, offset: Some(0) }.in_zone(zone).ok_or(OUT_OF_RANGE)
}

/// The value of this type for what a clock shows.
pub fn from_wall(wall: Timestamp, ty: Type) -> Result<Timestamp, Reason> {
    match ty {
        Type::Date => Ok(midnight(wall.date())),
        Type::Time => Ok(time_of_day(wall.time())),
        _ if wall.date().year() > 294_276 => Err(OUT_OF_RANGE),
        Type::TimestampTz(zone) => ClockReading { wall, offset: None }.in_utc(zone).ok_or(OUT_OF_RANGE),
        _ => Ok(wall),
    }
}

/// What a clock in the zone shows, this many nanoseconds after 1970 began in UTC.
pub fn wall_at(nanos: i128, zone: Tz) -> Result<Timestamp, Reason> {
    wall(from_nanos(nanos)?, Type::TimestampTz(zone))
}

/// Months since the year 0 began.
pub fn months(date: Date) -> i128 {
    i128::from(date.year()) * 12 + i128::from(date.month()) - 1
}

/// This day of the month that [`months`] counts, or its last day if it is shorter.
pub fn in_month(months: i128, day: u8, time: Time) -> Result<Timestamp, Reason> {
    let year = i32::try_from(months.div_euclid(12)).map_err(|_| OUT_OF_RANGE)?;
    let date = (1..=day).rev().find_map(|day| Date::new(year, months.rem_euclid(12) as u8 + 1, day));
    from_nanos(nanos(Timestamp::new(date.ok_or(OUT_OF_RANGE)?, time)))
}

/// From 1 for Monday to 7.
pub fn weekday(date: Date) -> i64 {
    (date.unix_days() + 3).rem_euclid(7) + 1
}

pub fn day_of_year(date: Date) -> i64 {
    Date::new(date.year(), 1, 1).map_or(0, |first| date.unix_days() - first.unix_days() + 1)
}

/// The Thursday of the date's week, whose year the week belongs to in ISO 8601.
pub fn thursday(date: Date) -> Date {
    Date::from_unix_days(date.unix_days() + 4 - weekday(date))
}

/// Appends the value as the servers print it in UTC.
pub fn write(moment: Timestamp, ty: Type, out: &mut Vec<u8>) {
    let era = if ty.has_date() { literal::write_date(moment.date(), out) } else { b"" };
    if ty.has_time() {
        out.extend(ty.has_date().then_some(b' '));
        moment.time().write(out);
        literal::trim_fraction(out);
    }
    if matches!(ty, Type::TimestampTz(_)) {
        out.extend_from_slice(b"+00");
    }
    out.extend_from_slice(era);
}
