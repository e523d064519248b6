//! Makes a partition's messages come from an exact offset, each once. No I/O.
//!
//! Kafka answers a fetch with the batch that holds the offset. tansu 0.6 starts at the next batch,
//! which looks like one of a log's ordinary gaps. So a gap at the start is believed only after a
//! look at what comes before it.

use std::ops::Range;

/// Where a consumer is in one partition.
#[derive(Debug)]
pub struct FetchState {
    /// The lowest offset that has not been handed on.
    wanted: i64,
    /// Where fetching began.
    from: i64,
    /// The partition's first offset.
    first: i64,
    /// Whether the fetches are known to leave nothing out.
    sure: bool,
}

/// What to do about an offset that a fetch gave.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Take,
    Skip,
    FetchFrom(i64),
}

impl FetchState {
    /// `reported` is what the broker says that the partition holds.
    pub fn new(wanted: i64, reported: &Range<i64>) -> Self {
        let from = wanted.min((reported.end - 1).max(reported.start));
        Self { wanted, from, first: reported.start, sure: from <= reported.start }
    }

    pub fn fetch_start(&self) -> i64 {
        self.from
    }

    pub fn wanted(&self) -> i64 {
        self.wanted
    }

    #[inline]
    pub fn on_offset(&mut self, offset: i64) -> Action {
        if !self.sure && offset > self.wanted {
            let distance = (self.wanted - self.from + 1).saturating_mul(16);
            self.from = self.first.max(self.wanted.saturating_sub(distance));
            self.sure = self.from == self.first;
            return Action::FetchFrom(self.from);
        }
        self.sure = true;
        if offset < self.wanted {
            return Action::Skip;
        }
        self.wanted = offset + 1;
        Action::Take
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is read from a log of these batches, if a fetch leaves out the batch that it starts in.
    fn read(batches: &[Range<i64>], wanted: i64) -> Vec<i64> {
        let mut fetch = FetchState::new(wanted, &(0..batches[batches.len() - 1].start + 1));
        let (mut from, mut taken) = (fetch.fetch_start(), Vec::new());
        'fetch: loop {
            let start = from;
            for offset in batches.iter().filter(|batch| batch.start >= start).cloned().flatten() {
                match fetch.on_offset(offset) {
                    Action::Take => taken.push(offset),
                    Action::Skip => {}
                    Action::FetchFrom(earlier) => {
                        from = earlier;
                        continue 'fetch;
                    }
                }
            }
            return taken;
        }
    }

    #[test]
    fn reading_starts_at_any_offset_of_a_batch_or_a_gap() {
        let batches = [3..5, 5..400, 400..401, 700..720, 720..750];
        for wanted in 0..=750 {
            let expected: Vec<_> =
                batches.iter().cloned().flatten().filter(|&offset| offset >= wanted).collect();
            assert_eq!(read(&batches, wanted), expected, "from {wanted}");
        }
    }
}
