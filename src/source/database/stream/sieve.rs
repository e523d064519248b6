//! Takes out of a batch what one lane already has: by its position, or by the cut of the change's key.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{
    Batch, BatchBuilder, Change, ChangeKind, Datum, Error, Origin, Position, Result, Row, TableName,
};
use crate::server::Connection;
use crate::source::database::Progress;
use crate::source::database::progress::TableProgress;
use crate::source::database::split::Key;

/// For each table, the span that each of some keys lies in.
type Places<'a> = HashMap<&'a TableName, HashMap<Key, usize>>;

/// What the lane is owed of the batch, with a schema change before each table whose columns are new to it.
pub async fn sift(
    connection: &mut Connection,
    lane: &mut Progress,
    batch: &Arc<Batch>,
) -> Result<Option<Arc<Batch>>> {
    if is_owed_whole(lane, batch) {
        return Ok(Some(Arc::clone(batch)));
    }
    let mut places = keys_in_doubt(lane, batch)?;
    for (name, keys) in &mut places {
        let Some(entry) = lane.table(name) else { continue };
        let wanted: Vec<_> = keys.keys().cloned().collect();
        let query = entry.split_key.locate(entry.spans.list().iter().map(|span| &span.end), &wanted);
        let found = connection
            .query(&query, &[])
            .await
            .map_err(|error| error.context(format_args!("cannot compare keys of {name}")))?;
        *keys = wanted
            .into_iter()
            .zip(found)
            .map(|(key, record)| Ok((key, record.parse(0)?)))
            .collect::<Result<_>>()?;
    }
    Ok(Some(rebuild(lane, batch, &places)?).filter(|owed| !owed.is_empty()).map(Arc::new))
}

/// Has each lane that lacks this change read the table again. Returns whether any does.
pub fn start_over(lanes: &mut [Progress], name: &TableName, origin: &Origin, ordinal: u64) -> bool {
    let behind = lanes.iter_mut().filter(|lane| !lane.has(Position { commit: origin.commit, ordinal }));
    let entries = behind.filter_map(|lane| lane.table_mut(name));
    entries
        .filter(|entry| entry.spans.is_complete() && !entry.spans.oldest_cut().contains(origin))
        .map(TableProgress::start_over)
        .count()
        > 0
}

fn is_owed_whole(lane: &Progress, batch: &Batch) -> bool {
    let Some(first) = batch.changes().next() else { return true };
    // CSNs arrive in no order.
    let oldest = Origin {
        csn: batch.origins().iter().filter_map(|origin| origin.csn).min(),
        ..first.origin().clone()
    };
    !lane.has(first.position())
        && batch.tables().iter().all(|table| {
            lane.table(table.name()).is_some_and(|entry| {
                entry.shape == table.shape()
                    && entry.spans.is_complete()
                    && !entry.spans.newest_cut().contains(&oldest)
            })
        })
}

/// The keys of the changes that some cuts of their table contain, and others do not.
fn keys_in_doubt<'a>(lane: &Progress, batch: &'a Batch) -> Result<Places<'a>> {
    let mut places = Places::new();
    for change in batch.changes() {
        let name = change.table().name();
        if let Some(entry) = lane.table(name).filter(|entry| verdict_of_all(entry, change).is_none()) {
            for row in change.before().into_iter().chain(change.after()) {
                places.entry(name).or_default().extend(split_key(entry, row)?.map(|key| (key, 0)));
            }
        }
    }
    places.retain(|_, keys| !keys.is_empty());
    Ok(places)
}

fn rebuild(lane: &mut Progress, batch: &Batch, places: &Places<'_>) -> Result<Batch> {
    let mut owed = BatchBuilder::default();
    for change in batch.changes() {
        let (table, is_delivered) = (change.table(), lane.has(change.position()));
        let Some(entry) = lane.table_mut(table.name()).filter(|_| !is_delivered) else { continue };
        let Some(kind) = owed_kind(entry, change, places.get(table.name()))? else { continue };
        if entry.shape != table.shape() {
            (entry.shape, entry.key) = (table.shape(), table.key_names());
            owed.push_schema(None, change);
        }
        if kind == ChangeKind::Truncate {
            entry.clear_cuts();
        }
        owed.copy_as(kind, change);
    }
    owed.finish()
}

/// The part of the change that the cuts do not contain.
fn owed_kind(
    entry: &TableProgress,
    change: Change<'_>,
    places: Option<&HashMap<Key, usize>>,
) -> Result<Option<ChangeKind>> {
    if let Some(is_owed) = verdict_of_all(entry, change) {
        return Ok(is_owed.then_some(change.kind()));
    }
    let spans = entry.spans.list();
    let lacks = |row: Option<Row<'_>>| -> Result<bool> {
        let Some(row) = row else { return Ok(false) };
        let span = match split_key(entry, row)? {
            Some(key) => places.and_then(|places| spans.get(*places.get(&key)?)),
            None => spans.last(),
        };
        let cut = span
            .and_then(|span| span.cut)
            .ok_or_else(|| Error::fatal("the server placed a key in no span"))?;
        Ok(!cut.contains(change.origin()))
    };
    Ok(match (lacks(change.before())?, lacks(change.after())?) {
        (true, true) => Some(ChangeKind::Update),
        (true, false) => Some(ChangeKind::Delete),
        (false, true) => Some(ChangeKind::Insert),
        (false, false) => None,
    })
}

/// Whether the change is owed, unless that depends on its key.
fn verdict_of_all(entry: &TableProgress, change: Change<'_>) -> Option<bool> {
    let (spans, origin) = (&entry.spans, change.origin());
    if !spans.is_complete() || spans.oldest_cut().contains(origin) {
        // A table that is yet to be read will be read under a later cut.
        return Some(false);
    }
    (!spans.newest_cut().contains(origin) || change.kind() == ChangeKind::Truncate).then_some(true)
}

/// `None` if it has a NULL.
fn split_key(entry: &TableProgress, row: Row<'_>) -> Result<Option<Key>> {
    let values = entry.split_key.0.iter().map(|column| {
        match row.table().column_index(&column.name).map_or(Datum::Absent, |index| row.datum(index)) {
            Datum::Text(text) => Ok(Some(String::from_utf8_lossy(text).into_owned())),
            Datum::Null => Ok(None),
            Datum::Absent => Err(Error::fatal(format!(
                "a change of {} lacks column {}, which its interrupted snapshot was split on. Run `gauss-cdc resnapshot` for the table",
                row.table().name(),
                column.name,
            ))),
        }
    });
    values.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample::table;
    use crate::model::{Lsn, Table};
    use crate::source::database::cut::{Cut, Spans};
    use crate::source::database::split::{Edge, KeyColumn, KeyRange, SplitKey};

    /// Keys below 50 were read under a cut at 10, and the others under one at 20.
    fn lane(table: &Table) -> Progress {
        let middle = Edge::Before(vec!["50".to_owned()]);
        let mut spans = Spans::whole(None);
        spans.mark(&KeyRange { from: Edge::Start, to: middle.clone() }, Some(Cut::Lsn(Lsn(10))));
        spans.mark(&KeyRange { from: middle, to: Edge::End }, Some(Cut::Lsn(Lsn(20))));
        let id = KeyColumn {
            name: "id".into(),
            sql_type: "integer".into(),
            collation: None,
            nullable: true,
            number: true,
        };
        let entry = serde_json::json!({"oid": 1, "shape": table.shape(), "key": ["id"]});
        let mut lane = Progress::default();
        lane.insert(
            table.name(),
            TableProgress { spans, split_key: SplitKey(vec![id]), ..serde_json::from_value(entry).unwrap() },
        );
        lane
    }

    /// Each change is a commit position, an old key and a new key. An empty key is NULL.
    fn sift(
        lane: &mut Progress,
        table: &Arc<Table>,
        changes: &[(u64, Option<&str>, Option<&str>)],
    ) -> Vec<String> {
        let mut builder = BatchBuilder::default();
        for &(commit, old, new) in changes {
            builder.set_origin(Origin { commit, ..Origin::default() });
            let [before, after] = [old, new].map(|key| {
                key.map(|key| {
                    builder.row([if key.is_empty() { Datum::Null } else { Datum::Text(key.as_bytes()) }])
                })
            });
            let kinds = [ChangeKind::Truncate, ChangeKind::Insert, ChangeKind::Delete, ChangeKind::Update];
            builder.push(
                kinds[2 * usize::from(old.is_some()) + usize::from(new.is_some())],
                table,
                0,
                before,
                after,
            );
        }
        let batch = builder.finish().unwrap();
        let mut places = keys_in_doubt(lane, &batch).unwrap();
        for (key, place) in places.values_mut().flatten() {
            *place = usize::from(key[0].parse::<u32>().unwrap() >= 50);
        }
        let owed = rebuild(lane, &batch, &places).unwrap();
        owed.changes().map(|change| format!("{change:?}").replace(" d.s.t", "")).collect()
    }

    #[test]
    fn a_change_is_dropped_only_if_the_cut_of_its_key_contains_it() {
        let table = table("t", &[("id", "int4")]);
        let changes = [(9, "1"), (9, "51"), (15, "2"), (15, "52"), (15, ""), (20, "53")]
            .map(|(at, key)| (at, None, Some(key)));
        assert_eq!(sift(&mut lane(&table), &table, &changes), ["Insert (id=2)", "Insert (id=53)"]);
    }

    #[test]
    fn an_update_across_spans_becomes_a_delete_or_an_insert() {
        let table = table("t", &[("id", "int4")]);
        let changes =
            [("1", "51"), ("52", "2"), ("3", "4"), ("53", "54")].map(|(old, new)| (15, Some(old), Some(new)));
        assert_eq!(
            sift(&mut lane(&table), &table, &changes),
            ["Delete (id=1)", "Insert (id=2)", "Update (id=3) (id=4)"]
        );
    }

    #[test]
    fn a_truncate_is_dropped_only_if_every_cut_contains_it_and_then_clears_them() {
        let table = table("t", &[("id", "int4")]);
        let changes = [(5, None, None), (11, None, Some("51")), (12, None, None), (13, None, Some("52"))];
        assert_eq!(sift(&mut lane(&table), &table, &changes), ["Truncate", "Insert (id=52)"]);
    }

    #[test]
    fn new_columns_are_announced_once_and_delivered_changes_skipped() {
        let (mut lane, altered) = (lane(&table("t", &[("id", "int4")])), table("t", &[("id", "int8")]));
        lane.advance(Lsn(30), Some(Position { commit: 31, ordinal: 0 }));
        let changes = [(29, "1"), (31, "2"), (32, "3"), (33, "4")].map(|(at, key)| (at, None, Some(key)));
        assert_eq!(sift(&mut lane, &altered, &changes), ["Schema", "Insert (id=3)", "Insert (id=4)"]);
    }
}
