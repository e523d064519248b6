use fancy_regex::Regex;

use super::{Error, Result};

/// A regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// The error goes after the option's name.
    pub fn new(text: &str) -> Result<Self, String> {
        // Compiled alone first, or `a)|(b` would escape from the anchors.
        Self::compile(text).and_then(|_| Self::compile(&format!("^(?:{text})$")))
    }

    /// The same, except that text which starts with `^` is matched as written: `^PROD` is a prefix.
    pub fn unless_anchored(text: &str) -> Result<Self, String> {
        if text.starts_with('^') { Self::compile(text) } else { Self::new(text) }
    }

    fn compile(text: &str) -> Result<Self, String> {
        Regex::new(text).map(Self).map_err(|error| format!("is not a valid regular expression: {error}"))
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
