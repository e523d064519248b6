//! The corners of the argument for the cut. The simulation takes out each in turn, and must then fail.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum Rule {
    /// A change that a sink's position covers is not delivered again.
    SkipDelivered,
    /// A change that the cut of its key's span contains is dropped.
    DropContained,
    /// Where a table's cuts disagree on a change, the span of its key decides.
    DecideByKey,
    /// A change of a key that is yet to be read is dropped, since a later cut will contain it.
    DropUnread,
    /// A truncate empties every span, so it is dropped only if every cut contains it.
    TruncateUnlessAllContain,
    /// After a truncate a sink holds nothing, so no cut contains anything any more.
    TruncateClearsCuts,
    /// A cut is forgotten only once the stream has passed all that it contains.
    KeepCutsUntilPassed,
    /// A sink that is not transactional records beforehand that it may get rows beyond its spans.
    AnnounceRows,
    /// After a crash such rows are of an unknown cut. Then nothing is dropped, and the sink
    /// converges by key.
    ReplayUnfiltered,
    /// Rows that no key stands for cannot be found again, so their table starts over.
    RestartWholeReads,
    /// A table starts over behind a truncate, if the sink may hold any of it.
    ClearBeforeReading,
    /// A transactional sink commits a first snapshot only up to a key, or a table's end.
    CommitNoLooseRows,
    /// A change that the stream cannot express has the table read again, unless every cut contains it.
    RereadAfterGap,
    /// A read beside the stream starts once the stream has passed the reason for it, and all that
    /// any sink may hold.
    WaitForHorizon,
    /// A commit is streamed before it is visible, so a read first waits for the table's writers.
    WaitForWriters,
    /// From then on the table's changes are held, and follow the rows whose cut lacks them.
    HoldChanges,
    /// Where they are too many to hold, a cut is used only if it contains those that were let go.
    CutContainsDropped,
    /// No ordinal of a snapshot row is used again, even after a crash.
    ReserveOrdinals,
    /// The slot is confirmed as far as the sink whose checkpoint is furthest behind.
    ConfirmTheSlowest,
}

#[cfg(test)]
thread_local! {
    pub static TAKEN_OUT: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

impl Rule {
    #[cfg(not(test))]
    #[inline]
    pub fn holds(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn holds(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }
}
