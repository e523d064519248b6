//! A sink's progress. Checkpoints store it, so its fields' names are fixed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Batch, Position, TableName};

/// How far a sink has got in the topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    /// Whether `start_mode` has been applied. A partition that turns up later is read whole.
    pub(super) started: bool,
    pub(super) topics: BTreeMap<String, TopicProgress>,
    /// The last truncate that was delivered, by table.
    pub(super) truncated: BTreeMap<String, Truncated>,
    /// The database, schema and name of each table that a change was delivered of.
    pub(super) tables: BTreeSet<[String; 3]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicProgress {
    /// The offset to read next in each partition.
    pub next: Vec<i64>,
    /// How many messages were read: the position of one that has none of its own.
    pub messages: u64,
    pub pending: Vec<Pending>,
}

/// A truncate that some partitions have reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub id: u64,
    pub table: String,
    pub copies: usize,
    /// The offset of its copy in each of those partitions.
    pub reached: BTreeMap<i32, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Truncated {
    pub position: Position,
    /// The commit time, in microseconds since the Unix epoch.
    pub time: i64,
}

impl crate::model::SinkProgress for Offsets {}

impl Offsets {
    pub(super) fn note_tables(&mut self, batch: &Batch) {
        let names = batch.tables().iter().map(|table| table.name());
        self.tables
            .extend(names.map(|name| [name.database(), name.schema(), name.table()].map(str::to_owned)));
    }

    pub(super) fn tables(&self) -> Vec<TableName> {
        self.tables.iter().map(|[database, schema, table]| TableName::new(database, schema, table)).collect()
    }
}

impl Pending {
    /// The partitions that are still awaited.
    pub fn missing(&self) -> impl Iterator<Item = i32> {
        (0..).take(self.copies).filter(|partition| !self.reached.contains_key(partition))
    }

    /// Whether a change of this table in this partition has to wait.
    pub fn holds(&self, partition: i32, table: &str) -> bool {
        self.table == table && self.reached.contains_key(&partition)
    }
}

impl TopicProgress {
    /// Where a reader that knows nothing else has to start, so as to miss no truncate.
    pub fn restart_point(&self, partition: i32) -> Option<i64> {
        let copies = self.pending.iter().filter_map(|pending| pending.reached.get(&partition));
        copies.chain(self.next.get(partition as usize)).copied().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_progress_in_a_checkpoint_of_version_1_reads_back() {
        let stored = include_str!("offsets-v1.json").trim_end();
        let offsets: Offsets = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&offsets).unwrap(), stored);
        let topic = &offsets.topics["ogg"];
        assert_eq!([topic.restart_point(0), topic.restart_point(1)], [Some(4), Some(3)]);
        assert_eq!(offsets.tables(), [TableName::new("d", "s", "t")]);
    }
}
