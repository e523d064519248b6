//! The messages' shape, and the values that the comparison with Debezium itself cannot cover.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;
use serde_json::{Value, json};

use crate::format::*;
use crate::model::sample::{insert, table};
use crate::model::*;

fn options(change: impl FnOnce(&mut DebeziumOptions)) -> FormatOptions {
    let mut options = FormatOptions::new(Format::CompatibleDebeziumJson);
    (options.debezium.key_schemas, options.debezium.value_schemas) = (false, false);
    change(&mut options.debezium);
    options
}

/// The topic, key and value of each message.
fn records(options: &FormatOptions, batch: &Batch) -> Result<Vec<(String, Value, Value)>> {
    let (mut encoder, mut out) = (Encoder::new(options), Messages::records());
    batch.changes().try_for_each(|change| encoder.encode(change, &mut out))?;
    let parse = |text: Option<&[u8]>| text.map_or(Value::Null, |text| serde_json::from_slice(text).unwrap());
    Ok(out
        .iter()
        .map(|message| (message.topic.unwrap().into(), parse(message.key), parse(message.value)))
        .collect())
}

/// A keyless table of one column, `v`.
fn holding(ty: ColumnType, nullable: bool) -> Arc<Table> {
    let column = Column { nullable, ..Column::new("v", ty) };
    Arc::new(Table::new(TableName::new("d", "s", "t"), vec![column], Vec::new()))
}

fn spell(options: &FormatOptions, ty: ColumnType, datum: Datum<'_>) -> Result<Option<Value>> {
    let value = records(options, &insert(&holding(ty, true), &[datum]))?.remove(0).2;
    Ok(value.get("payload").unwrap_or(&value)["after"].get("v").cloned())
}

fn history(table: &Arc<Table>) -> Batch {
    let mut builder = BatchBuilder::default();
    let whole = Some(builder.row([Datum::Text(b"1"), Datum::Text(b"a")]));
    let key_only = Some(builder.row([Datum::Text(b"1"), Datum::Absent]));
    builder.set_origin(Origin { commit: 142, snapshot: true, ..Origin::default() });
    builder.push(ChangeKind::Insert, table, 0, None, whole);
    builder.set_origin(Origin { commit: 143, time: 1_709_971_500_250_999, xid: 7, ..Origin::default() });
    builder.push(ChangeKind::Insert, table, 0, None, whole);
    builder.push(ChangeKind::Update, table, 2, key_only, key_only);
    builder.push(ChangeKind::Delete, table, 4, key_only, None);
    builder.push(ChangeKind::Truncate, table, 6, None, None);
    builder.finish().unwrap()
}

#[test]
fn each_change_has_its_topic_key_and_envelope() {
    let batch = history(&table("t", &[("id", "int4"), ("v", "text")]));
    let records = records(&options(|_| ()), &batch).unwrap();
    assert!(records.iter().all(|(topic, ..)| topic == "postgres_cdc_source.s.t"));
    let outline =
        records.iter().map(|(_, key, value)| json!([key, value["op"], value["before"], value["after"]]));
    let (key, whole, old) = (json!({"id": 1}), json!({"id": 1, "v": "a"}), json!({"id": 1, "v": null}));
    let expected = [
        json!([key, "r", null, whole]),
        json!([key, "c", null, whole]),
        json!([key, "u", old, {"id": 1, "v": "__debezium_unavailable_value"}]),
        json!([key, "d", old, null]),
        json!([key, null, null, null]),
        json!([null, "t", null, null]),
    ];
    assert_eq!(outline.collect::<Vec<_>>(), expected);
    let source = json!({
        "version": "1.9.8.Final", "connector": "postgresql", "name": "postgres_cdc_source",
        "ts_ms": 1_709_971_500_250_i64, "snapshot": "false", "db": "d", "sequence": r#"["143","2"]"#,
        "schema": "s", "table": "t", "txId": 7, "lsn": 143, "xmin": null,
    });
    assert_eq!(records[2].2["source"], source);
    assert_eq!(records[0].2["source"]["snapshot"], "true");
}

#[test]
fn a_tombstone_needs_the_option_and_a_key() {
    let keyed = table("t", &[("id", "int4"), ("v", "text")]);
    let keyless = Arc::new(Table::new(keyed.name().clone(), keyed.columns().to_vec(), Vec::new()));
    let count = |table, tombstones| {
        let records = records(&options(|options| options.tombstones = tombstones), &history(table)).unwrap();
        records.iter().filter(|(.., value)| value.is_null()).count()
    };
    assert_eq!([count(&keyed, true), count(&keyed, false), count(&keyless, true)], [1, 0, 0]);
}

#[test]
fn key_and_value_have_schemas_independently_and_names_stay_text() {
    let batch = insert(&table("t\"\n", &[("a\"\\", "int4")]), &[Datum::Text(b"1")]);
    for (key_schemas, value_schemas) in [(true, false), (false, true)] {
        let options = options(|all| (all.key_schemas, all.value_schemas) = (key_schemas, value_schemas));
        let (_, key, value) = records(&options, &batch).unwrap().remove(0);
        assert_eq!(key["schema"]["name"] == "postgres_cdc_source.s.t__.Key", key_schemas);
        assert_eq!(value["schema"]["name"] == "postgres_cdc_source.s.t__.Envelope", value_schemas);
        assert_eq!(key.get("payload").unwrap_or(&key), &json!({"a\"\\": 1}));
    }
}

#[test]
fn nothing_stands_in_for_a_key() {
    let batch = insert(&table("t", &[("id", "text")]), &[Datum::Absent]);
    assert!(records(&options(|_| ()), &batch).unwrap_err().to_string().contains("lacks the key column id"));
}

#[test]
fn unscaled_decimals_read_back_as_the_same_number() {
    let options = options(|options| options.decimals = DecimalMode::PreciseBase64);
    let mut random = fastrand::Rng::with_seed(5);
    let powers = (0..140).flat_map(|bits| [-1, 0, 1].map(|step| (BigInt::from(1) << bits) + step));
    for unscaled in powers.flat_map(|number: BigInt| [-&number, number]) {
        let scale = random.i32(-3..45);
        let text = format!("{unscaled}e{}", -scale);
        let value =
            spell(&options, ColumnType::numeric(99, scale), Datum::Text(text.as_bytes())).unwrap().unwrap();
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        assert_eq!(bytes, unscaled.to_signed_bytes_be(), "{text}");
    }
}

#[test]
fn opengauss_spellings_and_the_ends_of_each_range() {
    let cases = [
        ("int1", "255", json!(255)),
        ("int16", "-17", json!(-17)),
        ("blob", "00FF10", json!("AP8Q")),
        ("numeric", "-.50", json!({"scale": 1, "value": "+w=="})),
        ("money", "$.05", json!(0.05)),
        ("smalldatetime", "1970-01-01 00:01:00", json!(60_000_000)),
        ("date", "infinity", json!(i32::MAX)),
        ("date", "-infinity", json!(i32::MIN)),
        ("date", "0044-03-15 BC", json!(-735_160)),
        ("timestamp", "294276-12-31 00:00:00", Value::Null),
        ("timetz", "24:00:00-15:59", json!("15:59:00Z")),
        ("interval", "178000000 years", Value::Null),
        ("interval", "-infinity", json!(i64::MIN)),
        ("hstore", "\"a\n\"=>\"NULL, \\\"\"", json!(r#"{"a\n":"NULL, \""}"#)),
        ("geometry", "0020000007000010E600000000", json!({"wkb": "ACAAAAcAABDmAAAAAA==", "srid": 4326})),
        ("circle", "<(0,0),1>", json!("<(0,0),1>")),
    ];
    for (ty, text, expected) in cases {
        let value = spell(&options(|_| ()), ColumnType::new(ty, -1), Datum::Text(text.as_bytes()));
        assert_eq!(value.unwrap(), Some(expected), "{ty} {text}");
    }
}

#[test]
fn text_that_does_not_fit_its_type_is_an_error() {
    let options = options(|options| options.binary = BinaryMode::Hex);
    for ty in ["bytea", "numeric", "money", "timetz", "interval", "varbit", "hstore", "point", "geometry"] {
        for text in ["x", "\"", "1 ", "(1,", "0101000020E"] {
            let error = spell(&options, ColumnType::new(ty, -1), Datum::Text(text.as_bytes())).unwrap_err();
            assert!(error.to_string().contains("column v of table d.s.t"), "{ty} {text}: {error}");
        }
    }
}

#[test]
fn a_value_without_room_is_null_only_where_null_is_allowed() {
    let write = |nullable| {
        records(
            &options(|_| ()),
            &insert(&holding(ColumnType::numeric(5, 2), nullable), &[Datum::Text(b"NaN")]),
        )
    };
    assert_eq!(write(true).unwrap()[0].2["after"], json!({"v": null}));
    assert!(write(false).unwrap_err().to_string().contains("decimal.handling.mode"));
}

#[test]
fn a_schema_binds_the_value_to_its_type() {
    let matrix = ColumnType::new("int4", -1).into_array(b',');
    let untyped = ColumnType { spelling: Spelling::RawJson, ..ColumnType::new("text", -1) };
    let cases = [
        (matrix, "[0:1][1:2]={{1,NULL},{3,4}}", json!([[1, null], [3, 4]]), json!([1, null, 3, 4])),
        (untyped.clone(), "1.5", json!(1.5), json!("1.5")),
        (untyped, "\"a\"", json!("a"), json!("a")),
    ];
    for (ty, text, free, bound) in cases {
        for (schemas, expected) in [(false, free), (true, bound)] {
            let options = options(|options| options.value_schemas = schemas);
            assert_eq!(spell(&options, ty.clone(), Datum::Text(text.as_bytes())).unwrap(), Some(expected));
        }
    }
}

#[test]
fn the_placeholder_takes_the_type_of_its_column() {
    let options = options(|options| options.placeholder = "hex:3f21".into());
    let scalar = |name| ColumnType::new(name, -1);
    let cases = [
        (scalar("text"), Some(json!("?!"))),
        (scalar("bytea"), Some(json!("PyE="))),
        (scalar("geometry"), Some(json!({"wkb": "PyE=", "srid": null}))),
        (scalar("float8").into_array(b','), Some(json!([63, 33]))),
        (scalar("bool").into_array(b','), None),
        (scalar("int4"), None),
    ];
    for (ty, expected) in cases {
        assert_eq!(spell(&options, ty, Datum::Absent).unwrap(), expected);
    }
}
