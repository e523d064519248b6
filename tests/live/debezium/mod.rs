//! Debezium's own engine and our Kafka sink read one workload, and their records are compared.
//! Every difference that this allows is listed in `docs/debezium.md`.

mod compare;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use gauss_cdc::internals::kafka::Mock;
use rdkafka::Message;
use serde_json::Value;

use self::compare::{Differences, Record};
use crate::every_type::{EveryType, TOAST_LENGTH};
use crate::support::*;

/// Settings that both sides are given, by name.
const MODES: [(&str, &str); 4] = [
    ("defaults", "value.converter.decimal.format=base64"),
    (
        "bare",
        "value.converter.decimal.format=numeric key.converter.schemas.enable=false \
         value.converter.schemas.enable=false tombstones.on.delete=false unavailable.value.placeholder=unsent",
    ),
    (
        "connect",
        "decimal.handling.mode=double time.precision.mode=connect binary.handling.mode=hex \
         interval.handling.mode=string",
    ),
    (
        "strings",
        "decimal.handling.mode=string time.precision.mode=adaptive_time_microseconds binary.handling.mode=base64",
    ),
];

const DEBEZIUM: Peer = Peer::Jars("debezium");

pub fn cases() -> Vec<Case> {
    let case =
        |(mode, _)| case!(our_records_are_debeziums, mode).needs(DEBEZIUM).needs(Peer::Extension("postgis"));
    MODES.map(case).into()
}

/// Two more tables that log only their key: `required` has a NOT NULL column of each type, and
/// `unchanged` a TOAST value of each type that Debezium has a placeholder for.
struct KeyOnly {
    required: String,
}

impl KeyOnly {
    const TABLES: [&str; 2] = ["required", "unchanged"];
    const LONG_VALUES: [(&str, &str); 9] = [
        ("text", "long"),
        ("bytea", "long::bytea"),
        ("jsonb", "to_jsonb(long)"),
        ("xml", "long::xml"),
        ("hstore", "hstore('k', long)"),
        ("text[]", "ARRAY[long]"),
        ("int4[]", "array_fill(1, ARRAY[3000])"),
        ("int8[]", "array_fill(1, ARRAY[3000])"),
        ("uuid[]", "array_fill(md5('')::uuid, ARRAY[1000])"),
    ];

    async fn create(db: &Database, workload: &EveryType) -> Self {
        let mut types = BTreeSet::new();
        let samples =
            workload.samples.iter().filter(|sample| !sample.differs_from_debezium && types.insert(sample.ty));
        let (columns, values): (Vec<_>, Vec<_>) =
            samples.map(|sample| (format!("{} {} NOT NULL", sample.column, sample.ty), sample.sql)).unzip();
        db.execute(&format!("CREATE TABLE required (id int PRIMARY KEY, {})", columns.join(", "))).await;
        db.execute("CREATE TABLE unchanged (id int PRIMARY KEY, n int)").await;
        for (ty, _) in Self::LONG_VALUES {
            db.execute(&format!(
                r#"ALTER TABLE unchanged ADD "{ty}" {ty}, ALTER "{ty}" SET STORAGE EXTERNAL"#
            ))
            .await;
        }
        Self { required: values.join(", ") }
    }

    async fn write(&self, db: &Database) {
        let long_values = Self::LONG_VALUES.map(|(_, sql)| sql).join(", ");
        db.execute(&format!(
            "INSERT INTO required VALUES (1, {});
             DELETE FROM required;
             INSERT INTO unchanged SELECT 1, 0, {long_values} FROM repeat('x', {TOAST_LENGTH}) long;
             UPDATE unchanged SET n = 1",
            self.required,
        ))
        .await;
    }
}

/// Debezium's embedded engine, writing its records to a file.
struct Engine {
    process: Running,
    output: PathBuf,
}

impl Engine {
    fn start(db: &Database, job: &Job, settings: &str) -> Self {
        let Server { host, port, user, password, .. } = &db.server;
        let properties = format!(
            "name=oracle connector.class=io.debezium.connector.postgresql.PostgresConnector
             offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
             database.hostname={host} database.port={port} database.user={user} database.password={password}
             database.dbname={} plugin.name=pgoutput slot.name={}_debezium
             skipped.operations=none table.exclude.list=public.spatial_ref_sys {settings}",
            db.name, job.slot,
        );
        let (file, output) = (job.path("debezium.properties"), job.path("debezium.tsv"));
        fs::write(&file, properties.replace(' ', "\n")).unwrap();
        let process = Invocation::of(Peer::Program("java").path().unwrap())
            .args(&["-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC", "-cp"])
            .args(&[DEBEZIUM.path().unwrap().join("*")])
            .args(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/debezium/RunDebezium.java")])
            .args(&[&file, &u32::MAX.to_string().into(), &output]);
        Self { process: process.start(), output }
    }

    /// The records so far, once one of them holds this text.
    async fn records_up_to(&mut self, text: &str) -> String {
        let read = || fs::read_to_string(&self.output).unwrap_or_default();
        let is_there =
            async |_: &Running| read().split_once(text).is_some_and(|(_, rest)| rest.contains('\n'));
        self.process.wait_until(text, is_there).await;
        read()
    }
}

/// Kafka allows only ASCII in a topic.
fn topic(table: &str) -> String {
    format!("shop.public.{}", table.replace('名', "_u540d"))
}

async fn our_records_are_debeziums(server: Server, mode: &str) {
    let db = server.database().await;
    let workload = EveryType::create(&db, &["postgis"]).await;
    let key_only = KeyOnly::create(&db, &workload).await;
    workload.insert(&db, 10).await;

    let tables = [&EveryType::TABLES[..], &KeyOnly::TABLES].concat();
    let topics: Vec<_> = tables.iter().map(|table| topic(table)).collect();
    let broker = Mock::with(&topics.iter().map(|topic| (&**topic, 1)).collect::<Vec<_>>());
    let settings = format!("topic.prefix=shop {}", BTreeMap::from(MODES)[mode]);
    let block: Value = settings.split(' ').filter_map(|setting| setting.split_once('=')).collect();
    let job = EveryType::job(&db).tables(&tables).source("debezium", block);
    let job = job.sink(format!("Kafka {{ {}, format = compatible_debezium_json }}", broker.option()));

    let mut engine = Engine::start(&db, &job, &settings);
    job.catch_up().await;
    engine.records_up_to(r#""snapshot":"last""#).await;
    workload.insert(&db, 20).await;
    key_only.write(&db).await;
    EveryType::change(&db).await;
    job.catch_up().await;
    // Debezium spells every such character as `_`, so that two tables can share a topic.
    let theirs = engine.records_up_to(r#""op":"t""#).await.replace("Odd-_\t", "Odd-_u540d\t");

    let mut differences = Differences::default();
    for topic in &topics {
        let lines =
            theirs.lines().filter_map(|line| line.strip_prefix(topic)?.strip_prefix('\t')?.split_once('\t'));
        // Debezium follows the delete of a keyless row with a record that has neither key nor value.
        let theirs: Vec<_> = lines.filter(|&record| record != ("null", "null")).map(Record::parse).collect();
        let messages = broker.messages(topic);
        let ours =
            messages.iter().map(|message| Record::parse((text(message.key()), text(message.payload()))));
        assert!(
            ours.len() >= 2 && ours.len() == theirs.len(),
            "{topic}: {} against {}",
            ours.len(),
            theirs.len()
        );
        ours.zip(theirs).for_each(|(ours, theirs)| differences.compare(topic, &ours, &theirs));
    }

    for sample in workload.samples.iter().filter(|sample| sample.differs_from_debezium) {
        differences.expect(&topic("kinds"), &sample.column, mode == "defaults");
    }
    if mode == "strings" {
        // Debezium turns the unchanged value into null.
        differences.expect(&topic("unchanged"), "bytea", true);
    }
    differences.assert_none();
}

fn text(bytes: Option<&[u8]>) -> &str {
    bytes.map_or("null", |bytes| str::from_utf8(bytes).unwrap())
}
