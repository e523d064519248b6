//! `gauss-cdc status`.

use gauss_cdc::{Job, Result, Status, TableReport};
use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use crate::output::{print, print_json, print_table};
use crate::progress::{lag, phase_name};

/// The status of one of several sources.
#[derive(Serialize)]
struct OfSource {
    source: String,
    #[serde(flatten)]
    status: Status,
}

pub async fn run(job: &Job, json: bool) -> Result<()> {
    let mut all = Vec::new();
    for (source, job) in job.sources() {
        all.push(OfSource { source, status: gauss_cdc::status(&job).await? });
    }
    match (all.len(), json) {
        (1, true) => print_json(&all[0].status),
        (1, false) => show(None, all.remove(0).status),
        (_, true) => print_json(&all),
        (_, false) => all.into_iter().enumerate().try_for_each(|(index, OfSource { source, status })| {
            if index > 0 {
                print("")?;
            }
            show(Some(source), status)
        }),
    }
}

fn show(source: Option<String>, status: Status) -> Result<()> {
    let absent = if status.server_error.is_some() { "unknown" } else { "none" };
    let usage = if status.slot_active { "in use" } else { "idle" };
    let facts = [
        ("phase", Some(phase_name(status.phase))),
        ("position", status.position.or_else(|| Some("none".to_owned()))),
        ("slot", status.slot.map(|slot| format!("{slot}, {usage}"))),
        ("lag", lag(status.lag_bytes, status.lag_seconds)),
        ("retained WAL", status.retained_wal_bytes.map(|bytes| HumanBytes(bytes).to_string())),
    ];
    let mut rows = Vec::from_iter(source.map(|source| ["source".to_owned(), source]));
    rows.extend(facts.map(|(name, value)| [name.to_owned(), value.unwrap_or_else(|| absent.to_owned())]));
    for (name, trouble) in [
        ("server", status.server_error),
        ("waiting", status.waiting),
        ("refusal", status.refusal),
        ("last error", status.last_error.map(|error| format!("{}: {}", error.time, error.message))),
    ] {
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        let lines = trouble.iter().flat_map(|text| text.lines());
        rows.extend(names.zip(lines).map(|(name, line)| [name, line].map(str::to_owned)));
    }
    print_table(&rows)?;
    if status.tables.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["TABLE", "SNAPSHOT"].map(str::to_owned)];
    rows.extend(status.tables.iter().map(|table| match &table.stale {
        Some(why) => [table.table.clone(), format!("{}, but stale: {why}", snapshot(table))],
        None => [table.table.clone(), snapshot(table)],
    }));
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
