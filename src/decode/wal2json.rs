//! `wal2json`, in format 2: one JSON object for each change. Format 1 builds one string for a whole
//! transaction, and so fails past 1 GB.

use std::sync::Arc;

use super::assembler::{Assembler, Image, Names};
use super::event::Field;
use super::reader::Reader;
use super::{Charset, Commit, Decoder, Event, Relation, RelationColumn, TypeRef, json, sql_text};
use crate::model::{ChangeKind, Error, Lsn, Result};

const BYTEA: u32 = 17;

/// Keeps NaN and the infinities from turning into null. Releases before 2.6 refuse it.
const NUMBERS_AS_STRINGS: &str = "numeric-data-types-as-string";

pub(super) struct Wal2json {
    row: Assembler<Self>,
    numbers_as_strings: bool,
}

impl Decoder for Wal2json {
    fn options(&self) -> Vec<(&'static str, String)> {
        let switches = ["include-xids", "include-timestamp", "include-lsn", "include-type-oids"];
        let switches = switches.into_iter().chain(self.numbers_as_strings.then_some(NUMBERS_AS_STRINGS));
        let mut options = vec![("format-version", "2".to_owned())];
        options.extend(switches.map(|name| (name, "on".to_owned())));
        options
    }

    fn drop_refused_option(&mut self, refusal: &Error) -> Option<&'static str> {
        if !self.numbers_as_strings || !refusal.to_string().contains(NUMBERS_AS_STRINGS) {
            return None;
        }
        self.numbers_as_strings = false;
        Some("wal2json before 2.6 sends NaN and infinite numbers as null. Upgrade it, or use pgoutput")
    }

    fn announces_commit(&self) -> bool {
        true
    }

    fn decode<'a>(&'a mut self, _: Lsn, frame: &'a [u8]) -> Result<Event<'a>> {
        self.row.start();
        let mut reader = Reader::new(frame);
        reader.expect(br#"{"action":"#)?;
        match reader.json_string()? {
            b"I" => self.change(ChangeKind::Insert, reader),
            b"U" => self.change(ChangeKind::Update, reader),
            b"D" => self.change(ChangeKind::Delete, reader),
            b"B" => begin(reader).map(|commit| Event::Begin(Some(commit))),
            b"C" => {
                reader.until(br#","nextlsn":"#)?;
                Ok(Event::Commit { end: sql_text::parse(reader.json_string()?, "a WAL position")? })
            }
            b"T" => {
                let (schema, name) = Self::table(table_text(&mut reader)?, self.row.charset())?;
                Ok(Event::Truncate(vec![Arc::new(Relation::named(schema, name))]))
            }
            // An application's message.
            b"M" => Ok(Event::Nothing),
            _ => Err(reader.unexpected("a known action")),
        }
    }
}

fn begin(mut reader: Reader<'_>) -> Result<Commit> {
    reader.expect(br#","xid":"#)?;
    let xid = sql_text::parse(reader.until(br#","timestamp":"#)?, "a transaction id")?;
    let time = sql_text::commit_time(reader.json_string()?)?;
    reader.expect(br#","lsn":"#)?;
    let position = sql_text::parse(reader.json_string()?, "a WAL position")?;
    Ok(Commit { position, time, xid, csn: None })
}

/// Reads past `"schema":"s","table":"t"`, and returns it from the first value on.
fn table_text<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    reader.until(br#","schema":"#)?;
    let start = reader.rest();
    table_names(reader)?;
    Ok(&start[..start.len() - reader.rest().len()])
}

fn table_names<'a>(reader: &mut Reader<'a>) -> Result<(&'a [u8], &'a [u8])> {
    let schema = reader.json_string()?;
    reader.expect(br#","table":"#)?;
    Ok((schema, reader.json_string()?))
}

impl Wal2json {
    pub fn new(charset: Charset) -> Self {
        Self { row: Assembler::new(charset), numbers_as_strings: true }
    }

    fn change(&mut self, kind: ChangeKind, mut reader: Reader<'_>) -> Result<Event<'_>> {
        let table = table_text(&mut reader)?;
        for (key, image) in [(r#","columns":"#, Image::New), (r#","identity":"#, Image::Old)] {
            if reader.skip(key.as_bytes()) {
                reader.json_array(|reader| self.value(image, reader))?;
            }
        }
        reader.expect(b"}")?;
        reader.finish()?;
        // An update leaves out unchanged TOAST values, and a delete may name only the key.
        self.row.finish(kind, table, kind == ChangeKind::Insert)
    }

    fn value(&mut self, image: Image, reader: &mut Reader<'_>) -> Result<()> {
        reader.expect(br#"{"name":"#)?;
        let name = reader.json_string()?;
        reader.expect(br#","type":"#)?;
        // Not read as a string: `"My Schema".mood` is printed just so, which is not JSON.
        let type_name = reader.until(br#","typeoid":"#)?;
        // An OID is printed as a signed number.
        let oid = sql_text::parse::<i64>(reader.until(br#","value":"#)?, "a type's OID")? as u32;
        self.row.column(image, name, oid, type_name);
        if reader.rest().starts_with(b"\"") {
            let text = reader.json_string()?;
            reader.expect(b"}")?;
            return self.row.value(|out| {
                if oid == BYTEA {
                    out.extend_from_slice(br"\x");
                }
                json::unescape(text, out)
            });
        }
        let text: &[u8] = match reader.until(b"}")? {
            b"null" => return self.row.marker(Field::Null),
            b"true" => b"t",
            b"false" => b"f",
            number => number,
        };
        self.row.value(|out| json::unescape(text, out))
    }
}

impl Names for Wal2json {
    fn table(table: &[u8], charset: Charset) -> Result<(String, String)> {
        let (schema, name) = table_names(&mut Reader::new(table))?;
        Ok((charset.name(&json::unescaped(schema)?), charset.name(&json::unescaped(name)?)))
    }

    fn column(name: &[u8], oid: u32, type_name: &[u8], charset: Charset) -> Result<RelationColumn> {
        let name = charset.name(&json::unescaped(name)?);
        let modifier = type_name.strip_prefix(b"\"").and_then(sql_text::type_modifier);
        Ok(RelationColumn { name, ty: TypeRef::Oid(oid), modifier, in_identity: false })
    }
}
