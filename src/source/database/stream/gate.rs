//! Holds the stream before a transaction or a keepalive that the required standbys lack.
//!
//! That is always between two transactions, so checkpoints, reads and a stop go on meanwhile.

use tokio::time::{Instant, timeout_at};

use super::feed::{Feed, Item};
use crate::decode::{Commit, Event};
use crate::model::{Lsn, Result};
use crate::server::Connection;
use crate::source::database::standbys::{PRIMARY_CHECK, Standbys};

pub struct Gate {
    standbys: Standbys,
    held: Option<Held>,
    next_check: Instant,
}

#[derive(Clone, Copy)]
enum Held {
    Begin(Commit),
    Keepalive(Lsn),
}

impl Held {
    fn reach(self) -> Lsn {
        match self {
            Self::Begin(commit) => Lsn(commit.position.0.saturating_add(1)),
            Self::Keepalive(end) => end,
        }
    }
}

impl Gate {
    pub fn new(standbys: Standbys) -> Self {
        Self { standbys, held: None, next_check: Instant::now() }
    }

    pub fn is_shut(&self) -> bool {
        self.held.is_some()
    }

    /// The feed's next item, if it has arrived and may pass.
    pub fn next<'a>(&mut self, feed: &'a mut Feed) -> Result<Option<Item<'a>>> {
        if self.is_shut() {
            return Ok(self.release());
        }
        Ok(feed.next_buffered()?.filter(|item| !self.holds(item)))
    }

    fn holds(&mut self, item: &Item<'_>) -> bool {
        let held = match *item {
            Item::Event(Event::Begin(Some(commit))) => Held::Begin(commit),
            Item::Keepalive(end) => Held::Keepalive(end),
            Item::Event(_) => return false,
        };
        if !self.standbys.have(held.reach()) {
            (self.held, self.next_check) = (Some(held), Instant::now() + PRIMARY_CHECK);
        }
        self.is_shut()
    }

    fn release(&mut self) -> Option<Item<'static>> {
        Some(match self.held.take_if(|held| self.standbys.have(held.reach()))? {
            Held::Begin(commit) => Item::Event(Event::Begin(Some(commit))),
            Held::Keepalive(end) => Item::Keepalive(end),
        })
    }

    /// Waits until the item may pass, or the primary is to be checked. Cancel-safe.
    pub async fn wait(&self) -> Result<()> {
        let reach = self.held.map(Held::reach).unwrap_or_default();
        timeout_at(self.next_check, self.standbys.wait_for(reach)).await.unwrap_or(Ok(()))
    }

    /// Nobody reads the stream while the gate is shut, so its end would go unnoticed.
    pub async fn check(&mut self, primary: &mut Connection) -> Result<()> {
        if self.is_shut() && Instant::now() >= self.next_check {
            primary.execute("SELECT 1").await?;
            self.next_check = Instant::now() + PRIMARY_CHECK;
        }
        Ok(())
    }
}
