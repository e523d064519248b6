//! Where changes come from: a database's snapshot and stream, or Kafka.

mod activity;
mod outlet;

pub use activity::{Activity, Phase, Report, TableReport};
pub use outlet::{Control, Outlet, Scope};
