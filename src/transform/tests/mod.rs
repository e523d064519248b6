mod changes;
mod marks;
mod recipes;
mod rules;

use std::sync::Arc;

use super::{Plan, Transform};
use crate::job::{Job, Transforms};
use crate::model::{Batch, DataType, Result, Table, TableName, Value};
use crate::testing::{Changes, TableBuilder};

/// The transforms of a job with these blocks, whose sink has these options.
fn parse_for(blocks: &str, sink: &str) -> Result<Transforms> {
    let source = r#"Postgres-CDC { url = "postgres://u@db/d", schema-names = [s], plugin_output = raw }"#;
    let text = format!("source {{ {source} }}\ntransform {{ {blocks} }}\nsink {{ Console {{ {sink} }} }}");
    Ok(Job::from_text("job.conf", &text, &[])?.lanes[0].sinks[0].transforms.clone())
}

fn parse(blocks: &str) -> Transforms {
    parse_for(blocks, "").unwrap()
}

/// `d.s.name`, with the key `id` and these columns of text.
fn table(name: &str, columns: &[&str]) -> Arc<Table> {
    let table = TableBuilder::new(TableName::new("d", "s", name)).id(7).key_column("id", DataType::Int);
    columns.iter().fold(table, |table, name| table.column(name, DataType::String)).build()
}

fn users() -> Arc<Table> {
    table("users", &["tenant", "email"])
}

fn plan(blocks: &str, table: &Arc<Table>) -> Plan {
    Plan::new(&parse(blocks), table).unwrap().unwrap()
}

/// Values between commas, with `-` for NULL and `?` for one that was not sent.
fn row(text: &str) -> Vec<Value<'_>> {
    let value = |text| match text {
        "-" => Value::Null,
        "?" => Value::Absent,
        _ => Value::Text(std::convert::From::from(text)),
    };
    text.split(',').map(value).collect()
}

/// One transaction of changes such as `+ 1,a`, `1,a > 1,b`, `- 1,b` and `T`.
fn transaction(table: &Arc<Table>, lines: &[&str]) -> Arc<Batch> {
    let mut changes = Changes::default();
    changes.begin(1);
    for line in lines {
        match (line.split_once(" > "), line.split_at(1)) {
            (Some((old, new)), _) => changes.update(table, &row(old), &row(new)),
            (_, ("+", new)) => changes.insert(table, &row(new.trim_start())),
            (_, ("-", old)) => changes.delete(table, &row(old.trim_start())),
            _ => changes.truncate(table),
        };
    }
    changes.commit().take().unwrap()
}

fn pass(blocks: &str, batch: Arc<Batch>) -> Result<Arc<Batch>> {
    Ok(Transform::new(&parse_for(blocks, "")?).batch(batch, 0)?.unwrap_or_default())
}

fn shown(batch: &Batch) -> Vec<String> {
    batch.changes().map(|change| format!("{change:?}")).collect()
}

#[track_caller]
fn assert_gives(blocks: &str, input: &[&str], expected: &[&str]) {
    assert_eq!(shown(&pass(blocks, transaction(&users(), input)).unwrap()), expected, "{blocks}");
}

#[track_caller]
fn assert_fails(blocks: &str, input: &[&str], expected: &str) -> String {
    let error = pass(blocks, transaction(&users(), input)).unwrap_err().to_string();
    assert!(error.contains(expected), "expected: {expected}\nfound: {error}");
    error
}

const TENANT_A: &str = r#"Sql { query = "select * from t where tenant = 'a'" }"#;
const MASK: &str =
    r#"Replace { replace_field = email, pattern = "^[^@]+", replacement = x, is_regex = true }"#;
