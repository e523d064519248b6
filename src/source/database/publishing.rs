//! Keeps the publication in step with the job's tables.

use std::collections::HashSet;
use std::time::Duration;

use super::survey::Survey;
use super::{Progress, tenancy};
use crate::job::{DatabaseSource, PublicationMode};
use crate::model::Result;
use crate::server::catalog::{Listed, OpenWrites};
use crate::server::{Connection, Publication};

/// The time that the application's writers get between two tries for a table's lock.
const LOCK_PAUSE: Duration = Duration::from_secs(1);

/// Leaves the survey with the publication as it then is, and the lanes with each table's entry in it.
pub async fn publish(
    connection: &mut Connection,
    source: &DatabaseSource,
    survey: &mut Survey,
    lanes: &mut [Progress],
) -> Result<()> {
    let Some(name) = &survey.publication_name else { return Ok(()) };
    adjust(connection, source, name, survey, lanes).await?;
    survey.publication = Publication::find(connection, name).await?;
    for table in &survey.tables {
        for entry in lanes.iter_mut().filter_map(|lane| lane.table_mut(table.name())) {
            entry.membership = entry.membership.or(survey.membership(table));
        }
    }
    Ok(())
}

async fn adjust(
    connection: &mut Connection,
    source: &DatabaseSource,
    name: &str,
    survey: &Survey,
    lanes: &[Progress],
) -> Result<()> {
    let (dialect, existing) = (connection.dialect(), survey.publication.as_ref());
    let is_missing =
        |table: &Listed, partitions: &[Listed]| !existing.is_some_and(|it| it.covers(table, partitions));
    let tables = survey.tables.iter().filter(|table| is_missing(&table.listed, &table.partitions));
    let members =
        tables.flat_map(|table| Publication::members_for(dialect, &table.listed, &table.partitions));
    let mut missing: Vec<_> = members.filter(|member| is_missing(member, &[])).collect();

    if existing.is_none() {
        let all_tables = source.publication_mode == PublicationMode::AllTables;
        // A slot that is created afterwards waits for the writers itself, so no lock is needed.
        let at_once =
            if all_tables || survey.slot.is_none() { std::mem::take(&mut missing) } else { Vec::new() };
        Publication::create(connection, name, (!all_tables).then_some(&at_once)).await?;
        tracing::info!("created publication {name}");
    }
    for table in missing {
        while !try_add(connection, name, table).await? {
            tracing::info!(
                "publishing {} is waiting for the transactions that write to it to end",
                table.readable()
            );
            tokio::time::sleep(LOCK_PAUSE).await;
        }
    }
    match existing {
        Some(publication) if name == source.slot && source.publication_mode == PublicationMode::Filtered => {
            withdraw_unused(connection, name, publication, survey, lanes).await
        }
        _ => Ok(()),
    }
}

async fn try_add(connection: &mut Connection, name: &str, table: &Listed) -> Result<bool> {
    connection.execute("START TRANSACTION").await?;
    // Otherwise a later restart could mute the table; see `OpenWrites`. No lock is held meanwhile.
    if connection.dialect().is_opengauss() {
        let older = OpenWrites::older_than_ours(connection).await?;
        tenancy::outlast(connection, older, &format!("publishing {}", table.readable())).await?;
    }
    Publication::try_add(connection, name, table).await
}

/// A published table costs the server work, and its writes fail if it loses its replica identity.
async fn withdraw_unused(
    connection: &mut Connection,
    name: &str,
    publication: &Publication,
    survey: &Survey,
    lanes: &[Progress],
) -> Result<()> {
    let selected = survey.selected.iter().flat_map(|table| table.partitions.iter().chain([&table.listed]));
    let followed = lanes.iter().flat_map(Progress::tables).filter(|(_, entry)| !entry.is_blank());
    let used: HashSet<_> =
        selected.map(|table| table.oid).chain(followed.map(|(_, entry)| entry.oid)).collect();
    for table in survey
        .listed
        .iter()
        .filter(|table| publication.members.contains_key(&table.oid) && !used.contains(&table.oid))
    {
        match Publication::remove_table(connection, name, table).await {
            Ok(()) => tracing::info!("took {} out of publication {name}", table.readable()),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => tracing::warn!("{} stays in publication {name}, unused: {error}", table.readable()),
        }
    }
    Ok(())
}
