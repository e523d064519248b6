//! Changes that were accepted and are not yet written.

use std::ops::Range;
use std::sync::Arc;

use crate::model::{Batch, Change};

/// Enough to make round trips negligible.
const FULL_SIZE: usize = 4 << 20;
/// A target that has nothing to do gets this much already, so that a commit finds little left to write.
const EARLY_SIZE: usize = 512 << 10;

#[derive(Default)]
pub struct Backlog {
    batches: Vec<Arc<Batch>>,
    /// How many changes of the first batch are taken already.
    taken: usize,
    size: usize,
}

/// Consecutive changes that are written together.
pub struct Portion {
    batches: Vec<Arc<Batch>>,
    range: Range<usize>,
}

impl Backlog {
    pub fn push(&mut self, batch: Arc<Batch>) {
        self.size += batch.size();
        self.batches.push(batch);
    }

    pub fn is_full(&self) -> bool {
        self.size >= FULL_SIZE
    }

    /// Whether it is worth writing already, and [`take_ready`](Self::take_ready) would cut no transaction.
    pub fn is_ready_early(&self) -> bool {
        let first = self.batches.first().and_then(|batch| batch.changes().nth(self.taken));
        let commits = first.zip(changes(&self.batches).next_back());
        self.size >= EARLY_SIZE
            && commits.is_some_and(|(first, last)| first.origin().commit != last.origin().commit)
    }

    pub fn take_all(&mut self) -> Portion {
        self.take_to(self.end())
    }

    /// The last transaction may be unfinished, and a constraint that the source deferred holds only
    /// at its end, so it waits unless it is alone.
    pub fn take_ready(&mut self) -> Portion {
        let mut origins = changes(&self.batches).rev().map(|change| change.origin()).peekable();
        let last = origins.peek().filter(|last| !last.snapshot).map(|last| last.commit);
        let end = self.end() - origins.take_while(|origin| Some(origin.commit) == last).count();
        if end > self.taken { self.take_to(end) } else { self.take_all() }
    }

    fn end(&self) -> usize {
        self.batches.iter().map(|batch| batch.len()).sum()
    }

    fn take_to(&mut self, end: usize) -> Portion {
        let portion = Portion { batches: self.batches.clone(), range: self.taken..end };
        self.taken = end;
        let mut finished = 0;
        while let Some(batch) = self.batches.get(finished).filter(|batch| batch.len() <= self.taken) {
            self.taken -= batch.len();
            self.size -= batch.size();
            finished += 1;
        }
        self.batches.drain(..finished);
        portion
    }
}

impl Portion {
    pub fn changes(&self) -> Vec<Change<'_>> {
        changes(&self.batches).take(self.range.end).skip(self.range.start).collect()
    }
}

fn changes(batches: &[Arc<Batch>]) -> impl DoubleEndedIterator<Item = Change<'_>> {
    batches.iter().flat_map(|batch| batch.changes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BatchBuilder, ChangeKind, Origin, sample};

    fn batch(commits: &[u64]) -> Arc<Batch> {
        let (table, mut builder) = (sample::table("t", &[("id", "int4")]), BatchBuilder::default());
        for &commit in commits {
            builder.set_origin(Origin { commit, ..Origin::default() });
            builder.push(ChangeKind::Truncate, &table, 0, None, None);
        }
        Arc::new(builder.finish().unwrap())
    }

    #[test]
    fn the_last_transaction_waits_unless_it_is_alone() {
        let commits =
            |portion: Portion| Vec::from_iter(portion.changes().iter().map(|it| it.origin().commit));
        let mut backlog = Backlog::default();
        backlog.push(batch(&[1, 2, 3]));
        backlog.push(batch(&[3]));
        assert_eq!(commits(backlog.take_ready()), [1, 2]);
        assert_eq!(commits(backlog.take_ready()), [3, 3]);
        backlog.push(batch(&[3, 4]));
        assert_eq!(commits(backlog.take_all()), [3, 4]);
        assert_eq!((backlog.size, backlog.batches.len()), (0, 0));
    }

    #[test]
    fn only_a_transaction_that_has_ended_is_written_early() {
        let mut backlog = Backlog::default();
        backlog.push(batch(&[1, 2]));
        assert!(!backlog.is_ready_early());
        while backlog.size < 2 * EARLY_SIZE {
            backlog.push(batch(&[2; 1000]));
        }
        assert!(backlog.is_ready_early());
        assert_eq!(backlog.take_ready().changes().len(), 1);
        assert!(!backlog.is_ready_early());
        backlog.push(batch(&[3]));
        assert!(backlog.is_ready_early());
    }
}
