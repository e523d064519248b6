use std::cell::Cell;
use std::collections::HashMap;

/// A place in a job file. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub at: Location,
    pub message: String,
}

#[derive(Clone)]
pub struct Node {
    /// `None` for a value that came from no file.
    pub at: Option<Location>,
    pub value: Value,
}

/// Numbers and booleans are text too: the option that reads a value decides its type.
#[derive(Clone)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Block(Vec<Entry>),
}

/// A key and its value.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    /// Where the key is.
    pub at: Option<Location>,
    pub node: Node,
    /// Whether an option has claimed this entry.
    pub claimed: Cell<bool>,
}

impl Entry {
    pub fn new(key: String, at: Option<Location>, node: Node) -> Self {
        Self { key, at, node, claimed: Cell::new(false) }
    }
}

/// Applies HOCON's rule for repeated keys: blocks merge, and any other value replaces the last.
pub fn merge_repeats(entries: Vec<Entry>) -> Vec<Entry> {
    let mut merged: Vec<Entry> = Vec::new();
    let mut places = HashMap::new();
    for mut entry in entries {
        let place = *places.entry(entry.key.clone()).or_insert(merged.len());
        match merged.get_mut(place) {
            None => merged.push(entry),
            Some(earlier) => match (&mut earlier.node.value, &mut entry.node.value) {
                (Value::Block(earlier), Value::Block(later)) => earlier.append(later),
                _ => *earlier = entry,
            },
        }
    }
    for entry in &mut merged {
        if let Value::Block(inner) = &mut entry.node.value {
            *inner = merge_repeats(std::mem::take(inner));
        }
    }
    merged
}
