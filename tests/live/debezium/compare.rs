//! Compares two records field by field.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

/// An object's members as written, so that no digit is lost.
type Members<'a> = BTreeMap<String, &'a RawValue>;

fn members(object: &str) -> Members<'_> {
    serde_json::from_str::<Option<Members>>(object).unwrap().unwrap_or_default()
}

fn member<'a>(members: &Members<'a>, name: &str) -> &'a str {
    members.get(name).map_or("absent", |value| value.get())
}

/// A key or a value.
struct Part<'a> {
    schema: Value,
    payload: Members<'a>,
}

impl<'a> Part<'a> {
    fn parse(text: &'a str) -> Self {
        let outer = members(text);
        match outer.get("payload") {
            Some(payload) => {
                Self { schema: member(&outer, "schema").parse().unwrap(), payload: members(payload.get()) }
            }
            None => Self { schema: Value::Null, payload: outer },
        }
    }
}

pub struct Record<'a> {
    key: Part<'a>,
    value: Part<'a>,
}

impl<'a> Record<'a> {
    pub fn parse((key, value): (&'a str, &'a str)) -> Self {
        Self { key: Part::parse(key), value: Part::parse(value) }
    }
}

/// What differs, by topic and field.
#[derive(Default)]
pub struct Differences(BTreeMap<(String, String), String>);

/// What Debezium has added to its envelope since release 1.9, or changed in it.
const NEWER: [&str; 6] = ["ts_us", "ts_ns", "origin", "origin_lsn", "snapshot", "transaction"];

impl Differences {
    pub fn compare(&mut self, topic: &str, ours: &Record, theirs: &Record) {
        let operation = member(&theirs.value.payload, "op");
        let mut note = |place: &str, field: &str, ours: &str, theirs: &str| {
            if !is_same(ours, theirs) {
                let text = format!("in {place} of {operation} is {ours:.300}, not {theirs:.300}");
                self.0.entry((topic.to_owned(), field.to_owned())).or_insert(text);
            }
        };
        for (place, ours, theirs) in [("key", &ours.key, &theirs.key), ("value", &ours.value, &theirs.value)]
        {
            let (ours, theirs) = (flatten(&ours.schema), flatten(&theirs.schema));
            for path in ours.keys().chain(theirs.keys()) {
                let [ours, theirs] = [&ours, &theirs].map(|fields| json!(fields.get(path)).to_string());
                note(&format!("the {place}'s schema"), path.last().map_or("", |name| name), &ours, &theirs);
            }
        }
        let mut objects = |place: &str, ours: &Members, theirs: &Members| {
            for name in ours.keys().chain(theirs.keys()) {
                note(place, name, member(ours, name), member(theirs, name));
            }
        };
        objects("the key", &ours.key.payload, &theirs.key.payload);
        let key = &ours.key.payload;
        let (ours, theirs) = (&ours.value.payload, &theirs.value.payload);
        objects("the envelope", &only(ours, &["op", "transaction"]), &only(theirs, &["op", "transaction"]));
        if ours.is_empty() || theirs.is_empty() {
            return;
        }
        let both = |name| (members(member(ours, name)), members(member(theirs, name)));
        let (before, after, source) = (both("before"), both("after"), both("source"));
        objects("after", &after.0, &after.1);
        // Where the server logs no old image, Debezium gives none and we give the key.
        if operation == r#""u""# && before.1.is_empty() {
            objects(
                "before",
                &before.0.into_iter().filter(|(_, value)| value.get() != "null").collect(),
                key,
            );
        } else {
            objects("before", &before.0, &before.1);
        }
        // The two snapshots are taken by different transactions.
        let shared = ["connector", "name", "db", "schema", "table", "xmin", "txId", "ts_ms", "snapshot"];
        let shared = if operation == r#""r""# { &shared[..6] } else { &shared };
        objects("source", &only(&source.0, shared), &only(&source.1, shared));
    }

    /// Allows a field to differ. If it `must` and does not, that is a fault too.
    pub fn expect(&mut self, topic: &str, field: &str, must: bool) {
        let place = (topic.to_owned(), field.to_owned());
        if self.0.remove(&place).is_none() && must {
            self.0.insert(place, "no longer differs".to_owned());
        }
    }

    pub fn assert_none(&self) {
        let lines = self.0.iter().map(|((topic, field), text)| format!("{topic}: {field} {text}\n"));
        assert!(self.0.is_empty(), "{}", lines.collect::<String>());
    }
}

fn only<'a>(members: &Members<'a>, names: &[&str]) -> Members<'a> {
    members
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), *value))
        .collect()
}

/// Java spells a float's exponent with `E`, and gives the pairs of an hstore in its own order.
fn is_same(ours: &str, theirs: &str) -> bool {
    let value = |text: &str| text.parse::<Value>().ok();
    let inner = |text| value(value(text)?.as_str()?).filter(Value::is_object);
    let float = |text: &str| text.parse::<f64>().ok();
    ours == theirs
        || theirs.contains('E') && float(ours).is_some() && float(ours) == float(theirs)
        || theirs.contains('E') && value(ours).is_some() && value(ours) == value(theirs)
        || ours.len() == theirs.len() && inner(ours).is_some() && inner(ours) == inner(theirs)
}

/// A schema's fields by their path, down to the columns and the members of `source`.
fn flatten(schema: &Value) -> BTreeMap<Vec<String>, Value> {
    let mut found = BTreeMap::new();
    let mut pending = vec![(Vec::new(), schema.clone())];
    while let Some((path, mut schema)) = pending.pop() {
        let is_container =
            matches!(path.last().map(String::as_str), None | Some("before" | "after" | "source"));
        if is_container && let Some(members) = schema.as_object_mut() {
            members.remove("version");
            for field in members.remove("fields").unwrap().as_array().unwrap() {
                let name = field["field"].as_str().unwrap();
                if !NEWER.contains(&name) {
                    pending.push(([&path[..], &[name.to_owned()]].concat(), field.clone()));
                }
            }
        }
        let is_array = schema["type"] == "array";
        let scalar = if is_array { &mut schema["items"] } else { &mut schema };
        // We do not list an enum's labels, and allow a null in every array.
        if scalar["name"] == "io.debezium.data.Enum" {
            scalar["parameters"] = Value::Null;
            scalar["optional"] = (is_array || scalar["optional"] == true).into();
        }
        found.insert(path, schema);
    }
    found
}
