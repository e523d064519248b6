//! One operation's rows. They are read whole before any of them enters a batch.

use std::ops::Range;
use std::sync::Arc;

use super::connect::{Encoding, Encodings};
use super::json::{Json, MAX_DEPTH, Object};
use super::operation::{Operation, no_old_row};
use super::tables::Shape;
use super::{ReadOptions, value};
use crate::format::Format;
use crate::format::warnings::Warnings;
use crate::model::{BatchBuilder, ChangeKind, Datum, Error, KeyChange, Position, Result, RowId, Table};

#[derive(Default)]
pub struct Images {
    text: Vec<u8>,
    before: Vec<Cell>,
    after: Vec<Cell>,
    encodings: Encodings,
    /// Room for a name in lower case.
    lowered: String,
    /// The table and the position of the last operation, if that was a delete.
    deleted: Option<(u64, Position)>,
    warnings: Warnings,
}

/// What is kept of a buffer that a huge message has stretched.
const KEPT_CAPACITY: usize = 2 << 20;

#[derive(Clone, PartialEq, Eq)]
enum Cell {
    Null,
    Absent,
    Text(Range<usize>),
}

impl Images {
    /// Reads the operation's images. A value that does not fit is null if `bad_field` skips it.
    pub fn read(
        &mut self,
        operation: &Operation<'_>,
        schema: Option<Json<'_>>,
        shape: &Shape,
        options: &ReadOptions,
        bad_field: &mut dyn FnMut(Error) -> Result<()>,
    ) -> Result<()> {
        self.text.clear();
        self.text.shrink_to(KEPT_CAPACITY);
        self.encodings.learn(schema, operation.types, shape, options);
        for (image, cells) in [(&operation.before, &mut self.before), (&operation.after, &mut self.after)] {
            cells.clear();
            let Some(image) = image else { continue };
            let values = arrange(image, shape, &mut self.lowered)?;
            if operation.kind != ChangeKind::Update {
                check_not_empty(operation.kind, image, &values)?;
            }
            for (index, (column, json)) in shape.table.columns().iter().zip(values).enumerate() {
                let start = self.text.len();
                cells.push(match json {
                    None => Cell::Absent,
                    Some(json) if json.is_null() => Cell::Null,
                    Some(json) if self.encodings.is_placeholder(json) => Cell::Absent,
                    Some(json) => {
                        let encoding = self.encodings.of(index, column, json, options);
                        match value::write(json, &column.ty, encoding, options.time_zone, &mut self.text) {
                            Some(()) => Cell::Text(start..self.text.len()),
                            None => bad_field(misfit(json, encoding, shape, index, options))
                                .map(|()| Cell::Null)?,
                        }
                    }
                });
            }
        }
        if operation.is_before_a_difference {
            self.complete_old_row();
        }
        if operation.may_repeat && shape.table.key().is_empty() {
            let name = shape.table.name();
            self.warnings.once(("repeat", name), format_args!(
                "table {name} is bootstrapped without a key, so a row that was sent before now counts twice. \
                 Run Maxwell with output_primary_key_columns, or set schema.primaryKey.columnNames"
            ));
        }
        let is_key_in_doubt = shape.table.key() != shape.table.listed_key();
        let says_nothing = |before: &Object<'_>| is_key_in_doubt && before.0.is_empty();
        if operation.kind == ChangeKind::Update && operation.before.as_ref().is_none_or(says_nothing) {
            self.do_without_old_row(&shape.table, options)?;
        }
        Ok(())
    }

    /// A column that the old image leaves out kept its value. One that only it has changed, and so
    /// became NULL: the writer leaves nulls out, as Maxwell does without `output_nulls`.
    fn complete_old_row(&mut self) {
        for (old, new) in self.before.iter_mut().zip(&mut self.after) {
            if *old == Cell::Absent {
                old.clone_from(new);
            } else if *new == Cell::Absent {
                *new = Cell::Null;
            }
        }
    }

    /// An update with no old image is one of the row that has its new image's key.
    fn do_without_old_row(&mut self, table: &Table, options: &ReadOptions) -> Result<()> {
        if table.key().is_empty() || table.key().iter().any(|&index| self.after[index] == Cell::Absent) {
            return Err(no_old_row("update")
                .advise("Or name a key that `after` holds in schema.primaryKey.columnNames"));
        }
        self.before.resize(self.after.len(), Cell::Absent);
        // Debezium never writes a change of key as an update.
        if !options.is_debezium() {
            let name = table.name();
            self.warnings.once(("update", name), format_args!(
                "an update of table {name} has no `before` image, and is taken to have kept its key. If keys \
                 can change, have the source log old rows"
            ));
        }
        Ok(())
    }

    /// The length of the values that were just read.
    pub fn text_size(&self) -> usize {
        self.text.len()
    }

    /// Adds the operation that was just read, as two changes if it changes the key.
    pub fn push(
        &mut self,
        kind: ChangeKind,
        table: &Arc<Table>,
        position: Position,
        options: &ReadOptions,
        batch: &mut BatchBuilder,
    ) {
        let Position { commit, ordinal } = position;
        // A source writes a change of key as two messages, and gives no other the very next ordinal. Those
        // of a relay share GoldenGate's one position.
        let old_half = ordinal.checked_sub(1).map(|ordinal| (table.serial(), Position { commit, ordinal }));
        let deleted = std::mem::replace(
            &mut self.deleted,
            (kind == ChangeKind::Delete).then(|| (table.serial(), position)),
        );
        let is_new_half = kind == ChangeKind::Insert
            && deleted
                .is_some_and(|deleted| Some(deleted) == old_half || deleted == (table.serial(), position));
        // A sink can move a row only while it has both halves in hand.
        if kind == ChangeKind::Insert && options.format != Format::Json && (!is_new_half || batch.is_empty())
        {
            self.warn_of_partial_insert(table);
        }
        if is_new_half {
            batch.mark_key_change(KeyChange::Old);
        }
        let moves = kind == ChangeKind::Update && self.complete_keys(table);
        if moves {
            let unchanged = self.after.iter_mut().zip(&self.before).filter(|(new, _)| **new == Cell::Absent);
            unchanged.for_each(|(new, old)| new.clone_from(old));
        }
        let has = |other| kind == other || kind == ChangeKind::Update;
        let before = has(ChangeKind::Delete).then(|| self.store(&self.before, batch));
        let after = has(ChangeKind::Insert).then(|| self.store(&self.after, batch));
        match moves {
            true => batch.push(ChangeKind::Delete, table, ordinal, before, None),
            false => batch.push(kind, table, ordinal, before, after),
        }
        if self.before.contains(&Cell::Absent) {
            batch.mark_key_only();
        }
        if moves {
            batch.mark_key_change(KeyChange::Old);
            batch.push(ChangeKind::Insert, table, ordinal + 1, None, after);
        }
        if moves || is_new_half {
            batch.mark_key_change(KeyChange::New);
        }
    }

    fn warn_of_partial_insert(&mut self, table: &Table) {
        if let Some(index) = self.after.iter().position(|cell| *cell == Cell::Absent) {
            let (name, column) = (table.name(), table.columns()[index].name());
            self.warnings.once(("insert", name), format_args!(
                "an insert into table {name} has no value for column {column}. If it is the second half of a \
                 change of key, the row loses that value: have the source log every column of an old row"
            ));
        }
    }

    /// Gives each image of an update the key columns that only the other has. Tells whether the
    /// keys then differ. A key in doubt counts: a delete and an insert are right with or without it.
    fn complete_keys(&mut self, table: &Table) -> bool {
        for &index in table.listed_key() {
            match (&mut self.before[index], &mut self.after[index]) {
                (lacking @ Cell::Absent, other) | (other, lacking @ Cell::Absent) => {
                    lacking.clone_from(other)
                }
                _ => {}
            }
        }
        table
            .listed_key()
            .iter()
            .any(|&index| self.datum(&self.before[index]) != self.datum(&self.after[index]))
    }

    fn store(&self, cells: &[Cell], batch: &mut BatchBuilder) -> RowId {
        batch.row(cells.iter().map(|cell| self.datum(cell)))
    }

    fn datum(&self, cell: &Cell) -> Datum<'_> {
        match cell {
            Cell::Null => Datum::Null,
            Cell::Absent => Datum::Absent,
            Cell::Text(range) => Datum::Text(&self.text[range.clone()]),
        }
    }
}

/// The image's value for each column. An exact name wins over one in another case.
fn arrange<'a>(image: &Object<'a>, shape: &Shape, lowered: &mut String) -> Result<Vec<Option<Json<'a>>>> {
    let mut found = vec![None; shape.table.columns().len()];
    let mut likely = 0;
    for (name, value) in &image.0 {
        let Some(place) = shape.place(name, likely, lowered) else { continue };
        likely = place.index + 1;
        match found[place.index] {
            Some((_, is_exact)) if is_exact == place.is_exact => {
                return Err(Error::fatal(format!("the row has column {name:?} twice")));
            }
            Some((_, true)) => {}
            _ => found[place.index] = Some((*value, place.is_exact)),
        }
    }
    Ok(found.into_iter().map(|found| Some(found?.0)).collect())
}

/// An insert or a delete with no value says nothing, and is surely a mistake.
fn check_not_empty(kind: ChangeKind, image: &Object<'_>, values: &[Option<Json<'_>>]) -> Result<()> {
    match image.names().next() {
        _ if values.is_empty() || values.iter().any(Option::is_some) => Ok(()),
        Some(name) => Err(Error::fatal(format!(
            "none of the row's columns, such as {name:?}, is in schema.fields. Correct the fields, or leave \
             the table out"
        ))),
        None if kind == ChangeKind::Delete => Err(no_old_row("delete")),
        None => Ok(()),
    }
}

#[cold]
fn misfit(json: Json<'_>, encoding: Encoding, shape: &Shape, index: usize, options: &ReadOptions) -> Error {
    let wanted = match options.fields.get(index) {
        _ if matches!(encoding, Encoding::Latin1) => "bytes as Canal spells them, in ISO 8859-1".to_owned(),
        Some(field) => format!("a valid {}", field.declared),
        None => format!("valid Unicode nested at most {MAX_DEPTH} deep"),
    };
    let (table, column) = (shape.table.name(), shape.table.columns()[index].name());
    let value = if options.quotes_values { format!("{json}, which") } else { "a value that".to_owned() };
    Error::fatal(format!("column {column} of table {table} holds {value} is not {wanted}"))
}
