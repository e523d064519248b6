//! What a sink holds of a table: spans of keys, each with the cut that it was read under.

use serde::{Deserialize, Serialize};

use super::rules::Rule;
use super::{Cut, Edge, KeyRange, Transaction};
use crate::model::Lsn;

/// The keys from the end of the span before, up to `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub end: Edge,
    /// `None` until the span has been read.
    pub cut: Option<Cut>,
    /// Past every commit that the cut contains, once that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Lsn>,
}

impl Span {
    /// Whether its cut will be forgotten once the stream has got far enough.
    pub fn is_bounded(&self) -> bool {
        self.until.is_some()
    }

    /// Whether the span's rows are in the sink, and do not show this transaction.
    pub fn lacks(&self, transaction: Transaction) -> bool {
        match &self.cut {
            Some(cut) => !cut.contains(transaction) || !Rule::DropContained.holds(),
            None => !Rule::DropUnread.holds(),
        }
    }
}

/// Adjacent spans that cover a table's key space.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spans(Vec<Span>);

impl Spans {
    pub fn whole(cut: Option<Cut>) -> Self {
        Self(vec![Span { end: Edge::End, cut, until: None }])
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

    /// Whether all is read, and no change is left to drop.
    pub fn is_passed(&self) -> bool {
        self.0.iter().all(|span| span.cut == Some(Cut::Empty))
    }

    /// Joins the chunks that an earlier attempt left unread, and returns what there is to read.
    pub fn gather_unread(&mut self) -> Vec<KeyRange> {
        self.merge(|_| true);
        let starts = std::iter::once(&Edge::Start).chain(self.0.iter().map(|span| &span.end));
        let unread = starts.zip(&self.0).filter(|(_, span)| span.cut.is_none());
        unread.map(|(from, span)| KeyRange { from: from.clone(), to: span.end.clone() }).collect()
    }

    /// Whether a span starts at this edge, and is unread.
    pub fn is_unread_from(&self, edge: &Edge) -> bool {
        let starts = std::iter::once(&Edge::Start).chain(self.0.iter().map(|span| &span.end));
        starts.zip(&self.0).any(|(start, span)| start == edge && span.cut.is_none())
    }

    /// Gives the front of an unread span a span of its own, read under `cut` if there is one.
    /// The caller knows from the server's ordering that `front` lies within that span.
    pub fn mark(&mut self, front: &KeyRange, cut: Option<Cut>) {
        if front.from == front.to {
            return;
        }
        let index = self.0.iter().position(|span| span.end == front.from).map_or(0, |before| before + 1);
        match self.0.get_mut(index) {
            Some(span) if span.end == front.to => span.cut = cut,
            _ => self.0.insert(index, Span { end: front.to.clone(), cut, until: None }),
        }
        self.merge(|span| span.cut.is_some());
    }

    /// Notes that `horizon` is past every cut so far.
    pub fn bound_cuts(&mut self, horizon: Lsn) {
        for span in &mut self.0 {
            if matches!(span.cut, Some(Cut::Xids { .. } | Cut::Csn(_))) {
                span.until.get_or_insert(horizon);
            }
        }
    }

    /// Forgets the cuts that a stream at `position` has passed, so that the list stays short.
    pub fn forget_cuts(&mut self, position: Lsn) {
        for span in &mut self.0 {
            let until = span.cut.as_ref().and_then(Cut::point).or(span.until);
            if until.is_some_and(|until| until <= position || !Rule::KeepCutsUntilPassed.holds()) {
                (span.cut, span.until) = (Some(Cut::Empty), None);
            }
        }
        self.merge(|span| span.cut.is_some());
    }

    fn merge(&mut self, may_merge: impl Fn(&Span) -> bool) {
        self.0.dedup_by(|later, earlier| {
            let alike = (&later.cut, later.until) == (&earlier.cut, earlier.until) && may_merge(later);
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

    fn cuts(spans: &Spans) -> Vec<Option<Cut>> {
        spans.list().iter().map(|span| span.cut.clone()).collect()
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
        assert_eq!(cuts(&spans), [A, B, A, B]);
    }

    #[test]
    fn one_attempt_leaves_one_span() {
        let chunks = [range(Edge::Start, before(10)), range(before(10), Edge::End)];
        let mut spans = Spans::whole(None);
        chunks.iter().for_each(|chunk| spans.mark(chunk, None));
        chunks.iter().rev().for_each(|chunk| spans.mark(chunk, A));
        assert_eq!(spans, Spans::whole(A));
    }

    #[test]
    fn spans_merge_as_the_stream_passes_their_cuts() {
        let mut spans = Spans::whole(None);
        spans.mark(&range(Edge::Start, before(10)), A);
        spans.bound_cuts(Lsn(100));
        spans.mark(&range(before(10), before(20)), B);
        spans.bound_cuts(Lsn(200));
        spans.forget_cuts(Lsn(199));
        assert_eq!(cuts(&spans), [Some(Cut::Empty), B, None]);
        spans.forget_cuts(Lsn(200));
        assert_eq!(cuts(&spans), [Some(Cut::Empty), None]);
    }
}
