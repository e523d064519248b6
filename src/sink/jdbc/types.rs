//! What a type can hold.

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
