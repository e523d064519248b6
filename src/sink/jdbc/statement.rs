//! A statement that takes any number of rows.

use super::fold::Image;
use super::form::{Field, Form, MARK, names};
use super::mapping::Mapping;
use super::refusal;
use super::target::Target;
use crate::model::{Datum, Error, Result};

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
}

impl<'m> Statement<'m> {
    pub fn new(mapping: &'m Mapping, Form { head, row, separator, tail }: Form) -> Self {
        let field = |index: &&str| mapping.fields.iter().chain(&mapping.shard).nth(index.parse().ok()?);
        let parts: Vec<_> = row.split(MARK).collect();
        let row = parts.chunks(2).map(|part| (part[0].to_owned(), part.get(1).and_then(field))).collect();
        Self { mapping, head, row, separator, tail }
    }

    /// The statement for one row.
    pub fn render(&self, image: &Image<'_>) -> Result<String> {
        self.next_text(1, &mut &[image][..])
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
            found += target.execute(&self.next_text(batch_size, &mut images)?).await?;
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
            if !target.query(&self.next_text(batch_size, &mut images)?).await?.is_empty() {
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
        let fields: Vec<_> = self.row.iter().filter_map(|(_, field)| *field).collect();
        let Some(connection) = target.copier().filter(|_| fields.iter().all(|field| field.codec.can_copy()))
        else {
            return self.run(target, batch_size, images).await.map(drop);
        };
        let copy = format!("COPY {} ({}) FROM STDIN", self.mapping.table, names(&fields));
        let mut input = connection.copy_in(&copy).await?;
        let mut piece = Vec::with_capacity(2 * COPY_PIECE);
        while !images.is_empty() {
            piece.clear();
            while piece.len() < COPY_PIECE
                && let Some(image) = images.split_off_first()
            {
                self.write_copy_line(image, &mut piece)?;
            }
            input.send(&piece).await?;
        }
        input.finish().await.map(drop)
    }

    /// The statement for as many of the images as it should take, which are taken off the slice.
    fn next_text(&self, most: usize, images: &mut &[&Image<'_>]) -> Result<String> {
        let mut text = self.head.clone().into_bytes();
        let mut count = 0;
        while count < most
            && (count == 0 || text.len() < FULL_SIZE)
            && let Some(image) = images.split_off_first()
        {
            if count > 0 {
                text.extend_from_slice(self.separator.as_bytes());
            }
            for (fixed, field) in &self.row {
                text.extend_from_slice(fixed.as_bytes());
                if let Some(field) = field {
                    let written = field.codec.write_literal(self.value(image, field), &mut text);
                    written.map_err(|cause| refusal::of_value(cause, self.mapping, field, image.row))?;
                }
            }
            count += 1;
        }
        text.extend_from_slice(self.tail.as_bytes());
        String::from_utf8(text).map_err(Error::fatal)
    }

    #[inline]
    fn value<'a>(&'a self, image: &Image<'a>, field: &Field) -> Datum<'a> {
        match field.source {
            Field::LABEL => Datum::Text(self.mapping.label.as_bytes()),
            column => image.datum(column),
        }
    }

    fn write_copy_line(&self, image: &Image<'_>, out: &mut Vec<u8>) -> Result<()> {
        for (index, field) in self.row.iter().filter_map(|(_, field)| *field).enumerate() {
            if index > 0 {
                out.push(b'\t');
            }
            let written = field.codec.write_copy(self.value(image, field), out);
            written.map_err(|cause| refusal::of_value(cause, self.mapping, field, image.row))?;
        }
        out.push(b'\n');
        Ok(())
    }
}
