//! Turns decoded changes, surveys and the reads' news into the coordinator's events, and carries out what it decides.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tokio::task::{JoinError, JoinSet};

use super::mapping::Route;
use super::proof::Proof;
use super::rest::Rest;
use super::router::Router;
use super::transaction::TransactionBuilder;
use crate::coordinator::{Decision, Event, Harm, LastCommit, Owner, Progress};
use crate::decode::{Commit, Relation, RowChange};
use crate::job::TruncateMode;
use crate::model::{Batch, ChangeKind, Error, Lsn, Result, TableName};
use crate::server::catalog::{self, Listed, Stamps};
use crate::server::{Connection, CutShort, Marks};
use crate::source::database::capture::Captured;
use crate::source::database::driver::Driver;
use crate::source::database::monitor::{Monitor, News};
use crate::source::database::publishing::Publishing;
use crate::source::database::reread::Rereads;
use crate::source::database::survey::Survey;
use crate::source::database::{continuity, marks, slot};

pub struct Dispatcher<'a, 'b> {
    pub driver: &'b mut Driver<'a>,
    pub monitor: Monitor,
    /// What must be done before the stream carries every table.
    pub publishing: JoinSet<Result<()>>,
    pub rereads: Rereads,
    pub transaction: TransactionBuilder,
    pub proof: Proof,
    /// Every commit before this is in the transaction builder, or has been passed on.
    pub position: Lsn,
    /// How far the slot may be confirmed, until that is done.
    pub confirmable: Option<Lsn>,
    /// A batch was taken and did not reach the coordinator, so `position` must not either.
    pub is_torn: bool,
    /// Whether the open transaction has sent a DDL statement.
    pub has_ddl: bool,
    pub rest: Rest,
    /// Whether the open transaction is a sink's, and the job skips those.
    is_marked: bool,
    /// Of the transactions that have yet to commit.
    cut_short: VecDeque<CutShort>,
    survey: Arc<Survey>,
    owner: Owner,
    router: Router<'a>,
    /// The tables to which the open transaction did something that the stream cannot express.
    gaps: BTreeMap<TableName, Harm>,
    /// Earlier commits are streamed only for the proof.
    start: Lsn,
}

impl<'a, 'b> Dispatcher<'a, 'b> {
    pub fn new(
        driver: &'b mut Driver<'a>,
        survey: Arc<Survey>,
        owner: Owner,
        monitor: Monitor,
        proof: Proof,
    ) -> Result<Self> {
        let start = driver.coordinator.start().unwrap_or_default();
        Ok(Self {
            router: Router::new(driver.source, &survey, driver.coordinator.progress())?,
            transaction: TransactionBuilder::new(
                driver.source.require_full_identity,
                driver.coordinator.wants_whole_rows(),
            ),
            rereads: Rereads::new(driver),
            position: proof.start().map_or(start, |from| from.min(start)),
            publishing: JoinSet::new(),
            gaps: BTreeMap::new(),
            confirmable: None,
            is_torn: false,
            has_ddl: false,
            rest: Rest::new(driver.source),
            is_marked: false,
            cut_short: VecDeque::new(),
            driver,
            survey,
            owner,
            monitor,
            proof,
            start,
        })
    }

    pub async fn handle(&mut self, event: Event) -> Result<()> {
        if !matches!(event, Event::Changes { batch: None, .. }) {
            self.rest.end();
        }
        let decisions = self.driver.handle(event).await?;
        self.carry_out(decisions)
    }

    fn carry_out(&mut self, decisions: Vec<Decision>) -> Result<()> {
        for decision in decisions {
            match decision {
                Decision::Confirm(position) => {
                    let proved = self.proof.start().map_or(position, |it| it.min(position));
                    self.confirmable = self.driver.outlet.confirmable(proved);
                }
                Decision::Survey => self.monitor.look_again(),
                other => self.rereads.carry_out(other, &self.survey)?,
            }
        }
        Ok(())
    }

    pub async fn admit(&mut self, News { survey, findings, requests }: News) -> Result<()> {
        if survey.taken < self.survey.taken {
            if !requests.is_empty() || !self.driver.coordinator.is_caught_up() {
                self.monitor.look_again();
            }
            return Ok(());
        }
        self.driver.memory.heed(&findings)?;
        if let Some(name) = self.survey.publication_name.as_ref().filter(|_| survey.publication.is_none()) {
            return Err(Error::transient(format!("publication {name} was dropped")));
        }
        if self.driver.source.skips_marked {
            marks::check_streamed(&survey)?;
        }
        let horizon = slot::horizon(&mut self.driver.connection, self.driver.source).await?;
        let is_open = self.transaction.is_open();
        self.survey = survey;
        let decisions =
            self.driver.admit(&self.survey, &self.owner, requests, Some(horizon), is_open).await?;
        self.router = Router::new(self.driver.source, &self.survey, self.driver.coordinator.progress())?;
        // Only a checkpoint may precede the closing of a gap.
        if is_open {
            self.monitor.look_again()
        } else {
            self.publish()
        }
        self.carry_out(decisions)
    }

    /// Has the publication and the decoder brought in line with the survey, unless that is under way.
    pub fn publish(&mut self) {
        let Driver { source, control, connection, coordinator, blindness, .. } = &mut *self.driver;
        let plan = Publishing::plan(source, &self.survey, coordinator.progress());
        if let Some(plan) = plan.filter(|_| self.publishing.is_empty()) {
            let endpoint = connection.endpoint().clone();
            let work = async move { plan.run(&mut Connection::open(&endpoint).await?).await.map(drop) };
            self.publishing.spawn(control.activity.clone().within(work));
        }
        if let Some(work) = blindness.mend(connection.endpoint(), &source.slot) {
            self.publishing.spawn(control.activity.clone().within(work));
        }
    }

    pub fn note_published(&self, ended: Result<Result<()>, JoinError>) -> Result<()> {
        if !self.survey.tables.iter().all(|table| self.survey.is_published(table)) {
            self.monitor.look_again();
        }
        ended.map_err(Error::fatal)?
    }

    /// Notes that every commit before `position` has been streamed, and no other.
    #[inline]
    pub async fn reach(&mut self, position: Lsn) -> Result<()> {
        if let Some(cause) = self.proof.refute(position) {
            Box::pin(async {
                self.flush().await?;
                self.is_torn = true;
                self.driver.handle(Event::HistoryLost(cause.clone())).await
            })
            .await?;
            return Err(continuity::refusal(&cause));
        }
        self.position = self.position.max(position);
        Ok(())
    }

    #[inline]
    pub async fn begin(&mut self, commit: Option<Commit>) -> Result<()> {
        if let Some(commit) = commit.filter(|_| self.proof.start().is_some() && !self.transaction.is_open()) {
            let position = self.position;
            self.reach(commit.position).await?;
            // Some plugins tell only a place within the commit's record.
            self.position = position;
        }
        self.transaction.begin(commit)
    }

    /// Takes in a notice of the server's.
    pub fn note(&mut self, notice: &str) {
        tracing::debug!("the server notes: {notice}");
        self.cut_short.extend(CutShort::parse(notice));
    }

    /// Has the tables read again whose changes the server left out of the open transaction.
    async fn mend_cut_short(&mut self, missing: CutShort) -> Result<()> {
        // The tables are looked up by their files, which the catalog must show.
        catalog::wait_until_visible(&mut self.driver.connection, self.transaction.origin().xid).await?;
        let (changed, cause) = match missing.tables(&mut self.driver.connection).await {
            Ok(changed) => (Some(changed), "was changed".to_owned()),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => (None, format!("may have been changed ({error})")),
        };
        let harm =
            Harm::Gap(format!("{cause} after DDL in one transaction, which this decoder does not stream"));
        let followed = self.driver.coordinator.progress().iter().flat_map(Progress::tables);
        for (name, _) in
            followed.filter(|(_, table)| changed.as_ref().is_none_or(|it| it.contains(&table.oid)))
        {
            if self.wants(&name) {
                self.gaps.insert(name, harm.clone());
            }
        }
        Ok(())
    }

    #[inline]
    pub async fn commit(&mut self, end: Lsn) -> Result<()> {
        while let Some(missing) = self.cut_short.pop_front_if(|it| it.is_before(end)) {
            if !self.is_marked {
                Box::pin(self.mend_cut_short(missing)).await?;
            }
        }
        (self.has_ddl, self.is_marked) = (false, false);
        let had_changes = self.transaction.commit()?;
        if !self.gaps.is_empty() {
            Box::pin(self.report_gaps()).await?;
        }
        if had_changes {
            let origin = self.transaction.origin();
            self.proof.last =
                Some(LastCommit { position: Lsn(origin.commit), xid: origin.xid, time: origin.time });
        }
        self.reach(end).await
    }

    /// A change that no sink needs is not even looked at, so `resnapshot` gets past one that cannot be read.
    #[inline]
    pub async fn row(&mut self, change: &RowChange<'_>) -> Result<()> {
        let ordinal = self.transaction.count()?;
        if self.driver.source.skips_marked && change.relation.name == Marks::NAME {
            self.is_marked = true;
            if change.kind == ChangeKind::Update {
                self.rest.end();
            }
        }
        if self.is_marked {
            return Ok(());
        }
        let is_new = |route: &Route| change.new.is_some_and(|row| route.has_unknown_label(row));
        let is_in_doubt = self.router.known(change.relation).is_none_or(|route| route.is_some_and(is_new));
        if is_in_doubt {
            Box::pin(self.learn(change.relation)).await?;
        }
        let (Driver { source, connection, coordinator, .. }, origin) =
            (&mut *self.driver, self.transaction.origin());
        let is_wanted = |name| {
            origin.commit >= self.start.0 && coordinator.wants(name, origin) && !is_gap(self.gaps.get(name))
        };
        let Some(route) =
            self.router.known(change.relation).flatten().filter(|route| is_wanted(route.table.name()))
        else {
            return Ok(());
        };
        let is_mended = || route.captured.as_ref().is_some_and(|now| now.identity_columns.is_none());
        if source.follows_schema && self.transaction.lacks_identity(route, change) && is_mended() {
            self.gaps.insert(
                route.table.name().clone(),
                Harm::Gap("did not log old rows whole for a while".into()),
            );
            return Ok(());
        }
        if self.has_ddl && change.kind == ChangeKind::Update {
            let cause = "was updated or rewritten after DDL, and a publication of DDL does not tell which";
            self.gaps.insert(route.table.name().clone(), Harm::Gap(cause.into()));
            return Ok(());
        }
        if is_in_doubt && is_new(route) {
            self.gaps.insert(
                route.table.name().clone(),
                Harm::Values("has an enum value that was renamed".into()),
            );
        }
        self.transaction.row(connection, route, change, ordinal).await
    }

    fn wants(&self, name: &TableName) -> bool {
        let origin = self.transaction.origin();
        origin.commit >= self.start.0
            && self.driver.coordinator.wants(name, origin)
            && !is_gap(self.gaps.get(name))
    }

    /// Finds the relation's route, unless its table is not wanted just now. A plugin describes a relation
    /// anew after DDL, so this is where the catalog is read again before a change can be misread.
    async fn learn(&mut self, relation: &Arc<Relation>) -> Result<()> {
        if self.router.owner(relation).is_some_and(|name| !self.wants(name)) {
            return Ok(());
        }
        if relation.oid.is_none() && self.router.owner(relation).is_none() {
            self.suspect_renamed_schema(relation).await?;
        }
        if self.is_past_survey(relation).await? {
            self.handle(Event::Pausing).await?;
            let batch = self.transaction.take_all();
            self.pass_on(batch).await?;
            let Driver { source, connection, memory, .. } = &mut *self.driver;
            let news = News::gather(connection, source, memory.tables.as_ref(), Vec::new()).await?;
            self.admit(news).await?;
        }
        if self.router.known(relation).is_none()
            && self.router.owner(relation).is_none_or(|name| self.wants(name))
        {
            self.router.learn(&mut self.driver.connection, relation).await?;
        }
        Ok(())
    }

    /// Where a plugin sends only names, a captured table's name in a schema that is gone may be that very table.
    async fn suspect_renamed_schema(&mut self, relation: &Relation) -> Result<()> {
        let has_schema = |listed: &[Listed]| listed.iter().any(|table| table.schema == relation.schema);
        let has_name =
            |table: &&Arc<Captured>| table.stores().iter().any(|store| store.name == relation.name);
        let namesakes: Vec<_> =
            self.survey.tables.iter().filter(has_name).map(|table| table.name().clone()).collect();
        if namesakes.is_empty() || has_schema(&self.survey.listed) {
            return Ok(());
        }
        catalog::wait_until_visible(&mut self.driver.connection, self.transaction.origin().xid).await?;
        if !has_schema(&catalog::list_tables(&mut self.driver.connection).await?) {
            let harm =
                Harm::Unproven(format!("may have been in a schema called {} for a while", relation.schema));
            self.gaps.extend(namesakes.into_iter().map(|name| (name, harm.clone())));
        }
        Ok(())
    }

    /// Whether the open transaction may have seen DDL on the relation that the survey has not.
    async fn is_past_survey(&mut self, relation: &Relation) -> Result<bool> {
        let (origin, connection) = (self.transaction.origin(), &mut self.driver.connection);
        let relations = self.router.relations_behind(relation);
        if relations.is_empty() || self.survey.visibility.covers(Lsn(origin.commit), origin.xid) {
            return Ok(false);
        }
        catalog::wait_until_visible(connection, origin.xid).await?;
        Ok(!Stamps::read(connection, relations).await?.agree_with(&self.survey.stamps))
    }

    pub async fn truncate(&mut self, relations: &[Arc<Relation>]) -> Result<()> {
        for relation in relations {
            let ordinal = self.transaction.count()?;
            self.learn(relation).await?;
            let table = self.router.known(relation).flatten().map(|route| Arc::clone(&route.table));
            let Some(table) = table.filter(|table| self.wants(table.name())) else { continue };
            let name = table.name();
            self.handle(Event::Truncated { table: name.clone(), xid: self.transaction.origin().xid }).await?;
            match self.driver.source.truncates {
                _ if self.is_marked || self.transaction.has_just_truncated(name) => {}
                TruncateMode::Include if self.router.empties(name, relations) => {
                    self.transaction.truncate(&table, ordinal)
                }
                TruncateMode::Include => {
                    _ = self.gaps.insert(name.clone(), Harm::Gap("has a partition that was truncated".into()))
                }
                TruncateMode::Skip => {
                    tracing::warn!(
                        "{name} was truncated; as truncate.handling.mode is skip, the sinks keep its rows"
                    )
                }
                TruncateMode::Fail => {
                    return Err(Error::fatal(format!(
                        "{name} was truncated at {}, and truncate.handling.mode is fail. Set it to include or skip to go on",
                        Lsn(self.transaction.origin().commit),
                    )));
                }
            }
        }
        Ok(())
    }

    async fn report_gaps(&mut self) -> Result<()> {
        self.flush().await?;
        for (table, harm) in std::mem::take(&mut self.gaps) {
            self.handle(Event::Gap { table, harm, transaction: self.transaction.origin().into() }).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let batch = self.transaction.take();
        self.pass_on(batch).await
    }

    async fn pass_on(&mut self, batch: Result<Option<Batch>>) -> Result<()> {
        self.is_torn = true;
        let batch = batch?.map(Arc::new);
        let time = batch.as_ref().and_then(|batch| Some(batch.changes().next_back()?.origin().time));
        if let Some(batch) = &batch {
            if let Some(standbys) =
                self.driver.anchors.standbys.as_ref().filter(|_| self.transaction.take_read_back())
            {
                standbys.catch_up(&mut self.driver.connection).await?;
            }
            self.driver.outlet.throttle(batch).await;
        }
        self.handle(Event::Changes { batch, position: self.position, last: self.proof.last }).await?;
        self.driver.memory.gauges.note_position(self.position, self.driver.outlet.checkpoint_due(), time);
        self.is_torn = false;
        Ok(())
    }
}

/// After a gap the table's changes are of no use, since it is read again.
fn is_gap(harm: Option<&Harm>) -> bool {
    matches!(harm, Some(Harm::Gap(_)))
}
