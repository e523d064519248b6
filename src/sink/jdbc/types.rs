//! What a type can hold.

use std::ops::RangeInclusive;

use crate::model::literal::Interval;
use crate::model::{ColumnType, Spelling};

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
        (Spelling::Integer, Spelling::Integer) => match (integer_range(wide), integer_range(narrow)) {
            _ if wide.name == "year" => narrow.name == "year",
            (Some(wide), Some(narrow)) => wide.contains(narrow.start()) && wide.contains(narrow.end()),
            (wide, _) => wide.is_none(),
        },
        (Spelling::Numeric, Spelling::Integer | Spelling::Numeric) => {
            let ((whole, scale), (needed_whole, needed_scale)) = (digits(wide), digits(narrow));
            whole >= needed_whole && scale >= needed_scale
        }
        (Spelling::Float8, Spelling::Float4) => wide.modifier < 0,
        (Spelling::Binary, Spelling::Binary) => match &*wide.name {
            "binary" => narrow.name == "binary" && wide.modifier == narrow.modifier,
            "varbinary" => narrow.name.ends_with("binary") && is_no_shorter,
            "tinyblob" | "mediumblob" => narrow.name == "tinyblob" || narrow.name == wide.name,
            _ => true,
        },
        (Spelling::Timestamp, Spelling::Date) => true,
        _ if wide.name != narrow.name => false,
        _ if wide.name == "interval" => interval_step(wide) <= interval_step(narrow),
        _ => is_no_shorter,
    }
}

/// How many decimals of a second a time, a timestamp or an interval keeps.
pub fn second_digits(ty: &ColumnType) -> u32 {
    u32::from(ty.modifier as u16).min(6)
}

/// The least interval that an `interval` type tells from none.
pub fn interval_step(ty: &ColumnType) -> Interval {
    // Above its precision, the modifier has a bit for each field.
    let has = |field: u32| (ty.modifier >> 16) & (1 << field) != 0;
    let (month, day, hour, minute, second) = (1, 3, 10, 11, 12);
    let (months, days, micros) = match () {
        () if has(second) => (0, 0, 10_i64.pow(6 - second_digits(ty))),
        () if has(minute) => (0, 0, 60_000_000),
        () if has(hour) => (0, 0, 3_600_000_000),
        () if has(day) => (0, 1, 0),
        () if has(month) => (1, 0, 0),
        () => (12, 0, 0),
    };
    Interval { months, days, micros }
}

/// The least and the greatest value of an integer type.
pub fn integer_range(ty: &ColumnType) -> Option<RangeInclusive<i128>> {
    let (signed, unsigned) =
        (|bits: u32| -(1 << (bits - 1))..=i128::MAX >> (128 - bits), |bits: u32| 0..=(1 << bits) - 1);
    Some(match ty.name.as_str() {
        "tinyint" => signed(8),
        "int1" | "tinyint unsigned" => unsigned(8),
        "int2" => signed(16),
        "smallint unsigned" => unsigned(16),
        "int4" => signed(32),
        "oid" | "int unsigned" => unsigned(32),
        "int8" => signed(64),
        "bigint unsigned" => unsigned(64),
        "int16" => i128::MIN..=i128::MAX,
        "year" => 1901..=2155,
        _ => return None,
    })
}

/// How many digits a number may have before its point, and after it.
pub fn digits(ty: &ColumnType) -> (i32, i32) {
    match (ty.precision_and_scale(), integer_range(ty)) {
        (Some((precision, scale)), _) => (precision as i32 - scale, scale),
        (_, Some(range)) => (range.end().ilog10() as i32 + 1, 0),
        _ => (i32::MAX, i32::MAX),
    }
}
