//! An interrupted snapshot goes on where it was, under a new cut.

use serde_json::json;

use crate::support::*;

const TRUNCATE: &str = r#""kind":"T""#;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_kind_of_key_resumes, "FULL"),
        case!(every_kind_of_key_resumes, "DEFAULT"),
        case!(each_kill_keeps_what_was_checkpointed),
        case!(stdout_converges_after_a_kill),
        case!(a_split_column_outside_the_key_loses_no_row),
        case!(a_truncate_between_attempts_is_delivered_and_one_before_them_is_not)
            .since_postgres(11)
            .since_opengauss(6),
        case!(a_table_without_a_usable_key_starts_over, "id int"),
        case!(a_table_without_a_usable_key_starts_over, "id int PRIMARY KEY DEFERRABLE"),
        case!(a_snapshot_only_job_starts_a_table_over),
        case!(a_format_without_truncates_cannot_start_over),
        case!(a_table_whose_columns_changed_starts_over),
    ]
}

/// The type of a key, and its value for the number `#`.
const KEYS: [(&str, &str); 13] = [
    ("bigint", "(# - 5000) * 900000000000000"),
    ("numeric(9, 4)", "(# - 5000) / 10000.0"),
    ("float4", "# / 7.0"),
    ("float8", "# / 7e30::float8"),
    ("text COLLATE %", r"substr('aB''\_é订', # % 7 + 1, 1) || #"),
    ("char(12)", "'k ' || #::text"),
    ("uuid", "md5(#::text)::uuid"),
    ("bytea", "decode(md5(#::text), 'hex')"),
    ("date", "date '2000-01-01' + # * interval '1 day'"),
    ("timestamptz", "timestamptz '1890-01-01 00:00+00' + # * interval '25 hours 0.001 seconds'"),
    ("interval", "(# - 5000) * interval '7 hours'"),
    ("inet", "'10.0.0.0'::inet + #"),
    ("int[]", "ARRAY[# % 3, #]"),
];

async fn every_kind_of_key_resumes(server: Server, identity: &str) {
    let db = server.database().await;
    let collation = format!("\"{}\"", db.linguistic_collation().await);
    db.execute("CREATE TYPE size AS ENUM ('small', 'medium', 'large')").await;
    let simple =
        KEYS.map(|(ty, value)| (format!("k {} PRIMARY KEY", ty.replace('%', &collation)), "k", value));
    let composite = (
        "a size, b bool, k int, PRIMARY KEY (a, b, k)".to_owned(),
        "a, b, k",
        "(ARRAY['small', 'medium', 'large'])[# % 3 + 1]::size, # % 2 = 0, #",
    );
    let mut kinds: Vec<_> = simple.into_iter().chain([composite]).collect();
    if db.has_dolphin().await {
        // There a `float4` is no key.
        kinds.retain(|(columns, ..)| !columns.contains("float4"));
    }
    let names: Vec<_> = (0..kinds.len()).map(|index| format!("t{index}")).collect();
    let tables: Vec<_> = names.iter().map(String::as_str).collect();
    // A row's key follows from its column `i`, scattered, so that a new `i` moves it to any span.
    let key = |value: &str, i: &str| value.replace('#', &format!("({i} * 7919 % 10007)"));
    for (table, (columns, _, value)) in tables.iter().zip(&kinds) {
        db.execute(&format!(
            "CREATE TABLE {table} ({columns}, i int, n int); ALTER TABLE {table} REPLICA IDENTITY {identity};
             INSERT INTO {table} SELECT {}, i, 0 FROM generate_series(0, 59) i",
            key(value, "i"),
        ))
        .await;
    }

    let job =
        db.job(&tables).source("require-replica-identity-full", false).source("snapshot.split.size", 25);
    let job = job.env("parallelism", 2);
    let mut replica = Replica::strict(&db, &tables).await;
    for round in 0..40 {
        let attempt = job.crawling(35).await.stop().await;
        assert!(!attempt.stdout.contains(TRUNCATE), "{attempt}");
        replica.apply(&attempt.stdout);
        if attempt.stderr.contains("streaming from") {
            break;
        }
        let changes = tables.iter().zip(&kinds).map(|(table, (_, columns, value))| {
            let moved = key(value, "(i + 100)");
            let moved =
                if *columns == "k" { format!("k = {moved}") } else { format!("({columns}) = ({moved})") };
            format!(
                "UPDATE {table} SET n = n + 1 WHERE i % 5 = {round} % 5;
                 UPDATE {table} SET {moved}, i = i + 100 WHERE i % 10 = {round} % 10;
                 DELETE FROM {table} WHERE i % 100 = {round};
                 INSERT INTO {table} SELECT {}, i, 0 FROM (SELECT 60 + {round} AS i) one;",
                key(value, "i"),
            )
        });
        db.execute(&changes.collect::<String>()).await;
    }
    replica.apply(&job.catch_up().await.stdout);

    // SQL and JSON spell these keys differently, so the rows of a new snapshot are taken away instead.
    let truth = db.job(&tables).source("startup.mode", "snapshot-only").catch_up().await.stdout;
    db.execute(&format!("TRUNCATE {}", tables.join(", "))).await;
    replica.apply(&truth.replace(r#""kind":"+I""#, r#""kind":"-D""#)).assert_matches(&db).await;
}

async fn each_kill_keeps_what_was_checkpointed(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 2000).await;
    let job = db.job(&["t"]).writing_files("rows");
    for round in 1..=4 {
        let before = job.files().len();
        let mut process = job.clone().env("read_limit.rows_per_second", 100).start();
        process.wait_until("more files", async |_| job.files().len() > before).await;
        process.kill().await;
        db.execute(&format!("UPDATE t SET v = '{round}' WHERE id % 4 = 0")).await;
    }
    job.catch_up().await;
    assert_eq!(job.files().matches(r#""kind":"+I""#).count(), 2000);
    db.assert_replays(&["t"], &job.files()).await;
}

/// The second snapshot cannot tell of the rows that stdout got past the checkpoint, and that are gone.
async fn stdout_converges_after_a_kill(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 2000).await;
    let job = db.job(&["t"]).env("checkpoint.interval", 3_600_000);
    let first = job.crawling(20).await.kill().await;
    db.execute("DELETE FROM t WHERE id = 3; UPDATE t SET id = -id WHERE id IN (4, 1900)").await;
    let output = first.stdout + &job.catch_up().await.stdout;
    assert!(!output.contains(TRUNCATE));
    Replica::converging(&db, &["t"]).await.apply(&output).assert_matches(&db).await;
}

/// A row that moves between spans and keeps its key would be read twice, and then deleted by key.
async fn a_split_column_outside_the_key_loses_no_row(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, place int NOT NULL UNIQUE").await;
    db.execute("INSERT INTO t SELECT g, g FROM generate_series(1, 2000) g").await;
    let config = json!([{"table": db.qualify("t"), "snapshotSplitColumn": "place"}]);
    let job = db.job(&["t"]).source("table-names-config", config).source("snapshot.split.size", 50);
    let first = job.crawling(10).await.stop().await;
    db.execute("UPDATE t SET place = 5000 WHERE id = 1; UPDATE t SET place = 0 WHERE id = 2000").await;
    db.assert_replays(&["t"], &(first.stdout + &job.catch_up().await.stdout)).await;
}

async fn a_truncate_between_attempts_is_delivered_and_one_before_them_is_not(server: Server) {
    let db = server.database().await;
    db.create_numbered("a", 2000).await;
    db.create_numbered("b", 5).await;
    let job = db.job(&["a", "b"]);
    let first = job.crawling(10).await.stop().await;
    db.execute("TRUNCATE a, b").await;
    db.execute("INSERT INTO a VALUES (1, 'low'), (9000, 'high'); INSERT INTO b VALUES (1, 'new')").await;
    let second = job.catch_up().await;
    assert_eq!(Vec::from_iter(second.changes().iter().filter(|line| line.starts_with('T'))), ["T a"]);
    db.assert_replays(&["a", "b"], &(first.stdout + &second.stdout)).await;
}

/// Files get the table whole, and stdout gets it again behind a truncate that no option can suppress.
async fn a_table_without_a_usable_key_starts_over(server: Server, columns: &str) {
    let db = server.database().await;
    db.create_table("t", columns).await;
    db.execute("INSERT INTO t SELECT generate_series(1, 3000)").await;
    let job = db.job(&["t"]).printing("rows").writing_files("rows").source("truncate.handling.mode", "fail");
    let first = job.crawling(60).await.kill().await;
    assert_eq!(job.files(), "");
    db.execute("UPDATE t SET id = id + 1").await;
    let second = job.catch_up().await;
    assert_eq!(second.changes()[0], "T t");
    assert_eq!(job.files().lines().count(), 3000);

    db.execute("UPDATE t SET id = id + 1").await;
    db.assert_replays(&["t"], &(first.stdout + &second.stdout + &job.catch_up().await.stdout)).await;
    db.assert_replays(&["t"], &job.files()).await;
}

async fn a_snapshot_only_job_starts_a_table_over(server: Server) {
    let db = server.database().await;
    db.create_numbered("a", 5).await;
    db.create_numbered("b", 2000).await;
    let job = db.job(&["a", "b"]).source("startup.mode", "snapshot-only").source("snapshot.split.size", 50);
    let first = job.clone().env("checkpoint.interval", 10).crawling(100).await.kill().await;
    db.execute("DELETE FROM b WHERE id = 1").await;
    let second = job.catch_up().await;
    assert_eq!((&*second.changes()[0], second.line_count), ("T b", 2000));
    db.assert_replays(&["a", "b"], &(first.stdout + &second.stdout)).await;
}

async fn a_format_without_truncates_cannot_start_over(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int").await;
    db.execute("INSERT INTO t SELECT generate_series(1, 3000)").await;
    let job = db.job(&["t"]).printing("csv");
    job.crawling(10).await.kill().await;
    job.command("resnapshot").args(&["public.t"]).run().await.exited(2).logged(&["cannot mark the truncate"]);
    for _ in 0..2 {
        assert_eq!(job.try_catch_up().await.exited(1).logged(&["public.t", "truncate"]).stdout, "");
    }
}

async fn a_table_whose_columns_changed_starts_over(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 2000).await;
    let job = db.job(&["t"]);
    let first = job.crawling(10).await.stop().await;
    db.execute("UPDATE t SET v = 'old' WHERE id = 1; ALTER TABLE t ALTER id TYPE bigint USING -id").await;
    db.assert_replays(&["t"], &(first.stdout + &job.catch_up().await.stdout)).await;
}
