//! Cuts a stream of bytes into messages, whatever their layout.
//!
//! A message is a JSON value, and ends where its brackets balance. One that cannot balance is
//! *damaged*, and may have swallowed good messages, so the search goes back to its second line.
//! The next message is on the first line that is indented no deeper and does not start with a
//! closing bracket: the very next line of a compact file, and the next object of a pretty one.

use super::json::{MAX_DEPTH, Quotes};
use super::{BYTE_ORDER_MARK, too_large};
use crate::model::{Error, Result};

/// A list of operations, Kafka Connect's wrapper, the envelope and the row lie around a value.
const MAX_MESSAGE_DEPTH: usize = MAX_DEPTH + 4;

pub struct Splitter {
    buffer: Vec<u8>,
    /// Where the bytes that are still needed start, on which line, and after how much indentation.
    start: usize,
    line: u64,
    indent: usize,
    /// Whether only indentation lies between the start of the line and `start`.
    is_line_blank: bool,
    /// The indentation of the damaged message whose remains are being passed over.
    damaged_at: Option<usize>,
    scan: Scan,
    max_bytes: usize,
    has_ended: bool,
}

/// How far the message at `start` has been followed.
#[derive(Default)]
struct Scan {
    length: usize,
    depth: usize,
    quotes: Quotes,
    /// Whether the last byte of structure ended a value.
    follows_value: bool,
}

enum End {
    Whole,
    Damaged(Error),
}

impl Splitter {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            line: 1,
            indent: 0,
            is_line_blank: true,
            damaged_at: None,
            scan: Scan::default(),
            max_bytes,
            has_ended: false,
        }
    }

    /// Takes more of the stream. No bytes means that it has ended.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
        self.has_ended = bytes.is_empty();
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The next message and the line that it starts on, or `None` if that takes more of the stream.
    pub fn next_message(&mut self) -> Option<(u64, Result<&[u8]>)> {
        self.find_start()?;
        let end = match self.scan.resume(&self.buffer[self.start..], self.max_bytes) {
            Some(end) => end,
            None if !self.has_ended => return None,
            None if self.scan.depth == 0 => End::Whole,
            None => damaged("the input ends in the middle of it"),
        };
        let (line, range) = (self.line, self.start..self.start + std::mem::take(&mut self.scan).length);
        self.is_line_blank = false;
        if let End::Damaged(error) = end {
            self.damaged_at = Some(self.indent);
            return Some((line, Err(error)));
        }
        self.start = range.end;
        self.line += memchr::memchr_iter(b'\n', &self.buffer[range.clone()]).count() as u64;
        Some((line, Ok(&self.buffer[range])))
    }

    /// Passes over layout, and over the remains of a damaged message.
    fn find_start(&mut self) -> Option<()> {
        loop {
            let rest = &self.buffer[self.start..];
            self.start += match *rest.first()? {
                b'\n' => {
                    (self.line, self.indent, self.is_line_blank) = (self.line + 1, 0, true);
                    1
                }
                b' ' | b'\t' | b'\r' => {
                    self.indent += usize::from(self.is_line_blank);
                    1
                }
                // Files that were joined have a mark at the start of each.
                _ if rest.starts_with(BYTE_ORDER_MARK) => BYTE_ORDER_MARK.len(),
                _ if BYTE_ORDER_MARK.starts_with(rest) && !self.has_ended => return None,
                byte if self.is_leftover(byte) => {
                    self.is_line_blank = false;
                    memchr::memchr(b'\n', rest).unwrap_or(rest.len())
                }
                _ => {
                    self.damaged_at = None;
                    return Some(());
                }
            };
        }
    }

    fn is_leftover(&self, byte: u8) -> bool {
        self.damaged_at
            .is_some_and(|indent| !self.is_line_blank || self.indent > indent || matches!(byte, b'}' | b']'))
    }
}

impl Scan {
    /// Follows the message that `text` starts with. `None` if it goes on beyond `text`.
    fn resume(&mut self, text: &[u8], max_bytes: usize) -> Option<End> {
        // Text that is no object or array ends with its line.
        let is_bare = !matches!(text.first(), Some(b'{' | b'['));
        for &byte in &text[self.length..] {
            if is_bare && byte == b'\n' {
                return Some(End::Whole);
            }
            self.length += 1;
            if self.length > max_bytes {
                return Some(End::Damaged(too_large(max_bytes)));
            }
            if !is_bare && let Some(end) = self.step(byte) {
                return Some(end);
            }
        }
        None
    }

    #[inline]
    fn step(&mut self, byte: u8) -> Option<End> {
        if self.quotes.covers(byte) {
            self.follows_value = true;
            return (byte == b'\n').then(|| damaged("a line ends in the middle of a string"));
        }
        match byte {
            b'{' | b'[' if self.follows_value => return Some(damaged("a bracket or a comma is missing")),
            b'{' | b'[' if self.depth == MAX_MESSAGE_DEPTH => {
                return Some(End::Damaged(Error::fatal(format!("a value nests more than {MAX_DEPTH} deep"))));
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => (self.depth, self.follows_value) = (self.depth - 1, true),
            b':' | b',' => self.follows_value = false,
            _ => self.follows_value |= !byte.is_ascii_whitespace(),
        }
        (self.depth == 0).then_some(End::Whole)
    }
}

#[cold]
fn damaged(why: &str) -> End {
    End::Damaged(Error::fatal(format!("the message is not valid JSON: {why}")))
}
