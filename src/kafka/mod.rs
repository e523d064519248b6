//! What the Kafka source and sink share: clients, their errors, and the header of a truncate.

mod broadcast;
mod client;
mod cluster;
mod consumer;
mod extent;
mod partition;
mod place;
#[cfg(feature = "internals")]
pub mod testing;

pub use broadcast::Broadcast;
pub use client::{Watcher, configure, detached};
pub use cluster::Cluster;
pub use consumer::Consumer;
pub use extent::Extent;
pub use partition::Partition;
