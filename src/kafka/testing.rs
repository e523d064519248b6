//! librdkafka's mock cluster, and a plain client of any cluster, for this crate's own tests.

use std::ops::Deref;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(120);

/// One broker on loopback.
pub struct Mock {
    /// Takes the errors to inject.
    pub cluster: MockCluster<'static, DefaultProducerContext>,
    client: TestClient,
}

impl Deref for Mock {
    type Target = TestClient;

    fn deref(&self) -> &TestClient {
        &self.client
    }
}

impl Mock {
    /// A cluster with these topics, each with its number of partitions.
    pub fn with(topics: &[(&str, i32)]) -> Self {
        let cluster = MockCluster::new(1).unwrap();
        for &(topic, partitions) in topics {
            cluster.create_topic(topic, partitions, 1).unwrap();
        }
        Self { client: TestClient { servers: cluster.bootstrap_servers() }, cluster }
    }
}

/// Shares no code with the source and the sink. Panics on failure.
#[derive(Clone)]
pub struct TestClient {
    /// As in `bootstrap.servers`.
    pub servers: String,
}

impl TestClient {
    /// The job's option that names this cluster.
    pub fn option(&self) -> String {
        format!("bootstrap.servers = \"{}\"", self.servers)
    }

    /// Sends records. Those with no partition go where librdkafka's `murmur2` puts them.
    pub fn send<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        let producer: BaseProducer = self.config().set("partitioner", "murmur2").create().unwrap();
        records.into_iter().for_each(|record| producer.send(record).map_err(|(error, _)| error).unwrap());
        producer.flush(TIMEOUT).unwrap();
    }

    /// Every message of a topic, partition by partition.
    pub fn messages(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer = self.consumer("reader");
        let mut all = self.partitions(&consumer, topic);
        all.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let (mut messages, mut unfinished) = (Vec::new(), all.count());
        while unfinished > 0 {
            match consumer.poll(TIMEOUT).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
                polled => messages.push(polled.unwrap().detach()),
            }
        }
        messages.sort_by_key(rdkafka::Message::partition);
        messages
    }

    /// A group's offset in each partition.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<Offset> {
        let consumer = self.consumer(group);
        let offsets = consumer.committed_offsets(self.partitions(&consumer, topic), TIMEOUT).unwrap();
        offsets.elements().iter().map(|element| element.offset()).collect()
    }

    fn partitions(&self, consumer: &BaseConsumer, topic: &str) -> TopicPartitionList {
        let count = consumer.fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, count as i32 - 1);
        list
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap()
    }

    /// The settings of a client of this cluster.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers);
        config
    }
}
