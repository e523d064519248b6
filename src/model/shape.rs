use serde::{Deserialize, Serialize};

use super::{Column, ColumnType, Spelling, Table, TableName};

/// A table's columns and key, in the form that checkpoints store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    columns: Vec<StoredColumn>,
    key: Vec<usize>,
}

/// Name, id, type name, modifier and nullability; then the array delimiter and the spelling, unless
/// the type name implies them. An array, since a checkpoint may hold thousands of tables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct StoredColumn(
    String,
    Option<u32>,
    String,
    i32,
    bool,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<(Option<u8>, Spelling)>,
);

impl Shape {
    pub fn names_and_ids(&self) -> impl Iterator<Item = (&str, Option<u32>)> {
        self.columns.iter().map(|StoredColumn(name, id, ..)| (name.as_str(), *id))
    }

    /// Leaves out the columns' backfill values, which are data, and which a rewrite of the table clears.
    pub fn of(table: &Table) -> Self {
        let columns = table.columns().iter().map(|Column { name, id, ty, nullable, .. }| {
            let is_implied = *ty == ColumnType::new(&ty.name, ty.modifier);
            let rest = (!is_implied).then_some((ty.array_delimiter, ty.spelling));
            StoredColumn(name.clone(), *id, ty.name.clone(), ty.modifier, *nullable, rest)
        });
        Self { columns: columns.collect(), key: table.key().to_vec() }
    }

    pub fn to_table(&self, name: &TableName, id: Option<u32>) -> Table {
        let columns = self.columns.iter().map(|StoredColumn(name, id, ty, modifier, nullable, rest)| {
            let mut ty = ColumnType::new(ty, *modifier);
            (ty.array_delimiter, ty.spelling) = rest.unwrap_or((None, ty.spelling));
            Column { id: *id, nullable: *nullable, ..Column::new(name, ty) }
        });
        let has_key = self.key.iter().all(|&index| index < self.columns.len());
        let key = if has_key { self.key.clone() } else { Vec::new() };
        Table::new(name.clone(), columns.collect(), key).with_id(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_comes_back_from_its_stored_shape() {
        let columns = vec![
            Column::new("tags", ColumnType::string("varchar", 8).into_array(b',')),
            Column { id: Some(3), nullable: false, ..Column::new("id", ColumnType::new("int4", -1)) },
        ];
        let table = Table::new(TableName::new("d", "s", "t"), columns, vec![1]);
        let stored = serde_json::to_string(&Shape::of(&table)).unwrap();
        assert_eq!(
            stored,
            r#"{"columns":[["tags",null,"varchar",12,true,[44,"Text"]],["id",3,"int4",-1,false]],"key":[1]}"#
        );
        let back = serde_json::from_str::<Shape>(&stored).unwrap().to_table(table.name(), Some(7));
        assert_eq!((back.columns(), back.key(), back.shape()), (table.columns(), table.key(), table.shape()));
        assert_eq!((back.id(), back.columns()[1].id()), (Some(7), Some(3)));
    }
}
