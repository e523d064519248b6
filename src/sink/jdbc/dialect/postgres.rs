//! PostgreSQL, and what its forks share with it.

use std::collections::HashSet;

use super::{Declared, Dialect, Syntax};
use crate::model::{ColumnType, Datum, Error, Result, Spelling, Table};
use crate::server::{Dolphin, quote_identifier, quote_literal};
use crate::sink::jdbc::catalog::{PrimaryKey, TargetColumn, TargetName, TargetTable};
use crate::sink::jdbc::form::{Field, Form, Rows, join, names, slot};
use crate::sink::jdbc::value::{Codec, Empty, HAS_NUL, ValueRules, quote};

pub const POSTGRES_SYNTAX: Syntax = Syntax {
    quote: "\"",
    line_comments: &["--"],
    begin: "START TRANSACTION ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL DEFERRED",
    long_text: "text",
    drop_temporary: "DROP TABLE",
    temporary_has_schema: false,
    ddl_commits: false,
    folds_names: false,
    has_table_ids: true,
};

/// Where PostgreSQL and its forks differ. The rest of [`Dialect`] is the same for them all.
pub trait Family: Send + Sync {
    /// What lets an `INSERT` write to an identity column.
    const OVERRIDING: &str;
    const SYNTAX: Syntax = POSTGRES_SYNTAX;
    /// Whether the unquoted name of a type may mean another.
    const QUOTES_TYPES: bool = false;

    /// Whether a new column can have this `pg_type`.
    fn has_type(&self, name: &str) -> bool;

    /// Whether `varchar(n)` counts bytes here, but characters at the source.
    fn has_shorter_strings(&self) -> bool {
        false
    }

    fn empty(&self) -> Empty {
        Empty::Kept
    }

    fn amend_values(&self, rules: ValueRules) -> ValueRules {
        rules
    }

    /// An expression of the column's type, in a form that prints differently for every value.
    fn in_full(&self, expression: String, _: &TargetColumn) -> String {
        expression
    }

    fn native_upsert(&self, rows: Rows<'_>, key_is_unique: bool) -> Option<Form>;
}

pub struct Postgres {
    pub types: HashSet<String>,
}

impl Family for Postgres {
    const OVERRIDING: &str = " OVERRIDING SYSTEM VALUE";

    fn has_type(&self, name: &str) -> bool {
        self.types.contains(name)
    }

    fn native_upsert(&self, rows: Rows<'_>, key_is_unique: bool) -> Option<Form> {
        let set = rows.assignments(|field| format!("EXCLUDED.{}", field.name));
        let action = set.map_or_else(|| "NOTHING".to_owned(), |set| format!("UPDATE SET {set}"));
        let tail = format!(" ON CONFLICT ({}) DO {action}", names(rows.key));
        // The index lacks a shard's label, and the row in the way may be another shard's.
        let is_exact = key_is_unique && rows.key.iter().all(|field| field.source != Field::LABEL);
        // The server would plan each value of a list of rows, which takes as long as the upsert itself.
        let arrays =
            join(rows.fields.iter().zip(1..), ", ", |(it, nth)| format!("${nth}::{}[]", it.column.cast));
        let insert = self.insert_into(rows.table, &names(rows.fields));
        let on_arrays = Some(format!("{insert} SELECT * FROM unnest({arrays}){tail}"));
        is_exact.then(|| Form { tail, on_arrays, ..self.insert(rows) })
    }
}

impl<T: Family> Dialect for T {
    fn syntax(&self) -> &'static Syntax {
        &T::SYNTAX
    }

    fn values(&self) -> ValueRules {
        self.amend_values(ValueRules {
            has_source_types: true,
            bits_are_numbers: false,
            trims_char: false,
            bytea_prefix: b"\\x",
            empty: self.empty(),
            make_literal,
            amend: None,
            can_copy: |_| true,
        })
    }

    fn measure(&self, name: &str) -> (usize, usize, &'static str) {
        (name.len(), 63, "bytes")
    }

    fn begin_snapshot(&self, table: &str) -> String {
        begin_snapshot(table)
    }

    fn declare(&self, table: &Table, _: Option<&[usize]>, column: usize) -> Declared {
        declare(self, &table.columns()[column].ty)
    }

    fn retype(&self, column: &TargetColumn, to: &Declared) -> String {
        let (name, ty) = (quote_identifier(&column.name), &to.sql);
        format!("ALTER COLUMN {name} TYPE {ty} USING {name}::{ty}")
    }

    fn retype_blank(&self, column: &TargetColumn, to: &Declared) -> String {
        let name = quote_identifier(&column.name);
        format!("ALTER COLUMN {name} DROP DEFAULT, ALTER COLUMN {name} TYPE {} USING NULL", to.sql)
    }

    fn loosen(&self, column: &TargetColumn) -> String {
        format!("ALTER COLUMN {} DROP NOT NULL", quote_identifier(&column.name))
    }

    fn drop_default(&self, name: &str) -> Option<String> {
        Some(format!("ALTER COLUMN {name} DROP DEFAULT"))
    }

    fn drop_key(&self, key: &PrimaryKey) -> String {
        format!("DROP CONSTRAINT {}", quote_identifier(&key.name))
    }

    fn add_label(&self, _: &str, column: &TargetColumn, label: &str) -> String {
        format!(
            "ALTER TYPE {} ADD VALUE IF NOT EXISTS {}",
            column.cast.trim_end_matches("[]"),
            quote_literal(label)
        )
    }

    fn rename_table(&self, from: &TargetName, to: &TargetName) -> String {
        let renamed = self.table(&TargetName { schema: from.schema.clone(), table: to.table.clone() });
        let rename = format!("ALTER TABLE {} RENAME TO {}", self.table(from), quote_identifier(&to.table));
        let relocate = format!("ALTER TABLE {renamed} SET SCHEMA {}", quote_identifier(&to.schema));
        let steps = [(from.table != to.table, rename), (from.schema != to.schema, relocate)];
        join(steps.into_iter().filter(|(is_needed, _)| *is_needed), "; ", |(_, sql)| sql)
    }

    fn empty_copy(&self, table: &str, of: &TargetTable, columns: &str) -> String {
        let select = format!("SELECT {columns} FROM {} WHERE 1 = 0", self.table(&of.name));
        self.create_indexed("TABLE", table, &[], false, &select)
    }

    fn compared(&self, field: &Field) -> String {
        field.name.clone()
    }

    fn default_value(&self, codec: &Codec, _: &str, value: Datum<'_>) -> Result<String> {
        codec.literal(value)
    }

    fn create_temporary(&self, table: &str, _: &[&Field], select: &str) -> String {
        format!("CREATE TEMPORARY TABLE {table} AS {select}")
    }

    fn create_indexed(
        &self,
        kind: &str,
        table: &str,
        key: &[&TargetColumn],
        is_unique: bool,
        select: &str,
    ) -> String {
        let names = join(key, ", ", |column| quote_identifier(&column.name));
        // A publication of all tables would refuse deletes from one that has no identity.
        let rest = match key {
            [] => format!("ALTER TABLE {table} REPLICA IDENTITY FULL"),
            _ if is_unique => format!("ALTER TABLE {table} ADD PRIMARY KEY ({names})"),
            _ => format!("ALTER TABLE {table} REPLICA IDENTITY FULL; CREATE INDEX ON {table} ({names})"),
        };
        format!("CREATE {kind} {table} AS {select}; {rest}")
    }

    fn can_index_whole(&self, _: &TargetColumn) -> bool {
        true
    }

    fn update_from(&self, table: &str, set: &[(String, String)], from: &str, condition: &str) -> String {
        let set = join(set, ", ", |(name, value)| format!("{name} = {value}"));
        format!("UPDATE {table} SET {set} FROM {from} WHERE {condition}")
    }

    fn same_values(&self, columns: &[&TargetColumn], left: &str, right: &str) -> String {
        let row = |table| {
            self.exact(&join(columns, ", ", |it| {
                self.in_full(format!("{table}.{}", quote_identifier(&it.name)), it)
            }))
        };
        format!("{} = {}", row(left), row(right))
    }

    fn insert_into(&self, table: &str, columns: &str) -> String {
        format!("INSERT INTO {table} ({columns}){}", T::OVERRIDING)
    }

    fn upsert(&self, rows: Rows<'_>, key_is_unique: bool) -> Option<Form> {
        self.native_upsert(rows, key_is_unique)
    }

    fn update(&self, rows: Rows<'_>) -> Option<Form> {
        let set = rows.assignments(|field| format!("v.{}", field.name))?;
        let head = format!("UPDATE {} AS t SET {set} FROM ", rows.own);
        Some(with_values(head, rows.fields, &format!(" WHERE {}", keys_match(rows.key))))
    }

    fn insert_missing(&self, Rows { table, own, fields, key }: Rows<'_>) -> Form {
        let missing = format!(" WHERE NOT EXISTS (SELECT 1 FROM {own} AS t WHERE {})", keys_match(key));
        with_values(format!("{} SELECT * FROM ", self.insert_into(table, &names(fields))), fields, &missing)
    }

    /// As text, one scan serves all images.
    fn delete_one_each(&self, Rows { own: table, fields, .. }: Rows<'_>) -> Form {
        let stored = join(fields, ", ", |field| self.in_full(format!("t.{}", field.name), &field.column));
        let head = format!(
            "DELETE FROM {table} WHERE (tableoid, ctid) IN (SELECT part, place FROM (\
             SELECT t.tableoid AS part, t.ctid AS place, v.copies, \
             row_number() OVER (PARTITION BY v.image) AS nth \
             FROM {table} AS t JOIN (SELECT image, count(*) AS copies FROM (VALUES "
        );
        let tail = format!(
            ") AS v(image) GROUP BY image) AS v ON ROW({stored})::text = v.image) AS equal WHERE nth <= copies)"
        );
        Form::list(head, format!("({})", row_text(self, fields)), tail)
    }

    fn where_key_in(&self, start: &str, key: &[&Field]) -> Form {
        let (head, row) = match key {
            [only] => (format!("{} IN (", only.name), cast(only)),
            _ => (format!("({}) IN (VALUES ", names(key)), casts(key)),
        };
        Form::list(format!("{start} WHERE {head}"), row, ")".to_owned())
    }

    fn key_equals(&self, key: &[&Field]) -> String {
        join(key, " AND ", |field| format!("{} = {}", field.name, cast(field)))
    }

    fn row_equals(&self, fields: &[&Field]) -> String {
        let stored = join(fields, ", ", |field| self.in_full(field.name.clone(), &field.column));
        format!("{} = {}", self.exact(&stored), row_text(self, fields))
    }

    fn exact(&self, name: &str) -> String {
        format!("ROW({name})::text")
    }

    fn on_one_row(&self, action: &str, table: &str, condition: &str) -> String {
        format!(
            "{action} WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM {table} WHERE {condition} LIMIT 1)"
        )
    }

    fn misfit(&self, column: &TargetColumn, literal: &str) -> Option<String> {
        // A cast cuts a long string short where an insert would refuse it.
        let is_string = matches!(&*column.ty.name, "varchar" | "bpchar" | "nvarchar2" | "bit" | "varbit");
        let (fitted, other) = (&column.declared, if is_string { &column.cast } else { &column.declared });
        Some(format!("SELECT 1 WHERE rtrim({literal}::{fitted}::text) <> rtrim({literal}::{other}::text)"))
    }
}

pub fn make_literal(_: &ColumnType, out: &mut Vec<u8>, start: usize) -> Result<()> {
    quote(out, start);
    if out[start..].contains(&0) { Err(Error::fatal(HAS_NUL)) } else { Ok(()) }
}

/// A table that is rewritten after the snapshot is taken would read as empty, hence the lock.
pub fn begin_snapshot(tables: &str) -> String {
    format!(
        "START TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE {tables} IN ACCESS SHARE MODE"
    )
}

/// `head`, the rows as a table named `v`, then `rest`.
pub fn with_values(head: String, fields: &[&Field], rest: &str) -> Form {
    Form::list(head + "(VALUES ", casts(fields), format!(") AS v({}){rest}", names(fields)))
}

pub fn keys_match(key: &[&Field]) -> String {
    join(key, " AND ", |Field { name, .. }| format!("t.{name} = v.{name}"))
}

/// Keyless rows compare as text: every type has one, and NULL equals NULL.
fn row_text(server: &impl Family, fields: &[&Field]) -> String {
    format!(
        "ROW({})::text",
        join(fields, ", ", |field| server
            .in_full(format!("{}::{}", slot(field), field.column.declared), &field.column))
    )
}

/// The value with its column's type but not its length, to which a cast would cut it silently.
fn cast(field: &Field) -> String {
    format!("{}::{}", slot(field), field.column.cast)
}

fn casts(fields: &[&Field]) -> String {
    format!("({})", join(fields, ",", |field| cast(field)))
}

fn declare<T: Family>(server: &T, ty: &ColumnType) -> Declared {
    let is_array = ty.array_delimiter.is_some();
    let (name, modifier) = match ty.name.as_str() {
        _ if ty.spelling == Spelling::RawJson => ("text", -1),
        "varchar" | "bpchar" if server.has_shorter_strings() => ("nvarchar2", ty.modifier),
        // Older servers take no scale below zero or above the precision.
        "numeric"
            if ty.precision_and_scale().is_some_and(|(all, scale)| !(0..=all as i32).contains(&scale)) =>
        {
            ("numeric", -1)
        }
        // A 128-bit integer is openGauss's own, and no table may have one.
        "int16" => ("numeric", -1),
        name if server.has_type(name) => (name, ty.modifier),
        "int1" | "tinyint" | "tinyint unsigned" | "year" => ("int2", -1),
        "smallint unsigned" => ("int4", -1),
        "int unsigned" => ("int8", -1),
        "bigint unsigned" => ("numeric", ColumnType::numeric(20, 0).modifier),
        "nvarchar2" => ("varchar", ty.modifier),
        "smalldatetime" => ("timestamp", 0),
        _ if ty.spelling == Spelling::Binary && !is_array => ("bytea", -1),
        // Its elements are not separated as those of an array of text are.
        _ if ty.array_delimiter.is_some_and(|delimiter| delimiter != b',') => {
            return Declared { sql: "text".to_owned(), ty: ColumnType::new("text", -1) };
        }
        _ => ("text", -1),
    };
    let ty = ColumnType { array_delimiter: ty.array_delimiter, ..ColumnType::new(name, modifier) };
    Declared { sql: type_sql(&ty, T::QUOTES_TYPES), ty }
}

/// A built-in type with its bounds.
pub fn type_sql(ty: &ColumnType, always_quotes: bool) -> String {
    let (name, modifier) = (Dolphin::catalog_name(&ty.name), ty.modifier);
    let bounds = match (name, ty.precision_and_scale(), ty.length()) {
        (_, Some((precision, scale)), _) => format!("({precision},{scale})"),
        ("varchar" | "bpchar" | "nvarchar2" | "binary" | "varbinary", _, Some(length)) => {
            format!("({length})")
        }
        ("time" | "timetz" | "timestamp" | "timestamptz" | "bit" | "varbit", ..) if modifier >= 0 => {
            format!("({modifier})")
        }
        _ => String::new(),
    };
    // Unquoted, `char` and `bit` would mean a length of one.
    let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    let needs_quotes = always_quotes || !is_plain || matches!(name, "char" | "bit") && bounds.is_empty();
    let name = if needs_quotes { quote_identifier(name) } else { name.to_owned() };
    format!("{name}{bounds}{}", if ty.array_delimiter.is_some() { "[]" } else { "" })
}
