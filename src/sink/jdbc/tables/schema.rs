//! A session's part in [`copy_schema`](crate::sink::jdbc::schema).

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Tables;
use crate::model::{Error, Lsn, Result, Table};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::link::Link;
use crate::sink::jdbc::schema::Carrier;

impl Tables {
    /// Looks at the source's schema, and makes what rows need. `newest` is a table's shape from now on.
    /// Returns whether the target has changed.
    pub async fn follow_schema(&mut self, link: &mut Link, newest: Option<&Table>) -> Result<bool> {
        if !self.options.copies_schema {
            return Ok(false);
        }
        let mapped = self.mappings.values().map(|mapping| &mapping.source);
        let newest = newest.map(|table| Arc::new(table.duplicate()));
        // Of two shapes of a table, the one with the higher serial was seen later.
        let mut tables =
            Vec::from_iter(self.known.iter().chain(mapped).chain(&self.joined).chain(&newest).cloned());
        tables.sort_by_key(|table| table.serial());
        let tables =
            Vec::from_iter(BTreeMap::from_iter(tables.into_iter().map(|it| (it.id(), it))).into_values());
        let mut carrier = Carrier::read(&self.options, link, &tables).await?;
        let has_changed = carrier.prepare(link, &self.records).await?;
        (self.carrier, self.owes_build) = (Some(carrier), true);
        self.joined.extend(newest);
        Ok(has_changed)
    }

    /// Returns false if the table is left to the sink.
    pub(super) async fn create_with_schema(
        &mut self,
        link: &mut Link,
        name: &TargetName,
        table: &Table,
    ) -> Result<bool> {
        if self.carrier.as_ref().is_some_and(|carrier| !carrier.knows(table)) {
            self.follow_schema(link, Some(table)).await?;
        }
        let Some(carrier) = &mut self.carrier else { return Ok(false) };
        carrier.create(link, table, name).await
    }

    /// Builds the indexes and constraints, if the rows are of one moment past the look at the source's schema.
    /// `position` is that moment, or `None` once the job has caught up.
    pub async fn build(&mut self, link: &mut Link, position: Option<Lsn>) -> Result<()> {
        let is_passed = |carrier: &&mut Carrier| position.is_none_or(|position| position >= carrier.position);
        let Some(carrier) = self.carrier.as_mut().filter(is_passed).filter(|_| self.owes_build) else {
            return Ok(());
        };
        // Else a cutover is at it.
        if !Carrier::try_lock(&self.options, link).await? {
            return Ok(());
        }
        // Those in force could refuse the changes in the order in which the sink writes them.
        let with_foreign_keys = link.suspends_foreign_keys().await?;
        for gap in carrier.build(link, &self.records, with_foreign_keys).await? {
            tracing::warn!("{}", gap.text);
        }
        Carrier::unlock(&self.options, link).await?;
        self.owes_build = false;
        for name in Vec::from_iter(self.targets.keys().cloned()) {
            self.look_again(link, &name).await?;
        }
        self.unmap_all();
        self.records.save(link).await?;
        link.commit().await
    }

    /// Turns a refusal into a reason to try again, if it may be due to a schema that has changed since.
    pub async fn reconsider(&mut self, link: &mut Link, error: Error) -> Error {
        if self.carrier.is_none() || error.is_retryable() {
            return error;
        }
        let has_changed = async {
            link.roll_back().await?;
            Ok::<_, Error>(self.is_outdated(link).await? | self.follow_schema(link, None).await?)
        };
        match has_changed.await {
            Ok(true) => {
                Error::transient(format!("the target's schema has been brought up to date, after: {error}"))
            }
            _ => match self.carrier.as_ref().and_then(|carrier| carrier.obstacle.as_ref()) {
                Some(obstacle) => error.advise(format_args!("The cause may be that {obstacle}")),
                None => error,
            },
        }
    }

    /// A foreign key that a cutover has added may have acted on this transaction's deletes.
    pub(super) async fn check_foreign_keys(&self, link: &mut Link) -> Result<()> {
        match !link.is_replica() && !link.ddl_commits() && self.is_outdated(link).await? {
            true => Err(Error::transient("a cutover has changed the target's constraints")),
            false => Ok(()),
        }
    }

    async fn is_outdated(&self, link: &mut Link) -> Result<bool> {
        match &self.carrier {
            Some(carrier) => carrier.is_outdated(link).await,
            None => Ok(false),
        }
    }
}
