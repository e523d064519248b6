//! The Kafka sink.
//!
//! One row's changes stay in order because they share a key, hence a partition, and the producer is
//! idempotent. A truncate concerns every key, so it goes to every partition, and nothing follows it
//! until all the copies are stored; the Kafka source relies on that.
//!
//! Under `EXACTLY_ONCE` the changes between two checkpoints and the second checkpoint are one
//! transaction.

mod checkpoints;
mod partitioner;
mod producer;
mod route;
#[cfg(test)]
mod tests;
mod topics;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;

use self::checkpoints::Checkpoints;
use self::producer::Producer;
use self::route::Route;
use self::topics::Topics;
use self::writer::Writer;
use super::{Sink, SinkContext};
use crate::job::KafkaSink;
use crate::kafka::Cluster;
use crate::model::{Batch, Checkpoint, Error, Result, Table};

pub struct Kafka {
    options: KafkaSink,
    /// Given up at the first error, since what was sent before it may be lost.
    session: Option<Session>,
}

struct Session {
    cluster_id: String,
    writer: Writer,
    producer: Producer,
    checkpoints: Option<Checkpoints>,
}

impl Session {
    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.producer.flush().await?;
        match &mut self.checkpoints {
            Some(checkpoints) => checkpoints.commit(&mut self.producer, checkpoint).await,
            None => Ok(()),
        }
    }
}

impl Kafka {
    pub fn new(options: KafkaSink) -> Self {
        Self { options, session: None }
    }

    fn checkpoints(&self, context: &SinkContext) -> Option<Checkpoints> {
        self.options.transactions.as_ref().map(|mode| Checkpoints::new(mode, context))
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(|| Error::transient("the Kafka sink has lost its connection"))
    }
}

#[async_trait]
impl Sink for Kafka {
    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>> {
        // Keeping a producer that did not fail keeps what it has queued ahead of what is sent again.
        if self.session.is_some() && !self.is_transactional() {
            return Ok(None);
        }
        self.session = None;
        let cluster = Cluster::new(&self.options.client)?;
        let mut checkpoints = self.checkpoints(context);
        match &checkpoints {
            Some(checkpoints) => checkpoints.prepare(&cluster).await?,
            None => drop(cluster.topics().await?),
        }
        let transactional_id = checkpoints.as_ref().map(Checkpoints::transactional_id);
        let producer = Producer::start(&self.options.client, transactional_id).await?;
        let stored = match &mut checkpoints {
            Some(checkpoints) => checkpoints.load(&cluster).await?,
            None => None,
        };
        let cluster_id = cluster.id().await?;
        let mut writer = Writer::new(&self.options, cluster);
        for table in context.tables() {
            writer.prepare(table).await?;
        }
        self.session = Some(Session { cluster_id, writer, producer, checkpoints });
        Ok(stored)
    }

    async fn destinations(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Option<String>>> {
        let cluster = self.session()?.cluster_id.clone();
        let topic = |table: &Arc<Table>| {
            Some(format!("{cluster} {}", Route::new(&self.options, table).ok()?.fixed_topic()?))
        };
        Ok(tables.iter().map(topic).collect())
    }

    fn is_transactional(&self) -> bool {
        self.options.transactions.is_some()
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        let Session { writer, producer, .. } = self.session()?;
        writer.write(&batch, producer).await.inspect_err(|_| self.session = None)
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.session()?.commit(checkpoint).await.inspect_err(|_| self.session = None)
    }

    async fn check(&mut self, context: &SinkContext) -> Result<()> {
        let cluster = Cluster::new(&self.options.client)?;
        cluster.topics().await?;
        let checkpoints = self.checkpoints(context);
        Producer::new(&self.options.client, checkpoints.as_ref().map(Checkpoints::transactional_id))?;
        let mut problems = Vec::new();
        if let Some(checkpoints) = checkpoints {
            problems.extend(checkpoints.check(&cluster).await.err());
        }
        let mut topics = Topics::new(cluster, &self.options.partitioning);
        for table in context.tables() {
            let route = Route::new(&self.options, table).map_err(|problem| problems.push(problem));
            if let Some(topic) = route.as_ref().ok().and_then(Route::fixed_topic) {
                match topics.inspect(topic).await {
                    Err(outage) if outage.is_retryable() => return Err(outage),
                    inspected => problems.extend(inspected.err()),
                }
            }
        }
        let lines: BTreeSet<_> = problems.iter().map(Error::to_string).collect();
        if lines.is_empty() { Ok(()) } else { Err(Error::invalid_job(Vec::from_iter(lines).join("\n"))) }
    }

    async fn forget(&mut self, context: &SinkContext) -> Result<()> {
        match self.checkpoints(context) {
            Some(checkpoints) => checkpoints.forget(&Cluster::new(&self.options.client)?).await,
            None => Ok(()),
        }
    }
}
