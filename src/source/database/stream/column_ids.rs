//! Finds the attribute numbers of streamed columns, which no plugin sends.
//!
//! The catalog may be ahead of the stream, so a name proves nothing unless its attribute is older
//! than all that the slot holds. For the others, order does: the stream lists columns by attribute
//! number, a number is never used again, and a column that lives now was there if a later one was.

use std::collections::HashMap;

use crate::server::catalog::Attribute;

/// The ids that the names alone prove.
pub fn by_name(attributes: &[Attribute]) -> HashMap<&str, u32> {
    let settled = attributes.iter().filter(|attribute| attribute.is_settled);
    settled.filter_map(|attribute| Some((attribute.name.as_str(), attribute.id?))).collect()
}

/// The ids that are sure, given all of a relation's columns in order. It is known to have had its
/// first `existed` attributes by then.
pub fn by_order<'a>(attributes: &'a [Attribute], names: &[&'a str], existed: usize) -> HashMap<&'a str, u32> {
    let mut ids = by_name(attributes);
    let names: Vec<_> = names.iter().copied().filter(|name| !ids.contains_key(name)).collect();
    let existed = existed.max(attributes.iter().rposition(|it| it.is_settled).map_or(0, |last| last + 1));
    let is_required = |attribute: &&Attribute| !attribute.is_settled && !attribute.is_optional;
    let mut sure: Vec<_> = attributes.iter().take(existed).filter(is_required).collect();
    let unsettled: Vec<_> = attributes.iter().filter(|it| !it.is_settled).collect();
    if sure.len() != names.len() && unsettled.len() == names.len() && attributes.len() <= existed {
        sure = unsettled;
    } else if sure.len() != names.len() {
        // Past an attribute that the stream may or may not have, every place is in doubt.
        sure = attributes.iter().filter(|it| !it.is_settled).take_while(is_required).collect();
    }
    ids.extend(names.into_iter().zip(sure).filter_map(|(name, attribute)| Some((name, attribute.id?))));
    ids
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `catalog`, `-` is a dropped column and `?` marks a recent change.
    fn ids(catalog: &str, streamed: &str, existed: usize) -> String {
        let attributes = catalog.split(' ').zip(1..).map(|(name, id)| Attribute {
            id: Some(id),
            name: name.trim_end_matches('?').to_owned(),
            is_settled: !name.ends_with('?'),
            is_optional: name.starts_with('-'),
        });
        let (attributes, names): (Vec<_>, Vec<_>) = (attributes.collect(), streamed.split(' ').collect());
        let found = by_order(&attributes, &names, existed);
        names.iter().map(|name| found.get(name).map_or("_".to_owned(), u32::to_string)).collect()
    }

    #[test]
    fn a_column_gets_its_own_number_or_none() {
        for (why, catalog, streamed, existed, expected) in [
            ("dropped long ago", "id - a b", "id a b", 0, "134"),
            ("renamed since", "id - c? b", "id a b", 0, "134"),
            ("names swapped since", "id b? a?", "id a b", 0, "123"),
            ("renamed since, and its name used again", "id old? a?", "id a", 0, "12"),
            ("just dropped", "id -? b", "id b", 0, "13"),
            ("dropped since", "id -? b", "id a b", 0, "123"),
            ("dropped and added again, before or since", "id -? a?", "id a", 0, "1_"),
            ("renamed behind a drop", "id -? c?", "id c", 3, "13"),
            ("renamed behind a column that was dropped since", "id -? c?", "id a b", 3, "123"),
            ("added where the catalog does not show it yet", "id a?", "id a b", 0, "12_"),
        ] {
            assert_eq!(ids(catalog, streamed, existed), expected, "{why}");
        }
    }
}
