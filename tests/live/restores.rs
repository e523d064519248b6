//! A server that has lost what the sinks hold is refused, and one that has not is not.

use std::fs;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(is_refused_until_every_table_is_read_again, "short").own_cluster(),
        case!(is_refused_until_every_table_is_read_again, "past").own_cluster(),
        case!(is_refused_in_an_interrupted_read, "first").opengauss_only().own_cluster(),
        case!(is_refused_in_an_interrupted_read, "later").opengauss_only().own_cluster(),
        case!(crashes_and_recycled_wal_are_no_restore).own_cluster(),
    ];
    for plugin in ["pgoutput", "mppdb_decoding"] {
        cases.push(case!(is_refused_with_a_slot_made_anew, plugin).opengauss_only().own_cluster());
    }
    cases
}

async fn back_up(db: &Database) {
    db.disconnect().await;
    db.server.cluster().back_up();
}

async fn restore(db: &Database) {
    db.disconnect().await;
    db.server.cluster().restore();
}

/// Takes the WAL past `end` with changes of no captured table.
async fn write_past(db: &Database, end: gauss_cdc::internals::Lsn) {
    while db.wal_end().await <= end {
        db.execute("CREATE TABLE filler AS SELECT generate_series(1, 2000); DROP TABLE filler").await;
    }
}

/// Expects a lasting refusal, and that its fix brings the `output` so far to the rows of `t`.
async fn assert_refused(db: &Database, job: &Job, output: String) {
    for _ in 0..2 {
        let refused = job.try_catch_up().await.exited(1).logged(&["restored", "gauss-cdc resnapshot"]);
        assert_eq!(refused.stdout, "");
    }
    let check = job.command("check").run().await.exited(2);
    assert!((check.stdout + &check.stderr).contains("restored"));
    job.command("resnapshot").args(&["*"]).run().await.succeeded();
    let mut output = output + &job.catch_up().await.stdout;
    db.execute("INSERT INTO t VALUES (-1, 'afterwards')").await;
    output += &job.catch_up().await.stdout;
    db.assert_replays(&["t"], &output).await;
}

async fn is_refused_until_every_table_is_read_again(server: Server, wal: &str) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    let job = db.job(&["t"]);
    let mut output = job.catch_up().await.stdout;
    back_up(&db).await;
    db.execute("INSERT INTO t (id) SELECT generate_series(100, 199)").await;
    output += &job.catch_up().await.stdout;
    restore(&db).await;

    if wal == "short" {
        job.try_catch_up().await.exited(1).logged(&["restored"]);
    }
    for id in 1000..1300 {
        db.execute(&format!("INSERT INTO t (id) VALUES ({id})")).await;
    }
    assert_refused(&db, &job, output).await;
}

/// The rows show a commit that was never streamed, and the job is killed before it checkpoints them.
async fn is_refused_in_an_interrupted_read(server: Server, read: &str) {
    let db = server.database().await;
    db.create_numbered("t", 2000).await;
    let job = db.job(&["t"]).env("checkpoint.interval", 600_000);
    let mut output = match read {
        "first" => job.crawling(1).await.stop().await.stdout,
        _ => job.catch_up().await.stdout,
    };
    back_up(&db).await;
    db.execute("UPDATE t SET v = 'lost'").await;
    if read == "later" {
        job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    }
    output += &job.crawling(2).await.kill().await.stdout;
    assert!(output.contains("lost"), "{output}");
    let end = db.wal_end().await;
    restore(&db).await;
    write_past(&db, end).await;
    assert_refused(&db, &job, output).await;
}

/// The new slot lies just before the checkpoint, so the stream has nothing to show.
async fn is_refused_with_a_slot_made_anew(server: Server, plugin: &str) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    let job = db.job(&["t"]).source("decoding.plugin.name", plugin);
    let mut output = job.catch_up().await.stdout;
    back_up(&db).await;
    db.execute("INSERT INTO t VALUES (4, 'lost')").await;
    let lost = db.wal_end().await;
    db.execute("CREATE TABLE other AS SELECT generate_series(1, 20000)").await;
    output += &job.catch_up().await.stdout;
    let end = db.wal_end().await;
    restore(&db).await;

    write_past(&db, lost).await;
    db.execute(&format!("SELECT pg_drop_replication_slot('{}')", job.slot)).await;
    db.execute(&format!("SELECT pg_create_logical_replication_slot('{}', '{plugin}')", job.slot)).await;
    assert!(db.wal_end().await < end);
    write_past(&db, end).await;
    assert_refused(&db, &job, output).await;
}

async fn crashes_and_recycled_wal_are_no_restore(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    let job = db.job(&["t"]);
    let mut output = job.catch_up().await.stdout;
    let checkpoint = job.state().join("checkpoint");
    for id in 4..6 {
        db.execute(&format!("INSERT INTO t VALUES ({id}, 'new')")).await;
        output += &job.catch_up().await.stdout;
        db.disconnect().await;
        server.crash().await;
    }
    assert_eq!(fs::read_to_string(checkpoint).unwrap().contains("\"crc\""), server.is_opengauss());

    let (file_name, switch) =
        server.pick(("pg_walfile_name", "pg_switch_wal"), ("pg_xlogfile_name", "pg_switch_xlog"));
    let name: String = db.value(&format!("SELECT {file_name}('{}')", db.wal_end().await)).await;
    let file = server.cluster().folder().join("data").join(server.pick("pg_wal", "pg_xlog")).join(name);
    assert!(file.exists());
    eventually("the WAL to be recycled", async || {
        db.execute(&format!("SELECT txid_current(), {switch}()")).await;
        db.execute("CHECKPOINT").await;
        output += &job.catch_up().await.stdout;
        !file.exists()
    })
    .await;
    db.execute("INSERT INTO t VALUES (6, 'new')").await;
    db.assert_replays(&["t"], &(output + &job.catch_up().await.stdout)).await;
}
