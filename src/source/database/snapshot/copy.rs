//! Copies one chunk out of the server, as batches that tell the key they have reached.

use crate::coordinator::{Chunk, Edge, KeyRange};
use crate::decode::copy_row;
use crate::model::{Batch, BatchBuilder, ChangeKind, Error, Origin, Result};
use crate::server::{View, quote_identifier};
use crate::source::BatchLimit;
use crate::source::database::capture::Captured;

/// What the server raises for bytes that it cannot convert to UTF-8.
const CONVERSION_ERRORS: [&str; 2] = ["22021", "22P05"];

pub struct ChunkCopy<'a> {
    pub table: &'a Captured,
    pub chunk: &'a Chunk,
    /// Whether batches are to tell the keys that they cover.
    pub by_key: bool,
    /// Read only this many of the chunk's first rows.
    pub most_rows: Option<usize>,
    pub limit: BatchLimit,
    /// When the snapshot was taken.
    pub time: i64,
}

/// Some of a chunk's rows.
pub struct Piece {
    pub batch: Batch,
    /// The keys that this batch, and those before it that covered none, complete.
    pub covers: Option<KeyRange>,
}

impl ChunkCopy<'_> {
    /// Hands on every piece but the last, which it returns.
    pub async fn run<F: Future<Output = Result<()>>>(
        &self,
        view: &mut View,
        builder: &mut BatchBuilder,
        hand_on: impl FnMut(Piece) -> F,
    ) -> Result<Piece> {
        match self.copy(view, builder, hand_on).await {
            Err(error) if is_conversion(&error) => Err(self.blame_column(view, error).await),
            outcome => outcome.map_err(|error| explain(error, self.table)),
        }
    }

    async fn copy<F: Future<Output = Result<()>>>(
        &self,
        view: &mut View,
        builder: &mut BatchBuilder,
        mut hand_on: impl FnMut(Piece) -> F,
    ) -> Result<Piece> {
        let Captured { table, listed, partitions, split_key, split_key_is_unique, .. } = self.table;
        let mut rest = match self.chunk {
            Chunk::Keys(range) if self.by_key => Some(range.clone()),
            _ => None,
        };
        let names: Vec<_> = table.columns().iter().map(|column| quote_identifier(column.name())).collect();
        let mut query = self.select(&names.join(", "));
        if rest.is_some() && *split_key_is_unique {
            query += &format!(" ORDER BY {}", split_key.columns());
        }
        query.extend(self.most_rows.map(|rows| format!(" LIMIT {rows}")));

        let mut piece = |batch: Batch, is_whole: bool| {
            let covers = rest.as_mut().and_then(|rest| {
                let to = if is_whole { rest.to.clone() } else { self.last_key(&batch)? };
                Some(KeyRange { from: std::mem::replace(&mut rest.from, to.clone()), to })
            });
            Piece { batch, covers }
        };
        builder.set_origin(Origin { time: self.time, snapshot: true, ..Origin::default() });
        let (mut copy, mut rows) = (view.copy(listed, partitions, &query).await?, 0);
        while copy.fill().await? {
            while let Some(line) = copy.next_buffered()? {
                let row = copy_row(line, names.len(), builder)?;
                builder.push(ChangeKind::Insert, table, 0, None, Some(row));
                rows += 1;
                if self.limit.is_reached(builder) {
                    hand_on(piece(builder.finish()?, false)).await?;
                }
            }
        }
        Ok(piece(builder.finish()?, Some(rows) != self.most_rows))
    }

    fn select(&self, columns: &str) -> String {
        let condition = match self.chunk {
            Chunk::Keys(range) => self.table.split_key.within(range),
            Chunk::Pages { from, to } => {
                let end = to.map(|page| format!(" AND ctid < '({page},0)'::tid")).unwrap_or_default();
                format!("ctid >= '({},0)'::tid{end}", from.unwrap_or(0))
            }
        };
        let wanted =
            String::from_iter(self.table.transformed.conditions.iter().map(|it| format!(" AND {it}")));
        format!("SELECT {columns} FROM {} WHERE ({condition}){wanted}", self.table.listed.target())
    }

    /// The edge after the batch's last row, if no later row can have the same key.
    fn last_key(&self, batch: &Batch) -> Option<Edge> {
        let row = batch.changes().next_back().filter(|_| self.table.split_key_is_unique)?.after()?;
        self.table.split_key.key_of(row).map(Edge::After)
    }

    /// The server does not say which column it could not convert, so they are read one by one.
    async fn blame_column(&self, view: &mut View, error: Error) -> Error {
        let Captured { table, listed, partitions, .. } = self.table;
        for column in table.columns() {
            let probe = async {
                view.recover().await?;
                let mut copy =
                    view.copy(listed, partitions, &self.select(&quote_identifier(column.name()))).await?;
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
        explain(error, self.table)
    }
}

fn is_conversion(error: &Error) -> bool {
    error.sqlstate().is_some_and(|code| CONVERSION_ERRORS.contains(&code))
}

/// Names the table. DDL that overtook the snapshot calls for a new one, not for a stop.
pub fn explain(error: Error, table: &Captured) -> Error {
    const OVERTAKEN: [&str; 4] = ["3F000", "42P01", "42703", "42883"]; // no such schema, table, column, operator
    let error = error.context(format_args!("cannot read {}", table.name()));
    match error.sqlstate() {
        Some(code) if OVERTAKEN.contains(&code) => Error::transient(error),
        _ => error,
    }
}
