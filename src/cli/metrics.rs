//! A [`Report`] in Prometheus's text format.

use std::fmt;
use std::time::SystemTime;

use gauss_cdc::{Phase, Report};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, prometheus_text};
use prometheus_client::metrics::{TypedMetric, counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;

use crate::progress::phase_name;

const PHASES: [Phase; 6] =
    [Phase::Starting, Phase::Standby, Phase::Snapshot, Phase::Streaming, Phase::Retrying, Phase::Stopped];
const NO_LABELS: [(&str, &str); 0] = [];

#[derive(Debug)]
pub struct Metrics {
    pub job_name: String,
    pub report: Report,
    pub healthy: bool,
}

impl Metrics {
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("gauss_cdc"), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (report, out, flag) = (&self.report, &mut out, |on| ConstGauge::new(u64::from(on)));
        let identity = [("name", &*self.job_name), ("version", env!("CARGO_PKG_VERSION"))];
        family(out, "info", "The job's name and the program's version.", [(identity, flag(true))])?;
        let phases = PHASES.map(|phase| ([("phase", phase_name(phase))], flag(phase == report.phase)));
        family(out, "phase", "1 for the stage that the job is in.", phases)?;
        for (name, help, count) in [
            ("changes", "Snapshot rows and changes read.", report.changes),
            ("bytes", "The size of their values.", report.bytes),
            ("checkpoints", "Checkpoints made.", report.checkpoints),
            ("retries", "Attempts made after an outage.", report.retries),
            ("parse_errors", "Messages and fields that were skipped as unreadable.", report.parse_errors),
        ] {
            family(out, name, help, [(NO_LABELS, ConstCounter::new(count))])?;
        }

        // A value that is not known is left out, since a zero would look like good news.
        let contact = report.last_contact.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let contact = contact.map(|time| time.as_secs());
        for (name, help, value) in [
            ("healthy", "1 while /health succeeds.", Some(self.healthy.into())),
            ("lag_bytes", "WAL between the last change delivered and the server's end.", report.lag_bytes),
            ("retained_wal_bytes", "WAL that the slot keeps on the server.", report.retained_wal_bytes),
            ("last_contact_timestamp_seconds", "When the source last gave a sign of life.", contact),
        ] {
            family(out, name, help, value.map(|value| (NO_LABELS, ConstGauge::new(value))))?;
        }
        let lag = report.lag_seconds.map(|lag| (NO_LABELS, ConstGauge::new(lag)));
        family(out, "lag_seconds", "How far the last change delivered is behind.", lag)?;

        let tables = || report.tables.iter().map(|table| ([("table", &*table.table)], table));
        let rows = tables().map(|(label, table)| (label, ConstCounter::new(table.rows)));
        family(out, "snapshot_rows", "Snapshot rows read.", rows)?;
        let sizes = tables().filter_map(|(label, t)| Some((label, ConstGauge::new(t.estimated_rows?))));
        family(out, "snapshot_estimated_rows", "A table's estimated size.", sizes)?;
        let stale = tables().map(|(label, table)| (label, flag(table.stale.is_some())));
        family(out, "table_stale", "1 while a sink's rows of the table may be wrong.", stale)?;
        let done = tables().map(|(label, table)| (label, flag(table.done)));
        family(out, "snapshot_done", "1 once a table is read.", done)
    }
}

fn family<M: EncodeMetric + TypedMetric>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (impl EncodeLabelSet, M)>,
) -> fmt::Result {
    let mut out = out.encode_descriptor(name, help, None, M::TYPE)?;
    samples.into_iter().try_for_each(|(labels, value)| value.encode(out.encode_family(&labels)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_escaped_and_unknown_values_left_out() {
        let mut table = gauss_cdc::TableReport::default();
        (table.table, table.rows) = ("d.s.\"a\\b\"\n".to_owned(), 7);
        table.stale = Some("a column changed its type".to_owned());
        let mut report = Report::default();
        (report.tables, report.lag_seconds) = (vec![table], Some(0.5));
        let text = Metrics { job_name: "orders".into(), report, healthy: true }.into_text();
        let has = |line: &str| text.lines().any(|other| other == line);
        assert!(has(r#"gauss_cdc_snapshot_rows_total{table="d.s.\"a\\b\"\n"} 7"#), "{text}");
        assert!(has(r#"gauss_cdc_table_stale{table="d.s.\"a\\b\"\n"} 1"#), "{text}");
        assert!(has("gauss_cdc_lag_seconds 0.5") && has(r#"gauss_cdc_phase{phase="starting"} 1"#), "{text}");
        // OpenMetrics would name the family without `_total`.
        assert!(has("# TYPE gauss_cdc_changes_total counter") && has("gauss_cdc_changes_total 0"), "{text}");
        assert!(!text.contains("\ngauss_cdc_lag_bytes"), "{text}");
    }
}
