//! Tables, types, changes, batches and positions: the vocabulary every other module shares.

mod batch;
mod batch_builder;
mod calendar;
mod capabilities;
mod change;
mod checkpoint;
mod error;
pub mod literal;
mod pattern;
mod position;
mod recipe;
mod row_kind;
#[cfg(any(test, feature = "internals"))]
pub mod sample;
mod shape;
mod table;
mod table_cache;
mod types;
mod value;

pub use batch::Batch;
pub use batch_builder::{BatchBuilder, RowId};
pub use calendar::{Date, Time, Timestamp};
pub use capabilities::Capabilities;
pub use change::{Change, ChangeKind, Datum, KeyChange, Origin, Relayed, Row, describe_values};
pub use checkpoint::{Checkpoint, START_OVER, SinkProgress};
pub use error::{Error, ErrorKind, Result};
pub use pattern::{Pattern, PatternSet, Search};
pub use position::{Lsn, Position};
pub use recipe::Recipe;
pub use row_kind::{RowKind, RowKinds};
pub use shape::Shape;
pub use table::{Column, Hindsight, Table, TableName};
pub use table_cache::TableCache;
pub use types::{ColumnType, DataType, Spelling};
pub use value::Value;
