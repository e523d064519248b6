//! Reads messages from memory, a file or a pipe, and writes them in another format.

use std::io::{self, Read, Write};

pub use crate::format::Skipped;
use crate::format::{Encoder, Format, MessageReader, Messages, ReadOptions, Splitter};
use crate::job::{Inherited, Options, read_pairs};
use crate::model::{Batch, BatchBuilder, Error, ErrorKind, Origin, Result};

/// The table of messages that name none, unless `schema.table` does.
const DEFAULT_TABLE: &str = "input";

const READ_SIZE: usize = 64 << 10;

/// Reads messages as changes: `ogg_json`, `canal_json`, `maxwell_json`, `debezium_json`,
/// `compatible_debezium_json` or `json`.
///
/// ```
/// use gauss_cdc::{ChangeKind, Format, Reader, Value};
///
/// let mut reader = Reader::new(Format::OggJson, &[("schema.fields.id", "int")])?;
/// let batch = reader.read(br#"{"table":"SHOP.ORDERS","op_type":"D","before":{"ID":"7"}}"#)?;
/// for change in batch.changes() {
///     assert_eq!((change.kind(), change.table().name().table()), (ChangeKind::Delete, "ORDERS"));
///     assert_eq!(change.before().unwrap().get_by_name("id")?, Value::Int(7));
/// }
/// # Ok::<(), gauss_cdc::Error>(())
/// ```
pub struct Reader {
    messages: MessageReader,
    max_bytes: usize,
    /// The number of messages so far, which is the position of one that has none.
    count: u64,
    warnings: Vec<String>,
}

impl Reader {
    /// Takes options as a job file names them, such as `ogg_json.table.include` and
    /// `schema.fields.<column>`.
    ///
    /// # Errors
    ///
    /// One error of kind [`InvalidJob`](ErrorKind::InvalidJob) lists every problem, one a line.
    pub fn new(format: Format, options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self::with(format, options, |_| ())?.0)
    }

    /// `also` reads the options that are not the reader's.
    fn with<T>(
        format: Format,
        options: &[(&str, &str)],
        also: impl FnOnce(&Options) -> T,
    ) -> Result<(Self, T)> {
        let pairs: Vec<_> =
            options.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let ((read, other), warnings) = read_pairs(&pairs, |options| {
            let (read, other) = (ReadOptions::settings(options, format), also(options));
            Some((read?, other))
        })?;
        Ok((
            Self { max_bytes: read.max_bytes, messages: MessageReader::new(read), count: 0, warnings },
            other,
        ))
    }

    /// The options that are unknown or have no effect, for the caller to show.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What has been passed over so far.
    pub fn skipped(&self) -> Skipped {
        self.messages.skipped_by_kind()
    }

    /// The changes of one message, such as the value of a Kafka record. It may hold any number of
    /// operations. The reader can go on after an error.
    pub fn read(&mut self, message: &[u8]) -> Result<Batch> {
        let mut batch = BatchBuilder::default();
        self.add(("message", self.count + 1), Ok(message), now(), &mut batch)?;
        batch.finish()
    }

    /// The changes of every message in a file or a pipe, as they arrive. An error names its line,
    /// comes after every change before it, and is the last item.
    pub fn read_all(&mut self, input: impl Read) -> impl Iterator<Item = Result<Batch>> {
        let splitter = Splitter::new(self.max_bytes);
        Batches { reader: self, input, splitter, batch: BatchBuilder::default(), outcome: None }
    }

    fn add(
        &mut self,
        (unit, number): (&str, u64),
        message: Result<&[u8]>,
        time: i64,
        batch: &mut BatchBuilder,
    ) -> Result<()> {
        self.count += 1;
        let origin = Origin { commit: self.count, time, ..Origin::default() };
        let place = format_args!("{unit} {number}");
        self.messages
            .read_at(&place, message, DEFAULT_TABLE, origin, batch)
            .map_err(|error| error.context(place))
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").field("messages", &self.count).finish_non_exhaustive()
    }
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

struct Batches<'a, R> {
    reader: &'a mut Reader,
    input: R,
    splitter: Splitter,
    batch: BatchBuilder,
    /// How the input ended, once it has.
    outcome: Option<Result<()>>,
}

impl<R: Read> Batches<'_, R> {
    /// Fills the batch, but never waits for input while it holds a change. False at the end.
    fn fill(&mut self) -> Result<bool> {
        loop {
            let time = now();
            while let Some((line, message)) = self.splitter.next_message() {
                self.reader.add(("line", line), message, time, &mut self.batch)?;
                if self.batch.is_full() {
                    return Ok(true);
                }
            }
            if self.splitter.has_ended() || !self.batch.is_empty() {
                return Ok(!self.splitter.has_ended());
            }
            let mut bytes = [0; READ_SIZE];
            match self.input.read(&mut bytes) {
                Ok(length) => self.splitter.feed(&bytes[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::fatal("cannot read the input").because(error)),
            }
        }
    }
}

impl<R: Read> Iterator for Batches<'_, R> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if self.outcome.is_none() {
            self.outcome = match self.fill() {
                Ok(true) => None,
                last => Some(last.map(drop)),
            };
        }
        if !self.batch.is_empty() {
            return Some(self.batch.finish());
        }
        self.outcome.replace(Ok(()))?.err().map(Err)
    }
}

/// Rewrites messages in another format, one a line, as `gauss-cdc convert` does.
///
/// ```
/// use gauss_cdc::{Converter, Format};
///
/// let input = r#"{"table":"SHOP.ORDERS","op_type":"I","after":{"TOTAL":12.50}}"#;
/// let mut output = Vec::new();
/// Converter::new(Format::OggJson, Format::Rows, &[])?.convert(input.as_bytes(), &mut output)?;
/// assert_eq!(output.trim_ascii(), br#"{"kind":"+I","table":"SHOP.ORDERS","row":{"TOTAL":12.50}}"#);
/// # Ok::<(), gauss_cdc::Error>(())
/// ```
pub struct Converter {
    reader: Reader,
    encoder: Encoder,
}

impl Converter {
    /// Takes the options of [`Reader::new`], and those of the format to write. Fails as that does.
    pub fn new(from: Format, to: Format, options: &[(&str, &str)]) -> Result<Self> {
        let (reader, written) = Reader::with(from, options, |options| {
            if from.marks_deletes() && !to.marks_deletes() {
                options.warn(format_args!("{to} cannot mark a delete or an update; rows and ogg_json can"));
            }
            Inherited::parse(options).settings(options, to)
        })?;
        Ok(Self { reader, encoder: Encoder::new(&written) })
    }

    /// The reader, which has the warnings and the count of what was skipped.
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Converts all of `input`. Output is flushed whenever input has to be waited for, and after a
    /// bad message it has every change before that one.
    pub fn convert(&mut self, input: impl Read, mut output: impl Write) -> Result<()> {
        let mut lines = Messages::lines("\n");
        for batch in self.reader.read_all(input) {
            lines.clear();
            let encoded = batch?.changes().try_for_each(|change| self.encoder.encode(change, &mut lines));
            output.write_all(lines.as_bytes()).and_then(|()| output.flush()).map_err(|error| {
                let is_closed = error.kind() == io::ErrorKind::BrokenPipe;
                let kind = if is_closed { ErrorKind::Closed } else { ErrorKind::Fatal };
                Error::new(kind, "cannot write the output").because(error)
            })?;
            encoded?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Converter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Converter").field("reader", &self.reader).finish_non_exhaustive()
    }
}
