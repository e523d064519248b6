//! The table `gauss_cdc_schema`: what a job has made on the target after something at the source, and so may
//! drop once the source has. Anything else on the target is its user's.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::object::{Id, Origin};
use crate::job::JdbcSink;
use crate::model::{Error, Result};
use crate::server::quote_literal;
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::records::{create_if_missing, digest, json};
use crate::sink::jdbc::target::Target;

const TABLE: &str = "gauss_cdc_schema";
const VERSION: &str = "1";

#[derive(Serialize, Deserialize)]
struct Body {
    object: Id,
    origin: Origin,
}

#[derive(PartialEq)]
pub struct Carried {
    name: TargetName,
    writer: String,
    pub entries: HashMap<Id, Origin>,
}

impl Carried {
    /// Empty if the table is missing.
    pub async fn read(options: &JdbcSink, target: &mut dyn Target) -> Result<Self> {
        let name = target.name(options.fixed_schema().unwrap_or_default(), TABLE)?;
        let mut carried = Self { name, writer: options.source_id.clone(), entries: HashMap::new() };
        if target.stamps(&[&carried.name]).await? == [None] {
            return Ok(carried);
        }
        let (table, writer) = (target.dialect().table(&carried.name), quote_literal(&carried.writer));
        for row in target.query(&format!("SELECT version, body FROM {table} WHERE writer = {writer}")).await?
        {
            let body = if let [version, body] = &row[..]
                && version == VERSION
            {
                body
            } else {
                ""
            };
            let Body { object, origin } = serde_json::from_str(body).map_err(|_| {
                Error::fatal(format!(
                    "a row of {} is damaged, or has a version other than {VERSION}. Run the release that wrote it, \
                     or delete that row",
                    carried.name
                ))
            })?;
            carried.entries.insert(object, origin);
        }
        Ok(carried)
    }

    pub async fn create_table(&self, target: &mut dyn Target) -> Result<()> {
        let created = create_if_missing(target, &self.name).await;
        created.map_err(|error| error.context(format_args!("cannot keep records in {}", self.name)))
    }

    /// Records that the job has made the object, or with `None` that it has dropped it.
    pub async fn set(&mut self, link: &mut Link, id: &Id, origin: Option<&Origin>) -> Result<()> {
        let table = link.dialect().table(&self.name);
        let key = format!("'{}{}'", digest(&self.writer), digest(&json(id)?));
        let mut sql = format!("DELETE FROM {table} WHERE id = {key}");
        self.entries.remove(id);
        if let Some(origin) = origin {
            let body = json(&Body { object: id.clone(), origin: origin.clone() })?;
            let (writer, target) = (quote_literal(&self.writer), json(&id.on)?);
            sql += &format!("; INSERT INTO {table} VALUES ({key}, {VERSION}, {writer}, {target}, {body})");
            self.entries.insert(id.clone(), origin.clone());
        }
        link.ddl().await?.execute(&sql).await.map(drop)
    }

    /// Leaves all that the job has made to the target's user.
    pub async fn forget(options: &JdbcSink, target: &mut dyn Target) -> Result<()> {
        let name = target.name(options.fixed_schema().unwrap_or_default(), TABLE)?;
        if target.describe(&name).await?.is_some() {
            let (table, writer) = (target.dialect().table(&name), quote_literal(&options.source_id));
            target.execute(&format!("DELETE FROM {table} WHERE writer = {writer}")).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_format() {
        let stored = include_str!("carried-v1.json").trim_end();
        let body: Body = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&body).unwrap(), stored);
        assert_eq!(body.origin, Origin::new(16_400, 16_410, "123456789"));
    }
}
