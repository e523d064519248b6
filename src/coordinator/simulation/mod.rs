//! Drives the coordinator against a model database and model sinks, through seeded schedules of commits,
//! key changes, truncates, new columns, re-reads, tables and sinks that join, slow sinks, outages and crashes.
//!
//! The [host] reports what the real one would, in any order that the real one could. Each
//! [replica] checks every change as it comes, and is compared with the database whenever the
//! job has caught up.

mod database;
mod host;
mod replica;
mod sink;
mod snapshot;
mod stream;

use host::Host;
use strum::VariantArray;

use super::rules::{Rule, TAKEN_OUT};

/// The share that every test run takes. `./dev simulate` sets `GAUSS_CDC_TEST_SCHEDULES`.
const QUICK_SCHEDULES: u64 = 500;

fn setting(name: &str) -> Option<u64> {
    std::env::var(format!("GAUSS_CDC_TEST_{name}")).ok().map(|text| text.parse().unwrap())
}

#[test]
fn every_schedule_ends_with_every_sink_right() {
    let first = setting("SEED").unwrap_or(0);
    for seed in (first..).take(setting("SCHEDULES").unwrap_or(QUICK_SCHEDULES) as usize) {
        if let Err(fault) = Host::new(seed, false).run() {
            let _ = Host::new(seed, true).run();
            panic!("seed {seed}: {fault}");
        }
    }
}

#[test]
fn taking_out_any_rule_is_caught() {
    for rule in Rule::VARIANTS {
        TAKEN_OUT.set(Some(*rule));
        let caught = (0..QUICK_SCHEDULES).find_map(|seed| Some((seed, Host::new(seed, false).run().err()?)));
        let (seed, fault) = caught.unwrap_or_else(|| panic!("no schedule needs {rule:?}"));
        println!("without {rule:?}, seed {seed}: {fault}");
    }
}
