use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};

use crate::model::{Error, Result};

/// Marks a message as one of the copies of a truncate. The header's value is
/// `<version> <id> <copies> <snapshot>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broadcast {
    /// When the copies were sent, in microseconds since the Unix epoch. A truncate that is sent
    /// again has a new id.
    pub id: u64,
    /// How many partitions get a copy.
    pub copies: usize,
    /// Whether the table was not truncated, but is about to be sent again.
    pub snapshot: bool,
}

const HEADER: &str = "gauss-cdc-truncate";
const VERSION: &str = "1";

impl Broadcast {
    pub fn headers(self) -> OwnedHeaders {
        let value = format!("{VERSION} {} {} {}", self.id, self.copies, self.snapshot);
        OwnedHeaders::new().insert(Header { key: HEADER, value: Some(&value) })
    }

    /// A message's header as it is, and none of its others.
    pub fn copy_header(message: &impl Message) -> Option<OwnedHeaders> {
        header(message).map(|header| OwnedHeaders::new().insert(header))
    }

    pub fn of(message: &impl Message) -> Result<Option<Self>> {
        let unreadable = || {
            Error::fatal(format!(
                "its {HEADER} header is damaged or from a newer gauss-cdc. Upgrade this one"
            ))
        };
        header(message).map(|header| header.value.and_then(Self::parse).ok_or_else(unreadable)).transpose()
    }

    fn parse(value: &[u8]) -> Option<Self> {
        let fields: Vec<_> = str::from_utf8(value).ok()?.split(' ').collect();
        let [VERSION, id, copies, snapshot] = fields[..] else { return None };
        Some(Self { id: id.parse().ok()?, copies: copies.parse().ok()?, snapshot: snapshot.parse().ok()? })
    }
}

fn header(message: &impl Message) -> Option<Header<'_, &[u8]>> {
    message.headers()?.iter().find(|header| header.key == HEADER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_and_no_other() {
        let stored = include_bytes!("broadcast-v1.txt").trim_ascii_end();
        let broadcast = Broadcast { id: 1_709_971_500_000_000, copies: 8, snapshot: false };
        assert_eq!(broadcast.headers().get(0), Header { key: "gauss-cdc-truncate", value: Some(stored) });
        assert_eq!(Broadcast::parse(stored), Some(broadcast));
        assert_eq!(Broadcast::parse(b"12 1709971500000000 8 false"), None);
    }
}
