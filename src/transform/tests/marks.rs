//! Random transactions, cut into random batches.

use std::collections::BTreeMap;

use super::*;
use crate::model::{Change, ChangeKind, Datum, KeyChange, Row};

fn texts(row: Row<'_>) -> (String, String) {
    let text = |column| match row.datum(column) {
        Datum::Text(text) => String::from_utf8_lossy(text).into_owned(),
        other => panic!("{other:?}"),
    };
    (text(0), text(2))
}

/// The output, and the id and email of each row of tenant `a` at the end.
fn run(seed: u64) -> (Vec<Arc<Batch>>, BTreeMap<String, String>) {
    let (mut random, mut source) = (fastrand::Rng::with_seed(seed), BTreeMap::<u8, String>::new());
    let blocks = format!(
        "TableFilter {{ table_pattern = \"users|plain\" }}, {}",
        TENANT_A.replace("query", "table_match_regex = \".*users\", query")
    );
    let (mut transform, mut changes, mut output) =
        (Transform::new(&parse(&blocks)), Changes::default(), Vec::new());
    let (users, hidden, plain) = (users(), table("hidden", &[]), table("plain", &[]));
    changes.begin(1);
    for step in 0..60 {
        let (id, new_id) = (random.u8(..6), random.u8(..6));
        let new_id = if source.contains_key(&new_id) || !source.contains_key(&id) { id } else { new_id };
        let new = format!("{new_id},{},{step}", if random.bool() { "a" } else { "b" });
        match (random.u8(..12), source.get(&id).cloned()) {
            (0..3, _) => _ = changes.begin(step + 2),
            (3, _) => _ = changes.insert(&hidden, &row("1")),
            (4, _) => _ = changes.insert(&plain, &row("1")),
            (5, Some(old)) => {
                changes.delete(&users, &row(&old));
                source.remove(&id);
            }
            (_, old) => {
                match old {
                    Some(old) => changes.update(&users, &row(&old), &row(&new)),
                    None => changes.insert(&users, &row(&new)),
                };
                source.remove(&id);
                source.insert(new_id, new);
            }
        }
        if random.u8(..3) == 0 {
            output.extend(transform.batch(changes.take().unwrap(), 0).unwrap());
        }
    }
    output.extend(transform.batch(changes.commit().take().unwrap(), 0).unwrap());
    assert!(transform.flush().unwrap().is_none());
    let rows = source.values().filter_map(|row| row.split_once(",a,"));
    (output, rows.map(|(id, email)| (id.to_owned(), email.to_owned())).collect())
}

#[test]
fn a_filtered_stream_has_exact_rows_and_marks() {
    for seed in 0..60 {
        let (output, expected) = run(seed);
        let changes: Vec<Change<'_>> = output.iter().flat_map(|batch| batch.changes()).collect();
        let mut copy = BTreeMap::new();
        for change in changes.iter().filter(|it| it.table().name().table() == "users") {
            if let Some((id, email)) = change.before().map(texts) {
                assert_eq!(copy.remove(&id), Some(email), "seed {seed}");
            }
            if let Some((id, email)) = change.after().map(texts) {
                assert_eq!(copy.insert(id, email), None, "seed {seed}");
            }
        }
        assert_eq!(copy, expected, "seed {seed}");
        assert!(changes.is_sorted_by(|one, next| one.position() < next.position()));
        for transaction in changes.chunk_by(|one, next| one.transaction_id() == next.transaction_id()) {
            for (index, change) in transaction.iter().enumerate() {
                let marks = (change.begins_transaction(), change.ends_transaction());
                assert_eq!(marks, (index == 0, index + 1 == transaction.len()), "seed {seed}");
                let next = transaction.get(index + 1).and_then(Change::key_change);
                assert_eq!(
                    change.key_change() == Some(KeyChange::Old),
                    next == Some(KeyChange::New),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn the_change_that_waits_for_its_mark_precedes_a_schema_change_and_a_checkpoint() {
    let (old, new, mut changes) = (users(), table("users", &["tenant", "email", "age"]), Changes::default());
    let mut transform = Transform::new(&parse(TENANT_A));
    changes.begin(1).insert(&old, &row("1,a,e")).schema(&old, &new).insert(&new, &row("2,b,e,9"));
    assert!(transform.batch(changes.take().unwrap(), 0).unwrap().is_none());
    let batch = transform.batch(changes.commit().take().unwrap(), 0).unwrap().unwrap();
    let marks = batch.changes().map(|it| (it.kind(), it.ends_transaction()));
    assert_eq!(Vec::from_iter(marks), [(ChangeKind::Insert, true), (ChangeKind::Schema, false)]);

    changes.begin(2).insert(&new, &row("3,a,e,9")).insert(&new, &row("4,a,e,9"));
    assert!(transform.batch(changes.take().unwrap(), 0).unwrap().is_none());
    assert_eq!(transform.flush().unwrap().unwrap().len(), 1);
}
