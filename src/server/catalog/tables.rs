//! The list of a database's tables: cheap enough to ask for every few seconds.

use super::fill;
use crate::decode::Identity;
use crate::model::Result;
use crate::server::{Connection, Record, quote_identifier};

/// A table or a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub storage: Storage,
    pub identity: Identity,
    /// The table that this is a partition of. openGauss does not list partitions as tables.
    pub parent: Option<u32>,
    /// The tables that name this one in `INHERITS`.
    pub children: Vec<u32>,
    /// The worst of its generated columns, on a server where they matter to a publication.
    pub generated: Option<Generated>,
    /// The same, of those in its replica identity.
    pub generated_in_identity: Option<Generated>,
}

/// A kind of generated column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generated {
    /// A publication sends it if told to.
    Stored,
    /// No publication can send it.
    Virtual,
}

/// Where a table keeps its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Logged,
    /// In other tables, its partitions.
    Partitions,
    Unlogged,
    ColumnStore,
    Foreign,
}

impl Listed {
    /// The table's name in SQL.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }

    /// The table's name in SQL that a person is to read, quoted only where it must be.
    pub fn readable(&self) -> String {
        const RESERVED: [&str; 8] =
            ["user", "order", "group", "table", "select", "limit", "check", "default"];
        let part = |name: &str| {
            let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
                && !name.starts_with(|first: char| first.is_ascii_digit())
                && !RESERVED.contains(&name);
            if plain { name.to_owned() } else { quote_identifier(name) }
        };
        format!("{}.{}", part(&self.schema), part(&self.name))
    }

    /// The table as a target of `FROM` or `LOCK`: with its partitions, without tables that inherit.
    pub fn target(&self) -> String {
        match self.storage {
            Storage::Partitions => self.quoted(),
            // Without the brackets, dolphin takes `ONLY` for a name.
            _ => format!("ONLY ({})", self.quoted()),
        }
    }
}

/// Every user table, in order of name.
pub async fn list_tables(connection: &mut Connection) -> Result<Vec<Listed>> {
    let expressions = if connection.dialect().is_opengauss() {
        [
            ("parent", "NULL"),
            ("column_store", "COALESCE('orientation=column' = ANY (c.reloptions), false)"),
            (
                "not_internal",
                "n.nspname NOT IN ('cstore', 'snapshot', 'blockchain') AND c.relname NOT LIKE 'BIN$%'",
            ),
        ]
    } else {
        [
            (
                "parent",
                "(SELECT inhparent FROM pg_catalog.pg_inherits WHERE c.relispartition AND inhrelid = c.oid)",
            ),
            ("column_store", "false"),
            ("not_internal", "true"),
        ]
    };
    let generated = match connection.dialect().must_publish_generated() {
        true => include_str!("../../../sql/catalog/generated.sql"),
        false => "SELECT 0::oid AS oid, NULL::text AS kind, NULL::text AS in_identity",
    };
    let query = fill(include_str!("../../../sql/catalog/tables.sql"), &expressions);
    let query = fill(&query, &[("generated", generated)]);
    connection.query(&query, &[]).await?.iter().map(listed).collect()
}

fn listed(record: &Record) -> Result<Listed> {
    let storage = match (record.text(3)?, record.text(4)?) {
        _ if record.flag(7)? => Storage::ColumnStore,
        ("p", _) => Storage::Partitions,
        ("f", _) => Storage::Foreign,
        (_, "u") => Storage::Unlogged,
        _ => Storage::Logged,
    };
    let generated = |index| {
        record.optional(index).map(|kind| if kind == "s" { Generated::Stored } else { Generated::Virtual })
    };
    Ok(Listed {
        children: record
            .optional(8)
            .unwrap_or_default()
            .split(' ')
            .filter_map(|oid| oid.parse().ok())
            .collect(),
        generated: generated(9),
        generated_in_identity: generated(10),
        oid: record.parse(0)?,
        schema: record.text(1)?.to_owned(),
        name: record.text(2)?.to_owned(),
        storage,
        identity: Identity::from_code(
            record.optional(5).and_then(|code| code.bytes().next()).unwrap_or(b'd'),
        ),
        parent: record.parse_optional(6)?,
    })
}
