//! A cursor over one frame that checks every length before it uses it.

use std::fmt::Display;

use crate::model::{Error, Result};

/// Reads big-endian numbers and counted or delimited bytes.
pub(super) struct Reader<'a> {
    frame: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(frame: &'a [u8]) -> Self {
        Self { frame, rest: frame }
    }

    /// How many bytes have been read.
    #[inline]
    pub fn offset(&self) -> usize {
        self.frame.len() - self.rest.len()
    }

    /// The bytes not read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| self.unexpected("more bytes"))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| self.unexpected("more bytes"))?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Reads past `literal` if it comes next.
    #[inline]
    pub fn skip(&mut self, literal: &[u8]) -> bool {
        self.rest.strip_prefix(literal).inspect(|rest| self.rest = rest).is_some()
    }

    #[inline]
    pub fn expect(&mut self, literal: &[u8]) -> Result<()> {
        if self.skip(literal) { Ok(()) } else { Err(self.unexpected(literal.escape_ascii())) }
    }

    /// The bytes before the next `delimiter`, which is read too.
    #[inline]
    pub fn until(&mut self, delimiter: &[u8]) -> Result<&'a [u8]> {
        let length = memchr::memchr_iter(delimiter[0], self.rest)
            .find(|&at| self.rest[at..].starts_with(delimiter))
            .ok_or_else(|| self.unexpected(delimiter.escape_ascii()))?;
        Ok(&self.take(length + delimiter.len())?[..length])
    }

    /// Checks that nothing is left, since bytes that we do not understand may hold a change.
    #[inline]
    pub fn finish(&self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.unexpected("the end")) }
    }

    #[cold]
    pub fn unexpected(&self, wanted: impl Display) -> Error {
        malformed(format_args!("expected {wanted} at byte {} of {}", self.offset(), self.frame.len()))
    }
}

/// The error for a frame that breaks its plugin's format. It never quotes the frame, which holds
/// the user's data.
#[cold]
pub(super) fn malformed(cause: impl Display) -> Error {
    Error::fatal(format!(
        "the decoding plugin sent a message that cannot be read: {cause}. \
         Check that the slot was created with the plugin that decoding.plugin.name names"
    ))
}
