//! Puts together what the catalog shows of each table, for the coordinator to compare over time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::capture::Captured;
use super::survey::Survey;
use crate::coordinator::{Attribute, BlindSpots, Evidence, Store};
use crate::decode::Plugin;
use crate::job::{DatabaseSource, TruncateMode};
use crate::model::Result;
use crate::server::catalog::{Storage, Traces};
use crate::server::{Connection, Dialect};

const TEXT_OID: u32 = 25;

/// For each column that is an enum, by id, a digest of each label.
pub type Labels = BTreeMap<u32, HashSet<u32>>;

/// The evidence and the labels of each of the survey's tables, by OID.
pub async fn gather(
    connection: &mut Connection,
    source: &DatabaseSource,
    survey: &Survey,
) -> Result<HashMap<u32, (Arc<Evidence>, Labels)>> {
    let tables: Vec<_> = survey.tables.iter().map(|table| table.listed.oid).collect();
    let partitions: Vec<_> = survey.tables.iter().flat_map(|table| survey.descendants(table)).collect();
    let traces = Traces::read(connection, &tables, &partitions, survey.publication_name.as_deref()).await?;
    let each = survey.tables.iter().filter_map(|table| {
        Some((
            table.listed.oid,
            (
                Arc::new(evidence(source, survey, table, &traces)?),
                traces.get(&table.listed.oid)?.labels.clone(),
            ),
        ))
    });
    Ok(each.collect())
}

fn evidence(
    source: &DatabaseSource,
    survey: &Survey,
    table: &Captured,
    all: &HashMap<u32, Traces>,
) -> Option<Evidence> {
    let traces = all.get(&table.listed.oid)?;
    let columns = table.description.columns.iter().filter_map(|info| {
        let (column, id) = (&info.column, info.column.id()?);
        let found = traces.attributes.get(&id)?;
        let is_text = matches!(&*column.ty.name, "text" | "varchar") && column.ty.array_delimiter.is_none();
        let attribute = Attribute {
            name: column.name.clone(),
            ty: if is_text { TEXT_OID } else { found.ty },
            backfill: found.backfill.map(|_| column.backfill.is_some()),
            hidden: table.table.column_index(&column.name).is_none(),
            ..found.clone()
        };
        Some((id, attribute))
    });
    let is_captured = |id| table.table.columns().iter().any(|column| column.id() == Some(id));
    let store = |oid| all.get(&oid)?.stores.get(&oid);
    let stores = match table.listed.storage {
        Storage::Partitions => {
            let linked = |oid| {
                Some(Store {
                    link: survey.links(table, oid).filter_map(store).map(|it| it.link).sum(),
                    name: (source.plugin != Plugin::Pgoutput).then_some(all.get(&oid)?.name),
                    ..store(oid)?.clone()
                })
            };
            table
                .partitions
                .iter()
                .filter_map(|partition| Some((partition.oid, linked(partition.oid)?)))
                .collect()
        }
        _ => traces.stores.iter().map(|(&oid, store)| (oid, Store { link: 0, ..store.clone() })).collect(),
    };
    let key = table.table.key_names();
    let guards = table
        .description
        .indexes
        .iter()
        .filter(|index| index.unique && index.columns.iter().all(|name| key.contains(name)));
    let is_listed = survey
        .publication
        .as_ref()
        .is_some_and(|it| it.all_tables || it.members.contains_key(&table.listed.oid));
    let publication = traces.publication.filter(|_| survey.is_published(table));
    Some(Evidence {
        columns: columns.collect(),
        attributes: traces.attributes.keys().last().copied().unwrap_or(0),
        key: table.table.key().iter().filter_map(|&index| table.table.columns()[index].id()).collect(),
        guards: guards.map(|index| index.guard).collect(),
        stores,
        partitions_made: traces.partitions_made,
        types: traces
            .types
            .iter()
            .filter(|&&(id, ..)| is_captured(id))
            .map(|&(_, oid, spelling)| (oid, spelling))
            .collect(),
        name: (source.plugin != Plugin::Pgoutput
            || (!is_listed && publication.is_some_and(|(_, schema)| schema != 0)))
        .then_some(traces.name),
        publication: publication.map(|(version, schema)| (version, if is_listed { 0 } else { schema })),
    })
}

pub fn blind_spots(
    source: &DatabaseSource,
    dialect: Dialect,
    survey: &Survey,
    table: &Captured,
) -> BlindSpots {
    let is_member = |oid| survey.publication.as_ref().is_some_and(|it| it.members.contains_key(oid));
    let plugin_sends_truncates =
        !matches!(source.plugin, Plugin::Decoderbufs | Plugin::MppdbParallel { workers: 2.. })
            && !survey.publication.as_ref().is_some_and(|it| it.lacks_truncates);
    let server_sends_truncates = dialect.streams_truncates()
        && (!table.description.partitioned || dialect.streams_partition_truncates());
    BlindSpots {
        truncates: !plugin_sends_truncates || !server_sends_truncates,
        // The server refuses to make a member of a publication unlogged.
        unlogged: !table.stores().iter().all(|store| is_member(&store.oid)),
        ignores_removals: source.truncates == TruncateMode::Skip,
    }
}
