//! Table placeholders such as `${table_name}`.

use crate::model::{Table, TableName};

/// An option's text, with placeholders that are filled in for each table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(String);

impl Template {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text, if it has no `${…}` and so is the same for every table.
    pub fn fixed(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.contains("${"))
    }

    /// The text for this table. A `${…}` that is no table placeholder stays as it is.
    pub fn fill(&self, table: &Table) -> String {
        self.fill_with(table, str::to_owned)
    }

    /// As [`fill`](Self::fill), with each value that comes from the table passed through `escape`.
    pub fn fill_with(&self, table: &Table, escape: impl Fn(&str) -> String) -> String {
        let mut filled = String::new();
        for span in spans(&self.0) {
            match span {
                Span::Literal(text) => filled += text,
                Span::Reference { reference, written } => match Placeholder::named(reference.name) {
                    None => filled += written,
                    Some(placeholder) => match placeholder.values(table).join(",").as_str() {
                        "" => filled += reference.default.unwrap_or_default(),
                        value => filled += &escape(value),
                    },
                },
            }
        }
        filled
    }

    /// The items that this item of a list stands for: `${primary_key}` alone is one for each column.
    pub fn fill_list(&self, table: &Table) -> Vec<String> {
        if let [Span::Reference { reference, .. }] = spans(&self.0).collect::<Vec<_>>()[..]
            && let Some(placeholder) = Placeholder::named(reference.name)
        {
            let values = placeholder.values(table);
            return match reference.default {
                Some(default) if values.concat().is_empty() => {
                    default.split_terminator(',').map(str::to_owned).collect()
                }
                _ => values,
            };
        }
        vec![self.fill(table)]
    }

    /// The names in every `${…}` that is no table placeholder.
    pub fn other_names(&self) -> impl Iterator<Item = &str> {
        spans(&self.0).filter_map(|span| match span {
            Span::Reference { reference, .. } if Placeholder::named(reference.name).is_none() => {
                Some(reference.name)
            }
            _ => None,
        })
    }
}

#[derive(Clone, Copy)]
pub(in crate::job) enum Placeholder {
    Database,
    Schema,
    Table,
    FullSchema,
    FullTable,
    Key,
    Columns,
}

impl Placeholder {
    pub(in crate::job) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "database_name" => Self::Database,
            "schema_name" => Self::Schema,
            "table_name" => Self::Table,
            "schema_full_name" => Self::FullSchema,
            "table_full_name" => Self::FullTable,
            "primary_key" | "unique_key" => Self::Key,
            "field_names" => Self::Columns,
            _ => return None,
        })
    }

    fn values(self, table: &Table) -> Vec<String> {
        let (name, columns) = (table.name(), table.columns());
        match self {
            Self::Database => vec![name.database().to_owned()],
            Self::Schema => vec![name.schema().to_owned()],
            Self::Table => vec![name.table().to_owned()],
            Self::FullSchema if name.schema().is_empty() => vec![name.database().to_owned()],
            Self::FullSchema => vec![TableName::new("", name.database(), name.schema()).to_string()],
            Self::FullTable => vec![name.to_string()],
            Self::Key => table.key().iter().map(|&index| columns[index].name().to_owned()).collect(),
            Self::Columns => columns.iter().map(|column| column.name().to_owned()).collect(),
        }
    }
}

/// What stands between `${` and `}`: `name` or `name:default`.
#[derive(Clone, Copy)]
pub(in crate::job) struct Reference<'a> {
    pub name: &'a str,
    default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub(in crate::job) fn new(inside: &'a str) -> Self {
        match inside.split_once(':') {
            Some((name, default)) => Self { name: name.trim(), default: Some(default) },
            None => Self { name: inside.trim(), default: None },
        }
    }

    /// The default stands in for a value that is missing or empty.
    pub(in crate::job) fn or_default(self, value: Option<&'a str>) -> Option<&'a str> {
        value.filter(|value| !value.is_empty()).or(self.default).or(value)
    }
}

pub(in crate::job) enum Span<'a> {
    Literal(&'a str),
    Reference { reference: Reference<'a>, written: &'a str },
}

/// Splits a text into each `${…}` and what lies between them.
pub(in crate::job) fn spans(mut text: &str) -> impl Iterator<Item = Span<'_>> {
    std::iter::from_fn(move || {
        let (span, length) = match text.find("${") {
            None if text.is_empty() => return None,
            Some(0) if let Some(close) = text.find('}') => {
                let reference = Reference::new(&text[2..close]);
                (Span::Reference { reference, written: &text[..=close] }, close + 1)
            }
            None | Some(0) => (Span::Literal(text), text.len()),
            Some(open) => (Span::Literal(&text[..open]), open),
        };
        text = &text[length..];
        Some(span)
    })
}
