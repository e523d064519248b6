//! A queue of streamed rows that wait in a file that has no name.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::durable::file_error;
use crate::model::{Batch, BatchBuilder, Change, ChangeKind, Datum, KeyChange, Origin, Result, Row, Table};

/// How much is written, and later read, at a time.
const BLOCK_SIZE: usize = 256 << 10;

#[derive(Default)]
pub struct Spool {
    directory: PathBuf,
    file: Option<File>,
    /// Where each block in the file starts and ends.
    blocks: VecDeque<(u64, u64)>,
    /// The newest records, until they fill a block.
    tail: Vec<u8>,
    tables: Vec<Arc<Table>>,
}

/// One change, as JSON.
#[derive(Serialize, Deserialize)]
struct Record<'a> {
    table: usize,
    /// The commit, its time and the ordinal.
    at: (u64, i64, u64),
    key_only: bool,
    overtaken: bool,
    moves: bool,
    #[serde(borrow)]
    images: [Option<Vec<Value<'a>>>; 2],
}

#[derive(Serialize, Deserialize)]
enum Value<'a> {
    Null,
    Absent,
    #[serde(borrow, rename = "T")]
    Text(Cow<'a, str>),
}

impl Spool {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, ..Self::default() }
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let written = batch.changes().try_for_each(|change| self.write(change));
        written.map_err(|error| file_error("spool a table's changes in", &self.directory, error))
    }

    pub fn pop(&mut self) -> Result<Option<Batch>> {
        let mut batch = BatchBuilder::default();
        self.read(&mut batch)
            .map_err(|error| file_error("read spooled changes in", &self.directory, error))?;
        (!batch.is_empty()).then(|| batch.finish()).transpose()
    }

    fn write(&mut self, change: Change<'_>) -> io::Result<()> {
        if !self.tables.last().is_some_and(|last| Arc::ptr_eq(last, change.table())) {
            self.tables.push(Arc::clone(change.table()));
        }
        let record = Record {
            table: self.tables.len() - 1,
            at: (change.origin().commit, change.origin().time, change.position().ordinal),
            key_only: change.is_key_only(),
            overtaken: change.is_overtaken(),
            moves: change.key_change().is_some(),
            images: [change.before(), change.after()].map(|row| row.map(values)),
        };
        serde_json::to_writer(&mut self.tail, &record)?;
        if self.tail.len() >= BLOCK_SIZE && change.key_change() != Some(KeyChange::Old) {
            let file = match &self.file {
                Some(file) => file,
                None => self.file.insert(tempfile::tempfile_in(&self.directory)?),
            };
            let start = self.blocks.back().map_or(0, |&(_, end)| end);
            file.write_all_at(&self.tail, start)?;
            self.blocks.push_back((start, start + std::mem::take(&mut self.tail).len() as u64));
        }
        Ok(())
    }

    fn read(&mut self, batch: &mut BatchBuilder) -> io::Result<()> {
        let block = match self.blocks.pop_front().zip(self.file.as_ref()) {
            Some(((start, end), file)) => {
                let mut block = vec![0; (end - start) as usize];
                file.read_exact_at(&mut block, start).map(|()| block)?
            }
            None => std::mem::take(&mut self.tail),
        };
        for record in serde_json::Deserializer::from_slice(&block).into_iter() {
            let Record { table, at: (commit, time, ordinal), key_only, overtaken, moves, images } = record?;
            let [before, after] = images.map(|image| image.map(|values| batch.row(values.iter().map(datum))));
            let (kind, half) = match (before, after) {
                (Some(_), Some(_)) => (ChangeKind::Update, None),
                (Some(_), None) => (ChangeKind::Delete, Some(KeyChange::Old)),
                (None, _) => (ChangeKind::Insert, Some(KeyChange::New)),
            };
            batch.set_origin(Origin { commit, time, ..Origin::default() });
            batch.push(
                kind,
                self.tables.get(table).ok_or(io::ErrorKind::InvalidData)?,
                ordinal,
                before,
                after,
            );
            half.filter(|_| moves).into_iter().for_each(|half| batch.mark_key_change(half));
            if overtaken {
                batch.mark_overtaken();
            }
            if key_only {
                batch.mark_key_only();
            }
        }
        Ok(())
    }
}

fn values(row: Row<'_>) -> Vec<Value<'_>> {
    let value = |datum| match datum {
        Datum::Null => Value::Null,
        Datum::Absent => Value::Absent,
        Datum::Text(text) => Value::Text(String::from_utf8_lossy(text)),
    };
    row.datums().map(value).collect()
}

fn datum<'a>(value: &'a Value<'_>) -> Datum<'a> {
    match value {
        Value::Null => Datum::Null,
        Value::Absent => Datum::Absent,
        Value::Text(text) => Datum::Text(text.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample;

    #[test]
    fn changes_come_back_in_order_from_the_file_and_from_memory() {
        let (table, mut spool) =
            (sample::table("t", &[("id", "int4"), ("v", "text")]), Spool::new(std::env::temp_dir()));
        let describe =
            |batch: Batch| Vec::from_iter(batch.changes().map(|it| format!("{it:?} {:?}", it.origin())));
        let (mut pushed, mut popped) = (Vec::new(), Vec::new());
        for id in 0..20_000 {
            let build = || {
                let (mut builder, id_text) = (BatchBuilder::default(), id.to_string());
                builder.set_origin(Origin { commit: id, time: -1, ..Origin::default() });
                let [old, new] =
                    [Datum::Absent, Datum::Null].map(|v| builder.row([Datum::Text(id_text.as_bytes()), v]));
                builder.push(ChangeKind::Update, &table, 0, Some(old), Some(new));
                builder.finish().unwrap()
            };
            pushed.extend(describe(build()));
            spool.push(&build()).unwrap();
            if id == 12_000 {
                popped.extend(describe(spool.pop().unwrap().unwrap()));
            }
        }
        assert!(spool.blocks.len() > 1);
        popped.extend(std::iter::from_fn(|| spool.pop().unwrap()).flat_map(describe));
        assert_eq!(popped, pushed);
    }
}
