//! Under kills, fail points, cut connections and restarts, files get each change exactly once, and
//! stdout converges by key.

use std::time::Instant;

use crate::support::*;

const FAULTS_IN_A_ROUND: usize = 20;

pub fn cases() -> Vec<Case> {
    vec![
        case!(nothing_is_lost_or_repeated).alone(),
        case!(nothing_is_lost_or_repeated_across_restarts).restarts(),
        case!(the_check_fails_without_the_cut).alone(),
        case!(soak).restarts().on_request("SOAK"),
    ]
}

/// A new job's way through one storm.
struct Round {
    files: Verdict,
    stdout: Verdict,
    lines: usize,
    aftermath: Aftermath,
}

impl Round {
    /// Most rounds have both sinks, which fall out of step at each crash; some have only one.
    async fn run(db: &Database, workload: &Workload, storm: Storm) -> Self {
        let (tables, keyless) = (workload.tables(), Shape::Keyless.table());
        let (writes_files, prints) = (storm.seed % 5 != 4, storm.seed % 5 != 3);
        let plugin = db.server.pick("pgoutput", ["pgoutput", "mppdb_decoding"][storm.seed as usize % 2]);
        let mut job = db.job(&tables).source("decoding.plugin.name", plugin);
        if writes_files {
            job = job.rolling_files("", "file_format_type = ogg_json, roll_interval_ms = 150");
        }
        if prints {
            job = job.printing("rows");
        }
        let aftermath = storm.run(db, workload, &job).await;

        let (written, mut files, mut stdout) = (job.files(), Verdict::default(), Verdict::default());
        if writes_files {
            files = Replica::strict(db, &tables).await.apply(&written).compare(db).await;
        }
        if prints {
            let keyed: Vec<_> = tables.iter().copied().filter(|&table| table != keyless).collect();
            let lines = aftermath.stdout.split_inclusive('\n').filter(|line| !line.contains(keyless));
            stdout =
                Replica::converging(db, &keyed).await.apply(&lines.collect::<String>()).compare(db).await;
        }
        job.command("drop").run().await.succeeded();
        Self { files, stdout, lines: written.lines().count(), aftermath }
    }

    fn assert_exact(&self, seed: u64) {
        let Self { files, stdout, aftermath: Aftermath { log, .. }, .. } = self;
        assert!(
            files.is_exact() && stdout.is_exact(),
            "{log}\nseed {seed}\nfiles: {files}\nstdout: {stdout}"
        );
    }
}

async fn one_round(server: Server, storm: Storm) -> Round {
    let db = server.database().await;
    Round::run(&db, &Workload::create(&db, Shape::ALL, Storm::ROWS).await, storm).await
}

async fn nothing_is_lost_or_repeated(server: Server) {
    let seed = setting("SEED").unwrap_or(0);
    one_round(server, Storm::new(FAULTS_IN_A_ROUND, seed)).await.assert_exact(seed);
}

async fn nothing_is_lost_or_repeated_across_restarts(server: Server) {
    one_round(server, Storm { restarts: 2, ..Storm::new(8, 2) }).await.assert_exact(2);
}

async fn the_check_fails_without_the_cut(server: Server) {
    let round = one_round(server, Storm { defect: Some("no-cut"), ..Storm::new(8, 8) }).await;
    assert!(round.files.repeated > 0, "{}", round.files);
}

async fn soak(server: Server) {
    let faults: usize = setting("FAULTS").unwrap_or(server.pick(1000, 200));
    let first_seed: u64 = setting("SEED").unwrap_or(0);
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, Storm::ROWS).await;
    let (started, mut tally, mut lines) = (Instant::now(), Tally::default(), 0);
    for seed in (first_seed..).take(faults.div_ceil(FAULTS_IN_A_ROUND)) {
        let storm = Storm { restarts: 1, ..Storm::new(FAULTS_IN_A_ROUND, seed) };
        let round = Round::run(&db, &workload, storm).await;
        round.assert_exact(seed);
        tally.add(&round.aftermath.tally);
        lines += round.lines;
    }
    let (kind, seconds) = (server.kind, started.elapsed().as_secs());
    println!("\n{kind:?}: {tally}\n  {lines} lines in files, none lost or repeated, in {seconds} s");
}
