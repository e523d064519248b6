//! A database whose commits are numbered, logged and made visible in separate steps, as on the servers.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use crate::coordinator::{
    BlindSpots, Cut, Edge, Evidence, KeyColumn, KeyRange, Lookup, SplitKey, TableFacts, Transaction,
};
use crate::model::{BatchBuilder, Column, ColumnType, Datum, Lsn, RowId, Table, TableName};

/// Keys are below this. Their order is not that of their text.
pub const KEYS: u32 = 12;
const RECORD_SIZE: u64 = 8;

/// A key and a value.
pub type Row = (u32, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Postgres,
    /// Every cut needs a slot.
    PostgresStandby,
    OpenGauss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Indexed,
    /// From `primaryKeys`, so rows come in no order and no slice can be read.
    Declared,
    None,
}

/// One table at one moment.
#[derive(Clone)]
pub struct Content {
    pub table: Arc<Table>,
    /// In order.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub enum Write {
    /// The old row and the new.
    Row(Option<Row>, Option<Row>),
    Truncate,
    /// Removes the keys below this one, and the stream does not say which.
    TruncatePartition(u32),
    AddColumn,
}

pub struct Statement {
    pub table: usize,
    pub write: Write,
    /// The table afterwards.
    pub shape: Arc<Table>,
    pub is_published: bool,
}

pub struct Commit {
    pub transaction: Transaction,
    pub end: Lsn,
    pub statements: Arc<[Statement]>,
}

/// A transaction that holds its locks.
struct Writer {
    xid: u64,
    csn: Option<u64>,
    is_logged: bool,
    statements: Arc<[Statement]>,
}

pub struct Database {
    pub server: Server,
    pub keys: Vec<Key>,
    /// Each table's entry in the publication.
    pub memberships: Vec<Option<u32>>,
    /// With every write; with those in the WAL; and with those that a new snapshot sees.
    written: Vec<Content>,
    pub logged: Vec<Content>,
    visible: Vec<Content>,
    writers: Vec<Writer>,
    pub wal: Vec<Commit>,
    pub wal_end: Lsn,
    /// How far the slot is confirmed, once there is one.
    pub slot: Option<Lsn>,
    /// Numbers transactions, commits and entries in the publication.
    counter: u64,
}

pub fn name(table: usize) -> TableName {
    TableName::new("d", "s", &table.to_string())
}

pub fn number(name: &TableName) -> usize {
    name.table().parse().unwrap()
}

pub fn lies_before(key: u32, edge: &Edge) -> bool {
    match edge {
        Edge::Start => false,
        Edge::Before(bound) => key < bound[0].parse().unwrap(),
        Edge::After(bound) => key <= bound[0].parse().unwrap(),
        Edge::BeforeNulls | Edge::End => true,
    }
}

pub fn is_within(key: u32, range: &KeyRange) -> bool {
    !lies_before(key, &range.from) && lies_before(key, &range.to)
}

pub fn locate(lookup: &Lookup) -> Vec<usize> {
    let place = |key: u32| lookup.edges.iter().position(|edge| lies_before(key, edge)).unwrap();
    lookup.keys.iter().map(|key| place(key[0].parse().unwrap())).collect()
}

/// Columns that were added are NULL.
pub fn image(batch: &mut BatchBuilder, table: &Table, (key, value): Row) -> RowId {
    let texts = [key.to_string(), value.to_string()];
    let values = texts.iter().map(|text| Datum::Text(text.as_bytes()));
    batch.row(values.chain(std::iter::repeat(Datum::Null)).take(table.columns().len()))
}

fn describe(table: usize, key: Key, columns: usize) -> Arc<Table> {
    let columns = (0..columns).map(|column| Column {
        id: Some(column as u32 + 1),
        ..Column::new(&format!("c{column}"), ColumnType::new("int4", -1))
    });
    Arc::new(Table::new(name(table), columns.collect(), Vec::from_iter((key != Key::None).then_some(0))))
}

impl Statement {
    fn apply(&self, tables: &mut [Content]) {
        let Content { table, rows } = &mut tables[self.table];
        *table = Arc::clone(&self.shape);
        match self.write {
            Write::Row(old, new) => {
                old.map(|old| rows.remove(rows.binary_search(&old).unwrap()));
                rows.extend(new);
                rows.sort_unstable();
            }
            Write::Truncate => rows.clear(),
            Write::TruncatePartition(bound) => rows.retain(|&(key, _)| key >= bound),
            Write::AddColumn => {}
        }
    }

    fn conflicts(&self, table: usize, write: &Write) -> bool {
        let keys =
            |old: &Option<Row>, new: &Option<Row>| [*old, *new].into_iter().flatten().map(|(key, _)| key);
        self.table == table
            && match (&self.write, write) {
                (Write::Row(a, b), Write::Row(c, d)) => keys(a, b).any(|key| keys(c, d).any(|it| it == key)),
                _ => true,
            }
    }
}

impl Database {
    pub fn new(rng: &mut Rng) -> Self {
        let kinds = [Key::Indexed, Key::Indexed, Key::Indexed, Key::Declared, Key::None, Key::None];
        let keys: Vec<_> = (0..rng.usize(1..=3)).map(|_| rng.choice(kinds).unwrap()).collect();
        let fill = |(table, &key)| Content {
            table: describe(table, key, 2),
            rows: (0..KEYS).filter(|_| rng.u8(..4) > 0).map(|key| (key, 0)).collect(),
        };
        let tables: Vec<_> = keys.iter().enumerate().map(fill).collect();
        let servers = [
            Server::Postgres,
            Server::Postgres,
            Server::PostgresStandby,
            Server::OpenGauss,
            Server::OpenGauss,
        ];
        Self {
            server: rng.choice(servers).unwrap(),
            memberships: vec![None; keys.len()],
            keys,
            written: tables.clone(),
            logged: tables.clone(),
            visible: tables,
            writers: Vec::new(),
            wal: Vec::new(),
            wal_end: Lsn(RECORD_SIZE),
            slot: None,
            // Transaction ids wrap around in some schedules.
            counter: u64::from(u32::MAX - rng.u32(..200)),
        }
    }

    /// Starts a transaction, or takes one a step towards its end.
    pub fn step(&mut self, rng: &mut Rng) {
        if self.writers.len() < 4 && rng.usize(..=2 * self.writers.len()) == 0 {
            let statements = (0..rng.usize(1..=4)).filter_map(|_| self.write(rng)).collect();
            let xid = self.count();
            self.writers.push(Writer { xid, csn: None, is_logged: false, statements });
            self.wal_end.0 += RECORD_SIZE;
        } else {
            self.advance(rng.usize(..self.writers.len()));
        }
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn write(&mut self, rng: &mut Rng) -> Option<Statement> {
        let table = rng.usize(..self.keys.len());
        let (content, key) = (&self.written[table], self.keys[table]);
        let old = rng.choice(&content.rows).copied();
        // A table without a key gets rows that are alike.
        let new = (rng.u32(..KEYS), rng.u32(..if key == Key::None { 2 } else { 1000 }));
        let is_free = key == Key::None || content.rows.iter().all(|row| row.0 != new.0);
        let write = match rng.u8(..100) {
            0..2 => Write::Truncate,
            2..4 => Write::TruncatePartition(new.0),
            4 => Write::AddColumn,
            5..45 if is_free => Write::Row(None, Some(new)),
            45..65 if is_free => Write::Row(Some(old?), Some(new)),
            65..80 => Write::Row(Some(old?), None),
            _ => Write::Row(old, Some((old?.0, new.1))),
        };
        if self
            .writers
            .iter()
            .flat_map(|writer| &*writer.statements)
            .any(|held| held.conflicts(table, &write))
        {
            return None;
        }
        let shape = match write {
            Write::AddColumn => describe(table, key, content.table.columns().len() + 1),
            _ => Arc::clone(&content.table),
        };
        let statement = Statement { table, write, shape, is_published: self.memberships[table].is_some() };
        statement.apply(&mut self.written);
        Some(statement)
    }

    fn advance(&mut self, index: usize) {
        let number = self.count();
        let writer = &mut self.writers[index];
        if self.server == Server::OpenGauss && writer.csn.is_none() {
            writer.csn = Some(number);
        } else if !std::mem::replace(&mut writer.is_logged, true) {
            writer.statements.iter().for_each(|statement| statement.apply(&mut self.logged));
            let transaction = Transaction { commit: self.wal_end, xid: writer.xid, csn: writer.csn };
            self.wal_end.0 += RECORD_SIZE;
            self.wal.push(Commit {
                transaction,
                end: self.wal_end,
                statements: Arc::clone(&writer.statements),
            });
        } else {
            self.writers
                .remove(index)
                .statements
                .iter()
                .for_each(|statement| statement.apply(&mut self.visible));
        }
    }

    fn wait_for(&mut self, is_awaited: impl Fn(&Writer) -> bool) {
        while let Some(index) = self.writers.iter().position(&is_awaited) {
            self.advance(index);
        }
    }

    pub fn end_all_writers(&mut self) {
        self.wait_for(|_| true);
    }

    pub fn writers_of(&self, table: usize) -> BTreeSet<u64> {
        let writes = |writer: &&Writer| writer.statements.iter().any(|statement| statement.table == table);
        self.writers.iter().filter(writes).map(|writer| writer.xid).collect()
    }

    pub fn wait_until_visible(&mut self, xid: u64) {
        self.wait_for(|writer| writer.xid == xid);
    }

    /// Under a lock, which waits out the table's writers.
    pub fn publish(&mut self, table: usize) {
        let writers = self.writers_of(table);
        self.wait_for(|writer| writers.contains(&writer.xid));
        self.memberships[table] = Some(self.count() as u32);
        self.wal_end.0 += RECORD_SIZE;
    }

    /// A snapshot that other connections can share needs a slot on PostgreSQL.
    pub fn snapshot(&mut self, is_shared: bool) -> (Cut, Vec<Content>) {
        let cut = match self.server {
            Server::OpenGauss => {
                self.wait_for(|writer| writer.csn.is_some());
                Cut::Csn(self.count())
            }
            Server::Postgres if !is_shared => {
                let running = self.writers.iter().map(|writer| writer.xid as u32).collect();
                Cut::Xids { next: self.count() as u32, running }
            }
            Server::Postgres | Server::PostgresStandby => {
                self.wait_for(|writer| writer.is_logged);
                Cut::Lsn(self.wal_end)
            }
        };
        (cut, self.visible.clone())
    }

    /// What the catalog says now.
    pub fn survey(&self, table: usize) -> TableFacts {
        self.facts(&self.visible[table].table)
    }

    pub fn facts(&self, table: &Arc<Table>) -> TableFacts {
        let index = number(table.name());
        let key = self.keys[index];
        let column = KeyColumn {
            name: "c0".into(),
            sql_type: "integer".into(),
            collation: None,
            nullable: false,
            number: true,
            value_sql: None,
        };
        TableFacts {
            table: Arc::clone(table),
            oid: index as u32,
            partitions: BTreeSet::new(),
            split_key: SplitKey(Vec::from_iter((key != Key::None).then_some(column))),
            can_resume: key != Key::None,
            can_slice: key == Key::Indexed && self.server != Server::PostgresStandby,
            is_named: true,
            is_published: self.memberships[index].is_some(),
            is_overlooked: false,
            membership: self.memberships[index],
            evidence: Arc::new(Evidence {
                attributes: table.columns().len() as u32,
                publication: self.memberships[index].map(|_| (0, 0)),
                ..Evidence::default()
            }),
            blind_spots: BlindSpots::default(),
            filled: BTreeSet::new(),
            recipes: Vec::new(),
        }
    }
}
