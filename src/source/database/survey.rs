//! One look at everything on the server that a job depends on. Changes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::capture::{self, Captured, Selected};
use super::evidence::{self, Labels};
use super::marks::Marking;
use crate::coordinator::{Evidence, TableFacts};
use crate::decode::{Identity, Plugin};
use crate::job::{DatabaseSource, PublicationMode, StartupMode};
use crate::model::{Error, Result};
use crate::server::catalog::{
    self, Listed, Origins, ParallelDisplay, Settings, Stamps, Storage, TypeCatalog, Visibility,
};
use crate::server::{Connection, Publication, Slot, View};

/// What SeaTunnel's slots are read with, unless their job said otherwise.
const SEATUNNEL_PUBLICATION: &str = "dbz_publication";

pub struct Survey {
    pub taken: Instant,
    /// The commits that it is sure to show.
    pub visibility: Visibility,
    pub settings: Settings,
    /// Every table of the database.
    pub listed: Vec<Listed>,
    pub selected: Vec<Selected>,
    pub tables: Vec<Arc<Captured>>,
    /// By OID.
    evidence: HashMap<u32, (Arc<Evidence>, Labels)>,
    pub stamps: Stamps,
    /// Each partition's.
    parents: HashMap<u32, u32>,
    pub slot: Option<Slot>,
    /// `None` if the job needs no publication.
    pub publication_name: Option<String>,
    pub publication: Option<Publication>,
    /// Those whose changes the plugin leaves out.
    pub origins: Origins,
    /// Empty unless the job skips marked writes.
    pub marking: Marking,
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
        connection.check_release()?;
        let streams = source.startup != StartupMode::SnapshotOnly;
        let mut survey = Self {
            taken: Instant::now(),
            visibility: if streams { Visibility::now(connection).await? } else { Visibility::default() },
            settings: Settings::read(connection).await?,
            listed: Vec::new(),
            selected: Vec::new(),
            tables: Vec::new(),
            evidence: HashMap::new(),
            stamps: Stamps::default(),
            parents: HashMap::new(),
            slot: if streams { Slot::find(connection, &source.slot).await? } else { None },
            publication_name: None,
            publication: None,
            origins: Origins::default(),
            marking: Marking::default(),
            without_identity: Vec::new(),
            parallel_display: None,
        };
        connection.execute(&View::begin(connection.dialect(), None)).await?;
        let outcome = survey.read_catalog(connection, types, source, streams).await;
        end_view(connection, outcome).await?;
        if streams && matches!(source.plugin, Plugin::MppdbParallel { .. }) {
            survey.parallel_display = ParallelDisplay::read(connection).await?;
        }
        Ok(survey)
    }

    async fn read_catalog(
        &mut self,
        connection: &mut Connection,
        types: &mut TypeCatalog,
        source: &DatabaseSource,
        streams: bool,
    ) -> Result<()> {
        self.listed = catalog::list_tables(connection).await?;
        self.parents = self.listed.iter().filter_map(|table| Some((table.oid, table.parent?))).collect();
        self.selected = capture::select(source, &self.listed)?;
        self.tables = capture::capture(connection, types, source, self.selected.clone()).await?;
        if streams && source.plugin == Plugin::Pgoutput {
            self.find_publication(connection, source).await?;
            self.origins = Origins::left_out(connection).await?;
            if self.publication.is_none() && source.publication_mode == PublicationMode::AllTables {
                self.without_identity = without_identity(connection, types, &self.listed).await?;
            }
        }
        if source.skips_marked {
            self.marking = Marking::read(connection, self).await?;
        }
        self.evidence = evidence::gather(connection, source, self).await?;
        let relations = self
            .tables
            .iter()
            .flat_map(|table| self.descendants(table).into_iter().chain([table.listed.oid]));
        self.stamps = Stamps::read(connection, Vec::from_iter(relations)).await?;
        Ok(())
    }

    /// Takes in that the job itself has published tables, and nothing else that may have happened meanwhile.
    pub async fn note_publication(
        &mut self,
        connection: &mut Connection,
        source: &DatabaseSource,
    ) -> Result<()> {
        connection.execute(&View::begin(connection.dialect(), None)).await?;
        let gathered = evidence::gather(connection, source, self).await;
        for (oid, (now, _)) in end_view(connection, gathered).await? {
            self.evidence
                .entry(oid)
                .and_modify(|(known, _)| Arc::make_mut(known).publication = now.publication);
        }
        Ok(())
    }

    pub fn labels(&self, table: &Captured) -> Labels {
        self.evidence.get(&table.listed.oid).map(|(_, labels)| labels.clone()).unwrap_or_default()
    }

    /// A partition of PostgreSQL, and those above it, short of the table.
    pub fn links(&self, table: &Captured, partition: u32) -> impl Iterator<Item = u32> {
        let (root, lineage) =
            (table.listed.oid, std::iter::successors(Some(partition), |oid| self.parents.get(oid).copied()));
        lineage.take(self.parents.len()).take_while(move |&oid| oid != root)
    }

    /// The table's partitions at every level.
    pub fn descendants(&self, table: &Captured) -> BTreeSet<u32> {
        table.partitions.iter().flat_map(|partition| self.links(table, partition.oid)).collect()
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
            evidence: self.evidence.get(&table.listed.oid).map(|(it, _)| Arc::clone(it)).unwrap_or_default(),
            blind_spots: evidence::blind_spots(source, connection.dialect(), self, table),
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

async fn end_view<T>(connection: &mut Connection, outcome: Result<T>) -> Result<T> {
    if !outcome.as_ref().is_err_and(Error::is_retryable) {
        connection.execute("ROLLBACK").await?;
    }
    outcome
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
