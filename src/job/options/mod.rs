//! Reads a block of options.
//!
//! Reading never stops at a mistake: a getter notes it, with its place in the file, and returns
//! `None`. The job is refused at the end if any error was noted. So read every option first, and
//! use `?` only afterwards:
//!
//! ```text
//! let url = options.any(&["url", "base-url"]).required().text();
//! let batch_size = options.get("batch_size").number(1..=1_000_000).unwrap_or(1000);
//! options.get("tmp_path").ignored("files are staged beside their destination");
//! Some(Self { url: url?, batch_size })
//! ```
//!
//! When an [`Options`] is dropped, it warns of every entry that nothing asked for.

pub mod problems;
pub mod setting;
pub mod template;

use std::cell::RefCell;
use std::fmt::Display;

use self::problems::{Problems, Severity};
use self::setting::Setting;
use super::syntax::{Entry, Location, Node, Value, merge_repeats};
use crate::model::Result;

/// One block of a job: `env`, a plugin, or an item of a list.
pub struct Options<'a> {
    /// What messages call the block.
    title: String,
    at: Option<Location>,
    entries: Vec<Entry>,
    /// Every name that was asked for.
    known: RefCell<Vec<String>>,
    pub(super) problems: &'a Problems,
}

impl<'a> Options<'a> {
    pub(super) fn new(
        title: &str,
        at: Option<Location>,
        entries: Vec<Entry>,
        problems: &'a Problems,
    ) -> Self {
        Self {
            title: title.to_owned(),
            at,
            entries: merge_repeats(entries),
            known: RefCell::default(),
            problems,
        }
    }

    /// The option of this name. `a.b` is also found as `a { b = … }`, and wins over it.
    pub fn get(&self, name: &str) -> Setting<'_> {
        self.known.borrow_mut().push(name.to_owned());
        let mut found = Vec::new();
        claim(&self.entries, name, &mut found);
        let given = found.into_iter().filter(|entry| !matches!(entry.node.value, Value::Null));
        let settings = given.map(|entry| Setting::new(self, name, Some(entry)));
        settings.reduce(Setting::or).unwrap_or_else(|| Setting::new(self, name, None))
    }

    /// Whether the option is given, in any form, and has not been read yet.
    pub fn has(&self, name: &str) -> bool {
        leaves(&self.entries, "").iter().any(|(path, _)| path == name || below(path, name).is_some())
    }

    /// An option with several spellings, of which the first one given counts.
    pub fn any(&self, names: &[&str]) -> Setting<'_> {
        let settings = names.iter().map(|name| self.get(name));
        settings.reduce(Setting::or).unwrap_or_else(|| Setting::new(self, "", None))
    }

    /// An option that may be given at the top level or in the `debezium` block.
    pub fn debezium(&self, name: &str) -> Setting<'_> {
        self.any(&[name, &format!("debezium.{name}")])
    }

    /// Every value under `name`, in written order and with dotted keys, whether it is written
    /// `name { a.b = 1 }`, `name { a { b = 1 } }` or `name.a.b = 1`.
    pub fn map(&self, name: &str) -> Vec<(String, Setting<'_>)> {
        self.known.borrow_mut().push(name.to_owned());
        let mut values = Vec::new();
        for (path, entry) in leaves(&self.entries, "") {
            if path == name {
                entry.claimed.set(true);
                Setting::new(self, name, Some(entry)).error("must be a block: { name = value }");
            } else if let Some(key) = below(&path, name) {
                entry.claimed.set(true);
                values.push((key.to_owned(), Setting::new(self, &path, Some(entry))));
            }
        }
        values
    }

    /// The same, except that a block under `name` is one value.
    pub fn members(&self, name: &str) -> Vec<(String, Setting<'_>)> {
        self.known.borrow_mut().push(name.to_owned());
        let mut members = Vec::new();
        for (path, entry) in children(&self.entries, "", name) {
            entry.claimed.set(true);
            let setting = Setting::new(self, &path, Some(entry));
            match below(&path, name) {
                Some(key) => members.push((key.to_owned(), setting)),
                None => {
                    setting.error(format_args!("must be a block, or be given singly as {name}.NAME=VALUE"))
                }
            }
        }
        members
    }

    /// Notes an error in the block as a whole.
    pub fn error(&self, message: impl Display) {
        self.problems.add(Severity::Error, self.at, format_args!("{}: {message}", self.title));
    }

    /// Notes a warning about the block as a whole.
    pub fn warn(&self, message: impl Display) {
        self.problems.add(Severity::Warning, self.at, format_args!("{}: {message}", self.title));
    }

    /// Gives up on the block after an error, so that what was not read is not called unknown.
    pub fn abandon(&self) {
        self.entries.iter().for_each(|entry| entry.claimed.set(true));
    }
}

impl Drop for Options<'_> {
    fn drop(&mut self) {
        let known = self.known.borrow();
        for (path, entry) in leaves(&self.entries, "") {
            let message = format!("unknown option `{path}` is ignored");
            let candidates = if self.problems.may_suggest() { &known[..] } else { &[] };
            match nearest(&path, candidates.iter().map(String::as_str)) {
                Some(near) => {
                    let message = format_args!("{message}; did you mean `{near}`?");
                    self.problems.add(Severity::Misspelling, entry.at, message);
                }
                None => self.problems.add(Severity::Warning, entry.at, message),
            }
        }
    }
}

/// Reads options that were given as names and values, as with `-o`. Returns the warnings too.
pub fn read_pairs<T>(
    pairs: &[(String, String)],
    read: impl FnOnce(&Options) -> Option<T>,
) -> Result<(T, Vec<String>)> {
    let entry = |(name, value): &(String, String)| {
        Entry::new(name.clone(), None, Node { at: None, value: Value::Text(value.clone()) })
    };
    let problems = Problems::new("");
    let value = read(&Options::new("options", None, pairs.iter().map(entry).collect(), &problems));
    problems.conclude(value)
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    // A much longer name is no misspelling, and comparing it would be slow.
    let comparable = candidates.into_iter().filter(|candidate| name.len() <= 2 * candidate.len());
    comparable
        .map(|candidate| {
            (strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase()), candidate)
        })
        .filter(|&(likeness, _)| likeness >= 0.5)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}

/// What follows `parent.` in `path`.
fn below<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    path.strip_prefix(parent)?.strip_prefix('.')
}

/// Claims every entry that spells `name`, the literal key first.
fn claim<'a>(entries: &'a [Entry], name: &str, found: &mut Vec<&'a Entry>) {
    if let Some(entry) = entries.iter().find(|entry| entry.key == name) {
        entry.claimed.set(true);
        found.push(entry);
    }
    for entry in entries {
        if let (Some(rest), Value::Block(inner)) = (below(name, &entry.key), &entry.node.value) {
            claim(inner, rest, found);
        }
    }
}

/// The entries directly under `name`, and `name` itself if it is no block, each with its dotted path.
fn children<'a>(entries: &'a [Entry], prefix: &str, name: &str) -> Vec<(String, &'a Entry)> {
    let mut found = Vec::new();
    for entry in entries {
        let path = format!("{prefix}{}", entry.key);
        match &entry.node.value {
            Value::Block(inner) if path == name || below(name, &path).is_some() => {
                found.extend(children(inner, &format!("{path}."), name));
            }
            _ if path == name || below(&path, name).is_some() => found.push((path, entry)),
            _ => {}
        }
    }
    found
}

/// The unclaimed entries that are not blocks, each with its dotted path.
fn leaves<'a>(entries: &'a [Entry], prefix: &str) -> Vec<(String, &'a Entry)> {
    let mut found = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.claimed.get()) {
        let path = format!("{prefix}{}", entry.key);
        match &entry.node.value {
            Value::Block(inner) => found.extend(leaves(inner, &format!("{path}."))),
            Value::Null => {}
            _ => found.push((path, entry)),
        }
    }
    found
}
