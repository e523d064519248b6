//! `gauss-cdc status`.

use gauss_cdc::{Job, Result, TableReport};
use indicatif::{HumanBytes, HumanCount};

use crate::output::{print, print_json, print_table};
use crate::progress::{lag, phase_name};

pub async fn run(job: &Job, json: bool) -> Result<()> {
    let status = gauss_cdc::status(job).await?;
    if json {
        return print_json(&status);
    }
    let facts = [
        ("phase", Some(phase_name(status.phase))),
        ("position", status.position),
        (
            "slot",
            status.slot.map(|slot| format!("{slot}, {}", if status.slot_active { "in use" } else { "idle" })),
        ),
        ("lag", lag(status.lag_bytes, status.lag_seconds)),
        ("retained WAL", status.retained_wal_bytes.map(|bytes| HumanBytes(bytes).to_string())),
    ];
    print_table(&facts.map(|(name, value)| [name.to_owned(), value.unwrap_or_else(|| "none".to_owned())]))?;
    if status.tables.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["TABLE", "SNAPSHOT"].map(str::to_owned)];
    rows.extend(status.tables.iter().map(|table| [table.table.clone(), snapshot(table)]));
    print("")?;
    print_table(&rows)
}

fn snapshot(table: &TableReport) -> String {
    match table.estimated_rows {
        _ if table.done => "done".to_owned(),
        Some(estimate) => format!("{} of about {} rows", HumanCount(table.rows), HumanCount(estimate)),
        None => "waiting".to_owned(),
    }
}
