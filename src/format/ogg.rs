//! GoldenGate's JSON: one message for each change.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::encoder::Writer;
use super::json_text::{Snippet, quote, write_padded, write_string};
use super::value::Separator;
use super::warnings::Warnings;
use super::{Image, JsonObject, Messages};
use crate::model::{Change, ChangeKind, Relayed, Result, Table, TableCache, Timestamp};

pub struct Ogg {
    zone: Tz,
    tables: TableCache<Prepared>,
    /// From the quote that closes `op_type` to the commit half of `pos`, or to the end of a relayed
    /// one. Consecutive messages of a transaction share it.
    stamp: Vec<u8>,
    stamped: Option<Stamp>,
    relayed: Relayed,
    warnings: Warnings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    commit: u64,
    committed_at: i64,
    now: i64,
}

struct Prepared {
    /// Up to the quote that opens `op_type`.
    head: Snippet,
    /// From the quote that closes `pos` to the end of `primary_keys`.
    keys: Snippet,
    object: JsonObject,
}

impl Prepared {
    fn new(table: &Table) -> Self {
        let keys: Vec<_> =
            table.listed_key().iter().map(|&index| quote(table.columns()[index].name())).collect();
        Self {
            head: Snippet::new(&format!(r#"{{"table":{},"op_type":""#, quote(&table.name().to_string()))),
            keys: Snippet::new(&format!(r#"","primary_keys":[{}]"#, keys.join(","))),
            object: JsonObject::new(table).with_separator(Separator::Space),
        }
    }
}

impl Ogg {
    pub fn new(zone: Tz) -> Self {
        Self {
            zone,
            tables: TableCache::default(),
            stamp: Vec::new(),
            stamped: None,
            relayed: Relayed::default(),
            warnings: Warnings::default(),
        }
    }

    fn restamp(&mut self, stamp: Stamp, relayed: &Relayed) {
        let out = &mut self.stamp;
        out.clear();
        out.extend_from_slice(br#"","op_ts":""#);
        match &relayed.op_ts {
            Some(text) => write_inside_quotes(text, out),
            None => wall_time(stamp.committed_at, self.zone).write(b' ', out),
        }
        out.extend_from_slice(br#"","current_ts":""#);
        wall_time(stamp.now, self.zone).write(b'T', out);
        out.extend_from_slice(br#"","pos":""#);
        match &relayed.pos {
            Some(text) => write_inside_quotes(text, out),
            None => write_padded::<20>(stamp.commit, out),
        }
        self.stamped = Some(stamp);
        self.relayed.clone_from(relayed);
    }
}

impl Writer for Ogg {
    fn write(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        let origin = change.origin();
        let stamp = Stamp { commit: origin.commit, committed_at: origin.time, now: out.now() };
        if self.stamped != Some(stamp) || self.relayed != origin.relayed {
            self.restamp(stamp, &origin.relayed);
        }
        let table = change.table();
        if table.key().len() != table.listed_key().len() && origin.relayed.pos.is_none() {
            let name = table.name();
            self.warnings.once(name, format_args!(
                "a message of table {name} has no `pos`, and with the one that it gets here, gauss-cdc would read \
                 its primary_keys as a real key. If the table has none, set schema.primaryKey.columnNames = []"
            ));
        }
        let prepared = self.tables.get(table, || Ok(Prepared::new(table)))?;
        out.push(Image::identifying(change), |out| {
            prepared.head.write(out);
            out.push(match change.kind() {
                ChangeKind::Insert => b'I',
                ChangeKind::Update => b'U',
                ChangeKind::Delete => b'D',
                ChangeKind::Truncate | ChangeKind::Schema | ChangeKind::Loaded => b'T',
            });
            out.extend_from_slice(&self.stamp);
            if origin.relayed.pos.is_none() {
                write_padded::<12>(change.position().ordinal, out);
            }
            prepared.keys.write(out);
            if let Some(row) = change.before() {
                out.extend_from_slice(br#","before":"#);
                prepared.object.write(row, out)?;
            }
            if let Some(row) = change.after() {
                out.extend_from_slice(br#","after":"#);
                prepared.object.write(row, out)?;
            }
            out.push(b'}');
            Ok(())
        })
    }
}

/// Appends text to a JSON string whose opening quote ends `out`, and leaves the string open.
fn write_inside_quotes(text: &str, out: &mut Vec<u8>) {
    out.pop();
    write_string(text.as_bytes(), out);
    out.pop();
}

fn wall_time(unix_micros: i64, zone: Tz) -> Timestamp {
    let utc = DateTime::from_timestamp_micros(unix_micros).unwrap_or_default().naive_utc();
    let offset = zone.offset_from_utc_datetime(&utc).fix().local_minus_utc();
    Timestamp::from_unix_micros(unix_micros.saturating_add(i64::from(offset) * 1_000_000))
}
