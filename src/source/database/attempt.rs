//! One attempt at the job, from the survey to the end of the stream.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::driver::Driver;
use super::monitor::Monitor;
use super::overlooked::Blindness;
use super::publishing::Publishing;
use super::requests::{Request, Requests};
use super::snapshot::{self, Assignment, ExportedSnapshot};
use super::stream::{Dispatcher, Feed, Follower, Proof};
use super::survey::Survey;
use super::{continuity, generated, marks, preflight, slot};
use crate::coordinator::{Coordinator, Event, Owner};
use crate::decode::{Charset, Decoder, Plugin};
use crate::fail_point;
use crate::job::StartupMode;
use crate::model::{Lsn, Result};
use crate::server::catalog::{self, TypeCatalog};
use crate::server::{DryRun, NewSlot, Replication, ReplicationStream, Slot, SlotKind};
use crate::sink::History;
use crate::source::{Finding, Phase};

pub struct Attempt<'a> {
    pub driver: Driver<'a>,
    pub readers: usize,
    pub host: &'a mut Option<mpsc::Sender<Assignment>>,
}

/// An attempt that is ready to deliver.
struct Ready {
    survey: Survey,
    owner: Owner,
    /// `None` in a snapshot-only job.
    replication: Option<Replication>,
    /// Past the snapshot's cut, if that can be told before it is read.
    horizon: Option<Lsn>,
    /// The snapshot to read before the stream.
    snapshot: Option<ExportedSnapshot>,
}

impl Attempt<'_> {
    pub async fn run(mut self) -> Result<()> {
        let (source, control) = (self.driver.source, self.driver.control);
        let Some(ready) = control.stop.run_until_cancelled(self.prepare()).await else {
            // The connection may be in mid-query, so the slot cannot be dropped on it.
            if source.drop_slot_on_stop {
                tracing::warn!(
                    "stopped while starting, so slot {} may remain: `gauss-cdc drop` removes it",
                    source.slot
                );
            }
            return Ok(());
        };
        let Ready { survey, owner, replication, horizon, snapshot } = ready?;
        let survey = Arc::new(survey);
        let known = self.driver.memory.tables.clone().unwrap_or_default();
        let monitor = Monitor::start(source, self.driver.connection.endpoint(), &survey, known, control);

        if let Some(snapshot) = snapshot {
            control.activity.enter(Phase::Snapshot);
            snapshot::read(snapshot, &survey, self.readers, self.host.clone(), &mut self.driver).await?;
        } else if replication.is_none() {
            tracing::info!("every table has been read before; to read one again, use `gauss-cdc resnapshot`");
        }
        *self.host = None;
        let Some(replication) = replication else { return Ok(()) };
        if control.until_streaming {
            // Whoever streams must start at the position found here, even if there was no snapshot.
            return self.driver.handle(Event::CheckpointDue).await.map(drop);
        }
        if !control.stop.is_cancelled() {
            self.follow(replication, horizon, survey, owner, monitor).await?;
        }
        self.leave().await
    }

    async fn prepare(&mut self) -> Result<Ready> {
        let Driver { source, control, ref mut connection, ref mut memory, ref mut outlet, .. } = self.driver;
        let requests = Requests::of(control.state_dir.as_deref()).pending()?;
        let mut survey = Survey::take(connection, &mut TypeCatalog::default(), source).await?;
        generated::unblock_writes(connection, source, &mut survey).await?;
        let findings = match &memory.tables {
            Some(running) => preflight::inspect(source, connection, &mut survey, Some(running)),
            None => {
                let known = preflight::known_tables(&outlet.peek().await?);
                preflight::inspect_start(source, connection, &mut survey, known.as_ref())
            }
        };
        memory.heed(&findings)?;
        let mut owner = Owner { database: source.endpoint.database.clone(), ..Owner::default() };
        let mut replication = None;
        if source.startup != StartupMode::SnapshotOnly {
            memory.gauges.start(source, &control.activity);
            survey.slot =
                slot::wait_until_free(connection, &source.slot, survey.slot, memory.walsender).await?;
            let identity = replication.insert(self.open_replication(&survey).await?).identify().await?;
            (owner.system_id, owner.timeline, owner.slot) =
                (identity.system_id, identity.timeline, Some(source.slot.clone()));
            owner.publication = survey.publication_name.clone().filter(|_| survey.publication.is_none());
        }
        self.open_sinks(&survey, &owner).await?;
        if let Some(replication) = &mut replication {
            self.check_continuity(&mut survey, &owner, replication, &requests).await?;
            self.driver.blindness = self.try_decoder(&survey, replication).await?;
        }
        self.driver.admit(&survey, &owner, requests, None, false).await?;
        self.driver.ask_for_destinations(true).await?;

        // The server cannot send what was written while there was no publication.
        let is_unpublished = survey.publication_name.is_some() && survey.publication.is_none();
        let skips_backlog = is_unpublished && self.driver.connection.dialect().has_exporting_slots();
        let wants_snapshot = self.driver.coordinator.wants_snapshot(skips_backlog);
        if is_unpublished || wants_snapshot || self.driver.coordinator.follows_unpublished() {
            self.publish(&mut survey, &owner).await?;
        }

        let connection = &mut self.driver.connection;
        if source.skips_marked {
            marks::set_up(connection, &mut survey).await?;
        }
        let mut created = None;
        if let Some(replication) = replication.as_mut().filter(|_| survey.slot.is_none()) {
            let new = slot::create(connection, replication, source, SlotKind::Permanent).await?;
            fail_point::pass("after-create-slot");
            tracing::info!("created slot {} at {}", source.slot, new.consistent_point);
            created = Some(new);
        }
        let mut snapshot = None;
        if wants_snapshot {
            snapshot = Some(
                ExportedSnapshot::take(connection, source, &self.driver.anchors, created.as_ref()).await?,
            );
        }
        self.place_sinks(&survey, created.as_ref()).await?;
        // What is written during a long snapshot should not keep a job that catches up from ending.
        let mut horizon = None;
        if snapshot.as_ref().and_then(|snapshot| snapshot.cut.as_ref()?.point()).is_some() {
            horizon = Some(slot::horizon(&mut self.driver.connection, source).await?);
        }
        Ok(Ready { survey, owner, replication, horizon, snapshot })
    }

    /// Opens the sinks, and has the coordinator go on from their checkpoints.
    async fn open_sinks(&mut self, survey: &Survey, owner: &Owner) -> Result<()> {
        let outlet = &mut self.driver.outlet;
        let tables: Vec<_> = survey.tables.iter().map(|table| Arc::clone(&table.table)).collect();
        let progress = outlet.open(&tables).await?;
        continuity::check_owner(&progress, owner)?;
        let capabilities = (0..).map(|sink| outlet.capabilities(sink));
        *self.driver.coordinator = Coordinator::new(progress.into_iter().zip(capabilities).collect());
        for sink in 0..self.driver.coordinator.progress().len() {
            let history =
                History::default().with_reloading(self.driver.coordinator.progress()[sink].reloading());
            let tables = self.driver.outlet.resume(sink, &history).await?;
            self.driver.handle(Event::ReloadsLost { sink, tables }).await?;
        }
        Ok(())
    }

    /// Refuses a server that cannot go on from the checkpoints, until every table is asked to be read again.
    async fn check_continuity(
        &mut self,
        survey: &mut Survey,
        owner: &Owner,
        replication: &mut Replication,
        requests: &[Request],
    ) -> Result<()> {
        if let Some(confirmed) = survey.slot.as_ref().and_then(|slot| slot.confirmed) {
            self.driver.handle(Event::SlotFound(confirmed)).await?;
        }
        let Driver { source, ref mut connection, ref mut memory, ref coordinator, ref anchors, .. } =
            self.driver;
        let sinks = coordinator.progress();
        memory.heed(continuity::doubt_first_run(sinks, source, survey.slot.as_ref()).as_slice())?;
        let lag = continuity::lag_of_standby(sinks, connection).await?;
        let lost = match sinks.iter().find_map(|sink| sink.refusal.clone()) {
            None if lag.is_none() => match continuity::lost_history(sinks, owner, connection, replication)
                .await?
            {
                None => {
                    continuity::lost_anchor(sinks, survey.slot.as_ref(), connection, &anchors.probe).await?
                }
                lost => lost,
            },
            known => known,
        };
        let refusal = lost.as_deref().map(continuity::refusal).or(lag);
        let Some(refusal) =
            refusal.or_else(|| continuity::check_slot(sinks, &source.slot, survey.slot.as_ref()).err())
        else {
            return Ok(());
        };
        let requested: HashSet<_> = requests.iter().map(|request| &request.table).collect();
        let is_released =
            |name| requested.contains(name) || sinks.iter().all(|sink| sink.table(name).is_none());
        if requests.is_empty() || !survey.tables.iter().all(|table| is_released(table.name())) {
            // The WAL will pass the checkpoint again, and then nothing would show what happened.
            if let Some(cause) = lost {
                self.driver.handle(Event::HistoryLost(cause)).await?;
            }
            return Err(refusal);
        }
        if survey.slot.take_if(|slot| slot.invalidated).is_some() {
            slot::remove(connection, &source.slot).await?;
        }
        tracing::info!("beginning again, with every table read behind a truncate");
        self.driver.handle(Event::Detached { reads_tables: true }).await.map(drop)
    }

    /// Finds out what DDL a decoder of the slot overlooks.
    async fn try_decoder(&mut self, survey: &Survey, replication: &mut Replication) -> Result<Blindness> {
        let (source, dialect) = (self.driver.source, self.driver.connection.dialect());
        let Some(slot) = survey.slot.as_ref().filter(|_| dialect.overlooks_ddl(source.plugin)) else {
            return Ok(Blindness::default());
        };
        let dry_run = DryRun::prepare(&mut self.driver.connection, &source.slot).await?;
        let mut traced = std::mem::replace(replication, self.open_replication(survey).await?);
        traced.trace().await?;
        let mut decoder = self.decoder(&traced, survey);
        let stream = self.start_stream(traced, &mut *decoder, survey, dry_run.end).await?;
        let overlooked = dry_run.run(stream, slot.confirmed).await?;
        let Driver { connection, memory, .. } = &mut self.driver;
        let now = Slot::find(connection, &source.slot).await?;
        slot::wait_until_free(connection, &source.slot, now, memory.walsender).await?;
        Ok(Blindness::new(overlooked, slot.restart))
    }

    async fn publish(&mut self, survey: &mut Survey, owner: &Owner) -> Result<()> {
        let Driver { source, ref mut connection, ref coordinator, .. } = self.driver;
        let Some(publishing) = Publishing::plan(source, survey, coordinator.progress()) else {
            return Ok(());
        };
        survey.publication = publishing.run(connection).await?;
        survey.note_publication(connection, source).await?;
        self.driver.admit(survey, owner, Vec::new(), None, false).await.map(drop)
    }

    /// Gives a position to each sink that has none.
    async fn place_sinks(&mut self, survey: &Survey, created: Option<&NewSlot>) -> Result<()> {
        if self.driver.coordinator.progress().iter().all(|sink| sink.position.is_some()) {
            return Ok(());
        }
        let existing = survey.slot.as_ref().filter(|_| self.driver.source.startup != StartupMode::Latest);
        let start =
            match created.map(|slot| slot.consistent_point).or(existing.and_then(|slot| slot.confirmed)) {
                Some(start) => start,
                None => catalog::wal_position(&mut self.driver.connection).await?,
            };
        self.driver.handle(Event::SlotAt(start)).await.map(drop)
    }

    async fn follow(
        &mut self,
        replication: Replication,
        horizon: Option<Lsn>,
        survey: Arc<Survey>,
        owner: Owner,
        monitor: Monitor,
    ) -> Result<()> {
        let (source, publication) = (self.driver.source, survey.publication_name.clone());
        let horizon = match horizon {
            Some(horizon) => horizon,
            None => slot::horizon(&mut self.driver.connection, source).await?,
        };
        let start = self.driver.coordinator.start().unwrap_or_default();
        let settings = crc32fast::hash(format!("{:?} {publication:?}", source.plugin).as_bytes());
        let proof = Proof::new(
            self.driver.coordinator.progress(),
            survey.slot.as_ref().and_then(|slot| slot.confirmed),
            settings,
        );
        let from = proof.start().map_or(start, |from| from.min(start));
        let mut decoder = self.decoder(&replication, &survey);
        let started = self.start_stream(replication, &mut *decoder, &survey, from).await;
        // The server would silently skip ahead if someone had moved the slot since the first check.
        let slot = Slot::find(&mut self.driver.connection, &source.slot).await?;
        continuity::check_slot(self.driver.coordinator.progress(), &source.slot, slot.as_ref())?;
        let feed = Feed::new(started?, decoder, self.driver.control.spool_dir());

        tracing::info!("streaming from {start} with {}", source.plugin.name());
        let dispatcher = Dispatcher::new(&mut self.driver, survey, owner, monitor, proof)?;
        let outcome =
            Follower::new(feed, dispatcher).run(Event::StreamStarted { horizon, decoder: settings }).await;
        outcome.map_err(|error| continuity::explain_lost_publication(error, publication.as_deref()))
    }

    fn decoder(&self, replication: &Replication, survey: &Survey) -> Box<dyn Decoder> {
        let charset = self.raw_charset(survey).unwrap_or(Charset::UTF8);
        replication.decoder(
            self.driver.source.plugin,
            charset,
            survey.publication_name.clone().unwrap_or_default(),
        )
    }

    async fn start_stream(
        &mut self,
        mut replication: Replication,
        decoder: &mut dyn Decoder,
        survey: &Survey,
        from: Lsn,
    ) -> Result<ReplicationStream> {
        let source = self.driver.source;
        let interval =
            source.heartbeat_interval.map_or(source.status_interval, |beat| beat.min(source.status_interval));
        loop {
            let walsender = replication.backend_pid();
            let refusal = match replication.start(&source.slot, from, &decoder.options(), interval).await {
                Ok(stream) => {
                    self.driver.memory.walsender = Some(walsender);
                    return Ok(stream);
                }
                Err(refusal) => refusal,
            };
            let Some(loss) = decoder.drop_refused_option(&refusal) else { return Err(refusal) };
            self.driver.memory.heed(&[Finding::warning(loss)])?;
            replication = self.open_replication(survey).await?;
        }
    }

    async fn open_replication(&mut self, survey: &Survey) -> Result<Replication> {
        let raw = self.raw_charset(survey).is_some();
        Replication::open(&self.driver.connection, raw).await
    }

    /// The database's encoding, if we convert from it ourselves. Unlike the server, we can then
    /// name the column of a byte that does not convert.
    fn raw_charset(&self, survey: &Survey) -> Option<Charset> {
        let can_name_publication = survey.publication_name.as_deref().is_none_or(str::is_ascii);
        Charset::for_server_encoding(self.driver.connection.server_encoding())
            .filter(|_| self.driver.source.plugin != Plugin::Pgoutput || can_name_publication)
    }

    async fn leave(&mut self) -> Result<()> {
        let source = self.driver.source;
        if !source.drop_slot_on_stop {
            tracing::info!(
                "slot {} keeps WAL on the server until the job runs again, or until `gauss-cdc drop`",
                source.slot
            );
            return Ok(());
        }
        self.driver.handle(Event::Detached { reads_tables: source.startup.reads_tables() }).await?;
        slot::remove(&mut self.driver.connection, &source.slot).await
    }
}
