//! What no job carries: views, functions, triggers, grants and the like.

use std::collections::{BTreeMap, HashSet};

use super::inventory::{Inventory, named};
use super::object::Gap;
use super::plan::Plan;
use crate::model::Result;
use crate::server::Connection;
use crate::server::schema::{Other, Schema};
use crate::sink::jdbc::target::Target;

fn way_over(kind: &str) -> &'static str {
    match kind {
        "view" | "materialized view" => {
            "Run on the target what `pg_dump --schema-only --table=NAME` or gs_dump prints for each"
        }
        "materialized rows" => "Run REFRESH MATERIALIZED VIEW on the target for each, after the cutover",
        "table" => "Add them to the job, if the application needs them",
        "function" => "Run on the target what `\\sf NAME` prints for each, in psql or gsql",
        "synonym" => "Create each on the target, or else a view of that name",
        "setting" => {
            "Run ALTER DATABASE … SET on the target, with the values that `\\drds` prints at the source"
        }
        "collation" => {
            "Text sorts otherwise on the target. If that matters, create its database with this LC_COLLATE"
        }
        "large objects" => {
            "Once the application has stopped, run on the target what `pg_dump --data-only --blobs --exclude-table='*.*'` prints"
        }
        "extension" => "Run CREATE EXTENSION on the target, before the job's first run",
        "trigger" => {
            "Bring their functions over, then run on the target what `SELECT pg_get_triggerdef(oid) FROM pg_trigger \
             WHERE NOT tgisinternal` prints"
        }
        "grant" => {
            "Create the roles on the target, and run there the GRANT lines of `pg_dump --schema-only` or gs_dump"
        }
        _ => "Take them from what `pg_dump --schema-only --table=NAME` or gs_dump prints for their tables",
    }
}

/// One warning for each kind, with the names of those that the target lacks.
pub async fn missing(plan: &Plan, inventory: &Inventory, target: &mut dyn Target) -> Result<Vec<Gap>> {
    let Some(endpoint) = &plan.options.source else { return Ok(Vec::new()) };
    let tables = Vec::from_iter(plan.source.tables.keys().copied());
    let wanted = Schema::read_others(&mut Connection::open(endpoint).await?, &tables).await?;
    let present = match target.copier() {
        Some(connection) => {
            Schema::read_others(connection, &Vec::from_iter(inventory.tables.values().copied())).await?
        }
        None => Vec::new(),
    };
    let present = HashSet::<_>::from_iter(
        present.iter().map(|it| (&it.kind, it.table, &*it.name.schema, &it.name.name)),
    );
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    // The sink's tables on MySQL sort by bytes.
    let is_kept = |it: &&Other| plan.server.is_none() && it.kind == "collation" && it.name.name == "C";
    for other in wanted.iter().filter(|it| !is_kept(it)) {
        let table = other.table.and_then(|oid| plan.source.tables.get(&oid));
        let copy = table.and_then(|table| plan.name(&table.name));
        // A partition has its table's triggers and rights.
        if table.is_some_and(|table| !plan.tables.contains_key(&table.oid)) {
            continue;
        }
        let schema = copy.map_or(plan.target_schema(&other.name.schema), |copy| &copy.schema);
        let oid = copy.map(|copy| inventory.tables.get(copy).copied().unwrap_or(0));
        if !present.contains(&(&other.kind, oid, schema, &other.name.name)) {
            by_kind.entry(&other.kind).or_default().push(match table {
                Some(table) => format!("{} on {}", other.name.name, table.name),
                None if other.name.schema.is_empty() => other.name.name.clone(),
                None => named(&other.name).to_string(),
            });
        }
    }
    let gaps = by_kind.into_iter().map(|(kind, names)| {
        let way = match plan.server {
            None if kind != "table" => "If the application needs that, make the like of it on MySQL",
            _ => way_over(kind),
        };
        // Those are the application's data.
        Gap {
            text: format!("not carried, of kind {kind}: {}. {way}", names.join(", ")),
            is_blocking: kind == "large objects" && plan.server.is_some(),
        }
    });
    let merged = plan.merged.iter().map(|name| {
        Gap::warning(format!(
            "{name} is merged from several tables, so it gets no schema of theirs. Complete it yourself"
        ))
    });
    let unknown = plan.options.uncopied.iter().filter(|name| !plan.source.has_guard(name)).map(|name| {
        Gap::warning(format!(
            "copy_schema_exclude names {name}, which is no index or constraint of the job's tables"
        ))
    });
    Ok(gaps.chain(merged).chain(unknown).collect())
}
