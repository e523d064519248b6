use super::{Location, SyntaxError};

/// A cursor over a job's text that knows its line and column.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    rest: &'a str,
    pub at: Location,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, at: Location { line: 1, column: 1 } }
    }

    pub fn error(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError { at: self.at, message: message.into() }
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn sees(&self, text: &str) -> bool {
        self.rest.starts_with(text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.sees(text);
        if found {
            self.take(text.len());
        }
        found
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        for character in taken.chars() {
            self.at = match character {
                '\n' => Location { line: self.at.line + 1, column: 1 },
                _ => Location { column: self.at.column + 1, ..self.at },
            };
        }
        self.rest = rest;
        taken
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|character| !wanted(character)).unwrap_or(self.rest.len()))
    }

    /// White space within the line.
    pub fn spaces(&mut self) -> &'a str {
        self.take_while(|character| character != '\n' && character.is_whitespace())
    }

    /// Skips white space and comments.
    pub fn skip_blanks(&mut self) {
        self.take_while(char::is_whitespace);
        while self.sees("#") || self.sees("//") {
            self.take_while(|character| character != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    /// Text outside quotes, up to white space, punctuation, a comment or a variable.
    pub fn word(&mut self) -> &'a str {
        let end = self.rest.char_indices().find(|&(index, character)| {
            let rest = &self.rest[index..];
            character.is_whitespace()
                || character.is_control()
                || "\"{}[]:=,#\\".contains(character)
                || ["//", "${", "+="].iter().any(|mark| rest.starts_with(mark))
        });
        self.take(end.map_or(self.rest.len(), |(index, _)| index))
    }

    /// A string in single or triple double quotes. The cursor is on its first quote.
    pub fn quoted(&mut self) -> Result<String, SyntaxError> {
        let start = *self;
        let unclosed = || start.error("this string has no closing quote");
        if self.eat("\"\"\"") {
            let close = self.rest.find("\"\"\"").ok_or_else(unclosed)?;
            // Of a longer run of quotes, only the last three close the string.
            let quotes = self.rest[close..].bytes().take_while(|&byte| byte == b'"').count();
            let text = self.take(close + quotes - 3).replace("\r\n", "\n");
            self.take(3);
            return Ok(text);
        }
        self.eat("\"");
        let mut text = String::new();
        loop {
            text += self.take_while(|character| !matches!(character, '"' | '\\' | '\n'));
            match self.peek() {
                Some('\\') => text.push(self.escape()?),
                _ if self.eat("\"") => return Ok(text),
                _ => return Err(unclosed()),
            }
        }
    }

    fn escape(&mut self) -> Result<char, SyntaxError> {
        const ESCAPES: [(&str, char); 8] = [
            ("\\\"", '"'),
            ("\\\\", '\\'),
            ("\\/", '/'),
            ("\\b", '\u{8}'),
            ("\\f", '\u{c}'),
            ("\\n", '\n'),
            ("\\r", '\r'),
            ("\\t", '\t'),
        ];
        let start = *self;
        if let Some(&(_, character)) = ESCAPES.iter().find(|(escape, _)| self.eat(escape)) {
            return Ok(character);
        }
        char::decode_utf16(std::iter::from_fn(|| self.code_unit()))
            .next()
            .and_then(Result::ok)
            .ok_or_else(|| start.error("this is not a valid escape; write a backslash as \\\\"))
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self.rest.strip_prefix("\\u")?.get(..4)?;
        let unit = u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?;
        self.take(6);
        Some(unit)
    }
}
