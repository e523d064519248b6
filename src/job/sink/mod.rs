//! The options of the `Console`, `LocalFile` and `Jdbc` sinks.

mod console;
mod jdbc;
mod jdbc_address;
mod local_file;

pub use console::ConsoleSink;
pub use jdbc::{DataSaveMode, JdbcSink, SchemaSaveMode};
pub use jdbc_address::JdbcAddress;
#[cfg(feature = "parquet")]
pub use local_file::Codec;
#[cfg(test)]
pub use local_file::FileFormat;
#[cfg(all(test, feature = "parquet"))]
pub use local_file::ParquetOptions;
pub use local_file::{ExistingFiles, LocalFileSink};
