//! `gauss-cdc verify`.

use super::{pair, verify};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        each_differing_key_is_listed,
        keyless_rows_are_counted,
        what_cannot_be_compared_is_said
    ];
    cases.push(case!(a_table_that_differs_everywhere_is_listed_in_several_scans).postgres_only());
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
