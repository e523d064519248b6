//! One pass from the survey to the end of the stream.

use std::collections::HashMap;
use std::sync::Arc;

use super::capture::Captured;
use super::cut::Cut;
use super::lookout::Lookout;
use super::progress::Owner;
use super::snapshot::{self, Moment};
use super::stream::{Feed, Follower, Horizon};
use super::survey::Survey;
use super::{Memory, Progress, Rereads, admission, continuity, preflight, publishing, tenancy};
use crate::decode::{Charset, Decoder, DecoderSetup, Plugin};
use crate::fail_point;
use crate::job::{DatabaseSource, StartupMode};
use crate::model::{Lsn, Result};
use crate::server::catalog::{self, TypeCatalog};
use crate::server::{Connection, NewSlot, Replication, ReplicationStream, Slot, SlotKind, View};
use crate::source::{Control, Finding, Outlet, Phase, Scope, TableReport};

pub struct Round<'a> {
    pub source: &'a DatabaseSource,
    pub readers: usize,
    pub control: &'a Control,
    pub memory: &'a mut Memory,
    pub connection: &'a mut Connection,
    pub outlet: &'a mut dyn Outlet<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Stopped, or caught up.
    Finished,
    /// There is a table to take in or to read.
    Again,
}

/// A round that is ready to deliver.
struct Ready {
    survey: Survey,
    /// `None` in a snapshot-only job.
    replication: Option<Replication>,
    /// The position of the [`Horizon`], unless it has to wait for the start of the stream.
    horizon: Option<Lsn>,
    /// The snapshot to read before the stream.
    moment: Option<Moment>,
}

impl Round<'_> {
    pub async fn run(mut self) -> Result<Ending> {
        let stop = &self.control.stop;
        let Some(ready) = stop.run_until_cancelled(self.prepare()).await else {
            // The connection may be in mid-query, so the slot cannot be dropped on it.
            if self.source.drop_slot_on_stop {
                tracing::warn!(
                    "stopped while starting, so slot {} may remain: `gauss-cdc drop` removes it",
                    self.source.slot
                );
            }
            return Ok(Ending::Finished);
        };
        let Ready { survey, replication, horizon, moment } = ready?;
        let known = self.memory.tables.clone().unwrap_or_default();
        let lookout = Lookout::start(self.source, self.connection.endpoint(), &survey, known, self.control);

        if let Some(moment) = moment {
            self.control.activity.enter(Phase::Snapshot);
            snapshot::read(moment, self.source, self.readers, self.outlet, self.control).await?;
        } else if replication.is_none() {
            tracing::info!("every table has been read before; to read one again, use `gauss-cdc resnapshot`");
        }
        let Some(replication) = replication else { return Ok(Ending::Finished) };
        let ending = match stop.is_cancelled() {
            true => Ending::Finished,
            false => self.follow(replication, horizon, &survey, &lookout).await?,
        };
        if ending == Ending::Finished {
            self.leave().await?;
        }
        Ok(ending)
    }

    async fn prepare(&mut self) -> Result<Ready> {
        let source = self.source;
        let mut survey = Survey::take(self.connection, &mut TypeCatalog::default(), source).await?;
        let findings = preflight::inspect(source, self.connection, &mut survey, self.memory.tables.as_ref());
        self.memory.heed(findings)?;
        let mut owner = Owner { database: source.endpoint.database.clone(), ..Owner::default() };
        let mut replication = None;
        if source.startup != StartupMode::SnapshotOnly {
            survey.slot =
                tenancy::wait_until_free(self.connection, &source.slot, survey.slot, self.memory.walsender)
                    .await?;
            let identity = replication.insert(self.open_replication(&survey).await?).identify().await?;
            (owner.system_id, owner.timeline, owner.slot) =
                (identity.system_id, identity.timeline, Some(source.slot.clone()));
            owner.publication = survey.publication_name.clone().filter(|_| survey.publication.is_none());
        }

        let tables: Vec<_> = survey.tables.iter().map(|table| Arc::clone(&table.table)).collect();
        self.outlet.open(&tables).await?;
        continuity::check_owner(self.outlet.lanes(), &owner)?;
        if let Some(replication) = &mut replication {
            continuity::check_history(self.outlet.lanes(), &owner, self.connection, replication).await?;
            continuity::check_slot(self.outlet.lanes(), &source.slot, survey.slot.as_ref())?;
            let doubt = continuity::doubt_first_run(self.outlet.lanes(), source, survey.slot.as_ref());
            self.memory.heed(Vec::from_iter(doubt))?;
        }
        self.admit(&survey, &owner).await?;

        publishing::publish(self.connection, source, &mut survey, self.outlet.lanes()).await?;
        let created = match &mut replication {
            Some(replication) if survey.slot.is_none() => {
                let slot =
                    tenancy::create_slot(self.connection, replication, source, SlotKind::Permanent).await?;
                fail_point::pass("after-create-slot");
                tracing::info!("created slot {} at {}", source.slot, slot.consistent_point);
                Some(slot)
            }
            _ => None,
        };
        let must_read = self.must_read_first(&survey.tables);
        let moment =
            if must_read { Some(self.take_snapshot(&survey, created.as_ref()).await?) } else { None };
        self.place_lanes(&survey, created.as_ref(), moment.as_ref().map(|moment| moment.cut)).await?;
        // What is written during a long snapshot should not keep a job that catches up from ending.
        // openGauss numbers a commit before it logs it, so there the WAL may not be past the cut yet.
        let horizon = match replication.is_some() && !self.connection.dialect().is_opengauss() {
            true => Some(catalog::settled_wal_position(self.connection).await?),
            false => None,
        };
        Ok(Ready { survey, replication, horizon, moment })
    }

    /// Records the job's tables, and its intent to create a slot, before anything is created.
    async fn admit(&mut self, survey: &Survey, owner: &Owner) -> Result<()> {
        let requests = Rereads::of(self.control.state_dir.as_deref()).pending()?;
        for lane in self.outlet.lanes() {
            admission::admit(lane, owner, self.source, survey, &requests)?;
        }
        self.outlet.checkpoint(Scope::All).await?;
        requests.into_iter().try_for_each(|request| request.dismiss())?;

        self.memory
            .tables
            .get_or_insert_default()
            .extend(survey.tables.iter().map(|table| table.name().clone()));
        let lanes = &*self.outlet.lanes();
        self.control.activity.update(|report| {
            let mut earlier: HashMap<_, _> =
                report.tables.drain(..).map(|table| (table.table.clone(), table)).collect();
            report.tables.extend(survey.tables.iter().map(|captured| {
                let table = captured.name().to_string();
                let done = !is_unread(lanes, captured);
                TableReport {
                    done,
                    ..earlier.remove(&table).unwrap_or(TableReport { table, ..TableReport::default() })
                }
            }));
        });
        Ok(())
    }

    /// Snapshot rows must sort after all that a sink holds. If that is more than its checkpoint
    /// says, the stream catches up first, dropping the changes of the tables that are yet to be read.
    fn must_read_first(&mut self, tables: &[Arc<Captured>]) -> bool {
        let can_skip = !self.connection.dialect().is_opengauss();
        let lanes = &*self.outlet.lanes();
        let is_half_read = |table: &Arc<Captured>| {
            let mut entries = lanes.iter().filter_map(|lane| lane.table(table.name()));
            entries.any(|entry| !entry.spans.is_complete() && !entry.is_blank())
        };
        let is_ahead =
            |lane: &Progress| (lane.overrun || lane.partial.is_some()) && !(can_skip && lane.is_blank());
        tables.iter().any(|table| is_unread(lanes, table))
            && (tables.iter().any(is_half_read) || !lanes.iter().any(is_ahead))
    }

    async fn take_snapshot(&mut self, survey: &Survey, created: Option<&NewSlot>) -> Result<Moment> {
        let endpoint = self.connection.endpoint().clone();
        let is_cut = self.source.startup != StartupMode::SnapshotOnly;
        // The temporary slot is needed only until its snapshot has been adopted.
        let mut spare = None;
        let slot = match created {
            _ if !is_cut || self.connection.dialect().is_opengauss() => None,
            Some(slot) => Some(slot.clone()),
            None => {
                let spare = spare.insert(Replication::open(self.connection, false).await?);
                Some(tenancy::create_slot(self.connection, spare, self.source, SlotKind::Temporary).await?)
            }
        };
        let (view, snapshot) =
            View::share(&endpoint, slot.as_ref().and_then(|slot| slot.snapshot.as_deref())).await?;
        if is_cut && snapshot.csn.is_some() {
            catalog::secure_commits(self.connection).await?;
        }
        let cut = slot.map(|slot| Cut::Lsn(slot.consistent_point)).or(snapshot.csn.map(Cut::Csn));
        let cut = cut.filter(|_| is_cut && !fail_point::is_set("no-cut")).unwrap_or(Cut::Empty);
        let tables = survey.tables.iter().map(|table| table.name().clone()).collect();
        Ok(Moment { endpoint, view, snapshot, cut, tables })
    }

    /// Gives a position to each lane that has none, and moves those that are owed nothing up to the cut.
    async fn place_lanes(
        &mut self,
        survey: &Survey,
        created: Option<&NewSlot>,
        cut: Option<Cut>,
    ) -> Result<()> {
        let mut start = created
            .map(|slot| slot.consistent_point)
            .or(survey.slot.as_ref().and_then(|slot| slot.confirmed));
        let skips_backlog = self.source.startup == StartupMode::Latest && created.is_none();
        if self.outlet.lanes().iter().any(|lane| lane.position.is_none())
            && (start.is_none() || skips_backlog)
        {
            start = Some(catalog::wal_position(self.connection).await?);
        }
        for lane in self.outlet.lanes() {
            lane.position = lane.position.or(start);
            if let Some(point) = cut.and_then(Cut::point).filter(|_| lane.is_blank()) {
                lane.advance(point, None);
                lane.overrun = false;
            }
        }
        Ok(())
    }

    async fn follow(
        &mut self,
        replication: Replication,
        horizon: Option<Lsn>,
        survey: &Survey,
        lookout: &Lookout,
    ) -> Result<Ending> {
        let horizon = match horizon {
            Some(horizon) => horizon,
            None => catalog::settled_wal_position(self.connection).await?,
        };
        let from = self.outlet.lanes().iter().filter_map(|lane| lane.position).min().unwrap_or_default();
        let mut decoder = self.source.plugin.decoder(DecoderSetup {
            opengauss: self.connection.dialect().is_opengauss(),
            charset: self.raw_charset(survey).unwrap_or(Charset::UTF8),
            publication: survey.publication_name.clone().unwrap_or_default(),
        });
        let started = self.start_stream(replication, &mut *decoder, survey, from).await;
        // The server would silently skip ahead if someone had moved the slot since the first check.
        let slot = Slot::find(self.connection, &self.source.slot).await?;
        continuity::check_slot(self.outlet.lanes(), &self.source.slot, slot.as_ref())?;
        let stream = started?;

        tracing::info!("streaming from {from} with {}", self.source.plugin.name());
        let has_unread = survey.tables.iter().any(|table| is_unread(self.outlet.lanes(), table));
        let at_horizon =
            has_unread.then_some(Ending::Again).or(self.control.until_caught_up.then_some(Ending::Finished));
        if at_horizon.is_some() && !self.source.plugin.has_exact_keepalives() {
            catalog::mark_wal(self.connection).await?;
        }
        let Self { source, control, ref mut connection, ref mut outlet, .. } = *self;
        let feed = Feed::new(stream, decoder, control.state_dir.clone());
        let follower = Follower::new(source, control, connection, &mut **outlet, survey, lookout, from)?;
        let outcome = follower.run(feed, Horizon { position: horizon, ending: at_horizon }).await;
        outcome
            .map_err(|error| continuity::explain_lost_publication(error, survey.publication_name.as_deref()))
    }

    async fn start_stream(
        &mut self,
        mut replication: Replication,
        decoder: &mut dyn Decoder,
        survey: &Survey,
        from: Lsn,
    ) -> Result<ReplicationStream> {
        let source = self.source;
        let interval =
            source.heartbeat_interval.map_or(source.status_interval, |beat| beat.min(source.status_interval));
        loop {
            let walsender = replication.backend_pid();
            let refusal = match replication.start(&source.slot, from, &decoder.options(), interval).await {
                Ok(stream) => {
                    self.memory.walsender = Some(walsender);
                    return Ok(stream);
                }
                Err(refusal) => refusal,
            };
            let Some(loss) = decoder.drop_refused_option(&refusal) else { return Err(refusal) };
            self.memory.heed(vec![Finding::warning(loss)])?;
            replication = self.open_replication(survey).await?;
        }
    }

    async fn open_replication(&mut self, survey: &Survey) -> Result<Replication> {
        let raw = self.raw_charset(survey).is_some();
        Replication::open(self.connection, raw).await
    }

    /// The database's encoding, if we convert from it ourselves. Unlike the server, we can then
    /// name the column of a byte that does not convert.
    fn raw_charset(&self, survey: &Survey) -> Option<Charset> {
        let can_name_publication = survey.publication_name.as_deref().is_none_or(str::is_ascii);
        Charset::for_server_encoding(self.connection.server_encoding())
            .filter(|_| self.source.plugin != Plugin::Pgoutput || can_name_publication)
    }

    async fn leave(&mut self) -> Result<()> {
        let slot = &self.source.slot;
        if !self.source.drop_slot_on_stop {
            tracing::info!(
                "slot {slot} keeps WAL on the server until the job runs again, or until `gauss-cdc drop`"
            );
            return Ok(());
        }
        for lane in self.outlet.lanes() {
            lane.detach(self.source.startup.reads_tables());
        }
        self.outlet.checkpoint(Scope::All).await?;
        tenancy::remove_slot(self.connection, slot).await
    }
}

fn is_unread(lanes: &[Progress], table: &Captured) -> bool {
    lanes.iter().any(|lane| lane.table(table.name()).is_some_and(|entry| !entry.spans.is_complete()))
}
