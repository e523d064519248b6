//! What a running job is doing: bars and a live line on a terminal, and a log line elsewhere.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use gauss_cdc::{Handle, Phase, Report, TableReport};
use indicatif::{HumanBytes, HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::sleep;

use crate::logging::Terminal;

const FRAME: Duration = Duration::from_millis(200);
const SNAPSHOT_LOG_INTERVAL: Duration = Duration::from_secs(10);
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// Rates are averages over this time.
const RATE_WINDOW: Duration = Duration::from_secs(5);
/// More bars than this would scroll off a small screen.
const MAX_BARS: usize = 12;

/// Shows progress until it is dropped.
pub async fn show(handle: Handle, terminal: Option<Terminal>) -> Infallible {
    let mut bars = terminal.map(|Terminal(screen)| Bars::new(screen));
    let mut throughput = Throughput::default();
    let mut logged = Instant::now();
    loop {
        sleep(if bars.is_some() { FRAME } else { Duration::from_secs(1) }).await;
        let report = handle.report();
        let rates = throughput.measure(&report, Instant::now());
        let interval = if report.phase == Phase::Snapshot { SNAPSHOT_LOG_INTERVAL } else { LOG_INTERVAL };
        if let Some(bars) = &mut bars {
            bars.draw(&report, summary(&report, rates));
        } else if logged.elapsed() >= interval {
            logged = Instant::now();
            tracing::info!("{}", summary(&report, rates));
        }
    }
}

/// The phase as JSON and metrics spell it.
pub fn phase_name(phase: Phase) -> String {
    format!("{phase:?}").to_lowercase()
}

/// The lag in whichever units are known.
pub fn lag(bytes: Option<u64>, seconds: Option<f64>) -> Option<String> {
    let parts =
        [bytes.map(|bytes| HumanBytes(bytes).to_string()), seconds.map(|seconds| format!("{seconds:.1} s"))];
    parts.into_iter().flatten().reduce(|bytes, seconds| format!("{bytes}, {seconds}"))
}

fn summary(report: &Report, [changes, bytes]: [u64; 2]) -> String {
    let mut line = format!(
        "{}: {} changes, {}/s, {}/s",
        phase_name(report.phase),
        HumanCount(report.changes),
        HumanCount(changes),
        HumanBytes(bytes)
    );
    if report.phase == Phase::Snapshot {
        let done = report.tables.iter().filter(|table| table.done).count();
        line += &format!("; {done} of {} tables read", report.tables.len());
    } else if let Some(lag) = lag(report.lag_bytes, report.lag_seconds) {
        line += &format!("; lag {lag}");
    }
    line
}

/// Recent counts of changes and bytes.
#[derive(Default)]
struct Throughput(VecDeque<(Instant, [u64; 2])>);

impl Throughput {
    /// Changes and bytes a second.
    fn measure(&mut self, report: &Report, now: Instant) -> [u64; 2] {
        let counts = [report.changes, report.bytes];
        self.0.retain(|&(then, _)| now - then <= RATE_WINDOW);
        let (then, earlier) = self.0.front().copied().unwrap_or((now, counts));
        self.0.push_back((now, counts));
        let seconds = (now - then).max(FRAME).as_secs_f64();
        [0, 1].map(|index| (counts[index].saturating_sub(earlier[index]) as f64 / seconds) as u64)
    }
}

/// A bar for each table that is being read, above the live line.
struct Bars {
    screen: MultiProgress,
    tables: HashMap<String, ProgressBar>,
    line: ProgressBar,
}

impl Bars {
    fn new(screen: MultiProgress) -> Self {
        let line = screen.add(bar("{spinner} {wide_msg}"));
        Self { screen, tables: HashMap::new(), line }
    }

    fn draw(&mut self, report: &Report, summary: String) {
        let is_being_read = |table: &&TableReport| !table.done && table.estimated_rows.is_some();
        let reading: Vec<_> = report.tables.iter().filter(is_being_read).take(MAX_BARS).collect();
        self.tables.retain(|name, _| reading.iter().any(|table| table.table == *name));
        for table in reading {
            let bar = self.tables.entry(table.table.clone()).or_insert_with(|| {
                let layout = "{prefix:28!} {wide_bar} {human_pos:>11} rows {msg:>11} {eta:>3} left";
                self.screen.insert_before(&self.line, bar(layout).with_prefix(table.table.clone()))
            });
            // The estimate may be too low.
            bar.set_length(table.estimated_rows.unwrap_or_default().max(table.rows));
            bar.set_position(table.rows);
            bar.set_message(format!("{}/s", HumanCount(bar.per_sec() as u64)));
        }
        self.line.set_message(summary);
        self.line.tick();
    }
}

/// A bar that clears itself when it is dropped.
fn bar(layout: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(layout).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_has_recent_rates_and_the_lag() {
        let (mut throughput, mut report, start) = (Throughput::default(), Report::default(), Instant::now());
        let mut rates = [0; 2];
        for (second, changes) in [(0, 0), (6, 1_000_000), (8, 1_004_096)] {
            (report.changes, report.bytes) = (changes, changes * 2);
            rates = throughput.measure(&report, start + Duration::from_secs(second));
        }
        (report.phase, report.lag_bytes, report.lag_seconds) = (Phase::Streaming, Some(512), Some(0.31));
        assert_eq!(
            summary(&report, rates),
            "streaming: 1,004,096 changes, 2,048/s, 4.00 KiB/s; lag 512 B, 0.3 s"
        );
    }
}
