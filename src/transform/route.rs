//! Which rules a table meets on its way to a sink, and the name that it arrives under.

use super::rules;
use crate::job::{Rule, TransformSpec, Transforms, WHERE_CONDITION};
use crate::model::{Error, Result, TableName};

pub struct Route<'a> {
    /// Each rule, with its block and the name that the table has there.
    pub rules: Vec<(&'a TransformSpec, &'a Rule, TableName)>,
    pub name: TableName,
}

impl<'a> Route<'a> {
    /// `None` if the table does not reach the sink.
    pub fn of(transforms: &'a Transforms, source: &TableName) -> Result<Option<Self>> {
        if transforms.is_empty() {
            return Ok(Some(Self { rules: Vec::new(), name: source.clone() }));
        }
        let routes = transforms.routes().iter().map(|specs| Self::through(specs, source, |_, _| {}));
        let mut routes = routes.filter_map(Result::transpose);
        match (routes.next().transpose()?, routes.next().transpose()?) {
            (route, None) => Ok(route),
            _ => Err(Error::invalid_job(format!(
                "{source} would reach one sink through two of its inputs, and so twice. Keep it out of one with \
                 TableFilter, or give each input a sink of its own"
            ))),
        }
    }

    /// See [`Recipe::rules`](crate::model::Recipe::rules).
    pub fn digest(&self) -> u32 {
        let texts = self.rules.iter().map(|(spec, rule, _)| match rule {
            Rule::Sql(_) => format!("{rule:?}{}", spec.zone),
            _ => format!("{rule:?}"),
        });
        crc32fast::hash(texts.collect::<String>().as_bytes())
    }

    /// Shows `visit` each block that the table gets to, and the name that it has there.
    pub fn through(
        specs: &'a [std::sync::Arc<TransformSpec>],
        source: &TableName,
        mut visit: impl FnMut(&'a TransformSpec, &TableName),
    ) -> Result<Option<Self>> {
        let mut route = Self { rules: Vec::new(), name: source.clone() };
        for spec in specs {
            visit(spec, &route.name);
            for rule in spec.rules(&route.name)? {
                let renamed = rules::name(rule, &route.name).map_err(|error| misfit(error, spec, source))?;
                let Some(name) = renamed else { return Ok(None) };
                route.rules.push((spec, rule, std::mem::replace(&mut route.name, name)));
            }
        }
        Ok(Some(route))
    }
}

/// Says which transform cannot take which table.
pub fn misfit(error: Error, spec: &TransformSpec, table: &TableName) -> Error {
    if spec.name == WHERE_CONDITION {
        return error
            .context(format_args!("{WHERE_CONDITION} does not fit table {table}"))
            .advise("Correct it, or give each table its own in table-names-config");
    }
    error
        .context(format_args!("transform {} does not fit table {table}", spec.name))
        .advise("Correct the transform, or keep it off this table with table_match_regex or table_transform")
}
