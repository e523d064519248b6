//! Rows whose keys another shard holds.
//!
//! Shards reach the target independently, so the insert of a row that has moved may come before its delete. If
//! the job stood still for that, two shards that trade rows would wait for each other. So only the row waits,
//! as an insert that goes before its shard's next changes, and it commits with the checkpoint.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::{UNKNOWN, collision};
use crate::model::{Batch, BatchBuilder, Change, ChangeKind, Error, Result, TableName};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::fold::Image;
use crate::sink::jdbc::mapping::Mapping;
use crate::sink::jdbc::records::Records;
use crate::sink::jdbc::reload::StoredChanges;

/// More than this of one shard is taken for a collision at once. It is stored in one statement.
const MAX_SIZE: usize = 1 << 20;

#[derive(Default)]
pub struct Waiting {
    shards: HashMap<TableName, Held>,
    /// When each row began to wait, as of the last commit.
    since: HashMap<(TableName, String), Instant>,
    unsaved: BTreeSet<TargetName>,
}

/// The waiting rows of one shard.
pub struct Held {
    target: TargetName,
    label: String,
    rows: Batch,
    /// For each row, the shard that holds its key. Empty until they have been tried in this session.
    holders: Vec<String>,
}

impl Held {
    pub fn new(mapping: &Mapping, blocked: Vec<(Image<'_>, String)>) -> Result<Self> {
        let (mut builder, table) = (BatchBuilder::default(), &mapping.source);
        for (image, _) in &blocked {
            let row = builder.row((0..table.columns().len()).map(|column| image.datum(column)));
            builder.push(ChangeKind::Insert, table, 0, None, Some(row));
        }
        let (target, label) = (mapping.target.name.clone(), mapping.label.clone());
        let holders = blocked.into_iter().map(|(_, holder)| holder).collect();
        let held = Self { target, label, rows: builder.finish()?, holders };
        let excess = held.conflicts().next().filter(|_| held.rows.size() > MAX_SIZE);
        match excess {
            None => Ok(held),
            Some((key, holder)) => Err(held.collision(&key, holder).advise(format_args!(
                "{} rows collide, too many to wait, so a change at the source also takes `gauss-cdc resnapshot`",
                held.rows.len()
            ))),
        }
    }

    fn conflicts(&self) -> impl Iterator<Item = (String, &String)> + use<'_> {
        self.rows.changes().filter_map(|change| Some(change.after()?.describe_key())).zip(&self.holders)
    }

    fn collision(&self, key: &str, holder: &str) -> Error {
        collision(&self.target, key, &self.label, holder)
    }
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    /// Takes up what an earlier session stored.
    pub fn load(&mut self, records: &Records) -> Result<()> {
        for (target, record) in records.all() {
            for stored in &record.waiting {
                let rows = serde_json::from_str(stored).ok().and_then(StoredChanges::into_batch);
                let shard = rows.as_ref().and_then(|it| Some(it.tables().first()?.source_name().clone()));
                let (shard, rows) = shard.zip(rows).ok_or_else(|| records.damaged(target))?;
                let held = Held { target: target.clone(), label: String::new(), rows, holders: Vec::new() };
                self.shards.insert(shard, held);
            }
        }
        Ok(())
    }

    /// The shard's rows, to go before changes with this mapping.
    pub fn before(&self, mapping: &Mapping) -> Result<Vec<Change<'_>>> {
        let shard = mapping.source.source_name();
        let Some(held) = self.shards.get(shard) else { return Ok(Vec::new()) };
        if held.rows.tables().iter().any(|table| table.shape() != mapping.source.shape()) {
            self.expect_none(shard)?;
        }
        Ok(held.rows.changes().collect())
    }

    /// For a change that cannot be applied to rows while they wait.
    pub fn expect_none(&self, shard: &TableName) -> Result<()> {
        let Some(held) = self.shards.get(shard) else { return Ok(()) };
        let (key, holder) = held.conflicts().next().map(|(key, it)| (key, it.clone())).unwrap_or_default();
        Err(Error::transient(format!(
            "the next change of {shard} must wait for its row {key}, whose key shard {holder} holds in {}. If that \
             lasts, make the keys differ at the sources and run `gauss-cdc resnapshot` for {shard}",
            held.target
        )))
    }

    /// Replaces the shard's rows.
    pub fn put(&mut self, shard: &TableName, held: Held) {
        self.take(shard);
        if !held.rows.is_empty() {
            self.unsaved.insert(held.target.clone());
            self.shards.insert(shard.clone(), held);
        }
    }

    pub fn take(&mut self, shard: &TableName) -> Option<Batch> {
        let held = self.shards.remove(shard)?;
        self.unsaved.insert(held.target);
        Some(held.rows)
    }

    /// Takes every shard's rows, each with the table that they are for, to be tried again.
    pub fn take_all(&mut self) -> Vec<(TargetName, Batch)> {
        self.unsaved.extend(self.shards.values().map(|held| held.target.clone()));
        self.shards.drain().map(|(_, held)| (held.target, held.rows)).collect()
    }

    /// Puts the rows into the records, which are about to commit.
    pub fn save(&mut self, records: &mut Records) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        for target in std::mem::take(&mut self.unsaved) {
            let mut stored = BTreeSet::new();
            for held in self.shards.values().filter(|held| held.target == target) {
                if let Some((key, holder)) = held.conflicts().next().filter(|_| !records.is_stored()) {
                    return Err(held.collision(&key, holder));
                }
                let changes = StoredChanges::of(&Vec::from_iter(held.rows.changes()))?;
                stored.insert(serde_json::to_string(&changes).map_err(Error::fatal)?);
            }
            records.update(&target, |record| record.waiting = stored);
        }
        self.note_ages();
        Ok(())
    }

    fn note_ages(&mut self) {
        let earlier = std::mem::take(&mut self.since);
        for (shard, held) in &self.shards {
            for (key, holder) in held.conflicts() {
                if earlier.is_empty() && self.since.is_empty() {
                    let Held { target, label, .. } = held;
                    tracing::warn!(
                        "row {key} of shard {label} waits for {holder} to give up that key in {target}"
                    );
                }
                let row = (shard.clone(), key);
                let since = earlier.get(&row).copied().unwrap_or_else(Instant::now);
                self.since.insert(row, since);
            }
        }
    }

    /// Fails if a row has waited for its holder as long as `patience` allows.
    pub fn check(&self, patience: impl Fn(&TargetName, &str) -> Duration) -> Result<()> {
        for (shard, held) in &self.shards {
            for (key, holder) in held.conflicts() {
                let waited = self.since.get(&(shard.clone(), key.clone())).map(Instant::elapsed);
                if holder == UNKNOWN || waited.is_some_and(|waited| waited >= patience(&held.target, holder))
                {
                    return Err(held.collision(&key, holder));
                }
            }
        }
        Ok(())
    }
}
