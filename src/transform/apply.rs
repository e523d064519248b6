//! Passes one insert, update or delete through a plan.
//!
//! Both images of an update meet each filter, and what is left says what the sink gets:
//!
//! | Old passes | New passes | The sink gets |
//! |---|---|---|
//! | yes | yes | The update |
//! | yes | no | A delete |
//! | no | yes | An insert |
//!
//! That takes the values which the filter reads, in both images. Nothing is guessed where one is missing.

use super::output::Output;
use super::plan::{Bound, Operation, Plan};
use super::step::{Image, Inputs, Register, Slot};
use crate::model::{
    Batch, BatchBuilder, Change, ChangeKind, Datum, Error, Result, Row, RowId, RowKind, RowKinds, Table,
};

const OLD: usize = 0;
const NEW: usize = 1;

/// What a register keeps of a buffer that a huge value has stretched.
const KEPT_CAPACITY: usize = 1 << 20;

/// The images of a change that have got so far, and what each is by now.
struct Passage<'a> {
    change: Change<'a>,
    images: [Option<(Row<'a>, RowKind)>; 2],
    /// An image of another kind is not delivered, but it still tells whether its row crosses a filter.
    kinds: RowKinds,
    now: i64,
}

impl<'a> Passage<'a> {
    #[inline]
    fn new(change: Change<'a>, now: i64) -> Self {
        let (old, new) = match change.kind() {
            ChangeKind::Update => (RowKind::UpdateBefore, RowKind::UpdateAfter),
            _ => (RowKind::Delete, RowKind::Insert),
        };
        let images = [change.before().map(|row| (row, old)), change.after().map(|row| (row, new))];
        Self { change, images, kinds: RowKinds::ALL, now }
    }

    #[inline]
    fn image<'r>(&self, side: usize, computed: &'r [Register]) -> Option<Image<'r>>
    where
        'a: 'r,
    {
        let (row, _) = self.images[side]?;
        Some(Image { row, earlier: if side == NEW { self.change.before() } else { None }, computed })
    }

    #[inline]
    fn inputs<'r>(&self, side: usize, slots: &'r [Slot], computed: &'r [Register]) -> Option<Inputs<'r>>
    where
        'a: 'r,
    {
        let ((_, kind), image) = self.images[side].zip(self.image(side, computed))?;
        Some(Inputs { kind, committed: self.change.origin().time, now: self.now, slots, image })
    }

    #[inline]
    fn is_wanted(&self, side: usize) -> bool {
        self.images[side].is_some_and(|(_, kind)| self.kinds.contains(kind))
    }

    /// Half an update is a delete or an insert.
    #[inline]
    fn settle(&mut self) {
        if let [Some((_, kind @ RowKind::UpdateBefore)), None] = &mut self.images {
            *kind = RowKind::Delete;
        } else if let [None, Some((_, kind @ RowKind::UpdateAfter))] = &mut self.images {
            *kind = RowKind::Insert;
        }
    }

    fn split(&mut self) {
        for side in [OLD, NEW] {
            let is_wanted = self.is_wanted(side);
            self.images[side] =
                self.images[side].filter(|_| is_wanted).map(|(row, _)| (row, RowKind::Insert));
        }
        self.kinds = RowKinds::ALL;
    }
}

impl Plan {
    /// What is left of a batch of its table's rows.
    pub fn rows(&mut self, batch: &Batch, now: i64) -> Result<Batch> {
        let mut output = Output::default();
        batch.changes().try_for_each(|change| self.apply(change, now, &mut output))?;
        Ok(output.take_all()?.unwrap_or_default())
    }

    /// `now` is in microseconds since the Unix epoch.
    #[inline]
    pub(super) fn apply(&mut self, change: Change<'_>, now: i64, out: &mut Output) -> Result<()> {
        if let Some(why) = self.wavering.as_ref().filter(|_| change.kind() != ChangeKind::Insert) {
            return Err(self.locate(Error::invalid_job(why), change));
        }
        let mut passage = Passage::new(change, now);
        let passes = self.run(&mut passage).map_err(|error| self.locate(error, change))?;
        if passes { self.write(&passage, out).map_err(|error| self.locate(error, change)) } else { Ok(()) }
    }

    /// Returns whether anything is left of the change.
    #[inline]
    fn run(&mut self, passage: &mut Passage<'_>) -> Result<bool> {
        for operation in &mut self.operations {
            match operation {
                Operation::Filter(filter) => {
                    for (side, registers) in self.registers.iter().enumerate() {
                        let Some(inputs) = passage.inputs(side, &filter.slots, registers) else { continue };
                        if lacks_input(filter, &inputs) {
                            return Err(unsent(filter, inputs.image));
                        } else if !(filter.function)(&inputs).map_err(|error| failed(error, &filter.title))? {
                            passage.images[side] = None;
                        }
                    }
                    passage.settle();
                }
                Operation::Compute(bound, index) => {
                    for (side, registers) in self.registers.iter_mut().enumerate() {
                        let (earlier, later) = registers.split_at_mut(*index);
                        let Some(inputs) = passage.inputs(side, &bound.slots, earlier) else { continue };
                        let Register { text, blank } = &mut later[0];
                        text.clear();
                        text.shrink_to(KEPT_CAPACITY);
                        *blank = if !lacks_input(bound, &inputs) {
                            let is_text = (bound.function)(&inputs, text);
                            (!is_text.map_err(|error| failed(error, &bound.title))?).then_some(Datum::Null)
                        } else if may_have_changed(bound, inputs.image) {
                            return Err(unsent(bound, inputs.image));
                        } else {
                            Some(Datum::Absent)
                        };
                    }
                    continue;
                }
                Operation::Kinds(kinds) => passage.kinds = passage.kinds.intersection(*kinds),
                Operation::Append => passage.split(),
            }
            if !passage.is_wanted(OLD) && !passage.is_wanted(NEW) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    fn write(&self, passage: &Passage<'_>, out: &mut Output) -> Result<()> {
        let (change, table) = (passage.change, &self.table);
        let [old, new] = [OLD, NEW].map(|side| passage.image(side, &self.registers[side]));
        let new = new.filter(|_| passage.is_wanted(NEW));
        let known = |image: Image<'_>, rows: &mut BatchBuilder| {
            rows.row(self.slots.iter().map(|&it| image.known(it)))
        };
        if self.appends {
            for (side, image) in [old, new].into_iter().enumerate() {
                let Some(image) = image else { continue };
                let row = known(image, out.rows());
                let rows = out.push(ChangeKind::Insert, table, change, None, Some(row));
                rows.clear_key_change();
                // Every update has two ordinals.
                rows.skip_ordinals(u64::from(side == NEW && change.kind() == ChangeKind::Update));
            }
            return Ok(());
        }
        match (old, new) {
            (Some(old), Some(new)) => {
                let is_wanted = passage.is_wanted(OLD);
                let before = self.old_row(old, is_wanted || self.finds_rows, out.rows())?;
                // Formats take what an update left out from its old image, if they get that.
                let after = match is_wanted {
                    true => out.rows().row(self.slots.iter().map(|&slot| new.sent(slot))),
                    false => known(new, out.rows()),
                };
                let rows = out.push(ChangeKind::Update, table, change, Some(before), Some(after));
                if !is_wanted {
                    rows.mark_before_unwanted();
                }
            }
            (Some(old), None) => {
                let before = self.old_row(old, true, out.rows())?;
                out.push(ChangeKind::Delete, table, change, Some(before), None);
            }
            (None, Some(new)) => {
                if change.kind() == ChangeKind::Update {
                    self.require_whole(new, "it comes in through a filter")?;
                }
                let after = known(new, out.rows());
                out.push(ChangeKind::Insert, table, change, None, Some(after));
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// An old image that is not wanted still has to say which row changed.
    #[inline]
    fn old_row(&self, image: Image<'_>, is_wanted: bool, rows: &mut BatchBuilder) -> Result<RowId> {
        if self.loses_key() {
            self.require_whole(image, "the transforms drop or rewrite its key")?;
        }
        let key = self.table.key();
        let is_shown = |column| is_wanted || key.is_empty() || key.contains(&column);
        let values = self.slots.iter().enumerate();
        Ok(rows.row(
            values.map(|(column, &slot)| if is_shown(column) { image.sent(slot) } else { Datum::Absent }),
        ))
    }

    fn require_whole(&self, image: Image<'_>, why: &str) -> Result<()> {
        let Some(place) = self.slots.iter().position(|&slot| image.known(slot) == Datum::Absent) else {
            return Ok(());
        };
        let name = self.table.columns()[place].name();
        Err(Error::fatal(format!(
            "the whole row is needed, since {why}, but the change lacks {name}. {LOG_ALL}"
        )))
    }

    /// Names the row only by a key that the sink may see.
    #[cold]
    fn locate(&self, error: Error, change: Change<'_>) -> Error {
        let key = change.row().filter(|_| !self.source.key().is_empty() && !self.loses_key());
        let row = key.map_or_else(|| "a row".to_owned(), |row| format!("row {}", row.describe_key()));
        error.context(format_args!("cannot transform {row} of table {}", self.source.name()))
    }
}

const LOG_ALL: &str = "Have the source log whole rows, as with REPLICA IDENTITY FULL. If the job reads the database \
                       itself, then run `gauss-cdc resnapshot` for the table";

#[inline]
fn lacks_input<F: ?Sized>(bound: &Bound<F>, inputs: &Inputs<'_>) -> bool {
    bound.reads.iter().any(|&slot| inputs.image.known(slot) == Datum::Absent)
}

/// Whether an update may have changed a value that cannot be computed. To leave it out would say that it did not.
fn may_have_changed<F: ?Sized>(bound: &Bound<F>, image: Image<'_>) -> bool {
    image.earlier.is_some_and(|earlier| {
        let mut pairs =
            bound.lineage.sources.iter().map(|&column| (earlier.datum(column), image.row.datum(column)));
        pairs.any(|(old, new)| new != Datum::Absent && new != old)
    })
}

#[cold]
fn unsent<F: ?Sized>(bound: &Bound<F>, image: Image<'_>) -> Error {
    let table: &Table = image.row.table();
    let lacking =
        bound.lineage.sources.iter().filter(|&&column| image.known(Slot::Source(column)) == Datum::Absent);
    let names: Vec<_> = lacking.map(|&column| table.columns()[column].name()).collect();
    Error::fatal(format!("{} needs {}, which the change lacks. {LOG_ALL}", bound.title, names.join(", ")))
}

#[cold]
fn failed(error: Error, title: &str) -> Error {
    error
        .context(title)
        .advise("Correct the transform; or correct the row, and run `gauss-cdc resnapshot` for the table")
}
