//! A table that joins, or is read again, holds up no other.

use crate::support::*;

/// More than a job with [`slowly`] reads before any wait of these tests runs out.
const ENDLESS: u32 = 100_000;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_table_that_joins_holds_up_no_other),
        case!(a_read_waits_for_its_tables_writers_and_says_so).alone(),
        case!(a_read_needs_no_slot_and_waits_for_no_other_table).alone_with("max_replication_slots = 1"),
        case!(a_read_goes_on_from_its_last_slice_after_a_crash),
        case!(a_truncate_ends_a_read).since_postgres(11).since_opengauss(6),
        case!(a_new_column_starts_a_read_over),
        case!(a_table_whose_partitions_keep_being_truncated_starves_no_other)
            .postgres_only()
            .since_postgres(13),
    ];
    for plugin in ["pgoutput", "mppdb_decoding", "wal2json"] {
        let each = [
            case!(other_tables_and_the_slot_go_on, plugin),
            case!(every_kind_of_table_replays_strictly_under_writes, plugin),
        ];
        cases.extend(each.map(|case| case.with_plugin(plugin)));
    }
    cases
}

fn watchful(db: &Database, tables: &[&str]) -> Job {
    db.job(tables).source("table-discovery.interval.ms", 50).env("checkpoint.interval", 100)
}

fn slowly(job: &Job) -> Job {
    job.clone().env("read_limit.rows_per_second", 200)
}

async fn resnapshot(job: &Job, table: &str) {
    job.command("resnapshot").args(&[format!("public.{table}")]).run().await.succeeded();
}

async fn write_to_small(db: &Database, process: &mut Running, text: &str) {
    db.execute(&format!("UPDATE small SET v = '{text}'")).await;
    process.wait_for_output(text).await;
}

async fn big_and_small(server: &Server, rows: u32) -> Database {
    let db = server.database().await;
    db.create_numbered("big", rows).await;
    db.create_numbered("small", 1).await;
    db
}

async fn other_tables_and_the_slot_go_on(server: Server, plugin: &str) {
    let db = big_and_small(&server, ENDLESS).await;
    db.create_table("keyless", "id int").await;
    db.execute("INSERT INTO keyless SELECT id FROM big").await;
    let job = watchful(&db, &["big", "keyless", "small"]).source("decoding.plugin.name", plugin);
    let job = job.source("startup.mode", "latest");
    let mut process = slowly(&job).streaming().await;
    for table in ["big", "keyless"] {
        resnapshot(&job, table).await;
        process.wait_for_output(&format!(r#"{table}","row""#)).await;
        write_to_small(&db, &mut process, &format!("beside {table}")).await;
        process.wait_until_confirmed(&db, &job.slot).await;
    }
    assert!(!process.stop().await.stderr.contains("has been read"));
}

async fn a_table_that_joins_holds_up_no_other(server: Server) {
    let db = big_and_small(&server, ENDLESS).await;
    let job = watchful(&db, &["small"]);
    job.catch_up().await;
    let mut process = slowly(&job.tables(&["big", "small"])).streaming().await;
    process.wait_for_output(r#"big","row""#).await;
    write_to_small(&db, &mut process, "beside").await;
    assert!(!process.stop().await.stderr.contains("has been read"));
}

async fn every_kind_of_table_replays_strictly_under_writes(server: Server, plugin: &str) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 600).await;
    let job = watchful(&db, &workload.tables()).source("decoding.plugin.name", plugin).printing("ogg_json");
    let job = job.source("snapshot.fetch.size", 5);
    let mut process = job.streaming().await;
    let writers = workload.write(&db, 3, 11).await;
    for times in 1..=2 {
        for table in workload.tables() {
            resnapshot(&job, table).await;
        }
        for table in workload.tables() {
            process.wait_until_read(table, times).await;
        }
    }
    writers.stop().await;
    let mut output = process.stop().await.stdout;
    output += &job.catch_up().await.stdout;
    db.assert_replays(&workload.tables(), &output).await;
    let position = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["pos"].to_string();
    assert!(output.lines().map(position).is_sorted_by(|earlier, later| earlier < later));
}

async fn a_read_waits_for_its_tables_writers_and_says_so(server: Server) {
    let db = big_and_small(&server, 10).await;
    let job = watchful(&db, &["big", "small"]);
    let mut process = job.streaming().await;
    let writer = db.session();
    writer.execute("START TRANSACTION; UPDATE big SET v = 'slow' WHERE id = 1").await;
    resnapshot(&job, "big").await;
    process.wait_for_log("big is waiting for open write transactions").await;
    write_to_small(&db, &mut process, "meanwhile").await;
    writer.execute("COMMIT").await;
    process.wait_until_read("big", 1).await;
    process.wait_for_output("slow").await;
    db.assert_replays(&["big", "small"], &process.stop().await.stdout).await;
}

async fn a_read_needs_no_slot_and_waits_for_no_other_table(server: Server) {
    let db = big_and_small(&server, 10).await;
    let job = watchful(&db, &["big", "small"]);
    let mut process = job.streaming().await;
    let writer = db.session();
    writer.execute("START TRANSACTION; UPDATE small SET v = 'slow'").await;
    resnapshot(&job, "big").await;
    process.wait_until_read("big", 1).await;
    writer.execute("COMMIT").await;
    process.wait_for_output("slow").await;
    db.assert_replays(&["big", "small"], &process.stop().await.stdout).await;
}

async fn a_read_goes_on_from_its_last_slice_after_a_crash(server: Server) {
    let db = big_and_small(&server, 1000).await;
    let job = watchful(&db, &["big"]).writing_files("ogg_json");
    job.catch_up().await;
    resnapshot(&job, "big").await;
    let process = slowly(&job).start();
    eventually("some rows of the second read", async || job.files().lines().count() > 1020).await;
    process.kill().await;
    db.execute("UPDATE big SET id = -id WHERE id IN (1, 999); DELETE FROM big WHERE id IN (2, 1000)").await;
    job.catch_up().await;
    assert_eq!(job.files().matches(r#""op_type":"T""#).count(), 1);
    db.assert_replays(&["big"], &job.files()).await;
}

async fn a_truncate_ends_a_read(server: Server) {
    let db = big_and_small(&server, ENDLESS).await;
    let job = slowly(&watchful(&db, &["big"]).source("startup.mode", "latest"));
    let mut process = job.streaming().await;
    resnapshot(&job, "big").await;
    process.wait_for_lines(10).await;
    db.execute("TRUNCATE big; INSERT INTO big VALUES (50000, 'after')").await;
    process.wait_until_read("big", 1).await;
    process.wait_for_output("after").await;
    db.assert_replays(&["big"], &process.stop().await.stdout).await;
}

async fn a_new_column_starts_a_read_over(server: Server) {
    let db = big_and_small(&server, 600).await;
    let job = watchful(&db, &["big"]).source("startup.mode", "latest");
    let mut process = slowly(&job).streaming().await;
    resnapshot(&job, "big").await;
    process.wait_for_lines(10).await;
    db.execute("ALTER TABLE big ADD COLUMN n int DEFAULT 7; UPDATE big SET v = 'wider' WHERE id = 1").await;
    process.wait_until_read("big", 1).await;
    let output = process.stop().await.stdout;
    let (_, last_read) = output.rsplit_once(r#"{"kind":"T""#).unwrap();
    db.assert_replays(&["big"], last_read.split_once('\n').unwrap().1).await;
}

async fn a_table_whose_partitions_keep_being_truncated_starves_no_other(server: Server) {
    let db = big_and_small(&server, 300).await;
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE TABLE kept PARTITION OF t FOR VALUES FROM (1) TO (MAXVALUE); ALTER TABLE kept REPLICA IDENTITY FULL;
         CREATE TABLE scratch PARTITION OF t DEFAULT; ALTER TABLE scratch REPLICA IDENTITY FULL;
         INSERT INTO t SELECT generate_series(1, 1000)",
    )
    .await;
    let job = watchful(&db, &["big", "small", "t"]);
    let mut output = job.catch_up().await.stdout;
    let mut process = slowly(&job).streaming().await;
    resnapshot(&job, "big").await;
    let mut turn = 0;
    while turn < 5 || !process.stderr().contains("big has been read") {
        db.execute("TRUNCATE scratch; INSERT INTO t VALUES (0)").await;
        turn += 1;
        write_to_small(&db, &mut process, &format!("turn {turn}.")).await;
    }
    output += &process.stop().await.stdout;
    output += &job.catch_up().await.stdout;
    db.assert_replays(&["big", "small", "t"], &output).await;
}
