//! Lets two jobs in opposite directions go quiet.
//!
//! A checkpoint in a database is WAL there, which moves the position of the job that reads it, whose checkpoint is
//! WAL here. So a job that skips marked writes puts off a checkpoint that would record nothing but a short way of
//! such WAL. Whoever waits for it meanwhile can [nudge](crate::server::Marks::nudge) it.

use std::time::Duration;

use tokio::time::Instant;

use crate::job::DatabaseSource;
use crate::model::Lsn;

/// The most WAL that resting keeps on the server.
const MOST_WAL: u64 = 1 << 20;

pub struct Rest {
    is_allowed: bool,
    longest: Option<Duration>,
    /// The last checkpoint, unless something has happened since.
    since: Option<(Lsn, Instant)>,
}

impl Rest {
    pub fn new(source: &DatabaseSource) -> Self {
        Self { is_allowed: source.skips_marked, longest: source.heartbeat_interval, since: None }
    }

    pub fn begin(&mut self, position: Lsn) {
        self.since = self.is_allowed.then(|| (position, Instant::now()));
    }

    #[inline]
    pub fn end(&mut self) {
        self.since = None;
    }

    pub fn goes_on(&self, position: Lsn) -> bool {
        self.since.is_some_and(|(from, began)| {
            position.0.saturating_sub(from.0) < MOST_WAL
                && self.longest.is_none_or(|longest| began.elapsed() < longest)
        })
    }
}
