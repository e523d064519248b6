//! Some columns of a table as a Kafka Connect struct.

use super::form::{Form, Workspace};
use super::schema::Schema;
use super::substitute;
use crate::format::json_text::{Snippet, quote};
use crate::format::{DebeziumOptions, Image, value};
use crate::model::literal::{self, ArrayReader, Token};
use crate::model::{Change, Datum, Error, Result, Row, Table};

pub struct Record {
    fields: Vec<Field>,
    workspace: Workspace,
}

struct Field {
    column: usize,
    /// `,"name":`
    label: Snippet,
    form: Form,
    array_delimiter: Option<u8>,
    /// Whether a schema goes with the value. It allows an array only one dimension.
    is_described: bool,
    /// What stands for a value that was not sent, by [`Image`]. If nothing can, the field is left out.
    substitutes: [Option<Box<[u8]>>; 2],
    has_warned: bool,
    has_warned_of_cut: bool,
}

impl Record {
    pub fn new(
        table: &Table,
        columns: impl Iterator<Item = usize>,
        options: &DebeziumOptions,
        is_described: bool,
    ) -> Self {
        let field = |index: usize| {
            let column = &table.columns()[index];
            let form = Form::of(&column.ty, options, is_described);
            let array_delimiter = column.ty.array_delimiter;
            let unchanged = substitute::unchanged(form, array_delimiter.is_some(), &options.placeholder);
            Field {
                column: index,
                label: Snippet::new(&format!(",{}:", quote(column.name()))),
                form,
                array_delimiter,
                is_described,
                substitutes: [substitute::unlogged(form, column), unchanged].map(|text| text.map(Box::from)),
                has_warned: false,
                has_warned_of_cut: false,
            }
        };
        Self { fields: columns.map(field).collect(), workspace: Workspace::default() }
    }

    /// The schemas of the fields, with commas between them.
    pub fn schemas(&self, table: &Table) -> String {
        let schema = |field: &Field| {
            let column = &table.columns()[field.column];
            let scalar = Schema::of(field.form);
            let schema = if field.array_delimiter.is_some() { scalar.into_array() } else { scalar };
            schema.into_field(column.name(), field.form.is_optional(column))
        };
        self.fields.iter().map(schema).collect::<Vec<_>>().join(",")
    }

    /// Appends an image of the change, or `null` if it lacks that image.
    #[inline]
    pub fn write_image(&mut self, change: Change<'_>, image: Image, out: &mut Vec<u8>) -> Result<()> {
        let Some(row) = image.of(change) else {
            out.extend_from_slice(b"null");
            return Ok(());
        };
        value::write_object(out, |out| {
            for field in &mut self.fields {
                if !field.write(row, &mut self.workspace, out)?
                    && let Some(substitute) = &field.substitutes[image as usize]
                {
                    field.label.write(out);
                    out.extend_from_slice(substitute);
                }
            }
            Ok(())
        })
    }

    /// Appends the fields as a key, in which nothing may stand in for a value.
    #[inline]
    pub fn write_key(&mut self, row: Row<'_>, old: Option<Row<'_>>, out: &mut Vec<u8>) -> Result<()> {
        value::write_object(out, |out| {
            for field in &mut self.fields {
                if !field.write(row, &mut self.workspace, out)?
                    && !old.map_or(Ok(false), |old| field.write(old, &mut self.workspace, out))?
                {
                    return Err(Error::fatal(format!(
                        "a change of table {} lacks the key column {}. Give the table REPLICA IDENTITY FULL, \
                         or key it by the columns of its replica identity",
                        row.table().name(),
                        row.table().columns()[field.column].name(),
                    )));
                }
            }
            Ok(())
        })
    }
}

impl Field {
    /// Appends the label and the value, and tells whether the row has a value.
    #[inline(always)]
    fn write(&mut self, row: Row<'_>, workspace: &mut Workspace, out: &mut Vec<u8>) -> Result<bool> {
        match row.datum(self.column) {
            Datum::Text(text) => {
                self.label.write(out);
                let written = match self.array_delimiter {
                    None => self.form.write(text, workspace, out),
                    Some(delimiter) => self.write_array(text, delimiter, workspace, out),
                };
                written.ok_or_else(|| self.refusal(row, text))?;
                if let Some(remedy) = workspace.remedy.take() {
                    self.report_loss(row, remedy)?;
                }
                if std::mem::take(&mut workspace.is_cut) && !self.has_warned_of_cut {
                    self.warn_of_cut(row);
                }
            }
            Datum::Null => {
                self.label.write(out);
                out.extend_from_slice(b"null");
            }
            Datum::Absent => return Ok(false),
        }
        Ok(true)
    }

    fn write_array(
        &self,
        text: &[u8],
        delimiter: u8,
        workspace: &mut Workspace,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let mut reader = ArrayReader::new(text, delimiter);
        let is_nested = self.is_described && reader.token()? == Token::Open && reader.token()? == Token::Open;
        if !is_nested {
            return value::write_array(text, delimiter, out, |text, out| {
                self.form.write(text, workspace, out)
            });
        }
        workspace.remedy = Some("Its dimensions are flattened unless schemas.enable is false");
        let mut separator = b'[';
        loop {
            let element = match reader.token()? {
                Token::Open | Token::Close => continue,
                Token::End => break,
                Token::Element(text) => Some(text),
                Token::Null => None,
            };
            out.push(std::mem::replace(&mut separator, b','));
            match element {
                Some(text) => self.form.write(text, workspace, out)?,
                None => out.extend_from_slice(b"null"),
            }
        }
        out.push(b']');
        (separator == b',').then_some(())
    }

    #[cold]
    fn refusal(&self, row: Row<'_>, text: &[u8]) -> Error {
        let fix = match self.form {
            Form::Time(_) if literal::elapsed(text).is_some() => {
                "Set time.precision.mode = adaptive_time_microseconds"
            }
            _ if literal::zero_date(text).is_some() => {
                "Use another format, such as ogg_json, or correct the value and run `gauss-cdc resnapshot`"
            }
            _ => return literal::misfit(row, self.column),
        };
        Error::fatal(format!(
            "column {} of table {} holds {}, which Debezium's type has no room for, in row {}. {fix}",
            row.table().columns()[self.column].name(),
            row.table().name(),
            text.escape_ascii(),
            row.describe_key(),
        ))
    }

    #[cold]
    fn warn_of_cut(&mut self, row: Row<'_>) {
        self.has_warned_of_cut = true;
        tracing::warn!(
            "column {} of table {} has times with more decimals than Debezium's unit, which are cut. \
             time.precision.mode = adaptive keeps as many as the column's type declares, and ogg_json keeps all",
            row.table().columns()[self.column].name(),
            row.table().name(),
        );
    }

    /// A null where none is allowed would break every reader, so that is an error.
    #[cold]
    fn report_loss(&mut self, row: Row<'_>, remedy: &str) -> Result<()> {
        let (table, column) = (row.table(), &row.table().columns()[self.column]);
        let is_required = !column.is_nullable() || table.key().contains(&self.column);
        let is_fatal = is_required && self.array_delimiter.is_none();
        if self.has_warned && !is_fatal {
            return Ok(());
        }
        let fault = format!(
            "column {} of table {} holds a value that Debezium's type has no room for, in row {}",
            column.name(),
            table.name(),
            row.describe_key(),
        );
        if is_fatal {
            return Err(Error::fatal(format!("{fault}, and may not be null. {remedy}")));
        }
        tracing::warn!("{fault}. {remedy}");
        self.has_warned = true;
        Ok(())
    }
}
