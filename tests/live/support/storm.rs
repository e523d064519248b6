//! Seeded faults against a running job, whatever its sinks, while writers keep changing its tables.
//!
//! ```ignore
//! let workload = Workload::create(&db, Shape::ALL, Storm::ROWS).await;
//! let job = db.job(&workload.tables()).sink("Jdbc { … }");
//! Storm::new(20, seed).run(&db, &workload, &job).await;
//! // The writers have stopped and the job has caught up: compare its sinks with the tables.
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::{Database, Finished, Invocation, Job, Proxy, Running, Signal, Workload};

const FAIL_POINTS: [&str; 6] = [
    "before-sink-commit",
    "after-sink-commit",
    "before-checkpoint",
    "after-checkpoint",
    "before-confirm",
    "after-confirm",
];

/// What the job logs as it enters each phase.
const PHASES: [(&str, &str); 5] = [
    ("reading the snapshot", "snapshot"),
    ("beside the stream", "re-read"),
    ("streaming from", "stream"),
    ("has been read", "stream"),
    ("; retry ", "start-up"),
];

/// A series of kills, fail points, signals and cut connections.
#[derive(Clone, Copy)]
pub struct Storm {
    pub faults: usize,
    /// Decides the faults and the writes, though not how the two interleave.
    pub seed: u64,
    /// How many of the faults restart the server. The case must then be marked `restarts`.
    pub restarts: usize,
    /// A defect for the job to run with, in place of the fail points.
    pub defect: Option<&'static str>,
}

/// How many faults there were of each kind, and in each phase.
#[derive(Default)]
pub struct Tally {
    pub kinds: BTreeMap<&'static str, usize>,
    pub phases: BTreeMap<&'static str, usize>,
    pub resnapshots: usize,
    pub commits: u64,
}

/// What a [`Storm`] leaves.
#[derive(Default)]
pub struct Aftermath {
    /// The whole lines that all runs printed.
    pub stdout: String,
    pub log: String,
    pub tally: Tally,
}

impl Storm {
    /// With this many rows in each table, the first snapshot outlasts several faults.
    pub const ROWS: u32 = 400;

    pub fn new(faults: usize, seed: u64) -> Self {
        Self { faults, seed, restarts: 0, defect: None }
    }

    /// Runs a new job through the faults, then stops the writers and lets the job catch up.
    pub async fn run(self, db: &Database, workload: &Workload, job: &Job) -> Aftermath {
        let proxy = Proxy::start(&db.server).await;
        let mut rng = Rng::with_seed(self.seed);
        let patient = job.clone().env("job.retry.times", 1_000_000).env("job.retry.interval.seconds", 0);
        // The read limit makes a snapshot last several faults.
        let exposed = (patient.clone().via(&proxy.server))
            .env("parallelism", rng.u8(1..=3))
            .env("checkpoint.interval", 25)
            .env("read_limit.rows_per_second", 4000)
            .source("snapshot.split.size", rng.u8(30..200))
            .source("snapshot.fetch.size", rng.u8(10..60))
            .source("table-discovery.interval.ms", 100);
        let mut writers = workload.write(db, 3, self.seed).await;
        let tables = workload.tables();
        let mut siege =
            Siege { storm: self, db, tables, proxy, job: exposed, rng, aftermath: Aftermath::default() };

        // A defect needs changes between the slot and the snapshot to show, wherever the other faults fall.
        if self.defect.is_some() || siege.rng.bool() {
            siege.die_at("after-create-slot", 1).await;
            writers.advance(100).await;
        }
        while siege.faults_left() > 0 {
            siege.live_once().await;
        }
        siege.aftermath.tally.commits = writers.commits();
        writers.stop().await;
        let last = siege.invocation(&patient).args(&["--until-caught-up"]).run().await;
        siege.keep(last.succeeded());
        siege.aftermath
    }
}

struct Siege<'a> {
    storm: Storm,
    db: &'a Database,
    tables: Vec<&'static str>,
    proxy: Proxy,
    job: Job,
    rng: Rng,
    aftermath: Aftermath,
}

impl Siege<'_> {
    fn faults_left(&self) -> usize {
        self.storm.faults - self.aftermath.tally.faults()
    }

    /// The early faults strike the first snapshot. The others wait for the stream, however slow the machine.
    fn is_early(&self) -> bool {
        5 * self.faults_left() > 3 * self.storm.faults
    }

    fn invocation(&self, job: &Job) -> Invocation {
        job.command("run").env("GAUSS_CDC_FAIL_POINT", self.storm.defect.unwrap_or_default())
    }

    /// One process, from its start to the fault that ends it.
    async fn live_once(&mut self) {
        if self.storm.defect.is_none() && self.storm.restarts < self.faults_left() / 2 && self.rng.u8(..5) < 2
        {
            // A confirmation comes only after the snapshot, so early on it would skip most of that.
            let point = FAIL_POINTS[self.rng.usize(..if self.is_early() { 4 } else { 6 })];
            let passes = self.rng.u8(1..=7);
            return self.die_at(point, passes).await;
        }
        let mut process = self.invocation(&self.job).start();
        let mut seen = 0;
        loop {
            self.wait_for_a_moment(&mut process, seen).await;
            let log = process.stderr();
            seen = log.len();
            if self.rng.usize(1..=self.faults_left())
                <= self.storm.restarts + usize::from(self.storm.restarts > 0)
            {
                self.storm.restarts -= 1;
                if self.rng.bool() {
                    self.db.server.crash().await;
                } else {
                    self.db.server.restart().await;
                }
                self.db.disconnect().await;
                self.count("restart", &log);
            } else if self.rng.u8(..5) < 2 && self.faults_left() > 1 {
                self.proxy.cut();
                self.count("cut", &log);
            } else {
                break;
            }
            if self.faults_left() == 0 {
                return self.keep(process.stop().await);
            }
        }
        let is_gentle = self.rng.u8(..5) == 0 && seen > 0 && phase(&process.stderr()) != "start-up";
        process.signal(if is_gentle { Signal::Terminate } else { Signal::Kill });
        let ended = process.finish().await;
        assert!(ended.crashed() != is_gentle && (ended.crashed() || ended.status.success()), "{ended}");
        self.count(if is_gentle { "SIGTERM" } else { "SIGKILL" }, &ended.stderr);
        self.keep(ended);
    }

    /// Mostly lets the job get to work again, judging by its log after the first `seen` bytes.
    async fn wait_for_a_moment(&mut self, process: &mut Running, seen: usize) {
        if self.rng.u8(..8) > 0 {
            let goals =
                if self.is_early() { &["snapshot", "re-read", "stream"][..] } else { &["re-read", "stream"] };
            let is_at_work = async |process: &Running| goals.contains(&phase(&process.stderr()[seen..]));
            process.wait_until("the job to get to work", is_at_work).await;
        }
        let log = process.stderr();
        if phase(&log[seen..]) == "stream" && self.storm.defect.is_none() && self.rng.u8(..4) == 0 {
            // The first table is never read again, since a truncate would hide what it has lost.
            let table = self.tables[self.rng.usize(usize::from(self.tables.len() > 1)..self.tables.len())];
            let request = self.job.command("resnapshot").args(&[self.db.qualify(table)]);
            request.run().await.succeeded();
            self.aftermath.tally.resnapshots += 1;
            let has_begun = async |process: &Running| process.stderr()[log.len()..].contains(PHASES[0].0);
            process.wait_until("the table to be read again", has_begun).await;
        }
        sleep(Duration::from_millis(self.rng.u64(..120))).await;
    }

    async fn die_at(&mut self, point: &'static str, passes: u8) {
        let armed = self.job.command("run").env("GAUSS_CDC_FAIL_POINT", format!("{point}:{passes}"));
        let ended = armed.run().await;
        assert!(ended.crashed(), "expected a crash at {point}, but {ended}");
        self.count(point, &ended.stderr);
        self.keep(ended);
    }

    fn count(&mut self, kind: &'static str, log: &str) {
        *self.aftermath.tally.kinds.entry(kind).or_default() += 1;
        *self.aftermath.tally.phases.entry(phase(log)).or_default() += 1;
    }

    fn keep(&mut self, ended: Finished) {
        assert!(!ended.stderr.contains("panicked"), "{ended}");
        self.aftermath.stdout += &ended.stdout;
        self.aftermath.log += &format!("{}[{}]\n", ended.stderr, ended.status);
    }
}

/// The phase that a log ends in.
fn phase(log: &str) -> &'static str {
    let latest = PHASES.iter().filter_map(|(text, phase)| Some((log.rfind(text)?, *phase))).max();
    latest.map_or("start-up", |(_, phase)| phase)
}

impl Tally {
    pub fn faults(&self) -> usize {
        self.kinds.values().sum()
    }

    pub fn add(&mut self, other: &Self) {
        for (sum, part) in [(&mut self.kinds, &other.kinds), (&mut self.phases, &other.phases)] {
            part.iter().for_each(|(name, count)| *sum.entry(name).or_default() += count);
        }
        self.resnapshots += other.resnapshots;
        self.commits += other.commits;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kinds, phases, resnapshots, commits } = self;
        writeln!(f, "{} faults, {resnapshots} resnapshots, {commits} transactions", self.faults())?;
        write!(f, "  by kind: {kinds:?}\n  by phase: {phases:?}")
    }
}
