//! Tables, types, changes, batches and positions: the vocabulary every other module shares.

mod batch;
mod batch_builder;
mod change;
mod checkpoint;
mod error;
mod position;
mod table;
mod table_cache;
mod types;

pub use batch::Batch;
pub use batch_builder::{BatchBuilder, RowId};
pub use change::{Change, ChangeKind, Datum, Origin, Row};
pub use checkpoint::Checkpoint;
pub use error::{Error, ErrorKind, Result};
pub use position::{Lsn, Position};
pub use table::{Column, Table, TableName};
pub use table_cache::TableCache;
pub use types::{ColumnType, DataType, Spelling};
