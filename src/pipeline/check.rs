//! `check`: everything that would keep a job from running.

use super::ledger::Ledger;
use super::state::{CUSTOM_STORE, StateDirectory};
use super::{Pipeline, sinks};
use crate::job::{Job, SourceSpec};
use crate::model::Error;
use crate::source::Finding;
use crate::source::database::{self, Inspection};

/// Looks at the job's source, state and sinks, and reports every problem at once. Changes nothing.
pub async fn check(job: &Job) -> Vec<Finding> {
    Pipeline::new(job.clone()).check().await
}

impl Pipeline {
    /// As [`check`](fn@check), with the sinks and the checkpoint store that this pipeline would run with.
    pub async fn check(&mut self) -> Vec<Finding> {
        let (job, mut problems) = (&self.job, Vec::new());
        let mut note = |error| problems.push(Finding::error(error));
        let stored = match &mut self.store {
            Some(store) => store
                .load()
                .await
                .and_then(|stored| {
                    stored.map(|stored| Ledger::open(&stored, job.id(), CUSTOM_STORE)).transpose()
                })
                .map_err(&mut note)
                .ok()
                .flatten(),
            None => {
                let state = StateDirectory::new(&job.state_dir);
                // A state that cannot be written still tells that this is no first run.
                let mut stored = None;
                let read = state.ledger(job.id()).map(|ledger| stored = Some(ledger));
                state.check_writable().and(read).unwrap_or_else(&mut note);
                stored
            }
        };
        let ledger = stored.unwrap_or_else(|| Ledger::new(job.id()));
        let is_custom = !self.sinks.is_empty();
        if is_custom {
            sinks::check_same_transforms(job).unwrap_or_else(&mut note);
        }
        let sinks = if is_custom { &mut self.sinks } else { &mut sinks::of_job(job) };
        let Inspection { findings, tables } = match &job.source {
            SourceSpec::Database(source) => {
                // The state of a standby instance is out of date by design.
                let in_state = sinks.iter().map(|sink| &sink.id).filter(|_| !source.standby);
                let progress = ledger.progress(in_state).map_err(&mut note).unwrap_or_default();
                database::inspect(source, &progress).await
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
        for named in sinks {
            let context = named.context(&job, &tables, !ledger.sinks.contains_key(&named.id));
            if let Err(error) = async { named.sink.check(&context?).await }.await {
                for problem in error.to_string().lines() {
                    note(Error::invalid_job(format!("sink {}: {problem}", named.id)));
                }
            }
        }
        // A custom sink tells what it can do only once it is open.
        let plain = job.sinks.iter().filter(|sink| !is_custom && !sink.kind.keeps_checkpoint());
        problems.extend(plain.flat_map(|sink| sinks::limits_of_plain(job, &sink.id)).map(Finding::warning));
        findings.into_iter().chain(problems).collect()
    }
}
