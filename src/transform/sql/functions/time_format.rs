//! Formats of dates and times in Java's letters, such as `yyyy-MM-dd HH:mm:ss`. Names are English.

use std::iter::repeat_n;

use chrono_tz::Tz;

use super::Bound;
use crate::model::{Date, Time, Timestamp};
use crate::transform::sql::excerpt;
use crate::transform::sql::memory::{push, push_char};
use crate::transform::sql::moment::{self, MONTHS, SECOND, WEEKDAYS};
use crate::transform::sql::scalar::Reason;
use crate::transform::sql::types::Type;

/// Each letter that is known, and how often it may repeat.
const LETTERS: &[(char, usize)] = &[
    ('y', 9),
    ('u', 9),
    ('Q', 2),
    ('M', 4),
    ('D', 3),
    ('d', 2),
    ('E', 4),
    ('a', 1),
    ('H', 2),
    ('h', 2),
    ('m', 2),
    ('s', 2),
    ('S', 9),
    ('X', 3),
    ('x', 3),
    ('Z', 3),
];
const DATE: &str = "yuQMDdE";
const OFFSET: &str = "XxZ";

pub struct TimeFormat(Vec<Item>);

#[derive(Clone, Copy)]
enum Item {
    Plain(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl TimeFormat {
    pub fn for_writing(pattern: &str, ty: Type) -> Bound<Self> {
        let format = Self::parse(pattern)?;
        let lacking = match ty {
            Type::Time if format.has(DATE) => "date",
            Type::Time | Type::Date | Type::Timestamp if format.has(OFFSET) => "zone",
            _ => return Ok(format),
        };
        Err(format!("the format {} asks for a {lacking}, which a {ty} lacks", excerpt(pattern)))
    }

    /// The format, and the type of what it reads.
    pub fn for_reading(pattern: &str, zone: Tz) -> Bound<(Self, Type)> {
        let format = Self::parse(pattern)?;
        let has_date = format.has("yu") && format.has("M") && format.has("d");
        let has_time = format.has("H") || format.has("h") && format.has("a");
        let is_whole = has_date == format.has(DATE) && has_time == format.has("aHhmsS") && !format.has("QD");
        let ty = match (has_date, has_time, format.has(OFFSET)) {
            (true, true, true) if is_whole => Type::TimestampTz(zone),
            (true, true, false) if is_whole => Type::Timestamp,
            (true, false, false) if is_whole => Type::Date,
            (false, true, false) if is_whole => Type::Time,
            _ => {
                return Err(format!(
                    "the format {} cannot be read. Give it a whole date (yyyy, MM and dd), an hour (HH), or both",
                    excerpt(pattern)
                ));
            }
        };
        Ok((format, ty))
    }

    fn parse(pattern: &str) -> Bound<Self> {
        let (mut items, mut is_quoted) = (Vec::new(), false);
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\'' if characters.next_if_eq(&'\'').is_some() => items.push(Item::Plain('\'')),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted || !(character.is_ascii_alphabetic() || "[]".contains(character)) => {
                    items.push(Item::Plain(character));
                }
                letter => {
                    let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
                    if !LETTERS.iter().any(|&(known, most)| known == letter && count <= most) {
                        return Err(format!(
                            "the format {} has {}, which is not supported. Write it as in yyyy-MM-dd HH:mm:ss.SSS, \
                             with other letters in quotes",
                            excerpt(pattern),
                            excerpt(&letter.to_string().repeat(count)),
                        ));
                    }
                    items.push(Item::Field(letter, count));
                }
            }
        }
        if is_quoted {
            Err(format!("the format {} has an unclosed quote", excerpt(pattern)))
        } else {
            Ok(Self(items))
        }
    }

    fn has(&self, letters: &str) -> bool {
        self.0.iter().any(|item| matches!(item, Item::Field(letter, _) if letters.contains(*letter)))
    }

    pub fn write(&self, value: Timestamp, ty: Type, out: &mut Vec<u8>) -> Result<(), Reason> {
        let wall = moment::wall(value, ty)?;
        let offset = ((moment::nanos(wall) - moment::nanos(value)) / (60 * SECOND)) as i64;
        self.0.iter().try_for_each(|&item| match item {
            Item::Plain(character) => push_char(out, character),
            Item::Field('X', _) if offset == 0 => push(out, "Z"),
            Item::Field(letter @ ('X' | 'x' | 'Z'), count) => {
                push(out, if offset < 0 { "-" } else { "+" })?;
                push_number(out, offset.abs() / 60, 2)?;
                if count == 1 && letter != 'Z' && offset % 60 == 0 {
                    return Ok(());
                }
                push(out, if count == 3 && letter != 'Z' { ":" } else { "" })?;
                push_number(out, offset.abs() % 60, 2)
            }
            Item::Field(letter, count) => write_field(wall, letter, count, out),
        })
    }

    /// `None` unless all of the text fits, and names a day that exists.
    pub fn read(&self, mut text: &str, ty: Type) -> Option<Timestamp> {
        let [mut year, mut month, mut day] = [1970, 1, 1];
        let [mut hour, mut minute, mut second, mut nanos, mut afternoon, mut offset] = [0; 6];
        let mut weekday = None;
        for &item in &self.0 {
            let text = &mut text;
            let (letter, count) = match item {
                Item::Field(letter, count) => (letter, count),
                Item::Plain(character) => {
                    *text = text.strip_prefix(character)?;
                    continue;
                }
            };
            match (letter, count) {
                ('y' | 'u', 2) => year = 2000 + number(text, 2, 2)?,
                ('y' | 'u', _) => {
                    year = number(text, count, count.max(4)).filter(|&year| year > 0 || letter == 'u')?
                }
                ('M', 3..) => month = 1 + name(text, &MONTHS, count)?,
                ('M', _) => month = number(text, count, 2)?,
                ('d', _) => day = number(text, count, 2)?,
                ('E', _) => weekday = Some(1 + name(text, &WEEKDAYS, count)?),
                ('a', _) => afternoon = 12 * name(text, &["AM", "PM"], 4)?,
                ('H', _) => hour = number(text, count, 2).filter(|&hour| hour < 24)?,
                ('h', _) => hour = number(text, count, 2).filter(|hour| (1..=12).contains(hour))? % 12,
                ('m', _) => minute = number(text, count, 2)?,
                ('s', _) => second = number(text, count, 2)?,
                ('S', _) => nanos = number(text, count, count)? * 10_i64.pow(9 - count as u32),
                _ => offset = offset_seconds(text)?,
            }
        }
        let hour = if hour < 12 { hour + afternoon } else { hour };
        let date = Date::new(year as i32, month as u8, day as u8)?;
        let wall = Timestamp::new(date, Time::new(hour as u8, minute as u8, second as u8, nanos as u32)?);
        let fits = text.is_empty() && weekday.is_none_or(|weekday| weekday == moment::weekday(date));
        let value = moment::from_nanos(moment::nanos(wall.plus_seconds(-offset))).ok().filter(|_| fits)?;
        moment::from_wall(value, if ty == Type::Date { ty } else { Type::Timestamp }).ok()
    }
}

fn write_field(wall: Timestamp, letter: char, count: usize, out: &mut Vec<u8>) -> Result<(), Reason> {
    let (date, time) = (wall.date(), wall.time());
    let year = i64::from(date.year());
    let number = match (letter, count) {
        ('M', 3..) => return push(out, shortened(MONTHS[usize::from(date.month()) - 1], count)),
        ('E', _) => return push(out, shortened(WEEKDAYS[moment::weekday(date) as usize - 1], count)),
        ('a', _) => return push(out, if time.hour() % 24 < 12 { "AM" } else { "PM" }),
        ('y' | 'u', _) => {
            let year = if letter == 'y' && year < 1 { 1 - year } else { year };
            if count == 2 { year.abs() % 100 } else { year }
        }
        ('Q', _) => date.month().div_ceil(3).into(),
        ('M', _) => date.month().into(),
        ('D', _) => moment::day_of_year(date),
        ('d', _) => date.day().into(),
        ('H', _) => time.hour().into(),
        ('h', _) => ((time.hour() + 11) % 12 + 1).into(),
        ('m', _) => time.minute().into(),
        ('s', _) => time.second().into(),
        _ => (time.nanosecond() / 10_u32.pow(9 - count as u32)).into(),
    };
    push_number(out, number, count)
}

fn push_number(out: &mut Vec<u8>, number: i64, width: usize) -> Result<(), Reason> {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(number.abs());
    out.extend(
        (number < 0).then_some(b'-').into_iter().chain(repeat_n(b'0', width.saturating_sub(digits.len()))),
    );
    push(out, digits)
}

/// Four letters of a format ask for the whole name.
fn shortened(name: &str, count: usize) -> &str {
    if count < 4 { &name[..3] } else { name }
}

fn number(text: &mut &str, least: usize, most: usize) -> Option<i64> {
    let digits;
    (digits, *text) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    digits.parse().ok().filter(|_| digits.len() >= least)
}

/// The index of the name that the text starts with.
fn name(text: &mut &str, names: &[&str], count: usize) -> Option<i64> {
    let index;
    (index, *text) = (0..)
        .zip(names)
        .find_map(|(index, name)| Some((index, text.strip_prefix(shortened(name, count))?)))?;
    Some(index)
}

/// `Z`, `+08`, `+0800` or `+08:00`.
fn offset_seconds(text: &mut &str) -> Option<i64> {
    let sign = name(text, &["-", "Z", "+"], 4)? - 1;
    if sign == 0 {
        return Some(0);
    }
    let hours = number(text, 2, 2).filter(|&hours| hours <= 18)?;
    let has_minutes = name(text, &[":"], 4).is_some() || text.starts_with(|next: char| next.is_ascii_digit());
    let minutes = if has_minutes { number(text, 2, 2).filter(|&minutes| minutes < 60)? } else { 0 };
    Some(sign * (hours * 60 + minutes) * 60)
}
