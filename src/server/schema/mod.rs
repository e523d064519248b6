//! A database's schema beyond its columns and keys: all that a migration has to bring along.
//!
//! Definitions are the server's own text, printed with nothing but `pg_catalog` on the search path, so that
//! every other name has its schema.

mod partitioning;
mod sequences;
mod tables;
pub mod tokens;
mod types;

use std::collections::BTreeMap;
use std::fmt;

pub use self::partitioning::{Bound, Limit, Method, Partition, Partitioning};
pub use self::sequences::{Counting, Sequence, Standing};
pub use self::tables::{Attribute, Computed, Constraint, ConstraintKind, Index, Relation};
pub use self::types::{TypeKind, UserType};
use super::catalog::{fill, oid_array};
use super::{Connection, Dialect, quote_identifier};
use crate::model::Result;

/// The name of something in a schema.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

impl Name {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { schema: schema.to_owned(), name: name.to_owned() }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// Some tables, and all of the database's types and sequences.
pub struct Schema {
    pub dialect: Dialect,
    /// Whether an empty string is NULL, as in openGauss's mode A.
    pub is_mode_a: bool,
    /// By OID, with their partitions where those are tables.
    pub tables: BTreeMap<u32, Relation>,
    pub types: Vec<UserType>,
    pub sequences: Vec<Sequence>,
}

/// A view, a function, a trigger or the like.
pub struct Other {
    pub kind: String,
    /// The table that it is on.
    pub table: Option<u32>,
    pub name: Name,
}

impl Schema {
    pub async fn read(connection: &mut Connection, tables: &[u32]) -> Result<Self> {
        let path = narrow_path(connection).await?;
        let (tables, types) = (tables::read(connection, tables).await?, types::read(connection).await?);
        let sequences = sequences::read(connection).await?;
        let is_mode_a = connection.query_one("SELECT '' IS NULL", &[]).await?.flag(0)?;
        set_path(connection, &path).await?;
        Ok(Self { dialect: connection.dialect(), is_mode_a, tables, types, sequences })
    }

    /// Just the tables.
    pub async fn read_tables(connection: &mut Connection, tables: &[u32]) -> Result<BTreeMap<u32, Relation>> {
        let path = narrow_path(connection).await?;
        let tables = tables::read(connection, tables).await?;
        set_path(connection, &path).await.map(|()| tables)
    }

    /// What the database has beside these tables, and on them.
    pub async fn read_others(connection: &mut Connection, tables: &[u32]) -> Result<Vec<Other>> {
        let records = ask(connection, include_str!("../../../sql/schema/others.sql"), &[tables]).await?;
        let other = |record: &super::Record| {
            Ok(Other {
                kind: record.text(0)?.to_owned(),
                table: Some(record.parse(1)?).filter(|&oid| oid != 0),
                name: Name::new(record.optional(2).unwrap_or_default(), record.text(3)?),
            })
        };
        records.iter().map(other).collect()
    }

    /// Whether an index or a constraint has this name.
    pub fn has_guard(&self, name: &str) -> bool {
        let of_table = |it: &Relation| {
            it.indexes.iter().any(|it| it.name == name) || it.constraints.iter().any(|it| it.name == name)
        };
        let of_type = |it: &UserType| matches!(&it.kind, TypeKind::Domain(_, checks) if checks.iter().any(|it| it.name == name));
        self.tables.values().any(of_table) || self.types.iter().any(of_type)
    }

    /// The type with this OID, and whether the OID is that of its array.
    pub fn user_type(&self, oid: u32) -> Option<(&UserType, bool)> {
        self.types.iter().find(|it| it.oid == oid || it.array == oid).map(|it| (it, it.array == oid))
    }
}

/// Returns the search path that the session had.
async fn narrow_path(connection: &mut Connection) -> Result<String> {
    let path = connection.query_one("SHOW search_path", &[]).await?;
    set_path(connection, "pg_catalog").await.map(|()| path.optional(0).unwrap_or_default().to_owned())
}

async fn set_path(connection: &mut Connection, path: &str) -> Result<()> {
    let sql = format!("SELECT pg_catalog.set_config('search_path', {}, false)", super::quote_literal(path));
    connection.execute(&sql).await.map(drop)
}

/// Runs one of the queries in `sql/schema`, whose parameters are lists of OIDs.
async fn ask(connection: &mut Connection, query: &str, lists: &[&[u32]]) -> Result<Vec<super::Record>> {
    let since = |major: u32, sql, otherwise| match connection.dialect() {
        Dialect::Postgres { major: own } | Dialect::OpenGauss { major: own } if own >= major => sql,
        _ => otherwise,
    };
    let expressions = match connection.dialect() {
        Dialect::OpenGauss { .. } => [
            ("is_partition", "false"),
            ("partition_key", "NULL"),
            ("partition_bound", "NULL"),
            ("has_expression", since(5, "coalesce(length(p.partkeyexpr), 0) > 0", "false")),
            ("generated", "d.adgencol"),
            ("identity", "NULL"),
            ("is_own", "true"),
            ("is_populated", "true"),
            ("policies", "pg_rlspolicy"),
            ("has_row_security", "'enable_rowsecurity=true' = ANY (reloptions)"),
            ("synonyms", "pg_synonym"),
            ("locale", "d.datcollate::text"),
        ],
        Dialect::Postgres { .. } => [
            ("is_partition", "c.relispartition"),
            ("partition_key", "CASE WHEN c.relkind = 'p' THEN pg_get_partkeydef(c.oid) END"),
            ("partition_bound", "pg_get_expr(c.relpartbound, c.oid)"),
            ("has_expression", "false"),
            ("generated", since(12, "a.attgenerated", "NULL")),
            ("identity", "a.attidentity"),
            ("is_own", since(11, "c.conparentid = 0", "true")),
            ("is_populated", "c.relispopulated"),
            ("policies", "pg_policy"),
            ("has_row_security", "relrowsecurity"),
            ("synonyms", "(SELECT 0::oid, ''::name WHERE false) s (synnamespace, synname)"),
            (
                "locale",
                "coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale', d.datcollate::text)",
            ),
        ],
    };
    let lists = Vec::from_iter(lists.iter().map(|list| oid_array(list.iter().copied())));
    connection.query(&fill(query, &expressions), &Vec::from_iter(lists.iter().map(String::as_str))).await
}
