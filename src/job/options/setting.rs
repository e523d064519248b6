use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::problems::Severity;
use crate::job::syntax::{Entry, Node, Value, parse_list};
use crate::job::{Options, Secret, Template};

/// The longest time that an option may give: a year, which no clock overflows on.
const MAX_MILLIS: u64 = 365 * 24 * 60 * 60 * 1000;

/// One option, given or not. Each getter returns `None` if it is absent, and also, after noting an
/// error, if it is wrong. No getter's message quotes the value, which may be a password.
pub struct Setting<'a> {
    options: &'a Options<'a>,
    name: String,
    entry: Option<&'a Entry>,
}

impl<'a> Setting<'a> {
    pub(in crate::job) fn new(options: &'a Options<'a>, name: &str, entry: Option<&'a Entry>) -> Self {
        Self { options, name: name.to_owned(), entry }
    }

    pub fn is_given(&self) -> bool {
        self.entry.is_some()
    }

    pub fn is_block(&self) -> bool {
        self.entry.is_some_and(|entry| matches!(entry.node.value, Value::Block(_)))
    }

    /// Notes an error if the option is absent.
    pub fn required(self) -> Self {
        if !self.is_given() {
            self.options.error(format_args!("`{}` is required", self.name));
        }
        self
    }

    /// This option if it is given, else the other.
    pub fn or(self, other: Self) -> Self {
        if !self.is_given() && other.is_given() {
            return other;
        }
        other.ignored(format_args!("`{}` is given too", self.name));
        self
    }

    /// Notes an error that reads "`name` message".
    pub fn error(&self, message: impl Display) {
        let message = format_args!("`{}` {message}", self.name);
        match self.entry {
            Some(entry) => self.options.problems.add(Severity::Error, entry.node.at, message),
            None => self.options.error(message),
        }
    }

    /// Notes a warning that reads "`name` message".
    pub fn warn(&self, message: impl Display) {
        let message = format_args!("`{}` {message}", self.name);
        match self.entry {
            Some(entry) => self.options.problems.add(Severity::Warning, entry.at, message),
            None => self.options.warn(message),
        }
    }

    /// Warns if the option is given.
    pub fn ignored(&self, why: impl Display) {
        if self.is_given() {
            self.warn(format_args!("has no effect: {why}"));
        }
    }

    /// Warns if the option is this boolean.
    pub fn ignored_if(&self, unwanted: bool, why: impl Display) {
        if self.boolean() == Some(unwanted) {
            self.ignored(why);
        }
    }

    /// Warns if the option is a count of more than one.
    pub fn ignored_above_one(&self, why: impl Display) {
        if self.number(1..=u32::MAX).is_some_and(|count| count > 1) {
            self.ignored(why);
        }
    }

    /// Notes an error if the option is given.
    pub fn refused(&self, why: impl Display) {
        if self.is_given() {
            self.error(format_args!("is not supported: {why}"));
        }
    }

    /// Notes an error unless the option is absent or has one of these values, in any case.
    pub fn only(&self, values: &[&str], why: impl Display) {
        if self.text().is_some_and(|text| !values.iter().any(|value| value.eq_ignore_ascii_case(&text))) {
            self.error(format_args!("can only be {}: {why}", values.join(" or ")));
        }
    }

    pub fn text(&self) -> Option<String> {
        self.as_written().inspect(|text| self.warn_of_unset_variable(text))
    }

    /// A quoted string keeps a variable that is not set, which is seldom what its author meant.
    fn warn_of_unset_variable(&self, text: &str) {
        let at = self.entry.and_then(|entry| entry.node.at);
        if at.is_some() && Template::new(text).other_names().next().is_some() {
            let message = format_args!(
                "`{}` holds a ${{…}} that is used as written; if it is a variable, pass it with -i name=value",
                self.name
            );
            self.options.problems.add(Severity::Misspelling, at, message);
        }
    }

    /// Text in which `${…}` means something else than a variable.
    pub fn as_written(&self) -> Option<String> {
        match &self.entry?.node.value {
            Value::Text(text) if text.contains('\0') => self.fail("must not hold a NUL character"),
            Value::Text(text) => Some(text.clone()),
            _ => self.fail("must be a single value, not a list or a block"),
        }
    }

    /// The text as `parse` reads it. Its error goes after the option's name: "must be …".
    pub fn parse<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(&self.text()?).map_err(|message| self.error(message)).ok()
    }

    /// Text that is not empty.
    pub fn name(&self) -> Option<String> {
        self.parse(|text| if text.is_empty() { Err("must not be empty") } else { Ok(text.to_owned()) })
    }

    pub fn secret(&self) -> Option<Secret> {
        self.text().map(Secret::new)
    }

    /// Text that is not empty, and may hold any `${…}`.
    pub fn open_template(&self) -> Option<Template> {
        match self.as_written()? {
            text if text.is_empty() => self.fail("must not be empty"),
            text => Some(Template::new(text)),
        }
    }

    /// Text in which every `${…}` is a table placeholder.
    pub fn template(&self) -> Option<Template> {
        let template = self.open_template()?;
        if let Some(name) = template.other_names().next() {
            return self
                .fail(format_args!("uses ${{{name}}}, which is not set; pass it with -i {name}=value"));
        }
        Some(template)
    }

    pub fn boolean(&self) -> Option<bool> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        self.parse(|text| {
            let number = text.trim().parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("must be a number from {} to {}", range.start(), range.end()))
        })
    }

    /// A time in milliseconds, of at least `least`.
    pub fn millis(&self, least: u64) -> Option<Duration> {
        self.number(least..=MAX_MILLIS).map(Duration::from_millis)
    }

    /// One of the named values, in any case.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.parse(|text| choose(text, choices))
    }

    /// A list of texts, or one text that is split on commas.
    pub fn list(&self) -> Option<Vec<String>> {
        let texts = self.items()?.into_iter().map(|item| match item.value {
            Value::Text(text) => Some(text),
            _ => self.fail("must be a list of single values"),
        });
        texts.inspect(|text| text.iter().for_each(|text| self.warn_of_unset_variable(text))).collect()
    }

    /// A list of blocks, each to be read in its turn.
    pub fn blocks(&self) -> Vec<Options<'a>> {
        let items = self.items().into_iter().flatten();
        items.filter_map(|item| self.open(item, "must be a list of blocks: [{ name = value }]")).collect()
    }

    fn open(&self, node: Node, otherwise: &str) -> Option<Options<'a>> {
        match node.value {
            Value::Block(entries) => {
                Some(Options::new(&self.name, node.at.or(self.entry?.at), entries, self.options.problems))
            }
            _ => self.fail(otherwise),
        }
    }

    fn items(&self) -> Option<Vec<Node>> {
        let node = &self.entry?.node;
        Some(match &node.value {
            Value::List(items) => items.clone(),
            Value::Text(text) if let Some(items) = parse_list(text) => items,
            // As a pattern it would be one character's class, and match nothing.
            Value::Text(text) if is_bracketed(text.trim()) => {
                return self.fail("is not a valid list; write it as a,b or as [\"a\", \"b\"]");
            }
            Value::Text(text) => {
                let item = |text: &str| Node { at: node.at, value: Value::Text(text.to_owned()) };
                split_commas(text).map(item).collect()
            }
            _ => vec![node.clone()],
        })
    }

    fn fail<T>(&self, message: impl Display) -> Option<T> {
        self.error(message);
        None
    }
}

/// The value whose name is `text`, whatever its case and whether it has `-` or `_`.
pub fn choose<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let fold = |name: &str| name.trim().to_ascii_lowercase().replace('-', "_");
    let wanted = fold(text);
    match choices.iter().find(|(name, _)| fold(name) == wanted) {
        Some((_, value)) => Ok(value.clone()),
        None => {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            Err(format!("must be one of: {}", names.join(", ")))
        }
    }
}

/// Whether the text opens with a bracket that only its last character closes.
fn is_bracketed(text: &str) -> bool {
    let mut depth = 0;
    let close = text.find(|character| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        depth == 0
    });
    text.starts_with('[') && close == Some(text.len() - 1)
}

/// Splits on commas, except those in quotes or in a pattern's brackets.
fn split_commas(text: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    let separates = move |character| {
        match character {
            _ if std::mem::take(&mut escaped) => return false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            '(' | '[' | '{' if !quoted => depth += 1,
            ')' | ']' | '}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0 && !quoted
    };
    text.split(separates).map(str::trim).filter(|item| !item.is_empty())
}
