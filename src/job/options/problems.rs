use std::cell::{Cell, RefCell};
use std::fmt::Display;

use crate::job::syntax::Location;
use crate::model::{Error, Result};

/// Everything found wrong with a job, gathered so that it can be reported at once.
pub struct Problems {
    file: String,
    found: RefCell<Vec<Problem>>,
    suggestions: Cell<usize>,
}

/// Nobody reads more problems of one severity than this.
const MAX_SHOWN: usize = 200;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Problem {
    at: Option<Location>,
    severity: Severity,
    message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    /// A warning that is shown along with any errors, since it may be their cause.
    Misspelling,
    Warning,
}

impl Problems {
    pub fn new(file: impl Display) -> Self {
        Self { file: file.to_string(), found: RefCell::default(), suggestions: Cell::new(0) }
    }

    /// Whether to look for the name that one more unknown option was meant to have, which is slow.
    pub fn may_suggest(&self) -> bool {
        self.suggestions.replace(self.suggestions.get() + 1) < MAX_SHOWN
    }

    pub fn add(&self, severity: Severity, at: Option<Location>, message: impl Display) {
        self.found.borrow_mut().push(Problem { at, severity, message: message.to_string() });
    }

    /// The value and its warnings, or one error that lists every problem, one a line. Whoever
    /// failed to produce the value has added an error that says why.
    pub fn conclude<T>(self, value: Option<T>) -> Result<(T, Vec<String>)> {
        let mut found = self.found.into_inner();
        found.sort();
        found.dedup();
        let failed = found.iter().any(|problem| problem.severity == Severity::Error);
        found.retain(|problem| !failed || problem.severity != Severity::Warning);
        let (all, mut counts) = (found.len(), [0; 3]);
        found.retain(|problem| {
            counts[problem.severity as usize] += 1;
            counts[problem.severity as usize] <= MAX_SHOWN
        });
        let rest = (all > found.len()).then(|| format!("{} more problems are not shown", all - found.len()));
        let lines = found.into_iter().map(|Problem { at, message, .. }| match at {
            Some(Location { line, column }) => format!("{}:{line}:{column}: {message}", self.file),
            None => message,
        });
        let lines = lines.chain(rest);
        match value {
            Some(value) if !failed => Ok((value, lines.collect())),
            _ => Err(Error::invalid_job(lines.collect::<Vec<_>>().join("\n"))),
        }
    }
}
