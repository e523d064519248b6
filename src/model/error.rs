use std::fmt::{self, Display};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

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
///
/// The message is complete. [`source`](std::error::Error::source) gives the I/O or parse error behind
/// it, if there is one, for a program to look into.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    sqlstate: Option<Box<str>>,
    /// Only ever read, so it need not cost `Error` its unwind safety.
    source: Option<Arc<AssertUnwindSafe<Source>>>,
}

type Source = Box<dyn std::error::Error + Send + Sync>;

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.source.as_ref()?.0)
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), sqlstate: None, source: None }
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

    /// An error of kind [`ErrorKind::Closed`].
    pub fn closed(message: impl Display) -> Self {
        Self::new(ErrorKind::Closed, message)
    }

    /// Keeps the error behind this one as its [`source`](std::error::Error::source). The message stays.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.source = Some(Arc::new(AssertUnwindSafe(source.into())));
        self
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

    /// Puts another error's message after this one's, and keeps that error as the source.
    pub(crate) fn because(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.message = format!("{}: {source}", self.message);
        self.with_source(source)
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
