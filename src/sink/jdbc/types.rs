//! What a type can hold.

use std::ops::RangeInclusive;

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
        _ => wide.name == narrow.name && is_no_shorter,
    }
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
