//! Canal writes every value as a string. Its `mysqlType` and `sqlType` tell which of them are
//! numbers, and which are bytes.

use std::collections::HashMap;

use super::connect::Encoding;
use super::json::{Json, Object};
use super::tables::Shape;

/// A message's `mysqlType` and `sqlType`.
#[derive(Clone, Copy, Default)]
pub struct Types<'a>([Option<Json<'a>>; 2]);

impl<'a> Types<'a> {
    pub fn of(members: &Object<'a>) -> Self {
        Self(["mysqlType", "sqlType"].map(|name| members.get(name)))
    }
}

/// What the latest message's types say of each column.
#[derive(Default)]
pub struct Described {
    types: [String; 2],
    table: Option<u64>,
    columns: Vec<Option<Encoding>>,
}

impl Described {
    pub fn learn(&mut self, Types(types): Types<'_>, shape: &Shape) {
        let (written, table) = (types.map(|types| types.map_or("", Json::raw)), Some(shape.table.serial()));
        if self.types == written && (self.table == table || written == [""; 2]) {
            return;
        }
        (self.types, self.table) = (written.map(str::to_owned), table);
        let [names, codes] = types.map(|types| types.and_then(Json::object).unwrap_or_default().0);
        let mut both = HashMap::<_, [Option<Json<'_>>; 2]>::new();
        for (side, members) in [names, codes].into_iter().enumerate() {
            for (column, ty) in members {
                both.entry(column).or_default()[side] = Some(ty);
            }
        }
        self.columns = vec![None; shape.table.columns().len()];
        let mut lowered = String::new();
        for (column, [name, code]) in both {
            if let Some(place) = shape.place(&column, 0, &mut lowered) {
                let [name, code] = [name, code].map(|ty| ty.and_then(Json::text).unwrap_or_default());
                self.columns[place.index] = encoding(&name.to_ascii_lowercase(), &code);
            }
        }
    }

    #[inline]
    pub fn of(&self, column: usize) -> Option<Encoding> {
        self.columns.get(column).copied().flatten()
    }
}

/// `code` is one of `java.sql.Types`. It counts for less than the name: Canal gives an `enum` the
/// code of an integer, and older versions give a `text` that of bytes where it is NULL.
fn encoding(name: &str, code: &str) -> Option<Encoding> {
    match (name.split(['(', ' ']).next()?, code) {
        ("tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint", _)
        | ("decimal" | "numeric" | "float" | "double" | "real", _)
        | ("", "-6" | "-5" | "2" | "3" | "4" | "5" | "6" | "7" | "8") => Some(Encoding::QuotedNumber),
        ("tinytext" | "text" | "mediumtext" | "longtext", _) => None,
        ("binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _)
        | (_, "-2" | "-3" | "2004") => Some(Encoding::Latin1),
        _ => None,
    }
}
