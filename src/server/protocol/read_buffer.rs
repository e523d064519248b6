use std::ops::Range;

use super::violation;
use crate::model::Result;

/// A tag and a length.
const HEADER: usize = 5;
/// Servers build a message in one allocation of at most 1 GiB.
const MAX_BODY: usize = (1 << 30) + 1024;
const FIRST_SIZE: usize = 16 << 10;
/// The size of a read on a busy connection.
const WORKING_SIZE: usize = 256 << 10;

/// Received bytes, handed out as whole messages without copying.
///
/// It grows only when bytes have filled it, so a length that a server merely claims costs nothing.
#[derive(Default)]
pub struct ReadBuffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl ReadBuffer {
    /// The tag of the next message and where its body lies, if all of it has arrived.
    #[inline]
    pub fn peek(&self) -> Result<Option<(u8, Range<usize>)>> {
        let Some((tag, length)) = self.header() else { return Ok(None) };
        let body = length.wrapping_sub(4);
        if body > MAX_BODY {
            return Err(violation(format_args!("a message that claims {length} bytes")));
        }
        let body = self.start + HEADER..self.start + HEADER + body;
        Ok((body.end <= self.end).then_some((tag, body)))
    }

    /// Consumes the message that [`peek`](Self::peek) found.
    #[inline]
    pub fn take(&mut self, body: Range<usize>) -> &[u8] {
        self.start = body.end;
        &self.bytes[body]
    }

    /// Consumes the next message, if all of it has arrived.
    pub fn pop(&mut self) -> Result<Option<(u8, &[u8])>> {
        Ok(self.peek()?.map(|(tag, body)| (tag, self.take(body))))
    }

    /// The first byte that has not been consumed.
    pub fn first_byte(&self) -> Option<u8> {
        self.bytes[self.start..self.end].first().copied()
    }

    /// Room for the next read, never empty. Follow the read with [`received`](Self::received).
    pub fn space(&mut self) -> &mut [u8] {
        let (size, was_full) = (self.bytes.len(), self.is_full());
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let needed = self.header().map_or(0, |(_, length)| length.saturating_add(1));
        if self.end == size || (was_full && size < WORKING_SIZE) {
            let doubled = (size * 2).max(FIRST_SIZE);
            let grown = if needed > size { doubled.min(needed.max(WORKING_SIZE)) } else { doubled };
            self.bytes.reserve_exact(grown - size);
            self.bytes.resize(grown, 0);
        } else if size > WORKING_SIZE && self.end.max(needed) < WORKING_SIZE {
            self.bytes.truncate(WORKING_SIZE);
            self.bytes.shrink_to_fit();
        }
        &mut self.bytes[self.end..]
    }

    pub fn received(&mut self, count: usize) {
        self.end += count;
    }

    /// Whether the last read took all the room it had, which suggests that more is waiting.
    fn is_full(&self) -> bool {
        self.end == self.bytes.len()
    }

    #[inline]
    fn header(&self) -> Option<(u8, usize)> {
        let [tag, length @ ..] = *self.bytes[self.start..self.end].first_chunk::<HEADER>()?;
        Some((tag, u32::from_be_bytes(length) as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(buffer: &mut ReadBuffer, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let count = std::io::Read::read(&mut bytes, buffer.space()).unwrap();
            assert!(count > 0);
            buffer.received(count);
        }
    }

    #[test]
    fn a_claimed_length_allocates_nothing() {
        let mut buffer = ReadBuffer::default();
        feed(&mut buffer, b"d\x3f\xff\xff\xffabc");
        assert!(buffer.pop().unwrap().is_none());
        assert!(buffer.space().len() < FIRST_SIZE);
    }

    #[test]
    fn impossible_lengths_are_refused() {
        for header in [b"d\0\0\0\x03", b"d\x7f\0\0\0", b"HTTP/"] {
            let mut buffer = ReadBuffer::default();
            feed(&mut buffer, header);
            assert!(buffer.pop().unwrap_err().to_string().contains("claims"));
        }
    }

    #[test]
    fn it_shrinks_after_a_huge_message() {
        let mut buffer = ReadBuffer::default();
        let body = vec![7; 3 << 20];
        feed(&mut buffer, &[&b"d"[..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat());
        assert_eq!(buffer.bytes.capacity(), body.len() + HEADER);
        assert_eq!(buffer.pop().unwrap(), Some((b'd', &body[..])));
        assert_eq!(buffer.space().len(), WORKING_SIZE);
    }
}
