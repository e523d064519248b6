//! Tables that the target could take only by losing values, or not at all. Does no I/O.

use std::collections::{BTreeSet, HashMap};

use super::catalog::TargetTable;
use super::dialect::Dialect;
use super::fit::Step;
use super::form::join;
use super::mapping;
use crate::job::JdbcSink;
use crate::model::{Error, Result, Table};

/// Fails if the table's rows do not fit this target. `key` is [the sink's](mapping::key).
pub fn refuse(
    options: &JdbcSink,
    dialect: &dyn Dialect,
    table: &Table,
    key: &[usize],
    target: &TargetTable,
) -> Result<()> {
    let places = mapping::places(options, table, target);
    if places.contains(&None) {
        refuse_namesakes(options, dialect, table)?;
    }
    let listed: Option<Vec<_>> = table.listed_key().iter().map(|&column| places[column]).collect();
    match listed.filter(|it| table.is_log() && key.is_empty() && target.uniqueness(it.iter().copied()).0) {
        Some(listed) => Err(keyed_log(dialect, target, &listed)?),
        None => Ok(()),
    }
}

/// Fails if two of the table's columns would have one name in the target.
pub fn refuse_namesakes(options: &JdbcSink, dialect: &dyn Dialect, table: &Table) -> Result<()> {
    let mut seen = HashMap::new();
    for column in table.columns() {
        let name = options.case.apply(&column.name);
        let (name, why) = match dialect.syntax().folds_names {
            true => (name.to_lowercase(), "which ignores the case of names"),
            false => (name, "because of field_ide"),
        };
        if let Some(other) = seen.insert(name, &column.name) {
            return Err(Error::invalid_job(format!(
                "columns {other} and {0} would have one name in the target, {why}. Add a transform that renames \
                 one, such as FieldRename {{ specific = [{{ field_name = {0:?}, target_name = {1:?} }}] }}, or a \
                 Filter that drops one",
                column.name,
                format!("{}_2", column.name),
            )));
        }
    }
    Ok(())
}

/// The error for a log whose target is unique in these columns, as that of a copy is.
fn keyed_log(dialect: &dyn Dialect, target: &TargetTable, places: &[usize]) -> Result<Error> {
    let names = BTreeSet::from_iter(places.iter().map(|&place| target.columns[place].name.clone()));
    let primary = target.primary_key.clone().filter(|key| key.columns == names);
    let fix = match primary {
        Some(key) => {
            let sql = Step::DropKey(key).sql(dialect, target, false)?;
            format!("run this on the target, then run the job again: {sql};")
        }
        None => "drop that unique index".to_owned(),
    };
    Ok(Error::invalid_job(format!(
        "its transforms make a log, but the target has only one row for each ({}), so entries would overwrite \
         each other. To keep just each row's last entry, name those columns in primary_keys. To keep all, {fix}",
        join(&names, ", ", String::clone),
    )))
}
