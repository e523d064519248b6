//! The source's `where_condition`.

use serde_json::json;

use crate::sources::inputs;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![case!(it_holds_for_the_snapshot_and_the_stream), case!(a_copy_follows_it_and_its_edits)]
}

async fn tenants(server: &Server) -> Database {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, tenant int, v text").await;
    db.execute("INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'a'), (3, NULL, 'a'), (4, 1, 'b')").await;
    db
}

async fn it_holds_for_the_snapshot_and_the_stream(server: Server) {
    let db = tenants(&server).await;
    let own = json!([{ "table": db.qualify("t"), "where_condition": "v LIKE 'a%'" }]);
    let job = db.job(&["t"]).source("where_condition", "WHERE tenant = 1").source("table-names-config", own);
    let misspelt = job.clone().source("where_condition", "where tennant = 1").command("check").run().await;
    assert!(misspelt.exited(2).stdout.contains("no column tennant"));

    // The server has left out the other tenants' rows.
    let first = job.catch_up().await.logged(&["done: 2 changes read"]);
    assert_eq!(first.changes(), [r#"+I t {"id":1,"tenant":1,"v":"a"}"#]);
    db.execute("UPDATE t SET tenant = 2 WHERE id = 1; UPDATE t SET tenant = 1 WHERE id = 2; DELETE FROM t WHERE id > 2").await;
    let moves = [r#"-D t {"id":1,"tenant":1,"v":"a"}"#, r#"+I t {"id":2,"tenant":1,"v":"a"}"#];
    assert_eq!(job.catch_up().await.changes(), moves);

    let edited = job.source("where_condition", "tenant = 2").catch_up().await;
    assert_eq!(edited.changes(), ["T t", r#"+I t {"id":1,"tenant":2,"v":"a"}"#]);
}

/// Two sources share one table by their conditions, and a row moves from one to the other.
async fn a_copy_follows_it_and_its_edits(server: Server) {
    let (db, target) = tokio::join!(tenants(&server), Target::new(&server, To::Same));
    let jobs = [1, 2].map(|tenant| {
        db.job(&["t"])
            .source("where_condition", format!("tenant = {tenant}"))
            .source("schema-changes.enabled", true)
    });
    let job = jobs[0].clone().beside(&jobs[1]).sink(target.sink(&inputs(&jobs)));
    let expect = async |job: &Job, rows: &[&str]| {
        job.catch_up().await;
        assert_eq!(target.rows("SELECT id, tenant FROM t ORDER BY id").await, rows);
        job.command("verify").run().await.succeeded();
    };
    expect(&job, &["1|1", "2|2", "4|1"]).await;
    db.execute("UPDATE t SET tenant = 2 WHERE id = 1").await;
    expect(&job, &["1|2", "2|2", "4|1"]).await;
    let edited = job.source("where_condition", "tenant IS NULL");
    edited.command("verify").run().await.exited(1);
    expect(&edited, &["1|2", "2|2", "3|NULL"]).await;
}
