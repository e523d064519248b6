//! What a change looks like after DDL, with large values, and when only keys are logged.

use gauss_cdc::{ChangeKind, Event, Pipeline};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for plugin in ["pgoutput", "mppdb_decoding", "wal2json"] {
        let each = [
            case!(changes_have_the_columns_of_their_moment, plugin).since_opengauss(6),
            case!(the_library_gets_schema_events, plugin),
            case!(a_truncate_keeps_its_place, plugin).since_postgres(11).since_opengauss(6),
            case!(unchanged_large_values_are_never_null, plugin),
        ];
        cases.extend(each.map(|case| case.with_plugin(plugin)));
    }
    cases
}

const ALTERATIONS: [&str; 9] = [
    "INSERT INTO t VALUES (1, 'a')",
    "ALTER TABLE t ADD n int DEFAULT 7; INSERT INTO t VALUES (2, 'b', 8)",
    "ALTER TABLE t RENAME v TO w",
    "DELETE FROM t WHERE id = 1",
    "ALTER TABLE t ALTER n TYPE text",
    "UPDATE t SET w = 'c'",
    "INSERT INTO t VALUES (3, 'd', '9'); ALTER TABLE t DROP w; INSERT INTO t VALUES (4, '10')",
    "ALTER TABLE t RENAME id TO code",
    "UPDATE t SET code = 5 WHERE code = 4",
];

/// A job whose slot holds the alterations, so that the catalog is ahead of each of them.
async fn altered(server: &Server, plugin: &str) -> Job {
    let db = server.database().await;
    db.create_numbered("t", 0).await;
    let job = db.job(&["t"]).source("decoding.plugin.name", plugin);
    job.catch_up().await;
    for statement in ALTERATIONS {
        db.execute(statement).await;
    }
    job
}

async fn changes_have_the_columns_of_their_moment(server: Server, plugin: &str) {
    assert_eq!(
        altered(&server, plugin).await.catch_up().await.changes(),
        [
            r#"+I t {"id":1,"v":"a"}"#,
            r#"+I t {"id":2,"v":"b","n":8}"#,
            r#"-D t {"id":1,"w":"a","n":7}"#,
            r#"-U t {"id":2,"w":"b","n":"8"}"#,
            r#"+U t {"id":2,"w":"c","n":"8"}"#,
            r#"+I t {"id":3,"w":"d","n":"9"}"#,
            r#"+I t {"id":4,"n":"10"}"#,
            r#"-D t {"code":4,"n":"10"}"#,
            r#"+I t {"code":5,"n":"10"}"#,
        ]
    );
}

async fn the_library_gets_schema_events(server: Server, plugin: &str) {
    let db = server.database().await;
    db.create_numbered("t", 0).await;
    let job = db.job(&["t"]).source("decoding.plugin.name", plugin);
    std::fs::write(job.path("job.conf"), job.text()).unwrap();
    let mut schemas = Vec::new();
    // A restart after each statement neither hides a change of columns nor tells of one twice.
    for statement in ["SELECT 1"].into_iter().chain(ALTERATIONS) {
        db.execute(statement).await;
        let loaded =
            gauss_cdc::Job::from_file(job.path("job.conf"), &[]).unwrap().with_state_dir(job.state());
        let mut events = Pipeline::new(loaded).until_caught_up(true).stream();
        while let Some(event) = within("an event", events.next()).await {
            match event.unwrap() {
                Event::Batch(batch) => {
                    for change in batch.changes().filter(|change| change.kind() == ChangeKind::Schema) {
                        let names: Vec<_> = change.table().columns().iter().map(|it| it.name()).collect();
                        schemas.push(format!("{} by {}", names.join(" "), names[change.table().key()[0]]));
                    }
                }
                Event::Checkpoint(acknowledgement) => acknowledgement.send(),
                _ => {}
            }
        }
    }
    assert_eq!(schemas, ["id v n by id", "id w n by id", "id w n by id", "id n by id", "code n by code"]);
}

async fn a_truncate_keeps_its_place(server: Server, plugin: &str) {
    let db = server.database().await;
    for table in ["a", "b", "other"] {
        db.create_table(table, "id int PRIMARY KEY").await;
    }
    let job = db.job(&["a", "b"]).source("decoding.plugin.name", plugin);
    job.catch_up().await;
    db.execute("INSERT INTO a VALUES (1); TRUNCATE a, other, b; INSERT INTO a VALUES (1); TRUNCATE a").await;
    db.execute("TRUNCATE a").await;
    let row = r#"+I a {"id":1}"#;
    assert_eq!(job.catch_up().await.changes(), [row, "T a", "T b", row, "T a", "T a"]);
    assert_eq!(job.catch_up().await.stdout, "");
}

async fn unchanged_large_values_are_never_null(server: Server, plugin: &str) {
    let db = server.database().await;
    for (table, identity) in [("whole", "FULL"), ("keyed", "DEFAULT")] {
        db.execute(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, n int, body text); ALTER TABLE {table} REPLICA IDENTITY {identity};
             ALTER TABLE {table} ALTER body SET STORAGE EXTERNAL; INSERT INTO {table} VALUES (1, 0, repeat('x', 9000))"
        ))
        .await;
    }
    let job = db.job(&["whole", "keyed"]).source("decoding.plugin.name", plugin);
    let job = job.source("require-replica-identity-full", false);
    job.catch_up().await;
    db.execute(
        "UPDATE whole SET n = 1; UPDATE whole SET id = 2; UPDATE keyed SET n = 1; UPDATE keyed SET id = 2",
    )
    .await;
    let changes = job.catch_up().await.changes();
    assert_eq!(
        Vec::from_iter(changes.iter().map(|change| change.replace(&"x".repeat(9000), "…"))),
        [
            r#"-U whole {"id":1,"n":0,"body":"…"}"#,
            r#"+U whole {"id":1,"n":1,"body":"…"}"#,
            r#"-D whole {"id":1,"n":1,"body":"…"}"#,
            r#"+I whole {"id":2,"n":1,"body":"…"}"#,
            r#"-U keyed {"id":1}"#,
            server.pick(r#"+U keyed {"id":1,"n":1}"#, r#"+U keyed {"id":1,"n":1,"body":"…"}"#),
            r#"-D keyed {"id":1}"#,
            r#"+I keyed {"id":2,"n":1,"body":"…"}"#,
        ]
    );
}
