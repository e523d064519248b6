use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use crate::durable::file_error;
use crate::model::{Error, Result};

/// A file being written. It holds no descriptor between writes, so any number can be in hand.
pub struct StagedFile {
    path: PathBuf,
    buffer: Vec<u8>,
    written: u64,
}

/// Fewer bytes than this are not worth opening the file for.
const LEAST_WRITE: usize = 64 << 10;

impl StagedFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, buffer: Vec::new(), written: 0 }
    }

    pub fn append(&mut self, lines: &[u8]) -> Result<()> {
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
        let file = self.write(&[])?;
        let metadata = file.sync_data().and_then(|()| file.metadata());
        if metadata.map_err(|error| file_error("write", &self.path, error))?.len() == self.written {
            return Ok(());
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
