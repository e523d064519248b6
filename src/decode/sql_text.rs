//! Reads names, types and times as the server prints them.

use std::str::FromStr;

use chrono::DateTime;

use super::Charset;
use super::reader::{Reader, malformed};
use crate::model::{ColumnType, Result};

/// Reads a name as `quote_identifier` prints it.
pub(super) fn identifier(reader: &mut Reader<'_>, charset: Charset) -> Result<String> {
    if !reader.skip(b"\"") {
        let length = reader.rest().iter().take_while(|byte| !b".,:".contains(byte)).count();
        return Ok(charset.name(reader.take(length)?));
    }
    let mut name = reader.until(b"\"")?.to_vec();
    while reader.skip(b"\"") {
        name.push(b'"');
        name.extend_from_slice(reader.until(b"\"")?);
    }
    Ok(charset.name(&name))
}

/// Reads `schema.table`.
pub(super) fn qualified_name(reader: &mut Reader<'_>, charset: Charset) -> Result<(String, String)> {
    let schema = identifier(reader, charset)?;
    reader.expect(b".")?;
    Ok((schema, identifier(reader, charset)?))
}

pub(super) fn parse<T: FromStr>(text: &[u8], what: &str) -> Result<T> {
    let value = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    value.ok_or_else(|| malformed(format_args!("{what} is not valid")))
}

/// Reads `2024-03-09 08:05:00.25+08` as microseconds since the Unix epoch.
pub(super) fn commit_time(text: &[u8]) -> Result<i64> {
    let text = str::from_utf8(text).unwrap_or_default();
    let time = DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f%#z");
    time.map(|time| time.timestamp_micros()).map_err(|_| malformed("a commit time is not valid"))
}

/// The `atttypmod` of a type as `format_type` prints it, where the text alone tells it.
pub(super) fn type_modifier(text: &[u8]) -> Option<i32> {
    let text = str::from_utf8(text).ok()?;
    let Some((name, rest)) = text.split_once('(') else {
        // `interval day` has a modifier, though no brackets.
        return (!text.starts_with("interval ")).then_some(-1);
    };
    let (arguments, _) = rest.split_once(')')?;
    match name {
        "numeric" => {
            let (precision, scale) = arguments.split_once(',')?;
            Some(ColumnType::numeric(precision.parse().ok()?, scale.parse().ok()?).modifier)
        }
        "character" | "character varying" => Some(ColumnType::string(name, arguments.parse().ok()?).modifier),
        "bit" | "bit varying" | "time" | "timestamp" => arguments.parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_names_keep_their_dots_and_quotes() {
        let name = qualified_name(&mut Reader::new(br#""a.""b"""."C: d""#), Charset::UTF8).unwrap();
        assert_eq!(name, (r#"a."b""#.to_owned(), "C: d".to_owned()));
    }

    #[test]
    fn commit_times_are_read_in_any_zone() {
        for time in ["1970-01-01 00:00:01+00", "1970-01-01 08:00:01.0+08", "1969-12-31 20:30:01-03:30"] {
            assert_eq!(commit_time(time.as_bytes()).unwrap(), 1_000_000, "{time}");
        }
    }

    #[test]
    fn modifiers_equal_the_catalogs() {
        let cases = [
            ("integer", Some(-1)),
            ("numeric(10,2)", Some(655_366)),
            ("numeric(5,-2)", Some(329_730)),
            ("character varying(20)[]", Some(24)),
            ("timestamp(3) with time zone", Some(3)),
            ("interval day", None),
            ("geometry(Point,4326)", None),
        ];
        for (text, modifier) in cases {
            assert_eq!(type_modifier(text.as_bytes()), modifier, "{text}");
        }
    }
}
