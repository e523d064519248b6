//! What is written reads back, and no damage makes the reader panic.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::files::Trickle;
use super::*;
use crate::format::{Encoder, FormatOptions, Messages, OggStyle};
use crate::model::sample::table;
use crate::model::{Batch, BatchBuilder, Change, ChangeKind, Datum, Origin};
use crate::{Reader, Row, Value};

/// A column's option, its type as declared and as the server knows it, and a maker of its text.
type Sample = (&'static str, &'static str, &'static str, fn(&mut Rng) -> String);

const COLUMNS: [Sample; 12] = [
    ("schema.fields.id", "bigint", "int8", |rng| rng.i64(..).to_string()),
    ("schema.fields.订\"单", "string", "text", text),
    ("schema.fields.ok", "boolean", "bool", |rng| pick(rng, &["t", "f"])),
    ("schema.fields.OK", "decimal", "numeric", |rng| format!("{}.{:03}", rng.i128(..), rng.u8(..))),
    ("schema.fields.f", "float", "float4", |rng| (rng.f32() * 10_f32.powi(rng.i32(-30..30))).to_string()),
    ("schema.fields.d", "double", "float8", |rng| match f64::from_bits(rng.u64(..)) {
        number if number.is_finite() && rng.bool() => format!("{number:e}"),
        _ => pick(rng, &["Infinity", "-Infinity", "-0"]),
    }),
    ("schema.fields.b", "bytes", "bytea", |rng| format!("\\x{}", hex::encode(text(rng)))),
    ("schema.fields.day", "date", "date", |rng| dated(rng, "")),
    ("schema.fields.at", "time", "time", |rng| format!("{:02}:05:00.{}", rng.u8(..24), rng.u16(..))),
    ("schema.fields.ts", "timestamp", "timestamp", |rng| dated(rng, " 08:05:00.25")),
    ("schema.fields.tz", "timestamp_tz", "timestamptz", |rng| dated(rng, " 00:05:00.000001+08")),
    ("schema.fields.list", "array<string>", "text[]", |rng| {
        pick(rng, &["{}", r#"{a,NULL,"NULL",""}"#, r#"{{"\"","\\"},{"{,}"," "}}"#])
    }),
];

fn pick(rng: &mut Rng, texts: &[&str]) -> String {
    texts[rng.usize(..texts.len())].to_owned()
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..12)).map(|_| if rng.bool() { rng.char(..) } else { rng.char('\0'..='~') }).collect()
}

fn dated(rng: &mut Rng, time: &str) -> String {
    let (year, era) = if rng.bool() { (rng.u32(1..294_276), "") } else { (rng.u32(1..4713), " BC") };
    let finite = format!("{year:04}-{:02}-{:02}{time}{era}", rng.u8(1..=12), rng.u8(1..=28));
    pick(rng, &[&finite, &finite, &finite, "infinity", "-infinity"])
}

fn history(rng: &mut Rng) -> Batch {
    let columns = COLUMNS.map(|(option, _, ty, _)| (option.strip_prefix("schema.fields.").unwrap(), ty));
    let tables = ["t", "a.b \"c\""].map(|name| table(name, &columns));
    let mut builder = BatchBuilder::default();
    for _ in 0..20 {
        let time = rng.i64(..4_000_000_000_000_000).max(0);
        builder.set_origin(Origin { commit: rng.u64(..), time, ..Origin::default() });
        let kinds = [ChangeKind::Insert, ChangeKind::Update, ChangeKind::Delete, ChangeKind::Truncate];
        let (kind, key) = (rng.choice(kinds).unwrap(), COLUMNS[0].3(rng));
        let mut image = |has: ChangeKind| {
            let texts = COLUMNS.map(|(.., make)| make(rng));
            let values = texts[1..].iter().map(|text| match rng.u8(..8) {
                0 => Datum::Null,
                1 => Datum::Absent,
                _ => Datum::Text(text.as_bytes()),
            });
            let values = [Datum::Text(key.as_bytes())].into_iter().chain(values);
            (kind == has || kind == ChangeKind::Update).then(|| builder.row(values))
        };
        let (before, after) = (image(ChangeKind::Delete), image(ChangeKind::Insert));
        builder.push(kind, &tables[rng.usize(..2)], rng.u64(..1 << 39), before, after);
    }
    builder.finish().unwrap()
}

fn write(options: &FormatOptions, batch: &Batch) -> Vec<u8> {
    let (mut encoder, mut out) = (Encoder::new(options), Messages::lines("\n"));
    batch.changes().for_each(|change| encoder.encode(change, &mut out).unwrap());
    out.as_bytes().to_vec()
}

fn fields() -> Vec<(&'static str, &'static str)> {
    COLUMNS.map(|(option, declared, ..)| (option, declared)).to_vec()
}

#[test]
fn ogg_json_reads_back_as_the_same_changes() {
    fn summary(change: Change<'_>) -> impl PartialEq + std::fmt::Debug + use<'_> {
        let values = |row| Row::values(&row).map(Result::unwrap).collect::<Vec<_>>();
        let (table, images) = (change.table(), [change.before().map(values), change.after().map(values)]);
        (change.kind(), table.name(), table.key(), change.position(), change.commit_time(), images)
    }
    for seed in 0..50 {
        let written = history(&mut Rng::with_seed(seed));
        let options =
            FormatOptions { time_zone: chrono_tz::Asia::Kolkata, ..FormatOptions::new(Format::OggJson) };
        let mut reader =
            Reader::new(Format::OggJson, &[fields(), vec![("server-time-zone", "+05:30")]].concat()).unwrap();
        let read = reader.read(&write(&options, &written)).unwrap();
        assert_eq!(read.len(), written.len());
        for (read, written) in read.changes().zip(written.changes()) {
            assert_eq!(summary(read), summary(written), "seed {seed}");
        }
    }
}

#[test]
fn debeziums_own_messages_read_back_as_the_same_values() {
    for seed in 0..20 {
        let written = history(&mut Rng::with_seed(seed));
        let format = Format::CompatibleDebeziumJson;
        let read = Reader::new(format, &fields())
            .unwrap()
            .read(&write(&FormatOptions::new(format), &written))
            .unwrap();
        assert_eq!(read.len(), written.len());
        for (read, written) in read.changes().zip(written.changes()) {
            assert_eq!((read.kind(), read.table().name()), (written.kind(), written.table().name()));
            let values =
                |row: Option<_>| row.into_iter().flat_map(|row| Row::values(&row)).map(Result::unwrap);
            for (read, written) in values(read.after()).zip(values(written.after())) {
                match (read, written) {
                    // Debezium drops the zeros at the end of an unconstrained decimal.
                    (Value::Decimal(read), Value::Decimal(written)) => {
                        assert_eq!(read.trim_end_matches(['0', '.']), written.trim_end_matches(['0', '.']));
                    }
                    // Its arrays have one dimension.
                    (Value::Array(read), Value::Array(written)) => {
                        let items = |item| if let Value::Array(inner) = item { inner } else { vec![item] };
                        assert_eq!(read, written.into_iter().flat_map(items).collect::<Vec<_>>());
                    }
                    (read, written) => assert_eq!(read, written, "seed {seed}"),
                }
            }
        }
    }
}

/// Each table's rows by key, after changes that are applied as a Jdbc target applies them.
fn apply(batch: &Batch, truncates: bool) -> BTreeMap<(String, String), Vec<String>> {
    let mut rows = BTreeMap::<_, Vec<String>>::new();
    for change in batch.changes() {
        let name = format!("{:?}", change.table().name());
        let Some(row) = change.row() else {
            rows.retain(|(table, _), _| !truncates || *table != name);
            continue;
        };
        let key = (name, row.describe_key());
        if change.kind() == ChangeKind::Delete {
            rows.remove(&key);
            continue;
        }
        let kept = rows.entry(key).or_insert_with(|| vec![String::new(); COLUMNS.len()]);
        for (index, value) in row.values().enumerate().filter(|(index, _)| row.datum(*index) != Datum::Absent)
        {
            kept[index] = format!("{:?}", value.unwrap());
        }
    }
    rows
}

/// Changes to a few rows, with old images that hold only the key, and unchanged TOAST values.
fn churn(rng: &mut Rng) -> Batch {
    let (like, mut builder) = (history(rng), BatchBuilder::default());
    let tables = like.tables();
    for ordinal in (0..120).step_by(2) {
        let key = rng.u8(..3).to_string();
        let mut image = |absent_in_eight: u8| {
            let texts = COLUMNS.map(|(.., make)| make(rng));
            let values = texts[1..].iter().map(|text| match rng.u8(..8) {
                number if number < absent_in_eight => Datum::Absent,
                7 => Datum::Null,
                _ => Datum::Text(text.as_bytes()),
            });
            Some(builder.row([Datum::Text(key.as_bytes())].into_iter().chain(values)))
        };
        let (old, key_only, new, partial) = (image(0), image(8), image(0), image(2));
        let (kind, before, after) = match rng.u8(..16) {
            0 => (ChangeKind::Truncate, None, None),
            1..3 => (ChangeKind::Delete, rng.choice([old, key_only]).unwrap(), None),
            3..7 => (ChangeKind::Insert, None, new),
            7..10 => (ChangeKind::Update, old, new),
            _ => (ChangeKind::Update, key_only, rng.choice([new, partial]).unwrap()),
        };
        builder.push(kind, &tables[rng.usize(..tables.len())], ordinal, before, after);
    }
    builder.finish().unwrap()
}

#[test]
fn canal_and_maxwell_read_back_as_the_same_rows() {
    for seed in 0..25 {
        let written = churn(&mut Rng::with_seed(seed));
        for format in [Format::CanalJson, Format::MaxwellJson] {
            for merges_updates in [false, true] {
                let options = FormatOptions { merges_updates, ..FormatOptions::new(format) };
                let read = Reader::new(format, &fields()).unwrap().read(&write(&options, &written)).unwrap();
                assert_eq!(apply(&read, true), apply(&written, options.carries_truncate()), "seed {seed}");
                assert!(read.changes().map(|change| change.position()).is_sorted_by(|a, b| a < b));
            }
        }
    }
}

fn shapes() -> [FormatOptions; 6] {
    let [canal, maxwell] = [Format::CanalJson, Format::MaxwellJson].map(FormatOptions::new);
    let seatunnel = FormatOptions { ogg_style: OggStyle::SeaTunnel, ..FormatOptions::new(Format::OggJson) };
    let [ogg, debezium, json] = [Format::OggJson, Format::DebeziumJson, Format::Json].map(FormatOptions::new);
    [ogg, seatunnel, debezium, canal, maxwell, json]
}

#[test]
fn every_shape_is_written_again_as_it_was_with_or_without_a_schema() {
    // Without a schema, columns come in the order first seen.
    let messages = |text: &[u8]| {
        let messages = serde_json::Deserializer::from_slice(text).into_iter::<serde_json::Value>();
        let mut messages: Vec<_> = messages.map(|message| message.unwrap()).collect();
        messages.iter_mut().for_each(|message| drop(message.as_object_mut().unwrap().remove("current_ts")));
        messages
    };
    for seed in 0..20 {
        for (shape, options) in shapes().iter().flat_map(|shape| [(shape, fields()), (shape, Vec::new())]) {
            let first = write(shape, &history(&mut Rng::with_seed(seed)));
            let second = write(shape, &Reader::new(shape.format, &options).unwrap().read(&first).unwrap());
            assert_eq!(messages(&second), messages(&first), "seed {seed}");
        }
    }
}

#[test]
fn damaged_input_is_an_error_or_is_counted_however_it_arrives() {
    const SPLINTERS: [&[u8]; 10] = [b"\"", b"\\", b"{", b"}", b"[", b"\n", b"e99", b"-", b"\xff", b"\\ud800"];
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let shape = rng.choice(shapes()).unwrap();
        let mut text = write(&shape, &history(rng));
        text.truncate(rng.usize(1..2000));
        for _ in 0..rng.usize(..6) {
            let at = rng.usize(..text.len());
            text.splice(
                at..text.len().min(at + rng.usize(..4)),
                rng.choice(SPLINTERS).unwrap().iter().copied(),
            );
        }
        let mut options = if rng.bool() { fields() } else { Vec::new() };
        let strict = convert(shape.format, Format::Rows, &options, &*text);
        let name = format!("{}.ignore-parse-errors", shape.format);
        options.push((&name, "true"));
        let lenient = convert(shape.format, Format::Rows, &options, &*text);
        assert!(lenient.outcome.is_ok() && lenient.lines.starts_with(&strict.lines), "seed {seed}");
        assert_eq!(strict.outcome.is_ok(), lenient.skipped == Skipped::default(), "seed {seed}");
        let trickled = convert(shape.format, Format::Rows, &options, Trickle(&text));
        assert_eq!((trickled.lines, trickled.skipped), (lenient.lines, lenient.skipped), "seed {seed}");
    }
}
