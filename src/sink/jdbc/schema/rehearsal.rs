//! What `check` says of the schema: the plan is tried on empty tables, in a transaction that is rolled back.
//! MySQL cannot roll DDL back, so there only what the plan itself knows is told.

use std::collections::HashSet;
use std::sync::Arc;

use super::inventory::Inventory;
use super::object::{Gap, Kind, Object};
use super::plan::Plan;
use super::{Carrier, drift, first_way, others};
use crate::job::JdbcSink;
use crate::model::{Result, Table};
use crate::sink::jdbc::link::Link;

/// All that the target lacks and will not get. Changes nothing.
pub async fn rehearse(options: &JdbcSink, tables: &[Arc<Table>]) -> Result<Vec<Gap>> {
    let options = &Arc::new(options.clone());
    let link = &mut Link::open(options).await?;
    let carrier = Carrier::read(options, link, tables).await?;
    let mut others = drift::find(&carrier, link.target()).await?;
    let Carrier { plan, inventory, .. } = carrier;
    others.extend(others::missing(&plan, &inventory, link.target()).await?);
    let unreadable = plan.sequences().filter(|(it, _)| it.standing.is_none() && it.counting.is_some());
    let mut gaps = Vec::from_iter(unreadable.map(|(sequence, _)| {
        Gap::warning(format!(
            "cutover could not set sequence {}: {}",
            sequence.name,
            super::postgres::unreadable(sequence)
        ))
    }));
    let had = Vec::from_iter(
        plan.shared_objects(&inventory)
            .into_iter()
            .chain(plan.copies(&inventory).flat_map(|it| it.objects(false))),
    );
    let had = HashSet::from_iter(had.into_iter().filter(|it| inventory.has(it)).map(|it| it.title));
    match plan.server {
        Some(_) => try_out(link, &plan, tables, &had, &mut gaps).await?,
        None => {
            let objects = plan.copies(&inventory).flat_map(|copy| {
                let may_partition = copy
                    .source
                    .partitioning
                    .iter()
                    .all(|it| plan.speller().partition_clause(&copy, it).is_ok());
                let is_new = !inventory.tables.contains_key(copy.name);
                copy.objects(true)
                    .into_iter()
                    .filter(move |it| !(it.id.kind == Kind::Partitioning && may_partition && is_new))
            });
            for object in plan
                .shared_objects(&inventory)
                .into_iter()
                .chain(objects)
                .filter(|it| !had.contains(&it.title))
            {
                gaps.extend(object.ways.as_ref().err().map(|why| Gap::of(&object, why)));
            }
        }
    }
    Ok(gaps.into_iter().chain(others).collect())
}

async fn try_out(
    link: &mut Link,
    plan: &Plan,
    tables: &[Arc<Table>],
    had: &HashSet<String>,
    gaps: &mut Vec<Gap>,
) -> Result<()> {
    let trial = Plan::new(&plan.options, link.target(), Arc::clone(&plan.source), tables, None)?;
    let mut inventory = Inventory::read(link.target(), &[]).await?;
    link.transaction().await?;
    let (shared, real) = (trial.shared_objects(&inventory), plan.shared_objects(&inventory));
    try_each(link, &mut inventory, shared, &real, had, gaps).await?;
    for &oid in trial.tables.keys() {
        let Some(copy) = trial.copy(&inventory, oid) else { continue };
        let (name, ways) = (copy.name.clone(), copy.creation()?);
        // Undoing each table at once frees its locks.
        link.target().execute("SAVEPOINT gauss_cdc_trial").await?;
        first_way(link, &ways).await?.map_err(|error| {
            error.context(format_args!("cannot create a table like {}", copy.source.name))
        })?;
        inventory.add_tables(link.target(), &[&name]).await?;
        let [objects, real] = [&trial, plan]
            .map(|plan| Vec::from_iter(plan.copy(&inventory, oid).iter().flat_map(|it| it.objects(true))));
        try_each(link, &mut inventory, objects, &real, had, gaps).await?;
        link.target()
            .execute("ROLLBACK TO SAVEPOINT gauss_cdc_trial; RELEASE SAVEPOINT gauss_cdc_trial")
            .await?;
    }
    link.roll_back().await
}

/// A gap is told with the statement of the `real` object.
async fn try_each(
    link: &mut Link,
    inventory: &mut Inventory,
    mut objects: Vec<Object>,
    real: &[Object],
    had: &HashSet<String>,
    gaps: &mut Vec<Gap>,
) -> Result<()> {
    objects.sort_by_key(|object| object.id.kind);
    for object in objects {
        let outcome = match &object.ways {
            _ if inventory.has(&object) => continue,
            Err(why) => Err(why.clone()),
            // These would lock what exists, or need another table.
            Ok(_) if matches!(object.id.kind, Kind::Label | Kind::ForeignKey) => continue,
            Ok(_) if object.id.kind == Kind::DomainCheck && !object.is_early => continue,
            Ok(ways) => first_way(link, ways).await?.map_err(|error| error.to_string()),
        };
        match outcome {
            Ok(()) => inventory.add(object.id),
            Err(_) if had.contains(&object.title) => {}
            Err(why) => {
                gaps.push(Gap::of(real.iter().find(|it| it.title == object.title).unwrap_or(&object), &why))
            }
        }
    }
    Ok(())
}
