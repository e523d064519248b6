//! Tables of every kind of key, and seeded writers that keep changing them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Database, Session, eventually};

/// A table's kind of key. Each table also has the columns `n int` and `note varchar`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Integer,
    /// Under a collation that differs from byte order, where the server has one.
    Text,
    Composite,
    Uuid,
    /// With rows that are equal in every column.
    Keyless,
}

impl Shape {
    pub const KEYED: &[Self] = &[Self::Integer, Self::Text, Self::Composite, Self::Uuid];
    pub const ALL: &[Self] = &[Self::Integer, Self::Text, Self::Composite, Self::Uuid, Self::Keyless];

    pub fn table(self) -> &'static str {
        match self {
            Self::Integer => "by_integer",
            Self::Text => "by_text",
            Self::Composite => "by_pair",
            Self::Uuid => "by_uuid",
            Self::Keyless => "keyless",
        }
    }

    fn definition(self, collation: &str) -> String {
        let key = match self {
            Self::Integer => "id int PRIMARY KEY",
            Self::Text => &format!("id varchar(40) COLLATE \"{collation}\" PRIMARY KEY"),
            Self::Composite => "tenant varchar(8), id bigint, PRIMARY KEY (tenant, id)",
            Self::Uuid => "id uuid PRIMARY KEY",
            Self::Keyless => "id int",
        };
        format!("{key}, n int, note varchar(200)")
    }

    /// Each key column, and its value for the number that the SQL expression `k` gives.
    fn key(self, k: &str) -> Vec<(&'static str, String)> {
        let letter = format!("substr('aBcD_Ze', {k} % 7 + 1, 1)");
        match self {
            Self::Integer | Self::Keyless => vec![("id", k.into())],
            Self::Text => vec![("id", format!("{letter} || {k}::text"))],
            Self::Composite => vec![("tenant", letter), ("id", k.into())],
            Self::Uuid => vec![("id", format!("md5({k}::text)::uuid"))],
        }
    }

    fn values(self, k: &str) -> String {
        self.key(k).into_iter().map(|(_, value)| value).collect::<Vec<_>>().join(", ")
    }

    fn equations(self, k: u32, separator: &str) -> String {
        let key = self.key(&k.to_string()).into_iter().map(|(column, value)| format!("{column} = {value}"));
        key.collect::<Vec<_>>().join(separator)
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.table())
    }
}

const NOTES: [&str; 4] = ["NULL", "'plain'", "'it''s \"订单\"'", "'tab' || chr(9) || chr(92) || chr(10)"];

/// Tables to write to.
#[derive(Clone)]
pub struct Workload {
    shapes: Vec<Shape>,
    /// Keys come from the numbers below this.
    span: u32,
}

impl Workload {
    /// Creates a table of each shape, with this many rows and gaps between their keys.
    pub async fn create(db: &Database, shapes: &[Shape], rows: u32) -> Self {
        Self::create_with(db, shapes, rows, "").await
    }

    /// As [`Workload::create`], with a clause such as `WITH (storage_type = ustore)` on each table.
    pub async fn create_with(db: &Database, shapes: &[Shape], rows: u32, clause: &str) -> Self {
        let collation = db.linguistic_collation().await;
        let span = rows * 3 / 2;
        for shape in shapes {
            let (table, columns, key) = (shape.table(), shape.definition(&collation), shape.values("k"));
            db.execute(&format!("CREATE TABLE {table} ({columns}) {clause}")).await;
            db.execute(&format!(
                "ALTER TABLE {table} REPLICA IDENTITY FULL;
                 INSERT INTO {table} SELECT {key}, 0, 'first' FROM generate_series(0, {span} - 1) k WHERE k % 3 < 2"
            ))
            .await;
            db.execute(&format!("ANALYZE {table}")).await;
        }
        Self { shapes: shapes.to_vec(), span }
    }

    pub fn tables(&self) -> Vec<&'static str> {
        self.shapes.iter().map(|shape| shape.table()).collect()
    }

    /// Starts concurrent writers, and returns once they are committing. They outlive a restart.
    pub async fn write(&self, db: &Database, count: u32, seed: u64) -> Writers {
        let mut writers = Writers { tasks: JoinSet::new(), shared: Arc::default() };
        let mut seeds = Rng::with_seed(seed);
        for index in 0..count {
            let writer = Writer { workload: self.clone(), index, count, rng: seeds.fork() };
            writers.tasks.spawn(writer.run(db.session(), Arc::clone(&writers.shared)));
        }
        eventually("the writers to connect", async || {
            writers.check();
            writers.shared.connected.load(Ordering::Relaxed) == u64::from(count)
        })
        .await;
        writers
    }

    /// Runs `count` writers until they have made this many transactions.
    pub async fn commit(&self, db: &Database, count: u32, seed: u64, transactions: u64) {
        let mut writers = self.write(db, count, seed).await;
        writers.advance(transactions).await;
        writers.stop().await;
    }
}

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    connected: AtomicU64,
    commits: AtomicU64,
}

/// Writers at work: inserts, updates, deletes and key changes, in transactions of which some stay
/// open for a while and some are rolled back, wholly or to a savepoint.
pub struct Writers {
    tasks: JoinSet<()>,
    shared: Arc<Shared>,
}

impl Writers {
    pub fn commits(&self) -> u64 {
        self.shared.commits.load(Ordering::Relaxed)
    }

    /// Waits for this many further commits.
    pub async fn advance(&mut self, commits: u64) {
        let goal = self.commits() + commits;
        eventually("the writers to commit", async || {
            self.check();
            self.commits() >= goal
        })
        .await;
    }

    /// Lets each writer finish its transaction.
    pub async fn stop(self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.tasks.join_all().await;
    }

    fn check(&mut self) {
        if let Some(outcome) = self.tasks.try_join_next() {
            outcome.expect("a writer failed");
        }
    }
}

struct Writer {
    workload: Workload,
    index: u32,
    count: u32,
    rng: Rng,
}

impl Writer {
    async fn run(mut self, session: Session, shared: Arc<Shared>) {
        let mut connected = false;
        while !shared.stopping.load(Ordering::Relaxed) {
            match self.transact(&session).await {
                Ok(()) => {
                    shared.commits.fetch_add(1, Ordering::Relaxed);
                    shared
                        .connected
                        .fetch_add(u64::from(!std::mem::replace(&mut connected, true)), Ordering::Relaxed);
                }
                Err(error) => {
                    let is_our_mistake = |code: &str| ["22", "23", "42", "55"].contains(&&code[..2]);
                    assert!(!error.sqlstate().is_some_and(is_our_mistake), "{error}");
                    session.disconnect().await;
                    sleep(Duration::from_millis(100)).await;
                }
            }
            sleep(Duration::from_millis(self.rng.u64(..=4 * u64::from(self.count)))).await;
        }
    }

    async fn transact(&mut self, session: &Session) -> gauss_cdc::Result<()> {
        let mut sql = format!("START TRANSACTION; {}", self.statements());
        if self.rng.u8(..8) == 0 {
            sql += &format!("SAVEPOINT s; {} ROLLBACK TO SAVEPOINT s;", self.statements());
        }
        if self.rng.u8(..4) == 0 {
            session.try_execute(&sql).await?;
            sleep(Duration::from_millis(self.rng.u64(..60))).await;
            sql = self.statements();
        }
        // All writers share row 0, so their order of commits matters. Taken last, it cannot deadlock.
        if self.rng.u8(..4) == 0 {
            let shape = self.shape();
            sql += &format!("UPDATE {shape} SET n = n + 1 WHERE {};", shape.equations(0, " AND "));
        }
        sql += if self.rng.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
        session.try_execute(&sql).await
    }

    fn shape(&mut self) -> Shape {
        self.workload.shapes[self.rng.usize(..self.workload.shapes.len())]
    }

    /// A number whose key no other writer touches.
    fn own_number(&mut self) -> u32 {
        1 + self.index + self.count * self.rng.u32(..self.workload.span.div_ceil(self.count))
    }

    fn statements(&mut self) -> String {
        (0..self.rng.u8(1..=3)).map(|_| self.statement()).collect()
    }

    fn statement(&mut self) -> String {
        let (shape, old, new) = (self.shape(), self.own_number(), self.own_number());
        let note = NOTES[self.rng.usize(..NOTES.len())];
        let is_old = shape.equations(old, " AND ");
        let is_free = format!("NOT EXISTS (SELECT 1 FROM {shape} WHERE {})", shape.equations(new, " AND "));
        match self.rng.u8(..10) {
            0..3 => {
                let copies = if shape == Shape::Keyless { self.rng.u8(1..=2) } else { 1 };
                let key = shape.values(&new.to_string());
                format!(
                    "INSERT INTO {shape} SELECT {key}, 0, {note} FROM generate_series(1, {copies}) WHERE {is_free};"
                )
            }
            3..6 => format!("UPDATE {shape} SET n = n + 1, note = {note} WHERE {is_old};"),
            6..8 => format!("DELETE FROM {shape} WHERE {is_old};"),
            _ => format!(
                "UPDATE {shape} SET {}, n = n + 1 WHERE {is_old} AND {is_free};",
                shape.equations(new, ", ")
            ),
        }
    }
}
