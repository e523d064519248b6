//! A target that follows its source's DDL, with `schema-changes.enabled`.

use super::pair;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    on_each_target![
        columns_are_followed_in_place,
        a_reload_brings_any_shape_and_key,
        a_large_table_is_refitted,
        a_crash_at_any_step_is_safe,
        an_empty_table_that_was_altered_before_a_crash_is_the_same_table,
        a_renamed_table_keeps_its_target,
        dropped_columns_can_be_kept,
        the_targets_own_constraints_make_room,
    ]
}

async fn following(server: &Server, to: To, options: &str) -> (Database, Target, Job) {
    let (db, target) = pair(server, to, "id int PRIMARY KEY, a varchar(5) NOT NULL, b text").await;
    db.execute("INSERT INTO t VALUES (1, 'a1', 'b1'), (2, 'a2', 'b2')").await;
    let job = target.job(&db, &[], options).source("table-pattern", r".*\.public\.[tu]");
    let job = job.source("schema-changes.enabled", true);
    job.catch_up().await;
    (db, target, job)
}

/// Runs each statement in a transaction of its own.
async fn migrate(db: &Database, script: &str) {
    for sql in script.split(';') {
        db.execute(sql).await;
    }
}

async fn columns_are_followed_in_place(server: Server, to: To) {
    let (db, target, job) = following(&server, to, "").await;
    for script in [
        "INSERT INTO t VALUES (3, 'a3', 'b3'); ALTER TABLE t RENAME a TO c; UPDATE t SET c = 'c' WHERE id = 1",
        "ALTER TABLE t ALTER c TYPE varchar(20), ALTER c DROP NOT NULL; INSERT INTO t VALUES (4, 'rather longer'), (5, NULL)",
        "ALTER TABLE t ADD d text DEFAULT 'it''s'; INSERT INTO t VALUES (6, 'c', 'b', NULL)",
        "ALTER TABLE t DROP b; ALTER TABLE t RENAME id TO k",
    ] {
        migrate(&db, script).await;
        let finished = job.catch_up().await;
        // PostgreSQL 10 rewrites a table for any default.
        let rewrites =
            script.contains("DEFAULT") && !server.is_opengauss() && server.major_version().await < 11;
        assert!(
            finished.stderr.contains("read again") == rewrites && !finished.stderr.contains("retry"),
            "{finished}"
        );
        target.assert_mirrors(&db, "t").await;
    }
}

async fn a_reload_brings_any_shape_and_key(server: Server, to: To) {
    let (db, target, job) = following(&server, to, "").await;
    for script in [
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b; INSERT INTO t VALUES (3, 'b', 'rather long')",
        "ALTER TABLE t ALTER a TYPE int USING length(a)",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, b); INSERT INTO t VALUES (1, 'twin', NULL)",
        "ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t SELECT * FROM t",
        "CREATE TABLE n (code text PRIMARY KEY, a date); ALTER TABLE n REPLICA IDENTITY FULL;
         INSERT INTO n VALUES ('a', NULL), ('A', NULL); DROP TABLE t; ALTER TABLE n RENAME TO t",
        "ALTER TABLE t ALTER code TYPE int USING ascii(code)",
    ] {
        migrate(&db, script).await;
        job.catch_up().await;
        target.assert_mirrors(&db, "t").await;
    }
    db.execute("DELETE FROM t WHERE code = 65").await;
    assert!(!job.catch_up().await.stderr.contains("no unique index"));
    target.assert_mirrors(&db, "t").await;
}

async fn a_large_table_is_refitted(server: Server, to: To) {
    let (db, target, job) = following(&server, to, "").await;
    target
        .execute("ALTER TABLE t ADD COLUMN own int; UPDATE t SET own = id; CREATE INDEX mine ON t (own)")
        .await;
    db.execute("INSERT INTO t SELECT g, 'a' FROM generate_series(3, 11000) g").await;
    let mut running = job.streaming().await;
    migrate(&db, "ALTER TABLE t ALTER id TYPE bigint, DROP b; INSERT INTO t VALUES (5000000000, 'big')")
        .await;
    running.wait_for_log("merging the rows").await;
    migrate(&db, "ALTER TABLE t RENAME a TO c; UPDATE t SET c = 'c' WHERE id = 1").await;
    running.wait_until_confirmed(&db, &job.slot).await;
    running.stop().await;
    job.catch_up().await;
    super::verify(&job).await.succeeded();
    assert_eq!(target.columns("t").await, ["c", "id", "own"]);
    assert_eq!(target.rows("SELECT sum(own) FROM t").await, ["3"]);
}

async fn a_crash_at_any_step_is_safe(server: Server, to: To) {
    for point in ["jdbc-after-ddl", "jdbc-before-commit"] {
        let (db, target, job) = following(&server, to, "").await;
        for (table, script) in [
            (
                "t",
                "UPDATE t SET a = 'old'; ALTER TABLE t RENAME a TO c; ALTER TABLE t ADD d int DEFAULT 7; UPDATE t SET d = 1 WHERE id = 1",
            ),
            (
                "t",
                "ALTER TABLE t ALTER b TYPE int USING id, DROP CONSTRAINT t_pkey; ALTER TABLE t ADD PRIMARY KEY (b)",
            ),
            ("u", "ALTER TABLE t RENAME TO u; UPDATE u SET c = 'new' WHERE id = 2"),
        ] {
            migrate(&db, script).await;
            // Each run gets one step further than the last.
            for step in 1.. {
                let run = job.command("run").args(&["--until-caught-up"]);
                let finished = run.env("GAUSS_CDC_FAIL_POINT", format!("{point}:{step}")).run().await;
                if !finished.crashed() {
                    finished.succeeded();
                    break;
                }
                db.wait_until_released(&job.slot).await;
            }
            target.assert_mirrors(&db, table).await;
        }
    }
}

async fn an_empty_table_that_was_altered_before_a_crash_is_the_same_table(server: Server, to: To) {
    let (db, target, job) = following(&server, to, "").await;
    db.execute("DELETE FROM t").await;
    job.catch_up().await;
    db.execute("ALTER TABLE t ADD c int; INSERT INTO t VALUES (1, 'a', 'b', 1)").await;
    assert!(job.command("run").env("GAUSS_CDC_FAIL_POINT", "jdbc-after-ddl:1").run().await.crashed());
    db.wait_until_released(&job.slot).await;
    // MySQL's stamp is a time in seconds, which the DDL need not have changed.
    target.execute(r#"UPDATE gauss_cdc_tables SET body = replace(body, '"stamp":"20', '"stamp":"19')"#).await;
    job.catch_up().await;
    target.assert_mirrors(&db, "t").await;
}

async fn a_renamed_table_keeps_its_target(server: Server, to: To) {
    let (db, target, job) = following(&server, to, "").await;
    target.execute("ALTER TABLE t ADD COLUMN own int; UPDATE t SET own = id").await;
    migrate(&db, "UPDATE t SET a = 'x'; ALTER TABLE t RENAME TO u; DELETE FROM u WHERE id = 1").await;
    for _ in 0..2 {
        job.catch_up().await;
        assert_eq!(target.rows("SELECT * FROM u").await, ["2|x|b2|2"]);
    }
    assert_eq!(target.columns("t").await, [""; 0]);

    // A table that the job did not create is not dropped.
    target.execute("CREATE TABLE t (id int PRIMARY KEY, mine int)").await;
    db.execute("ALTER TABLE u RENAME TO t").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT id, a, b, mine FROM t").await, ["2|x|b2|NULL"]);
}

async fn dropped_columns_can_be_kept(server: Server, to: To) {
    let (db, target, job) = following(&server, to, "keep_dropped_columns = true").await;
    for script in [
        "ALTER TABLE t DROP a; INSERT INTO t VALUES (3, 'b3')",
        "ALTER TABLE t ADD a int; UPDATE t SET a = 1 WHERE id = 1",
    ] {
        migrate(&db, script).await;
        job.catch_up().await;
    }
    assert_eq!(target.rows("SELECT a, a_old1 FROM t ORDER BY id").await, ["1|a1", "NULL|a2", "NULL|NULL"]);
}

async fn the_targets_own_constraints_make_room(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    let mood = "CREATE TYPE mood AS ENUM ('sad')";
    db.execute(mood).await;
    db.create_table("t", "id int PRIMARY KEY, m mood, v text").await;
    let own = if to == To::Same { "mood" } else { "enum('sad')" };
    if to == To::Same {
        target.execute(mood).await;
    }
    target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, m {own}, v text NOT NULL)")).await;
    let job = target.job(&db, &["t"], "").source("schema-changes.enabled", true);
    for script in [
        "INSERT INTO t VALUES (1, 'sad', 'a')",
        "ALTER TYPE mood ADD VALUE 'it''s ok'; INSERT INTO t VALUES (2, 'it''s ok', 'b'), (3, 'it''s ok', NULL)",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
    ] {
        migrate(&db, script).await;
        job.catch_up().await;
        target.assert_mirrors(&db, "t").await;
    }
}
