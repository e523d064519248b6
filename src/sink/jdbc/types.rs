//! The type that a source column gets in a table that the sink creates.

use super::sql::join;
use super::target::{Flavor, Profile};
use crate::job::JdbcSink;
use crate::model::{ColumnType, Result, Spelling, Table};
use crate::server::quote_identifier;

/// MySQL's limits, in characters of four bytes: on an index entry, and on a row's strings together.
const KEY_CHARACTERS: u32 = 768;
const ROW_CHARACTERS: u32 = 15_000;

/// A type of the target.
pub struct Declared {
    pub sql: String,
    pub ty: ColumnType,
}

/// How long a string column may be on MySQL.
#[derive(Clone, Copy)]
pub enum Room {
    /// Part of the key, which must have a length of at most this.
    Key(u32),
    /// A longer string is stored outside the row.
    Row(u32),
}

impl Room {
    pub fn of(table: &Table, key: &[usize], column: usize) -> Self {
        let ty = |column: usize| &table.columns()[column].ty;
        if key.contains(&column) {
            let is_long = |ty: &ColumnType| {
                matches!(ty.spelling, Spelling::Text | Spelling::Binary | Spelling::RawJson)
                    || ty.array_delimiter.is_some()
            };
            let long = key.iter().filter(|&&column| is_long(ty(column))).count() as u32;
            return Self::Key(KEY_CHARACTERS.saturating_sub(8 * (key.len() as u32 - long)) / long.max(1));
        }
        let lengths = || table.columns().iter().filter_map(|column| string_length(&column.ty));
        let room = ROW_CHARACTERS - KEY_CHARACTERS;
        let all_fit = lengths().map(u64::from).sum::<u64>() <= room.into();
        Self::Row(if all_fit { room } else { room / lengths().count() as u32 })
    }
}

/// What stands between the parentheses of `CREATE TABLE`.
pub fn definition(server: &Profile, options: &JdbcSink, table: &Table, key: &[usize]) -> Result<String> {
    let (mut names, mut parts) = (Vec::new(), Vec::new());
    for (index, column) in table.columns().iter().enumerate() {
        let name = server.flavor.new_identifier(&options.case.apply(&column.name))?;
        let declared = declare(server, &column.ty, Room::of(table, key, index));
        let required = if column.nullable && !key.contains(&index) { "" } else { " NOT NULL" };
        parts.push(format!("{name} {}{required}", declared.sql));
        names.push(name);
    }
    if options.create_key && !key.is_empty() {
        parts.push(format!("PRIMARY KEY ({})", join(key, ", ", |&column| names[column].clone())));
    }
    Ok(parts.join(", "))
}

pub fn declare(server: &Profile, ty: &ColumnType, room: Room) -> Declared {
    if server.flavor == Flavor::MySql {
        let sql = declare_mysql(ty, room);
        return Declared { ty: mysql_type(&sql), sql };
    }
    let is_array = ty.array_delimiter.is_some();
    let (name, modifier) = match ty.name.as_str() {
        _ if ty.spelling == Spelling::RawJson => ("text", -1),
        "varchar" | "bpchar" if server.has_shorter_strings => ("nvarchar2", ty.modifier),
        // Older servers take no scale below zero or above the precision.
        "numeric"
            if ty.precision_and_scale().is_some_and(|(all, scale)| !(0..=all as i32).contains(&scale)) =>
        {
            ("numeric", -1)
        }
        // A 128-bit integer is openGauss's own, and no table may have one.
        "int16" => ("numeric", -1),
        name if server.types.contains(name) => (name, ty.modifier),
        "int1" => ("int2", -1),
        "nvarchar2" => ("varchar", ty.modifier),
        "smalldatetime" => ("timestamp", 0),
        "blob" | "raw" if !is_array => ("bytea", -1),
        // Its elements are not separated as those of an array of text are.
        _ if ty.array_delimiter.is_some_and(|delimiter| delimiter != b',') => {
            return Declared { sql: "text".to_owned(), ty: ColumnType::new("text", -1) };
        }
        _ => ("text", -1),
    };
    let ty = ColumnType { array_delimiter: ty.array_delimiter, ..ColumnType::new(name, modifier) };
    let bounds = match (name, ty.precision_and_scale(), ty.length()) {
        (_, Some((precision, scale)), _) => format!("({precision},{scale})"),
        ("varchar" | "bpchar" | "nvarchar2", _, Some(length)) => format!("({length})"),
        ("time" | "timetz" | "timestamp" | "timestamptz" | "bit" | "varbit", ..) if modifier >= 0 => {
            format!("({modifier})")
        }
        _ => String::new(),
    };
    // Unquoted, `char` and `bit` would mean a length of one.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let needs_quotes = !is_plain || matches!(name, "char" | "bit") && bounds.is_empty();
    let name = if needs_quotes { quote_identifier(name) } else { name.to_owned() };
    Declared { sql: format!("{name}{bounds}{}", if is_array { "[]" } else { "" }), ty }
}

fn declare_mysql(ty: &ColumnType, room: Room) -> String {
    let fraction = if (0..6).contains(&ty.modifier) { ty.modifier } else { 6 };
    let is_json = ty.array_delimiter.is_some() || ty.name == "jsonb";
    match (ty.spelling, room) {
        (_, Room::Key(most)) if is_json => format!("VARCHAR({most})"),
        _ if is_json => "JSON".to_owned(),
        (Spelling::Bool, _) => "TINYINT(1)".to_owned(),
        (Spelling::Integer, _) => match ty.name.as_str() {
            "int1" | "int2" => "SMALLINT",
            "int4" => "INT",
            "int16" => "DECIMAL(39,0)",
            _ => "BIGINT",
        }
        .to_owned(),
        (Spelling::Numeric, _) => {
            let (precision, scale) = ty.precision_and_scale().unwrap_or((65, 30));
            let (whole, scale) = ((precision as i32 - scale).max(0), scale.clamp(0, 30));
            format!("DECIMAL({},{scale})", (whole + scale).min(65))
        }
        (Spelling::Float4, _) => "FLOAT".to_owned(),
        (Spelling::Float8, _) => "DOUBLE".to_owned(),
        (Spelling::Date, _) => "DATE".to_owned(),
        (Spelling::Time, _) => format!("TIME({fraction})"),
        (Spelling::Timestamp | Spelling::TimestampTz, _) => format!("DATETIME({fraction})"),
        (Spelling::Binary, Room::Key(most)) => format!("VARBINARY({})", 4 * most),
        (Spelling::Binary, _) => "LONGBLOB".to_owned(),
        (Spelling::Text | Spelling::RawJson, Room::Key(most) | Room::Row(most)) => match string_length(ty) {
            Some(length) if length <= most.min(255) && ty.name == "bpchar" => format!("CHAR({length})"),
            Some(length) if length <= most => format!("VARCHAR({length})"),
            _ if matches!(room, Room::Key(_)) => format!("VARCHAR({most})"),
            _ => "LONGTEXT".to_owned(),
        },
    }
}

/// The nearest type of PostgreSQL's to one such as `decimal(12,2) unsigned`. A float's modifier is
/// the scale that it is rounded to.
pub fn mysql_type(declared: &str) -> ColumnType {
    let declared = declared.to_ascii_lowercase();
    let mut words = declared.split(['(', ',', ')', ' ']);
    let name = words.next().unwrap_or_default();
    let mut number = || words.next().and_then(|word| word.parse::<u16>().ok()).map(i32::from);
    let (first, second) = (number().unwrap_or(0), number());
    let numeric = |scale| ColumnType::numeric(first as u32, scale);
    match name {
        "tinyint" => ColumnType::new("int1", -1),
        "smallint" | "mediumint" | "year" => ColumnType::new("int2", -1),
        "int" => ColumnType::new("int4", -1),
        "bigint" => ColumnType::new("int8", -1),
        "decimal" => numeric(second.unwrap_or(0)),
        "float" => ColumnType::new("float4", second.unwrap_or(-1)),
        "double" => ColumnType::new("float8", second.unwrap_or(-1)),
        "datetime" | "timestamp" => ColumnType::new("timestamp", first),
        "time" | "bit" => ColumnType::new(name, first),
        "char" => ColumnType::string("bpchar", first as u32),
        "varchar" => ColumnType::string("varchar", first as u32),
        "json" => ColumnType::new("jsonb", -1),
        _ if name.ends_with("text") => ColumnType::new("text", -1),
        _ if name.ends_with("blob") || name.ends_with("binary") => ColumnType::new("bytea", -1),
        _ => ColumnType::new(name, -1),
    }
}

/// The most characters that a value has, if the type is a string with a limit.
pub fn string_length(ty: &ColumnType) -> Option<u32> {
    match ty.name.as_str() {
        _ if ty.array_delimiter.is_some() => None,
        "varchar" | "bpchar" | "nvarchar2" => ty.length(),
        "uuid" => Some(36),
        _ => None,
    }
}

/// Whether a column of type `wide` can hold every value of type `narrow`.
pub fn holds(wide: &ColumnType, narrow: &ColumnType) -> bool {
    let is_string =
        |ty: &ColumnType| matches!(&*ty.name, "text" | "clob" | "varchar" | "bpchar" | "nvarchar2");
    if wide.array_delimiter != narrow.array_delimiter {
        return wide.array_delimiter.is_none()
            && (is_string(wide) && wide.modifier < 0 || wide.name.starts_with("json"));
    }
    let is_no_shorter = wide.modifier < 0 || (0..=wide.modifier).contains(&narrow.modifier);
    match (wide.spelling, narrow.spelling) {
        _ if is_string(wide) => wide.modifier < 0 || is_string(narrow) && is_no_shorter,
        (Spelling::Integer, Spelling::Integer)
        | (Spelling::Numeric, Spelling::Integer | Spelling::Numeric) => {
            let ((whole, scale), (needed_whole, needed_scale)) = (digits(wide), digits(narrow));
            whole >= needed_whole && scale >= needed_scale
        }
        (Spelling::Float8, Spelling::Float4) => wide.modifier < 0,
        (Spelling::Binary, Spelling::Binary) | (Spelling::Timestamp, Spelling::Date) => true,
        _ => wide.name == narrow.name && is_no_shorter,
    }
}

/// How many digits a number may have before its point, and after it.
pub fn digits(ty: &ColumnType) -> (i32, i32) {
    match (ty.name.as_str(), ty.precision_and_scale()) {
        (_, Some((precision, scale))) => (precision as i32 - scale, scale),
        ("int1", _) => (3, 0),
        ("int2", _) => (5, 0),
        ("int4", _) => (10, 0),
        ("oid", _) => (11, 0),
        ("int8", _) => (19, 0),
        ("int16", _) => (39, 0),
        _ => (i32::MAX, i32::MAX),
    }
}
