//! What other sessions do while the slot is created or the snapshot is read.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(writes_during_a_chunk_follow_it),
        case!(a_commit_that_is_logged_but_not_yet_visible_arrives_once).postgres_only().alone(),
        case!(a_snapshot_outlives_the_sessions_that_hold_it),
        case!(
            a_table_rewritten_under_the_snapshot_is_not_taken_for_empty,
            "ALTER TABLE b ALTER id TYPE bigint"
        ),
        case!(a_table_rewritten_under_the_snapshot_is_not_taken_for_empty, "VACUUM FULL b"),
        case!(the_slot_names_the_transaction_that_it_waits_for).alone(),
        case!(a_table_joins_only_after_its_open_writers).alone(),
        case!(a_table_that_joined_under_an_older_transaction_is_not_muted).opengauss_only().alone(),
        case!(row_security_is_refused_rather_than_read_as_empty).postgres_only(),
    ]
}

async fn writes_during_a_chunk_follow_it(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 20_000).await;
    let mut process = db.job(&["t"]).command("run").stall_after(1).start();
    process.wait_for_lines(1).await;
    db.execute("UPDATE t SET v = 'new' WHERE id IN (2, 19999); DELETE FROM t WHERE id IN (3, 20000)").await;
    db.execute("INSERT INTO t VALUES (0, 'last')").await;
    process.resume_output();
    process.wait_for_output("last").await;
    db.assert_replays(&["t"], &process.stop().await.stdout).await;
}

/// A commit that waits for a synchronous standby lies before any position that could be sampled.
async fn a_commit_that_is_logged_but_not_yet_visible_arrives_once(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 2000).await;
    let job = db.job(&["t"]);
    let first = job.crawling(10).await.stop().await;
    db.execute("ALTER SYSTEM SET synchronous_standby_names = 'nobody'").await;
    server.restart().await;
    db.disconnect().await;
    // Commits wait for a standby only once the checkpointer has started and read that setting.
    db.execute("CHECKPOINT").await;

    let writer = db.session();
    let release = async {
        db.wait_for_row("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await;
        let mut process = job.command("run").args(&["--until-caught-up"]).start();
        process.wait_for_log("waiting for open write transactions").await;
        db.execute("ALTER SYSTEM RESET synchronous_standby_names").await;
        db.execute("SELECT pg_reload_conf()").await;
        process.finish().await.succeeded()
    };
    let ((), second) =
        tokio::join!(writer.execute("INSERT INTO t VALUES (0, 'low'), (9000, 'high')"), release);
    db.assert_replays(&["t"], &(first.stdout + &second.stdout)).await;
}

async fn a_snapshot_outlives_the_sessions_that_hold_it(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 30_000).await;
    let job = db.job(&["t"]).source("snapshot.split.size", 500).source("snapshot.fetch.size", 100);
    let proxy = Proxy::start(&server).await;
    db.execute("UPDATE t SET v = repeat('x', 300)").await;
    let mut process =
        job.via(&proxy.server).command("run").args(&["--until-caught-up"]).stall_after(1).start();
    process.wait_for_lines(1).await;
    db.execute("UPDATE t SET v = 'new' WHERE id IN (1, 30000)").await;
    proxy.cut();
    let output = process.finish().await.succeeded().logged(&["retry 1"]);
    assert_eq!(output.line_count, 30_002, "only the row that was read is updated");
    db.assert_replays(&["t"], &output.stdout).await;
}

async fn a_table_rewritten_under_the_snapshot_is_not_taken_for_empty(server: Server, rewrite: &str) {
    let db = server.database().await;
    db.create_table("a", "id int PRIMARY KEY, v text").await;
    db.execute("INSERT INTO a SELECT g, repeat('x', 1000) FROM generate_series(1, 15000) g").await;
    db.create_numbered("b", 10).await;
    let job = db.job(&["a", "b"]).source("snapshot.split.size", 500);
    let mut process = job.command("run").args(&["--until-caught-up"]).stall_after(1).start();
    process.wait_for_lines(1).await;
    db.execute(rewrite).await;
    let output = process.finish().await.succeeded().logged(&["was rewritten"]);
    db.assert_replays(&["a", "b"], &output.stdout).await;
}

async fn the_slot_names_the_transaction_that_it_waits_for(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let writer = db.session();
    writer.execute("START TRANSACTION; INSERT INTO t VALUES (2, 'open')").await;
    let pid: String = writer.value("SELECT pg_backend_pid()").await;
    db.execute(&format!("ALTER DATABASE {} SET statement_timeout = 500", db.name)).await;
    let job = db.job(&["t"]);

    // A job that is stopped meanwhile leaves no walsender behind to hold WAL.
    let mut process = job.start();
    process.wait_for_log("waiting for open write transactions").await;
    let stopped = process.stop().await;
    stopped.logged(&[server.pick(&*pid, "waiting")]);
    eventually("the unfinished slot to go", async || db.slots().await.is_empty()).await;

    let job = db.job(&["t"]);
    let mut process = job.start();
    process.wait_for_log("waiting for open write transactions").await;
    writer.execute("COMMIT").await;
    process.wait_for_log("reading the snapshot").await;
    writer.execute("INSERT INTO t VALUES (3, 'streamed')").await;
    process.wait_for_output("streamed").await;
    db.assert_replays(&["t"], &process.stop().await.stdout).await;
}

/// On openGauss, a table that is published under an open writer stays mute.
async fn a_table_joins_only_after_its_open_writers(server: Server) {
    let db = server.database().await;
    db.create_numbered("a", 1).await;
    db.create_numbered("b", 1).await;
    let job = db.job(&["a"]);
    let first = job.catch_up().await;
    let writer = db.session();
    writer.execute("START TRANSACTION; INSERT INTO b VALUES (2, 'open')").await;
    let mut process = job.tables(&["a", "b"]).start();
    process.wait_for_log("publishing public.b is waiting").await;
    db.execute("INSERT INTO b VALUES (3, 'not held up')").await;
    writer.execute("COMMIT").await;
    process.wait_for_log("streaming from").await;
    writer.execute("INSERT INTO b VALUES (4, 'later')").await;
    process.wait_for_output("later").await;
    db.assert_replays(&["a", "b"], &(first.stdout + &process.stop().await.stdout)).await;
}

/// Leads the slot to restart from a checkpoint that an older transaction was open at.
async fn a_table_that_joined_under_an_older_transaction_is_not_muted(server: Server) {
    let db = server.database().await;
    for table in ["a", "b", "other"] {
        db.create_numbered(table, 0).await;
    }
    let (job, older, newer) = (db.job(&["a"]), db.session(), db.session());
    job.catch_up().await;
    older.execute("START TRANSACTION; INSERT INTO other VALUES (1)").await;
    let job = job.tables(&["a", "b"]);
    let mut process = job.start();
    let has_gone_on =
        async |it: &Running| ["streaming from", "waiting"].iter().any(|text| it.stderr().contains(text));
    process.wait_until("the job to go on or to wait", has_gone_on).await;
    db.execute("CHECKPOINT").await;
    newer.execute("START TRANSACTION; INSERT INTO other VALUES (2)").await;
    db.execute("CHECKPOINT").await;
    db.execute("CREATE TABLE unrelated (id int)").await;
    older.execute("COMMIT").await;
    process.wait_for_log("streaming from").await;
    for _ in 0..2 {
        db.wait_until_confirmed(&job.slot).await;
        db.execute("CHECKPOINT").await;
    }
    db.wait_until_confirmed(&job.slot).await;
    process.stop().await;
    newer.execute("COMMIT").await;
    db.execute("INSERT INTO b VALUES (1, 'heard')").await;
    db.assert_replays(&["b"], &job.catch_up().await.stdout).await;
}

async fn row_security_is_refused_rather_than_read_as_empty(server: Server) {
    let (db, login) = (server.database().await, server.create_user("").await);
    db.create_numbered("t", 1).await;
    db.execute(&format!("GRANT SELECT ON t TO {}; ALTER TABLE t ENABLE ROW LEVEL SECURITY", login.user))
        .await;
    let job = db.job(&["t"]).via(&login).source("startup.mode", "snapshot-only");
    job.try_catch_up().await.exited(2).logged(&["row-level security", "BYPASSRLS"]);
}
