//! The schema's DDL on MySQL and MariaDB. An enum becomes `ENUM`, a domain its base type with checks, and a
//! sequence `AUTO_INCREMENT`.

mod expression;

use self::expression::{Translator, constant};
use super::copy::{Column, ColumnType, Copy, Speller};
use super::index::{ConstraintParts, IndexParts};
use super::inventory::{Inventory, column_id};
use super::object::{Id, Kind, Object, Origin, Ways};
use super::partitions;
use super::plan::Plan;
use crate::model::Datum;
use crate::server::quote_literal;
use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{
    Computed, Constraint, ConstraintKind, Index, Partitioning, Sequence, TypeKind, UserType,
};
use crate::sink::jdbc::catalog::{TargetColumn, TargetName};
use crate::sink::jdbc::dialect::Declared;
use crate::sink::jdbc::dialect::mysql::mysql_type;
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::value::Codec;

pub struct MySql;

/// How many characters of a long text an index holds.
const PREFIX: usize = 191;

/// The column's default, or else its domain's.
fn computed<'a>(copy: &Copy<'a>, column: &Column<'a>) -> Option<&'a Computed> {
    let of_domain = |ty: &'a UserType| {
        if let TypeKind::Domain(base, _) = &ty.kind { base.computed.as_ref() } else { None }
    };
    column.source.computed.as_ref().or_else(|| copy.plan.domains(column.source.type_oid).find_map(of_domain))
}

/// Fails unless `AUTO_INCREMENT` on one column counts as the sequence does.
fn check_counter(plan: &Plan, inventory: &Inventory, sequence: &Sequence) -> Result<(), String> {
    let counts_up = sequence.counting.as_ref().is_none_or(|it| it.increment == 1 && !it.cycles);
    match plan.counted_columns(inventory, sequence).len() {
        1 if counts_up => Ok(()),
        _ => Err("MySQL counts only by ones, and for one column of one table".to_owned()),
    }
}

fn default_clause(copy: &Copy<'_>, column: &Column<'_>, declared: &str) -> Result<String, String> {
    let own = (copy.source.oid, column.source.number);
    let sql = match computed(copy, column) {
        None | Some(Computed::Generated { .. }) => return Ok(String::new()),
        Some(Computed::Default { sql, .. }) => Some(sql),
        Some(Computed::Identity { .. }) => None,
    };
    let is_counted = |sql: &String| {
        sql.starts_with("nextval(") && tokens::group(&tokens::split(sql)).is_some_and(|it| it[2].is_empty())
    };
    let Some(sql) = sql.filter(|sql| !is_counted(sql)) else {
        let (sequence, _) = copy
            .plan
            .sequences()
            .find(|(it, _)| it.users.contains(&own) || it.owner == Some(own))
            .ok_or("its sequence is not known")?;
        return check_counter(copy.plan, copy.inventory, sequence).map(|()| " AUTO_INCREMENT".to_owned());
    };
    let dialect = &copy.plan.dialect;
    let value = match constant(sql) {
        Some(text) => {
            let codec = Codec::new(dialect.values(), &column.source.ty, &mysql_type(declared));
            dialect
                .default_value(&codec, declared, Datum::Text(text.as_bytes()))
                .map_err(|error| error.to_string())?
        }
        None => format!("({})", Translator { copy, value: Some(column) }.translate(sql)?),
    };
    Ok(format!(" DEFAULT {value}"))
}

/// The column as it is on the target, or will be.
fn current(copy: &Copy<'_>, column: &Column<'_>) -> TargetColumn {
    let found = copy.inventory.described.get(copy.name).and_then(|table| table.column(&column.name)).cloned();
    found.unwrap_or_else(|| {
        let sql = MySql
            .column_type(copy, column)
            .and_then(|it| it.sql.ok())
            .unwrap_or_else(|| copy.plain_type(column));
        TargetColumn::new(&column.name, mysql_type(&sql), &sql.to_lowercase())
    })
}

fn modify(plan: &Plan, table: &TargetName, column: &TargetColumn, ty: &str) -> String {
    let clause = plan.dialect.retype(column, &Declared { sql: ty.to_owned(), ty: mysql_type(ty) });
    format!("ALTER TABLE {} {clause}", plan.dialect.table(table))
}

fn column_list(copy: &Copy<'_>, list: &[Token<'_>]) -> Result<String, String> {
    let names = tokens::names(list).ok_or("it is not on plain columns")?;
    Ok(names.iter().map(|name| copy.quoted(name)).collect::<Result<Vec<_>, _>>()?.join(", "))
}

impl Speller for MySql {
    fn user_type(&self, _: &Plan, _: &Inventory, ty: &UserType, name: &TargetName) -> Vec<Object> {
        let why = Err("MySQL has no composite types, so their columns are text".to_owned());
        let object = Object::new(Id::new(name, Kind::Type, ""), format!("type {}", ty.name), why);
        Vec::from_iter(matches!(ty.kind, TypeKind::Composite(_)).then_some(object))
    }

    fn sequence(
        &self,
        plan: &Plan,
        inventory: &Inventory,
        sequence: &Sequence,
        _: &TargetName,
    ) -> Option<Ways> {
        check_counter(plan, inventory, sequence).err().map(Err)
    }

    fn column_type(&self, copy: &Copy<'_>, column: &Column<'_>) -> Option<ColumnType> {
        let base =
            copy.plan.domains(column.source.type_oid).last().and_then(|ty| ty.parts().first().copied());
        if let Some((UserType { kind: TypeKind::Enum(labels), .. }, false)) =
            copy.plan.source.user_type(base.unwrap_or(column.source.type_oid))
            // It would drop the spaces.
            && labels.iter().all(|label| !label.ends_with(' '))
        {
            let sql = format!("enum({})", join(labels, ",", |label| quote_literal(label)));
            let mark = join(std::collections::BTreeSet::from_iter(labels), "\0", String::clone);
            return Some(ColumnType { sql: Ok(sql), mark: Some(mark) });
        }
        // Only a string of a known length can be unique, or part of a foreign key.
        let constraints = copy.source.constraints.iter().filter(|it| it.kind != ConstraintKind::Check);
        let indexes = copy
            .source
            .indexes
            .iter()
            .filter(|it| it.is_unique)
            .filter_map(|it| Some(IndexParts::of(it)?.keys));
        let lists = constraints.filter_map(|it| Some(ConstraintParts::of(it)?.columns)).chain(indexes);
        let places = lists.filter_map(|list| {
            tokens::names(&list)?.iter().map(|it| copy.column(it)?.place).collect::<Option<Vec<_>>>()
        });
        let place = column.place.filter(|place| !copy.key().contains(place))?;
        let widest = places.filter(|places| places.contains(&place)).max_by_key(Vec::len)?;
        let is_unbounded = copy.plain_type(column).starts_with("LONG");
        is_unbounded.then(|| ColumnType {
            sql: Ok(copy.plan.dialect.declare(copy.table, Some(&widest), place).sql),
            mark: None,
        })
    }

    fn expression(&self, copy: &Copy<'_>, sql: &str) -> Result<String, String> {
        Translator { copy, value: None }.translate(sql)
    }

    fn alter_column(&self, copy: &Copy<'_>, column: &Column<'_>, kind: Kind) -> Ways {
        if column.place.is_none() {
            return Err("MySQL takes it only with the column's whole definition".to_owned());
        }
        let mut now = current(copy, column);
        let mut ty = now.declared.replace(r"\\", r"\");
        match kind {
            Kind::ColumnType => ty = self.column_type(copy, column).map_or(Ok(ty), |it| it.sql)?,
            Kind::Nullability => now.is_required = copy.is_required(column),
            _ => {}
        }
        now.comment = column.source.comment.clone().unwrap_or(now.comment);
        let bare = modify(copy.plan, copy.name, &now, &ty);
        let default = default_clause(copy, column, &ty).map(|clause| {
            // A counter needs an index, and a table without a key may never get one.
            let needs_index = clause == " AUTO_INCREMENT" && kind == Kind::Default && copy.key().is_empty();
            let index =
                needs_index.then(|| format!(", ADD INDEX ({})", copy.plan.dialect.identifier(&column.name)));
            format!("{bare}{clause}{}", index.unwrap_or_default())
        });
        // A new definition would drop a default that the user has given.
        match (default, kind == Kind::Default || now.is_computed) {
            (default, true) => Ok(vec![default?]),
            (default, false) => Ok(default.into_iter().chain([bare]).collect()),
        }
    }

    fn comment_on_table(&self, table: &str, text: &str) -> String {
        format!("ALTER TABLE {table} COMMENT = {text}")
    }

    fn partition_clause(&self, copy: &Copy<'_>, partitioning: &Partitioning) -> Result<String, String> {
        let is_linked = copy.plan.source.tables.values().any(|table| {
            let is_part = table.oid == copy.source.oid || copy.source.partitions.contains(&table.oid);
            table
                .constraints
                .iter()
                .any(|it| matches!(it.kind, ConstraintKind::Foreign(to) if is_part || to == copy.source.oid))
        });
        if is_linked || partitioning.interval.is_some() {
            return Err("a partitioned table of MySQL has no foreign keys, and adds no ranges. The table is a plain one".to_owned());
        }
        partitions::check_unique_keys(copy, partitioning)
            .and_then(|()| partitions::inline(copy, partitioning))
    }

    fn partitions(&self, copy: &Copy<'_>, partitioning: &Partitioning) -> Vec<(String, Ways)> {
        partitions::each_inline(copy, partitioning)
    }

    fn index(&self, copy: &Copy<'_>, id: &Id, index: &Index) -> Ways {
        let parts = IndexParts::of(index).filter(|it| matches!(&*it.method, "btree" | "hash"));
        let parts = parts.ok_or("MySQL has no such kind of index")?;
        if index.is_unique && (parts.predicate.is_some() || parts.has("DISTINCT")) {
            return Err("a unique index of MySQL covers every row, and lets NULL repeat".to_owned());
        }
        let key = |item: &[Token<'_>]| {
            let order = if tokens::around(item, "DESC").is_some() { " DESC" } else { "" };
            let plain =
                item.first().and_then(|it| it.name()).filter(|_| !item.get(1).is_some_and(|it| it.is("(")));
            let Some(name) = plain else {
                let length = tokens::group(item).map_or(0, |[_, _, after]| item.len() - after.len());
                let sql = self
                    .expression(copy, &tokens::text(&item[..length]))
                    .map(|sql| format!("({sql}){order}"));
                return if copy.inventory.is_mariadb {
                    Err("MariaDB has no index on an expression".to_owned())
                } else {
                    sql
                };
            };
            let is_long =
                copy.column(&name).is_some_and(|it| !copy.plan.dialect.can_index_whole(&current(copy, it)));
            let prefix = if is_long && !index.is_unique { format!("({PREFIX})") } else { String::new() };
            Ok(format!("{}{prefix}{order}", copy.quoted(&name)?))
        };
        let keys =
            tokens::items(&parts.keys).into_iter().map(key).collect::<Result<Vec<_>, String>>()?.join(", ");
        let (unique, name) =
            (if index.is_unique { "UNIQUE " } else { "" }, copy.plan.dialect.identifier(&id.name));
        let comment = index
            .comment
            .as_deref()
            .map(|text| format!(" COMMENT {}", quote_literal(text)))
            .unwrap_or_default();
        Ok(vec![format!("CREATE {unique}INDEX {name} ON {} ({keys}){comment}", copy.quoted_table())])
    }

    fn constraint(&self, copy: &Copy<'_>, id: &Id, constraint: &Constraint) -> Ways {
        let parts = ConstraintParts::of(constraint).ok_or("its definition is not understood")?;
        let rest = tokens::text(&parts.rest);
        let definition = match constraint.kind {
            ConstraintKind::Exclusion => return Err("MySQL has no exclusion constraints".to_owned()),
            kind if rest.contains(if matches!(kind, ConstraintKind::Foreign(_)) {
                "DEFERRED"
            } else {
                "DEFERRABLE"
            }) =>
            {
                return Err(
                    "MySQL checks each row at once, so it could refuse what the application does".to_owned()
                );
            }
            ConstraintKind::Check if !constraint.is_valid => {
                return Err("MySQL would check the old rows too".to_owned());
            }
            ConstraintKind::Check => {
                format!("CHECK ({})", self.expression(copy, &tokens::text(&parts.columns))?)
            }
            _ if parts.head.contains("DISTINCT")
                || rest.contains("SET DEFAULT")
                || rest.contains("MATCH FULL") =>
            {
                return Err("MySQL has no such clause".to_owned());
            }
            ConstraintKind::Primary | ConstraintKind::Unique => {
                format!("UNIQUE ({})", column_list(copy, &parts.columns)?)
            }
            ConstraintKind::Foreign(parent) => {
                let parent = copy.parent(parent)?;
                let (own, theirs) =
                    (column_list(copy, &parts.columns)?, column_list(&parent, &parts.referenced)?);
                let actions = rest.trim_end_matches("DEFERRABLE");
                format!("FOREIGN KEY ({own}) REFERENCES {} ({theirs}) {actions}", parent.quoted_table())
            }
        };
        let name = copy.plan.dialect.identifier(&id.name);
        Ok(vec![format!(
            "ALTER TABLE {} ADD CONSTRAINT {name} {}",
            copy.quoted_table(),
            definition.trim_end()
        )])
    }

    fn of_type(&self, copy: &Copy<'_>, column: &Column<'_>) -> Vec<Object> {
        let (mut objects, title) = (Vec::new(), format!("{}.{}", copy.source.name, column.source.name));
        let origin = |oid| Some(Origin::new(copy.source.oid, oid, &column.source.name));
        let bounded =
            self.column_type(copy, column).filter(|it| it.mark.is_none()).and_then(|it| it.sql.ok());
        let lacks = [
            bounded
                .map(|sql| ("the unlimited length", format!("MySQL needs a {sql} for a constraint on it"))),
            (column.source.ty.name == "citext")
                .then(|| ("the disregard for case", "the column has a binary collation".to_owned())),
        ];
        objects.extend(lacks.into_iter().flatten().map(|(what, why)| {
            Object::new(
                column_id(copy.name, Kind::ColumnType, &column.name, what),
                format!("{what} of {title}"),
                Err(why),
            )
        }));
        for ty in copy.plan.domains(column.source.type_oid) {
            let TypeKind::Domain(base, checks) = &ty.kind else { continue };
            if column.source.computed.is_none() && base.computed.is_some() {
                let ways = self.alter_column(copy, column, Kind::Default);
                objects.push(Object {
                    twins: vec![column_id(copy.name, Kind::Default, &column.name, "")],
                    origin: origin(ty.oid),
                    ..Object::new(
                        Id::new(copy.name, Kind::Default, &column.name),
                        format!("the default of {title}"),
                        ways,
                    )
                });
            }
            let checks =
                checks.iter().filter(|it| it.is_valid && !copy.plan.options.uncopied.contains(&it.name));
            let checks = checks.map(|it| (it.oid, &*it.name, it.sql.trim_start_matches("CHECK ")));
            for (oid, check, sql) in
                checks.chain(base.is_required.then_some((ty.oid, "not_null", "VALUE IS NOT NULL")))
            {
                let name = copy.plan.fitted(&format!("{}_{}_{check}", copy.name.table, column.name));
                let add = format!(
                    "ALTER TABLE {} ADD CONSTRAINT {}",
                    copy.quoted_table(),
                    copy.plan.dialect.identifier(&name)
                );
                let ways = Translator { copy, value: Some(column) }
                    .translate(sql)
                    .map(|it| vec![format!("{add} CHECK ({it})")]);
                let object = Object::new(
                    Id::new(copy.name, Kind::Check, &name),
                    format!("check {check} of {title}"),
                    ways,
                );
                objects.push(Object { origin: origin(oid), ..object });
            }
        }
        objects
    }

    fn drop(&self, plan: &Plan, inventory: &Inventory, id: &Id) -> String {
        let (table, name) = (plan.dialect.table(&id.on), plan.dialect.identifier(&id.name));
        let column = inventory.described.get(&id.on).and_then(|table| table.column(&id.name));
        match (id.kind, column) {
            (Kind::Comment, _) if id.name.is_empty() => self.comment_on_table(&table, "''"),
            // What else this drops is made again, as far as it is the source's.
            (Kind::Comment | Kind::Default, Some(column)) => {
                let comment = if id.kind == Kind::Comment { String::new() } else { column.comment.clone() };
                modify(
                    plan,
                    &id.on,
                    &TargetColumn { comment, ..column.clone() },
                    &column.declared.replace(r"\\", r"\"),
                )
            }
            (Kind::Generated, _) => format!("ALTER TABLE {table} DROP COLUMN {name}"),
            (Kind::ForeignKey, _) => format!("ALTER TABLE {table} DROP FOREIGN KEY {name}"),
            (Kind::Check, _) => format!("ALTER TABLE {table} DROP CONSTRAINT {name}"),
            _ => format!("ALTER TABLE {table} DROP INDEX {name}"),
        }
    }
}
