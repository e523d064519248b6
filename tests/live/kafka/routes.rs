//! Whole routes through a broker.

use std::collections::BTreeMap;

use rdkafka::admin::AdminOptions;
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::broker::{Broker, JobFile, ogg_block};
use super::node::KAFKA;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(mariadb_equals_the_source_after_kills_of_both_jobs).needs(MySql::PEER),
        case!(a_table_with_no_key_gets_each_change_once_from_a_killed_reader).postgres_only(),
        case!(each_keys_delete_and_insert_stay_in_order_across_a_truncate)
            .since_postgres(11)
            .since_opengauss(6),
        case!(a_relay_keeps_every_messages_content),
        case!(an_oversized_row_stops_the_job_until_the_limit_is_raised).postgres_only(),
        case!(debezium_messages_have_their_own_topic_key_and_tombstone).postgres_only(),
        case!(serverless a_reader_starts_at_a_time_or_in_the_midst_of_a_batch),
        case!(serverless a_reader_says_which_messages_were_deleted_before_it_came),
        case!(each_key_keeps_its_order_across_restarts_and_a_killed_broker).postgres_only().on_request("ALL"),
    ];
    cases.into_iter().map(|case| case.needs(KAFKA)).collect()
}

async fn mariadb_equals_the_source_after_kills_of_both_jobs(server: Server) {
    let (db, broker, target) =
        (server.database().await, Broker::shared(), Target::new(&server, To::MySql).await);
    let (workload, topic) = (Workload::create(&db, Shape::KEYED, 1000).await, broker.topic(8).await);
    let (tables, can_truncate) = (workload.tables(), server.streams_truncates().await);
    let writer = db.job(&tables).source("snapshot.split.size", 100).sink(ogg_block(broker, &topic, ""));
    let reader = JobFile::of(&ogg_block(broker, &topic, ""), &target.sink(""));
    let mut writers = workload.write(&db, 2, 4).await;
    let (mut writing, mut reading, mut random) =
        (writer.start(), reader.start(), fastrand::Rng::with_seed(5));
    for round in 0..12 {
        writers.advance(random.u64(10..60)).await;
        if round % 4 == 2 && can_truncate {
            eventually("a truncate", async || db.try_execute("TRUNCATE by_integer").await.is_ok()).await;
        }
        // Most kills strike a job at work, and the rest one that is still starting.
        if round % 3 > 0 {
            writing.wait_until_confirmed(&db, &writer.slot).await;
            reading.wait_for_log("reading Kafka").await;
            writers.advance(random.u64(1..20)).await;
        }
        for killed in [writing.kill().await, reading.kill().await] {
            assert!(killed.crashed(), "{killed}");
        }
        (writing, reading) = (writer.start(), reader.start());
    }
    writers.stop().await;
    writing.kill().await;
    writer.catch_up().await;
    reading.kill().await;
    reader.catch_up().await;

    target.assert_matches(&db, &tables).await;
    target.job(&db, &tables, "").command("verify").run().await.succeeded();
}

async fn a_table_with_no_key_gets_each_change_once_from_a_killed_reader(server: Server) {
    let (db, broker, target) =
        (server.database().await, Broker::shared(), Target::new(&server, To::Same).await);
    let (workload, topic) = (Workload::create(&db, &[Shape::Keyless], 100).await, broker.topic(8).await);
    let writer = db.job(&workload.tables()).sink(ogg_block(broker, &topic, ""));
    let reader = JobFile::of(&ogg_block(broker, &topic, ""), &target.sink(""));
    for (seed, point) in (7..).zip(["jdbc-after-commit:2", "jdbc-before-commit:1", "jdbc-after-commit:1"]) {
        workload.commit(&db, 2, seed, 20).await;
        writer.catch_up().await;
        let ended = reader.command("run").env("GAUSS_CDC_FAIL_POINT", point).run().await;
        assert!(ended.crashed(), "{ended}");
    }
    reader.catch_up().await;
    target.assert_matches(&db, &workload.tables()).await;
}

async fn each_keys_delete_and_insert_stay_in_order_across_a_truncate(server: Server) {
    let (db, broker) = (server.database().await, Broker::shared());
    let topic = broker.topic(8).await;
    db.create_table("t", "id int PRIMARY KEY, round int").await;
    let writer = db.job(&["t"]).sink(ogg_block(broker, &topic, ""));
    writer.catch_up().await;
    let fill = |round: u32| format!("INSERT INTO t SELECT id, {round} FROM generate_series(1, 50) id");
    for sql in [&fill(1), "DELETE FROM t", &fill(2), "TRUNCATE t", &fill(3), "DELETE FROM t", &fill(4)] {
        db.execute(sql).await;
    }
    writer.catch_up().await;

    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for message in broker.messages(&topic) {
        partitions.entry(message.key().unwrap().to_vec()).or_default().push(message.partition());
    }
    assert_eq!(partitions.remove(db.qualify("t").as_bytes()).unwrap(), Vec::from_iter(0..8));
    assert!(partitions.values().all(|of_key| of_key[..] == [of_key[0]; 6]), "{partitions:?}");

    let changes = JobFile::of(&ogg_block(broker, &topic, ""), "Console {}").catch_up().await.changes();
    for id in 1..=50 {
        let row = |kind: &str, round: u32| format!(r#"{kind} t {{"id":{id},"round":{round}}}"#);
        let of_key = changes.iter().filter(|line| *line == "T t" || line.contains(&format!(r#""id":{id},"#)));
        let expected = [
            row("+I", 1),
            row("-D", 1),
            row("+I", 2),
            "T t".into(),
            row("+I", 3),
            row("-D", 3),
            row("+I", 4),
        ];
        assert_eq!(of_key.cloned().collect::<Vec<_>>(), expected);
    }
}

async fn a_relay_keeps_every_messages_content(server: Server) {
    let (db, broker) = (server.database().await, Broker::shared());
    let (topic, copy) = (broker.topic(8).await, broker.topic(3).await);
    let workload = Workload::create(&db, Shape::ALL, 50).await;
    db.create_table(
        "typed",
        "id int PRIMARY KEY, n numeric, f float8, b bytea, at timestamptz, list int[], j json",
    )
    .await;
    db.execute(
        r#"INSERT INTO typed VALUES
           (1, 12345678901234567890123.4500, 'NaN', '\x00ff', '2024-03-09 08:05:00.25+00', '{{1,NULL},{3,4}}', '{"a": 1}')"#,
    )
    .await;
    let writer = db.job(&[workload.tables(), vec!["typed"]].concat()).sink(ogg_block(broker, &topic, ""));
    writer.catch_up().await;
    workload.commit(&db, 2, 3, 50).await;
    writer.catch_up().await;

    JobFile::of(&ogg_block(broker, &topic, ""), &ogg_block(broker, &copy, "")).catch_up().await;
    let original = broker.contents(&topic);
    assert!(["I", "U", "D"].iter().all(|op| original.iter().any(|message| message["op_type"] == *op)));
    assert_eq!(broker.contents(&copy), original);
}

async fn each_key_keeps_its_order_across_restarts_and_a_killed_broker(server: Server) {
    let (db, broker) = (server.database().await, Broker::own());
    let (workload, topic) = (Workload::create(&db, Shape::ALL, 100).await, broker.topic(8).await);
    let (tables, target) = (workload.tables(), Target::new(&server, To::Same).await);
    let job = db.job(&tables).sink(ogg_block(&broker, &topic, ""));
    let reader = JobFile::of(&ogg_block(&broker, &topic, ""), &target.sink(""));
    let (mut writing, mut reading) = (job.streaming().await, reader.start());
    let mut writers = workload.write(&db, 2, 5).await;
    for _ in 0..3 {
        reading.wait_for_log("reading Kafka").await;
        writers.advance(30).await;
        tokio::join!(writing.stop(), reading.stop());
        (writing, reading) = (job.streaming().await, reader.start());
    }
    reading.wait_for_log("reading Kafka").await;
    writing.wait_until_confirmed(&db, &job.slot).await;

    broker.node().kill();
    writers.advance(30).await;
    writers.stop().await;
    writing.wait_for_log("refused").await;
    reading.wait_for_log("refused").await;
    broker.node().start();
    writing.wait_until_confirmed(&db, &job.slot).await;
    reading.wait_until("the target", async |_| target.compare(&db, &tables).await.is_exact()).await;
    tokio::join!(writing.stop(), reading.stop());
    db.assert_replays(&tables, &broker.ordered_lines(&topic).await).await;
}

async fn an_oversized_row_stops_the_job_until_the_limit_is_raised(server: Server) {
    let (db, broker) = (server.database().await, Broker::shared());
    let topic = broker.topic(1).await;
    db.create_table("t", "id int PRIMARY KEY, body text").await;
    let job = db.job(&["t"]);
    let strict = job.clone().sink(ogg_block(broker, &topic, "kafka.config { max.request.size = 2000 }"));
    strict.catch_up().await;
    db.execute("INSERT INTO t VALUES (7, repeat('x', 5000))").await;
    strict.try_catch_up().await.exited(1).logged(&[
        &db.qualify("t"),
        r#"{"id":7}"#,
        "bytes",
        "max.request.size",
    ]);
    job.sink(ogg_block(broker, &topic, "")).catch_up().await;
    db.assert_replays(&["t"], &broker.lines(&topic)).await;
}

async fn debezium_messages_have_their_own_topic_key_and_tombstone(server: Server) {
    let (db, broker, name) = (server.database().await, Broker::shared(), unique_name());
    db.create_table("t", "id int PRIMARY KEY").await;
    db.execute("INSERT INTO t VALUES (1)").await;
    let job = db
        .job(&["t"])
        .source("format", "COMPATIBLE_DEBEZIUM_JSON")
        .source("debezium.database.server.name", &*name);
    let job =
        job.source("debezium.tombstones.on.delete", true).sink(format!("Kafka {{ {} }}", broker.option()));
    job.catch_up().await;
    db.execute("DELETE FROM t").await;
    job.catch_up().await;

    let topic = format!("{name}.public.t");
    let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap()["payload"].take();
    let messages = broker.messages(&topic);
    assert!(messages.iter().all(|message| json(message.key().unwrap())["id"] == 1));
    let operations = messages
        .iter()
        .map(|message| message.payload().map_or(Value::Null, |value| json(value)["op"].take()));
    assert_eq!(operations.collect::<Vec<_>>(), ["r".into(), "d".into(), Value::Null]);

    let source = format!("Kafka {{ {}, topic = {topic}, format = debezium_json }}", broker.option());
    let changes = JobFile::of(&source, "Console {}").catch_up().await.changes();
    assert_eq!(changes, [r#"+I t {"id":1}"#, r#"-D t {"id":1}"#]);
}

async fn a_reader_starts_at_a_time_or_in_the_midst_of_a_batch() {
    let broker = Broker::shared();
    let topic = broker.topic(1).await;
    let send = |ids: std::ops::Range<u32>| {
        let values: Vec<_> = ids.map(|id| format!(r#"{{"id":{id}}}"#)).collect();
        broker.send(values.iter().map(|value| BaseRecord::to(&topic).payload(value.as_bytes())));
    };
    send(0..100);
    // Kafka's times are whole milliseconds, and this one must be later than the last message's.
    let sent = chrono::Utc::now().timestamp_millis();
    eventually("the clock", async || chrono::Utc::now().timestamp_millis() > sent + 1).await;
    send(100..200);

    let at = |offset: u32| format!("specific_offsets, start_mode.offsets {{ {topic}-0 = {offset} }}");
    let later = format!("timestamp, start_mode.timestamp = {}", sent + 1);
    for (mode, first) in [(later, 100), (at(70), 70), (at(170), 170), ("latest".into(), 200)] {
        let source = format!("Kafka {{ {}, topic = {topic}, start_mode = {mode} }}", broker.option());
        let read = JobFile::of(&source, "Console { format = json }").catch_up().await.messages();
        assert_eq!(
            read.iter().map(|row| row["id"].clone()).collect::<Vec<_>>(),
            Vec::from_iter(first..200),
            "{mode}"
        );
    }
}

async fn a_reader_says_which_messages_were_deleted_before_it_came() {
    let broker = Broker::shared();
    let topic = broker.topic(1).await;
    let source = format!("Kafka {{ {}, topic = {topic} }}", broker.option());
    let reader = JobFile::of(&source, "Console {}");
    reader.catch_up().await;
    broker.send((0..5).map(|_| BaseRecord::to(&topic).payload(&br#"{"id":1}"#[..])));
    let mut first = TopicPartitionList::new();
    first.add_partition(&topic, 0).set_offset(Offset::Offset(3)).unwrap();
    broker.admin().delete_records(&first, &AdminOptions::new()).await.unwrap();
    reader.try_catch_up().await.exited(1).logged(&[&format!("deleted offsets 0 to 2 of {topic}-0")]);
}
