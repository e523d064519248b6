//! COPY, in both directions.

use super::link::Link;
use super::protocol::{Progress, Record, Reply, tag};
use crate::model::{Error, Result};

/// How much of a `COPY … FROM STDIN` is gathered before it is sent.
const SEND_SIZE: usize = 64 << 10;

/// The rows of a `COPY … TO STDOUT`. Take the buffered ones, fill, and repeat.
pub struct CopyOut<'a> {
    link: &'a mut Link,
    preceding: Vec<Record>,
    reply: Reply,
}

impl<'a> CopyOut<'a> {
    pub(super) fn new(link: &'a mut Link, preceding: Vec<Record>) -> Self {
        Self { link, preceding, reply: Reply::default() }
    }

    /// The rows that the statements before the COPY returned.
    pub fn preceding(&self) -> &[Record] {
        &self.preceding
    }

    /// The next row that has already arrived, with its newline.
    #[inline]
    pub fn next_buffered(&mut self) -> Result<Option<&[u8]>> {
        let buffer = &mut self.link.wire.buffer;
        Ok(match buffer.peek()? {
            Some((tag::COPY_DATA, body)) => Some(buffer.take(body)),
            _ => None,
        })
    }

    /// Waits for another row. False once the whole query has ended without error. Cancel-safe.
    pub async fn fill(&mut self) -> Result<bool> {
        while !self.link.is_idle() {
            let buffer = &mut self.link.wire.buffer;
            match buffer.peek()? {
                Some((tag::COPY_DATA, _)) => return Ok(true),
                Some((tag, body)) => {
                    if self.reply.accept(tag, buffer.take(body)) == Some(Progress::Ready) {
                        self.link.conclude(&mut self.reply)?;
                    }
                }
                None => self.link.transfer(&mut self.reply).await?,
            }
        }
        Ok(false)
    }
}

/// A `COPY … FROM STDIN` in progress. Nothing is stored unless it is finished.
pub struct CopyIn<'a> {
    link: &'a mut Link,
    reply: Reply,
}

impl<'a> CopyIn<'a> {
    pub(super) fn new(link: &'a mut Link) -> Self {
        Self { link, reply: Reply::default() }
    }

    /// Sends data, which need not end at a row's end. A row that the server refuses fails a later call.
    pub async fn send(&mut self, data: &[u8]) -> Result<()> {
        for piece in data.chunks(SEND_SIZE) {
            self.check_open()?;
            self.link.wire.requests.copy_data(piece)?;
            while self.link.wire.requests.unsent().len() >= SEND_SIZE {
                self.link.transfer(&mut self.reply).await?;
                if self.link.wire.drain_into(&mut self.reply)? == Some(Progress::Ready) {
                    return self.link.conclude(&mut self.reply);
                }
            }
        }
        Ok(())
    }

    /// Ends the data, and returns the number of rows that the query's last statement affected.
    pub async fn finish(mut self) -> Result<u64> {
        self.check_open()?;
        self.link.wire.requests.copy_done();
        self.link.advance(&mut self.reply, Progress::Ready).await?;
        Ok(self.reply.last_count)
    }

    fn check_open(&self) -> Result<()> {
        if self.link.is_idle() { Err(Error::fatal("the server has already ended this COPY")) } else { Ok(()) }
    }
}
