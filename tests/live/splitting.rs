//! `plan` chooses the documented strategy, and its chunks hold every row once.

use serde_json::{Value, json};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_kind_of_key_is_split_and_read_once, "uneven"),
        case!(every_kind_of_key_is_split_and_read_once, "sampled"),
        case!(options_choose_the_strategy),
        case!(stale_statistics_do_not_make_one_giant_chunk),
        case!(a_split_column_may_hold_nulls_and_a_configured_key_may_repeat),
        case!(a_keyless_table_is_read_by_pages_where_the_server_can),
    ]
}

const ROWS: usize = 2000;

async fn fill(db: &Database, table: &str, values: &str) {
    let numbers = format!("generate_series(0, {ROWS} - 1) k");
    db.execute(&format!("INSERT INTO {table} SELECT {values} FROM {numbers}")).await;
}

fn splitting(db: &Database, tables: &[&str]) -> Job {
    db.job(tables).env("parallelism", 3).source("snapshot.split.size", 100).source("snapshot.fetch.size", 40)
}

pub async fn plan(job: &Job) -> Vec<Value> {
    serde_json::from_str(&job.command("plan").args(&["--json"]).run().await.succeeded().stdout).unwrap()
}

/// Expects adjacent chunks, open at both ends, and about as many as asked for.
#[track_caller]
pub fn assert_split(plan: &Value, strategy: &str) {
    let chunks = plan["chunks"].as_array().unwrap();
    assert_eq!(plan["strategy"], strategy, "{plan}");
    assert!(chunks[0]["start"].is_null() && chunks[chunks.len() - 1]["end"].is_null(), "{plan}");
    assert!(chunks.windows(2).all(|pair| pair[0]["end"].is_array() && pair[0]["end"] == pair[1]["start"]));
    assert!(if strategy == "single" { 1..=1 } else { 8..=40 }.contains(&chunks.len()), "{plan}");
}

/// Expects the rows of each table to have each number in their column `n` once.
async fn assert_read_once(job: &Job, tables: usize) {
    let output = job.catch_up().await.stdout;
    let numbered = |line: &str| {
        let (table, number) = (line.split('"').nth(7).unwrap(), line.rsplit_once("\"n\":").unwrap().1);
        format!("{table} {number}")
    };
    let distinct = std::collections::HashSet::<_>::from_iter(output.lines().map(numbered));
    assert_eq!((output.lines().count(), distinct.len()), (tables * ROWS, tables * ROWS));
}

/// `otherwise` is the strategy for keys that are not spread evenly.
async fn every_kind_of_key_is_split_and_read_once(server: Server, otherwise: &str) {
    let db = server.database().await;
    let collated = format!("text COLLATE \"{}\"", db.linguistic_collation().await);
    let keys = [
        ("dense", "int", "k - 1000", "even"),
        ("lowest", "bigint", "-9223372036854775807 - 1 + k", "even"),
        ("highest", "bigint", "9223372036854775807 - k", "even"),
        ("short", "smallint", "32767 - 30 * k", "even"),
        ("fractions", "numeric(9, 2)", "k / 4.0 - 0.5", "even"),
        ("both_ends", "bigint", "(9223372036854775807 - k) * (1 - k % 2 * 2)", otherwise),
        ("tiny", r#""numeric""#, "k / 100000.0", otherwise),
        ("huge", r#""numeric""#, "CASE k WHEN 0 THEN 'NaN' ELSE 1e40 + k END", otherwise),
        ("floats", "float8", "k / 3.0 - 9", otherwise),
        ("words", &collated, r"substr('aB_''\é订 ', k % 8 + 1, 1) || k", otherwise),
        ("padded", "char(9)", "k", otherwise),
        ("uuids", "uuid", "md5(k::text)::uuid", otherwise),
        ("bytes", "bytea", "decode(md5(k::text), 'hex')", otherwise),
        ("dates", "date", "date '0003-01-01' - k", otherwise),
        ("moments", "timestamptz", "timestamptz '2024-03-09 08:05:00+08' + k * interval '0.25 s'", otherwise),
        ("pairs", "varchar(4), id2 int", "chr(65 + k % 3), k", otherwise),
    ];
    for (table, ty, values, _) in keys {
        let key = if table == "pairs" { "id, id2" } else { "id" };
        db.create_table(table, &format!("id {ty}, n int, PRIMARY KEY ({key})")).await;
        fill(&db, table, &format!("{values}, k")).await;
    }
    let threshold = if otherwise == "sampled" { 5 } else { 1000 };
    let job = splitting(&db, &keys.map(|(table, ..)| table)).source("sample-sharding.threshold", threshold);
    let job = job.source("inverse-sampling.rate", 10);
    let plans = plan(&job).await;
    for (table, .., strategy) in keys {
        assert_split(plans.iter().find(|plan| plan["table"] == db.qualify(table)).unwrap(), strategy);
    }
    assert!(db.slots().await.is_empty() && !job.state().exists());
    assert_read_once(&job, keys.len()).await;
}

async fn options_choose_the_strategy(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY").await;
    fill(&db, "t", "10 * k").await;
    let job = splitting(&db, &["t"]);
    let narrow = job.clone().source("chunk-key.even-distribution.factor.upper-bound", 5);
    let sampling = narrow.clone().source("sample-sharding.threshold", 19);
    for (job, strategy) in [
        (job.clone(), "even"),
        (job.clone().source("chunk-key.even-distribution.factor.lower-bound", 20), "uneven"),
        (narrow.source("sample-sharding.threshold", 20), "uneven"),
        (sampling.clone(), "sampled"),
        (sampling.clone().source("split.allow-sampling", false), "uneven"),
        (job.clone().source("enable_concurrent_read", false), "single"),
        (job.clone().source("snapshot.split.size", ROWS), "single"),
    ] {
        assert_split(&plan(&job).await[0], strategy);
    }
    let every_row = plan(&sampling.source("inverse-sampling.rate", 1)).await;
    assert_eq!(every_row[0]["chunks"][1], json!({ "start": ["990"], "end": ["1990"] }));
    let table = job.command("plan").run().await.succeeded().stdout;
    assert_eq!(Vec::from_iter(table.split_whitespace().skip(5)), [&db.qualify("t"), "even", "21", "id"]);
}

async fn stale_statistics_do_not_make_one_giant_chunk(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY").await;
    db.execute("INSERT INTO t VALUES (-1)").await;
    db.execute("ANALYZE t").await;
    fill(&db, "t", "k").await;
    assert_split(&plan(&splitting(&db, &["t"])).await[0], "even");
}

async fn a_split_column_may_hold_nulls_and_a_configured_key_may_repeat(server: Server) {
    let db = server.database().await;
    db.create_table("nulls", "id int PRIMARY KEY, code int UNIQUE, n int").await;
    fill(&db, "nulls", "k, CASE WHEN k % 9 > 0 THEN k END, k").await;
    db.create_table("repeats", "code text, n int").await;
    fill(&db, "repeats", "CASE WHEN k % 9 > 0 THEN k % 50 END, k").await;
    let configs = json!([
        { "table": "public.nulls", "snapshotSplitColumn": "code" },
        { "table": "public.repeats", "primaryKeys": ["code"] },
    ]);
    let job = splitting(&db, &["nulls", "repeats"]).source("table-names-config", configs);
    for (plan, strategy) in plan(&job).await.iter().zip(["even", "uneven"]) {
        assert_split(plan, strategy);
        assert_eq!(plan["columns"], json!(["code"]));
    }
    assert_read_once(&job, 2).await;
}

async fn a_keyless_table_is_read_by_pages_where_the_server_can(server: Server) {
    let db = server.database().await;
    db.create_table("t", "v text, n int").await;
    fill(&db, "t", "repeat('x', 500), k").await;
    let job = splitting(&db, &["t"]);
    let can = !server.is_opengauss() && server.major_version().await >= 14;
    assert_split(&plan(&job).await[0], if can { "pages" } else { "single" });
    assert_read_once(&job, 1).await;
}
