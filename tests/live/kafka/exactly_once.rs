//! `semantics = EXACTLY_ONCE`, as a `read_committed` consumer sees it. Every run starts with an empty state
//! folder, so the checkpoint in Kafka is all that it has.

use rdkafka::Message;
use rdkafka::producer::BaseRecord;

use super::broker::{Broker, CHECKPOINTS, JobFile, ogg_block};
use super::node::KAFKA;
use crate::support::*;

/// As a `checkpoint.interval`, keeps a transaction open until the job stops.
const AN_HOUR: u32 = 3_600_000;
/// Before the checkpoint is sent, and between that and the commit.
const FAIL_POINTS: [&str; 2] = ["kafka-transaction-open", "kafka-checkpoint-sent"];

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(each_change_comes_once_though_the_job_and_the_broker_are_killed).on_request("ALL"),
        case!(a_standby_takes_over_and_fences_the_job_that_was_cut_off).on_request("ALL"),
        case!(serverless a_relay_commits_each_message_once),
        case!(serverless a_second_copy_of_a_relay_fences_the_first),
        case!(serverless a_transaction_that_times_out_stops_the_job_and_loses_nothing),
        case!(serverless a_checkpoint_outlasts_compaction_and_a_topic_that_deletes_is_refused),
    ];
    cases.into_iter().map(|case| case.needs(KAFKA)).collect()
}

async fn each_change_comes_once_though_the_job_and_the_broker_are_killed(server: Server) {
    let (db, broker) = (server.database().await, Broker::own());
    let (workload, topic) = (Workload::create(&db, Shape::ALL, 200).await, broker.topic(4).await);
    let (tables, target) = (workload.tables(), Target::new(&server, To::Same).await);
    // Short enough that a job gives its producer up while the broker is down.
    let options =
        "semantics = EXACTLY_ONCE, kafka.config { request.timeout.ms = 3000, delivery.timeout.ms = 3000 }";
    let job = db.job(&tables).source("snapshot.split.size", 50).sink(ogg_block(&broker, &topic, options));
    let fresh = || job.clone().with_fresh_state();
    let reader = JobFile::of(&ogg_block(&broker, &topic, ""), &target.sink("is_exactly_once = true"));
    let mut reading = reader.start();

    let mut writers = workload.write(&db, 2, 1).await;
    for (point, count) in FAIL_POINTS.into_iter().cycle().zip([1, 3, 2, 4]) {
        let ended =
            fresh().command("run").env("GAUSS_CDC_FAIL_POINT", format!("{point}:{count}")).run().await;
        assert!(ended.crashed(), "{ended}");
    }
    for commits in [5, 20] {
        let mut writing = fresh().start();
        writing.wait_until_confirmed(&db, &job.slot).await;
        writers.advance(commits).await;
        writing.kill().await;
    }

    // The broker alone, under a job at work.
    let mut writing = fresh().start();
    writing.wait_until_confirmed(&db, &job.slot).await;
    broker.node().kill();
    writers.advance(20).await;
    writers.stop().await;
    writing.wait_for_log("; retry").await;
    broker.node().start();
    writing.wait_until_confirmed(&db, &job.slot).await;
    reading.wait_until("the target", async |_| target.compare(&db, &tables).await.is_exact()).await;
    writing.stop().await;

    // The broker and both jobs, with a transaction open.
    broker.wait_for_transaction(&topic, false).await;
    let writing = fresh().env("checkpoint.interval", AN_HOUR).streaming().await;
    workload.commit(&db, 2, 2, 20).await;
    broker.wait_for_transaction(&topic, true).await;
    broker.node().kill();
    tokio::join!(writing.kill(), reading.kill());
    broker.node().start();
    broker.wait_for_transaction(&topic, true).await;
    fresh().catch_up().await;

    db.assert_replays(&tables, &broker.ordered_lines(&topic).await).await;
    reader.catch_up().await;
    target.assert_matches(&db, &tables).await;

    job.command("drop").run().await.succeeded();
    broker.wait_for_transaction(CHECKPOINTS, false).await;
    assert_eq!(broker.messages(CHECKPOINTS).last().unwrap().payload(), None);
}

async fn a_standby_takes_over_and_fences_the_job_that_was_cut_off(server: Server) {
    let (db, broker, proxy) = (server.database().await, Broker::shared(), Proxy::start(&server).await);
    let (workload, topic) = (Workload::create(&db, Shape::ALL, 100).await, broker.topic(4).await);
    let sink = ogg_block(broker, &topic, &format!("semantics = EXACTLY_ONCE, checkpoint_topic = {topic}-c"));
    db.create_numbered("once", 1).await;
    let tables = [workload.tables(), vec!["once"]].concat();
    let job = db.job(&tables).source("slot.standby", true).sink(sink);
    job.catch_up().await;
    broker.wait_for_transaction(&topic, false).await;

    let mut first = job.clone().via(&proxy.server).env("checkpoint.interval", AN_HOUR).streaming().await;
    let mut second = job.clone().with_fresh_state().start();
    second.wait_for_log("standing by").await;
    db.execute("UPDATE once SET id = 2").await;
    broker.wait_for_transaction(&topic, true).await;
    // The slot is free, and the first job does not know.
    proxy.abandon();
    workload.commit(&db, 2, 2, 20).await;
    second.wait_until_confirmed(&db, &job.slot).await;

    first.signal(Signal::Terminate);
    first.finish().await.exited(1).logged(&["another instance of this job has taken over"]);
    workload.commit(&db, 2, 3, 20).await;
    second.wait_until_confirmed(&db, &job.slot).await;
    second.stop().await;
    db.assert_replays(&tables, &broker.ordered_lines(&topic).await).await;
}

/// Copies one topic to another.
struct Relay {
    broker: &'static Broker,
    from: String,
    to: String,
    checkpoints: String,
    sent: Vec<String>,
}

impl Relay {
    async fn new() -> Self {
        let broker = Broker::shared();
        let (from, to) = (broker.topic(1).await, broker.topic(1).await);
        Self { broker, from, to, checkpoints: unique_name(), sent: Vec::new() }
    }

    fn job(&self, interval: u32, options: &str) -> JobFile {
        let (Self { from, to, checkpoints, .. }, cluster) = (self, self.broker.option());
        let source = format!("Kafka {{ {cluster}, topic = {from}, start_mode = earliest }}");
        let mode = format!("semantics = EXACTLY_ONCE, checkpoint_topic = {checkpoints}");
        JobFile::checkpointing(
            interval,
            &source,
            &format!("Kafka {{ {cluster}, topic = {to}, {mode}, {options} }}"),
        )
    }

    fn send(&mut self) {
        let values: Vec<_> = (self.sent.len()..).take(50).map(|id| format!(r#"{{"id":{id}}}"#)).collect();
        self.broker.send(values.iter().map(|value| BaseRecord::to(&self.from).payload(value.as_bytes())));
        self.sent.extend(values);
    }

    async fn catch_up(&self) {
        self.job(100, "").catch_up().await;
        self.broker.wait_for_transaction(&self.to, false).await;
        assert_eq!(Vec::from_iter(self.broker.lines(&self.to).lines()), self.sent);
    }
}

async fn a_relay_commits_each_message_once() {
    let mut relay = Relay::new().await;
    relay.catch_up().await;
    for point in FAIL_POINTS {
        relay.send();
        let dying = relay.job(100, "");
        let ended = dying.command("run").env("GAUSS_CDC_FAIL_POINT", format!("{point}:1")).run().await;
        assert!(ended.crashed(), "{ended}");
        relay.broker.wait_for_transaction(&relay.to, true).await;
        relay.catch_up().await;
    }
}

async fn a_second_copy_of_a_relay_fences_the_first() {
    let mut relay = Relay::new().await;
    let job = relay.job(100, "");
    let mut first = job.start();
    first.wait_for_log("reading Kafka").await;
    relay.catch_up().await;
    relay.send();
    let ended = first.finish().await.exited(1).logged(&["another instance of this job has taken over"]);
    assert!(!ended.stderr.contains("; retry"), "{ended}");
    relay.catch_up().await;
}

async fn a_transaction_that_times_out_stops_the_job_and_loses_nothing() {
    let mut relay = Relay::new().await;
    let too_long = relay.job(100, "kafka.config.transaction.timeout.ms = 900001");
    too_long.try_catch_up().await.exited(2).logged(&["transaction.max.timeout.ms"]);

    let job = relay.job(AN_HOUR, "kafka.config.transaction.timeout.ms = 5000");
    let mut running = job.start();
    running.wait_for_log("reading Kafka").await;
    relay.send();
    relay.broker.wait_for_first_outcome(&relay.to).await;
    running.signal(Signal::Terminate);
    running.finish().await.exited(1).logged(&["outlived `transaction.timeout.ms`"]);
    relay.catch_up().await;
}

async fn a_checkpoint_outlasts_compaction_and_a_topic_that_deletes_is_refused() {
    let mut relay = Relay::new().await;
    let broker = relay.broker;
    relay.checkpoints = broker.topic(1).await;
    let patient = relay.job(100, "kafka.config.request.timeout.ms = 600000");
    patient.try_catch_up().await.exited(2).logged(&["Set cleanup.policy=compact"]);

    let eager =
        ["segment.ms", "delete.retention.ms", "min.cleanable.dirty.ratio"].into_iter().zip(["1", "0", "0"]);
    relay.checkpoints =
        broker.topic_with(1, &Vec::from_iter(eager.chain([("cleanup.policy", "compact")]))).await;
    for _ in 0..2 {
        relay.send();
        relay.catch_up().await;
    }
    // Another job's checkpoints bury ours, and are then compacted into a gap.
    let others =
        |count| (0..count).map(|_| BaseRecord::to(&relay.checkpoints).key(&b"other"[..]).payload(&b"?"[..]));
    broker.send(others(1000));
    eventually("compaction", async || {
        broker.send(others(1));
        let messages = broker.messages(&relay.checkpoints);
        messages.len() < 100 && messages.iter().filter(|message| message.key() != Some(b"other")).count() == 1
    })
    .await;
    relay.send();
    relay.catch_up().await;
}
