//! What the server says about its tables, types and settings.

mod attributes;
mod backfill;
mod describe;
mod evidence;
mod origins;
mod parallel_display;
mod settings;
mod tables;
mod types;
mod wal;
mod writes;

pub use attributes::{Attribute, attributes};
pub use describe::{ColumnInfo, Description, describe};
pub use evidence::{Stamps, Traces, Visibility, came_with_rows, wait_until_visible, writers};
pub use origins::Origins;
pub use parallel_display::ParallelDisplay;
pub use settings::Settings;
pub use tables::{Generated, Listed, Storage, list_tables};
pub use types::TypeCatalog;
pub use wal::{
    extend_wal, flushed_wal_position, mark_wal, replayed_wal_position, secure, settled_wal_position,
    system_identifier, wal_position,
};
pub use writes::OpenWrites;

/// Puts the server's own expressions into one of the queries in `sql/catalog`.
pub(super) fn fill(query: &str, expressions: &[(&str, &str)]) -> String {
    expressions.iter().fold(query.to_owned(), |query, (name, sql)| query.replace(&format!("{{{name}}}"), sql))
}

/// OIDs as the text of an array.
pub fn oid_array(oids: impl IntoIterator<Item = u32>) -> String {
    format!("{{{}}}", oids.into_iter().map(|oid| oid.to_string()).collect::<Vec<_>>().join(","))
}

/// Whether the current user may do anything to any table.
fn administrator(dialect: super::Dialect) -> &'static str {
    if dialect.is_opengauss() {
        "EXISTS (SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = current_user AND (rolsuper OR rolsystemadmin))"
    } else {
        "EXISTS (SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = current_user AND rolsuper)"
    }
}
