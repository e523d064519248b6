//! Tells the coordinator what happens, and carries out its decisions on the sinks and the server.

use std::collections::{BTreeSet, HashMap};

use super::survey::Survey;
use super::{Memory, Requests, split};
use crate::coordinator::{Catalog, Coordinator, Decision, Event, Owner, Progress};
use crate::job::DatabaseSource;
use crate::model::{Batch, Lsn, Result, TableName};
use crate::server::Connection;
use crate::source::{Control, Outlet, Phase, TableReport};

pub struct Driver<'a> {
    pub source: &'a DatabaseSource,
    pub control: &'a Control,
    pub memory: &'a mut Memory,
    pub connection: Connection,
    pub coordinator: &'a mut Coordinator,
    pub outlet: &'a mut dyn Outlet<Progress>,
    /// Each table's place in the job's report.
    reports: HashMap<TableName, usize>,
}

impl<'a> Driver<'a> {
    pub fn new(
        source: &'a DatabaseSource,
        control: &'a Control,
        memory: &'a mut Memory,
        connection: Connection,
        coordinator: &'a mut Coordinator,
        outlet: &'a mut dyn Outlet<Progress>,
    ) -> Self {
        Self { source, control, memory, connection, coordinator, outlet, reports: HashMap::new() }
    }

    /// Returns the decisions that are the caller's: those about the slot, and about reading.
    pub async fn handle(&mut self, event: Event) -> Result<Vec<Decision>> {
        let (mut next, mut others) = (Some(event), Vec::new());
        while let Some(event) = next.take() {
            let mut outcome = Ok(());
            for decision in self.coordinator.handle(event)? {
                match decision {
                    // One sink's failure must not cost the others what their progress counts.
                    Decision::Deliver { sink, batch } => {
                        outcome = outcome.and(self.outlet.deliver(sink, batch).await)
                    }
                    _ if outcome.is_err() => {}
                    Decision::Checkpoint(scope) => {
                        outcome = self.outlet.checkpoint(scope, self.coordinator.progress()).await;
                        next = Some(Event::Checkpointed(scope));
                    }
                    Decision::Locate(lookups) => {
                        let mut found = Vec::new();
                        for lookup in &lookups {
                            found.push(split::locate(&mut self.connection, lookup).await?);
                        }
                        next = Some(Event::Located(found));
                    }
                    Decision::Report { table, is_read } => {
                        if is_read && self.control.activity.phase() == Phase::Streaming {
                            tracing::info!("{table} has been read");
                        }
                        self.report(&table, |report| report.done = is_read)
                    }
                    Decision::Warn(text) => tracing::warn!("{text}"),
                    other => others.push(other),
                }
            }
            outcome?;
        }
        Ok(others)
    }

    /// Records the job's tables, and the requests to read some again.
    pub async fn admit(
        &mut self,
        survey: &Survey,
        owner: &Owner,
        horizon: Option<Lsn>,
    ) -> Result<Vec<Decision>> {
        let requests = Requests::of(self.control.state_dir.as_deref()).pending()?;
        let mut deselected = BTreeSet::new();
        for (name, _) in self.coordinator.progress().iter().flat_map(Progress::tables) {
            if !self.source.tables.matches(&name)? {
                deselected.insert(name);
            }
        }
        let catalog = Catalog {
            owner: owner.clone(),
            tables: survey.facts(self.source, &self.connection),
            deselected,
            requests: requests.iter().map(|request| request.table.clone()).collect(),
            reads_tables: self.source.startup.reads_tables(),
            horizon,
        };
        let decisions = self.handle(Event::Surveyed(catalog)).await?;
        requests.into_iter().try_for_each(|request| request.dismiss())?;

        let names = || survey.tables.iter().map(|table| table.name());
        self.memory.tables.get_or_insert_default().extend(names().cloned());
        self.reports = names().cloned().zip(0..).collect();
        self.control.activity.update(|report| {
            let mut earlier: HashMap<_, _> =
                report.tables.drain(..).map(|table| (table.table.clone(), table)).collect();
            report.tables.extend(names().map(|name| {
                let (table, done) = (name.to_string(), !self.coordinator.is_unread(name));
                TableReport {
                    done,
                    ..earlier.remove(&table).unwrap_or(TableReport { table, ..TableReport::default() })
                }
            }));
        });
        Ok(decisions)
    }

    /// Counts snapshot rows, and waits until the job's read limits let them through.
    pub async fn pace_rows(&mut self, batch: &Batch) {
        self.outlet.throttle(batch).await;
        if let Some(table) = batch.tables().first() {
            self.report(table.name(), |report| report.rows += batch.len() as u64);
        }
    }

    pub fn report(&self, table: &TableName, change: impl FnOnce(&mut TableReport)) {
        let place = self.reports.get(table);
        self.control
            .activity
            .update(|report| place.and_then(|&place| report.tables.get_mut(place)).map(change));
    }
}
