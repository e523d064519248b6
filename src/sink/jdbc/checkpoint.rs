//! The sink's row in the table `gauss_cdc_checkpoint`.
//!
//! Each commit raises the row's `commits`, on condition that it still has the value that this
//! process last saw. So of two processes that start from one checkpoint, only one ever commits.

use super::catalog::TargetName;
use super::link::Link;
use super::target::Target;
use crate::job::{DataSaveMode, JdbcSink};
use crate::model::{Checkpoint, Error, Result};
use crate::server::quote_literal;

const TABLE: &str = "gauss_cdc_checkpoint";
const VERSION: &str = "1";

/// Whether the job needs the row whatever its tables are like.
pub fn is_required(options: &JdbcSink) -> bool {
    // With Kafka, rows that were committed ahead of the checkpoint that names their table would pass for another's.
    let is_from_kafka = options.source.is_none();
    options.keeps_checkpoint() || is_from_kafka && options.data_save_mode == DataSaveMode::RequireEmpty
}

pub struct CheckpointRow {
    name: TargetName,
    table: String,
    /// The sink's id, as a literal.
    id: String,
    /// Once the row exists, it is kept up to date for good.
    exists: bool,
    commits: u64,
    stored: Option<Checkpoint>,
}

impl CheckpointRow {
    pub fn new(options: &JdbcSink, target: &dyn Target, id: &str) -> Result<Self> {
        let name = target.name(options.fixed_schema().unwrap_or_default(), TABLE)?;
        let table = target.dialect().table(&name);
        Ok(Self { name, table, id: quote_literal(id), exists: false, commits: 0, stored: None })
    }

    pub fn table(&self) -> &TargetName {
        &self.name
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn exists(&self) -> bool {
        self.exists
    }

    pub fn stored(&self) -> Option<&Checkpoint> {
        self.stored.as_ref()
    }

    /// Reads the row, and returns whether there is one.
    pub async fn load(&mut self, target: &mut dyn Target) -> Result<bool> {
        // The lock waits for a commit that a lost connection may still have under way.
        self.read(target, " FOR UPDATE").await
    }

    /// The same for a process that will not write.
    pub async fn peek(&mut self, target: &mut dyn Target) -> Result<bool> {
        self.read(target, "").await
    }

    async fn read(&mut self, target: &mut dyn Target, lock: &str) -> Result<bool> {
        if target.describe(&self.name).await?.is_none() {
            return Ok(false);
        }
        let Self { table, id, name, .. } = self;
        let sql = format!("SELECT version, commits, checkpoint FROM {table} WHERE sink_id = {id}{lock}");
        let rows =
            target.query(&sql).await.map_err(|error| error.context(format_args!("cannot read {name}")))?;
        let Some([version, commits, checkpoint]) = rows.first().map(Vec::as_slice) else { return Ok(false) };
        if version != VERSION {
            return Err(Error::fatal(format!(
                "the checkpoint of {id} in {name} has version {version}, and this gauss-cdc reads version \
                 {VERSION}. Run the release that wrote it"
            )));
        }
        self.commits = commits.parse().map_err(|_| Error::fatal(format!("row {id} of {name} is damaged")))?;
        self.stored = (!checkpoint.is_empty()).then(|| Checkpoint::from_stored(checkpoint));
        self.exists = true;
        Ok(true)
    }

    /// Creates the row, without a checkpoint yet, and the table if it is missing.
    pub async fn create_if_missing(&mut self, link: &mut Link) -> Result<()> {
        if self.exists {
            return Ok(());
        }
        let target = link.outside().await?;
        let Self { table, id, name, .. } = self;
        let created = async {
            if target.describe(name).await?.is_none() {
                let text = target.dialect().syntax().long_text;
                let columns = format!(
                    "sink_id varchar(255) NOT NULL PRIMARY KEY, version integer NOT NULL, \
                     commits bigint NOT NULL, checkpoint {text}"
                );
                target.check_create(name).await?;
                target.create_table(name, &columns).await?;
            }
            let row = format!("(sink_id, version, commits) VALUES ({id}, {VERSION}, 0)");
            target.execute(&format!("INSERT INTO {table} {row}")).await
        };
        created.await.map_err(|error| error.context(format_args!("cannot keep a checkpoint in {name}")))?;
        self.exists = true;
        Ok(())
    }

    /// Replaces the checkpoint, in the open transaction.
    pub async fn store(&mut self, target: &mut dyn Target, checkpoint: &Checkpoint) -> Result<()> {
        let Self { table, id, name, commits, .. } = self;
        let text = quote_literal(checkpoint.as_str());
        let sql = format!(
            "UPDATE {table} SET commits = commits + 1, checkpoint = {text} \
             WHERE sink_id = {id} AND commits = {commits}"
        );
        if target.execute(&sql).await? != 1 {
            return Err(Error::fatal(format!(
                "another process has changed the checkpoint of {id} in {name}, so this one has rolled back. \
                 Run each job once at a time, and give different jobs different slots, or with a Kafka \
                 source a different `consumer.group`"
            )));
        }
        self.commits += 1;
        self.stored = Some(checkpoint.clone());
        Ok(())
    }

    pub async fn remove(self, target: &mut dyn Target) -> Result<()> {
        if target.describe(&self.name).await?.is_some() {
            target.execute(&format!("DELETE FROM {} WHERE sink_id = {}", self.table, self.id)).await?;
        }
        Ok(())
    }
}
