use std::fmt;

use crate::model::{Error, Result};

/// Something that [`check`](crate::check) found. Displays as the problem and its fix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    is_error: bool,
    text: String,
}

impl Finding {
    pub(crate) fn error(text: impl fmt::Display) -> Self {
        Self { is_error: true, text: text.to_string() }
    }

    pub(crate) fn warning(text: impl fmt::Display) -> Self {
        Self { is_error: false, text: text.to_string() }
    }

    pub(crate) fn context(self, place: impl fmt::Display) -> Self {
        Self { text: format!("{place}: {}", self.text), ..self }
    }

    /// Whether it keeps the job from running, rather than being a warning.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// Fails with all the errors among `findings` at once.
    pub(crate) fn refuse<'a>(findings: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let errors: Vec<_> =
            findings.into_iter().filter(|finding| finding.is_error).map(|error| &*error.text).collect();
        match errors[..] {
            [] => Ok(()),
            [only] => Err(Error::invalid_job(only)),
            _ => {
                Err(Error::invalid_job(format!("{} problems:\n  - {}", errors.len(), errors.join("\n  - "))))
            }
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
