//! SeaTunnel's dialect of HOCON, which includes JSON.
//!
//! It differs from the standard in two ways that matter: a dot is an ordinary character in a key,
//! and repeated blocks stay apart until whoever reads them asks to [`merge_repeats`].
//!
//! No error quotes the text, since any of it may be a password.

mod parser;
mod scanner;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

pub use parser::{parse_document, parse_list};
pub use tree::{Entry, Location, Node, SyntaxError, Value, merge_repeats};
pub use variables::Variables;

/// The largest job, before and after its variables are filled in.
pub const MAX_BYTES: usize = 4 << 20;

/// The longest name of an option, with those of the blocks around it, which every option repeats.
const MAX_PATH_BYTES: usize = 512;

/// How deeply blocks and lists may nest.
const MAX_DEPTH: usize = 32;
