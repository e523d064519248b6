//! Says which of a target's triggers the sink's writes fire.

use super::catalog::TargetTable;
use super::link::Link;
use crate::job::JdbcSink;
use crate::model::{Error, Result};

/// Fails if the job wants triggers silenced where they cannot be.
pub fn report(options: &JdbcSink, link: &Link, table: &TargetTable) -> Result<()> {
    for trigger in &table.triggers {
        let fires = if link.is_replica() { trigger.fires_on_replica } else { trigger.fires_ordinarily };
        let subject = format!("trigger {} of {}", trigger.name, table.name);
        match (options.fire_triggers, fires) {
            (Some(false), true) if link.ddl_commits() => {
                return Err(Error::invalid_job(format!(
                    "fire_triggers is false, but MySQL cannot silence {subject}. Drop the trigger, or the option"
                )));
            }
            (None, true) if options.marks_writes => {
                return Err(Error::invalid_job(format!(
                    "{subject} would fire on the sink's marked writes, and what it writes would never go back to the \
                     source. Set fire_triggers = false, or to true if the trigger leaves the copied tables alone"
                )));
            }
            (None, true) => {
                tracing::warn!("{subject} will fire on the sink's writes. To choose, set fire_triggers")
            }
            (None, false) => {
                tracing::warn!("{subject} will not fire on the sink's writes. To choose, set fire_triggers")
            }
            (Some(false), true) => tracing::warn!("{subject} will fire, since it is enabled for replicas"),
            (Some(true), false) => tracing::warn!("{subject} will not fire, since it is not enabled"),
            (Some(true), true) => tracing::info!("{subject} will fire"),
            (Some(false), false) => tracing::info!("{subject} will not fire"),
        }
    }
    Ok(())
}
