//! What only openGauss has: compatibility modes, storage engines, and its own limits.

use crate::handover::hand_over;
use crate::refusals::assert_refused;
use crate::splitting::{assert_split, plan};
use crate::startup::{inserts, one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_snapshot_outlasts_session_timeout),
        case!(notices_from_the_walsender_do_not_end_the_stream),
        case!(a_transaction_older_than_the_publication_does_not_hide_it).alone(),
        case!(tables_that_cannot_be_streamed_are_refused),
        case!(what_the_server_leaves_out_is_said_at_start_up),
        case!(a_truncate_that_is_not_streamed_still_empties_the_sinks),
        case!(a_publication_of_ddl_streams_like_any_other).since_opengauss(6),
        case!(changes_with_an_origin_are_delivered_or_refused).alone(),
        case!(a_table_that_a_subscription_fills_is_refused).alone(),
    ];
    cases.push(case!(rows_after_ddl_in_one_transaction_arrive, "parallel"));
    for plugin in ["pgoutput", "mppdb_decoding"] {
        cases.push(case!(rows_after_ddl_in_one_transaction_arrive, plugin));
        let variants =
            ["A", "B", "ustore", "partitioned", "subpartitioned"].map(|kind| Variant { kind, plugin });
        cases.extend(variants.map(|variant| case!(is_split_and_handed_over_exactly, variant)));
    }
    cases.into_iter().map(Case::opengauss_only).collect()
}

/// A compatibility mode or a kind of table. The other cases run in mode PG, on heap tables.
#[derive(Clone, Copy)]
struct Variant {
    kind: &'static str,
    plugin: &'static str,
}

impl std::fmt::Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}::{}", self.kind, self.plugin)
    }
}

const PARTITIONS: &str = "PARTITION BY HASH (id) (PARTITION a, PARTITION b, PARTITION c) ENABLE ROW MOVEMENT";
const SUBPARTITIONS: &str = "PARTITION BY RANGE (id) SUBPARTITION BY HASH (n) (
    PARTITION a VALUES LESS THAN (900) (SUBPARTITION a1, SUBPARTITION a2),
    PARTITION b VALUES LESS THAN (MAXVALUE) (SUBPARTITION b1, SUBPARTITION b2)) ENABLE ROW MOVEMENT";

async fn is_split_and_handed_over_exactly(server: Server, Variant { kind, plugin }: Variant) {
    let shapes = &[Shape::Integer, Shape::Composite, Shape::Keyless];
    let (mode, clause) = match kind {
        "ustore" => ("PG", "WITH (storage_type = ustore)"),
        "partitioned" => ("PG", PARTITIONS),
        "subpartitioned" => ("PG", SUBPARTITIONS),
        mode => (mode, ""),
    };
    let db = server.database_with(mode, "UTF8").await;
    let workload = Workload::create_with(&db, shapes, 1500, clause).await;
    let job = db.job(&workload.tables()).source("decoding.plugin.name", plugin);
    let job = job.source("snapshot.split.size", 100).source("inverse-sampling.rate", 10);
    for (threshold, unevenly) in [(1000, "uneven"), (5, "sampled")] {
        let plans = plan(&job.clone().source("sample-sharding.threshold", threshold)).await;
        plans.iter().zip(["even", unevenly, "single"]).for_each(|(plan, wanted)| assert_split(plan, wanted));
    }
    let verdict = hand_over(&db, &workload, job, 1).await;
    assert!(verdict.is_exact(), "{verdict}");
}

async fn a_snapshot_outlasts_session_timeout(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("INSERT INTO t SELECT generate_series(2, 300)").await;
    db.execute(&format!("ALTER DATABASE {} SET session_timeout = 1", db.name)).await;
    let job = job.env("read_limit.rows_per_second", 100).source("connect.max-retries", 0);
    let output = job.catch_up().await;
    assert!(output.line_count == 300 && !output.stderr.contains("cannot"), "{output}");
}

async fn notices_from_the_walsender_do_not_end_the_stream(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute(&format!("ALTER DATABASE {} SET client_min_messages = log", db.name)).await;
    let mut process = job.streaming().await;
    db.execute("INSERT INTO t VALUES (2)").await;
    process.wait_for_lines(2).await;
    let output = process.stop().await.succeeded();
    assert!(output.changes() == inserts(1..=2) && !output.stderr.contains("retry"), "{output}");
}

async fn a_transaction_older_than_the_publication_does_not_hide_it(server: Server) {
    let (db, job) = one_table(&server).await;
    let older = db.session();
    older.execute("START TRANSACTION; SELECT txid_current()").await;
    let mut process = job.start();
    process.wait_for_log("is waiting for open write transactions").await;
    // A slot that saw the transaction at this checkpoint would decode with the catalog from before it.
    db.execute("CHECKPOINT").await;
    db.execute("INSERT INTO t VALUES (2)").await;
    older.execute("COMMIT").await;
    process.wait_for_log("streaming from").await;
    db.execute("INSERT INTO t VALUES (3)").await;
    process.wait_for_lines(3).await;
    assert_eq!(process.stop().await.changes(), inserts(1..=3));

    // Likewise, a table that was published under it could be mute after a restart.
    db.create_table("u", "id int PRIMARY KEY").await;
    older.execute("START TRANSACTION; SELECT txid_current()").await;
    let mut process = job.clone().tables(&["t", "u"]).start();
    process.wait_for_log("publishing public.u is waiting").await;
    db.execute("INSERT INTO u VALUES (1)").await;
    assert_eq!(published(&db).await.len(), 1);
    older.execute("COMMIT").await;
    process.wait_for_output("public.u").await;
}

async fn tables_that_cannot_be_streamed_are_refused(server: Server) {
    let db = server.database().await;
    db.execute("CREATE TABLE wide (id int) WITH (orientation = column); CREATE UNLOGGED TABLE fast (id int)")
        .await;
    db.execute("INSERT INTO wide VALUES (1); INSERT INTO fast VALUES (2)").await;
    let job = db.job(&["fast", "wide"]);
    for plugin in ["pgoutput", "mppdb_decoding"] {
        let job = job.clone().source("decoding.plugin.name", plugin);
        assert_refused(&db, &job, &["public.wide is a column-store table", "public.fast is unlogged"]).await;
    }
    let output = job.source("startup.mode", "snapshot-only").catch_up().await;
    assert_eq!(output.changes(), [r#"+I fast {"id":2}"#, r#"+I wide {"id":1}"#]);
}

async fn what_the_server_leaves_out_is_said_at_start_up(server: Server) {
    let db = server.database().await;
    let workload = Workload::create_with(&db, &[Shape::Integer], 3, PARTITIONS).await;
    let job = db.job(&workload.tables()).source("decoding.plugin.name", "mppdb_decoding");
    let output = job.source("parallel-decode-num", 2).catch_up().await;
    let output = output.logged(&["DROP or EXCHANGE PARTITION", "parallel decoding drops every row"]);
    let is_old = !server.streams_truncates().await;
    assert_eq!(output.stderr.contains("version does not stream TRUNCATE"), is_old, "{output}");
}

async fn a_truncate_that_is_not_streamed_still_empties_the_sinks(server: Server) {
    let (db, job) = one_table(&server).await;
    let publish = "WITH (publish = 'insert, update, delete')";
    db.execute(&format!("CREATE PUBLICATION {} FOR TABLE t {publish}", job.slot)).await;
    let warning =
        if server.streams_truncates().await { "leaves truncates out" } else { "does not stream TRUNCATE" };
    let first = job.catch_up().await.logged(&[warning]).stdout;
    db.execute("INSERT INTO t VALUES (2); TRUNCATE t; INSERT INTO t VALUES (3)").await;
    db.assert_replays(&["t"], &(first + &job.catch_up().await.stdout)).await;
}

async fn rows_after_ddl_in_one_transaction_arrive(server: Server, plugin: &str) {
    let (db, tables) = (server.database().await, ["before", "inserted", "deleted"]);
    for table in tables {
        db.create_numbered(table, 2).await;
    }
    let job = match plugin {
        "parallel" => {
            db.job(&tables).source("decoding.plugin.name", "mppdb_decoding").source("parallel-decode-num", 2)
        }
        plugin => db.job(&tables).source("decoding.plugin.name", plugin),
    };
    let first = job.catch_up().await.stdout;
    db.execute("INSERT INTO before VALUES (3); CREATE TEMPORARY TABLE scratch (id int)").await;
    db.execute("CREATE TABLE other (id int); INSERT INTO inserted VALUES (3)").await;
    db.execute("BEGIN; SAVEPOINT s; DROP TABLE other; DELETE FROM deleted WHERE id = 1; COMMIT").await;
    let output = job.catch_up().await;
    let rereads = output.changes().iter().filter(|change| change.starts_with('T')).count();
    let is_cut_short = plugin == "parallel" || server.major_version().await < 6;
    assert_eq!(rereads, if is_cut_short { 2 } else { 0 }, "{output}");
    db.assert_replays(&tables, &(first + &output.stdout)).await;
}

async fn a_publication_of_ddl_streams_like_any_other(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_numbered("t", 3).await;
    let job = target.job(&db, &["t"], "").printing("rows").source("schema-changes.enabled", true);
    db.execute(&format!("CREATE PUBLICATION {} FOR ALL TABLES WITH (ddl = 'table')", job.slot)).await;
    let mut output = job.catch_up().await.stdout;
    for statements in [
        "UPDATE t SET v = 'before' WHERE id = 1; ALTER TABLE t ADD n int; UPDATE t SET n = 7",
        "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (4); DROP TABLE u",
        "ALTER TABLE t ALTER n TYPE text USING n * 2; UPDATE t SET v = 'after' WHERE id = 2",
    ] {
        db.execute(statements).await;
        output += &job.catch_up().await.stdout;
        target.assert_mirrors(&db, "t").await;
    }
    db.assert_replays(&["t"], &output[output.rfind(r#"{"kind":"T""#).unwrap()..]).await;
}

async fn changes_with_an_origin_are_delivered_or_refused(server: Server) {
    let (db, job) = one_table(&server).await;
    let (origin, capable) = (unique_name(), db.job(&["t"]).source("decoding.plugin.name", "mppdb_decoding"));
    capable.catch_up().await;
    let running = job.streaming().await;

    let writer = db.session();
    writer.execute(&format!("SELECT pg_replication_origin_create('{origin}')")).await;
    writer.execute(&format!("SELECT pg_replication_origin_session_setup('{origin}')")).await;
    writer.execute("INSERT INTO t VALUES (2)").await;
    writer.execute("SELECT pg_replication_origin_session_reset()").await;
    let (stopped, refused) = (running.finish().await, job.try_catch_up().await);
    let unrelated = job.source("replication.unrelated-origins", vec![&*origin]).try_catch_up().await;
    let delivered = capable.try_catch_up().await;
    // It belongs to the whole server, so it must go whatever the outcome.
    writer.execute(&format!("SELECT pg_replication_origin_drop('{origin}')")).await;

    stopped.exited(1).logged(&[&origin, "mppdb_decoding"]);
    refused.exited(2).logged(&[&format!(r#"replication.unrelated-origins = ["{origin}"]"#)]);
    unrelated.succeeded();
    assert_eq!(delivered.succeeded().changes(), inserts(2..=2));
}

async fn a_table_that_a_subscription_fills_is_refused(server: Server) {
    let ((upstream, _), (db, job)) = (one_table(&server).await, one_table(&server).await);
    upstream.execute("CREATE PUBLICATION everything FOR TABLE t").await;
    db.create_table("local", "id int PRIMARY KEY").await;
    let Server { host, port, user, password, .. } = &server;
    let address =
        format!("host={host} port={} dbname={} user={user} password={password}", port + 1, upstream.name);
    // On one server, a subscription that made its slot would wait for itself.
    db.execute(&format!(
        "CREATE SUBSCRIPTION s CONNECTION '{address}' PUBLICATION everything WITH (enabled = false)"
    ))
    .await;
    let (refused, unaffected) = (job.try_catch_up().await, db.job(&["local"]).try_catch_up().await);
    let capable = job.source("decoding.plugin.name", "mppdb_decoding").try_catch_up().await;
    db.execute("DROP SUBSCRIPTION s").await;

    refused
        .exited(2)
        .logged(&["public.t is filled by a subscription", "decoding.plugin.name = mppdb_decoding"]);
    unaffected.succeeded();
    assert_eq!(capable.succeeded().changes(), inserts(1..=1));
}
