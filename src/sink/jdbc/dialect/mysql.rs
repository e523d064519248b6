//! MySQL and MariaDB.

use std::collections::BTreeSet;

use super::{Declared, Dialect, Syntax};
use crate::model::literal::Decimal;
use crate::model::{ColumnType, Datum, Result, Spelling, Table};
use crate::server::quote_literal;
use crate::sink::jdbc::catalog::{PrimaryKey, TargetColumn, TargetName, TargetTable};
use crate::sink::jdbc::form::{Field, Form, Rows, join, names, slot, slots};
use crate::sink::jdbc::types::string_length;
use crate::sink::jdbc::value::{Codec, Empty, ValueRules, quote};

/// Adding 1 to this overflows, which is how an upsert fails on purpose.
pub const LARGEST_INTEGER: &str = "18446744073709551615";

/// The limits, in characters of four bytes: on an index entry, and on a row's strings together.
const KEY_CHARACTERS: u32 = 768;
const ROW_CHARACTERS: u32 = 15_000;

/// InnoDB keeps half a page of each row in place, of which this leaves some for columns that are added later.
const PAGE_BYTES: u32 = 7_000;
/// A string of up to 255 bytes is always kept in place. A longer one takes at most this there.
const POINTER_BYTES: u32 = 41;

pub struct MySql;

impl Dialect for MySql {
    fn syntax(&self) -> &'static Syntax {
        &Syntax {
            quote: "`",
            line_comments: &["--", "#"],
            begin: "START TRANSACTION",
            long_text: "longtext",
            drop_temporary: "DROP TEMPORARY TABLE",
            temporary_has_schema: true,
            ddl_commits: true,
            folds_names: true,
            has_table_ids: false,
        }
    }

    fn values(&self) -> ValueRules {
        ValueRules {
            has_source_types: false,
            bits_are_numbers: true,
            trims_char: true,
            bytea_prefix: b"",
            empty: Empty::Kept,
            make_literal,
            amend: None,
            can_copy: |_| false,
        }
    }

    fn measure(&self, name: &str) -> (usize, usize, &'static str) {
        (name.chars().count(), 64, "characters")
    }

    fn begin_snapshot(&self, _: &str) -> String {
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY".to_owned()
    }

    fn declare(&self, table: &Table, key: Option<&[usize]>, column: usize) -> Declared {
        let room = key.map_or(Room::Row(0), |key| Room::of(table, key, column));
        let sql = declare(&table.columns()[column].ty, room);
        Declared { ty: mysql_type(&sql), sql }
    }

    fn retype(&self, column: &TargetColumn, to: &Declared) -> String {
        let mut clause = format!("MODIFY COLUMN {} {}", self.identifier(&column.name), to.sql);
        if !column.collation.is_empty()
            && matches!(&*to.ty.name, "varchar" | "bpchar" | "text" | "enum" | "set")
        {
            clause += &format!(" COLLATE {}", column.collation);
        }
        clause += if column.is_required { " NOT NULL" } else { " NULL" };
        if !column.comment.is_empty() {
            clause += &format!(" COMMENT {}", quote_literal(&column.comment));
        }
        clause
    }

    fn retype_blank(&self, column: &TargetColumn, to: &Declared) -> String {
        self.retype(column, to)
    }

    fn loosen(&self, column: &TargetColumn) -> String {
        let same = Declared { sql: column.declared.clone(), ty: column.ty.clone() };
        self.retype(&TargetColumn { is_required: false, ..column.clone() }, &same)
    }

    fn drop_default(&self, _: &str) -> Option<String> {
        None
    }

    fn drop_key(&self, _: &PrimaryKey) -> String {
        "DROP PRIMARY KEY".to_owned()
    }

    fn add_label(&self, table: &str, column: &TargetColumn, label: &str) -> String {
        let listed = column.declared.strip_suffix(')').unwrap_or_default().replace(r"\\", r"\");
        let longer = Declared { sql: format!("{listed},{})", quote_literal(label)), ty: column.ty.clone() };
        format!("ALTER TABLE {table} {}", self.retype(column, &longer))
    }

    fn rename_table(&self, from: &TargetName, to: &TargetName) -> String {
        format!("RENAME TABLE {} TO {}", self.table(from), self.table(to))
    }

    fn empty_copy(&self, table: &str, of: &TargetTable, columns: &str) -> String {
        let collation = if of.collation.is_empty() { "utf8mb4_bin" } else { &of.collation };
        format!(
            "CREATE TABLE {table} ENGINE = InnoDB COLLATE = {collation} AS SELECT {columns} FROM {} WHERE 1 = 0",
            self.table(&of.name)
        )
    }

    fn compared(&self, field: &Field) -> String {
        if is_collated(&field.column) { self.exact(&field.name) } else { field.name.clone() }
    }

    /// The large types take a default only as an expression, and a quote in one is garbled.
    fn default_value(&self, codec: &Codec, ty: &str, value: Datum<'_>) -> Result<String> {
        match ty.to_ascii_uppercase() {
            ty if ty.ends_with("TEXT") || ty == "JSON" => {
                let mut text = Vec::new();
                codec.write_text(value, &mut text)?;
                Ok(format!("(CONVERT(X'{}' USING utf8mb4))", hex::encode(text)))
            }
            ty if ty.ends_with("BLOB") => Ok(format!("({})", codec.literal(value)?)),
            _ => codec.literal(value),
        }
    }

    /// A rollback leaves such a table behind, and each of its rows is updated on its own.
    fn create_temporary(&self, table: &str, key: &[&Field], select: &str) -> String {
        let key: Vec<_> = key.iter().map(|field| &field.column).collect();
        let create = self.create_indexed("TEMPORARY TABLE", table, &key, false, select);
        format!("DROP TEMPORARY TABLE IF EXISTS {table}; {create}")
    }

    fn create_indexed(
        &self,
        kind: &str,
        table: &str,
        key: &[&TargetColumn],
        is_unique: bool,
        select: &str,
    ) -> String {
        let parts = join(key, ", ", |column| {
            format!(
                "{}{}",
                self.identifier(&column.name),
                if self.can_index_whole(column) { "" } else { "(64)" }
            )
        });
        let index = match key {
            [] => String::new(),
            _ => format!("({} ({parts}))", if is_unique { "PRIMARY KEY" } else { "INDEX" }),
        };
        format!("CREATE {kind} {table} {index} ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 AS {select}")
    }

    fn can_index_whole(&self, column: &TargetColumn) -> bool {
        !["text", "blob"].iter().any(|large| column.declared.ends_with(large))
    }

    fn update_from(&self, table: &str, set: &[(String, String)], from: &str, condition: &str) -> String {
        let set = join(set, ", ", |(name, value)| format!("{table}.{name} = {value}"));
        format!("UPDATE {table}, {from} SET {set} WHERE {condition}")
    }

    fn same_values(&self, columns: &[&TargetColumn], left: &str, right: &str) -> String {
        join(columns, " AND ", |column| {
            let value = |table| match format!("{table}.{}", self.identifier(&column.name)) {
                name if is_collated(column) => self.exact(&format!("CONVERT({name} USING utf8mb4)")),
                name => name,
            };
            format!("{} <=> {}", value(left), value(right))
        })
    }

    fn insert_into(&self, table: &str, columns: &str) -> String {
        format!("INSERT INTO {table} ({columns})")
    }

    /// The clause updates whichever row is in the way: one with the same value in another unique
    /// index, or with a key that only the collation finds equal. So it first fails on such a row.
    fn upsert(&self, rows: Rows<'_>, key_is_unique: bool) -> Option<Form> {
        let first = &rows.key.first().filter(|_| key_is_unique)?.name;
        let same = join(rows.key, " AND ", |Field { name, .. }| {
            format!("CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY)")
        });
        let guard = format!("{first} = IF({LARGEST_INTEGER} + (NOT ({same})), {first}, {first})");
        let set = rows.assignments(|field| format!("VALUES({})", field.name));
        let set = set.map(|set| format!(", {set}")).unwrap_or_default();
        Some(Form { tail: format!(" ON DUPLICATE KEY UPDATE {guard}{set}"), ..self.insert(rows) })
    }

    fn update(&self, rows: Rows<'_>) -> Option<Form> {
        let set = rows.assignments(slot)?;
        Some(Form::script(format!("UPDATE {} SET {set} WHERE {}", rows.table, self.key_equals(rows.key))))
    }

    /// One statement could not name a temporary table twice.
    fn insert_missing(&self, Rows { table, fields, key, .. }: Rows<'_>) -> Form {
        let look =
            format!("SET @gauss_cdc_found = EXISTS (SELECT 1 FROM {table} WHERE {})", self.key_equals(key));
        let insert = self.insert_into(table, &names(fields));
        Form::script(format!(
            "{look}; {insert} SELECT {} FROM DUAL WHERE NOT @gauss_cdc_found",
            slots(fields)
        ))
    }

    fn delete_one_each(&self, Rows { table, fields, .. }: Rows<'_>) -> Form {
        Form::script(format!("DELETE FROM {table} WHERE {} LIMIT 1", self.row_equals(fields)))
    }

    fn where_key_in(&self, start: &str, key: &[&Field]) -> Form {
        let (head, row, separator) = match key {
            [only] if !is_collated(&only.column) => (format!("{} IN ", only.name), slot(only), ","),
            _ => (String::new(), self.key_equals(key), " OR "),
        };
        Form { separator, ..Form::list(format!("{start} WHERE {head}("), row, ")".to_owned()) }
    }

    fn key_equals(&self, key: &[&Field]) -> String {
        self.row_equals(key)
    }

    fn row_equals(&self, fields: &[&Field]) -> String {
        join(fields, " AND ", |field| match (&field.name, slot(field)) {
            (name, value) if field.column.ty.name == "jsonb" => format!("{name} <=> CAST({value} AS JSON)"),
            // The first test can use an index, and the second tells `a` from `A`.
            (name, value) if is_collated(&field.column) => format!(
                "{name} <=> {value} AND CAST(CONVERT({name} USING utf8mb4) AS BINARY) <=> CAST({value} AS BINARY)"
            ),
            (name, value) => format!("{name} <=> {value}"),
        })
    }

    fn exact(&self, name: &str) -> String {
        format!("CAST({name} AS BINARY)")
    }

    fn on_one_row(&self, action: &str, _: &str, condition: &str) -> String {
        format!("{action} WHERE {condition} LIMIT 1")
    }

    fn misfit(&self, _: &TargetColumn, _: &str) -> Option<String> {
        None
    }
}

fn is_collated(column: &TargetColumn) -> bool {
    matches!(&*column.ty.name, "varchar" | "bpchar" | "text")
}

fn make_literal(ty: &ColumnType, out: &mut Vec<u8>, start: usize) -> Result<()> {
    // A quoted number would be compared with its column as a float.
    let is_number =
        matches!(ty.spelling, Spelling::Integer | Spelling::Numeric | Spelling::Float4 | Spelling::Float8);
    if !is_number || Decimal::parse(&out[start..]).is_none() {
        quote(out, start);
    }
    match ty.spelling {
        Spelling::Binary => out.insert(start, b'X'),
        _ if ty.name == "bit" => out.insert(start, b'B'),
        _ => {}
    }
    Ok(())
}

/// How long a string column may be.
#[derive(Clone, Copy)]
enum Room {
    /// Part of the key, which must have a length of at most this.
    Key(u32),
    /// A longer string is stored outside the row.
    Row(u32),
}

impl Room {
    fn of(table: &Table, key: &[usize], column: usize) -> Self {
        let ty = |column: usize| &table.columns()[column].ty;
        if key.contains(&column) {
            let is_long = |ty: &ColumnType| {
                matches!(ty.spelling, Spelling::Text | Spelling::Binary | Spelling::RawJson)
                    || ty.array_delimiter.is_some()
            };
            let long = key.iter().filter(|&&column| is_long(ty(column))).count() as u32;
            return Self::Key(KEY_CHARACTERS.saturating_sub(8 * (key.len() as u32 - long)) / long.max(1));
        }
        let in_place = |(index, ty): (usize, &ColumnType)| match (string_length(ty), ty.spelling) {
            (Some(length @ ..64), _) => 4 * length + 1,
            (_, Spelling::Text | Spelling::Binary | Spelling::RawJson) if key.contains(&index) => {
                4 * KEY_CHARACTERS / key.len() as u32
            }
            (_, Spelling::Text | Spelling::Binary | Spelling::RawJson | Spelling::Numeric) => POINTER_BYTES,
            _ if ty.array_delimiter.is_some() => POINTER_BYTES,
            _ => 9,
        };
        if table.columns().iter().map(|column| &column.ty).enumerate().map(in_place).sum::<u32>() > PAGE_BYTES
        {
            return Self::Row(POINTER_BYTES / 4);
        }
        let lengths = || table.columns().iter().filter_map(|column| string_length(&column.ty));
        let room = ROW_CHARACTERS - KEY_CHARACTERS;
        let all_fit = lengths().map(u64::from).sum::<u64>() <= room.into();
        Self::Row(if all_fit { room } else { room / lengths().count() as u32 })
    }
}

fn declare(ty: &ColumnType, room: Room) -> String {
    let fraction = if (0..6).contains(&ty.modifier) { ty.modifier } else { 6 };
    let is_json = ty.array_delimiter.is_some() || ty.name == "jsonb";
    match (ty.spelling, room) {
        (_, Room::Key(most)) if is_json => format!("VARCHAR({most})"),
        _ if is_json => "JSON".to_owned(),
        (Spelling::Bool, _) => "TINYINT(1)".to_owned(),
        (Spelling::Integer, _) => match ty.name.as_str() {
            "int1" | "int2" => "SMALLINT",
            "int4" => "INT",
            "int16" => "DECIMAL(39,0)",
            name if name.ends_with(" unsigned") || matches!(name, "tinyint" | "year") => {
                return name.to_uppercase();
            }
            _ => "BIGINT",
        }
        .to_owned(),
        (Spelling::Numeric, _) => {
            let (precision, scale) = ty.precision_and_scale().unwrap_or((65, 30));
            let (whole, scale) = ((precision as i32 - scale).max(0), scale.clamp(0, 30));
            format!("DECIMAL({},{scale})", (whole + scale).min(65))
        }
        (Spelling::Float4, _) => "FLOAT".to_owned(),
        (Spelling::Float8, _) => "DOUBLE".to_owned(),
        (Spelling::Date, _) => "DATE".to_owned(),
        (Spelling::Time, _) => format!("TIME({fraction})"),
        (Spelling::Timestamp | Spelling::TimestampTz, _) => format!("DATETIME({fraction})"),
        (Spelling::Binary, Room::Key(most)) => format!("VARBINARY({})", 4 * most),
        (Spelling::Binary, _) => "LONGBLOB".to_owned(),
        (Spelling::Text | Spelling::RawJson, Room::Key(most) | Room::Row(most)) => match string_length(ty) {
            Some(length) if length <= most.min(255) && ty.name == "bpchar" => format!("CHAR({length})"),
            Some(length) if length <= most => format!("VARCHAR({length})"),
            _ if matches!(room, Room::Key(_)) => format!("VARCHAR({most})"),
            _ => "LONGTEXT".to_owned(),
        },
    }
}

/// The nearest type of PostgreSQL's to one such as `decimal(12,2) unsigned`. A float's modifier is
/// the scale that it is rounded to.
pub fn mysql_type(declared: &str) -> ColumnType {
    let declared = declared.to_ascii_lowercase();
    let mut words = declared.split(['(', ',', ')', ' ']);
    let name = words.next().unwrap_or_default();
    let mut number = || words.next().and_then(|word| word.parse::<u16>().ok()).map(i32::from);
    let (first, second) = (number().unwrap_or(0), number());
    let numeric = |scale| ColumnType::numeric(first as u32, scale);
    match name {
        "tinyint" | "smallint" | "int" | "bigint" if declared.contains(" unsigned") => {
            ColumnType::new(&format!("{name} unsigned"), -1)
        }
        "smallint" | "mediumint" => ColumnType::new("int2", -1),
        "int" => ColumnType::new("int4", -1),
        "bigint" => ColumnType::new("int8", -1),
        "decimal" => numeric(second.unwrap_or(0)),
        "float" => ColumnType::new("float4", second.unwrap_or(-1)),
        "double" => ColumnType::new("float8", second.unwrap_or(-1)),
        "datetime" | "timestamp" => ColumnType::new("timestamp", first),
        "time" | "bit" => ColumnType::new(name, first),
        "char" => ColumnType::string("bpchar", first as u32),
        "varchar" => ColumnType::string("varchar", first as u32),
        "json" => ColumnType::new("jsonb", -1),
        _ if name.ends_with("text") => ColumnType::new("text", -1),
        _ if name.ends_with("blob") || name.ends_with("binary") => ColumnType::new("bytea", -1),
        _ => ColumnType::new(name, -1),
    }
}

/// The labels of a type such as `enum('a','it''s')`; none for another type.
pub fn enum_labels(declared: &str) -> BTreeSet<String> {
    let Some(list) = declared.strip_prefix("enum('").and_then(|list| list.strip_suffix("')")) else {
        return BTreeSet::new();
    };
    let (mut labels, mut label, mut characters) = (BTreeSet::new(), String::new(), list.chars());
    while let Some(character) = characters.next() {
        match character {
            '\'' if characters.next() == Some(',') => {
                characters.next();
                labels.insert(std::mem::take(&mut label));
            }
            '\\' => label.extend(characters.next().map(|next| if next == 'n' { '\n' } else { next })),
            _ => label.push(character),
        }
    }
    labels.insert(label);
    labels
}
