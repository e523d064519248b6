//! A job goes on only from its own checkpoint, and only if the slot has every change after it.

use std::fs;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_state_of_another_slot_or_database_is_refused),
        case!(the_state_of_another_server_is_refused).postgres_only().alone(),
        case!(damaged_state_is_an_error_and_drop_is_the_way_out),
        case!(a_missing_or_recreated_slot_stops_the_job),
        case!(a_slot_that_someone_else_has_read_stops_the_job),
        case!(an_invalidated_slot_stops_the_job).postgres_only().since_postgres(13).alone_with(SMALL_WAL),
        case!(files_go_on_from_their_own_checkpoint),
        case!(a_failed_write_stops_the_job_with_nothing_confirmed, "stdout"),
        case!(a_failed_write_stops_the_job_with_nothing_confirmed, "files"),
        case!(a_failed_write_stops_the_job_with_nothing_confirmed, "state"),
    ]
}

const SMALL_WAL: &str = "max_slot_wal_keep_size = 1MB";

/// A job that has read table `t`, and a change that it has yet to deliver.
async fn behind(server: &Server) -> (Database, Job) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let job = db.job(&["t"]);
    job.catch_up().await;
    db.wait_until_released(&job.slot).await;
    db.execute("INSERT INTO t VALUES (2, 'gap')").await;
    (db, job)
}

/// Expects a refusal that has these words and the way out, and the same when tried again.
async fn assert_stops(job: &Job, words: &[&str]) {
    for _ in 0..2 {
        assert_eq!(job.try_catch_up().await.exited(1).logged(words).logged(&["gauss-cdc drop"]).stdout, "");
    }
}

async fn the_state_of_another_slot_or_database_is_refused(server: Server) {
    let (db, job) = behind(&server).await;
    let renamed = job.clone().source("slot.name", format!("{}_b", job.slot));
    renamed.try_catch_up().await.exited(2).logged(&["another job", &job.slot, "--state"]);
    renamed.command("drop").run().await.exited(2);
    job.clone().source("startup.mode", "snapshot-only").try_catch_up().await.exited(2).logged(&["--state"]);
    assert_eq!(db.slots().await, [&*job.slot]);

    db.execute(&format!("SELECT pg_drop_replication_slot('{}')", job.slot)).await;
    let other = server.database().await;
    other.create_numbered("t", 1).await;
    let moved = adopt(&other.job(&["t"]), &job);
    moved.try_catch_up().await.exited(2).logged(&[&format!("database {}, not {}", db.name, other.name)]);
    assert!(other.slots().await.is_empty());
}

/// `job` with the slot name and a copy of the checkpoint of `owner`.
fn adopt(job: &Job, owner: &Job) -> Job {
    fs::create_dir_all(job.state()).unwrap();
    fs::copy(owner.state().join("checkpoint"), job.state().join("checkpoint")).unwrap();
    job.clone().source("slot.name", &*owner.slot)
}

async fn the_state_of_another_server_is_refused(server: Server) {
    let ((db, job), stranger) = (behind(&server).await, Server::own_postgres());
    stranger.session().execute(&format!("CREATE DATABASE {}", db.name)).await;
    let table = "CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL";
    Session::new(stranger.endpoint(&db.name)).execute(table).await;
    job.via(&stranger).try_catch_up().await.exited(2).logged(&["another server", "system identifier"]);
}

async fn damaged_state_is_an_error_and_drop_is_the_way_out(server: Server) {
    let (db, job) = behind(&server).await;
    let path = job.state().join("checkpoint");
    let whole = fs::read_to_string(&path).unwrap();
    for damaged in ["", &whole[..whole.len() / 2], &whole.replace("\"position\":", "\"position\":1")] {
        fs::write(&path, damaged).unwrap();
        assert_stops(&job, &["cannot use the checkpoint", job.state().to_str().unwrap()]).await;
    }
    job.command("drop").run().await.succeeded();
    db.assert_replays(&["t"], &job.catch_up().await.stdout).await;
}

async fn a_missing_or_recreated_slot_stops_the_job(server: Server) {
    let (db, job) = behind(&server).await;
    let checkpoint = db.confirmed(&job.slot).await.unwrap().to_string();
    db.execute(&format!("SELECT pg_drop_replication_slot('{}')", job.slot)).await;
    assert_stops(&job, &["does not exist", &checkpoint]).await;
    assert!(db.slots().await.is_empty());

    db.execute(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", job.slot)).await;
    let recreated = db.confirmed(&job.slot).await.unwrap().to_string();
    assert_stops(&job, &["recreated", &checkpoint, &recreated]).await;
    job.command("drop").run().await.succeeded();
    db.assert_replays(&["t"], &job.catch_up().await.stdout).await;
}

async fn a_slot_that_someone_else_has_read_stops_the_job(server: Server) {
    let (db, job) = behind(&server).await;
    let checkpoint = db.confirmed(&job.slot).await.unwrap().to_string();
    adopt(&db.job(&["t"]), &job).catch_up().await;
    assert_stops(&job, &["ahead", &checkpoint, &db.confirmed(&job.slot).await.unwrap().to_string()]).await;
}

async fn an_invalidated_slot_stops_the_job(server: Server) {
    let (db, job) = behind(&server).await;
    let checkpoint = db.confirmed(&job.slot).await.unwrap().to_string();
    for _ in 0..3 {
        db.execute("UPDATE t SET v = v; SELECT pg_switch_wal()").await;
        db.execute("CHECKPOINT").await;
    }
    assert_stops(&job, &["invalidated", "max_slot_wal_keep_size", &checkpoint]).await;
}

async fn files_go_on_from_their_own_checkpoint(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let job = db.job(&["t"]).writing_files("ogg_json");
    let without_state = job.clone().with_fresh_state();
    // The first job's state is an old copy by the time that it runs again.
    for (id, job) in (2..).zip([&job, &without_state, &job]) {
        db.execute(&format!("INSERT INTO t VALUES ({id}, 'new')")).await;
        job.catch_up().await;
    }
    db.assert_replays(&["t"], &job.files()).await;
    fs::remove_dir_all(job.path("files")).unwrap();
    assert_stops(&job, &["has lost its checkpoint"]).await;
}

/// A limit on the size of files stands in for a full disk.
async fn a_failed_write_stops_the_job_with_nothing_confirmed(server: Server, victim: &str) {
    let db = server.database().await;
    db.create_numbered("t", 0).await;
    let job = if victim == "files" { db.job(&["t"]).writing_files("rows") } else { db.job(&["t"]) };
    job.catch_up().await;
    let (blocks, redirection) = match victim {
        "stdout" => (16, "> out"),
        "files" => (16, ""),
        _ => (0, ""),
    };
    db.execute("INSERT INTO t SELECT g, 'new' FROM generate_series(1, 1000) g").await;
    let after_commit = db.wal_end().await;

    fs::write(job.path("job.conf"), job.text()).unwrap();
    let script = format!(
        r#"trap '' XFSZ; ulimit -f {blocks}; exec "$0" run job.conf --state state --until-caught-up {redirection}"#
    );
    let limited = Invocation::of("sh").args(&["-c", &script, env!("CARGO_BIN_EXE_gauss-cdc")]);
    limited.in_folder(&job.path("")).run().await.exited(1).logged(&["cannot write", "too large", victim]);
    assert!(db.confirmed(&job.slot).await < Some(after_commit));
    assert_eq!(job.files(), "");
    db.assert_replays(&["t"], &(job.catch_up().await.stdout + &job.files())).await;
}
