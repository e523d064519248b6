//! The codes by which a target refuses rows. MySQL's errors are given the same.

use crate::model::{Error, ErrorKind};

pub const UNIQUE_VIOLATION: &str = "23505";
pub const NOT_NULL_VIOLATION: &str = "23502";
pub const FOREIGN_KEY_VIOLATION: &str = "23503";
/// An identity column cannot be updated.
pub const GENERATED_ALWAYS: &str = "428C9";
/// The column is there already: PostgreSQL's code, and MySQL's.
pub const DUPLICATE_COLUMN: [&str; 2] = ["42701", "42S21"];
/// The same for a table. PostgreSQL finds one that is still being created in its catalog's unique index.
pub const DUPLICATE_TABLE: [&str; 3] = ["42P07", "42S01", UNIQUE_VIOLATION];
/// The table is not there.
pub const UNDEFINED_TABLE: &str = "42P01";
/// A statement, an index entry or a row is too large.
pub const LIMIT_EXCEEDED: &str = "54000";

/// Whether other rows, or these in another order, might have been accepted.
pub fn is_about_rows(error: &Error) -> bool {
    // Cardinality violations, data exceptions and integrity violations.
    let classes = ["21", "22", "23", LIMIT_EXCEEDED];
    error.sqlstate().is_some_and(|state| classes.iter().any(|class| state.starts_with(class)))
}

/// Makes an error with one of these codes worth a retry: another sink has come first, which a fresh look will show.
pub fn retry_if(codes: &[&str], error: Error) -> Error {
    match error.sqlstate().is_some_and(|state| codes.contains(&state)) {
        true => error.with_kind(ErrorKind::Transient),
        false => error,
    }
}
