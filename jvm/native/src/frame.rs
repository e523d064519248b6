//! One step of a reader as one array of bytes, so that a batch crosses to Java in one call.
//!
//! ```text
//!   frame   is loose: u8, the finished chunk or -1: i64, records
//!   record  TABLE, layout: i32, database, schema, table  |  kind: u8, commit time in ms or 0: i64, values
//! ```
//!
//! Numbers are little-endian, and text follows its length. Both sides are of one release, so there is no version.

use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use gauss_cdc::engine::Step;
use gauss_cdc::{Change, ChangeKind, Error, Result, Row, Table, Value};

use crate::layout::{Binding, Field, Layouts};
use crate::value::write_bytes;

const INSERT: u8 = 0;
const UPDATE_BEFORE: u8 = 1;
const UPDATE_AFTER: u8 = 2;
const DELETE: u8 = 3;
const TABLE: u8 = 4;
/// The buffer is not kept any larger after a huge row.
const KEPT_CAPACITY: usize = 4 << 20;

pub struct Encoder {
    layouts: Layouts,
    out: Vec<u8>,
}

impl Encoder {
    pub fn new(layouts: Layouts) -> Self {
        Self { layouts, out: Vec::new() }
    }

    pub fn encode(&mut self, step: &Step) -> Result<&[u8]> {
        let out = &mut self.out;
        out.clear();
        out.shrink_to(KEPT_CAPACITY);
        out.push(step.is_loose.into());
        out.extend(step.finished.map_or(-1, u64::cast_signed).to_le_bytes());
        let (mut bindings, mut last) = (HashMap::new(), None);
        for change in step.batch.iter().flat_map(|batch| batch.changes()) {
            // A change of columns has no row, but the declared ones must still fit.
            let table = change.table();
            let binding = match &last {
                Some((known, binding)) if Arc::ptr_eq(known, table) => binding,
                _ => {
                    let binding = match bindings.entry(Arc::as_ptr(table)) {
                        Entry::Occupied(known) => Rc::clone(known.get()),
                        Entry::Vacant(place) => Rc::clone(place.insert(Rc::new(self.layouts.bind(table)?))),
                    };
                    write_table(table, &binding, out);
                    &last.insert((Arc::clone(table), binding)).1
                }
            };
            write_change(change, binding, out)?;
        }
        Ok(out)
    }
}

fn write_table(table: &Table, binding: &Binding, out: &mut Vec<u8>) {
    out.push(TABLE);
    out.extend(binding.layout.to_le_bytes());
    for part in [table.name().database(), table.name().schema(), table.name().table()] {
        write_bytes(part.as_bytes(), out);
    }
}

fn write_change(change: Change<'_>, binding: &Binding, out: &mut Vec<u8>) -> Result<()> {
    let since_epoch = change.commit_time().duration_since(UNIX_EPOCH).ok().filter(|_| !change.is_snapshot());
    let time = since_epoch.map_or(0, |it| it.as_millis() as i64);
    let was_updated = change.kind() == ChangeKind::Update || change.key_change().is_some();
    let is_absent =
        |row: Row<'_>| binding.fields.iter().any(|&(_, it)| matches!(row.get(it), Ok(Value::Absent)));
    if binding.is_upsert && was_updated && change.after().is_some_and(is_absent) {
        // The core found the row gone when it went to read the value, so its delete follows.
        return Ok(());
    }
    let mut write = |kind, row| write_row(kind, time, row, binding, out);
    match (change.before(), change.after()) {
        (None, Some(new)) => write(INSERT, new),
        (Some(_), Some(new)) if binding.is_upsert => write(UPDATE_AFTER, new),
        (Some(old), Some(new)) => write(UPDATE_BEFORE, old).and_then(|()| write(UPDATE_AFTER, new)),
        (Some(old), None) => write(DELETE, old),
        (None, None) => Ok(()),
    }
}

#[inline]
fn write_row(kind: u8, time: i64, row: Row<'_>, binding: &Binding, out: &mut Vec<u8>) -> Result<()> {
    out.push(kind);
    out.extend(time.to_le_bytes());
    for (field, column) in &binding.fields {
        match row.get(*column)? {
            Value::Absent if binding.is_upsert && !field.is_key && kind == DELETE => out.push(0),
            Value::Null if !field.is_nullable => return Err(misfit(row, field, &Value::Null)),
            value => field.ty.write(&value, out).ok_or_else(|| misfit(row, field, &value))?,
        }
    }
    Ok(())
}

#[cold]
fn misfit(row: Row<'_>, Field { name, ty, .. }: &Field, value: &Value<'_>) -> Error {
    let table = row.table().name();
    Error::fatal(match value {
        Value::Absent => format!(
            "the server did not log column {name} of a changed row of {table}. Leave the column out; or give the \
             table REPLICA IDENTITY FULL, empty the job's sinks, and start it without its saved state"
        ),
        Value::Null => {
            format!("column {name} of {table} is declared NOT NULL, and holds NULL. Declare it without")
        }
        Value::Array(_) => format!(
            "column {name} of {table} holds {:.64}, which does not fit {ty}. Declare wider elements, and an ARRAY \
             for each dimension",
            value.to_string()
        ),
        value => format!(
            "column {name} of {table} holds {:.64}, which does not fit {ty}. Declare a wider type, such as STRING",
            value.to_string()
        ),
    })
}
