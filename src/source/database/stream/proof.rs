//! Proves that the server still has the history that the sinks were given.
//!
//! A server that was restored, slot and all, may have the same identity and timeline, and its WAL may
//! have passed the checkpoint again. But its slot is behind the checkpoint. The stream then starts at the
//! slot, and the last transaction before each sink's position must be the one that the sink recorded.

use crate::coordinator::{LastCommit, Progress};
use crate::model::Lsn;

#[derive(Default)]
pub struct Proof {
    /// The claims that the stream has yet to pass, the nearest last.
    claims: Vec<Claim>,
    /// The last transaction so far that had changes.
    pub last: Option<LastCommit>,
}

/// From `from` up to `to`, this was the last transaction that had changes.
struct Claim {
    from: Lsn,
    to: Lsn,
    last: Option<LastCommit>,
}

impl Proof {
    /// For a slot that is `confirmed` so far, read with the same `decoder` as before.
    pub fn new(sinks: &[Progress], confirmed: Option<Lsn>, decoder: u32) -> Self {
        let claim = |sink: &Progress| {
            let witness = sink.witness.filter(|witness| witness.decoder == decoder)?;
            let (from, to) = (witness.since.max(confirmed?), sink.position?);
            (from < to).then(|| Claim { from, to, last: witness.last.filter(|last| last.position >= from) })
        };
        let mut claims: Vec<_> = sinks.iter().filter_map(claim).collect();
        claims.sort_by_key(|claim| std::cmp::Reverse(claim.to));
        Self { claims, last: None }
    }

    /// Where the stream must start, and past which the slot must not be confirmed. `None` once all is proved.
    pub fn start(&self) -> Option<Lsn> {
        self.claims.iter().map(|claim| claim.from).min()
    }

    /// Notes that every commit before `position` has been streamed, and no other. Returns why the history
    /// is not the same, if it is not.
    #[inline]
    pub fn refute(&mut self, position: Lsn) -> Option<String> {
        while let Some(Claim { from, to, last }) = self.claims.pop_if(|claim| claim.to <= position) {
            if self.last.filter(|seen| seen.position >= from) != last {
                return Some(format!(
                    "between {from} and the checkpoint at {to}, the server's WAL has other transactions than the job \
                     delivered: it was restored, or promoted while behind"
                ));
            }
        }
        None
    }
}
