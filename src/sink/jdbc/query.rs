//! The `query` option: the user's own statement, run for each row image.

use std::sync::Arc;

use super::catalog::{TargetColumn, TargetName, TargetTable};
use super::fold::Image;
use super::form::{Form, slot};
use super::link::Link;
use super::mapping::Mapping;
use super::statement::Statement;
use super::target::Target;
use crate::job::{JdbcSink, Template};
use crate::model::{Change, ChangeKind, Datum, Error, Result, Table};

pub async fn run(link: &mut Link, options: &JdbcSink, sql: &Template, changes: &[Change<'_>]) -> Result<()> {
    let runs: Vec<_> =
        changes.chunk_by(|left, right| left.table().serial() == right.table().serial()).collect();
    for changes in runs {
        let table = changes[0].table();
        let target = link.transaction().await?;
        let (mapping, form, used) = prepare(target, sql, table)?;
        let images = images(changes, &used)?;
        let statement = Statement::new(&mapping, Form::script(form));
        let done = statement.run(target, options.batch_size, &Vec::from_iter(&images)).await;
        done.map_err(|error| {
            error.context(format_args!("`query` failed on rows of table {}", table.name()))
        })?;
    }
    Ok(())
}

/// The table's columns as parameters, the statement with their slots, and the columns that it uses.
pub fn prepare(
    target: &dyn Target,
    sql: &Template,
    table: &Arc<Table>,
) -> Result<(Mapping, String, Vec<usize>)> {
    let columns = table.columns().iter().enumerate().map(|(index, column)| {
        let declared = target.dialect().declare(table, None, index);
        TargetColumn::new(&column.name, declared.ty, &declared.sql)
    });
    let name = TargetName { table: "`query`".to_owned(), ..TargetName::default() };
    let parameters = Arc::new(TargetTable { name, columns: columns.collect(), ..TargetTable::default() });
    let places: Vec<_> = (0..table.columns().len()).map(Some).collect();
    let mapping = Mapping::new(target.dialect(), table, &parameters, &places, Vec::new())?;
    let (form, used) = bind(&fill(sql, table)?, &mapping)?;
    Ok((mapping, form, used))
}

/// Fills in table placeholders. The user's SQL may or may not quote them, so only a name that
/// means the same either way is safe.
pub fn fill(sql: &Template, table: &Table) -> Result<String> {
    let is_plain = |character: char| character.is_alphanumeric() || "_.,".contains(character);
    let filled = sql.fill(table);
    if filled != sql.fill_with(table, |name| name.chars().filter(|&character| is_plain(character)).collect())
    {
        return Err(Error::fatal(format!(
            "a name of table {} cannot be put into `query` or `custom_sql`, since it holds more than letters, \
             digits and underscores. Write the name out instead of its placeholder",
            table.name()
        )));
    }
    Ok(filled)
}

/// Each whole image, in order. The old image of an update counts only where the source logged it.
fn images<'a>(changes: &[Change<'a>], used: &[usize]) -> Result<Vec<Image<'a>>> {
    let mut images = Vec::new();
    for change in changes {
        let table = change.table();
        if change.kind() == ChangeKind::Truncate {
            return Err(Error::fatal(format!(
                "table {} was truncated or is being read again, which `query` cannot express. Use \
                 generate_sink_sql = true, or set truncate.handling.mode = skip",
                table.name()
            )));
        }
        let before =
            change.wanted_before().filter(|_| !(change.kind() == ChangeKind::Update && change.is_key_only()));
        for row in before.into_iter().chain(change.after()) {
            let image = change.before().map_or_else(|| Image::new(row), |before| Image::updated(before, row));
            if let Some(&column) = used.iter().find(|&&column| image.datum(column) == Datum::Absent) {
                return Err(Error::fatal(format!(
                    "`query` needs column {} of row {} of table {}, which the source did not send. Give the \
                     table REPLICA IDENTITY FULL, or use generate_sink_sql = true",
                    table.columns()[column].name(),
                    row.describe_key(),
                    table.name(),
                )));
            }
            images.push(image);
        }
    }
    Ok(images)
}

/// Puts a slot for each `?` and `:column`, and returns the columns used.
fn bind(sql: &str, mapping: &Mapping) -> Result<(String, Vec<usize>)> {
    let table = &mapping.source;
    let (mut form, mut used, mut positional) = (String::new(), Vec::new(), 0);
    let sql = sql.trim_end_matches(|end: char| end == ';' || end.is_whitespace());
    for token in tokens(sql, mapping.dialect.syntax().line_comments) {
        let column = match token {
            "?" => Some(positional).inspect(|_| positional += 1),
            _ => token.strip_prefix(':').and_then(|name| table.column_index(name)),
        };
        match column.and_then(|column| mapping.fields.get(column)) {
            Some(field) => {
                // The spaces keep a negative number from turning a minus before it into a comment.
                form += &format!(" {} ", slot(field));
                used.push(field.source);
            }
            None if token == "??" => form.push('?'),
            None => form.extend(token.chars().filter(|&character| character != '\0')),
        }
    }
    if positional != 0 && positional != table.columns().len() {
        return Err(Error::invalid_job(format!(
            "`query` has {positional} question marks, but table {} has {} columns. Give one for each column, in \
             order, or name the columns as :column",
            table.name(),
            table.columns().len(),
        )));
    }
    Ok((form, used))
}

/// Splits SQL so that each parameter is a token, and so is each string, quoted name and comment.
fn tokens<'a>(mut sql: &'a str, line_comments: &[&str]) -> impl Iterator<Item = &'a str> {
    std::iter::from_fn(move || {
        let through =
            |skip: usize, end: &str| sql[skip..].find(end).map_or(sql.len(), |at| skip + at + end.len());
        let word = |skip: usize| {
            let is_end = |character: char| !character.is_alphanumeric() && character != '_';
            sql[skip..].find(is_end).map_or(sql.len(), |at| skip + at)
        };
        let length = match sql.as_bytes() {
            [] => return None,
            [b'\'' | b'"' | b'`', ..] => through(1, &sql[..1]),
            _ if line_comments.iter().any(|start| sql.starts_with(start)) => through(1, "\n"),
            [b'/', b'*', ..] => through(2, "*/"),
            [b'$', ..] if sql[word(1)..].starts_with('$') => through(word(1) + 1, &sql[..=word(1)]),
            [b':', b':', ..] | [b'?', b'?', ..] => 2,
            [b':', ..] => word(1),
            _ => sql.chars().next().map_or(1, char::len_utf8),
        };
        let (token, rest) = sql.split_at(length);
        sql = rest;
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_only_outside_strings_names_and_comments() {
        let sql = "INSERT /* ? */ INTO \"t?\" VALUES (?, 'it''s :a ?', :名::text, $x$?$x$, j ?? 'k') -- ?";
        let found: Vec<_> = tokens(sql, &["--"]).filter(|token| token.starts_with(['?', ':'])).collect();
        assert_eq!(found, ["?", ":名", "::", "??"]);
        assert_eq!(tokens(sql, &["--"]).collect::<String>(), sql);
    }
}
