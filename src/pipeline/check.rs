//! `check`: everything that would keep a job from running.

use super::ledger::Ledger;
use super::state::{CUSTOM_STORE, StateDirectory};
use super::status::stale_tables;
use super::{Pipeline, sinks};
use crate::coordinator::Progress;
use crate::job::{DatabaseSource, Job, Lane, SinkKind, SourceSpec};
use crate::model::{Error, Result};
use crate::sink::jdbc::schema::rehearse;
use crate::source::Finding;
use crate::source::database::{self, Inspection, Requests};

/// Looks at the job's sources, state and sinks, and reports every problem at once. Changes nothing.
pub async fn check(job: &Job) -> Vec<Finding> {
    Pipeline::new(job.clone()).check().await
}

impl Pipeline {
    /// As [`check`](fn@check), with the sinks and the checkpoint store that this pipeline would run with.
    pub async fn check(&mut self) -> Vec<Finding> {
        if let Err(error) = self.check_lanes() {
            return vec![Finding::error(error)];
        }
        let (lanes, mut findings) = (self.job.lanes.clone(), Vec::new());
        for lane in &lanes {
            let place = |finding: Finding| match lanes.len() {
                1 => finding,
                _ => finding.context(format_args!("source {}", lane.id())),
            };
            findings.extend(self.check_lane(lane).await.into_iter().map(place));
        }
        findings
    }

    async fn check_lane(&mut self, lane: &Lane) -> Vec<Finding> {
        let mut problems = Vec::new();
        let mut note = |error| problems.push(Finding::error(error));
        let stored = match &mut self.store {
            Some(store) => store
                .load()
                .await
                .and_then(|stored| {
                    stored.map(|stored| Ledger::open(&stored, lane.id(), CUSTOM_STORE)).transpose()
                })
                .map_err(&mut note)
                .ok()
                .flatten(),
            None => {
                let state = StateDirectory::of(lane);
                // A state that cannot be written still tells that this is no first run.
                let mut stored = None;
                let read = state.ledger(lane.id()).map(|ledger| stored = Some(ledger));
                state.check_writable().and(read).unwrap_or_else(&mut note);
                stored
            }
        };
        let ledger = stored.unwrap_or_else(|| Ledger::new(lane.id()));
        let is_custom = !self.sinks.is_empty();
        if is_custom {
            sinks::check_same_transforms(lane).unwrap_or_else(&mut note);
        }
        let sinks = if is_custom { &mut self.sinks } else { &mut sinks::of_lane(lane) };
        let Inspection { findings, tables } = match &lane.source {
            SourceSpec::Database(source) => {
                // The state of a standby instance is out of date by design.
                let in_state = sinks.iter().map(|sink| &sink.id).filter(|_| !source.standby);
                let progress = ledger.progress(in_state).map_err(&mut note).unwrap_or_default();
                let mut inspection = database::inspect(source, &progress).await;
                let stored = of_checkpoints(lane, source, &progress, &inspection.findings);
                inspection.findings.extend(stored.map_err(&mut note).unwrap_or_default());
                inspection
            }
            #[cfg(feature = "kafka")]
            SourceSpec::Kafka(source) => {
                let problems = crate::source::kafka::check(source).await.err();
                Inspection {
                    findings: problems.into_iter().map(Finding::error).collect(),
                    tables: Vec::new(),
                }
            }
        };
        let mut warnings = Vec::new();
        for (place, named) in sinks.iter_mut().enumerate() {
            let context = named.context(lane, &tables, !ledger.sinks.contains_key(&named.id));
            warnings.extend(named.find_shards().await.map(Finding::warning));
            let checked = async {
                let context = context?;
                named.sink.check(&context).await?;
                if let Some(SinkKind::Jdbc(sink)) =
                    lane.sinks.get(place).filter(|_| !is_custom).map(|it| &it.kind)
                    && sink.copies_schema
                {
                    let gaps = rehearse(sink, context.tables()).await?;
                    warnings.extend(
                        gaps.iter().map(|gap| Finding::warning(format!("sink {}: {}", named.id, gap.text))),
                    );
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = checked.await {
                for problem in error.to_string().lines() {
                    note(Error::invalid_job(format!("sink {}: {problem}", named.id)));
                }
            }
        }
        // A custom sink tells what it can do only once it is open.
        let plain = lane.sinks.iter().filter(|sink| !is_custom && !sink.kind.keeps_checkpoint());
        problems.extend(plain.flat_map(|sink| sinks::limits_of_plain(lane, &sink.id)).map(Finding::warning));
        findings.into_iter().chain(problems).chain(warnings).collect()
    }
}

/// What earlier runs have recorded as wrong, unless it has been `told` already.
fn of_checkpoints(
    lane: &Lane,
    source: &DatabaseSource,
    sinks: &[Progress],
    told: &[Finding],
) -> Result<Vec<Finding>> {
    if sinks.is_empty() {
        return Ok(Vec::new());
    }
    let requests = Requests::of(Some(StateDirectory::of(lane).path())).pending()?;
    let mut findings = Vec::new();
    let refusal = sinks.iter().find_map(|sink| sink.refusal.as_ref());
    if let Some(refusal) = refusal.filter(|it| !told.iter().any(|finding| finding.to_string().contains(*it)))
    {
        findings.push(match requests.is_empty() {
            true => Finding::error(format!("the job has refused to go on: {refusal}")),
            false => {
                Finding::warning(format!("a resnapshot has been asked for, after this refusal: {refusal}"))
            }
        });
    }
    for (table, why) in stale_tables(source, sinks)? {
        if !requests.iter().any(|request| request.table.to_string() == table) {
            findings.push(Finding::warning(format!(
                "{table} is stale until `gauss-cdc resnapshot` has it read again: {why}"
            )));
        }
    }
    Ok(findings)
}
