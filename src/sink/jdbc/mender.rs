//! Writes to one table beside the sink, in the sink's own way: with its statements, its marks, and its rules for
//! triggers and foreign keys. It leaves the sink's checkpoint alone.

use std::sync::Arc;
use std::time::Duration;

use super::apply::apply;
use super::catalog::{TargetName, TargetTable};
use super::link::Link;
use super::mapping::{Mapping, Repeats};
use super::records::other_writer;
use super::runs::Runs;
use super::shard::waiting::Waiting;
use super::tables::{describe, has_own_column, without_foreign_keys};
use super::target::Target;
use super::{shard, triggers};
use crate::job::JdbcSink;
use crate::model::{Batch, Column, Error, Result, Table};

/// The least time that the table's lock is waited for: the sink holds it until its next checkpoint.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub struct Mender {
    options: Arc<JdbcSink>,
    link: Link,
    table: Arc<TargetTable>,
}

impl Mender {
    /// `sources` are those whose rows the table is to have, and `all` are the sink's tables.
    pub async fn open(
        options: &JdbcSink,
        name: &TargetName,
        sources: &[&str],
        all: &[TargetName],
    ) -> Result<Self> {
        let options = Arc::new(options.clone());
        let mut link = Link::open(&options).await?;
        if !link.target().try_lock(lock_key(name)).await? {
            return Err(Error::transient("another process is repairing it"));
        }
        let table = describe(link.target(), name).await?;
        if !shard::has_column(&table)
            && let Some((writer, removal)) = other_writer(&options, link.target(), name, sources).await?
        {
            return Err(Error::invalid_job(format!(
                "another job (sink {writer}) has written to it too, and a repair would delete that job's rows. If it \
                 is gone, run this on the target: {removal}"
            )));
        }
        // One foreign key makes the sink a replica for all of its tables.
        for other in if table.triggers.is_empty() { &[] } else { all } {
            if link.target().describe(other).await?.is_some_and(|other| other.is_linked) {
                link.become_replica().await?;
                break;
            }
        }
        let table = Arc::new(without_foreign_keys(&mut link, table).await?);
        triggers::report(&options, &link, &table)?;
        Ok(Self { options, link, table })
    }

    /// The mapping for inserts and updates of a source table. An insert overwrites nothing.
    pub fn writes(&self, options: &JdbcSink, source: &Arc<Table>, label: &str) -> Result<Arc<Mapping>> {
        let mapping = Mapping::onto(options, &self.link.dialect(), source, &self.table)?;
        Ok(labelled(Mapping { repeats: Repeats::Refused, ..mapping }, label, source))
    }

    /// The mapping for deletes of rows that were read from the target, in the identifying fields of `compared`.
    pub fn deletes(&self, compared: &Mapping) -> Result<Arc<Mapping>> {
        let fields = Vec::from_iter(compared.fields.iter().filter(|field| compared.identifies(field)));
        let columns = fields.iter().map(|field| Column::new(&field.column.name, field.column.ty.clone()));
        let key = Vec::from_iter((0..fields.len()).filter(|_| !compared.key.is_empty()));
        let source =
            Arc::new(Table::new(compared.source.source_name().clone(), columns.collect(), key.clone()));
        let places = Vec::from_iter(fields.iter().map(|field| Some(field.target)));
        let mapping = Mapping::new(&self.link.dialect(), &source, &self.table, &places, key)?;
        Ok(labelled(mapping, &compared.label, &compared.source))
    }

    /// Begins a transaction that the sink's later changes of the table's rows wait for. On MySQL the rows' own locks
    /// see to that. Elsewhere a delete would pass a row that is being inserted.
    pub async fn begin(&mut self, patience: Duration) -> Result<()> {
        let (has_table_locks, patience) = (!self.link.ddl_commits(), patience.max(LOCK_PATIENCE));
        let lock =
            format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", self.link.dialect().table(&self.table.name));
        let target = self.link.transaction().await?;
        if has_table_locks {
            let locked = tokio::time::timeout(patience, target.execute(&lock)).await;
            locked
                .map_err(|_| Error::transient(format!("a writer has kept it locked for {patience:?}")))??;
        }
        Ok(())
    }

    /// The connection, inside the transaction.
    pub fn target(&mut self) -> &mut dyn Target {
        self.link.target()
    }

    pub async fn apply(&mut self, mapping: &Arc<Mapping>, changes: &Batch) -> Result<()> {
        let (mut runs, mut waiting) = (Runs::default(), Waiting::default());
        changes.changes().for_each(|change| runs.push(Arc::clone(mapping), change));
        for run in &runs.finish() {
            apply(self.link.transaction().await?, &self.options, run, &mut waiting).await?;
        }
        if waiting.is_empty() { Ok(()) } else { Err(Error::fatal("another shard holds its key")) }
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.link.commit().await
    }

    /// Does nothing after a commit.
    pub async fn roll_back(&mut self) -> Result<()> {
        self.link.roll_back().await
    }

    pub async fn close(mut self) -> Result<()> {
        self.link.target().unlock(lock_key(&self.table.name)).await
    }
}

/// Of the lock that keeps two repairs of a table apart.
fn lock_key(table: &TargetName) -> u32 {
    crc32fast::hash(format!("repair {table}").as_bytes())
}

fn labelled(mapping: Mapping, label: &str, source: &Table) -> Arc<Mapping> {
    let mapping = Mapping { label: label.to_owned(), ..mapping };
    Arc::new(if has_own_column(source) { mapping } else { mapping.merged() })
}
