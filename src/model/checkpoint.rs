use serde::Serialize;
use serde::de::DeserializeOwned;

/// The last way out of a checkpoint that cannot be followed.
pub const START_OVER: &str =
    "To start over, run `gauss-cdc drop`, discard what the sinks hold, and run the job again";

/// How far a sink has got: one line of versioned, checksummed text, to be stored and given back
/// unchanged. It holds no password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint(String);

impl Checkpoint {
    /// Wraps text that [`Checkpoint::as_str`] gave. The job verifies it when it resumes.
    pub fn from_stored(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text to store.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// How far one sink has got with some kind of source. A checkpoint holds it as JSON.
pub trait SinkProgress: Clone + Default + PartialEq + Send + Sync + Serialize + DeserializeOwned {
    fn from_version_1(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// Without what the job can do without, for a sink to store with every commit.
    fn abridged(&self) -> Self {
        self.clone()
    }

    /// The position that all of the sink's rows are as of, unless some are still being read or are newer.
    fn settled_position(&self) -> Option<super::Lsn> {
        None
    }

    /// Has every table count as going to a new destination.
    fn forget_destinations(&mut self) {}

    /// Takes what [`abridged`](Self::abridged) left out from the job's state, as far as that is current.
    fn complete_from(&mut self, _stored: &Self) {}
}
