//! Replays output in the formats `rows` and `ogg_json`, and compares the result with the tables.
//!
//! It shares no code with the product. Values are compared as text, so the tables should keep to
//! types that SQL and JSON spell alike: integers, booleans, text, uuid and dates.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Database;

type Row = BTreeMap<String, Option<String>>;
type Image<'a> = Option<BTreeMap<String, &'a RawValue>>;

#[derive(Deserialize)]
struct Message<'a> {
    table: String,
    #[serde(alias = "op_type")]
    kind: String,
    pos: Option<String>,
    #[serde(borrow)]
    row: Image<'a>,
    #[serde(borrow)]
    before: Image<'a>,
    #[serde(borrow)]
    after: Image<'a>,
}

/// How a replica differs from the truth.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// Rows and changes that never arrived.
    pub lost: usize,
    /// Rows and changes that arrived again or out of order, or that should be gone.
    pub repeated: usize,
    examples: Vec<String>,
}

impl Verdict {
    pub fn lose(&mut self, what: String) {
        self.lost += 1;
        self.examples.extend((self.lost <= 5).then_some(what));
    }

    pub fn repeat(&mut self, what: String) {
        self.repeated += 1;
        self.examples.extend((self.repeated <= 5).then_some(what));
    }

    pub fn is_exact(&self) -> bool {
        self.lost + self.repeated == 0
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows lost, {} rows repeated", self.lost, self.repeated)?;
        self.examples.iter().try_for_each(|example| write!(f, "\n  {example}"))
    }
}

#[derive(Default)]
struct Table {
    sql_name: String,
    /// Empty for a keyless table, which is held as a multiset of whole rows.
    key: Vec<String>,
    rows: HashMap<Row, Vec<Row>>,
    /// The row that the last `-U` took out, which holds what its `+U` leaves unchanged.
    updating: Row,
    last_position: String,
}

impl Table {
    fn copies(&mut self, row: &Row) -> &mut Vec<Row> {
        let in_key = |column: &String| self.key.is_empty() || self.key.contains(column);
        let key = row.iter().filter(|(column, _)| in_key(column));
        self.rows.entry(key.map(|(column, value)| (column.clone(), value.clone())).collect()).or_default()
    }

    fn insert(&mut self, row: Row, faults: &mut Verdict) {
        if !self.key.is_empty() && self.copies(&row).pop().is_some() {
            faults.repeat(format!("{}: insert of a row already held: {row:?}", self.sql_name));
        }
        self.copies(&row).push(row.clone());
    }

    fn remove(&mut self, image: &Row, faults: &mut Verdict) -> Row {
        let held = self.copies(image).pop().unwrap_or_default();
        if image.iter().any(|(column, value)| held.get(column) != Some(value)) {
            faults.lose(format!("{}: the old image is {image:?}, but held was {held:?}", self.sql_name));
        }
        held
    }

    fn finish_update(&mut self, changed: Row, faults: &mut Verdict) {
        let mut row = std::mem::take(&mut self.updating);
        row.extend(changed);
        self.insert(row, faults);
    }
}

/// A copy of some tables, built from a job's output.
pub struct Replica {
    tables: BTreeMap<String, Table>,
    strict: bool,
    faults: Verdict,
}

impl Replica {
    /// Allows no insert of a row already held, no old image that differs from the row held, and no
    /// `pos` that fails to rise within its table.
    pub async fn strict(db: &Database, tables: &[&str]) -> Self {
        let mut replica = Self { tables: BTreeMap::new(), strict: true, faults: Verdict::default() };
        for name in tables {
            let key = format!(
                "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
                 WHERE indrelid = '{name}'::regclass AND indisprimary AND indimmediate"
            );
            let table = Table { sql_name: name.to_string(), key: db.column(&key).await, ..Table::default() };
            replica.tables.insert(db.qualify(name), table);
        }
        replica
    }

    /// Upserts and deletes by key, so only the end result counts.
    pub async fn converging(db: &Database, tables: &[&str]) -> Self {
        Self { strict: false, ..Self::strict(db, tables).await }
    }

    /// Applies whole lines of output.
    pub fn apply(&mut self, output: &str) -> &mut Self {
        for line in output.lines() {
            let message: Message =
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"));
            let table =
                self.tables.get_mut(&message.table).unwrap_or_else(|| panic!("unknown table: {line}"));
            let faults = &mut self.faults;
            if let Some(position) = message.pos {
                if position <= table.last_position {
                    faults.repeat(format!("pos does not rise above {}: {line}", table.last_position));
                }
                table.last_position = position;
            }
            match (&*message.kind, text_of(message.row), text_of(message.before), text_of(message.after)) {
                ("+I", Some(row), None, None) | ("I", None, None, Some(row)) => table.insert(row, faults),
                ("-D", Some(row), None, None) | ("D", None, Some(row), None) => {
                    drop(table.remove(&row, faults))
                }
                ("-U", Some(row), None, None) => table.updating = table.remove(&row, faults),
                ("+U", Some(row), None, None) => table.finish_update(row, faults),
                ("U", None, Some(before), Some(after)) => {
                    table.updating = table.remove(&before, faults);
                    table.finish_update(after, faults);
                }
                ("T", None, None, None) => table.rows.clear(),
                _ => panic!("not a change: {line}"),
            }
        }
        self
    }

    /// The faults of the replay, and every difference from the tables as they are now.
    pub async fn compare(&self, db: &Database) -> Verdict {
        let mut verdict = if self.strict { self.faults.clone() } else { Verdict::default() };
        for table in self.tables.values() {
            let mut surplus = HashMap::<&Row, isize>::new();
            let truth = read_table(db, &table.sql_name).await;
            table.rows.values().flatten().for_each(|row| *surplus.entry(row).or_default() += 1);
            truth.iter().for_each(|row| *surplus.entry(row).or_default() -= 1);
            for (row, count) in surplus {
                (count..0).for_each(|_| verdict.lose(format!("{}: missing {row:?}", table.sql_name)));
                (0..count).for_each(|_| verdict.repeat(format!("{}: surplus {row:?}", table.sql_name)));
            }
        }
        verdict
    }

    pub async fn assert_matches(&self, db: &Database) {
        let verdict = self.compare(db).await;
        assert!(verdict.is_exact(), "{verdict}");
    }
}

fn text_of(image: Image) -> Option<Row> {
    let text = |value: &RawValue| match value.get() {
        "null" => None,
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).unwrap(),
        bare => Some(bare.to_owned()),
    };
    Some(image?.into_iter().map(|(column, value)| (column, text(value))).collect())
}

async fn read_table(db: &Database, table: &str) -> Vec<Row> {
    let columns = format!(
        "SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
    );
    let columns = db.column(&columns).await;
    let list: Vec<_> =
        columns.iter().map(|column| format!("\"{}\"::text", column.replace('"', "\"\""))).collect();
    let records = db.query(&format!("SELECT {} FROM {table}", list.join(", "))).await;
    let cell = |record: &gauss_cdc::internals::Record, index| record.optional(index).map(str::to_owned);
    records
        .iter()
        .map(|record| {
            columns.iter().enumerate().map(|(index, name)| (name.clone(), cell(record, index))).collect()
        })
        .collect()
}
