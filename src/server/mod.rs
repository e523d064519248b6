//! Connections, login, replication and catalogs: all that differs between the two servers.

mod connect;
mod connection;
mod copy;
mod dialect;
mod link;
mod pacing;
mod protocol;
mod replication;
mod session;
mod socket;
mod status;
mod stream;
mod tls;
mod watchdog;
mod wire;

pub use connection::Connection;
pub use copy::{CopyIn, CopyOut};
pub use dialect::{Dialect, quote_identifier, quote_literal};
pub use protocol::{Frame, Record};
pub use replication::{NewSlot, Replication, SlotKind, SystemIdentity};
pub use stream::ReplicationStream;
