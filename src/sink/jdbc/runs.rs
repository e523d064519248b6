//! Divides changes into runs, each of which can be folded.

use std::sync::Arc;

use super::fold::{Image, changes_key};
use super::mapping::Mapping;
use crate::model::{Change, ChangeKind, Datum, KeyChange, Row};

/// A change, and where it goes.
pub struct Step<'a> {
    pub mapping: Arc<Mapping>,
    pub change: Change<'a>,
    /// The old row of an insert that is the second half of a change of key.
    vacated: Option<Row<'a>>,
}

impl<'a> Step<'a> {
    /// The images of a change of key that leaves values out, which only the old row has.
    pub fn partial_move(&self) -> Option<(Row<'a>, Image<'a>)> {
        let (before, after) = self.vacated.or(self.change.before()).zip(self.change.after())?;
        let moves = self.vacated.is_some() && !self.mapping.key.is_empty()
            || changes_key(&self.mapping, before, after);
        let moved = moves.then(|| Image::updated(before, after))?;
        (self.mapping.may_lack_columns || !moved.is_complete()).then_some((before, moved))
    }

    /// The old image of an update or a delete that has neither a key nor every value.
    pub fn partial_match(&self) -> Option<Row<'a>> {
        let lacks_columns = self.mapping.key.is_empty() && self.mapping.may_lack_columns;
        self.vacated.or(self.change.before()).filter(|&before| lacks_columns || self.is_keyless_part(before))
    }

    fn is_keyless_part(&self, row: Row<'_>) -> bool {
        let Mapping { key, identity, .. } = &*self.mapping;
        key.is_empty() && identity.iter().any(|&column| row.datum(column) == Datum::Absent)
    }

    /// The first half may be unmarked: a Kafka source knows it only by the second, in a later batch.
    fn completes(&self, earlier: &Self) -> bool {
        (earlier.change.kind(), self.change.key_change()) == (ChangeKind::Delete, Some(KeyChange::New))
            && Arc::ptr_eq(&earlier.mapping, &self.mapping)
    }
}

#[derive(Default)]
pub struct Runs<'a> {
    ended: Vec<Vec<Step<'a>>>,
    open: Vec<Step<'a>>,
    /// Whether the open run inserts part of a keyless row, which folding would not find again.
    has_partial_insert: bool,
    has_move: bool,
}

impl<'a> Runs<'a> {
    pub fn push(&mut self, mapping: Arc<Mapping>, change: Change<'a>) {
        let mut step = Step { mapping, change, vacated: None };
        step.vacated =
            self.open.last().filter(|last| step.completes(last)).and_then(|last| last.change.before());
        // Without a key, the old half of a partial row stands alone. Together they are one update.
        if self.open.is_empty()
            && let Some([old]) = self.ended.last().map(Vec::as_slice)
            && step.completes(old)
            && let Some(before) = old.partial_match()
        {
            step.vacated = Some(before);
            self.ended.pop();
        }
        let moves = step.partial_move().is_some();
        if moves && step.vacated.is_some() {
            self.open.pop();
        }
        self.has_move |= moves;
        let is_for_all_rows = matches!(change.kind(), ChangeKind::Truncate | ChangeKind::Schema);
        let stands_alone = moves || is_for_all_rows || step.partial_match().is_some();
        let is_keyless_removal = step.mapping.key.is_empty() && change.before().is_some();
        if stands_alone || self.has_partial_insert && is_keyless_removal {
            self.end_run();
        }
        self.has_partial_insert |= change.kind() == ChangeKind::Insert
            && change.after().is_some_and(|row| step.is_keyless_part(row));
        self.open.push(step);
        if stands_alone {
            self.end_run();
        }
    }

    pub fn end_run(&mut self) {
        if !self.open.is_empty() {
            self.ended.push(std::mem::take(&mut self.open));
        }
        self.has_partial_insert = false;
    }

    /// Whether a row is moved. Replayed, that would move whichever row has its old key by then.
    pub fn has_move(&self) -> bool {
        self.has_move
    }

    pub fn finish(mut self) -> Vec<Vec<Step<'a>>> {
        self.end_run();
        self.ended
    }
}
