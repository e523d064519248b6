//! Where changes come from: a database's snapshot and stream, or Kafka.

mod activity;
pub mod database;
mod finding;
#[cfg(feature = "kafka")]
pub mod kafka;
mod outlet;

pub use activity::{Activity, Failure, Phase, Report, TableReport, Wait, Waiting};
pub use finding::Finding;
pub use outlet::{BatchLimit, Control, Outlet, Source};
