//! Makes a job's sinks.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::job::{JdbcAddress, Job, SinkKind, SinkSpec, Transforms};
use crate::model::{Batch, Capabilities, Checkpoint, Error, Result, Table, TableName};
use crate::sink::{Console, History, Jdbc, LocalFile, Sink, SinkContext};
use crate::transform::Transform;

/// A sink, with the name that checkpoints know it by, and the transforms on its path.
pub struct NamedSink {
    pub id: String,
    pub sink: Box<dyn Sink>,
    /// A digest of where the job says that it writes.
    pub address: Option<u32>,
    transform: Transform,
    /// The source's tables, as they were when the sink was opened.
    sources: Vec<TableName>,
    refuses_truncates: bool,
}

impl NamedSink {
    pub fn context(&mut self, job: &Job, tables: &[Arc<Table>], first_run: bool) -> Result<SinkContext> {
        self.transform.restart();
        self.sources = tables.iter().map(|table| table.name().clone()).collect();
        let tables = self.transformed(tables)?.into_iter().flatten().collect();
        let follows_schema = job.database().is_some_and(|source| source.follows_schema);
        Ok(SinkContext { id: format!("{}.{}", job.id(), self.id), tables, first_run, follows_schema })
    }

    /// Each table as the sink sees it, if it does.
    fn transformed(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<Arc<Table>>>> {
        tables.iter().map(|table| self.transform.table(table)).collect()
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities { refuses_truncates: self.refuses_truncates, ..self.sink.capabilities() }
    }

    /// As [`Sink::resume`], but in the source's names. So are the next two.
    pub async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        let renamed = |names: &[TableName]| -> Result<Vec<_>> {
            names.iter().filter_map(|name| self.transform.name(name).transpose()).collect()
        };
        let mut told = History::default().with_reloading(renamed(history.reloading())?);
        if let Some(names) = history.delivered() {
            told = told.with_delivered(renamed(names)?);
        }
        let lost: HashSet<_> = self.sink.resume(&told).await?.into_iter().collect();
        let is_lost =
            |name: &&TableName| matches!(self.transform.name(name), Ok(Some(it)) if lost.contains(&it));
        let sources = BTreeSet::from_iter(self.sources.iter().chain(history.reloading()));
        Ok(sources.into_iter().filter(is_lost).cloned().collect())
    }

    pub async fn destinations(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        let tables = self.transformed(tables)?;
        let mut found =
            self.sink.destinations(&Vec::from_iter(tables.iter().flatten().cloned())).await?.into_iter();
        Ok(tables.iter().map(|table| table.as_ref().and_then(|_| found.next()?)).collect())
    }

    pub async fn holds_rows(&mut self, table: &Arc<Table>) -> Result<bool> {
        match self.transform.table(table)? {
            Some(table) => self.sink.holds_rows(&table).await,
            None => Ok(false),
        }
    }

    /// Transforms the batch, and writes what is left of it.
    pub async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        match self.transform.batch(batch, chrono::Utc::now().timestamp_micros())? {
            Some(batch) => self.sink.write(batch).await,
            None => Ok(()),
        }
    }

    pub async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if let Some(batch) = self.transform.flush()? {
            self.sink.write(batch).await?;
        }
        self.sink.commit(checkpoint).await
    }
}

pub fn of_job(job: &Job) -> Vec<NamedSink> {
    let named = |spec: &SinkSpec| NamedSink {
        id: spec.id.clone(),
        address: address(&spec.kind).map(|text| crc32fast::hash(text.as_bytes())),
        sink: build(spec, job.env.parallelism),
        transform: Transform::new(&spec.transforms),
        sources: Vec::new(),
        refuses_truncates: !spec.kind.carries_truncate(),
    };
    job.sinks.iter().map(named).collect()
}

/// A sink of the caller's, behind the job's transforms.
pub fn custom(job: &Job, number: usize, sink: Box<dyn Sink>) -> NamedSink {
    NamedSink {
        id: format!("custom-{number}"),
        address: None,
        sink,
        transform: custom_transform(job),
        sources: Vec::new(),
        refuses_truncates: false,
    }
}

pub fn custom_transform(job: &Job) -> Transform {
    Transform::new(job.sinks.first().map_or(&Transforms::default(), |spec| &spec.transforms))
}

/// Fails unless it is clear which transforms a custom sink gets.
pub fn check_same_transforms(job: &Job) -> Result<()> {
    match job.sinks.array_windows().find(|[one, other]| one.transforms.digest() != other.transforms.digest())
    {
        None => Ok(()),
        Some([one, other]) => Err(Error::invalid_job(format!(
            "sinks {} and {} of the job have different transforms, so it is unclear which a custom sink or a \
             stream should get. Keep only the sink whose transforms you want",
            one.id, other.id,
        ))),
    }
}

/// What the job asks for that a sink without transactions cannot give.
pub fn limits_of_plain(job: &Job, id: &str) -> impl Iterator<Item = String> {
    let repeats = format!(
        "exactly_once is true, but sink {id} has no exactly-once mode: after a crash it may get changes again"
    );
    let forgets = format!(
        "slot.standby is true, but sink {id} holds no checkpoint: an instance can take over only if it shares the state directory"
    );
    let is_standby = job.database().is_some_and(|source| source.standby);
    job.exactly_once.then_some(repeats).into_iter().chain(is_standby.then_some(forgets))
}

/// This only matches sinks with their checkpoints when their order changes, so its recipe may change.
fn address(kind: &SinkKind) -> Option<String> {
    Some(match kind {
        SinkKind::Console(_) => return None,
        SinkKind::Jdbc(sink) => {
            let (JdbcAddress::Postgres(endpoint) | JdbcAddress::MySql(endpoint)) = &sink.address;
            format!("{:?}", (&endpoint.hosts, &endpoint.database, &sink.schema, &sink.table, &sink.query))
        }
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(sink) => format!("{:?}", (&sink.client.servers, &sink.topic)),
        SinkKind::LocalFile(sink) => format!("{:?}", sink.path),
    })
}

fn build(spec: &SinkSpec, parallelism: usize) -> Box<dyn Sink> {
    match &spec.kind {
        SinkKind::Console(options) => Box::new(Console::new(options.clone(), parallelism)),
        SinkKind::Jdbc(options) => Box::new(Jdbc::new(options)),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(options) => Box::new(crate::sink::Kafka::new((**options).clone())),
        SinkKind::LocalFile(options) => Box::new(LocalFile::new(options.clone(), parallelism)),
    }
}
