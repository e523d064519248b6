//! The table that takes a reload's rows.
//!
//! It has the target's columns that the source writes, with their types, and no index but the key's.
//! So rows that were read at different times cannot collide in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::{Datum, Result};
use crate::sink::jdbc::catalog::{TargetColumn, TargetName};
use crate::sink::jdbc::form::{Field, join};
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::mapping::{Mapping, Repeats};
use crate::sink::jdbc::target::Target;

pub struct Staging {
    pub name: TargetName,
    is_temporary: bool,
    columns: BTreeSet<String>,
    /// The columns of its unique index, if it has one.
    unique: BTreeSet<String>,
    /// The mapping of the latest change onto the target, and the same onto this table.
    latest: Option<(Arc<Mapping>, Arc<Mapping>)>,
}

impl Staging {
    /// One whose columns the caller looks after.
    pub fn named(name: TargetName) -> Self {
        Self { name, is_temporary: false, columns: BTreeSet::new(), unique: BTreeSet::new(), latest: None }
    }

    pub async fn create(link: &mut Link, name: TargetName, mapping: &Mapping) -> Result<Self> {
        let (staging, sql) = Self::define(name, false, mapping);
        let created = link.alter(&mapping.dialect.table(&staging.name), &sql).await;
        created.map_err(|error| {
            error.context(format_args!("cannot stage the rows of {}", mapping.target.name))
        })?;
        Ok(staging)
    }

    /// A refusal leaves the open transaction as it was.
    pub async fn create_temporary(link: &mut Link, name: TargetName, mapping: &Mapping) -> Result<Self> {
        let has_schema = mapping.dialect.syntax().temporary_has_schema;
        let schema = if has_schema { mapping.target.name.schema.clone() } else { String::new() };
        let (staging, sql) = Self::define(TargetName { schema, ..name }, true, mapping);
        let target = link.transaction().await?;
        target.savepoint().await?;
        let created = target.execute(&sql).await.map(drop);
        target.end_savepoint(created).await??;
        link.note_written(&mapping.table);
        Ok(staging)
    }

    /// `None` if the table is gone, or if `target` has since been altered and no longer matches it.
    pub async fn find(
        server: &mut dyn Target,
        name: TargetName,
        target: &TargetName,
    ) -> Result<Option<Self>> {
        let (Some(staged), Some(target)) = (server.describe(&name).await?, server.describe(target).await?)
        else {
            return Ok(None);
        };
        let is_kept = |column: &TargetColumn| {
            let is_stricter = column.is_required && !staged.is_in_primary_key(&column.name);
            target
                .column(&column.name)
                .is_some_and(|it| it.ty == column.ty && (it.is_required || !is_stricter))
        };
        Ok(staged.columns.iter().all(is_kept).then(|| Self {
            name,
            is_temporary: false,
            columns: names(&staged.columns),
            unique: names(staged.unique.iter().flatten().map(|&place| &staged.columns[place])),
            latest: None,
        }))
    }

    /// Turns a mapping onto the target into one onto this table. Its errors still name the target,
    /// which is the table that the user can mend.
    pub async fn redirect(&mut self, link: &mut Link, mapping: Arc<Mapping>) -> Result<Arc<Mapping>> {
        if let Some((_, staged)) = self.latest.as_ref().filter(|(known, _)| Arc::ptr_eq(known, &mapping)) {
            return Ok(Arc::clone(staged));
        }
        let table = mapping.dialect.table(&self.name);
        let added = mapping.fields.iter().filter(|field| self.columns.insert(field.column.name.clone()));
        let clauses = added.map(|field| addition(&mapping, field)).collect::<Result<Vec<_>>>()?;
        if !clauses.is_empty() {
            if self.is_temporary {
                // No other connection can see it.
                link.transaction().await?;
                link.note_written(&table);
            }
            link.alter(&table, &format!("ALTER TABLE {table} {}", clauses.join(", "))).await?;
        }
        let key_is_unique = !self.unique.is_empty() && self.unique == names(key(&mapping));
        let staged = Arc::new(Mapping {
            own: table.clone(),
            table,
            fields: mapping.fields.iter().map(Field::in_copy).collect(),
            key_is_unique,
            has_other_unique_index: false,
            shard: None,
            repeats: if mapping.repeats == Repeats::RefusedInStream {
                Repeats::Refused
            } else {
                mapping.repeats
            },
            ..(*mapping).clone()
        });
        self.latest = Some((mapping, Arc::clone(&staged)));
        Ok(staged)
    }

    fn define(name: TargetName, is_temporary: bool, mapping: &Mapping) -> (Self, String) {
        let (dialect, key) = (&mapping.dialect, key(mapping));
        let is_unique = mapping.key_is_unique && key.iter().all(|column| dialect.can_index_whole(column));
        let columns = join(&mapping.fields, ", ", |field| dialect.copied("", &field.column));
        let select = format!("SELECT {columns} FROM {} WHERE 1 = 0", mapping.table);
        let kind = if is_temporary { "TEMPORARY TABLE" } else { "TABLE" };
        let sql = dialect.create_indexed(kind, &dialect.table(&name), &key, is_unique, &select);
        let columns = names(mapping.fields.iter().map(|field| &field.column));
        let unique = if is_unique { names(key) } else { BTreeSet::new() };
        (Self { name, is_temporary, columns, unique, latest: None }, sql)
    }
}

/// The default fills the rows that are staged already.
fn addition(mapping: &Mapping, Field { name, column, codec, source, .. }: &Field) -> Result<String> {
    let mut clause = format!("ADD COLUMN {name} {}", column.declared);
    if let Some(text) = &mapping.source.columns()[*source].backfill {
        let default = mapping.dialect.default_value(codec, &column.declared, Datum::Text(text.as_bytes()))?;
        clause += &format!(" DEFAULT {default}");
    }
    Ok(clause)
}

fn key(mapping: &Mapping) -> Vec<&TargetColumn> {
    mapping.key_fields().map(|field| &field.column).collect()
}

fn names<'a>(columns: impl IntoIterator<Item = &'a TargetColumn>) -> BTreeSet<String> {
    columns.into_iter().map(|column| column.name.clone()).collect()
}
