//! `gauss-cdc plan`.

use gauss_cdc::{Job, Result};

use crate::output::{print_json, print_table};

pub async fn run(job: &Job, json: bool) -> Result<()> {
    let plans = gauss_cdc::plan(job).await?;
    if json {
        return print_json(&plans);
    }
    let mut rows = vec![["TABLE", "STRATEGY", "CHUNKS", "SPLIT ON"].map(str::to_owned)];
    rows.extend(plans.into_iter().map(|plan| {
        let strategy = format!("{:?}", plan.strategy).to_lowercase();
        let table = plan.source.map(|source| source + ":").unwrap_or_default() + &plan.table;
        [table, strategy, plan.chunks.len().to_string(), plan.columns.join(", ")]
    }));
    print_table(&rows)
}
