use std::str::FromStr;

use super::cursor::Cursor;
use crate::model::{Error, Result};

/// One row of a query's result, as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(Vec<Option<String>>);

impl Record {
    pub(super) fn from_data_row(body: &[u8]) -> Result<Self> {
        let mut cursor = Cursor(body);
        let count = u16::from_be_bytes(cursor.array()?);
        let field = |_| {
            let Ok(length) = usize::try_from(cursor.i32()?) else { return Ok(None) };
            let text = str::from_utf8(cursor.take(length)?)
                .map_err(|_| Error::fatal("the server sent a query result that is not UTF-8"))?;
            Ok(Some(text.to_owned()))
        };
        (0..count).map(field).collect::<Result<_>>().map(Self)
    }

    /// A field that must not be NULL.
    pub fn text(&self, index: usize) -> Result<&str> {
        self.optional(index)
            .ok_or_else(|| Error::fatal(format!("the server sent no value for column {}", index + 1)))
    }

    /// A field, or `None` for NULL.
    pub fn optional(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    /// Every field, with `None` for NULL.
    pub fn fields(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().map(Option::as_deref)
    }

    /// A field that must not be NULL, parsed.
    pub fn parse<T: FromStr>(&self, index: usize) -> Result<T> {
        self.text(index)?.parse().map_err(|_| self.unexpected(index))
    }

    /// A field, parsed, or `None` for NULL.
    pub fn parse_optional<T: FromStr>(&self, index: usize) -> Result<Option<T>> {
        self.optional(index).map(|_| self.parse(index)).transpose()
    }

    /// A boolean field. openGauss in mode B may print one as a digit.
    pub fn flag(&self, index: usize) -> Result<bool> {
        match self.text(index)? {
            "t" | "true" | "on" | "1" => Ok(true),
            "f" | "false" | "off" | "0" => Ok(false),
            _ => Err(self.unexpected(index)),
        }
    }

    fn unexpected(&self, index: usize) -> Error {
        let text = self.optional(index).unwrap_or_default();
        Error::fatal(format!("the server sent the unexpected value {text:?} in column {}", index + 1))
    }
}
