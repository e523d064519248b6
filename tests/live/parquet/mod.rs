//! Parquet files, as DuckDB and pyarrow read them.

use crate::every_type::EveryType;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(columns_have_their_types),
        case!(every_type_is_the_same_in_snapshot_and_stream),
        case!(the_newest_rows_are_the_table),
        case!(columns_that_older_rows_lack_have_the_table_read_again),
        case!(a_value_that_does_not_fit_stops_the_job_until_it_is_text),
        case!(an_array_that_becomes_text_needs_a_new_read),
        case!(a_widened_key_matches_its_older_rows),
        case!(a_truncate_cannot_erase_another_table_in_its_folder),
        case!(a_toast_value_is_not_read_back_as_another_type),
        case!(the_slot_moves_on_while_a_file_stays_open),
        case!(a_crash_at_any_step_of_a_commit_repeats_nothing),
        case!(nothing_is_lost_or_repeated).alone(),
    ];
    cases.into_iter().map(|case| case.needs(Peer::Python)).collect()
}

fn writing(job: Job, options: &str) -> Job {
    job.rolling_files("${table_name}", &format!("file_format_type = parquet, {options}"))
}

async fn read(job: &Job, command: &str, tables: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/parquet/read.py");
    let folders: Vec<_> = tables.iter().map(|table| job.path("files").join(table)).collect();
    let python = Invocation::of(Peer::Python.path().unwrap());
    python.args(&[script, command]).args(&folders).run().await.succeeded().stdout
}

/// Expects both the manual's query and a strict replay to give the tables.
async fn assert_rebuilds(db: &Database, job: &Job, tables: &[&str]) {
    db.assert_replays(tables, &read(job, "rebuild", tables).await).await;
}

fn file_count(job: &Job, table: &str) -> usize {
    std::fs::read_dir(job.path("files").join(table)).map_or(0, Iterator::count)
}

/// A type, a value, the type in pyarrow, and the value in DuckDB.
const TYPES: [[&str; 4]; 15] = [
    ["bool", "true", "bool", "true"],
    ["int2", "-32768", "int16", "-32768"],
    ["int8", "9007199254740993", "int64", "9007199254740993"],
    ["float4", "0.1", "float", "0.1"],
    ["float8", "'NaN'", "double", "nan"],
    [
        "numeric(30,4)",
        "-12345678901234567890123456.5",
        "decimal128(30, 4)",
        "-12345678901234567890123456.5000",
    ],
    ["numeric", "0.1234567890123456789012", "string", "0.1234567890123456789012"],
    ["text", "'订单'", "string", "订单"],
    ["bytea", r"'\x00ff'", "binary", r"\x00\xFF"],
    ["date", "'1969-12-31'", "date32[day]", "1969-12-31"],
    ["date", "'infinity'", "date32[day]", "infinity"],
    ["time", "'08:05:00.25'", "time64[us]", "08:05:00.25"],
    ["timestamp", "'-infinity'", "timestamp[us]", "-infinity"],
    ["timestamptz", "'2024-03-09 16:05:00.25+08'", "timestamp[us, tz=UTC]", "2024-03-09 08:05:00.25+00"],
    ["numeric(6,2)[]", "'{1.5,NULL}'", "list<element: decimal128(6, 2)>", "[1.50, NULL]"],
];

async fn columns_have_their_types(server: Server) {
    let db = server.database().await;
    let columns: Vec<_> = TYPES.iter().zip(0..).map(|([ty, ..], index)| format!("c{index} {ty}")).collect();
    db.create_table("t", &columns.join(", ")).await;
    db.execute(&format!("INSERT INTO t VALUES ({})", TYPES.map(|[_, value, ..]| value).join(", "))).await;
    let job = writing(db.job(&["t"]), "compress_codec = zstd");
    job.catch_up().await;
    let expected = TYPES.iter().zip(0..).map(|([.., ty, value], index)| format!("c{index} | {ty} | {value}"));
    let expected: Vec<_> = expected.chain(["_op | string | I".to_owned()]).collect();
    assert_eq!(Vec::from_iter(read(&job, "describe", &["t"]).await.lines().take(expected.len())), expected);
}

async fn every_type_is_the_same_in_snapshot_and_stream(server: Server) {
    let db = server.database().await;
    let workload = EveryType::create(&db, &["PG"]).await;
    let misfits = workload.samples.iter().filter(|it| it.sql == "'24:00'" || it.json.starts_with("[["));
    let misfits: Vec<_> = misfits.map(|sample| &sample.column).collect();
    let job = writing(EveryType::job(&db), &format!("compress_codec = lz4, text_columns = {misfits:?}"));
    let mut described = Vec::new();
    for id in [10, 20] {
        workload.insert(&db, id).await;
        job.catch_up().await;
        let columns = read(&job, "describe", &["kinds"]).await;
        described.push(columns[columns.find("\nline").unwrap()..columns.find("\n_op").unwrap()].to_owned());
    }
    assert_eq!(file_count(&job, "kinds"), 2);
    assert_eq!(described[0], described[1]);
}

async fn the_newest_rows_are_the_table(server: Server) {
    let db = server.database().await;
    db.create_table("keyless", "_op text, _pos int").await;
    db.execute(
        "CREATE TABLE toast (id int PRIMARY KEY, n int, body text, spare text);
         ALTER TABLE toast ALTER body SET STORAGE EXTERNAL, ALTER spare SET STORAGE EXTERNAL",
    )
    .await;
    db.execute(
        "INSERT INTO toast SELECT g, 0, repeat(g::text, 9000), repeat('s', 9000) FROM generate_series(1, 4) g;
         INSERT INTO keyless VALUES ('T', 1), ('T', 1), ('D', NULL)",
    )
    .await;
    let tables = ["toast", "keyless"];
    let job =
        writing(db.job(&tables).source("require-replica-identity-full", false), "compress_codec = gzip");
    job.catch_up().await.logged(&["is written as _op_"]);
    for statement in [
        "UPDATE toast SET n = 1",
        "DELETE FROM toast WHERE id = 2",
        "UPDATE toast SET id = 5 WHERE id = 3",
        "UPDATE toast SET id = 3 WHERE id = 4",
        "ALTER TABLE toast DROP spare",
        "UPDATE toast SET n = 2 WHERE id = 5",
        "UPDATE keyless SET _pos = 2 WHERE _op = 'T'",
    ] {
        db.execute(statement).await;
    }
    job.catch_up().await;
    assert_rebuilds(&db, &job, &tables).await;

    db.execute("TRUNCATE keyless").await;
    db.execute("INSERT INTO keyless VALUES ('I', 3); DELETE FROM toast WHERE id = 1").await;
    job.command("resnapshot").args(&[db.qualify("toast")]).run().await.succeeded();
    job.catch_up().await;
    assert_rebuilds(&db, &job, &tables).await;
}

async fn columns_that_older_rows_lack_have_the_table_read_again(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    let job = writing(db.job(&["t"]), "");
    let following = job.clone().source("schema-changes.enabled", true);
    job.catch_up().await;
    db.execute("ALTER TABLE t RENAME v TO w").await;
    job.catch_up().await.logged(&["has a column w that older rows call v", "stale"]);
    following.catch_up().await;
    db.execute("ALTER TABLE t ADD n int DEFAULT 7").await;
    following.catch_up().await.logged(&["read again"]);
    db.execute("ALTER TABLE t DROP n").await;
    following.catch_up().await;
    db.execute("ALTER TABLE t ADD n int").await;
    following.catch_up().await.logged(&["read again"]);
    db.execute("ALTER TABLE t ADD m int").await;
    db.execute("INSERT INTO t VALUES (4, 'new', 8, 9)").await;
    assert!(!following.catch_up().await.stderr.contains("read again"));
    assert_rebuilds(&db, &job, &["t"]).await;
}

async fn a_value_that_does_not_fit_stops_the_job_until_it_is_text(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id numeric(4,1) PRIMARY KEY, v numeric(4,1)").await;
    db.execute("INSERT INTO t VALUES (1, 1.5)").await;
    let job = db.job(&["t"]);
    writing(job.clone(), "").catch_up().await;
    db.execute("INSERT INTO t VALUES (2, 'NaN')").await;
    writing(job.clone(), "")
        .try_catch_up()
        .await
        .exited(1)
        .logged(&["(id=2.0)", "\"t.v\" to `text_columns`"]);
    writing(job.clone(), "text_columns = [\"t.v\"]").catch_up().await;

    let rekeyed = writing(job, "text_columns = [v, id]");
    rekeyed.try_catch_up().await.failed().logged(&["gauss-cdc resnapshot"]);
    rekeyed.command("resnapshot").args(&[db.qualify("t")]).run().await.succeeded();
    rekeyed.catch_up().await;
    assert_rebuilds(&db, &rekeyed, &["t"]).await;
}

async fn an_array_that_becomes_text_needs_a_new_read(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, a text[]").await;
    db.execute("INSERT INTO t VALUES (1, '{a}')").await;
    let job = db.job(&["t"]);
    writing(job.clone(), "").catch_up().await;
    writing(job, "text_columns = [a]").try_catch_up().await.failed().logged(&["gauss-cdc resnapshot"]);
}

async fn a_widened_key_matches_its_older_rows(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id numeric(2,2) PRIMARY KEY, v text").await;
    db.execute("INSERT INTO t VALUES (0.5, 'old')").await;
    let job = writing(db.job(&["t"]).source("schema-changes.enabled", true), "");
    job.catch_up().await;
    db.execute("ALTER TABLE t ALTER id TYPE numeric").await;
    db.execute("UPDATE t SET v = 'new'").await;
    job.catch_up().await;
    assert!(read(&job, "describe", &["t"]).await.lines().next().unwrap().ends_with(" | 0.50"));
}

async fn a_truncate_cannot_erase_another_table_in_its_folder(server: Server) {
    let db = server.database().await;
    db.create_numbered("a", 1).await;
    db.create_numbered("b", 1).await;
    let job = db.job(&["a", "b"]).rolling_files("${schema_name}", "file_format_type = parquet");
    job.catch_up().await.logged(&["both arrive as", "a folder of its own"]);
    job.command("resnapshot").args(&[db.qualify("a")]).run().await.failed().logged(&["a folder of its own"]);
    if server.streams_truncates().await {
        db.execute("TRUNCATE b").await;
        job.try_catch_up().await.failed();
    }
}

async fn a_toast_value_is_not_read_back_as_another_type(server: Server) {
    let db = server.database().await;
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int, b bytea); ALTER TABLE t ALTER b SET STORAGE EXTERNAL",
    )
    .await;
    db.execute("INSERT INTO t VALUES (1, 0, repeat('x', 9000)::bytea)").await;
    let job = writing(db.job(&["t"]).source("require-replica-identity-full", false), "");
    job.catch_up().await;
    db.execute("UPDATE t SET n = 1").await;
    db.execute("ALTER TABLE t ALTER b TYPE text USING encode(b, 'escape')").await;
    job.catch_up().await.logged(&["stale"]);
}

async fn the_slot_moves_on_while_a_file_stays_open(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let job = writing(db.job(&["t"]), "roll_interval_ms = 3600000");
    let mut process = job.streaming().await;
    process.wait_until("the snapshot's file", async |_| file_count(&job, "t") == 1).await;
    for id in 2..6 {
        db.execute(&format!("INSERT INTO t VALUES ({id}, 'later')")).await;
        process.wait_until_confirmed(&db, &job.slot).await;
    }
    assert_eq!(file_count(&job, "t"), 1);
    process.stop().await;
    assert_eq!(file_count(&job, "t"), 2);
    assert_rebuilds(&db, &job, &["t"]).await;
}

async fn a_crash_at_any_step_of_a_commit_repeats_nothing(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 5).await;
    let job = writing(db.job(&["t"]), "batch_size = 4");
    job.catch_up().await;
    let points =
        ["after-write:1", "before-manifest:2", "after-manifest:2", "after-rename:1", "before-manifest:1"];
    for (point, id) in points.into_iter().chain(["after-rename:1"]).zip(6..) {
        db.execute(&format!("UPDATE t SET id = id + 100; INSERT INTO t VALUES ({id}, 'later')")).await;
        let armed = job.command("run").env("GAUSS_CDC_FAIL_POINT", format!("file-{point}"));
        assert!(armed.run().await.crashed(), "{point}");
    }
    job.catch_up().await;
    assert_rebuilds(&db, &job, &["t"]).await;
}

async fn nothing_is_lost_or_repeated(server: Server) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, Storm::ROWS).await;
    let job = writing(db.job(&workload.tables()), "roll_interval_ms = 200, batch_size = 300");
    Storm::new(12, setting("SEED").unwrap_or(1)).run(&db, &workload, &job).await;
    assert_rebuilds(&db, &job, &workload.tables()).await;
}
