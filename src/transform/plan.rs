//! Joins the steps of all rules for one table, so that a change passes them in one go and is copied once.
//!
//! A step that only picks, copies or renames columns leaves nothing to do at run time. So the plan knows
//! which output columns *are* source columns, and the key is kept if all of its columns are among them.
//! Otherwise the output has no key: no function is trusted to keep different values apart.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::route::{Route, misfit};
use super::rules;
use super::step::{Compute, Depends, Expression, Register, Slot, Step, Test, Value};
use crate::job::Transforms;
use crate::model::{Column, Error, Result, RowKind, RowKinds, Spelling, Table};

pub struct Plan {
    pub source: Arc<Table>,
    /// The table as the sink sees it.
    pub table: Arc<Table>,
    /// The value of each of its columns.
    pub(super) slots: Vec<Slot>,
    pub(super) operations: Vec<Operation>,
    /// By the index of a [`Slot::Computed`].
    pub(super) lineages: Vec<Lineage>,
    /// For the old image and for the new.
    pub(super) registers: [Vec<Register>; 2],
    /// The kinds of the source's rows that get through.
    pub(super) kinds: RowKinds,
    /// Whether the output is a log, of nothing but inserts.
    pub(super) appends: bool,
    /// Whether a filter goes by a change's kind or time.
    pub(super) picks_changes: bool,
    /// Whether the sink shows no old image, and finds the row by it, perhaps with a key of its own.
    pub(super) finds_rows: bool,
    /// Why updates and deletes cannot be followed, if a filter may give another answer for the same row.
    pub wavering: Option<String>,
    /// Options that find nothing to do in this table.
    pub warnings: Vec<String>,
    /// Whether it changes nothing but perhaps the table's name.
    pub(super) keeps_rows: bool,
    /// See [`Recipe::rules`](crate::model::Recipe::rules).
    pub(super) rules: u32,
}

pub(super) enum Operation {
    Filter(Bound<Test>),
    /// Into the register with this index.
    Compute(Bound<Compute>, usize),
    Kinds(RowKinds),
    Append,
}

pub(super) struct Bound<F: ?Sized> {
    pub function: Box<F>,
    /// Where the columns of its step's input are, and those of them that it reads.
    pub slots: Arc<[Slot]>,
    pub reads: Vec<Slot>,
    pub lineage: Lineage,
    /// What messages call it.
    pub title: String,
}

/// What a value is made from.
#[derive(Clone)]
pub(super) struct Lineage {
    pub sources: BTreeSet<usize>,
    pub depends: Depends,
    /// Of the source columns' names, and of every expression on the way from them.
    pub digest: u32,
}

impl Plan {
    /// `None` if the table does not reach the sink.
    pub fn new(transforms: &Transforms, source: &Arc<Table>) -> Result<Option<Self>> {
        let Some(route) = Route::of(transforms, source.name())? else { return Ok(None) };
        let mut plan = Self {
            source: Arc::clone(source),
            table: Arc::clone(source),
            slots: (0..source.columns().len()).map(Slot::Source).collect(),
            operations: Vec::new(),
            lineages: Vec::new(),
            registers: Default::default(),
            kinds: RowKinds::ALL,
            appends: false,
            picks_changes: false,
            finds_rows: false,
            wavering: None,
            warnings: Vec::new(),
            keeps_rows: false,
            rules: route.digest(),
        };
        let is_partial =
            source.id().is_none() && source.columns().iter().all(|it| it.ty.spelling == Spelling::RawJson);
        let mut columns = source.columns().to_vec();
        for (spec, rule, name) in route.rules {
            let input = Table::new(name, columns, Vec::new());
            plan.warnings.extend(rules::warnings(rule, &input));
            columns = rules::step(rule, &input, spec.zone, is_partial)
                .and_then(|step| plan.add(step, spec.name, is_partial))
                .map_err(|error| misfit(error, spec, source.name()))?;
        }
        plan.wavering = plan.find_wavering();
        plan.keeps_rows = plan.operations.is_empty()
            && columns == source.columns()
            && plan.slots.iter().copied().eq((0..columns.len()).map(Slot::Source));
        if !plan.keeps_rows || route.name != *source.name() {
            let key = plan.identify(&mut columns);
            // A log keeps the key only to put a row's entries in one partition.
            let is_key_in_doubt = plan.appends || source.key().is_empty();
            let table = Table::new(route.name, columns, key).with_id(source.id()).with_log(plan.appends);
            plan.table = Arc::new(table.with_key_in_doubt(is_key_in_doubt).with_source(source.name()));
        }
        Ok(Some(plan))
    }

    /// Returns the step's columns.
    fn add(&mut self, step: Step, plugin: &str, may_be_empty: bool) -> Result<Vec<Column>> {
        let mut names = HashSet::new();
        if let Some((column, _)) = step.columns.iter().find(|(column, _)| !names.insert(&column.name)) {
            return Err(Error::invalid_job(format!("it has a column {} already", column.name)));
        } else if step.columns.is_empty() && !self.slots.is_empty() && !may_be_empty {
            return Err(Error::invalid_job("none of its columns would be left"));
        }
        let input: Arc<[Slot]> = std::mem::take(&mut self.slots).into();
        if let Some(filter) = step.filter {
            let filter = self.bind(filter, &input, format!("the filter of transform {plugin}"));
            self.picks_changes |= filter.lineage.depends == Depends::OnChange;
            self.operations.push(Operation::Filter(filter));
        }
        if step.kinds != RowKinds::ALL {
            self.kinds = if self.appends { self.kinds } else { self.kinds.intersection(step.kinds) };
            self.operations.push(Operation::Kinds(step.kinds));
        }
        let mut columns = Vec::new();
        for (mut column, value) in step.columns {
            let slot = match value {
                Value::Input(index) => input[index],
                Value::Computed(expression) => {
                    let bound = self.bind(
                        expression,
                        &input,
                        format!("column {} of transform {plugin}", column.name),
                    );
                    column.is_metadata |= bound.lineage.depends > Depends::OnRow;
                    (column.backfill, column.is_random) = (None, bound.lineage.depends == Depends::OnMoment);
                    let register = self.lineages.len();
                    self.lineages.push(bound.lineage.clone());
                    self.registers.iter_mut().for_each(|registers| registers.push(Register::default()));
                    self.operations.push(Operation::Compute(bound, register));
                    Slot::Computed(register)
                }
            };
            self.slots.push(slot);
            columns.push(column);
        }
        if step.appends {
            self.appends = true;
            self.operations.push(Operation::Append);
        }
        Ok(columns)
    }

    fn bind<F: ?Sized>(&self, expression: Expression<F>, input: &Arc<[Slot]>, title: String) -> Bound<F> {
        let Expression { text, inputs, mut depends, function } = expression;
        let reads: Vec<_> = inputs.iter().map(|&column| input[column]).collect();
        let (mut sources, mut digest) = (BTreeSet::new(), crc32fast::Hasher::new());
        digest.update(text.as_bytes());
        for read in reads.iter().map(|&slot| self.lineage(slot)) {
            sources.extend(read.sources);
            depends = depends.max(read.depends);
            digest.update(&read.digest.to_le_bytes());
        }
        let lineage = Lineage { sources, depends, digest: digest.finalize() };
        Bound { function, slots: Arc::clone(input), reads, lineage, title }
    }

    pub(super) fn lineage(&self, slot: Slot) -> Lineage {
        match slot {
            Slot::Computed(index) => self.lineages[index].clone(),
            Slot::Source(column) => Lineage {
                sources: BTreeSet::from([column]),
                depends: Depends::OnRow,
                digest: crc32fast::hash(self.source.columns()[column].name().as_bytes()),
            },
        }
    }

    /// Gives each source column's id to one output column, its namesake if there are several, and returns the key.
    fn identify(&self, columns: &mut [Column]) -> Vec<usize> {
        let (sources, mut places) = (self.source.columns(), vec![None; self.source.columns().len()]);
        for (place, (column, slot)) in columns.iter_mut().zip(&self.slots).enumerate() {
            column.id = None;
            // The entry of a delete may have only the key.
            column.nullable |= self.appends;
            if let &Slot::Source(index) = slot
                && (places[index].is_none() || column.name == sources[index].name)
            {
                places[index] = Some(place);
            }
        }
        for (source, place) in sources.iter().zip(&places) {
            place.inspect(|&place| columns[place].id = source.id);
        }
        self.source.listed_key().iter().map(|&index| places[index]).collect::<Option<_>>().unwrap_or_default()
    }

    /// The source's column that a column of the output is, unless it is computed.
    pub fn source_column(&self, place: usize) -> Option<&Column> {
        match *self.slots.get(place)? {
            Slot::Source(index) => self.source.columns().get(index),
            Slot::Computed(_) => None,
        }
    }

    pub fn is_untouched(&self) -> bool {
        Arc::ptr_eq(&self.table, &self.source)
    }

    /// Whether the source has a key, and the output cannot be told apart by it.
    pub fn loses_key(&self) -> bool {
        !self.source.key().is_empty() && self.table.listed_key().is_empty()
    }

    /// Whether a sink that applies the output holds just what the plan makes of the source's rows. Any other has
    /// rows that a new read would not bring back.
    pub fn is_copy(&self) -> bool {
        let needed = [RowKind::Insert, RowKind::UpdateAfter, RowKind::Delete];
        !self.appends && !self.picks_changes && needed.iter().all(|&kind| self.kinds.contains(kind))
    }

    /// Whether a truncate of the source gets through.
    pub(super) fn passes_truncates(&self) -> bool {
        !self.appends && !self.picks_changes && self.kinds.contains(RowKind::Delete)
    }
}
