//! Today's binary goes on from whatever a released one has stored.

mod fixture;
mod record;
mod released;
mod scene;

use std::fs;
use std::path::{Path, PathBuf};

use self::scene::{Relay, Scene, TABLES};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let resuming = record::HISTORIES
        .map(|(name, _)| case!(a_stored_job_gets_exactly_what_it_lacks, name).postgres_only());
    let others = [case!(serverless a_stored_kafka_source_reads_exactly_the_rest)];
    resuming.into_iter().chain(others).chain(released::cases()).chain(record::cases()).collect()
}

fn version_1() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stored/v1")
}

async fn a_stored_job_gets_exactly_what_it_lacks(server: Server, history: &str) {
    let scene = Scene::new(&server).await;
    let held = fixture::install(&scene, &scene.folder(&version_1(), history)).await;
    let Scene { db, job, target, .. } = &scene;
    // The last run shows that what today's binary stored in place of the fixture holds too.
    let (written, mut printed) = (scene.target_versions().await, String::new());
    for round in [2, 3] {
        scene.write(round).await;
        printed += &job.catch_up().await.stdout;
    }

    let reread = if history == "resnapshot-requested" { vec![db.qualify("orders")] } else { Vec::new() };
    for (held, new) in [(held.files, job.files()), (held.kafka, scene.messages())] {
        assert_eq!(truncated(&new), reread, "{new}");
        db.assert_replays(&TABLES, &(held + &new)).await;
    }

    // A kill may leave stdout with rows beyond its checkpoint, and without a key it must start over.
    let killed = history.ends_with("killed");
    let mut restarted = truncated(&printed);
    restarted.retain(|table| history != "snapshot-killed" || *table != db.qualify("visits"));
    assert_eq!(restarted, reread, "{printed}");
    let mut replica = match killed {
        true => Replica::converging(db, &TABLES).await,
        false => Replica::strict(db, &TABLES).await,
    };
    replica.apply(&held.stdout).apply(&printed).assert_matches(db).await;

    target.assert_matches(db, &TABLES).await;
    for (row, version) in scene.target_versions().await {
        let is_rewritten = written.get(&row).is_some_and(|before| *before != version);
        assert!(
            !is_rewritten || (row.starts_with("orders") && !reread.is_empty()),
            "{row} was written again"
        );
    }
}

async fn a_stored_kafka_source_reads_exactly_the_rest() {
    let relay = Relay::new();
    fs::create_dir(relay.state()).unwrap();
    fs::copy(version_1().join("kafka-source/checkpoint"), relay.state().join("checkpoint")).unwrap();
    relay.send(0..12);
    let mut changes = relay.catch_up(env!("CARGO_BIN_EXE_gauss-cdc")).await.changes();
    let mut rest: Vec<_> = (Relay::RECORDED..12).map(|id| format!(r#"+I t {{"id":{id}}}"#)).collect();
    changes.sort();
    rest.sort();
    assert_eq!(changes, rest);
}

/// The table of each truncate in this output.
fn truncated(output: &str) -> Vec<String> {
    let messages = output.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let truncates = messages.filter(|message| message["kind"] == "T" || message["op_type"] == "T");
    truncates.map(|message| message["table"].as_str().unwrap().to_owned()).collect()
}
