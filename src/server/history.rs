//! Asks which history a server's WAL has, while the job's own replication connection is streaming.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::{Connection, Replication, catalog};
use crate::coordinator::Anchor;
use crate::model::{Error, Lsn, Result};

/// The least size of a WAL file on openGauss, which removes only whole files.
const FILE_SIZE: u64 = 16 << 20;
/// Where a record could start, and none does.
const NOWHERE: Lsn = Lsn(40);

/// A replication connection that is opened when needed, and that its clones share.
///
/// It is never one that streams: openGauss takes a sender that was asked for a checksum for a standby's,
/// and no longer frees it from waiting for that standby during a switchover.
#[derive(Clone, Default)]
pub struct HistoryProbe(Arc<Mutex<Option<Replication>>>);

impl HistoryProbe {
    /// An anchor past every commit that the server has written. Call it only on openGauss.
    pub async fn newest(&self, via: &mut Connection) -> Result<Anchor> {
        let (_, newest) = self.ask(via, async |it| it.checksums(NOWHERE).await).await?;
        let end = catalog::wal_position(via).await?;
        // The server goes by its files, among which a restore may have left some of another history.
        let is_real = |newest: &Anchor| via.is_standby() || newest.position < end;
        Ok(newest.filter(is_real).unwrap_or(Anchor { position: end, crc: None }))
    }

    /// The anchor of the record that starts at `position`, if openGauss has one there.
    pub async fn record(&self, via: &mut Connection, position: Lsn) -> Result<Option<Anchor>> {
        let (crc, _) = self.ask(via, async |it| it.checksums(position).await).await?;
        Ok(crc.map(|crc| Anchor { position, crc: Some(crc) }))
    }

    pub async fn timeline(&self, via: &mut Connection) -> Result<u32> {
        Ok(self.ask(via, async |it| it.identify().await).await?.timeline)
    }

    async fn ask<T>(
        &self,
        via: &mut Connection,
        question: impl AsyncFnOnce(&mut Replication) -> Result<T>,
    ) -> Result<T> {
        let mut idle = self.0.lock().await;
        // Taken out, so that a question which fails or is dropped half-way takes its connection along.
        let mut replication = match idle.take() {
            Some(replication) => replication,
            None => Replication::open(via, false).await.map_err(explain_shortage)?,
        };
        let answer = question(&mut replication).await?;
        *idle = Some(replication);
        // Had the server been replaced since `via` was opened, the answer would be of another history.
        via.execute("SELECT 1").await?;
        Ok(answer)
    }
}

/// The start of the WAL file that holds `position`. A slot keeps all of the file of its restart point.
pub fn wal_file_start(position: Lsn) -> Lsn {
    Lsn(position.0 - position.0 % FILE_SIZE)
}

fn explain_shortage(error: Error) -> Error {
    const TOO_MANY_CONNECTIONS: &str = "53300";
    match error.sqlstate() {
        Some(TOO_MANY_CONNECTIONS) => error
            .advise("The job needs a second WAL sender to check the server's history. Raise max_wal_senders"),
        _ => error,
    }
}
