//! Memory does not grow with the size of a table or of a transaction, and little with that of a value.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_table_of_two_million_rows_and_a_transaction_of_one_million).postgres_only().alone(),
        case!(a_transaction_past_the_spool_limit).opengauss_only(),
        case!(a_huge_value_is_held_only_a_few_times, "pgoutput").postgres_only(),
        case!(a_huge_value_is_held_only_a_few_times, "wal2json").with_plugin("wal2json"),
        case!(a_huge_value_is_held_only_a_few_times, "decoderbufs").with_plugin("decoderbufs"),
    ]
}

/// Counts what the rows take beyond an idle job's memory, which is mostly the debug build's code.
async fn assert_takes(job: &Job, lines: usize, most: u64) {
    let output = job.command("run").args(&["--until-caught-up"]).discard_output().run().await.succeeded();
    let mut idle = job.streaming().await;
    let taken = output.peak_memory.saturating_sub(idle.peak_memory());
    idle.stop().await;
    eprintln!("{lines} rows took {:.1} MB of memory", taken as f64 / 1e6);
    assert_eq!(output.line_count, lines);
    assert!(taken < most);
}

async fn assert_frugal(job: &Job, lines: usize) {
    assert_takes(job, lines, 48_000_000).await;
}

async fn a_table_of_two_million_rows_and_a_transaction_of_one_million(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    let fill = |numbers| format!("INSERT INTO t SELECT k, repeat('x', 60) FROM generate_series({numbers}) k");
    db.execute(&fill("1, 2000000")).await;
    let job = db.job(&["t"]).env("parallelism", 4).env("checkpoint.interval", ()).printing("ogg_json");
    assert_frugal(&job, 2_000_000).await;
    db.execute(&fill("2000001, 3000000")).await;
    assert_frugal(&job, 1_000_000).await;
}

async fn a_transaction_past_the_spool_limit(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    let job = db.job(&["t"]).source("decoding.plugin.name", "mppdb_decoding");
    job.catch_up().await;
    // 100 MB on the wire, but compressed to little in the WAL.
    db.execute("INSERT INTO t SELECT k, repeat('x', 50000) FROM generate_series(1, 2000) k").await;
    assert_frugal(&job, 2000).await;
}

async fn a_huge_value_is_held_only_a_few_times(server: Server, plugin: &'static str) {
    const SIZE: u64 = 60_000_000;
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, n int, v text").await;
    let job = db.job(&["t"]).source("decoding.plugin.name", plugin);
    let insert =
        |id| format!("INSERT INTO t VALUES (-{id}, 0, ''), ({id}, 0, repeat('x', {SIZE}) || chr(10))");
    // What was read, what is written, and each copy that the plugin's own format takes in between.
    let between = u64::from(plugin != "pgoutput");
    let steps = [(insert(1), 2), (insert(2), 2 + between), ("UPDATE t SET n = 1 WHERE id = 1".into(), 3)];
    for (statement, copies) in steps {
        db.execute(&statement).await;
        assert_takes(&job, 2, copies * SIZE + 25_000_000).await;
    }
}
