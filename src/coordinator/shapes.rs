//! Whether a sink can follow a table from one shape to the next by adding, dropping and renaming columns.

use std::collections::BTreeMap;

use super::evidence::{Harm, reused_name};
use crate::model::{Column, Table};

/// A column of `table` that has the name of a `former` one, whose values older rows still show.
pub fn revival(former: &BTreeMap<String, Option<u32>>, table: &Table) -> Option<Harm> {
    let is_revived = |column: &&Column| former.get(column.name()).is_some_and(|&id| id != column.id());
    table.columns().iter().find(is_revived).map(|column| Harm::Values(reused_name(column.name())))
}

/// A column of `new` that has the name of another column of `old`. Those up to the id `known` are
/// taken for their namesakes where `old` lacks an id.
pub fn reuse(old: &Table, new: &Table, known: u32) -> Option<Harm> {
    let is_reused = |new: &&Column| {
        let namesake = old.column_index(new.name()).map(|index| &old.columns()[index]);
        namesake.is_some_and(|old| !old.is_same(new) || (old.id().is_none() && new.id() > Some(known)))
    };
    new.columns().iter().find(is_reused).map(|column| Harm::Values(reused_name(column.name())))
}

/// The harm of a step from `old` to `new`, on the way to `latest`.
pub fn harm(old: &Table, new: &Table, latest: &Table) -> Option<Harm> {
    let last_id = |table: &Table| table.columns().iter().filter_map(Column::id).max();
    let removed: Vec<_> =
        old.columns().iter().filter(|old| !new.columns().iter().any(|new| old.is_same(new))).collect();
    let in_doubt = |column: &Column| match old.columns().iter().find(|old| old.is_same(column)) {
        Some(old) => !prints_alike(old, column),
        // It may be one that is there under another name, or will be, with other values for older rows.
        None if column.id().is_none() => !removed.is_empty() || last_id(latest) > last_id(old),
        None => removed.iter().any(|old| old.id().is_none()) || column.id() < last_id(old),
    };
    // Columns never change places, so those that seem to have swapped their names.
    let places = new
        .columns()
        .iter()
        .filter_map(|new| Some((old.columns().iter().position(|old| old.is_same(new))?, new)));
    let swapped = places.clone().zip(places.skip(1)).find(|((first, _), (second, _))| first > second);
    let swapped = swapped.map(|((_, column), _)| Harm::Values(reused_name(column.name())));
    reuse(old, new, u32::MAX).or(swapped).or_else(|| {
        let returns =
            |old: &&Column| old.id().is_some() && latest.columns().iter().any(|now| now.id() == old.id());
        let name = new
            .columns()
            .iter()
            .find(|column| in_doubt(column))
            .or(removed.iter().copied().find(returns))?
            .name();
        Some(Harm::Values(format!(
            "has a column {name} whose type was changed, or whose history cannot be told"
        )))
    })
}

fn prints_alike(old: &Column, new: &Column) -> bool {
    let family = |column: &Column| (column.ty.name.replace("varchar", "text"), column.ty.array_delimiter);
    family(old) == family(new)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ColumnType, TableName};

    /// Columns such as `a2`, with `_` for an unknown id and `!` for another type.
    fn table(columns: &str) -> Table {
        let column = |text: &str| Column {
            id: text[1..2].parse().ok(),
            ..Column::new(&text[..1], ColumnType::new(if text.ends_with('!') { "int4" } else { "text" }, -1))
        };
        Table::new(TableName::new("d", "s", "t"), columns.split(' ').map(column).collect(), Vec::new())
    }

    #[test]
    fn only_a_step_whose_columns_are_known_can_be_followed() {
        for (why, old, new, latest, can_follow) in [
            ("renamed", "k1 a2", "k1 b2", "k1 b2", true),
            ("dropped, and another added", "k1 a2", "k1 b3", "k1 b3", true),
            ("about to be dropped", "k1 a2", "k1 a_", "k1", true),
            ("added, and dropped by now", "k1", "k1 x_", "k1", true),
            ("swapped", "k1 a2 b3", "k1 b2 a3", "k1 b2 a3", false),
            ("dropped and added", "k1 a2", "k1 a3", "k1 a3", false),
            ("renamed, or replaced", "k1 a_", "k1 b3", "k1 b3", false),
            ("added, perhaps under an earlier name", "k1", "k1 x_", "k1 y3", false),
            ("back after a time without it", "k1 b3", "k1 a2 b3", "k1 a2 b3", false),
            ("left out for a while", "k1 a2", "k1", "k1 a2", false),
            ("swapped, with no ids", "k1 a2 b3", "k1 b_ a_", "k1 a2 b3", false),
            ("retyped", "k1 a2", "k1 a2!", "k1 a2", false),
        ] {
            assert_eq!(harm(&table(old), &table(new), &table(latest)).is_none(), can_follow, "{why}");
        }
    }
}
