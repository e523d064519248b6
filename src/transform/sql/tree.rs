//! A query as it is kept once parsed: its functions are known, its columns not yet.

use std::fmt;

use super::cast::Target;
use super::functions::Function;

/// `SELECT items FROM table WHERE filter`.
#[derive(Debug)]
pub struct Query {
    pub(super) items: Vec<Item>,
    pub(super) filter: Option<Expr>,
}

#[derive(Debug)]
pub enum Item {
    /// `*`.
    All,
    /// With its alias, if it has one.
    Column(Name, Option<String>),
    Computed(Expr, String),
}

/// A column as the query names it.
#[derive(Debug)]
pub struct Name {
    /// What comes before a dot, unless that is what `FROM` names.
    pub qualifier: Option<String>,
    pub column: String,
    /// Whether its case matters.
    pub is_quoted: bool,
}

/// Operators are functions too.
pub enum Expr {
    Column(Name),
    Null,
    Bool(bool),
    Number(String),
    String(String),
    Call { name: &'static str, function: &'static Function, arguments: Vec<Expr> },
    Cast { value: Box<Expr>, target: Target, is_try: bool },
}

impl Expr {
    /// The first function in it whose result does not follow from the row.
    pub fn volatile(&self) -> Option<&'static str> {
        match self {
            Self::Call { name, function, .. } if function.is_volatile => Some(name),
            Self::Call { arguments, .. } => arguments.iter().find_map(Self::volatile),
            Self::Cast { value, .. } => value.volatile(),
            _ => None,
        }
    }
}

/// One form for every way to lay the expression out. Checkpoints store a digest of it, so it stays.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(name) => write!(f, "\"{}\"", name.column.replace('"', "\"\"")),
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(digits) => f.write_str(digits),
            Self::String(text) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Call { function, arguments, .. } => {
                write!(f, "({}", function.names[0])?;
                arguments.iter().try_for_each(|argument| write!(f, " {argument:?}"))?;
                f.write_str(")")
            }
            Self::Cast { value, target, is_try } => {
                write!(f, "({}CAST {value:?} {target})", if *is_try { "TRY_" } else { "" })
            }
        }
    }
}
