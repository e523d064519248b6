//! What a reader makes of a sink's output.

use std::collections::BTreeMap;

use super::database::{Row, number};
use crate::model::{Change, ChangeKind, Datum, KeyChange, Position};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reader {
    /// Takes each change once: no insert of a row that it holds, no update or delete of one that it does not.
    #[default]
    Strict,
    /// After a crash, takes repeats as upserts and deletes. It can make nothing of a table without a key.
    ByKey,
    /// After a crash, also drops what is not past the last position.
    ByPosition,
}

#[derive(Clone, Default)]
pub struct Replica {
    pub reader: Reader,
    pub tables: BTreeMap<usize, Vec<Row>>,
    /// The reloads under way, if it stages them.
    pub staged: Option<BTreeMap<usize, Vec<Row>>>,
    /// The columns of each table's last change.
    shapes: BTreeMap<usize, u32>,
    last: Option<Position>,
    last_of_snapshot: Option<Position>,
    /// The commit whose last change is yet to come.
    pub open_transaction: Option<u64>,
    /// That transaction was cut short, and the rest of it may not be owed any more.
    pub is_reopened: bool,
    awaits_new_key: bool,
}

fn ensure(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

fn parse(row: crate::model::Row<'_>) -> Row {
    let value = |column| match row.datum(column) {
        Datum::Text(text) => str::from_utf8(text).unwrap().parse().unwrap(),
        other => panic!("{other:?} is no value"),
    };
    (value(0), value(1))
}

impl Replica {
    pub fn new(stages_reloads: bool) -> Self {
        Self { staged: stages_reloads.then(BTreeMap::new), ..Self::default() }
    }

    pub fn apply(&mut self, change: Change<'_>) -> Result<(), String> {
        let (table, position) = (number(change.table().name()), Some(change.position()));
        if self.reader == Reader::Strict {
            self.check_marks(change, table)?;
        }
        // These two borrow the position of the change beside them.
        if !matches!(change.kind(), ChangeKind::Schema | ChangeKind::Loaded) {
            if change.is_snapshot() {
                ensure(position > self.last_of_snapshot, "a snapshot's position does not rise")?;
                self.last_of_snapshot = position;
            }
            match self.reader {
                Reader::Strict => ensure(position > self.last, "the position does not rise")?,
                Reader::ByPosition if position <= self.last => return Ok(()),
                Reader::ByKey | Reader::ByPosition => {}
            }
            self.last = position;
        }
        match (change.kind(), &mut self.staged) {
            (ChangeKind::Schema, _) => {}
            (ChangeKind::Truncate, Some(staged)) if change.is_snapshot() => {
                _ = staged.insert(table, Vec::new())
            }
            (ChangeKind::Loaded, Some(staged)) => self.tables.extend(staged.remove_entry(&table)),
            (ChangeKind::Loaded, None) => return Err("the sink stages no reloads".into()),
            _ => self.write(change, table)?,
        }
        Ok(())
    }

    fn write(&mut self, change: Change<'_>, table: usize) -> Result<(), String> {
        let staged = self.staged.as_mut().and_then(|staged| staged.get_mut(&table));
        let rows = staged.unwrap_or(self.tables.entry(table).or_default());
        let (old, new) = (change.before().map(parse), change.after().map(parse));
        let has_key = !change.table().key().is_empty();
        match self.reader {
            _ if change.kind() == ChangeKind::Truncate => rows.clear(),
            Reader::ByKey | Reader::ByPosition if has_key => {
                rows.retain(|row| Some(row.0) != old.or(new).map(|(key, _)| key))
            }
            Reader::ByKey => return Ok(()),
            Reader::Strict | Reader::ByPosition => {
                if let Some(old) = old {
                    rows.remove(rows.binary_search(&old).map_err(|_| "the old row is not held")?);
                }
                ensure(
                    !has_key || new.is_none_or(|new| rows.iter().all(|row| row.0 != new.0)),
                    "the key is held",
                )?;
            }
        }
        rows.extend(new);
        rows.sort_unstable();
        Ok(())
    }

    fn check_marks(&mut self, change: Change<'_>, table: usize) -> Result<(), String> {
        let shape = change.table().shape();
        let known = self.shapes.insert(table, shape);
        if change.kind() == ChangeKind::Schema {
            let previous = change.previous_table().map(|table| table.shape());
            return ensure(
                known.is_none() || previous.is_none() || previous == known,
                "those were not the old columns",
            );
        }
        ensure(known.is_none_or(|known| known == shape), "the columns changed without notice")?;

        let is_new_key = change.key_change() == Some(KeyChange::New);
        ensure(is_new_key == self.awaits_new_key, "a change of key lacks a half")?;
        self.awaits_new_key = change.key_change() == Some(KeyChange::Old);

        let commit = (!change.is_snapshot()).then_some(change.position().commit);
        let expected = commit.filter(|_| !change.begins_transaction());
        let is_excused =
            std::mem::take(&mut self.is_reopened) && commit != self.open_transaction && expected.is_none();
        ensure(self.open_transaction == expected || is_excused, "a transaction's marks do not match")?;
        self.open_transaction = commit.filter(|_| !change.ends_transaction());
        Ok(())
    }
}
