//! Sends each change to its table, its staging table, a journal or the queue, after any DDL that it needs.

use std::sync::Arc;

use super::{Session, stages_reloads};
use crate::model::{Change, ChangeKind, Result, Table};
use crate::sink::jdbc::apply;
use crate::sink::jdbc::mapping::Mapping;
use crate::sink::jdbc::runs::Runs;
use crate::sink::jdbc::shard::Carry;
use crate::sink::jdbc::tables::needs_ddl;

impl Session {
    pub(super) async fn write_changes(&mut self, mut changes: &[Change<'_>]) -> Result<()> {
        let may_alter = !self.link.ddl_commits();
        while !changes.is_empty() && self.queue.is_empty() {
            changes = &changes[self.write_stretch(changes, may_alter).await?..];
            if !may_alter {
                break;
            }
        }
        if changes.is_empty() { Ok(()) } else { self.queue.push(&mut self.link, changes).await }
    }

    /// Writes changes up to one that a table must be altered for to follow its source, and returns how many.
    /// With `may_alter` the first may be such a one.
    pub(super) async fn write_stretch(&mut self, changes: &[Change<'_>], may_alter: bool) -> Result<usize> {
        let (follows, stages) = (self.options.follows_schema, stages_reloads(&self.options));
        let is_reload =
            |change: &Change<'_>| change.kind() == ChangeKind::Truncate && change.is_snapshot() && stages;
        // All other DDL comes first, when MySQL is least likely to be inside a transaction.
        let (mut runs, mut held, mut loaded) =
            (Runs::default(), Vec::<Change<'_>>::new(), Vec::<Arc<Mapping>>::new());
        let (mut taken, mut staged) = (0, Vec::new());
        while let Some(&(mut change)) = changes.get(taken) {
            let (kind, table, name) = (change.kind(), change.table(), change.table().source_name());
            let may_alter = may_alter && taken == 0;
            let previous = change.previous_table().map(|table| &**table);
            let is_marker = matches!(kind, ChangeKind::Schema | ChangeKind::Loaded) || is_reload(&change);
            if follows
                && !may_alter
                && is_marker
                && (kind != ChangeKind::Loaded || self.reloads.staging(name).is_some())
            {
                break;
            }
            taken += 1;
            if let Some(old) = previous.filter(|old| old.source_name() != name && follows) {
                let is_whole = !self.reloads.is_merging(old.source_name())
                    && self.reloads.staging(old.source_name()).is_none();
                self.waiting.expect_none(old.source_name())?;
                self.tables.meet_if_known(&mut self.link, old).await?;
                self.reloads.abandon(&mut self.link, old.source_name()).await?;
                self.reloads.abandon(&mut self.link, name).await?;
                self.tables.rename(&mut self.link, old, table, is_whole).await?;
            }
            if self.tables.is_stale(name) {
                continue;
            }
            // Such a schema change only tells what the reload replaces.
            if let Some(&next) = changes.get(taken).filter(|next| {
                kind == ChangeKind::Schema && is_reload(next) && next.table().source_name() == name
            }) {
                (change, taken) = (next, taken + 1);
            }
            if change.kind() == ChangeKind::Truncate {
                self.tables.meet(&mut self.link, table).await?;
                self.tables.check_truncate(&mut self.link, table).await?;
            }
            if is_reload(&change) {
                held.retain(|change| change.table().source_name() != name);
                loaded.retain(|mapping| mapping.source.source_name() != name);
                runs.end_run();
                match self.begin_reload(change, previous).await? {
                    Some(mapping) => runs.push(mapping, change),
                    None => staged.push(name),
                }
                continue;
            }
            if self.reloads.is_merging(name) {
                held.extend((kind != ChangeKind::Loaded).then_some(change));
                continue;
            }
            let known =
                self.tables.mapping(change).filter(|it| !(follows && (is_marker || needs_ddl(it, change))));
            // A run is applied table by table, so it must hold only one shape of each.
            if known.is_none() {
                if self.tables.is_mapped(table) {
                    runs.end_run();
                }
                self.tables.meet(&mut self.link, table).await?;
            }
            let mut mapping = match known {
                Some(mapping) => mapping,
                None if !self.tables.follows(&mut self.link, table)? => match self.tables.mapping(change) {
                    Some(mapping) => mapping,
                    None => self.tables.map(&mut self.link, change, None).await?,
                },
                None => match self.follow(change, may_alter).await? {
                    Some(mapping) => mapping,
                    None if may_alter => continue,
                    None => {
                        taken -= 1;
                        break;
                    }
                },
            };
            // The merge waits for the rest of these changes: in mid-transaction, a constraint
            // that the source deferred need not hold.
            let merge = loaded
                .iter()
                .position(|it| it.source.source_name() == name)
                .map(|index| loaded.remove(index));
            if kind == ChangeKind::Loaded || merge.is_some() {
                loaded.push(Arc::clone(&mapping));
            }
            if kind == ChangeKind::Schema
                && mapping.shard.is_some()
                && self.carries_rows(&mapping, previous)?
            {
                runs.push(Arc::clone(&mapping), change);
            }
            if (!self.options.alters_tables() || mapping.shard.is_some())
                && let Some(staging) = self.reloads.staging(name)
            {
                mapping = staging.redirect(&mut self.link, mapping).await?;
            }
            if !is_marker {
                runs.push(mapping, change);
            }
        }
        self.has_moved_rows |= runs.has_move();
        for run in &runs.finish() {
            apply::apply(self.link.transaction().await?, &self.options, run, &mut self.waiting).await?;
            for table in run.chunk_by(|left, right| Arc::ptr_eq(&left.mapping, &right.mapping)) {
                self.tables.note_written(&mut self.link, &table[0].mapping);
            }
        }
        staged.into_iter().for_each(|table| drop(self.waiting.take(table)));
        self.reloads.hold(&mut self.link, &held).await?;
        for mapping in loaded {
            self.reloads.end(&mut self.link, &mapping, false).await?;
        }
        self.reloads.drop_spent(&mut self.link).await.map(|()| taken)
    }

    /// Whether a shard's rows are to be [carried](Carry) into its new shape. If they cannot be, it is read again.
    fn carries_rows(&mut self, mapping: &Mapping, previous: Option<&Table>) -> Result<bool> {
        // A Kafka source does not know what its earlier messages had.
        if !stages_reloads(&self.options) {
            return Ok(false);
        }
        let is_staged = self.reloads.staging(mapping.source.source_name()).is_some();
        match previous.map(|previous| Carry::new(&self.options, previous, mapping)) {
            Some(carry) if is_staged && carry.only_adds() => Ok(false),
            Some(carry) if !is_staged && carry.is_simple() => Ok(true),
            _ => {
                let cause = "its values cannot be moved to their new columns";
                self.tables.give_up(&mut self.link, &mapping.source, cause).map(|()| false)
            }
        }
    }

    /// Returns the mapping to apply the truncate with, if the rows cannot be staged.
    async fn begin_reload(
        &mut self,
        change: Change<'_>,
        replaced: Option<&Table>,
    ) -> Result<Option<Arc<Mapping>>> {
        let (Self { options, link, tables, checkpoint, reloads, .. }, table) = (self, change.table());
        reloads.abandon(link, table.source_name()).await?;
        tables.refresh(link, table).await?;
        if tables.follows(link, table)? {
            let target = tables.begin_reload(link, table, replaced).await?;
            reloads.begin_in_copy(link, table.source_name(), &target).await?;
            let staging = reloads.staging(table.source_name()).map(|staging| &staging.name);
            return tables.follow(link, table, None, staging, true).await.map(|_| None);
        }
        let mapping = tables.map(link, change, replaced).await?;
        if let Some(replaced) = replaced.filter(|_| mapping.shard.is_some())
            && let Some(sql) = Carry::new(options, replaced, &mapping).only_vacating().sql()?
        {
            link.transaction().await?.execute(&sql).await?;
            tables.note_written(link, &mapping);
        }
        Ok((!reloads.begin(link, checkpoint, &mapping).await?).then_some(mapping))
    }

    /// Alters what the change needs altered. `None` if that must wait for `may_alter`, or else if nothing is
    /// left to do for the change.
    async fn follow(&mut self, change: Change<'_>, may_alter: bool) -> Result<Option<Arc<Mapping>>> {
        let (Self { link, tables, reloads, .. }, table) = (self, change.table());
        let staging = reloads.staging(table.source_name()).map(|staging| staging.name.clone());
        if let Some(staging) = staging.as_ref().filter(|_| change.kind() == ChangeKind::Loaded) {
            let (mapping, is_urgent) = tables.end_reload(link, table, staging).await?;
            reloads.end(link, &mapping, is_urgent).await?;
            if !link.ddl_commits() {
                tables.add_owed_keys(link).await?;
            }
            return Ok(None);
        }
        let previous = change.previous_table().map(|table| &**table);
        match tables.follow(link, table, previous, staging.as_ref(), may_alter).await? {
            Some(mapping) if needs_ddl(&mapping, change) && may_alter => {
                tables.make_room(link, &mapping, change, staging.as_ref()).await?;
                tables.follow(link, table, None, staging.as_ref(), true).await
            }
            mapping => Ok(mapping.filter(|mapping| !needs_ddl(mapping, change))),
        }
    }
}
