//! Runs a source again after each outage, with back-off.

use std::time::Duration;

use super::outlet::Sinks;
use crate::job::Env;
use crate::model::{ErrorKind, Result};
use crate::source::{Control, Phase, Source};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn supervise<S: Source>(
    mut source: S,
    mut sinks: Sinks<'_, S::Progress>,
    env: &Env,
    control: &Control,
) -> Result<()> {
    let (mut failures, mut has_run) = (0, false);
    loop {
        let Err(error) = source.attempt(&mut sinks, control).await else { return Ok(()) };
        let headway = sinks.salvage(source.progress()).await;
        let phase = control.activity.phase();
        has_run |= matches!(phase, Phase::Snapshot | Phase::Streaming)
            || control.activity.update(|report| report.changes > 0);
        match error.kind() {
            ErrorKind::Transient => {}
            ErrorKind::Closed => return Ok(()),
            // The job was good when it started, so it has failed while running.
            ErrorKind::InvalidJob if has_run => return Err(error.with_kind(ErrorKind::Fatal)),
            ErrorKind::InvalidJob | ErrorKind::Fatal => return Err(error),
        }
        if headway.committed_changes
            || (matches!(phase, Phase::Streaming | Phase::Standby) && !headway.sink_failed)
        {
            failures = 0;
        }
        if failures == env.retries {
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
        tracing::warn!("{error}; retry {failures} of {} in {} s", env.retries, pause.as_secs());
        control
            .activity
            .update(|report| (report.phase, report.retries) = (Phase::Retrying, report.retries + 1));
        if control.stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
            return Ok(());
        }
    }
}
