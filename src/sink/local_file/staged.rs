use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::manifest::RESTORE;
use crate::durable::file_error;
use crate::model::{Error, Result};

/// A file being written. It holds no descriptor between writes, so any number can be in hand.
pub struct StagedFile {
    path: PathBuf,
    buffer: Vec<u8>,
    written: u64,
    synced: u64,
    checksum: crc32fast::Hasher,
}

/// Fewer bytes than this are not worth opening the file for.
const LEAST_WRITE: usize = 64 << 10;

impl StagedFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, buffer: Vec::new(), written: 0, synced: 0, checksum: crc32fast::Hasher::new() }
    }

    /// What a crash has left, without all that came after the first `length` bytes, which must have this CRC-32.
    pub fn cut_back(path: PathBuf, length: u64, expected: u32) -> Result<Self> {
        let lost = || {
            Error::fatal(format!("{} has lost changes that were committed", path.display())).advise(RESTORE)
        };
        let file =
            File::options().read(true).write(true).open(&path).map_err(|error| match error.kind() {
                ErrorKind::NotFound => lost(),
                _ => file_error("write", &path, error),
            })?;
        let (mut committed, mut checksum) = (BufReader::new(&file).take(length), crc32fast::Hasher::new());
        while committed.limit() > 0 {
            let bytes = committed.fill_buf().map_err(|error| file_error("read", &path, error))?;
            let count = Some(bytes.len()).filter(|&count| count > 0).ok_or_else(lost)?;
            checksum.update(bytes);
            committed.consume(count);
        }
        if checksum.clone().finalize() != expected {
            return Err(lost());
        }
        file.set_len(length)
            .and_then(|()| file.sync_data())
            .map_err(|error| file_error("write", &path, error))?;
        Ok(Self { path, buffer: Vec::new(), written: length, synced: length, checksum })
    }

    pub fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn length(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Whether a manifest may count on it.
    pub fn was_synced(&self) -> bool {
        self.synced > 0
    }

    pub fn append(&mut self, lines: &[u8]) -> Result<()> {
        self.checksum.update(lines);
        if self.buffer.len() + lines.len() < LEAST_WRITE {
            self.buffer.extend_from_slice(lines);
            return Ok(());
        }
        self.write(lines).map(drop)
    }

    /// Writes what is buffered, and frees the buffer.
    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() { Ok(()) } else { self.write(&[]).map(drop) }
    }

    /// Makes the contents durable.
    pub fn sync(&mut self) -> Result<()> {
        if self.synced < self.length() {
            self.complete()?.sync_data().map_err(|error| file_error("write", &self.path, error))?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Writes what is buffered, and makes sure that the file holds just what was appended.
    pub fn complete(&mut self) -> Result<File> {
        let file = self.write(&[])?;
        if file.metadata().map_err(|error| file_error("write", &self.path, error))?.len() == self.written {
            return Ok(file);
        }
        let path = self.path.display();
        Err(Error::fatal(format!("another program changed {path}. Make it skip names that start with a dot")))
    }

    fn write(&mut self, more: &[u8]) -> Result<File> {
        let buffer = std::mem::take(&mut self.buffer);
        let file = File::options().append(true).create_new(self.written == 0).open(&self.path);
        self.written += (buffer.len() + more.len()) as u64;
        file.and_then(|mut file| file.write_all(&buffer).and_then(|()| file.write_all(more)).map(|()| file))
            .map_err(|error| file_error("write", &self.path, error))
    }
}
