//! Each option of the source and of `env` has its effect.

use std::time::{Duration, Instant};

use chrono::{NaiveDateTime, Utc};
use serde_json::json;

use crate::startup::{inserts, one_table};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_pattern_picks_tables_and_finds_new_ones),
        case!(a_configured_key_replaces_the_tables_own),
        case!(column_lists_apply_to_snapshot_and_stream),
        // Under another case's open transaction, openGauss would overlook the truncate.
        case!(each_truncate_mode_does_as_it_says).since_postgres(11).since_opengauss(6).alone(),
        case!(the_heartbeat_query_runs_and_an_idle_slot_advances),
        case!(read_limits_slow_down_both_phases),
        case!(readers_follow_parallelism_up_to_the_pool_size),
        case!(commit_times_are_in_the_servers_time_zone),
        case!(the_metadata_transform_appends_columns),
        case!(several_sinks_each_get_everything_and_one_may_join_later),
    ]
}

async fn a_pattern_picks_tables_and_finds_new_ones(server: Server) {
    let db = server.database().await;
    db.execute("CREATE SCHEMA s; CREATE SCHEMA hidden").await;
    let create = async |table: &str| {
        db.create_table(table, "id int PRIMARY KEY").await;
        db.execute(&format!("INSERT INTO {table} VALUES (1)")).await;
    };
    for table in ["s.o1", "s.o1_old", "hidden.o2"] {
        create(table).await;
    }
    let job = db.job(&[]).source("table-pattern", format!(r"{}\..*\.o\d", db.name));
    let job = job.source("schema-name", "s").source("table-discovery.interval.ms", 100);
    let mut process = job.streaming().await;
    create("s.o3").await;
    process.wait_for_lines(2).await;
    db.execute("DELETE FROM s.o1_old; DELETE FROM hidden.o2; DELETE FROM s.o3").await;
    process.wait_for_lines(3).await;
    assert_eq!(
        process.stop().await.changes(),
        [r#"+I o1 {"id":1}"#, r#"+I o3 {"id":1}"#, r#"-D o3 {"id":1}"#]
    );
}

async fn a_configured_key_replaces_the_tables_own(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, code int").await;
    let config = json!([{ "table": db.qualify("t"), "primaryKeys": ["code"] }]);
    let job = db.job(&["t"]).source("table-names-config", config).printing("ogg_json");
    job.catch_up().await;
    db.execute("INSERT INTO t VALUES (1, 7); UPDATE t SET id = 2; UPDATE t SET code = 8").await;
    let messages = job.catch_up().await.messages();
    assert_eq!(Vec::from_iter(messages.iter().map(|message| &message["op_type"])), ["I", "U", "D", "I"]);
    assert!(messages.iter().all(|message| message["primary_keys"] == json!(["code"])));
}

async fn column_lists_apply_to_snapshot_and_stream(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, secret int, v int").await;
    db.execute("INSERT INTO t VALUES (1, 2, 3)").await;
    let jobs = [
        db.job(&["t"]).source("column.exclude.list", "public.t.SECRET"),
        db.job(&["t"]).source("debezium", json!({ "column.include.list": "public.t.id,.*[.]v" })),
    ];
    for job in &jobs {
        assert_eq!(job.catch_up().await.changes(), [r#"+I t {"id":1,"v":3}"#]);
    }
    db.execute("UPDATE t SET v = 4").await;
    for job in &jobs {
        assert_eq!(job.catch_up().await.changes(), [r#"-U t {"id":1,"v":3}"#, r#"+U t {"id":1,"v":4}"#]);
    }
    let misspelt = db.job(&["t"]).source("column.exclude.list", "public.t.v,public.t.secert");
    let log = misspelt.catch_up().await.logged(&["`public.t.secert`, which matches no"]).stderr;
    assert_eq!(log.matches("hides nothing").count(), 1, "{log}");
    let keyless = db.job(&["t"]).source("column.exclude.list", "public.t.id");
    keyless.try_catch_up().await.exited(2).logged(&["Capture every key column"]);
}

async fn each_truncate_mode_does_as_it_says(server: Server) {
    let (db, including) = one_table(&server).await;
    let failing = db.job(&["t"]).source("truncate.handling.mode", "fail");
    including.catch_up().await;
    failing.catch_up().await;
    for statement in ["INSERT INTO t VALUES (2)", "TRUNCATE t", "INSERT INTO t VALUES (3)"] {
        db.execute(statement).await;
    }
    assert_eq!(including.catch_up().await.changes(), [r#"+I t {"id":2}"#, "T t", r#"+I t {"id":3}"#]);
    assert_eq!(failing.try_catch_up().await.exited(1).logged(&["was truncated"]).changes(), inserts([2]));
    let skipping = failing.source("truncate.handling.mode", "skip");
    assert_eq!(skipping.catch_up().await.logged(&["keep its rows"]).changes(), inserts([3]));
}

async fn the_heartbeat_query_runs_and_an_idle_slot_advances(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("CREATE TABLE beats (n int)").await;
    let beat =
        json!({ "heartbeat.interval.ms": 50, "heartbeat.action.query": "INSERT INTO beats VALUES (1)" });
    let job = job.source("debezium", beat);
    let mut process = job.start();
    process
        .wait_until("three beats", async |_| db.value::<u32>("SELECT count(*) FROM beats").await >= 3)
        .await;
    process.wait_until_confirmed(&db, &job.slot).await;
    assert_eq!(process.stop().await.changes(), inserts([1]));
}

/// Only the least time is checked, which no slow machine can upset.
async fn read_limits_slow_down_both_phases(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    let fill =
        "INSERT INTO t SELECT (SELECT count(*) FROM t) + k, repeat('x', 100) FROM generate_series(1, 200) k";
    for (limit, rate) in [("read_limit.rows_per_second", 100), ("read_limit.bytes_per_second", 10_000)] {
        db.execute(&format!("DELETE FROM t; {fill}")).await;
        let job = db.job(&["t"]).env(limit, rate);
        let mut process = job.start();
        process.wait_for_log("created slot").await;
        for lines in [200, 400] {
            let (started, pending) = (Instant::now(), lines - process.line_count());
            process.wait_for_lines(lines).await;
            // A tenth of a second may be saved up, and as much again be on its way.
            let least = Duration::from_millis(10) * pending.saturating_sub(100) as u32;
            assert!(started.elapsed() >= least, "{limit}: {pending} rows in {:?}", started.elapsed());
            db.execute(fill).await;
        }
    }
}

async fn readers_follow_parallelism_up_to_the_pool_size(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    db.execute("INSERT INTO t SELECT k, repeat('x', 1000) FROM generate_series(1, 30000) k").await;
    let job = db.job(&["t"]).source("startup.mode", "snapshot-only").source("snapshot.split.size", 500);
    let readers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LOCK%COPY%'";
    for (job, expected) in [
        (job.clone(), 1),
        (job.clone().env("execution.parallelism", 3), 3),
        (job.env("parallelism", 6).source("connection.pool.size", 2), 2),
    ] {
        let job = job.with_fresh_state();
        let mut process = job.command("run").stall_after(5000).discard_output().start();
        process.wait_for_lines(5000).await;
        process.wait_until("the readers", async |_| db.value::<u32>(readers).await == expected).await;
        assert_eq!(process.finish().await.succeeded().line_count, 30_000);
    }
}

async fn commit_times_are_in_the_servers_time_zone(server: Server) {
    let (db, job) = one_table(&server).await;
    let job = job.source("server-time-zone", "Asia/Shanghai").printing("ogg_json");
    let mut messages = job.catch_up().await.messages();
    db.execute("DELETE FROM t").await;
    messages.extend(job.catch_up().await.messages());
    let hours_ahead = messages.iter().map(|message| {
        let time = NaiveDateTime::parse_from_str(message["op_ts"].as_str().unwrap(), "%F %T%.6f").unwrap();
        ((time - Utc::now().naive_utc()).num_minutes() + 30) / 60
    });
    assert_eq!(Vec::from_iter(hours_ahead), [8, 8]);
}

async fn the_metadata_transform_appends_columns(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v int").await;
    db.execute("INSERT INTO t VALUES (1, 0)").await;
    let fields = "Database = db, Table = name, RowKind = kind, EventTime = at, Delay = late";
    let job = db.job(&["t"]).transform(format!("Metadata {{ metadata_fields {{ {fields} }} }}"));
    let mut messages = job.catch_up().await.messages();
    db.execute("UPDATE t SET v = 1; DELETE FROM t").await;
    messages.extend(job.catch_up().await.messages());
    assert_eq!(
        Vec::from_iter(messages.iter().map(|message| &message["row"]["kind"])),
        ["+I", "-U", "+U", "-D"]
    );
    for row in messages.iter().map(|message| &message["row"]) {
        assert_eq!([&row["id"], &row["db"], &row["name"]], [&json!(1), &json!(db.name), &json!("t")]);
        let passed_at = row["at"].as_i64().unwrap() + row["late"].as_i64().unwrap();
        assert!(passed_at.abs_diff(Utc::now().timestamp_millis()) < 3_600_000, "{row}");
    }
    let clashing = db.job(&["t"]).transform("Metadata { metadata_fields { Table = v } }");
    clashing.try_catch_up().await.exited(2).logged(&["has a column v already"]);
    assert_eq!(db.slots().await, [job.slot]);
}

async fn several_sinks_each_get_everything_and_one_may_join_later(server: Server) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 100).await;
    let mut writers = workload.write(&db, 4, 5).await;
    let job = db.job(&workload.tables()).writing_files("ogg_json").printing("rows");
    let mut printed = job.catch_up().await.stdout;
    let late = job.path("late");
    let job = job.sink(format!("LocalFile {{ path = {}, file_format_type = rows }}", json!(late)));
    writers.advance(50).await;
    printed += &job.catch_up().await.stdout;
    writers.advance(50).await;
    writers.stop().await;
    printed += &job.catch_up().await.stdout;
    for output in [printed, job.files(), read_files(&late)] {
        db.assert_replays(&workload.tables(), &output).await;
    }
}
