//! Reduces a table's changes to their net effect.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use super::mapping::{Mapping, Repeats};
use super::refusal;
use crate::model::{Change, ChangeKind, Datum, Error, Result, Row};

/// What is known of a row: one image, with its absent values taken from earlier ones.
#[derive(Clone)]
pub struct Image<'a> {
    pub row: Row<'a>,
    filled: Option<Box<[Datum<'a>]>>,
}

impl<'a> Image<'a> {
    pub fn new(row: Row<'a>) -> Self {
        Self { row, filled: None }
    }

    /// The row after an update.
    pub fn updated(before: Row<'a>, after: Row<'a>) -> Self {
        Self::new(after).over(&Self::new(before))
    }

    #[inline]
    pub fn datum(&self, column: usize) -> Datum<'a> {
        self.filled.as_ref().map_or_else(|| self.row.datum(column), |filled| filled[column])
    }

    pub fn is_complete(&self) -> bool {
        !self.datums().any(|datum| datum == Datum::Absent)
    }

    fn datums(&self) -> impl Iterator<Item = Datum<'a>> {
        (0..self.row.table().columns().len()).map(|column| self.datum(column))
    }

    fn over(self, earlier: &Self) -> Self {
        if self.is_complete() {
            return self;
        }
        let pairs = self.datums().zip(earlier.datums());
        let filled = pairs.map(|(now, then)| if now == Datum::Absent { then } else { now }).collect();
        Self { row: self.row, filled: Some(filled) }
    }
}

/// An image that compares by some of its columns.
struct By<'a> {
    image: Image<'a>,
    columns: &'a [usize],
}

impl Hash for By<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.columns.iter().for_each(|&column| self.image.datum(column).hash(state));
    }
}

impl PartialEq for By<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.columns.iter().all(|&column| self.image.datum(column) == other.image.datum(column))
    }
}

impl Eq for By<'_> {}

/// What to do to a table: the deletes first, then the rest in any order.
#[derive(Default)]
pub struct Net<'a> {
    pub deletes: Vec<Image<'a>>,
    /// Rows that the target lacks, unless changes are being replayed.
    pub inserts: Vec<Image<'a>>,
    /// Rows whose key must not be in the target yet.
    pub newcomers: Vec<Image<'a>>,
    /// Whole rows that the target probably has.
    pub upserts: Vec<Image<'a>>,
    /// Updates with absent values, which cannot make a row.
    pub patches: Vec<Image<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Insert,
    Upsert,
    Patch,
}

#[derive(Default)]
struct Outcome<'a> {
    delete: Option<Image<'a>>,
    write: Option<(Write, Image<'a>)>,
}

impl<'a> Outcome<'a> {
    fn delete(&mut self, image: Image<'a>) {
        *self = Self { delete: Some(image), write: None };
    }

    fn insert(&mut self, image: Image<'a>) {
        // A whole row replaces the deleted one in place, which spares the rows that refer to it.
        let replaces = image.is_complete() && (self.delete.take().is_some() || self.write.is_some());
        self.write = Some((if replaces { Write::Upsert } else { Write::Insert }, image));
    }

    fn update(&mut self, image: Image<'a>) {
        let (earlier, image) = match self.write.take() {
            Some((write, earlier)) => (Some(write), image.over(&earlier)),
            None => (None, image),
        };
        let write = match earlier {
            Some(Write::Insert) => Write::Insert,
            _ if image.is_complete() => Write::Upsert,
            _ => Write::Patch,
        };
        self.write = Some((write, image));
    }
}

/// The net effect of inserts, updates and deletes. With `replayed`, a key may be inserted twice.
pub fn fold<'a>(mapping: &'a Mapping, changes: &[Change<'a>], replayed: bool) -> Result<Net<'a>> {
    let only_inserts = changes.iter().all(|change| change.kind() == ChangeKind::Insert);
    // A snapshot skips the hashing: the target's own index will say if a key comes twice.
    if only_inserts && (mapping.key.is_empty() || mapping.key_is_unique && !replayed) {
        let inserts = changes.iter().filter_map(Change::after).map(Image::new).collect();
        return Ok(Net { inserts, ..Net::default() });
    }
    let columns = mapping.source.columns();
    if let Some(&column) = mapping.key.iter().find(|&&column| !only_inserts && columns[column].is_random) {
        return Err(Error::invalid_job(format!(
            "key column {} of table {} is computed from the clock or by chance, so an update or a delete cannot find \
             its row. Name other columns in primary_keys",
            columns[column].name(),
            mapping.source.name(),
        )));
    }
    match mapping.repeats {
        _ if mapping.key.is_empty() => Ok(fold_keyless(mapping, changes)),
        Repeats::Impossible => fold_keyed(mapping, changes),
        _ => fold_repeating(mapping, changes),
    }
}

/// The rows that have one key, where several may for a while.
#[derive(Default)]
struct Holders<'a> {
    /// The target's row, if it has given the key up.
    gone: Option<Image<'a>>,
    /// Each with whether it is of a snapshot.
    came: Vec<(Image<'a>, bool)>,
}

impl<'a> Holders<'a> {
    /// Takes out the row with these values, and returns all that is known of it.
    fn take(&mut self, mapping: &Mapping, old: Image<'a>) -> Image<'a> {
        let is_it = |row: &Image<'_>| {
            mapping.columns.iter().all(|&column| match (old.datum(column), row.datum(column)) {
                (Datum::Absent, _) | (_, Datum::Absent) => true,
                (old, new) => old == new || mapping.source.columns()[column].is_metadata,
            })
        };
        // A plugin may spell a value otherwise than the snapshot did.
        let may_be_it = |&(_, is_snapshot): &(_, bool)| is_snapshot || self.gone.is_some();
        let place =
            self.came.iter().position(|(row, _)| is_it(row)).or_else(|| self.came.iter().position(may_be_it));
        match place {
            Some(place) => old.over(&self.came.remove(place).0),
            None => self.gone.insert(old).clone(),
        }
    }
}

/// `UPDATE t SET id = id + 1` gives each key to two rows in turn, and only their values tell which one leaves.
fn fold_repeating<'a>(mapping: &'a Mapping, changes: &[Change<'a>]) -> Result<Net<'a>> {
    let (mut keys, mut places) = (Vec::<Holders<'a>>::new(), HashMap::new());
    let mut place = |keys: &mut Vec<Holders<'a>>, image: &Image<'a>| {
        require_key(mapping, image)?;
        let place = *places.entry(By { image: image.clone(), columns: &mapping.key }).or_insert(keys.len());
        if place == keys.len() {
            keys.push(Holders::default());
        }
        Ok::<_, Error>(place)
    };
    for change in changes {
        let mut old = change.before().map(Image::new);
        if let Some(image) = old.take() {
            let place = place(&mut keys, &image)?;
            old = Some(keys[place].take(mapping, image));
        }
        if let Some(new) = change.after().map(|after| old.iter().fold(Image::new(after), Image::over)) {
            let place = place(&mut keys, &new)?;
            keys[place].came.push((new, change.is_snapshot()));
        }
    }
    let mut net = Net::default();
    for Holders { gone, mut came } in keys {
        let Some((image, is_snapshot)) = came.pop() else {
            net.deletes.extend(gone);
            continue;
        };
        match (gone, mapping.repeats) {
            _ if !came.is_empty() => return Err(refusal::of_repeat(mapping, Some(image.row))),
            (Some(_), _) if image.is_complete() => net.upserts.push(image),
            (Some(_), _) => net.patches.push(image),
            (None, Repeats::Refused) => net.newcomers.push(image),
            (None, Repeats::RefusedInStream) if !is_snapshot => net.newcomers.push(image),
            (None, _) => net.inserts.push(image),
        }
    }
    Ok(net)
}

fn fold_keyed<'a>(mapping: &'a Mapping, changes: &[Change<'a>]) -> Result<Net<'a>> {
    // Outcomes stay in the order of their keys' first changes, which foreign keys tend to like.
    let mut outcomes: Vec<Outcome<'a>> = Vec::with_capacity(changes.len());
    let mut places = HashMap::with_capacity(changes.len());
    let mut record = |image: Image<'a>, effect: fn(&mut Outcome<'a>, Image<'a>)| {
        require_key(mapping, &image)?;
        let place =
            *places.entry(By { image: image.clone(), columns: &mapping.key }).or_insert(outcomes.len());
        if place == outcomes.len() {
            outcomes.push(Outcome::default());
        }
        effect(&mut outcomes[place], image);
        Ok::<_, Error>(())
    };
    for change in changes {
        match (change.before(), change.after()) {
            (Some(before), Some(after)) if changes_key(mapping, before, after) => {
                record(Image::new(before), Outcome::delete)?;
                record(Image::updated(before, after), Outcome::insert)?;
            }
            (Some(before), Some(after)) => record(Image::updated(before, after), Outcome::update)?,
            (Some(before), None) => record(Image::new(before), Outcome::delete)?,
            (None, Some(after)) => record(Image::new(after), Outcome::insert)?,
            (None, None) => {}
        }
    }
    let mut net = Net::default();
    for Outcome { delete, write } in outcomes {
        net.deletes.extend(delete);
        match write {
            Some((Write::Insert, image)) => net.inserts.push(image),
            Some((Write::Upsert, image)) => net.upserts.push(image),
            Some((Write::Patch, image)) => net.patches.push(image),
            None => {}
        }
    }
    Ok(net)
}

/// Without a key a table is a bag of rows: a delete takes out one equal row, if possible one that
/// is not written yet.
fn fold_keyless<'a>(mapping: &'a Mapping, changes: &[Change<'a>]) -> Net<'a> {
    let mut deletes = Vec::new();
    let mut inserts: Vec<Option<Image<'a>>> = Vec::new();
    let mut unwritten: HashMap<By<'a>, Vec<usize>> = HashMap::new();
    let whole = |image| By { image, columns: &mapping.identity };
    for change in changes {
        let before = change.before().map(Image::new);
        if let Some(before) = &before {
            match unwritten.get_mut(&whole(before.clone())).and_then(Vec::pop) {
                Some(place) => inserts[place] = None,
                None => deletes.push(before.clone()),
            }
        }
        if let Some(after) = change.after().map(Image::new) {
            let after = before.iter().fold(after, Image::over);
            unwritten.entry(whole(after.clone())).or_default().push(inserts.len());
            inserts.push(Some(after));
        }
    }
    Net { deletes, inserts: inserts.into_iter().flatten().collect(), ..Net::default() }
}

/// Whether an update changes the key that the target goes by, or may have.
pub fn changes_key(mapping: &Mapping, before: Row<'_>, after: Row<'_>) -> bool {
    mapping.key.iter().any(|&column| match (before.datum(column), after.datum(column)) {
        (_, Datum::Absent) => false,
        // The source reports changes of its own key, and of no other column that it does not log.
        (Datum::Absent, _) => !mapping.source.key().is_empty() && !mapping.source.key().contains(&column),
        (before, after) => before != after,
    })
}

pub fn require_key(mapping: &Mapping, image: &Image<'_>) -> Result<()> {
    for &column in &mapping.key {
        let (problem, fix) = match image.datum(column) {
            Datum::Text(_) => continue,
            Datum::Null => ("is NULL", "Name columns that are never NULL in primary_keys"),
            Datum::Absent => (
                "was not sent",
                "Give the source table REPLICA IDENTITY FULL, or name its own key in primary_keys",
            ),
        };
        return Err(Error::fatal(format!(
            "key column {} {problem} in row {} of table {}. {fix}",
            mapping.source.columns()[column].name(),
            image.row.describe_key(),
            mapping.source.name(),
        )));
    }
    Ok(())
}
