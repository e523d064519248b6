//! What stands for a value that the server did not send. A struct must have every field.

use md5::{Digest, Md5};

use super::decimal;
use super::form::{Form, Workspace, write_bytes};
use crate::format::json_text::quote;
use crate::format::{BinaryMode, IntervalMode};
use crate::model::Column;

/// For a column outside a key-only old image: null, or the type's zero where null is not allowed.
pub fn unlogged(form: Form, column: &Column) -> Option<Vec<u8>> {
    let scale = column.ty.precision_and_scale().map_or(0, |(_, scale)| scale.max(0) as usize);
    let zero = match form {
        _ if column.is_nullable() => return Some(b"null".into()),
        _ if column.ty.array_delimiter.is_some() => return Some(b"[]".into()),
        Form::ZonedTimestamp => return Some(br#""1970-01-01T00:00:00Z""#.into()),
        Form::Bool | Form::Integer(_) | Form::Float4 | Form::Float8 => "0",
        Form::Decimal(_) => &format!("{:.scale$}", 0.0),
        Form::Money(_) => "0.00",
        Form::Text(_) | Form::Binary(_) | Form::Bits(_) | Form::Hstore => "",
        Form::Date { .. } => "1970-01-01",
        Form::Time(_) | Form::Interval(_) => "00:00:00",
        Form::Timestamp(_) => "1970-01-01 00:00:00",
        Form::ZonedTime => "00:00:00+00",
        Form::Point => "(0,0)",
        // An empty collection.
        Form::Geometry | Form::Geography => "010700000000000000",
        Form::Untyped { .. } => "\"\"",
    };
    let mut out = Vec::new();
    form.write(zero.as_bytes(), &mut Workspace::default(), &mut out).map(|()| out)
}

/// For an unchanged TOAST value: the placeholder in the column's type, if that type can hold it.
pub fn unchanged(form: Form, is_array: bool, placeholder: &str) -> Option<Vec<u8>> {
    let in_hex = placeholder.strip_prefix("hex:").and_then(|digits| hex::decode(digits).ok());
    let bytes = in_hex.unwrap_or_else(|| placeholder.into());
    let string = quote(&String::from_utf8_lossy(&bytes));
    let mut base64 = Vec::new();
    write_bytes(&bytes, &mut base64)?;
    let base64 = String::from_utf8(base64).ok()?;
    let form = if let Form::Money(decimal) = form { Form::Decimal(decimal) } else { form };
    let value = match form {
        Form::Text(Some("Uuid")) if is_array => quote(&uuid_named(&bytes)),
        Form::Text(_)
        | Form::Untyped { .. }
        | Form::ZonedTime
        | Form::ZonedTimestamp
        | Form::Interval(IntervalMode::String)
        | Form::Decimal(decimal::Form::String)
        | Form::Binary(BinaryMode::Base64 | BinaryMode::Hex) => string,
        Form::Hstore => quote(&format!("{{{string}:{string}}}")),
        Form::Binary(BinaryMode::Bytes)
        | Form::Bits(_)
        | Form::Decimal(decimal::Form::Fixed { as_bytes: true, .. }) => base64,
        Form::Decimal(decimal::Form::Variable) => format!(r#"{{"scale":0,"value":{base64}}}"#),
        Form::Geometry | Form::Geography => format!(r#"{{"wkb":{base64},"srid":null}}"#),
        Form::Bool | Form::Point => return None,
        // What remains is numbers, and an array of them can spell the bytes.
        _ if is_array => {
            bytes.iter().map(|byte| byte.cast_signed().to_string()).collect::<Vec<_>>().join(",")
        }
        _ => return None,
    };
    Some(if is_array { format!("[{value}]") } else { value }.into_bytes())
}

/// The placeholder in every type, for a reader that does not know the column's.
pub fn placeholders(placeholder: &str) -> Vec<Vec<u8>> {
    let forms = [
        Form::Text(Some("Uuid")),
        Form::Text(None),
        Form::Hstore,
        Form::Binary(BinaryMode::Bytes),
        Form::Decimal(decimal::Form::Variable),
        Form::Geometry,
        Form::Integer("int32"),
    ];
    let spellings = |form| [false, true].map(|is_array| unchanged(form, is_array, placeholder));
    forms.into_iter().flat_map(spellings).flatten().collect()
}

/// Java's `UUID.nameUUIDFromBytes`.
fn uuid_named(name: &[u8]) -> String {
    let mut digest = Md5::digest(name);
    digest[6] = digest[6] & 0x0f | 0x30;
    digest[8] = digest[8] & 0x3f | 0x80;
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&digest[group])).join("-")
}
