//! The `Console` sink: one message a line on stdout.
//!
//! A crash must not leave half a line for the next run to continue. A file shows whether it ends within
//! a line. A pipe does not, so it gets whole lines in writes that it takes at once or not at all, and
//! the state directory tells when a line that is too long for that was under way.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use async_trait::async_trait;

use super::line_writer::{Block, LineWriter, Output};
use super::{Sink, SinkContext};
use crate::job::ConsoleSink;
use crate::model::{Batch, Checkpoint, Error, Result};

/// Writes each change as soon as it can, without waiting for a checkpoint.
pub struct Console {
    options: ConsoleSink,
    parallelism: usize,
    writer: Option<LineWriter<Stream>>,
}

impl Console {
    pub fn new(options: ConsoleSink, parallelism: usize) -> Self {
        Self { options, parallelism, writer: None }
    }
}

#[async_trait]
impl Sink for Console {
    async fn open(&mut self, _context: &SinkContext) -> Result<Option<Checkpoint>> {
        // After an outage the job goes on from what was accepted, so the queue stays.
        if self.options.print_data && self.writer.is_none() {
            // A descriptor of our own avoids a copy through the standard library's line buffer.
            let stdout = io::stdout().as_fd().try_clone_to_owned().map_err(write_error)?;
            let stream = Stream::new(stdout.into(), self.options.delay, self.options.open_line.clone());
            self.writer = Some(LineWriter::start(stream, &self.options.format, "\n", self.parallelism)?);
        }
        Ok(None)
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        let delay = self.options.delay;
        match &mut self.writer {
            Some(writer) if delay.is_zero() => writer.write(batch).await?,
            // A queue of slow lines would hold up the next checkpoint for hours.
            Some(writer) => {
                writer.write(batch).await?;
                writer.call(|_| Ok(())).await?;
            }
            None if delay.is_zero() => {}
            None => tokio::time::sleep(delay.saturating_mul(batch.len() as u32)).await,
        }
        Ok(())
    }

    async fn commit(&mut self, _checkpoint: &Checkpoint) -> Result<()> {
        match &mut self.writer {
            Some(writer) => writer.call(Stream::sync).await,
            None => Ok(()),
        }
    }
}

/// A pipe, a terminal, a socket or a file.
struct Stream {
    file: File,
    is_regular_file: bool,
    /// Tells a pipe or a socket from any other.
    pipe: Option<String>,
    /// Names the pipe while a long line is being written to it.
    open_line: Option<PathBuf>,
    delay: Duration,
    has_written: bool,
    is_synced: bool,
}

/// How long to wait on a full pipe that the parent process made non-blocking.
const FULL_PIPE_PAUSE: Duration = Duration::from_millis(1);

/// `PIPE_BUF`: the most that a pipe takes in one piece.
const WHOLE_WRITE: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };

impl Stream {
    fn new(file: File, delay: Duration, open_line: Option<PathBuf>) -> Self {
        let metadata = file.metadata().ok();
        let is_regular_file = metadata.as_ref().is_some_and(fs::Metadata::is_file);
        let pipe = metadata.filter(|it| it.file_type().is_fifo() || it.file_type().is_socket());
        let pipe = pipe.map(|it| format!("{}:{}\n", it.dev(), it.ino()));
        Self { file, is_regular_file, pipe, open_line, delay, has_written: false, is_synced: true }
    }

    fn write_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        // Keeps another sink, or the program around the library, from writing inside a line.
        let _alone = io::stdout().lock();
        if !self.has_written && self.may_end_within_line()? {
            tracing::warn!("the last line on stdout is cut short, as after a crash; starting a new line");
            self.write_all(b"\n")?;
            self.note_open_line(false);
        }
        (self.has_written, self.is_synced) = (true, false);
        if self.pipe.is_some() { self.write_to_pipe(lines) } else { self.write_all(lines) }
    }

    fn write_to_pipe(&mut self, mut lines: &[u8]) -> io::Result<()> {
        while !lines.is_empty() {
            let Some(last) = memchr::memrchr(b'\n', &lines[..lines.len().min(WHOLE_WRITE)]) else {
                // One note covers the rest, or a table of long rows would cost one for each.
                self.note_open_line(true);
                self.write_all(lines)?;
                self.note_open_line(false);
                break;
            };
            self.write_all(&lines[..=last])?;
            lines = &lines[last + 1..];
        }
        Ok(())
    }

    /// A pipe does not outlive its machine, so the note is not synced. If the state directory cannot be
    /// written, the next checkpoint says so.
    fn note_open_line(&self, is_open: bool) {
        if let Some((path, pipe)) = self.open_line.as_ref().zip(self.pipe.as_ref()) {
            let _ = if is_open { fs::write(path, pipe) } else { fs::remove_file(path) };
        }
    }

    fn may_end_within_line(&self) -> io::Result<bool> {
        if !self.is_regular_file {
            let noted = self.open_line.as_ref().and_then(|path| fs::read_to_string(path).ok());
            return Ok(noted.is_some() && noted == self.pipe);
        }
        let Some(last) = self.file.metadata()?.len().checked_sub(1) else { return Ok(false) };
        // The shell opened the file for writing only.
        let readable = File::open(format!("/dev/fd/{}", self.file.as_raw_fd()));
        let mut byte = [0];
        Ok(readable.and_then(|file| file.read_exact_at(&mut byte, last)).is_err() || byte != *b"\n")
    }

    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => thread::sleep(FULL_PIPE_PAUSE),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if self.is_regular_file && !self.is_synced {
            self.file.sync_data().map_err(write_error)?;
        }
        self.is_synced = true;
        Ok(())
    }
}

impl Output for Stream {
    fn write(&mut self, block: &Block) -> Result<()> {
        let messages = block.messages();
        if self.delay.is_zero() {
            return self.write_lines(messages.as_bytes()).map_err(write_error);
        }
        for index in 0..messages.len() {
            self.write_lines(messages.slice(index..index + 1)).map_err(write_error)?;
            thread::sleep(self.delay);
        }
        Ok(())
    }
}

fn write_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
            Error::closed("the reader of stdout has gone").with_source(error)
        }
        _ => Error::fatal(format!(
            "cannot write to stdout: {error}. Once that is put right, the job goes on from its last checkpoint"
        )).with_source(error),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::model::ErrorKind;

    fn stream(descriptor: impl Into<OwnedFd>) -> Stream {
        Stream::new(descriptor.into().into(), Duration::ZERO, None)
    }

    #[test]
    fn a_torn_line_is_ended_and_a_whole_one_is_left_alone() {
        for (before, after) in [("", "b\nc\n"), ("a\n", "a\nb\nc\n"), ("a\n{\"to", "a\n{\"to\nb\nc\n")] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, before).unwrap();
            let mut stream = stream(File::options().append(true).open(&file).unwrap());
            stream.write_lines(b"b\n").and_then(|()| stream.write_lines(b"c\n")).unwrap();
            stream.sync().unwrap();
            assert_eq!(fs::read_to_string(&file).unwrap(), after);
        }
    }

    #[test]
    fn a_closed_pipe_is_told_apart_from_a_failed_write() {
        let kind = |mut stream: Stream| write_error(stream.write_lines(b"a\n").unwrap_err()).kind();
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.shutdown(std::net::Shutdown::Both).unwrap();
        assert_eq!(kind(stream(writer)), ErrorKind::Closed);
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(kind(stream(File::open(&file).unwrap())), ErrorKind::Fatal);
    }

    #[test]
    fn a_non_blocking_stream_is_waited_for() {
        let (mut reader, writer) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        let writing = thread::spawn(|| stream(writer).write_lines(&vec![b'\n'; 4 << 20]));
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 4 << 20);
        writing.join().unwrap().unwrap();
    }
}
