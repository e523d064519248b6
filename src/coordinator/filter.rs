//! The cut filter: takes out of the stream what a sink already has, by its position or by the cut of
//! a change's key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::keys::RowKey;
use super::rules::Rule;
use super::table::{Coverage, Verdict};
use super::{Coordinator, Decision, Edge, Harm, Key, LastCommit, Lookup, Progress, SplitKey, Transaction};
use crate::model::{Batch, BatchBuilder, Change, ChangeKind, KeyChange, Lsn, Result, Row, TableName};

/// A change, or the half of it that is owed.
pub type Owed<'a> = (ChangeKind, Change<'a>);

/// The server's answers: where keys lie among some edges.
#[derive(Default)]
pub struct Places(Vec<(Lookup, HashMap<Key, usize>)>);

impl Places {
    pub fn new(lookups: Vec<Lookup>, found: Vec<Vec<usize>>) -> Self {
        let answers = lookups.into_iter().zip(found).map(|(mut lookup, found)| {
            let places = std::mem::take(&mut lookup.keys).into_iter().zip(found).collect();
            (lookup, places)
        });
        Self(answers.collect())
    }

    /// The index of the first of `edges` that the row lies before; `None` if the row does not tell.
    pub fn of<'a>(
        &self,
        row: Row<'_>,
        key: &SplitKey,
        mut edges: impl Iterator<Item = &'a Edge> + Clone,
    ) -> Option<usize> {
        match key.read(row) {
            RowKey::Key(key) => self.0.iter().find_map(|(lookup, places)| {
                let is_asked = lookup.table == *row.table().name() && edges.clone().eq(&lookup.edges);
                places.get(&key).copied().filter(|_| is_asked)
            }),
            RowKey::HasNull => edges.position(|edge| *edge == Edge::End),
            RowKey::Unknown => None,
        }
    }
}

/// The keys of a change's images.
pub fn keys_of(change: Change<'_>, key: &SplitKey) -> impl Iterator<Item = Key> {
    change.before().into_iter().chain(change.after()).filter_map(|row| key.key_of(row))
}

/// The part of a change whose images `is_owed` accepts, if any. An update that moves a row from a span
/// that lacks it to one that has it, or back, is owed as a delete or an insert.
pub fn owed_part(
    change: Change<'_>,
    is_owed: impl Fn(Row<'_>) -> Option<bool>,
) -> Option<Option<ChangeKind>> {
    let ask = |row: Option<Row<'_>>| row.map_or(Some(false), &is_owed);
    Some(match (ask(change.before())?, ask(change.after())?) {
        (true, true) => Some(ChangeKind::Update),
        (true, false) => Some(ChangeKind::Delete),
        (false, true) => Some(ChangeKind::Insert),
        (false, false) => None,
    })
}

impl Coordinator {
    /// The keys of the changes that some spans of their table lack, and others do not.
    pub(super) fn lookups_for_stream(&self, batch: &Batch) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        for sink in self.progress.iter().filter(|sink| !streams_all_of(sink, batch)) {
            let mut doubts = BTreeMap::<_, (&Coverage, BTreeSet<Key>)>::new();
            for change in batch.changes() {
                let name = change.table().name();
                let verdict =
                    sink.table(name).map(|entry| entry.state.verdict(change.origin().into(), false));
                if let Some(Verdict::ByKey(coverage)) = verdict {
                    let (_, keys) = doubts.entry(name).or_insert((coverage, BTreeSet::new()));
                    keys.extend(keys_of(change, &coverage.key));
                }
            }
            let doubts = doubts.into_iter().filter(|(_, (_, keys))| !keys.is_empty());
            lookups.extend(doubts.map(|(name, (coverage, keys))| Lookup {
                table: name.clone(),
                split_key: coverage.key.clone(),
                edges: coverage.spans.list().iter().map(|span| span.end.clone()).collect(),
                keys: keys.into_iter().collect(),
            }));
        }
        lookups
    }

    pub(super) fn pass_on(
        &mut self,
        batch: Option<Arc<Batch>>,
        position: Lsn,
        last: Option<LastCommit>,
        places: &Places,
    ) -> Result<()> {
        if let Some(batch) = batch {
            for sink in 0..self.progress.len() {
                if self.is_owed_as_it_is(sink, &batch) {
                    self.deliver(sink, Arc::clone(&batch));
                } else {
                    self.filter(sink, &batch, places)?;
                }
            }
            self.hold(&batch)?;
        }
        self.release_kept_back(Some(position))?;
        self.position = self.position.max(Some(position));
        self.progress.iter_mut().for_each(|sink| sink.pass(position, last));
        Ok(())
    }

    /// Harms each sink that lacks the transaction.
    pub(super) fn note_gap(&mut self, name: &TableName, harm: &Harm, transaction: Transaction) {
        for sink in 0..self.progress.len() {
            let progress = &self.progress[sink];
            let lacks = progress.table(name).is_some_and(|entry| entry.state.may_lack(transaction));
            if lacks && progress.position <= Some(transaction.commit) && Rule::RereadAfterGap.holds() {
                self.suffer(sink, name, harm);
            }
        }
        self.stop_for_stale_copies();
        if self.rereads.is_reading(name) {
            self.restart_read(name);
        }
    }

    /// Delivers the last changes of the transactions that have ended before `position`; or all, with none.
    pub(super) fn release_kept_back(&mut self, position: Option<Lsn>) -> Result<()> {
        let is_due = |kept: &mut Batch| {
            position.is_none_or(|position| kept.origins().iter().all(|it| it.commit < position.0))
        };
        for sink in 0..self.progress.len() {
            if let Some(kept) = self.kept_back[sink].take_if(is_due) {
                let owed: Vec<_> = kept.changes().map(|change| (change.kind(), change)).collect();
                self.deliver_owed(sink, &owed, position.is_none())?;
            }
        }
        Ok(())
    }

    fn is_owed_as_it_is(&self, sink: usize, batch: &Batch) -> bool {
        let (progress, mut changes) = (&self.progress[sink], batch.changes());
        let (first, last) = (changes.next(), changes.next_back());
        let Some(first) = first else { return false };
        // A transaction's marks are right only if none of its other changes is dropped.
        let is_begun = progress.partial.is_some_and(|last| last.commit == first.position().commit);
        streams_all_of(progress, batch)
            && !progress.has(first.position())
            && self.kept_back[sink].is_none()
            && first.begins_transaction() != is_begun
            && (last.unwrap_or(first).ends_transaction() || self.is_settled)
    }

    fn filter(&mut self, sink: usize, batch: &Batch, places: &Places) -> Result<()> {
        let kept = self.kept_back[sink].take();
        let mut owed: Vec<_> =
            kept.iter().flat_map(Batch::changes).map(|change| (change.kind(), change)).collect();
        let mut shown: HashMap<_, _> =
            owed.iter().map(|(_, change)| (change.table().name(), &**change.table())).collect();
        for change in batch.changes() {
            let (progress, name) = (&mut self.progress[sink], change.table().name());
            let is_delivered = progress.has(change.position());
            let Some(entry) = progress.table_mut(name).filter(|_| !is_delivered) else { continue };
            let (transaction, is_truncate) = (change.origin().into(), change.kind() == ChangeKind::Truncate);
            let kind = match entry.state.verdict(transaction, is_truncate) {
                Verdict::Deliver => Some(Some(change.kind())),
                Verdict::Drop => Some(None),
                Verdict::ByKey(Coverage { key, spans }) => owed_part(change, |row| {
                    let place = places.of(row, key, spans.list().iter().map(|span| &span.end))?;
                    Some(spans.list().get(place)?.lacks(transaction))
                }),
            };
            let Some(kind) = kind else {
                self.output.warn(format!(
                    "a change of {name} lacks a column that the table was split on. It is read again, behind a truncate"
                ));
                self.start_over(sink, name);
                continue;
            };
            let Some(kind) = kind else { continue };
            if let Some(harm) = self.harm_of_step(sink, shown.insert(name, &**change.table()), change.table())
            {
                self.suffer(sink, name, &harm);
                self.stop_for_stale_copies();
                if self.progress[sink].table(name).is_some_and(|entry| entry.state.is_blank()) {
                    continue;
                }
            }
            owed.push((kind, change));
            if let Some(entry) = self.progress[sink].table_mut(name).filter(|_| kind == ChangeKind::Truncate)
            {
                let was_unread = entry.state.is_unread();
                entry.state.truncated();
                if was_unread {
                    self.output.push(Decision::Report(name.clone()));
                }
            }
        }

        let open = batch.changes().next_back().filter(|last| !last.ends_transaction());
        let tail = match owed.last() {
            Some((_, last)) if open.is_some_and(|open| open.origin().commit == last.origin().commit) => {
                1 + usize::from(
                    is_key_change(&owed, owed.len() - 1) && last.key_change() == Some(KeyChange::New),
                )
            }
            _ => 0,
        };
        let (ready, tail) = owed.split_at(owed.len() - tail);
        if !tail.is_empty() {
            let mut kept = BatchBuilder::default();
            tail.iter().for_each(|&(kind, change)| kept.copy_as(kind, change));
            self.kept_back[sink] = Some(kept.finish()?);
        }
        let goes_on = ready.last().zip(tail.first()).is_some_and(|(a, b)| a.1.origin() == b.1.origin());
        self.deliver_owed(sink, ready, goes_on)
    }

    /// Marks each transaction's first and last change anew. The last transaction may be one that `goes_on`.
    fn deliver_owed(&mut self, sink: usize, owed: &[Owed<'_>], goes_on: bool) -> Result<()> {
        let commit = |index: usize| owed.get(index).map(|(_, change)| change.origin().commit);
        let begun = self.progress[sink].partial.map(|last| last.commit);
        let marks = |index: usize| {
            let before = index.checked_sub(1).map_or(begun, commit);
            (before != commit(index), commit(index + 1).map_or(!goes_on, |next| Some(next) != commit(index)))
        };
        let batch = self.assemble(sink, owed, marks)?;
        if !batch.is_empty() {
            self.deliver(sink, Arc::new(batch));
        }
        Ok(())
    }

    /// Copies changes for a sink, with a schema change before each table whose columns are new to it.
    pub(super) fn assemble(
        &mut self,
        sink: usize,
        owed: &[Owed<'_>],
        marks: impl Fn(usize) -> (bool, bool),
    ) -> Result<Batch> {
        let mut batch = BatchBuilder::default();
        for (index, &(kind, change)) in owed.iter().enumerate() {
            if let Some(previous) = self.progress[sink].show(change.table()) {
                batch.push_schema(previous.as_ref(), change);
            }
            batch.copy_as(kind, change);
            let (begins, ends) = marks(index);
            batch.mark_transaction(begins, ends);
            if !is_key_change(owed, index) {
                batch.clear_key_change();
            }
        }
        batch.finish()
    }

    fn deliver(&mut self, sink: usize, batch: Arc<Batch>) {
        self.progress[sink].advance(None, batch.changes().next_back().map(|last| last.position()));
        self.output.push(Decision::Deliver { sink, batch });
    }
}

fn streams_all_of(sink: &Progress, batch: &Batch) -> bool {
    batch.tables().iter().all(|table| {
        sink.table(table.name()).is_some_and(|entry| entry.state.is_streaming() && entry.is_shown(table))
    })
}

/// Whether this is one half of a change of key whose other half is owed too.
fn is_key_change(owed: &[Owed<'_>], index: usize) -> bool {
    let are_halves = |old: usize| match owed.get(old..old + 2) {
        Some([(_, old), (_, new)]) => {
            let (old_at, new_at) = (old.position(), new.position());
            old.key_change() == Some(KeyChange::Old)
                && (old_at.commit, old_at.ordinal + 1) == (new_at.commit, new_at.ordinal)
        }
        _ => false,
    };
    are_halves(index) || index.checked_sub(1).is_some_and(are_halves)
}
