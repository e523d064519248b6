//! Debezium's `decoderbufs`: one Protocol Buffers message for each change.

mod proto;
mod spell;

use bytes::Bytes;
use prost::Message;

use super::assembler::{Assembler, Image, Names};
use super::event::Field;
use super::reader::{Reader, malformed};
use super::{Charset, Commit, Decoder, Event, RelationColumn, TypeRef, sql_text};
use crate::model::{ChangeKind, Lsn, Result};

pub(super) struct Decoderbufs {
    row: Assembler<Self>,
    /// Kept for the capacity of its lists.
    message: proto::Row,
    table: Vec<u8>,
}

impl Decoder for Decoderbufs {
    fn options(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn announces_commit(&self) -> bool {
        false
    }

    fn peek_commit(&self, end: Lsn, frame: &[u8]) -> Result<Option<Commit>> {
        let proto::Header { transaction_id, commit_time, op } = Message::decode(frame).map_err(malformed)?;
        let commit = || Commit::ending_at(end, commit_time, transaction_id.into(), None);
        (op == Some(proto::COMMIT)).then(commit).transpose()
    }

    fn decode<'a>(&'a mut self, position: Lsn, frame: &'a [u8]) -> Result<Event<'a>> {
        self.row.start();
        self.message.clear();
        self.message.merge(Bytes::copy_from_slice(frame)).map_err(malformed)?;
        match self.message.op {
            Some(proto::INSERT) => self.change(ChangeKind::Insert),
            Some(proto::UPDATE) => self.change(ChangeKind::Update),
            Some(proto::DELETE) => self.change(ChangeKind::Delete),
            Some(proto::BEGIN) => Ok(Event::Begin(None)),
            Some(proto::COMMIT) => Ok(Event::Commit { end: position }),
            _ => Err(malformed("its operation is unknown")),
        }
    }
}

impl Decoderbufs {
    pub fn new(charset: Charset) -> Self {
        Self { row: Assembler::new(charset), message: proto::Row::default(), table: Vec::new() }
    }

    fn change(&mut self, kind: ChangeKind) -> Result<Event<'_>> {
        let proto::Row { table, new_tuple, old_tuple, new_typeinfo, .. } = &self.message;
        for (image, columns) in [(Image::New, new_tuple), (Image::Old, old_tuple)] {
            for (index, column) in columns.iter().enumerate() {
                let type_name = new_typeinfo.get(index).map_or(&[][..], |info| &info.name);
                self.row.column(image, &column.name, column.type_oid, type_name);
                match &column.value {
                    None => self.row.marker(Field::Null)?,
                    Some(proto::Value::Missing(_)) => self.row.marker(Field::Absent)?,
                    Some(value) => self.row.value(|out| spell::value(column.type_oid, value, out))?,
                }
            }
        }
        // The message holds a copy of the frame, which may be huge.
        self.table.clear();
        self.table.extend_from_slice(table);
        self.message.clear();
        self.row.finish(kind, &self.table, true)
    }
}

impl Names for Decoderbufs {
    fn table(table: &[u8], charset: Charset) -> Result<(String, String)> {
        sql_text::qualified_name(&mut Reader::new(table), charset)
    }

    fn column(name: &[u8], oid: u32, type_name: &[u8], charset: Charset) -> Result<RelationColumn> {
        let name = sql_text::identifier(&mut Reader::new(name), charset)?;
        // A delete comes without the names of its types.
        let modifier = if type_name.is_empty() { None } else { sql_text::type_modifier(type_name) };
        Ok(RelationColumn { name, ty: TypeRef::Oid(oid), modifier, in_identity: false })
    }
}
