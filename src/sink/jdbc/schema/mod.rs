//! `copy_schema`: gives the target the source's types, sequences, defaults, partitions, indexes and constraints.
//!
//! ```text
//! source's catalog ─► plan ─► objects ─► those that the inventory lacks ─► the first way that works
//! ```
//!
//! Each step compares two catalogs, so it can be repeated after a crash, and by another process. The target
//! itself decides what it can take, and what it refuses is reported by name.
//!
//! The stream is behind the catalog. So a constraint is built only once the rows are of one moment, and that
//! moment is past the look at the catalog: from then on the source has kept it too. If the source drops it
//! later, the sink finds that out at the first refusal, drops its own, and has the job try again.

mod carried;
mod copy;
mod drift;
mod guards;
mod index;
mod inventory;
mod meaning;
#[cfg(feature = "mysql")]
mod mysql;
mod object;
mod others;
mod partitions;
mod plan;
mod postgres;
mod rehearsal;
mod rewrite;
mod sequences;
mod switch;

use std::sync::Arc;

pub use self::carried::Carried;
use self::inventory::Inventory;
pub use self::object::Gap;
use self::object::{Id, Kind, Object};
use self::plan::Plan;
pub use self::rehearsal::rehearse;
pub use self::switch::Switch;
use super::catalog::TargetName;
use super::link::Link;
use super::records::Records;
use super::sqlstate::is_about_rows;
use crate::job::JdbcSink;
use crate::model::{Error, ErrorKind, Lsn, Result, Table};
use crate::server::schema::Schema;
use crate::server::{Connection, catalog};

pub struct Carrier {
    plan: Plan,
    inventory: Inventory,
    carried: Carried,
    /// Where the source's WAL ended after its catalog was read.
    pub position: Lsn,
    /// Whether anything has been made or dropped.
    has_changed: bool,
    /// Why the target lacks a partition, which rows may be refused for.
    pub obstacle: Option<String>,
}

impl Carrier {
    /// Looks at both catalogs. Changes nothing.
    pub async fn read(options: &Arc<JdbcSink>, link: &mut Link, tables: &[Arc<Table>]) -> Result<Self> {
        let endpoint = options
            .source
            .as_ref()
            .ok_or_else(|| Error::invalid_job("only a database has a schema to copy"))?;
        let mut source = Connection::open(endpoint).await?;
        let schema =
            Schema::read(&mut source, &Vec::from_iter(tables.iter().filter_map(|table| table.id()))).await;
        let schema = Arc::new(schema.map_err(|error| error.context("cannot read the source's schema"))?);
        let position = catalog::flushed_wal_position(&mut source).await?;
        let target = link.outside_if_ddl_commits().await?;
        let occupied = Inventory::names_in_use(target).await?;
        let plan = Plan::new(options, target, schema, tables, Some(&occupied))?;
        let inventory = Inventory::read(target, &plan.targets()).await?;
        Ok(Self {
            plan,
            inventory,
            carried: Carried::read(options, target).await?,
            position,
            has_changed: false,
            obstacle: None,
        })
    }

    /// Drops what the source no longer has, and makes what rows need. Returns whether the target has changed.
    pub async fn prepare(&mut self, link: &mut Link, records: &Records) -> Result<bool> {
        self.carried.create_table(link.outside().await?).await?;
        self.drop_obsolete(link).await?;
        let mut objects = self.plan.shared_objects(&self.inventory);
        self.make(link, objects.iter().filter(|object| object.is_early)).await?;
        // A transaction in progress may hold locks on the other tables, and have rows pending for them.
        if !link.in_transaction() {
            objects = self.table_objects(records);
            let (partitions, rest): (Vec<_>, Vec<_>) =
                objects.iter().filter(|it| it.is_early).partition(|it| it.id.kind == Kind::Partition);
            self.make(link, rest).await?;
            self.obstacle = self.make(link, partitions).await?.into_iter().next().map(|gap| gap.text);
        }
        Ok(std::mem::take(&mut self.has_changed))
    }

    /// Whether the plan has the table in this very shape.
    pub fn knows(&self, table: &Table) -> bool {
        table.id().and_then(|oid| self.plan.tables.get(&oid)).is_some_and(|it| it.layout() == table.layout())
    }

    /// Creates the table's target. Returns false if the source has no one schema for it.
    pub async fn create(&mut self, link: &mut Link, table: &Table, name: &TargetName) -> Result<bool> {
        let Some(oid) = table.id() else { return Ok(false) };
        let copy = self.plan.copy(&self.inventory, oid).filter(|copy| copy.name == name && self.knows(table));
        let Some(ways) = copy.map(|copy| copy.creation()).transpose()? else { return Ok(false) };
        let was_idle = !link.in_transaction();
        first_way(link, &ways).await??;
        self.inventory.add_tables(link.outside_if_ddl_commits().await?, &[name]).await?;
        let objects =
            Vec::from_iter(self.plan.copy(&self.inventory, oid).iter().flat_map(|copy| copy.objects(true)));
        for object in objects.iter().filter(|it| it.id.kind == Kind::Generated && self.inventory.has(it)) {
            self.carried.set(link, &object.id, object.origin.as_ref()).await?;
        }
        self.make(link, objects.iter().filter(|object| object.is_early)).await?;
        if was_idle { link.commit().await.map(|()| true) } else { Ok(true) }
    }

    /// Takes the right to [`build`](Self::build), unless another process has it.
    pub async fn try_lock(options: &JdbcSink, link: &mut Link) -> Result<bool> {
        link.target().try_lock(lock_key(options)).await
    }

    pub async fn unlock(options: &JdbcSink, link: &mut Link) -> Result<()> {
        link.target().unlock(lock_key(options)).await
    }

    /// Makes all that the target lacks, and returns what it would not take. Not to be called in a transaction.
    pub async fn build(
        &mut self,
        link: &mut Link,
        records: &Records,
        with_foreign_keys: bool,
    ) -> Result<Vec<Gap>> {
        self.look_again(link).await?;
        let shared = self.plan.shared_objects(&self.inventory);
        let mut gaps = self.make(link, &shared).await?;
        // A new type takes the column's default with it.
        for is_of_types in [true, false] {
            if std::mem::take(&mut self.has_changed) {
                self.look_again(link).await?;
            }
            let mut objects = self.table_objects(records);
            objects.retain(|it| (it.id.kind <= Kind::Partition) == is_of_types);
            objects.retain(|it| with_foreign_keys || it.id.kind != Kind::ForeignKey);
            let mut indexed = Vec::from_iter(
                objects
                    .iter()
                    .filter(|it| it.id.kind >= Kind::Index && it.ways.is_ok() && !self.inventory.has(it))
                    .map(|it| &it.id.on),
            );
            gaps.extend(self.make(link, &objects).await?);
            indexed.sort();
            indexed.dedup();
            for table in indexed {
                // The planner passes over indexes on a table that it takes for empty.
                let verb = if self.plan.server.is_some() { "ANALYZE" } else { "ANALYZE TABLE" };
                let analyzed =
                    link.target().execute(&format!("{verb} {}", self.plan.dialect.table(table))).await;
                analyzed.err().filter(Error::is_retryable).map_or(Ok(()), Err)?;
            }
        }
        self.look_again(link).await.map(|()| gaps)
    }

    /// Whether another process has made or dropped something since this one looked.
    pub async fn is_outdated(&self, link: &mut Link) -> Result<bool> {
        Ok(Carried::read(&self.plan.options, link.target()).await? != self.carried)
    }

    async fn look_again(&mut self, link: &mut Link) -> Result<()> {
        self.inventory = Inventory::read(link.target(), &self.plan.targets()).await?;
        self.carried = Carried::read(&self.plan.options, link.target()).await?;
        Ok(())
    }

    /// Of the tables that the target has, in the order in which they are made.
    fn table_objects(&self, records: &Records) -> Vec<Object> {
        let copies =
            self.plan.copies(&self.inventory).filter(|copy| self.inventory.tables.contains_key(copy.name));
        let mut objects = Vec::from_iter(copies.flat_map(|copy| copy.objects(records.is_created(copy.name))));
        objects.sort_by_key(|object| object.id.kind);
        objects
    }

    /// Each is a transaction of its own, unless one is open.
    async fn make<'o>(
        &mut self,
        link: &mut Link,
        objects: impl IntoIterator<Item = &'o Object> + Send,
    ) -> Result<Vec<Gap>> {
        let (objects, was_idle, mut gaps) = (Vec::from_iter(objects), !link.in_transaction(), Vec::new());
        for object in objects {
            let is_there = self.inventory.has(object);
            if is_there && (!object.overrides || self.carried.entries.contains_key(&object.id)) {
                continue;
            }
            let outcome = match &object.ways {
                Err(why) => Err(Error::fatal(why)),
                // No transaction may use a label that it has added.
                Ok(ways) if object.id.kind == Kind::Label => {
                    match link.outside().await?.execute(&ways.concat()).await {
                        Err(error) if error.is_retryable() => return Err(error),
                        outcome => outcome.map(drop),
                    }
                }
                Ok(ways) => {
                    if !object.is_early {
                        tracing::info!("building {}", object.title);
                    }
                    first_way(link, ways).await?
                }
            };
            match outcome {
                Ok(()) => {
                    self.has_changed = true;
                    self.inventory.add(object.id.clone());
                    if object.origin.is_some() {
                        self.carried.set(link, &object.id, object.origin.as_ref()).await?;
                    }
                }
                Err(_) if is_there => {}
                Err(error) => gaps.push(refusal(object, &error)),
            }
            if was_idle {
                link.commit().await?;
            }
        }
        Ok(gaps)
    }

    async fn drop_obsolete(&mut self, link: &mut Link) -> Result<()> {
        let (origins, source) = (self.plan.origins(), &self.plan.source);
        let targets = std::collections::HashSet::<_>::from_iter(self.plan.targets());
        // A table that has left the job, or the source, keeps what does not bind the others.
        let is_followed = |id: &Id, owner: u32| {
            id.kind == Kind::ForeignKey
                || source.tables.contains_key(&owner)
                || source.user_type(owner).is_some()
                || targets.contains(&id.on)
        };
        let entries = self.carried.entries.iter();
        let obsolete =
            entries.filter(|(id, origin)| !origins.contains(origin) && is_followed(id, origin.owner));
        let obsolete = Vec::from_iter(obsolete.map(|(id, _)| id.clone()));
        self.drop_all(link, obsolete).await
    }

    async fn drop_all(&mut self, link: &mut Link, mut ids: Vec<Id>) -> Result<()> {
        ids.sort_by_key(|id| std::cmp::Reverse(id.kind));
        let was_idle = !link.in_transaction();
        for id in &ids {
            // The table may have followed a rename since.
            let owner =
                self.carried.entries.get(id).and_then(|origin| self.plan.copy(&self.inventory, origin.owner));
            let places = [Some(id.on.clone()), owner.map(|copy| copy.name.clone())].into_iter().flatten();
            let ways =
                Vec::from_iter(places.map(|on| {
                    self.plan.speller().drop(&self.plan, &self.inventory, &Id { on, ..id.clone() })
                }));
            // It may have gone with its column.
            if first_way(link, &ways).await?.is_ok() {
                tracing::info!("following the source's schema: {}", ways[0]);
            }
            self.carried.set(link, id, None).await?;
            self.has_changed = true;
            if was_idle {
                link.commit().await?;
            }
        }
        if !ids.is_empty() {
            self.inventory =
                Inventory::read(link.outside_if_ddl_commits().await?, &self.plan.targets()).await?;
        }
        Ok(())
    }
}

/// Each sink has its own, since a lock on MySQL holds for the whole server.
fn lock_key(options: &JdbcSink) -> u32 {
    let schema = options.fixed_schema().unwrap_or_default();
    crc32fast::hash(format!("build {} {schema}", options.source_id).as_bytes())
}

/// What the target cannot say is only reported. What its rows or the sink's rights stand in the way of is a fault.
fn refusal(object: &Object, error: &Error) -> Gap {
    let mut gap = Gap::of(object, &error.to_string());
    gap.is_blocking |= is_about_rows(error) || error.kind() == ErrorKind::InvalidJob;
    gap
}

/// Runs the statements until one works, and otherwise returns why the last did not. The outer error is one that
/// the transaction does not survive.
async fn first_way(link: &mut Link, ways: &[String]) -> Result<Result<()>> {
    let mut outcome = Ok(());
    for (place, sql) in ways.iter().enumerate() {
        if ways[..place].contains(sql) {
            continue;
        }
        outcome = link.try_ddl(sql).await?;
        if outcome.is_ok() {
            break;
        }
    }
    Ok(outcome)
}
