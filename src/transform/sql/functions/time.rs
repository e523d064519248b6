//! Dates and times. Fields and days are those of a clock in the value's zone.

use chrono_tz::Tz;

use super::time_format::TimeFormat;
use super::{Bound, Call, Function, function, volatile};
use crate::job::time_zone;
use crate::model::Timestamp;
use crate::transform::sql::moment::{self, DAY, MONTHS, SECOND, WEEKDAYS};
use crate::transform::sql::scalar::Scalar;
use crate::transform::sql::types::Type::{self, BigInt, Bool, Int, Text};
use crate::transform::sql::{decimal, excerpt};

pub const FUNCTIONS: &[Function] = &[
    volatile(&["NOW", "CURRENT_TIMESTAMP"], 0..=0, |c| now(c, Type::Timestamp)),
    volatile(&["CURRENT_DATE"], 0..=0, |c| now(c, Type::Date)),
    volatile(&["CURRENT_TIME"], 0..=0, |c| now(c, Type::Time)),
    function(&["DATEADD", "TIMESTAMPADD"], 2..=3, add),
    function(&["DATEDIFF"], 2..=3, difference),
    function(&["DATE_TRUNC"], 1..=2, truncate),
    function(&["EXTRACT"], 2..=2, |c| extract(&c.required_setting(1, "field")?, c.keeping(1))),
    function(&["YEAR"], 1..=1, |c| extract("YEAR", c)),
    function(&["QUARTER"], 1..=1, |c| extract("QUARTER", c)),
    function(&["MONTH"], 1..=1, |c| extract("MONTH", c)),
    function(&["WEEK"], 1..=1, |c| extract("WEEK", c)),
    function(&["DAY_OF_YEAR"], 1..=1, |c| extract("DOY", c)),
    function(&["DAY_OF_MONTH"], 1..=1, |c| extract("DAY", c)),
    function(&["DAY_OF_WEEK"], 1..=1, |c| extract("ISODOW", c)),
    function(&["HOUR"], 1..=1, |c| extract("HOUR", c)),
    function(&["MINUTE"], 1..=1, |c| extract("MINUTE", c)),
    function(&["SECOND"], 1..=1, |c| extract("SECOND", c)),
    function(&["DAYNAME"], 1..=1, |c| {
        field(c, Needs::Date, Text, |wall| WEEKDAYS[moment::weekday(wall.date()) as usize - 1].into())
    }),
    function(&["MONTHNAME"], 1..=1, |c| {
        field(c, Needs::Date, Text, |wall| MONTHS[usize::from(wall.date().month()) - 1].into())
    }),
    function(&["FORMATDATETIME"], 2..=2, format),
    function(&["TO_CHAR"], 1..=2, |c| match c.ty(0) {
        _ if c.arguments.len() == 1 => Ok(c.taking(&[Text])?.arguments.remove(0)),
        ty if ty.is_number() || matches!(ty, Text | Bool) => Ok(c.taking(&[Text])?.arguments.remove(0)),
        _ => format(c),
    }),
    function(&["FROM_UNIXTIME"], 2..=3, |c| {
        let ty = Type::TimestampTz(zone(&c, 2)?);
        let format = TimeFormat::for_writing(&c.required_setting(1, "format")?, ty)?;
        c.keeping(1).taking(&[BigInt])?.gives(Text, move |a| {
            let moment = moment::from_nanos(i128::from(a.int(0)) * SECOND)?;
            a.build(|out| format.write(moment, ty, out))
        })
    }),
    function(&["PARSEDATETIME", "TO_DATE"], 2..=2, |c| {
        let (format, ty) = TimeFormat::for_reading(&c.required_setting(1, "format")?, c.zone)?;
        c.keeping(1).taking(&[Text])?.gives(ty, move |a| {
            format.read(a.text(0), ty).map(Scalar::from).ok_or("the text does not fit the format")
        })
    }),
    function(&["IS_DATE"], 2..=2, |c| {
        let (format, ty) = TimeFormat::for_reading(&c.required_setting(1, "format")?, c.zone)?;
        c.keeping(1).taking(&[Text])?.gives(Bool, move |a| Ok(format.read(a.text(0), ty).is_some().into()))
    }),
    function(&["AT TIME ZONE"], 2..=2, |c| {
        let (from, to) = (c.zone, zone(&c, 1)?);
        c.keeping(1).taking(&[Type::TimestampTz(from)])?.arguments.remove(0).cast(Type::TimestampTz(to), from)
    }),
];

#[derive(Clone, Copy)]
enum Needs {
    Date,
    /// A date's time is midnight, so any type will do.
    Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Months(i128),
    /// Days of the calendar, which are not all 24 hours long.
    Days(i128),
    Nanos(i128),
}

impl Unit {
    /// Days, unless the argument says otherwise.
    fn of(call: &Call, index: usize) -> Bound<Self> {
        let name = call.setting(index, "unit")?.unwrap_or_else(|| "DAY".to_owned());
        Ok(match &*name.to_ascii_uppercase() {
            "YEAR" => Self::Months(12),
            "QUARTER" => Self::Months(3),
            "MONTH" => Self::Months(1),
            "WEEK" => Self::Days(7),
            "DAY" => Self::Days(1),
            "DAYTIME" => Self::Nanos(DAY),
            "HOUR" => Self::Nanos(3600 * SECOND),
            "MINUTE" => Self::Nanos(60 * SECOND),
            "SECOND" => Self::Nanos(SECOND),
            "MILLISECOND" => Self::Nanos(1_000_000),
            "MICROSECOND" => Self::Nanos(1000),
            "NANOSECOND" => Self::Nanos(1),
            _ => {
                return Err(format!(
                    "{} knows no unit {}. Use YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND or MILLISECOND",
                    call.name,
                    excerpt(&name)
                ));
            }
        })
    }

    fn needs(self) -> Needs {
        if matches!(self, Self::Nanos(_)) { Needs::Time } else { Needs::Date }
    }
}

/// The type in which the first few arguments are taken.
fn temporal(call: &Call, count: usize, needs: Needs) -> Bound<Type> {
    match (call.common(&call.arguments[..count])?, needs) {
        (Type::Null | Type::Untyped, _) => Ok(Type::Timestamp),
        (Type::Time, Needs::Time) => Ok(Type::Time),
        (ty, _) if ty.has_date() => Ok(ty),
        (_, Needs::Date) => Err(call.misfit(&call.arguments[0], "a date or a timestamp")),
        (_, Needs::Time) => Err(call.misfit(&call.arguments[0], "a date, a time or a timestamp")),
    }
}

fn zone(call: &Call, index: usize) -> Bound<Tz> {
    let Some(name) = call.setting(index, "zone")? else { return Ok(call.zone) };
    time_zone(&name).map_err(|rule| format!("the zone {} of {} {rule}", excerpt(&name), call.name))
}

fn now(call: Call, ty: Type) -> Bound {
    let zone = call.zone;
    call.gives(ty, move |a| {
        moment::from_wall(moment::wall_at(i128::from(a.now) * 1000, zone)?, ty).map(Scalar::from)
    })
}

fn add(call: Call) -> Bound {
    let unit = Unit::of(&call, 2)?;
    let ty = match (temporal(&call, 1, unit.needs())?, unit) {
        (Type::Date, Unit::Nanos(_)) => Type::Timestamp,
        (ty, _) => ty,
    };
    call.keeping(2).taking(&[ty, BigInt])?.gives(ty, move |a| {
        let (Some(start), count) = (a.moment(0), i128::from(a.int(1))) else { return Ok(a.get(0)) };
        let later = |start, nanos| moment::from_nanos(moment::nanos(start) + nanos);
        let sum = match unit {
            Unit::Nanos(size) if ty == Type::Time => {
                moment::from_nanos((moment::nanos(start) + count * size).rem_euclid(DAY))
            }
            Unit::Nanos(size) => moment::from_wall(later(start, count * size)?, Type::Timestamp),
            _ if count == 0 => Ok(start),
            Unit::Days(size) => moment::from_wall(later(moment::wall(start, ty)?, count * size * DAY)?, ty),
            Unit::Months(size) => {
                let wall = moment::wall(start, ty)?;
                let months = moment::months(wall.date()) + count * size;
                moment::from_wall(moment::in_month(months, wall.date().day(), wall.time())?, ty)
            }
        };
        sum.map(Scalar::from)
    })
}

/// Whole units from the first value to the second, as SeaTunnel counts them: days, months and years
/// go by the dates alone.
fn difference(call: Call) -> Bound {
    let unit = Unit::of(&call, 2)?;
    let ty = temporal(&call, 2, unit.needs())?;
    call.keeping(2).taking(&[ty])?.gives(BigInt, move |a| {
        let Some((start, end)) = a.moment(0).zip(a.moment(1)) else { return Ok(Scalar::Null) };
        let (from, to) = (moment::wall(start, ty)?.date(), moment::wall(end, ty)?.date());
        let elapsed = moment::nanos(end) - moment::nanos(start);
        let count = match unit {
            Unit::Days(1) => (to.unix_days() - from.unix_days()).into(),
            Unit::Days(size) => elapsed / (size * DAY),
            Unit::Nanos(size) => elapsed / size,
            Unit::Months(size) => {
                let days = (moment::months(to) - moment::months(from)) * 32 + i128::from(to.day())
                    - i128::from(from.day());
                days / 32 / size
            }
        };
        count.try_into().map(Scalar::Int).map_err(|_| decimal::OUT_OF_RANGE)
    })
}

fn truncate(call: Call) -> Bound {
    let unit = Unit::of(&call, 1)?;
    let ty = temporal(&call, 1, unit.needs())?;
    call.keeping(1).taking(&[ty])?.gives(ty, move |a| {
        let Some(value) = a.moment(0) else { return Ok(a.get(0)) };
        let wall = moment::wall(value, ty)?;
        let day = moment::midnight(wall.date());
        let start = match unit {
            // By the moment, since a clock that was set back shows an hour twice.
            Unit::Nanos(size) => {
                moment::from_nanos(moment::nanos(value) - moment::nanos(wall).rem_euclid(size))
            }
            Unit::Days(size) => {
                let days_in = i128::from(moment::weekday(day.date()) - 1) % size;
                moment::from_wall(moment::from_nanos(moment::nanos(day) - days_in * DAY)?, ty)
            }
            Unit::Months(size) => {
                let months = moment::months(day.date()).div_euclid(size) * size;
                moment::from_wall(moment::in_month(months, 1, day.time())?, ty)
            }
        };
        start.map(Scalar::from)
    })
}

fn extract(name: &str, call: Call) -> Bound {
    fn year(wall: Timestamp) -> i64 {
        wall.date().year().into()
    }
    /// The first century began with the year 1, and the one before it is -1.
    fn ordinal(wall: Timestamp, years: i64) -> i64 {
        (year(wall) - 1).div_euclid(years) + i64::from(year(wall) > 0)
    }
    let (needs, read): (_, fn(Timestamp) -> i64) = match &*name.to_ascii_uppercase() {
        "EPOCH" => return epoch(call),
        "MILLENNIUM" => (Needs::Date, |wall| ordinal(wall, 1000)),
        "CENTURY" => (Needs::Date, |wall| ordinal(wall, 100)),
        "DECADE" => (Needs::Date, |wall| year(wall).div_euclid(10)),
        "YEAR" => (Needs::Date, year),
        "ISOYEAR" => (Needs::Date, |wall| moment::thursday(wall.date()).year().into()),
        "QUARTER" => (Needs::Date, |wall| wall.date().month().div_ceil(3).into()),
        "MONTH" => (Needs::Date, |wall| wall.date().month().into()),
        "WEEK" => (Needs::Date, |wall| (moment::day_of_year(moment::thursday(wall.date())) + 6) / 7),
        "DAY" => (Needs::Date, |wall| wall.date().day().into()),
        "DOY" | "DAYOFYEAR" => (Needs::Date, |wall| moment::day_of_year(wall.date())),
        "DOW" | "DAYOFWEEK" => (Needs::Date, |wall| moment::weekday(wall.date()) % 7),
        "ISODOW" => (Needs::Date, |wall| moment::weekday(wall.date())),
        "HOUR" => (Needs::Time, |wall| wall.time().hour().into()),
        "MINUTE" => (Needs::Time, |wall| wall.time().minute().into()),
        "SECOND" => (Needs::Time, |wall| wall.time().second().into()),
        "MILLISECOND" => (Needs::Time, |wall| wall.time().micros() / 1000 % 1000),
        "MILLISECONDS" => (Needs::Time, |wall| wall.time().micros() / 1000 % 60_000),
        "MICROSECONDS" => (Needs::Time, |wall| wall.time().micros() % 60_000_000),
        _ => {
            return Err(format!(
                "EXTRACT knows no field {}. Use one such as YEAR, DOW or EPOCH",
                excerpt(name)
            ));
        }
    };
    field(call, needs, Int, move |wall| Scalar::Int(read(wall)))
}

/// A function of what a clock shows. An infinity has no fields.
fn field(
    call: Call,
    needs: Needs,
    gives: Type,
    read: impl Fn(Timestamp) -> Scalar<'static> + Send + Sync + 'static,
) -> Bound {
    let ty = temporal(&call, 1, needs)?;
    call.taking(&[ty])?.gives(gives, move |a| match a.moment(0) {
        Some(value) => Ok(read(moment::wall(value, ty)?)),
        None => Ok(Scalar::Null),
    })
}

fn epoch(call: Call) -> Bound {
    let ty = temporal(&call, 1, Needs::Time)?;
    call.taking(&[ty])?.gives(Type::Decimal, |a| {
        let Some(value) = a.moment(0) else { return Ok(Scalar::Null) };
        let seconds = decimal::write(itoa::Buffer::new().format(moment::nanos(value)), 9, a.memory)?;
        Ok(Scalar::Decimal(decimal::trim_scale(seconds)))
    })
}

fn format(call: Call) -> Bound {
    let ty = temporal(&call, 1, Needs::Time)?;
    let format = TimeFormat::for_writing(&call.required_setting(1, "format")?, ty)?;
    call.keeping(1).taking(&[ty])?.gives(Text, move |a| match a.moment(0) {
        Some(value) => a.build(|out| format.write(value, ty, out)),
        None => Ok(Scalar::Null),
    })
}
