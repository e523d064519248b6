//! Flink's stock formats read our files, through the SQL in `docs/flink.md`.

use std::fs;

use gauss_cdc::internals::Connection;

use crate::support::*;

const FLINK: Peer = Peer::Jars("flink");
const PAGE: &str = include_str!("../../../docs/flink.md");

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(the_materialised_table_equals_the_source),
        case!(a_truncate_is_rejected).postgres_only().since_postgres(11),
    ];
    cases.map(|case| case.needs(FLINK).on_request("ALL")).into()
}

/// The page's blocks of code in this language.
fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```").filter_map(move |block| block.strip_prefix(language))
}

/// The page's table, and its job.
async fn orders(db: &Database) -> Job {
    db.execute(blocks("sql").next().unwrap()).await;
    let job = db.job(&["orders"]);
    let sinks =
        blocks("hocon").next().unwrap().trim().strip_prefix("sink {").unwrap().strip_suffix('}').unwrap();
    let sinks = in_folder_of(&job, sinks);
    job.sink(sinks)
}

fn in_folder_of(job: &Job, text: &str) -> String {
    text.replace("/var/lib/cdc", job.path("cdc").to_str().unwrap())
}

/// Runs the page's Flink SQL, and leaves each table's rows in `<table>.copy`.
async fn materialise(job: &Job, tables: &[&str]) -> Finished {
    fs::write(job.path("flink.sql"), in_folder_of(job, &blocks("sql").skip(1).collect::<String>())).unwrap();
    fs::write(job.path("Materialise.java"), include_str!("Materialise.java")).unwrap();
    let classes = format!("{}/*:.", FLINK.path().unwrap().display());
    let java = |program| Invocation::of(program).in_folder(&job.path("")).args(&["-cp", &classes]);
    let lints = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none"];
    java("javac").args(&lints).args(&["Materialise.java"]).run().await.succeeded();
    let options = ["-XX:TieredStopAtLevel=1", "-Xmx1g", "--add-opens=java.base/java.util=ALL-UNNAMED"];
    java("java").args(&options).args(&["Materialise", "flink.sql"]).args(tables).run().await
}

async fn the_materialised_table_equals_the_source(server: Server) {
    let db = server.database().await;
    let job = orders(&db).await;
    let insert = |ids| {
        format!(
            "INSERT INTO orders SELECT 9007199254740993 + k, '订单 \"' || k || chr(9) || chr(92) || chr(10), k % 2 = 0,
                    12345678901234567890.05 * k, 0.1::float8 * k, date '1969-12-01' + k, time '08:05:00.25',
                    timestamp '2024-03-09 08:05:00.000251' + k * interval '1 hour', now(), decode(md5(k::text), 'hex'),
                    ARRAY[k, NULL]
             FROM generate_series({ids}) k"
        )
    };
    db.execute(&insert("1, 200")).await;
    db.execute("INSERT INTO orders (id, weight) VALUES (1, 'NaN'), (2, '-Infinity'), (3, NULL)").await;
    job.catch_up().await;
    for changes in [
        &*insert("201, 300"),
        // The long value is stored out of line, and the next update leaves it alone.
        "UPDATE orders SET note = (SELECT string_agg(md5(k::text), '') FROM generate_series(1, 400) k) WHERE id % 50 = 0;
         UPDATE orders SET total = -0.5, paid = NULL WHERE id % 2 = 0",
        "UPDATE orders SET id = -id WHERE id % 5 = 0; DELETE FROM orders WHERE id % 7 = 0",
    ] {
        db.execute(changes).await;
        job.catch_up().await;
    }

    let tables = ["orders", "orders_debezium", "orders_canal", "orders_maxwell"];
    materialise(&job, &tables).await.succeeded();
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

async fn a_truncate_is_rejected(server: Server) {
    let db = server.database().await;
    let job = orders(&db).await;
    job.catch_up().await;
    db.execute("TRUNCATE orders").await;
    job.catch_up().await;
    materialise(&job, &["orders"]).await.exited(1).logged(&[r#"Unknown "op_type" value "T""#]);
}
