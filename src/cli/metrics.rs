//! A [`Report`] in Prometheus's text format.

use std::fmt;
use std::time::SystemTime;

use gauss_cdc::{Phase, Report, TableReport};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, prometheus_text};
use prometheus_client::metrics::{TypedMetric, counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;

use crate::progress::phase_name;

/// A metric's name, its help, and how it is read off a `T`.
type Series<T, V> = (&'static str, &'static str, fn(&T) -> V);

const PHASES: [Phase; 6] =
    [Phase::Starting, Phase::Standby, Phase::Snapshot, Phase::Streaming, Phase::Retrying, Phase::Stopped];

#[derive(Debug)]
pub struct Metrics {
    pub job_name: String,
    pub sources: Vec<Source>,
}

#[derive(Debug)]
pub struct Source {
    /// The label `source`, which a job with one source does without.
    pub name: Option<String>,
    pub report: Report,
    pub healthy: bool,
}

type Labels = Vec<(&'static str, String)>;

impl Metrics {
    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("gauss_cdc"), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &registry);
        text
    }

    /// The samples of every source, each with its own label if it has one.
    fn of_each<'a, M, I: IntoIterator<Item = (Option<(&'static str, String)>, M)>>(
        &'a self,
        samples: impl Fn(&'a Source) -> I,
    ) -> Vec<(Labels, M)> {
        let mut all = Vec::new();
        for source in &self.sources {
            let name = || source.name.clone().map(|name| ("source", name)).into_iter();
            all.extend(
                samples(source).into_iter().map(|(label, value)| (name().chain(label).collect(), value)),
            );
        }
        all
    }

    /// A value that is not known is left out, since a zero would look like good news.
    fn of_sources<M>(&self, value: impl Fn(&Source) -> Option<M>) -> Vec<(Labels, M)> {
        self.of_each(|source| value(source).map(|value| (None, value)))
    }

    fn of_tables<M>(&self, value: impl Fn(&TableReport) -> Option<M>) -> Vec<(Labels, M)> {
        let sample = |table: &TableReport| Some((Some(("table", table.table.clone())), value(table)?));
        self.of_each(|source| source.report.tables.iter().filter_map(&sample))
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (out, flag) = (&mut out, |on| ConstGauge::new(u64::from(on)));
        let identity = [("name", &*self.job_name), ("version", env!("CARGO_PKG_VERSION"))];
        family(out, "info", "The job's name and the program's version.", [(identity, flag(true))])?;
        let phases = self.of_each(|source| {
            PHASES.map(|phase| (Some(("phase", phase_name(phase))), flag(phase == source.report.phase)))
        });
        family(out, "phase", "1 for the stage that the job is in.", phases)?;
        let counters: [Series<Report, u64>; _] = [
            ("changes", "Snapshot rows and changes read.", |it| it.changes),
            ("bytes", "The size of their values.", |it| it.bytes),
            ("checkpoints", "Checkpoints made.", |it| it.checkpoints),
            ("retries", "Attempts made after an outage.", |it| it.retries),
            ("parse_errors", "Messages and fields that were skipped as unreadable.", |it| it.parse_errors),
        ];
        for (name, help, count) in counters {
            family(out, name, help, self.of_sources(|it| Some(ConstCounter::new(count(&it.report)))))?;
        }
        let gauges: [Series<Source, Option<u64>>; _] = [
            ("healthy", "1 while /health succeeds.", |it| Some(it.healthy.into())),
            ("lag_bytes", "WAL between the last change delivered and the server's end.", |it| {
                it.report.lag_bytes
            }),
            ("retained_wal_bytes", "WAL that the slot keeps on the server.", |it| {
                it.report.retained_wal_bytes
            }),
            ("last_contact_timestamp_seconds", "When the source last gave a sign of life.", |it| {
                Some(it.report.last_contact?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs())
            }),
        ];
        for (name, help, value) in gauges {
            family(out, name, help, self.of_sources(|it| value(it).map(ConstGauge::new)))?;
        }
        let lag = self.of_sources(|it| it.report.lag_seconds.map(ConstGauge::new));
        family(out, "lag_seconds", "How far the last change delivered is behind.", lag)?;

        let rows = self.of_tables(|table| Some(ConstCounter::new(table.rows)));
        family(out, "snapshot_rows", "Snapshot rows read.", rows)?;
        let sizes = self.of_tables(|table| table.estimated_rows.map(ConstGauge::new));
        family(out, "snapshot_estimated_rows", "A table's estimated size.", sizes)?;
        let stale = self.of_tables(|table| Some(flag(table.stale.is_some())));
        family(out, "table_stale", "1 while a sink's rows of the table may be wrong.", stale)?;
        family(
            out,
            "snapshot_done",
            "1 once a table is read.",
            self.of_tables(|table| Some(flag(table.done))),
        )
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
        let mut table = TableReport::default();
        (table.table, table.rows) = ("d.s.\"a\\b\"\n".to_owned(), 7);
        table.stale = Some("a column changed its type".to_owned());
        let mut report = Report::default();
        (report.tables, report.lag_seconds) = (vec![table], Some(0.5));
        let sources = vec![Source { name: None, report, healthy: true }];
        let text = Metrics { job_name: "orders".into(), sources }.into_text();
        let has = |line: &str| text.lines().any(|other| other == line);
        assert!(has(r#"gauss_cdc_snapshot_rows_total{table="d.s.\"a\\b\"\n"} 7"#), "{text}");
        assert!(has(r#"gauss_cdc_table_stale{table="d.s.\"a\\b\"\n"} 1"#), "{text}");
        assert!(has("gauss_cdc_lag_seconds 0.5") && has(r#"gauss_cdc_phase{phase="starting"} 1"#), "{text}");
        // OpenMetrics would name the family without `_total`.
        assert!(has("# TYPE gauss_cdc_changes_total counter") && has("gauss_cdc_changes_total 0"), "{text}");
        assert!(!text.contains("\ngauss_cdc_lag_bytes"), "{text}");
    }
}
