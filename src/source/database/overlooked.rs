//! Gives up on the tables whose DDL openGauss's decoder has [overlooked](Overlooked), until a new one sees it.
//!
//! The other tables' changes go on, and so the slot moves on. Once it has passed the transactions that hid the DDL,
//! the job reconnects, and reads those tables again.

use std::collections::HashMap;
use std::time::Duration;

use super::slot;
use crate::coordinator::{Evidence, Progress, TableFacts};
use crate::job::Endpoint;
use crate::model::{Error, Lsn, Result};
use crate::server::catalog::{self, OpenWrites};
use crate::server::{Connection, Overlooked, Slot};
use crate::source::Activity;

const POLL: Duration = Duration::from_millis(200);

/// What one attempt's decoder cannot see. By default, nothing.
#[derive(Default)]
pub struct Blindness {
    overlooked: Overlooked,
    /// Where the decoder starts.
    restart: Option<Lsn>,
    /// By OID. The decoder reads all later DDL, so a verdict stands.
    verdicts: HashMap<u32, bool>,
    is_mending: bool,
}

impl Blindness {
    pub fn new(overlooked: Overlooked, restart: Option<Lsn>) -> Self {
        Self { overlooked, restart, ..Self::default() }
    }

    /// Marks the tables that the decoder may misread.
    pub async fn judge(
        &mut self,
        connection: &mut Connection,
        sinks: &[Progress],
        tables: &mut [TableFacts],
    ) -> Result<()> {
        if self.overlooked.is_empty() {
            return Ok(());
        }
        let new = tables.iter().map(|facts| facts.oid).filter(|oid| !self.verdicts.contains_key(oid));
        let writers = catalog::writers(connection, Vec::from_iter(new)).await?;
        for facts in tables {
            let known = sinks.iter().filter_map(|sink| sink.table(facts.table.name())?.evidence.as_deref());
            let writers = writers.get(&facts.oid).into_iter().flatten().copied();
            let mut versions =
                known.clone().chain([&*facts.evidence]).flat_map(Evidence::versions).chain(writers);
            // Later DDL leaves no trace of DDL that the job had yet to see when it stopped.
            let may_hide =
                || self.overlooked.has_any() && known.clone().any(|old| old.is_reshaped(&facts.evidence));
            let verdict = || versions.any(|xid| self.overlooked.contains(xid)) || may_hide();
            facts.is_overlooked = *self.verdicts.entry(facts.oid).or_insert_with(verdict);
        }
        Ok(())
    }

    /// Once, if a table is overlooked: a wait that ends with the error on which the job reconnects.
    pub fn mend(
        &mut self,
        endpoint: &Endpoint,
        slot: &str,
    ) -> Option<impl Future<Output = Result<()>> + use<>> {
        if !self.verdicts.values().any(|&it| it) || std::mem::replace(&mut self.is_mending, true) {
            return None;
        }
        let (endpoint, name, end, restart) =
            (endpoint.clone(), slot.to_owned(), self.overlooked.end(), self.restart);
        Some(async move {
            const WAITER: &str = "reading the tables whose DDL was overlooked";
            let connection = &mut Connection::open(&endpoint).await?;
            let older = OpenWrites::now(connection).await?.before(end);
            slot::outlast(connection, older, WAITER).await?;

            let reason = format!("{WAITER} is waiting for slot {name} to move on");
            tracing::info!("{reason}");
            let _wait = Activity::current().wait(&reason);
            // An idle server gives the slot no new place to restart from.
            catalog::extend_wal(connection).await?;
            while Slot::find(connection, &name).await?.is_some_and(|slot| slot.restart == restart) {
                tokio::time::sleep(POLL).await;
            }
            Err(Error::transient(format!(
                "slot {name} has moved on, so a new decoder may see what was overlooked"
            )))
        })
    }
}
