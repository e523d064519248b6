//! Where openGauss differs from PostgreSQL.

use std::collections::HashSet;

use super::postgres::{Family, keys_match, with_values};
use crate::sink::jdbc::form::{Field, Form, Rows, join, names};
use crate::sink::jdbc::value::Empty;

pub struct OpenGauss {
    pub types: HashSet<String>,
    pub has_shorter_strings: bool,
    pub empty: Empty,
}

impl Family for OpenGauss {
    const OVERRIDING: &str = "";

    fn has_type(&self, name: &str) -> bool {
        self.types.contains(name)
    }

    fn has_shorter_strings(&self) -> bool {
        self.has_shorter_strings
    }

    fn empty(&self) -> Empty {
        self.empty
    }

    /// Unlike `ON DUPLICATE KEY UPDATE`, `MERGE` goes by the key and no other index.
    fn native_upsert(&self, rows: Rows<'_>, _: bool) -> Option<Form> {
        let value = |field: &Field| format!("v.{}", field.name);
        let update = rows.assignments(value).map(|set| format!("WHEN MATCHED THEN UPDATE SET {set}"));
        let rest = format!(
            " ON ({}) {} WHEN NOT MATCHED THEN INSERT ({}) VALUES ({})",
            keys_match(rows.key),
            update.unwrap_or_default(),
            names(rows.fields),
            join(rows.fields, ", ", |field| value(field)),
        );
        Some(with_values(format!("MERGE INTO {} AS t USING ", rows.own), rows.fields, &rest))
    }
}
