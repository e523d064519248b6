use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Error;

/// A byte position in the server's write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        text.split_once('/')
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| Error::fatal(format!("{text:?} is not a WAL position")))
    }
}

/// Where a change stands in the output. Positions rise along it, and a streamed change has the
/// same position when it is replayed. Displays as the 32 digits of Ogg JSON's `pos`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub(crate) commit: u64,
    pub(crate) ordinal: u64,
}

impl Position {
    /// Reads the 32 digits that a position displays as.
    pub(crate) fn from_digits(text: &str) -> Option<Self> {
        let is_ours = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_digit());
        let (commit, ordinal) = is_ours.then(|| text.split_at(20))?;
        Some(Self { commit: commit.parse().ok()?, ordinal: ordinal.parse().ok()? })
    }

    /// The digits that it displays as.
    #[cfg(feature = "arrow")]
    #[inline]
    pub(crate) fn digits(self) -> [u8; 32] {
        let (mut digits, mut buffer) = ([b'0'; 32], itoa::Buffer::new());
        for (end, number) in [(20, self.commit), (32, self.ordinal)] {
            let text = buffer.format(number).as_bytes();
            digits[end - text.len()..end].copy_from_slice(text);
        }
        digits
    }

    /// The least position after this one.
    #[cfg(feature = "arrow")]
    #[inline]
    pub(crate) fn next(self) -> Self {
        match self.ordinal {
            999_999_999_999.. => Self { commit: self.commit.saturating_add(1), ordinal: 0 },
            ordinal => Self { ordinal: ordinal + 1, ..self },
        }
    }

    /// The WAL position of the change's commit.
    pub fn commit(&self) -> u64 {
        self.commit
    }

    /// The change's place within its commit. Ordinals rise, with gaps.
    pub fn ordinal(&self) -> u64 {
        self.ordinal
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}{:012}", self.commit, self.ordinal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wal_position_reads_back_as_written() {
        assert_eq!("16/B374D848".parse::<Lsn>().unwrap(), Lsn(0x16_B374_D848));
        assert_eq!(Lsn(0x16_B374_D848).to_string(), "16/B374D848");
        assert!("100000000/0".parse::<Lsn>().is_err());
    }

    #[test]
    fn a_position_is_32_digits() {
        let position = Position { commit: 143, ordinal: 2 };
        assert_eq!(position.to_string(), "00000000000000000143000000000002");
    }
}
