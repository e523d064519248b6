//! Reads the JSON that plugins print, whose keys come in a fixed order.
//!
//! No JSON library will do. The text is in the database's encoding and the server escapes it byte
//! by byte, so the second byte of a GBK character is doubled when it looks like a backslash. It
//! must be unescaped as bytes first, and converted afterwards.

use super::reader::{Reader, malformed};
use crate::model::Result;

impl<'a> Reader<'a> {
    /// The inside of a string, still escaped.
    #[inline]
    pub fn json_string(&mut self) -> Result<&'a [u8]> {
        self.expect(b"\"")?;
        let text = self.rest();
        let mut at = 0;
        loop {
            let next = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest));
            at += next.ok_or_else(|| self.unexpected("a closing quote"))?;
            if text[at] == b'"' {
                return Ok(&self.take(at + 1)?[..at]);
            }
            at += 2;
        }
    }

    /// Reads an array, with one call of `element` for each element, and returns their number.
    #[inline]
    pub fn json_array(&mut self, mut element: impl FnMut(&mut Self) -> Result<()>) -> Result<usize> {
        self.expect(b"[")?;
        let mut count = 0;
        while !self.skip(b"]") {
            if count > 0 {
                self.expect(b",")?;
            }
            element(self)?;
            count += 1;
        }
        Ok(count)
    }
}

/// Appends the bytes that the inside of a string stands for.
#[inline]
pub(super) fn unescape(mut text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    while let Some(at) = memchr::memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        let (byte, length) = match text[at + 1..] {
            [byte @ (b'"' | b'\\' | b'/'), ..] => (byte, 2),
            [b'b', ..] => (0x08, 2),
            [b'f', ..] => (0x0C, 2),
            [b'n', ..] => (b'\n', 2),
            [b'r', ..] => (b'\r', 2),
            [b't', ..] => (b'\t', 2),
            // The servers escape only control characters in this way.
            [b'u', b'0', b'0', high @ b'0'..=b'7', low, ..]
                if let Some(low) = char::from(low).to_digit(16) =>
            {
                ((high - b'0') << 4 | low as u8, 6)
            }
            _ => return Err(malformed("a string has an unknown escape")),
        };
        out.push(byte);
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
    Ok(())
}

/// The bytes of a name.
pub(super) fn unescaped(text: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    unescape(text, &mut out).map(|()| out)
}
