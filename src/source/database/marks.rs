//! What a job needs in order to skip [marked](Marks) writes: the table of marks, in its publication.
//!
//! The job sets that up before it streams, and not when a sink first marks something: the marks that came before
//! it had noticed would be lost.

use std::collections::BTreeSet;

use super::survey::Survey;
use super::{publishing, slot};
use crate::job::{DatabaseSource, PublicationMode};
use crate::model::{Error, Result, TableName};
use crate::server::catalog::{self, OpenWrites};
use crate::server::{Connection, Feed, Marks, Publication, quote_identifier};
use crate::source::Finding;

/// What a survey knows of the table of marks.
#[derive(Default)]
pub struct Marking {
    pub marks: Option<Marks>,
    /// If there is none, a schema in which the user may create it.
    home: Option<String>,
}

impl Marking {
    pub async fn read(connection: &mut Connection, survey: &Survey) -> Result<Self> {
        let marks = Marks::find(connection).await?;
        if marks.is_some() {
            return Ok(Self { marks, home: None });
        }
        let query = "SELECT n.nspname FROM pg_catalog.pg_namespace n WHERE has_schema_privilege(n.oid, 'CREATE') \
                     AND has_schema_privilege(n.oid, 'USAGE') AND (n.nspname = current_schema() OR n.oid IN \
                     (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = ANY ($1::oid[]))) \
                     ORDER BY n.nspname = current_schema() DESC, n.nspname LIMIT 1";
        let tables = catalog::oid_array(survey.tables.iter().map(|table| table.listed.oid));
        let home = connection.query(query, &[&tables]).await?.pop();
        let home = home.filter(|_| !connection.is_standby());
        Ok(Self { marks, home: home.map(|record| record.text(0).map(quote_identifier)).transpose()? })
    }
}

/// Whether the stream carries the marks.
pub fn are_streamed(survey: &Survey) -> bool {
    survey.marking.marks.as_ref().is_some_and(|marks| {
        let has_them = |it: &Publication| it.sends(marks.oid) && !it.narrowed.contains(&marks.oid);
        survey.publication_name.is_none() || survey.publication.as_ref().is_some_and(has_them)
    })
}

/// The job's tables that another job's sink writes to.
fn feeds(survey: &Survey) -> impl Iterator<Item = (&TableName, &Feed)> {
    survey.tables.iter().filter_map(|table| {
        let name = table.name();
        Some((name, survey.marking.marks.as_ref()?.feeds_of(name.schema(), name.table()).next()?))
    })
}

pub fn fed_tables(survey: &Survey) -> BTreeSet<TableName> {
    feeds(survey).map(|(name, _)| name.clone()).collect()
}

pub fn findings(source: &DatabaseSource, survey: &Survey, is_first_run: bool) -> Vec<Finding> {
    let mut problems = Vec::new();
    if source.skips_marked {
        problems.extend(obstacle(source, survey));
    }
    if let Some(marks) = &survey.marking.marks {
        let if_gone = |feed: &Feed| format!("If that job is gone, run: {}", marks.removal(&feed.writer));
        let would_read = is_first_run && survey.slot.is_none() && source.startup.reads_tables();
        problems.extend(feeds(survey).next().filter(|_| would_read).map(|(name, feed)| {
            format!(
                "job {} writes to {name}, and a snapshot would send those rows back over newer ones. Set \
                 startup.mode = latest. {}",
                feed.writer,
                if_gone(feed),
            )
        }));
        problems.extend(feeds(survey).find(|(_, feed)| feed.alters && source.follows_schema).map(
            |(name, feed)| {
                format!(
                    "job {} alters {name} as its source changes, and DDL cannot be marked, so this job would send \
                     it back. Set schema-changes.enabled in only one of the two. {}",
                    feed.writer,
                    if_gone(feed),
                )
            },
        ));
    }
    problems.into_iter().map(Finding::error).collect()
}

/// What keeps [`set_up`] from making the stream carry every mark.
fn obstacle(source: &DatabaseSource, survey: &Survey) -> Option<String> {
    let (Marking { marks, home }, user) = (&survey.marking, &source.endpoint.user);
    let publication = survey.publication.as_ref().filter(|it| !it.all_tables);
    let may_add = source.publication_mode != PublicationMode::Disabled
        && !survey.settings.is_standby
        && (survey.settings.is_administrator || publication.is_none_or(|it| it.is_owned));
    let name = quote_identifier(survey.publication_name.as_deref().unwrap_or_default());
    let publish = |table: &str| format!("ALTER PUBLICATION {name} ADD TABLE {table};");
    let Some(marks) = marks else {
        let table = format!("public.{}", Marks::NAME);
        return (home.is_none() || publication.is_some() && !may_add).then(|| {
            format!(
                "skip-marked-writes needs a table that this job may not create or publish. Have an administrator \
                 run this, in any schema: CREATE TABLE {table} ({}); GRANT SELECT, INSERT, UPDATE, DELETE ON {table} \
                 TO {}; {}",
                Marks::COLUMNS,
                quote_identifier(user),
                publication.map(|_| publish(&table)).unwrap_or_default(),
            )
        });
    };
    let table = &marks.table;
    if let Err(error) = marks.check_rights(user) {
        Some(format!("skip-marked-writes is true, but {error}"))
    } else if are_streamed(survey) {
        None
    } else if publication.is_some_and(|it| it.narrowed.contains(&marks.oid)) {
        Some(format!("publication {name} filters {table}. Add the table to it anew, without a filter"))
    } else if let Some((_, feed)) = feeds(survey).next().filter(|_| survey.slot.is_some()) {
        Some(format!(
            "job {} has marked its writes while {table} was not in publication {name}, so those that slot {} still \
             holds would be sent back. If it holds none, run: {} Otherwise run `gauss-cdc drop`, and start with \
             startup.mode = latest",
            feed.writer,
            source.slot,
            publish(table),
        ))
    } else if may_add && (marks.is_owned || survey.settings.is_administrator) {
        None
    } else if publication.is_some() {
        Some(format!("this job may not publish {table}. Have an administrator run: {}", publish(table)))
    } else {
        let user = quote_identifier(user);
        Some(format!(
            "user {user} may not publish {table}. Have an administrator run ALTER TABLE {table} OWNER TO {user}; \
             and grant its former owner SELECT, INSERT, UPDATE and DELETE on it"
        ))
    }
}

/// Creates the table of marks if it is missing, and adds it to the publication, which must exist.
pub async fn set_up(connection: &mut Connection, survey: &mut Survey) -> Result<()> {
    if let Some(schema) = &survey.marking.home {
        let table = format!("{schema}.{}", Marks::NAME);
        connection.execute("START TRANSACTION").await?;
        let older = OpenWrites::hiding_our_ddl(connection).await?;
        slot::outlast(connection, older, &format!("creating {table}")).await?;
        // A sink may have been quicker.
        if Marks::find(connection).await?.is_none() {
            let created = connection.execute(&format!("CREATE TABLE {table} ({})", Marks::COLUMNS)).await;
            created
                .map_err(|error| Error::transient(error.context(format_args!("cannot create {table}"))))?;
            tracing::info!("created {table}");
        }
        connection.execute("COMMIT").await?;
        survey.marking = Marking::read(connection, survey).await?;
    }
    if let Some(name) = survey.publication_name.clone().filter(|_| !are_streamed(survey)) {
        let oid = survey.marking.marks.as_ref().map(|marks| marks.oid);
        if let Some(table) = catalog::list_tables(connection).await?.iter().find(|it| Some(it.oid) == oid) {
            publishing::add(connection, &name, table).await?;
        }
        survey.publication = Publication::find(connection, &name).await?;
    }
    check_streamed(survey)
}

/// The next attempt sets the table up again, or says why it cannot.
pub fn check_streamed(survey: &Survey) -> Result<()> {
    match are_streamed(survey) {
        true => Ok(()),
        false => {
            Err(Error::transient(format!("{} was dropped, or taken out of the publication", Marks::NAME)))
        }
    }
}
