//! The comparison of one table, from the first scan to the last look.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Verifier;
use super::delivery::Delivery;
use super::lookup::Lookup;
use super::repair::Repair;
use super::report::{Comparison, Outcome};
use super::sides::Sides;
use super::sums::{KeySums, RangeSums};
use super::suspects::{Suspects, WINDOWS_WITHOUT_VERSIONS, describe};
use crate::model::Result;
use crate::sink::jdbc::TargetName;

/// How often the job is asked how far it has come.
const POLL: Duration = Duration::from_millis(50);

pub struct Comparer<'a, 'b> {
    settings: Verifier<'a>,
    sides: Sides<'a, 'b>,
    delivery: Delivery<'a>,
}

impl<'a, 'b> Comparer<'a, 'b> {
    pub fn new(settings: Verifier<'a>, sides: Sides<'a, 'b>, delivery: Delivery<'a>) -> Self {
        Self { settings, sides, delivery }
    }

    /// `all` are the sink's tables.
    pub async fn run(mut self, comparison: &mut Comparison, all: &[TargetName]) -> Result<()> {
        let (Comparison { outcome, repairs, .. }, limit) = (comparison, self.settings.limit);
        *outcome = Outcome { obstacle: self.sides.map().await?, ..Outcome::default() };
        if outcome.obstacle.is_some() {
            return Ok(());
        }
        let (mut source, mut target) = (RangeSums::default(), RangeSums::default());
        self.sides.scan(None, |row| source.add(row.digest), |row| target.add(row.digest)).await?;
        outcome.rows = (source.rows(), target.rows());
        let unequal = source.unequal_ranges(&target);
        if unequal.is_empty() {
            return Ok(());
        }
        self.sides.ask_for_versions().await?;
        self.delivery.find_jobs(&mut self.sides).await?;
        // A job that is far behind would make a suspect of every row.
        if unequal.len() > 1 {
            outcome.doubt = self.let_pass(None).await?;
        }
        let mut repair: Option<Repair> = None;
        for ranges in &unequal {
            if outcome.doubt.is_some() || outcome.differences.len() > limit && !self.settings.repairs {
                break;
            }
            let (mut source, mut target) = (KeySums::new(ranges), KeySums::new(ranges));
            self.sides.scan(None, |row| source.add(&row), |row| target.add(&row)).await?;
            let mut suspects = Suspects::new(source, target, self.sides.versions());
            outcome.doubt = self.settle(&mut suspects).await?;
            let mut proven = suspects.into_proven();
            if self.settings.repairs && !proven.is_empty() {
                let repair = match &mut repair {
                    Some(repair) => repair,
                    None => repair.insert(Repair::open(&mut self.sides, all, self.settings.timeout).await?),
                };
                let mended = repair.mend(&mut self.sides, &mut proven).await?;
                repairs.extend(mended.into_iter().map(|row| row.into_difference()), limit);
            }
            outcome.extend(proven.into_iter().map(|row| row.into_difference()), limit.saturating_add(1));
        }
        outcome.has_unlisted = outcome.differences.len() > limit;
        outcome.differences.truncate(limit);
        match repair {
            Some(repair) => repair.close().await,
            None => Ok(()),
        }
    }

    /// Clears or proves each suspect. Returns why some are left, if they are.
    async fn settle(&mut self, suspects: &mut Suspects) -> Result<Option<String>> {
        if self.delivery.is_over() {
            suspects.prove_all();
        }
        let (started, mut windows) = (Instant::now(), 0);
        while !suspects.is_empty() {
            if windows > WINDOWS_WITHOUT_VERSIONS && started.elapsed() > self.settings.timeout {
                return Ok(Some(format!("rows that never held still: {}", describe(suspects.keys()))));
            }
            let lookup = Lookup::of(suspects.keys());
            // Most rows are settled by the first window. The rest are being written.
            let sampled = lookup.as_ref().filter(|_| windows > 0 && suspects.have_keys());
            if let Some(lag) = self.let_pass(sampled.map(|lookup| (lookup, &mut *suspects))).await? {
                return Ok(Some(format!("{lag}; rows in doubt: {}", describe(suspects.keys()))));
            }
            let (mut source, mut target) = (suspects.new_look(), suspects.new_look());
            self.sides.scan(lookup.as_ref(), |row| source.add(&row), |row| target.add(&row)).await?;
            suspects.end_window(&source, &target);
            windows += 1;
        }
        Ok(None)
    }

    /// Waits until the job has delivered all that is committed by now, and meanwhile notes the values that some
    /// suspects go through. Returns why the job has not, if that takes too long.
    async fn let_pass(&mut self, mut sampled: Option<(&Lookup, &mut Suspects)>) -> Result<Option<String>> {
        self.delivery.aim(&mut self.sides).await?;
        let (started, mut has_looked_again) = (Instant::now(), false);
        while let Some(lag) = self.delivery.lag(&mut self.sides).await? {
            if lag.has_stopped && !std::mem::replace(&mut has_looked_again, true) {
                self.delivery.find_jobs(&mut self.sides).await?;
                self.delivery.aim(&mut self.sides).await?;
                continue;
            } else if lag.is_old || started.elapsed() >= self.settings.timeout {
                return Ok(Some(self.delivery.give_up(lag)));
            }
            let Some((lookup, suspects)) = &mut sampled else {
                sleep(POLL).await;
                continue;
            };
            let polled = Instant::now();
            while polled.elapsed() < POLL {
                let (asked, mut source) = (Instant::now(), suspects.new_look());
                self.sides.scan_source(Some(*lookup), |row| source.add(&row)).await?;
                suspects.note_source(&source);
                // The server gets half of its time back.
                sleep(asked.elapsed()).await;
            }
        }
        Ok(None)
    }
}
