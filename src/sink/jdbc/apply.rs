//! Writes a run of changes with a few statements for each table.
//!
//! Folding reorders changes, and the cheapest statements assume that nothing is replayed. Rather
//! than pay for the rare cases always, the run is tried under a savepoint, and if the target
//! refuses it, again with the next [`Tactic`]. When none works it is cut in two, and the halves are
//! applied in turn. In the limit that is the source's own order, and a single change that is still
//! refused is the one to report.

use std::collections::HashMap;
use std::sync::Arc;

use super::fold::{Image, Net, fold, require_key};
use super::form::Field;
use super::mapping::{Mapping, Repeats};
use super::refusal;
use super::runs::Step;
use super::shard::waiting::{Held, Waiting};
use super::shard::{self, Carry};
use super::sql::Sql;
use super::sqlstate::{UNIQUE_VIOLATION, is_about_rows};
use super::statement::Statement;
use super::target::Target;
use crate::job::JdbcSink;
use crate::model::{Change, ChangeKind, Datum, Result, Row, TableName};

#[derive(Clone, Copy, PartialEq)]
enum Tactic {
    /// Bulk-load the inserts.
    Load,
    /// Upsert them: some of their keys are there already. Those that another shard holds wait.
    Upsert,
    /// Take the changed rows out and put them back together: they trade unique values.
    Lift,
}

pub async fn apply(
    target: &mut dyn Target,
    options: &JdbcSink,
    run: &[Step<'_>],
    waiting: &mut Waiting,
) -> Result<()> {
    let mut writer = Writer { target, options, held: Vec::new() };
    let mut parts = vec![run];
    while let Some(steps) = parts.pop() {
        match (writer.try_each_tactic(steps, waiting).await, steps) {
            (Ok(()), _) => writer.held.drain(..).for_each(|(shard, held)| waiting.put(&shard, held)),
            (Err(error), _) if !is_about_rows(&error) => return Err(error),
            (Err(error), [step]) => return Err(refusal::explain(writer.target, step, error).await),
            (Err(_), _) => {
                let (first, second) = steps.split_at(steps.len() / 2);
                parts.extend([second, first]);
            }
        }
    }
    Ok(())
}

struct Writer<'a> {
    target: &'a mut dyn Target,
    options: &'a JdbcSink,
    /// The rows that each shard has waiting, if this try succeeds.
    held: Vec<(TableName, Held)>,
}

impl Writer<'_> {
    async fn try_each_tactic(&mut self, steps: &[Step<'_>], waiting: &Waiting) -> Result<()> {
        let mut tactic = Tactic::Load;
        loop {
            self.target.savepoint().await?;
            self.held.clear();
            let written = self.write(steps, tactic, waiting).await;
            let Err(error) = self.target.end_savepoint(written).await? else { return Ok(()) };
            tactic = match tactic {
                _ if error.sqlstate() != Some(UNIQUE_VIOLATION) => return Err(error),
                Tactic::Load => Tactic::Upsert,
                Tactic::Upsert if steps.iter().any(|step| can_lift(&step.mapping)) => Tactic::Lift,
                _ => return Err(error),
            };
        }
    }

    async fn write(&mut self, steps: &[Step<'_>], tactic: Tactic, waiting: &Waiting) -> Result<()> {
        if let [step] = steps
            && self.write_alone(step, waiting).await.map_err(|error| refusal::place(error, &step.mapping))?
        {
            return Ok(());
        }
        let mut nets = Vec::new();
        for (mapping, mut changes) in by_table(steps) {
            if mapping.shard.is_some() {
                changes.splice(..0, waiting.before(mapping)?);
            }
            nets.push((mapping, fold(mapping, &changes, tactic != Tactic::Load)?));
        }
        // Parents tend to be written before their children, and deleted after them.
        for (mapping, net) in nets.iter().rev() {
            self.delete(mapping, &net.deletes).await.map_err(|error| refusal::place(error, mapping))?;
        }
        for (mapping, net) in &mut nets {
            let written = async {
                self.sort_out(mapping, net, tactic).await?;
                self.put(mapping, net, tactic).await
            };
            written.await.map_err(|error| refusal::place(error, mapping))?;
        }
        Ok(())
    }

    /// Writes the step if it is one that cannot be folded, and returns whether it is.
    async fn write_alone(&mut self, step: &Step<'_>, waiting: &Waiting) -> Result<bool> {
        let Step { mapping, change, .. } = step;
        let shard = mapping.source.source_name();
        match change.kind() {
            ChangeKind::Truncate if mapping.shard.is_some() => {
                let own_rows = shard::owned_by(&mapping.label);
                self.target.execute(&format!("DELETE FROM {} WHERE {own_rows}", mapping.own)).await?;
                self.held.push((shard.clone(), Held::new(mapping, Vec::new())?));
            }
            ChangeKind::Truncate => _ = self.target.execute(&mapping.target.clearing(&mapping.own)).await?,
            ChangeKind::Schema => {
                waiting.expect_none(shard)?;
                if let Some(previous) = change.previous_table()
                    && let Some(sql) = Carry::new(self.options, previous, mapping).sql()?
                {
                    self.target.execute(&sql).await?;
                }
            }
            _ if let Some((before, after)) = step.partial_move() => {
                waiting.expect_none(shard)?;
                self.move_row(mapping, Image::new(before), after).await?;
            }
            _ if let Some(before) = step.partial_match() => {
                self.change_match(mapping, before, change.after()).await?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// In a merged table, takes over the rows that are no shard's, and leaves out those that must wait.
    async fn sort_out(&mut self, mapping: &Mapping, net: &mut Net<'_>, tactic: Tactic) -> Result<()> {
        if mapping.shard.is_none() {
            return Ok(());
        }
        self.claim(mapping, net.patches.iter().chain(&net.upserts), true).await?;
        if !loads_inserts(mapping, tactic) || !mapping.may_collide() {
            self.claim(mapping, net.inserts.iter().chain(&net.newcomers), false).await?;
        }
        let mut blocked = Vec::new();
        if tactic != Tactic::Load && mapping.may_collide() {
            for images in [&mut net.upserts, &mut net.newcomers, &mut net.inserts] {
                let holders = shard::holders(self.target, mapping, images).await?;
                for (image, holder) in std::mem::take(images).into_iter().zip(holders) {
                    match holder {
                        Some(holder) => blocked.push((image, holder)),
                        None => images.push(image),
                    }
                }
            }
        }
        self.held.push((mapping.source.source_name().clone(), Held::new(mapping, blocked)?));
        Ok(())
    }

    async fn claim<'i>(
        &mut self,
        mapping: &Mapping,
        images: impl IntoIterator<Item = &'i Image<'i>> + Send,
        is_known: bool,
    ) -> Result<()> {
        if mapping.shard.is_none() || mapping.key.is_empty() {
            return Ok(());
        }
        shard::claim(self.target, mapping, self.options.batch_size, &Vec::from_iter(images), is_known).await
    }

    async fn note_missing(&mut self, mapping: &Mapping, expected: usize, found: u64) -> Result<()> {
        if found < expected as u64 && mapping.shard.is_some() {
            shard::refuse_unclaimed(self.target, mapping).await?;
        }
        warn_of_missing(mapping, expected, found);
        Ok(())
    }

    async fn delete(&mut self, mapping: &Mapping, images: &[Image<'_>]) -> Result<()> {
        let sql = Sql::new(mapping);
        if !mapping.key.is_empty() {
            self.claim(mapping, images, true).await?;
            return self.run(&sql.delete(), &Vec::from_iter(images)).await.map(drop);
        }
        for (mut fields, images) in by_present_fields(mapping, images) {
            fields.retain(|field| mapping.identifies(field));
            let found = self.run(&sql.delete_one_each(&fields), &images).await?;
            self.note_missing(mapping, images.len(), found).await?;
        }
        Ok(())
    }

    async fn put(&mut self, mapping: &Mapping, net: &Net<'_>, tactic: Tactic) -> Result<()> {
        let sql = Sql::new(mapping);
        if tactic == Tactic::Lift && can_lift(mapping) || self.changes_fixed(mapping, net, tactic).await? {
            self.lift(mapping, net).await?;
        }
        // Updates go first, since they may free a unique value for an insert.
        for (fields, images) in by_present_fields(mapping, &net.patches) {
            if let Some(update) = sql.update(&fields) {
                let found = self.run(&update, &images).await?;
                warn_of_missing(mapping, images.len(), found);
            }
        }
        self.upsert(mapping, &net.upserts).await?;
        for (fields, images) in by_present_fields(mapping, &net.newcomers) {
            sql.insert(&fields).load(self.target, self.options.batch_size, &images).await?;
            if !mapping.key_is_unique
                && sql.repeated().finds_any(self.target, self.options.batch_size, &images).await?
            {
                return Err(refusal::of_repeat(mapping, None));
            }
        }
        if !loads_inserts(mapping, tactic) {
            return self.upsert(mapping, &net.inserts).await;
        }
        for (fields, images) in by_present_fields(mapping, &net.inserts) {
            sql.insert(&fields).load(self.target, self.options.batch_size, &images).await?;
        }
        Ok(())
    }

    /// Whether a row gets another value in a column that only an insert can set.
    async fn changes_fixed(&mut self, mapping: &Mapping, net: &Net<'_>, tactic: Tactic) -> Result<bool> {
        if !mapping.fields.iter().any(|field| field.column.is_fixed) {
            return Ok(false);
        }
        let inserts = net.inserts.iter().filter(|_| !loads_inserts(mapping, tactic));
        for (fields, images) in
            by_present_fields(mapping, net.patches.iter().chain(&net.upserts).chain(inserts))
        {
            if let Some(query) = Sql::new(mapping).changes_fixed(&fields)
                && query.finds_any(self.target, self.options.batch_size, &images).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn upsert(&mut self, mapping: &Mapping, images: &[Image<'_>]) -> Result<()> {
        for (fields, images) in by_present_fields(mapping, images) {
            for statement in Sql::new(mapping).upsert(&fields, self.options.native_upsert) {
                self.run(&statement, &images).await?;
            }
        }
        Ok(())
    }

    /// Updates the rows in a copy without unique indexes, so that the columns that no change
    /// mentions keep their values.
    async fn lift(&mut self, mapping: &Mapping, net: &Net<'_>) -> Result<()> {
        let sql = Sql::new(mapping);
        let lift = sql.lift();
        let images: Vec<_> = net.patches.iter().chain(&net.upserts).chain(&net.inserts).collect();
        self.target.execute(&lift.create).await?;
        self.run(&lift.fill, &images).await?;
        for (fields, images) in by_present_fields(mapping, images.clone()) {
            let fields: Vec<_> = fields.into_iter().map(Field::in_copy).collect();
            if let Some(update) = lift.copy.update(&Vec::from_iter(&fields)) {
                self.run(&update, &images).await?;
            }
        }
        self.run(&sql.delete(), &images).await?;
        self.target.execute(&lift.put_back).await.map(drop)
    }

    async fn move_row(&mut self, mapping: &Mapping, before: Image<'_>, after: Image<'_>) -> Result<()> {
        require_key(mapping, &before)?;
        require_key(mapping, &after)?;
        self.claim(mapping, [&before], true).await?;
        let sql = Sql::new(mapping);
        let condition = sql.key_condition().render(&before)?;
        if self.target.query(&format!("SELECT 1 FROM {} WHERE {condition}", mapping.own)).await?.is_empty() {
            warn_of_missing(mapping, 1, 0);
            return if after.is_complete() { self.upsert(mapping, &[after]).await } else { Ok(()) };
        }
        // If a change comes twice, the row is under its new key already. The target may also find
        // the two keys equal.
        let taken = sql.key_condition().render(&after)?;
        let in_the_way = format!("DELETE FROM {} WHERE {taken} AND NOT ({condition})", mapping.own);
        if self.target.execute(&in_the_way).await? > 0
            && matches!(mapping.repeats, Repeats::Refused | Repeats::RefusedInStream)
        {
            return Err(refusal::of_repeat(mapping, Some(after.row)));
        }
        let update = sql.set_all(&present_fields(mapping, &after).collect::<Vec<_>>()).render(&after)?;
        self.target.execute(&format!("{update} WHERE {condition}")).await.map(drop)
    }

    /// Updates or deletes one keyless row that has the values of `before`, if it makes no difference which.
    async fn change_match(
        &mut self,
        mapping: &Mapping,
        before: Row<'_>,
        after: Option<Row<'_>>,
    ) -> Result<()> {
        let (sql, old) = (Sql::new(mapping), Image::new(before));
        let known: Vec<_> = present_fields(mapping, &old).filter(|field| mapping.identifies(field)).collect();
        if known.is_empty() {
            return Err(refusal::of_ambiguity(mapping, before));
        }
        let condition = sql.row_condition(&known).render(&old)?;
        if self.target.query(&sql.variants(&known, &condition)).await?.len() > 1 {
            return Err(refusal::of_ambiguity(mapping, before));
        }
        let action = match after.map(|after| Image::updated(before, after)) {
            Some(new) => sql.set_all(&present_fields(mapping, &new).collect::<Vec<_>>()).render(&new)?,
            None => format!("DELETE FROM {}", mapping.own),
        };
        let found =
            self.target.execute(&mapping.dialect.on_one_row(&action, &mapping.own, &condition)).await?;
        self.note_missing(mapping, 1, found).await
    }

    async fn run(&mut self, statement: &Statement<'_>, images: &[&Image<'_>]) -> Result<u64> {
        statement.run(self.target, self.options.batch_size, images).await
    }
}

fn loads_inserts(mapping: &Mapping, tactic: Tactic) -> bool {
    mapping.key.is_empty() || mapping.key_is_unique && tactic == Tactic::Load
}

/// A foreign key would take lifting for a real delete.
fn can_lift(mapping: &Mapping) -> bool {
    !mapping.key.is_empty() && mapping.has_other_unique_index && !mapping.target.is_referenced
}

/// The changes of each table, with the tables in the order of their first changes.
fn by_table<'a>(steps: &'a [Step<'a>]) -> Vec<(&'a Mapping, Vec<Change<'a>>)> {
    let mut tables: Vec<(&Mapping, Vec<Change<'_>>)> = Vec::new();
    let mut places = HashMap::new();
    for steps in steps.chunk_by(|left, right| Arc::ptr_eq(&left.mapping, &right.mapping)) {
        let mapping = &*steps[0].mapping;
        let place = *places.entry(std::ptr::from_ref(mapping)).or_insert(tables.len());
        if place == tables.len() {
            tables.push((mapping, Vec::new()));
        }
        tables[place].1.extend(steps.iter().map(|step| step.change));
    }
    tables
}

fn present_fields<'m>(mapping: &'m Mapping, image: &Image<'_>) -> impl Iterator<Item = &'m Field> {
    mapping.fields.iter().filter(|field| image.datum(field.source) != Datum::Absent)
}

/// Groups images so that one statement suits each group.
fn by_present_fields<'m, 'a>(
    mapping: &'m Mapping,
    images: impl IntoIterator<Item = &'a Image<'a>>,
) -> Vec<(Vec<&'m Field>, Vec<&'a Image<'a>>)> {
    let mut groups: Vec<(Vec<&Field>, Vec<&Image<'_>>)> = Vec::new();
    for image in images {
        let sources = || present_fields(mapping, image).map(|field| field.source);
        match groups.iter_mut().find(|(fields, _)| fields.iter().map(|field| field.source).eq(sources())) {
            Some((_, images)) => images.push(image),
            None => groups.push((present_fields(mapping, image).collect(), vec![image])),
        }
    }
    groups
}

fn warn_of_missing(mapping: &Mapping, expected: usize, found: u64) {
    let missing = (expected as u64).saturating_sub(found);
    if missing > 0 {
        tracing::warn!(
            "{missing} changes of {} found no row in {}. That is harmless just after a crash; at any other \
             time the tables differ, and `gauss-cdc verify` shows where",
            mapping.source.source_name(),
            mapping.target.name,
        );
    }
}
