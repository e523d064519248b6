//! The table that says how far a reload has come, and keeps changes while its rows are merged.
//!
//! | Entry | Holds, as JSON |
//! |---|---|
//! | 0 | The [`Header`] |
//! | 1 | Once the table is loaded, the [`Merge`] to run; `null` when that has committed |
//! | 2 and on | Changes that came after the table was loaded |

use std::ops::Range;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::merge::Merge;
use super::stored::StoredChanges;
use crate::model::{Batch, Change, Error, Result, START_OVER, TableName};
use crate::server::quote_literal;
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::checkpoint::CheckpointRow;
use crate::sink::jdbc::records::digest;
use crate::sink::jdbc::target::Target;

pub const VERSION: u32 = 1;
const HEADER: u64 = 0;
pub const PLAN: u64 = 1;
const FIRST_CHANGES: u64 = 2;

/// An entry is stored in parts, each well within MySQL's `max_allowed_packet`.
const PART_SIZE: usize = 512 << 10;

const JOURNAL_SUFFIX: &str = "_log";

/// The names that a sink's reloads have: beside its checkpoint, which is where its id is unique.
pub struct Area {
    schema: String,
    prefix: String,
}

impl Area {
    pub fn new(checkpoint: &CheckpointRow) -> Self {
        Self {
            schema: checkpoint.table().schema.clone(),
            prefix: format!("gauss_cdc_{}_", digest(checkpoint.id())),
        }
    }

    pub fn new_journal(&self, table: &TableName) -> Journal {
        let stem = format!("{}{}", self.prefix, digest(&format!("{table:?} {:?}", SystemTime::now())));
        Journal { stem: TargetName { schema: self.schema.clone(), table: stem }, end: FIRST_CHANGES }
    }

    pub async fn tables(&self, target: &mut dyn Target) -> Result<Vec<TargetName>> {
        let Self { schema, prefix } = self;
        let sql = format!(
            "SELECT table_name FROM information_schema.tables WHERE table_schema = {} AND table_name LIKE '{prefix}%'",
            quote_literal(schema)
        );
        let names = target.query(&sql).await?.into_iter().flatten().filter(|name| name.starts_with(prefix));
        Ok(names.map(|table| TargetName { schema: schema.clone(), table }).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    version: u32,
    table: [String; 3],
    pub target: TargetName,
}

impl Header {
    pub fn new(table: &TableName, target: &TargetName) -> Self {
        let table = [table.database(), table.schema(), table.table()].map(str::to_owned);
        Self { version: VERSION, table, target: target.clone() }
    }

    pub fn table(&self) -> TableName {
        TableName::new(&self.table[0], &self.table[1], &self.table[2])
    }
}

#[derive(Clone)]
pub struct Journal {
    /// What the names of the journal and of its staging table start with.
    stem: TargetName,
    /// The number of the next entry of changes.
    end: u64,
}

impl Journal {
    /// `None` if that is no journal's name.
    pub fn named(name: &TargetName) -> Option<Self> {
        let table = name.table.strip_suffix(JOURNAL_SUFFIX)?.to_owned();
        Some(Self { stem: TargetName { schema: name.schema.clone(), table }, end: FIRST_CHANGES })
    }

    /// A journal that belongs to no reload, and so is outside the sink's [`Area`].
    pub fn of_queue(checkpoint: &CheckpointRow) -> Self {
        let table = format!("gauss_cdc_queue_{}", digest(checkpoint.id()));
        Self { stem: TargetName { schema: checkpoint.table().schema.clone(), table }, end: FIRST_CHANGES }
    }

    pub fn name(&self) -> TargetName {
        self.with_suffix(JOURNAL_SUFFIX)
    }

    pub fn staging(&self) -> TargetName {
        self.with_suffix("_rows")
    }

    pub fn tables(&self) -> [TargetName; 2] {
        [self.staging(), self.with_suffix(JOURNAL_SUFFIX)]
    }

    /// Fails, and leaves nothing behind, unless the user may also use and drop what it creates. On
    /// MySQL each is a right of its own.
    pub async fn create(&self, target: &mut dyn Target) -> Result<()> {
        let (name, table) = (self.with_suffix(JOURNAL_SUFFIX), self.quoted(target));
        target.check_create(&name).await?;
        let discard = format!("DROP TABLE IF EXISTS {table}");
        target.execute(&discard).await?;
        let text = target.dialect().syntax().long_text;
        let columns = format!("entry bigint, part integer, body {text} NOT NULL, PRIMARY KEY (entry, part)");
        target.create_table(&name, &columns).await?;
        let trial = format!(
            "INSERT INTO {table} VALUES (0, 0, '-'); UPDATE {table} SET body = body; DELETE FROM {table}"
        );
        let Err(error) = target.execute(&trial).await else { return Ok(()) };
        target.execute(&discard).await?;
        Err(error)
    }

    pub async fn begin(&self, target: &mut dyn Target, header: &Header) -> Result<()> {
        self.put(target, HEADER, header).await
    }

    /// The header, and whether the table is loaded; `None` if the journal is closed.
    pub async fn open(&mut self, target: &mut dyn Target) -> Result<Option<(Header, bool)>> {
        let Some(header) = self.get::<Header>(target, HEADER).await? else { return Ok(None) };
        if header.version != VERSION {
            return Err(self.unreadable(format_args!("it has version {}", header.version)));
        }
        Ok(Some((header, self.find_end(target).await? >= PLAN)))
    }

    /// Returns the number of the last entry.
    pub async fn find_end(&mut self, target: &mut dyn Target) -> Result<u64> {
        let last =
            target.query(&format!("SELECT coalesce(max(entry), 0) FROM {}", self.quoted(target))).await?;
        let last: u64 = last.concat().concat().parse().map_err(|error| self.unreadable(error))?;
        self.end = (last + 1).max(FIRST_CHANGES);
        Ok(last)
    }

    pub async fn close(self, target: &mut dyn Target) -> Result<()> {
        target.execute(&format!("DELETE FROM {} WHERE entry = {HEADER}", self.quoted(target))).await.map(drop)
    }

    /// Removes the plan, with the changes that waited for it.
    pub async fn clear(&mut self, target: &mut dyn Target) -> Result<()> {
        target.execute(&format!("DELETE FROM {} WHERE entry >= {PLAN}", self.quoted(target))).await?;
        self.end = FIRST_CHANGES;
        Ok(())
    }

    /// Replaces any earlier plan.
    pub async fn plan(&mut self, target: &mut dyn Target, plan: &impl Serialize) -> Result<()> {
        target.execute(&format!("DELETE FROM {} WHERE entry = {PLAN}", self.quoted(target))).await?;
        self.put(target, PLAN, plan).await
    }

    /// The merge, unless it has committed. The open transaction must run it.
    pub async fn take_plan(&self, target: &mut dyn Target) -> Result<Option<Merge>> {
        let merge = self.get::<Option<Merge>>(target, PLAN).await?.flatten();
        // This waits for a merge that a lost connection may still have under way.
        let sql = format!(
            "UPDATE {} SET body = 'null' WHERE entry = {PLAN} AND body <> 'null'",
            self.quoted(target)
        );
        Ok(if target.execute(&sql).await? > 0 { merge } else { None })
    }

    pub async fn append(&mut self, target: &mut dyn Target, changes: &[Change<'_>]) -> Result<()> {
        self.put(target, self.end, &StoredChanges::of(changes)?).await?;
        self.end += 1;
        Ok(())
    }

    /// The entries that hold changes.
    pub fn entries(&self) -> Range<u64> {
        FIRST_CHANGES..self.end
    }

    pub async fn changes(&self, target: &mut dyn Target, entry: u64) -> Result<Batch> {
        let batch = self.get(target, entry).await?.and_then(StoredChanges::into_batch);
        batch.ok_or_else(|| self.unreadable(format_args!("entry {entry} is damaged")))
    }

    async fn put(&self, target: &mut dyn Target, entry: u64, value: &impl Serialize) -> Result<()> {
        let (json, table) = (serde_json::to_string(value).map_err(Error::fatal)?, self.quoted(target));
        let (mut rest, mut part) = (json.as_str(), 0);
        while !rest.is_empty() {
            let (body, more) = rest.split_at(rest.floor_char_boundary(PART_SIZE));
            target
                .execute(&format!("INSERT INTO {table} VALUES ({entry}, {part}, {})", quote_literal(body)))
                .await?;
            (rest, part) = (more, part + 1);
        }
        Ok(())
    }

    pub async fn get<T: DeserializeOwned>(&self, target: &mut dyn Target, entry: u64) -> Result<Option<T>> {
        let sql = format!("SELECT body FROM {} WHERE entry = {entry} ORDER BY part", self.quoted(target));
        let json: String = target.query(&sql).await?.into_iter().flatten().collect();
        (!json.is_empty())
            .then(|| serde_json::from_str(&json).map_err(|error| self.unreadable(error)))
            .transpose()
    }

    pub fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        let name = self.with_suffix(JOURNAL_SUFFIX);
        Error::fatal(format!(
            "cannot read {name}: {cause}. If another release wrote it, run that one. {START_OVER}"
        ))
    }

    fn quoted(&self, target: &dyn Target) -> String {
        target.dialect().table(&self.with_suffix(JOURNAL_SUFFIX))
    }

    fn with_suffix(&self, suffix: &str) -> TargetName {
        TargetName { schema: self.stem.schema.clone(), table: format!("{}{suffix}", self.stem.table) }
    }
}
