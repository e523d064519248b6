//! All that differs between the databases in SQL, types and values. Does no I/O.

pub mod dolphin;
#[cfg(feature = "mysql")]
pub mod mysql;
pub mod opengauss;
pub mod postgres;

use super::admission::Admits;
use super::catalog::{PrimaryKey, TargetColumn, TargetName, TargetTable};
use super::form::{Field, Form, Rows, names, slots};
use super::value::{Codec, ValueRules};
use crate::model::{ColumnType, Datum, Error, Result, Table};

/// A type of the target.
#[derive(Clone)]
pub struct Declared {
    pub sql: String,
    pub ty: ColumnType,
}

/// What a dialect can say without a function.
pub struct Syntax {
    pub quote: &'static str,
    pub line_comments: &'static [&'static str],
    pub begin: &'static str,
    /// The type of a text of any length.
    pub long_text: &'static str,
    pub drop_temporary: &'static str,
    /// Whether a temporary table is in an ordinary schema. If not, its name must have none.
    pub temporary_has_schema: bool,
    /// Whether DDL commits the open transaction.
    pub ddl_commits: bool,
    /// Whether columns' names that differ only in case are the same.
    pub folds_names: bool,
    /// Whether a table's [stamp](TargetTable::stamp) lasts as long as the table.
    pub has_table_ids: bool,
}

pub trait Dialect: Send + Sync {
    fn syntax(&self) -> &'static Syntax;

    fn values(&self) -> ValueRules;

    /// A name's length, the most that it may be, and their unit.
    fn measure(&self, name: &str) -> (usize, usize, &'static str);

    /// Starts a transaction in which every read of the table sees the same rows.
    fn begin_snapshot(&self, table: &str) -> String;

    /// The type that a column gets in a new table with this key; with `None`, as a parameter.
    fn declare(&self, table: &Table, key: Option<&[usize]>, column: usize) -> Declared;

    /// The clause of `ALTER TABLE` that gives a column another type.
    fn retype(&self, column: &TargetColumn, to: &Declared) -> String;

    /// The same for a column whose values need not be kept, and have been set to NULL.
    fn retype_blank(&self, column: &TargetColumn, to: &Declared) -> String;

    /// The clause that lets a column be NULL.
    fn loosen(&self, column: &TargetColumn) -> String;

    /// The clause that takes a column's default away. `None` if a new definition of the column does that.
    fn drop_default(&self, name: &str) -> Option<String>;

    fn drop_key(&self, key: &PrimaryKey) -> String;

    /// The statement that adds a label to an enum column of the table.
    fn add_label(&self, table: &str, column: &TargetColumn, label: &str) -> String;

    fn rename_table(&self, from: &TargetName, to: &TargetName) -> String;

    /// Creates a table with no rows and no index, and with these columns of another.
    fn empty_copy(&self, table: &str, of: &TargetTable, columns: &str) -> String;

    /// A key column in the form in which statements compare it.
    fn compared(&self, field: &Field) -> String;

    /// What follows `DEFAULT` for a column of type `ty`.
    fn default_value(&self, codec: &Codec, ty: &str, value: Datum<'_>) -> Result<String>;

    /// Creates a temporary table from a query, to be searched by `key`.
    fn create_temporary(&self, table: &str, key: &[&Field], select: &str) -> String;

    /// Creates a `TABLE` or a `TEMPORARY TABLE` from a query, with an index on `key` if there is one.
    fn create_indexed(
        &self,
        kind: &str,
        table: &str,
        key: &[&TargetColumn],
        is_unique: bool,
        select: &str,
    ) -> String;

    /// Whether an index can hold all of each value, and not only its start.
    fn can_index_whole(&self, column: &TargetColumn) -> bool;

    /// Sets columns of `table` to values from the rows of `from` that meet the condition.
    fn update_from(&self, table: &str, set: &[(String, String)], from: &str, condition: &str) -> String;

    /// Holds if two tables' rows have the very same values in these columns, NULLs included.
    fn same_values(&self, columns: &[&TargetColumn], left: &str, right: &str) -> String;

    /// An `INSERT` up to its rows.
    fn insert_into(&self, table: &str, columns: &str) -> String;

    /// Makes each row so, whether or not its key is there, and never touches a row with another key.
    /// `None` if no one statement does.
    fn upsert(&self, rows: Rows<'_>, key_is_unique: bool) -> Option<Form>;

    /// `None` if there is nothing to set beside the key.
    fn update(&self, rows: Rows<'_>) -> Option<Form>;

    fn insert_missing(&self, rows: Rows<'_>) -> Form;

    /// Deletes one row for each image, of however many are equal to it.
    fn delete_one_each(&self, rows: Rows<'_>) -> Form;

    /// Completes a statement so that it takes the rows with the images' keys.
    fn where_key_in(&self, start: &str, key: &[&Field]) -> Form;

    fn key_equals(&self, key: &[&Field]) -> String;

    /// Holds for a row that has an image's values in these fields, NULLs included.
    fn row_equals(&self, fields: &[&Field]) -> String;

    /// A column in a form that is equal only for the very same value, whatever its type.
    fn exact(&self, name: &str) -> String;

    /// Completes an update or a delete so that it takes one of the rows that meet the condition.
    fn on_one_row(&self, action: &str, table: &str, condition: &str) -> String;

    /// A query that fails or gives a row if the column cannot hold the literal. `None` if the server's
    /// own errors name the column.
    fn misfit(&self, column: &TargetColumn, literal: &str) -> Option<String>;

    fn insert(&self, rows: Rows<'_>) -> Form {
        let head = format!("{} VALUES ", self.insert_into(rows.table, &names(rows.fields)));
        Form::list(head, format!("({})", slots(rows.fields)), String::new())
    }

    fn identifier(&self, name: &str) -> String {
        let quote = self.syntax().quote;
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    /// Quotes the name of something to be created, which PostgreSQL would cut short silently.
    fn new_identifier(&self, name: &str) -> Result<String> {
        let (length, limit, unit) = self.measure(name);
        if !(1..=limit).contains(&length) || name.contains('\0') {
            return Err(Error::invalid_job(format!(
                "the target cannot have the name {name:?}: a name has 1 to {limit} {unit}, and no NUL"
            )));
        }
        Ok(self.identifier(name))
    }

    /// The column of the table that `prefix` names, in a query that a table is created from.
    fn copied(&self, prefix: &str, column: &TargetColumn) -> String {
        let name = self.identifier(&column.name);
        match column.admits {
            // Dolphin lets no second column have a set's type.
            Some(Admits::Labels(_)) => format!("{prefix}{name}::text AS {name}"),
            _ => format!("{prefix}{name}"),
        }
    }

    /// The table without those that inherit from it.
    fn own_rows(&self, table: &TargetTable) -> String {
        format!("{}{}", if table.needs_only { "ONLY " } else { "" }, self.table(&table.name))
    }

    fn table(&self, name: &TargetName) -> String {
        match &*name.schema {
            "" => self.identifier(&name.table),
            schema => format!("{}.{}", self.identifier(schema), self.identifier(&name.table)),
        }
    }
}
