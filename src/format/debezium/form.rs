//! How Debezium writes each type, under each mode.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{decimal, structured};
use crate::format::json_text::write_string;
use crate::format::value::{self, Separator};
use crate::format::{BinaryMode, DebeziumOptions, IntervalMode, TimePrecision};
use crate::model::literal::{self, Bounded};
use crate::model::{Column, ColumnType, Spelling, Time};

/// A Kafka Connect type, and the way there from the server's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Bool,
    /// With the name of the Connect type.
    Integer(&'static str),
    Float4,
    Float8,
    /// With the name of the semantic type, if it has one.
    Text(Option<&'static str>),
    Decimal(decimal::Form),
    Money(decimal::Form),
    Binary(BinaryMode),
    /// In days. Connect has a name of its own for that.
    Date {
        connect: bool,
    },
    Time(Unit),
    Timestamp(Unit),
    ZonedTime,
    ZonedTimestamp,
    Interval(IntervalMode),
    /// With the declared length.
    Bits(i32),
    Hstore,
    Point,
    Geometry,
    Geography,
    /// A value of unknown type: as it was read, or as a string where a schema has to name a type.
    Untyped {
        as_string: bool,
    },
}

/// What a time counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Micros,
    Millis,
    /// Milliseconds, under Connect's name.
    Connect,
}

/// The microseconds that PostgreSQL's JDBC driver, and so Debezium, gives for the infinities.
pub const INFINITY: i64 = 9_223_372_036_825_200_000;
pub const NEGATIVE_INFINITY: i64 = -9_223_372_036_832_400_000;

/// What the values of one record share.
#[derive(Debug, Default)]
pub struct Workspace {
    buffer: Vec<u8>,
    /// Set by a value that its type has no room for: what became of it, and how to keep it whole.
    pub remedy: Option<&'static str>,
    /// Set by a time with more digits than its unit has.
    pub is_cut: bool,
}

impl Workspace {
    /// An empty buffer, for a value that is spelled in two steps.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.clear();
        self.buffer.shrink_to(1 << 16);
        &mut self.buffer
    }

    /// Writes null for a value that its type has no room for.
    #[cold]
    pub fn give_up(&mut self, remedy: &'static str, out: &mut Vec<u8>) {
        self.remedy = Some(remedy);
        out.extend_from_slice(b"null");
    }
}

impl Form {
    /// The form of a value of this type, or of an element if it is an array.
    pub fn of(ty: &ColumnType, options: &DebeziumOptions, is_described: bool) -> Self {
        let decimal = |precision, scale| decimal::Form::new(options.decimals, precision, scale);
        let unit = match options.times {
            TimePrecision::Connect => Unit::Connect,
            TimePrecision::AdaptiveTimeMicroseconds if ty.spelling == Spelling::Time => Unit::Micros,
            _ if (0..=3).contains(&ty.modifier) => Unit::Millis,
            _ => Unit::Micros,
        };
        match (ty.spelling, ty.name.as_str()) {
            (Spelling::Bool, _) => Self::Bool,
            (Spelling::Integer, "int1" | "int2" | "tinyint" | "tinyint unsigned") => Self::Integer("int16"),
            (Spelling::Integer, "bigint unsigned") => Self::Decimal(decimal(Some(20), Some(0))),
            (Spelling::Integer, "int4" | "smallint unsigned" | "year") => Self::Integer("int32"),
            (Spelling::Integer, "int16") => Self::Decimal(decimal(Some(39), Some(0))),
            (Spelling::Integer, _) => Self::Integer("int64"),
            (Spelling::Numeric, _) => {
                let (precision, scale) = ty.precision_and_scale().unzip();
                Self::Decimal(decimal(precision, scale))
            }
            (Spelling::Float4, _) => Self::Float4,
            (Spelling::Float8, _) => Self::Float8,
            (Spelling::Binary, _) => Self::Binary(options.binary),
            (Spelling::Date, _) => Self::Date { connect: unit == Unit::Connect },
            (Spelling::Time, _) => Self::Time(unit),
            (Spelling::Timestamp, _) => Self::Timestamp(unit),
            (Spelling::TimestampTz, _) => Self::ZonedTimestamp,
            (Spelling::RawJson, _) => Self::Untyped { as_string: is_described },
            (Spelling::Text, "money") => Self::Money(decimal(None, Some(2))),
            (Spelling::Text, "timetz") => Self::ZonedTime,
            (Spelling::Text, "interval") => Self::Interval(options.intervals),
            (Spelling::Text, "bit") if ty.modifier == 1 => Self::Bool,
            (Spelling::Text, "bit" | "varbit") => {
                Self::Bits(if ty.modifier < 0 { i32::MAX } else { ty.modifier })
            }
            (Spelling::Text, "hstore") => Self::Hstore,
            (Spelling::Text, "point") => Self::Point,
            (Spelling::Text, "geometry") => Self::Geometry,
            (Spelling::Text, "geography") => Self::Geography,
            (Spelling::Text, "json" | "jsonb") => Self::Text(Some("Json")),
            (Spelling::Text, "uuid") => Self::Text(Some("Uuid")),
            (Spelling::Text, "xml") => Self::Text(Some("Xml")),
            (Spelling::Text, "enum") => Self::Text(Some("Enum")),
            (Spelling::Text, "ltree") => Self::Text(Some("Ltree")),
            (Spelling::Text, "tsvector") => Self::Text(Some("Tsvector")),
            (Spelling::Text, _) => Self::Text(None),
        }
    }

    /// Whether the schema of a column in this form allows null. That of a geometry always does.
    pub fn is_optional(self, column: &Column) -> bool {
        column.is_nullable() || (self == Self::Geometry && column.ty.array_delimiter.is_none())
    }

    /// Appends a value that is no array, or gives `None` if the text does not fit the type.
    #[inline(always)]
    pub fn write(self, text: &[u8], workspace: &mut Workspace, out: &mut Vec<u8>) -> Option<()> {
        let spelling = match self {
            Self::Text(_) => Spelling::Text,
            Self::Integer(_) => Spelling::Integer,
            Self::Bool => Spelling::Bool,
            Self::Float4 => Spelling::Float4,
            Self::Float8 => Spelling::Float8,
            Self::ZonedTimestamp => Spelling::TimestampTz,
            Self::Binary(BinaryMode::Bytes | BinaryMode::Base64) => Spelling::Binary,
            Self::Untyped { as_string } if as_string && !text.starts_with(b"\"") => Spelling::Text,
            Self::Untyped { .. } => Spelling::RawJson,
            Self::Decimal(form) => return form.write(text, workspace, out),
            Self::Money(form) => return form.write_money(text, workspace, out),
            Self::Binary(BinaryMode::Hex) => return write_hex(text, out),
            Self::Date { .. } => return write_date(text, out),
            Self::Time(unit) => {
                let Some(time) = literal::time(text) else { return unit.write_elapsed(text, out) };
                workspace.is_cut |= unit.cuts(time);
                unit.write(time.micros(), out);
                return Some(());
            }
            Self::Timestamp(unit) => return write_timestamp(text, unit, workspace, out),
            Self::ZonedTime => return write_zoned_time(text, out),
            Self::Interval(mode) => return structured::write_interval(text, mode, workspace, out),
            Self::Bits(_) => return structured::write_bits(text, workspace.buffer(), out),
            Self::Hstore => return structured::write_hstore(text, workspace.buffer(), out),
            Self::Point => return structured::write_point(text, out),
            Self::Geometry | Self::Geography => return structured::write_geometry(text, out),
        };
        value::write_json(spelling, Separator::T, text, out)
    }
}

impl Unit {
    #[inline]
    fn cuts(self, time: Time) -> bool {
        !time.nanosecond().is_multiple_of(if self == Self::Micros { 1000 } else { 1_000_000 })
    }

    /// A time that is negative or longer than a day, if the unit's type has room for it.
    #[cold]
    fn write_elapsed(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let micros = literal::elapsed(text)?;
        let fits = self == Self::Micros || self == Self::Millis && i32::try_from(micros / 1000).is_ok();
        fits.then(|| self.write(micros, out))
    }

    #[inline]
    fn write(self, micros: i64, out: &mut Vec<u8>) {
        write_integer(if self == Self::Micros { micros } else { micros.div_euclid(1000) }, out);
    }
}

#[inline]
pub fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends a value of Connect's type `bytes`.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    let start = out.len();
    out.resize(start + base64::encoded_len(bytes.len(), true)?, 0);
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).ok()?;
    out.push(b'"');
    Some(())
}

fn write_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (digits, start) = (literal::hex_digits(text), out.len());
    write_string(digits, out);
    out[start..].make_ascii_lowercase();
    (digits.len().is_multiple_of(2) && digits.iter().all(u8::is_ascii_hexdigit)).then_some(())
}

fn write_date(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let days = match literal::date(text)? {
        Bounded::Finite(date) => date.unix_days().try_into().ok()?,
        Bounded::Infinity => i32::MAX,
        Bounded::NegativeInfinity => i32::MIN,
    };
    write_integer(days, out);
    Some(())
}

fn write_timestamp(text: &[u8], unit: Unit, workspace: &mut Workspace, out: &mut Vec<u8>) -> Option<()> {
    let value = literal::timestamp(text)?;
    workspace.is_cut |= matches!(value, Bounded::Finite(time) if unit.cuts(time.time()));
    match value {
        Bounded::Finite(time) => match i64::try_from(time.unix_micros()) {
            Ok(micros) => unit.write(micros, out),
            Err(_) if unit != Unit::Micros => write_integer(time.unix_micros().div_euclid(1000), out),
            Err(_) => workspace.give_up("Such values are null unless time.precision.mode is connect", out),
        },
        Bounded::Infinity => unit.write(INFINITY, out),
        Bounded::NegativeInfinity => unit.write(NEGATIVE_INFINITY, out),
    }
    Some(())
}

fn write_zoned_time(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    literal::time_tz(text)?.write(out);
    literal::trim_fraction(out);
    out.extend_from_slice(b"Z\"");
    Some(())
}
