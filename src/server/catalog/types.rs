//! Resolves type OIDs through domains and arrays.

use std::collections::HashMap;

use super::oid_array;
use crate::model::{ColumnType, Result, Spelling};
use crate::server::{Connection, Dolphin, Record};

/// The types looked up so far.
#[derive(Debug, Default)]
pub struct TypeCatalog {
    definitions: HashMap<u32, Definition>,
    by_name: HashMap<String, u32>,
}

#[derive(Debug)]
enum Definition {
    Base(String),
    Domain { base: u32, modifier: i32 },
    Array { element: u32, delimiter: u8 },
}

/// Deeper than any real chain of domains.
const MAX_DEPTH: usize = 64;

impl TypeCatalog {
    /// Looks up these types, and those that they are built from.
    pub async fn load(&mut self, connection: &mut Connection, mut wanted: Vec<u32>) -> Result<()> {
        for _ in 0..MAX_DEPTH {
            wanted.retain(|oid| !self.definitions.contains_key(oid));
            wanted.sort_unstable();
            wanted.dedup();
            if wanted.is_empty() {
                break;
            }
            let query = include_str!("../../../sql/catalog/types.sql");
            for record in connection.query(query, &[&oid_array(wanted.drain(..))]).await? {
                let definition = definition(&record, connection.dolphin().is_some())?;
                if let Definition::Domain { base: inner, .. } | Definition::Array { element: inner, .. } =
                    definition
                {
                    wanted.push(inner);
                }
                self.definitions.insert(record.parse(0)?, definition);
            }
        }
        Ok(())
    }

    /// The OID of the type that `format_type` prints like this, or 0 if it no longer exists.
    pub async fn oid_of(&mut self, connection: &mut Connection, name: &str) -> Result<u32> {
        if let Some(&oid) = self.by_name.get(name) {
            return Ok(oid);
        }
        // Dolphin would read `character` as `varchar`.
        let readable = match name {
            "character" => "bpchar",
            "character[]" => "bpchar[]",
            _ => name,
        };
        let oid = match connection.query_one("SELECT $1::regtype::oid", &[readable]).await {
            Ok(record) => record.parse(0)?,
            Err(error) if error.is_retryable() => return Err(error),
            Err(_) => 0,
        };
        self.by_name.insert(name.to_owned(), oid);
        Ok(oid)
    }

    /// What a column of this loaded type holds. A type that has been dropped is read as text.
    pub fn resolve(&self, mut oid: u32, mut modifier: i32) -> ColumnType {
        let mut array_delimiter = None;
        for _ in 0..MAX_DEPTH {
            match self.definitions.get(&oid) {
                Some(Definition::Base(name)) => {
                    return ColumnType { array_delimiter, ..ColumnType::new(name, modifier) };
                }
                Some(&Definition::Domain { base, modifier: declared }) => {
                    (oid, modifier) = (base, modifier.max(declared))
                }
                Some(&Definition::Array { element, delimiter }) if array_delimiter.is_none() => {
                    (oid, array_delimiter) = (element, Some(delimiter));
                }
                // An array of a domain over an array: the inner arrays stay text.
                Some(Definition::Array { .. }) | None => break,
            }
        }
        ColumnType { array_delimiter, ..ColumnType::new("text", -1) }
    }
}

fn definition(record: &Record, has_dolphin: bool) -> Result<Definition> {
    let (name, schema, element) = (record.text(1)?, record.text(2)?, record.parse(6)?);
    Ok(match record.text(3)? {
        "d" => Definition::Domain { base: record.parse(4)?, modifier: record.parse(5)? },
        "e" => Definition::Base("enum".to_owned()),
        "s" => Definition::Base("set".to_owned()),
        _ if element != 0 => {
            Definition::Array { element, delimiter: record.text(7)?.bytes().next().unwrap_or(b',') }
        }
        // A user's type named like a built-in one is not spelled like it. Extensions bring base types.
        kind if schema != "pg_catalog"
            && (kind != "b" || ColumnType::new(name, -1).spelling != Spelling::Text) =>
        {
            Definition::Base(format!("{schema}.{name}"))
        }
        _ if has_dolphin => Definition::Base(Dolphin::type_name(name).to_owned()),
        _ => Definition::Base(name.to_owned()),
    })
}
