//! Debezium's keys and values, in the envelope of release 1.9, which SeaTunnel embeds.
//! `docs/debezium.md` lists where they differ from the real thing.

mod decimal;
mod form;
mod record;
mod schema;
mod structured;
mod substitute;
#[cfg(test)]
mod tests;

pub(super) use decimal::NON_FINITE_NAMES;
pub(super) use form::{INFINITY, NEGATIVE_INFINITY};
pub(super) use substitute::placeholders;

use self::record::Record;
use super::encoder::Writer;
use super::json_text::{Snippet, quote};
use super::{DebeziumOptions, Image, Messages};
use crate::model::{Change, ChangeKind, Origin, Result, Table, TableCache};

/// The Debezium release whose envelope this is.
const VERSION: &str = "1.9.8.Final";

pub struct Debezium {
    options: DebeziumOptions,
    tables: TableCache<Prepared>,
    source: Source,
}

struct Prepared {
    topic: String,
    /// What stands before and after the key's payload.
    key_wrapping: (Snippet, Snippet),
    key: Record,
    /// Up to the value of `before`.
    head: Snippet,
    row: Record,
    /// The constant stretches of `source`.
    names: [String; 3],
}

impl Prepared {
    fn new(table: &Table, options: &DebeziumOptions) -> Self {
        let name = table.name();
        let parts = [&options.server_name, name.schema(), name.table()];
        let topic = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".");
        let key = Record::new(table, table.listed_key().iter().copied(), options, options.key_schemas);
        let row = Record::new(table, 0..table.columns().len(), options, options.value_schemas);
        let opening = |wanted: bool, schema: String| {
            if wanted { format!(r#"{{"schema":{schema},"payload":"#) } else { String::new() }
        };
        let key_head = opening(options.key_schemas, schema::key(&topic, &key.schemas(table)));
        let head = opening(options.value_schemas, schema::envelope(&topic, &row.schemas(table)));
        let server = quote(&options.server_name);
        Self {
            key_wrapping: (Snippet::new(&key_head), Snippet::new(if options.key_schemas { "}" } else { "" })),
            head: Snippet::new(&format!(r#"{head}{{"before":"#)),
            names: [
                format!(
                    r#","source":{{"version":"{VERSION}","connector":"postgresql","name":{server},"ts_ms":"#
                ),
                format!(r#","db":{},"sequence":"[\""#, quote(name.database())),
                format!(r#"\"]","schema":{},"table":{},"txId":"#, quote(name.schema()), quote(name.table())),
            ],
            topic,
            key,
            row,
        }
    }

    /// Gives the last message its topic, and the key of the change's row if there is one.
    #[inline]
    fn address(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        out.address(&self.topic, |out| {
            if let Some(row) = change.row().filter(|_| !change.table().listed_key().is_empty()) {
                self.key_wrapping.0.write(out);
                self.key.write_key(row, change.before(), out)?;
                self.key_wrapping.1.write(out);
            }
            Ok(())
        })
    }
}

/// What follows `after`. Consecutive changes of one table in one transaction share all of it but
/// their ordinal and their operation.
#[derive(Default)]
struct Source {
    /// The table's id, the origin and the time that the text was made for.
    made_for: Option<(u64, Origin, i64)>,
    up_to_ordinal: Vec<u8>,
    up_to_operation: Vec<u8>,
    end: Vec<u8>,
}

impl Source {
    #[inline]
    fn refresh(&mut self, change: Change<'_>, names: &[String; 3], now: i64, is_wrapped: bool) {
        let (table, origin) = (change.table().serial(), change.origin());
        if self.made_for.as_ref().is_some_and(|made| (made.0, &made.1, made.2) == (table, origin, now)) {
            return;
        }
        let [mut time, mut commit, mut xid, mut written] = [itoa::Buffer::new(); 4];
        let commit = commit.format(origin.commit);
        let time = time.format(origin.time.div_euclid(1000));
        let snapshot = if origin.snapshot { r#","snapshot":"true""# } else { r#","snapshot":"false""# };
        let xid = if origin.xid == 0 { "null" } else { xid.format(origin.xid) };
        let close = if is_wrapped { r#","transaction":null}}"# } else { r#","transaction":null}"# };
        join(&mut self.up_to_ordinal, [&names[0], time, snapshot, &names[1], commit, r#"\",\""#]);
        join(&mut self.up_to_operation, [&names[2], xid, r#","lsn":"#, commit, r#","xmin":null},"op":""#]);
        join(&mut self.end, [r#"","ts_ms":"#, written.format(now.div_euclid(1000)), close]);
        self.made_for = Some((table, origin.clone(), now));
    }

    #[inline]
    fn write(&self, change: Change<'_>, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.up_to_ordinal);
        form::write_integer(change.position().ordinal, out);
        out.extend_from_slice(&self.up_to_operation);
        out.push(match change.kind() {
            ChangeKind::Insert if change.is_snapshot() => b'r',
            ChangeKind::Insert => b'c',
            ChangeKind::Update => b'u',
            ChangeKind::Delete => b'd',
            ChangeKind::Truncate | ChangeKind::Schema | ChangeKind::Loaded => b't',
        });
        out.extend_from_slice(&self.end);
    }
}

#[inline]
fn join<const N: usize>(out: &mut Vec<u8>, parts: [&str; N]) {
    out.clear();
    parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

impl Debezium {
    pub fn new(options: &DebeziumOptions) -> Self {
        Self { options: options.clone(), tables: TableCache::default(), source: Source::default() }
    }
}

impl Writer for Debezium {
    fn write(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        let table = change.table();
        let prepared = self.tables.get(table, || Ok(Prepared::new(table, &self.options)))?;
        self.source.refresh(change, &prepared.names, out.now(), self.options.value_schemas);
        out.push(Image::identifying(change), |out| {
            prepared.head.write(out);
            prepared.row.write_image(change, Image::Before, out)?;
            out.extend_from_slice(br#","after":"#);
            prepared.row.write_image(change, Image::After, out)?;
            self.source.write(change, out);
            Ok(())
        })?;
        prepared.address(change, out)?;
        // Without a key, a tombstone would have nothing to erase.
        if change.kind() == ChangeKind::Delete && self.options.tombstones && !table.listed_key().is_empty() {
            out.push_tombstone(Image::Before);
            prepared.address(change, out)?;
        }
        Ok(())
    }
}
