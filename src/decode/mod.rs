//! Turns what a logical decoding plugin or `COPY` sends into changes. No I/O.

mod assembler;
mod charset;
mod copy;
mod decoderbufs;
mod event;
mod json;
mod mppdb;
mod pgoutput;
mod reader;
mod sql_text;
mod wal2json;

pub use charset::Charset;
pub use copy::copy_row;
pub use event::{Commit, Decoder, Event, Identity, Relation, RelationColumn, RowChange, Tuple, TypeRef};

/// 2000-01-01, where the server's clock starts, in microseconds since the Unix epoch.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

/// What a decoder must know of its connection.
#[derive(Clone, Debug)]
pub struct DecoderSetup {
    /// Whether the server is openGauss.
    pub opengauss: bool,
    /// The encoding that the plugin's text arrives in.
    pub charset: Charset,
    /// The publication that pgoutput follows.
    pub publication: String,
}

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

    /// A decoder for one replication connection.
    pub fn decoder(self, setup: DecoderSetup) -> Box<dyn Decoder> {
        match self {
            Self::Pgoutput => Box::new(pgoutput::Pgoutput::new(setup)),
            // The server decodes serially unless it is asked for two workers or more.
            Self::Mppdb | Self::MppdbParallel { workers: ..2 } => Box::new(mppdb::Serial::new(setup.charset)),
            Self::MppdbParallel { workers } => Box::new(mppdb::Parallel::new(workers, setup.charset)),
            Self::Wal2json => Box::new(wal2json::Wal2json::new(setup.charset)),
            Self::Decoderbufs => Box::new(decoderbufs::Decoderbufs::new(setup.charset)),
        }
    }

    /// Whether every commit before a keepalive's position has been sent. If not, only commits move
    /// the stream on.
    pub fn has_exact_keepalives(self) -> bool {
        !matches!(self, Self::MppdbParallel { workers: 2.. })
    }

    /// What the plugin cannot carry, as warnings for the start of a job. `captures` tells whether
    /// the job has a column of the type with this `pg_type` name.
    pub fn limits(self, captures: impl Fn(&str) -> bool) -> impl Iterator<Item = &'static str> {
        let zones = (self == Self::Decoderbufs && captures("timetz")).then_some(
            "decoderbufs sends a `time with time zone` without its offset, so streamed values are in UTC. \
             Use pgoutput to keep the offset",
        );
        let always: &[&str] = match self {
            Self::Pgoutput | Self::Mppdb | Self::MppdbParallel { workers: ..2 } => &[],
            Self::MppdbParallel { .. } => &[
                "parallel decoding drops every row that a transaction writes after a DDL statement, even one on \
                 another table, and that row's table then gets a new snapshot. Decode serially unless that is rare",
                "parallel decoding does not send TRUNCATE, so a table that is truncated gets a new snapshot",
            ],
            Self::Wal2json => &[
                "wal2json drops the updates and deletes of a table that has no replica identity. Keep a primary \
                 key or REPLICA IDENTITY FULL on every captured table",
            ],
            Self::Decoderbufs => {
                &["decoderbufs does not send TRUNCATE, so a table that is truncated gets a new snapshot"]
            }
        };
        always.iter().copied().chain(zones)
    }
}

/// Empties a buffer for the next change, and gives back the memory that a huge value took.
#[inline]
fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(1 << 20);
}
