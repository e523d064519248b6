/// One step through an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// An array starts: the whole value, or one nested in it.
    Open,
    /// An element's own text, without the quotes and escapes that the array gave it.
    Element(&'a [u8]),
    Null,
    Close,
    /// The whole value has been read.
    End,
}

/// Reads text such as `{{1,NULL},{"a \"b\"",c}}`, with no recursion. Bounds such as `[0:1]=` are
/// passed over.
#[derive(Debug)]
pub struct ArrayReader<'a> {
    rest: &'a [u8],
    delimiter: u8,
    depth: usize,
    previous: Previous,
    unescaped: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Previous {
    Nothing,
    Open,
    Item,
}

/// The servers allow six dimensions.
const MAX_DEPTH: usize = 16;

/// The elements of an array of any dimensions, with `None` for NULL.
pub fn elements(array: &[u8], delimiter: u8) -> Vec<Option<Vec<u8>>> {
    let (mut reader, mut found) = (ArrayReader::new(array, delimiter), Vec::new());
    loop {
        match reader.token() {
            Some(Token::Element(text)) => found.push(Some(text.to_vec())),
            Some(Token::Null) => found.push(None),
            Some(Token::End) | None => return found,
            Some(_) => {}
        }
    }
}

impl<'a> ArrayReader<'a> {
    pub fn new(text: &'a [u8], delimiter: u8) -> Self {
        let rest = match text {
            [b'[', ..] => memchr::memchr(b'=', text).map_or(text, |at| &text[at + 1..]),
            _ => text,
        };
        Self { rest, delimiter, depth: 0, previous: Previous::Nothing, unescaped: Vec::new() }
    }

    /// The next token, or `None` if the text is not an array. `Open` and `Close` always balance.
    pub fn token(&mut self) -> Option<Token<'_>> {
        if self.depth == 0 && self.previous == Previous::Item {
            return self.rest.is_empty().then_some(Token::End);
        }
        let previous = std::mem::replace(&mut self.previous, Previous::Item);
        if self.depth > 0 && self.take(b'}') {
            self.depth -= 1;
            return Some(Token::Close);
        }
        if previous == Previous::Item && !self.take(self.delimiter) {
            return None;
        }
        if self.take(b'{') {
            self.depth += 1;
            self.previous = Previous::Open;
            return (self.depth <= MAX_DEPTH).then_some(Token::Open);
        }
        if self.depth == 0 {
            return None;
        }
        if self.take(b'"') { self.quoted().map(Token::Element) } else { self.bare() }
    }

    fn take(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    fn bare(&mut self) -> Option<Token<'a>> {
        let end = self.rest.iter().position(|&byte| byte == self.delimiter || byte == b'}')?;
        let (element, rest) = self.rest.split_at(end);
        self.rest = rest;
        match element {
            b"" => None,
            b"NULL" => Some(Token::Null),
            _ => Some(Token::Element(element)),
        }
    }

    fn quoted(&mut self) -> Option<&[u8]> {
        self.unescaped.clear();
        loop {
            let (plain, rest) = self.rest.split_at(memchr::memchr2(b'"', b'\\', self.rest)?);
            match rest {
                [b'\\', escaped, rest @ ..] => {
                    self.unescaped.extend_from_slice(plain);
                    self.unescaped.push(*escaped);
                    self.rest = rest;
                }
                [b'"', rest @ ..] => {
                    self.rest = rest;
                    if self.unescaped.is_empty() {
                        return Some(plain);
                    }
                    self.unescaped.extend_from_slice(plain);
                    return Some(&self.unescaped);
                }
                _ => return None,
            }
        }
    }
}
