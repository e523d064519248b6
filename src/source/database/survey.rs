//! One look at everything on the server that a job depends on. Changes nothing.

use std::collections::HashSet;
use std::sync::Arc;

use super::capture::{self, Captured, Selected};
use crate::coordinator::TableFacts;
use crate::decode::{Identity, Plugin};
use crate::job::{DatabaseSource, PublicationMode, StartupMode};
use crate::model::Result;
use crate::server::catalog::{self, Listed, ParallelDisplay, Settings, Storage, TypeCatalog};
use crate::server::{Connection, Publication, Slot};

/// What SeaTunnel's slots are read with, unless their job said otherwise.
const SEATUNNEL_PUBLICATION: &str = "dbz_publication";

pub struct Survey {
    pub settings: Settings,
    /// Every table of the database.
    pub listed: Vec<Listed>,
    pub selected: Vec<Selected>,
    pub tables: Vec<Arc<Captured>>,
    pub slot: Option<Slot>,
    /// `None` if the job needs no publication.
    pub publication_name: Option<String>,
    pub publication: Option<Publication>,
    /// If all tables are about to be published, those whose updates would then fail.
    pub without_identity: Vec<String>,
    /// `None` unless the job decodes in parallel.
    pub parallel_display: Option<ParallelDisplay>,
}

impl Survey {
    pub async fn take(
        connection: &mut Connection,
        types: &mut TypeCatalog,
        source: &DatabaseSource,
    ) -> Result<Self> {
        let settings = Settings::read(connection).await?;
        let listed = catalog::list_tables(connection).await?;
        let selected = capture::select(source, &listed)?;
        let tables = capture::capture(connection, types, source, selected.clone()).await?;
        let mut survey = Self {
            settings,
            listed,
            selected,
            tables,
            slot: None,
            publication_name: None,
            publication: None,
            without_identity: Vec::new(),
            parallel_display: None,
        };
        if source.startup == StartupMode::SnapshotOnly {
            return Ok(survey);
        }
        survey.slot = Slot::find(connection, &source.slot).await?;
        if source.plugin == Plugin::Pgoutput {
            survey.find_publication(connection, source).await?;
            if survey.publication.is_none() && source.publication_mode == PublicationMode::AllTables {
                survey.without_identity = without_identity(connection, types, &survey.listed).await?;
            }
        }
        if matches!(source.plugin, Plugin::MppdbParallel { .. }) {
            survey.parallel_display = ParallelDisplay::read(connection).await?;
        }
        Ok(survey)
    }

    /// Whether the stream carries the table's changes.
    pub fn is_published(&self, table: &Captured) -> bool {
        let covers = |publication: &Publication| publication.covers(&table.listed, &table.partitions);
        self.publication_name.is_none() || self.publication.as_ref().is_some_and(covers)
    }

    pub fn facts(&self, source: &DatabaseSource, connection: &Connection) -> Vec<TableFacts> {
        let named: HashSet<_> = source.tables.named().iter().collect();
        let facts = self.tables.iter().map(|table| TableFacts {
            is_named: named.contains(table.name()),
            is_published: self.is_published(table),
            membership: self.publication.as_ref().and_then(|it| it.members.get(&table.listed.oid).copied()),
            ..table.facts(connection)
        });
        facts.collect()
    }

    async fn find_publication(&mut self, connection: &mut Connection, source: &DatabaseSource) -> Result<()> {
        let mut name = source.publication.as_deref().unwrap_or(&source.slot);
        self.publication = Publication::find(connection, name).await?;
        // Our own slots are made after their publication, so a slot without one is someone else's.
        if self.publication.is_none() && source.publication.is_none() && self.slot.is_some() {
            self.publication = Publication::find(connection, SEATUNNEL_PUBLICATION).await?;
            if self.publication.is_some() {
                name = SEATUNNEL_PUBLICATION;
            }
        }
        self.publication_name = Some(name.to_owned());
        Ok(())
    }
}

async fn without_identity(
    connection: &mut Connection,
    types: &mut TypeCatalog,
    listed: &[Listed],
) -> Result<Vec<String>> {
    let at_risk: Vec<_> = listed
        .iter()
        .filter(|table| table.storage == Storage::Logged && table.identity != Identity::Full)
        .collect();
    let oids: Vec<_> = at_risk.iter().map(|table| table.oid).collect();
    let descriptions = catalog::describe(connection, types, oids).await?;
    let unfit = at_risk.into_iter().filter(|table| {
        descriptions
            .get(&table.oid)
            .is_some_and(|description| description.identity_index(table.identity).is_none())
    });
    Ok(unfit.map(Listed::readable).collect())
}
