//! Which transactions a snapshot contains.

use serde::{Deserialize, Serialize};

use crate::model::{Lsn, Origin};

/// An exact test of whether a snapshot contains a transaction. A sampled WAL position is never one,
/// since a commit is written before it becomes visible.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    /// None that the stream will send.
    Empty,
    /// PostgreSQL: those that committed before the consistent point of the exporting slot.
    Lsn(Lsn),
    /// PostgreSQL, without a slot: those with an id before `next`, unless they were `running`.
    Xids { next: u32, running: Vec<u32> },
    /// openGauss: those with a lower commit sequence number.
    Csn(u64),
}

/// What a cut needs to know of a streamed transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub commit: Lsn,
    pub xid: u64,
    pub csn: Option<u64>,
}

impl From<&Origin> for Transaction {
    #[inline]
    fn from(origin: &Origin) -> Self {
        Self { commit: Lsn(origin.commit), xid: origin.xid, csn: origin.csn }
    }
}

impl Cut {
    /// Where the cut lies in the WAL, if it is one place.
    pub fn point(&self) -> Option<Lsn> {
        match self {
            Self::Lsn(point) => Some(*point),
            Self::Empty | Self::Xids { .. } | Self::Csn(_) => None,
        }
    }

    #[inline]
    pub fn contains(&self, transaction: Transaction) -> bool {
        match self {
            Self::Empty => false,
            Self::Lsn(point) => transaction.commit < *point,
            Self::Xids { next, running } => {
                // Ids wrap around. The slot keeps those that it has yet to send within half a turn.
                let xid = transaction.xid as u32;
                xid.wrapping_sub(*next).cast_signed() < 0 && !running.contains(&xid)
            }
            Self::Csn(next) => transaction.csn.is_some_and(|csn| csn < *next),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(commit: u64, xid: u64, csn: Option<u64>) -> Transaction {
        Transaction { commit: Lsn(commit), xid, csn }
    }

    #[test]
    fn a_cut_excludes_the_transaction_at_its_own_point() {
        assert!(Cut::Lsn(Lsn(8)).contains(at(7, 0, None)) && !Cut::Lsn(Lsn(8)).contains(at(8, 0, None)));
        assert!(Cut::Csn(8).contains(at(99, 0, Some(7))) && !Cut::Csn(8).contains(at(0, 0, Some(8))));
    }

    #[test]
    fn transaction_ids_are_compared_across_their_wraparound() {
        let cut = Cut::Xids { next: 5, running: vec![u32::MAX, 3] };
        let contained = [u32::MAX - 1, u32::MAX, 3, 4, 5].map(|xid| cut.contains(at(0, xid.into(), None)));
        assert_eq!(contained, [true, false, false, true, false]);
    }
}
