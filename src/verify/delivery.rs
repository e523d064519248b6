//! How far the jobs that write to a table have come.
//!
//! A job has passed a WAL position, for one table, once its checkpoint or its slot is there, it has read the table,
//! and its sink holds no changes back. If a job in the other direction writes to the source, the target may be the
//! side that is ahead, so that job must pass the target's position too.

use std::collections::{HashMap, HashSet};

use super::sides::{Input, Sides};
use crate::coordinator::Progress;
use crate::job::{Job, StartupMode};
use crate::model::{Error, Lsn, Result};
use crate::pipeline::{Pipeline, SinkState};
use crate::server::catalog;
use crate::server::{Connection, Marks, Slot};
use crate::sink::jdbc::{Standing, Target, TargetName};
use crate::source::database::aim;

/// What is remembered from table to table.
#[derive(Default)]
pub struct Missed {
    /// By slot, a position that was waited for in vain. It is not waited for again.
    horizons: HashMap<String, Lsn>,
    warnings: HashSet<String>,
}

impl Missed {
    fn warn(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}

pub struct Delivery<'a> {
    job: &'a Job,
    /// Whether rows are to be repaired, which takes proof that nothing is on its way.
    is_strict: bool,
    missed: &'a mut Missed,
    writers: Vec<Writer>,
}

/// A job that is waited for.
struct Writer {
    slot: String,
    kind: Kind,
    horizon: Lsn,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The source of this input, and of those with the same connection.
    Running(usize),
    /// The same, which is run for the purpose.
    Stopped(usize),
    /// A running job from the target to the source.
    Returning,
}

/// Why a job has not passed its horizon.
pub struct Lag {
    writer: usize,
    reason: String,
    /// Whether that is what an earlier table waited for in vain.
    pub is_old: bool,
    /// Whether the job has stopped since it was found.
    pub has_stopped: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(job: &'a Job, is_strict: bool, missed: &'a mut Missed) -> Self {
        Self { job, is_strict, missed, writers: Vec::new() }
    }

    /// Whether there is no job to wait for.
    pub fn is_over(&self) -> bool {
        self.writers.is_empty()
    }

    pub async fn find_jobs(&mut self, sides: &mut Sides<'_, '_>) -> Result<()> {
        let Sides { sources, tables, target, name, .. } = sides;
        let mut first = 0;
        self.writers.clear();
        for inputs in tables.chunk_by(|left, right| left.source == right.source) {
            let connection = &mut sources[inputs[0].source];
            let id = inputs[0].state().id;
            let standing = Standing::read(inputs[0].options, &mut **target, &id, name).await;
            let kind = self.kind_of(first, &inputs[0], connection, standing.ok()).await?;
            let slot = inputs[0].lane.id().to_owned();
            self.writers.extend(kind.map(|kind| Writer { slot, kind, horizon: Lsn::default() }));
            self.find_ways_back(inputs, connection, &mut **target).await?;
            first += inputs.len();
        }
        Ok(())
    }

    async fn kind_of(
        &mut self,
        index: usize,
        input: &Input<'_>,
        connection: &mut Connection,
        standing: Option<Standing>,
    ) -> Result<Option<Kind>> {
        let (name, state) = (input.lane.id(), input.state());
        let slot = find_slot(connection, name).await?;
        let is_running = is_running(connection, name, slot.as_ref(), Some(&state)).await?;
        if is_running && state.progress(standing.and_then(|it| it.checkpoint).as_ref()).is_none() {
            let unknown = format!(
                "job {name} is running, but no checkpoint of this sink is at hand to tell whether it has read every \
                 table. Give the --state that it runs with. If the rows go through Kafka, any may still be on its way"
            );
            if self.is_strict {
                return Err(Error::invalid_job(unknown));
            }
            self.missed.warn(unknown);
        }
        match slot {
            _ if is_running => Ok(Some(Kind::Running(index))),
            None if self.is_strict && input.would_repeat_rows() => Err(Error::invalid_job(format!(
                "{} has no key, and the job's snapshot would add its rows once more. Run the job first",
                input.captured.name()
            ))),
            None => Ok(None),
            Some(_) if self.is_strict && (state.progress(None).is_none() || self.job.uses_stdout()) => {
                Err(Error::invalid_job(format!(
                    "job {name} must catch up before rows are repaired. Start it, or if it prints nothing give the \
                     --state that it runs with"
                )))
            }
            Some(_) if self.is_strict => Ok(Some(Kind::Stopped(index))),
            Some(_) => {
                self.missed.warn(format!(
                    "job {name} is not running, so any change that it has yet to deliver shows as a difference"
                ));
                Ok(None)
            }
        }
    }

    async fn find_ways_back(
        &mut self,
        inputs: &[Input<'_>],
        source: &mut Connection,
        target: &mut dyn Target,
    ) -> Result<()> {
        let Some((marks, target)) = Marks::find(source).await?.zip(target.copier()) else { return Ok(()) };
        for table in inputs.iter().map(|input| input.captured.name()) {
            for name in marks.feeds_of(table.schema(), table.table()).map(|feed| &feed.writer) {
                let Some(slot) = find_slot(target, name).await? else { continue };
                let stopped =
                    format!("job {name} goes the other way and is not running, so the target may be newer");
                match is_running(target, name, Some(&slot), None).await? {
                    true => self.writers.push(Writer {
                        slot: name.clone(),
                        kind: Kind::Returning,
                        horizon: Lsn::default(),
                    }),
                    false if self.is_strict => {
                        return Err(Error::invalid_job(format!("{stopped}. Start that job, or drop it")));
                    }
                    false => self.missed.warn(stopped),
                }
            }
        }
        Ok(())
    }

    /// Has each job waited for until it has passed all that is committed by now.
    pub async fn aim(&mut self, sides: &mut Sides<'_, '_>) -> Result<()> {
        for writer in &mut self.writers {
            match writer.kind {
                Kind::Running(index) => {
                    let Input { source, lane, .. } = sides.tables[index];
                    let (connection, Some(source)) = (&mut sides.sources[source], lane.database()) else {
                        continue;
                    };
                    writer.horizon = aim(connection, source).await?;
                }
                Kind::Stopped(_) => {
                    tracing::info!("job {} is stopped, so it runs now until it has caught up", writer.slot);
                    let job = self.job.clone().with_only_source(&writer.slot)?;
                    let caught_up = Box::pin(Pipeline::new(job).until_caught_up(true).run()).await;
                    caught_up.map_err(|error| error.context("the job cannot catch up"))?;
                }
                Kind::Returning => {
                    let Some(connection) = sides.target.copier() else { continue };
                    writer.horizon = catalog::settled_wal_position(connection).await?;
                    Marks::nudge(connection).await?;
                }
            }
        }
        Ok(())
    }

    /// `None` once every job is there.
    pub async fn lag(&mut self, sides: &mut Sides<'_, '_>) -> Result<Option<Lag>> {
        for (writer, Writer { slot, kind, horizon }) in self.writers.iter().enumerate() {
            let (connection, input) = match *kind {
                Kind::Running(index) | Kind::Stopped(index) => {
                    (Some(&mut sides.sources[sides.tables[index].source]), Some(&sides.tables[index]))
                }
                Kind::Returning => (sides.target.copier(), None),
            };
            let Some(connection) = connection else { continue };
            let (found, state) = (find_slot(connection, slot).await?, input.map(Input::state));
            let confirmed = found.as_ref().and_then(|slot| slot.confirmed);
            let stored = state.as_ref().and_then(|state| state.progress(None)?.position);
            let position = confirmed.max(stored).unwrap_or_default();
            if position < *horizon {
                let is_old = self.missed.horizons.get(slot).is_some_and(|missed| position < *missed);
                let reason = match confirmed {
                    Some(_) => format!("job {slot} is {} bytes of WAL behind", horizon.0 - position.0),
                    None => format!("job {slot} is not streaming yet"),
                };
                let has_stopped = !is_running(connection, slot, found.as_ref(), state.as_ref()).await?;
                return Ok(Some(Lag { writer, reason, is_old, has_stopped }));
            }
            if let Some(input) = input
                && let Some(reason) = held_back(input, sides.tables, sides.target, sides.name).await?
            {
                return Ok(Some(Lag { writer, reason, is_old: false, has_stopped: false }));
            }
        }
        Ok(None)
    }

    /// Returns the reason.
    pub fn give_up(&mut self, lag: Lag) -> String {
        if let Some(writer) = self.writers.get(lag.writer).filter(|_| !lag.is_old) {
            self.missed.horizons.insert(writer.slot.clone(), writer.horizon);
        }
        lag.reason
    }
}

/// Why the target may lack changes of the input's source that the job has passed.
async fn held_back(
    input: &Input<'_>,
    all: &[Input<'_>],
    target: &mut dyn Target,
    name: &TargetName,
) -> Result<Option<String>> {
    let (slot, state) = (input.lane.id(), input.state());
    let standing = match Standing::read(input.options, target, &state.id, name).await {
        Ok(standing) => standing,
        Err(error) if error.is_retryable() => return Err(error),
        // The job may just have dropped a staging table.
        Err(error) => return Ok(Some(error.to_string())),
    };
    let has_all = |progress: Progress| {
        all.iter().filter(|it| it.source == input.source).all(|it| progress.follows(it.captured.name()))
    };
    Ok(match () {
        () if !state.progress(standing.checkpoint.as_ref()).is_none_or(has_all) => {
            Some(format!("job {slot} has yet to read the table"))
        }
        () if standing.holds_back => Some(format!("job {slot} is holding changes of the table back")),
        () => None,
    })
}

/// The slot is idle during a snapshot, and the connections are gone during an outage.
async fn is_running(
    connection: &mut Connection,
    name: &str,
    slot: Option<&Slot>,
    state: Option<&SinkState>,
) -> Result<bool> {
    Ok(state.is_some_and(|state| state.is_running)
        || slot.is_some_and(|slot| slot.active)
        || Slot::is_reserved(connection, name).await?)
}

/// Slots are named across the server, so one of this name may be another database's.
async fn find_slot(connection: &mut Connection, name: &str) -> Result<Option<Slot>> {
    Ok(Slot::find(connection, name).await?.filter(|slot| slot.database == connection.endpoint().database))
}

impl Input<'_> {
    fn state(&self) -> SinkState {
        SinkState::read(self.lane, self.sink)
    }

    /// Whether a first run would add the rows to those that the target has.
    fn would_repeat_rows(&self) -> bool {
        let is_keyless = self.plan.table.key().is_empty() && self.options.primary_keys.is_empty();
        is_keyless && self.lane.database().is_some_and(|source| source.startup == StartupMode::Initial)
    }
}
