//! Brings a lane's list of tables in line with the job's.

use std::collections::HashSet;

use super::capture::Captured;
use super::progress::{Owner, Progress, TableProgress};
use super::rereads::Request;
use super::survey::Survey;
use crate::job::DatabaseSource;
use crate::model::Result;

/// Decides, for each table, whether the lane goes on with it or must read it.
pub fn admit(
    lane: &mut Progress,
    owner: &Owner,
    source: &DatabaseSource,
    survey: &Survey,
    requests: &[Request],
) -> Result<()> {
    let created = lane.owner.take().and_then(|earlier| earlier.publication);
    lane.owner = Some(Owner { publication: owner.publication.clone().or(created), ..owner.clone() });

    // A table that left the job misses changes, so it starts over should it come back.
    let names: Vec<_> = lane.tables().map(|(name, _)| name).collect();
    let present: HashSet<_> = survey.tables.iter().map(|table| table.name()).collect();
    for name in names.iter().filter(|name| !present.contains(name)) {
        let Some(entry) = lane.table_mut(name) else { continue };
        match source.tables.matches(name)? {
            // It was dropped or renamed, and the slot may still hold changes from before that.
            true => entry.lapsed = true,
            false => entry.start_over(),
        }
    }

    let has_begun = lane.position.is_some();
    for table in &survey.tables {
        if let Some(entry) = lane.table_mut(table.name()) {
            review(entry, table, survey, has_begun);
            continue;
        }
        let mut entry = TableProgress::unread(table);
        // A table that a pattern finds later was written before it could be published.
        let was_found_later = has_begun && !source.tables.named().contains(table.name());
        if !source.startup.reads_tables() && !was_found_later {
            entry.clear_cuts();
        }
        lane.insert(table.name(), entry);
    }
    for request in requests {
        lane.table_mut(&request.table).into_iter().for_each(TableProgress::start_over);
    }
    Ok(())
}

fn review(entry: &mut TableProgress, table: &Captured, survey: &Survey, has_begun: bool) {
    let name = table.name();
    let is_published = survey.publication_name.is_none()
        || survey
            .publication
            .as_ref()
            .is_some_and(|publication| publication.covers(&table.listed, &table.partitions));
    let membership = survey.membership(table);
    let gap = match () {
        () if entry.oid != table.listed.oid => Some("was replaced by another table of that name"),
        () if has_begun && !is_published => {
            Some("is missing from the publication, so changes may have been missed")
        }
        () if entry.membership.is_some_and(|known| Some(known) != membership) => {
            Some("has left the publication and joined it again, so changes may have been missed")
        }
        () if entry.lapsed => Some("had another name for a while, so changes may have been missed"),
        () => None,
    };
    let partitions = table.partition_oids();
    if let Some(gap) = gap {
        if !entry.is_blank() {
            tracing::warn!("{name} {gap}. It is read again, behind a truncate");
        }
        entry.start_over();
        *entry = TableProgress { stale: entry.stale, ..TableProgress::unread(table) };
    } else if entry.partitions != partitions && !entry.is_blank() {
        tracing::warn!(
            "the partitions of {name} have changed. The server streams nothing for rows that ATTACH, DETACH or \
             DROP moves in or out: if there were any, run `gauss-cdc resnapshot` for it"
        );
    }
    entry.partitions.extend(partitions);
}
