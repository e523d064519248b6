//! `check`: everything that would keep a job from running.

use super::ledger::Ledger;
use super::sinks;
use super::state::StateDirectory;
use crate::job::{Job, SourceSpec};
use crate::model::Error;
use crate::source::Finding;
use crate::source::database::{self, Inspection};

/// Looks at the job's source, state and sinks, and reports every problem at once. Changes nothing.
pub async fn check(job: &Job) -> Vec<Finding> {
    let mut problems = Vec::new();
    let mut note = |error| problems.push(Finding::error(error));
    let state = StateDirectory::new(&job.state_dir);
    // A state that cannot be written still tells that this is no first run.
    let mut ledger = Ledger::new(job.id());
    let read = state.ledger(job.id()).map(|stored| ledger = stored);
    state.check_writable().and(read).unwrap_or_else(&mut note);
    let Inspection { findings, tables } = match &job.source {
        SourceSpec::Database(source) => {
            // The state of a standby instance is out of date by design.
            let in_state = job.sinks.iter().map(|sink| &sink.id).filter(|_| !source.standby);
            database::inspect(source, &ledger.progress(in_state).map_err(&mut note).unwrap_or_default()).await
        }
        #[cfg(feature = "kafka")]
        SourceSpec::Kafka(source) => {
            let problems = crate::source::kafka::check(source).await.err();
            Inspection { findings: problems.into_iter().map(Finding::error).collect(), tables: Vec::new() }
        }
    };
    for mut named in sinks::of_job(job, Vec::new()).map_err(&mut note).unwrap_or_default() {
        let context = named.context(job.id(), &tables, !ledger.sinks.contains_key(&named.id));
        if let Err(error) = async { named.sink.check(&context?).await }.await {
            for problem in error.to_string().lines() {
                note(Error::invalid_job(format!("sink {}: {problem}", named.id)));
            }
        }
    }
    let plain = job.sinks.iter().filter(|sink| !sink.kind.keeps_checkpoint());
    problems.extend(plain.flat_map(|sink| sinks::limits_of_plain(job, &sink.id)).map(Finding::warning));
    findings.into_iter().chain(problems).collect()
}
