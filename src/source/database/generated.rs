//! Keeps generated columns from breaking the application's writes.
//!
//! From PostgreSQL 18 on, the server refuses to update or delete from a published table whose replica
//! identity has a generated column that the publication does not send. It sends stored ones if told
//! to, and virtual ones never.

use std::collections::HashSet;

use super::capture::Captured;
use super::survey::Survey;
use crate::job::{DatabaseSource, PublicationMode};
use crate::model::Result;
use crate::server::catalog::{Generated, Listed};
use crate::server::{Connection, Publication, quote_identifier};
use crate::source::Finding;

const WITHOUT_VIRTUAL: &str = "Drop the column, or add it again as STORED";

/// Ends the failures that the job's own publication is causing. It comes before the checks, which may
/// stop the job.
pub async fn unblock_writes(
    connection: &mut Connection,
    source: &DatabaseSource,
    survey: &mut Survey,
) -> Result<()> {
    let Some((name, publication)) = own_publication(source, survey).filter(|(_, it)| !it.blocked.is_empty())
    else {
        return Ok(());
    };
    if let Some(table) = blocked(survey).find(|table| table.generated_in_identity == Some(Generated::Stored))
    {
        send_stored(connection, name, table).await?;
    }
    let mut withdrawn = HashSet::new();
    for table in blocked(survey).filter(|table| table.generated_in_identity == Some(Generated::Virtual)) {
        let parent = |table: &&Listed| survey.listed.iter().find(|other| Some(other.oid) == table.parent);
        let lineage: Vec<_> = std::iter::successors(Some(table), parent).take(survey.listed.len()).collect();
        for member in lineage {
            if publication.members.contains_key(&member.oid) && withdrawn.insert(member.oid) {
                Publication::remove_table(connection, name, member).await?;
                tracing::warn!(
                    "took {} out of publication {name}, where a virtual generated column made its updates and deletes fail",
                    member.readable(),
                );
            }
        }
    }
    survey.publication = Publication::find(connection, name).await?;
    Ok(())
}

/// Has the publication send stored generated columns, for the sake of this table.
pub async fn send_stored(connection: &mut Connection, name: &str, table: &Listed) -> Result<()> {
    connection.execute(&Publication::sending_generated(name)).await?;
    tracing::info!("publication {name} now sends stored generated columns, as {} needs", table.readable());
    Ok(())
}

/// Another publication may have subscribers, which a change of its options would surprise.
fn own_publication<'a>(source: &DatabaseSource, survey: &'a Survey) -> Option<(&'a str, &'a Publication)> {
    let (name, publication) = survey.publication_name.as_deref().zip(survey.publication.as_ref())?;
    (name == source.slot && publication.is_owned && source.publication_mode != PublicationMode::Disabled)
        .then_some((name, publication))
}

fn blocked(survey: &Survey) -> impl Iterator<Item = &Listed> {
    survey.listed.iter().filter(|table| is_blocked(survey, table))
}

fn is_blocked(survey: &Survey, table: &Listed) -> bool {
    survey.publication.as_ref().is_some_and(|publication| publication.blocked.contains(&table.oid))
}

/// What stands between a captured table and the publication.
pub fn of_table(source: &DatabaseSource, survey: &Survey, table: &Captured) -> Vec<Finding> {
    let Some(name) = &survey.publication_name else { return Vec::new() };
    let finding = |store: &Listed| {
        let problem = problem(name, survey, store)?;
        let can_mend = store.generated_in_identity == Some(Generated::Stored)
            && own_publication(source, survey).is_some();
        match can_mend {
            true => is_blocked(survey, store)
                .then(|| Finding::warning(format!("{problem} The job does that when it starts"))),
            false => Some(Finding::error(problem)),
        }
    };
    table.stores().iter().filter_map(finding).collect()
}

/// The same for the other tables, which a publication may hold too.
pub fn of_other_tables(source: &DatabaseSource, survey: &Survey) -> Vec<Finding> {
    let Some(name) = &survey.publication_name else { return Vec::new() };
    let captured: HashSet<_> =
        survey.tables.iter().flat_map(|table| table.stores()).map(|it| it.oid).collect();
    let others = survey.listed.iter().filter(|table| !captured.contains(&table.oid));
    if survey.publication.is_none() && source.publication_mode == PublicationMode::AllTables {
        let problems = others.filter_map(|table| problem(name, survey, table));
        let advise =
            |problem| Finding::error(format!("{problem} Or set publication.autocreate.mode = filtered"));
        return problems.map(advise).collect();
    }
    let blocked = others.filter(|table| is_blocked(survey, table));
    blocked.filter_map(|table| problem(name, survey, table)).map(Finding::warning).collect()
}

fn problem(publication: &str, survey: &Survey, store: &Listed) -> Option<String> {
    let name = store.readable();
    let (kind, fix) = match store.generated_in_identity? {
        Generated::Stored if !survey.publication.as_ref()?.lacks_generated => return None,
        Generated::Stored => {
            ("stored", format!("Have its owner run {}", Publication::sending_generated(publication)))
        }
        Generated::Virtual => (
            "virtual",
            format!(
                "{WITHOUT_VIRTUAL}. Or, if the table has a primary key, set require-replica-identity-full = false \
                 and run ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
            ),
        ),
    };
    let effect = if is_blocked(survey, store) { "are failing now" } else { "would fail" };
    Some(format!(
        "updates and deletes of {name} {effect}, since its replica identity has a {kind} generated column that \
         publication {} does not send. {fix}",
        quote_identifier(publication),
    ))
}

/// How to have a table log its old rows whole, without making its writes fail.
pub fn way_to_full_identity(store: &Listed, is_for_publication: bool) -> String {
    let statement = format!("ALTER TABLE {} REPLICA IDENTITY FULL;", store.readable());
    match store.generated.filter(|_| is_for_publication) {
        None => format!("Run {statement}"),
        Some(Generated::Stored) => format!(
            "Set publish_generated_columns = stored on each publication that has the table, and only then run {statement}"
        ),
        Some(Generated::Virtual) => format!(
            "With its virtual generated column, REPLICA IDENTITY FULL would make its updates fail. {WITHOUT_VIRTUAL}, and only then run {statement}"
        ),
    }
}
