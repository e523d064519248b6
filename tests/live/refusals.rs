//! Bad input gives one message with its fix and a non-zero exit, and leaves nothing on the server.

use serde_json::json;
use tokio::net::TcpListener;

use crate::startup::{inserts, one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_mistake_in_the_job_names_its_fix),
        case!(a_wrong_password_is_tried_once),
        case!(a_silent_server_is_given_up_after_the_retries),
        case!(wal_level_must_be_logical).postgres_only().alone_with("wal_level = replica"),
        case!(a_slot_in_use_is_left_to_its_reader),
        case!(every_table_without_full_identity_is_named),
        case!(an_identity_that_changes_stops_the_job, "pgoutput"),
        case!(an_identity_that_changes_stops_the_job, "mppdb_decoding").opengauss_only(),
    ]
}

/// Expects exit code 2, these texts in the log, and that nothing was created.
pub async fn assert_refused(db: &Database, job: &Job, texts: &[&str]) -> Finished {
    let output = job.try_catch_up().await.exited(2).logged(texts);
    assert_eq!((&*output.stdout, db.slots().await, published(db).await), ("", vec![], vec![]), "{output}");
    output
}

async fn a_mistake_in_the_job_names_its_fix(server: Server) {
    let (db, job) = one_table(&server).await;
    let with = |option: &str, value: serde_json::Value| job.clone().source(option, value);
    let elsewhere = with("database-names", json!(null));
    let unknown_column = json!([{ "table": "public.t", "snapshotSplitColumn": "nope" }]);
    let foreign_plugin = server.pick("mppdb_decoding", "wal2json");
    for (job, text) in [
        (with("snapshot.split.size", json!(0)), ".conf:11:27: `snapshot.split.size` must be"),
        (job.clone().tables(&["t", "gone"]), "public.gone does not exist. Create it"),
        (job.clone().tables(&["T"]), "did you mean public.t?"),
        (job.clone().tables(&[]).source("table-pattern", "t"), "matches no table"),
        (elsewhere.clone().source("table-names", json!(["a.s.t", "b.s.t"])), "a source of its own"),
        (elsewhere.source("table-names", json!(["no_such_database.s.t"])), "no_such_database"),
        (with("table-names-config", unknown_column), "has no column nope"),
        (with("decoding.plugin.name", json!(foreign_plugin)), "Set decoding.plugin.name"),
        (job.clone().sink("Console { format = "), ".conf:21:1:"),
    ] {
        let output = assert_refused(&db, &job, &[text]).await;
        assert_eq!(output.stderr.matches("ERROR").count(), 1, "{output}");
    }
}

async fn a_wrong_password_is_tried_once(server: Server) {
    let user = server.create_user("REPLICATION").await;
    let (db, job) = one_table(&server).await;
    let job = job.via(&user).source("password", "Wrong@1357").source("connect.max-retries", 20);
    let output = assert_refused(&db, &job, &["password", &user.user]).await;
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
}

async fn a_silent_server_is_given_up_after_the_retries(server: Server) {
    let (_db, job) = one_table(&server).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let job = job.source("url", format!("postgres://{}", listener.local_addr().unwrap()));
    let job = job.source("connect.timeout.ms", 50).source("connect.max-retries", 2);
    let output = job.env("job.retry.interval.seconds", 0).try_catch_up().await;
    output.exited(1).logged(&["retry 2 of 2 in 0 s", "giving up after 3 tries", "127.0.0.1"]);
}

async fn wal_level_must_be_logical(server: Server) {
    let (db, job) = one_table(&server).await;
    assert_refused(&db, &job, &["ALTER SYSTEM SET wal_level = 'logical'", "restart"]).await;
}

async fn a_slot_in_use_is_left_to_its_reader(server: Server) {
    let (db, job) = one_table(&server).await;
    let mut first = job.streaming().await;
    job.try_catch_up().await.exited(1).logged(&["in use by a running job"]);
    let second = job.clone().with_fresh_state().source("connect.max-retries", 1).try_catch_up().await;
    assert_eq!(second.exited(1).logged(&["retry 1 of 1", "is in use", "its own slot.name"]).stdout, "");
    db.execute("INSERT INTO t VALUES (2)").await;
    first.wait_for_lines(2).await;
    assert_eq!((first.stop().await.changes(), db.slots().await), (inserts([1, 2]), vec![job.slot]));
}

async fn every_table_without_full_identity_is_named(server: Server) {
    let db = server.database().await;
    db.execute(r#"CREATE TABLE "A b" (id int PRIMARY KEY, v int); CREATE TABLE keyless (v int)"#).await;
    let job = db.job(&["A b", "keyless"]);
    let fixes =
        [r#"ALTER TABLE public."A b" REPLICA IDENTITY FULL;"#, "public.keyless REPLICA IDENTITY FULL;"];
    assert_refused(&db, &job, &fixes).await;
    let job = job.source("require-replica-identity-full", false);
    assert_refused(&db, &job, &fixes[1..]).await;

    let job = job.tables(&["A b"]);
    job.catch_up().await;
    db.execute(r#"INSERT INTO "A b" VALUES (1, 2); UPDATE "A b" SET v = 3; DELETE FROM "A b""#).await;
    assert_eq!(
        job.catch_up().await.changes()[1..],
        [r#"-U A b {"id":1}"#, r#"+U A b {"id":1,"v":3}"#, r#"-D A b {"id":1}"#]
    );
}

async fn an_identity_that_changes_stops_the_job(server: Server, plugin: &str) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v int").await;
    db.execute("INSERT INTO t VALUES (1, 1)").await;
    let job = db.job(&["t"]).source("decoding.plugin.name", plugin);
    let process = job.streaming().await;
    db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT").await;
    db.execute("UPDATE t SET v = 2").await;
    let fix = "ALTER TABLE public.t REPLICA IDENTITY FULL;";
    assert_eq!(process.finish().await.exited(1).logged(&[fix]).changes(), [r#"+I t {"id":1,"v":1}"#]);

    db.execute(fix).await;
    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    assert_eq!(job.catch_up().await.changes(), ["T t", r#"+I t {"id":1,"v":2}"#]);
}
