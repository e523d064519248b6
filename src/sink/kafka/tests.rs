//! The sink on librdkafka's mock cluster, with injected errors.

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::BaseRecord;
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Refusal};

use super::*;
use crate::job::{CHECKPOINT_TOPIC, Job, SinkKind};
use crate::kafka::Broadcast;
use crate::kafka::testing::Mock;
use crate::model::{BatchBuilder, ChangeKind, Datum, ErrorKind, Table, TableName, sample};

const EXACTLY_ONCE: &str = "topic = out, semantics = EXACTLY_ONCE";

fn sink(mock: &Mock, options: &str) -> Kafka {
    let cluster = mock.option();
    let text = format!(
        r#"source {{ Postgres-CDC {{ url = "jdbc:postgresql://db/d", username = u, password = p, table-names = [d.s.t] }} }}
           sink {{ Kafka {{ {cluster}, format = rows, {options} }} }}"#
    );
    match Job::from_text("job.conf", &text, &[]).unwrap().lanes.remove(0).sinks.remove(0).kind {
        SinkKind::Kafka(options) => Kafka::new(*options),
        other => panic!("not Kafka: {other:?}"),
    }
}

fn context(tables: &[&Arc<Table>]) -> SinkContext {
    SinkContext::new("slot.kafka", tables.iter().copied().cloned().collect(), true)
}

async fn opened(mock: &Mock, options: &str) -> Kafka {
    let mut sink = sink(mock, options);
    sink.open(&context(&[])).await.unwrap();
    sink
}

fn numbers() -> Arc<Table> {
    sample::table("t", &[("id", "int8")])
}

fn ids(range: std::ops::Range<u64>) -> Arc<Batch> {
    let table = numbers();
    sample::ids(range.map(|id| (&table, id)))
}

fn row(table: &Arc<Table>, values: &[&str]) -> Arc<Batch> {
    let values: Vec<_> = values.iter().map(|value| Datum::Text(value.as_bytes())).collect();
    Arc::new(sample::insert(table, &values))
}

fn truncate() -> Arc<Batch> {
    let mut builder = BatchBuilder::default();
    builder.push(ChangeKind::Truncate, &numbers(), 0, None, None);
    Arc::new(builder.finish().unwrap())
}

async fn deliver(sink: &mut Kafka, batch: Arc<Batch>, checkpoint: &str) -> Result<()> {
    sink.write(batch).await?;
    sink.commit(&Checkpoint::from_stored(checkpoint)).await
}

async fn stored(sink: &mut Kafka) -> Option<String> {
    sink.open(&context(&[])).await.unwrap().map(|checkpoint| checkpoint.as_str().to_owned())
}

/// Each message's partition and key.
fn places(messages: &[OwnedMessage]) -> Vec<(i32, String)> {
    let key = |message: &OwnedMessage| String::from_utf8(message.key().unwrap().to_vec()).unwrap();
    messages.iter().map(|message| (message.partition(), key(message))).collect()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, texts: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    texts.iter().for_each(|text| assert!(error.to_string().contains(text), "no {text:?} in: {error}"));
}

#[tokio::test]
async fn the_primary_key_picks_the_partition_that_another_client_would() {
    let mock = Mock::with(&[("out", 8), ("expected", 8)]);
    deliver(&mut opened(&mock, "topic = out").await, ids(0..200), "1").await.unwrap();
    let keys: Vec<_> = (0..200).map(|id| format!(r#"{{"id":{id}}}"#)).collect();
    mock.send(keys.iter().map(|key| BaseRecord::to("expected").key(key.as_bytes())));
    assert_eq!(places(&mock.messages("out")), places(&mock.messages("expected")));
}

#[tokio::test]
async fn the_key_is_the_chosen_columns_or_else_the_tables_name() {
    let mock = Mock::with(&[("out", 1)]);
    let keyed = sample::table("t", &[("id", "int8"), ("shop", "text")]);
    let keyless = Arc::new(Table::new(TableName::new("d", "s", "log"), keyed.columns().to_vec(), Vec::new()));
    let mut by_shop = opened(&mock, "topic = out, partition_key_fields = [shop]").await;
    deliver(&mut by_shop, row(&keyed, &["1", "a"]), "1").await.unwrap();
    deliver(&mut opened(&mock, "topic = out").await, row(&keyless, &["1", "a"]), "1").await.unwrap();
    assert_eq!(places(&mock.messages("out")), [(0, r#"{"shop":"a"}"#.into()), (0, "d.s.log".into())]);
}

#[tokio::test]
async fn a_topic_is_named_after_the_table_and_the_row() {
    let mock = Mock::with(&[("cdc._u8ba2_u5355.a_u002fb", 1)]);
    let table = sample::table("订单", &[("id", "int8"), ("shop", "text")]);
    let mut sink = opened(&mock, r#"topic = "cdc.${table_name}.${shop}""#).await;
    deliver(&mut sink, row(&table, &["1", "a/b"]), "1").await.unwrap();
    assert_eq!(mock.messages("cdc._u8ba2_u5355.a_u002fb").len(), 1);

    let nameless = Arc::new(sample::insert(&table, &[Datum::Text(b"2"), Datum::Null]));
    assert_fails(sink.write(nameless).await, ErrorKind::Fatal, &["column shop", "(id=2)"]);
}

#[tokio::test]
async fn a_truncate_goes_to_every_partition_that_rows_can_go_to() {
    let mock = Mock::with(&[("out", 4), ("pinned", 4)]);
    for (topic, options, partitions) in [("out", "", &[0, 1, 2, 3][..]), ("pinned", ", partition = 2", &[2])]
    {
        deliver(&mut opened(&mock, &format!("topic = {topic}{options}")).await, truncate(), "1")
            .await
            .unwrap();
        let messages = mock.messages(topic);
        assert_eq!(messages.iter().map(Message::partition).collect::<Vec<_>>(), partitions);
        let mut headers: Vec<_> =
            messages.iter().map(|message| Broadcast::of(message).unwrap().unwrap()).collect();
        headers.dedup();
        assert!(matches!(headers[..], [only] if only.copies == partitions.len()), "{headers:?}");
    }
}

#[tokio::test]
async fn retries_neither_repeat_nor_reorder() {
    let mock = Mock::with(&[("out", 1)]);
    // The mock checks no sequence numbers. Full batches go one at a time, which a small one would not.
    let batches = "batch.num.messages = 10, linger.ms = 60000, retry.backoff.ms = 1";
    let mut sink = opened(&mock, &format!("topic = out, kafka.config {{ {batches} }}")).await;
    let passing = [
        Refusal::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        Refusal::RD_KAFKA_RESP_ERR_NO_ERROR,
        Refusal::RD_KAFKA_RESP_ERR__TRANSPORT,
        Refusal::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
    ];
    mock.cluster.request_errors(Api::Produce, &passing);
    deliver(&mut sink, ids(0..100), "1").await.unwrap();
    let expected: Vec<_> = (0..100).map(|id| (0, format!(r#"{{"id":{id}}}"#))).collect();
    assert_eq!(places(&mock.messages("out")), expected);
}

#[tokio::test]
async fn every_codec_and_login_mechanism_is_built_in() {
    let mock = Mock::with(&[("out", 1)]);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let mut sink = opened(&mock, &format!("topic = out, kafka.config.compression.type = {codec}")).await;
        deliver(&mut sink, ids(0..100), "1").await.unwrap();
    }
    assert_eq!(mock.messages("out").len(), 400);
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let login = format!("sasl {{ mechanism = {mechanism}, username = u, password = p }}");
        let sink =
            sink(&mock, &format!("topic = out, kafka.config {{ security.protocol = SASL_SSL, {login} }}"));
        assert!(Producer::new(&sink.options.client, None).is_ok(), "{mechanism}");
    }
}

#[tokio::test]
async fn a_full_queue_slows_the_writer_down() {
    let mock = Mock::with(&[("out", 2)]);
    let mut sink = opened(&mock, "topic = out, kafka.config { queue.buffering.max.messages = 20 }").await;
    deliver(&mut sink, ids(0..500), "1").await.unwrap();
    assert_eq!(mock.messages("out").len(), 500);
}

#[tokio::test]
async fn nothing_is_durable_after_a_refusal_until_the_sink_is_opened_again() {
    let mock = Mock::with(&[("out", 1)]);
    let mut sink = opened(&mock, "topic = out").await;
    mock.cluster.request_errors(Api::Produce, &[Refusal::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    assert_fails(deliver(&mut sink, ids(0..1), "1").await, ErrorKind::InvalidJob, &["topic out", "Grant"]);
    assert!(sink.commit(&Checkpoint::from_stored("1")).await.is_err());
    assert_eq!(stored(&mut sink).await, None);
    deliver(&mut sink, ids(0..1), "1").await.unwrap();
}

#[tokio::test]
async fn an_outage_is_worth_a_retry() {
    let mock = Mock::with(&[("out", 1)]);
    let mut sink = sink(&mock, "topic = out, kafka.config { delivery.timeout.ms = 1000 }");
    sink.open(&context(&[&numbers()])).await.unwrap();
    mock.cluster.broker_down(1).unwrap();
    assert_fails(deliver(&mut sink, ids(0..1), "1").await, ErrorKind::Transient, &["topic out"]);
}

#[tokio::test]
async fn an_oversized_message_names_its_table_key_and_size() {
    let mock = Mock::with(&[("out", 1)]);
    let table = sample::table("t", &[("id", "int8"), ("body", "text")]);
    let (large, named) = (row(&table, &["7", &"x".repeat(2000)]), ["d.s.t", r#"{"id":7}"#, "2062 bytes"]);

    let mut sink = opened(&mock, "topic = out, kafka.config { max.request.size = 1000 }").await;
    assert_fails(sink.write(Arc::clone(&large)).await, ErrorKind::Fatal, &named);

    let mut sink = opened(&mock, "topic = out").await;
    mock.cluster.request_errors(Api::Produce, &[Refusal::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    assert_fails(deliver(&mut sink, large, "1").await, ErrorKind::Fatal, &named);
}

#[tokio::test]
async fn check_finds_every_problem_at_once() {
    let mock = Mock::with(&[("a", 2)]);
    let (narrow, other) = (sample::table("a", &[("shop", "text")]), sample::table("b", &[("id", "int8")]));
    let mut sink =
        sink(&mock, r#"topic = "${table_name}", assign_partitions = [x, y], partition_key_fields = [shop]"#);
    let expected = ["needs 3 partitions, and the Kafka topic a has 2", "no column of table d.s.b"];
    assert_fails(sink.check(&context(&[&narrow, &other])).await, ErrorKind::InvalidJob, &expected);
}

#[tokio::test]
async fn check_finds_settings_that_would_break_the_order() {
    let mock = Mock::with(&[]);
    let mut sink = sink(&mock, "topic = out, kafka.config { max.in.flight.requests.per.connection = 6 }");
    assert_fails(
        sink.check(&context(&[])).await,
        ErrorKind::InvalidJob,
        &["max.in.flight", "`kafka.config`"],
    );
}

#[tokio::test]
async fn the_last_commit_is_found_behind_other_jobs_checkpoints_until_it_is_forgotten() {
    let mock = Mock::with(&[("out", 2), (CHECKPOINT_TOPIC, 1)]);
    let mut first = sink(&mock, EXACTLY_ONCE);
    assert_eq!(stored(&mut first).await, None);
    deliver(&mut first, ids(0..5), "1").await.unwrap();
    deliver(&mut first, ids(5..9), "2").await.unwrap();
    first.write(ids(9..12)).await.unwrap();
    drop(first);
    mock.send((0..1000).map(|_| BaseRecord::to(CHECKPOINT_TOPIC).key(&b"other"[..]).payload(&b"?"[..])));

    let mut second = sink(&mock, EXACTLY_ONCE);
    assert_eq!(stored(&mut second).await.as_deref(), Some("2"));
    assert_eq!(stored(&mut sink(&mock, &format!("{EXACTLY_ONCE}, transaction_prefix = b"))).await, None);
    second.forget(&context(&[])).await.unwrap();
    assert_eq!(stored(&mut second).await, None);
}

#[tokio::test]
async fn no_checkpoint_is_stored_for_changes_that_were_refused() {
    let mock = Mock::with(&[("out", 1), (CHECKPOINT_TOPIC, 1)]);
    let mut sink = opened(&mock, EXACTLY_ONCE).await;
    deliver(&mut sink, ids(0..5), "1").await.unwrap();
    mock.cluster.request_errors(Api::Produce, &[Refusal::RD_KAFKA_RESP_ERR_INVALID_RECORD]);
    assert_fails(deliver(&mut sink, ids(5..9), "2").await, ErrorKind::Fatal, &["topic out"]);
    assert_eq!(stored(&mut sink).await.as_deref(), Some("1"));
}

#[tokio::test]
async fn a_transaction_that_is_denied_a_topic_names_each_that_it_may_be() {
    let mock = Mock::with(&[("a", 1), ("b", 1), (CHECKPOINT_TOPIC, 1)]);
    let tables = ["a", "b"].map(|name| sample::table(name, &[("id", "int8")]));
    let mut sink = opened(&mock, r#"topic = "${table_name}", semantics = EXACTLY_ONCE"#).await;
    mock.cluster
        .request_errors(Api::AddPartitionsToTxn, &[Refusal::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    let outcome = deliver(&mut sink, sample::ids(tables.iter().zip(0..)), "1").await;
    assert_fails(outcome, ErrorKind::InvalidJob, &["Write on Topic a, b"]);
}

#[tokio::test]
async fn a_commit_outlasts_a_busy_coordinator_and_a_fenced_producer_stops() {
    let mock = Mock::with(&[("out", 1), (CHECKPOINT_TOPIC, 1)]);
    let mut sink = opened(&mock, EXACTLY_ONCE).await;
    let busy =
        [Refusal::RD_KAFKA_RESP_ERR_NOT_COORDINATOR, Refusal::RD_KAFKA_RESP_ERR_CONCURRENT_TRANSACTIONS];
    mock.cluster.request_errors(Api::EndTxn, &busy);
    deliver(&mut sink, ids(0..5), "1").await.unwrap();
    mock.cluster.request_errors(Api::EndTxn, &[Refusal::RD_KAFKA_RESP_ERR_PRODUCER_FENCED]);
    assert_fails(deliver(&mut sink, ids(5..9), "2").await, ErrorKind::Fatal, &["another instance"]);
}

#[tokio::test]
async fn a_checkpoint_of_a_newer_version_is_not_guessed_at() {
    let mock = Mock::with(&[(CHECKPOINT_TOPIC, 1)]);
    let record = BaseRecord::to(CHECKPOINT_TOPIC).key(&b"gauss-cdc-slot.kafka"[..]);
    mock.send([record.payload(&br#"{"version":2}"#[..])]);
    assert_fails(sink(&mock, EXACTLY_ONCE).open(&context(&[])).await, ErrorKind::Fatal, &["newer gauss-cdc"]);
}
