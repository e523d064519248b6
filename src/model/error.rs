use std::fmt::Display;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job, or the set-up it relies on, is wrong. Running it again unchanged fails again.
    InvalidJob,
    /// An outage that may pass. Running the job again goes on from its checkpoint.
    Transient,
    /// The job cannot go on until someone acts on the message.
    Fatal,
    /// Whoever read the output went away, as when a pipe is closed. The job stops without error.
    Closed,
}

/// A failure, with a message that names the cause and the fix, and never a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    sqlstate: Option<Box<str>>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), sqlstate: None }
    }

    /// An error of kind [`ErrorKind::InvalidJob`].
    pub fn invalid_job(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidJob, message)
    }

    /// An error of kind [`ErrorKind::Transient`].
    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    /// An error of kind [`ErrorKind::Fatal`].
    pub fn fatal(message: impl Display) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// What to do about this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same job may succeed if it is run again.
    pub fn is_retryable(&self) -> bool {
        self.kind == ErrorKind::Transient
    }

    /// The SQLSTATE, if a database raised this error.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    pub(crate) fn with_sqlstate(mut self, sqlstate: &str) -> Self {
        self.sqlstate = Some(sqlstate.into());
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Puts what was being done before the message.
    pub(crate) fn context(mut self, doing: impl Display) -> Self {
        self.message = format!("{doing}: {}", self.message);
        self
    }

    /// Puts the way out after the message.
    pub(crate) fn advise(mut self, fix: impl Display) -> Self {
        self.message = format!("{}. {fix}", self.message.trim_end_matches('.'));
        self
    }
}
