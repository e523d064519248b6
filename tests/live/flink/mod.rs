//! Flink's stock formats read our files and topics, through the SQL in `docs/flink.md`.

#[cfg(feature = "kafka")]
mod topics;

use std::fs;

use gauss_cdc::internals::Connection;

use crate::support::*;

const FLINK: Peer = Peer::Jars("flink");
const CONNECTOR: Peer = Peer::Jars("flink-kafka");
const PAGE: &str = include_str!("../../../docs/flink.md");

pub fn cases() -> Vec<Case> {
    let cases = [
        #[cfg(feature = "kafka")]
        topics::case(),
        case!(the_materialised_table_equals_the_source),
        case!(a_truncate_is_rejected).postgres_only().since_postgres(11),
    ];
    cases.map(|case| case.needs(FLINK).on_request("ALL")).into()
}

/// The blocks of code in this language under one of the page's headings.
fn blocks(heading: &str, language: &str) -> impl Iterator<Item = &'static str> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```").filter_map(move |block| block.strip_prefix(language))
}

/// What is inside the `sink` block under a heading.
fn sinks(heading: &str) -> &'static str {
    blocks(heading, "hocon").next().unwrap().trim().strip_prefix("sink {").unwrap().strip_suffix('}').unwrap()
}

/// The page's table, and a job with no sink.
async fn orders(db: &Database) -> Job {
    db.execute(blocks("The source table", "sql").next().unwrap()).await;
    db.job(&["orders"])
}

fn to_files(job: Job) -> Job {
    let sinks = in_folder_of(&job, sinks("The job"));
    job.sink(sinks)
}

fn in_folder_of(job: &Job, text: &str) -> String {
    text.replace("/var/lib/cdc", job.path("cdc").to_str().unwrap())
}

/// Runs the page's Flink SQL for files and then `more`, and leaves each table's rows in `<table>.copy`.
async fn materialise(job: &Job, more: &str, tables: &[&str]) -> Finished {
    let script = in_folder_of(job, &blocks("Flink SQL", "sql").collect::<String>()) + more;
    fs::write(job.path("flink.sql"), script).unwrap();
    fs::write(job.path("Materialise.java"), include_str!("Materialise.java")).unwrap();
    let folders = [FLINK, CONNECTOR].into_iter().filter_map(Peer::path);
    let classes = folders.map(|folder| format!("{}/*:", folder.display())).collect::<String>() + ".";
    let java = |program| Invocation::of(program).in_folder(&job.path("")).args(&["-cp", &classes]);
    let lints = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"];
    java("javac").args(&lints).args(&["Materialise.java"]).run().await.succeeded();
    let options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"];
    let java = java("java").args(&options).args(&["--add-opens=java.base/java.util=ALL-UNNAMED"]);
    java.args(&["Materialise", "flink.sql"]).args(tables).run().await
}

/// Fills the table and changes it. `deliver` is called after each step.
async fn change(db: &Database, mut deliver: impl AsyncFnMut()) {
    let insert = |ids| {
        format!(
            "INSERT INTO orders SELECT 9007199254740993 + k, '订单 \"' || k || chr(9) || chr(92) || chr(10), k % 2 = 0,
                    12345678901234567890.05 * k, 0.1::float8 * k, date '1969-12-01' + k, time '08:05:00.25',
                    timestamp '2024-03-09 08:05:00.000251' + k * interval '1 hour', now(), decode(md5(k::text), 'hex'),
                    ARRAY[k, NULL]
             FROM generate_series({ids}) k"
        )
    };
    db.execute("INSERT INTO orders (id, weight) VALUES (1, 'NaN'), (2, '-Infinity'), (3, NULL)").await;
    for changes in [
        &*insert("1, 200"),
        &*insert("201, 300"),
        // The long value is stored out of line, and the next update leaves it alone.
        "UPDATE orders SET note = (SELECT string_agg(md5(k::text), '') FROM generate_series(1, 400) k) WHERE id % 50 = 0;
         UPDATE orders SET total = -0.5, paid = NULL WHERE id % 2 = 0",
        "UPDATE orders SET id = -id WHERE id % 5 = 0; DELETE FROM orders WHERE id % 7 = 0",
    ] {
        db.execute(changes).await;
        deliver().await;
    }
}

async fn assert_materialises(db: &Database, job: &Job, more: &str, tables: &[&str]) {
    materialise(job, more, tables).await.succeeded();
    for table in tables {
        db.execute("DROP TABLE IF EXISTS flink; CREATE TABLE flink (LIKE orders)").await;
        let mut connection = Connection::open(&db.endpoint()).await.unwrap();
        let mut copy = connection.copy_in("COPY flink FROM STDIN").await.unwrap();
        copy.send(&fs::read(job.path(&format!("{table}.copy"))).unwrap()).await.unwrap();
        assert!(copy.finish().await.unwrap() > 250);
        let rows = async |table| db.column(&format!("SELECT t::text FROM {table} t ORDER BY id")).await;
        assert_eq!(rows("flink").await, rows("orders").await, "{table}");
    }
}

async fn the_materialised_table_equals_the_source(server: Server) {
    let db = server.database().await;
    let job = to_files(orders(&db).await);
    change(&db, async || drop(job.catch_up().await)).await;
    assert_materialises(&db, &job, "", &["orders", "orders_debezium", "orders_canal", "orders_maxwell"])
        .await;
}

async fn a_truncate_is_rejected(server: Server) {
    let db = server.database().await;
    let job = to_files(orders(&db).await);
    job.catch_up().await;
    db.execute("TRUNCATE orders").await;
    job.catch_up().await;
    materialise(&job, "", &["orders"]).await.exited(1).logged(&[r#"Unknown "op_type" value "T""#]);
}
