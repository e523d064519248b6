//! Getting hold of the job's slot, and giving it up. No wait here is silent.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::job::{DatabaseSource, StartupMode};
use crate::model::{Error, ErrorKind, Lsn, Result};
use crate::server::catalog::{self, OpenWrites};
use crate::server::{Connection, Marks, NewSlot, Replication, Slot, SlotKind};
use crate::source::{Activity, Phase, Waiting};

const POLL: Duration = Duration::from_millis(50);
const STANDBY_POLL: Duration = Duration::from_millis(500);
/// How long a walsender gets to notice that its client has exited.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// How long it gets when the connection was lost without a trace: past both servers' timeouts.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(75);
/// How long a wait lasts before it is logged, and then between two logs.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(10);

/// Marks the slot as taken. A standby instance first waits until no other instance runs.
pub async fn reserve(
    connection: &mut Connection,
    source: &DatabaseSource,
    activity: &Activity,
) -> Result<()> {
    let name = &source.slot;
    if source.startup == StartupMode::SnapshotOnly {
        return Ok(());
    }
    let mut is_reserved = Slot::try_reserve(connection, name).await?;
    while source.standby
        && (!is_reserved || Slot::find(connection, name).await?.is_some_and(|slot| slot.active))
    {
        if activity.enter(Phase::Standby) {
            tracing::info!("standing by: waiting for another instance to give up slot {name}");
        }
        sleep(STANDBY_POLL).await;
        activity.touch();
        is_reserved = is_reserved || Slot::try_reserve(connection, name).await?;
    }
    activity.enter(Phase::Starting);
    Ok(())
}

/// Returns the slot once nobody streams from it. `own_walsender` is the one that we last used.
pub async fn wait_until_free(
    connection: &mut Connection,
    name: &str,
    mut slot: Option<Slot>,
    own_walsender: Option<u64>,
) -> Result<Option<Slot>> {
    let (started, mut next_log) = (Instant::now(), QUIET_WAIT);
    while let Some(Slot { active: true, active_pid, .. }) = slot {
        let may_be_ours = own_walsender.is_some() && active_pid.is_none_or(|pid| Some(pid) == own_walsender);
        let holder = active_pid.map(|pid| format!(" by process {pid}")).unwrap_or_default();
        if started.elapsed() > if may_be_ours { OUTAGE_PATIENCE } else { EXIT_PATIENCE } {
            return Err(Error::transient(format!(
                "slot {name} is in use{holder}. Stop the job that reads it, give this one its own slot.name, \
                 or set slot.standby = true to wait for it"
            )));
        }
        if let Some(pid) = active_pid.filter(|_| may_be_ours) {
            Slot::evict(connection, pid).await?;
        }
        if started.elapsed() > next_log {
            tracing::info!("waiting for slot {name}, which is in use{holder}");
            next_log += REMINDER;
        }
        sleep(POLL).await;
        slot = Slot::find(connection, name).await?;
    }
    Ok(slot)
}

/// Creates the job's slot, or a temporary one for the sake of its snapshot.
pub async fn create(
    connection: &mut Connection,
    replication: &mut Replication,
    source: &DatabaseSource,
    kind: SlotKind,
) -> Result<NewSlot> {
    const UNDEFINED_FILE: &str = "58P01";
    let name = match kind {
        SlotKind::Permanent => source.slot.clone(),
        SlotKind::Temporary => format!("{:.40}_cut_{}", source.slot, replication.backend_pid()),
    };
    let waiter = format!("slot {name}");
    let writes = OpenWrites::hiding_ddl_from_a_new_slot(connection).await?;
    outlast(connection, writes, &waiter).await?;
    let plugin = source.plugin.name();
    let mut creation = pin!(replication.create_slot(&name, plugin, kind));
    let (mut patience, mut wait) = (QUIET_WAIT, None);
    loop {
        match timeout(patience, &mut creation).await {
            Ok(Err(error)) if error.sqlstate() == Some(UNDEFINED_FILE) => {
                return Err(error.with_kind(ErrorKind::InvalidJob).advise(plugin_advice(plugin)));
            }
            Ok(outcome) => {
                return outcome.map_err(|error| error.context(format_args!("cannot create slot {name}")));
            }
            Err(_) => patience = REMINDER,
        }
        if connection.is_standby() {
            let reason = format!("{waiter} is waiting for the primary to log which transactions are running");
            tracing::warn!("{reason}. If it is idle, run there: SELECT pg_log_standby_snapshot();");
            wait.get_or_insert_with(|| Activity::current().wait(&reason));
        } else {
            report_wait(&waiter, &OpenWrites::now(connection).await?, &mut wait);
        }
    }
}

/// A position past every commit so far, which the job's stream is sure to reach soon.
pub async fn horizon(connection: &mut Connection, source: &DatabaseSource) -> Result<Lsn> {
    let horizon = catalog::settled_wal_position(connection).await?;
    if !source.plugin.has_exact_keepalives() {
        catalog::mark_wal(connection).await?;
    }
    Ok(horizon)
}

/// The same for a job in another process, which is made to checkpoint there even if it is at rest.
pub async fn aim(connection: &mut Connection, source: &DatabaseSource) -> Result<Lsn> {
    let horizon = horizon(connection, source).await?;
    if source.skips_marked {
        Marks::nudge(connection).await?;
    }
    Ok(horizon)
}

/// Waits until these transactions have ended. The log says that `waiter` is waiting.
pub async fn outlast(connection: &mut Connection, mut writes: OpenWrites, waiter: &str) -> Result<()> {
    let (mut patience, mut wait) = (QUIET_WAIT, None);
    while !writes.end_within(connection, std::mem::replace(&mut patience, REMINDER)).await? {
        report_wait(waiter, &writes, &mut wait);
    }
    Ok(())
}

fn report_wait(waiter: &str, writes: &OpenWrites, wait: &mut Option<Waiting>) {
    let sessions = writes.describe();
    let reason = if sessions.is_empty() {
        let reason = format!("{waiter} is waiting for the server");
        tracing::info!("{reason}");
        reason
    } else {
        let reason = format!("{waiter} is waiting for open write transactions to end: {sessions}");
        tracing::warn!("{reason}");
        reason
    };
    wait.get_or_insert_with(|| Activity::current().wait(&reason)).explain(&reason);
}

pub fn plugin_advice(plugin: &str) -> String {
    format!("Install the plugin {plugin} on the server, or set decoding.plugin.name = pgoutput")
}

/// Drops the slot, if it exists.
pub async fn remove(connection: &mut Connection, name: &str) -> Result<()> {
    let slot = Slot::find(connection, name).await?;
    if wait_until_free(connection, name, slot, None).await?.is_some() {
        Slot::remove(connection, name).await?;
        tracing::info!("dropped slot {name}");
    } else {
        tracing::warn!(
            "the server has no slot {name}. If the job's slot has another name, it still keeps WAL"
        );
    }
    Ok(())
}

/// Whether the slot can be reserved, given a moment for an instance that has just exited.
pub async fn reserve_soon(connection: &mut Connection, name: &str) -> Result<bool> {
    let started = Instant::now();
    while !Slot::try_reserve(connection, name).await? {
        if started.elapsed() > EXIT_PATIENCE {
            return Ok(false);
        }
        sleep(POLL).await;
    }
    Ok(true)
}
