//! What a sink knows of its tables when a job that reads Kafka runs again.

use std::fs;

use gauss_cdc::internals::kafka::Mock;
use rdkafka::producer::BaseRecord;

use super::broker::{JobFile, ogg_block};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_truncate_spares_a_table_that_an_earlier_run_put_in_its_target).postgres_only(),
        case!(a_save_mode_acts_once_on_each_target_whichever_run_meets_it).postgres_only(),
        case!(a_custom_sql_that_names_no_table_runs_once).postgres_only(),
        case!(a_full_target_stops_every_run_and_the_jobs_own_rows_stop_none).postgres_only(),
        case!(of_two_jobs_with_one_name_the_second_to_commit_is_told_of_the_group).postgres_only(),
        case!(serverless a_full_directory_stops_every_run_and_the_jobs_own_files_stop_none),
        case!(serverless drop_warns_if_the_next_run_would_start_at_the_groups_offsets),
    ]
}

/// A job that reads a topic of its own.
struct Reader {
    mock: Mock,
    job: JobFile,
}

impl Reader {
    fn new(options: &str, sink: &str) -> Self {
        let mock = Mock::with(&[("in", 1)]);
        let job = JobFile::of(&ogg_block(&mock, "in", &format!("consumer.group = g, {options}")), sink);
        Self { mock, job }
    }

    fn send(&self, table: &str, fields: &str) {
        let value = format!(r#"{{"table":"d.{table}","primary_keys":["id"],{fields}}}"#);
        self.mock.send([BaseRecord::to("in").payload(value.as_bytes())]);
    }

    fn insert(&self, table: &str, id: u32) {
        self.send(table, &format!(r#""op_type":"I","after":{{"id":{id}}}"#));
    }

    async fn assert_stops_twice(&self, reason: &str) {
        for _ in 0..2 {
            self.job.command("run").args(&["--until-caught-up"]).run().await.failed().logged(&[reason]);
        }
    }
}

/// A target whose tables `a` and `b` each hold row 0.
async fn filled(server: &Server) -> Target {
    let target = Target::new(server, To::Same).await;
    for table in ["a", "b"] {
        target
            .execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (0)"))
            .await;
    }
    target
}

async fn ids(target: &Target, table: &str) -> Vec<String> {
    target.rows(&format!("SELECT id FROM {table} ORDER BY id")).await
}

async fn a_truncate_spares_a_table_that_an_earlier_run_put_in_its_target(server: Server) {
    // With exactly-once, the crash leaves the names in the target's checkpoint alone.
    for (options, point) in [("", "after-checkpoint:2"), ("is_exactly_once = true", "after-sink-commit:2")] {
        let target = Target::new(&server, To::Same).await;
        let reader = Reader::new("", &target.sink(options));
        reader.insert("s2.orders", 2);
        let run = reader.job.command("run").args(&["--until-caught-up"]);
        assert!(run.env("GAUSS_CDC_FAIL_POINT", point).run().await.crashed());
        reader.insert("s1.orders", 1);
        reader.send("s1.orders", r#""op_type":"T""#);
        reader.job.catch_up().await;
        assert_eq!(ids(&target, "orders").await, ["2"], "{options}");
    }
}

async fn a_save_mode_acts_once_on_each_target_whichever_run_meets_it(server: Server) {
    for mode in [
        "data_save_mode = DROP_DATA",
        "schema_save_mode = RECREATE_SCHEMA",
        r#"data_save_mode = CUSTOM_PROCESSING, custom_sql = "DELETE FROM ${table_name}""#,
    ] {
        let target = filled(&server).await;
        let reader = Reader::new("", &target.sink(mode));
        reader.insert("s1.a", 1);
        reader.job.catch_up().await;
        for (table, id) in [("s2.a", 2), ("s1.a", 3), ("s1.b", 4)] {
            reader.insert(table, id);
        }
        reader.job.catch_up().await;
        assert_eq!(ids(&target, "a").await, ["1", "2", "3"], "{mode}");
        assert_eq!(ids(&target, "b").await, ["4"], "{mode}");
    }
}

async fn a_custom_sql_that_names_no_table_runs_once(server: Server) {
    let target = filled(&server).await;
    let reader =
        Reader::new("", &target.sink(r#"data_save_mode = CUSTOM_PROCESSING, custom_sql = "DELETE FROM a""#));
    for table in ["s.a", "s.b"] {
        reader.insert(table, 1);
        reader.job.catch_up().await;
    }
    assert_eq!(ids(&target, "a").await, ["1"]);
}

async fn a_full_target_stops_every_run_and_the_jobs_own_rows_stop_none(server: Server) {
    let target = filled(&server).await;
    let reader = Reader::new("", &target.sink("data_save_mode = ERROR_WHEN_DATA_EXISTS"));
    reader.insert("s.a", 1);
    reader.assert_stops_twice("it holds rows").await;
    assert_eq!(ids(&target, "a").await, ["0"]);

    target.execute("DELETE FROM a").await;
    let run = reader.job.command("run").env("GAUSS_CDC_FAIL_POINT", "jdbc-after-commit:1");
    assert!(run.run().await.crashed());
    reader.insert("s.a", 2);
    reader.job.catch_up().await;
    assert_eq!(ids(&target, "a").await, ["1", "2"]);
}

async fn of_two_jobs_with_one_name_the_second_to_commit_is_told_of_the_group(server: Server) {
    let target = filled(&server).await;
    let [first, second] = [(); 2].map(|()| Reader::new("", &target.sink("is_exactly_once = true")));
    let mut running = first.job.start();
    running.wait_for_log("reading Kafka").await;
    second.insert("s.a", 1);
    second.job.catch_up().await;
    first.insert("s.b", 1);
    running.finish().await.failed().logged(&["another process", "`consumer.group`"]);
}

async fn a_full_directory_stops_every_run_and_the_jobs_own_files_stop_none() {
    let root = tempfile::tempdir().unwrap();
    let sink = |folder: &str| {
        let path = root.path().join(folder);
        format!(
            "LocalFile {{ path = {path:?}, file_format_type = ogg_json, data_save_mode = ERROR_WHEN_DATA_EXISTS }}"
        )
    };
    fs::create_dir(root.path().join("b")).unwrap();
    fs::write(root.path().join("b/old"), "").unwrap();
    Reader::new("", &sink("b")).job.command("check").run().await.failed();

    let reader = Reader::new("", &sink("${table_name}"));
    for table in ["s1.a", "s2.a", "s1.a"] {
        reader.insert(table, 1);
        reader.job.catch_up().await;
    }
    reader.insert("s1.b", 1);
    reader.assert_stops_twice("b/old exists").await;
}

async fn drop_warns_if_the_next_run_would_start_at_the_groups_offsets() {
    for (options, starts_over) in [("", false), ("start_mode = earliest", true)] {
        let reader = Reader::new(options, "Console {}");
        reader.insert("s.a", 1);
        reader.job.catch_up().await;
        let dropped = reader.job.command("drop").run().await.succeeded();
        assert_eq!(dropped.stderr.contains("`start_mode = earliest`"), !starts_over, "{dropped}");
        assert_eq!(reader.job.catch_up().await.changes().len(), usize::from(starts_over));
    }
}
