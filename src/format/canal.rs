//! Canal's JSON and Maxwell's, as SeaTunnel writes them. They differ only in their words, and in
//! that Canal has its rows in lists.
//!
//! SeaTunnel's members come first. The others are the original tools' own, but for `schema` and
//! `pos`, which neither has a place for.

use super::encoder::Writer;
use super::json_text::{Snippet, quote, write_padded};
use super::{Image, JsonObject, Messages};
use crate::model::{Change, ChangeKind, Result, Row, Spelling, Table, TableCache};

pub struct Canal {
    dialect: &'static Dialect,
    merges_updates: bool,
    tables: TableCache<Prepared>,
}

pub struct Dialect {
    /// What stands before and after a row.
    brackets: [&'static str; 2],
    /// The `type` of each kind of change, and what else tells them apart.
    insert: &'static str,
    update: &'static str,
    delete: &'static str,
    key: &'static str,
    /// The members that hold the commit time.
    times: &'static [&'static str],
}

pub const CANAL: Dialect = Dialect {
    brackets: ["[", "]"],
    insert: r#","type":"INSERT","isDdl":false"#,
    update: r#","type":"UPDATE","isDdl":false"#,
    delete: r#","type":"DELETE","isDdl":false"#,
    key: "pkNames",
    times: &[r#","ts":"#, r#","es":"#],
};

pub const MAXWELL: Dialect = Dialect {
    brackets: ["", ""],
    insert: r#","type":"insert""#,
    update: r#","type":"update""#,
    delete: r#","type":"delete""#,
    key: "primary_key_columns",
    times: &[r#","ts":"#],
};

struct Prepared {
    object: JsonObject,
    /// The members that name the table and its key.
    names: Snippet,
    /// False for a table that is known only from messages, which may not have named every column.
    has_all_columns: bool,
}

impl Prepared {
    fn new(table: &Table, dialect: &Dialect) -> Self {
        let name = table.name();
        // Of a name in two parts, the first is what MySQL calls a database.
        let mut outer = [name.database(), name.schema()].into_iter().filter(|part| !part.is_empty());
        let database = outer.next().map_or_else(|| "null".to_owned(), quote);
        let schema = outer.next().map(|schema| format!(r#","schema":{}"#, quote(schema))).unwrap_or_default();
        let key: Vec<_> = table.key_names().iter().map(|name| quote(name)).collect();
        let (own, label, key) = (quote(name.table()), dialect.key, key.join(","));
        Self {
            object: JsonObject::new(table),
            names: Snippet::new(&format!(
                r#","database":{database}{schema},"table":{own},"{label}":[{key}]"#
            )),
            has_all_columns: table.columns().iter().all(|column| column.ty.spelling != Spelling::RawJson),
        }
    }

    fn is_whole(&self, row: Row<'_>) -> bool {
        self.has_all_columns && row.is_whole()
    }
}

impl Canal {
    pub fn new(dialect: &'static Dialect, merges_updates: bool) -> Self {
        Self { dialect, merges_updates, tables: TableCache::default() }
    }
}

impl Writer for Canal {
    fn write(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        let (dialect, table, position) = (self.dialect, change.table(), change.position());
        let prepared = &*self.tables.get(table, || Ok(Prepared::new(table, dialect)))?;
        let mut digits = itoa::Buffer::new();
        let millis = digits.format(change.origin().time.div_euclid(1000));

        let mut push = |ty: &str, old: Option<Row<'_>>, image: Option<Image>, ordinal: u64| {
            out.push(image, |out| {
                let data = image.and_then(|image| image.of(change));
                for (label, row) in [(r#"{"old":"#, old), (r#","data":"#, data)] {
                    out.extend_from_slice(label.as_bytes());
                    let Some(row) = row else {
                        out.extend_from_slice(b"null");
                        continue;
                    };
                    out.extend_from_slice(dialect.brackets[0].as_bytes());
                    prepared.object.write(row, out)?;
                    out.extend_from_slice(dialect.brackets[1].as_bytes());
                }
                out.extend_from_slice(ty.as_bytes());
                prepared.names.write(out);
                for label in dialect.times {
                    out.extend_from_slice(label.as_bytes());
                    out.extend_from_slice(millis.as_bytes());
                }
                out.extend_from_slice(br#","pos":""#);
                write_padded::<20>(position.commit, out);
                write_padded::<12>(ordinal, out);
                out.extend_from_slice(br#""}"#);
                Ok(())
            })
        };
        match (change.kind(), change.after()) {
            (ChangeKind::Insert, _) => push(dialect.insert, None, Some(Image::After), position.ordinal),
            (ChangeKind::Delete, _) => push(dialect.delete, None, Some(Image::Before), position.ordinal),
            // A delete and an insert would lose the values that the new row leaves out.
            (ChangeKind::Update, Some(row)) if !self.merges_updates && prepared.is_whole(row) => {
                if change.wanted_before().is_some() {
                    push(dialect.delete, None, Some(Image::Before), position.ordinal)?;
                }
                push(dialect.insert, None, Some(Image::After), position.ordinal + 1)
            }
            (ChangeKind::Update, _) => {
                push(dialect.update, change.before(), Some(Image::After), position.ordinal)
            }
            // Only Canal carries a truncate.
            (ChangeKind::Truncate | ChangeKind::Schema | ChangeKind::Loaded, _) => {
                push(&truncate(table), None, None, position.ordinal)
            }
        }
    }
}

/// Canal's readers run `sql` on MySQL, in the message's database.
fn truncate(table: &Table) -> String {
    let sql = format!("TRUNCATE TABLE `{}`", table.name().table().replace('`', "``"));
    format!(r#","type":"TRUNCATE","isDdl":true,"sql":{}"#, quote(&sql))
}
