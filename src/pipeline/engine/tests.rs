//! What needs no server. The tests in `jvm/` run the rest inside real engines.

use serde_json::json;

use super::enumerator::merge;
use super::state::State;
use crate::durable::seal;

/// An enumerator that has heard of the first of three chunks, and two readers that are further on.
fn states() -> Vec<String> {
    include_str!("states-v1.txt").lines().map(str::to_owned).collect()
}

#[test]
fn version_1_opens_whole() {
    for text in states() {
        assert_eq!(State::open(&text, "orders").unwrap().seal("orders").unwrap(), text);
    }
}

#[test]
fn receipts_count_once_in_any_order() {
    let merged = merge(&states(), "orders").unwrap();
    let json = serde_json::to_value(&merged).unwrap();
    assert_eq!(
        json["tables"]["public"]["t"]["state"]["reading"]["coverage"]["spans"],
        json!([
            {"end": {"after": ["240"]}, "cut": {"lsn": 22_000_120}},
            {"end": {"before": ["300"]}, "cut": null},
            {"end": "end", "cut": null},
        ])
    );
    let mut again = states();
    again.reverse();
    assert_eq!(merge(&again, "orders").unwrap(), merged);
    again[2] = State::Progress(Box::new(merged.clone())).seal("orders").unwrap();
    assert_eq!(merge(&again, "orders").unwrap(), merged);
}

#[test]
fn a_later_version_and_another_slot_are_refused() {
    let refusal = |states: &[String], slot| merge(states, slot).unwrap_err().to_string();
    assert!(refusal(&[seal("gauss-cdc-receipts", 2, "[]")], "orders").contains("later release"));
    assert!(refusal(&states(), "invoices").contains("belongs to another job"));
}
