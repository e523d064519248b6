//! Columns, indexes and privileges, for many tables in a few round trips.

use std::collections::HashMap;

use super::{TypeCatalog, administrator, backfill, fill, oid_array};
use crate::decode::Identity;
use crate::model::{Column, Result};
use crate::server::{Connection, Dialect, Record};

/// One table in full.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub columns: Vec<ColumnInfo>,
    /// The primary key, if any, comes first.
    pub indexes: Vec<IndexInfo>,
    pub may_select: bool,
    pub may_publish: bool,
    /// Whether policies would hide rows from the current user.
    pub row_security: bool,
    pub partitioned: bool,
}

impl Description {
    /// The index whose columns the server logs of an old row under this replica identity.
    pub fn identity_index(&self, identity: Identity) -> Option<&IndexInfo> {
        self.indexes.iter().find(|index| match identity {
            Identity::Default => index.primary && index.unique,
            Identity::Index => index.identity,
            Identity::Full | Identity::Nothing => false,
        })
    }
}

#[derive(Clone, Debug)]
pub struct ColumnInfo {
    pub column: Column,
    /// The type as SQL.
    pub sql_type: String,
    /// The collation as SQL, unless it is the database's.
    pub collation: Option<String>,
    pub generated: bool,
    /// Whether it stores text in another encoding than the database's, as openGauss's mode B allows.
    pub has_own_charset: bool,
}

#[derive(Clone, Debug)]
pub struct IndexInfo {
    pub columns: Vec<String>,
    /// Unique after every statement. A deferrable constraint is not.
    pub unique: bool,
    pub primary: bool,
    /// Whether `REPLICA IDENTITY USING INDEX` names it.
    pub identity: bool,
    /// Unique only at the end of a statement, or of a transaction.
    pub deferrable: bool,
    /// The OID of its constraint, which outlasts `REINDEX CONCURRENTLY`, or else its own.
    pub guard: u32,
}

/// Describes those of the tables that exist.
pub async fn describe(
    connection: &mut Connection,
    types: &mut TypeCatalog,
    tables: impl IntoIterator<Item = u32>,
) -> Result<HashMap<u32, Description>> {
    let oids = oid_array(tables);
    let expressions = expressions(connection.dialect());
    let mut ask = async |query| connection.query(&fill(query, &expressions), &[&oids]).await;
    let access = ask(include_str!("../../../sql/catalog/access.sql")).await?;
    let columns = ask(include_str!("../../../sql/catalog/columns.sql")).await?;
    let indexes = ask(include_str!("../../../sql/catalog/indexes.sql")).await?;
    types.load(connection, columns.iter().map(|record| record.parse(3)).collect::<Result<_>>()?).await?;

    let mut described = HashMap::new();
    for record in &access {
        let description = Description {
            may_select: record.optional(1).is_some() && record.flag(1)?,
            may_publish: record.flag(2)?,
            row_security: record.flag(3)?,
            partitioned: record.flag(4)?,
            ..Description::default()
        };
        described.insert(record.parse::<u32>(0)?, description);
    }
    for record in &columns {
        if let Some(table) = described.get_mut(&record.parse(0)?) {
            table.columns.push(column(record, types, connection)?);
        }
    }
    for record in &indexes {
        if let Some(table) = described.get_mut(&record.parse(0)?) {
            table.indexes.extend(index(record, &table.columns)?);
        }
    }
    Ok(described)
}

pub(super) fn expressions(dialect: Dialect) -> [(&'static str, &'static str); 6] {
    let (row_security, partitioned, generated, backfill, key_columns) = match dialect {
        Dialect::OpenGauss { .. } => (
            "COALESCE('enable_rowsecurity=true' = ANY (c.reloptions), false) AND NOT {administrator} \
             AND ('force_rowsecurity=true' = ANY (c.reloptions) OR NOT pg_catalog.pg_has_role(c.relowner, 'USAGE'))",
            "c.parttype IN ('p', 's')",
            "EXISTS (SELECT 1 FROM pg_catalog.pg_attrdef d \
             WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum AND d.adgencol = 's')",
            "pg_catalog.encode(a.attinitdefval, 'hex')",
            "COALESCE(i.indnkeyatts, i.indnatts)",
        ),
        Dialect::Postgres { major } => (
            "pg_catalog.row_security_active(c.oid)",
            "c.relkind = 'p'",
            if major >= 12 { "a.attgenerated <> ''" } else { "false" },
            if major >= 11 { include_str!("../../../sql/catalog/backfill.sql") } else { "NULL" },
            if major >= 11 { "i.indnkeyatts" } else { "i.indnatts" },
        ),
    };
    [
        // Before `administrator`, which it may mention.
        ("row_security", row_security),
        ("administrator", administrator(dialect)),
        ("partitioned", partitioned),
        ("generated", generated),
        ("backfill", backfill),
        ("key_columns", key_columns),
    ]
}

fn column(record: &Record, types: &TypeCatalog, connection: &Connection) -> Result<ColumnInfo> {
    let ty = types.resolve(record.parse(3)?, record.parse(4)?);
    let backfill = record.optional(9).and_then(|stored| match connection.dialect() {
        Dialect::Postgres { .. } => Some(stored.to_owned()),
        Dialect::OpenGauss { .. } => {
            backfill::text(&ty, &hex::decode(stored).ok()?, connection.server_encoding())
        }
    });
    let column = Column {
        id: Some(record.parse(1)?),
        nullable: !record.flag(7)?,
        backfill,
        ..Column::new(record.text(2)?, ty)
    };
    Ok(ColumnInfo {
        column,
        sql_type: record.text(5)?.to_owned(),
        collation: record.optional(6).map(str::to_owned),
        generated: record.flag(8)?,
        has_own_charset: record.flag(10)?,
    })
}

/// `None` for an index on a system column.
fn index(record: &Record, columns: &[ColumnInfo]) -> Result<Option<IndexInfo>> {
    let name_of = |number: &str| {
        let number = number.parse::<u32>().ok()?;
        columns.iter().find(|info| info.column.id == Some(number)).map(|info| info.column.name.clone())
    };
    let names: Option<Vec<_>> = record.text(1)?.split(' ').take(record.parse(2)?).map(name_of).collect();
    let (unique, primary, identity) = (record.flag(3)?, record.flag(4)?, record.flag(5)?);
    let (deferrable, guard) = (record.flag(6)?, record.parse(7)?);
    Ok(names.map(|columns| IndexInfo { columns, unique, primary, identity, deferrable, guard }))
}
