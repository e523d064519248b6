//! Topics' names, and the templates that make them.

use std::fmt::Write;

use crate::job::options::template::{Span, spans};
use crate::job::{Setting, Template};
use crate::model::{Error, Result, Table};

/// A topic's name with table placeholders, and with `${column}` for a value of the row.
#[derive(Clone, Debug)]
pub struct TopicTemplate(Template);

/// A part of a topic's name, for one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicPart {
    Text(String),
    Column(usize),
}

impl TopicTemplate {
    pub(in crate::job) fn parse(setting: &Setting) -> Option<Self> {
        let template = setting.open_template()?;
        let text = template.as_str();
        if spans(text).any(|span| matches!(span, Span::Literal(text) if !text.chars().all(fits_topic))) {
            setting.error(TOPIC_RULE);
        }
        if let Some(column) = template.other_names().next().filter(|_| spans(text).count() > 1) {
            setting.warn(format_args!(
                "takes ${{{column}}} from the column {column} and, unlike SeaTunnel, keeps the text around it"
            ));
        }
        Some(Self(template))
    }

    /// The topic of every message, if the template has no `${…}`.
    pub(in crate::job) fn fixed(&self) -> Option<&str> {
        self.0.fixed()
    }

    pub fn parts(&self, table: &Table) -> Result<Vec<TopicPart>> {
        let escaped = |text: &str| {
            let mut escaped = String::new();
            push_topic_text(text, &mut escaped);
            escaped
        };
        let part = |span: Span| match span {
            Span::Literal(text) => Ok(TopicPart::Text(text.to_owned())),
            Span::Reference { reference: wanted, .. } => {
                table.column_index(wanted.name).map(TopicPart::Column).ok_or_else(|| {
                    let (name, table) = (wanted.name, table.name());
                    Error::invalid_job(format!(
                        "the Kafka sink's `topic` uses ${{{name}}}, which is no column of table {table}. \
                         Correct it, or pass it with -i {name}=value"
                    ))
                })
            }
        };
        spans(&self.0.fill_with(table, escaped)).map(part).collect()
    }
}

const TOPIC_RULE: &str = "must be made of 1 to 249 ASCII letters, digits, `.`, `_` and `-`";

pub(in crate::job) fn fits_topic(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}

/// The text, if Kafka allows it as a topic's name.
pub fn topic_name(text: &str) -> Result<String, &'static str> {
    let legal = !matches!(text, "" | "." | "..") && text.len() <= 249 && text.chars().all(fits_topic);
    if legal { Ok(text.to_owned()) } else { Err(TOPIC_RULE) }
}

/// Appends text to a topic's name. What Kafka does not allow there becomes `_u` and its code, so
/// that tables with Chinese names still get a topic each.
pub fn push_topic_text(text: &str, name: &mut String) {
    for character in text.chars() {
        if fits_topic(character) {
            name.push(character);
        } else {
            // Writing to a string cannot fail.
            let _ = write!(name, "_u{:04x}", u32::from(character));
        }
    }
}
