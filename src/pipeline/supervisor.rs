//! Runs a source again after each outage, with back-off.

use std::time::Duration;

use super::outlet::Sinks;
use super::watched::Watched;
use crate::job::Env;
use crate::model::{ErrorKind, Result};
use crate::source::{Control, Phase, Source};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn supervise<S: Source>(
    mut source: S,
    sinks: Sinks<'_, S::Progress>,
    env: &Env,
    control: &Control,
) -> Result<()> {
    let mut outlet = Watched::new(sinks, control.activity.clone());
    let (mut failures, mut has_run, mut retries) = (0, false, env.retries);
    loop {
        let attempt = control.activity.clone().within(async {
            source.attempt(&mut outlet, control).await?;
            control.stop.run_until_cancelled(outlet.sinks.finish()).await.unwrap_or(Ok(()))
        });
        let Err(error) = attempt.await else { return outlet.sinks.close().await };
        let headway = outlet.sinks.salvage(source.progress()).await;
        if let Err(further) = outlet.sinks.close().await {
            tracing::warn!("cannot close a sink: {further}");
        }
        let sinks_got_on = outlet.end_attempt(headway.sink_failed);
        let phase = control.activity.phase();
        has_run |= matches!(phase, Phase::Snapshot | Phase::Streaming)
            || control.activity.update(|report| report.changes > 0);
        match error.kind() {
            ErrorKind::Transient => {}
            ErrorKind::Closed => {
                // The job's other sources too.
                control.stop.cancel();
                return Ok(());
            }
            // The job was good when it started, so it has failed while running.
            ErrorKind::InvalidJob if has_run => return Err(error.with_kind(ErrorKind::Fatal)),
            ErrorKind::InvalidJob | ErrorKind::Fatal => return Err(error),
        }
        let source_got_on = headway.committed_changes || matches!(phase, Phase::Streaming | Phase::Standby);
        if sinks_got_on || (source_got_on && !headway.sink_failed) {
            failures = 0;
        }
        if has_run || phase == Phase::Standby {
            retries = env.retries_once_running;
        }
        if failures >= retries {
            return Err(if failures == 0 {
                error
            } else {
                error.context(format_args!("giving up after {} tries", failures + 1))
            });
        }
        let pause = env
            .retry_interval
            .saturating_mul(1 << failures.min(16))
            .min(LONGEST_PAUSE.max(env.retry_interval));
        failures += 1;
        tracing::warn!("{error}; retry {failures} of {retries} in {} s", pause.as_secs());
        control.activity.note_error(&error);
        control
            .activity
            .update(|report| (report.phase, report.retries) = (Phase::Retrying, report.retries + 1));
        if control.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
            return Ok(());
        }
    }
}
