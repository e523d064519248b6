use std::ops::Range;

use crate::model::{Change, Result, Row};

/// One of a change's two rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Before,
    After,
}

impl Image {
    /// This image of the change, if it has it.
    #[inline]
    pub fn of<'a>(self, change: Change<'a>) -> Option<Row<'a>> {
        match self {
            Self::Before => change.before(),
            Self::After => change.after(),
        }
    }

    /// Each image that counts as a row, the old one first.
    #[inline]
    pub fn each(change: Change<'_>) -> impl Iterator<Item = (Self, Row<'_>)> {
        let images = [(Self::Before, change.wanted_before()), (Self::After, change.after())];
        images.into_iter().filter_map(|(image, row)| Some((image, row?)))
    }

    /// The image that identifies the change's row: `After` if it has one.
    #[inline]
    pub fn identifying(change: Change<'_>) -> Option<Self> {
        change.after().map(|_| Self::After).or_else(|| change.before().map(|_| Self::Before))
    }
}

/// What an [`Encoder`](super::Encoder) writes into: messages in one buffer, which is reused.
#[derive(Debug)]
pub struct Messages {
    /// The values, each followed by the delimiter.
    text: Vec<u8>,
    delimiter: Box<[u8]>,
    entries: Vec<Entry>,
    /// Keys and topics, unless these are lines.
    addresses: Option<Addresses>,
    now: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    end: usize,
    image: Option<Image>,
    is_tombstone: bool,
}

#[derive(Debug, Default)]
struct Addresses {
    keys: Vec<u8>,
    topics: String,
    /// The key and topic of each message so far, or of fewer if the last ones have neither.
    ranges: Vec<(Range<usize>, Range<usize>)>,
}

/// One of some [`Messages`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// The row that the message is about, and takes its key from; none for a truncate.
    pub image: Option<Image>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// The key, if the format gives one.
    pub key: Option<&'a [u8]>,
    /// The topic, if the format gives one.
    pub topic: Option<&'a str>,
}

/// What [`Messages::clear`] keeps of a buffer that a huge value has stretched.
const KEPT_CAPACITY: usize = 2 << 20;

impl Messages {
    /// For a stream or a file: values alone, each followed by `delimiter`, and no tombstones.
    pub fn lines(delimiter: &str) -> Self {
        let delimiter = delimiter.as_bytes().into();
        Self { text: Vec::new(), delimiter, entries: Vec::new(), addresses: None, now: None }
    }

    /// For a broker: values with their keys and topics, and tombstones.
    pub fn records() -> Self {
        Self { addresses: Some(Addresses::default()), ..Self::lines("") }
    }

    /// Forgets the messages, and the time.
    pub fn clear(&mut self) {
        self.text.clear();
        self.text.shrink_to(KEPT_CAPACITY);
        self.entries.clear();
        if let Some(Addresses { keys, topics, ranges }) = &mut self.addresses {
            keys.clear();
            topics.clear();
            ranges.clear();
        }
        self.now = None;
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Every value with its delimiter.
    pub fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    /// The values of a range of messages, each with its delimiter.
    pub fn slice(&self, messages: Range<usize>) -> &[u8] {
        let offset = |index: usize| index.checked_sub(1).map_or(0, |previous| self.entries[previous].end);
        &self.text[offset(messages.start)..offset(messages.end)]
    }

    /// The messages, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Message<'_>> {
        self.entries.iter().enumerate().map(|(index, entry)| {
            let line = self.slice(index..index + 1);
            let address = self.addresses.as_ref().and_then(|all| {
                let (key, topic) = all.ranges.get(index)?.clone();
                Some((&all.keys[key], &all.topics[topic]))
            });
            let (key, topic) = address.unwrap_or_default();
            Message {
                image: entry.image,
                value: (!entry.is_tombstone).then(|| &line[..line.len() - self.delimiter.len()]),
                key: Some(key).filter(|key| !key.is_empty()),
                topic: Some(topic).filter(|topic| !topic.is_empty()),
            }
        })
    }

    /// Adds the message that `write` appends, or nothing if it fails.
    #[inline]
    pub(super) fn push(
        &mut self,
        image: Option<Image>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let start = self.text.len();
        write(&mut self.text).inspect_err(|_| self.text.truncate(start))?;
        match *self.delimiter {
            [byte] => self.text.push(byte),
            _ => self.text.extend_from_slice(&self.delimiter),
        }
        self.entries.push(Entry { end: self.text.len(), image, is_tombstone: false });
        Ok(())
    }

    /// Adds a message with no value, unless these are lines.
    pub(super) fn push_tombstone(&mut self, image: Image) {
        if self.addresses.is_some() {
            self.entries.push(Entry { end: self.text.len(), image: Some(image), is_tombstone: true });
        }
    }

    /// Gives the last message a topic, and the key that `write_key` appends, if it appends any.
    /// Does nothing if these are lines.
    #[inline]
    pub(super) fn address(
        &mut self,
        topic: &str,
        write_key: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let Some(Addresses { keys, topics, ranges }) = &mut self.addresses else { return Ok(()) };
        let (key_start, topic_start) = (keys.len(), topics.len());
        write_key(keys)?;
        topics.push_str(topic);
        ranges.resize(self.entries.len().saturating_sub(1), (0..0, 0..0));
        ranges.push((key_start..keys.len(), topic_start..topics.len()));
        Ok(())
    }

    /// When these messages were written, in microseconds since the Unix epoch. The clock is read
    /// once between calls of `clear`.
    #[inline]
    pub(super) fn now(&mut self) -> i64 {
        *self.now.get_or_insert_with(|| chrono::Utc::now().timestamp_micros())
    }

    /// What follows each value.
    pub(super) fn delimiter(&self) -> &[u8] {
        &self.delimiter
    }
}
