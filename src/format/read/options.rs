use chrono_tz::Tz;

use super::connect::Encoding;
use crate::format::{DebeziumOptions, Format};
use crate::model::{Column, ColumnType, Pattern, Spelling};

/// A format to read, and its settings.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub format: Format,
    /// `schema.fields`. If there are none, values pass through as they were written.
    pub fields: Vec<Field>,
    /// `schema.primaryKey.columnNames`, which overrides the key that messages name.
    pub key: Option<Vec<String>>,
    /// `schema.table`: the table of messages that name none, in place of their topic.
    pub table: Option<String>,
    /// `<format>.database.include`, for the first part of a table's name.
    pub databases: Option<Pattern>,
    /// `<format>.table.include`, for the last part.
    pub tables: Option<Pattern>,
    pub on_error: OnError,
    /// `server-time-zone`: the zone of times that name none.
    pub time_zone: Tz,
    /// What Debezium writes for a value that the server did not send.
    pub placeholder: String,
    /// `max_message_bytes`.
    pub max_bytes: usize,
    /// False if a transform may be there to hide a value that an error would quote.
    pub quotes_values: bool,
}

impl ReadOptions {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            fields: Vec::new(),
            key: None,
            table: None,
            databases: None,
            tables: None,
            on_error: OnError::Fail,
            time_zone: Tz::UTC,
            placeholder: DebeziumOptions::default().placeholder,
            max_bytes: 64 << 20,
            quotes_values: true,
        }
    }

    pub fn can_read(format: Format) -> bool {
        !matches!(format, Format::Rows | Format::Csv | Format::Text)
    }

    pub(super) fn is_debezium(&self) -> bool {
        matches!(self.format, Format::DebeziumJson | Format::CompatibleDebeziumJson)
    }
}

/// What becomes of a message that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    Fail,
    /// `format_error_handle_way = skip`.
    SkipMessage,
    /// `ignore-parse-errors`: as `SkipMessage`, but a bad field becomes null and its row is kept.
    NullField,
}

/// One of `schema.fields`.
#[derive(Clone, Debug)]
pub struct Field {
    pub(super) column: Column,
    /// The type as the job spells it.
    pub(super) declared: String,
    /// How its bytes are written, if the type says so.
    pub(super) encoding: Option<Encoding>,
}

impl Field {
    /// `declared` is a SeaTunnel type. The error goes after the option's name.
    pub fn new(name: &str, declared: &str) -> Result<Self, &'static str> {
        let declared = declared.to_ascii_lowercase().replace(char::is_whitespace, "");
        let ty = column_type(&declared).ok_or(
            "must be one of: string, boolean, tinyint, smallint, int, bigint, float, double, decimal(p,s), \
             bytes, bytes(base64), bytes(hex), date, time, timestamp, timestamp_tz, array<T>, map<K,V>, or a block of fields",
        )?;
        let encodings = [("bytes(base64)", Encoding::Base64), ("bytes(hex)", Encoding::Hex)];
        let named = encodings.into_iter().find(|(name, _)| declared.contains(name));
        let encoding = named.filter(|_| ty.spelling == Spelling::Binary).map(|(_, encoding)| encoding);
        Ok(Self { column: Column::new(name, ty), declared, encoding })
    }

    /// A field that holds fields. Its value passes through as JSON.
    pub fn nested(name: &str) -> Self {
        Self { column: Column::new(name, untyped()), declared: "object".to_owned(), encoding: None }
    }

    pub fn name(&self) -> &str {
        self.column.name()
    }
}

/// The type of a value that passes through as it was written.
pub(super) fn untyped() -> ColumnType {
    ColumnType { spelling: Spelling::RawJson, ..ColumnType::new("text", -1) }
}

fn column_type(declared: &str) -> Option<ColumnType> {
    let mut element = declared;
    while let Some(inner) = element.strip_prefix("array<") {
        element = inner.strip_suffix('>')?;
    }
    if element.starts_with("map<") && element.ends_with('>') {
        return Some(untyped());
    }
    let ty = scalar_type(element)?;
    Some(if element.len() < declared.len() { ty.into_array(b',') } else { ty })
}

fn scalar_type(declared: &str) -> Option<ColumnType> {
    let (name, bounds) = match declared.split_once('(') {
        Some((name, rest)) => (name, Some(rest.strip_suffix(')')?)),
        None => (declared, None),
    };
    let name = match name {
        "string" => "text",
        "boolean" => "bool",
        "tinyint" | "smallint" => "int2",
        "int" => "int4",
        "bigint" => "int8",
        "float" => "float4",
        "double" => "float8",
        "decimal" => "numeric",
        "bytes" => "bytea",
        "timestamp_tz" => "timestamptz",
        "date" | "time" | "timestamp" => name,
        _ => return None,
    };
    let up_to = |most: u16, digits: &str| digits.parse::<u16>().ok().filter(|&number| number <= most);
    match (name, bounds) {
        (_, None) | ("bytea", Some("base64" | "hex")) => Some(ColumnType::new(name, -1)),
        ("numeric", Some(bounds)) => {
            let (precision, scale) = bounds.split_once(',').unwrap_or((bounds, "0"));
            let precision = up_to(1000, precision).filter(|&precision| precision > 0)?;
            Some(ColumnType::numeric(precision.into(), up_to(precision, scale)?.into()))
        }
        ("time" | "timestamp" | "timestamptz", Some(digits)) => {
            Some(ColumnType::new(name, up_to(6, digits)?.into()))
        }
        _ => None,
    }
}
