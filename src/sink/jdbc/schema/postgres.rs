//! The schema's DDL on PostgreSQL and openGauss.

use super::copy::{Column, ColumnType, Copy, Speller};
use super::index::{ConstraintParts, IndexParts};
use super::inventory::Inventory;
use super::meaning;
use super::object::{Id, Kind, Object, Origin, Ways};
use super::partitions;
use super::plan::Plan;
use super::rewrite::rewrite;
use crate::model::{self, Table, TableName};
use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{
    Attribute, Computed, Constraint, ConstraintKind, Counting, Index, Partitioning, Sequence, TypeKind,
    UserType,
};
use crate::server::{Dialect, quote_identifier, quote_literal};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::form::join;

pub struct Postgres;

const UNREADABLE: &str = "its definition is not understood";

/// The type that the sink would give such a column.
pub fn plain_type(plan: &Plan, column: &Attribute) -> String {
    let table =
        Table::new(TableName::new("", "", ""), vec![model::Column::new("", column.ty.clone())], Vec::new());
    plan.dialect.declare(&table, Some(&[]), 0).sql
}

/// The type, with the one of the user's that it is. `is_there` says whether the target has that.
fn type_of(
    plan: &Plan,
    column: &Attribute,
    is_there: impl Fn(&TargetName) -> bool,
) -> (String, Option<TargetName>) {
    let user_type = plan.source.user_type(column.type_oid);
    match user_type
        .and_then(|(ty, is_array)| Some((plan.name(&ty.name).filter(|it| is_there(it))?, is_array)))
    {
        Some((name, is_array)) => {
            (plan.dialect.table(name) + if is_array { "[]" } else { "" }, Some(name.clone()))
        }
        None => match plain_type(plan, column) {
            // Only the server knows how the bounds of an extension's type, or of an interval, are written.
            plain
                if column.ty.modifier >= 0
                    && user_type.is_none()
                    && plain.trim_end_matches("[]") == column.ty.name =>
            {
                let own = column.sql_type.split_once('(').map_or(&*column.sql_type, |(name, _)| name);
                let schema = own.rfind('.').map_or(0, |dot| dot + 1);
                (column.sql_type[schema..].to_owned(), None)
            }
            plain => (plain, None),
        },
    }
}

fn commented(sql: String, subject: &str, comment: Option<&String>) -> String {
    sql + &comment
        .map(|text| format!("; COMMENT ON {subject} IS {}", quote_literal(text)))
        .unwrap_or_default()
}

/// A sequence's options, but for its type.
pub fn counting_clause(counting: &Counting) -> String {
    let Counting { start, increment, min, max, cache, cycles, .. } = counting;
    // A large sequence of openGauss has bounds that no other can.
    let [min, max] = [min, max].map(|bound| *bound.clamp(&i64::MIN.into(), &i64::MAX.into()));
    let cycle = if *cycles { "CYCLE" } else { "NO CYCLE" };
    format!("INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max} START WITH {start} CACHE {cache} {cycle}")
}

pub fn counting_of(sequence: &Sequence) -> Result<&Counting, String> {
    sequence.counting.as_ref().ok_or_else(|| unreadable(sequence))
}

pub fn unreadable(sequence: &Sequence) -> String {
    format!(
        "the source's user may not read it. Run there: GRANT SELECT ON {} TO that user",
        sequence.name.quoted()
    )
}

/// An expression with the target's names, if it means the same there.
fn translate(plan: &Plan, copy: Option<&Copy<'_>>, all: &[Token<'_>]) -> Result<String, String> {
    meaning::check(plan, copy.map(|copy| copy.source), all).and_then(|()| rewrite(plan, copy, all))
}

fn has_identities(plan: &Plan) -> bool {
    matches!(plan.server, Some(Dialect::Postgres { .. }))
}

impl Speller for Postgres {
    fn user_type(&self, plan: &Plan, inventory: &Inventory, ty: &UserType, name: &TargetName) -> Vec<Object> {
        let (table, id) = (plan.dialect.table(name), Id::new(name, Kind::Type, ""));
        let part = |column: &Attribute| {
            let collation =
                column.collation.as_deref().map(|it| format!(" COLLATE {}", quote_identifier(it)));
            type_of(plan, column, |_| true).0 + &collation.unwrap_or_default()
        };
        let (mut parts, is_there) = (Vec::new(), inventory.contains(&id));
        let sql = match &ty.kind {
            TypeKind::Enum(labels) => {
                let is_label = |label: &&String| inventory.contains(&Id::new(name, Kind::Label, label));
                for (place, label) in labels.iter().enumerate().filter(|_| is_there) {
                    let next = labels[place..]
                        .iter()
                        .find(is_label)
                        .map(|it| format!(" BEFORE {}", quote_literal(it)));
                    let sql = format!(
                        "ALTER TYPE {table} ADD VALUE {}{}",
                        quote_literal(label),
                        next.unwrap_or_default()
                    );
                    let title = format!("label {label} of {}", ty.name);
                    parts.push(Object::new(Id::new(name, Kind::Label, label), title, Ok(vec![sql])));
                }
                Ok(format!(
                    "CREATE TYPE {table} AS ENUM ({})",
                    join(labels, ", ", |label| quote_literal(label))
                ))
            }
            TypeKind::Domain(base, checks) => {
                for check in checks.iter().filter(|it| !plan.options.uncopied.contains(&it.name)) {
                    let alter =
                        format!("ALTER DOMAIN {table} ADD CONSTRAINT {}", quote_identifier(&check.name));
                    let validity = if check.is_valid { "" } else { " NOT VALID" };
                    let ways = translate(plan, None, &tokens::split(&check.sql))
                        .map(|it| vec![format!("{alter} {it}{validity}")]);
                    parts.push(Object {
                        origin: Some(Origin::new(ty.oid, check.oid, &check.name)),
                        // Rows that the job has yet to deliver may be older than a check that is new.
                        is_early: check.is_valid && !is_there,
                        ..Object::new(
                            Id::new(name, Kind::DomainCheck, &check.name),
                            format!("check {} of {}", check.name, ty.name),
                            ways,
                        )
                    });
                }
                let default = match &base.computed {
                    Some(Computed::Default { sql, .. }) => {
                        translate(plan, None, &tokens::split(sql)).map(|it| format!(" DEFAULT ({it})"))
                    }
                    _ => Ok(String::new()),
                };
                let required = if base.is_required { " NOT NULL" } else { "" };
                default.map(|default| format!("CREATE DOMAIN {table} AS {}{default}{required}", part(base)))
            }
            TypeKind::Composite(fields) => {
                let fields =
                    join(fields, ", ", |field| format!("{} {}", quote_identifier(&field.name), part(field)));
                Ok(format!("CREATE TYPE {table} AS ({fields})"))
            }
        };
        let ways = sql.map(|sql| vec![commented(sql, &format!("TYPE {table}"), ty.comment.as_ref())]);
        parts.insert(0, Object::new(id, format!("type {}", ty.name), ways));
        parts
    }

    fn sequence(&self, plan: &Plan, _: &Inventory, sequence: &Sequence, name: &TargetName) -> Option<Ways> {
        let owner = sequence.owner.and_then(|(table, number)| {
            plan.source.tables.get(&table)?.columns.iter().find(|column| column.number == number)
        });
        if has_identities(plan)
            && owner.is_some_and(|column| matches!(column.computed, Some(Computed::Identity { .. })))
        {
            return None;
        }
        let table = plan.dialect.table(name);
        Some(counting_of(sequence).map(|counting| {
            let ty =
                counting.sql_type.as_ref().filter(|_| has_identities(plan)).map(|ty| format!(" AS {ty}"));
            let sql =
                format!("CREATE SEQUENCE {table}{} {}", ty.unwrap_or_default(), counting_clause(counting));
            vec![commented(sql, &format!("SEQUENCE {table}"), sequence.comment.as_ref())]
        }))
    }

    fn column_type(&self, copy: &Copy<'_>, column: &Column<'_>) -> Option<ColumnType> {
        let Copy { plan, inventory, .. } = copy;
        let (sql, user_type) =
            type_of(plan, column.source, |name| inventory.contains(&Id::new(name, Kind::Type, "")));
        let (ty, collation) = (&column.source.ty, column.source.collation.as_deref());
        let mark = format!(
            "{} {}",
            user_type.as_ref().map(TargetName::to_string).unwrap_or_default(),
            collation.unwrap_or("")
        );
        let is_text = sql.trim_end_matches("[]") == "text" && !matches!(&*ty.name, "text" | "clob");
        let (sql, mark) = match collation {
            _ if is_text && plan.source.user_type(column.source.type_oid).is_none() => {
                let why = "the target lacks it, so the column is text. Create the type or its extension before the first run";
                (Err(why.to_owned()), Some(ty.name.clone()))
            }
            Some(name) if !inventory.collations.contains(name) => (
                Err(format!("the target has no collation {name}, so the column has the database's")),
                Some(mark),
            ),
            Some(name) => (Ok(format!("{sql} COLLATE {}", quote_identifier(name))), Some(mark)),
            None => (Ok(sql), user_type.map(|_| mark)),
        };
        Some(ColumnType { sql, mark })
    }

    fn expression(&self, copy: &Copy<'_>, sql: &str) -> Result<String, String> {
        translate(copy.plan, Some(copy), &tokens::split(sql))
    }

    fn alter_column(&self, copy: &Copy<'_>, column: &Column<'_>, kind: Kind) -> Ways {
        let (table, name) = (copy.quoted_table(), quote_identifier(&column.name));
        let alter = format!("ALTER TABLE {table} ALTER COLUMN {name}");
        let sequences = || {
            copy.plan.sequences().filter(|(it, _)| it.owner == Some((copy.source.oid, column.source.number)))
        };
        let sql = match (kind, &column.source.computed) {
            (Kind::Comment, _) => {
                let text = quote_literal(column.source.comment.as_deref().unwrap_or_default());
                format!("COMMENT ON COLUMN {table}.{name} IS {text}")
            }
            (Kind::Nullability, _) => {
                format!("{alter} {} NOT NULL", if copy.is_required(column) { "SET" } else { "DROP" })
            }
            (Kind::ColumnType, _) => {
                let ty = self
                    .column_type(copy, column)
                    .map_or_else(|| Ok(copy.plain_type(column)), |it| it.sql)?;
                let cast = ty.split(" COLLATE ").next().unwrap_or_default();
                format!("{alter} DROP DEFAULT; {alter} TYPE {ty} USING {name}::{cast}")
            }
            (_, Some(Computed::Identity { is_always })) if has_identities(copy.plan) => {
                let (sequence, own) = sequences().next().ok_or(UNREADABLE)?;
                let (when, own) =
                    (if *is_always { "ALWAYS" } else { "BY DEFAULT" }, copy.plan.dialect.table(own));
                let counting = counting_clause(counting_of(sequence)?);
                // Without its bounds, in case they are those of a wider type.
                let add = format!("{alter} DROP DEFAULT; {alter} ADD GENERATED {when} AS IDENTITY");
                return Ok(vec![format!("{add} (SEQUENCE NAME {own} {counting})"), add]);
            }
            (_, computed) => {
                let own = sequences().next().map(|(_, name)| copy.plan.dialect.table(name));
                let default = match computed {
                    Some(Computed::Default { sql, .. }) => self.expression(copy, sql)?,
                    _ => format!("nextval({})", quote_literal(own.as_ref().ok_or(UNREADABLE)?)),
                };
                let set = format!("{alter} SET DEFAULT {default}");
                // A table of an earlier name may own it still.
                let is_owned = |own: &String| {
                    let mut all = copy.inventory.sequences.iter();
                    all.any(|it| it.owner.is_some() && it.name.quoted() == *own)
                };
                let owned = own
                    .filter(|own| !is_owned(own))
                    .map(|own| format!("{set}; ALTER SEQUENCE {own} OWNED BY {table}.{name}"));
                return Ok(owned.into_iter().chain([set]).collect());
            }
        };
        Ok(vec![sql])
    }

    fn comment_on_table(&self, table: &str, text: &str) -> String {
        format!("COMMENT ON TABLE {table} IS {text}")
    }

    fn partition_clause(&self, copy: &Copy<'_>, partitioning: &Partitioning) -> Result<String, String> {
        match has_identities(copy.plan) {
            true => partitions::as_tables(copy, partitioning),
            false => partitions::inline(copy, partitioning),
        }
    }

    fn partitions(&self, copy: &Copy<'_>, partitioning: &Partitioning) -> Vec<(String, Ways)> {
        match has_identities(copy.plan) {
            // The default partition takes the ranges that openGauss adds by itself.
            true if partitioning.interval.is_some() => Vec::new(),
            true => partitions::each_table(copy, partitioning),
            false => partitions::each_inline(copy, partitioning),
        }
    }

    fn index(&self, copy: &Copy<'_>, id: &Id, index: &Index) -> Ways {
        let parts = IndexParts::of(index).ok_or(UNREADABLE)?;
        // Any other index only serves the queries that have its text.
        let spell = if index.is_unique { translate } else { rewrite };
        let text = |tokens: &[Token<'_>]| spell(copy.plan, Some(copy), tokens);
        let (unique, name) = (if index.is_unique { "UNIQUE " } else { "" }, quote_identifier(&id.name));
        let (table, keys) = (copy.plan.dialect.table(&id.on), text(&parts.keys)?);
        let head = format!("CREATE {unique}INDEX {name} ON {table} USING {} ({keys})", parts.method);
        let nulls = if parts.has("DISTINCT") { " NULLS NOT DISTINCT" } else { "" };
        let predicate = parts.predicate.as_deref().map(text).transpose()?.map(|it| format!(" WHERE {it}"));
        // These only make it faster.
        let included =
            parts.list("INCLUDE").and_then(|list| text(list).ok()).map(|it| format!(" INCLUDE ({it})"));
        let options = parts.list("WITH").map(|list| format!(" WITH ({})", tokens::text(list)));
        let is_local = copy.plan.server.is_some_and(Dialect::is_opengauss)
            && copy.inventory.contains(&Id::new(copy.name, Kind::Partitioning, ""))
            && (parts.has("LOCAL") || !copy.plan.source.dialect.is_opengauss());
        let [included, options, predicate] = [included, options, predicate].map(Option::unwrap_or_default);
        let subject = format!("INDEX {}.{name}", quote_identifier(&id.on.schema));
        let mut ways = Vec::new();
        for local in [if is_local { " LOCAL" } else { "" }, ""] {
            ways.push(format!("{head}{local}{included}{nulls}{options}{predicate}"));
            ways.push(format!("{head}{local}{nulls}{predicate}"));
        }
        Ok(ways.into_iter().map(|sql| commented(sql, &subject, index.comment.as_ref())).collect())
    }

    fn constraint(&self, copy: &Copy<'_>, id: &Id, constraint: &Constraint) -> Ways {
        let parts = ConstraintParts::of(constraint).ok_or(UNREADABLE)?;
        let text = |tokens: &[Token<'_>]| translate(copy.plan, Some(copy), tokens);
        let (head, columns, rest) = (&parts.head, text(&parts.columns)?, text(&parts.rest)?);
        let whole = format!("{head} ({columns}) {rest}");
        let definitions = match constraint.kind {
            ConstraintKind::Foreign(parent) => {
                let parent = copy.parent(parent)?;
                let referenced = rewrite(copy.plan, Some(&parent), &parts.referenced)?;
                let whole =
                    format!("{head} ({columns}) REFERENCES {} ({referenced}) {rest}", parent.quoted_table());
                // One that old rows break still guards the new ones, and `cutover` says no.
                [constraint.is_valid.then(|| whole.clone()), Some(format!("{whole} NOT VALID")), Some(whole)]
            }
            ConstraintKind::Check if !constraint.is_valid => [Some(format!("{whole} NOT VALID")), None, None],
            ConstraintKind::Check | ConstraintKind::Exclusion => [Some(whole), None, None],
            ConstraintKind::Primary | ConstraintKind::Unique => {
                let deferral = tokens::around(&parts.rest, "DEFERRABLE")
                    .map(|it| format!(" DEFERRABLE {}", tokens::text(it.1)));
                let bare = format!("({columns}){}", deferral.unwrap_or_default());
                // The job may have given the table another primary key.
                let instead = (constraint.kind == ConstraintKind::Primary).then(|| format!("UNIQUE {bare}"));
                [Some(whole), Some(format!("{head} {bare}")), instead]
            }
        };
        let (table, name) = (copy.plan.dialect.table(&id.on), quote_identifier(&id.name));
        let statement = |definition: String| {
            let sql = format!("ALTER TABLE {table} ADD CONSTRAINT {name} {}", definition.trim_end());
            commented(sql, &format!("CONSTRAINT {name} ON {table}"), constraint.comment.as_ref())
        };
        Ok(definitions.into_iter().flatten().map(statement).collect())
    }

    fn drop(&self, plan: &Plan, _: &Inventory, id: &Id) -> String {
        let (table, name) = (plan.dialect.table(&id.on), quote_identifier(&id.name));
        match id.kind {
            Kind::Index | Kind::UniqueIndex => {
                format!("DROP INDEX {}.{name}", quote_identifier(&id.on.schema))
            }
            Kind::DomainCheck => format!("ALTER DOMAIN {table} DROP CONSTRAINT {name}"),
            Kind::Generated => format!("ALTER TABLE {table} DROP COLUMN {name}"),
            Kind::Comment if id.name.is_empty() => self.comment_on_table(&table, "NULL"),
            Kind::Comment => format!("COMMENT ON COLUMN {table}.{name} IS NULL"),
            Kind::Default => {
                let alter = format!("ALTER TABLE {table} ALTER COLUMN {name} DROP");
                let identity = has_identities(plan).then(|| format!("{alter} IDENTITY IF EXISTS; "));
                format!("{}{alter} DEFAULT", identity.unwrap_or_default())
            }
            _ => format!("ALTER TABLE {table} DROP CONSTRAINT {name}"),
        }
    }
}
