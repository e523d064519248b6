//! Which table the rows go to, and what else is there: other jobs, triggers and heirs.

use super::{follow, pair, resnapshot};
use crate::support::*;

const COLUMNS: &str = "id int PRIMARY KEY, v text";

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        a_new_destination_is_filled_unless_it_holds_rows,
        a_target_that_is_replaced_under_the_job_is_filled,
        a_job_that_copies_the_same_table_is_not_wiped,
        a_table_that_joins_at_the_latest_position_keeps_its_target,
    ];
    cases.push(case!(triggers_are_named_and_fire_as_asked).postgres_only());
    cases.push(case!(heirs_of_the_target_keep_their_rows).postgres_only());
    cases
}

async fn a_new_destination_is_filled_unless_it_holds_rows(server: Server, to: To) {
    let (db, target) = pair(&server, to, COLUMNS).await;
    let job = db.job(&["t"]);
    let into = |options| job.clone().sink(target.sink(options));
    follow(&db, &target, &into(""), "INSERT INTO t VALUES (1, 'a')").await;
    target.execute("ALTER TABLE t ADD COLUMN own int; ALTER TABLE t DROP COLUMN own").await;
    assert!(!into("").catch_up().await.stderr.contains("read again"));
    target.execute("DROP TABLE t").await;
    follow(&db, &target, &into(""), "INSERT INTO t VALUES (2, 'b')").await;
    into("tablePrefix = x_").catch_up().await;
    assert_eq!(target.rows("SELECT count(*) FROM x_t").await, ["2"]);
    into("").try_catch_up().await.exited(1).logged(&["holds rows already"]);
    resnapshot(&into("")).await;
    follow(&db, &target, &into(""), "DELETE FROM t WHERE id = 1").await;
}

async fn a_target_that_is_replaced_under_the_job_is_filled(server: Server, to: To) {
    let (db, target) = pair(&server, to, COLUMNS).await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (0, 'a')").await;
    let mut running = job.streaming().await;
    let again = format!("DROP TABLE t; CREATE TABLE t ({COLUMNS})");
    // MySQL tells a table's age only to the second.
    for (id, sql) in [(1, "DROP TABLE t"), (2, &again)].into_iter().take(if to == To::Same { 2 } else { 1 }) {
        target.execute(sql).await;
        db.execute(&format!("INSERT INTO t VALUES ({id}, 'b')")).await;
        running
            .wait_until("a new read", async |it| it.stderr().matches("new destination").count() >= id)
            .await;
        running.wait_until("the rows", async |_| target.compare(&db, &["t"]).await.is_exact()).await;
    }
    running.stop().await;
}

async fn a_job_that_copies_the_same_table_is_not_wiped(server: Server, to: To) {
    let (db, target) = pair(&server, to, COLUMNS).await;
    let jobs = [(); 2].map(|()| target.job(&db, &["t"], ""));
    for (id, job) in jobs.iter().enumerate() {
        follow(&db, &target, job, &format!("INSERT INTO t VALUES ({id}, 'a')")).await;
    }
    resnapshot(&jobs[0]).await;
    jobs[0].try_catch_up().await.exited(1).logged(&["another job", &jobs[1].slot]);
    assert_eq!(target.rows("SELECT count(*) FROM t").await, ["2"]);
    jobs[1].command("drop").run().await.succeeded();
    follow(&db, &target, &jobs[0], "INSERT INTO t VALUES (2, 'b')").await;
}

async fn a_table_that_joins_at_the_latest_position_keeps_its_target(server: Server, to: To) {
    let (db, target) = pair(&server, to, COLUMNS).await;
    db.create_table("first", COLUMNS).await;
    target.execute(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (9, 'own')")).await;
    let job = target.job(&db, &["first"], "data_save_mode = DROP_DATA").source("startup.mode", "latest");
    job.catch_up().await;
    let job = job.tables(&["first", "t"]);
    job.catch_up().await;
    db.execute("INSERT INTO t VALUES (1, 'a')").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, ["1|a", "9|own"]);
}

async fn triggers_are_named_and_fire_as_asked(server: Server) {
    for (options, link, fires) in [
        ("", "", true),
        ("", "REFERENCES t", false),
        ("fire_triggers = false", "", false),
        ("fire_triggers = true", "REFERENCES t", true),
    ] {
        let (db, target) = pair(&server, To::Same, COLUMNS).await;
        let setup = format!(
            "CREATE TABLE t ({COLUMNS}, boss int {link});
             CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.v = 'fired'; RETURN NEW; END $$;
             CREATE TRIGGER marker BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE mark()"
        );
        target.execute(&setup).await;
        db.execute("INSERT INTO t VALUES (1, 'a')").await;
        let job = target.job(&db, &["t"], options);
        let said = format!("trigger marker of public.t will {}fire", if fires { "" } else { "not " });
        job.command("check").run().await.succeeded().logged(&[&said]);
        job.catch_up().await.logged(&[&said]);
        assert_eq!(target.rows("SELECT v FROM t").await, [if fires { "fired" } else { "a" }]);
    }
}

async fn heirs_of_the_target_keep_their_rows(server: Server) {
    for columns in [COLUMNS, "id int, v text"] {
        let (db, target) = pair(&server, To::Same, columns).await;
        let heir = "CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (1, 'a'), (2, 'a'), (3, 'a')";
        target.execute(&format!("CREATE TABLE t ({columns}); {heir}")).await;
        let job = target.job(&db, &["t"], "data_save_mode = DROP_DATA, enable_upsert = false");
        db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'a')").await;
        job.catch_up().await;
        db.execute("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2").await;
        job.catch_up().await;
        resnapshot(&job).await;
        job.catch_up().await;
        super::verify(&job).await.succeeded();
        db.execute(&server.emptying(&["t"]).await).await;
        job.catch_up().await;
        assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, ["1|a", "2|a", "3|a"]);
    }
}
