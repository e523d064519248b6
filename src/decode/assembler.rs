//! Assembles rows for the plugins that name the table and its columns in every change.
//!
//! The names are collected as sent, into a *signature*. They are decoded only when a table shows a
//! signature for the first time, so the usual change costs one comparison and no allocation.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use super::event::Field;
use super::reader::{Reader, malformed};
use super::{Charset, Event, Relation, RelationColumn, RowChange, Tuple, recycle};
use crate::model::{ChangeKind, Result};

/// These plugins report every table in the database, and tables may come and go without end.
const MAX_TABLES: usize = 1 << 16;

/// wal2json makes one signature for each combination of unchanged TOAST values.
const MAX_SIGNATURES: usize = 64;

/// Twice the widest table of either server, for the two images.
const MAX_VALUES: usize = 2 * 1664;

/// How a plugin spells names.
pub(super) trait Names {
    /// The schema and the name of a table.
    fn table(table: &[u8], charset: Charset) -> Result<(String, String)>;

    /// A column, from the parts given to [`Assembler::column`].
    fn column(name: &[u8], oid: u32, type_name: &[u8], charset: Charset) -> Result<RelationColumn>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Image {
    Old,
    New,
}

/// Takes the columns and values of one change, in the same order, and makes it an event.
pub(super) struct Assembler<N> {
    charset: Charset,
    tables: HashMap<Box<[u8]>, usize>,
    layouts: Vec<Vec<Layout>>,
    signature: Vec<u8>,
    values: Vec<Field>,
    fields: Vec<Field>,
    text: Vec<u8>,
    unconverted: Vec<u8>,
    names: PhantomData<fn(N)>,
}

/// What a signature means.
struct Layout {
    signature: Box<[u8]>,
    whole: bool,
    relation: Arc<Relation>,
    /// Where each value goes: the old image's columns come first, then the new one's.
    slots: Vec<usize>,
    has_old: bool,
    has_new: bool,
}

impl<N: Names> Assembler<N> {
    pub fn new(charset: Charset) -> Self {
        Self {
            charset,
            tables: HashMap::new(),
            layouts: Vec::new(),
            signature: Vec::new(),
            values: Vec::new(),
            fields: Vec::new(),
            text: Vec::new(),
            unconverted: Vec::new(),
            names: PhantomData,
        }
    }

    pub fn charset(&self) -> Charset {
        self.charset
    }

    /// Forgets the previous change. Call it for every frame, so that a commit frees a huge value.
    #[inline]
    pub fn start(&mut self) {
        self.values.clear();
        recycle(&mut self.signature);
        recycle(&mut self.text);
        recycle(&mut self.unconverted);
    }

    /// Names the next column. A plugin that lacks the type's OID or its name gives 0 or nothing.
    #[inline]
    pub fn column(&mut self, image: Image, name: &[u8], oid: u32, type_name: &[u8]) {
        self.signature.push(image as u8);
        self.signature.extend_from_slice(&oid.to_be_bytes());
        for part in [name, type_name] {
            self.signature.extend_from_slice(&(part.len() as u32).to_be_bytes());
            self.signature.extend_from_slice(part);
        }
    }

    /// Adds a value without text.
    #[inline]
    pub fn marker(&mut self, marker: Field) -> Result<()> {
        if self.values.len() == MAX_VALUES {
            return Err(malformed("a change has more columns than a table can"));
        }
        self.values.push(marker);
        Ok(())
    }

    /// Adds the value that `write` appends, in the database's encoding.
    #[inline]
    pub fn value(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.text.len();
        write(&mut self.text)?;
        if !self.charset.is_utf8() && !self.text[start..].is_ascii() {
            self.unconverted.clear();
            self.unconverted.extend(self.text.drain(start..));
            self.charset.convert(&self.unconverted, &mut self.text);
        }
        self.marker(Field::Text(start..self.text.len()))
    }

    /// The change. `whole` says that it has named every column of the table.
    pub fn finish(&mut self, kind: ChangeKind, table: &[u8], whole: bool) -> Result<Event<'_>> {
        let known = self.layouts_of(table);
        let layouts = &mut self.layouts[known];
        let found =
            layouts.iter().position(|layout| layout.whole == whole && *layout.signature == self.signature);
        let index = match found {
            Some(index) => index,
            None => {
                let layout = Layout::read::<N>(kind, table, &self.signature, whole, self.charset)?;
                add_layout(layouts, layout)
            }
        };
        let layout = &layouts[index];
        if layout.slots.len() != self.values.len() {
            return Err(malformed("a change has not one value for each column"));
        }
        let width = layout.relation.columns.len();
        self.fields.clear();
        self.fields.resize(2 * width, Field::Absent);
        for (&slot, value) in layout.slots.iter().zip(self.values.drain(..)) {
            self.fields[slot] = value;
        }
        let (old, new) = self.fields.split_at(width);
        let old = layout.has_old.then_some(Tuple { text: &self.text, fields: old });
        // No new column means that wal2json left out every value as unchanged, or that mppdb_decoding,
        // which names them all, could not print the row.
        let has_new = kind != ChangeKind::Delete && (layout.has_new || !whole);
        let new = has_new.then_some(Tuple { text: &self.text, fields: new });
        Ok(Event::Row(RowChange { kind, relation: &layout.relation, old, new }))
    }

    fn layouts_of(&mut self, table: &[u8]) -> usize {
        if let Some(&index) = self.tables.get(table) {
            return index;
        }
        if self.tables.len() == MAX_TABLES {
            self.tables.clear();
            self.layouts.clear();
        }
        self.tables.insert(table.into(), self.layouts.len());
        self.layouts.push(Vec::new());
        self.layouts.len() - 1
    }
}

/// Adds a table's layout and returns its index. If it shows that the table was altered, the
/// others go, so that no later change is given a relation from before.
fn add_layout(layouts: &mut Vec<Layout>, mut layout: Layout) -> usize {
    let Relation { columns, complete, .. } = &*layout.relation;
    let agree = |new: &RelationColumn, known: &RelationColumn| {
        new.name == known.name
            && new.ty == known.ty
            && new.modifier.is_none_or(|_| new.modifier == known.modifier)
    };
    let mut relations = layouts.iter().map(|layout| &layout.relation);
    let same = relations.clone().find(|known| {
        (known.complete || !complete)
            && known.columns.len() == columns.len()
            && columns.iter().zip(&known.columns).all(|(new, known)| agree(new, known))
    });
    let covers =
        |known: &Arc<Relation>| columns.iter().all(|new| known.columns.iter().any(|old| agree(new, old)));
    match same {
        Some(same) => layout.relation = Arc::clone(same),
        None if *complete || !relations.any(covers) => layouts.clear(),
        None => {}
    }
    if layouts.len() == MAX_SIGNATURES {
        layouts.remove(0);
    }
    layouts.push(layout);
    layouts.len() - 1
}

impl Layout {
    fn read<N: Names>(
        kind: ChangeKind,
        table: &[u8],
        signature: &[u8],
        whole: bool,
        charset: Charset,
    ) -> Result<Self> {
        let mut reader = Reader::new(signature);
        let mut named = Vec::new();
        while !reader.rest().is_empty() && named.len() <= MAX_VALUES {
            let image = if reader.u8()? == Image::Old as u8 { Image::Old } else { Image::New };
            let oid = reader.u32()?;
            let mut part = || reader.u32().and_then(|length| reader.take(length as usize));
            named.push((image, N::column(part()?, oid, part()?, charset)?));
        }
        let of = |wanted| named.iter().filter(move |(image, _)| *image == wanted).map(|(_, column)| column);
        let (old, new) = (of(Image::Old).count(), of(Image::New).count());
        // The wider image gives the order of the columns.
        let (wider, other) = if old > new { (Image::Old, Image::New) } else { (Image::New, Image::Old) };
        let mut columns = Vec::new();
        let mut places = HashMap::new();
        for column in of(wider).chain(of(other)) {
            places.entry(column.name.as_str()).or_insert_with(|| {
                columns.push(column.clone());
                columns.len() - 1
            });
        }
        let slot = |(image, column): &(Image, RelationColumn)| {
            *image as usize * columns.len() + places[column.name.as_str()]
        };
        let slots = named.iter().map(slot).collect();
        let (schema, name) = N::table(table, charset)?;
        let complete = whole && (new > 0 || kind == ChangeKind::Delete) && !columns.is_empty();
        let relation = Arc::new(Relation { oid: None, schema, name, columns, complete, identity: None });
        Ok(Self { signature: signature.into(), whole, relation, slots, has_old: old > 0, has_new: new > 0 })
    }
}
