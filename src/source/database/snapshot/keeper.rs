//! Makes sure that rows were read while their snapshot was whole.
//!
//! On openGauss only the session that exported a snapshot keeps its rows from being removed. One that has
//! joined it reads on without an error after that session has ended, and misses rows. A standby ends
//! such a session within seconds if it holds up the replay.

use tokio::time::Instant;

use super::ExportedSnapshot;
use crate::model::{Error, Result};
use crate::server::{Connection, SharedSnapshot, View};

pub struct Keeper {
    /// `None` where a session that joins a snapshot keeps it too.
    exporter: Option<View>,
    /// Rows that were read before this are vouched for.
    seen: Instant,
}

impl Keeper {
    /// Takes the exporting session for itself if it must, and leaves the snapshot one that has joined.
    pub async fn new(snapshot: &mut ExportedSnapshot) -> Result<Self> {
        let mut exporter = None;
        if !snapshot.view.connection().dialect().keeps_joined_snapshots() {
            let joined = View::join(&snapshot.endpoint, &snapshot.shared).await?;
            exporter = Some(std::mem::replace(&mut snapshot.view, joined));
        }
        Ok(Self { exporter, seen: Instant::now() })
    }

    /// Fails unless the snapshot was whole when rows were `read`.
    pub async fn vouch_for(&mut self, read: Instant) -> Result<()> {
        let Some(exporter) = self.exporter.as_mut().filter(|_| read >= self.seen) else { return Ok(()) };
        let asked = Instant::now();
        let answer = exporter.connection().execute("SELECT 1").await;
        answer.map_err(has_ended)?;
        self.seen = asked;
        Ok(())
    }
}

/// Does the same in another process: a snapshot can be joined only while its exporter lives.
pub struct Witness {
    connection: Connection,
    join: String,
}

impl Witness {
    pub(super) fn new(connection: Connection, snapshot: &SharedSnapshot) -> Self {
        let join = format!("{}; COMMIT", View::begin(connection.dialect(), Some(&snapshot.name)));
        Self { connection, join }
    }

    /// Fails unless the snapshot has been whole until now.
    pub async fn vouch(&mut self) -> Result<()> {
        self.connection.execute(&self.join).await.map(drop).map_err(has_ended)
    }
}

fn has_ended(error: Error) -> Error {
    Error::transient(error.context("the session that held the snapshot has ended"))
}
