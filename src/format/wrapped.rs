//! The formats that write one message for each image, with constant text around the row.

use super::encoder::Writer;
use super::json_text::{Snippet, quote};
use super::value::Separator;
use super::{Image, JsonObject, Messages};
use crate::model::{Change, ChangeKind, Result, Table, TableCache};

pub struct Wrapped {
    /// The text before and after the row of a table, for a kind of row.
    wrap: fn(&Table, RowKind) -> (String, &'static str),
    separator: Separator,
    tables: TableCache<Prepared>,
}

#[derive(Clone, Copy)]
enum RowKind {
    Inserted,
    Old,
    New,
    Deleted,
}

struct Prepared {
    object: JsonObject,
    /// By [`RowKind`].
    wrappings: [(Snippet, Snippet); 4],
}

impl Wrapped {
    /// `rows`.
    pub fn rows() -> Self {
        Self::new(Separator::T, |table, kind| {
            let kind = ["+I", "-U", "+U", "-D"][kind as usize];
            (format!(r#"{},"row":"#, rows_head(kind, table)), "}")
        })
    }

    /// `ogg_json` in SeaTunnel's style.
    pub fn seatunnel_ogg() -> Self {
        Self::new(Separator::Space, |_, kind| match kind {
            RowKind::Inserted | RowKind::New => (r#"{"data":"#.into(), r#","type":"INSERT"}"#),
            RowKind::Old | RowKind::Deleted => (r#"{"data":"#.into(), r#","type":"DELETE"}"#),
        })
    }

    /// `debezium_json`.
    pub fn debezium() -> Self {
        Self::new(Separator::T, |_, kind| match kind {
            RowKind::Inserted | RowKind::New => (r#"{"before":null,"after":"#.into(), r#","op":"c"}"#),
            RowKind::Old | RowKind::Deleted => (r#"{"before":"#.into(), r#","after":null,"op":"d"}"#),
        })
    }

    /// `json`.
    pub fn bare() -> Self {
        Self::new(Separator::T, |_, _| (String::new(), ""))
    }

    fn new(separator: Separator, wrap: fn(&Table, RowKind) -> (String, &'static str)) -> Self {
        Self { wrap, separator, tables: TableCache::default() }
    }
}

fn rows_head(kind: &str, table: &Table) -> String {
    format!(r#"{{"kind":"{kind}","table":{}"#, quote(&table.name().to_string()))
}

impl Writer for Wrapped {
    fn write(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        let table = change.table();
        // Of these formats, only `rows` carries a truncate.
        if change.kind() == ChangeKind::Truncate {
            return out.push(None, |out| {
                out.extend_from_slice(rows_head("T", table).as_bytes());
                out.push(b'}');
                Ok(())
            });
        }
        let prepared = self.tables.get(table, || {
            let kinds = [RowKind::Inserted, RowKind::Old, RowKind::New, RowKind::Deleted];
            let wrappings = kinds.map(|kind| (self.wrap)(table, kind));
            Ok(Prepared {
                object: JsonObject::new(table).with_separator(self.separator),
                wrappings: wrappings.map(|(head, tail)| (Snippet::new(&head), Snippet::new(tail))),
            })
        })?;
        for (image, row) in Image::each(change) {
            let kind = match (change.kind(), image) {
                (ChangeKind::Update, Image::Before) => RowKind::Old,
                (ChangeKind::Update, Image::After) => RowKind::New,
                (_, Image::Before) => RowKind::Deleted,
                (_, Image::After) => RowKind::Inserted,
            };
            let (head, tail) = &prepared.wrappings[kind as usize];
            out.push(Some(image), |out| {
                head.write(out);
                prepared.object.write(row, out)?;
                tail.write(out);
                Ok(())
            })?;
        }
        Ok(())
    }
}
