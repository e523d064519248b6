//! Says which of a target's triggers the sink's writes fire.

use super::catalog::TargetTable;
use super::form::join;
use super::link::Link;
use crate::job::JdbcSink;
use crate::model::{Error, Result, Table};
use crate::server::{Connection, quote_literal};

/// Silences triggers if the source's table has one of the same name, as after a restored dump: its work is in the
/// changes already.
pub async fn silence_twins(
    options: &JdbcSink,
    link: &mut Link,
    source: &Table,
    target: &TargetTable,
) -> Result<()> {
    let names =
        join(target.triggers.iter().filter(|it| it.fires_ordinarily), ", ", |it| quote_literal(&it.name));
    let is_open =
        options.fire_triggers.is_none() && !link.is_replica() && !link.ddl_commits() && !names.is_empty();
    let Some((endpoint, oid)) = options.source.as_ref().zip(source.id()).filter(|_| is_open) else {
        return Ok(());
    };
    let sql = format!(
        "SELECT 1 FROM pg_catalog.pg_trigger WHERE tgrelid = {oid} AND tgenabled IN ('O', 'A') AND tgname IN ({names})"
    );
    if !Connection::open(endpoint).await?.query(&sql, &[]).await?.is_empty() && !link.become_replica().await?
    {
        return Err(Error::invalid_job(
            "it has a trigger of the source's table, which would do its work a second time. Disable that, or as an \
             administrator run ALTER ROLE … SET session_replication_role = replica for the sink's user. To have it \
             fire, set fire_triggers = true",
        ));
    }
    Ok(())
}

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
