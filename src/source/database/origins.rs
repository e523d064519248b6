//! Refuses a job that would miss changes for having a replication origin.

use super::capture::Captured;
use super::survey::Survey;
use crate::job::DatabaseSource;
use crate::model::START_OVER;
use crate::source::Finding;

const CAUSE: &str = "openGauss's pgoutput leaves out every change that has a replication origin";

pub fn of_table(survey: &Survey, table: &Captured) -> Option<Finding> {
    survey.origins.subscribed.contains(&table.listed.oid).then(|| {
        Finding::error(format!("{} is filled by a subscription, and {CAUSE}. {}", table.name(), fix(survey)))
    })
}

pub fn of_server(source: &DatabaseSource, survey: &Survey) -> Option<Finding> {
    let others = &survey.origins.others;
    let unknown = others.iter().find(|name| !source.unrelated_origins.contains(name))?;
    Some(Finding::error(format!(
        "the server has the replication origin {unknown}, and {CAUSE}. If none of its origins writes to the job's \
         tables, set replication.unrelated-origins = {}. Otherwise: {}",
        serde_json::Value::from(others.clone()),
        fix(survey),
    )))
}

fn fix(survey: &Survey) -> String {
    let fix = "Set decoding.plugin.name = mppdb_decoding, which sends those changes";
    match survey.slot {
        None => fix.to_owned(),
        Some(_) => format!(
            "{fix}; that takes a new slot. {START_OVER}. If you drop the subscription or the origin instead, \
             run `gauss-cdc resnapshot` for the tables that it wrote to"
        ),
    }
}
