//! Tables and batches for the unit tests of a [`Sink`](crate::Sink), with no server.
//!
//! ```
//! use gauss_cdc::testing::{Changes, TableBuilder};
//! use gauss_cdc::{DataType, TableName, Value};
//!
//! let orders = TableBuilder::new(TableName::new("shop", "public", "orders"))
//!     .key_column("id", DataType::Int)
//!     .column("status", DataType::String)
//!     .build();
//! let batch = Changes::default().begin(7).insert(&orders, &[Value::Int(1), Value::Null]).commit().take()?;
//! assert!(batch.changes().all(|change| change.transaction_id() == Some(7) && change.ends_transaction()));
//! # Ok::<(), gauss_cdc::Error>(())
//! ```

mod changes;
mod table;

pub use changes::Changes;
pub use table::TableBuilder;
