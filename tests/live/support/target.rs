//! The database that a `Jdbc` sink writes to.

use std::collections::HashMap;

use super::{Database, Job, MySql, Server, Verdict, eventually};

/// What kind of server a case's target is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum To {
    /// The source's server.
    Same,
    /// The case needs [`MySql::PEER`].
    MySql,
}

impl std::fmt::Display for To {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Same { "to_same" } else { "to_mysql" })
    }
}

pub enum Target {
    Postgres(Box<Database>),
    MySql(MySql),
}

impl From<Database> for Target {
    fn from(database: Database) -> Self {
        Self::Postgres(Box::new(database))
    }
}

impl Target {
    /// A new, empty database.
    pub async fn new(server: &Server, to: To) -> Self {
        match to {
            To::Same => server.database().await.into(),
            To::MySql => Self::MySql(MySql::database().await),
        }
    }

    /// The URL, the user and the password.
    pub fn login(&self) -> (String, &str, &str) {
        match self {
            Self::Postgres(db) => {
                let Server { host, port, user, password, .. } = &db.server;
                (format!("jdbc:postgresql://{host}:{port}/{}", db.name), user, password)
            }
            Self::MySql(db) => {
                (format!("jdbc:mysql://127.0.0.1:{}/{}", db.port, db.name), db.user, db.password)
            }
        }
    }

    /// A sink's block, with these further options.
    pub fn sink(&self, options: &str) -> String {
        let (url, user, password) = self.login();
        format!("Jdbc {{ url = {url:?}, user = {user:?}, password = {password:?}\n{options}\n}}")
    }

    /// A sink's block for another user, who has the same password.
    pub fn sink_as(&self, user: &str) -> String {
        self.sink(&format!("user = {user}"))
    }

    /// A job that copies these tables here.
    pub fn job(&self, source: &Database, tables: &[&str], options: &str) -> Job {
        source.job(tables).sink(self.sink(options))
    }

    pub async fn execute(&self, sql: &str) {
        self.rows(sql).await;
    }

    pub async fn refuses(&self, sql: &str) -> bool {
        match self {
            Self::Postgres(db) => db.try_execute(sql).await.is_err(),
            Self::MySql(db) => {
                let strict = "SET sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES')";
                !db.client(&format!("{strict}; {sql}")).run().await.status.success()
            }
        }
    }

    /// Each row of a query, with `|` between its values and `NULL` for a null.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Postgres(db) => rows(db, sql).await,
            Self::MySql(db) => db.query(sql).await,
        }
    }

    /// Keeps a transaction open that has read the table, so that DDL on it waits until `meanwhile` is done.
    pub async fn while_reading<T>(&self, table: &str, meanwhile: impl Future<Output = T>) -> T {
        let read = format!("START TRANSACTION; SELECT count(*) FROM {table}");
        match self {
            Self::Postgres(db) => {
                let reader = db.session();
                reader.execute(&read).await;
                let outcome = meanwhile.await;
                reader.execute("COMMIT").await;
                outcome
            }
            Self::MySql(db) => {
                let reader = db.client(&format!("{read}; SELECT sleep(3600)")).start();
                eventually("the reader", async || !db.sessions("User sleep").await.is_empty()).await;
                let outcome = meanwhile.await;
                db.query(&format!("KILL {}", db.sessions("User sleep").await[0])).await;
                reader.finish().await;
                outcome
            }
        }
    }

    /// How many sessions wait for the lock of a table.
    pub async fn blocked(&self) -> usize {
        match self {
            Self::Postgres(db) => {
                let locks =
                    "pg_locks JOIN pg_database d ON d.oid = database AND datname = current_database()";
                db.value(&format!("SELECT count(*) FROM {locks} WHERE NOT granted")).await
            }
            Self::MySql(db) => db.sessions("Waiting for table metadata lock").await.len(),
        }
    }

    /// Compares tables of integers and strings without the help of `gauss-cdc verify`.
    pub async fn compare(&self, source: &Database, tables: &[&str]) -> Verdict {
        self.compare_columns(source, tables, "*").await
    }

    async fn compare_columns(&self, source: &Database, tables: &[&str], columns: &str) -> Verdict {
        let mut verdict = Verdict::default();
        for table in tables {
            let mut surplus = HashMap::<_, isize>::new();
            let sql = format!("SELECT {columns} FROM {table}");
            self.rows(&sql).await.into_iter().for_each(|row| *surplus.entry(row).or_default() += 1);
            rows(source, &sql).await.into_iter().for_each(|row| *surplus.entry(row).or_default() -= 1);
            for (row, count) in surplus {
                (count..0).for_each(|_| verdict.lose(format!("{table}: missing {row:.200}")));
                (0..count).for_each(|_| verdict.repeat(format!("{table}: surplus {row:.200}")));
            }
        }
        verdict
    }

    /// The names of a table's columns, sorted.
    pub async fn columns(&self, table: &str) -> Vec<String> {
        let mut names =
            self.rows(&columns_of(if let Self::MySql(db) = self { &db.name } else { "public" }, table)).await;
        names.sort();
        names
    }

    /// Expects the table to have the source's columns, in any order, and its rows.
    pub async fn assert_mirrors(&self, source: &Database, table: &str) {
        let mut names = source.column(&columns_of("public", table)).await;
        names.sort();
        assert_eq!(self.columns(table).await, names);
        let verdict = self.compare_columns(source, &[table], &names.join(", ")).await;
        assert!(verdict.is_exact(), "{verdict}");
    }

    pub async fn assert_matches(&self, source: &Database, tables: &[&str]) {
        let verdict = self.compare(source, tables).await;
        assert!(verdict.is_exact(), "{verdict}");
    }
}

fn columns_of(schema: &str, table: &str) -> String {
    format!(
        "SELECT column_name FROM information_schema.columns WHERE table_schema = '{schema}' AND table_name = '{table}'"
    )
}

async fn rows(db: &Database, sql: &str) -> Vec<String> {
    let records = db.query(sql).await;
    records
        .iter()
        .map(|record| Vec::from_iter(record.fields().map(|field| field.unwrap_or("NULL"))).join("|"))
        .collect()
}
