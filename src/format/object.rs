use super::json_text::{Snippet, quote};
use super::value::{self, Separator};
use crate::model::{Datum, Result, Row, Spelling, Table, literal};

/// Writes rows of one table as JSON objects. An absent value is left out.
#[derive(Clone, Debug)]
pub struct JsonObject {
    members: Vec<Member>,
    separator: Separator,
}

#[derive(Clone, Debug)]
struct Member {
    column: usize,
    /// `,"name":`
    label: Snippet,
    spelling: Spelling,
    array_delimiter: Option<u8>,
}

impl JsonObject {
    /// Every column, as `rows` and `json` spell it.
    pub fn new(table: &Table) -> Self {
        Self::of_columns(table, 0..table.columns().len())
    }

    /// The columns at these indexes, in this order: a Kafka key, for one.
    pub fn of_columns(table: &Table, columns: impl IntoIterator<Item = usize>) -> Self {
        let member = |index: usize| {
            let column = &table.columns()[index];
            Member {
                column: index,
                label: Snippet::new(&format!(",{}:", quote(column.name()))),
                spelling: column.ty.spelling,
                array_delimiter: column.ty.array_delimiter,
            }
        };
        Self { members: columns.into_iter().map(member).collect(), separator: Separator::T }
    }

    pub(super) fn with_separator(self, separator: Separator) -> Self {
        Self { separator, ..self }
    }

    /// Appends a row of the table that this was made for.
    pub fn write(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        value::write_object(out, |out| self.write_members(row, out))
    }

    #[inline(always)]
    fn write_members(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        for member in &self.members {
            match row.datum(member.column) {
                Datum::Text(text) => {
                    member.label.write(out);
                    let written = match member.array_delimiter {
                        None => value::write_json(member.spelling, self.separator, text, out),
                        Some(delimiter) => value::write_array(text, delimiter, out, |text, out| {
                            value::write_json(member.spelling, self.separator, text, out)
                        }),
                    };
                    written.ok_or_else(|| literal::misfit(row, member.column))?;
                }
                Datum::Null => {
                    member.label.write(out);
                    out.extend_from_slice(b"null");
                }
                Datum::Absent => {}
            }
        }
        Ok(())
    }
}
