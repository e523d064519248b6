//! The table `gauss_cdc_tables`: what each sink knows of each table that it writes to.
//!
//! A job that does not follow schema changes can do without it, if its user may not keep one, unless
//! several of its sources share the sink.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::catalog::TargetName;
use super::check::may_write;
use super::checkpoint::CheckpointRow;
use super::fit::Brought;
use super::form::join;
use super::link::Link;
use super::shard;
use super::target::Target;
use super::target::postgres::identify;
use crate::job::JdbcSink;
use crate::model::{Error, Result, TableName};
use crate::server::{Connection, quote_literal};

const TABLE: &str = "gauss_cdc_tables";
const VERSION: &str = "1";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Stands for the table where the server has no id for it.
    pub token: String,
    pub stamp: String,
    pub brought: Brought,
    /// The source table that must be read again, since some of its changes were not applied.
    pub stale: Option<[String; 3]>,
    /// The same, for further shards.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub also_stale: BTreeSet<[String; 3]>,
    /// The source tables that the sink has written here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shards: Shards,
    /// The rows that wait for another shard's keys, as stored changes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting: BTreeSet<String>,
    /// A digest of the `custom_sql` that has run for the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_sql: Option<String>,
}

/// Shards by their labels, each with a digest of its server's address and its name.
pub type Shards = BTreeMap<String, String>;

pub fn shard_of(options: &JdbcSink, table: &TableName) -> (String, String) {
    let hosts = options.source.iter().flat_map(|source| &source.hosts);
    let address = join(hosts, ",", |host| format!("{}:{}", host.name, host.port));
    (shard::label(&options.source_id, table), digest(&format!("{address} {table}")))
}

impl Record {
    pub fn new_token(target: &TargetName) -> String {
        digest(&format!("{target:?} {:?}", SystemTime::now()))
    }
}

#[derive(Default)]
pub struct Records {
    /// The table's quoted name; `None` if nothing is stored.
    table: Option<String>,
    /// The sink and its source, since jobs on two servers may have one slot name.
    writer: String,
    own: HashMap<TargetName, Record>,
    /// Whether the sink had any when it was opened.
    pub were_kept: bool,
    unsaved: BTreeSet<TargetName>,
    /// The records of other sinks, with their writers.
    others: HashMap<TargetName, Vec<(String, Record)>>,
}

pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

impl Records {
    pub fn name(checkpoint: &CheckpointRow) -> TargetName {
        TargetName { schema: checkpoint.table().schema.clone(), table: TABLE.to_owned() }
    }

    pub async fn open(
        options: &JdbcSink,
        target: &mut dyn Target,
        checkpoint: &CheckpointRow,
        sink: &str,
    ) -> Result<Self> {
        // The default schema of the source's own database is no place for what a job can do without.
        if target.profile().is_source && options.fixed_schema().is_none() && !options.needs_records() {
            return Ok(Self::default());
        }
        let name = Self::name(checkpoint);
        if let Err(error) = create_if_missing(target, &name).await {
            let error = error.context(format_args!("cannot keep records in {name}"));
            if error.is_retryable() || options.needs_records() {
                return Err(error);
            }
            tracing::warn!(
                "{error} Until then, the job cannot tell whether another one writes to its tables"
            );
            return Ok(Self::default());
        }
        Self::read(options, target, &name, sink).await
    }

    /// The records in a table that exists.
    pub async fn read(
        options: &JdbcSink,
        target: &mut dyn Target,
        name: &TargetName,
        sink: &str,
    ) -> Result<Self> {
        let writer = match &options.source {
            Some(source) => format!("{sink} of {}", identify(&mut Connection::open(source).await?).await?),
            None => sink.to_owned(),
        };
        let mut records = Self { table: Some(target.dialect().table(name)), writer, ..Self::default() };
        records.own = records.load(target, "").await?;
        records.were_kept = !records.own.is_empty();
        Ok(records)
    }

    /// Reads again what other sinks have recorded of a table.
    pub async fn refresh(&mut self, server: &mut dyn Target, target: &TargetName) -> Result<()> {
        self.others.remove(target);
        self.load(server, &format!(" WHERE target = {}", json(target)?)).await.map(drop)
    }

    /// Keeps the records of other sinks, and returns this one's.
    async fn load(&mut self, server: &mut dyn Target, filter: &str) -> Result<HashMap<TargetName, Record>> {
        let mut own = HashMap::new();
        let Some(table) = &self.table else { return Ok(own) };
        for row in server.query(&format!("SELECT version, writer, target, body FROM {table}{filter}")).await?
        {
            let [version, writer, target, body] = &row[..] else { continue };
            let Ok(target) = serde_json::from_str::<TargetName>(target) else { continue };
            let record = serde_json::from_str(body).ok().filter(|_| version == VERSION);
            if *writer == self.writer {
                own.insert(target.clone(), record.ok_or_else(|| self.damaged(&target))?);
            } else {
                self.others.entry(target).or_default().push((writer.clone(), record.unwrap_or_default()));
            }
        }
        Ok(own)
    }

    pub fn damaged(&self, target: &TargetName) -> Error {
        Error::fatal(format!(
            "the record of {target} in {TABLE} is damaged, or has a version other than {VERSION}. Run the release \
             that wrote it, or delete that row"
        ))
    }

    pub fn is_stored(&self) -> bool {
        self.table.is_some()
    }

    pub fn get(&self, target: &TargetName) -> Record {
        self.own.get(target).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = (&TargetName, &Record)> {
        self.own.iter()
    }

    pub fn update(&mut self, target: &TargetName, change: impl FnOnce(&mut Record)) {
        let mut record = self.get(target);
        change(&mut record);
        if self.own.get(target) != Some(&record) {
            self.own.insert(target.clone(), record);
            self.unsaved.insert(target.clone());
        }
    }

    pub fn rename(&mut self, from: &TargetName, to: &TargetName) {
        if let Some(moved) = self.own.remove(from) {
            self.unsaved.insert(from.clone());
            self.update(to, |record| *record = moved);
        }
    }

    /// Stores what has changed, in the open transaction.
    pub async fn save(&mut self, link: &mut Link) -> Result<()> {
        for names in Vec::from_iter(std::mem::take(&mut self.unsaved)).chunks(100) {
            if self.is_stored() {
                self.write(link.transaction().await?, names).await?;
            }
        }
        Ok(())
    }

    pub async fn write(&self, server: &mut dyn Target, names: &[TargetName]) -> Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        let mut sql =
            format!("DELETE FROM {table} WHERE id IN ({})", join(names, ", ", |name| id(&self.writer, name)));
        for (name, record) in names.iter().filter_map(|name| self.own.get_key_value(name)) {
            let (id, writer) = (id(&self.writer, name), quote_literal(&self.writer));
            sql += &format!(
                "; INSERT INTO {table} VALUES ({id}, {VERSION}, {writer}, {}, {})",
                json(name)?,
                json(record)?
            );
        }
        server.execute(&sql).await.map(drop)
    }

    /// The other sinks that write to the table, as last read.
    pub fn others(&self, target: &TargetName) -> impl Iterator<Item = &(String, Record)> + use<'_> {
        self.others.get(target).into_iter().flatten()
    }

    /// Whether this other source of the job has a record of any table.
    pub fn knows_source(&self, id: &str) -> bool {
        self.others.values().flatten().any(|(writer, _)| source_of(writer) == id)
    }

    /// Those of them that write other shards than `own`. Another job that copies the same tables is none: it is
    /// most likely this one under an earlier slot.
    pub fn rivals<'a>(
        &'a self,
        options: &'a JdbcSink,
        target: &TargetName,
        own: &'a Shards,
    ) -> impl Iterator<Item = &'a (String, Record)> + use<'a> {
        self.others(target).filter(|(writer, record)| {
            let is_other = |table| !own.values().any(|own| own == table);
            is_sibling(options, writer) || record.shards.values().any(is_other)
        })
    }

    /// Fails if another shard's sink has this one's name, and so its checkpoint and perhaps its label.
    pub fn refuse_namesakes(&self, options: &JdbcSink, target: &TargetName, own: &Shards) -> Result<()> {
        match self.rivals(options, target, own).find(|(writer, _)| sink_of(writer) == sink_of(&self.writer)) {
            None => Ok(()),
            Some((writer, _)) => Err(Error::invalid_job(format!(
                "another job (sink {writer}) writes to {target} too, with the same slot name. Give each its own. \
                 If that job is gone, or is this one before its server moved, run this on the target: {}",
                self.removal(writer, target)
            ))),
        }
    }

    /// The statement that removes another sink's record.
    pub fn removal(&self, writer: &str, target: &TargetName) -> String {
        format!("DELETE FROM {} WHERE id = {};", self.table.as_deref().unwrap_or(TABLE), id(writer, target))
    }

    /// Whether some sink has created the table.
    pub fn is_created(&self, target: &TargetName) -> bool {
        let mut all = self.own.get(target).into_iter().chain(self.others(target).map(|(_, record)| record));
        all.any(|record| record.brought.is_created)
    }

    /// Whether another source of the job, or another shard of the table, has run this `custom_sql`.
    pub fn has_run(&self, options: &JdbcSink, target: &TargetName, own: &Shards, sql: &str) -> bool {
        let siblings = self.others.values().flatten().filter(|(writer, _)| is_sibling(options, writer));
        let sql = Some(digest(sql));
        siblings.chain(self.rivals(options, target, own)).any(|(_, record)| record.custom_sql == sql)
    }

    /// Removes the sink's records, because its job is being dropped.
    pub async fn forget(
        options: &JdbcSink,
        target: &mut dyn Target,
        checkpoint: &CheckpointRow,
        sink: &str,
    ) -> Result<()> {
        if target.describe(&Self::name(checkpoint)).await?.is_some()
            && let Self { table: Some(table), writer, .. } =
                Self::open(options, target, checkpoint, sink).await?
        {
            target.execute(&format!("DELETE FROM {table} WHERE writer = {}", quote_literal(&writer))).await?;
        }
        Ok(())
    }
}

/// The labels that other jobs have in a table that these sources write to. Changes nothing.
pub async fn foreign_shards(
    options: &JdbcSink,
    server: &mut dyn Target,
    target: &TargetName,
    sources: &[&str],
) -> Result<BTreeSet<String>> {
    if !server.describe(target).await?.is_some_and(|table| shard::has_column(&table)) {
        return Ok(BTreeSet::new());
    }
    let records = of_every_sink(options, server, target).await?;
    let (own, foreign): (Vec<_>, Vec<_>) =
        records.others(target).partition(|(writer, _)| sources.contains(&source_of(writer)));
    // If the rows came another way, as through Kafka, they may all be from these sources.
    let foreign = foreign.into_iter().filter(|_| !own.is_empty());
    Ok(foreign.flat_map(|(_, record)| record.shards.keys().cloned()).collect())
}

/// A sink of any other source than these that has written to the table, and the statement that removes its record.
pub async fn other_writer(
    options: &JdbcSink,
    server: &mut dyn Target,
    target: &TargetName,
    sources: &[&str],
) -> Result<Option<(String, String)>> {
    let records = of_every_sink(options, server, target).await?;
    let other = records.others(target).find(|(writer, _)| !sources.contains(&source_of(writer)));
    Ok(other.map(|(writer, _)| (writer.clone(), records.removal(writer, target))))
}

/// Whether rows of this source wait for another shard's keys in the table.
pub async fn has_waiting_rows(
    options: &JdbcSink,
    server: &mut dyn Target,
    target: &TargetName,
) -> Result<bool> {
    let records = of_every_sink(options, server, target).await?;
    Ok(records
        .others(target)
        .any(|(writer, it)| source_of(writer) == options.source_id && !it.waiting.is_empty()))
}

/// The records of a table, all as those of others.
async fn of_every_sink(options: &JdbcSink, server: &mut dyn Target, target: &TargetName) -> Result<Records> {
    let name = server.name(options.fixed_schema().unwrap_or_default(), TABLE)?;
    let table = server.describe(&name).await?.map(|_| server.dialect().table(&name));
    let mut records = Records { table, ..Records::default() };
    records.refresh(server, target).await.map(|()| records)
}

fn sink_of(writer: &str) -> &str {
    writer.split_once(' ').map_or(writer, |(sink, _)| sink)
}

fn source_of(writer: &str) -> &str {
    sink_of(writer).rsplit_once('.').map_or(writer, |(source, _)| source)
}

fn is_sibling(options: &JdbcSink, writer: &str) -> bool {
    options.siblings().any(|source| source.id() == source_of(writer))
}

pub async fn create_if_missing(target: &mut dyn Target, name: &TargetName) -> Result<()> {
    let mut created = Ok(());
    if target.describe(name).await?.is_none() {
        target.check_create(name).await?;
        let text = target.dialect().syntax().long_text;
        let columns = format!(
            "id varchar(64) NOT NULL PRIMARY KEY, version integer NOT NULL, writer {text} NOT NULL, \
             target {text} NOT NULL, body {text} NOT NULL"
        );
        created = target.create_table(name, &columns).await;
    }
    // Another job may have created it at the same moment.
    match target.describe(name).await? {
        Some(table) => may_write(target, &table).await,
        None => created.and(Err(Error::invalid_job("the sink's user may not see it."))),
    }
}

fn id(writer: &str, target: &TargetName) -> String {
    format!("'{}{}'", digest(writer), digest(&format!("{}\0{}", target.schema, target.table)))
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map(|json| quote_literal(&json)).map_err(Error::fatal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_format() {
        let stored = concat!(
            r#"{"token":"0a","stamp":"7","brought":{"is_created":true,"columns":{"id":"int4","v":null},"key":["id"],"#,
            r#""kept":{"w":"w_dropped"},"owed_key":["id"]},"stale":["d","s","t"]}"#
        );
        let of_shards =
            r#","also_stale":[["d","s","u"]],"shards":{"a:d.s.t":"0b"},"waiting":["[]"],"custom_sql":"0c"}"#;
        for stored in [stored.to_owned(), format!("{}{of_shards}", &stored[..stored.len() - 1])] {
            assert_eq!(
                serde_json::to_string(&serde_json::from_str::<Record>(&stored).unwrap()).unwrap(),
                stored
            );
        }
    }
}
