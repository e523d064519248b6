use std::collections::HashMap;

use crate::job::options::template::{Placeholder, Reference, Span, spans};
use crate::model::{Error, Result};

/// The values given with `-i`. Table placeholders look the same, and are left for the sinks.
pub struct Variables(HashMap<String, String>);

impl Variables {
    pub fn new(pairs: &[(&str, &str)]) -> Result<Self> {
        if let Some((name, _)) = pairs.iter().find(|(name, _)| Placeholder::named(name).is_some()) {
            return Err(Error::invalid_job(format!(
                "`{name}` is filled in for each table and cannot be a variable; choose another name"
            )));
        }
        Ok(Self(pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()))
    }

    /// Fills in the variables of a quoted string, and leaves unknown ones as they are written.
    /// `None` if the result would be longer than `limit`.
    pub(super) fn expand(&self, text: &str, limit: usize) -> Option<String> {
        let mut expanded = String::new();
        for span in spans(text) {
            expanded += match span {
                Span::Reference { reference, written } if Placeholder::named(reference.name).is_none() => {
                    reference.or_default(self.0.get(reference.name).map(String::as_str)).unwrap_or(written)
                }
                Span::Reference { written, .. } | Span::Literal(written) => written,
            };
            if expanded.len() > limit {
                return None;
            }
        }
        Some(expanded)
    }

    /// The value of a `${…}` outside quotes, which may also come from the environment.
    pub(super) fn resolve(&self, inside: &str) -> Option<String> {
        let optional = inside.strip_prefix('?');
        let reference = Reference::new(optional.unwrap_or(inside));
        if Placeholder::named(reference.name).is_some() {
            return Some(format!("${{{inside}}}"));
        }
        let value = self.0.get(reference.name).cloned().or_else(|| std::env::var(reference.name).ok());
        reference.or_default(value.as_deref()).or(optional.and(Some(""))).map(str::to_owned)
    }
}
