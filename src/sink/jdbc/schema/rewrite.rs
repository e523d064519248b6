//! Puts the target's names into SQL that the source has printed, for PostgreSQL and openGauss.

use super::copy::Copy;
use super::plan::Plan;
use crate::server::quote_literal;
use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{Name, Relation};

/// How openGauss prints what PostgreSQL has under another name.
const OPENGAUSS_WORDS: [(&str, &str); 7] = [
    ("pg_systimestamp()", "CURRENT_TIMESTAMP"),
    ("text_date('now'::text)", "CURRENT_DATE"),
    ("\"sysdate\"()", "LOCALTIMESTAMP(0)"),
    ("sysdate", "LOCALTIMESTAMP(0)"),
    ("::nvarchar2", "::varchar"),
    ("::tinyint", "::smallint"),
    ("::clob", "::text"),
];

/// The tokens that name one of the table's columns, by their places.
pub fn column_names<'t>(
    tokens: &'t [Token<'_>],
    table: &'t Relation,
) -> impl Iterator<Item = (usize, String)> + 't {
    (0..tokens.len()).filter_map(|place| {
        let name = tokens[place].name().filter(|name| table.column(name).is_some())?;
        let before = |distance| place.checked_sub(distance).map(|place: usize| tokens[place]);
        // A type's name may have several words, and an index's column is followed by its operator class.
        let is_other = before(1)
            .is_some_and(|it| matches!(it.text(), "::" | "." | "COLLATE") || it.name().is_some())
            || before(2).is_some_and(|it| it.is("EXTRACT"))
            || tokens.get(place + 1).is_some_and(|it| it.is("(") || it.is("."));
        (!is_other).then_some((place, name))
    })
}

fn qualified(tokens: &[Token<'_>]) -> Option<Name> {
    let [schema, dot, name, ..] = tokens else { return None };
    dot.is(".").then_some(Name { schema: schema.name()?, name: name.name()? })
}

/// With `copy`, the names of its columns are rewritten too.
pub fn rewrite(plan: &Plan, copy: Option<&Copy<'_>>, all: &[Token<'_>]) -> Result<String, String> {
    let columns = Vec::from_iter(copy.iter().flat_map(|copy| column_names(all, copy.source)));
    let leaves_opengauss =
        plan.source.dialect.is_opengauss() && !plan.server.is_some_and(|it| it.is_opengauss());
    let words = OPENGAUSS_WORDS.map(|(theirs, ours)| (tokens::split(theirs), ours));
    let renamed = |tokens: &[Token<'_>]| Some(plan.dialect.table(plan.name(&qualified(tokens)?)?));
    let (mut sql, mut place) = (String::new(), 0);
    while let rest @ [first, ..] = &all[place..] {
        let begins_with = |start: &[Token<'_>]| {
            rest.len() >= start.len() && rest.iter().zip(start).all(|(a, b)| a.is(b.text()))
        };
        let relation = first.string().filter(|_| rest.get(2).is_some_and(|it| it.is("regclass")));
        let (text, length) = if let Some((copy, (_, name))) =
            copy.zip(columns.iter().find(|it| it.0 == place))
        {
            (copy.quoted(name)?, 1)
        } else if let Some(name) = relation.and_then(|name| renamed(&tokens::split(&name))) {
            (quote_literal(&name), 1)
        } else if let Some(name) = renamed(rest).filter(|_| !rest.get(3).is_some_and(|it| it.is("("))) {
            (name, 3)
        } else if let Some((theirs, ours)) = words.iter().find(|it| leaves_opengauss && begins_with(&it.0)) {
            ((*ours).to_owned(), theirs.len())
        } else {
            (first.text().to_owned(), 1)
        };
        place += length;
        sql += &(text + all[place - 1].space());
    }
    Ok(sql.trim_end().to_owned())
}
