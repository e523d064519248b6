//! What a host and the coordinator say to each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{
    Anchor, BlindSpots, Chunk, Cut, Edge, Evidence, Harm, Key, KeyRange, LastCommit, Owner, SplitKey,
    Transaction,
};
use crate::model::{Batch, Capabilities, Lsn, Recipe, Table, TableName};

/// What happened. While a streamed transaction is open, only `Changes`, `Truncated`, `Gap`,
/// `Located`, `Halted`, and `Pausing` with its `Surveyed` may.
#[derive(Debug)]
pub enum Event {
    /// A sink no longer has what it staged of these tables.
    ReloadsLost {
        sink: usize,
        tables: Vec<TableName>,
    },
    /// The catalog was read.
    Surveyed(Catalog),
    /// Where a sink's rows of some tables go.
    Destinations {
        sink: usize,
        found: Vec<Destination>,
    },
    /// The slot is confirmed this far. Comes before the survey.
    SlotFound(Lsn),
    /// The sinks may hold what was committed up to the anchor: by now, or with the rows that it precedes.
    Anchored {
        anchor: Anchor,
        precedes_rows: bool,
    },
    /// The server has gone on to this timeline, with all that it has streamed.
    TimelineBegan(u32),
    /// The server lacks something that the sinks were given.
    HistoryLost(String),
    /// The slot holds every commit from here on. A sink without a position starts there.
    SlotAt(Lsn),

    /// The snapshot that [`wants_snapshot`](super::Coordinator::wants_snapshot) asked for, with the
    /// unread tables as it shows them. `time` is in microseconds since the Unix epoch. Without a
    /// cut no stream follows, and no table can resume.
    SnapshotTaken {
        cut: Option<Cut>,
        time: i64,
        tables: Vec<TableFacts>,
    },
    /// The next chunk of this entry of [`Decision::Snapshot`], in key order and before any of its rows.
    ChunkPlanned {
        table: usize,
        chunk: Chunk,
    },
    /// That entry has no more chunks.
    TablePlanned {
        table: usize,
    },
    ChunkRows(ChunkRows),

    /// `horizon` is past every cut so far, and past all that any sink was given. `decoder` is a digest of
    /// the settings that decide which transactions are streamed.
    StreamStarted {
        horizon: Lsn,
        decoder: u32,
    },
    /// The next changes. With them, every commit before `position` has been seen, and `last` is the
    /// last of those that had changes of any table. A change with new columns comes after a survey that shows them.
    Changes {
        batch: Option<Arc<Batch>>,
        position: Lsn,
        last: Option<LastCommit>,
    },
    /// A survey follows the next changes, so they may be the last that are owed of their transaction.
    Pausing,
    /// The stream has a truncate of the table, or of a partition.
    Truncated {
        table: TableName,
        xid: u64,
    },
    /// The transaction did something to the table that the stream cannot express. Comes after the
    /// transaction's changes, and before a position past it.
    Gap {
        table: TableName,
        harm: Harm,
        transaction: Transaction,
    },
    /// Answers [`Decision::Locate`]: for each lookup and each of its keys, the index of an edge.
    Located(Vec<Vec<usize>>),

    /// Answers [`Decision::AwaitWriters`].
    WritersEnded(ReadId),
    /// Answers [`Decision::Read`], with the table as that snapshot shows it.
    CutTaken {
        read: ReadId,
        cut: Cut,
        time: i64,
        table: TableFacts,
    },
    /// The next rows under that cut: in a slice, all those of `covers`. The last come with a
    /// `horizon` past every commit that the cut contains.
    Rows {
        read: ReadId,
        batch: Batch,
        covers: Option<KeyRange>,
        horizon: Option<Lsn>,
    },
    /// Answers [`Decision::Replay`]; `None` if the spool is empty.
    Replayed {
        read: ReadId,
        batch: Option<Batch>,
    },
    /// The read is to be tried again.
    ReadFailed(ReadId),

    /// Answers [`wants_review`](super::Coordinator::wants_review).
    ReviewDue,
    CheckpointDue,
    /// Answers [`Decision::Checkpoint`].
    Checkpointed(Scope),
    /// The snapshot or the stream has ended, for whatever reason. Only checkpoints, and after a
    /// whole snapshot the stream, may follow.
    Halted,
    /// The slot is about to be dropped, or is of no use. The job begins again as on a first run.
    Detached {
        reads_tables: bool,
    },
}

/// What to do.
#[derive(Debug)]
pub enum Decision {
    Deliver {
        sink: usize,
        batch: Arc<Batch>,
    },
    /// Make these sinks durable, and then their progress.
    Checkpoint(Scope),
    /// Let the slot forget every commit before this.
    Confirm(Lsn),
    /// Have the server compare keys, before anything else is reported.
    Locate(Vec<Lookup>),
    /// Split these into chunks, and read them under the snapshot.
    Snapshot(Vec<TableRead>),
    /// Wait for the transactions that are writing to the table now.
    AwaitWriters {
        read: ReadId,
        table: TableName,
    },
    /// Take a new snapshot. Under it read some of the first rows of `slice` in key order, or else the
    /// whole table.
    Read {
        read: ReadId,
        slice: Option<KeyRange>,
    },
    /// Keep this for later, outside memory.
    Spool {
        read: ReadId,
        batch: Batch,
    },
    /// Give back the oldest batch in the spool.
    Replay(ReadId),
    /// Drop all that belongs to this read.
    EndRead(ReadId),
    /// Read the catalog again.
    Survey,
    /// The table is now read, is to be read again, or is in doubt.
    Report(TableName),
    Warn(String),
    /// Stop with this error. It is the last decision, and comes again until someone acts.
    Refuse(String),
}

/// Names one try at reading a table beside the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReadId(pub(super) u64);

/// The sinks that a checkpoint covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every sink: their progress describes exactly what was delivered.
    All,
    /// Only sinks that are not transactional, which show what they were given anyway.
    Plain,
}

impl Scope {
    pub fn covers(self, sink: Capabilities) -> bool {
        self == Self::All || !sink.transactional
    }
}

/// The job's tables at one moment.
#[derive(Debug)]
pub struct Catalog {
    pub owner: Owner,
    pub tables: Vec<TableFacts>,
    /// The sinks' tables that the job no longer selects.
    pub deselected: BTreeSet<TableName>,
    /// The tables that someone asked to have read again.
    pub requests: Vec<TableName>,
    /// The sinks' tables that no longer exist, under any name, and whose names are not in use.
    pub gone: Vec<TableName>,
    /// The OIDs of all the database's tables and partitions, the job's or not.
    pub existing: BTreeSet<u32>,
    /// The tables that another job writes to, if this one skips those writes.
    pub fed: BTreeSet<TableName>,
    pub policy: Policy,
    /// Whether the job has no other transform than `Metadata`.
    pub has_only_metadata: bool,
    pub is_within_transaction: bool,
    /// Where the WAL ended afterwards, if the stream has started.
    pub horizon: Option<Lsn>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// Whether the job's start-up mode has a snapshot.
    pub reads_tables: bool,
    /// `schema-changes.enabled`.
    pub follows_schema: bool,
}

#[derive(Debug)]
pub struct Destination {
    pub table: TableName,
    /// A digest of what the sink calls it.
    pub id: u32,
    /// Counts only if that is not the id that the sink's progress has.
    pub holds_rows: bool,
}

/// What the catalog says of one table.
#[derive(Clone, Debug)]
pub struct TableFacts {
    pub table: Arc<Table>,
    pub oid: u32,
    pub partitions: BTreeSet<u32>,
    pub split_key: SplitKey,
    /// Whether a row keeps to one span for as long as it keeps its key. Otherwise two cuts could
    /// each show a row with that key, and a sink would take them for one.
    pub can_resume: bool,
    /// Whether, beyond that, the first rows of a range can be read cheaply under a new cut.
    pub can_slice: bool,
    /// Whether the job names it, rather than matching it with a pattern. This and the rest count
    /// only in a [`Catalog`].
    pub is_named: bool,
    /// Whether the stream carries its changes.
    pub is_published: bool,
    /// Whether this attempt's decoder may misread it, published or not.
    pub is_overlooked: bool,
    /// The OID of its entry in the publication.
    pub membership: Option<u32>,
    pub evidence: Arc<Evidence>,
    pub blind_spots: BlindSpots,
    /// The partitions that some sink does not know, and that had rows when they were attached.
    pub filled: BTreeSet<u32>,
    /// What each of the job's sinks gets of it, if anything. Empty in a job without transforms.
    pub recipes: Vec<Option<Recipe>>,
}

impl TableFacts {
    /// The caller's own sinks may be more than the job's, which then all have the same transforms.
    pub(super) fn recipe(&self, sink: usize) -> Option<Recipe> {
        self.recipes.get(sink).or(self.recipes.first()).cloned().unwrap_or(Some(Recipe::default()))
    }

    pub(super) fn is_read_like(&self, other: &Self) -> bool {
        let form = |it: &Self| (it.oid, it.table.layout(), it.split_key.clone(), it.can_slice);
        form(self) == form(other)
    }
}

/// What is to be read of one table, for the sinks that lack the same parts of it.
#[derive(Clone, Debug)]
pub struct TableRead {
    /// An index into the tables of [`Event::SnapshotTaken`].
    pub table: usize,
    pub ranges: Vec<KeyRange>,
    pub resumable: bool,
}

/// The next rows of a chunk. Rows that no key stands for yet are *loose*.
#[derive(Debug)]
pub struct ChunkRows {
    /// An index into [`Decision::Snapshot`].
    pub table: usize,
    pub batch: Batch,
    /// The keys that this batch and the loose ones before it complete.
    pub covers: Option<KeyRange>,
    /// Whether loose rows of this chunk came before.
    pub follows_loose: bool,
    pub is_last: bool,
}

/// Asks, for each key, which is the first of `edges` that it lies before.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub table: TableName,
    pub split_key: SplitKey,
    pub edges: Vec<Edge>,
    pub keys: Vec<Key>,
}
