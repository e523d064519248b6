//! Copies chunks out of the server, on one connection.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use super::{Assignment, Message, Reading, Rows, explain};
use crate::decode::copy_row;
use crate::job::Endpoint;
use crate::model::{Batch, BatchBuilder, ChangeKind, Datum, Error, Origin, Result};
use crate::server::{SharedSnapshot, View, quote_identifier};
use crate::source::BatchLimit;
use crate::source::database::capture::Captured;
use crate::source::database::split::{Chunk, Edge, KeyRange};

/// What the server raises for bytes that it cannot convert to UTF-8.
const CONVERSION_ERRORS: [&str; 2] = ["22021", "22P05"];

#[derive(Clone)]
pub struct Reader {
    pub readings: Arc<[Reading]>,
    pub queue: Arc<Mutex<mpsc::Receiver<Assignment>>>,
    pub messages: mpsc::UnboundedSender<Message>,
    pub room: Room,
    pub limit: BatchLimit,
    pub origin: Origin,
}

/// Bounds the bytes that wait for the courier. Clones share it.
#[derive(Clone)]
pub struct Room {
    free: Arc<Semaphore>,
    size: usize,
}

impl Room {
    pub fn new(size: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(size)), size }
    }

    /// A batch that is larger than the room waits until it is alone.
    async fn reserve(&self, batch: &Batch) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free).acquire_many_owned(batch.size().max(1).min(self.size) as u32).await.ok()
    }
}

/// How far a chunk has been handed on.
struct Cursor {
    reading: usize,
    chunk: usize,
    /// The keys that are left; `None` if the table cannot resume.
    rest: Option<KeyRange>,
    has_loose: bool,
}

impl Reader {
    /// Connects when there is a first chunk for it, and reads until there are no more.
    pub async fn run(self, endpoint: Endpoint, snapshot: SharedSnapshot) -> Result<Option<View>> {
        let mut joined = None;
        let mut builder = BatchBuilder::default();
        builder.set_origin(self.origin.clone());
        while let Some(assignment) = self.next_chunk().await {
            let view = match &mut joined {
                Some(view) => view,
                None => joined.insert(View::join(&endpoint, &snapshot).await?),
            };
            let table = &self.readings[assignment.reading].table;
            match self.copy(view, &assignment, &mut builder).await {
                Err(error) if is_conversion(&error) => {
                    return Err(blame_column(view, table, &assignment.chunk, error).await);
                }
                outcome => outcome.map_err(|error| explain(error, table))?,
            }
        }
        Ok(None)
    }

    async fn next_chunk(&self) -> Option<Assignment> {
        self.queue.lock().await.recv().await
    }

    async fn copy(&self, view: &mut View, assignment: &Assignment, builder: &mut BatchBuilder) -> Result<()> {
        let &Assignment { reading, number, ref chunk } = assignment;
        let Reading { table: captured, resumable, .. } = &self.readings[reading];
        let (table, width) = (&captured.table, captured.table.columns().len());
        let rest = match chunk {
            Chunk::Keys(range) if *resumable => Some(range.clone()),
            _ => None,
        };
        let names: Vec<_> = table.columns().iter().map(|column| quote_identifier(column.name())).collect();
        let mut query = select(captured, &names.join(", "), chunk);
        if rest.is_some() && captured.split_key_is_unique {
            query += &format!(" ORDER BY {}", captured.split_key.columns());
        }
        let mut cursor = Cursor { reading, chunk: number, rest, has_loose: false };
        let mut copy = view.copy(&captured.listed, &captured.partitions, &query).await?;
        while copy.fill().await? {
            while let Some(line) = copy.next_buffered()? {
                let row = copy_row(line, width, builder)?;
                builder.push(ChangeKind::Insert, table, 0, None, Some(row));
                if self.limit.is_reached(builder) {
                    self.hand_on(&mut cursor, builder.finish()?, false).await?;
                }
            }
        }
        self.hand_on(&mut cursor, builder.finish()?, true).await
    }

    async fn hand_on(&self, cursor: &mut Cursor, batch: Batch, is_last: bool) -> Result<()> {
        let table = &self.readings[cursor.reading].table;
        let covers = cursor.rest.as_mut().and_then(|rest| {
            let to = if is_last { rest.to.clone() } else { last_key(table, &batch)? };
            Some(KeyRange { from: std::mem::replace(&mut rest.from, to.clone()), to })
        });
        let follows_loose = std::mem::replace(&mut cursor.has_loose, covers.is_none());
        let ended = || Error::transient("the snapshot has ended");
        let _room = self.room.reserve(&batch).await.ok_or_else(ended)?;
        let rows = Rows {
            reading: cursor.reading,
            chunk: cursor.chunk,
            batch,
            covers,
            follows_loose,
            is_last,
            _room,
        };
        self.messages.send(Message::Rows(rows)).map_err(|_| ended())
    }
}

fn select(table: &Captured, columns: &str, chunk: &Chunk) -> String {
    let condition = match chunk {
        Chunk::Keys(range) => table.split_key.within(range),
        Chunk::Pages { from, to } => {
            let end = to.map(|page| format!(" AND ctid < '({page},0)'::tid")).unwrap_or_default();
            format!("ctid >= '({},0)'::tid{end}", from.unwrap_or(0))
        }
    };
    format!("SELECT {columns} FROM {} WHERE {condition}", table.listed.target())
}

/// The edge after the batch's last row, if no later row can have the same key.
fn last_key(table: &Captured, batch: &Batch) -> Option<Edge> {
    let row = batch.changes().next_back().filter(|_| table.split_key_is_unique)?.after()?;
    let values =
        table.split_key.0.iter().map(|column| match row.datum(table.table.column_index(&column.name)?) {
            Datum::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
            Datum::Null | Datum::Absent => None,
        });
    values.collect::<Option<_>>().map(Edge::After)
}

fn is_conversion(error: &Error) -> bool {
    error.sqlstate().is_some_and(|code| CONVERSION_ERRORS.contains(&code))
}

/// The server does not say which column it could not convert, so they are read one by one.
async fn blame_column(view: &mut View, table: &Captured, chunk: &Chunk, error: Error) -> Error {
    for column in table.table.columns() {
        let probe = async {
            view.recover().await?;
            let query = select(table, &quote_identifier(column.name()), chunk);
            let mut copy = view.copy(&table.listed, &table.partitions, &query).await?;
            while copy.fill().await? {
                while copy.next_buffered()?.is_some() {}
            }
            Ok(())
        };
        if probe.await.is_err_and(|error| is_conversion(&error)) {
            let (column, table) = (column.name(), table.name());
            return error
                .context(format_args!(
                    "column {column} of table {table} holds bytes that cannot be converted to UTF-8"
                ))
                .advise("Correct the value, or leave the column out with column.exclude.list");
        }
    }
    explain(error, table)
}
