//! Enums, domains and composite types.

use super::tables::{self, Attribute, Computed, Constraint};
use super::{Name, ask};
use crate::model::Result;
use crate::server::Connection;
use crate::server::catalog::TypeCatalog;

pub struct UserType {
    pub oid: u32,
    /// The OID of its array type, or 0.
    pub array: u32,
    pub name: Name,
    pub comment: Option<String>,
    pub kind: TypeKind,
}

pub enum TypeKind {
    Enum(Vec<String>),
    /// Its base type, default and `NOT NULL` as those of a column, and its checks.
    Domain(Box<Attribute>, Vec<Constraint>),
    Composite(Vec<Attribute>),
}

impl UserType {
    /// The OIDs of the types that it is made of.
    pub fn parts(&self) -> Vec<u32> {
        match &self.kind {
            TypeKind::Enum(_) => Vec::new(),
            TypeKind::Domain(base, _) => vec![base.type_oid],
            TypeKind::Composite(fields) => fields.iter().map(|field| field.type_oid).collect(),
        }
    }
}

pub async fn read(connection: &mut Connection) -> Result<Vec<UserType>> {
    let records = ask(connection, include_str!("../../../sql/schema/types.sql"), &[]).await?;
    let list = |field| records.iter().map(|record| record.parse(field)).collect::<Result<Vec<u32>>>();
    let mut fields = tables::columns(connection, &list(6)?).await?;
    let mut checks = tables::constraints(connection, &list(0)?, &[]).await?;
    let mut bases = TypeCatalog::default();
    bases.load(connection, list(7)?).await?;
    let labels =
        ask(connection, "SELECT enumtypid, enumlabel FROM pg_enum ORDER BY enumsortorder", &[]).await?;
    let mut types = Vec::new();
    for record in &records {
        let oid = record.parse(0)?;
        let kind = match record.text(4)? {
            "e" => {
                let own = labels.iter().filter(|label| label.optional(0) == record.optional(0));
                TypeKind::Enum(own.map(|label| label.optional(1).unwrap_or_default().to_owned()).collect())
            }
            "d" => {
                let base = Attribute {
                    number: 0,
                    name: String::new(),
                    type_oid: record.parse(7)?,
                    ty: bases.resolve(record.parse(7)?, record.parse(8)?),
                    sql_type: record.text(9)?.to_owned(),
                    collation: record.optional(12).map(str::to_owned),
                    is_required: record.flag(10)?,
                    comment: None,
                    computed: record.optional(11).map(|sql| Computed::Default { oid, sql: sql.to_owned() }),
                };
                TypeKind::Domain(Box::new(base), checks.remove(&oid).unwrap_or_default())
            }
            _ => TypeKind::Composite(fields.remove(&record.parse(6)?).unwrap_or_default()),
        };
        let (name, comment) =
            (Name::new(record.text(2)?, record.text(3)?), record.optional(5).map(str::to_owned));
        types.push(UserType { oid, array: record.parse(1)?, name, comment, kind });
    }
    Ok(types)
}
