//! A running replication stream.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use tokio::io::ReadHalf;
use tokio::time::{sleep, timeout};

use super::dialect::Dialect;
use super::pacing::{Pacer, TICK};
use super::protocol::{Frame, ReadBuffer, parse_frame, server_error, tag};
use super::socket::Socket;
use super::status::StatusSender;
use super::watchdog::Watchdog;
use super::wire::{Transport, Wire, connection_lost, poll_receive};
use crate::model::{Error, Lsn, Result};

/// The runtime rounds a sleep up to its next millisecond and then waits whole milliseconds, so the
/// shortest sleep lasts about one, and a sleep of one lasts two.
const ONE_TICK: Duration = Duration::from_micros(1);

/// While closing: how long to read, and the pauses in between, in milliseconds.
const CLOSING_READ: Duration = Duration::from_millis(100);
const CLOSING_PAUSES: [u64; 7] = [0, 50, 100, 200, 400, 800, 1600];

/// The frames of a slot. Take the buffered ones, fill, and repeat.
pub struct ReplicationStream {
    reader: ReadHalf<Box<dyn Transport>>,
    socket: Socket,
    buffer: ReadBuffer,
    dialect: Dialect,
    status: StatusSender,
    watchdog: Watchdog,
    pacer: Pacer,
    notices: Vec<String>,
}

impl ReplicationStream {
    pub(super) fn new(wire: Wire, dialect: Dialect, watchdog: Watchdog, status_interval: Duration) -> Self {
        let Wire { transport, socket, buffer, .. } = wire;
        let (reader, writer) = tokio::io::split(transport);
        let pacer = Pacer::new(Instant::now(), socket.narrow());
        let status = StatusSender::spawn(writer, dialect, status_interval);
        Self { reader, socket, buffer, dialect, status, watchdog, pacer, notices: Vec::new() }
    }

    /// The next frame that has already arrived.
    #[inline]
    pub fn next_buffered(&mut self) -> Result<Option<Frame<'_>>> {
        let body = loop {
            match self.buffer.peek()? {
                Some((tag::COPY_DATA, body)) => break body,
                Some((tag, body)) => self.notices.extend(interruption(tag, self.buffer.take(body))?),
                None => return Ok(None),
            }
        };
        self.pacer.count_frame(body.len());
        let (frame, reply_wanted) = parse_frame(self.dialect, self.buffer.take(body))?;
        if reply_wanted {
            self.status.send_now();
        }
        Ok(Some(frame))
    }

    /// The notices that came before the last frame, or since.
    pub(crate) fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Waits until a whole message has arrived. Cancel-safe.
    ///
    /// Fails if the server stays silent past the endpoint's timeout, unless it is busy decoding. Time in
    /// which we did not read cannot cause that: the replies to our status updates are then waiting.
    pub async fn fill(&mut self) -> Result<()> {
        while self.buffer.peek()?.is_none() {
            // Reads from an unwatched socket do not yield by themselves.
            tokio::task::coop::consume_budget().await;
            if let Some(pause) = self.pacer.pause(Instant::now()) {
                self.socket.unwatch().map_err(connection_lost)?;
                sleep(pause - TICK + ONE_TICK).await;
            }
            let (reader, buffer) = (&mut self.reader, &mut self.buffer);
            self.watchdog.guard(poll_fn(|cx| poll_receive(reader, buffer, cx))).await?;
        }
        Ok(())
    }

    /// Lets the slot release everything before `position`. No status update ever reports more.
    pub fn confirm(&self, position: Lsn) {
        self.status.confirm(position);
    }

    /// Asks the server for a [`Frame::Keepalive`].
    pub fn request_keepalive(&self) {
        self.status.request_keepalive();
    }

    /// Sends the last confirmation, and waits a few seconds at most for the server to hang up, which it
    /// does once it has taken the confirmation and released the slot.
    pub async fn close(mut self) {
        self.status.close();
        let mut nowhere = tokio::io::sink();
        // In mid-transaction a walsender listens only when it cannot write, so let its buffers fill.
        for pause in CLOSING_PAUSES {
            if pause > 0 {
                sleep(Duration::from_millis(pause)).await;
            }
            if timeout(CLOSING_READ, tokio::io::copy(&mut self.reader, &mut nowhere)).await.is_ok() {
                return;
            }
        }
        tracing::warn!(
            "the server did not acknowledge the end of the stream; its slot may stay busy a while"
        );
    }
}

/// A message in the stream that is not a frame. Returns its text, if it is a notice.
#[cold]
fn interruption(tag: u8, body: &[u8]) -> Result<Option<String>> {
    match tag {
        tag::ERROR => Err(server_error(body)),
        tag::COPY_DONE | tag::COMMAND_COMPLETE => {
            Err(Error::transient("the server ended the replication stream"))
        }
        tag::NOTICE => Ok(Some(server_error(body).to_string())),
        // Among them the ReadyForQuery with which openGauss follows a notice.
        _ => Ok(None),
    }
}
