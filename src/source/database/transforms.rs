//! What the job's transforms mean for the way that a table is read.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::job::{DatabaseSource, StartupMode};
use crate::model::{Recipe, Table};
use crate::server::quote_identifier;
use crate::source::Finding;
use crate::transform::Plan;

#[derive(Debug, Default)]
pub struct Transformed {
    /// By sink; `None` for one that does not get the table.
    pub recipes: Vec<Option<Recipe>>,
    /// Whether some sink's rows lack the key. It cannot tell a row that comes again from a new one, and its
    /// checkpoint must not hold the keys that a read has reached.
    pub loses_key: bool,
    /// The columns that some sink does not get as they are.
    pub withheld: BTreeSet<usize>,
    /// Whether some transform does not fit the table.
    pub misfits: bool,
    /// What of `where_condition` a snapshot's query can have.
    pub conditions: Vec<String>,
}

impl Transformed {
    /// `logged` are the columns that the server logs of an old row, unless it logs all.
    pub fn of(
        source: &DatabaseSource,
        table: &Arc<Table>,
        logged: Option<&[String]>,
        sql_name: &str,
        findings: &mut Vec<Finding>,
    ) -> Self {
        let (mut all, mut errors) = (Self::default(), BTreeSet::new());
        for transforms in &source.transforms {
            let plan = Plan::new(transforms, table).unwrap_or_else(|error| {
                all.misfits = true;
                errors.insert(error.to_string());
                None
            });
            all.recipes.push(plan.as_ref().map(Plan::recipe));
            let Some(plan) = plan else { continue };
            findings.extend(plan.warnings.iter().map(Finding::warning));
            all.loses_key |= plan.loses_key();
            all.withheld.extend(plan.withheld());
            if source.startup == StartupMode::SnapshotOnly {
                continue;
            }
            errors.extend(plan.wavering.as_ref().map(|why| format!("{}: {why}", table.name())));
            for (what, columns) in plan.needs_of_old_rows() {
                let names = columns.iter().map(|&column| table.columns()[column].name());
                let is_unlogged =
                    |name: &&str| logged.is_some_and(|logged| !logged.iter().any(|it| it == name));
                let unlogged = names.filter(is_unlogged).collect::<Vec<_>>().join(", ");
                errors.extend((!unlogged.is_empty()).then(|| {
                    format!(
                        "{what} needs the old values of {unlogged}, which the server does not log for {}. \
                         Run ALTER TABLE {sql_name} REPLICA IDENTITY FULL;",
                        table.name()
                    )
                }));
            }
        }
        all.conditions = source.conditions.for_server(table, quote_identifier).unwrap_or_default();
        findings.extend(errors.into_iter().map(Finding::error));
        if all.loses_key {
            findings.push(Finding::warning(format!(
                "the transforms drop or rewrite the key of {} ({}), so its rows are delivered without a key, and its \
                 snapshot cannot resume. If other columns are unique, name them in the sink's primary_keys or \
                 partition_key_fields",
                table.name(),
                table.key_names().join(", "),
            )));
        }
        all
    }
}
