//! The step of each rule.

use std::io::Write;

use chrono_tz::Tz;

use super::step::{Compute, Depends, Expression, Inputs, Step, Value};
use crate::job::{MetadataKey, Replace, Rule, nearest};
use crate::model::{Column, ColumnType, Datum, Error, Result, Spelling, Table, TableName};

/// The table's name after the rule; `None` if the rule leaves the table out.
pub fn name(rule: &Rule, name: &TableName) -> Result<Option<TableName>> {
    Ok(match rule {
        Rule::TableRename(renaming) => Some(renaming.table_name(name)?),
        Rule::TableMerge(merged) => Some(merged.clone()),
        Rule::TableFilter(filter) if !filter.keeps(name)? => None,
        _ => Some(name.clone()),
    })
}

/// With `is_partial`, the table has only the columns that its messages have named so far.
pub fn step(rule: &Rule, table: &Table, zone: Tz, is_partial: bool) -> Result<Step> {
    let find = |name: &str| find(table, name, is_partial);
    let input = |index: usize, name: &str| {
        (Column { name: name.to_owned(), ..table.columns()[index].clone() }, Value::Input(index))
    };
    let mut step = Step::keeping(table);
    match rule {
        Rule::Sql(query) => return query.step(table, zone, is_partial),
        Rule::Pick(columns) => {
            step.columns.clear();
            for (old, new) in columns {
                step.columns.extend(find(old)?.map(|index| input(index, new)));
            }
        }
        Rule::Exclude(names) => {
            names.iter().try_for_each(|name| find(name).map(drop))?;
            step.columns.retain(|(column, _)| !names.contains(&column.name));
        }
        Rule::Copy(columns) => {
            for (new, old) in columns {
                match (find(old)?, table.column_index(new)) {
                    (Some(index), Some(place)) => step.columns[place] = input(index, new),
                    (Some(index), None) => step.columns.push(input(index, new)),
                    (None, _) => step.columns.retain(|(column, _)| column.name != *new),
                }
            }
        }
        Rule::Replace(names, replace) => {
            for name in names {
                if let Some(index) = find(name)? {
                    step.columns[index] = replaced(&table.columns()[index], index, replace.clone())?;
                }
            }
        }
        Rule::Metadata(fields) => {
            step.columns.extend(fields.iter().map(|(key, name)| metadata(*key, name, table.name())));
        }
        Rule::FieldRename(renaming) => {
            for (column, _) in &mut step.columns {
                column.name = renaming.name(&column.name)?;
            }
        }
        Rule::FilterRowKind(kinds) => step.kinds = *kinds,
        &Rule::RowKindExtractor { ref column, is_full } => {
            step.columns.push(row_kind(column, is_full));
            step.appends = true;
        }
        Rule::TableRename(_) | Rule::TableMerge(_) | Rule::TableFilter(_) => {}
    }
    Ok(step)
}

/// One `specific` list may serve several tables, so a column that this one lacks is no error.
pub fn warnings(rule: &Rule, table: &Table) -> Vec<String> {
    let Rule::FieldRename(renaming) = rule else { return Vec::new() };
    let lacking = renaming.specific().filter(|name| table.column_index(name).is_none());
    lacking
        .map(|name| format!("transform FieldRename: table {} has no column {name} to rename", table.name()))
        .collect()
}

fn find(table: &Table, name: &str, is_partial: bool) -> Result<Option<usize>> {
    let index = table.column_index(name);
    let is_misspelt = || table.columns().iter().any(|column| column.name.eq_ignore_ascii_case(name));
    if index.is_none() && is_partial && !is_misspelt() {
        tracing::warn!(
            "a transform names column {name}, which no message of {} has had so far",
            table.name()
        );
    } else if index.is_none() {
        let near = nearest(name, table.columns().iter().map(Column::name));
        let hint = near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default();
        return Err(Error::invalid_job(format!("it has no column {name}{hint}")));
    }
    Ok(index)
}

fn replaced(column: &Column, index: usize, replace: Replace) -> Result<(Column, Value)> {
    let (name, spelling) = (&column.name, column.ty.spelling);
    // Other types have more than one text: servers and plugins spell them differently.
    if !matches!(spelling, Spelling::Text | Spelling::RawJson) || column.ty.array_delimiter.is_some() {
        return Err(Error::invalid_job(format!("its column {name} holds no text; CAST it with Sql first")));
    }
    let text = replace.text.clone();
    let function = Box::new(move |row: &Inputs<'_>, out: &mut Vec<u8>| {
        let Datum::Text(value) = row.datum(index) else { return Ok(false) };
        let value = str::from_utf8(value).map_err(Error::fatal)?;
        match spelling {
            Spelling::RawJson if value == "null" => return Ok(false),
            Spelling::RawJson if value.starts_with('"') => {
                let value = serde_json::from_str::<String>(value);
                replace.apply(&value.map_err(|_| Error::fatal("the value is no valid JSON string"))?, out)?
            }
            _ => replace.apply(value, out)?,
        }
        Ok(true)
    });
    // The result may be longer than the column's type allows, or no value of it.
    let column = Column { nullable: column.nullable, ..Column::new(name, ColumnType::new("text", -1)) };
    Ok((column, Value::Computed(Expression { text, inputs: vec![index], depends: Depends::OnRow, function })))
}

fn metadata(key: MetadataKey, name: &str, table: &TableName) -> (Column, Value) {
    let constant = |value: &str| {
        let value = value.to_owned();
        fact(name, "text", &format!("'{value}'"), Depends::OnRow, move |_, out| {
            out.write_all(value.as_bytes())
        })
    };
    let millis = |text, depends, micros: fn(&Inputs<'_>) -> i64| {
        fact(name, "int8", text, depends, move |row, out| write!(out, "{}", micros(row).div_euclid(1000)))
    };
    match key {
        MetadataKey::Database => constant(table.database()),
        MetadataKey::Schema => constant(table.schema()),
        MetadataKey::Table => constant(table.table()),
        MetadataKey::RowKind => row_kind(name, false),
        MetadataKey::EventTime | MetadataKey::SourceTimestamp => {
            millis("EventTime", Depends::OnChange, |row| row.committed)
        }
        MetadataKey::Delay => {
            millis("Delay", Depends::OnMoment, |row| row.now.saturating_sub(row.committed).max(0))
        }
    }
}

fn row_kind(name: &str, is_full: bool) -> (Column, Value) {
    let text = if is_full { "RowKind FULL" } else { "RowKind" };
    fact(name, "text", text, Depends::OnChange, move |row, out| {
        out.write_all(if is_full { row.kind.name() } else { row.kind.symbol() }.as_bytes())
    })
}

/// A column that describes a change.
fn fact(
    name: &str,
    ty: &str,
    text: &str,
    depends: Depends,
    write: impl Fn(&Inputs<'_>, &mut Vec<u8>) -> std::io::Result<()> + Send + Sync + 'static,
) -> (Column, Value) {
    let function: Box<Compute> =
        Box::new(move |row, out| write(row, out).map(|()| true).map_err(Error::fatal));
    let column = Column { is_metadata: true, ..Column::new(name, ColumnType::new(ty, -1)) };
    (column, Value::Computed(Expression { text: text.to_owned(), inputs: Vec::new(), depends, function }))
}
