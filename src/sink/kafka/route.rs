//! The topic and the key of a table's messages.

use std::sync::Arc;

use crate::format::{JsonObject, Message};
use crate::job::{KafkaSink, TopicPart, push_topic_text};
use crate::model::{Change, Datum, Error, Result, Row, Table};

pub struct Route {
    /// Names the table when a broker turns a message down.
    pub subject: Arc<String>,
    table_name: String,
    topic: Vec<TopicPart>,
    key_columns: Vec<usize>,
    key: JsonObject,
}

impl Route {
    pub fn new(options: &KafkaSink, table: &Table) -> Result<Self> {
        let column = |name: String| {
            table.column_index(&name).ok_or_else(|| {
                let table = table.name();
                Error::invalid_job(format!(
                    "`partition_key_fields` names {name}, which is no column of table {table}"
                ))
            })
        };
        let key_columns = match options.key_fields.as_slice() {
            [] => table.listed_key().to_vec(),
            fields => {
                fields.iter().flat_map(|field| field.fill_list(table)).map(column).collect::<Result<_>>()?
            }
        };
        Ok(Self {
            subject: Arc::new(format!("a change of table {}", table.name())),
            table_name: table.name().to_string(),
            topic: options.topic.as_ref().map(|topic| topic.parts(table)).transpose()?.unwrap_or_default(),
            key: JsonObject::of_columns(table, key_columns.iter().copied()),
            key_columns,
        })
    }

    /// The topic, if every message of the table has the same one and the job names it.
    pub fn fixed_topic(&self) -> Option<&str> {
        if let [TopicPart::Text(name)] = self.topic.as_slice() { Some(name) } else { None }
    }

    #[inline]
    pub fn topic<'a>(
        &'a self,
        change: Change<'_>,
        message: &Message<'_>,
        name: &'a mut String,
    ) -> Result<&'a str> {
        if let Some(fixed) = self.fixed_topic() {
            return Ok(fixed);
        }
        name.clear();
        if self.topic.is_empty() {
            push_topic_text(message.topic.unwrap_or_default(), name);
        }
        for part in &self.topic {
            match part {
                TopicPart::Text(text) => name.push_str(text),
                TopicPart::Column(index) => push_topic_text(&topic_value(change, message, *index)?, name),
            }
        }
        Ok(name)
    }

    /// The key columns as a JSON object, or the table's name if there are none or there is no row.
    #[inline]
    pub fn key<'a>(
        &'a self,
        change: Change<'_>,
        message: &Message<'_>,
        key: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        if self.key_columns.is_empty() || message.image.is_none() {
            return Ok(self.table_name());
        }
        key.clear();
        self.key.write(image_with(&self.key_columns, "key", change, message)?, key)?;
        Ok(key)
    }

    pub fn table_name(&self) -> &[u8] {
        self.table_name.as_bytes()
    }
}

/// The message's image, or else the old one, if it has all these columns.
#[inline]
fn image_with<'a>(
    columns: &[usize],
    purpose: &str,
    change: Change<'a>,
    message: &Message<'_>,
) -> Result<Row<'a>> {
    let images = [message.image.and_then(|image| image.of(change)), change.before()];
    let is_whole = |row: &Row| columns.iter().all(|&index| row.datum(index) != Datum::Absent);
    images.into_iter().flatten().find(is_whole).ok_or_else(|| {
        let table = change.table();
        let names: Vec<_> = columns.iter().map(|&index| table.columns()[index].name()).collect();
        let (names, table) = (names.join(", "), table.name());
        Error::fatal(match change.row() {
            Some(row) => format!(
                "the Kafka {purpose} is made of {names}, which a change of row {} of table {table} lacks. \
                 Use columns of the primary key, or give the table REPLICA IDENTITY FULL for later changes",
                row.describe_key()
            ),
            None => format!(
                "table {table} was truncated, and a truncate has no {names} to choose its {purpose} by. \
                 Set truncate.handling.mode = skip, or take the column out of `topic`"
            ),
        })
    })
}

fn topic_value<'a>(
    change: Change<'a>,
    message: &Message<'_>,
    column: usize,
) -> Result<std::borrow::Cow<'a, str>> {
    let row = image_with(&[column], "topic", change, message)?;
    match row.datum(column) {
        Datum::Text(text) => Ok(String::from_utf8_lossy(text)),
        _ => Err(Error::fatal(format!(
            "column {} names the Kafka topic, and is NULL in row {} of table {}. Take it out of `topic`",
            row.table().columns()[column].name(),
            row.describe_key(),
            row.table().name(),
        ))),
    }
}
