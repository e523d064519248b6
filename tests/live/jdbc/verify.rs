//! `gauss-cdc verify`.

use super::{pair, verify};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        each_differing_key_is_listed,
        keyless_rows_are_counted,
        what_cannot_be_compared_is_said,
        under_writes_only_real_differences_are_listed,
    ];
    cases.push(case!(a_table_that_differs_everywhere_is_listed_in_several_scans).postgres_only());
    cases.push(case!(a_row_that_never_holds_still_is_found_equal));
    cases.push(case!(rows_that_the_job_has_not_passed_are_undecided).alone());
    cases
}

fn differences(finished: &Finished) -> Vec<&str> {
    finished.stdout.lines().filter_map(|line| line.strip_prefix("  ")).collect()
}

async fn each_differing_key_is_listed(server: Server, to: To) {
    let (db, target) = pair(&server, to, "a text, b int, v text, PRIMARY KEY (a, b)").await;
    db.execute("INSERT INTO t SELECT substr('aB_订', g % 4 + 1, 1), g, 'v' FROM generate_series(1, 5000) g")
        .await;
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    assert!(verify(&job).await.succeeded().stdout.contains("equal; rows: 5000"));
    target
        .execute(
            "DELETE FROM t WHERE b = 3; UPDATE t SET v = 'V' WHERE b = 40; UPDATE t SET v = NULL WHERE b = 400;
             INSERT INTO t VALUES ('b', 4001, 'v')",
        )
        .await;
    let expected =
        ["changed (a=a, b=40)", "missing (a=订, b=3)", "changed (a=a, b=400)", "extra (a=b, b=4001)"];
    let found = verify(&job).await.exited(1);
    assert!(
        differences(&found).len() == 4 && expected.iter().all(|line| differences(&found).contains(line)),
        "{found}"
    );
    let limited = job.command("verify").args(&["--limit", "1"]).run().await.exited(1);
    assert!(differences(&limited).len() == 1 && limited.stdout.contains("more than 1"), "{limited}");
}

async fn keyless_rows_are_counted(server: Server, to: To) {
    let (db, target) = pair(&server, to, "n int").await;
    db.execute("INSERT INTO t VALUES (1), (1), (2)").await;
    target.execute("CREATE TABLE t (n int); INSERT INTO t VALUES (2), (NULL), (NULL)").await;
    let found = verify(&target.job(&db, &["t"], "")).await.exited(1);
    assert_eq!(differences(&found), ["missing (n=1)", "extra (n=NULL)"]);
    assert_eq!(db.slots().await, [""; 0]);
}

async fn what_cannot_be_compared_is_said(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, v text").await;
    let job = target.job(&db, &["t"], "");
    assert!(verify(&job).await.exited(1).stdout.contains("no such table"));
    target.execute("CREATE TABLE t (id int)").await;
    assert!(verify(&job).await.exited(1).stdout.contains("has no column v"));
    verify(&job.tables(&["t", "typo"])).await.exited(2).logged(&["typo"]);
    verify(&db.job(&["t"])).await.exited(2).logged(&["a Jdbc sink"]);
}

async fn a_table_that_differs_everywhere_is_listed_in_several_scans(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY, n int").await;
    db.execute("INSERT INTO t SELECT g, 0 FROM generate_series(1, 110000) g").await;
    target.execute("CREATE TABLE t AS SELECT g AS id, 1 AS n FROM generate_series(1, 110000) g").await;
    let found =
        target.job(&db, &["t"], "").command("verify").args(&["--limit", "110000"]).run().await.exited(1);
    assert!(differences(&found).into_iter().eq((1..=110_000).map(|id| format!("changed (id={id})"))));
    assert!(found.stdout.contains("differences: 110000;"));
}

async fn under_writes_only_real_differences_are_listed(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    let workload = Workload::create(&db, Shape::ALL, 200).await;
    // The writers leave these keys alone.
    db.execute("INSERT INTO by_integer VALUES (-1, 0), (-2, 0); INSERT INTO keyless VALUES (-1, 0), (-1, 0)")
        .await;
    let job = target.job(&db, &workload.tables(), "");
    let (_running, writers) = (job.streaming().await, workload.write(&db, 2, 1).await);
    verify(&job).await.succeeded();
    target
        .execute(
            "DELETE FROM by_integer WHERE id = -1; UPDATE by_integer SET n = 1 WHERE id = -2;
             INSERT INTO by_integer VALUES (-3, 0, NULL); INSERT INTO keyless VALUES (-1, 0, NULL)",
        )
        .await;
    let found = verify(&job).await.exited(1);
    let expected = ["missing (id=-1)", "changed (id=-2)", "extra (id=-3)", "extra (id=-1, n=0, note=NULL)"];
    assert!(differences(&found) == expected && found.stdout.ends_with("2 not equal.\n"), "{found}");
    writers.stop().await;
}

async fn a_row_that_never_holds_still_is_found_equal(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY, n bigint").await;
    db.execute("INSERT INTO t VALUES (1, 0)").await;
    let job = target.job(&db, &["t"], "");
    let (_running, writer) = (job.streaming().await, db.session());
    let count = async {
        loop {
            writer.execute("UPDATE t SET n = n + 1; SELECT pg_sleep(0.002)").await;
        }
    };
    let verified = async {
        db.wait_for_row("SELECT 1 FROM t WHERE n > 10").await;
        verify(&job).await.succeeded()
    };
    tokio::select! { () = count => {}, _ = verified => {} }
}

async fn rows_that_the_job_has_not_passed_are_undecided(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY, n int").await;
    db.execute("INSERT INTO t VALUES (1, 0)").await;
    let job = target.job(&db, &["t"], "");
    let mut running = job.streaming().await;
    running.wait_until_confirmed(&db, &job.slot).await;
    target.execute("START TRANSACTION; LOCK TABLE t IN SHARE MODE").await;
    db.execute("UPDATE t SET n = 1").await;
    let found = job.command("verify").args(&["--timeout", "1"]).run().await.exited(1);
    let says = |text| found.stdout.contains(text);
    assert!(differences(&found).is_empty() && says("undecided: job") && says("(id=1)"), "{found}");
    target.execute("COMMIT").await;
    verify(&job).await.succeeded();

    running.stop().await.succeeded();
    db.wait_until_released(&job.slot).await;
    db.execute("UPDATE t SET n = 2").await;
    assert_eq!(differences(&verify(&job).await.exited(1).logged(&["is not running"])), ["changed (id=1)"]);
}
