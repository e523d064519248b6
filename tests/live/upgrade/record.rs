//! Has a released binary write the fixtures. Their README gives the command.

use std::fs;
use std::path::PathBuf;

use self::Step::*;
use super::scene::{Relay, Scene, TABLES};
use crate::kafka::broker::CHECKPOINTS;
use crate::kafka::committed;
use crate::support::*;

pub enum Step {
    /// Runs slowly until some more rows are in the files, and ends by this signal.
    ReadSome(Signal),
    CatchUp,
    Write,
    /// Writes while the job runs, and kills it once it has confirmed that.
    KillStreaming,
    Resnapshot,
}

pub const HISTORIES: [(&str, &[Step]); 6] = [
    ("snapshot-stopped", &[ReadSome(Signal::Terminate), Write, ReadSome(Signal::Terminate)]),
    ("snapshot-killed", &[ReadSome(Signal::Kill)]),
    ("streaming-stopped", &[CatchUp, Write, CatchUp]),
    ("streaming-killed", &[CatchUp, KillStreaming]),
    ("resnapshot-requested", &[CatchUp, Write, Resnapshot]),
    ("resnapshot-killed", &[CatchUp, Write, Resnapshot, ReadSome(Signal::Kill)]),
];

pub fn cases() -> Vec<Case> {
    let cases = [case!(database_jobs), case!(serverless kafka_source)];
    cases.map(|case| case.on_request("RECORD").on_request("RELEASED")).into()
}

async fn database_jobs(server: Server) {
    for (history, steps) in HISTORIES {
        let scene = Scene::new(&server).await;
        let (db, job) = (&scene.db, scene.job.run_by(setting("RELEASED").unwrap()));
        let (mut stdout, mut marks) = (String::new(), Vec::new());
        let mut write = async || {
            marks.push(scene.mark().await);
            scene.write(marks.len()).await;
        };
        for step in steps {
            match *step {
                ReadSome(signal) => {
                    let goal = job.files().lines().count() + 8;
                    let mut process = job.clone().env("read_limit.rows_per_second", 4).start();
                    process.wait_until("more files", async |_| job.files().lines().count() >= goal).await;
                    process.signal(signal);
                    let ended = process.finish().await;
                    assert!(!ended.stderr.contains("streaming from"), "the snapshot is over: {ended}");
                    stdout += &ended.stdout;
                }
                CatchUp => stdout += &job.catch_up().await.stdout,
                Write => write().await,
                KillStreaming => {
                    let mut process = job.streaming().await;
                    write().await;
                    process.wait_until_confirmed(db, &job.slot).await;
                    stdout += &process.kill().await.stdout;
                }
                Resnapshot => {
                    drop(job.command("resnapshot").args(&["public.orders"]).run().await.succeeded())
                }
            }
        }
        marks.push(scene.mark().await);

        let folder = scene.folder(&setting::<PathBuf>("RECORD").unwrap(), history);
        fs::create_dir_all(&folder).unwrap();
        let save = |name, text: &str| fs::write(folder.join(name), text).unwrap();
        let copy = |name, path: PathBuf| save(name, &fs::read_to_string(path).unwrap());
        copy("checkpoint", job.state().join("checkpoint"));
        copy("manifest", scene.manifest());
        for request in fs::read_dir(job.state().join("resnapshot")).into_iter().flatten() {
            copy("resnapshot", request.unwrap().path());
        }
        let checkpoints = committed::read(&scene.kafka.servers, CHECKPOINTS, 0);
        save("kafka-checkpoint.json", checkpoints.last().unwrap());
        let mut rows = Vec::new();
        for table in TABLES.into_iter().chain(["gauss_cdc_checkpoint"]) {
            rows.extend(scene.target.rows(&format!("SELECT '{table}', * FROM {table}")).await);
        }
        save("jdbc.txt", &(rows.join("\n") + "\n"));
        save("stdout.jsonl", &stdout);
        save("files.jsonl", &job.files());
        save("kafka.jsonl", &scene.messages());
        save("origin.json", &serde_json::to_string(&scene.origin(marks).await).unwrap());
    }
}

async fn kafka_source() {
    let (relay, folder) = (Relay::new(), setting::<PathBuf>("RECORD").unwrap().join("kafka-source"));
    relay.send(0..Relay::RECORDED);
    relay.catch_up(setting::<PathBuf>("RELEASED").unwrap()).await;
    fs::create_dir_all(&folder).unwrap();
    fs::copy(relay.state().join("checkpoint"), folder.join("checkpoint")).unwrap();
}
