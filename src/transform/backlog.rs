//! Fits a change that is older than its table's columns to rules that were written for those of today.
//!
//! Rules go by names. In the slot's backlog a name may be missing, or be that of another column, and a column
//! that was masked may have a name that no rule knows. Most changes keep the columns of their moment all the same.

use std::sync::Arc;

use super::plan::Plan;
use crate::job::Transforms;
use crate::model::{Batch, BatchBuilder, Change, Column, Datum, Hindsight, Result, Row, Table, TableCache};

/// Gives changes other columns before they meet their plan.
pub struct Recast {
    table: Arc<Table>,
    /// For each of its columns.
    fills: Vec<Fill>,
}

enum Fill {
    /// The value in this column of the change.
    From(usize),
    /// The column is younger than the change.
    Backfill,
    Unknown,
}

/// The plan for one sink, and what the table's changes need before it. `None` if the sink does not get them.
pub fn plan(
    transforms: &Transforms,
    sink: usize,
    table: &Arc<Table>,
) -> Result<Option<(Plan, Option<Recast>)>> {
    let plan = |recast: Option<Recast>| {
        let plan = Plan::new(transforms, recast.as_ref().map_or(table, |recast| &recast.table))?;
        Ok(plan.map(|plan| (plan, recast)))
    };
    let Some(hindsight @ Hindsight { latest, .. }) = table.hindsight() else { return plan(None) };
    let places = Vec::from_iter(latest.columns().iter().map(|column| place(column, table)));
    let has_moved_names = (latest.columns().iter().zip(&places))
        .any(|(column, &place)| table.column_index(column.name()).is_some_and(|it| Some(it) != place));
    match plan(Recast::without_withheld(table, &places, hindsight.withheld_from(sink))) {
        Ok(Some((own, _))) if has_moved_names && !own.keeps_rows => {
            plan(Some(Recast::to(latest, table, &places)))
        }
        Err(_) => plan(Some(Recast::to(latest, table, &places))),
        own => own,
    }
}

/// Gives every change the names and columns of today, for a reader that has declared its own by those.
#[derive(Default)]
pub struct Modernizer(TableCache<Option<Recast>>);

impl Modernizer {
    pub fn batch(&mut self, batch: Arc<Batch>) -> Result<Arc<Batch>> {
        if batch.tables().iter().all(|table| table.hindsight().is_none()) {
            return Ok(batch);
        }
        let mut modern = BatchBuilder::default();
        for change in batch.changes() {
            match self.0.get(change.table(), || Ok(Recast::to_known(change.table())))? {
                Some(recast) => recast.push(change, &mut modern),
                None => modern.copy_as(change.kind(), change),
            }
        }
        modern.finish().map(Arc::new)
    }
}

/// Where `table` has a column of today. The name decides only where an id is in doubt.
fn place(column: &Column, table: &Table) -> Option<usize> {
    let by_name = || table.column_index(column.name()).filter(|&it| table.columns()[it].id.is_none());
    table.columns().iter().position(|old| old.id.is_some() && old.id == column.id).or_else(by_name)
}

impl Recast {
    /// Leaves out what is gone by today, and is or may be one of the columns with these ids.
    fn without_withheld(table: &Table, places: &[Option<usize>], withheld: &[u32]) -> Option<Self> {
        let columns = table.columns();
        let is_any_unplaced = withheld.iter().any(|&id| columns.iter().all(|it| it.id != Some(id)));
        let is_withheld = |column: &Column| column.id.map_or(is_any_unplaced, |id| withheld.contains(&id));
        let is_kept = |index: &usize| places.contains(&Some(*index)) || !is_withheld(&columns[*index]);
        let kept = Vec::from_iter((0..columns.len()).filter(is_kept));
        (kept.len() < columns.len()).then(|| {
            let key: Option<_> = table.key().iter().map(|index| kept.binary_search(index).ok()).collect();
            let columns = kept.iter().map(|&index| columns[index].clone()).collect();
            let rest = Table::new(table.name().clone(), columns, key.unwrap_or_default());
            Self {
                table: Arc::new(rest.with_id(table.id())),
                fills: kept.into_iter().map(Fill::From).collect(),
            }
        })
    }

    fn to(latest: &Arc<Table>, table: &Table, places: &[Option<usize>]) -> Self {
        let is_stray = |(index, old): (usize, &Column)| old.id.is_none() && !places.contains(&Some(index));
        let has_strays = table.columns().iter().enumerate().any(is_stray);
        let form = |column: &Column| (column.ty.spelling, column.ty.array_delimiter);
        let fill = |(column, &place): (&Column, &Option<usize>)| match place {
            Some(place) if form(&table.columns()[place]) == form(column) => Fill::From(place),
            None if !has_strays && (column.nullable || column.backfill.is_some()) => Fill::Backfill,
            _ => Fill::Unknown,
        };
        Self { table: Arc::clone(latest), fills: latest.columns().iter().zip(places).map(fill).collect() }
    }

    /// To those of today's columns whose values are known. One that the table had then keeps its type.
    fn to_known(table: &Table) -> Option<Self> {
        let latest = &table.hindsight()?.latest;
        let places = Vec::from_iter(latest.columns().iter().map(|column| place(column, table)));
        let last_id = table.columns().iter().filter_map(Column::id).max();
        let known = |((now, place), fill): ((&Column, &Option<usize>), Fill)| match (*place, fill) {
            (Some(place), _) => {
                Some((Column { name: now.name.clone(), ..table.columns()[place].clone() }, Fill::From(place)))
            }
            (None, Fill::Backfill) if now.id > last_id => Some((now.clone(), Fill::Backfill)),
            (None, _) => None,
        };
        let fills = Self::to(latest, table, &places).fills;
        let (columns, fills): (Vec<_>, Vec<_>) =
            latest.columns().iter().zip(&places).zip(fills).filter_map(known).unzip();
        let moved = |old: &usize| fills.iter().position(|fill| matches!(fill, Fill::From(it) if it == old));
        let key: Option<_> = table.key().iter().map(moved).collect();
        let table = Table::new(table.name().clone(), columns, key.unwrap_or_default()).with_id(table.id());
        Some(Self { table: Arc::new(table), fills })
    }

    /// A batch of just this insert, update or delete.
    #[cold]
    pub fn apply(&self, change: Change<'_>) -> Result<Batch> {
        let mut batch = BatchBuilder::default();
        self.push(change, &mut batch);
        batch.finish()
    }

    fn push(&self, change: Change<'_>, batch: &mut BatchBuilder) {
        let [before, after] =
            [change.before(), change.after()].map(|row| row.map(|row| batch.row(self.values(row))));
        batch.push_like(change.kind(), &self.table, change, before, after);
    }

    fn values<'a>(&'a self, row: Row<'a>) -> impl Iterator<Item = Datum<'a>> {
        self.fills.iter().zip(self.table.columns()).map(move |(fill, column)| match fill {
            Fill::From(index) => row.datum(*index),
            Fill::Backfill => column.backfill.as_ref().map_or(Datum::Null, |it| Datum::Text(it.as_bytes())),
            Fill::Unknown => Datum::Absent,
        })
    }
}
