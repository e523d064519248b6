//! Tables, with their columns, constraints and indexes.

use std::collections::{BTreeMap, HashMap};

use super::partitioning::{self, Partitioning};
use super::{Name, ask};
use crate::model::{ColumnType, Result};
use crate::server::catalog::TypeCatalog;
use crate::server::{Connection, Record};

#[derive(Default)]
pub struct Relation {
    pub oid: u32,
    pub name: Name,
    pub comment: Option<String>,
    pub columns: Vec<Attribute>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<Index>,
    /// Only a root has it, for all of its levels.
    pub partitioning: Option<Partitioning>,
    /// The tables that are its partitions, at any depth.
    pub partitions: Vec<u32>,
}

pub struct Attribute {
    pub number: u32,
    pub name: String,
    pub type_oid: u32,
    /// With domains followed down to their base type.
    pub ty: ColumnType,
    pub sql_type: String,
    /// Unless it is the type's.
    pub collation: Option<String>,
    pub is_required: bool,
    pub comment: Option<String>,
    pub computed: Option<Computed>,
}

/// How the server gives a column its value. The OIDs differ once the expression does.
pub enum Computed {
    Default { oid: u32, sql: String },
    Generated { oid: u32, sql: String, is_stored: bool },
    Identity { is_always: bool },
}

pub struct Constraint {
    pub oid: u32,
    pub name: String,
    pub kind: ConstraintKind,
    /// Without `NOT VALID`.
    pub sql: String,
    pub is_valid: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConstraintKind {
    Primary,
    Unique,
    Exclusion,
    Check,
    /// With the table that it refers to.
    Foreign(u32),
}

pub struct Index {
    pub oid: u32,
    pub name: String,
    pub is_unique: bool,
    /// The whole `CREATE INDEX`.
    pub sql: String,
    pub predicate: Option<String>,
    pub comment: Option<String>,
}

impl Relation {
    pub fn column(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }
}

pub async fn read(connection: &mut Connection, roots: &[u32]) -> Result<BTreeMap<u32, Relation>> {
    let records = ask(connection, include_str!("../../../sql/schema/tables.sql"), &[roots]).await?;
    let oids = records.iter().map(|record| record.parse(0)).collect::<Result<Vec<u32>>>()?;
    let mut columns = columns(connection, &oids).await?;
    let mut constraints = constraints(connection, &oids, roots).await?;
    let mut tables = BTreeMap::new();
    for (record, &oid) in records.iter().zip(&oids) {
        let table = Relation {
            oid,
            name: Name::new(record.text(1)?, record.text(2)?),
            comment: record.optional(3).map(str::to_owned),
            columns: columns.remove(&oid).unwrap_or_default(),
            constraints: constraints.remove(&oid).unwrap_or_default(),
            ..Relation::default()
        };
        tables.insert(oid, table);
    }
    for record in ask(connection, include_str!("../../../sql/schema/indexes.sql"), &[&oids]).await? {
        // One that has just been dropped has no text.
        let Some((table, sql)) = tables.get_mut(&record.parse(0)?).zip(record.optional(4)) else { continue };
        table.indexes.push(Index {
            oid: record.parse(1)?,
            name: record.text(2)?.to_owned(),
            is_unique: record.flag(3)?,
            sql: sql.to_owned(),
            predicate: record.optional(5).map(str::to_owned),
            comment: record.optional(6).map(str::to_owned),
        });
    }
    match connection.dialect().is_opengauss() {
        true => partitioning::read_opengauss(connection, &mut tables).await?,
        false => partitioning::parse_postgres(&records, &mut tables)?,
    }
    Ok(tables)
}

/// By their tables.
pub async fn columns(connection: &mut Connection, tables: &[u32]) -> Result<HashMap<u32, Vec<Attribute>>> {
    let records = ask(connection, include_str!("../../../sql/schema/columns.sql"), &[tables]).await?;
    let mut types = TypeCatalog::default();
    types.load(connection, records.iter().map(|record| record.parse(3)).collect::<Result<_>>()?).await?;
    let mut columns = HashMap::<_, Vec<_>>::new();
    for record in &records {
        columns.entry(record.parse(0)?).or_default().push(Attribute {
            number: record.parse(1)?,
            name: record.text(2)?.to_owned(),
            type_oid: record.parse(3)?,
            ty: types.resolve(record.parse(3)?, record.parse(4)?),
            sql_type: record.text(5)?.to_owned(),
            collation: record.optional(6).map(str::to_owned),
            is_required: record.flag(7)?,
            comment: record.optional(8).map(str::to_owned),
            computed: computed(record)?,
        });
    }
    Ok(columns)
}

fn computed(record: &Record) -> Result<Option<Computed>> {
    Ok(Some(match (record.optional(10).map(str::to_owned), record.optional(11), record.optional(12)) {
        (_, _, Some(kind @ ("a" | "d"))) => Computed::Identity { is_always: kind == "a" },
        (Some(sql), ..) if sql == "AUTO_INCREMENT" => Computed::Identity { is_always: false },
        (Some(sql), Some(kind @ ("s" | "v")), _) => {
            Computed::Generated { oid: record.parse(9)?, sql, is_stored: kind == "s" }
        }
        (Some(sql), ..) => Computed::Default { oid: record.parse(9)?, sql },
        (None, ..) => return Ok(None),
    }))
}

/// By their tables or domains. Only the `roots` have those that they inherit.
pub async fn constraints(
    connection: &mut Connection,
    owners: &[u32],
    roots: &[u32],
) -> Result<HashMap<u32, Vec<Constraint>>> {
    let mut constraints = HashMap::<_, Vec<_>>::new();
    for record in
        ask(connection, include_str!("../../../sql/schema/constraints.sql"), &[owners, roots]).await?
    {
        let Some(sql) = record.optional(4) else { continue };
        constraints.entry(record.parse(0)?).or_default().push(Constraint {
            oid: record.parse(1)?,
            name: record.text(2)?.to_owned(),
            kind: match record.text(3)? {
                "p" => ConstraintKind::Primary,
                "u" => ConstraintKind::Unique,
                "x" => ConstraintKind::Exclusion,
                "f" => ConstraintKind::Foreign(record.parse(6)?),
                _ => ConstraintKind::Check,
            },
            sql: sql.strip_suffix(" NOT VALID").unwrap_or(sql).to_owned(),
            is_valid: record.flag(5)?,
            comment: record.optional(7).map(str::to_owned),
        });
    }
    Ok(constraints)
}
