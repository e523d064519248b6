//! Digests that are equal where values mean the same, however their servers print them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::value::RawValue;

use crate::model::literal::{self, ArrayReader, Decimal, Token};
use crate::model::{ColumnType, Datum, Spelling};
use crate::sink::jdbc::{DateTime, Digits, Field, Mapping, without_padding};

/// JSON that is nested deeper is compared as text.
const JSON_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub struct Digest {
    /// Of the key, or of the row if there is no key.
    pub key: u64,
    pub row: u64,
}

/// Takes a value for each field of the mapping.
pub struct Digester<'a> {
    mapping: &'a Mapping,
    converted: Vec<u8>,
}

impl<'a> Digester<'a> {
    pub fn new(mapping: &'a Mapping) -> Self {
        Self { mapping, converted: Vec::new() }
    }

    pub fn of_source(&mut self, values: &[Datum<'_>]) -> Digest {
        let Self { mapping, converted } = self;
        combine(mapping, values, |field, ty, datum| {
            converted.clear();
            match field.codec.write_text(datum, converted) {
                Ok(true) => of_value(ty, Datum::Text(converted)),
                Ok(false) => of_value(ty, Datum::Null),
                // The target cannot hold it, so it is equal to nothing there.
                Err(_) => !of_value(ty, datum),
            }
        })
    }

    pub fn of_target(&self, values: &[Datum<'_>]) -> Digest {
        combine(self.mapping, values, |_, ty, datum| of_value(ty, datum))
    }
}

fn combine(
    mapping: &Mapping,
    values: &[Datum<'_>],
    mut digest: impl FnMut(&Field, &ColumnType, Datum<'_>) -> u64,
) -> Digest {
    let (mut key, mut row) = (DefaultHasher::new(), DefaultHasher::new());
    for (field, &datum) in mapping.fields.iter().zip(values) {
        let value = digest(field, &field.column.ty, datum);
        row.write_u64(value);
        if mapping.identifies(field) {
            key.write_u64(value);
        }
    }
    Digest { key: key.finish(), row: row.finish() }
}

fn of_value(ty: &ColumnType, datum: Datum<'_>) -> u64 {
    let mut state = DefaultHasher::new();
    match (datum, ty.array_delimiter) {
        (Datum::Text(text), Some(delimiter)) => array(ty, text, delimiter, &mut state),
        (Datum::Text(text), None) => scalar(ty, text, &mut state),
        _ => {}
    }
    state.finish()
}

fn array(ty: &ColumnType, text: &[u8], delimiter: u8, state: &mut DefaultHasher) {
    // The bounds, if they are not the usual ones.
    text.split(|&byte| byte == b'{').next().hash(state);
    let mut reader = ArrayReader::new(text, delimiter);
    loop {
        let Some(token) = reader.token() else { return text.hash(state) };
        std::mem::discriminant(&token).hash(state);
        match token {
            Token::Element(element) => scalar(ty, element, state),
            Token::End => return,
            _ => {}
        }
    }
}

fn scalar(ty: &ColumnType, text: &[u8], state: &mut DefaultHasher) {
    let meaning = match (ty.spelling, ty.name.as_str()) {
        (Spelling::Bool, _) => literal::boolean(text).map(|value| value.hash(state)),
        (Spelling::Integer, "year") if text == b"0000" => number(b"0", state),
        (Spelling::Integer | Spelling::Numeric, _) => number(text, state),
        (Spelling::Float4, _) => literal::float::<f32>(text).map(|value| float(value.into(), state)),
        (Spelling::Float8, _) => literal::float(text).map(|value| float(value, state)),
        (Spelling::Date | Spelling::Timestamp | Spelling::TimestampTz, _) => {
            let date = DateTime::parse(text).map(|value| value.hash(state));
            date.or_else(|| literal::zero_date(text).map(|time| time.hash(state)))
        }
        (Spelling::Time, _) => {
            let time = literal::time(text).map(|time| time.hash(state));
            time.or_else(|| literal::elapsed(text).map(|micros| micros.hash(state)))
        }
        (Spelling::Binary, _) => return literal::hex_digits(text).to_ascii_lowercase().hash(state),
        (_, "bpchar") => return without_padding(text).hash(state),
        (_, "point" | "line" | "lseg" | "box" | "path" | "polygon" | "circle") => return shape(text, state),
        (_, "jsonb") => str::from_utf8(text).ok().and_then(|text| json(text.trim(), JSON_DEPTH, state)),
        _ => None,
    };
    if meaning.is_none() {
        text.hash(state);
    }
}

fn number(text: &[u8], state: &mut DefaultHasher) -> Option<()> {
    Decimal::parse(text).map(|number| Digits::of(number).hash(state))
}

/// MySQL has no negative zero.
fn float(value: f64, state: &mut DefaultHasher) {
    (value + 0.0).to_bits().hash(state);
}

fn shape(text: &[u8], state: &mut DefaultHasher) {
    text.first().hash(state);
    for part in text.split(|byte| b"()[]<>{},".contains(byte)) {
        literal::float::<f64>(part).map(f64::to_bits).hash(state);
    }
}

fn json(text: &str, depth: usize, state: &mut DefaultHasher) -> Option<()> {
    let depth = depth.checked_sub(1)?;
    let members: Vec<(Option<String>, &RawValue)> = match text.as_bytes().first()? {
        b'{' => {
            let members: BTreeMap<String, _> = serde_json::from_str(text).ok()?;
            members.into_iter().map(|(name, value)| (Some(name), value)).collect()
        }
        b'[' => serde_json::from_str::<Vec<_>>(text).ok()?.into_iter().map(|item| (None, item)).collect(),
        b'"' => return serde_json::from_str::<String>(text).ok().map(|string| ('"', string).hash(state)),
        _ => return number(text.as_bytes(), state).or_else(|| Some(text).map(|word| word.hash(state))),
    };
    (text.as_bytes()[0], members.len()).hash(state);
    members.into_iter().try_for_each(|(name, value)| {
        name.hash(state);
        json(value.get(), depth, state)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_equal(ty: &str, left: &str, right: &str) -> bool {
        let ty = match ty.strip_suffix("[]") {
            Some(element) => ColumnType::new(element, -1).into_array(b','),
            None => ColumnType::new(ty, -1),
        };
        let digest = |text: &str| of_value(&ty, Datum::Text(text.as_bytes()));
        assert_ne!(digest(left), of_value(&ty, Datum::Null));
        digest(left) == digest(right)
    }

    #[test]
    fn spellings_of_one_value_are_equal_and_its_neighbours_are_not() {
        for (ty, value, same, other) in [
            ("numeric", "0.50", ".5", "0.05"),
            ("numeric", "12345678901234567890123", "12345678901234567890123.000", "12345678901234567890124"),
            ("float4", "0.1", ".100000001", "0.10000001"),
            ("float8[]", "{0.1,NULL}", "{.100000000000000006,NULL}", "{NULL,0.1}"),
            ("int4[]", "{1}", "{1}", "[0:0]={1}"),
            ("bool", "t", "1", "f"),
            ("bytea", "\\x0aff", "0AFF", "0AFF00"),
            ("timestamp", "2024-03-09", "2024-03-09 00:00:00.000000", "2024-03-09 00:00:00.000001"),
            ("timestamptz", "2024-03-09 08:00:00+08", "2024-03-09 00:00:00+00", "2024-03-09 08:00:00+00"),
            ("timestamptz", "0000-00-00", "0000-00-00 00:00:00+00", "0000-00-00 00:00:01"),
            ("time", "-25:00:00.5", "-25:00:00.500000", "25:00:00.5"),
            ("bpchar", "a", "a  ", " a"),
            ("text", "", "", " "),
            ("point", "(0.1,2)", "(.100000000000000006,2)", "(2,0.1)"),
            (
                "jsonb",
                r#"{"b":[1.0,"é"],"a":null}"#,
                r#"{"a": null, "b": [1, "\u00e9"]}"#,
                r#"{"a":"null","b":[1,"é"]}"#,
            ),
        ] {
            assert!(are_equal(ty, value, same) && !are_equal(ty, value, other), "{ty} {value}");
        }
    }
}
