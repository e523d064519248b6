//! The slot's frames as events, with every commit known at its transaction's start.

use std::path::PathBuf;

use super::spool::Spool;
use crate::decode::{Commit, Decoder, Event};
use crate::model::{Lsn, Result};
use crate::server::{Frame, ReplicationStream};

pub enum Item<'a> {
    Event(Event<'a>),
    /// Every commit that ends at or before this position has been sent.
    Keepalive(Lsn),
}

pub struct Feed {
    stream: ReplicationStream,
    decoder: Box<dyn Decoder>,
    /// `None` if the plugin announces its commits.
    spool: Option<Spool>,
    /// The commit of the transaction that is being replayed from the spool.
    commit: Option<Commit>,
}

impl Feed {
    /// A large transaction of a plugin that does not announce commits goes to a file in `spool_dir`.
    pub fn new(stream: ReplicationStream, decoder: Box<dyn Decoder>, spool_dir: PathBuf) -> Self {
        let spool = (!decoder.announces_commit()).then(|| Spool::new(spool_dir));
        Self { stream, decoder, spool, commit: None }
    }

    /// The next item that has already arrived.
    #[inline]
    pub fn next_buffered(&mut self) -> Result<Option<Item<'_>>> {
        let Some(spool) = &mut self.spool else {
            return Ok(match self.stream.next_buffered()? {
                Some(Frame::Data { position, data }) => {
                    Some(Item::Event(self.decoder.decode(position, data)?))
                }
                Some(Frame::Keepalive { wal_end }) => Some(Item::Keepalive(wal_end)),
                None => None,
            });
        };
        while self.commit.is_none() {
            match self.stream.next_buffered()? {
                Some(Frame::Data { position, data }) => {
                    spool.push(position, data)?;
                    self.commit = self.decoder.peek_commit(position, data)?;
                }
                Some(Frame::Keepalive { wal_end }) if spool.is_empty() => {
                    return Ok(Some(Item::Keepalive(wal_end)));
                }
                Some(Frame::Keepalive { .. }) => return Ok(Some(Item::Event(Event::Nothing))),
                None => return Ok(None),
            }
        }
        let commit = if spool.len() == 1 { self.commit.take() } else { self.commit };
        let (position, data) = spool.pop()?;
        Ok(Some(Item::Event(match self.decoder.decode(position, data)? {
            Event::Begin(None) => Event::Begin(commit),
            event => event,
        })))
    }

    /// Waits for another item. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        if self.commit.is_some() { Ok(()) } else { self.stream.fill().await }
    }

    /// What the server has noted so far. Cheap if that is nothing.
    #[inline]
    pub fn take_notices(&mut self) -> Vec<String> {
        self.stream.take_notices()
    }

    pub fn confirm(&self, position: Lsn) {
        self.stream.confirm(position);
    }

    pub fn request_keepalive(&self) {
        self.stream.request_keepalive();
    }

    pub async fn close(self) {
        self.stream.close().await;
    }
}
