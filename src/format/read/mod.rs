//! Reads messages back into changes.
//!
//! ```text
//! bytes ─► split ─► message ─► wrapper ─► operation ─► tables ─► images ─► batch
//!          (files)             (Connect)  (envelope)   (columns)  (values)
//! ```
//!
//! A declared column's values become the text that a server would have sent, so every writer and
//! sink treats them as it treats a database's. Other values stay the JSON that they were.

mod canal;
mod connect;
mod images;
mod json;
mod mysql;
mod number;
mod operation;
mod options;
mod split;
mod tables;
mod temporal;
#[cfg(test)]
mod tests;
mod value;
mod wrapper;

use std::fmt::Display;
use std::sync::Arc;

use images::Images;
pub use json::Json;
use json::{Item, Object};
pub use number::write_plain as write_plain_number;
use operation::{Content, Envelope, Operation};
pub use options::{Field, OnError, ReadOptions};
pub use split::Splitter;
use tables::{Name, Tables};
pub use temporal::{ClockReading, write_text as write_temporal};
pub use value::{write_element, write_server_text};

use super::Format;
use crate::model::{BatchBuilder, Error, Origin, Position, Result};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The memory that one message's changes may take beyond twice its length. A short operation on a
/// wide table takes far more than its length, and so does a number with an exponent.
const MAX_OVERHEAD: usize = 512 << 20;

/// Turns the messages of one format into changes.
pub struct MessageReader {
    options: Arc<ReadOptions>,
    tables: Tables,
    images: Images,
    skipped: Skipped,
}

/// What was passed over because the options say to ignore errors. Each is also logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Messages, or operations within one, that could not be read.
    pub messages: u64,
    /// Values that did not fit their type, and were read as null.
    pub fields: u64,
}

/// A message in the course of being read.
struct Reading<'a> {
    topic: &'a str,
    place: &'a dyn Display,
    origin: Origin,
    /// The ordinal of the next operation, if it has no position of its own.
    ordinal: u64,
    /// The memory that its changes take so far, and the most that they may.
    size: usize,
    max_size: usize,
    batch: &'a mut BatchBuilder,
}

impl MessageReader {
    pub fn new(options: ReadOptions) -> Self {
        let options = Arc::new(options);
        Self { options, tables: Tables::default(), images: Images::default(), skipped: Skipped::default() }
    }

    /// Adds the changes of one message, which may hold any number of operations. `topic` names
    /// their table, and `origin` gives their position and time, unless they say so themselves.
    ///
    /// After an error, `batch` has the operations that came before the bad one.
    pub fn read(
        &mut self,
        message: &[u8],
        topic: &str,
        origin: Origin,
        batch: &mut BatchBuilder,
    ) -> Result<()> {
        self.read_at(&format_args!("topic {topic}"), Ok(message), topic, origin, batch)
    }

    /// The same for a message that may be known to be damaged. `place` is for the log of what is
    /// skipped; an error does not name it.
    pub fn read_at(
        &mut self,
        place: &dyn Display,
        message: Result<&[u8]>,
        topic: &str,
        origin: Origin,
        batch: &mut BatchBuilder,
    ) -> Result<()> {
        let max_size = MAX_OVERHEAD + 2 * message.as_ref().map_or(0, |message| message.len());
        let mut reading = Reading { topic, place, origin, ordinal: 0, size: 0, max_size, batch };
        let outcome = message.and_then(|message| self.read_items(message, &mut reading));
        self.skip_or_fail(outcome, place).map_err(|error| {
            let format = self.options.format;
            error.advise(format_args!(
                "To pass over what cannot be read, set {format}.ignore-parse-errors = true"
            ))
        })
    }

    /// How many messages were skipped and fields made null, together.
    pub fn skipped(&self) -> u64 {
        self.skipped.messages + self.skipped.fields
    }

    pub fn skipped_by_kind(&self) -> Skipped {
        self.skipped
    }

    /// Whether messages of this format can have positions of their own.
    pub fn keeps_positions(&self) -> bool {
        self.options.format == Format::OggJson || self.options.format.is_canal_or_maxwell()
    }

    fn skip_or_fail(&mut self, outcome: Result<()>, place: &dyn Display) -> Result<()> {
        match outcome {
            Err(error) if self.options.on_error != OnError::Fail => {
                self.skipped.messages += 1;
                tracing::warn!("{place}: skipped a message: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn read_items(&mut self, message: &[u8], reading: &mut Reading<'_>) -> Result<()> {
        if message.len() > self.options.max_bytes {
            return Err(too_large(self.options.max_bytes));
        }
        let text = simdutf8::basic::from_utf8(message.strip_prefix(BYTE_ORDER_MARK).unwrap_or(message))
            .map_err(|_| Error::fatal("the message is not UTF-8"))?;
        for item in serde_json::Deserializer::from_str(text).into_iter() {
            match item.map_err(not_json)? {
                Item::Object(members) => self.read_object(Ok(members), reading)?,
                Item::List(items) => {
                    for item in items.into_iter().filter(|item| !item.is_null()) {
                        let members =
                            item.object().ok_or_else(|| Error::fatal(format!("{item} is not an object")));
                        self.read_object(members, reading)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn read_object(&mut self, members: Result<Object<'_>>, reading: &mut Reading<'_>) -> Result<()> {
        self.step(reading, |this, reading| this.read_wrapped(members?, reading))
    }

    /// Reads a part of a message that has an ordinal of its own, and can be skipped alone.
    fn step<'a>(
        &mut self,
        reading: &mut Reading<'a>,
        read: impl FnOnce(&mut Self, &mut Reading<'a>) -> Result<()>,
    ) -> Result<()> {
        if reading.size > reading.max_size {
            let most = MAX_OVERHEAD >> 20;
            return Err(Error::fatal(format!(
                "the message's changes take over {most} MiB. Send fewer in each"
            )));
        }
        let made = self.tables.made();
        let outcome = read(self, reading);
        reading.ordinal += 2;
        reading.size += 256 * (1 + self.tables.made() - made);
        self.skip_or_fail(outcome, reading.place)
    }

    fn read_wrapped(&mut self, members: Object<'_>, reading: &mut Reading<'_>) -> Result<()> {
        if !wrapper::is_wrapper(&members, &self.options) {
            return self.read_envelope(members, None, reading);
        }
        // A tombstone.
        let Some(payload) = members.get("payload") else { return Ok(()) };
        // A connector that writes its own JSON gives the converter a string.
        let text = payload.text();
        let inner = match text.as_deref().map(serde_json::from_str) {
            Some(Ok(Item::Object(inner))) => Some(inner),
            _ => payload.object(),
        };
        let inner = inner.ok_or_else(|| Error::fatal(format!("`payload` is {payload}, not an object")))?;
        self.read_envelope(inner, members.get("schema"), reading)
    }

    /// `schema` is Kafka Connect's description of the message.
    fn read_envelope(
        &mut self,
        members: Object<'_>,
        schema: Option<Json<'_>>,
        reading: &mut Reading<'_>,
    ) -> Result<()> {
        let options = Arc::clone(&self.options);
        let Some(mut envelope) = Envelope::new(members, options.format)? else { return Ok(()) };
        let name = envelope.table.take().or_else(|| options.table.as_deref().map(Name::from));
        if name.is_none() && (options.databases.is_some() || options.tables.is_some()) {
            return Err(Error::fatal("the message has no `table` for the include patterns to test"));
        }
        let name = name.unwrap_or(reading.topic.into());
        if !self.tables.includes(&name, &options)? {
            return Ok(());
        }
        match envelope.open()? {
            Content::One(operation) => self.read_operation(&name, &operation, schema, reading),
            Content::Many(rows) => rows.operations().try_for_each(|operation| {
                self.step(reading, |this, reading| this.read_operation(&name, &operation?, schema, reading))
            }),
            Content::Ddl(ty) => {
                tracing::warn!(
                    "{}: DDL of type {ty} on table {} is not passed on. If it renamed or removed a table, a \
                     column or rows, do the same to the target",
                    reading.place,
                    name.to_table_name(),
                );
                Ok(())
            }
        }
    }

    fn read_operation(
        &mut self,
        name: &Name<'_>,
        operation: &Operation<'_>,
        schema: Option<Json<'_>>,
        reading: &mut Reading<'_>,
    ) -> Result<()> {
        let Self { options, tables, images, skipped } = self;
        let key: Vec<_> = match &options.key {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => operation.key.iter().map(|name| &**name).collect(),
        };
        let shape = tables.shape(name, operation, &key, options)?;
        reading.size += 16 * shape.table.columns().len();
        let mut bad_field = |error| {
            if options.on_error != OnError::NullField {
                return Err(error);
            }
            skipped.fields += 1;
            tracing::warn!("{}: read a field as null: {error}", reading.place);
            Ok(())
        };
        images.read(operation, schema, shape, options, &mut bad_field)?;
        reading.size += images.text_size();
        let mut origin = reading.origin.clone();
        if let Some(time) = operation.time {
            set_time(&mut origin, time, options).map_or_else(|| bad_field(bad_time(time)), Ok)?;
        }
        let ordinal = set_position(&mut origin, operation).unwrap_or(reading.ordinal);
        let position = Position { commit: origin.commit, ordinal };
        reading.batch.set_origin(origin);
        images.push(operation.kind, &shape.table, position, options, reading.batch);
        Ok(())
    }
}

fn set_time(origin: &mut Origin, time: Json<'_>, options: &ReadOptions) -> Option<()> {
    let text = time.text()?;
    if time.is_string() && !options.format.is_canal_or_maxwell() {
        let utc = ClockReading::parse(text.trim_ascii())?.in_utc(options.time_zone)?;
        origin.time = utc.unix_micros().try_into().ok()?;
        origin.relayed.op_ts = Some(text.into());
    } else {
        // Maxwell counts seconds, and SeaTunnel's Maxwell milliseconds. This count is in the year
        // 5138 as the one, and in 1973 as the other.
        const MOST_SECONDS: i64 = 100_000_000_000;
        let count = number::integer(&text)?;
        let is_seconds = options.format == Format::MaxwellJson && count < MOST_SECONDS;
        origin.time = count.checked_mul(if is_seconds { 1_000_000 } else { 1000 })?;
    }
    Some(())
}

/// Takes the operation's `pos`, and gives its ordinal if it is a position.
fn set_position(origin: &mut Origin, operation: &Operation<'_>) -> Option<u64> {
    let text = operation.pos.as_deref()?;
    let position = Position::from_digits(text).or_else(|| {
        origin.relayed.pos = Some(text.into());
        // GoldenGate's own is one number: a trail file and an offset in it.
        Some(Position { commit: text.parse().ok()?, ordinal: 0 })
    })?;
    origin.commit = position.commit;
    Some(position.ordinal)
}

fn bad_time(time: Json<'_>) -> Error {
    Error::fatal(format!("the commit time is {time}, which is neither a timestamp nor milliseconds"))
}

fn too_large(max_bytes: usize) -> Error {
    Error::fatal(format!("the message is longer than {max_bytes} bytes. Raise max_message_bytes"))
}

fn not_json(error: serde_json::Error) -> Error {
    if error.is_data() {
        return Error::fatal("the message is not a JSON object");
    }
    let (line, column) = (error.line(), error.column());
    let why = error.to_string().replace(&format!(" at line {line} column {column}"), "");
    let line = if line > 1 { format!(" of its line {line}") } else { String::new() };
    Error::fatal(format!("the message is not valid JSON: {why}, at byte {column}{line}")).with_source(error)
}
