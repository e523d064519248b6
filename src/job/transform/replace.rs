//! What `Replace` looks for, and puts in its place.

use crate::job::Options;
use crate::model::{Error, Result, Search};

const MAX_GROWTH: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Replace {
    search: Search,
    replacement: Vec<Part>,
    only_first: bool,
    /// All of the above, in a form that stays the same from release to release.
    pub text: String,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Group(usize),
}

impl Replace {
    pub(super) fn parse(options: &Options) -> Option<Self> {
        let is_regex = options.get("is_regex").boolean().unwrap_or(false);
        let first = options.get("replace_first");
        if !is_regex {
            first.ignored_if(true, "`is_regex` is false");
        }
        let only_first = is_regex && first.boolean() == Some(true);
        let search = options.get("pattern").required().parse(|text| match is_regex {
            true => Search::new(text),
            false => Search::new(&fancy_regex::escape(text)),
        });
        let setting = options.get("replacement").required();
        // There, `${name}` is a group and no variable.
        let written = if is_regex { setting.as_written() } else { setting.text() };
        let (search, written) = search.zip(written)?;
        let text = serde_json::json!([search.text(), written, is_regex, only_first]).to_string();
        let replacement = match is_regex {
            true => parts(&written, &search).map_err(|error| setting.error(error)).ok()?,
            false => vec![Part::Text(written)],
        };
        Some(Self { search, replacement, only_first, text })
    }

    /// Replaces every match, as Java's `replaceAll` does.
    pub fn all(search: Search, written: &str) -> Result<Self, &'static str> {
        let text = serde_json::json!([search.text(), written, true, false]).to_string();
        Ok(Self { replacement: parts(written, &search)?, search, only_first: false, text })
    }

    /// Appends the value with its replacements to `out`.
    pub fn apply(&self, value: &str, out: &mut Vec<u8>) -> Result<()> {
        let failed = |error| Error::fatal(format!("`pattern` {error}"));
        let (mut rest, limit) = (0, if self.only_first { 1 } else { usize::MAX });
        for found in self.search.matches(value).take(limit) {
            let (found, mut groups) = (found.map_err(failed)?, None);
            out.extend_from_slice(&value.as_bytes()[rest..found.start]);
            for part in &self.replacement {
                let text = match *part {
                    Part::Text(ref text) => text,
                    Part::Group(number) => {
                        if groups.is_none() {
                            groups = self.search.groups(value, found.start).map_err(failed)?;
                        }
                        groups.as_ref().and_then(|it| it.get(number)).map_or("", |group| group.as_str())
                    }
                };
                out.extend_from_slice(text.as_bytes());
                if out.len() > value.len() + MAX_GROWTH {
                    return Err(Error::fatal("the replacements add more than 256 MiB"));
                }
            }
            rest = found.end;
        }
        out.extend_from_slice(&value.as_bytes()[rest..]);
        Ok(())
    }
}

/// Reads a replacement as Java does: `$1` and `${name}` are groups, and a backslash takes the next character as it is.
fn parts(written: &str, search: &Search) -> Result<Vec<Part>, &'static str> {
    const NO_GROUP: &str = r"has a `$` that names no group of the pattern; write a dollar sign as \\$";
    let groups: Vec<_> = search.group_names().collect();
    let (mut parts, mut text, mut letters) = (Vec::new(), String::new(), written.chars().peekable());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => text.push(letters.next().ok_or("ends with a backslash")?),
            '$' => {
                let mut group = None;
                if letters.next_if_eq(&'{').is_some() {
                    let name: String = letters.by_ref().take_while(|&letter| letter != '}').collect();
                    group = groups.iter().position(|known| *known == Some(&name));
                } else {
                    // As many digits as name a group.
                    while let Some(longer) = letters.peek().and_then(|digit| digit.to_digit(10))
                        && let longer = group.unwrap_or(0) * 10 + longer as usize
                        && longer < groups.len()
                    {
                        group = letters.next().and(Some(longer));
                    }
                }
                parts.extend([Part::Text(std::mem::take(&mut text)), Part::Group(group.ok_or(NO_GROUP)?)]);
            }
            _ => text.push(letter),
        }
    }
    parts.push(Part::Text(text));
    Ok(parts)
}
