//! Finds where partitions start and end.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::partition::{offsets_of, with_offsets};
use super::{ErrorContext, Partition};

/// The offsets of one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watermarks {
    pub start: i64,
    /// The end of what the consumer is shown, which is where a transaction is still open.
    pub readable: i64,
    pub end: i64,
}

/// `probe` is a spare consumer that sees open transactions and is told of each partition's end.
pub fn measure(
    consumer: &BaseConsumer<ErrorContext>,
    probe: &BaseConsumer<ErrorContext>,
    partitions: &[Partition],
    timeout: Duration,
) -> KafkaResult<Vec<Watermarks>> {
    let (shown, held) = (reported(consumer, partitions, timeout)?, reported(probe, partitions, timeout)?);
    let ends = true_ends(probe, partitions, &held, timeout)?;
    let marks = |at: usize| {
        let readable = if shown[at].end < held[at].end { shown[at].end } else { ends[at] };
        Watermarks { start: held[at].start, readable: readable.max(held[at].start), end: ends[at] }
    };
    Ok((0..partitions.len()).map(marks).collect())
}

/// What the broker says that each partition holds, at the consumer's isolation level.
pub fn reported(
    consumer: &BaseConsumer<ErrorContext>,
    partitions: &[Partition],
    timeout: Duration,
) -> KafkaResult<Vec<Range<i64>>> {
    let ask = |partition: &Partition| consumer.fetch_watermarks(&partition.topic, partition.number, timeout);
    partitions.iter().map(|partition| ask(partition).map(|(start, end)| start..end)).collect()
}

/// Reads each partition's last batch, because tansu 0.6 reports an end just after its first message.
fn true_ends(
    probe: &BaseConsumer<ErrorContext>,
    partitions: &[Partition],
    reported: &[Range<i64>],
    timeout: Duration,
) -> KafkaResult<Vec<i64>> {
    let filled = partitions.iter().zip(reported).filter(|(_, offsets)| !offsets.is_empty());
    let lasts: Vec<_> = filled.map(|(partition, offsets)| (partition.clone(), offsets.end - 1)).collect();
    probe.assign(&with_offsets(&lasts)?)?;
    let (deadline, mut finished) = (Instant::now() + timeout, 0);
    loop {
        // What one fetch brought is there all at once, so an empty queue means whole batches.
        let mut wait = Duration::from_millis(5);
        while let Some(polled) = probe.poll(std::mem::take(&mut wait)) {
            finished += usize::from(matches!(polled, Err(KafkaError::PartitionEOF(_))));
        }
        let positions = offsets_of(partitions, &probe.position()?)?;
        let mut each = positions.into_iter().zip(reported);
        let ends =
            each.clone().map(|(position, offsets)| offsets.end.max(position.unwrap_or_default())).collect();
        // A busy partition never shows its end, and the last offset of a compacted one may be gone.
        if finished >= lasts.len() || each.all(|(position, offsets)| offsets.is_empty() || position.is_some())
        {
            return Ok(ends);
        }
        if Instant::now() >= deadline {
            return Err(KafkaError::MessageConsumption(Code::OperationTimedOut));
        }
    }
}
