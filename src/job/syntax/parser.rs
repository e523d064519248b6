use super::scanner::Scanner;
use super::{Entry, MAX_BYTES, MAX_DEPTH, MAX_PATH_BYTES, Node, SyntaxError, Value, Variables};

type Result<T> = std::result::Result<T, SyntaxError>;

/// Parses a whole job, with or without braces around it.
pub fn parse_document(text: &str, variables: &Variables) -> Result<Vec<Entry>> {
    let mut parser = Parser::new(text, Some(variables));
    parser.scanner.skip_blanks();
    let entries = if parser.scanner.sees("{") { parser.block()? } else { parser.entries()? };
    parser.scanner.skip_blanks();
    match parser.scanner.peek() {
        None => Ok(entries),
        Some('}') => Err(parser.scanner.error("this `}` closes nothing")),
        Some(_) => Err(parser.scanner.error("there is more text after the job's closing `}`")),
    }
}

/// The items of a text that is one list, as a variable or a command-line option may be.
pub fn parse_list(text: &str) -> Option<Vec<Node>> {
    let mut parser = Parser::new(text.trim(), None);
    let items = parser.scanner.sees("[").then(|| parser.list())?.ok()?;
    parser.scanner.peek().is_none().then_some(items)
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    /// `None` for the text of a value, which has no places in a file and no variables left to fill in.
    variables: Option<&'a Variables>,
    depth: usize,
    /// The length of the names of the blocks around the cursor.
    path: usize,
    /// How much more text the values may hold.
    room: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, variables: Option<&'a Variables>) -> Self {
        Self { scanner: Scanner::new(text), variables, depth: 0, path: 0, room: MAX_BYTES }
    }

    fn block(&mut self) -> Result<Vec<Entry>> {
        self.enclosed("{", "}", Self::entries)
    }

    fn list(&mut self) -> Result<Vec<Node>> {
        self.enclosed("[", "]", |parser| parser.items(']', Self::value))
    }

    fn entries(&mut self) -> Result<Vec<Entry>> {
        self.items('}', Self::entry)
    }

    fn enclosed<T>(&mut self, open: &str, close: &str, inside: fn(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.scanner;
        if self.depth == MAX_DEPTH {
            return Err(start.error(format!("blocks and lists may nest only {MAX_DEPTH} deep")));
        }
        self.scanner.eat(open);
        self.depth += 1;
        let content = inside(self)?;
        self.depth -= 1;
        if !self.scanner.eat(close) {
            return Err(start.error(format!("this `{open}` has no closing `{close}`")));
        }
        Ok(content)
    }

    fn items<T>(&mut self, close: char, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            self.scanner.skip_blanks();
            if self.scanner.peek().is_none_or(|next| next == close) {
                return Ok(items);
            }
            items.push(item(self)?);
            self.scanner.skip_blanks();
            self.scanner.eat(",");
        }
    }

    fn entry(&mut self) -> Result<Entry> {
        let start = self.scanner;
        let key = key(&mut self.scanner)?;
        let end = self.scanner;
        self.scanner.skip_blanks();
        if self.scanner.eat("=") || self.scanner.eat(":") {
            self.scanner.skip_blanks();
        } else if key == "include" {
            return Err(start.error("`include` is not supported; put the whole job in one file"));
        } else if self.scanner.sees("+=") {
            return Err(self.scanner.error("`+=` is not supported; write the whole list"));
        } else if !self.scanner.sees("{") {
            return Err(end.error("expected `=`, `:` or `{` after the option's name"));
        }
        self.path += key.len();
        if self.path > MAX_PATH_BYTES {
            return Err(start.error(format!(
                "an option's name, with those of its blocks, may be only {MAX_PATH_BYTES} bytes long"
            )));
        }
        let value = self.value()?;
        self.path -= key.len();
        Ok(Entry::new(key, self.variables.map(|_| start.at), value))
    }

    fn value(&mut self) -> Result<Node> {
        let at = self.variables.map(|_| self.scanner.at);
        let value = match self.scanner.peek() {
            Some('{') => Value::Block(self.block()?),
            Some('[') => Value::List(self.list()?),
            _ if starts_entry(self.scanner, &['=']) => {
                return Err(self.scanner.error("expected a value; one that holds `=` needs double quotes"));
            }
            _ => self.scalar()?,
        };
        Ok(Node { at, value })
    }

    /// Words, strings and variables, joined up to the end of the line. A following `name =` also
    /// ends the value, so that a job still reads when a web page has put it all on one line.
    fn scalar(&mut self) -> Result<Value> {
        let mut start = self.scanner;
        let mut text = self.piece()?.ok_or_else(|| start.error("expected a value"))?;
        loop {
            let gap = self.scanner.spaces();
            if !gap.is_empty() && starts_entry(self.scanner, &['=', ':', '{']) {
                break;
            }
            match self.piece()? {
                Some(piece) => text.extend([gap, &piece]),
                None if self.scanner.peek().is_some_and(|next| ":=\\[{".contains(next)) => {
                    return Err(self.scanner.error("a value that holds this character needs double quotes"));
                }
                None => break,
            }
        }
        let is_null = match text.as_str() {
            "null" => start.word() == "null",
            "" => start.sees("${?"),
            _ => false,
        };
        Ok(if is_null { Value::Null } else { Value::Text(text) })
    }

    fn piece(&mut self) -> Result<Option<String>> {
        let start = self.scanner;
        let piece = if self.scanner.sees("\"") {
            let text = self.scanner.quoted()?;
            match self.variables {
                Some(variables) => variables.expand(&text, self.room),
                None => Some(text),
            }
        } else if self.scanner.eat("${") {
            let reference = self.scanner.take_while(|character| !matches!(character, '}' | '\n'));
            if !self.scanner.eat("}") {
                return Err(start.error("this `${` has no closing `}`"));
            }
            let written = || Some(format!("${{{reference}}}"));
            Some(self.variables.map_or_else(written, |variables| variables.resolve(reference)).ok_or_else(
                || start.error("this variable is not set; pass it with -i name=value, or in the environment"),
            )?)
        } else {
            match self.scanner.word() {
                "" => return Ok(None),
                word => Some(word.to_owned()),
            }
        };
        let piece = piece.filter(|piece| piece.len() <= self.room).ok_or_else(|| {
            start.error(format!("with its variables filled in, the job exceeds {} MiB", MAX_BYTES >> 20))
        })?;
        self.room -= piece.len();
        Ok(Some(piece))
    }
}

fn key(scanner: &mut Scanner) -> Result<String> {
    let start = *scanner;
    let mut key = scanner.word().to_owned();
    while scanner.sees("\"") {
        key += &scanner.quoted()?;
        key += scanner.word();
    }
    if scanner.at == start.at { Err(start.error("expected an option's name")) } else { Ok(key) }
}

/// Whether a key comes next, followed on the same line by one of `marks`.
fn starts_entry(mut scanner: Scanner, marks: &[char]) -> bool {
    key(&mut scanner).is_ok() && {
        scanner.spaces();
        scanner.peek().is_some_and(|next| marks.contains(&next))
    }
}
