use super::Bounded;

/// The three parts that a server keeps of an interval. Each has its own sign. They order by months first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

/// Reads `-1 years -2 mons +3 days 04:05:06.5`.
pub fn interval(text: &[u8]) -> Option<Bounded<Interval>> {
    let mut words = match text {
        b"infinity" => return Some(Bounded::Infinity),
        b"-infinity" => return Some(Bounded::NegativeInfinity),
        _ => str::from_utf8(text).ok()?.split(' '),
    };
    let mut interval = Interval::default();
    while let Some(amount) = words.next() {
        let count = || amount.parse::<i32>().ok().map(i64::from);
        match words.next() {
            Some("year" | "years") => interval.months += 12 * count()?,
            Some("mon" | "mons") => interval.months += count()?,
            Some("day" | "days") => interval.days += count()?,
            Some(_) => return None,
            None => interval.micros = clock(amount)?,
        }
    }
    Some(Bounded::Finite(interval))
}

/// Reads `-100:05:06.5` as microseconds.
pub(super) fn clock(text: &str) -> Option<i64> {
    let (hours, rest) = text.trim_start_matches(['+', '-']).split_once(':')?;
    let (minutes, seconds) = rest.split_once(':')?;
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let number = |digits: &str| digits.parse::<u64>().ok().map(i128::from);
    let last_digit = 10_i128.pow(6_usize.checked_sub(fraction.len())? as u32);
    let seconds = (number(hours)? * 60 + number(minutes)?) * 60 + number(seconds)?;
    let micros = seconds * 1_000_000 + number(fraction)? * last_digit;
    i64::try_from(if text.starts_with('-') { -micros } else { micros }).ok()
}
