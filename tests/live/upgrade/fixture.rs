//! Puts a fixture on another server, changing only what names the one that it was recorded on.

use std::fs;
use std::path::Path;

use rdkafka::producer::BaseRecord;
use serde_json::Value;

use super::scene::{COLUMNS, Mark, Origin, Scene, TABLES};
use crate::kafka::broker::CHECKPOINTS;

/// What the sinks had been given, in the format `rows`. Their readers have taken it away since.
pub struct Held {
    pub stdout: String,
    pub files: String,
    pub kafka: String,
}

pub async fn install(scene: &Scene, folder: &Path) -> Held {
    let Scene { db, job, target, kafka } = scene;
    let old: Origin = serde_json::from_slice(&fs::read(folder.join("origin.json")).unwrap()).unwrap();
    db.execute(&format!("CREATE PUBLICATION {} FOR TABLE {}", job.slot, TABLES.join(", "))).await;
    db.execute(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", job.slot)).await;
    let mut marks = vec![scene.mark().await];
    for round in 1..old.marks.len() {
        scene.write(round).await;
        marks.push(scene.mark().await);
    }
    let moved = Move { old, new: scene.origin(marks).await };
    let read = |name| moved.rename(&fs::read_to_string(folder.join(name)).unwrap());

    write(&job.state().join("checkpoint"), &moved.sealed(&read("checkpoint")));
    if folder.join("resnapshot").exists() {
        write(&job.state().join("resnapshot/1-1"), &moved.sealed(&read("resnapshot")));
    }
    write(&scene.manifest(), &moved.sealed(&read("manifest")));

    let value = moved.json(&read("kafka-checkpoint.json"));
    kafka.send([BaseRecord::to(CHECKPOINTS)
        .key(scene.transactional_id().as_bytes())
        .payload(value.as_bytes())]);

    for (table, columns) in TABLES.into_iter().zip(COLUMNS) {
        target.execute(&format!("CREATE TABLE {table} ({columns})")).await;
    }
    target.execute(include_str!("../jdbc/checkpoint-v1.sql")).await;
    for line in read("jdbc.txt").lines() {
        let (table, row) = line.split_once('|').unwrap();
        let literal = |field: &str| match field.starts_with("gauss-cdc-checkpoint ") {
            true => format!("'{}'", moved.sealed(field)),
            false => format!("'{field}'"),
        };
        let values = Vec::from_iter(row.split('|').map(literal)).join(", ");
        target.execute(&format!("INSERT INTO {table} VALUES ({values})")).await;
    }
    Held { stdout: read("stdout.jsonl"), files: read("files.jsonl"), kafka: read("kafka.jsonl") }
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

struct Move {
    old: Origin,
    new: Origin,
}

impl Move {
    /// In one pass, since one name may begin with the other.
    fn rename(&self, text: &str) -> String {
        let name = fancy_regex::Regex::new(r"cdc_[0-9a-f]{8}_\d+").unwrap();
        let renamed = name.replace_all(text, |found: &fancy_regex::Captures<'_, _>| match &found[0] {
            name if name == self.old.database => self.new.database.clone(),
            name if name == self.old.slot => self.new.slot.clone(),
            name => panic!("{name} is neither the database nor the slot"),
        });
        renamed.into_owned()
    }

    /// Moves a line of `kind version checksum json`, and seals it as version 1 did.
    fn sealed(&self, line: &str) -> String {
        let [kind, "1", _, json] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let json = self.json(json);
        let checksum = crc32fast::hash(&[&1_u32.to_be_bytes(), json.as_bytes()].concat());
        format!("{kind} 1 {checksum:08x} {json}")
    }

    fn json(&self, text: &str) -> String {
        let mut value = serde_json::from_str(text).unwrap();
        self.field("", &mut value);
        value.to_string()
    }

    fn field(&self, name: &str, value: &mut Value) {
        let Self { old, new } = self;
        match (name, value.as_u64()) {
            ("checkpoint", _) => *value = self.sealed(value.as_str().unwrap()).into(),
            ("system_id", _) => *value = new.system_id.to_string().into(),
            ("timeline", _) => *value = new.timeline.into(),
            ("oid" | "membership", Some(oid)) => {
                *value = new.oids[old.oids.iter().position(|&other| other == oid).unwrap()].into();
            }
            ("position" | "lsn", Some(lsn)) => *value = self.point(lsn, |mark| mark.lsn).into(),
            ("csn", Some(csn)) => *value = self.point(csn, |mark| mark.csn).into(),
            ("partial", _) => assert!(value.is_null(), "a point within a transaction cannot be moved"),
            _ => match value {
                Value::Array(items) => items.iter_mut().for_each(|item| self.field("", item)),
                Value::Object(fields) => fields.iter_mut().for_each(|(name, item)| self.field(name, item)),
                _ => {}
            },
        }
    }

    /// The point of the new server that has the same writes before it.
    fn point(&self, point: u64, of: fn(&Mark) -> u64) -> u64 {
        of(&self.new.marks[self.old.marks.iter().position(|mark| point <= of(mark)).unwrap()])
    }
}
