//! Says which row, and which value in it, the target refused.

use super::form::Field;
use super::mapping::Mapping;
use super::runs::Step;
use super::sqlstate::{
    FOREIGN_KEY_VIOLATION, LIMIT_EXCEEDED, NOT_NULL_VIOLATION, UNIQUE_VIOLATION, is_about_rows,
};
use super::target::Target;
use crate::model::{Datum, Error, Row};

/// Names the table in an error of the server's that [`explain`] will not see.
pub fn place(error: Error, mapping: &Mapping) -> Error {
    match error.sqlstate() {
        Some(_) if !is_about_rows(&error) => {
            error.context(format_args!("cannot write to {}", mapping.target.name))
        }
        _ => error,
    }
}

/// The error for a value that its column cannot hold.
pub fn of_value(cause: Error, mapping: &Mapping, field: &Field, row: Row<'_>) -> Error {
    let column = &field.column;
    let place = format!(
        "column {} ({}) of {} cannot hold the value in row {} of table {}",
        column.name,
        column.declared,
        mapping.target.name,
        row.describe_key(),
        mapping.source.name(),
    );
    cause.context(place).advise("Give the column a type that can, and run the job again")
}

/// The error for an old image that has too few values to tell which row it stands for.
pub fn of_ambiguity(mapping: &Mapping, row: Row<'_>) -> Error {
    Error::fatal(format!(
        "old row {} of table {} has no key and leaves columns out, so it does not tell the rows of {} apart. \
         Name the key in primary_keys. If there is none, have the source send whole rows, and list their \
         columns in schema.fields",
        row.describe_key(),
        mapping.source.name(),
        mapping.target.name,
    ))
}

/// Completes the error of a change that was refused on its own. Ends the transaction.
pub async fn explain(target: &mut dyn Target, step: &Step<'_>, error: Error) -> Error {
    let Step { mapping, change, .. } = step;
    let Some(row) = change.row() else {
        return error.context(format_args!("cannot empty {}", mapping.target.name));
    };
    if let Some(field) = culprit(target, mapping, row, &error).await {
        return of_value(error, mapping, field, row);
    }
    let fix = match error.sqlstate() {
        Some(UNIQUE_VIOLATION) if mapping.key.is_empty() => {
            "The source table has no key: name one in primary_keys, or drop the target's unique index"
        }
        Some(UNIQUE_VIOLATION) => {
            "Another row holds the same unique value and was left as it is. If the source allows that, widen \
             or drop the index. If it does not, the rows were read at different times: read them at one \
             with `gauss-cdc resnapshot`"
        }
        Some(FOREIGN_KEY_VIOLATION) => {
            "A snapshot arrives table by table, and a table that is read again keeps its old rows meanwhile. \
             Drop the foreign key until the job has caught up, or as an \
             administrator run ALTER ROLE … SET session_replication_role = replica for the sink's user"
        }
        Some(NOT_NULL_VIOLATION) => "Let that column of the target be NULL, or give it a default",
        _ => "Change the target table to accept the row, and run the job again",
    };
    let (target, source) = (&mapping.target.name, mapping.source.name());
    error.context(format_args!("{target} refuses row {} of table {source}", row.describe_key())).advise(fix)
}

/// The column at fault, where the server's own message may not name it.
async fn culprit<'m>(
    target: &mut dyn Target,
    mapping: &'m Mapping,
    row: Row<'_>,
    error: &Error,
) -> Option<&'m Field> {
    let length =
        |field: &&Field| if let Datum::Text(text) = row.datum(field.source) { text.len() } else { 0 };
    match error.sqlstate()? {
        LIMIT_EXCEEDED => return mapping.fields.iter().max_by_key(length),
        state if state.starts_with("23") => return None,
        _ => target.execute("ROLLBACK").await.ok()?,
    };
    for field in &mapping.fields {
        let literal = field.codec.literal(row.datum(field.source)).ok()?;
        match target.query(&mapping.dialect.misfit(&field.column, &literal)?).await {
            Ok(rows) if rows.is_empty() => {}
            Err(error) if !is_about_rows(&error) => return None,
            _ => return Some(field),
        }
    }
    None
}
