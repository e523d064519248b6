//! Jobs that write one topic and a reader of it, in seeded random orders and with crashes.

use std::collections::BTreeMap;

use fastrand::Rng;
use rdkafka::Timestamp;
use rdkafka::message::OwnedMessage;

use super::merge::Merge;
use super::offsets::{Offsets, TopicProgress};
use super::tests::{ogg, source};
use crate::job::KafkaSource;
use crate::kafka::Broadcast;
use crate::model::{ChangeKind, Datum};

const PARTITIONS: usize = 3;
const TABLES: [&str; 2] = ["a", "b"];

/// A change of one table. Its index in the table's history is its `pos`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Event {
    Insert(usize),
    Delete(usize),
    Truncate,
}

/// A table's events, each with its `pos`.
type History = Vec<(u64, Event)>;

fn history(random: &mut Rng) -> History {
    let event = |position| match random.u8(..8) {
        0 => (position, Event::Truncate),
        1..4 => (position, Event::Delete(random.usize(..6))),
        _ => (position, Event::Insert(random.usize(..6))),
    };
    (1..=30).map(event).collect()
}

/// A message that a job has yet to send.
struct Outgoing {
    partition: usize,
    value: String,
    broadcast: Option<Broadcast>,
}

/// What a job sends. If it `crashes`, it now and then goes back, also from the midst of a truncate.
fn output(table: &str, history: &History, crashes: bool, random: &mut Rng) -> Vec<Outgoing> {
    let (mut sent, mut next) = (Vec::new(), 0);
    while let Some(&(position, event)) = history.get(next) {
        let dies = crashes && random.u8(..8) == 0;
        let (op, key) = match event {
            Event::Insert(key) => ('I', key),
            Event::Delete(key) => ('D', key),
            Event::Truncate => ('T', 0),
        };
        let (mut partitions, mut broadcast) = (vec![key % PARTITIONS], None);
        if event == Event::Truncate {
            broadcast = Some(Broadcast { id: sent.len() as u64, copies: PARTITIONS, snapshot: false });
            partitions = (0..PARTITIONS).filter(|_| !dies || random.bool()).collect();
            random.shuffle(&mut partitions);
        }
        let value = ogg(table, op, position, key);
        sent.extend(partitions.iter().map(|&partition| Outgoing {
            partition,
            value: value.clone(),
            broadcast,
        }));
        next = if dies { next.saturating_sub(random.usize(..5)) } else { next + 1 };
    }
    sent
}

/// The partitions of a topic that these jobs write at the same time.
fn topic(mut jobs: Vec<Vec<Outgoing>>, random: &mut Rng) -> Vec<Vec<OwnedMessage>> {
    let mut partitions = vec![Vec::new(); PARTITIONS];
    for time in 1.. {
        jobs.retain(|job| !job.is_empty());
        let Some(job) = random.choice(&mut jobs) else { break };
        let Outgoing { partition, value, broadcast } = job.remove(0);
        let (offset, headers) = (partitions[partition].len() as i64, broadcast.map(Broadcast::headers));
        let (value, time) = (Some(value.into()), Timestamp::CreateTime(time));
        partitions[partition].push(OwnedMessage::new(
            value,
            None,
            "in".into(),
            time,
            partition as i32,
            offset,
            headers,
        ));
    }
    partitions
}

/// What a reader delivers for each table, if it is restarted from its progress now and then.
fn read(source: &KafkaSource, topic: &[Vec<OwnedMessage>], random: &mut Rng) -> BTreeMap<String, History> {
    let ends: Vec<_> = topic.iter().map(|messages| messages.len() as i64).collect();
    let start = TopicProgress { next: vec![0; PARTITIONS], ..TopicProgress::default() };
    let mut merge =
        Merge::new(source, Offsets { topics: [("in".into(), start)].into(), ..Offsets::default() });
    let (mut polled, mut delivered) = (vec![0; PARTITIONS], BTreeMap::<_, History>::new());
    for _ in 0..100_000 {
        let partition = random.usize(..PARTITIONS);
        for message in topic[partition].iter().skip(polled[partition] as usize).take(random.usize(..6)) {
            merge.accept(message).unwrap();
            polled[partition] += 1;
        }
        if random.u8(..10) == 0 {
            merge.set_ends("in", &ends);
        }
        merge.release().unwrap();
        for batch in merge.take().unwrap() {
            for change in batch.changes() {
                let key = || match change.row().unwrap().datum(0) {
                    Datum::Text(digits) => usize::from(digits[0] - b'0'),
                    other => panic!("not a key: {other:?}"),
                };
                let event = match change.kind() {
                    ChangeKind::Insert => Event::Insert(key()),
                    ChangeKind::Delete => Event::Delete(key()),
                    ChangeKind::Truncate => Event::Truncate,
                    _ => continue,
                };
                let table = change.table().name().table().to_owned();
                delivered.entry(table).or_default().push((change.position().commit(), event));
            }
        }
        if merge.progress.topics["in"].next == ends {
            return delivered;
        }
        if random.u8(..20) == 0 {
            polled.clone_from(&merge.progress.topics["in"].next);
            merge = Merge::new(source, merge.progress);
        }
    }
    panic!("the reader is stuck at {:?}", merge.progress);
}

/// Runs two jobs and their reader, and compares each table's history with what was delivered.
fn simulate<T: PartialEq + std::fmt::Debug>(crashes: bool, essence: impl Fn(&History) -> T) {
    let source = source("bootstrap.servers = unused, topic = in");
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let histories = TABLES.map(|table| (table, history(random)));
        let jobs = histories.iter().map(|(table, history)| output(table, history, crashes, random)).collect();
        let delivered = read(&source, &topic(jobs, random), random);
        for (table, history) in histories {
            assert_eq!(essence(&delivered[table]), essence(&history), "seed {seed}, table {table}");
        }
    }
}

#[test]
fn each_key_keeps_its_order_and_each_truncate_comes_once_in_its_place() {
    simulate(false, |history| {
        let mut sorted = history.clone();
        // A stable sort, by key, of each stretch between two truncates.
        for stretch in sorted.split_mut(|&(_, event)| event == Event::Truncate) {
            stretch.sort_by_key(|&(_, event)| match event {
                Event::Insert(key) | Event::Delete(key) => key,
                Event::Truncate => 0,
            });
        }
        sorted
    });
}

#[test]
fn tables_converge_when_their_jobs_crash_and_send_again() {
    simulate(true, |history| {
        let mut rows = BTreeMap::new();
        for &(position, event) in history {
            match event {
                Event::Insert(key) => drop(rows.insert(key, position)),
                Event::Delete(key) => drop(rows.remove(&key)),
                Event::Truncate => rows.clear(),
            }
        }
        rows
    });
}
