//! Lost connections, restarts, failovers and stalled sinks, with nothing repeated on stdout.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(cuts_repeat_nothing, "pgoutput"),
        case!(cuts_repeat_nothing, "mppdb_decoding").opengauss_only(),
        case!(a_bulk_load_that_is_cut_short_goes_on_within_its_transaction),
        case!(a_half_dead_connection_is_replaced, "frozen"),
        case!(a_half_dead_connection_is_replaced, "abandoned"),
        case!(retries_back_off_and_run_out),
        case!(a_crash_glues_no_lines_together_in_a_pipe, 100).postgres_only(),
        case!(a_crash_glues_no_lines_together_in_a_pipe, 3_000_000).postgres_only(),
        case!(a_restart_repeats_nothing).restarts(),
        case!(a_stalled_sink_holds_back_the_stream_and_the_slot).alone_with("wal_sender_timeout = 4s"),
        case!(a_standby_instance_takes_over_from_the_sinks_checkpoint),
        case!(a_standby_instance_outlives_an_outage_of_the_active_one),
    ]
}

async fn cuts_repeat_nothing(server: Server, plugin: &str) {
    let (db, proxy) = (server.database().await, Proxy::start(&server).await);
    let workload = Workload::create(&db, Shape::ALL, 200).await;
    let job = db.job(&workload.tables()).via(&proxy.server).source("decoding.plugin.name", plugin);
    let job = job.printing("ogg_json").env("parallelism", 2).source("snapshot.split.size", 30);
    let job = job.env("job.retry.interval.seconds", 0).env("job.retry.times", 100);
    let writers = workload.write(&db, 3, 5).await;
    let mut process = job.clone().env("read_limit.rows_per_second", 2000).start();
    for _ in 0..10 {
        process.wait_for_lines(process.line_count() + 200).await;
        proxy.cut();
    }
    writers.stop().await;
    let output = process.stop().await.logged(&["retry"]).stdout + &job.catch_up().await.stdout;
    db.assert_replays(&workload.tables(), &output).await;
}

/// The rows of a `COPY` share their WAL positions.
async fn a_bulk_load_that_is_cut_short_goes_on_within_its_transaction(server: Server) {
    let (db, proxy) = (server.database().await, Proxy::start(&server).await);
    db.create_numbered("t", 0).await;
    let job = db.job(&["t"]).via(&proxy.server).printing("ogg_json").writing_files("ogg_json");
    job.catch_up().await;
    let mut connection = gauss_cdc::internals::Connection::open(&db.endpoint()).await.unwrap();
    let mut copy = connection.copy_in("COPY t FROM STDIN").await.unwrap();
    let rows: String = (0..30_000).map(|id| format!("{id}\t{:1000}\n", "")).collect();
    copy.send(rows.as_bytes()).await.unwrap();
    copy.finish().await.unwrap();

    let mut process = job.command("run").args(&["--until-caught-up"]).stall_after(1).start();
    process.wait_for_lines(1).await;
    proxy.cut();
    db.assert_replays(&["t"], &process.finish().await.succeeded().logged(&["retry 1"]).stdout).await;
    db.assert_replays(&["t"], &job.files()).await;
}

async fn a_half_dead_connection_is_replaced(server: Server, fault: &str) {
    let (db, proxy) = (server.database().await, Proxy::start(&server).await);
    db.create_numbered("t", 1).await;
    let job = db.job(&["t"]).via(&proxy.server).source("connect.timeout.ms", 2000).env("job.retry.times", 20);
    let mut process = job.env("checkpoint.interval", 3_600_000).streaming().await;
    db.execute("INSERT INTO t VALUES (2, 'before')").await;
    process.wait_for_output("before").await;
    if fault == "frozen" {
        proxy.freeze()
    } else {
        proxy.abandon()
    }
    db.execute("INSERT INTO t VALUES (3, 'after')").await;
    process.wait_for_output("after").await;
    db.assert_replays(&["t"], &process.stop().await.logged(&["has been silent"]).stdout).await;
}

async fn retries_back_off_and_run_out(server: Server) {
    let (db, proxy) = (server.database().await, Proxy::start(&server).await);
    db.create_numbered("t", 1).await;
    let job = db.job(&["t"]).via(&proxy.server).env("job.retry.times", 2);
    let process = job.streaming().await;
    proxy.refuse(true);
    proxy.cut();
    let first = process.finish().await.exited(1);
    let first = first.logged(&["retry 1 of 2 in 1 s", "retry 2 of 2 in 2 s", "giving up after 3 tries"]);
    proxy.refuse(false);
    db.execute("INSERT INTO t VALUES (2, 'later')").await;
    db.assert_replays(&["t"], &(first.stdout + &job.catch_up().await.stdout)).await;
}

/// After a crash the server has forgotten the latest confirmations.
async fn a_restart_repeats_nothing(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let mut process = db.job(&["t"]).env("job.retry.times", 20).streaming().await;
    for id in 2..=4 {
        match id {
            3 => server.crash().await,
            4 => server.restart().await,
            _ => {}
        }
        db.session().execute(&format!("INSERT INTO t VALUES ({id}, 'row {id}')")).await;
        process.wait_for_output(&format!("row {id}")).await;
    }
    db.disconnect().await;
    db.assert_replays(&["t"], &process.stop().await.stdout).await;
}

async fn a_stalled_sink_holds_back_the_stream_and_the_slot(server: Server) {
    const ROWS: usize = 70_000;
    let db = server.database().await;
    db.create_numbered("t", 0).await;
    let job = db.job(&["t"]).env("job.retry.times", 0);
    job.catch_up().await;
    let mut process = job.command("run").stall_after(1).discard_output().start();
    process.wait_for_log("streaming from").await;
    db.execute(&format!("INSERT INTO t SELECT g, repeat('x', 1500) FROM generate_series(1, {ROWS}) g")).await;
    let after_commit = db.wal_end().await;
    process.wait_for_log("waiting for sink").await;
    if server.is_opengauss() {
        // Outlasts `logical_sender_timeout`, which is 30 seconds.
        tokio::time::sleep(Duration::from_secs(25)).await;
    }
    assert!(db.confirmed(&job.slot).await < Some(after_commit));
    assert!(process.peak_memory() < 80 << 20, "{} bytes", process.peak_memory());
    process.resume_output();
    process.wait_for_lines(ROWS).await;
    assert_eq!(process.stop().await.line_count, ROWS);
}

async fn a_standby_instance_takes_over_from_the_sinks_checkpoint(server: Server) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::KEYED, 300).await;
    let job = db.job(&workload.tables()).writing_files("ogg_json").source("slot.standby", true);
    let writers = workload.write(&db, 2, 9).await;
    let mut active = job.clone().env("read_limit.rows_per_second", 50).start();
    active.wait_until("files", async |_| !job.files().is_empty()).await;
    // The first takes over in the snapshot, when the slot is idle, and the second in the stream.
    for _ in 0..2 {
        let mut standby = job.clone().with_fresh_state().start();
        standby.wait_for_log("standing by").await;
        std::mem::replace(&mut active, standby).kill().await;
        active.wait_for_log("streaming from").await;
    }
    writers.stop().await;
    db.wait_until_confirmed(&job.slot).await;
    active.stop().await;
    db.assert_replays(&workload.tables(), &job.files()).await;
}

/// The slot is free meanwhile, but the files are not.
async fn a_standby_instance_outlives_an_outage_of_the_active_one(server: Server) {
    let (db, proxy) = (server.database().await, Proxy::start(&server).await);
    db.create_numbered("t", 1).await;
    let job = db.job(&["t"]).writing_files("rows").source("slot.standby", true).env("job.retry.times", 20);
    let active = job.clone().via(&proxy.server).streaming().await;
    let mut standby = job.clone().with_fresh_state().start();
    standby.wait_for_log("standing by").await;
    proxy.refuse(true);
    proxy.cut();
    standby.wait_for_log("another run of this job").await;
    active.kill().await;
    db.execute("INSERT INTO t VALUES (2, 'taken over')").await;
    standby.wait_until("the new row", async |_| job.files().contains("taken over")).await;
    db.assert_replays(&["t"], &job.files()).await;
}

/// As under a shell loop or a supervisor, whose pipe outlives each run.
async fn a_crash_glues_no_lines_together_in_a_pipe(server: Server, width: usize) {
    let (db, rows) = (server.database().await, 3_000_000 / width);
    db.create_numbered("t", 0).await;
    db.execute(&format!("INSERT INTO t SELECT g, repeat('x', {width}) FROM generate_series(1, {rows}) g"))
        .await;
    let job = db.job(&["t"]);
    std::fs::write(job.path("job.conf"), job.text()).unwrap();
    let output = tokio::task::spawn_blocking(move || {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let start = |writer| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_gauss-cdc"));
            command.args(["run", "job.conf", "--until-caught-up"]).current_dir(job.path(""));
            command.stdout::<std::io::PipeWriter>(writer).stderr(Stdio::null()).spawn().unwrap()
        };
        let (mut first, mut output) = (start(writer.try_clone().unwrap()), vec![0; 100_000]);
        reader.read_exact(&mut output).unwrap();
        first.kill().and_then(|()| first.wait()).unwrap();
        let mut second = start(writer);
        reader.read_to_end(&mut output).unwrap();
        assert!(second.wait().unwrap().success());
        String::from_utf8(output).unwrap()
    });
    let output = within("both runs", output).await.unwrap();
    let (whole, torn): (Vec<_>, Vec<_>) =
        output.lines().partition(|line| serde_json::from_str::<serde_json::Value>(line).is_ok());
    assert!(whole.len() >= rows, "{} of {rows}", whole.len());
    assert_eq!(torn.len(), usize::from(rows == 1), "only a line that no pipe takes at once is torn");
}
