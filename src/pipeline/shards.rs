//! Keeps the truncate of one shard from a sink that would take it for that of the merged table.
//!
//! A message names only the table that its row arrives in. No format can say "the rows of that shard", and
//! the server does not tell which rows a truncate removed, so the job stops instead. A Parquet row does not name
//! even that: its folder stands for its table.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::job::{Feed, Lane, SinkKind, SinkSpec, SourceSpec, Template};
use crate::model::{Batch, ChangeKind, Error, Result, START_OVER, Table, TableName};
use crate::source::database::table_names;
use crate::transform::Transform;

const OWN_NAMES: &str = "Shards can start over only if they keep names of their own, or go to a Jdbc sink";
const OWN_FOLDERS: &str =
    "A `path` with ${database_name}, ${schema_name} and ${table_name} gives each name a folder of its own";

/// The tables that may reach one sink under one name.
pub struct Shards {
    source: String,
    feeds: Arc<[Feed]>,
    /// The path, if readers know a table only by its folder.
    folder: Option<Template>,
    /// This source's tables so far.
    own: BTreeSet<TableName>,
}

/// One of this source's tables, the name that it arrives under, and another shard of that.
struct Merged {
    table: TableName,
    name: String,
    other: String,
}

impl Shards {
    /// `None` if no two tables can have one name in the sink.
    pub fn new(lane: &Lane, feeds: Arc<[Feed]>, folder: Option<Template>) -> Option<Self> {
        let may_merge =
            folder.is_some() || feeds.len() > 1 || feeds.iter().any(|feed| feed.transforms.may_rename());
        may_merge.then(|| Self { source: lane.id().to_owned(), feeds, folder, own: BTreeSet::new() })
    }

    /// `None` also if the sink tells shards apart itself.
    pub fn of_sink(lane: &Lane, sink: &SinkSpec) -> Option<Self> {
        let folder = match &sink.kind {
            SinkKind::Jdbc(sink) if sink.query.is_none() => return None,
            SinkKind::LocalFile(sink) if sink.format.lines().is_none() => Some(sink.path.clone()),
            _ => None,
        };
        Self::new(lane, Arc::clone(&sink.feeds), folder)
    }

    pub fn note<'a>(&mut self, tables: impl IntoIterator<Item = &'a TableName>) {
        for table in tables {
            if !self.own.contains(table) {
                self.own.insert(table.clone());
            }
        }
    }

    /// A warning if some of this source's tables are merged, as far as can be told.
    pub async fn warning(&self) -> Option<String> {
        let what = match self.find(&Vec::from_iter(self.own.iter().cloned())).await {
            Ok(merged) => {
                merged.map(|it| format!("{} and {} both arrive as {}", it.table, it.other, it.name))?
            }
            Err(error) => format!("another source's tables may have this one's names ({error})"),
        };
        Some(format!(
            "{what}. Readers cannot tell such shards apart, so their keys must not collide, and a truncate or a \
             re-read of one stops the job{}",
            self.folder.as_ref().map_or(String::new(), |_| format!(". {OWN_FOLDERS}"))
        ))
    }

    /// Looks at a batch on its way to the sink.
    pub async fn pass(&mut self, batch: &Batch) -> Result<()> {
        self.note(batch.tables().iter().map(|table| table.source_name()));
        for change in batch.changes() {
            if change.kind() == ChangeKind::Truncate {
                let table = change.table().source_name();
                self.allow_truncates(std::slice::from_ref(table), change.is_snapshot()).await?;
            }
        }
        Ok(())
    }

    pub async fn allow_truncates(&self, tables: &[TableName], is_reload: bool) -> Result<()> {
        let Some(Merged { table, name, other }) = self.find(tables).await? else { return Ok(()) };
        let (event, fix) = match is_reload {
            true => ("cannot be read again", START_OVER),
            false => (
                "was truncated",
                "To go on and leave its rows with the readers, set truncate.handling.mode = skip",
            ),
        };
        let rule = self.folder.as_ref().map_or(OWN_NAMES, |_| OWN_FOLDERS);
        Err(Error::invalid_job(format!(
            "table {table} {event}: readers would take its truncate for one of all {name}, which has the rows of \
             {other} too. {rule}. {fix}"
        )))
    }

    /// What readers know the table by.
    fn as_read(&self, name: &TableName) -> String {
        self.folder.as_ref().map_or_else(|| name.to_string(), |path| path.fill(&Table::named(name)))
    }

    async fn find(&self, tables: &[TableName]) -> Result<Option<Merged>> {
        let (mut arrivals, mut own, mut unlisted) = (HashMap::<_, Vec<_>>::new(), None, None);
        for Feed { source, transforms } in self.feeds.iter() {
            let (transform, is_own) = (Transform::new(transforms), source.id() == self.source);
            let names = match source {
                _ if is_own => self.own.iter().cloned().collect(),
                SourceSpec::Database(it) if !it.tables.named().is_empty() => it.tables.named().to_vec(),
                SourceSpec::Database(it) => table_names(it).await?,
                #[cfg(feature = "kafka")]
                SourceSpec::Kafka(_) => Vec::new(),
            };
            if !is_own && source.database().is_none() {
                unlisted = Some(format!("any table of source {}", source.id()));
            }
            for table in names {
                if let Some(name) = transform.name(&table)? {
                    arrivals.entry(self.as_read(&name)).or_default().push((source.id(), table));
                }
            }
            own = own.or(is_own.then_some(transform));
        }
        for table in tables {
            let Some(name) = own.as_ref().map(|own| own.name(table)).transpose()?.flatten() else { continue };
            let name = self.as_read(&name);
            let mut shards = arrivals.get(&name).into_iter().flatten();
            let other = shards.find(|(source, other)| *source != self.source || other != table);
            let other = other.map(|(source, other)| match *source == self.source {
                true => other.to_string(),
                false => format!("{other} of source {source}"),
            });
            if let Some(other) = other.or(unlisted.clone()) {
                return Ok(Some(Merged { table: table.clone(), name, other }));
            }
        }
        Ok(None)
    }
}
