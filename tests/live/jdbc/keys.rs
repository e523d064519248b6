//! Keys that change, that repeat, and that the target compares otherwise than the source.

use super::{follow, obey, pair, resnapshot};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        a_new_key_stops_with_ddl_that_works,
        a_declared_key_may_repeat_within_a_transaction,
        a_declared_key_that_stays_repeated_stops_the_job,
    ];
    cases.push(case!(keys_that_only_the_target_finds_equal_stop_the_job));
    cases.push(case!(keys_that_only_the_source_finds_equal_do_not_double));
    cases
}

async fn a_new_key_stops_with_ddl_that_works(server: Server, to: To) {
    for new_key in [", ADD PRIMARY KEY (id, a)", ""] {
        let (db, target) = pair(&server, to, "id int PRIMARY KEY, a varchar(9) NOT NULL").await;
        let job = target.job(&db, &["t"], "");
        follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'a')").await;
        db.execute(&format!("ALTER TABLE t DROP CONSTRAINT t_pkey{new_key}")).await;
        db.execute("INSERT INTO t VALUES (1, 'other')").await;
        assert!(!obey(&target, &job).await.contains("DELETE"));
        assert_eq!(target.rows("SELECT * FROM t").await, ["1|a"]);
        follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'third')").await;
    }
}

/// One job for each way of declaring `id` to be the key.
async fn declaring(server: &Server, to: To, options: &str) -> Vec<(Database, Target, Job)> {
    let mut jobs = Vec::new();
    for is_at_source in [false, true] {
        let (db, target) = pair(server, to, "id int, v text").await;
        let config = serde_json::json!([{ "table": db.qualify("t"), "primaryKeys": ["id"] }]);
        let job = match is_at_source {
            true => target.job(&db, &["t"], options).source("table-names-config", config),
            false => target.job(&db, &["t"], &format!("primary_keys = [id]\n{options}")),
        };
        follow(&db, &target, &job, "INSERT INTO t SELECT g, 'v' || g / 2 FROM generate_series(1, 100) g")
            .await;
        jobs.push((db, target, job));
    }
    jobs
}

async fn a_declared_key_may_repeat_within_a_transaction(server: Server, to: To) {
    for (db, target, job) in declaring(&server, to, "").await {
        let passing = "INSERT INTO t VALUES (5, 'twin'); DELETE FROM t WHERE v = 'twin'";
        follow(&db, &target, &job, &format!("UPDATE t SET id = id + 1; {passing}")).await;
    }
}

async fn a_declared_key_that_stays_repeated_stops_the_job(server: Server, to: To) {
    for options in ["", "create_index = false"] {
        for (db, target, job) in declaring(&server, to, options).await {
            db.execute("INSERT INTO t VALUES (2, 'twin')").await;
            job.try_catch_up().await.exited(1).logged(&["no two rows ever share"]);
            assert_eq!(target.rows("SELECT v FROM t WHERE id = 2").await, ["v1"]);
            db.execute("DELETE FROM t WHERE v = 'twin'").await;
            resnapshot(&job).await;
            follow(&db, &target, &job, "DELETE FROM t WHERE id = 1").await;
        }
    }
}

async fn keys_that_only_the_target_finds_equal_stop_the_job(server: Server) {
    for (key, twin) in [("char(4) PRIMARY KEY", "1 "), ("numeric PRIMARY KEY", "1.0"), ("int", "01")] {
        let (db, target) = pair(&server, To::Same, "id text PRIMARY KEY, n int").await;
        target.execute(&format!("CREATE TABLE t (id {key}, n int)")).await;
        let job = target.job(&db, &["t"], "");
        db.execute("INSERT INTO t VALUES ('1', 1)").await;
        job.catch_up().await;
        db.execute(&format!("INSERT INTO t VALUES ('{twin}', 2)")).await;
        job.try_catch_up().await.exited(1).logged(&["the source's types"]);
        assert_eq!(target.rows("SELECT n FROM t").await, ["1"]);
    }
}

async fn keys_that_only_the_source_finds_equal_do_not_double(server: Server) {
    let (db, target) = pair(&server, To::Same, "id numeric PRIMARY KEY, n int").await;
    target.execute("CREATE TABLE t (id text PRIMARY KEY, n int)").await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (1.0, 1)").await;
    follow(&db, &target, &job, "UPDATE t SET id = 1.00").await;
}
