//! `csv` and `text`: one line for each image, with a delimiter between values.

use super::encoder::Writer;
use super::value;
use super::warnings::Warnings;
use super::{Format, FormatOptions, Image, Messages};
use crate::model::{Change, Datum, Result, Row, Spelling, Table, literal};

pub struct Delimited {
    is_csv: bool,
    field_delimiter: String,
    /// Stands for an absent value, which has to keep its place and must not read as NULL.
    placeholder: String,
    /// The bytes that a value cannot hold as they are. Known once the row delimiter is.
    reserved: Option<Reserved>,
    spelled: Vec<u8>,
    warnings: Warnings,
}

type Reserved = [bool; 256];

impl Delimited {
    pub fn new(options: &FormatOptions) -> Self {
        let is_csv = options.format == Format::Csv;
        Self {
            is_csv,
            field_delimiter: if is_csv { ",".to_owned() } else { options.field_delimiter.clone() },
            placeholder: options.debezium.placeholder.clone(),
            reserved: None,
            spelled: Vec::new(),
            warnings: Warnings::default(),
        }
    }

    /// The line that names the table's columns, with its row delimiter.
    pub fn header(&self, table: &Table, row_delimiter: &str) -> Vec<u8> {
        let reserved = self.reserve(row_delimiter.as_bytes());
        let mut out = Vec::new();
        for (index, column) in table.columns().iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.field_delimiter.as_bytes());
            }
            write_field(column.name().as_bytes(), self.is_csv, &reserved, &mut out);
        }
        out.extend_from_slice(row_delimiter.as_bytes());
        out
    }

    fn reserve(&self, row_delimiter: &[u8]) -> Reserved {
        let mut reserved = [false; 256];
        let escape = if self.is_csv { b'"' } else { b'\\' };
        let delimiters = self.field_delimiter.as_bytes().first().into_iter().chain(row_delimiter.first());
        for &byte in delimiters.chain(&[escape, b'\n', b'\r']) {
            reserved[usize::from(byte)] = true;
        }
        reserved
    }

    fn write_row(&mut self, row: Row<'_>, reserved: &Reserved, out: &mut Vec<u8>) -> Result<()> {
        for (index, (column, datum)) in row.table().columns().iter().zip(row.datums()).enumerate() {
            if index > 0 {
                out.extend_from_slice(self.field_delimiter.as_bytes());
            }
            let (spelling, table, name) = (column.ty.spelling, row.table().name(), column.name());
            let field = match (datum, column.ty.array_delimiter) {
                (Datum::Null, _) => continue,
                (Datum::Absent, _) => {
                    self.warnings.once(("absent", table), format_args!(
                        "a change of table {table} has no value for column {name}, so {} is written in its place. \
                         Have the source log whole rows, as with REPLICA IDENTITY FULL",
                        self.placeholder,
                    ));
                    self.placeholder.as_bytes()
                }
                (Datum::Text(text), None) if spelling == Spelling::Text => text,
                (Datum::Text(text), _) => {
                    self.spelled.clear();
                    value::write_text(&column.ty, text, &mut self.spelled)
                        .ok_or_else(|| literal::misfit(row, index))?;
                    &self.spelled
                }
            };
            if field.is_empty() && !self.is_csv {
                self.warnings.once(("empty", table), format_args!(
                    "column {name} of table {table} holds an empty value, which text writes as it does NULL. \
                     csv keeps the two apart"
                ));
            }
            write_field(field, self.is_csv, reserved, out);
        }
        self.spelled.clear();
        self.spelled.shrink_to(KEPT_CAPACITY);
        Ok(())
    }
}

const KEPT_CAPACITY: usize = 1 << 20;

impl Writer for Delimited {
    fn write(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        let reserved = self.reserved.unwrap_or_else(|| self.reserve(out.delimiter()));
        self.reserved = Some(reserved);
        Image::each(change)
            .try_for_each(|(image, row)| out.push(Some(image), |out| self.write_row(row, &reserved, out)))
    }
}

#[inline]
fn write_field(field: &[u8], is_csv: bool, reserved: &Reserved, out: &mut Vec<u8>) {
    let is_reserved = |byte: &u8| reserved[usize::from(*byte)];
    if !is_csv {
        write_escaped(field, is_reserved, out);
    } else if field.is_empty() || field == br"\." || field.iter().any(is_reserved) {
        // Unquoted, an empty field is NULL, and `\.` ends the input of COPY.
        write_quoted(field, out);
    } else {
        out.extend_from_slice(field);
    }
}

fn write_quoted(field: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let mut start = 0;
    for quote in memchr::memchr_iter(b'"', field) {
        // The next piece starts with the same quote, which doubles it.
        out.extend_from_slice(&field[start..=quote]);
        start = quote;
    }
    out.extend_from_slice(&field[start..]);
    out.push(b'"');
}

fn write_escaped(mut field: &[u8], is_reserved: impl Fn(&u8) -> bool, out: &mut Vec<u8>) {
    while let Some(at) = field.iter().position(&is_reserved) {
        let escaped = match field[at] {
            b'\n' => b'n',
            b'\r' => b'r',
            byte => byte,
        };
        out.extend_from_slice(&field[..at]);
        out.extend_from_slice(&[b'\\', escaped]);
        field = &field[at + 1..];
    }
    out.extend_from_slice(field);
}
