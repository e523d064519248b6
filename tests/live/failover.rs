//! A URL with several hosts follows the primary, as far as the slot and the history allow.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_host_that_is_down_is_passed_over),
        case!(a_slot_that_is_lost_in_a_failover_stops_the_job).postgres_only().alone(),
        case!(a_failover_slot_carries_the_job_over).postgres_only().since_postgres(17).alone(),
        case!(a_standby_that_was_behind_is_refused).postgres_only().alone(),
    ]
}

fn on_hosts(db: &Database, ports: [u16; 2]) -> Job {
    let hosts = ports.map(|port| format!("{}:{port}", db.server.host)).join(",");
    db.job(&["t"]).source("url", format!("jdbc:postgresql://{hosts}/{}", db.name)).env("job.retry.times", 20)
}

async fn wait_for_replay(db: &Database, standby: &Server) {
    let replayed = format!("SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{}'", db.wal_end().await);
    standby.session().wait_for_row(&replayed).await;
}

async fn a_host_that_is_down_is_passed_over(server: Server) {
    let (db, down) = (server.database().await, Proxy::start(&server).await);
    down.refuse(true);
    db.create_numbered("t", 1).await;
    let job = on_hosts(&db, [down.server.port, server.port]);
    db.assert_replays(&["t"], &job.catch_up().await.stdout).await;
}

async fn a_slot_that_is_lost_in_a_failover_stops_the_job(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let standby = server.standby("");
    let process = on_hosts(&db, [standby.port, server.port]).streaming().await;
    server.cluster().stop("fast");
    standby.cluster().promote();
    process.finish().await.exited(1).logged(&["lost in a failover", "gauss-cdc drop"]);
}

async fn a_failover_slot_carries_the_job_over(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    db.execute("SELECT pg_create_physical_replication_slot('standby', true)").await;
    let standby =
        server.standby("primary_slot_name = standby\nhot_standby_feedback = on\nsync_replication_slots = on");
    db.execute("ALTER SYSTEM SET synchronized_standby_slots = 'standby'").await;
    db.execute("SELECT pg_reload_conf()").await;
    let job = on_hosts(&db, [standby.port, server.port]);
    let mut process = job.streaming().await;

    let follower = Session::new(standby.endpoint(&db.name));
    eventually("the slot to reach the standby", async || {
        db.execute("SELECT txid_current(), pg_log_standby_snapshot()").await;
        !follower.query("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary").await.is_empty()
    })
    .await;
    db.execute("INSERT INTO t VALUES (2, 'before')").await;
    process.wait_for_output("before").await;
    server.cluster().stop("immediate");
    standby.cluster().promote();
    follower.execute("INSERT INTO t VALUES (3, 'after')").await;
    process.wait_for_output("after").await;
    let rows =
        [(1, "first"), (2, "before"), (3, "after")].map(|(id, v)| format!(r#"+I t {{"id":{id},"v":"{v}"}}"#));
    assert_eq!(process.stop().await.changes(), rows);
    assert_eq!(job.catch_up().await.stdout, "");
}

async fn a_standby_that_was_behind_is_refused(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let standby = server.standby("");
    let job = on_hosts(&db, [server.port, standby.port]);
    job.catch_up().await;
    wait_for_replay(&db, &standby).await;
    standby.cluster().promote();
    db.execute("INSERT INTO t VALUES (2, 'only on the old primary')").await;
    job.catch_up().await;
    server.cluster().stop("immediate");
    Session::new(standby.endpoint(&db.name)).execute("INSERT INTO t SELECT generate_series(3, 1000)").await;
    job.try_catch_up().await.exited(1).logged(&["promoted while behind", "gauss-cdc drop"]);
}
