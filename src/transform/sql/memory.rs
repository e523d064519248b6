//! Room for the values that one row's expressions make, used again for the next row.

use std::cell::{Cell, RefCell};

use bumpalo::Bump;

use super::scalar::Reason;

/// What one expression may make for one row.
const LIMIT: usize = 256 << 20;
const TOO_LARGE: Reason = "the result is larger than 256 MiB";

/// What is kept after a large row.
const RETAINED: usize = 1 << 20;

#[derive(Default)]
pub struct Memory {
    arena: Bump,
    draft: RefCell<Vec<u8>>,
    used: Cell<usize>,
}

impl Memory {
    #[inline]
    pub fn reset(&mut self) {
        match self.used.take() {
            ..RETAINED => self.arena.reset(),
            _ => *self = Self::default(),
        }
    }

    #[inline]
    pub fn slots<T: Copy>(&self, count: usize, filler: T) -> &mut [T] {
        self.arena.alloc_slice_fill_copy(count, filler)
    }

    /// Keeps what `write` appends to an empty buffer. `write` must not use this memory.
    pub fn bytes(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Reason>) -> Result<&[u8], Reason> {
        let mut draft = self.draft.borrow_mut();
        draft.clear();
        let written = write(&mut draft);
        self.used.update(|used| used + draft.len());
        written.and(room(self.used.get()))?;
        Ok(self.arena.alloc_slice_copy(&draft))
    }

    pub fn text(&self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Reason>) -> Result<&str, Reason> {
        str::from_utf8(self.bytes(write)?).map_err(|_| "the result is not UTF-8")
    }
}

/// Fails if a result of this many bytes would be too large.
pub fn room(bytes: usize) -> Result<(), Reason> {
    if bytes <= LIMIT { Ok(()) } else { Err(TOO_LARGE) }
}

/// Appends to a draft that might otherwise grow without bound.
pub fn push(out: &mut Vec<u8>, text: &str) -> Result<(), Reason> {
    room(out.len() + text.len()).map(|()| out.extend_from_slice(text.as_bytes()))
}

pub fn push_char(out: &mut Vec<u8>, character: char) -> Result<(), Reason> {
    push(out, character.encode_utf8(&mut [0; 4]))
}
