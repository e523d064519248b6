//! `gauss-cdc verify --repair`.

use super::pair;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        every_kind_of_table_is_mended_under_writes,
        a_stopped_job_catches_up_first,
        shards_and_transforms_are_mended,
        rows_are_deleted_whatever_their_types,
        rows_that_may_be_another_jobs_are_left,
    ];
    cases.push(case!(a_row_that_changes_meanwhile_is_left_to_the_job).alone());
    cases.push(case!(a_parent_row_may_come_after_its_child));
    cases.push(case!(a_row_that_the_target_alters_is_left));
    cases
}

fn repair(job: &Job) -> Invocation {
    job.command("verify").args(&["--repair"])
}

async fn every_kind_of_table_is_mended_under_writes(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    let workload = Workload::create(&db, Shape::ALL, 200).await;
    let job = target.job(&db, &workload.tables(), "");
    let mut running = job.streaming().await;
    running.wait_until_confirmed(&db, &job.slot).await;
    for table in workload.tables() {
        target.execute(&format!("UPDATE {table} SET note = 'wrong'")).await;
    }
    target
        .execute("DELETE FROM by_integer WHERE id % 2 = 0; INSERT INTO keyless SELECT * FROM keyless")
        .await;
    let writers = workload.write(&db, 1, 2).await;
    let repaired = repair(&job).run().await.succeeded();
    assert_eq!(repaired.stdout.matches("; repaired: ").count(), Shape::ALL.len(), "{repaired}");
    writers.stop().await;
    running.wait_until_confirmed(&db, &job.slot).await;
    target.assert_matches(&db, &workload.tables()).await;
}

async fn a_stopped_job_catches_up_first(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, code int").await;
    db.create_table("log", "n int").await;
    db.execute("INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); INSERT INTO log VALUES (1), (1)").await;
    target
        .execute("CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE, own int); CREATE TABLE log (n int)")
        .await;
    let job = target.job(&db, &["t", "log"], "");
    repair(&job.clone().tables(&["log"])).run().await.exited(2).logged(&["Run the job first"]);
    job.catch_up().await;
    db.wait_until_released(&job.slot).await;
    target
        .execute(
            "DELETE FROM t; INSERT INTO t VALUES (1, 2, 7), (2, 1, 8), (9, 3, 9); DELETE FROM log;
             INSERT INTO log VALUES (NULL)",
        )
        .await;
    db.execute("INSERT INTO t VALUES (4, 4); INSERT INTO log VALUES (1), (2)").await;
    repair(&job.clone().with_fresh_state()).run().await.exited(2).logged(&["--state"]);

    let repaired = repair(&job).run().await.succeeded();
    assert!(
        repaired.stdout.contains("equal; rows: 4; repaired: 4\n  repaired: changed (id=1)"),
        "{repaired}"
    );
    job.catch_up().await;
    assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, ["1|1|7", "2|2|8", "3|3|NULL", "4|4|NULL"]);
    target.assert_matches(&db, &["log"]).await;
}

async fn shards_and_transforms_are_mended(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, v text").await;
    db.create_table("u", "id int PRIMARY KEY, v text").await;
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'hidden'); INSERT INTO u VALUES (3, 'b'), (4, 'c')").await;
    let job = target
        .job(&db, &["t", "u"], "table = both_tables")
        .transform(r#"Sql { query = "select id as k, upper(v) as v from dual where v <> 'hidden'" }"#)
        .transform("Metadata { metadata_fields { RowKind = kind } }");
    job.catch_up().await;
    let all = "SELECT * FROM both_tables ORDER BY k";
    let right = target.rows(all).await;
    target
        .execute("UPDATE both_tables SET k = 2 WHERE k = 1; UPDATE both_tables SET v = 'x' WHERE k = 3; DELETE FROM both_tables WHERE k = 4")
        .await;
    assert!(repair(&job).run().await.succeeded().stdout.contains("repaired: 4"));
    assert_eq!(target.rows(all).await, right);
}

async fn rows_that_may_be_another_jobs_are_left(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, v text").await;
    let other = server.database().await;
    other.create_table("t", "id int PRIMARY KEY, v text").await;
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'a')").await;
    other.execute("INSERT INTO t VALUES (3, 'b')").await;
    let [job, others] = [&db, &other].map(|db| target.job(db, &["t"], ""));
    others.catch_up().await;
    repair(&job).run().await.exited(2).logged(&["another job"]);
    job.catch_up().await;
    db.wait_until_released(&job.slot).await;
    target
        .execute(
            "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x', gauss_cdc_shard = NULL WHERE id = 2;
             INSERT INTO t VALUES (4, 'x', NULL), (5, 'x', '?'), (6, 'x', 'gone:d.public.t')",
        )
        .await;
    let found = repair(&job).run().await.exited(1).logged(&["(3, as (id=4), (id=5), (id=6)): no shard"]);
    assert!(found.stdout.contains("differences: 3;") && found.stdout.contains("; repaired: 2\n"), "{found}");
    let rows = target.rows("SELECT id, v FROM t ORDER BY id").await;
    assert_eq!(rows, ["1|a", "2|a", "3|b", "4|x", "5|x", "6|x"]);
}

async fn a_row_that_the_target_alters_is_left(server: Server) {
    let (db, target) = pair(&server, To::Same, "v text").await;
    db.execute("INSERT INTO t VALUES ('a'), ('B')").await;
    target
        .execute(
            "CREATE TABLE t (v text);
             CREATE FUNCTION shout() RETURNS trigger AS $$ BEGIN NEW.v := upper(NEW.v); RETURN NEW; END $$ LANGUAGE plpgsql;
             CREATE TRIGGER shout BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE shout()",
        )
        .await;
    let job = target.job(&db, &["t"], "fire_triggers = true").source("startup.mode", "latest");
    let found = repair(&job).run().await.exited(1).logged(&["even when written anew"]);
    assert!(found.stdout.contains("; repaired: 1\n"), "{found}");
    assert_eq!(target.rows("SELECT v FROM t").await, ["B"]);
}

async fn rows_are_deleted_whatever_their_types(server: Server, to: To) {
    let columns = "a bool, b bytea, c float4, d float8, e numeric, f timestamptz, g date, h time, i jsonb, j int[], \
                   k char(4), l uuid, m text";
    let (db, target) = pair(&server, to, columns).await;
    db.execute(
        r#"INSERT INTO t VALUES (true, '\x00ff', 0.1, 0.1, 1.50, '2024-03-09 08:05:00.25+08', '2024-03-09', '08:05',
           '{"a": [1]}', '{1,NULL}', 'a', md5('a')::uuid, 'it''s \ 订')"#,
    )
    .await;
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    target.execute("INSERT INTO t SELECT * FROM t").await;
    assert!(repair(&job).run().await.succeeded().stdout.contains("equal; rows: 1; repaired: 1"));
}

async fn a_row_that_changes_meanwhile_is_left_to_the_job(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY, v text").await;
    let Target::Postgres(copy) = &target else { unreachable!() };
    db.execute("INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old')").await;
    let job = target.job(&db, &["t"], "");
    let mut running = job.streaming().await;
    running.wait_until_confirmed(&db, &job.slot).await;
    target.execute("DELETE FROM t").await;
    // The repair has read and written the old rows when these changes commit.
    let writer = db.session();
    writer
        .execute("START TRANSACTION; UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2")
        .await;
    let repairing = repair(&job).start();
    copy.wait_for_row(
        "SELECT 1 FROM pg_locks a JOIN pg_locks b USING (pid, relation)
         WHERE relation = 't'::regclass AND a.mode = 'ShareRowExclusiveLock' AND b.mode = 'RowExclusiveLock'",
    )
    .await;
    writer.execute("COMMIT").await;
    let repaired = repairing.finish().await.succeeded();
    assert!(repaired.stdout.contains("repaired: 1\n  repaired: missing (id=3)"), "{repaired}");
    assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, ["1|new", "3|old"]);
}

async fn a_parent_row_may_come_after_its_child(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY").await;
    let child = "id int PRIMARY KEY, parent int REFERENCES t";
    db.create_table("child", child).await;
    db.execute("INSERT INTO t VALUES (1); INSERT INTO child VALUES (1, 1)").await;
    target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child ({child})")).await;
    repair(&target.job(&db, &["child", "t"], "fire_triggers = true")).run().await.succeeded();
    target.assert_matches(&db, &["child", "t"]).await;
}
