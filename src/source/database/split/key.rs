//! The SQL that compares rows and keys with edges.

use crate::coordinator::{Edge, Key, KeyColumn, KeyRange, Lookup, SplitKey};
use crate::model::Result;
use crate::server::{Connection, Dolphin, quote_identifier, quote_literal};

/// Answers a lookup. Only integers are compared without asking the server.
pub async fn locate(connection: &mut Connection, lookup: &Lookup) -> Result<Vec<usize>> {
    if let Some(found) = locate_integers(lookup) {
        return Ok(found);
    }
    let found = connection.query(&lookup.split_key.locate(&lookup.edges, &lookup.keys), &[]).await;
    let found =
        found.map_err(|error| error.context(format_args!("cannot compare keys of {}", lookup.table)))?;
    found.iter().map(|record| record.parse(0)).collect()
}

fn locate_integers(Lookup { split_key, edges, keys, .. }: &Lookup) -> Option<Vec<usize>> {
    let integer =
        |key: &Key| key.first().filter(|_| split_key.is_one_number())?.parse::<i64>().ok().map(i128::from);
    let ends = edges.iter().map(|edge| match edge {
        Edge::Start => Some(i128::MIN),
        Edge::Before(key) => integer(key),
        Edge::After(key) => Some(integer(key)? + 1),
        Edge::BeforeNulls | Edge::End => Some(i128::MAX),
    });
    let ends: Vec<_> = ends.collect::<Option<_>>()?;
    keys.iter().map(|key| integer(key).and_then(|key| ends.iter().position(|&end| key < end))).collect()
}

impl SplitKey {
    /// The columns, for a select list or `ORDER BY`.
    pub fn columns(&self) -> String {
        join(self.0.iter().map(|column| quote_identifier(&column.name)), ", ")
    }

    /// The condition that a row lies in the range.
    pub fn within(&self, range: &KeyRange) -> String {
        let nullable =
            || self.0.iter().filter(|column| column.nullable).map(|column| quote_identifier(&column.name));
        let mut conditions: Vec<_> = nullable().map(|name| format!("{name} IS NOT NULL")).collect();
        conditions.extend(match &range.from {
            Edge::Before(key) => Some(self.compare(">=", key)),
            Edge::After(key) => Some(self.compare(">", key)),
            Edge::Start => None,
            Edge::BeforeNulls | Edge::End => Some("false".to_owned()),
        });
        conditions.extend(self.before(&range.to));
        let keyed = if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") };
        let nulls = nullable().filter(|_| range.to == Edge::End).map(|name| format!("{name} IS NULL"));
        join(std::iter::once(keyed).chain(nulls), " OR ")
    }

    /// A query that gives, for each key in turn, the index of the first of `edges` that it is before.
    fn locate(&self, edges: &[Edge], keys: &[Key]) -> String {
        let arms = edges.iter().enumerate().map(|(index, edge)| {
            format!("WHEN {} THEN {index}", self.before(edge).unwrap_or_else(|| "true".to_owned()))
        });
        let rows = keys.iter().enumerate().map(|(index, key)| {
            let values = self.0.iter().zip(key).map(|(column, value)| match &column.collation {
                Some(collation) => format!("{} COLLATE {collation}", cast(column, value)),
                None => cast(column, value),
            });
            format!("({index}, {})", join(values, ", "))
        });
        format!(
            "SELECT CASE {} END FROM (VALUES {}) AS probe (gauss_cdc_order, {}) ORDER BY gauss_cdc_order",
            join(arms, " "),
            join(rows, ", "),
            self.columns(),
        )
    }

    /// `None` where every key is before the edge.
    fn before(&self, edge: &Edge) -> Option<String> {
        match edge {
            Edge::Start => Some("false".to_owned()),
            Edge::Before(key) => Some(self.compare("<", key)),
            Edge::After(key) => Some(self.compare("<=", key)),
            Edge::BeforeNulls | Edge::End => None,
        }
    }

    fn compare(&self, operator: &str, key: &Key) -> String {
        // A computed bound need not satisfy a domain's constraint, so numbers are not cast to it.
        let values = self.0.iter().zip(key).map(|(column, value)| {
            if column.number && column.value_sql.is_none() {
                quote_literal(value)
            } else {
                cast(column, value)
            }
        });
        format!("({}) {operator} ({})", self.columns(), join(values, ", "))
    }
}

fn cast(column: &KeyColumn, value: &str) -> String {
    match &column.value_sql {
        Some(sql) => Dolphin::fill(sql, value),
        None => format!("CAST({} AS {})", quote_literal(value), column.sql_type),
    }
}

fn join(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
