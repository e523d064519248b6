//! What a library user learns of a change beside its rows: transactions, key changes and ids.

use std::sync::Arc;

use gauss_cdc::{Batch, Change, Event, KeyChange, Pipeline, Table};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(transactions_are_marked_across_batches),
        case!(ids_survive_renames_that_the_stream_is_behind),
        case!(a_column_that_was_replaced_never_takes_the_new_ones_id),
        case!(a_partitions_columns_have_the_ids_of_its_root).postgres_only().since_postgres(11),
    ]
}

async fn catch_up(db: &Database, job: &Job) -> Vec<Arc<Batch>> {
    let built = gauss_cdc::Job::builder(db.url()).table("public.t").slot(&job.slot).build().unwrap();
    let mut events = Pipeline::new(built.with_state_dir(job.state())).until_caught_up(true).stream();
    let mut batches = Vec::new();
    while let Some(event) = within("an event", events.next()).await {
        match event.unwrap() {
            Event::Batch(batch) => batches.push(batch),
            Event::Checkpoint(acknowledgement) => acknowledgement.send(),
            other => panic!("{other:?}"),
        }
    }
    batches
}

fn changes(batches: &[Arc<Batch>]) -> Vec<Change<'_>> {
    batches.iter().flat_map(|batch| batch.changes()).collect()
}

/// The table of each inserted row.
fn tables(batches: &[Arc<Batch>]) -> Vec<&Table> {
    changes(batches).iter().filter_map(|change| Some(change.after()?.table())).collect()
}

fn column_ids(table: &Table) -> String {
    let columns = table.columns().iter().map(|it| format!("{}={}", it.name(), it.id().unwrap_or(0)));
    columns.collect::<Vec<_>>().join(" ")
}

async fn transactions_are_marked_across_batches(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    db.create_table("other", "id int PRIMARY KEY").await;
    db.execute("INSERT INTO t VALUES (0, 'a')").await;
    let job = db.job(&["t"]);
    let snapshot = catch_up(&db, &job).await;
    let row = changes(&snapshot)[0];
    assert!(row.transaction_id().is_none() && !row.begins_transaction() && !row.ends_transaction());

    let mut expected = Vec::new();
    for (sql, count) in [
        ("INSERT INTO t SELECT k, repeat('x', 200) FROM generate_series(1, 5000) k", 5000),
        ("INSERT INTO other VALUES (1); UPDATE t SET v = 'b' WHERE id = 0; INSERT INTO other VALUES (2)", 1),
        ("UPDATE t SET id = -id WHERE id > 0", 10_000),
        ("DELETE FROM t WHERE id = 0; INSERT INTO t VALUES (1, 'c')", 2),
    ] {
        db.execute(&format!("BEGIN; {sql}")).await;
        expected.push((Some(db.value::<u64>("SELECT txid_current()").await), count));
        db.execute("COMMIT").await;
    }
    let batches = catch_up(&db, &job).await;
    assert!(batches.len() > expected.len());
    let changes = changes(&batches);
    let transactions: Vec<_> = changes.split_inclusive(Change::ends_transaction).collect();
    assert_eq!(
        transactions.iter().map(|it| (it[0].transaction_id(), it.len())).collect::<Vec<_>>(),
        expected
    );
    assert!(changes.last().unwrap().ends_transaction());
    for (number, transaction) in transactions.iter().enumerate() {
        for (index, change) in transaction.iter().enumerate() {
            assert_eq!(change.begins_transaction(), index == 0);
            assert_eq!(
                change.key_change(),
                (number == 2).then_some([KeyChange::Old, KeyChange::New][index % 2])
            );
        }
    }
    assert!(batches.iter().all(|batch| batch.changes().next().unwrap().key_change() != Some(KeyChange::New)));
}

async fn ids_survive_renames_that_the_stream_is_behind(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, a text, b text").await;
    db.execute("INSERT INTO t VALUES (1, 'a', 'b')").await;
    let (job, oid) = (db.job(&["t"]), db.value::<u32>("SELECT 't'::regclass::oid").await);
    let mut batches = catch_up(&db, &job).await;
    for sql in [
        "INSERT INTO t VALUES (2, 'a', 'b')",
        "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME id TO k",
        "INSERT INTO t VALUES (3, 'a', 'b')",
        "ALTER TABLE t ADD b text",
        "INSERT INTO t VALUES (4, 'a', 'b', 'new')",
    ] {
        db.execute(sql).await;
    }
    batches.extend(catch_up(&db, &job).await);
    let tables = tables(&batches);
    assert!(tables.iter().all(|table| table.id() == Some(oid) && table.key() == [0]));
    assert_eq!(
        tables.into_iter().map(column_ids).collect::<Vec<_>>(),
        ["id=1 a=2 b=3", "id=1 a=2 b=3", "k=1 c=2 a=3", "k=1 c=2 a=3 b=4"]
    );
}

async fn a_column_that_was_replaced_never_takes_the_new_ones_id(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, a text").await;
    let job = db.job(&["t"]);
    catch_up(&db, &job).await;
    db.execute("INSERT INTO t VALUES (1, 'old')").await;
    db.execute("ALTER TABLE t DROP a; ALTER TABLE t ADD a text").await;
    assert_eq!(column_ids(tables(&catch_up(&db, &job).await)[0]), "id=1 a=0");
}

async fn a_partitions_columns_have_the_ids_of_its_root(server: Server) {
    let db = server.database().await;
    db.execute("CREATE TABLE t (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id)").await;
    db.execute("ALTER TABLE t REPLICA IDENTITY FULL").await;
    db.create_table("part", "b text, a text, id int NOT NULL").await;
    db.execute("ALTER TABLE t ATTACH PARTITION part FOR VALUES FROM (0) TO (9)").await;
    let job = db.job(&["t"]);
    catch_up(&db, &job).await;
    db.execute("INSERT INTO t VALUES (1, 'a', 'b')").await;
    db.execute("ALTER TABLE t RENAME b TO c").await;
    assert_eq!(column_ids(tables(&catch_up(&db, &job).await)[0]), "id=1 a=2 b=3");
}
