//! JSON as slices of the message, so that no number passes through a float.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// How deep a column's value may nest.
pub const MAX_DEPTH: usize = 64;

/// The text of one value that is known to be well formed.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
pub struct Json<'a>(#[serde(borrow)] &'a RawValue);

/// An object's members, in written order.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, Json<'a>)>);

/// What a message holds, once or several times over.
#[derive(Debug)]
pub enum Item<'a> {
    Object(Object<'a>),
    /// An array. `null` is an empty one.
    List(Vec<Json<'a>>),
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    pub fn raw(self) -> &'a str {
        self.0.get()
    }

    pub fn is_null(self) -> bool {
        self.raw() == "null"
    }

    pub fn is_string(self) -> bool {
        self.raw().starts_with('"')
    }

    pub fn is_nested(self) -> bool {
        self.raw().starts_with(['{', '['])
    }

    /// What a string says, or the text of a number or a boolean. `None` for half a surrogate pair.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.raw().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(inside) if inside.contains('\\') => self.parse().map(|Text(text)| text),
            Some(inside) => Some(inside.into()),
            None => (!self.is_nested()).then(|| self.raw().into()),
        }
    }

    pub fn object(self) -> Option<Object<'a>> {
        match self.raw().starts_with('{').then(|| self.parse())?? {
            Item::Object(object) => Some(object),
            Item::List(_) => None,
        }
    }

    pub fn list(self) -> Option<Vec<Self>> {
        self.parse()
    }

    fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.raw()).ok()
    }

    /// Appends the value without its layout. `None` if it nests too deep.
    pub fn write_compact(self, out: &mut Vec<u8>) -> Option<()> {
        let (mut quotes, mut depth) = (Quotes::default(), 0);
        for byte in self.raw().bytes() {
            match byte {
                _ if quotes.covers(byte) => {}
                b'{' | b'[' if depth == MAX_DEPTH => return None,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ if byte.is_ascii_whitespace() => continue,
                _ => {}
            }
            out.push(byte);
        }
        Some(())
    }
}

/// The start of the value, on one line, for messages.
impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.raw().chars().filter(|character| !character.is_control());
        let shown: String = characters.by_ref().take(64).collect();
        write!(f, "{shown}{}", characters.next().map_or("", |_| "…"))
    }
}

impl<'a> Object<'a> {
    /// The member of this name, unless it is null.
    pub fn get(&self, name: &str) -> Option<Json<'a>> {
        self.0.iter().find(|(key, _)| key == name).map(|&(_, value)| value).filter(|value| !value.is_null())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &**name)
    }
}

impl<'de> Deserialize<'de> for Item<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some((Text(name), value)) = map.next_entry()? {
            members.push((name, value));
        }
        Ok(Item::Object(Object(members)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Item::List)
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Item::List(Vec::new()))
    }
}

/// Follows JSON text byte by byte, to tell strings from structure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quotes {
    #[default]
    Outside,
    Inside,
    Escaping,
}

impl Quotes {
    /// Takes the next byte, and tells whether it belongs to a string, quotes included.
    #[inline]
    pub fn covers(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::Outside, b'"') => Self::Inside,
            (Self::Outside, _) => return false,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::Escaping,
            (Self::Inside | Self::Escaping, _) => Self::Inside,
        };
        true
    }
}
