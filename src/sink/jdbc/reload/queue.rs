//! Changes that wait for DDL, on a server that cannot roll DDL back.
//!
//! From the first change that needs DDL, all changes go here, and commit with the checkpoint. They are then
//! applied in stretches that each begin with their DDL and commit with their place in the queue. So a crash
//! repeats at most one stretch's DDL, onto a table that has had no later change.

use serde::{Deserialize, Serialize};

use super::journal::{Journal, PLAN, VERSION};
use crate::model::{Batch, Change, Result};
use crate::sink::jdbc::checkpoint::CheckpointRow;
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::target::Target;

pub struct Queue {
    journal: Journal,
    exists: bool,
    next: Place,
}

/// The first change that is not applied. It is stored as the journal's plan.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    version: u32,
    entry: u64,
    change: usize,
}

impl Queue {
    pub async fn open(target: &mut dyn Target, checkpoint: &CheckpointRow) -> Result<Self> {
        let mut journal = Journal::of_queue(checkpoint);
        let mut next = Self::start(&journal);
        let exists =
            target.dialect().syntax().ddl_commits && target.describe(&journal.name()).await?.is_some();
        if exists {
            journal.find_end(target).await?;
            next = journal.get(target, PLAN).await?.unwrap_or(next);
        }
        if next.version != VERSION {
            return Err(journal.unreadable(format_args!("it has version {}", next.version)));
        }
        Ok(Self { journal, exists, next })
    }

    fn start(journal: &Journal) -> Place {
        Place { version: VERSION, entry: journal.entries().start, change: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.journal.entries().is_empty()
    }

    pub async fn push(&mut self, link: &mut Link, changes: &[Change<'_>]) -> Result<()> {
        if !std::mem::replace(&mut self.exists, true) {
            let created = self.journal.create(link.outside().await?).await;
            created.map_err(|error| {
                error.context(format_args!("cannot keep changes in {}", self.journal.name()))
            })?;
        }
        if self.is_empty() {
            self.journal.plan(link.transaction().await?, &self.next).await?;
        }
        self.journal.append(link.transaction().await?, changes).await
    }

    /// The next changes, and how many of them are applied already.
    pub async fn front(&self, target: &mut dyn Target) -> Result<(Batch, usize)> {
        Ok((self.journal.changes(target, self.next.entry).await?, self.next.change))
    }

    /// Notes in the open transaction that this many changes of the front are applied, out of `all`.
    pub async fn advance(&mut self, link: &mut Link, applied: usize, all: usize) -> Result<()> {
        self.next.change = applied;
        if applied >= all {
            (self.next.entry, self.next.change) = (self.next.entry + 1, 0);
        }
        if self.journal.entries().contains(&self.next.entry) {
            return self.journal.plan(link.transaction().await?, &self.next).await;
        }
        self.clear(link).await
    }

    pub async fn clear(&mut self, link: &mut Link) -> Result<()> {
        self.next = Self::start(&self.journal);
        self.journal.clear(link.transaction().await?).await
    }
}
