//! Where to start in each partition.

use std::ops::Range;

use crate::job::{KafkaSource, KafkaStart};
use crate::kafka::{Consumer, Partition, Watermarks};
use crate::model::{Error, Result};

/// The offsets that `start_mode` asks for. `readable` is what each partition has to show.
pub async fn first_offsets(
    source: &KafkaSource,
    consumer: &Consumer,
    partitions: &[Partition],
    readable: &[Range<i64>],
) -> Result<Vec<i64>> {
    match &source.start {
        KafkaStart::Earliest => Ok(readable.iter().map(|offsets| offsets.start).collect()),
        KafkaStart::Latest => Ok(readable.iter().map(|offsets| offsets.end).collect()),
        KafkaStart::Timestamp(millis) => {
            let found = consumer.offsets_at(partitions.to_vec(), *millis).await?;
            Ok(found.iter().zip(readable).map(|(found, offsets)| found.unwrap_or(offsets.end)).collect())
        }
        KafkaStart::GroupOffsets => {
            let committed = consumer.committed(partitions.to_vec()).await?;
            (0..partitions.len())
                .map(|at| of_group(source, &partitions[at], committed[at], &readable[at]))
                .collect()
        }
        KafkaStart::Offsets(given) => {
            let names: Vec<_> = partitions.iter().map(Partition::to_string).collect();
            if let Some(stray) = given.keys().find(|name| !names.contains(name)) {
                return Err(Error::invalid_job(format!(
                    "`start_mode.offsets` names {stray}, which is no partition of the job's topics"
                )));
            }
            let start = |(name, offsets): (&String, &Range<i64>)| match given.get(name) {
                None => Ok(offsets.start),
                Some(&offset) if (offsets.start..=offsets.end).contains(&offset) => Ok(offset),
                Some(offset) => Err(Error::invalid_job(format!(
                    "`start_mode.offsets` has {name} = {offset}, and must have a number from {} to {}",
                    offsets.start, offsets.end
                ))),
            };
            names.iter().zip(readable).map(start).collect()
        }
    }
}

fn of_group(
    source: &KafkaSource,
    partition: &Partition,
    committed: Option<i64>,
    readable: &Range<i64>,
) -> Result<i64> {
    let group = &source.group;
    match committed {
        Some(offset) if (readable.start..=readable.end).contains(&offset) => return Ok(offset),
        Some(offset) => {
            tracing::warn!("group {group} is at offset {offset}, which {partition} does not hold")
        }
        None => {}
    }
    match source.client.get("auto.offset.reset") {
        Some("latest") => Ok(readable.end),
        Some("error") => Err(Error::invalid_job(format!(
            "group {group} has no usable offset in {partition}, and `auto.offset.reset` is none. Choose a `start_mode`"
        ))),
        _ => Ok(readable.start),
    }
}

/// The checkpoint's offset, if the partition still holds it; the first one for a new partition.
pub fn resume(partition: &Partition, next: Option<i64>, marks: &Watermarks) -> Result<i64> {
    let next = next.unwrap_or(marks.start);
    let cause = if next < marks.start {
        format!(
            "Kafka has deleted offsets {next} to {} of {partition} before they were read",
            marks.start - 1
        )
    } else if next > marks.end {
        format!(
            "{partition} ends at offset {}, before the checkpoint's {next}: it was cut or made anew",
            marks.end
        )
    } else {
        return Ok(next);
    };
    Err(Error::fatal(cause)
        .advise("To go on without those changes, run `gauss-cdc drop` and choose a `start_mode`"))
}
