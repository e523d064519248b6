//! Each kind of change reaches the target.

use super::{follow, pair};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        busy_tables_end_equal_with_each_kind_of_upsert,
        an_absent_value_leaves_its_column_alone,
        a_keyless_change_touches_one_row,
        rows_may_trade_unique_values,
        a_unique_collision_never_overwrites_another_row,
        foreign_keys_do_not_stand_in_the_way,
        a_query_runs_for_each_image,
        names_stay_text,
    ];
    cases.push(case!(keys_that_only_mysql_finds_equal_are_an_error).needs(MySql::PEER));
    cases.push(case!(a_cascade_that_cannot_be_suspended_is_refused));
    cases
}

async fn busy_tables_end_equal_with_each_kind_of_upsert(server: Server, to: To) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 300).await;
    let mut jobs = Vec::new();
    for options in ["", "compatible_mode = postgresLow, batch_size = 7", "create_index = false"] {
        let target = Target::new(&server, to).await;
        let job = target.job(&db, &workload.tables(), options);
        job.catch_up().await;
        jobs.push((target, job));
    }
    workload.commit(&db, 4, 1, 600).await;
    for (target, job) in jobs {
        assert!(!job.catch_up().await.stderr.contains("found no row"));
        target.assert_matches(&db, &workload.tables()).await;
    }
}

async fn an_absent_value_leaves_its_column_alone(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, n int, big text").await;
    let big = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 1000) g)";
    db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT").await;
    let job = target.job(&db, &["t"], "").source("require-replica-identity-full", false);
    follow(&db, &target, &job, &format!("INSERT INTO t VALUES (1, 0, {big}), (2, 0, {big} || 'x')")).await;
    follow(&db, &target, &job, "UPDATE t SET n = 1; UPDATE t SET id = 3 WHERE id = 2").await;
    follow(&db, &target, &job, &format!("INSERT INTO t VALUES (4, 0, {big}); UPDATE t SET n = n + 1")).await;
}

async fn a_keyless_change_touches_one_row(server: Server, to: To) {
    let (db, target) = pair(&server, to, "n int, v text").await;
    let job = target.job(&db, &["t"], "");
    let rows =
        "(1, 'a'), (1, 'a'), (1, 'a'), (1, 'a'), (1, 'A'), (1, 'a '), (NULL, NULL), (NULL, NULL), (NULL, '')";
    follow(&db, &target, &job, &format!("INSERT INTO t VALUES {rows}")).await;
    let some =
        |condition, count| format!("ctid = ANY (ARRAY(SELECT ctid FROM t WHERE {condition} LIMIT {count}))");
    follow(&db, &target, &job, &format!("DELETE FROM t WHERE {}", some("v = 'a'", 2))).await;
    follow(&db, &target, &job, &format!("UPDATE t SET n = 2 WHERE {} OR v = 'a '", some("v IS NULL", 1)))
        .await;
    let tagged = target
        .job(&db, &["t"], "table = tagged")
        .transform("Metadata { metadata_fields { RowKind = kind } }");
    tagged.catch_up().await;
    follow(&db, &target, &job, "DELETE FROM t WHERE n IS NULL; UPDATE t SET v = 'b' WHERE v = 'A'").await;
    tagged.catch_up().await;
    super::verify(&tagged).await.succeeded();
    let empty = server.emptying(&["t"]).await;
    follow(
        &db,
        &target,
        &job,
        &format!("INSERT INTO t VALUES (7, 'x'); {empty}; INSERT INTO t VALUES (8, 'y')"),
    )
    .await;
}

const WITH_EMAIL: &str = "id int PRIMARY KEY, email varchar(20) UNIQUE";

async fn rows_may_trade_unique_values(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, email varchar(20)").await;
    target.execute(&format!("CREATE TABLE t ({WITH_EMAIL}, own int)")).await;
    let job = target.job(&db, &["t"], "");
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    job.catch_up().await;
    target.execute("UPDATE t SET own = id").await;
    db.execute("UPDATE t SET email = CASE id WHEN 1 THEN 'b' ELSE 'c' END; INSERT INTO t VALUES (3, 'a')")
        .await;
    job.catch_up().await;
    db.execute("UPDATE t SET email = CASE id WHEN 1 THEN 'c' ELSE 'b' END WHERE id < 3").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, ["1|c|1", "2|b|2", "3|a|NULL"]);
}

/// The target's row 1 stands for one that was read before the source gave its value to row 2.
async fn a_unique_collision_never_overwrites_another_row(server: Server, to: To) {
    let (db, target) = pair(&server, to, WITH_EMAIL).await;
    target.execute(&format!("CREATE TABLE t ({WITH_EMAIL})")).await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'new')").await;
    target.execute("UPDATE t SET email = 'taken'").await;
    db.execute("INSERT INTO t VALUES (2, 'taken')").await;
    job.try_catch_up().await.exited(1).logged(&["refuses row (id=2)", "resnapshot"]);
    assert_eq!(target.rows("SELECT * FROM t").await, ["1|taken"]);

    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    job.catch_up().await;
    target.assert_matches(&db, &["t"]).await;
}

async fn keys_that_only_mysql_finds_equal_are_an_error(server: Server) {
    let (db, target) = pair(&server, To::MySql, "id text PRIMARY KEY, n int").await;
    target.execute("CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n int)").await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES ('a', 1)").await;
    db.execute("INSERT INTO t VALUES ('A', 2)").await;
    job.try_catch_up().await.exited(1).logged(&["refuses row (id=A)"]);
    assert_eq!(target.rows("SELECT * FROM t").await, ["a|1"]);
}

async fn foreign_keys_do_not_stand_in_the_way(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY").await;
    let child = "id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES t (id) ON DELETE CASCADE ON UPDATE CASCADE";
    db.create_table("child", child).await;
    target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child ({child})")).await;
    let job = target.job(&db, &["child", "t"], "");
    for sql in [
        "INSERT INTO t VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)",
        "UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2",
        &server.emptying(&["t", "child"]).await,
    ] {
        follow(&db, &target, &job, sql).await;
        target.assert_matches(&db, &["child"]).await;
    }
}

async fn a_cascade_that_cannot_be_suspended_is_refused(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY, boss int").await;
    let user = server.create_user("").await.user;
    let job = db.job(&["t"]).sink(target.sink_as(&user));
    let link = "ALTER TABLE t ADD CONSTRAINT link FOREIGN KEY (boss) REFERENCES t";
    target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, boss int); {link} ON DELETE CASCADE")).await;
    target.execute(&format!("GRANT ALL ON t TO {user}; GRANT ALL ON SCHEMA public TO {user}")).await;
    job.try_catch_up().await.exited(2).logged(&["ON DELETE", "session_replication_role"]);

    target.execute(&format!("ALTER TABLE t DROP CONSTRAINT link; {link}")).await;
    follow(&db, &target, &job, "INSERT INTO t VALUES (1, NULL), (2, 1)").await;
    let reorganize =
        "INSERT INTO t VALUES (3, NULL); UPDATE t SET boss = 3 WHERE id = 2; DELETE FROM t WHERE id = 1";
    follow(&db, &target, &job, reorganize).await;
}

async fn a_query_runs_for_each_image(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, v text").await;
    target.execute("CREATE TABLE t_log (id int, v varchar(40), mark varchar(9))").await;
    let job = db
        .job(&["t"])
        .sink(target.sink(r#"query = "INSERT INTO ${table_name}_log VALUES (?, ?, '?')""#))
        .sink(target.sink(r#"query = "INSERT INTO t_log VALUES (0-:id, :v, ':v');""#));
    db.execute(r"INSERT INTO t VALUES (-1, '''); DROP TABLE t_log; -- \')").await;
    job.catch_up().await;
    db.execute("UPDATE t SET v = NULL").await;
    job.catch_up().await;
    let text = r"'); DROP TABLE t_log; -- \";
    let expected = [("-1", "?"), ("1", ":v")]
        .map(|(id, mark)| ["NULL", text, text].map(|value| format!("{id}|{value}|{mark}")))
        .concat();
    assert_eq!(target.rows("SELECT * FROM t_log ORDER BY id, v IS NOT NULL").await, expected);
}

async fn names_stay_text(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    let table = r#""Or""d`er'; 订单.\""#;
    db.create_table(table, r#""select" int PRIMARY KEY, "a""b`c" text, "?" int"#).await;
    let job = target.job(&db, &[], "").source("table-pattern", r".*\.public\..*");
    for sql in [
        "INSERT INTO {} VALUES (1, 'a', 1), (2, 'b', 2)",
        r#"UPDATE {} SET "?" = 3; DELETE FROM {} WHERE "select" = 1"#,
    ] {
        db.execute(&sql.replace("{}", table)).await;
        job.catch_up().await;
        target.assert_matches(&db, &[table]).await;
    }
    super::verify(&job).await.succeeded();
}
