//! Where openGauss with the dolphin extension differs from openGauss.
//!
//! Even in strict mode it reads many texts as MySQL does: it wraps a number round, and takes another for a
//! year or for the place of a label. Such values are refused here, before they are sent.

use std::ops::RangeInclusive;

use super::postgres::{Family, POSTGRES_SYNTAX, make_literal};
use super::{Syntax, opengauss};
use crate::model::{ColumnType, Error, Result, Spelling, literal};
use crate::server::Dolphin as Server;
use crate::sink::jdbc::catalog::TargetColumn;
use crate::sink::jdbc::form::{Form, Rows};
use crate::sink::jdbc::reading::DateTime;
use crate::sink::jdbc::types::integer_range;
use crate::sink::jdbc::value::ValueRules;

pub struct Dolphin(pub opengauss::OpenGauss);

impl Family for Dolphin {
    const OVERRIDING: &str = "";
    const SYNTAX: Syntax = Syntax { line_comments: &["--", "#"], folds_names: true, ..POSTGRES_SYNTAX };
    const QUOTES_TYPES: bool = true;

    fn has_type(&self, name: &str) -> bool {
        // Its own `int1` is what we call `tinyint`.
        name != "int1" && self.0.has_type(Server::catalog_name(name))
    }

    fn amend_values(&self, rules: ValueRules) -> ValueRules {
        ValueRules {
            bits_are_numbers: true,
            make_literal: |ty, out, start| {
                make_literal(ty, out, start)?;
                if is_bit(ty) {
                    out.insert(start, b'B');
                }
                Ok(())
            },
            amend: Some(amend),
            can_copy: |ty| !is_bit(ty),
            ..rules
        }
    }

    fn in_full(&self, expression: String, column: &TargetColumn) -> String {
        Server::in_full(expression, &column.ty)
    }

    fn native_upsert(&self, rows: Rows<'_>, key_is_unique: bool) -> Option<Form> {
        self.0.native_upsert(rows, key_is_unique)
    }
}

/// A text is read as the bits of its characters.
fn is_bit(ty: &ColumnType) -> bool {
    ty.name == "bit" && ty.array_delimiter.is_none()
}

/// Makes the text from `start` on one that dolphin reads as the value that it stands for.
fn amend(ty: &ColumnType, out: &mut Vec<u8>, start: usize) -> Result<()> {
    let text = &out[start..];
    let require = |holds: bool, why: &str| if holds { Ok(()) } else { Err(Error::fatal(why)) };
    let is_within = |range: RangeInclusive<i128>| {
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).is_some_and(|it| range.contains(&it))
    };
    match (ty.spelling, &*ty.name) {
        (_, "bit" | "year" | "blob" | "raw" | "tinyblob" | "mediumblob" | "longblob")
            if ty.array_delimiter.is_some() =>
        {
            require(text == b"{}", "dolphin would read its elements as others")
        }
        _ if ty.array_delimiter.is_some() => Ok(()),
        (Spelling::Integer, "year") if text == b"0" => {
            out.extend_from_slice(b"000");
            Ok(())
        }
        (Spelling::Integer, _) => {
            require(integer_range(ty).is_none_or(is_within), "it is not an integer in its range")
        }
        (Spelling::Bool, _) => require(literal::boolean(text).is_some(), "it is not a boolean"),
        (Spelling::Binary, name) => {
            let bytes = literal::hex_digits(text).len() / 2;
            let is_padded = name == "binary" && ty.length().is_some_and(|length| bytes < length as usize);
            require(!is_padded, "it would be padded with zeros")?;
            // The server's own error would not name the row.
            let most = if name == "tinyblob" { Some(255) } else { ty.length() };
            require(most.is_none_or(|most| bytes <= most as usize), "it is too long")?;
            if !text.starts_with(br"\x") {
                out.splice(start..start, *br"\x");
            }
            Ok(())
        }
        (Spelling::Date | Spelling::Timestamp | Spelling::TimestampTz, _) => {
            let is_date = DateTime::parse(text).is_some() || text.ends_with(b"infinity");
            require(is_date || literal::zero_date(text).is_some(), "it is not a date in ISO 8601")
        }
        (Spelling::Time, _) => {
            require(literal::time(text).is_some() || literal::elapsed(text).is_some(), "it is not a time")
        }
        _ => Ok(()),
    }
}
