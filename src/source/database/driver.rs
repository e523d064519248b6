//! Tells the coordinator what happens, and carries out its decisions on the sinks and the server.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::anchors::Anchors;
use super::overlooked::Blindness;
use super::requests::Request;
use super::survey::Survey;
use super::{Memory, marks, split};
use crate::coordinator::{
    Catalog, Coordinator, Decision, Destination, Event, Owner, Policy, Progress, TableFacts,
};
use crate::job::{DatabaseSource, Transforms};
use crate::model::{Batch, Error, Lsn, Result, Table, TableName};
use crate::server::{Connection, catalog};
use crate::source::{Control, Outlet, Phase, TableReport};

pub struct Driver<'a> {
    pub source: &'a DatabaseSource,
    pub control: &'a Control,
    pub memory: &'a mut Memory,
    pub connection: Connection,
    pub anchors: Anchors,
    pub coordinator: &'a mut Coordinator,
    pub outlet: &'a mut dyn Outlet<Progress>,
    pub blindness: Blindness,
    /// Each table's place in the job's report.
    reports: HashMap<TableName, usize>,
    /// The tables of which some sink has yet to tell its destination.
    unplaced: Vec<Arc<Table>>,
}

impl<'a> Driver<'a> {
    pub fn new(
        source: &'a DatabaseSource,
        control: &'a Control,
        memory: &'a mut Memory,
        connection: Connection,
        anchors: Anchors,
        coordinator: &'a mut Coordinator,
        outlet: &'a mut dyn Outlet<Progress>,
    ) -> Self {
        Self {
            source,
            control,
            memory,
            connection,
            anchors,
            coordinator,
            outlet,
            blindness: Blindness::default(),
            reports: HashMap::new(),
            unplaced: Vec::new(),
        }
    }

    /// Returns the decisions that are the caller's: those about the slot, and about reading.
    pub async fn handle(&mut self, event: Event) -> Result<Vec<Decision>> {
        let (mut next, mut others) = (Some(event), Vec::new());
        while let Some(event) = next.take() {
            let mut outcome = Ok(());
            for decision in self.coordinator.handle(event)? {
                let is_streaming = matches!(decision, Decision::Report(_))
                    && self.control.activity.phase() == Phase::Streaming;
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
                    Decision::Report(table) => self.report(&table, |report| {
                        let is_read = !self.coordinator.is_unread(&table);
                        if is_read && !report.done && is_streaming {
                            tracing::info!("{table} has been read");
                        }
                        (report.done, report.stale) =
                            (is_read, self.coordinator.doubt(&table).map(str::to_owned));
                    }),
                    Decision::Refuse(text) => outcome = Err(Error::fatal(text)),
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
        mut requests: Vec<Request>,
        horizon: Option<Lsn>,
        is_within_transaction: bool,
    ) -> Result<Vec<Decision>> {
        requests.retain(Request::is_pending);
        let existing: BTreeSet<_> = survey.listed.iter().map(|table| table.oid).collect();
        let names = || survey.tables.iter().map(|table| table.name());
        let surveyed: HashSet<_> = names().collect();
        let (mut deselected, mut gone) = (BTreeSet::new(), Vec::new());
        for (name, entry) in self
            .coordinator
            .progress()
            .iter()
            .flat_map(Progress::tables)
            .filter(|(name, _)| !surveyed.contains(name))
        {
            gone.extend((!existing.contains(&entry.oid)).then(|| name.clone()));
            if !self.source.tables.matches(&name)? {
                deselected.insert(name);
            }
        }
        let mut tables = survey.facts(self.source, &self.connection);
        self.probe_new_partitions(survey, &mut tables).await?;
        self.blindness.judge(&mut self.connection, self.coordinator.progress(), &mut tables).await?;

        self.memory.tables.get_or_insert_default().extend(survey.tables.iter().map(|table| table.listed.oid));
        self.reports = names().cloned().zip(0..).collect();
        self.control.activity.update(|report| {
            let mut known: HashMap<_, _> =
                report.tables.drain(..).map(|table| (table.table.clone(), table)).collect();
            let each = names().map(TableName::to_string);
            report.tables.extend(each.map(|table| {
                known.remove(&table).unwrap_or(TableReport { table, ..TableReport::default() })
            }));
        });
        let catalog = Catalog {
            owner: owner.clone(),
            tables,
            deselected,
            gone,
            existing,
            fed: marks::fed_tables(survey),
            requests: requests.iter().map(|request| request.table.clone()).collect(),
            policy: Policy {
                reads_tables: self.source.startup.reads_tables(),
                follows_schema: self.source.follows_schema,
            },
            has_only_metadata: self.source.transforms.iter().all(Transforms::are_only_metadata),
            is_within_transaction,
            horizon,
        };
        let decisions = self.handle(Event::Surveyed(catalog)).await?;
        requests.into_iter().try_for_each(Request::dismiss)?;
        for name in names() {
            let (done, stale) =
                (!self.coordinator.is_unread(name), self.coordinator.doubt(name).map(str::to_owned));
            self.report(name, |report| (report.done, report.stale) = (done, stale));
        }
        self.unplaced = survey.tables.iter().map(|table| Arc::clone(&table.table)).collect();
        Ok(decisions)
    }

    /// Finds out which of the partitions that are new to a sink came with rows.
    async fn probe_new_partitions(&mut self, survey: &Survey, tables: &mut [TableFacts]) -> Result<()> {
        for (table, facts) in
            survey.tables.iter().zip(tables).filter(|(table, _)| table.description.partitioned)
        {
            let entries = self.coordinator.progress().iter().filter_map(|sink| sink.table(table.name()));
            let known: Vec<_> = entries
                .filter(|entry| entry.oid == facts.oid)
                .filter_map(|entry| entry.evidence.as_ref())
                .collect();
            for (&oid, store) in facts
                .evidence
                .stores
                .iter()
                .filter(|(oid, _)| known.iter().any(|it| !it.stores.contains_key(oid)))
            {
                let has_rows = match table.partitions.iter().find(|partition| partition.oid == oid) {
                    Some(partition) => {
                        let links = Vec::from_iter(survey.links(table, oid));
                        catalog::came_with_rows(&mut self.connection, partition, &links).await?
                    }
                    // On openGauss rows come only by an exchange of files.
                    None => store.file != oid,
                };
                facts.filled.extend(has_rows.then_some(oid));
            }
        }
        Ok(())
    }

    /// Asks each sink where it puts the tables: all of them, or those that it has not told of yet.
    pub async fn ask_for_destinations(&mut self, of_all: bool) -> Result<()> {
        let mut unplaced = HashMap::new();
        for sink in 0..self.coordinator.progress().len() {
            let known = |table: &Table| self.coordinator.progress()[sink].table(table.name())?.destination;
            let tables: Vec<_> =
                self.unplaced.iter().filter(|table| of_all || known(table).is_none()).cloned().collect();
            let mut found = Vec::new();
            for (table, text) in tables.iter().zip(self.outlet.destinations(sink, &tables).await?) {
                let Some(id) = text.map(|text| crc32fast::hash(text.as_bytes())) else {
                    unplaced.extend(
                        self.coordinator
                            .is_unread(table.name())
                            .then(|| (table.name().clone(), Arc::clone(table))),
                    );
                    continue;
                };
                let holds_rows = known(table).is_some_and(|known| known != id)
                    && self.outlet.holds_rows(sink, table).await?;
                found.push(Destination { table: table.name().clone(), id, holds_rows });
            }
            self.handle(Event::Destinations { sink, found }).await?;
        }
        self.unplaced = unplaced.into_values().collect();
        Ok(())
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
