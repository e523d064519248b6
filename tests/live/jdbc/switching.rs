//! `gauss-cdc cutover`.

use super::shop::Shop;
use super::{cutover, pair};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_sign_of_a_write_is_a_no),
        case!(a_cutover_can_be_run_again_and_moves_no_sequence_back),
        case!(a_sequence_that_is_behind_its_rows_is_a_no),
        case!(a_target_without_the_schema_is_a_no),
        case!(a_foreign_key_that_a_filter_breaks_is_a_no),
        case!(users_without_special_rights_can_switch),
    ]
}

fn said(finished: Finished, code: i32, text: &str) {
    let finished = finished.exited(code);
    let verdict = if code == 0 { "Yes: " } else { "No: " };
    assert!(
        finished.stdout.contains(text) && finished.stdout.lines().last().unwrap().starts_with(verdict),
        "{finished}"
    );
}

async fn each_sign_of_a_write_is_a_no(server: Server) {
    let (db, target) = pair(&server, To::Same, "id serial PRIMARY KEY, n int").await;
    db.execute("INSERT INTO t (n) VALUES (0)").await;
    let job = target.job(&db, &["t"], "copy_schema = true");
    job.catch_up().await;
    let writer = db.session();
    for is_running in [false, true] {
        let running = if is_running { Some(job.streaming().await) } else { None };
        // The rows end as they were, so only the stream can tell.
        for (sql, sign) in [
            ("UPDATE t SET n = 1; UPDATE t SET n = 0", "has read changes"),
            ("SELECT nextval('t_id_seq')", "t_id_seq has moved"),
        ] {
            let mut switching = job.command("cutover").args(&["--quiet-for", "1"]).start();
            switching.wait_for_log("stays quiet").await;
            switching
                .wait_until("the verdict", async |it| {
                    db.execute(sql).await;
                    it.stdout().contains(": the application")
                })
                .await;
            said(switching.finish().await, 1, sign);
        }
        writer.execute("BEGIN; DELETE FROM t").await;
        said(cutover(&job).await, 1, "a transaction that writes to the job's tables is open");
        writer.execute("ROLLBACK").await;
        said(cutover(&job).await, 0, "equal; rows: 1");
        if let Some(running) = running {
            running.stop().await.succeeded();
        }
    }
    target.execute("UPDATE t SET n = 5").await;
    said(cutover(&job).await, 1, "changed (id=1)");
}

async fn a_cutover_can_be_run_again_and_moves_no_sequence_back(server: Server) {
    let (db, target) = pair(&server, To::Same, "id serial PRIMARY KEY, v text").await;
    db.execute("CREATE SEQUENCE down INCREMENT -1; SELECT nextval('down'); CREATE SEQUENCE unused START 4")
        .await;
    db.execute("CREATE INDEX by_v ON t (v); INSERT INTO t (v) SELECT g FROM generate_series(1, 500) g").await;
    let job = target.job(&db, &["t"], "copy_schema = true").source("snapshot.split.size", 50);
    let crashed = job.command("cutover").env("GAUSS_CDC_FAIL_POINT", "jdbc-after-commit:1").run().await;
    assert!(crashed.crashed(), "{crashed}");
    db.execute("ALTER SEQUENCE down INCREMENT -3").await;
    let next = "SELECT nextval('t_id_seq'), nextval('down'), nextval('unused')";
    for expected in ["501|-4|4", "502|-7|5"] {
        said(cutover(&job).await, 0, "equal; rows: 500");
        assert_eq!(target.rows(next).await, [expected]);
    }
}

async fn a_sequence_that_is_behind_its_rows_is_a_no(server: Server) {
    let (db, target) = pair(&server, To::Same, "id serial PRIMARY KEY, v text").await;
    db.execute("INSERT INTO t VALUES (1), (2)").await;
    let job = target.job(&db, &["t"], "copy_schema = true");
    let fix = r#"SELECT setval('"public"."t_id_seq"', max("id")) FROM "public"."t";"#;
    said(cutover(&job).await, 1, fix);
    target.execute(fix).await;
    said(cutover(&job).await, 0, "equal");
    assert_eq!(target.rows("INSERT INTO t (v) VALUES ('a') RETURNING id").await, ["3"]);
}

async fn a_target_without_the_schema_is_a_no(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_table("t", "id serial PRIMARY KEY, v text NOT NULL DEFAULT 'a' UNIQUE").await;
    db.execute("INSERT INTO t DEFAULT VALUES").await;
    let job = db.job(&["t"]);
    said(
        cutover(&job.clone().sink(target.sink(""))).await,
        1,
        "lacks the default of public.t.id. Set copy_schema = true",
    );
    said(cutover(&job.sink(target.sink("copy_schema = true"))).await, 0, "equal");
    assert_eq!(target.rows("INSERT INTO t (v) VALUES ('b') RETURNING id").await, ["2"]);
    cutover(&db.job(&["t"])).await.exited(2).logged(&["a Jdbc sink"]);
}

async fn a_foreign_key_that_a_filter_breaks_is_a_no(server: Server) {
    let (db, target) =
        pair(&server, To::Same, "id int PRIMARY KEY, up int CONSTRAINT above REFERENCES t").await;
    db.execute("INSERT INTO t VALUES (1, NULL), (2, NULL), (3, 2)").await;
    let job = db.job(&["t"]).source("where_condition", "where id > 1");
    let copying = job.clone().sink(target.sink("copy_schema = true"));
    said(cutover(&copying).await, 0, "equal; rows: 2");
    db.execute("INSERT INTO t VALUES (4, 1)").await;
    said(
        cutover(&copying).await,
        1,
        "foreign key above of public.t does not hold on the target: a row refers to (1)",
    );
    target.execute("ALTER TABLE t DROP CONSTRAINT above").await;
    said(cutover(&copying).await, 1, "foreign key above of public.t does not hold");
    target.execute("ALTER TABLE t DROP CONSTRAINT above").await;
    said(
        cutover(&job.sink(target.sink("copy_schema = true, copy_schema_exclude = [above]"))).await,
        0,
        "equal; rows: 3",
    );
}

async fn users_without_special_rights_can_switch(server: Server) {
    let (db, copy) = (server.database().await, server.database().await);
    let (shop, owner) = (Shop::create(&db).await, server.create_user("").await);
    copy.execute(&format!("GRANT ALL ON SCHEMA public TO {}", owner.user)).await;
    let target = Target::from(copy);
    let job =
        Shop::job(&db, target.sink(&format!("user = {}, copy_schema = true, schema = public", owner.user)));
    // In force, the foreign key would delete the orders of a customer whose key changes.
    assert!(!job.catch_up().await.stderr.contains("foreign key buyer"));
    cutover(&job).await.succeeded();
    assert!(!cutover(&job).await.succeeded().stderr.contains("come off"));
    db.execute("INSERT INTO customers (email) VALUES ('late')").await;
    job.try_catch_up().await.exited(1).logged(&["session_replication_role"]);
    cutover(&job).await.succeeded().logged(&["come off", "building foreign key buyer"]);
    shop.assert_works(&target, 52, 2001).await;
}
