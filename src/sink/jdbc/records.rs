//! The table `gauss_cdc_tables`: what each sink knows of each table that it writes to.
//!
//! A job that does not follow schema changes can do without it, if its user may not keep one.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::catalog::TargetName;
use super::check::may_write;
use super::checkpoint::CheckpointRow;
use super::fit::Brought;
use super::form::join;
use super::link::Link;
use super::target::Target;
use super::target::postgres::identify;
use crate::job::JdbcSink;
use crate::model::{Error, Result};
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
    unsaved: BTreeSet<TargetName>,
    /// Another writer of each table that has one.
    others: HashMap<TargetName, String>,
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
        if target.profile().is_source && options.fixed_schema().is_none() && !options.follows_schema {
            return Ok(Self::default());
        }
        let name = Self::name(checkpoint);
        if let Err(error) = create_if_missing(target, &name).await {
            let error = error.context(format_args!("cannot keep records in {name}"));
            if error.is_retryable() || options.follows_schema {
                return Err(error);
            }
            tracing::warn!(
                "{error} Until then, the job cannot tell whether another one writes to its tables"
            );
            return Ok(Self::default());
        }
        let writer = match &options.source {
            Some(source) => format!("{sink} of {}", identify(&mut Connection::open(source).await?).await?),
            None => sink.to_owned(),
        };
        let table = target.dialect().table(&name);
        let rows = target.query(&format!("SELECT version, writer, target, body FROM {table}")).await?;
        let mut records = Self { table: Some(table), writer, ..Self::default() };
        for row in rows {
            let [version, writer, target, body] = &row[..] else { continue };
            let Ok(target) = serde_json::from_str::<TargetName>(target) else { continue };
            if *writer != records.writer {
                records.others.insert(target, writer.clone());
                continue;
            }
            let record = serde_json::from_str(body).ok().filter(|_| version == VERSION).ok_or_else(|| {
                Error::fatal(format!(
                    "the record of {target} in {name} is damaged, or has a version other than {VERSION}. Run the \
                     release that wrote it, or delete that row"
                ))
            })?;
            records.own.insert(target, record);
        }
        Ok(records)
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

    /// Another sink that wrote to the table when this one was opened.
    pub fn other_writer(&self, target: &TargetName) -> Option<&str> {
        self.others.get(target).map(String::as_str)
    }

    /// Another sink that writes to the table by now, and the statement that removes its record.
    pub async fn look_for_other_writer(
        &self,
        server: &mut dyn Target,
        target: &TargetName,
    ) -> Result<Option<(String, String)>> {
        let Some(table) = &self.table else { return Ok(None) };
        let writers =
            server.query(&format!("SELECT writer FROM {table} WHERE target = {}", json(target)?)).await?;
        let other = writers.into_iter().flatten().find(|writer| *writer != self.writer);
        Ok(other.map(|writer| {
            let removal = format!("DELETE FROM {table} WHERE id = {};", id(&writer, target));
            (writer, removal)
        }))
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

async fn create_if_missing(target: &mut dyn Target, name: &TargetName) -> Result<()> {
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

fn json(value: &impl Serialize) -> Result<String> {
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
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Record>(stored).unwrap()).unwrap(), stored);
    }
}
