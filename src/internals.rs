//! What this crate's own tests and benchmarks need beyond the API. No promise covers it.

pub use crate::decode::{Charset, Commit, Decoder, DecoderSetup, Event, Plugin, Relation, Tuple, copy_row};
pub use crate::durable::seal;
pub use crate::format::{Encoder, FormatOptions, Messages};
pub use crate::job::{Endpoint, Host, Secret, SslMode, TlsOptions};
#[cfg(feature = "kafka")]
pub use crate::kafka::testing as kafka;
pub use crate::model::{BatchBuilder, Datum, Lsn, sample};
pub use crate::server::{
    Connection, Dialect, Frame, Record, Replication, ReplicationStream, SlotKind, parse_frame,
    quote_identifier, quote_literal,
};
pub use crate::transform::sql::sample::compute;
