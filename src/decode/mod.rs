//! Turns what a logical decoding plugin or `COPY` sends into changes. No I/O.

mod event;

pub use event::{Commit, Decoder, Event, Identity, Relation, RelationColumn, RowChange, Tuple, TypeRef};

/// A logical decoding plugin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Plugin {
    /// Built into both servers.
    #[default]
    Pgoutput,
    /// Built into openGauss.
    Mppdb,
    /// `mppdb_decoding` in its parallel binary mode, which drops some changes.
    MppdbParallel {
        /// The server's `parallel-decode-num`.
        workers: u32,
    },
    /// `wal2json`, under any of its names.
    Wal2json,
    /// Debezium's `decoderbufs`.
    Decoderbufs,
}

impl Plugin {
    /// The name that the server knows the plugin by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pgoutput => "pgoutput",
            Self::Mppdb | Self::MppdbParallel { .. } => "mppdb_decoding",
            Self::Wal2json => "wal2json",
            Self::Decoderbufs => "decoderbufs",
        }
    }
}
