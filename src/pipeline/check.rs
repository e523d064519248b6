//! `check`: everything that would keep a job from running.

use std::collections::HashMap;
use std::sync::Arc;

use super::ledger::Ledger;
use super::state::{CUSTOM_STORE, StateDirectory};
use super::status::stale_tables;
use super::{Pipeline, sinks};
use crate::coordinator::Progress;
use crate::job::{DatabaseSource, Job, Lane, SinkKind, SinkSpec, SourceSpec};
use crate::model::{Error, Result, Table};
use crate::sink::jdbc::{self, schema::rehearse};
use crate::source::Finding;
use crate::source::database::{self, Inspection, PartlyLogged, Requests};
use crate::transform::Plan;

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
        let mut sent = HashMap::new();
        for lane in &lanes {
            let place = |finding: Finding| match lanes.len() {
                1 => finding,
                _ => finding.context(format_args!("source {}", lane.id())),
            };
            findings.extend(self.check_lane(lane, &mut sent).await.into_iter().map(place));
        }
        findings
    }

    /// `sent` gathers the tables that each sink gets from the lanes so far.
    async fn check_lane(&mut self, lane: &Lane, sent: &mut HashMap<String, Vec<Arc<Table>>>) -> Vec<Finding> {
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
        let Inspection { findings, tables, partly_logged } = match &lane.source {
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
                    ..Inspection::default()
                }
            }
        };
        let mut warnings = Vec::new();
        for (place, named) in sinks.iter_mut().enumerate() {
            let mut context = named.context(lane, &tables, !ledger.sinks.contains_key(&named.id));
            if let Ok(context) = &mut context {
                let sent = sent.entry(named.id.clone()).or_default();
                context.beside.clone_from(sent);
                sent.extend_from_slice(context.tables());
            }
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
        for sink in lane.sinks.iter().filter(|_| !is_custom) {
            problems.extend(partly_logged.iter().filter_map(|table| unlogged_key(sink, table)));
        }
        // A custom sink tells what it can do only once it is open.
        let plain = lane.sinks.iter().filter(|sink| !is_custom && !sink.kind.keeps_checkpoint());
        problems.extend(plain.flat_map(|sink| sinks::limits_of_plain(lane, &sink.id)).map(Finding::warning));
        findings.into_iter().chain(problems).chain(warnings).collect()
    }
}

/// The error if a delete would lack what the sink finds its row by. Other mistakes in the key are told elsewhere.
fn unlogged_key(sink: &SinkSpec, PartlyLogged { table, logged, fix }: &PartlyLogged) -> Option<Finding> {
    let SinkKind::Jdbc(options) = &sink.kind else { return None };
    if options.primary_keys.is_empty() || options.query.is_some() {
        return None;
    }
    let plan = Plan::new(&sink.transforms, table).ok()??;
    let needed = plan.needs_of_deletes(&jdbc::key(options, &plan.table).ok()?);
    let names = needed.iter().map(|&column| table.columns()[column].name());
    let unlogged = Vec::from_iter(names.filter(|name| !logged.iter().any(|it| it == name))).join(", ");
    (!unlogged.is_empty()).then(|| {
        Finding::error(format!(
            "sink {}: primary_keys needs the old values of {unlogged}, which the server does not log for {}. {fix} or \
             name the table's own key",
            sink.id,
            table.name()
        ))
    })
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
