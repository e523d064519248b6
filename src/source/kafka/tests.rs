//! The source on librdkafka's mock cluster.

use rdkafka::Offset;
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Refusal};

use super::*;
use crate::job::{Job, SourceSpec};
use crate::kafka::Broadcast;
use crate::kafka::testing::Mock;
use crate::model::{Batch, ChangeKind, Table, TableName};
use crate::sink::Capabilities;

/// A source of Ogg messages with these options.
pub fn source(options: &str) -> KafkaSource {
    let text = format!("source {{ Kafka {{ format = ogg_json, {options} }} }}, sink {{ Console {{}} }}");
    match Job::from_text("job.conf", &text, &[]).unwrap().lanes.remove(0).source {
        SourceSpec::Kafka(source) => *source,
        other => panic!("not Kafka: {other:?}"),
    }
}

/// A message about row `id` of `d.s.<table>`, from the commit at `position`.
pub fn ogg(table: &str, op: char, position: u64, id: usize) -> String {
    let image = match op {
        'I' => format!(r#","after":{{"id":{id}}}"#),
        'D' => format!(r#","before":{{"id":{id}}}"#),
        _ => String::new(),
    };
    format!(
        r#"{{"table":"d.s.{table}","op_type":"{op}","op_ts":"2024-03-09 08:05:00.{position:06}",
            "pos":"{position:020}000000000000","primary_keys":["id"]{image}}}"#
    )
}

fn send(mock: &Mock, topic: &str, partition: i32, values: impl IntoIterator<Item = String>) {
    let values: Vec<_> = values.into_iter().collect();
    mock.send(
        values.iter().map(|value| BaseRecord::to(topic).partition(partition).payload(value.as_bytes())),
    );
}

fn inserts(ids: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    ids.map(|id| ogg("t", 'I', id as u64 + 1, id))
}

/// Sinks that keep the positions of the changes that they get.
struct Sinks {
    durable: Vec<Offsets>,
    received: Vec<Vec<u64>>,
    /// Whether a checkpoint fails once something has been delivered.
    broken: bool,
    /// Stops the source once the first sink has this many changes.
    enough: usize,
    control: Control,
}

impl Sinks {
    fn at(durable: Vec<Offsets>) -> Self {
        let (received, control) = (vec![Vec::new(); durable.len()], Control::default());
        Self { durable, received, broken: false, enough: usize::MAX, control }
    }

    fn new() -> Self {
        Self::at(vec![Offsets::default()])
    }

    async fn run(&mut self, mock: &Mock, options: &str, until_caught_up: bool) -> Result<()> {
        self.received.iter_mut().for_each(Vec::clear);
        let control = Control { until_caught_up, ..self.control.clone() };
        run(&source(&format!("{}, {options}", mock.option())), &mut Vec::new(), self, &control).await
    }

    /// What the first sink gets in one run, in the order of the positions.
    async fn catch_up(&mut self, mock: &Mock, options: &str) -> Vec<u64> {
        self.run(mock, options, true).await.unwrap();
        let mut received = self.received[0].clone();
        received.sort_unstable();
        received
    }
}

#[async_trait]
impl Outlet<Offsets> for Sinks {
    async fn open(&mut self, _: &[Arc<Table>]) -> Result<Vec<Offsets>> {
        Ok(self.durable.clone())
    }

    async fn resume(&mut self, _: usize, _: &History) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    fn capabilities(&self, _: usize) -> Capabilities {
        Capabilities::default().with_transactional(true)
    }

    async fn throttle(&mut self, _: &Batch) {}

    async fn deliver(&mut self, sink: usize, batch: Arc<Batch>) -> Result<()> {
        let changes = batch.changes().filter(|change| change.kind() != ChangeKind::Schema);
        self.received[sink].extend(changes.map(|change| change.position().commit()));
        if self.received[0].len() >= self.enough {
            self.control.stop.cancel();
        }
        Ok(())
    }

    fn checkpoint_due(&self) -> Instant {
        Instant::now() + Duration::from_secs(3600)
    }

    async fn checkpoint(&mut self, _: Scope, progress: &[Offsets]) -> Result<()> {
        if self.broken && !self.received[0].is_empty() {
            return Err(Error::transient("the sink is down"));
        }
        self.durable = progress.to_vec();
        Ok(())
    }
}

#[tokio::test]
async fn each_start_mode_applies_to_the_first_run_only() {
    for (options, expected) in [
        ("start_mode = earliest", &[1, 2, 3, 4][..]),
        ("start_mode = latest", &[]),
        ("start_mode = specific_offsets, start_mode.offsets { in-1 = 1 }", &[1, 2, 4]),
        ("start_mode = group_offsets", &[1, 2, 3, 4]),
        ("kafka.config { auto.offset.reset = latest }", &[]),
    ] {
        let (mock, options, mut sinks) =
            (Mock::with(&[("in", 2)]), format!("topic = in, {options}"), Sinks::new());
        send(&mock, "in", 0, inserts(0..2));
        send(&mock, "in", 1, inserts(2..4));
        assert_eq!(sinks.catch_up(&mock, &options).await, expected, "{options}");
        send(&mock, "in", 0, inserts(4..5));
        assert_eq!(sinks.catch_up(&mock, &options).await, [5], "{options}");
    }
}

#[tokio::test]
async fn the_group_moves_only_once_the_sink_is_durable_and_a_new_job_starts_there() {
    const OPTIONS: &str = "topic = in, consumer.group = g";
    let (mock, mut sinks) = (Mock::with(&[("in", 1)]), Sinks { broken: true, ..Sinks::new() });
    send(&mock, "in", 0, inserts(0..3));
    assert!(sinks.run(&mock, OPTIONS, true).await.is_err());
    assert_eq!(mock.committed("g", "in"), [Offset::Offset(0)]);

    sinks.broken = false;
    assert_eq!(sinks.catch_up(&mock, OPTIONS).await, [1, 2, 3]);
    assert_eq!(mock.committed("g", "in"), [Offset::Offset(3)]);

    send(&mock, "in", 0, inserts(3..4));
    assert_eq!(Sinks::new().catch_up(&mock, &format!("{OPTIONS}, commit_on_checkpoint = false")).await, [4]);
    assert_eq!(mock.committed("g", "in"), [Offset::Offset(3)]);
}

#[tokio::test]
async fn a_group_that_refuses_its_offsets_costs_nothing() {
    let (mock, mut sinks) = (Mock::with(&[("in", 1)]), Sinks::new());
    mock.cluster
        .request_errors(Api::OffsetCommit, &[Refusal::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 8]);
    send(&mock, "in", 0, inserts(0..2));
    assert_eq!(sinks.catch_up(&mock, "topic = in").await, [1, 2]);
    assert_eq!(sinks.catch_up(&mock, "topic = in").await, [0; 0]);
}

#[tokio::test]
async fn a_refusal_is_found_while_the_groups_coordinator_starts() {
    let mock = Mock::with(&[("in", 1)]);
    let answers = [
        Refusal::RD_KAFKA_RESP_ERR_NOT_COORDINATOR,
        Refusal::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE,
        Refusal::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED,
    ];
    mock.cluster.request_errors(Api::OffsetFetch, &answers);
    let error = check(&source(&format!("{}, topic = in", mock.option()))).await.unwrap_err();
    assert!(error.to_string().contains("Describe on Group"), "{error}");
}

#[tokio::test]
async fn sinks_at_different_offsets_each_get_what_they_lack() {
    const OPTIONS: &str = "topic = in, start_mode = earliest";
    let (mock, mut ahead) = (Mock::with(&[("in", 1)]), Sinks::new());
    send(&mock, "in", 0, inserts(0..2));
    ahead.catch_up(&mock, OPTIONS).await;
    send(&mock, "in", 0, inserts(2..3));
    let mut both = Sinks::at(vec![ahead.durable.remove(0), Offsets::default()]);
    both.catch_up(&mock, OPTIONS).await;
    assert_eq!(both.received, [vec![3], vec![1, 2, 3]]);
}

#[tokio::test]
async fn a_topic_that_turns_up_later_is_read_whole() {
    let (mock, mut sinks) = (Mock::with(&[("in.a", 1), ("other", 1)]), Sinks { enough: 2, ..Sinks::new() });
    send(&mock, "in.a", 0, inserts(0..1));
    send(&mock, "other", 0, inserts(1..2));
    let activity = sinks.control.activity.clone();
    let create = async {
        while activity.report().phase != Phase::Streaming {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        mock.cluster.create_topic("in.b", 1, 1).unwrap();
        send(&mock, "in.b", 0, inserts(2..4));
    };
    let options =
        r#"topic = "in\\..*", pattern = true, start_mode = latest, partition-discovery.interval-millis = 50"#;
    tokio::join!(sinks.run(&mock, options, false), create).0.unwrap();
    assert_eq!(sinks.received, [[3, 4]]);
}

#[tokio::test]
async fn a_topic_that_ends_with_a_commit_marker_is_read_to_its_end() {
    // The mock's markers have no checksum.
    const OPTIONS: &str = "topic = in, consumer.group = g, kafka.config.check.crcs = false";
    let (mock, mut sinks) = (Mock::with(&[("in", 1)]), Sinks::new());
    let producer: ThreadedProducer<_> = mock.config().set("transactional.id", "t").create().unwrap();
    producer.init_transactions(None).unwrap();
    for (position, value) in (1..).zip(inserts(0..2)) {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("in").payload(&value)).unwrap();
        producer.commit_transaction(None).unwrap();
        assert_eq!(sinks.catch_up(&mock, OPTIONS).await, [position]);
    }
    assert_eq!(mock.committed("g", "in"), [Offset::Offset(4)]);
}

#[tokio::test]
async fn errors_of_a_fetch_lose_nothing() {
    let mock = Mock::with(&[("in", 1)]);
    send(&mock, "in", 0, inserts(0..3));
    let passing =
        [Refusal::RD_KAFKA_RESP_ERR__TRANSPORT, Refusal::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION];
    // The first fetch that succeeds is that of the check for access.
    mock.cluster.request_errors(Api::Fetch, &[Refusal::RD_KAFKA_RESP_ERR_NO_ERROR]);
    mock.cluster.request_errors(Api::Fetch, &passing);
    assert_eq!(Sinks::new().catch_up(&mock, "topic = in").await, [1, 2, 3]);
}

#[tokio::test]
async fn an_unreadable_message_stops_every_run_at_its_offset_unless_it_may_be_skipped() {
    let (mock, mut sinks) = (Mock::with(&[("in", 1)]), Sinks::new());
    send(&mock, "in", 0, inserts(0..2).chain(["{".into()]).chain(inserts(2..3)));
    for expected in [&[1, 2][..], &[]] {
        let error = sinks.run(&mock, "topic = in", true).await.unwrap_err();
        assert!(error.to_string().contains("offset 2 of in-0") && !error.is_retryable(), "{error}");
        assert_eq!(sinks.received, [expected]);
    }
    assert_eq!(sinks.catch_up(&mock, "topic = in, ogg_json.ignore-parse-errors = true").await, [3]);
    assert_eq!(sinks.control.activity.report().parse_errors, 1);
}

#[tokio::test]
async fn a_truncate_that_lacks_a_copy_is_given_up() {
    let mock = Mock::with(&[("in", 2)]);
    let (truncate, headers) =
        (ogg("t", 'T', 9, 0), Broadcast { id: 1, copies: 2, snapshot: false }.headers());
    mock.send([BaseRecord::to("in").partition(0).payload(truncate.as_bytes()).headers(headers)]);
    send(&mock, "in", 0, inserts(0..2));
    assert_eq!(Sinks::new().catch_up(&mock, "topic = in").await, [1, 2]);
}

#[tokio::test]
async fn another_programs_truncate_is_handled_as_the_job_says() {
    let mock = Mock::with(&[("in", 2)]);
    send(&mock, "in", 0, inserts(0..1).chain([ogg("t", 'T', 2, 0)]));
    let options = |mode| format!("topic = in, start_mode = earliest, truncate.handling.mode = {mode}");
    assert_eq!(Sinks::new().catch_up(&mock, &options("include")).await, [1, 2]);
    assert_eq!(Sinks::new().catch_up(&mock, &options("skip")).await, [1]);
    let error = Sinks::new().run(&mock, &options("fail"), true).await.unwrap_err();
    assert!(error.to_string().contains("table d.s.t was truncated"), "{error}");
}

#[tokio::test]
async fn the_progress_names_only_the_tables_that_were_delivered() {
    let (mock, mut sinks) = (Mock::with(&[("in", 1)]), Sinks::new());
    send(&mock, "in", 0, [ogg("skipped", 'T', 1, 0), ogg("t", 'I', 2, 0)]);
    sinks.catch_up(&mock, "topic = in, truncate.handling.mode = skip").await;
    assert_eq!(sinks.durable[0].tables(), [TableName::new("d", "s", "t")]);
}

#[tokio::test]
async fn a_topic_that_was_made_anew_or_is_missing_is_an_error() {
    let (old, new, mut sinks) = (Mock::with(&[("in", 1)]), Mock::with(&[("in", 1)]), Sinks::new());
    send(&old, "in", 0, inserts(0..3));
    sinks.catch_up(&old, "topic = in").await;
    let error = sinks.run(&new, "topic = in", true).await.unwrap_err();
    assert!(error.to_string().contains("in-0 ends at offset 0, before the checkpoint's 3"), "{error}");

    let error = check(&source(&format!("{}, topic = \"in, typo\"", new.option()))).await.unwrap_err();
    assert!(error.to_string().contains("has no topic typo") && !error.is_retryable(), "{error}");
}

#[test]
fn a_transform_is_tried_on_the_declared_columns() {
    let source = |column: &str| {
        let text = format!(
            r#"source {{ Kafka {{ bootstrap.servers = "127.0.0.1:1", topic = t, schema.fields {{ id = int, card = int }} }} }}
               transform {{ Filter {{ exclude_fields = [{column}] }} }}, sink {{ Console {{}} }}"#
        );
        match Job::from_text("job.conf", &text, &[]).unwrap().lanes.remove(0).source {
            SourceSpec::Kafka(source) => source,
            other => panic!("not Kafka: {other:?}"),
        }
    };
    assert!(try_transforms(&source("cart")).unwrap_err().to_string().contains("did you mean card"));
    assert!(try_transforms(&source("card")).is_ok() && !source("card").read.quotes_values);
}
