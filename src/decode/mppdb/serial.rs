//! The serial mode: a line for BEGIN, COMMIT and TRUNCATE, and for each row a JSON object whose
//! values are SQL literals inside strings.

use std::sync::Arc;

use crate::decode::assembler::{Assembler, Image, Names};
use crate::decode::event::Field;
use crate::decode::reader::{Reader, malformed};
use crate::decode::{Charset, Commit, Decoder, Event, Relation, RelationColumn, TypeRef, json, sql_text};
use crate::model::{ChangeKind, Lsn, Result};

pub(in crate::decode) struct Serial {
    row: Assembler<Self>,
}

impl Decoder for Serial {
    fn options(&self) -> Vec<(&'static str, String)> {
        super::options(1)
    }

    fn announces_commit(&self) -> bool {
        false
    }

    fn peek_commit(&self, end: Lsn, frame: &[u8]) -> Result<Option<Commit>> {
        let mut reader = Reader::new(frame);
        if !reader.skip(b"COMMIT ") {
            return Ok(None);
        }
        let xid = sql_text::parse(reader.until(b" (at ")?, "a transaction id")?;
        let time = sql_text::commit_time(reader.until(b") CSN ")?)?;
        let csn = sql_text::parse(reader.rest(), "a CSN")?;
        Commit::ending_at(end, time, xid, Some(csn)).map(Some)
    }

    fn decode<'a>(&'a mut self, position: Lsn, frame: &'a [u8]) -> Result<Event<'a>> {
        self.row.start();
        let mut reader = Reader::new(frame);
        if reader.skip(br#"{"table_name":"#) {
            self.change(reader)
        } else if reader.skip(b"BEGIN ") {
            Ok(Event::Begin(None))
        } else if reader.skip(b"COMMIT ") {
            Ok(Event::Commit { end: position })
        } else if reader.skip(b"table ") {
            self.truncate(reader)
        } else if reader.skip(b"prefix: ") {
            // A DDL statement, logged for some publication that replicates them.
            Ok(Event::Nothing)
        } else {
            Err(reader.unexpected("BEGIN, COMMIT, TRUNCATE or a row"))
        }
    }
}

impl Serial {
    pub fn new(charset: Charset) -> Self {
        Self { row: Assembler::new(charset) }
    }

    fn change(&mut self, mut reader: Reader<'_>) -> Result<Event<'_>> {
        let table = reader.json_string()?;
        reader.expect(br#","op_type":"#)?;
        let kind = match reader.json_string()? {
            b"INSERT" => ChangeKind::Insert,
            b"UPDATE" => ChangeKind::Update,
            b"DELETE" => ChangeKind::Delete,
            _ => return Err(reader.unexpected("INSERT, UPDATE or DELETE")),
        };
        self.image(Image::New, br#","columns_"#, &mut reader)?;
        self.image(Image::Old, br#","old_keys_"#, &mut reader)?;
        reader.expect(b"}")?;
        reader.finish()?;
        self.row.finish(kind, table, kind != ChangeKind::Delete)
    }

    /// Reads an image's three arrays: names, types and values.
    fn image(&mut self, image: Image, prefix: &[u8], reader: &mut Reader<'_>) -> Result<()> {
        let key =
            |reader: &mut Reader<'_>, suffix| reader.expect(prefix).and_then(|()| reader.expect(suffix));
        key(reader, br#"name":"#)?;
        let mut names = Reader::new(reader.rest());
        let columns = reader.json_array(|reader| reader.json_string().map(drop))?;
        key(reader, br#"type":"#)?;
        let types = reader.json_array(|reader| {
            let _bracket_or_comma = names.u8()?;
            self.row.column(image, names.json_string()?, 0, reader.json_string()?);
            Ok(())
        })?;
        key(reader, br#"val":"#)?;
        let values = reader.json_array(|reader| match reader.json_string()? {
            b"null" => self.row.marker(Field::Null),
            literal => self.row.value(|out| unquote(literal, out)),
        })?;
        if types != columns || values != columns {
            return Err(malformed("a change has not one type and one value for each column"));
        }
        Ok(())
    }

    fn truncate(&self, mut reader: Reader<'_>) -> Result<Event<'static>> {
        let mut tables = Vec::new();
        while tables.is_empty() || reader.skip(b", ") {
            let (schema, name) = sql_text::qualified_name(&mut reader, self.row.charset())?;
            tables.push(Arc::new(Relation::named(schema, name)));
        }
        reader.expect(b": TRUNCATE:")?;
        Ok(Event::Truncate(tables))
    }
}

/// Appends the value of an SQL literal that is still escaped as JSON.
#[inline]
fn unquote(literal: &[u8], out: &mut Vec<u8>) -> Result<()> {
    match literal {
        b"true" => out.push(b't'),
        b"false" => out.push(b'f'),
        [b'\'', text @ .., b'\''] | [b'B', b'\'', text @ .., b'\''] => {
            let mut text = text;
            while let Some(quote) = memchr::memchr(b'\'', text) {
                json::unescape(&text[..=quote], out)?;
                text =
                    text[quote..].strip_prefix(b"''").ok_or_else(|| malformed("a value has a lone quote"))?;
            }
            json::unescape(text, out)?;
        }
        number => out.extend_from_slice(number),
    }
    Ok(())
}

impl Names for Serial {
    fn table(table: &[u8], charset: Charset) -> Result<(String, String)> {
        sql_text::qualified_name(&mut Reader::new(&json::unescaped(table)?), charset)
    }

    fn column(name: &[u8], _: u32, type_name: &[u8], charset: Charset) -> Result<RelationColumn> {
        let name = sql_text::identifier(&mut Reader::new(&json::unescaped(name)?), charset)?;
        let ty = TypeRef::Name(charset.name(&json::unescaped(type_name)?));
        Ok(RelationColumn { name, ty, modifier: None, in_identity: false })
    }
}
