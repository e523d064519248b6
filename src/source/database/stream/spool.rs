//! Holds one transaction's frames: in memory, and past a limit in a file that has no name.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::PathBuf;

use crate::durable::file_error;
use crate::model::{Error, Lsn, Result};

const MEMORY_LIMIT: usize = 4 << 20;
/// A position and a length.
const HEADER: usize = 16;

/// A queue that is filled, then emptied, then filled again.
pub struct Spool {
    directory: PathBuf,
    /// The oldest frames, and how many they are.
    file: Option<(BufReader<File>, usize)>,
    is_rewound: bool,
    memory: Vec<u8>,
    in_memory: usize,
    read: usize,
    frame: Vec<u8>,
}

impl Spool {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            file: None,
            is_rewound: false,
            memory: Vec::new(),
            in_memory: 0,
            read: 0,
            frame: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.in_memory + self.file.as_ref().map_or(0, |&(_, frames)| frames)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, position: Lsn, frame: &[u8]) -> Result<()> {
        if self.is_empty() {
            self.memory.clear();
            (self.file, self.is_rewound, self.read, self.frame) = (None, false, 0, Vec::new());
        }
        self.memory.extend_from_slice(&position.0.to_ne_bytes());
        self.memory.extend_from_slice(&(frame.len() as u64).to_ne_bytes());
        self.in_memory += 1;
        if self.memory.len() + frame.len() < MEMORY_LIMIT {
            self.memory.extend_from_slice(frame);
            return Ok(());
        }
        self.spill(frame).map_err(|error| file_error("spool a large transaction in", &self.directory, error))
    }

    #[inline]
    pub fn pop(&mut self) -> Result<(Lsn, &[u8])> {
        // A huge frame must be gone by the time that its change is written.
        if self.frame.capacity() > MEMORY_LIMIT {
            self.frame = Vec::new();
        }
        if self.file.as_ref().is_some_and(|&(_, frames)| frames > 0) {
            let position = self
                .unspill()
                .map_err(|error| file_error("read a spooled transaction in", &self.directory, error))?;
            return Ok((position, &self.frame));
        }
        let (header, rest) =
            self.memory[self.read..].split_first_chunk().ok_or_else(|| Error::fatal("the spool is empty"))?;
        let (position, length) = read_header(header);
        (self.read, self.in_memory) = (self.read + HEADER + length, self.in_memory - 1);
        Ok((position, &rest[..length]))
    }

    /// Moves the frames to the file. The last one's bytes, which may be huge, go there directly.
    #[cold]
    fn spill(&mut self, last: &[u8]) -> io::Result<()> {
        let (file, frames) = match &mut self.file {
            Some(spilled) => spilled,
            None => self
                .file
                .insert((BufReader::with_capacity(256 << 10, tempfile::tempfile_in(&self.directory)?), 0)),
        };
        file.get_mut().write_all(&self.memory)?;
        file.get_mut().write_all(last)?;
        *frames += std::mem::take(&mut self.in_memory);
        self.memory.clear();
        Ok(())
    }

    fn unspill(&mut self) -> io::Result<Lsn> {
        let (file, frames) = self.file.as_mut().ok_or(io::ErrorKind::UnexpectedEof)?;
        if !std::mem::replace(&mut self.is_rewound, true) {
            file.rewind()?;
        }
        let mut header = [0; HEADER];
        file.read_exact(&mut header)?;
        let (position, length) = read_header(&header);
        self.frame.resize(length, 0);
        file.read_exact(&mut self.frame)?;
        *frames -= 1;
        Ok(position)
    }
}

fn read_header(header: &[u8; HEADER]) -> (Lsn, usize) {
    let (words, _) = header.as_chunks();
    (Lsn(u64::from_ne_bytes(words[0])), u64::from_ne_bytes(words[1]) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_back_in_order_from_memory_and_from_the_file() {
        let mut spool = Spool::new(std::env::temp_dir());
        let frame = |number: u64| vec![number as u8; (number as usize * 7919) % 200_000];
        for count in [3, 150, 1, 90] {
            (0..count).for_each(|number| spool.push(Lsn(number), &frame(number)).unwrap());
            assert!(spool.memory.len() < MEMORY_LIMIT && spool.file.is_some() == (count > 3));
            assert!((0..count).all(|number| spool.pop().unwrap() == (Lsn(number), &frame(number)[..])));
            assert!(spool.is_empty());
        }
    }
}
