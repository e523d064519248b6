//! Wires each of a job's sources to its sinks: checkpoints, retries and read limits.

mod check;
mod commands;
#[cfg_attr(not(feature = "engine"), allow(dead_code, unused_imports, reason = "only jvm/ calls it"))]
pub mod engine;
mod enumerator;
mod events;
mod ledger;
mod outlet;
mod run;
mod shards;
mod sink_state;
mod sinks;
mod state;
mod status;
mod supervisor;
mod throttle;
mod watched;

pub use check::check;
pub use commands::{drop_job, plan, resnapshot};
pub use enumerator::{Enumerator, SplitReader};
pub use events::{Acknowledgement, ChangeStream, Event};
pub use run::{Handle, Pipeline};
pub use sink_state::SinkState;
pub use state::CheckpointStore;
pub(crate) use state::StateDirectory;
pub use status::{Status, status};
