//! What only openGauss has: compatibility modes, storage engines, and its own limits.

use crate::handover::hand_over;
use crate::refusals::assert_refused;
use crate::splitting::{assert_split, plan};
use crate::startup::{inserts, one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_snapshot_outlasts_session_timeout),
        case!(a_transaction_older_than_the_publication_does_not_hide_it).alone(),
        case!(tables_that_cannot_be_streamed_are_refused),
        case!(what_the_server_leaves_out_is_said_at_start_up),
    ];
    for plugin in ["pgoutput", "mppdb_decoding"] {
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
