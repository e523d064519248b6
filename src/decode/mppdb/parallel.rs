//! The parallel mode's binary style, unbatched. A frame is a length, a WAL position, a tag, the
//! body, and `F`.

use std::cell::Cell;

use crate::decode::assembler::{Assembler, Image, Names};
use crate::decode::event::Field;
use crate::decode::reader::{Reader, malformed};
use crate::decode::{Charset, Commit, Decoder, Event, RelationColumn, TypeRef, sql_text};
use crate::model::{ChangeKind, Lsn, Result};

const NULL_LENGTH: u32 = u32::MAX;

pub(in crate::decode) struct Parallel {
    workers: u32,
    row: Assembler<Self>,
    /// The open transaction's CSN, which only BEGIN tells, whether it is peeked at or decoded.
    csn: Cell<Option<u64>>,
}

impl Decoder for Parallel {
    fn options(&self) -> Vec<(&'static str, String)> {
        let mut options = super::options(self.workers);
        options.extend([("decode-style", "b".to_owned()), ("sending-batch", "0".to_owned())]);
        options
    }

    fn announces_commit(&self) -> bool {
        false
    }

    fn peek_commit(&self, _: Lsn, frame: &[u8]) -> Result<Option<Commit>> {
        let (end, tag, mut body) = open(frame)?;
        match tag {
            b'B' => self.csn.set(Some(body.u64()?)),
            b'C' => {
                let csn = self.csn.get().ok_or_else(|| malformed("a COMMIT comes before any BEGIN"))?;
                body.expect(b"X")?;
                let xid = body.u64()?;
                body.expect(b"T")?;
                let length = body.u32()? as usize;
                let time = sql_text::commit_time(body.take(length)?)?;
                return Commit::ending_at(end, time, xid, Some(csn)).map(Some);
            }
            _ => {}
        }
        Ok(None)
    }

    fn decode<'a>(&'a mut self, _: Lsn, frame: &'a [u8]) -> Result<Event<'a>> {
        self.row.start();
        let (position, tag, mut body) = open(frame)?;
        match tag {
            b'I' => self.change(ChangeKind::Insert, body),
            b'U' => self.change(ChangeKind::Update, body),
            b'D' => self.change(ChangeKind::Delete, body),
            b'B' => {
                self.csn.set(Some(body.u64()?));
                Ok(Event::Begin(None))
            }
            b'C' => Ok(Event::Commit { end: position }),
            _ => Err(malformed(format_args!("unknown message type '{}'", tag.escape_ascii()))),
        }
    }
}

/// The position, the tag and the body of a frame.
fn open(frame: &[u8]) -> Result<(Lsn, u8, Reader<'_>)> {
    let mut reader = Reader::new(frame);
    let length = reader.u32()? as usize;
    let mut body = Reader::new(reader.take(length)?);
    reader.expect(b"F")?;
    reader.finish()?;
    Ok((Lsn(body.u64()?), body.u8()?, body))
}

fn counted_name<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let length = reader.u16()?;
    reader.take(length.into())
}

impl Parallel {
    pub fn new(workers: u32, charset: Charset) -> Self {
        Self { workers, row: Assembler::new(charset), csn: Cell::new(None) }
    }

    fn change(&mut self, kind: ChangeKind, mut body: Reader<'_>) -> Result<Event<'_>> {
        let start = body.rest();
        let (_schema, _name) = (counted_name(&mut body)?, counted_name(&mut body)?);
        let table = &start[..start.len() - body.rest().len()];
        for (tag, image) in [(b"N", Image::New), (b"O", Image::Old)] {
            if body.skip(tag) {
                self.image(image, &mut body)?;
            }
        }
        body.finish()?;
        self.row.finish(kind, table, kind != ChangeKind::Delete)
    }

    fn image(&mut self, image: Image, body: &mut Reader<'_>) -> Result<()> {
        for _ in 0..body.u16()? {
            self.row.column(image, counted_name(body)?, body.u32()?, b"");
            match body.u32()? {
                NULL_LENGTH => self.row.marker(Field::Null)?,
                length => self
                    .row
                    .value(|out| body.take(length as usize).map(|text| out.extend_from_slice(text)))?,
            }
        }
        Ok(())
    }
}

impl Names for Parallel {
    fn table(table: &[u8], charset: Charset) -> Result<(String, String)> {
        let mut reader = Reader::new(table);
        Ok((charset.name(counted_name(&mut reader)?), charset.name(counted_name(&mut reader)?)))
    }

    fn column(name: &[u8], oid: u32, _: &[u8], charset: Charset) -> Result<RelationColumn> {
        let name = sql_text::identifier(&mut Reader::new(name), charset)?;
        Ok(RelationColumn { name, ty: TypeRef::Oid(oid), modifier: None, in_identity: false })
    }
}
