//! From the snapshot to the stream, and from one run to the next, each change arrives once.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(is_exact_under_eight_writers, "pgoutput"),
        case!(is_exact_under_eight_writers, "mppdb_decoding").opengauss_only(),
        case!(a_signal_stops_the_job_and_a_restart_goes_on, "pgoutput"),
        case!(a_signal_stops_the_job_and_a_restart_goes_on, "mppdb_decoding").opengauss_only(),
        case!(a_closed_pipe_ends_the_job_and_loses_nothing),
        case!(ogg_positions_rise_and_are_the_same_when_replayed, "pgoutput"),
        case!(ogg_positions_rise_and_are_the_same_when_replayed, "mppdb_decoding").opengauss_only(),
    ]
}

/// Starts the job in mid-traffic, and replays its output strictly.
pub async fn hand_over(db: &Database, workload: &Workload, job: Job, seed: u64) -> Verdict {
    let mut writers = workload.write(db, 8, seed).await;
    let mut process = job.clone().env("parallelism", 3).source("snapshot.split.size", 100).streaming().await;
    writers.advance(50).await;
    writers.stop().await;
    process.wait_until_confirmed(db, &job.slot).await;
    let output = process.stop().await;
    Replica::strict(db, &workload.tables()).await.apply(&output.stdout).compare(db).await
}

async fn is_exact_under_eight_writers(server: Server, plugin: &str) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 300).await;
    let rounds = setting("ROUNDS").unwrap_or(2);
    for round in 0..rounds {
        let format = ["rows", "ogg_json"][round as usize % 2];
        let job = db.job(&workload.tables()).source("decoding.plugin.name", plugin).printing(format);
        let verdict = hand_over(&db, &workload, job.clone(), round).await;
        assert!(verdict.is_exact(), "round {round}: {verdict}");
        job.command("drop").run().await.succeeded();
    }
    eprintln!("{plugin}: {rounds} of {rounds} hand-overs were exact");
}

async fn a_signal_stops_the_job_and_a_restart_goes_on(server: Server, plugin: &str) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 300).await;
    let mut replica = Replica::strict(&db, &workload.tables()).await;
    let job = db.job(&workload.tables()).source("decoding.plugin.name", plugin).printing("ogg_json");
    let job = job.env("parallelism", 2).source("snapshot.split.size", 70);
    let slow = job.clone().env("read_limit.rows_per_second", 300);
    let writers = workload.write(&db, 4, 7).await;
    for (job, signal, is_streaming) in [
        (&slow, Signal::Interrupt, false),
        (&slow, Signal::Terminate, false),
        (&job, Signal::Interrupt, true),
        (&job, Signal::Terminate, true),
    ] {
        let mut process = job.start();
        if is_streaming {
            process.wait_for_log("streaming from").await;
        }
        process.wait_for_lines(process.line_count() + 100).await;
        process.signal(signal);
        replica.apply(&process.finish().await.succeeded().logged(&["keeps WAL"]).stdout);
    }
    writers.stop().await;
    replica.apply(&job.catch_up().await.stdout).assert_matches(&db).await;
    assert_eq!(job.catch_up().await.stdout, "");
}

async fn a_closed_pipe_ends_the_job_and_loses_nothing(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY").await;
    let job = db.job(&["t"]);
    let mut process = job.streaming().await;
    db.execute("INSERT INTO t VALUES (1)").await;
    process.wait_for_lines(1).await;
    process.close_output().await;
    db.execute("INSERT INTO t VALUES (2)").await;
    let closed = process.finish().await.succeeded();
    assert!(!closed.stderr.contains("ERROR"), "{closed}");
    assert_eq!(job.catch_up().await.changes().last().unwrap(), r#"+I t {"id":2}"#);

    db.execute("INSERT INTO t SELECT generate_series(3, 20000)").await;
    let job = db.job(&["t"]);
    let mut process = job.command("run").stall_after(1).start();
    process.wait_for_lines(1).await;
    process.close_output().await;
    assert!(process.finish().await.succeeded().line_count < 20_000);
}

async fn ogg_positions_rise_and_are_the_same_when_replayed(server: Server, plugin: &str) {
    let db = server.database().await;
    let workload = Workload::create(&db, &[Shape::Integer, Shape::Keyless], 50).await;
    let job = db.job(&workload.tables()).source("decoding.plugin.name", plugin).printing("ogg_json");
    let snapshot = job.catch_up().await.messages();
    workload.commit(&db, 4, 3, 60).await;

    // A crash before the first checkpoint with changes in it makes the next run replay them.
    let mut process = job.clone().env("checkpoint.interval", 3_600_000).start();
    process.wait_for_lines(40).await;
    let (first, replayed) = (process.kill().await.messages(), job.catch_up().await.messages());
    let stable = |message: &serde_json::Value| {
        ["pos", "table", "op_type", "op_ts", "before", "after"].map(|field| message[field].clone())
    };
    assert!(first.iter().map(stable).eq(replayed[..first.len()].iter().map(stable)));
    let positions: Vec<_> = snapshot.iter().chain(&replayed).map(|it| it["pos"].as_str().unwrap()).collect();
    assert!(positions.iter().all(|pos| pos.len() == 32 && pos.bytes().all(|byte| byte.is_ascii_digit())));
    assert!(positions.is_sorted_by(|a, b| a < b), "{positions:?}");
}
