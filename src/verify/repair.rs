//! Writes the source's rows over those that are proven to differ.
//!
//! ```text
//!   keep the job from the table ─► read both sides ─► write ─► read both again ─► commit
//! ```
//!
//! A proven row held still while the job passed it. If it is still the same after it has been written, then every
//! later change reaches the target after the repair, and finds just the row that it was made to. So the job neither
//! loses a change nor meets a row too early, and needs to know nothing of the repair. If it is not, the transaction
//! is rolled back. So it is if the target does not have the source's values afterwards.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lookup::{self, Lookup};
use super::report::DifferenceKind;
use super::sides::{Input, ScannedRow, Sides};
use super::suspects::{Look, Suspect, describe};
use crate::model::{BatchBuilder, ChangeKind, Datum, Error, Origin, Result, Table};
use crate::server::catalog::OpenWrites;
use crate::sink::jdbc::{Mapping, Mender, TargetName};
use crate::transform::Plan;

/// About the most bytes of rows that one transaction takes.
const MOST_BYTES: usize = 64 << 20;
/// After this many refused rows, the rest of the table's are left too.
const MOST_REFUSALS: usize = 20;
/// How long the job is held up for the source's open transactions.
const WRITERS_PATIENCE: Duration = Duration::from_secs(2);

const STRAY: &str =
    "no shard of this job owns them, so they may be another job's. If they are not, delete them";
const ALTERED: &str =
    "they differ even when written anew. Look for a trigger, or a column that cannot hold the value";

pub struct Repair {
    mender: Mender,
    /// One for each of the source tables.
    routes: Vec<Route>,
    timeout: Duration,
    refusals: usize,
}

struct Route {
    /// With the columns that are not compared.
    plan: Plan,
    writes: Arc<Mapping>,
    /// From the identifying columns of the target's own rows.
    deletes: Arc<Mapping>,
}

enum Attempt {
    /// These keys are mended, and those have to wait for another transaction. The rest have changed.
    Committed { mended: HashSet<u64>, put_off: HashSet<u64> },
    /// Fewer rows may get through.
    RolledBack(Option<Error>),
    /// Rolled back for a reason that may pass.
    Blocked(String),
    /// Rolled back, since these keys cannot be mended. The rest may get through.
    Left { keys: HashSet<u64>, reason: &'static str },
}

impl Attempt {
    /// A deadlock with the job is among the errors that pass.
    fn failed(error: Error) -> Self {
        if error.is_retryable() { Self::Blocked(error.to_string()) } else { Self::RolledBack(Some(error)) }
    }

    fn leaving(rows: &[&Suspect], reason: &'static str, is_left: impl Fn(&Suspect) -> bool) -> Option<Self> {
        let keys = HashSet::from_iter(rows.iter().filter(|row| is_left(row)).map(|row| row.key.digest));
        (!keys.is_empty()).then_some(Self::Left { keys, reason })
    }
}

impl Repair {
    /// `all` are the sink's tables.
    pub async fn open(sides: &mut Sides<'_, '_>, all: &[TargetName], timeout: Duration) -> Result<Self> {
        let ids = Vec::from_iter(sides.tables.iter().map(|input| input.lane.id()));
        let mender = Mender::open(sides.tables[0].options, sides.name, &ids, all).await?;
        let mut routes = Vec::new();
        for (Input { sink, options, captured, .. }, compared) in sides.tables.iter().zip(&sides.mappings) {
            let plan = Plan::new(&sink.transforms, &captured.table)?;
            let plan =
                plan.ok_or_else(|| Error::fatal(format!("{} does not reach the sink", captured.name())))?;
            let writes = mender.writes(options, &plan.table, &compared.label)?;
            routes.push(Route { plan, writes, deletes: mender.deletes(compared)? });
        }
        Ok(Self { mender, routes, timeout, refusals: 0 })
    }

    pub async fn close(self) -> Result<()> {
        self.mender.close().await
    }

    /// Takes the rows that it mends out of `rows`, and returns them.
    pub async fn mend(&mut self, sides: &mut Sides<'_, '_>, rows: &mut Vec<Suspect>) -> Result<Vec<Suspect>> {
        // A row that goes may free a unique value.
        rows.sort_by_key(|row| row.kind() != DifferenceKind::Extra);
        let mut parts = Vec::from_iter(rows.chunks(lookup::MOST_KEYS).rev().map(Vec::from_iter));
        let (mut done, mut advanced) = (HashSet::new(), Instant::now());
        while let Some(mut part) = parts.pop().filter(|_| self.refusals < MOST_REFUSALS) {
            match self.attempt(sides, &part).await? {
                Attempt::Committed { mended, put_off } => {
                    done.extend(mended);
                    advanced = Instant::now();
                    part.retain(|row| put_off.contains(&row.key.digest));
                    parts.extend((!part.is_empty()).then_some(part));
                }
                Attempt::Left { keys, reason } => {
                    let left = Vec::from_iter(part.extract_if(.., |row| keys.contains(&row.key.digest)));
                    let rows = describe(left.iter().map(|row| &row.key));
                    tracing::warn!("cannot repair rows of {} ({rows}): {reason}", sides.name);
                    parts.extend((!part.is_empty()).then_some(part));
                }
                Attempt::Blocked(_) if advanced.elapsed() < self.timeout => {
                    // It is the job's turn.
                    tokio::time::sleep(WRITERS_PATIENCE).await;
                    parts.push(part);
                }
                Attempt::Blocked(reason) => {
                    tracing::warn!("cannot repair {}: {reason}", sides.name);
                    self.refusals = MOST_REFUSALS;
                }
                Attempt::RolledBack(_) if part.len() > 1 => {
                    let second = part.split_off(part.len() / 2);
                    parts.extend([second, part]);
                }
                Attempt::RolledBack(None) => {}
                Attempt::RolledBack(Some(error)) => {
                    tracing::warn!("cannot repair row {} of {}: {error}", part[0].key.shown, sides.name);
                    self.refusals += 1;
                }
            }
        }
        Ok(rows.extract_if(.., |row| done.contains(&row.key.digest)).collect())
    }

    async fn attempt(&mut self, sides: &mut Sides<'_, '_>, rows: &[&Suspect]) -> Result<Attempt> {
        self.mender.begin(self.timeout).await?;
        let outcome = self.in_transaction(sides, rows).await?;
        self.mender.roll_back().await.map(|()| outcome)
    }

    async fn in_transaction(&mut self, sides: &mut Sides<'_, '_>, rows: &[&Suspect]) -> Result<Attempt> {
        let keys = || rows.iter().map(|row| &row.key);
        let (lookup, mut found) = (Lookup::of(keys()), Found::new(rows));
        let (mut source, mut target) = (Look::of(keys()), Look::of(keys()));
        sides.scan_source(lookup.as_ref(), |row| found.add(&mut source, &row)).await?;
        sides.scan_target(self.mender.target(), lookup.as_ref(), |row| found.add(&mut target, &row)).await?;
        let is_as_proven = |row: &&Suspect| {
            (source.get(&row.key), target.get(&row.key)) == (row.source, row.target)
                && !found.put_off.contains(&row.key.digest)
        };
        let still = Vec::from_iter(rows.iter().copied().filter(is_as_proven));
        let is_merged = self.routes.iter().any(|route| route.deletes.shard.is_some());
        if let Some(left) = Attempt::leaving(&still, STRAY, |row| is_merged && found.would_delete_stray(row))
        {
            return Ok(left);
        }
        if let Err(error) = self.write(sides, &still, &found).await {
            return Ok(Attempt::failed(error));
        }
        if let Some(sessions) = lasting_writers(sides).await? {
            return Ok(Attempt::Blocked(format!(
                "a transaction that writes to its source stays open: {sessions}"
            )));
        }
        let (mut source, mut target) = (Look::of(keys()), Look::of(keys()));
        sides.scan_source(lookup.as_ref(), |row| source.add(&row)).await?;
        if still.iter().any(|row| source.get(&row.key) != row.source) {
            return Ok(Attempt::RolledBack(None));
        }
        sides.scan_target(self.mender.target(), lookup.as_ref(), |row| target.add(&row)).await?;
        if let Some(left) =
            Attempt::leaving(&still, ALTERED, |row| target.get(&row.key).sum != row.source.sum)
        {
            return Ok(left);
        }
        let mended = still.iter().map(|row| row.key.digest).collect();
        // A deferred constraint may yet refuse it.
        let committed = self.mender.commit().await;
        Ok(committed.map_or_else(Attempt::failed, |()| Attempt::Committed { mended, put_off: found.put_off }))
    }

    async fn write(&mut self, sides: &Sides<'_, '_>, rows: &[&Suspect], found: &Found) -> Result<()> {
        let now = chrono::Utc::now().timestamp_micros();
        let mut writes = Vec::new();
        for (input, (route, Input { captured, .. })) in self.routes.iter_mut().zip(&*sides.tables).enumerate()
        {
            let [mut deleted, mut updated, mut inserted]: [BatchBuilder; 3] = Default::default();
            for builder in [&mut updated, &mut inserted] {
                builder.set_origin(Origin { time: now, snapshot: true, ..Origin::default() });
            }
            for (row, (wanted, held)) in
                rows.iter().filter_map(|it| Some((it, found.rows.get(&it.key.digest)?)))
            {
                let is_update = is_update(row, wanted, held);
                for old in held.iter().filter(|old| old.input == input && !is_update) {
                    old.push(ChangeKind::Delete, &route.deletes.source, &mut deleted);
                }
                for new in wanted.iter().filter(|new| new.input == input) {
                    let builder = if is_update { &mut updated } else { &mut inserted };
                    new.push(ChangeKind::Insert, &captured.table, builder);
                }
            }
            self.mender.apply(&route.deletes, &deleted.finish()?).await?;
            let mut changes = BatchBuilder::default();
            for (kind, mut read) in [(ChangeKind::Update, updated), (ChangeKind::Insert, inserted)] {
                for row in route.plan.rows(&read.finish()?, now)?.changes().filter_map(|it| it.after()) {
                    let image = Some(changes.row(row.datums()));
                    let before = image.filter(|_| kind == ChangeKind::Update);
                    changes.push(kind, &route.plan.table, 0, before, image);
                }
            }
            writes.push((Arc::clone(&route.writes), changes.finish()?));
        }
        for (mapping, changes) in &writes {
            self.mender.apply(mapping, changes).await?;
        }
        Ok(())
    }
}

/// A row that is updated keeps the target's own columns, and what refers to it. The sink's rules say whether a shard
/// may take over a stray row.
fn is_update(row: &Suspect, wanted: &[Kept], held: &[Kept]) -> bool {
    !row.key.is_whole_row
        && matches!((wanted, held), ([new], [old]) if new.input == old.input || old.is_stray)
}

/// Waits for the transactions that write to the source tables, since a commit reaches the job before it becomes
/// visible. Returns those that take too long.
async fn lasting_writers(sides: &mut Sides<'_, '_>) -> Result<Option<String>> {
    for Input { source, captured, .. } in &*sides.tables {
        let connection = &mut sides.sources[*source];
        let mut writers = OpenWrites::to_table(connection, &captured.listed, &captured.partitions).await?;
        if !writers.end_within(connection, WRITERS_PATIENCE).await? {
            return Ok(Some(writers.describe()));
        }
    }
    Ok(None)
}

/// The rows of some keys, as far as they fit in memory.
struct Found {
    /// By the key's digest: those of the source, and those of the target.
    rows: HashMap<u64, (Vec<Kept>, Vec<Kept>)>,
    put_off: HashSet<u64>,
    bytes: usize,
}

/// A whole row of the source, or what identifies one of the target.
struct Kept {
    input: usize,
    is_stray: bool,
    values: Vec<Option<Box<[u8]>>>,
}

impl Found {
    fn new(rows: &[&Suspect]) -> Self {
        let rows = rows.iter().map(|row| (row.key.digest, Default::default())).collect();
        Self { rows, put_off: HashSet::new(), bytes: 0 }
    }

    fn add(&mut self, look: &mut Look, row: &ScannedRow<'_>) {
        look.add(row);
        let Some((wanted, held)) = self.rows.get_mut(&row.digest.key) else { return };
        if self.bytes > MOST_BYTES && wanted.is_empty() && held.is_empty() {
            self.put_off.insert(row.digest.key);
            return;
        }
        let own = |datum: Datum<'_>| if let Datum::Text(text) = datum { Some(Box::from(text)) } else { None };
        let (list, values): (_, Vec<Option<Box<[u8]>>>) = match row.original {
            Some(original) => (wanted, original.datums().map(own).collect()),
            None => (held, row.identity().map(|(_, datum)| own(datum)).collect()),
        };
        self.bytes += values.iter().flatten().map(|text| text.len()).sum::<usize>();
        list.push(Kept { input: row.input, is_stray: row.is_stray, values });
    }

    fn would_delete_stray(&self, row: &Suspect) -> bool {
        self.rows.get(&row.key.digest).is_some_and(|(wanted, held)| {
            !is_update(row, wanted, held) && held.iter().any(|old| old.is_stray)
        })
    }
}

impl Kept {
    fn push(&self, kind: ChangeKind, table: &Arc<Table>, builder: &mut BatchBuilder) {
        let row =
            Some(builder.row(self.values.iter().map(|it| it.as_deref().map_or(Datum::Null, Datum::Text))));
        let (before, after) = if kind == ChangeKind::Delete { (row, None) } else { (None, row) };
        builder.push(kind, table, 0, before, after);
    }
}
