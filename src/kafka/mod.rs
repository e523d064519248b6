//! What the Kafka source and sink share: clients, their errors, and the header of a truncate.

mod acl;
mod broadcast;
mod client;
mod cluster;
mod consumer;
mod fetch;
mod partition;
#[cfg(feature = "internals")]
pub mod testing;
mod watermarks;

pub use acl::Acl;
pub use broadcast::Broadcast;
pub use client::{ErrorContext, configure, detached};
pub use cluster::Cluster;
pub use consumer::Consumer;
pub use partition::Partition;
pub use watermarks::Watermarks;
