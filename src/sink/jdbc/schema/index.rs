//! Takes apart the text of indexes and of the constraints that list columns.

use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{Constraint, Index};

pub struct IndexParts<'a> {
    pub method: String,
    pub keys: Vec<Token<'a>>,
    /// `INCLUDE`, `WITH` and the like.
    rest: Vec<Token<'a>>,
    pub predicate: Option<Vec<Token<'a>>>,
}

impl<'a> IndexParts<'a> {
    pub fn of(index: &'a Index) -> Option<Self> {
        let all = tokens::split(&index.sql);
        let [method, keys, rest] = tokens::group(tokens::around(&all, "USING")?.1)?;
        let rest = tokens::around(rest, "WHERE").map_or(rest, |(before, _)| before);
        // openGauss's name for the B-tree of a table that is updated in place.
        let method = tokens::text(method).replace("ubtree", "btree");
        let predicate = index.predicate.as_deref().map(tokens::split);
        Some(Self { method, keys: keys.to_vec(), rest: rest.to_vec(), predicate })
    }

    pub fn has(&self, word: &str) -> bool {
        tokens::around(&self.rest, word).is_some()
    }

    /// What stands in parentheses after the word.
    pub fn list(&self, word: &str) -> Option<&[Token<'a>]> {
        Some(tokens::group(tokens::around(&self.rest, word)?.1)?[1])
    }

    /// The same for two indexes that do the same. `rename` gives the columns' names on the target.
    pub fn effect(&self, rename: &dyn Fn(String) -> String) -> String {
        let method = if self.method == "btree" { "" } else { &self.method };
        let predicate = self.predicate.as_ref().map(|predicate| format!(" {}", effect(predicate, rename)));
        format!("{method}{}{}", effect(&self.keys, rename), predicate.unwrap_or_default())
    }
}

pub struct ConstraintParts<'a> {
    /// As `FOREIGN KEY`.
    pub head: String,
    pub columns: Vec<Token<'a>>,
    /// Of the table that a foreign key refers to.
    pub referenced: Vec<Token<'a>>,
    pub rest: Vec<Token<'a>>,
}

impl<'a> ConstraintParts<'a> {
    pub fn of(constraint: &'a Constraint) -> Option<Self> {
        let all = tokens::split(&constraint.sql);
        let [head, columns, rest] = tokens::group(&all)?;
        let [_, referenced, rest] = match tokens::around(rest, "REFERENCES") {
            Some((_, after)) => tokens::group(after)?,
            None => [&[], &[], rest],
        };
        // Where the index is stored means nothing elsewhere.
        let mut rest = rest.to_vec();
        if let Some((before, after)) = tokens::around(&rest, "TABLESPACE") {
            let before = tokens::around(before, "USING").map_or(before, |(before, _)| before);
            rest = [before, after.get(1..)?].concat();
        }
        Some(Self {
            head: tokens::text(head),
            columns: columns.to_vec(),
            referenced: referenced.to_vec(),
            rest,
        })
    }
}

/// The tokens without quotes and spaces: `a,b` for a list of columns.
pub fn effect(tokens: &[Token<'_>], rename: &dyn Fn(String) -> String) -> String {
    tokens.iter().map(|token| token.name().map_or_else(|| token.text().to_owned(), rename)).collect()
}
