//! Splits the SQL that a server prints, which has no comments and only one way to quote.

use std::sync::LazyLock;

use fancy_regex::Regex;

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)(?:'(?:[^']|'')*'|"(?:[^"]|"")*"|[\w$]+|::|.)\s*"#).expect("the pattern is valid")
});

/// A word, a quoted text or a sign, with the space after it.
#[derive(Clone, Copy, Debug)]
pub struct Token<'a>(&'a str);

impl<'a> Token<'a> {
    pub fn text(self) -> &'a str {
        self.0.trim_end()
    }

    pub fn space(self) -> &'a str {
        &self.0[self.text().len()..]
    }

    pub fn is(self, text: &str) -> bool {
        self.text() == text
    }

    /// The name that this is. The server prints keywords in upper case, and quotes a name that has any.
    pub fn name(self) -> Option<String> {
        let is_bare = self.0.starts_with(|first: char| first.is_ascii_lowercase() || first == '_');
        if is_bare { Some(self.text().to_owned()) } else { self.unquote("\"") }
    }

    pub fn string(self) -> Option<String> {
        self.unquote("'")
    }

    fn unquote(self, quote: &str) -> Option<String> {
        Some(self.text().strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
    }
}

pub fn split(sql: &str) -> Vec<Token<'_>> {
    TOKEN.find_iter(sql).flatten().map(|found| Token(found.as_str())).collect()
}

pub fn text(tokens: &[Token<'_>]) -> String {
    tokens.iter().map(|token| token.0).collect::<String>().trim_end().to_owned()
}

/// Each token's place, if it is outside all brackets or is an outermost one.
fn outermost<'t>(tokens: &'t [Token<'_>]) -> impl Iterator<Item = usize> + 't {
    let mut depth = 0;
    (0..tokens.len()).filter(move |&place| {
        depth -= i32::from(matches!(tokens[place].text(), ")" | "]"));
        let is_outside = depth == 0;
        depth += i32::from(matches!(tokens[place].text(), "(" | "["));
        is_outside
    })
}

/// What stands before and after the first `word` outside brackets.
pub fn around<'t, 'a>(tokens: &'t [Token<'a>], word: &str) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    let place = outermost(tokens).find(|&place| tokens[place].is(word))?;
    Some((&tokens[..place], &tokens[place + 1..]))
}

/// What stands before, between and after the first pair of parentheses.
pub fn group<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<[&'t [Token<'a>]; 3]> {
    let (before, _) = around(tokens, "(")?;
    let (closed, after) = around(tokens, ")")?;
    Some([before, closed.get(before.len() + 1..)?, after])
}

/// The items of a list with commas.
pub fn items<'t, 'a>(mut tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut items = Vec::new();
    while let Some((item, rest)) = around(tokens, ",") {
        items.push(item);
        tokens = rest;
    }
    items.push(tokens);
    items
}

/// The names in a list; `None` if it has anything else.
pub fn names(tokens: &[Token<'_>]) -> Option<Vec<String>> {
    items(tokens).into_iter().map(|item| if let [only] = item { only.name() } else { None }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_commas_in_quotes_are_text() {
        let sql = r#"KEY ("a ""),", f(b, ARRAY[1, 2]), 'it''s, (') REST"#;
        let tokens = split(sql);
        assert_eq!(text(&tokens), sql);
        let [before, inside, after] = group(&tokens).unwrap();
        let items = items(inside);
        assert_eq!([text(before), text(after), text(items[1])], ["KEY", "REST", "f(b, ARRAY[1, 2])"]);
        assert_eq!(names(items[0]).unwrap(), [r#"a "),"#]);
        assert_eq!(items[2][0].string().unwrap(), "it's, (");
        assert!(names(inside).is_none() && group(&split(") (")).is_none());
    }
}
