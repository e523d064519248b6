use std::collections::HashMap;
use std::ops::Range;

use fancy_regex::{Captures, Expr, Regex, RegexBuilder};

use super::{Error, Result};

/// A regular expression that must match a whole name.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

/// The memory that one expression may take when compiled, and that those of a set may together.
const MAX_SIZE: usize = 10 << 20;
const MAX_SET_SIZE: usize = 256 << 20;

/// The most patterns of a set that need compiling.
const MAX_EXPRESSIONS: usize = 1000;

impl Pattern {
    /// The error goes after the option's name.
    pub fn new(text: &str) -> Result<Self, String> {
        Self::whole(text, MAX_SIZE)
    }

    /// The same, except that text which starts with `^` is matched as written: `^PROD` is a prefix.
    pub fn unless_anchored(text: &str) -> Result<Self, String> {
        if text.starts_with('^') { Self::compile(text, MAX_SIZE) } else { Self::new(text) }
    }

    fn whole(text: &str, size: usize) -> Result<Self, String> {
        // Parsed alone first, or `a)|(b` would escape from the anchors.
        Expr::parse_tree(text).map_err(invalid)?;
        Self::compile(&format!("^(?:{text})$"), size)
    }

    fn compile(text: &str, size: usize) -> Result<Self, String> {
        RegexBuilder::new(text).delegate_size_limit(size).build().map(Self).map_err(invalid)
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

fn invalid(error: fancy_regex::Error) -> String {
    format!("is not a valid regular expression: {error}")
}

/// A regular expression to look for within a text. Each error goes after the option's name, and quotes no text.
#[derive(Clone, Debug)]
pub struct Search(Regex);

impl Search {
    pub fn new(text: &str) -> Result<Self, String> {
        Pattern::compile(text, MAX_SIZE).map(|pattern| Self(pattern.0))
    }

    pub fn text(&self) -> &str {
        self.0.as_str()
    }

    /// One for each group, from the whole match on.
    pub fn group_names(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.capture_names()
    }

    /// The matches as Java finds them, which has an empty one right after another too.
    pub fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<Range<usize>, String>> + 'a {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = self.0.find_from_pos(text, next.take()?).map_err(gave_up).transpose()?;
            Some(found.map(|found| found.range()).inspect(|found| {
                let after = || text[found.end..].chars().next().map(|letter| found.end + letter.len_utf8());
                next = if found.is_empty() { after() } else { Some(found.end) };
            }))
        })
    }

    /// The groups of the match that starts there.
    pub fn groups<'a>(&self, text: &'a str, start: usize) -> Result<Option<Captures<'a, str>>, String> {
        self.0.captures_from_pos(text, start).map_err(gave_up)
    }
}

fn gave_up(error: fancy_regex::Error) -> String {
    format!("is too costly to match: {error}")
}

/// Patterns that each match a whole name, in any case.
///
/// A compiled expression takes tens of kilobytes, and a list may name every column of a database. So
/// the plain ones, of nothing but letters, `.` and `.*`, share one tree that a name walks once.
#[derive(Clone, Debug, Default)]
pub struct PatternSet {
    /// From a node to the next. The root is 0.
    edges: HashMap<(u32, Step), u32>,
    /// The patterns that end at a node.
    ends: HashMap<u32, Vec<usize>>,
    expressions: Vec<(usize, Pattern)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Letter(char),
    /// `.`
    Any,
    /// `.*`. Its node has an edge for [`Step::Again`], to itself.
    Run,
    Again,
}

impl PatternSet {
    /// Each error goes after the option's name.
    pub fn new(texts: &[String]) -> Result<Self, Vec<String>> {
        let (mut set, mut others, mut errors) = (Self::default(), Vec::new(), Vec::new());
        for (index, text) in texts.iter().enumerate() {
            match steps(text) {
                Some(steps) => set.add(index, steps),
                None => others.push((index, text)),
            }
        }
        if others.len() > MAX_EXPRESSIONS {
            return Err(vec![format!(
                "has {} regular expressions, and may have {MAX_EXPRESSIONS}. Join some with `|`, or write \
                 names, which may hold `.` and `.*` and are not counted",
                others.len()
            )]);
        }
        let size = MAX_SIZE.min(MAX_SET_SIZE / others.len().max(1));
        for (index, text) in others {
            match Pattern::whole(&format!("(?i){text}"), size) {
                Ok(pattern) => set.expressions.push((index, pattern)),
                Err(error) => errors.push(error),
            }
        }
        if errors.is_empty() { Ok(set) } else { Err(errors) }
    }

    fn add(&mut self, index: usize, steps: Vec<Step>) {
        let mut node = 0;
        for step in steps {
            let new = self.edges.len() as u32 + 1;
            node = *self.edges.entry((node, step)).or_insert(new);
            if step == Step::Run {
                self.edges.insert((node, Step::Again), node);
            }
        }
        self.ends.entry(node).or_default().push(index);
    }

    /// The indexes of the patterns that match.
    pub fn matching(&self, name: &str) -> Result<Vec<usize>> {
        let follow = |node: u32, step| self.edges.get(&(node, step)).copied();
        // A run may be empty.
        let with_runs = |node| [Some(node), follow(node, Step::Run)].into_iter().flatten();
        let mut nodes: Vec<_> = with_runs(0).collect();
        for letter in name.chars() {
            let steps = [Step::Letter(letter.to_ascii_lowercase()), Step::Any, Step::Again];
            let steps = &steps[..if letter == '\n' { 1 } else { 3 }];
            let next =
                nodes.iter().flat_map(|&node| steps.iter().filter_map(move |&step| follow(node, step)));
            nodes = next.flat_map(with_runs).collect();
            nodes.sort_unstable();
            nodes.dedup();
        }
        let mut found: Vec<_> =
            nodes.iter().filter_map(|node| self.ends.get(node)).flatten().copied().collect();
        for (index, pattern) in &self.expressions {
            found.extend(pattern.matches(name)?.then_some(index));
        }
        Ok(found)
    }
}

/// `None` unless the pattern is plain. Cases beyond ASCII are left to the expressions.
fn steps(text: &str) -> Option<Vec<Step>> {
    let mut letters = text.strip_prefix('^').unwrap_or(text).chars().peekable();
    let mut steps = Vec::new();
    while let Some(letter) = letters.next() {
        let step = match letter {
            '.' if letters.next_if_eq(&'*').is_some() => Step::Run,
            '.' => Step::Any,
            '$' if letters.peek().is_none() => break,
            '\\' => Step::Letter(letters.next_if(|escaped| ".$-".contains(*escaped))?),
            '^' | '$' | '|' | '?' | '*' | '+' | '(' | ')' | '[' | ']' | '{' | '}' => return None,
            _ if !letter.is_ascii() && !letter.to_lowercase().eq(letter.to_uppercase()) => return None,
            _ => Step::Letter(letter.to_ascii_lowercase()),
        };
        if step != Step::Run || steps.last() != Some(&step) {
            steps.push(step);
        }
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_matches_as_its_expressions_would() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |parts: &[&str]| -> String {
            (0..random.usize(..5)).map(|_| parts[random.usize(..parts.len())]).collect()
        };
        let parts = ["a", "B", ".", ".*", ".*", r"\.", r"\$", "名", "É", "$", "^", "a+"];
        let texts: Vec<_> = (0..150).map(|_| text(&parts)).collect();
        let set = PatternSet::new(&texts).unwrap();
        let patterns: Vec<_> =
            texts.iter().map(|text| Pattern::new(&format!("(?i){text}")).unwrap()).collect();
        for _ in 0..300 {
            let name = text(&["A", "a", "b", ".", "$", "名", "é", "\n"]);
            let mut found = set.matching(&name).unwrap();
            found.sort_unstable();
            let expected = (0..texts.len()).filter(|&index| patterns[index].matches(&name).unwrap());
            assert_eq!(found, expected.collect::<Vec<_>>(), "{name:?}");
        }
    }

    #[test]
    fn names_are_not_compiled_and_too_many_expressions_are_refused() {
        let list = |end: &str| (0..30_000).map(|number| format!("s.t{number}.{end}")).collect::<Vec<_>>();
        let set = PatternSet::new(&list("a.*_id")).unwrap();
        assert_eq!((set.expressions.len(), set.matching("s.T29999.a_id").unwrap()), (0, vec![29_999]));
        assert!(PatternSet::new(&list("(a|b)")).unwrap_err()[0].contains("may have 1000"));
    }
}
