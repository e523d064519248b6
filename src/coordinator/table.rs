//! One table, as one sink has it. Checkpoints store these types.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rules::Rule;
use super::spans::Spans;
use super::{Cut, Evidence, KeyRange, SplitKey, TableFacts, Transaction};
use crate::model::{Lsn, Recipe, Shape, Table, TableName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableProgress {
    pub oid: u32,
    /// The digest of the columns that the sink saw last.
    pub shape: u32,
    /// Those columns. A sink's own checkpoint lacks them, and the evidence, if there are many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Arc<Shape>>,
    /// The other columns that its rows have had since it was last read: each name, with its id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) former: BTreeMap<String, Option<u32>>,
    /// False if they are from a catalog that may be ahead of the changes to come.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_current: bool,
    /// A cache of [`Table::layout`] for them.
    #[serde(skip)]
    pub(super) layout: Option<u32>,
    /// The catalog as of which the sink's rows are known to be right, and its digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Arc<Evidence>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) evidence_digest: Option<u32>,
    /// The last transaction that was seen to truncate it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) truncated: Option<u64>,
    /// A digest of where its rows go, if the sink can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<u32>,
    /// What the transforms make of it. Older checkpoints lack this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    /// The columns that earlier transforms gave the sink, until it is told of the new ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) replaced: Option<Arc<Shape>>,
    /// Its key, and its partitions, for changes that are streamed after those were dropped.
    pub key: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub partitions: BTreeSet<u32>,
    /// The OID of its entry in the publication. Another entry means a time without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<u32>,
    /// Whether the sink has staged a reload, and has yet to be told that it is complete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_staged: bool,
    /// Why the sink's rows may be wrong, though its changes go on. Only a new read clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    #[serde(default, skip_serializing_if = "TableState::is_streaming")]
    pub(super) state: TableState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableState {
    /// To be read. The sink holds nothing of it.
    Waiting,
    /// To be read behind a truncate, since the sink holds rows that cannot be brought up to date.
    Stale,
    /// Being read in key order, as the table with this `shape`. With `replaces`, behind a truncate.
    Reading { coverage: Coverage, shape: u32, surplus: Surplus, replaces: bool },
    /// Being read whole, under one cut.
    Loading { replaces: bool },
    /// Read, under cuts that the stream has yet to pass.
    CatchingUp(Coverage),
    /// Every change is delivered.
    #[default]
    Streaming,
    /// Read, and then dropped or renamed. The slot may still hold changes from before that. A table
    /// that gets its name is read again.
    Missing(Coverage),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// What the edges of `spans` are keys of.
    #[serde(default, skip_serializing_if = "SplitKey::is_empty")]
    pub key: SplitKey,
    pub spans: Spans,
}

/// What a sink holds beyond its spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Surplus {
    None,
    /// Nothing while this process lives, and perhaps rows after a crash.
    Announced,
    /// Rows of an unknown cut.
    Unknown,
}

/// Whether a sink is owed a change.
pub enum Verdict<'a> {
    Deliver,
    Drop,
    /// That depends on the span of its key.
    ByKey(&'a Coverage),
}

impl TableProgress {
    pub fn new(facts: &TableFacts, state: TableState, recipe: Recipe) -> Self {
        let TableFacts { oid, membership, .. } = *facts;
        let mut entry =
            Self { oid, partitions: facts.partitions.clone(), membership, state, ..Self::default() };
        entry.recipe = Some(recipe);
        entry.show(&facts.table);
        entry.rest_on(&facts.evidence);
        entry
    }

    /// Makes this what later surveys are compared with.
    pub fn rest_on(&mut self, evidence: &Arc<Evidence>) {
        if self.evidence.replace(Arc::clone(evidence)).as_ref() != Some(evidence) {
            self.evidence_digest = Some(evidence.digest());
        }
    }

    /// Whether it has joined the job, and has not been seen in a publication yet.
    pub fn is_new(&self) -> bool {
        self.membership.is_none() && self.evidence.as_ref().is_some_and(|it| it.publication.is_none())
    }

    /// Makes sense of what was stored by a process that is gone.
    pub fn restore(&mut self) {
        self.state.restore();
        self.is_current &= !matches!(self.state, TableState::Reading { surplus: Surplus::Unknown, .. });
    }

    /// Whether the sink last saw just these columns.
    #[inline]
    pub fn is_shown(&self, table: &Table) -> bool {
        self.layout == Some(table.layout()) && self.replaced.is_none()
    }

    pub fn is_unread(&self) -> bool {
        self.state.is_unread()
    }

    /// Notes that the sink's next change has this table's columns.
    pub fn show(&mut self, table: &Table) {
        if let Some(columns) = self.columns.as_ref().filter(|_| !self.state.is_unread()) {
            let gone = columns.names_and_ids().filter(|(name, _)| table.column_index(name).is_none());
            self.former.extend(gone.map(|(name, id)| (name.to_owned(), id)));
        }
        (self.shape, self.layout, self.key) = (table.shape(), Some(table.layout()), table.key_names());
        self.columns = Some(Arc::new(Shape::of(table)));
    }

    /// The table as the sink saw it last, if that is known.
    pub fn described(&self, name: &TableName) -> Option<Arc<Table>> {
        Some(Arc::new(self.columns.as_ref()?.to_table(name, Some(self.oid))))
    }

    /// What is left to read of the table as it is now. A read that cannot go on starts over.
    pub fn unread_ranges(&mut self, facts: &TableFacts, by_key: bool) -> Vec<KeyRange> {
        match &mut self.state {
            TableState::Reading { coverage, shape, .. }
                if by_key && coverage.key == facts.split_key && *shape == facts.table.shape() =>
            {
                coverage.spans.gather_unread()
            }
            state if state.is_unread() => {
                state.start_over();
                vec![KeyRange::WHOLE]
            }
            _ => Vec::new(),
        }
    }

    /// Prepares for rows. Returns whether a truncate must come before them.
    pub fn begin_reading(&mut self, facts: &TableFacts, by_key: bool, is_transactional: bool) -> bool {
        let replaces = self.state == TableState::Stale;
        if matches!(self.state, TableState::Waiting | TableState::Stale) {
            if !replaces {
                self.replaced = None;
                self.show(&facts.table);
            }
            (self.is_current, self.doubt) = (true, None);
            self.former.clear();
            let coverage = Coverage { key: facts.split_key.clone(), spans: Spans::whole(None) };
            self.state = match by_key {
                true => TableState::Reading {
                    coverage,
                    shape: facts.table.shape(),
                    surplus: Surplus::None,
                    replaces,
                },
                false => TableState::Loading { replaces },
            };
        }
        if let TableState::Reading { surplus: surplus @ Surplus::None, .. } = &mut self.state
            && !is_transactional
            && Rule::AnnounceRows.holds()
        {
            *surplus = Surplus::Announced;
        }
        replaces
    }
}

impl TableState {
    pub fn is_streaming(&self) -> bool {
        *self == Self::Streaming
    }

    pub fn is_unread(&self) -> bool {
        matches!(self, Self::Waiting | Self::Stale | Self::Reading { .. } | Self::Loading { .. })
    }

    /// Whether the table will be read from its start, with nothing of it left in the sink by then.
    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Waiting | Self::Stale)
    }

    pub fn spans(&self) -> Option<&Spans> {
        match self {
            Self::Reading { coverage, .. } | Self::CatchingUp(coverage) | Self::Missing(coverage) => {
                Some(&coverage.spans)
            }
            _ => None,
        }
    }

    fn spans_mut(&mut self) -> Option<&mut Spans> {
        match self {
            Self::Reading { coverage, .. } | Self::CatchingUp(coverage) | Self::Missing(coverage) => {
                Some(&mut coverage.spans)
            }
            _ => None,
        }
    }

    /// Whether the sink holds any rows that do not show this transaction.
    pub fn may_lack(&self, transaction: Transaction) -> bool {
        !matches!(self.verdict(transaction, true), Verdict::Drop)
    }

    #[inline]
    pub fn verdict(&self, transaction: Transaction, is_truncate: bool) -> Verdict<'_> {
        let coverage = match self {
            Self::Streaming => return Verdict::Deliver,
            Self::Reading { surplus: Surplus::Unknown, .. } => return Verdict::Deliver,
            // The table is empty now, so the stream can take over from the read.
            Self::Loading { .. } if is_truncate => return Verdict::Deliver,
            Self::Waiting | Self::Stale | Self::Loading { .. } => return Verdict::Drop,
            Self::Reading { coverage, .. } | Self::CatchingUp(coverage) | Self::Missing(coverage) => coverage,
        };
        let spans = coverage.spans.list();
        match spans.iter().filter(|span| span.lacks(transaction)).count() {
            0 => Verdict::Drop,
            lacking if lacking == spans.len() => Verdict::Deliver,
            _ if is_truncate && Rule::TruncateUnlessAllContain.holds() => Verdict::Deliver,
            _ if is_truncate => Verdict::Drop,
            _ if !Rule::DecideByKey.holds() => Verdict::Deliver,
            _ => Verdict::ByKey(coverage),
        }
    }

    /// Notes that a streamed truncate was delivered.
    pub fn truncated(&mut self) {
        match self {
            _ if !Rule::TruncateClearsCuts.holds() => {}
            Self::Missing(coverage) => *coverage = Coverage::whole(Cut::Empty),
            _ => *self = Self::Streaming,
        }
    }

    /// Has the table read from the start, behind a truncate if the sink may hold any of it.
    pub fn start_over(&mut self) {
        let is_empty = match self {
            Self::Waiting => true,
            Self::Reading { coverage, surplus, replaces, .. } => {
                coverage.spans.is_untouched() && *surplus != Surplus::Unknown && !*replaces
            }
            _ => false,
        };
        *self = if is_empty || !Rule::ClearBeforeReading.holds() { Self::Waiting } else { Self::Stale };
    }

    /// Notes that no table has this name any more.
    pub fn lapse(&mut self) {
        match std::mem::take(self) {
            Self::Streaming => *self = Self::Missing(Coverage::whole(Cut::Empty)),
            Self::CatchingUp(coverage) | Self::Missing(coverage) => *self = Self::Missing(coverage),
            unread => {
                *self = unread;
                self.start_over();
            }
        }
    }

    fn restore(&mut self) {
        match self {
            Self::Loading { .. } if Rule::RestartWholeReads.holds() => self.start_over(),
            Self::Loading { .. } => *self = Self::Waiting,
            Self::Reading { surplus: surplus @ Surplus::Announced, .. } => {
                *surplus = if Rule::ReplayUnfiltered.holds() { Surplus::Unknown } else { Surplus::None }
            }
            Self::Reading { coverage, surplus: Surplus::None, .. } if coverage.spans.is_untouched() => {
                self.start_over()
            }
            _ => {}
        }
    }

    /// Notes that the spans cover every row that the sink was given.
    pub fn settle(&mut self) {
        if let Self::Reading { surplus: surplus @ Surplus::Announced, .. } = self {
            *surplus = Surplus::None;
        }
    }

    /// Gives a range its own span, read under `cut` if there is one. Returns whether that ends the read.
    pub fn mark(&mut self, range: &KeyRange, cut: Option<&Cut>) -> bool {
        let Self::Reading { coverage, surplus, .. } = self else { return false };
        coverage.spans.mark(range, cut.cloned());
        let is_complete = coverage.spans.is_complete();
        if is_complete {
            *self = match surplus {
                Surplus::Unknown => Self::Streaming,
                _ => Self::caught_up_to(coverage.clone()),
            };
        }
        is_complete
    }

    /// The state of a table that is read.
    pub fn caught_up_to(mut coverage: Coverage) -> Self {
        if coverage.spans.list().len() == 1 {
            coverage.key = SplitKey::default();
        }
        if coverage.spans.is_passed() { Self::Streaming } else { Self::CatchingUp(coverage) }
    }

    pub fn bound_cuts(&mut self, horizon: Lsn) {
        self.spans_mut().into_iter().for_each(|spans| spans.bound_cuts(horizon));
    }

    pub fn forget_cuts(&mut self, position: Lsn) {
        self.spans_mut().into_iter().for_each(|spans| spans.forget_cuts(position));
        if matches!(self, Self::CatchingUp(coverage) if coverage.spans.is_passed()) {
            *self = Self::Streaming;
        }
    }
}

impl Coverage {
    pub fn whole(cut: Cut) -> Self {
        Self { key: SplitKey::default(), spans: Spans::whole(Some(cut)) }
    }
}
