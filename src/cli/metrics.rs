//! A [`Report`] in Prometheus's text format.

use std::fmt::{self, Display, Formatter};
use std::time::SystemTime;

use gauss_cdc::{Phase, Report, TableReport};

use crate::progress::phase_name;

const PHASES: [Phase; 6] =
    [Phase::Starting, Phase::Standby, Phase::Snapshot, Phase::Streaming, Phase::Retrying, Phase::Stopped];

pub struct Metrics<'a> {
    pub job_name: &'a str,
    pub report: &'a Report,
    pub healthy: bool,
}

impl Display for Metrics<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { job_name, report, healthy } = *self;
        let identity = format!("{{name=\"{}\",version=\"{}\"}}", escape(job_name), env!("CARGO_PKG_VERSION"));
        family(f, "info", "The job's name and the program's version.", [(identity, 1)])?;
        let phases =
            PHASES.map(|phase| (label("phase", &phase_name(phase)), u8::from(phase == report.phase)));
        family(f, "phase", "1 for the stage that the job is in.", phases)?;
        single(f, "healthy", "1 while /health succeeds.", Some(u8::from(healthy)))?;

        for (name, help, count) in [
            ("changes_total", "Snapshot rows and changes read.", report.changes),
            ("bytes_total", "The size of their values.", report.bytes),
            ("checkpoints_total", "Checkpoints made.", report.checkpoints),
            ("retries_total", "Attempts made after an outage.", report.retries),
            (
                "parse_errors_total",
                "Messages and fields that were skipped as unreadable.",
                report.parse_errors,
            ),
        ] {
            single(f, name, help, Some(count))?;
        }
        single(
            f,
            "lag_bytes",
            "WAL between the last change delivered and the server's end.",
            report.lag_bytes,
        )?;
        single(f, "lag_seconds", "How far the last change delivered is behind.", report.lag_seconds)?;
        single(f, "retained_wal_bytes", "WAL that the slot keeps on the server.", report.retained_wal_bytes)?;
        let contact = report.last_contact.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let help = "When the source last gave a sign of life.";
        single(f, "last_contact_timestamp_seconds", help, contact.map(|time| time.as_secs()))?;

        let tables = |value: fn(&TableReport) -> Option<u64>| {
            report.tables.iter().filter_map(move |table| Some((label("table", &table.table), value(table)?)))
        };
        family(f, "snapshot_rows_total", "Snapshot rows read.", tables(|table| Some(table.rows)))?;
        family(
            f,
            "snapshot_estimated_rows",
            "A table's estimated size.",
            tables(|table| table.estimated_rows),
        )?;
        family(f, "snapshot_done", "1 once a table is read.", tables(|table| Some(table.done.into())))
    }
}

/// A value that is not known is left out, since a zero would look like good news.
fn single(f: &mut Formatter<'_>, name: &str, help: &str, value: Option<impl Display>) -> fmt::Result {
    family(f, name, help, value.map(|value| (String::new(), value)))
}

fn family(
    f: &mut Formatter<'_>,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, impl Display)>,
) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(f, "# HELP gauss_cdc_{name} {help}\n# TYPE gauss_cdc_{name} {kind}")?;
    samples.into_iter().try_for_each(|(labels, value)| writeln!(f, "gauss_cdc_{name}{labels} {value}"))
}

fn label(name: &str, value: &str) -> String {
    format!("{{{name}=\"{}\"}}", escape(value))
}

fn escape(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_escaped_and_unknown_values_left_out() {
        let mut table = TableReport::default();
        (table.table, table.rows) = ("d.s.\"a\\b\"\n".to_owned(), 7);
        let mut report = Report::default();
        (report.tables, report.lag_seconds) = (vec![table], Some(0.5));
        let text = Metrics { job_name: "orders", report: &report, healthy: true }.to_string();
        let has = |line: &str| text.lines().any(|other| other == line);
        assert!(has(r#"gauss_cdc_snapshot_rows_total{table="d.s.\"a\\b\"\n"} 7"#), "{text}");
        assert!(has("gauss_cdc_lag_seconds 0.5") && has(r#"gauss_cdc_phase{phase="starting"} 1"#), "{text}");
        assert!(!text.contains("\ngauss_cdc_lag_bytes"), "{text}");
    }
}
