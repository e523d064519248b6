//! Runs attempts at a job as the binary does, until one has caught up after the last fault.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::database::{Database, locate, name};
use super::sink::Sink;
use crate::coordinator::{Catalog, Coordinator, Decision, Event, Owner, Policy, Scope};
use crate::model::{Error, Lsn};

/// Past this many steps without a fault or a write, the job is stuck.
const PATIENCE: i32 = 20_000;

/// Why an attempt ends early.
#[derive(Debug)]
pub enum End {
    Crash,
    Outage,
    Wrong(String),
}

pub type Outcome<T = ()> = Result<T, End>;

fn end(error: Error) -> End {
    if error.is_retryable() { End::Outage } else { End::Wrong(error.to_string()) }
}

pub struct Host {
    pub rng: Rng,
    pub database: Database,
    pub coordinator: Coordinator,
    pub sinks: Vec<Sink>,
    /// The job's tables, and those of them that the coordinator was told of.
    pub selected: BTreeSet<usize>,
    pub admitted: BTreeSet<usize>,
    pub requests: BTreeSet<usize>,
    /// How many columns each table had at the last survey.
    pub surveyed: Vec<usize>,
    pub owes_survey: bool,
    /// Faults and writes go on while this is positive.
    steps_left: i32,
    /// One step in this many is a fault, and one in `calm` moves the database on.
    luck: u32,
    calm: u32,
    is_traced: bool,
}

impl Host {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let database = Database::new(&mut rng);
        Self {
            sinks: (0..rng.usize(1..=3)).map(|_| Sink::new(&mut rng)).collect(),
            selected: (0..database.keys.len()).filter(|&table| table == 0 || rng.bool()).collect(),
            admitted: BTreeSet::new(),
            requests: BTreeSet::new(),
            surveyed: Vec::new(),
            owes_survey: false,
            coordinator: Coordinator::new(Vec::new()),
            steps_left: rng.i32(50..900),
            luck: rng.choice([40, 100, 300, 2000]).unwrap(),
            calm: rng.u32(2..8),
            database,
            rng,
            is_traced,
        }
    }

    pub fn run(mut self) -> Result<(), String> {
        loop {
            let end = self.attempt();
            self.trace(|| format!("attempt ends: {end:?}"));
            let end = match end {
                Ok(true) => return Ok(()),
                Err(End::Outage) => self.salvage(),
                other => other.map(drop),
            };
            match end {
                Ok(()) => {}
                Err(End::Wrong(fault)) => return Err(fault),
                Err(End::Crash | End::Outage) => self.sinks.iter_mut().for_each(|sink| sink.is_open = false),
            }
            self.edit_job();
        }
    }

    /// Whether the schedule is over.
    fn attempt(&mut self) -> Outcome<bool> {
        self.coordinator =
            Coordinator::new(self.sinks.iter_mut().map(|sink| (sink.open(), sink.capabilities)).collect());
        if self.coordinator.start().is_some_and(|start| Some(start) < self.database.slot) {
            return Err(End::Wrong("the slot is ahead of a checkpoint".into()));
        }
        for sink in 0..self.sinks.len() {
            let (reloading, loses_them) = (self.coordinator.progress()[sink].reloading(), self.rarely(4));
            let tables = self.sinks[sink].resume(reloading, loses_them).map_err(End::Wrong)?;
            self.handle(Event::ReloadsLost { sink, tables })?;
        }
        if let Some(confirmed) = self.database.slot {
            self.handle(Event::SlotFound(confirmed))?;
        }
        self.survey(None, false)?;
        let wants_snapshot = self.coordinator.wants_snapshot(false);
        if wants_snapshot && self.publish() {
            self.survey(None, false)?;
        }
        let slot = *self.database.slot.get_or_insert(self.database.wal_end);
        self.pass_time()?;
        let snapshot = wants_snapshot.then(|| self.database.snapshot(true));
        self.handle(Event::SlotAt(slot))?;
        if let Some((cut, tables)) = snapshot
            && !self.read_snapshot(cut, &tables)?
        {
            return Ok(false);
        }
        self.follow()
    }

    fn salvage(&mut self) -> Outcome {
        self.sinks.iter_mut().for_each(|sink| sink.is_open &= !sink.capabilities.rolls_back);
        self.checkpoint(Scope::Plain)
    }

    /// While the job is down, a table may leave it or join it, and a sink may join.
    fn edit_job(&mut self) {
        let table = self.rng.usize(..self.database.keys.len());
        if self.rarely(10) && !self.selected.insert(table) && self.selected.len() > 1 {
            self.selected.remove(&table);
        }
        if self.rarely(10) {
            self.database.memberships[table] = None;
        }
        if self.rarely(20) {
            self.sinks.push(Sink::new(&mut self.rng));
        }
        for _ in 0..self.rng.u8(..12) {
            self.let_others_write();
        }
    }

    pub fn survey(&mut self, horizon: Option<Lsn>, is_within_transaction: bool) -> Outcome<Vec<Decision>> {
        let columns = |table| self.database.survey(table).table.columns().len();
        (self.surveyed, self.owes_survey) = ((0..self.database.keys.len()).map(columns).collect(), false);
        self.admitted.clone_from(&self.selected);
        let decisions = self.handle(Event::Surveyed(Catalog {
            has_only_metadata: true,
            owner: Owner { database: "d".into(), slot: Some("slot".into()), ..Owner::default() },
            tables: self.selected.iter().map(|&table| self.database.survey(table)).collect(),
            deselected: (0..self.database.keys.len())
                .filter(|table| !self.selected.contains(table))
                .map(name)
                .collect(),
            requests: self.requests.iter().copied().map(name).collect(),
            gone: Vec::new(),
            existing: Default::default(),
            fed: Default::default(),
            policy: Policy { reads_tables: true, follows_schema: true },
            is_within_transaction,
            horizon,
        }))?;
        self.requests.retain(|_| is_within_transaction);
        Ok(decisions)
    }

    /// Whether there was anything to publish.
    pub fn publish(&mut self) -> bool {
        let missing =
            Vec::from_iter(self.admitted.iter().filter(|&&table| self.database.memberships[table].is_none()));
        missing.iter().for_each(|&&table| self.database.publish(table));
        !missing.is_empty()
    }

    /// Returns the decisions about the slot and about reading.
    pub fn handle(&mut self, event: Event) -> Outcome<Vec<Decision>> {
        let (mut next, mut others) = (Some(event), Vec::new());
        while let Some(event) = next.take() {
            self.trace(|| format!("{event:?}"));
            let mut outcome = Ok(());
            for decision in self.coordinator.handle(event).map_err(end)? {
                self.trace(|| format!("    {decision:?}"));
                match decision {
                    _ if matches!(outcome, Err(End::Crash | End::Wrong(_))) => {}
                    Decision::Deliver { sink, batch } => {
                        outcome = self.call(sink, |sink, _| sink.write(&batch)).and(outcome)
                    }
                    _ if outcome.is_err() => {}
                    Decision::Checkpoint(scope) => {
                        outcome = self.checkpoint(scope);
                        next = Some(Event::Checkpointed(scope));
                    }
                    Decision::Locate(lookups) => {
                        outcome = self.pass_time();
                        next = Some(Event::Located(lookups.iter().map(locate).collect()));
                    }
                    Decision::Survey => self.owes_survey = true,
                    Decision::Report(_) | Decision::Warn(_) => {}
                    other => others.push(other),
                }
            }
            outcome?;
        }
        Ok(others)
    }

    fn checkpoint(&mut self, scope: Scope) -> Outcome {
        let covered =
            Vec::from_iter((0..self.sinks.len()).filter(|&sink| scope.covers(self.sinks[sink].capabilities)));
        for &sink in &covered {
            self.call(sink, |it, coordinator| it.commit(&coordinator.progress()[sink]))?;
        }
        self.pass_time()?;
        for sink in covered.into_iter().filter(|&sink| self.sinks[sink].is_open).collect::<Vec<_>>() {
            self.sinks[sink].record(&self.coordinator.progress()[sink]);
        }
        self.trace(|| format!("    stored {}", serde_json::to_string(self.coordinator.progress()).unwrap()));
        Ok(())
    }

    /// A sink may be slow, and it may fail.
    fn call(
        &mut self,
        sink: usize,
        call: impl FnOnce(&mut Sink, &Coordinator) -> Result<(), String>,
    ) -> Outcome {
        for _ in 0..if self.rarely(50) { 20 } else { 0 } {
            self.let_others_write();
        }
        self.pass_time().inspect_err(|_| self.sinks[sink].is_open = false)?;
        if !self.sinks[sink].is_open {
            return Ok(());
        }
        call(&mut self.sinks[sink], &self.coordinator)
            .map_err(|fault| End::Wrong(format!("sink {sink}: {fault}")))
    }

    /// The database may move on, and a fault may strike.
    pub fn pass_time(&mut self) -> Outcome {
        self.steps_left -= 1;
        match self.steps_left {
            0 => self.database.end_all_writers(),
            ..0 if self.steps_left < -PATIENCE => return Err(End::Wrong("the job never catches up".into())),
            _ => {}
        }
        if self.rarely(self.calm) {
            (0..3).for_each(|_| self.let_others_write());
        }
        match self.is_unlucky() {
            true if self.rng.bool() => Err(End::Crash),
            true => Err(End::Outage),
            false => Ok(()),
        }
    }

    fn let_others_write(&mut self) {
        if !self.is_over() {
            self.database.step(&mut self.rng);
        }
    }

    pub fn is_over(&self) -> bool {
        self.steps_left <= 0
    }

    pub fn is_unlucky(&mut self) -> bool {
        self.rarely(self.luck)
    }

    /// Never, once the schedule is over.
    pub fn rarely(&mut self, one_in: u32) -> bool {
        !self.is_over() && self.rng.u32(..one_in) == 0
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            println!("{}", line());
        }
    }
}
