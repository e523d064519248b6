//! Why a snapshot read in several attempts, and the stream after it, deliver each change once.
//!
//! Every snapshot has a *cut*: an exact test of whether it contains a given transaction. Chunks are
//! read in key order, so what a sink holds of a table is a short list of key spans, each with the
//! cut that it was read under. A restart reads the spans that are left under a new cut.
//!
//! ```text
//!   keys   Start ─────────── After(40) ─────────── End
//!          │   read under A   │   read under B     │        the slot starts before A
//!   WAL    ──────── A ──────────── B ──────────────►
//!          drop all │ drop if key > 40 │ deliver all
//! ```
//!
//! Each row is as of its span's cut, so it lacks exactly the changes that this cut does not
//! contain. A streamed change is dropped if the cut of its key's span contains it, and only then.
//!
//! - An update that moves a row from a span that lacks it to one that has it, or back, is half
//!   contained: the other half is delivered, as a delete or an insert.
//! - A truncate empties every span. Unless all cuts contain it, it is delivered, and since the sink
//!   then holds nothing, no cut contains anything any more.
//! - A sink that is not transactional may, after a crash, hold rows of an unknown cut beyond its
//!   checkpoint. Then nothing is dropped: replaying every change converges by key.
//! - Rows without a key cannot be found again, so such a table starts over behind a truncate.
//!   So does one that is split on columns outside its key.

use serde::{Deserialize, Serialize};

use super::split::{Edge, KeyRange};
use crate::model::{Lsn, Origin};

/// The transactions that a snapshot contains. One server's cuts are ordered by what they contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    /// None that the stream will send.
    Empty,
    /// PostgreSQL: those that committed before the consistent point of the exporting slot.
    Lsn(Lsn),
    /// openGauss: those with a lower commit sequence number.
    Csn(u64),
}

impl Cut {
    /// Where the cut lies in the WAL, if it is one place.
    pub fn point(self) -> Option<Lsn> {
        match self {
            Self::Lsn(point) => Some(point),
            Self::Empty | Self::Csn(_) => None,
        }
    }

    #[inline]
    pub fn contains(self, transaction: &Origin) -> bool {
        match self {
            Self::Empty => false,
            Self::Lsn(point) => transaction.commit < point.0,
            Self::Csn(next) => transaction.csn.is_some_and(|csn| csn < next),
        }
    }
}

/// The keys from the end of the span before, up to `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub end: Edge,
    /// `None` until the span has been read.
    pub cut: Option<Cut>,
}

/// Adjacent spans that cover a table's key space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spans(Vec<Span>);

impl Spans {
    pub fn whole(cut: Option<Cut>) -> Self {
        Self(vec![Span { end: Edge::End, cut }])
    }

    pub fn list(&self) -> &[Span] {
        &self.0
    }

    pub fn is_complete(&self) -> bool {
        self.0.iter().all(|span| span.cut.is_some())
    }

    pub fn is_untouched(&self) -> bool {
        self.0.iter().all(|span| span.cut.is_none())
    }

    pub fn oldest_cut(&self) -> Cut {
        self.0.iter().filter_map(|span| span.cut).min().unwrap_or(Cut::Empty)
    }

    pub fn newest_cut(&self) -> Cut {
        self.0.iter().filter_map(|span| span.cut).max().unwrap_or(Cut::Empty)
    }

    /// Joins the chunks that an earlier attempt left unread, and returns what there is to read.
    pub fn gather_unread(&mut self) -> Vec<KeyRange> {
        self.merge(|_| true);
        let starts = std::iter::once(&Edge::Start).chain(self.0.iter().map(|span| &span.end));
        let unread = starts.zip(&self.0).filter(|(_, span)| span.cut.is_none());
        unread.map(|(from, span)| KeyRange { from: from.clone(), to: span.end.clone() }).collect()
    }

    /// Gives the front of an unread span a span of its own, read under `cut` if there is one.
    /// The caller knows from the server's ordering that `front` lies within that span.
    pub fn mark(&mut self, front: &KeyRange, cut: Option<Cut>) {
        let index = self.0.iter().position(|span| span.end == front.from).map_or(0, |before| before + 1);
        match self.0.get_mut(index) {
            Some(span) if span.end == front.to => span.cut = cut,
            _ => self.0.insert(index, Span { end: front.to.clone(), cut }),
        }
        self.merge(|span| span.cut.is_some());
    }

    fn merge(&mut self, may_merge: impl Fn(&Span) -> bool) {
        self.0.dedup_by(|later, earlier| {
            let alike = later.cut == earlier.cut && may_merge(later);
            if alike {
                std::mem::swap(later, earlier);
            }
            alike
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Option<Cut> = Some(Cut::Csn(10));
    const B: Option<Cut> = Some(Cut::Csn(20));

    fn before(key: u32) -> Edge {
        Edge::Before(vec![key.to_string()])
    }

    fn range(from: Edge, to: Edge) -> KeyRange {
        KeyRange { from, to }
    }

    #[test]
    fn a_cut_excludes_the_transaction_at_its_own_point() {
        let at = |commit, csn| Origin { commit, csn, ..Origin::default() };
        assert!(Cut::Lsn(Lsn(8)).contains(&at(7, None)) && !Cut::Lsn(Lsn(8)).contains(&at(8, None)));
        assert!(Cut::Csn(8).contains(&at(99, Some(7))) && !Cut::Csn(8).contains(&at(0, Some(8))));
    }

    #[test]
    fn chunks_that_finish_out_of_order_leave_exactly_the_rest() {
        let half = Edge::After(vec!["4".to_owned()]);
        let mut spans = Spans::whole(None);
        for chunk in
            [range(Edge::Start, before(10)), range(before(10), before(20)), range(before(20), before(30))]
        {
            spans.mark(&chunk, None);
        }
        spans.mark(&range(before(10), before(20)), A);
        spans.mark(&range(Edge::Start, half.clone()), A);

        let rest = spans.gather_unread();
        assert_eq!(rest, [range(half, before(10)), range(before(20), Edge::End)]);
        rest.iter().for_each(|range| spans.mark(range, B));
        assert_eq!(spans.list().iter().map(|span| span.cut).collect::<Vec<_>>(), [A, B, A, B]);
    }

    #[test]
    fn one_attempt_leaves_one_span() {
        let chunks = [range(Edge::Start, before(10)), range(before(10), Edge::End)];
        let mut spans = Spans::whole(None);
        chunks.iter().for_each(|chunk| spans.mark(chunk, None));
        chunks.iter().rev().for_each(|chunk| spans.mark(chunk, A));
        assert_eq!(spans, Spans::whole(A));
    }
}
