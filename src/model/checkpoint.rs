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
