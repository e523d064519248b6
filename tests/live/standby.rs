//! A job whose only host is a standby.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(what_must_be_done_on_the_primary_is_named).own_cluster().since_postgres(16).since_opengauss(6),
        case!(a_standby_that_is_promoted_is_followed).own_cluster().since_postgres(16).since_opengauss(6),
        case!(a_snapshot_whose_session_ends_is_taken_anew).opengauss_only().own_cluster().since_opengauss(6),
        case!(a_snapshot_alone_needs_nothing_on_the_primary).own_cluster(),
    ];
    for plugin in ["pgoutput", "mppdb_decoding"] {
        cases.push(
            case!(is_exact_under_writes, plugin)
                .with_plugin(plugin)
                .own_cluster()
                .since_postgres(16)
                .since_opengauss(6),
        );
    }
    cases
}

/// The database on a new standby.
async fn follow(db: &Database) -> Database {
    db.disconnect().await;
    // A standby of openGauss takes its primary's settings.
    db.server.cluster().configure("hot_standby_feedback = on");
    let standby = db.server.standby("");
    db.wait_until_replayed(&standby).await;
    db.on(&standby)
}

/// Runs the statements that `check` names, until it passes. Returns what it said.
async fn prepare(db: &Database, standby: &Database, job: &Job) -> String {
    let mut said = String::new();
    loop {
        db.wait_until_replayed(&standby.server).await;
        let check = job.command("check").run().await;
        if check.status.success() {
            return said;
        }
        let text = check.stdout + &check.stderr;
        let fixes = ["CREATE PUBLICATION", "BEGIN; LOCK", "SELECT pg_create_logical"].into_iter();
        let fix = fixes.filter_map(|start| text[text.find(start)?..].lines().next()).next();
        db.execute(fix.unwrap_or_else(|| panic!("no fix in: {text}"))).await;
        said += &text;
    }
}

/// PostgreSQL's standby makes a slot only once its primary has logged which transactions are running.
fn keep_logging(db: &Database) -> tokio::task::JoinSet<()> {
    let (session, mut task) = (db.session(), tokio::task::JoinSet::new());
    if !db.server.is_opengauss() {
        task.spawn(async move {
            while session.try_execute("SELECT pg_log_standby_snapshot(), pg_sleep(0.1)").await.is_ok() {}
        });
    }
    task
}

async fn is_exact_under_writes(server: Server, plugin: &str) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 400).await;
    let (standby, tables) = (follow(&db).await, workload.tables());
    let job = standby.job(&tables).source("decoding.plugin.name", plugin).writing_files("ogg_json");
    let job = job.source("snapshot.split.size", 100).env("parallelism", 2).env("job.retry.times", 100);
    prepare(&db, &standby, &job).await;
    let (_logging, mut writers) = (keep_logging(&db), workload.write(&db, 4, 1).await);

    let mut process = job.clone().env("read_limit.rows_per_second", 200).start();
    process.wait_until("some of the snapshot", async |_| !job.files().is_empty()).await;
    process.kill().await;
    let mut process = job.streaming().await;
    writers.advance(50).await;
    job.command("resnapshot").args(&["*"]).run().await.succeeded();
    for table in &tables {
        process.wait_until_read(table, 1).await;
    }
    writers.advance(50).await;
    standby.disconnect().await;
    standby.server.crash().await;
    let streams_again = async |it: &Running| it.stderr().matches("streaming from").count() > 1;
    process.wait_until("the stream to start again", streams_again).await;
    writers.advance(50).await;

    // The primary must not keep WAL for ever for its copy of the slot.
    if server.is_opengauss() {
        process.wait_until_confirmed(&db, &job.slot).await;
    }
    process.stop().await;
    writers.stop().await;
    db.wait_until_replayed(&standby.server).await;
    job.catch_up().await;
    db.assert_replays(&tables, &job.files()).await;
}

async fn what_must_be_done_on_the_primary_is_named(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 2).await;
    db.create_numbered("u", 2).await;
    let standby = follow(&db).await;
    let job = standby.job(&["t"]);
    job.try_catch_up().await.exited(2).logged(&["must be created on the primary"]);
    let said = prepare(&db, &standby, &job).await;
    assert_eq!(said.contains("a standby cannot create it"), server.is_opengauss());
    let _logging = keep_logging(&db);
    let mut output = job.catch_up().await.stdout;

    let job = job.tables(&["t", "u"]);
    job.try_catch_up().await.exited(2).logged(&["run on the primary", "ADD TABLE"]);
    prepare(&db, &standby, &job).await;
    output += &job.catch_up().await.stdout;
    db.execute("UPDATE t SET v = 'new'; DELETE FROM u WHERE id = 1").await;
    db.wait_until_replayed(&standby.server).await;
    db.assert_replays(&["t", "u"], &(output + &job.catch_up().await.stdout)).await;

    if server.is_opengauss() {
        job.command("drop").run().await.exited(2).logged(&["with the primary in the URL"]);
        job.via(&server).command("drop").run().await.succeeded();
    } else {
        job.command("drop").run().await.succeeded();
    }
    eventually("the slot to go", async || standby.slots().await.is_empty()).await;
    assert!(db.slots().await.is_empty());
}

async fn a_standby_that_is_promoted_is_followed(server: Server) {
    let db = server.database().await;
    let workload = Workload::create(&db, &[Shape::Integer, Shape::Keyless], 100).await;
    let (standby, tables) = (follow(&db).await, workload.tables());
    let job = standby.job(&tables).env("job.retry.times", 100);
    prepare(&db, &standby, &job).await;
    let (_logging, mut writers) = (keep_logging(&db), workload.write(&db, 3, 1).await);
    let mut process = job.streaming().await;
    writers.advance(50).await;
    server.cluster().stop("immediate");
    writers.stop().await;
    standby.disconnect().await;
    standby.server.cluster().promote();

    let mut writers = workload.write(&standby, 3, 2).await;
    job.command("resnapshot").args(&["public.by_integer"]).run().await.succeeded();
    process.wait_until_read("by_integer", 1).await;
    writers.advance(50).await;
    let output = process.stop().await.stdout;
    writers.stop().await;
    standby.assert_replays(&tables, &(output + &job.catch_up().await.stdout)).await;
}

async fn a_snapshot_alone_needs_nothing_on_the_primary(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    let standby = follow(&db).await;
    let job = standby.job(&["t"]);
    if server.is_opengauss() && server.major_version().await < 6 {
        let job = job.source("startup.mode", "snapshot-only");
        job.try_catch_up().await.exited(2).logged(&["before openGauss 6.0", "Put the primary in the URL"]);
        return;
    }
    if !server.is_opengauss() && server.major_version().await < 16 {
        job.try_catch_up().await.exited(2).logged(&["from PostgreSQL 16 on", "snapshot-only"]);
    }
    standby
        .assert_replays(&["t"], &job.source("startup.mode", "snapshot-only").catch_up().await.stdout)
        .await;
}

/// The replay would end the session that exported the snapshot, and leave alone a reader that joined later.
async fn a_snapshot_whose_session_ends_is_taken_anew(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 0).await;
    db.execute("INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 12000) g").await;
    let standby = follow(&db).await;
    let job = standby.job(&["t"]).source("snapshot.split.size", 500);
    prepare(&db, &standby, &job).await;
    let mut process = job.command("run").args(&["--until-caught-up"]).stall_after(1).start();
    process.wait_for_lines(1).await;
    let exporter = "FROM pg_stat_activity WHERE application_name = 'gauss-cdc' AND query = 'SELECT 1' \
                    AND state = 'idle in transaction'";
    assert_eq!(standby.column(&format!("SELECT pg_terminate_backend(pid) {exporter}")).await, ["t"]);
    db.execute("UPDATE t SET v = 'new' WHERE id > 11900").await;
    db.wait_until_replayed(&standby.server).await;
    process.resume_output();
    let ended = process.finish().await.succeeded().logged(&["the session that held the snapshot has ended"]);
    db.assert_replays(&["t"], &ended.stdout).await;
}
