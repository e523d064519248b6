//! A released binary is killed under writes, and today's finishes its job.

use super::truncated;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let case = |stage| case!(a_job_that_was_killed_is_finished, stage).on_request("RELEASED");
    ["in_snapshot", "in_resnapshot", "streaming"].map(case).into()
}

async fn a_job_that_was_killed_is_finished(server: Server, stage: &str) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    let workload = Workload::create(&db, Shape::ALL, 600).await;
    let tables = workload.tables();
    let job = target.job(&db, &tables, "is_exactly_once = true").source("snapshot.split.size", 50);
    let job = job.printing("ogg_json").writing_files("ogg_json");
    let released = job.run_by(setting("RELEASED").unwrap());
    let mut writers = workload.write(&db, 2, 1).await;

    let mut stdout = String::new();
    if stage != "in_snapshot" {
        stdout += &released.catch_up().await.stdout;
    }
    if stage == "in_resnapshot" {
        released.command("resnapshot").args(&["public.by_text"]).run().await.succeeded();
    }
    let goal = job.files().lines().count() + 100;
    let mut process = released.env("read_limit.rows_per_second", 100).start();
    process.wait_until("more files", async |_| job.files().lines().count() >= goal).await;
    let killed = process.kill().await;
    assert_eq!(killed.stderr.contains("streaming from"), stage == "streaming", "{killed}");
    stdout += &killed.stdout;

    writers.advance(20).await;
    let process = job.streaming().await;
    writers.advance(20).await;
    writers.stop().await;
    stdout += &process.stop().await.stdout;
    stdout += &job.catch_up().await.stdout;

    let reread = if stage == "in_resnapshot" { vec![db.qualify("by_text")] } else { Vec::new() };
    assert_eq!(truncated(&job.files()), reread);
    db.assert_replays(&tables, &job.files()).await;
    target.assert_matches(&db, &tables).await;
    // Stdout gets changes again after a kill, which converges only by key.
    let keyed = Vec::from_iter(stdout.lines().filter(|line| !line.contains(&db.qualify("keyless"))));
    let keyed_tables = Vec::from_iter(Shape::KEYED.iter().map(|shape| shape.table()));
    Replica::converging(&db, &keyed_tables).await.apply(&keyed.join("\n")).assert_matches(&db).await;
}
