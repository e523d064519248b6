//! `pgoutput`, protocol version 1, which every supported server speaks.
//!
//! openGauss differs in BEGIN, where the transaction id has 64 bits and the CSN follows it. For a publication
//! `WITH (ddl = …)` it also sends each DDL statement, behind a further BEGIN.

use std::collections::HashMap;
use std::sync::Arc;

use super::event::Field;
use super::reader::{Reader, malformed};
use super::{
    Commit, Decoder, DecoderSetup, Event, Identity, POSTGRES_EPOCH, Relation, RelationColumn, RowChange,
    Tuple, TypeRef, recycle,
};
use crate::model::{ChangeKind, Lsn, Result};

pub(super) struct Pgoutput {
    setup: DecoderSetup,
    relations: Relations,
    /// The transaction between BEGIN and COMMIT.
    open: Option<Commit>,
    /// The values of the latest change: the old image, then the new one.
    fields: Vec<Field>,
    /// Their text, if it had to be converted. Otherwise they point into the frame.
    converted: Vec<u8>,
}

impl Decoder for Pgoutput {
    fn options(&self) -> Vec<(&'static str, String)> {
        let publication = format!("\"{}\"", self.setup.publication.replace('"', "\"\""));
        let mut options = vec![("proto_version", "1".to_owned()), ("publication_names", publication)];
        if self.setup.opengauss {
            options.push(("usesnapshot", "true".to_owned()));
        }
        options
    }

    fn announces_commit(&self) -> bool {
        true
    }

    fn decode<'a>(&'a mut self, _: Lsn, frame: &'a [u8]) -> Result<Event<'a>> {
        let mut reader = Reader::new(frame);
        let event = match reader.u8()? {
            b'I' => self.row(ChangeKind::Insert, frame, &mut reader)?,
            b'U' => self.row(ChangeKind::Update, frame, &mut reader)?,
            b'D' => self.row(ChangeKind::Delete, frame, &mut reader)?,
            b'B' => {
                let commit = Some(self.begin(&mut reader)?);
                let is_repeated = self.setup.opengauss && std::mem::replace(&mut self.open, commit) == commit;
                if is_repeated { Event::Nothing } else { Event::Begin(commit) }
            }
            b'C' => {
                self.open = None;
                let (_flags, _start, end, _time) =
                    (reader.u8()?, reader.u64()?, reader.u64()?, reader.u64()?);
                Event::Commit { end: Lsn(end) }
            }
            b'T' => {
                let (count, _flags) = (reader.u32()?, reader.u8()?);
                let tables = (0..count).map(|_| self.relations.get(reader.u32()?).cloned());
                Event::Truncate(tables.collect::<Result<_>>()?)
            }
            b'R' => {
                let oid = reader.u32()?;
                self.relations.describe(oid, self.relation(oid, &mut reader)?);
                Event::Nothing
            }
            // The name of a type, the origin of a transaction, an application's message.
            b'Y' | b'O' | b'M' => return Ok(Event::Nothing),
            // The addresses of the standbys.
            b'S' if self.setup.opengauss => return Ok(Event::Nothing),
            b'L' if self.setup.opengauss => return Ok(Event::Ddl),
            tag => return Err(malformed(format_args!("unknown message type '{}'", tag.escape_ascii()))),
        };
        reader.finish()?;
        Ok(event)
    }
}

impl Pgoutput {
    pub fn new(setup: DecoderSetup) -> Self {
        let (relations, fields, converted) = Default::default();
        Self { setup, relations, open: None, fields, converted }
    }

    fn begin(&self, reader: &mut Reader<'_>) -> Result<Commit> {
        let position = Lsn(reader.u64()?);
        let time = (reader.u64()? as i64).saturating_add(POSTGRES_EPOCH);
        let (xid, csn) = match self.setup.opengauss {
            true => (reader.u64()?, Some(reader.u64()?)),
            false => (reader.u32()?.into(), None),
        };
        Ok(Commit { position, time, xid, csn })
    }

    fn relation(&self, oid: u32, reader: &mut Reader<'_>) -> Result<Relation> {
        let charset = self.setup.charset;
        let schema = match reader.until(b"\0")? {
            b"" => "pg_catalog".to_owned(),
            schema => charset.name(schema),
        };
        let name = charset.name(reader.until(b"\0")?);
        let identity = Identity::from_code(reader.u8()?);
        let columns = (0..reader.u16()?).map(|_| {
            Ok(RelationColumn {
                in_identity: reader.u8()? & 1 != 0,
                name: charset.name(reader.until(b"\0")?),
                ty: TypeRef::Oid(reader.u32()?),
                modifier: Some(reader.u32()? as i32),
            })
        });
        let columns = columns.collect::<Result<_>>()?;
        Ok(Relation { oid: Some(oid), schema, name, columns, complete: true, identity: Some(identity) })
    }

    #[inline]
    fn row<'a>(
        &'a mut self,
        kind: ChangeKind,
        frame: &'a [u8],
        reader: &mut Reader<'_>,
    ) -> Result<Event<'a>> {
        let relation = self.relations.get(reader.u32()?)?;
        self.fields.clear();
        let key_only = kind != ChangeKind::Insert && reader.skip(b"K");
        let has_old = key_only || kind != ChangeKind::Insert && reader.skip(b"O");
        if has_old {
            read_tuple(reader, relation, key_only, &mut self.fields)?;
        } else if kind == ChangeKind::Delete {
            return Err(reader.unexpected("the old image"));
        }
        let old_length = self.fields.len();
        let has_new = kind != ChangeKind::Delete;
        if has_new {
            reader.expect(b"N")?;
            read_tuple(reader, relation, false, &mut self.fields)?;
        }
        let mut text = frame;
        if !self.setup.charset.is_utf8() && !frame.is_ascii() {
            recycle(&mut self.converted);
            for field in &mut self.fields {
                if let Field::Text(range) = field {
                    let start = self.converted.len();
                    self.setup.charset.convert(&frame[range.clone()], &mut self.converted);
                    *range = start..self.converted.len();
                }
            }
            text = &self.converted;
        }
        let (old, new) = self.fields.split_at(old_length);
        let old = has_old.then_some(Tuple { text, fields: old });
        let new = has_new.then_some(Tuple { text, fields: new });
        Ok(Event::Row(RowChange { kind, relation, old, new }))
    }
}

#[inline]
fn read_tuple(
    reader: &mut Reader<'_>,
    relation: &Relation,
    key_only: bool,
    out: &mut Vec<Field>,
) -> Result<()> {
    if usize::from(reader.u16()?) != relation.columns.len() {
        let Relation { schema, name, columns, .. } = relation;
        return Err(reader.unexpected(format_args!("the {} columns of {schema}.{name}", columns.len())));
    }
    for column in &relation.columns {
        out.push(match reader.u8()? {
            b't' => {
                let length = reader.u32()? as usize;
                reader.take(length)?;
                Field::Text(reader.offset() - length..reader.offset())
            }
            // A key is padded with nulls to the width of the table.
            b'n' if key_only && !column.in_identity => Field::Absent,
            b'n' => Field::Null,
            b'u' => Field::Absent,
            _ => return Err(reader.unexpected("a value as text")),
        });
    }
    Ok(())
}

/// The tables described so far. Changes come in runs, so the latest is kept at hand.
#[derive(Default)]
struct Relations {
    by_oid: HashMap<u32, Arc<Relation>>,
    latest: Option<Arc<Relation>>,
}

impl Relations {
    /// The server repeats a description after any invalidation, such as an `ANALYZE`.
    fn describe(&mut self, oid: u32, relation: Relation) {
        if self.by_oid.get(&oid).is_none_or(|known| **known != relation) {
            self.by_oid.insert(oid, Arc::new(relation));
            self.latest = None;
        }
    }

    #[inline]
    fn get(&mut self, oid: u32) -> Result<&Arc<Relation>> {
        if self.latest.as_ref().is_none_or(|latest| latest.oid != Some(oid)) {
            self.latest = self.by_oid.get(&oid).cloned();
        }
        self.latest.as_ref().ok_or_else(|| malformed(format_args!("table {oid} has not been described")))
    }
}
