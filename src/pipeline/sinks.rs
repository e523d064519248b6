//! Makes a job's sinks.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::shards::Shards;
use crate::job::{Env, JdbcAddress, Lane, LocalFileSink, SinkKind, SinkSpec, Transforms};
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
    shards: Option<Shards>,
    /// Whether some of its tables are shards that it cannot tell apart.
    is_merged: bool,
}

impl NamedSink {
    pub fn context(&mut self, lane: &Lane, tables: &[Arc<Table>], first_run: bool) -> Result<SinkContext> {
        self.transform.restart();
        self.sources = tables.iter().map(|table| table.name().clone()).collect();
        let tables = self.transformed(tables)?.into_iter().flatten().collect();
        let follows_schema = lane.database().is_some_and(|source| source.follows_schema);
        Ok(SinkContext {
            follows_schema,
            ..SinkContext::new(format!("{}.{}", lane.id(), self.id), tables, first_run)
        })
    }

    /// Each table as the sink sees it, if it does.
    fn transformed(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<Arc<Table>>>> {
        tables.iter().map(|table| self.transform.table(table)).collect()
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities {
            refuses_truncates: self.refuses_truncates || self.is_merged,
            ..self.sink.capabilities()
        }
    }

    /// Finds out whether the tables of the last [`context`](Self::context) are shards to the sink. Returns a
    /// warning if that is news.
    pub async fn find_shards(&mut self) -> Option<String> {
        self.shards.take_if(|_| self.sink.capabilities().separates_shards);
        let shards = self.shards.as_mut()?;
        shards.note(&self.sources);
        let warning = shards.warning().await.map(|warning| format!("sink {}: {warning}", self.id));
        let was_merged = std::mem::replace(&mut self.is_merged, warning.is_some());
        warning.filter(|_| !was_merged)
    }

    /// As [`Sink::resume`], but in the source's names. So are the next two.
    pub async fn resume(&mut self, history: &History) -> Result<Vec<TableName>> {
        let (mut told, separates) = (History::default(), self.sink.capabilities().separates_shards);
        if let Some(names) = history.delivered() {
            let (sources, names) = self.renamed(names)?;
            self.shards.iter_mut().for_each(|shards| shards.note(&sources));
            told = told.with_delivered(names);
            told.sources = sources;
        }
        let (sources, names) = self.renamed(history.reloading())?;
        if separates {
            return self.sink.resume(&told.with_reloading(sources)).await;
        }
        let lost: HashSet<_> = self.sink.resume(&told.with_reloading(names)).await?.into_iter().collect();
        let is_lost =
            |name: &&TableName| matches!(self.transform.name(name), Ok(Some(it)) if lost.contains(&it));
        let sources = BTreeSet::from_iter(self.sources.iter().chain(history.reloading()));
        Ok(sources.into_iter().filter(is_lost).cloned().collect())
    }

    /// Those of these tables that the sink gets, and what it calls each.
    fn renamed(&self, sources: &[TableName]) -> Result<(Vec<TableName>, Vec<TableName>)> {
        let pair = |source: &TableName| Ok(self.transform.name(source)?.map(|name| (source.clone(), name)));
        sources.iter().map(pair).filter_map(Result::transpose).collect()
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
            Some(batch) => self.hand_on(batch).await,
            None => Ok(()),
        }
    }

    async fn hand_on(&mut self, batch: Arc<Batch>) -> Result<()> {
        if let Some(shards) = &mut self.shards {
            shards.pass(&batch).await.map_err(|error| error.context(format_args!("sink {}", self.id)))?;
        }
        self.sink.write(batch).await
    }

    pub async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if let Some(batch) = self.transform.flush()? {
            self.hand_on(batch).await?;
        }
        self.sink.commit(checkpoint).await
    }
}

pub fn of_lane(lane: &Lane) -> Vec<NamedSink> {
    let named = |(place, spec): (usize, &SinkSpec)| NamedSink {
        id: spec.id.clone(),
        address: address(&spec.kind).map(|text| crc32fast::hash(text.as_bytes())),
        sink: build(spec, &lane.env),
        transform: Transform::for_sink(&spec.transforms, place, matches!(spec.kind, SinkKind::Jdbc(_))),
        sources: Vec::new(),
        refuses_truncates: !spec.kind.carries_truncate(),
        shards: Shards::of_sink(lane, spec),
        is_merged: false,
    };
    lane.sinks.iter().enumerate().map(named).collect()
}

/// A sink of the caller's, behind the job's transforms.
pub fn custom(lane: &Lane, number: usize, sink: Box<dyn Sink>) -> NamedSink {
    let feeds = lane.sinks.iter().take(1).flat_map(|spec| spec.feeds.iter());
    let own = feeds.filter(|feed| feed.source.id() == lane.id());
    NamedSink {
        id: format!("custom-{number}"),
        address: None,
        sink,
        transform: custom_transform(lane, number - 1),
        sources: Vec::new(),
        refuses_truncates: false,
        shards: Shards::new(lane, own.cloned().collect(), None),
        is_merged: false,
    }
}

pub fn custom_transform(lane: &Lane, place: usize) -> Transform {
    Transform::for_sink(
        lane.sinks.first().map_or(&Transforms::default(), |spec| &spec.transforms),
        place,
        false,
    )
}

/// Fails unless it is clear which transforms a custom sink gets.
pub fn check_same_transforms(lane: &Lane) -> Result<()> {
    match lane.sinks.array_windows().find(|[one, other]| one.transforms.digest() != other.transforms.digest())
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
pub fn limits_of_plain(lane: &Lane, id: &str) -> impl Iterator<Item = String> {
    let repeats = format!(
        "exactly_once is true, but sink {id} has no exactly-once mode: after a crash it may get changes again"
    );
    let forgets = format!(
        "slot.standby is true, but sink {id} holds no checkpoint: an instance can take over only if it shares the state directory"
    );
    let is_standby = lane.database().is_some_and(|source| source.standby);
    lane.exactly_once.then_some(repeats).into_iter().chain(is_standby.then_some(forgets))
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

fn build(spec: &SinkSpec, env: &Env) -> Box<dyn Sink> {
    match &spec.kind {
        SinkKind::Console(options) => Box::new(Console::new(options.clone(), env.parallelism)),
        SinkKind::Jdbc(options) => Box::new(Jdbc::new(options)),
        #[cfg(feature = "kafka")]
        SinkKind::Kafka(options) => Box::new(crate::sink::Kafka::new((**options).clone())),
        SinkKind::LocalFile(options) => {
            // A file that the next checkpoint would find too old is published at this one.
            let roll_interval = options.roll_interval.saturating_sub(env.checkpoint_interval);
            Box::new(LocalFile::new(LocalFileSink { roll_interval, ..options.clone() }, env.parallelism))
        }
    }
}
