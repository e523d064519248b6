//! A source's `where_condition`: a `Sql` filter at the head of every way to a sink.

use std::collections::HashMap;
use std::sync::Arc;

use chrono_tz::Tz;

use super::{Rule, TransformSpec, Transforms};
use crate::job::Options;
use crate::model::{Result, Table, TableName};
use crate::transform::sql::Query;

/// The option, which messages also call the transform.
pub const WHERE_CONDITION: &str = "where_condition";

/// The condition for all tables, and then those for single ones. A row must meet both.
#[derive(Clone, Debug, Default)]
pub struct Conditions(Vec<Arc<TransformSpec>>);

impl Conditions {
    /// Reads the option of a source, or of an entry in its `table-names-config`.
    pub(in crate::job) fn parse_one(options: &Options) -> Option<Query> {
        options.get(WHERE_CONDITION).parse(|text| match without_keyword(text.trim()) {
            "" => Err("must have a condition, as in: where id > 100".to_owned()),
            text => Query::parse(&format!("SELECT * WHERE {text}"))
                .map_err(|error| format!("cannot be used: {error}")),
        })
    }

    pub(in crate::job) fn new(general: Option<Query>, particular: Vec<(TableName, Query)>, zone: Tz) -> Self {
        let digest = crc32fast::hash(format!("{zone}{general:?}{particular:?}").as_bytes());
        let spec = |general, particular| {
            Arc::new(TransformSpec { name: WHERE_CONDITION, general, particular, zone, digest })
        };
        let general = general.map(|query| spec(Some((Rule::Sql(query), None)), HashMap::new()));
        let rules = particular.into_iter().map(|(table, query)| (table.to_string(), vec![Rule::Sql(query)]));
        let particular = Some(HashMap::from_iter(rules)).filter(|rules| !rules.is_empty());
        Self(general.into_iter().chain(particular.map(|rules| spec(None, rules))).collect())
    }

    pub(in crate::job) fn put_before(&self, transforms: &mut Transforms) {
        if !self.0.is_empty() && transforms.routes.is_empty() {
            transforms.routes.push(Vec::new());
        }
        for route in &mut transforms.routes {
            route.splice(..0, self.0.iter().cloned());
        }
    }

    /// Conditions in the server's SQL that every row meets which meets these. `quote` spells a column's name.
    pub fn for_server(&self, table: &Table, quote: fn(&str) -> String) -> Result<Vec<String>> {
        let mut conditions = Vec::new();
        for spec in &self.0 {
            if let [Rule::Sql(query)] = spec.rules(table.name())? {
                conditions.extend(query.server_condition(table, quote));
            }
        }
        Ok(conditions)
    }
}

/// SeaTunnel's `Jdbc` source requires the keyword.
fn without_keyword(text: &str) -> &str {
    let is_word = |character: char| character.is_alphanumeric() || matches!(character, '_' | '$');
    match text.split_at_checked("where".len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case("where") && !rest.starts_with(is_word) => {
            rest.trim()
        }
        _ => text,
    }
}
