//! Save modes, schema changes, and `check`.

use super::{follow, obey, pair, resnapshot};
use crate::support::*;

const COLUMNS: &str = "id int PRIMARY KEY, v varchar(5)";

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        save_modes_act_on_the_first_run_only,
        save_modes_that_forbid_are_obeyed,
        added_columns_are_followed,
        other_schema_changes_stop_with_the_ddl_that_lets_the_job_go_on,
        a_new_column_never_gets_the_values_of_a_dropped_one,
        a_rebuilt_table_stops_with_ddl_that_works,
        a_null_stops_with_ddl_that_works,
        many_short_strings_fit_in_a_row,
        check_passes_a_required_column_only_if_it_is_written,
        primary_keys_gives_a_keyless_table_a_key,
        columns_that_would_share_a_name_are_refused,
    ];
    cases.extend([
        case!(a_job_never_writes_to_a_table_that_it_reads),
        case!(check_names_each_missing_right),
        case!(check_finds_a_key_that_old_rows_lack),
        case!(check_foresees_foreign_keys_and_alterations),
        case!(an_identity_column_outside_the_key_is_written).postgres_only(),
        case!(check_knows_which_sinks_hold_a_checkpoint),
        case!(check_names_each_missing_right_on_mysql).needs(MySql::PEER),
    ]);
    cases
}

async fn save_modes_act_on_the_first_run_only(server: Server, to: To) {
    for (options, kept) in [
        ("", &["1|new", "2|old"][..]),
        ("data_save_mode = DROP_DATA", &["1|new"]),
        ("schema_save_mode = RECREATE_SCHEMA", &["1|new"]),
        (
            r#"data_save_mode = CUSTOM_PROCESSING, custom_sql = "UPDATE ${table_name} SET v = 'mine'""#,
            &["1|new", "2|mine"],
        ),
    ] {
        let (db, target) = pair(&server, to, COLUMNS).await;
        target
            .execute(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 'old'), (2, 'old')"))
            .await;
        db.execute("INSERT INTO t VALUES (1, 'new')").await;
        let job = target.job(&db, &["t"], options);
        for _ in 0..2 {
            job.catch_up().await;
            assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, kept, "{options}");
        }
    }
}

async fn save_modes_that_forbid_are_obeyed(server: Server, to: To) {
    let (db, target) = pair(&server, to, COLUMNS).await;
    let job = target.job(
        &db,
        &["t"],
        "schema_save_mode = ERROR_WHEN_SCHEMA_NOT_EXIST, data_save_mode = ERROR_WHEN_DATA_EXISTS",
    );
    assert!(job.command("check").run().await.exited(2).stdout.contains("CREATE TABLE"));
    target.execute(statement_in(&job.try_catch_up().await.exited(2), "CREATE TABLE")).await;
    target.execute("INSERT INTO t VALUES (9, 'old')").await;
    assert!(job.command("check").run().await.exited(2).stdout.contains("it holds rows"));
    job.try_catch_up().await.exited(2).logged(&["it holds rows"]);
    target.execute("DELETE FROM t").await;
    follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'a')").await;
    follow(&db, &target, &job, "INSERT INTO t VALUES (2, 'b')").await;
    job.command("check").run().await.succeeded();
}

/// The statement that an error tells the user to run.
pub(super) fn statement_in<'a>(finished: &'a Finished, start: &str) -> &'a str {
    let text = &finished.stderr[finished.stderr.rfind(start).unwrap_or_else(|| panic!("{finished}"))..];
    text.split_once(';').unwrap().0
}

async fn added_columns_are_followed(server: Server, to: To) {
    let (db, target) = pair(&server, to, COLUMNS).await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'a')").await;
    db.execute("INSERT INTO t VALUES (2, 'b')").await;
    db.execute("ALTER TABLE t ADD COLUMN n int").await;
    follow(&db, &target, &job, "INSERT INTO t VALUES (3, 'c', 3); UPDATE t SET n = 1 WHERE id = 1").await;

    // Only PostgreSQL 11 and later say what the old rows hold.
    if !server.is_opengauss() && server.major_version().await >= 11 {
        db.execute("ALTER TABLE t ADD COLUMN s text NOT NULL DEFAULT 'it''s \\ 订'").await;
        follow(&db, &target, &job, "INSERT INTO t VALUES (4, 'd', 4, 'x')").await;
    }
    // More than the sink gathers, so that the column arrives in an open transaction of the target's.
    db.execute("INSERT INTO t SELECT g, 'e' FROM generate_series(10, 100000) g").await;
    db.execute("ALTER TABLE t ADD COLUMN late int").await;
    follow(&db, &target, &job.env("checkpoint.interval", 3_600_000), "UPDATE t SET late = 1 WHERE id = 10")
        .await;
}

async fn other_schema_changes_stop_with_the_ddl_that_lets_the_job_go_on(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, v varchar(5), gone int").await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (0, 'a', 0)").await;
    for (id, change, expected) in [
        (1, "DROP COLUMN gone", "DROP COLUMN"),
        (2, "ALTER COLUMN v TYPE varchar(9)", "varchar(9)"),
        (3, "RENAME COLUMN v TO w", "RENAME COLUMN"),
    ] {
        db.execute(&format!("INSERT INTO t VALUES (-{id}, 'old')")).await;
        db.execute(&format!("ALTER TABLE t {change}")).await;
        db.execute(&format!("INSERT INTO t VALUES ({id}, 'new')")).await;
        let stopped = job.try_catch_up().await.exited(1).logged(&[expected]);
        target.execute(statement_in(&stopped, "ALTER TABLE")).await;
        job.catch_up().await;
        target.assert_matches(&db, &["t"]).await;
    }
}

async fn a_new_column_never_gets_the_values_of_a_dropped_one(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, a text").await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (1, 'one')").await;
    db.execute("INSERT INTO t VALUES (2, 'two')").await;
    let replace = "ALTER TABLE t DROP COLUMN a, ADD COLUMN b text";
    db.execute(replace).await;
    target.execute(replace).await;
    if job.try_catch_up().await.stderr.contains("resnapshot") {
        resnapshot(&job).await;
    }
    job.catch_up().await;
    target.assert_matches(&db, &["t"]).await;
}

async fn a_rebuilt_table_stops_with_ddl_that_works(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, gone int NOT NULL, day date").await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (1, 1, '2024-03-09')").await;
    db.create_table("rebuilt", "code text PRIMARY KEY, id int, day int").await;
    db.execute("INSERT INTO rebuilt VALUES ('a', 1, 9), ('b', 1, 9); DROP TABLE t").await;
    db.execute("ALTER TABLE rebuilt RENAME TO t").await;
    obey(&target, &job).await;
    db.execute("INSERT INTO t VALUES ('c', 2, 2)").await;
    job.catch_up().await;
    target.assert_mirrors(&db, "t").await;
}

async fn a_null_stops_with_ddl_that_works(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, v text NOT NULL").await;
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    db.execute("ALTER TABLE t ALTER v DROP NOT NULL").await;
    db.execute("INSERT INTO t VALUES (1, NULL)").await;
    obey(&target, &job).await;
    follow(&db, &target, &job, "INSERT INTO t VALUES (2, 'b')").await;
}

async fn many_short_strings_fit_in_a_row(server: Server, to: To) {
    for (count, ty, value) in [(50, "varchar(50)", "repeat('😀', 50)"), (60, "uuid", "md5('a')::uuid")] {
        let columns = Vec::from_iter((0..count).map(|n| format!("c{n} {ty} DEFAULT {value}")));
        let (db, target) = pair(&server, to, &format!("id int PRIMARY KEY, {}", columns.join(", "))).await;
        follow(&db, &target, &target.job(&db, &["t"], "batch_size = 0"), "INSERT INTO t VALUES (1), (2)")
            .await;
    }
}

async fn an_identity_column_outside_the_key_is_written(server: Server) {
    let columns = "id int PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, v text";
    let (db, target) = pair(&server, To::Same, columns).await;
    target.execute(&format!("CREATE TABLE t ({columns}); INSERT INTO t (id) VALUES (2)")).await;
    let job = target.job(&db, &["t"], "");
    for sql in [
        "INSERT INTO t (id) VALUES (1), (2)",
        "UPDATE t SET v = 'a'",
        "UPDATE t SET n = DEFAULT WHERE id = 1",
    ] {
        follow(&db, &target, &job, sql).await;
    }
}

async fn check_passes_a_required_column_only_if_it_is_written(server: Server, to: To) {
    let columns = "id int PRIMARY KEY, v int NOT NULL";
    let (db, target) = pair(&server, to, columns).await;
    target.execute(&format!("CREATE TABLE t ({columns})")).await;
    let job = target.job(&db, &["t"], "").source("schema-changes.enabled", true);
    job.command("check").run().await.succeeded();
    target.execute("ALTER TABLE t ADD COLUMN own int NOT NULL").await;
    assert!(job.command("check").run().await.exited(2).stdout.contains("NOT NULL column own"));
}

async fn check_foresees_foreign_keys_and_alterations(server: Server) {
    let (db, target) = pair(&server, To::Same, COLUMNS).await;
    db.create_table("child", "id int PRIMARY KEY").await;
    let user = server.create_user("").await.user;
    target
        .execute("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY REFERENCES t)")
        .await;
    target
        .execute(&format!(
            "GRANT SELECT, INSERT, UPDATE, DELETE ON t, child TO {user}; GRANT ALL ON SCHEMA public TO {user}"
        ))
        .await;
    let job = db.job(&["t", "child"]).sink(target.sink(&format!("user = {user}, schema = public")));
    let report = job.command("check").run().await.exited(2).stdout;
    assert!(report.contains("foreign key to public.t") && report.contains("OWNER TO"), "{report}");
}

async fn primary_keys_gives_a_keyless_table_a_key(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int, v text").await;
    let job = target.job(&db, &["t"], "primary_keys = [id], tablePrefix = x_, field_ide = UPPERCASE");
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    job.catch_up().await;
    db.execute("UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET v = 'c' WHERE id = 2").await;
    job.catch_up().await;
    assert_eq!(target.rows(r#"SELECT "ID", "V" FROM "X_T" ORDER BY 1"#).await, ["2|c", "3|a"]);
    db.execute("INSERT INTO t VALUES (NULL, 'd')").await;
    job.try_catch_up().await.exited(1).logged(&["id=NULL"]);
    target.job(&db, &["t"], "primary_keys = [typo]").try_catch_up().await.exited(2).logged(&["typo"]);
}

async fn a_job_never_writes_to_a_table_that_it_reads(server: Server) {
    let (db, proxy) = (server.database().await, Proxy::start(&server).await);
    db.create_table("t", COLUMNS).await;
    db.execute("INSERT INTO t VALUES (1, 'a')").await;
    let job = db.job(&["t"]).via(&proxy.server);
    let itself = Target::from(db);
    job.sink(itself.sink("data_save_mode = DROP_DATA"))
        .try_catch_up()
        .await
        .exited(2)
        .logged(&["which the job reads"]);
    assert_eq!(itself.rows("SELECT * FROM t").await, ["1|a"]);
}

/// Checks a job whose user may do nothing, with a table that exists and a keyless one that does not.
async fn check_as(db: &Database, target: &Target, user: &str) -> String {
    db.create_table("keyless", "n int").await;
    target.execute(&format!("CREATE TABLE t ({COLUMNS}); GRANT SELECT ON t TO {user}")).await;
    let report =
        db.job(&["t", "keyless"]).sink(target.sink_as(user)).command("check").run().await.exited(2).stdout;
    target.job(db, &["t", "keyless"], "").command("check").run().await.succeeded();
    let created =
        "SELECT 1 FROM information_schema.tables WHERE table_name IN ('keyless', 'gauss_cdc_checkpoint')";
    let own = if let Target::MySql(db) = target { &db.name } else { "public" };
    assert_eq!(target.rows(&format!("{created} AND table_schema = '{own}'")).await, [""; 0]);
    assert!(
        report.contains("INSERT, UPDATE and DELETE") && report.contains("cannot keep a checkpoint"),
        "{report}"
    );
    report
}

async fn check_names_each_missing_right(server: Server) {
    let (db, target) = pair(&server, To::Same, COLUMNS).await;
    target.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
    let report = check_as(&db, &target, &server.create_user("").await.user).await;
    assert!(report.contains("GRANT USAGE, CREATE ON SCHEMA"), "{report}");
}

async fn check_names_each_missing_right_on_mysql(server: Server) {
    let (db, target) = pair(&server, To::MySql, COLUMNS).await;
    target.execute(&format!("CREATE USER {} IDENTIFIED BY '{}'", db.name, target.login().2)).await;
    let report = check_as(&db, &target, &db.name).await;
    assert!(report.contains("Grant the sink's user CREATE"), "{report}");
}

async fn check_knows_which_sinks_hold_a_checkpoint(server: Server) {
    let (db, target) = pair(&server, To::Same, COLUMNS).await;
    for (options, warns) in [("", true), ("is_exactly_once = true", false)] {
        let job = target.job(&db, &["t"], options).source("slot.standby", true);
        let report = job.command("check").run().await.succeeded().stdout;
        assert_eq!(report.contains("holds no checkpoint"), warns, "{report}");
    }
    target.job(&db, &["t"], "is_exactly_once = true").catch_up().await;
    let job = db.job(&["t"]).sink(target.sink_as(&server.create_user("").await.user));
    let report = job.command("check").run().await.exited(2).stdout;
    assert!(report.contains("gauss_cdc_checkpoint") && report.contains("cannot write"), "{report}");
}

async fn columns_that_would_share_a_name_are_refused(server: Server, to: To) {
    let options = if to == To::Same { "field_ide = LOWERCASE" } else { "" };
    for (is_late, follows) in [(false, false), (true, false), (true, true)] {
        let (db, target) = pair(&server, to, "id int PRIMARY KEY, s text").await;
        let job = target.job(&db, &["t"], options).source("schema-changes.enabled", follows);
        if is_late {
            job.catch_up().await;
        }
        db.execute(r#"ALTER TABLE t ADD "S" text"#).await;
        db.execute("INSERT INTO t VALUES (1, 'small', 'big')").await;
        assert!(job.command("check").run().await.exited(2).stdout.contains("columns s and S"));
        let stopped = job.try_catch_up().await.exited(2).logged(&["columns s and S"]);
        let fix = stopped.stderr.split_once("such as ").and_then(|(_, rest)| rest.split_once(", or a"));
        job.transform(fix.unwrap().0).catch_up().await;
        assert_eq!(target.rows("SELECT s, s_2 FROM t").await, ["small|big"]);
    }
}

async fn check_finds_a_key_that_old_rows_lack(server: Server) {
    let (db, target) = pair(&server, To::Same, COLUMNS).await;
    db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT").await;
    let job = |key: &str, transform: &str| {
        let job = target.job(&db, &["t"], &format!("primary_keys = [{key}]"));
        job.source("require-replica-identity-full", false).transform(transform).command("check")
    };
    let (renaming, only_inserts) =
        ("FieldRename { prefix = x }", "FilterRowKind { include_kinds = [INSERT] }");
    let checked = job("xid, xv", renaming).run().await.exited(2);
    assert!(checked.stdout.contains("primary_keys needs the old values of v,"), "{checked}");
    job("xid", renaming).run().await.succeeded();
    job("v", only_inserts).run().await.succeeded();
    db.execute("ALTER TABLE t REPLICA IDENTITY FULL").await;
    job("xv", renaming).run().await.succeeded();
}
