//! Changes of one table as a journal stores them, with only what the sink reads of a change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    Batch, BatchBuilder, Change, ChangeKind, Column, Datum, Error, KeyChange, Origin, Result, Row, Shape,
    Table, TableName,
};

const KINDS: [(char, ChangeKind); 6] = [
    ('I', ChangeKind::Insert),
    ('U', ChangeKind::Update),
    ('D', ChangeKind::Delete),
    ('T', ChangeKind::Truncate),
    ('S', ChangeKind::Schema),
    ('L', ChangeKind::Loaded),
];

#[derive(Serialize, Deserialize)]
pub struct StoredChanges(Vec<Stretch>);

/// Consecutive changes of one shape.
#[derive(Serialize, Deserialize)]
struct Stretch {
    table: [String; 3],
    shape: Shape,
    /// What a shape leaves out of each column: its backfill value, and whether it is metadata.
    extras: Vec<(Option<String>, bool)>,
    changes: Vec<StoredChange>,
    /// The table before the schema change that the stretch begins with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<([String; 3], Shape)>,
    /// The source's names for `table` and `previous`, if transforms have renamed either.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sources: Vec<[String; 3]>,
}

/// Kind, commit time, whether it is of a snapshot, whether it completes a change of key, and the
/// images, in which `false` is an absent value.
#[derive(Serialize, Deserialize)]
struct StoredChange(char, i64, bool, bool, [Option<Vec<Value>>; 2]);

impl StoredChanges {
    pub fn of(changes: &[Change<'_>]) -> Result<Self> {
        let mut stretches = Vec::new();
        for changes in changes.chunk_by(|left, right| {
            left.table().serial() == right.table().serial() && right.previous_table().is_none()
        }) {
            let (table, mut stored) = (changes[0].table(), Vec::new());
            for change in changes {
                let Some(&(kind, _)) = KINDS.iter().find(|(_, kind)| *kind == change.kind()) else {
                    continue;
                };
                let images =
                    [change.before().map(image).transpose()?, change.after().map(image).transpose()?];
                let is_new_key = change.key_change() == Some(KeyChange::New);
                stored.push(StoredChange(
                    kind,
                    change.origin().time,
                    change.is_snapshot(),
                    is_new_key,
                    images,
                ));
            }
            let tables = || [table].into_iter().chain(changes[0].previous_table());
            let is_renamed = tables().any(|table| table.source_name() != table.name());
            stretches.push(Stretch {
                sources: tables().filter(|_| is_renamed).map(|table| parts(table.source_name())).collect(),
                table: parts(table.name()),
                shape: Shape::of(table),
                extras: table
                    .columns()
                    .iter()
                    .map(|column| (column.backfill.clone(), column.is_metadata))
                    .collect(),
                changes: stored,
                previous: changes[0].previous_table().map(|table| (parts(table.name()), Shape::of(table))),
            });
        }
        Ok(Self(stretches))
    }

    /// `None` if they are damaged.
    pub fn into_batch(self) -> Option<Batch> {
        let mut builder = BatchBuilder::default();
        for Stretch { table: [database, schema, name], shape, extras, changes, previous, sources } in self.0 {
            let renamed = |table: Table, index: usize| match sources.get(index) {
                Some([database, schema, name]) => table.with_source(&TableName::new(database, schema, name)),
                None => table,
            };
            let mut previous = previous.map(|([database, schema, name], shape)| {
                Arc::new(renamed(shape.to_table(&TableName::new(&database, &schema, &name), None), 1))
            });
            let bare = shape.to_table(&TableName::new(&database, &schema, &name), None);
            let complete = |(column, (backfill, is_metadata)): (&Column, _)| Column {
                backfill,
                is_metadata,
                ..column.clone()
            };
            let width = Some(extras.len()).filter(|&width| width == bare.columns().len())?;
            let columns = bare.columns().iter().zip(extras).map(complete).collect();
            let table = Arc::new(renamed(Table::new(bare.name().clone(), columns, bare.key().to_vec()), 0));
            for StoredChange(letter, time, snapshot, is_new_key, images) in changes {
                let &(_, kind) = KINDS.iter().find(|(known, _)| *known == letter)?;
                if images.iter().flatten().any(|values| values.len() != width) {
                    return None;
                }
                builder.set_origin(Origin { time, snapshot, ..Origin::default() });
                let [before, after] = images.map(|values| Some(builder.row(values?.iter().map(datum))));
                builder.push(kind, &table, 0, before, after);
                if let Some(previous) = previous.take() {
                    builder.set_previous_table(Some(&previous));
                }
                if is_new_key {
                    builder.mark_key_change(KeyChange::New);
                }
            }
        }
        builder.finish().ok()
    }
}

fn parts(name: &TableName) -> [String; 3] {
    [name.database(), name.schema(), name.table()].map(str::to_owned)
}

fn image(row: Row<'_>) -> Result<Vec<Value>> {
    let value = |datum| match datum {
        Datum::Null => Ok(Value::Null),
        Datum::Absent => Ok(Value::Bool(false)),
        Datum::Text(text) => str::from_utf8(text).map(Value::from).map_err(Error::fatal),
    };
    row.datums().map(value).collect()
}

fn datum(value: &Value) -> Datum<'_> {
    match value {
        Value::Null => Datum::Null,
        Value::String(text) => Datum::Text(text.as_bytes()),
        _ => Datum::Absent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_changes_keep_their_format() {
        let stored = concat!(
            r#"[{"table":["d","s","t"],"shape":{"columns":[["id",1,"int4",-1,false],["v",2,"text",-1,true]],"#,
            r#""key":[0]},"extras":[[null,false],["x",true]],"changes":[["D",7,false,false,[["1",null],null]],"#,
            r#"["I",7,true,true,[null,["2",false]]],["S",8,false,false,[null,null]]]}]"#
        );
        let read = |json: &str| serde_json::from_str::<StoredChanges>(json).unwrap().into_batch();
        let batch = read(stored).unwrap();
        let changes = Vec::from_iter(batch.changes());
        assert_eq!(
            format!("{changes:?}"),
            "[Delete d.s.t (id=1, v=NULL), Insert d.s.t (id=2), Schema d.s.t]"
        );
        assert_eq!(serde_json::to_string(&StoredChanges::of(&changes).unwrap()).unwrap(), stored);
        let merged = stored.replace("]]]}]", r#"]]],"sources":[["d","s","t_1"]]}]"#);
        let batch = read(&merged).unwrap();
        assert_eq!(batch.tables()[0].source_name().table(), "t_1");
        let changes = Vec::from_iter(batch.changes());
        assert_eq!(serde_json::to_string(&StoredChanges::of(&changes).unwrap()).unwrap(), merged);
        assert!(read(&stored.replace(r#""2",false"#, r#""2""#)).is_none());
    }
}
