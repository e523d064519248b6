//! Keeps the publication in step with the job's tables.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::capture::Captured;
use super::survey::Survey;
use super::{generated, slot};
use crate::coordinator::Progress;
use crate::job::{DatabaseSource, PublicationMode};
use crate::model::Result;
use crate::server::catalog::{Generated, Listed, OpenWrites};
use crate::server::{Connection, Publication};
use crate::source::Activity;

/// The time that the application's writers get between two tries for a table's lock.
const LOCK_PAUSE: Duration = Duration::from_secs(1);

/// What a survey found to be done. It may wait long, so it can run beside the stream.
pub struct Publishing {
    name: String,
    all_tables: bool,
    has_slot: bool,
    /// Only these, since a checkpoint must know of a table's gap before that is closed.
    missing: Vec<Arc<Captured>>,
    /// A published table costs the server work, and its writes fail if it loses its replica identity.
    unused: Vec<Listed>,
    activity: Activity,
}

impl Publishing {
    /// `None` if there is nothing to do.
    pub fn plan(source: &DatabaseSource, survey: &Survey, sinks: &[Progress]) -> Option<Self> {
        let name = survey.publication_name.clone()?;
        let missing: Vec<_> =
            survey.tables.iter().filter(|table| !survey.is_published(table)).cloned().collect();

        let is_ours = name == source.slot && source.publication_mode == PublicationMode::Filtered;
        let selected =
            survey.selected.iter().flat_map(|table| table.partitions.iter().chain([&table.listed]));
        let followed = sinks.iter().flat_map(Progress::tables).filter(|(_, entry)| !entry.is_unread());
        let mut used: HashSet<_> =
            selected.map(|table| table.oid).chain(followed.map(|(_, entry)| entry.oid)).collect();
        used.extend(survey.marking.marks.as_ref().map(|marks| marks.oid));
        let is_member = |table: &Listed| {
            survey.publication.as_ref().is_some_and(|it| it.members.contains_key(&table.oid))
        };
        let unused =
            survey.listed.iter().filter(|table| is_ours && is_member(table) && !used.contains(&table.oid));
        let unused: Vec<_> = unused.cloned().collect();

        let all_tables = source.publication_mode == PublicationMode::AllTables;
        (survey.publication.is_none() || !missing.is_empty() || !unused.is_empty()).then(|| Self {
            name,
            all_tables,
            has_slot: survey.slot.is_some(),
            missing,
            unused,
            activity: Activity::current(),
        })
    }

    /// Returns the publication as it then is.
    pub async fn run(self, connection: &mut Connection) -> Result<Option<Publication>> {
        self.activity.clone().within(self.carry_out(connection)).await
    }

    async fn carry_out(self, connection: &mut Connection) -> Result<Option<Publication>> {
        let (name, dialect) = (&self.name, connection.dialect());
        let members = self
            .missing
            .iter()
            .flat_map(|table| Publication::members_for(dialect, &table.listed, &table.partitions));
        let mut existing = Publication::find(connection, name).await?;
        if existing.is_none() {
            // A slot that is created afterwards waits for the writers itself, so no lock is needed.
            let at_once: Vec<_> = members.clone().filter(|_| !self.has_slot).collect();
            if Publication::create(connection, name, (!self.all_tables).then_some(&at_once)).await? {
                tracing::info!("created publication {name}");
            }
            existing = Publication::find(connection, name).await?;
        }
        let mut stores = self.missing.iter().flat_map(|table| table.stores());
        if existing.as_ref().is_some_and(|it| it.lacks_generated)
            && let Some(store) = stores.find(|store| store.generated_in_identity == Some(Generated::Stored))
        {
            generated::send_stored(connection, name, store).await?;
        }
        let missing: Vec<_> =
            members.filter(|member| !existing.as_ref().is_some_and(|it| it.covers(member, &[]))).collect();
        for table in missing {
            add(connection, name, table).await?;
        }
        for table in &self.unused {
            match Publication::remove_table(connection, name, table).await {
                Ok(()) => tracing::info!("took {} out of publication {name}", table.readable()),
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) => {
                    tracing::warn!("{} stays in publication {name}, unused: {error}", table.readable())
                }
            }
        }
        Publication::find(connection, name).await
    }
}

/// Adds a table to the publication, however long its writers take.
pub async fn add(connection: &mut Connection, name: &str, table: &Listed) -> Result<()> {
    let reason =
        format!("publishing {} is waiting for the transactions that write to it to end", table.readable());
    let mut wait = None;
    while !try_add(connection, name, table).await? {
        tracing::info!("{reason}");
        wait.get_or_insert_with(|| Activity::current().wait(&reason));
        tokio::time::sleep(LOCK_PAUSE).await;
    }
    Ok(())
}

async fn try_add(connection: &mut Connection, name: &str, table: &Listed) -> Result<bool> {
    connection.execute("START TRANSACTION").await?;
    // No lock is held meanwhile.
    let older = OpenWrites::hiding_our_ddl(connection).await?;
    slot::outlast(connection, older, &format!("publishing {}", table.readable())).await?;
    Publication::try_add(connection, name, table).await
}
