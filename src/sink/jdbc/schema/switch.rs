//! The sink's part of `cutover`: finishes the schema, validates it, and sets the sequences.

use std::sync::Arc;
use std::time::Duration;

use super::object::{Gap, Kind, Object};
use super::{Carrier, drift, first_way, others, sequences};
use crate::job::JdbcSink;
use crate::model::{Error, Result, Table};
use crate::server::Connection;
use crate::server::schema::{Name, Schema, Sequence};
use crate::sink::jdbc::checkpoint::CheckpointRow;
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::records::Records;
use crate::sink::jdbc::sqlstate::FOREIGN_KEY_VIOLATION;

const LOCK_POLL: Duration = Duration::from_millis(100);

pub struct Switch {
    options: Arc<JdbcSink>,
    link: Link,
    carrier: Carrier,
}

impl Switch {
    pub async fn open(options: &JdbcSink, tables: &[Arc<Table>]) -> Result<Self> {
        let options = Arc::new(options.clone());
        let mut link = Link::open(&options).await?;
        if !Carrier::try_lock(&options, &mut link).await? {
            tracing::info!("waiting for the job to build the target's indexes and constraints");
            while !Carrier::try_lock(&options, &mut link).await? {
                tokio::time::sleep(LOCK_POLL).await;
            }
        }
        let carrier = Carrier::read(&options, &mut link, tables).await?;
        Ok(Self { options, link, carrier })
    }

    pub fn may_be_due_to_foreign_keys(error: &Error) -> bool {
        error.sqlstate() == Some(FOREIGN_KEY_VIOLATION)
    }

    /// Drops the foreign keys that an earlier cutover has added, if the sink cannot write past them. Returns
    /// whether there were any.
    pub async fn release_foreign_keys(mut self) -> Result<bool> {
        let keys = Vec::from_iter(
            self.carrier.carried.entries.keys().filter(|id| id.kind == Kind::ForeignKey).cloned(),
        );
        if keys.is_empty() || self.link.suspends_foreign_keys().await? {
            return Ok(false);
        }
        tracing::warn!(
            "the source has changed, so the target's foreign keys come off until a cutover ends with it quiet"
        );
        self.carrier.drop_all(&mut self.link, keys).await.map(|()| true)
    }

    /// Returns all that the target still lacks.
    pub async fn finish(&mut self) -> Result<Vec<Gap>> {
        let Self { options, link, carrier } = self;
        let name = Records::name(&CheckpointRow::new(options, link.target(), "")?);
        let records = match link.target().describe(&name).await? {
            Some(_) => Records::read(options, link.target(), &name, "").await?,
            None => Records::default(),
        };
        let mut gaps = Vec::new();
        if options.copies_schema {
            carrier.prepare(link, &records).await?;
            gaps = carrier.build(link, &records, true).await?;
        }
        let objects = carrier.table_objects(&records);
        for object in carrier.plan.shared_objects(&carrier.inventory).iter().chain(&objects) {
            if carrier.inventory.has(object) {
                gaps.extend(validate(link, carrier, object).await?);
            } else if !options.copies_schema {
                gaps.extend(lack(object));
            }
        }
        let plan = &carrier.plan;
        for (sequence, _) in plan.sequences() {
            if let Err(why) = sequences::set(link, carrier, sequence).await? {
                gaps.push(Gap::blocking(format!("sequence {} is not set: {why}", sequence.name)));
            }
        }
        gaps.extend(drift::find(carrier, link.target()).await?);
        gaps.extend(others::missing(plan, &carrier.inventory, link.target()).await?);
        Carrier::unlock(options, link).await.map(|()| gaps)
    }

    /// The source's sequences that have given out values since they were read.
    pub async fn moved_sequences(&self, source: &mut Connection) -> Result<Vec<Name>> {
        let now = Schema::read(source, &[]).await?.sequences;
        let has_moved =
            |old: &Sequence| now.iter().any(|new| new.oid == old.oid && new.standing != old.standing);
        Ok(self
            .carrier
            .plan
            .sequences()
            .filter(|(it, _)| has_moved(it))
            .map(|(it, _)| it.name.clone())
            .collect())
    }
}

/// For a job without `copy_schema`. What only the target's own types and comments would be is its user's choice.
fn lack(object: &Object) -> Option<Gap> {
    let is_blocking = match object.id.kind {
        Kind::Default | Kind::Generated | Kind::UniqueIndex | Kind::Key | Kind::Check | Kind::ForeignKey => {
            object.ways.is_ok() || object.is_vital
        }
        Kind::Index | Kind::Sequence | Kind::Partitioning => false,
        _ => return None,
    };
    let text = match &object.ways {
        Ok(_) => format!(
            "the target lacks {}. Set copy_schema = true on the sink, or make it yourself",
            object.title
        ),
        Err(why) => Gap::of(object, why).text,
    };
    Some(Gap { text, is_blocking })
}

async fn validate(link: &mut Link, carrier: &Carrier, object: &Object) -> Result<Option<Gap>> {
    let mut outcome = Ok(());
    if let Some(id) = carrier.inventory.unvalidated(object).filter(|_| object.is_valid) {
        let (table, name) = (carrier.plan.dialect.table(&id.on), carrier.plan.dialect.identifier(&id.name));
        tracing::info!("validating {}", object.title);
        outcome = first_way(link, &[format!("ALTER TABLE {table} VALIDATE CONSTRAINT {name}")]).await?;
        link.commit().await?;
    } else if let Some(proof) = object.proof.as_ref().filter(|_| object.is_valid)
        && let Some(row) = link.target().query(proof).await?.first()
    {
        outcome = Err(Error::fatal(format!("a row refers to ({}), which is not there", row.join(", "))));
    }
    Ok(outcome.err().map(|error| {
        let fix = "Have the job copy the rows that are missing. Or drop it from the target, and name it in copy_schema_exclude";
        Gap::blocking(error.context(format_args!("{} does not hold on the target", object.title)).advise(fix).to_string())
    }))
}
