//! The options of the `Console`, `LocalFile` and `Jdbc` sinks.

mod console;
mod jdbc;
mod jdbc_address;
mod local_file;

pub use console::ConsoleSink;
pub use jdbc::{DataSaveMode, JdbcSink, SchemaSaveMode};
pub use jdbc_address::JdbcAddress;
pub use local_file::LocalFileSink;
