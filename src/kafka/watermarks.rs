//! Finds where partitions start and end.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaResult;

use super::{ErrorContext, Partition};

/// The offsets of one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watermarks {
    pub start: i64,
    /// The end of what the consumer is shown, which is where a transaction is still open.
    pub readable: i64,
    pub end: i64,
}

impl Watermarks {
    /// `uncommitted` is a spare consumer that sees open transactions.
    pub fn of(
        partition: &Partition,
        consumer: &BaseConsumer<ErrorContext>,
        uncommitted: &BaseConsumer<ErrorContext>,
        timeout: Duration,
    ) -> KafkaResult<Self> {
        let (_, readable) = consumer.fetch_watermarks(&partition.topic, partition.number, timeout)?;
        let (start, end) = uncommitted.fetch_watermarks(&partition.topic, partition.number, timeout)?;
        Ok(Self { start, readable: readable.max(start), end })
    }
}
