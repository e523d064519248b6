//! `gauss-cdc convert`.

use std::fs;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(serverless reads_a_file_or_standard_input),
        case!(serverless a_bad_message_ends_the_output_or_is_logged_and_counted),
        case!(serverless bad_usage_is_explained),
        case!(serverless what_may_be_misread_or_lost_is_warned_of_once),
        case!(serverless columns_that_keep_coming_take_little_memory),
        case!(serverless a_closed_pipe_is_no_error),
        case!(files_that_cannot_be_told_apart_are_warned_of),
        case!(ogg_json_converts_to_the_rows_that_the_job_prints),
        case!(canal_and_maxwell_convert_to_the_rows_that_the_job_prints),
    ]
}

const UPDATE: &str =
    r#"{"table":"S.T","op_type":"U","before":{"ID":"1","W":5.18},"after":{"ID":"1","W":"?"}}"#;
const TO_ROWS: [&str; 5] = ["convert", "--from", "ogg_json", "--to", "rows"];

/// Converts Ogg JSON in a file to `rows`.
async fn convert(input: &str, options: &[&str]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    let options: Vec<_> = options.iter().flat_map(|option| ["-o", option]).collect();
    gauss_cdc(&TO_ROWS).args(&options).args(&["input"]).in_folder(folder.path()).run().await
}

/// Runs a shell script in which `"$@"` converts Ogg JSON to `rows`, and `$MESSAGE` is an update.
async fn in_shell(script: &str) -> Finished {
    let shell = Invocation::of("sh").args(&["-c", script, "sh", env!("CARGO_BIN_EXE_gauss-cdc")]);
    shell.args(&TO_ROWS).env("MESSAGE", UPDATE).run().await
}

async fn reads_a_file_or_standard_input() {
    let expected = [r#"-U T {"ID":"1","W":5.18}"#, r#"+U T {"ID":"1","W":"?"}"#];
    for output in [
        convert(UPDATE, &[]).await,
        in_shell(r#"echo "$MESSAGE" | "$@""#).await,
        in_shell(r#"echo "$MESSAGE" | "$@" -"#).await,
    ] {
        assert_eq!(output.stderr, "");
        assert_eq!(output.succeeded().changes(), expected);
    }
    assert_eq!(convert("", &[]).await.succeeded().stdout, "");
}

async fn a_bad_message_ends_the_output_or_is_logged_and_counted() {
    let input = format!("{UPDATE}\n{{\"op_type\":\"X\"}}\n{UPDATE}\n");
    assert_eq!(convert(&input, &[]).await.exited(1).logged(&["line 2", "\"X\""]).line_count, 2);

    let output = convert(&input, &["ogg_json.ignore-parse-errors=true", "schema.fields.w=double"]).await;
    let logs = ["line 2: skipped", "line 3: read a field as null", "skipped: 1; fields read as null: 2"];
    assert_eq!(output.succeeded().logged(&logs).changes()[2..], [r#"-U T {"w":5.18}"#, r#"+U T {"w":null}"#]);
}

async fn bad_usage_is_explained() {
    for (arguments, text) in [
        ("--from ogg --to rows", "ogg_json"),
        ("--from csv --to rows", "csv cannot be read"),
        ("--from json --to rows -o schema.fields=id", "schema.fields.NAME=VALUE"),
        ("--from json --to rows missing.json", "cannot read missing.json"),
        ("--from json --to rows .", "directory"),
    ] {
        gauss_cdc(&["convert"])
            .args(&arguments.split(' ').collect::<Vec<_>>())
            .run()
            .await
            .exited(2)
            .logged(&[text]);
    }
    let lossy =
        gauss_cdc(&["convert", "--from", "ogg_json", "--to", "csv", "-o", "ogg_json.table.includes=T"]);
    lossy.run().await.succeeded().logged(&["cannot mark a delete", "did you mean `ogg_json.table.include`"]);
}

async fn a_closed_pipe_is_no_error() {
    let output = in_shell(r#"yes "$MESSAGE" | { "$@"; echo "exit $?" >&2; } | head -n 1"#).await;
    assert_eq!(output.logged(&["exit 0"]).line_count, 1);
}

async fn ogg_json_converts_to_the_rows_that_the_job_prints(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, n numeric, b bytea, at timestamptz, list text[]").await;
    db.execute(r#"INSERT INTO t VALUES (1, 0.50, 'a', '0044-03-15 12:00+00 BC', '{"订\"",NULL}')"#).await;
    let job = db.job(&["t"]).printing("rows").writing_files("ogg_json");
    let mut rows = job.catch_up().await.stdout;
    db.execute("UPDATE t SET n = 'NaN', at = now(); UPDATE t SET id = 2; DELETE FROM t").await;
    rows += &job.catch_up().await.stdout;

    let fields = ["id=int", "n=decimal", "b=bytes", "at=timestamp_tz", "list=array<string>"];
    let options = fields.map(|field| format!("schema.fields.{field}"));
    let converted = convert(&job.files(), &options.each_ref().map(String::as_str)).await.succeeded();
    assert_eq!((converted.stdout, converted.line_count), (rows, 6));
}

async fn canal_and_maxwell_convert_to_the_rows_that_the_job_prints(server: Server) {
    for format in ["canal_json", "maxwell_json"] {
        let db = server.database().await;
        db.create_table("t", "id int PRIMARY KEY, n numeric, b bytea, at timestamptz, list text[]").await;
        db.execute(r#"INSERT INTO t VALUES (1, 0.50, 'a', NULL, '{"订\"",NULL}')"#).await;
        let job = db.job(&["t"]).printing("rows").writing_files(format);
        let mut rows = job.catch_up().await.stdout;
        db.execute("UPDATE t SET n = NULL, at = now(); UPDATE t SET id = 2; DELETE FROM t").await;
        rows += &job.catch_up().await.stdout;

        fs::write(job.path("input"), job.files()).unwrap();
        let command = gauss_cdc(&["convert", "--from", format, "--to", "rows", "input"]);
        let converted = command.in_folder(&job.path("")).run().await.succeeded();
        let halves = rows.replace(r#""-U""#, r#""-D""#).replace(r#""+U""#, r#""+I""#);
        assert_eq!((converted.stdout, converted.line_count), (halves, 6), "{format}");
    }
}

async fn what_may_be_misread_or_lost_is_warned_of_once() {
    let ogg = |rest: &str| format!(r#"{{"table":"t","primary_keys":["id"],{rest}}}"#);
    let insert = |value: &str| ogg(&format!(r#""op_type":"I","after":{{"id":1,"v":{value}}}"#));
    let partial = |rest: &str| insert("1") + &ogg(rest);
    let (no_value, key_only) =
        (partial(r#""op_type":"I","after":{"id":2}"#), partial(r#""op_type":"D","before":{"id":1}"#));
    let dated = r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"v","name":"io.debezium.time.Date"}]}]},
        "payload":{"op":"c","after":{"v":1}}}"#;
    let (debezium, fine) = ("compatible_debezium_json", r#""08:05:00.1234""#);
    let cases = [
        ("ogg_json", "rows", "bytes", insert(r#""00ff""#), "could be hexadecimal"),
        ("ogg_json", "rows", "", ogg(r#""op_type":"U","after":{"id":1,"v":2}"#), "kept its key"),
        ("ogg_json", "rows", "", no_value.clone(), "second half of a change of key"),
        ("ogg_json", "csv", "", no_value, "is written in its place"),
        ("ogg_json", "ogg_json", "", key_only, "would read as NULL"),
        ("ogg_json", "ogg_json", "", ogg(r#""op_type":"I","after":{"id":1}"#), "as a real key"),
        ("ogg_json", "text", "", insert(r#""""#), "as it does NULL"),
        ("ogg_json", debezium, "time(3)", insert(fine), "which are cut"),
        (debezium, "rows", "time", r#"{"op":"c","after":{"v":1500}}"#.into(), "taken for microseconds"),
        (debezium, "rows", "", dated.into(), "Kafka Connect's encoding"),
        ("maxwell_json", "rows", "", r#"{"type":"bootstrap-insert","data":{"v":1}}"#.into(), "counts twice"),
    ];
    for (from, to, ty, input, warning) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("input"), input.repeat(2)).unwrap();
        let mut command = gauss_cdc(&["convert", "--from", from, "--to", to, "input"]);
        if !ty.is_empty() {
            command = command.args(&["-o", "schema.fields.id=int", "-o", &format!("schema.fields.v={ty}")]);
        }
        let output = command.in_folder(folder.path()).run().await.succeeded();
        assert_eq!(output.stderr.matches(warning).count(), 1, "{warning}: {output}");
    }
}

async fn columns_that_keep_coming_take_little_memory() {
    let line = |number| format!(r#"{{"table":"t","op_type":"I","after":{{"c{number}":1}}}}"#);
    let output = convert(&(0..2000).map(line).collect::<String>(), &[]).await.succeeded();
    assert_eq!(output.changes()[1999], r#"+I t {"c1999":1}"#);
    assert!(output.peak_memory < 64_000_000, "{}", output.peak_memory);
}

async fn files_that_cannot_be_told_apart_are_warned_of(server: Server) {
    let db = server.database().await;
    for table in ["a", "b"] {
        db.create_table(table, "id int PRIMARY KEY").await;
    }
    let job = db.job(&["a", "b"]).sink("LocalFile { path = out, file_format_type = debezium_json }");
    job.catch_up().await.logged(&["are written to one folder"]);
}
