//! Tables that are read again, as the target's readers see them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mysql_async::prelude::Queryable;

use super::{follow, pair, resnapshot};
use crate::support::*;

/// Enough rows for a merge to get a connection of its own.
const LARGE: u32 = 11_000;
const KEYED: &str = "id int PRIMARY KEY, v text";

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        a_reader_counts_every_row_under_writes_and_across_a_kill,
        a_crash_on_either_side_of_the_merge_is_safe,
        a_restart_goes_on_from_the_staged_rows_unless_they_are_gone,
        a_truncate_at_the_source_ends_a_reload,
        what_belongs_to_the_target_stays,
        a_key_without_a_unique_index_will_do,
        rows_may_trade_unique_values,
        refused_rows_can_be_mended_at_the_source,
        a_column_is_added_in_mid_reload,
        a_user_who_may_not_create_tables_can_reload,
        a_table_that_joins_is_created_and_not_emptied,
        drop_removes_its_own_staging_tables,
        other_tables_do_not_wait_for_a_merge,
        a_new_reload_replaces_a_slow_merge,
    ];
    cases.push(case!(a_foreign_key_in_force_is_respected));
    cases
}

/// A job that has copied this many rows of `t`, and an empty `other`. The target's last row is then
/// spoilt, so that it shows when `t` has been read again.
async fn spoilt(server: &Server, to: To, columns: &str, rows: u32, options: &str) -> (Database, Target, Job) {
    let (db, target) = pair(server, to, columns).await;
    db.create_table("other", KEYED).await;
    db.execute(&format!("INSERT INTO t SELECT g, 'v' || g FROM generate_series(1, {rows}) g")).await;
    let job = target.job(&db, &["t", "other"], options);
    job.catch_up().await;
    target.execute(&format!("UPDATE t SET v = 'spoilt' WHERE id = {rows}")).await;
    (db, target, job)
}

async fn is_spoilt(target: &Target) -> bool {
    !target.rows("SELECT 1 FROM t WHERE v = 'spoilt'").await.is_empty()
}

fn slowly(job: &Job, rows_per_second: u32) -> Job {
    job.clone().env("read_limit.rows_per_second", rows_per_second).source("snapshot.split.size", 500)
}

async fn contents(target: &Target) -> String {
    target.rows("SELECT * FROM t ORDER BY 1, 2").await.join(" ")
}

async fn staging_tables(target: &Target) -> Vec<String> {
    let schema = if let Target::MySql(db) = target { &db.name } else { "public" };
    let sql = format!("SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}'");
    let mut names = target.rows(&sql).await;
    names.retain(|name| {
        name.starts_with("gauss_cdc_")
            && !["gauss_cdc_checkpoint", "gauss_cdc_tables"].contains(&name.as_str())
    });
    names
}

async fn wait_for_staged_rows(running: &mut Running, target: &Target) {
    let has_rows =
        async |_: &Running| match staging_tables(target).await.iter().find(|it| it.ends_with("_rows")) {
            Some(name) => !target.rows(&format!("SELECT 1 FROM {name} LIMIT 1")).await.is_empty(),
            None => false,
        };
    running.wait_until("staged rows", has_rows).await;
}

/// Waits for the reload and the stream, and expects the target to be right.
async fn finish(mut running: Running, db: &Database, target: &Target, job: &Job) {
    let is_over = async |_: &Running| !is_spoilt(target).await && staging_tables(target).await.is_empty();
    running.wait_until("the reload to end", is_over).await;
    running.wait_until_confirmed(db, &job.slot).await;
    running.stop().await;
    target.assert_matches(db, &["t", "other"]).await;
}

async fn a_reader_counts_every_row_under_writes_and_across_a_kill(server: Server, to: To) {
    for (columns, options) in [(KEYED, ""), (KEYED, "is_exactly_once = true"), ("id int, v text", "")] {
        let (db, target, job) = spoilt(&server, to, columns, LARGE, options).await;
        let (session, stopping) = (db.session(), Arc::new(AtomicBool::new(false)));
        let is_stopping = Arc::clone(&stopping);
        // Each transaction leaves the number of rows as it was.
        let writer = tokio::spawn(async move {
            for n in (1..).take_while(|_| !is_stopping.load(Ordering::Relaxed)) {
                let (id, next) = (n * 997 % (LARGE - 2) + 1, n * 997 % (LARGE - 2) + 2);
                let sql = format!(
                    "UPDATE t SET v = 'w{n}' WHERE id IN ({id}, -{id}); UPDATE t SET id = -id WHERE id = {next};
                     INSERT INTO other VALUES ({n}, 'a')"
                );
                session.execute(&sql).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        let reader = async {
            while !stopping.load(Ordering::Relaxed) {
                assert_eq!(target.rows("SELECT count(*) FROM t").await, [LARGE.to_string()], "{columns}");
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let operator = async {
            let mut running = slowly(&job, 500).streaming().await;
            resnapshot(&job).await;
            wait_for_staged_rows(&mut running, &target).await;
            db.execute("INSERT INTO other VALUES (0, 'meanwhile')").await;
            let has_come =
                async |_: &Running| !target.rows("SELECT 1 FROM other WHERE id = 0").await.is_empty();
            running.wait_until("another table's change", has_come).await;
            running.kill().await;
            assert!(is_spoilt(&target).await, "the other table waited for the reload");
            db.wait_until_released(&job.slot).await;
            let mut running = slowly(&job, 10_000).start();
            running.wait_until("the merge", async |_| !is_spoilt(&target).await).await;
            stopping.store(true, Ordering::Relaxed);
            running
        };
        let ((), running) = tokio::join!(reader, operator);
        writer.await.unwrap();
        finish(running, &db, &target, &job).await;
    }
}

async fn a_crash_on_either_side_of_the_merge_is_safe(server: Server, to: To) {
    for (columns, side) in [(KEYED, "before"), ("id int, v text", "after")] {
        let (db, target, job) = spoilt(&server, to, columns, LARGE, "").await;
        resnapshot(&job).await;
        let point = format!("jdbc-{side}-merge-commit:1");
        assert!(job.command("run").env("GAUSS_CDC_FAIL_POINT", point).run().await.crashed());
        assert_eq!(is_spoilt(&target).await, side == "before");
        db.wait_until_released(&job.slot).await;
        follow(&db, &target, &job, r"UPDATE t SET v = 'é''\' WHERE id = 1; DELETE FROM t WHERE id = 2").await;
        assert_eq!(staging_tables(&target).await, [""; 0]);
    }
}

async fn a_restart_goes_on_from_the_staged_rows_unless_they_are_gone(server: Server, to: To) {
    for are_gone in [false, true] {
        let (db, target, job) = spoilt(&server, to, KEYED, 3000, "").await;
        let mut running = slowly(&job, 200).streaming().await;
        resnapshot(&job).await;
        wait_for_staged_rows(&mut running, &target).await;
        running.kill().await;
        db.wait_until_released(&job.slot).await;
        let staging = staging_tables(&target).await.into_iter().find(|it| it.ends_with("_rows")).unwrap();
        let sql = if are_gone { "DROP TABLE {}" } else { "UPDATE {} SET v = 'staged' WHERE id = 1" };
        target.execute(&sql.replace("{}", &staging)).await;
        job.catch_up().await;
        let first = if are_gone { "v1" } else { "staged" };
        assert_eq!(target.rows("SELECT v FROM t WHERE id IN (1, 3000) ORDER BY id").await, [first, "v3000"]);
        assert_eq!(target.rows("SELECT count(*) FROM t").await, ["3000"]);
    }
}

async fn a_truncate_at_the_source_ends_a_reload(server: Server, to: To) {
    let (db, target, job) = spoilt(&server, to, KEYED, LARGE, "").await;
    let mut running = slowly(&job, 2000).streaming().await;
    resnapshot(&job).await;
    wait_for_staged_rows(&mut running, &target).await;
    db.execute(&format!("{}; INSERT INTO t VALUES (1, 'after')", server.emptying(&["t"]).await)).await;
    finish(running, &db, &target, &job).await;
}

async fn a_key_without_a_unique_index_will_do(server: Server, to: To) {
    for (columns, options) in [(KEYED, ""), ("id int, v text", "primary_keys = [v]")] {
        let (db, target) = pair(&server, to, columns).await;
        target.execute("CREATE TABLE t (id int, v text)").await;
        let job = target.job(&db, &["t"], options);
        follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
        target.execute("INSERT INTO t VALUES (1, 'a'), (3, 'c')").await;
        resnapshot(&job).await;
        follow(&db, &target, &job, "UPDATE t SET id = 4 WHERE id = 2").await;
    }
}

async fn what_belongs_to_the_target_stays(server: Server, to: To) {
    let (db, target) = pair(&server, to, KEYED).await;
    db.execute("INSERT INTO t VALUES (1, 'same'), (2, 'CASE'), (4, 'set'), (5, NULL)").await;
    target.execute("CREATE TABLE t (id int PRIMARY KEY, v varchar(9), own int DEFAULT 0)").await;
    target.execute("CREATE VIEW seen AS SELECT id FROM t").await;
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    target.execute("DELETE FROM t").await;
    target.execute("INSERT INTO t VALUES (1, 'same', 1), (2, 'case', 2), (3, 'gone', 3), (4, NULL, 4)").await;
    let version = if to == To::Same { "SELECT xmin FROM t WHERE id = 1" } else { "SELECT 1" };
    let untouched = target.rows(version).await;
    resnapshot(&job).await;
    job.catch_up().await;
    assert_eq!(contents(&target).await, "1|same|1 2|CASE|2 4|set|4 5|NULL|0");
    assert_eq!(target.rows(version).await, untouched);
    assert_eq!(target.rows("SELECT count(*) FROM seen").await, ["4"]);
    assert_eq!(staging_tables(&target).await, [""; 0]);
}

async fn rows_may_trade_unique_values(server: Server, to: To) {
    for (own, expected) in [("", "1|b 2|a 4|c"), (", own int", "1|b|1 2|a|2 4|c|NULL")] {
        let (db, target) = pair(&server, to, KEYED).await;
        db.execute("INSERT INTO t VALUES (1, 'b'), (2, 'a'), (4, 'c')").await;
        target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, v varchar(9) UNIQUE{own})")).await;
        let job = target.job(&db, &["t"], "");
        job.catch_up().await;
        target.execute("DELETE FROM t; INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')").await;
        if !own.is_empty() {
            target.execute("UPDATE t SET own = id").await;
        }
        resnapshot(&job).await;
        job.catch_up().await;
        assert_eq!(contents(&target).await, expected);
    }
}

async fn refused_rows_can_be_mended_at_the_source(server: Server, to: To) {
    for rows in [3, LARGE] {
        let (db, target, job) = spoilt(&server, to, "id int PRIMARY KEY, v varchar(9)", rows, "").await;
        db.execute("UPDATE t SET v = 'v1' WHERE id = 2").await;
        job.catch_up().await;
        target.execute("UPDATE t SET v = 'v2' WHERE id = 2; CREATE UNIQUE INDEX one_each ON t (v)").await;
        resnapshot(&job).await;
        job.try_catch_up().await.exited(1).logged(&["read again into", "mend them at the source"]);
        assert!(is_spoilt(&target).await);
        db.execute("UPDATE t SET v = 'mended' WHERE id = 2").await;
        finish(job.clone().env("checkpoint.interval", 1000).start(), &db, &target, &job).await;
    }
}

async fn a_column_is_added_in_mid_reload(server: Server, to: To) {
    let (db, target, job) = spoilt(&server, to, KEYED, 3000, "").await;
    let mut running = slowly(&job, 1000).streaming().await;
    resnapshot(&job).await;
    wait_for_staged_rows(&mut running, &target).await;
    db.execute("ALTER TABLE t ADD COLUMN w int").await;
    db.execute("UPDATE t SET w = id WHERE id IN (1, 2999)").await;
    finish(running, &db, &target, &job).await;
}

/// A sink for a user who may only change the rows of `t`, and perhaps create temporary tables.
async fn restricted_sink(server: &Server, target: &Target, may_create_temporary: bool) -> String {
    let user = match target {
        Target::Postgres(db) => {
            let user = server.create_user("").await.user;
            db.execute(&format!(
                "REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT USAGE ON SCHEMA public TO {user}"
            ))
            .await;
            let verb = if may_create_temporary {
                "GRANT TEMP ON DATABASE {} TO"
            } else {
                "REVOKE TEMP ON DATABASE {} FROM"
            };
            db.execute(&format!("{} PUBLIC", verb.replace("{}", &db.name))).await;
            user
        }
        Target::MySql(MySql { name, password, .. }) => {
            target.execute(&format!("CREATE USER {name} IDENTIFIED BY '{password}'")).await;
            if may_create_temporary {
                target.execute(&format!("GRANT CREATE TEMPORARY TABLES ON {name}.* TO {name}")).await;
            }
            name.clone()
        }
    };
    target.execute(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {user}")).await;
    let schema = if matches!(target, Target::Postgres(_)) { "schema = public" } else { "" };
    target.sink(&format!("user = {user}, enable_upsert = false\n{schema}"))
}

async fn a_user_who_may_not_create_tables_can_reload(server: Server, to: To) {
    for (may_create_temporary, warning) in [(true, "cannot stage"), (false, "will see it empty")] {
        let (db, target) = (server.database().await, Target::new(&server, to).await);
        db.create_numbered("t", 3000).await;
        target.execute(&format!("CREATE TABLE t ({KEYED})")).await;
        let job = db.job(&["t"]).sink(restricted_sink(&server, &target, may_create_temporary).await);
        job.catch_up().await;
        target.execute("UPDATE t SET v = 'spoilt'").await;
        let mut running = slowly(&job, 200).streaming().await;
        resnapshot(&job).await;
        running.wait_for_log(warning).await;
        db.execute("UPDATE t SET v = 'second' WHERE id = 1").await;
        running.wait_until_confirmed(&db, &job.slot).await;
        let killed = running.kill().await;
        let kept = if may_create_temporary { "3000" } else { "0" };
        assert_eq!(target.rows("SELECT count(*) FROM t WHERE v = 'spoilt'").await, [kept], "{killed}");
        db.wait_until_released(&job.slot).await;
        follow(&db, &target, &job, "DELETE FROM t WHERE id = 2").await;
    }
}

async fn a_table_that_joins_is_created_and_not_emptied(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    db.create_table("first", KEYED).await;
    target.execute(&format!("CREATE TABLE t ({KEYED}); INSERT INTO t VALUES (9, 'own')")).await;
    let job = target.job(&db, &[], "data_save_mode = DROP_DATA").source("table-pattern", r".*\.public\..*");
    let mut running = job.streaming().await;
    db.create_numbered("t", 1).await;
    db.create_table("vacant", KEYED).await;
    let schema = if let Target::MySql(db) = &target { &db.name } else { "public" };
    let sql = format!(
        "SELECT 1 FROM information_schema.tables WHERE table_schema = '{schema}' AND table_name = 'vacant'"
    );
    running.wait_until("the empty table", async |_| !target.rows(&sql).await.is_empty()).await;
    running.wait_until("the row", async |_| contents(&target).await == "1|first 9|own").await;

    target.execute("ALTER TABLE t RENAME TO aside").await;
    resnapshot(&job).await;
    running.wait_for_log("merged the rows").await;
    running.stop().await;
    assert_eq!(contents(&target).await, "1|first");
}

async fn drop_removes_its_own_staging_tables(server: Server, to: To) {
    let (db, target, job) = spoilt(&server, to, KEYED, 3000, "").await;
    let mut running = slowly(&job, 200).streaming().await;
    resnapshot(&job).await;
    wait_for_staged_rows(&mut running, &target).await;
    running.stop().await;
    db.wait_until_released(&job.slot).await;
    let anothers = "gauss_cdc_0123456789abcdef_0123456789abcdef_rows";
    target.execute(&format!("CREATE TABLE {anothers} (id int)")).await;
    job.command("drop").run().await.succeeded();
    assert_eq!(staging_tables(&target).await, [anothers]);
    assert_eq!(target.rows("SELECT count(*) FROM t").await, ["3000"]);
}

async fn a_foreign_key_in_force_is_respected(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY, boss int").await;
    let user = server.create_user("").await.user;
    let setup = format!(
        "CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t); CREATE TABLE child (id int REFERENCES t);
         GRANT ALL ON t TO {user}; GRANT ALL ON SCHEMA public TO {user}"
    );
    target.execute(&setup).await;
    let job = db.job(&["t"]).sink(target.sink(&format!("user = {user}, schema = public")));
    follow(&db, &target, &job, "INSERT INTO t VALUES (3, NULL), (2, 3)").await;
    target
        .execute("DELETE FROM t; INSERT INTO t VALUES (1, NULL), (2, 1); INSERT INTO child VALUES (2)")
        .await;
    resnapshot(&job).await;
    job.catch_up().await;
    assert_eq!(contents(&target).await, "2|3 3|NULL");
}

/// Has `t` read again, with a lock in the way of its merge until the second result is dropped.
async fn slow_merge(target: &Target, job: &Job) -> (Running, Box<dyn Send>) {
    let sql = format!("START TRANSACTION; SELECT 1 FROM t WHERE id = {LARGE} FOR UPDATE");
    let lock: Box<dyn Send> = match target {
        Target::Postgres(db) => {
            let session = db.session();
            session.execute(&sql).await;
            Box::new(session)
        }
        Target::MySql(MySql { port, name, user, password }) => {
            let options = mysql_async::OptsBuilder::default().tcp_port(*port).prefer_socket(false);
            let options = options.user(Some(*user)).pass(Some(*password)).db_name(Some(name));
            let mut connection = mysql_async::Conn::new(options).await.unwrap();
            connection.query_drop(sql).await.unwrap();
            Box::new(connection)
        }
    };
    let mut running = job.streaming().await;
    resnapshot(job).await;
    running.wait_for_log("merging the rows").await;
    (running, lock)
}

async fn other_tables_do_not_wait_for_a_merge(server: Server, to: To) {
    let (db, target, job) = spoilt(&server, to, KEYED, LARGE, "").await;
    let (mut running, lock) = slow_merge(&target, &job).await;
    let long = r"UPDATE t SET v = repeat('é''\', 300000) WHERE id = 1; INSERT INTO other VALUES (1, 'a')";
    db.execute(long).await;
    running.wait_until_confirmed(&db, &job.slot).await;
    running.kill().await;
    db.wait_until_released(&job.slot).await;

    let mut running = job.streaming().await;
    db.execute(
        "UPDATE t SET id = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO other VALUES (2, 'b')",
    )
    .await;
    db.execute("ALTER TABLE t ADD COLUMN w int").await;
    db.execute("UPDATE t SET w = 1 WHERE id = 3").await;
    running.wait_until_confirmed(&db, &job.slot).await;
    target.assert_matches(&db, &["other"]).await;
    assert!(is_spoilt(&target).await);
    drop(lock);
    finish(running, &db, &target, &job).await;
}

async fn a_new_reload_replaces_a_slow_merge(server: Server, to: To) {
    let (db, target, job) = spoilt(&server, to, KEYED, LARGE, "").await;
    let (mut running, lock) = slow_merge(&target, &job).await;
    db.execute("DELETE FROM t WHERE id = 1").await;
    resnapshot(&job).await;
    running
        .wait_until("a second merge", async |it| it.stderr().matches("merging the rows").count() > 1)
        .await;
    db.execute("DELETE FROM t WHERE id = 2").await;
    drop(lock);
    finish(running, &db, &target, &job).await;
}
