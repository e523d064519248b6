//! On PostgreSQL 18, publishing a table with a generated column must not make its writes fail.

use crate::operating::set_up_script;
use crate::startup::{inserts, one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_new_publication_sends_stored_columns, "filtered"),
        case!(a_new_publication_sends_stored_columns, "all_tables"),
        case!(a_virtual_column_is_refused_before_anything_is_touched),
        case!(an_earlier_publication_is_altered_only_when_needed, "gains"),
        case!(an_earlier_publication_is_altered_only_when_needed, "joins"),
        case!(an_earlier_publication_of_all_tables_is_mended_for_any_table),
        case!(someone_elses_publication_is_left_alone),
        case!(a_table_that_gains_a_virtual_column_leaves_the_publication),
        case!(the_set_up_script_minds_generated_columns),
    ];
    cases.into_iter().map(|case| case.postgres_only().since_postgres(18)).collect()
}

const STORED: &str = "twice int GENERATED ALWAYS AS (id * 2) STORED";
const VIRTUAL: &str = "twice int GENERATED ALWAYS AS (id * 2) VIRTUAL";

async fn may_write(db: &Database, table: &str) -> bool {
    db.try_execute(&format!("UPDATE {table} SET id = id WHERE id < 0; DELETE FROM {table} WHERE id < 0"))
        .await
        .is_ok()
}

async fn sends_stored(db: &Database) -> bool {
    db.value::<String>("SELECT pubgencols FROM pg_publication").await == "s"
}

async fn a_new_publication_sends_stored_columns(server: Server, mode: &str) {
    let db = server.database().await;
    db.create_table("t", &format!("id int PRIMARY KEY, {STORED}")).await;
    db.execute("INSERT INTO t VALUES (1)").await;
    let job = db.job(&["t"]).source("publication.autocreate.mode", mode);
    assert_eq!(job.catch_up().await.changes(), inserts([1]));
    db.execute("INSERT INTO t VALUES (2); UPDATE t SET id = id WHERE id = 2; DELETE FROM t WHERE id = 1")
        .await;
    let changes = [r#"+I t {"id":2}"#, r#"-U t {"id":2}"#, r#"+U t {"id":2}"#, r#"-D t {"id":1}"#];
    assert_eq!(job.catch_up().await.changes(), changes);
}

async fn a_virtual_column_is_refused_before_anything_is_touched(server: Server) {
    let (db, other) = one_table(&server).await;
    db.create_table("v", &format!("id int PRIMARY KEY, {VIRTUAL}")).await;
    let job = db.job(&["v"]);
    for job in [&job, &other.source("publication.autocreate.mode", "all_tables")] {
        job.command("check").run().await.exited(2);
        job.try_catch_up().await.exited(2).logged(&["public.v would fail", "virtual generated column"]);
    }
    assert_eq!((db.slots().await, published(&db).await), (vec![], vec![]));

    db.execute("ALTER TABLE v REPLICA IDENTITY DEFAULT").await;
    job.try_catch_up().await.exited(2).logged(&["REPLICA IDENTITY FULL would make its updates fail"]);
    job.source("require-replica-identity-full", false).catch_up().await;
    assert!(may_write(&db, "v").await);
}

async fn an_earlier_publication_is_altered_only_when_needed(server: Server, table: &str) {
    let (db, job) = one_table(&server).await;
    let job =
        job.tables(&[]).source("schema-names", vec!["public"]).source("table-discovery.interval.ms", 50);
    db.execute(&format!("CREATE PUBLICATION {} FOR TABLE t", job.slot)).await;
    let mut process = job.streaming().await;
    assert!(!sends_stored(&db).await);
    let table = if table == "gains" {
        db.execute(&format!("ALTER TABLE t ADD {STORED}")).await;
        "t"
    } else {
        db.create_table("u", &format!("id int PRIMARY KEY, {STORED}")).await;
        "u"
    };
    process.wait_for_log("now sends stored generated columns").await;
    db.execute(&format!("INSERT INTO {table} VALUES (77)")).await;
    process.wait_for_output(r#"{"id":77}"#).await;
    assert!(may_write(&db, table).await);
}

async fn an_earlier_publication_of_all_tables_is_mended_for_any_table(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute(&format!("CREATE PUBLICATION {} FOR ALL TABLES", job.slot)).await;
    db.execute(&format!("CREATE TABLE keyed (id int, {STORED} PRIMARY KEY)")).await;
    let report = job.command("check").run().await.succeeded();
    assert!(
        report.stdout.contains("public.keyed are failing now") && !may_write(&db, "keyed").await,
        "{report}"
    );
    let mut process = job.source("table-discovery.interval.ms", 50).streaming().await;
    assert!(may_write(&db, "keyed").await);
    db.create_table("v", &format!("id int, {VIRTUAL}")).await;
    process.wait_for_log("public.v are failing now").await;
}

async fn someone_elses_publication_is_left_alone(server: Server) {
    let db = server.database().await;
    db.create_table("t", &format!("id int PRIMARY KEY, {STORED}")).await;
    db.execute("CREATE PUBLICATION theirs").await;
    let job = db.job(&["t"]).source("publication.name", "theirs");
    let fix = r#"ALTER PUBLICATION "theirs" SET (publish_generated_columns = stored);"#;
    job.try_catch_up().await.exited(2).logged(&[fix]);
    assert!(may_write(&db, "t").await && !sends_stored(&db).await);
    db.execute(fix).await;
    job.catch_up().await;
    assert!(may_write(&db, "t").await);
}

async fn a_table_that_gains_a_virtual_column_leaves_the_publication(server: Server) {
    let db = server.database().await;
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE t0 REPLICA IDENTITY FULL; INSERT INTO t VALUES (1)",
    )
    .await;
    let job = db.job(&["t"]).source("table-discovery.interval.ms", 50);
    let process = job.streaming().await;
    db.execute(&format!("ALTER TABLE t ADD {VIRTUAL}")).await;
    let first =
        process.finish().await.exited(1).logged(&["took public.t out of publication", "Drop the column"]);
    db.execute("UPDATE t SET id = 2; ALTER TABLE t DROP twice").await;
    db.assert_replays(&["t"], &(first.stdout + &job.catch_up().await.stdout)).await;
}

async fn the_set_up_script_minds_generated_columns(server: Server) {
    let (db, user) = (server.database().await, server.reserve_user());
    for (table, column) in [("s", STORED), ("shared", STORED), ("v", VIRTUAL)] {
        db.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, {column})")).await;
    }
    db.execute("CREATE PUBLICATION theirs FOR TABLE shared; CREATE PUBLICATION earlier").await;
    for (tables, why) in [("s, v", "virtual generated column"), ("s, shared", "publication theirs")] {
        let error =
            db.session().try_execute(&set_up_script(&user, "new", "public", tables)).await.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
    assert_eq!(published(&db).await, ["theirs shared"]);
    for publication in ["new", "earlier"] {
        db.execute(&set_up_script(&user, publication, "public", "s")).await;
        assert!(may_write(&db, "s").await && may_write(&db, "shared").await && may_write(&db, "v").await);
    }
}
