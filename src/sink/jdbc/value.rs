//! Turns a source column's values into what its target column takes.
//!
//! Servers refuse most values that do not fit, but they round numbers and times, and drop trailing
//! spaces, without a word. Those losses are caught here.

use super::admission::Admits;
use super::loss::{self, SECONDS_ROUNDED, TIME_LOST};
use super::reading::{DateTime, Digits};
use super::types::{digits, holds, second_digits, string_length};
use crate::format::{Separator, write_array, write_json, write_plain, write_server_text};
use crate::model::literal::{self, Decimal};
use crate::model::{ColumnType, Datum, Error, Result, Spelling, Time};

/// How a database takes values.
#[derive(Clone, Copy)]
pub struct ValueRules {
    /// Whether it has arrays and the whole calendar, and reads them and all else as the source prints them.
    pub has_source_types: bool,
    /// Whether a `bit` column is both a string of bits and a number.
    pub bits_are_numbers: bool,
    /// Whether a `char` column drops trailing spaces.
    pub trims_char: bool,
    pub bytea_prefix: &'static [u8],
    pub empty: Empty,
    /// Turns the text from this offset on into a literal of the type.
    pub make_literal: Rewrite,
    /// Corrects or refuses a text that this database would read otherwise than its family does.
    pub amend: Option<Rewrite>,
    /// Whether `COPY` reads the type as it prints.
    pub can_copy: fn(&ColumnType) -> bool,
}

type Rewrite = fn(&ColumnType, &mut Vec<u8>, usize) -> Result<()>;

/// What becomes of an empty value. In compatibility mode A, openGauss stores it as NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Empty {
    Kept,
    Refused,
    Null,
}

/// Writes the values of one source column for one target column.
#[derive(Clone)]
pub struct Codec {
    rules: ValueRules,
    from: ColumnType,
    to: ColumnType,
    /// Whether the target reads the source's text as it is, and loses nothing of it.
    is_verbatim: bool,
    /// Whether it is a time. One from a message or a transform may be finer than its type says.
    has_seconds: bool,
    /// Whether the text can hold a character that COPY escapes.
    is_free_text: bool,
    admits: Option<Admits>,
}

impl Codec {
    pub fn new(rules: ValueRules, from: &ColumnType, to: &ColumnType) -> Self {
        let are_arrays = from.array_delimiter.is_some() && to.array_delimiter.is_some();
        let is_alike = from.name == to.name
            && from.spelling == to.spelling
            && from.array_delimiter == to.array_delimiter;
        let is_verbatim = rules.has_source_types && (are_arrays || is_alike) && holds(to, from);
        let is_free_text =
            !is_verbatim || are_arrays || matches!(from.spelling, Spelling::Text | Spelling::Binary);
        let has_seconds =
            matches!(from.spelling, Spelling::Time | Spelling::Timestamp | Spelling::TimestampTz);
        Self {
            rules,
            from: from.clone(),
            to: to.clone(),
            is_verbatim,
            has_seconds,
            is_free_text,
            admits: None,
        }
    }

    pub fn admitting(self, admits: Option<Admits>) -> Self {
        Self { admits, ..self }
    }

    pub fn can_copy(&self) -> bool {
        (self.rules.can_copy)(&self.to)
    }

    /// Whether the target stores the value as NULL.
    pub fn is_null(&self, datum: Datum<'_>) -> bool {
        datum == Datum::Null || self.rules.empty == Empty::Null && matches!(datum, Datum::Text([]))
    }

    /// Appends a field of COPY's text format.
    #[inline]
    pub fn write_copy(&self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        if !self.write_text(datum, out)? {
            out.extend_from_slice(b"\\N");
        } else if self.is_free_text && has(&out[start..], |byte| (byte <= b'\r') | (byte == b'\\')) {
            for byte in out.split_off(start) {
                match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    0 => return Err(Error::fatal(HAS_NUL)),
                    _ => out.push(byte),
                }
            }
        }
        Ok(())
    }

    /// Appends an SQL literal. Every session is set up so that a backslash stands for itself.
    pub fn write_literal(&self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        if self.write_text(datum, out)? {
            return (self.rules.make_literal)(&self.to, out, start);
        }
        out.extend_from_slice(b"NULL");
        Ok(())
    }

    pub fn literal(&self, datum: Datum<'_>) -> Result<String> {
        let mut out = Vec::new();
        self.write_literal(datum, &mut out)?;
        String::from_utf8(out).map_err(Error::fatal)
    }

    /// Appends the text that the target reads as the value, unless that is NULL.
    #[inline]
    pub fn write_text(&self, datum: Datum<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let Datum::Text(text) = datum else {
            return self.admits.as_ref().map_or(Ok(false), |admits| admits.check(None).map(|()| false));
        };
        let start = out.len();
        match self.is_verbatim && !(self.has_seconds && has_nanoseconds(text)) {
            true => out.extend_from_slice(text),
            false => self.convert(text, out)?,
        }
        if let Some(amend) = self.rules.amend {
            amend(&self.to, out, start)?;
            self.admits.iter().try_for_each(|admits| admits.check(Some(&out[start..])))?;
        }
        match self.rules.empty {
            Empty::Refused if out.len() == start => Err(Error::fatal(
                "it is empty, and in compatibility mode A openGauss would store NULL; `empty_as_null = true` \
                 allows that",
            )),
            Empty::Null => Ok(out.len() > start),
            _ => Ok(true),
        }
    }

    fn convert(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.convert_any(text, out)?;
        // Only MySQL itself has this type without the source's others, and it keeps numbers as doubles.
        if self.to.name == "jsonb"
            && !self.rules.has_source_types
            && !json_numbers(&out[start..]).all(fits_double)
        {
            return Err(Error::fatal("a number in it would be rounded"));
        }
        Ok(())
    }

    /// Appends the text of an array, if the target would keep each element whole.
    fn write_elements(&self, array: &[u8], delimiter: u8, out: &mut Vec<u8>) -> Result<()> {
        let from =
            self.from.array_delimiter.map_or_else(|| ColumnType::new("text", -1), |_| element(&self.from));
        let codec = Self::new(self.rules, &from, &element(&self.to));
        for text in literal::elements(array, delimiter).iter().flatten() {
            codec.convert(text, &mut Vec::new())?;
        }
        out.extend_from_slice(array);
        Ok(())
    }

    fn convert_any(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let spelling = self.from.spelling;
        match self.from.array_delimiter {
            Some(delimiter) if self.to.array_delimiter.is_some() => self.write_elements(text, delimiter, out),
            Some(delimiter) if !self.rules.has_source_types || self.to.name.starts_with("json") => {
                let element = |text: &[u8], out: &mut Vec<u8>| write_json(spelling, Separator::T, text, out);
                write_array(text, delimiter, out, element).ok_or_else(|| self.invalid())
            }
            Some(_) => self.convert_scalar(Spelling::Text, text, out),
            None if spelling == Spelling::RawJson => self.convert_json(text, out),
            None => self.convert_scalar(spelling, text, out),
        }
    }

    /// A message without a schema spells a value as the formats do, and the target says what it is.
    fn convert_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut text = Vec::new();
        let is_array = self.to.array_delimiter.is_some() && json.starts_with(b"[");
        let zone = self.from.zone.filter(|_| self.to.spelling == Spelling::TimestampTz);
        let is_zoned = zone.is_some() && self.to.array_delimiter.is_none();
        let spelling = if is_array || is_zoned || self.to.spelling == Spelling::Binary {
            write_server_text(json, &self.to, zone.unwrap_or_default(), &mut text).map(|()| self.to.spelling)
        } else {
            let spelling = match json {
                b"true" | b"false" => Spelling::Bool,
                _ if json.iter().all(u8::is_ascii_digit) => Spelling::Integer,
                _ => Spelling::Text,
            };
            write_plain(Spelling::RawJson, json, &mut text).map(|()| spelling)
        };
        let spelling = spelling.ok_or_else(|| Error::fatal("the message does not spell it as that type"))?;
        self.convert_scalar(spelling, &text, out)
    }

    fn convert_scalar(&self, from: Spelling, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if let Some(delimiter) = self.to.array_delimiter {
            return self.write_elements(text, delimiter, out);
        }
        // Servers and plugins print one float in several ways.
        let mut plain = Vec::new();
        let text = match from {
            Spelling::Bool if self.to.spelling != Spelling::Text || self.to.name == "bit" => {
                if literal::boolean(text).ok_or_else(|| self.invalid())? {
                    b"1"
                } else {
                    b"0"
                }
            }
            Spelling::Bool | Spelling::Numeric | Spelling::Float4 | Spelling::Float8 => {
                write_plain(from, text, &mut plain).ok_or_else(|| self.invalid())?;
                &plain[..]
            }
            _ => text,
        };
        if let Some(loss) = loss::of(&self.to, text) {
            return Err(Error::fatal(loss));
        }
        match self.to.spelling {
            _ if self.rules.bits_are_numbers && self.to.name == "bit" => self.write_bits(from, text, out)?,
            Spelling::Integer | Spelling::Numeric => self.write_exact(text, out)?,
            Spelling::Float4 | Spelling::Float8 => self.write_float(text, out)?,
            Spelling::Binary => self.write_binary(from, text, out),
            Spelling::Date | Spelling::Timestamp | Spelling::TimestampTz => {
                self.write_date_time(text, out)?
            }
            Spelling::Time => out.extend_from_slice(text),
            Spelling::Bool | Spelling::Text | Spelling::RawJson => self.write_string(text, out)?,
        }
        Ok(())
    }

    fn write_exact(&self, mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if let Some(number) = Decimal::parse(text) {
            if Digits::of(number).scale() > digits(&self.to).1.into() {
                return Err(Error::fatal("it would be rounded"));
            }
            if self.to.spelling == Spelling::Integer && number.exponent.is_empty() {
                text = text.split(|&byte| byte == b'.').next().unwrap_or(text);
            }
        }
        if self.to.name == "year" && matches!(text, [b'1'..=b'9'] | [_, _]) {
            return Err(Error::fatal("it would be given a century"));
        }
        out.extend_from_slice(text);
        Ok(())
    }

    fn write_float(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (Some(number), Some(double)) = (Decimal::parse(text), literal::float::<f64>(text)) else {
            out.extend_from_slice(text);
            return Ok(());
        };
        if (0..Digits::of(number).scale()).contains(&i64::from(self.to.modifier)) {
            return Err(Error::fatal("it would be rounded"));
        }
        let single = literal::float::<f32>(text).filter(|_| self.to.spelling == Spelling::Float4);
        let is_same =
            |printed: &str| Decimal::parse(printed.as_bytes()).map(Digits::of) == Some(Digits::of(number));
        let mut buffer = ryu::Buffer::new();
        let stored = match (self.to.spelling, single) {
            (Spelling::Float8, _) if is_same(buffer.format(double)) => double,
            (_, Some(single)) if is_same(buffer.format(single)) || f64::from(single) == double => {
                single.into()
            }
            _ => return Err(Error::fatal("it would be rounded")),
        };
        // MySQL reads every float as a double, and finds a FLOAT equal only to its exact value.
        out.extend_from_slice(format!("{stored:e}").as_bytes());
        Ok(())
    }

    fn write_bits(&self, from: Spelling, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let radix = match from {
            Spelling::Text => Some(2),
            Spelling::Bool | Spelling::Integer | Spelling::Numeric => Some(10),
            _ => None,
        };
        let number = radix
            .and_then(|radix| u64::from_str_radix(str::from_utf8(text).ok()?, radix).ok())
            .ok_or_else(|| Error::fatal("it is neither a string of bits nor an unsigned integer"))?;
        let width = usize::try_from(self.to.modifier).unwrap_or(0);
        out.extend_from_slice(format!("{number:0width$b}").as_bytes());
        Ok(())
    }

    fn write_binary(&self, from: Spelling, text: &[u8], out: &mut Vec<u8>) {
        if self.to.name == "bytea" {
            out.extend_from_slice(self.rules.bytea_prefix);
        }
        match from {
            Spelling::Binary => out.extend_from_slice(literal::hex_digits(text)),
            _ => out.extend_from_slice(hex::encode(text).as_bytes()),
        }
    }

    fn write_date_time(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let value = DateTime::parse(text);
        let zero = if value.is_none() { literal::zero_date(text) } else { None };
        let time = value.and_then(|value| value.time).or(zero.filter(|time| time.micros() != 0));
        let has_unread_time = value.is_none() && zero.is_none() && text.contains(&b':');
        if self.to.spelling == Spelling::Date && (time.is_some() || has_unread_time) {
            return Err(Error::fatal(TIME_LOST));
        }
        self.check_fraction(time)?;
        match value.filter(|value| (1..=9999).contains(&value.date.year())) {
            Some(value) => value.write(out),
            None if zero.is_some() => {
                out.extend_from_slice(literal::ZERO_DATE);
                if let Some(time) = time {
                    out.push(b' ');
                    time.write(out);
                }
            }
            None if !self.rules.has_source_types && (value.is_some() || text.ends_with(b"infinity")) => {
                return Err(Error::fatal("it is not in the years 1 to 9999"));
            }
            None => out.extend_from_slice(text),
        }
        Ok(())
    }

    fn check_fraction(&self, time: Option<Time>) -> Result<()> {
        let kept = second_digits(&self.to);
        let unit = if self.to.name == "smalldatetime" { 60_000_000_000 } else { 10_u64.pow(9 - kept) };
        match time.map(|time| u64::from(time.second()) * 1_000_000_000 + u64::from(time.nanosecond())) {
            Some(nanoseconds) if nanoseconds % unit != 0 => Err(Error::fatal(SECONDS_ROUNDED)),
            _ => Ok(()),
        }
    }

    fn write_string(&self, mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if self.rules.trims_char && self.to.name == "bpchar" {
            let is_padded = self.from.name == "bpchar" || self.from.spelling == Spelling::RawJson;
            if !is_padded && text.ends_with(b" ") {
                return Err(Error::fatal("its trailing spaces would be lost"));
            }
            // The target stores it so, and finds it only so.
            text = without_padding(text);
        }
        let characters = || text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
        let limit =
            string_length(&self.to).filter(|_| self.to.name != "bpchar" && self.from.name != "bpchar");
        if text.ends_with(b" ") && limit.is_some_and(|limit| characters() > limit as usize) {
            return Err(Error::fatal("it is too long"));
        }
        out.extend_from_slice(text);
        Ok(())
    }

    fn invalid(&self) -> Error {
        Error::fatal(format!("it is not a valid {}", self.from.name))
    }
}

fn element(ty: &ColumnType) -> ColumnType {
    ColumnType { array_delimiter: None, ..ty.clone() }
}

fn json_numbers(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut in_string, mut is_escaped) = (false, false);
    let words = json.split(move |&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        in_string || !(byte.is_ascii_digit() || b"+-.eE".contains(&byte))
    });
    words.filter(|word| word.iter().any(u8::is_ascii_digit))
}

fn fits_double(number: &[u8]) -> bool {
    let text = String::from_utf8_lossy(number);
    let digits = |text: &[u8]| Decimal::parse(text).map(Digits::of);
    let is_kept = |double: f64| digits(ryu::Buffer::new().format(double).as_bytes()) == digits(number);
    text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok() || text.parse().is_ok_and(is_kept)
}

pub const HAS_NUL: &str = "it has a NUL character";

/// Makes a string literal of the text from `start` on.
pub fn quote(out: &mut Vec<u8>, start: usize) {
    if out[start..].contains(&b'\'') {
        for byte in out.split_off(start) {
            out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'\'')));
        }
    }
    out.insert(start, b'\'');
    out.push(b'\'');
}

pub fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// As `any`, without the early exit that would keep the loop from becoming vector code.
#[inline]
fn has(text: &[u8], is_wanted: impl Fn(u8) -> bool) -> bool {
    text.iter().fold(false, |found, &byte| found | is_wanted(byte))
}

#[inline]
fn has_nanoseconds(time: &[u8]) -> bool {
    let fraction = memchr::memrchr(b'.', time).and_then(|point| time.get(point + 1..point + 8));
    fraction.is_some_and(|digits| digits.iter().all(u8::is_ascii_digit))
}
