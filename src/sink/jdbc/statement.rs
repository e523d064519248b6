//! A statement that takes any number of rows.

use super::binary::{self, Encoder};
use super::fold::Image;
use super::form::{Field, Form, MARK, names};
use super::mapping::Mapping;
use super::refusal;
use super::target::Target;
use crate::model::{Datum, Error, Result};
use crate::server::CopyIn;

/// A statement ends with the row that takes it past this size.
const FULL_SIZE: usize = 1 << 20;

/// COPY data goes out in pieces, so that the server parses one while the next is written.
const COPY_PIECE: usize = 64 << 10;

/// A [`Form`], with its slots found.
pub struct Statement<'m> {
    mapping: &'m Mapping,
    head: String,
    row: Vec<(String, Option<&'m Field>)>,
    separator: &'static str,
    tail: String,
    on_arrays: Option<String>,
}

impl<'m> Statement<'m> {
    pub fn new(mapping: &'m Mapping, Form { head, row, separator, tail, on_arrays }: Form) -> Self {
        let field = |index: &&str| mapping.fields.iter().chain(&mapping.shard).nth(index.parse().ok()?);
        let parts: Vec<_> = row.split(MARK).collect();
        let row = parts.chunks(2).map(|part| (part[0].to_owned(), part.get(1).and_then(field))).collect();
        Self { mapping, head, row, separator, tail, on_arrays }
    }

    /// The statement for one row.
    pub fn render(&self, image: &Image<'_>) -> Result<String> {
        self.text(&[image])
    }

    /// Runs the statement on `batch_size` rows at a time, and returns how many rows it found.
    pub async fn run(
        &self,
        target: &mut dyn Target,
        batch_size: usize,
        mut images: &[&Image<'_>],
    ) -> Result<u64> {
        let mut found = 0;
        while !images.is_empty() {
            let rows = self.take(batch_size, &mut images);
            found += match (&self.on_arrays, target.copier()) {
                (Some(sql), Some(connection)) if let Some(arrays) = self.arrays(rows)? => {
                    connection.execute_binary(sql, &arrays).await?
                }
                _ => target.execute(&self.text(rows)?).await?,
            };
        }
        Ok(found)
    }

    /// Runs a query as [`run`](Self::run) does a statement, and returns whether it gave a row.
    pub async fn finds_any(
        &self,
        target: &mut dyn Target,
        batch_size: usize,
        mut images: &[&Image<'_>],
    ) -> Result<bool> {
        while !images.is_empty() {
            if !target.query(&self.text(self.take(batch_size, &mut images))?).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Does what this plain `INSERT` does, in the fastest way that the target has.
    pub async fn load(
        &self,
        target: &mut dyn Target,
        batch_size: usize,
        mut images: &[&Image<'_>],
    ) -> Result<()> {
        let fields = Vec::from_iter(self.fields());
        let Some(connection) = target.copier().filter(|_| fields.iter().all(|field| field.codec.can_copy()))
        else {
            return self.run(target, batch_size, images).await.map(drop);
        };
        let copy = format!("COPY {} ({}) FROM STDIN", self.mapping.table, names(&fields));
        if let Some(encoders) = self.encoders().filter(|_| !connection.dialect().is_opengauss()) {
            let (copy, mut text) = (format!("{copy} (FORMAT binary)"), Vec::new());
            let mut input = connection.copy_in(&copy).await?;
            input.send(binary::HEADER).await?;
            let write = |image: &Image<'_>, out: &mut Vec<u8>| {
                self.write_binary_row(image, &encoders, &mut text, out)
            };
            send_rows(&mut input, &mut images, write).await?;
            input.send(&binary::TRAILER).await?;
            input.finish().await?;
        }
        if !images.is_empty() {
            let mut input = connection.copy_in(&copy).await?;
            let write =
                |image: &Image<'_>, out: &mut Vec<u8>| self.write_copy_line(image, out).map(|()| true);
            send_rows(&mut input, &mut images, write).await?;
            input.finish().await?;
        }
        Ok(())
    }

    fn fields(&self) -> impl Iterator<Item = &'m Field> {
        self.row.iter().filter_map(|(_, field)| *field)
    }

    /// `None` unless every field has one.
    fn encoders(&self) -> Option<Vec<(&'m Field, Encoder)>> {
        self.fields().map(|field| Some((field, Encoder::of(field)?))).collect()
    }

    /// Takes as many images off the slice as one statement should hold.
    fn take<'s, 'i>(&self, most: usize, images: &mut &'s [&'s Image<'i>]) -> &'s [&'s Image<'i>] {
        let (mut count, mut size) = (0, 0);
        while count < most.min(images.len()) && size < FULL_SIZE {
            size += self.size(images[count]);
            count += 1;
        }
        images.split_off(..count).unwrap_or_default()
    }

    fn text(&self, images: &[&Image<'_>]) -> Result<String> {
        let mut text = self.head.clone().into_bytes();
        for (index, image) in images.iter().enumerate() {
            if index > 0 {
                text.extend_from_slice(self.separator.as_bytes());
            }
            for (fixed, field) in &self.row {
                text.extend_from_slice(fixed.as_bytes());
                let Some(field) = field else { continue };
                let written = field.codec.write_literal(self.value(image, field), &mut text);
                written.map_err(|cause| refusal::of_value(cause, self.mapping, field, image.row))?;
            }
        }
        text.extend_from_slice(self.tail.as_bytes());
        String::from_utf8(text).map_err(Error::fatal)
    }

    /// Each field's values as a binary array. `None` if one of them has to go as text.
    fn arrays(&self, images: &[&Image<'_>]) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(encoders) = self.encoders() else { return Ok(None) };
        let mut arrays =
            Vec::from_iter(encoders.iter().map(|(_, encoder)| encoder.array_header(images.len())));
        let mut text = Vec::new();
        for image in images {
            for (&field, array) in encoders.iter().zip(&mut arrays) {
                if !self.write_binary(image, field, &mut text, array)? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(arrays))
    }

    /// About how much text the row takes.
    fn size(&self, image: &Image<'_>) -> usize {
        let size =
            |(fixed, field): &(String, Option<&Field>)| match field.map(|field| self.value(image, field)) {
                Some(Datum::Text(text)) => fixed.len() + text.len(),
                _ => fixed.len(),
            };
        self.row.iter().map(size).sum()
    }

    #[inline]
    fn value<'a>(&'a self, image: &Image<'a>, field: &Field) -> Datum<'a> {
        match field.source {
            Field::LABEL => Datum::Text(self.mapping.label.as_bytes()),
            column => image.datum(column),
        }
    }

    fn write_copy_line(&self, image: &Image<'_>, out: &mut Vec<u8>) -> Result<()> {
        for (index, field) in self.fields().enumerate() {
            if index > 0 {
                out.push(b'\t');
            }
            let written = field.codec.write_copy(self.value(image, field), out);
            written.map_err(|cause| refusal::of_value(cause, self.mapping, field, image.row))?;
        }
        out.push(b'\n');
        Ok(())
    }

    /// False, with nothing written, if one of the row's values has to go as text.
    fn write_binary_row(
        &self,
        image: &Image<'_>,
        fields: &[(&Field, Encoder)],
        text: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let start = out.len();
        out.extend_from_slice(&(fields.len() as i16).to_be_bytes());
        for &field in fields {
            if !self.write_binary(image, field, text, out)? {
                out.truncate(start);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Appends a value behind its length. False if it has to go as text.
    #[inline]
    fn write_binary(
        &self,
        image: &Image<'_>,
        (field, encoder): (&Field, Encoder),
        text: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        text.clear();
        out.extend_from_slice(&binary::NULL);
        let (start, written) = (out.len(), field.codec.write_text(self.value(image, field), text));
        if !written.map_err(|cause| refusal::of_value(cause, self.mapping, field, image.row))? {
            return Ok(true);
        }
        let length = (encoder.encode)(text, out).and_then(|()| i32::try_from(out.len() - start).ok());
        Ok(length.map(|length| out[start - 4..start].copy_from_slice(&length.to_be_bytes())).is_some())
    }
}

/// Takes images off the slice and sends them, up to the first that `write` declines.
async fn send_rows(
    input: &mut CopyIn<'_>,
    images: &mut &[&Image<'_>],
    mut write: impl FnMut(&Image<'_>, &mut Vec<u8>) -> Result<bool>,
) -> Result<()> {
    let mut piece = Vec::with_capacity(2 * COPY_PIECE);
    while let [image, rest @ ..] = *images
        && write(image, &mut piece)?
    {
        *images = rest;
        if piece.len() >= COPY_PIECE {
            input.send(&piece).await?;
            piece.clear();
        }
    }
    input.send(&piece).await
}
