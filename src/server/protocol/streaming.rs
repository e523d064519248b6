//! What travels inside the CopyData messages of a replication stream.
//!
//! Data frames are the same on both servers. openGauss sends keepalives, and expects status updates,
//! as little-endian C structs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::cursor::Cursor;
use super::violation;
use crate::model::{Lsn, Result};
use crate::server::Dialect;

/// The servers count time from the year 2000.
const SERVER_EPOCH: Duration = Duration::from_secs(946_684_800);

/// One message of a replication stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// One message of the output plugin.
    Data {
        /// 0 on frames other than the last of a change.
        position: Lsn,
        /// The plugin's bytes.
        data: &'a [u8],
    },
    /// A sign of life. It may arrive in the middle of a transaction.
    Keepalive {
        /// The end of the last WAL record that the walsender has decoded. It sends a transaction while
        /// it decodes the commit record and moves this position afterwards, so on both servers every
        /// commit that ends at or before it has been sent before this frame. It may lie before the
        /// position at which the stream was started.
        ///
        /// The exception is openGauss's parallel decoding (`parallel-decode-num` above 1). There it is
        /// the position of the thread that reads WAL, which runs ahead of the threads that decode and
        /// send: commits before it may still be to come, and confirming it can lose them.
        wal_end: Lsn,
    },
}

/// Returns the frame, and whether the server wants a status update at once.
#[inline]
pub fn parse_frame(dialect: Dialect, body: &[u8]) -> Result<(Frame<'_>, bool)> {
    let mut cursor = Cursor(body);
    let [kind] = cursor.array()?;
    let position = cursor.array()?;
    let (wal_end, skipped) = match kind {
        b'w' => {
            let _wal_end_and_time = cursor.take(16)?;
            return Ok((Frame::Data { position: Lsn(u64::from_be_bytes(position)), data: cursor.0 }, false));
        }
        b'k' if dialect.is_opengauss() => (u64::from_le_bytes(position), 16), // role, state, time
        b'k' => (u64::from_be_bytes(position), 8),                            // time
        _ => return Err(violation(format_args!("a replication frame of type {:?}", kind as char))),
    };
    cursor.take(skipped)?;
    let [reply_wanted] = cursor.array()?;
    Ok((Frame::Keepalive { wal_end: Lsn(wal_end) }, reply_wanted != 0))
}

/// A status update that reports `confirmed` as every position. Neither server moves the slot for 0.
pub fn status_update(dialect: Dialect, confirmed: Lsn, now: SystemTime, reply_wanted: bool) -> Vec<u8> {
    let time = now.duration_since(UNIX_EPOCH + SERVER_EPOCH).unwrap_or_default().as_micros() as u64;
    let mut body = vec![b'r'];
    if dialect.is_opengauss() {
        body.extend(confirmed.0.to_le_bytes().repeat(5)); // receive, write, flush, apply, apply-read
        body.extend([0; 8]); // role, state
        body.extend(time.to_le_bytes());
        body.push(reply_wanted.into());
        body.extend([0; 7]); // padding, flags
    } else {
        body.extend(confirmed.0.to_be_bytes().repeat(3)); // write, flush, apply
        body.extend(time.to_be_bytes());
        body.push(reply_wanted.into());
    }
    body
}
