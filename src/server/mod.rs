//! Connections, login, replication and catalogs: all that differs between the two servers.

pub mod catalog;
mod connect;
mod connection;
mod copy;
mod cut_short;
mod dialect;
mod dolphin;
mod history;
mod link;
mod marks;
mod overlooked;
mod pacing;
mod protocol;
mod publication;
mod replication;
pub mod schema;
mod session;
mod slot;
mod socket;
mod status;
mod stream;
mod tls;
mod view;
mod watchdog;
mod wire;

pub use connection::Connection;
pub use copy::{CopyIn, CopyOut};
pub use cut_short::CutShort;
pub use dialect::{Dialect, quote_identifier, quote_literal};
pub use dolphin::Dolphin;
pub use history::{HistoryProbe, wal_file_start};
pub use link::finish_cancelling;
pub use marks::{Feed, Marks};
pub use overlooked::{DryRun, Overlooked};
#[cfg(feature = "internals")]
pub use protocol::parse_frame;
pub use protocol::{Frame, Record};
pub use publication::Publication;
pub use replication::{NewSlot, Replication, SlotKind};
pub use slot::{Slot, has_plugin};
pub use socket::address;
pub use stream::ReplicationStream;
pub use view::{SharedSnapshot, Size, View};
