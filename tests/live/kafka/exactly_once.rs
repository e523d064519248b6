//! `semantics = EXACTLY_ONCE` across crashes. Every run starts with an empty state folder, so the
//! checkpoint in Kafka is all that it has.

use gauss_cdc::internals::kafka::Mock;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::broker::{Broker, CHECKPOINTS, JobFile, ogg_block};
use super::committed;
use crate::support::*;

const EXACTLY_ONCE: &str = "semantics = EXACTLY_ONCE";
const PARTITIONS: i32 = 4;

pub fn cases() -> Vec<Case> {
    vec![
        case!(committed_transactions_hold_each_change_once),
        case!(a_standby_takes_over_from_the_checkpoint_in_kafka),
        case!(a_killed_job_goes_on_from_the_brokers_checkpoint),
        case!(serverless a_relay_commits_each_message_once),
    ]
}

async fn committed_transactions_hold_each_change_once(server: Server) {
    let (db, mock) = (server.database().await, mock());
    let workload = Workload::create(&db, Shape::ALL, 200).await;
    let job = db.job(&workload.tables()).sink(ogg_block(&mock, "out", EXACTLY_ONCE));
    let mut writers = workload.write(&db, 2, 1).await;
    for transactions in [1, 3, 1, 4] {
        let run = job.clone().with_fresh_state().command("run");
        let run = run.env("GAUSS_CDC_FAIL_POINT", format!("kafka-transaction-open:{transactions}"));
        let ended = run.run().await;
        assert!(ended.crashed(), "{ended}");
        writers.advance(10).await;
    }
    writers.stop().await;
    job.with_fresh_state().catch_up().await;

    assert!(replay_committed(&mock, &db, &workload).await > 0, "no transaction was left open");
}

async fn a_standby_takes_over_from_the_checkpoint_in_kafka(server: Server) {
    let (db, mock) = (server.database().await, mock());
    let workload = Workload::create(&db, Shape::ALL, 100).await;
    let job =
        db.job(&workload.tables()).source("slot.standby", true).sink(ogg_block(&mock, "out", EXACTLY_ONCE));
    let write = async |seed| {
        workload.commit(&db, 2, seed, 20).await;
        db.wait_until_confirmed(&job.slot).await;
    };
    let first = job.start();
    write(1).await;
    let mut second = job.clone().with_fresh_state().start();
    second.wait_for_log("standing by").await;
    write(2).await;
    first.kill().await;
    write(3).await;
    second.stop().await;
    replay_committed(&mock, &db, &workload).await;
}

async fn a_relay_commits_each_message_once() {
    let mock = Mock::with(&[("in", 1), ("out", 1), (CHECKPOINTS, 1)]);
    let (mut sent, cluster) = (Vec::new(), mock.option());
    let source = format!("Kafka {{ {cluster}, topic = in }}");
    let sink = format!("Kafka {{ {cluster}, topic = out, {EXACTLY_ONCE} }}");
    for round in 0..3 {
        let values: Vec<_> = (0..50).map(|id| format!(r#"{{"round":{round},"id":{id}}}"#)).collect();
        mock.send(values.iter().map(|value| BaseRecord::to("in").payload(value.as_bytes())));
        sent.extend(values);
        let dying = JobFile::of(&source, &sink);
        let ended = dying.command("run").env("GAUSS_CDC_FAIL_POINT", "kafka-transaction-open:1").run().await;
        assert!(ended.crashed(), "{ended}");
        JobFile::of(&source, &sink).catch_up().await;
    }
    let log = committed::read(&mock.servers, "out", 0);
    assert!(log.uncommitted > 0);
    assert_eq!(log.committed, sent);
}

fn mock() -> Mock {
    Mock::with(&[("out", PARTITIONS), (CHECKPOINTS, 1)])
}

/// Demands each change once from the committed transactions, and counts the messages of the others.
async fn replay_committed(mock: &Mock, db: &Database, workload: &Workload) -> usize {
    let logs: Vec<_> =
        (0..PARTITIONS).map(|partition| committed::read(&mock.servers, "out", partition)).collect();
    let committed = logs.iter().flat_map(|log| &log.committed).map(String::as_str);
    db.assert_replays(&workload.tables(), &in_order(committed)).await;
    logs.iter().map(|log| log.uncommitted).sum()
}

async fn a_killed_job_goes_on_from_the_brokers_checkpoint(server: Server) {
    let (db, broker) = (server.database().await, Broker::with_transactions());
    let (workload, topic) = (Workload::create(&db, Shape::KEYED, 100).await, broker.topic(4).await);
    let job = db.job(&workload.tables()).sink(ogg_block(&broker, &topic, EXACTLY_ONCE));
    job.catch_up().await;
    let mut writers = workload.write(&db, 2, 2).await;
    for _ in 0..3 {
        let running = job.clone().with_fresh_state().start();
        db.wait_until_confirmed(&job.slot).await;
        writers.advance(10).await;
        running.kill().await;
    }
    writers.stop().await;
    job.clone().with_fresh_state().catch_up().await;

    let output = broker.lines(&topic);
    let mut lines: Vec<_> = output.lines().collect();
    if matches!(broker, Broker::Mock(_)) {
        // The mock shows aborted transactions.
        // A change that is sent again has the same `pos`; a second snapshot would not.
        lines.sort_by_key(|line| position(line));
        lines.dedup_by_key(|line| position(line));
    }
    db.assert_replays(&workload.tables(), &in_order(lines)).await;

    job.command("drop").run().await.succeeded();
    let checkpoints = broker.messages(CHECKPOINTS);
    let is_ours = |key: &[u8]| String::from_utf8_lossy(key).contains(&job.slot);
    let last = checkpoints.iter().rfind(|message| message.key().is_some_and(is_ours));
    assert_eq!(last.unwrap().payload(), None);
}

fn in_order<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort_by_key(|line| position(line));
    lines.join("\n")
}

fn position(line: &str) -> &str {
    &line.split_once(r#""pos":""#).unwrap().1[..32]
}
