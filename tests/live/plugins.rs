//! Every plugin gives the rows that a snapshot gives, or warns of what it cannot carry.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;

use crate::every_type::{EveryType, Sample, TOAST_LENGTH};
use crate::support::*;

/// `decoding.plugin.name`, or `parallel` for `mppdb_decoding` with several workers.
type Plugin = &'static str;

const WAL2JSON_ALIASES: [Plugin; 3] = ["wal2json_rds", "wal2json_streaming", "wal2json_rds_streaming"];
const OF_OPENGAUSS: [Plugin; 3] = ["pgoutput", "mppdb_decoding", "parallel"];

/// A plugin, and the database that it reads.
#[derive(Clone, Copy)]
struct Setup {
    plugin: Plugin,
    /// openGauss's compatibility mode, or on PostgreSQL `postgis` or `plain`.
    flavour: &'static str,
    encoding: &'static str,
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}::{}", self.plugin, self.flavour, self.encoding)
    }
}

pub fn cases() -> Vec<Case> {
    let every_type = |plugin, flavour, encoding| {
        where_it_exists(
            plugin,
            case!(every_type_arrives_as_in_a_snapshot, Setup { plugin, flavour, encoding }),
        )
    };
    let mut cases = vec![every_type("pgoutput", "plain", "UTF8").postgres_only()];
    for plugin in ["pgoutput", "decoderbufs", "wal2json"].into_iter().chain(WAL2JSON_ALIASES) {
        cases.push(every_type(plugin, "postgis", "UTF8").needs(Peer::Extension("postgis")));
    }
    for plugin in ["pgoutput", "decoderbufs", "wal2json"] {
        cases.push(every_type(plugin, "plain", "SQL_ASCII").postgres_only());
    }
    for plugin in OF_OPENGAUSS {
        for mode in ["A", "B", "PG"] {
            cases.extend(
                ["UTF8", "GBK", "SQL_ASCII"]
                    .map(|encoding| every_type(plugin, mode, encoding).opengauss_only()),
            );
        }
    }
    for plugin in OF_OPENGAUSS.into_iter().chain(["decoderbufs", "wal2json"]) {
        cases.push(where_it_exists(plugin, case!(a_transaction_larger_than_our_memory_passes, plugin)));
        cases.push(where_it_exists(plugin, case!(text_that_is_not_utf8_is_refused_by_column, plugin)));
    }
    cases.push(case!(parallel_decoding_refuses_display_settings_that_would_change_values).opengauss_only());
    cases
}

fn where_it_exists(plugin: Plugin, case: Case) -> Case {
    case.with_plugin(match plugin {
        "parallel" => "mppdb_decoding",
        _ if WAL2JSON_ALIASES.contains(&plugin) => "wal2json",
        _ => plugin,
    })
}

fn through(plugin: Plugin, job: Job) -> Job {
    match plugin {
        "parallel" => through("mppdb_decoding", job).source("parallel-decode-num", 2),
        _ => job.source("decoding.plugin.name", plugin),
    }
}

/// Makes every later session of the database print values in another way than the usual one.
async fn scramble_display(db: &Database) {
    let settings = [
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'NPT-5:45'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -3",
        "bytea_output = escape",
        "quote_all_identifiers = on",
        "standard_conforming_strings = off",
        db.server.pick(
            "search_path = pg_catalog",
            "behavior_compat_options = 'hide_tailing_zero,display_leading_zero'",
        ),
    ];
    for setting in settings {
        db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name)).await;
    }
}

async fn catch_up_in_newfoundland(job: &Job) -> Finished {
    job.command("run").args(&["--until-caught-up"]).env("TZ", "America/St_Johns").run().await.succeeded()
}

/// The output's changes, with `VALUES` or `NULLS` in place of the samples in a row of `kinds`.
fn outline(output: &Finished, samples: &[Sample], expected: impl Fn(&Sample) -> &str) -> Vec<String> {
    let shorten = |change: String| {
        let Some((kind, row)) = change.split_once(" kinds ") else {
            return change.replace(&"x".repeat(TOAST_LENGTH), "LONG");
        };
        let row: BTreeMap<&str, &RawValue> = serde_json::from_str(row).unwrap();
        let is_null = row["id"].get().ends_with('1');
        let faults = samples.iter().filter_map(|sample| {
            let found = row.get(&*sample.column).map_or("absent", |value| value.get());
            let wanted = if is_null { "null" } else { expected(sample) };
            (found != wanted).then(|| format!("{} ({}) is {found}, not {wanted}\n", sample.column, sample.ty))
        });
        let faults: String = faults.collect();
        assert!(faults.is_empty(), "in {kind} of row {} of values.txt:\n{faults}", row["id"]);
        format!("{kind} kinds {} {} {}", row["id"], row["n"], if is_null { "NULLS" } else { "VALUES" })
    };
    output.changes().into_iter().map(shorten).collect()
}

fn inserts(id: u32) -> Vec<String> {
    vec![
        format!("+I kinds {id} 0 VALUES"),
        format!("+I kinds {} 0 NULLS", id + 1),
        format!(r#"+I keyless {{"a":{id},"b":"a"}}"#),
        format!(r#"+I Odd-名 {{"2nd \"键\"":"k","id":{id}}}"#),
        format!(r#"+I toast {{"id":{id},"n":0,"body":"LONG"}}"#),
    ]
}

async fn every_type_arrives_as_in_a_snapshot(server: Server, setup: Setup) {
    let db = server.database_with(setup.flavour, setup.encoding).await;
    let workload = EveryType::create(&db, &[setup.flavour, "namesake"]).await;
    if setup.plugin != "parallel" {
        scramble_display(&db).await;
    }
    workload.insert(&db, 10).await;
    let job = through(setup.plugin, EveryType::job(&db));

    let mut snapshot =
        outline(&catch_up_in_newfoundland(&job).await, &workload.samples, |sample| sample.json);
    let mut expected = inserts(10);
    snapshot.sort();
    expected.sort();
    assert_eq!(snapshot, expected);

    workload.insert(&db, 20).await;
    EveryType::change(&db).await;
    let output = catch_up_in_newfoundland(&job).await;
    // Only what a job warns of may be missing, and only these plugins have a reason to warn. A truncate that the
    // stream loses is found in the catalog.
    let warns = |text| output.stderr.contains(text);
    let (loses_nan, loses_zones, loses_truncate) =
        (warns("NaN"), warns("time with time zone"), warns("TRUNCATE"));
    let is_old = !server.streams_truncates().await;
    assert_eq!(warns("after a DDL statement"), setup.plugin == "parallel", "{output}");
    assert_eq!(warns("no replica identity"), setup.plugin.starts_with("wal2json"), "{output}");
    assert!(!loses_nan || setup.plugin.starts_with("wal2json"), "{output}");
    assert_eq!(loses_zones, setup.plugin == "decoderbufs", "{output}");
    assert_eq!(loses_truncate, is_old || matches!(setup.plugin, "decoderbufs" | "parallel"), "{output}");
    let stream = outline(&output, &workload.samples, |sample| match (sample.ty, sample.json) {
        ("float4" | "float8" | "numeric", json) if loses_nan && json.starts_with('"') => "null",
        ("timetz", r#""01:05:00.5+08""#) if loses_zones => r#""17:05:00.5+00""#,
        (_, json) => json,
    });

    let changes = [
        "-U kinds 10 0 VALUES",
        "+U kinds 10 1 VALUES",
        "-D kinds 20 0 VALUES",
        r#"-U keyless {"a":10,"b":"a"}"#,
        r#"+U keyless {"a":10,"b":"b"}"#,
        r#"-D keyless {"a":20,"b":"a"}"#,
        r#"-D Odd-名 {"2nd \"键\"":"k","id":10}"#,
        r#"+I Odd-名 {"2nd \"键\"":"k","id":11}"#,
        r#"-U toast {"id":10}"#,
        server.pick(r#"+U toast {"id":10,"n":1}"#, r#"+U toast {"id":10,"n":1,"body":"LONG"}"#),
        r#"-D toast {"id":20}"#,
    ];
    let mut expected = inserts(20);
    expected.extend(changes.into_iter().chain(["T Odd-名"]).map(str::to_owned));
    // Another test's open transaction can have the truncated table read again.
    if warns("under an older open transaction") {
        expected.retain(|change| !change.contains("Odd-名 {"));
    }
    assert_eq!(stream, expected);
}

async fn parallel_decoding_refuses_display_settings_that_would_change_values(server: Server) {
    let db = server.database().await;
    db.create_table("exposed", "d date, r tstzrange, i interval, b bytea, n numeric").await;
    db.create_table("safe", "at timestamptz").await;
    scramble_display(&db).await;
    let refusal = through("parallel", db.job(&["exposed"])).try_catch_up().await.exited(2);
    refusal.logged(&[
        "SET DateStyle",
        "SET TimeZone",
        "SET IntervalStyle",
        "SET bytea_output",
        "SET behavior",
    ]);

    db.execute(&format!("ALTER DATABASE {} SET DateStyle = 'ISO'", db.name)).await;
    let job = through("parallel", db.job(&["safe"]));
    job.catch_up().await;
    db.execute("INSERT INTO safe VALUES ('2024-03-09 08:05+00')").await;
    assert_eq!(job.catch_up().await.changes(), [r#"+I safe {"at":"2024-03-09T08:05:00.000000Z"}"#]);
}

async fn text_that_is_not_utf8_is_refused_by_column(server: Server, plugin: Plugin) {
    let db = server.database_with("PG", "SQL_ASCII").await;
    for table in ["captured", "other"] {
        db.create_table(table, "id int PRIMARY KEY, remark text").await;
    }
    let spoil = |table| format!(r"INSERT INTO {table} VALUES (1, convert_from('\xff', 'SQL_ASCII'))");
    let job = through(plugin, db.job(&["captured"]));
    job.catch_up().await;
    db.execute(&spoil("other")).await;
    assert_eq!(job.catch_up().await.line_count, 0);
    db.execute(&spoil("captured")).await;
    let streaming = job.try_catch_up().await;
    let reading = db.job(&["captured"]).try_catch_up().await;
    for output in [streaming, reading] {
        assert_eq!(output.exited(1).logged(&["public.captured", "remark"]).line_count, 0);
    }
}

/// `GAUSS_CDC_TEST_TRANSACTION_MB` sets the size. A server cannot build a message of more than 1024.
async fn a_transaction_larger_than_our_memory_passes(server: Server, plugin: Plugin) {
    const SMALL_ROWS: usize = 20_000;
    const MEMORY_MB: usize = 160;
    let large_rows = setting("TRANSACTION_MB").unwrap_or(MEMORY_MB + 40);
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    let job = through(plugin, db.job(&["t"]));
    job.catch_up().await;
    let rows = SMALL_ROWS + large_rows;
    let length = format!("CASE WHEN n > {SMALL_ROWS} THEN 1048576 ELSE 1 END");
    db.execute(&format!("INSERT INTO t SELECT n, repeat('x', {length}) FROM generate_series(1, {rows}) n"))
        .await;

    let output = job.catch_up().await;
    assert_eq!(output.line_count, rows);
    let megabyte = "x".repeat(1 << 20);
    for (line, id) in output.stdout.lines().zip(1..) {
        let value = if id > SMALL_ROWS { &megabyte } else { "x" };
        assert!(line.ends_with(&format!(r#"{{"id":{id},"v":"{value}"}}}}"#)), "row {id} differs");
    }
    assert!(output.peak_memory < (MEMORY_MB as u64) << 20, "the job held {} bytes", output.peak_memory);
}
