//! The options of the database source.

mod options;
pub(super) mod selection;

use std::time::Duration;

use super::{ColumnSelection, Conditions, Endpoint, TableSelection, Transforms};
use crate::decode::Plugin;
use crate::model::TableName;

/// The `Opengauss-CDC` and `Postgres-CDC` sources.
#[derive(Clone, Debug)]
pub struct DatabaseSource {
    pub endpoint: Endpoint,
    pub tables: TableSelection,
    /// `table-names-config`.
    pub table_configs: Vec<TableConfig>,
    pub columns: ColumnSelection,
    /// `where_condition`, at the top and in `table-names-config`.
    pub conditions: Conditions,
    pub startup: StartupMode,
    /// `slot.name`: lower-case letters, digits and underscores, at most 63.
    pub slot: String,
    /// `slot.drop.on.stop`.
    pub drop_slot_on_stop: bool,
    pub plugin: Plugin,
    /// `publication.name`, if given.
    pub publication: Option<String>,
    pub publication_mode: PublicationMode,
    /// `replication.unrelated-origins`: those that write to none of the job's tables.
    pub unrelated_origins: Vec<String>,
    pub split: SplitOptions,
    /// `snapshot.fetch.size`: the most rows that a snapshot reader hands on at once.
    pub fetch_size: usize,
    /// `connection.pool.size`: the most connections that read a snapshot at once.
    pub pool_size: usize,
    pub require_full_identity: bool,
    pub truncates: TruncateMode,
    /// `heartbeat.interval.ms`; `None` when it is 0.
    pub heartbeat_interval: Option<Duration>,
    /// `heartbeat.action.query`.
    pub heartbeat_query: Option<String>,
    /// `status.update.interval.ms`.
    pub status_interval: Duration,
    /// `table-discovery.interval.ms`: how often to look for new and replaced tables.
    pub discovery_interval: Duration,
    /// `schema-changes.enabled`.
    pub follows_schema: bool,
    /// `skip-marked-writes`: leave out the transactions that a sink has marked.
    pub skips_marked: bool,
    /// `slot.standby`: wait for the slot to come free instead of failing.
    pub standby: bool,
    /// `require-standbys`: how many of the URL's other hosts must have a change before it is delivered.
    pub required_standbys: usize,
    /// Those on the way to each sink; empty if the job has none.
    pub transforms: Vec<Transforms>,
}

/// One entry of `table-names-config`.
#[derive(Clone, Debug)]
pub struct TableConfig {
    pub table: TableName,
    pub primary_keys: Vec<String>,
    pub split_column: Option<String>,
}

/// Where a job begins on its first run. Later runs go on from their checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartupMode {
    /// Reads the tables, then follows their changes.
    Initial,
    /// Follows changes from the oldest that the slot still holds.
    Earliest,
    /// Follows changes from now on.
    Latest,
    /// Reads the tables and ends.
    SnapshotOnly,
    /// As `Earliest`, but the slot must exist already.
    CommittedOffset,
}

impl StartupMode {
    pub(super) const ALL: [Self; 5] =
        [Self::Initial, Self::Earliest, Self::Latest, Self::SnapshotOnly, Self::CommittedOffset];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Initial => "initial",
            Self::Earliest => "earliest",
            Self::Latest => "latest",
            Self::SnapshotOnly => "snapshot-only",
            Self::CommittedOffset => "committed-offset",
        }
    }

    /// Whether the job begins with a snapshot.
    pub(crate) fn reads_tables(self) -> bool {
        matches!(self, Self::Initial | Self::SnapshotOnly)
    }
}

/// `publication.autocreate.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublicationMode {
    Filtered,
    AllTables,
    Disabled,
}

/// `truncate.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TruncateMode {
    Include,
    Skip,
    Fail,
}

/// How tables are split into chunks.
#[derive(Clone, Debug)]
pub struct SplitOptions {
    /// `snapshot.split.size`, at least 1.
    pub chunk_rows: u64,
    pub lower_bound: f64,
    pub upper_bound: f64,
    pub sample_threshold: u64,
    /// `inverse-sampling.rate`, at least 1.
    pub inverse_sampling_rate: u64,
    pub allow_sampling: bool,
    /// `enable_concurrent_read`: false makes every table one chunk.
    pub enabled: bool,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self {
            chunk_rows: 8096,
            lower_bound: 0.05,
            upper_bound: 100.0,
            sample_threshold: 1000,
            inverse_sampling_rate: 1000,
            allow_sampling: true,
            enabled: true,
        }
    }
}
