use fancy_regex::Regex;

use crate::model::{Error, Result};

/// A regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// The error goes after the option's name.
    pub fn new(text: &str) -> Result<Self, String> {
        // Compiled alone first, or `a)|(b` would escape from the anchors.
        Regex::new(text)
            .and_then(|_| Regex::new(&format!("^(?:{text})$")))
            .map(Self)
            .map_err(|error| format!("is not a valid regular expression: {error}"))
    }

    pub fn matches(&self, name: &str) -> Result<bool> {
        self.0.is_match(name).map_err(|error| {
            Error::invalid_job(format!(
                "cannot match {name} against {}: {error}. Simplify the pattern",
                self.0
            ))
        })
    }
}
