//! Transactions, checkpoints, crashes and outages.

use super::{follow, pair};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        a_crash_on_either_side_of_the_commit_changes_nothing_twice,
        the_checkpoint_table_keeps_its_format,
        a_reader_sees_whole_transactions_across_a_lost_source,
    ];
    cases.extend([
        case!(a_lost_target_connection_loses_nothing),
        case!(seeded_faults_lose_and_repeat_nothing, To::Same).alone(),
        case!(seeded_faults_lose_and_repeat_nothing, To::MySql).alone().needs(MySql::PEER),
    ]);
    cases
}

/// A keyless table makes the first job transactional. The second is not, and must converge.
async fn seeded_faults_lose_and_repeat_nothing(server: Server, to: To) {
    for (seed, shapes) in (setting("SEED").unwrap_or(0)..).zip([Shape::ALL, Shape::KEYED]) {
        let (db, target) = (server.database().await, Target::new(&server, to).await);
        let workload = Workload::create(&db, shapes, Storm::ROWS).await;
        let job = target.job(&db, &workload.tables(), "");
        let Aftermath { log, .. } =
            Storm::new(setting("FAULTS").unwrap_or(20), seed).run(&db, &workload, &job).await;
        let verdict = target.compare(&db, &workload.tables()).await;
        assert!(verdict.is_exact() && !log.contains("found no row"), "{log}\nseed {seed}\n{verdict}");
        super::verify(&job).await.succeeded();
    }
}

async fn a_crash_on_either_side_of_the_commit_changes_nothing_twice(server: Server, to: To) {
    let keyed = "id int PRIMARY KEY, n int";
    for (columns, options) in [("id int, n int", ""), (keyed, ""), (keyed, "is_exactly_once = true")] {
        let (db, target) = pair(&server, to, columns).await;
        let job = target.job(&db, &["t"], options).env("checkpoint.interval", 3_600_000);
        follow(&db, &target, &job, "INSERT INTO t VALUES (0, 0)").await;
        for (round, side) in [(1, "before"), (2, "after")] {
            let point = format!("jdbc-{side}-commit:1");
            db.execute(&format!("INSERT INTO t VALUES ({round}, 0); UPDATE t SET id = id + 10, n = n + 1"))
                .await;
            let run = job.command("run").args(&["--until-caught-up"]).env("GAUSS_CDC_FAIL_POINT", point);
            assert!(run.run().await.crashed());
            assert_eq!(target.compare(&db, &["t"]).await.is_exact(), side == "after", "{columns} {options}");
            db.wait_until_released(&job.slot).await;
            follow(&db, &target, &job, "UPDATE t SET n = n + 1").await;
        }
    }
}

/// A job's row is moved into a table that the fixture makes, and the job goes on from it.
async fn the_checkpoint_table_keeps_its_format(server: Server, to: To) {
    let (db, target) = pair(&server, to, "n int").await;
    let job = target.job(&db, &["t"], "");
    follow(&db, &target, &job, "INSERT INTO t VALUES (1)").await;
    target.execute("ALTER TABLE gauss_cdc_checkpoint RENAME TO written").await;
    target.execute(include_str!("checkpoint-v1.sql")).await;
    target.execute("INSERT INTO gauss_cdc_checkpoint SELECT * FROM written").await;
    let rows = "SELECT sink_id, version FROM gauss_cdc_checkpoint ORDER BY 1";
    assert_eq!(target.rows(rows).await, [&format!("{}.jdbc|1", job.slot), "other.jdbc|1"]);

    let job = job.with_fresh_state();
    follow(&db, &target, &job, "INSERT INTO t VALUES (1)").await;
    target.execute("UPDATE gauss_cdc_checkpoint SET version = 2").await;
    job.try_catch_up().await.exited(1).logged(&["has version 2"]);
    job.command("drop").run().await.succeeded();
    assert_eq!(target.rows(rows).await, ["other.jdbc|2"]);
}

async fn a_reader_sees_whole_transactions_across_a_lost_source(server: Server, to: To) {
    const ROWS: u32 = 30_000;
    let (db, target) = pair(&server, to, "id int PRIMARY KEY, pad text").await;
    let proxy = Proxy::start(&server).await;
    // The limit keeps the job inside a transaction for a second.
    let job = target.job(&db, &["t"], "").via(&proxy.server).env("checkpoint.interval", 1);
    let job = job.env("read_limit.rows_per_second", ROWS);
    job.catch_up().await;
    let mut running = job.start();
    for round in 0..2 {
        let ids = format!("generate_series({}, {}) g", round * ROWS + 1, (round + 1) * ROWS);
        db.execute(&format!("INSERT INTO t SELECT g, repeat('x', 300) FROM {ids}")).await;
    }
    let mut has_cut = false;
    let has_all = async |_: &Running| {
        let count: u32 = target.rows("SELECT count(*) FROM t").await[0].parse().unwrap();
        assert_eq!(count % ROWS, 0);
        if count == ROWS && !std::mem::replace(&mut has_cut, true) {
            proxy.cut();
        }
        count == 2 * ROWS
    };
    running.wait_until("every row", has_all).await;
    running.stop().await;
}

async fn a_lost_target_connection_loses_nothing(server: Server) {
    for shapes in [Shape::KEYED, Shape::ALL] {
        let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
        let (proxy, workload) = (Proxy::start(&server).await, Workload::create(&db, shapes, 300).await);
        let port = |server: &Server| format!("{}:{}/", server.host, server.port);
        let sink = target.sink("").replace(&port(&server), &port(&proxy.server));
        let job = db.job(&workload.tables()).env("job.retry.times", 20).sink(sink);
        job.catch_up().await;
        let (running, mut writers) = (job.start(), workload.write(&db, 4, 2).await);
        for _ in 0..3 {
            db.wait_until_confirmed(&job.slot).await;
            writers.advance(20).await;
            proxy.cut();
        }
        writers.stop().await;
        db.wait_until_confirmed(&job.slot).await;
        running.stop().await;
        target.assert_matches(&db, &workload.tables()).await;
    }
}
