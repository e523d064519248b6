//! A condition that lets both servers find some keys' rows without sending the rest.
//!
//! It may let other rows through, but must never miss one. So it goes only by key columns that no transform
//! computes, and by values that every server reads and compares alike.

use std::collections::{BTreeMap, BTreeSet};

use super::sums::Key;
use crate::model::{ColumnType, Datum, Spelling};
use crate::server::quote_literal;

/// More keys than this are found sooner by a scan.
pub const MOST_KEYS: usize = 20_000;
/// A server may probe its index for every combination of the columns' values.
const MOST_PROBES: usize = 100_000;
const LONGEST_VALUE: usize = 200;

/// A kind of column that can be searched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Searchable {
    Number,
    Text,
    Uuid,
}

impl Searchable {
    pub fn of(source: &ColumnType, target: &ColumnType) -> Option<Self> {
        let kind = |ty: &ColumnType| match (ty.spelling, ty.name.as_str()) {
            _ if ty.array_delimiter.is_some() => None,
            (_, "year" | "oid" | "xid" | "bit" | "money") => None,
            (Spelling::Integer | Spelling::Numeric, _) => Some(Self::Number),
            (_, "text" | "varchar" | "nvarchar2") => Some(Self::Text),
            (_, "uuid") => Some(Self::Uuid),
            _ => None,
        };
        match (kind(source)?, kind(target)?) {
            (Self::Uuid, Self::Text) => Some(Self::Uuid),
            (source, target) => (source == target).then_some(source),
        }
    }

    pub fn literal(self, value: Datum<'_>) -> Option<String> {
        let Datum::Text(bytes @ [_, ..]) = value else { return None };
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= LONGEST_VALUE)?;
        match self {
            Self::Number => {
                let digits = text.strip_prefix('-').unwrap_or(text).replacen('.', "", 1);
                let is_plain = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
                is_plain.then(|| text.to_owned())
            }
            // One side's encoding may lack another character.
            Self::Text => text.bytes().all(|byte| matches!(byte, b' '..=b'~')).then(|| quote_literal(text)),
            Self::Uuid => {
                let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
                let parts = || text.split('-');
                (parts().map(str::len).eq([8, 4, 4, 4, 12]) && parts().all(is_hex))
                    .then(|| quote_literal(text))
            }
        }
    }
}

/// Columns by their places in the target, each with a list of literals.
pub struct Lookup(Vec<(usize, String)>);

impl Lookup {
    /// `None` if all rows must be read.
    pub fn of<'a>(keys: impl ExactSizeIterator<Item = &'a Key>) -> Option<Self> {
        let (count, mut columns) = (keys.len(), BTreeMap::<_, (usize, BTreeSet<&str>)>::new());
        if count > MOST_KEYS {
            return None;
        }
        for (place, literal) in keys.flat_map(|key| &key.handles) {
            let (keys, literals) = columns.entry(*place).or_default();
            *keys += 1;
            literals.insert(literal.as_str());
        }
        let mut columns = Vec::from_iter(columns.into_iter().filter(|(_, (keys, _))| *keys == count));
        columns.sort_by_key(|(_, (_, literals))| std::cmp::Reverse(literals.len()));
        let (mut probes, mut chosen) = (1, Vec::new());
        for (place, (_, literals)) in columns {
            if probes * literals.len() <= MOST_PROBES {
                probes *= literals.len();
                chosen.push((place, Vec::from_iter(literals).join(",")));
            }
        }
        (!chosen.is_empty()).then_some(Self(chosen))
    }

    /// The `WHERE` clause, given the quoted name of the column for each place.
    pub fn clause(&self, name: impl Fn(usize) -> Option<String>) -> String {
        let tests =
            self.0.iter().filter_map(|(place, list)| Some(format!(" AND {} IN ({list})", name(*place)?)));
        format!(" WHERE 1 = 1{}", String::from_iter(tests))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_that_every_server_reads_alike_become_literals() {
        for (kind, value, expected) in [
            (Searchable::Number, "-.50", Some("-.50")),
            (Searchable::Number, "NaN", None),
            (Searchable::Number, "1) OR (1", None),
            (Searchable::Text, "it's", Some("'it''s'")),
            (Searchable::Text, "", None),
            (Searchable::Text, "订", None),
            (Searchable::Uuid, "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", None),
        ] {
            assert_eq!(kind.literal(Datum::Text(value.as_bytes())).as_deref(), expected, "{value}");
        }
    }

    #[test]
    fn a_column_counts_only_if_every_key_has_a_literal_for_it() {
        let key = |handles: &[(usize, &str)]| Key {
            digest: 0,
            shown: String::new(),
            handles: handles.iter().map(|&(place, literal)| (place, literal.to_owned())).collect(),
            is_whole_row: false,
        };
        let keys = [key(&[(0, "'a'"), (1, "1")]), key(&[(1, "2")]), key(&[(0, "'b'")])];
        let clause =
            Lookup::of(keys[..2].iter()).map(|lookup| lookup.clause(|place| Some(format!("c{place}"))));
        assert_eq!(clause.as_deref(), Some(" WHERE 1 = 1 AND c1 IN (1,2)"));
        assert!(Lookup::of(keys.iter()).is_none());
    }
}
