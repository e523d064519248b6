//! A URL with several hosts follows the primary, as far as the slot and the history allow.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_host_that_is_down_is_passed_over),
        case!(a_slot_that_is_lost_in_a_failover_stops_the_job).own_cluster(),
        case!(a_failover_slot_carries_the_job_over).postgres_only().since_postgres(17).alone(),
        case!(a_standby_that_was_behind_is_refused).postgres_only().alone(),
        paired(case!(a_switchover_loses_nothing, 0)),
        paired(case!(a_switchover_loses_nothing, 1)),
        paired(case!(a_synchronous_failover_stops_only_a_job_that_was_ahead)),
        paired(case!(a_failover_that_loses_nothing_delivered_is_followed)),
        paired(case!(an_asynchronous_failover_is_refused, "stream")),
        paired(case!(an_asynchronous_failover_is_refused, "read")),
        paired(case!(a_required_standby_leaves_no_phantom_rows, "stream")),
        paired(case!(a_required_standby_leaves_no_phantom_rows, "read")),
        case!(a_snapshot_waits_for_a_required_standby, "initial").own_cluster(),
        case!(a_snapshot_waits_for_a_required_standby, "snapshot-only").own_cluster(),
    ]
}

/// A case in which the slot reaches the standby.
fn paired(case: Case) -> Case {
    case.own_cluster().since_postgres(17)
}

fn on_hosts(db: &Database, ports: [u16; 2]) -> Job {
    let hosts = ports.map(|port| format!("{}:{port}", db.server.host)).join(",");
    db.job(&["t"]).source("url", format!("jdbc:postgresql://{hosts}/{}", db.name)).env("job.retry.times", 20)
}

/// A primary and a standby that gets its slots, with tables to write to.
struct Pair {
    /// On the first primary.
    old: Database,
    new: Database,
    workload: Workload,
    /// Writes files, and prints `rows`.
    job: Job,
}

impl Pair {
    async fn create(server: &Server) -> Self {
        let old = server.database().await;
        let workload = Workload::create(&old, &[Shape::Integer, Shape::Text, Shape::Keyless], 300).await;
        if !server.is_opengauss() {
            old.execute("SELECT pg_create_physical_replication_slot('standby', true)").await;
        }
        old.disconnect().await;
        let settings = "primary_slot_name = standby\nhot_standby_feedback = on\nsync_replication_slots = on";
        let standby = server.standby(server.pick(settings, ""));
        old.wait_until_replayed(&standby).await;
        let job = on_hosts(&old, [standby.port, server.port]).tables(&workload.tables());
        Self { new: old.on(&standby), old, workload, job: job.writing_files("ogg_json").printing("rows") }
    }

    /// Starts the job, and returns once its slot is on the standby.
    async fn streaming(&self, job: &Job) -> Running {
        let (mut process, server) = (job.streaming().await, &self.old.server);
        let is_ready = server.pick("synced AND NOT temporary", "slot_type = 'logical'");
        let slot = format!("SELECT 1 FROM pg_replication_slots WHERE {is_ready}");
        let copied = async |_: &Running| {
            self.old
                .execute(server.pick("SELECT txid_current(), pg_log_standby_snapshot()", "SELECT 1"))
                .await;
            !self.new.query(&slot).await.is_empty()
        };
        process.wait_until("the slot to reach the standby", copied).await;
        process
    }

    async fn stop_standby(&self) {
        self.old.wait_until_replayed(&self.new.server).await;
        self.new.disconnect().await;
        self.new.server.cluster().stop("fast");
    }

    /// The primary crashes, and the standby that was stopped takes over.
    fn fail_over_to_stopped(&self) {
        self.old.server.cluster().stop("immediate");
        self.new.server.cluster().start();
        self.new.server.cluster().promote();
    }

    async fn read_again(&self, table: &str) {
        self.job.command("resnapshot").args(&[table]).run().await.succeeded();
    }

    /// Expects the job to follow further writes, and both its sinks to replay strictly.
    async fn assert_goes_on(&self, output: String) {
        self.workload.commit(&self.new, 3, 9, 30).await;
        let output = output + &self.job.catch_up().await.stdout;
        self.new.assert_replays(&self.workload.tables(), &output).await;
        self.new.assert_replays(&self.workload.tables(), &self.job.files()).await;
    }

    /// Expects a lasting refusal, and that its fix makes both sinks right.
    async fn assert_refused(&self, output: String) {
        self.workload.commit(&self.new, 3, 8, 200).await;
        for _ in 0..2 {
            self.job
                .try_catch_up()
                .await
                .exited(1)
                .logged(&["promoted while behind", "gauss-cdc resnapshot"]);
        }
        self.read_again("*").await;
        let (tables, output) = (self.workload.tables(), output + &self.job.catch_up().await.stdout);
        self.new.assert_replays(&tables, &output).await;
        // `pos` may fall.
        Replica::converging(&self.new, &tables)
            .await
            .apply(&self.job.files())
            .assert_matches(&self.new)
            .await;
    }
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
    db.disconnect().await;
    server.cluster().configure(server.pick("", "enable_slot_log = off"));
    let standby = server.standby("");
    let process = on_hosts(&db, [standby.port, server.port]).streaming().await;
    db.wait_until_replayed(&standby).await;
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
    db.wait_until_replayed(&standby).await;
    standby.cluster().promote();
    db.execute("INSERT INTO t VALUES (2, 'only on the old primary')").await;
    job.catch_up().await;
    server.cluster().stop("immediate");
    Session::new(standby.endpoint(&db.name)).execute("INSERT INTO t SELECT generate_series(3, 1000)").await;
    job.try_catch_up().await.exited(1).logged(&["promoted while behind", "gauss-cdc drop"]);
}

async fn a_switchover_loses_nothing(server: Server, required: u32) {
    let pair = Pair::create(&server).await;
    let mut writers = pair.workload.write(&pair.old, 3, 1).await;
    let mut process = pair.streaming(&pair.job.clone().source("require-standbys", required)).await;
    writers.advance(50).await;
    pair.new.server.cluster().take_over_from(server.cluster());
    writers.stop().await;
    pair.workload.commit(&pair.new, 3, 2, 50).await;
    process.wait_until_confirmed(&pair.new, &pair.job.slot).await;
    pair.assert_goes_on(process.stop().await.stdout).await;
}

/// A commit is streamed before the standby has it, so the crash may strike in between.
async fn a_synchronous_failover_stops_only_a_job_that_was_ahead(server: Server) {
    let pair = Pair::create(&server).await;
    let names = server.pick("standby", "*");
    server.cluster().configure(&format!("synchronous_commit = on\nsynchronous_standby_names = '{names}'"));
    server.cluster().reload();
    let is_synchronous = "sync_state IN ('sync', 'Sync', 'Quorum')";
    let senders = server.pick("pg_stat_replication", "pg_stat_get_wal_senders()");
    pair.old.wait_for_row(&format!("SELECT 1 FROM {senders} WHERE {is_synchronous}")).await;
    let mut writers = pair.workload.write(&pair.old, 3, 1).await;
    let mut process = pair.streaming(&pair.job).await;
    writers.advance(100).await;
    server.cluster().stop("immediate");
    writers.stop().await;
    process.wait_for_log("retry 1").await;
    let output = process.stop().await.stdout;
    pair.new.server.cluster().promote();
    // openGauss has copied the primary's settings, and the new one has no standby to wait for.
    pair.new.server.cluster().configure("synchronous_commit = local");
    pair.new.server.cluster().reload();

    let ended = pair.job.try_catch_up().await;
    let output = output + &ended.stdout;
    if ended.status.success() {
        return pair.assert_goes_on(output).await;
    }
    let verdict =
        Replica::strict(&pair.new, &pair.workload.tables()).await.apply(&output).compare(&pair.new).await;
    assert!(!verdict.is_exact(), "refused though nothing was lost: {}", ended.stderr);
    pair.assert_refused(output).await;
}

/// The job has gone past the standby, but only through changes that are not its own.
async fn a_failover_that_loses_nothing_delivered_is_followed(server: Server) {
    let pair = Pair::create(&server).await;
    let mut process = pair.streaming(&pair.job).await;
    pair.old.create_numbered("other", 0).await;
    pair.workload.commit(&pair.old, 3, 1, 30).await;
    process.wait_until_confirmed(&pair.old, &pair.job.slot).await;
    pair.stop_standby().await;
    pair.old.execute("INSERT INTO other SELECT generate_series(1, 5000)").await;
    process.wait_until_confirmed(&pair.old, &pair.job.slot).await;
    let output = process.stop().await.stdout;
    pair.fail_over_to_stopped();
    pair.assert_goes_on(output).await;
}

async fn an_asynchronous_failover_is_refused(server: Server, way: &str) {
    let pair = Pair::create(&server).await;
    let mut output = pair.streaming(&pair.job).await.stop().await.stdout;
    pair.stop_standby().await;
    if way == "stream" {
        let mut writers = pair.workload.write(&pair.old, 3, 1).await;
        let mut process = pair.job.start();
        writers.advance(30).await;
        process.wait_for_lines(10).await;
        pair.fail_over_to_stopped();
        writers.stop().await;
        output += &process.finish().await.exited(1).logged(&["promoted while behind"]).stdout;
    } else {
        pair.old.execute("UPDATE by_integer SET note = 'lost'").await;
        pair.read_again("public.by_integer").await;
        output += &pair.job.clone().env("checkpoint.interval", 600_000).crawling(2).await.kill().await.stdout;
        assert!(output.contains("lost"));
        pair.fail_over_to_stopped();
    }
    pair.assert_refused(output).await;
}

async fn a_required_standby_leaves_no_phantom_rows(server: Server, way: &str) {
    let pair = Pair::create(&server).await;
    let job = pair.job.clone().source("require-standbys", 1).source("table-discovery.interval.ms", 50);
    let mut writers = pair.workload.write(&pair.old, 3, 1).await;
    let (mut process, mut output) = (pair.streaming(&job).await, String::new());
    writers.advance(50).await;
    if way == "read" {
        output += &process.stop().await.stdout;
        pair.read_again("*").await;
        // One table at a time, so that the others are cut after the standby has stopped.
        process =
            job.clone().source("connection.pool.size", 1).source("snapshot.fetch.size", 10).crawling(4).await;
    }
    pair.stop_standby().await;
    for table in pair.workload.tables() {
        let key = if table == "by_text" { "'~'" } else { "1000000" };
        pair.old.execute(&format!("INSERT INTO {table} VALUES ({key}, 0, 'phantom')")).await;
    }
    writers.advance(30).await;
    process.wait_for_log("waiting for a standby").await;
    let reports_it = async || job.command("status").run().await.stdout.contains("waiting for a standby");
    eventually("the status to show the wait", reports_it).await;

    pair.fail_over_to_stopped();
    writers.stop().await;
    process.wait_for_log("retry 1").await;
    // The new primary has no standby, so the job goes on there without the option.
    output += &process.stop().await.stdout;
    assert!(!output.contains("phantom"));
    pair.assert_goes_on(output).await;
}

async fn a_snapshot_waits_for_a_required_standby(server: Server, mode: &str) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    db.disconnect().await;
    let standby = server.standby("");
    let job =
        on_hosts(&db, [server.port, standby.port]).source("require-standbys", 1).source("startup.mode", mode);
    db.wait_until_replayed(&standby).await;
    // The primary learns a moment later that the standby has come, or gone.
    let passes = async || job.command("check").run().await.status.success();
    eventually("the standby to count", passes).await;
    standby.cluster().stop("fast");
    eventually("the standby to be missed", async || !passes().await).await;
    let check = job.command("check").run().await.exited(2);
    assert!((check.stdout + &check.stderr).contains("require-standbys is 1"));

    db.execute("INSERT INTO t VALUES (4, 'late')").await;
    let mut process = job.command("run").args(&["--until-caught-up"]).start();
    process.wait_for_log("waiting for a standby").await;
    assert_eq!(process.stdout(), "");
    standby.cluster().start();
    db.assert_replays(&["t"], &process.finish().await.succeeded().stdout).await;
}
