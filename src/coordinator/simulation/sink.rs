//! A sink, with its entry in the job's state.

use fastrand::Rng;

use super::database::{Content, name, number};
use super::replica::{Reader, Replica};
use crate::coordinator::Progress;
use crate::model::{Batch, Capabilities, SinkProgress, TableName};

pub struct Sink {
    pub capabilities: Capabilities,
    /// False from a failure or a crash until it is opened again.
    pub is_open: bool,
    /// One reader, or two once the sink may get changes again.
    replicas: Vec<Replica>,
    committed: Vec<Replica>,
    /// As JSON: what it committed last, and what the job's state has of it.
    own: Option<String>,
    in_state: Option<String>,
}

impl Sink {
    pub fn new(rng: &mut Rng) -> Self {
        let transactional = rng.bool();
        let capabilities = Capabilities::default()
            .with_transactional(transactional)
            .with_rolls_back(transactional || rng.u8(..4) == 0)
            .with_stages_reloads(transactional && rng.bool());
        let replicas = vec![Replica::new(capabilities.stages_reloads)];
        Self { capabilities, is_open: true, committed: replicas.clone(), replicas, own: None, in_state: None }
    }

    pub fn open(&mut self) -> Progress {
        if self.capabilities.rolls_back {
            self.replicas.clone_from(&self.committed);
        }
        if !std::mem::replace(&mut self.is_open, true) && !self.capabilities.transactional {
            self.expect_repeats();
        }
        self.replicas[0].is_reopened = true;
        let parse =
            |json: &Option<String>| json.as_ref().map(|json| serde_json::from_str::<Progress>(json).unwrap());
        let in_state = parse(&self.in_state).unwrap_or_default();
        let Some(mut own) = parse(&self.own) else { return in_state };
        own.complete_from(&in_state);
        own
    }

    pub fn expect_repeats(&mut self) {
        if let [strict] = &self.replicas[..] {
            let mut replicas = vec![strict.clone(), strict.clone()];
            (replicas[0].reader, replicas[1].reader) = (Reader::ByKey, Reader::ByPosition);
            (self.committed, self.replicas) = (replicas.clone(), replicas);
        }
    }

    /// Returns the reloads that it has lost.
    pub fn resume(&mut self, reloading: Vec<TableName>, loses_them: bool) -> Result<Vec<TableName>, String> {
        let Some(staged) = &mut self.replicas[0].staged else { return Ok(Vec::new()) };
        staged.retain(|&table, _| reloading.contains(&name(table)));
        if let Some(table) = reloading.iter().find(|&name| !staged.contains_key(&number(name))) {
            return Err(format!("no reload of {table} has begun"));
        }
        Ok(if loses_them { reloading } else { Vec::new() })
    }

    pub fn write(&mut self, batch: &Batch) -> Result<(), String> {
        for replica in &mut self.replicas {
            batch.changes().try_for_each(|change| {
                replica.apply(change).map_err(|fault| format!("{change:?}: {fault}"))
            })?;
        }
        Ok(())
    }

    pub fn commit(&mut self, progress: &Progress) -> Result<(), String> {
        let replica = &self.replicas[0];
        if self.capabilities.rolls_back
            && replica.reader == Reader::Strict
            && replica.open_transaction.is_some()
        {
            return Err("it is to commit half a transaction".into());
        }
        self.committed.clone_from(&self.replicas);
        self.own =
            self.capabilities.transactional.then(|| serde_json::to_string(&progress.abridged()).unwrap());
        Ok(())
    }

    /// Notes that the job's state has caught up with its commit.
    pub fn record(&mut self, progress: &Progress) {
        self.in_state = Some(serde_json::to_string(progress).unwrap());
    }

    pub fn compare(&self, expected: &Content) -> Result<(), String> {
        let table = number(expected.table.name());
        let can_tell =
            |replica: &&Replica| replica.reader != Reader::ByKey || !expected.table.key().is_empty();
        for replica in self.replicas.iter().filter(can_tell) {
            let rows = replica.tables.get(&table).map_or(&[][..], Vec::as_slice);
            if rows != expected.rows
                || replica.staged.as_ref().is_some_and(|staged| staged.contains_key(&table))
            {
                return Err(format!(
                    "{:?} has {rows:?} of table {table}, not {:?}",
                    replica.reader, expected.rows
                ));
            }
        }
        Ok(())
    }
}
