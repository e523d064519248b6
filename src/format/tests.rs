//! The shape of each format's messages.

use super::*;
use crate::model::sample::{insert, table};
use crate::model::{Batch, BatchBuilder, ChangeKind, Datum, ErrorKind, Origin, Result};

/// An insert, an update, a delete, a schema change and a truncate.
fn history() -> Batch {
    let table = table("t", &[("id", "int4"), ("at", "timestamp"), ("v", "text")]);
    let at = Datum::Text(b"2024-03-09 08:05:00.25");
    let old = [Datum::Text(b"1"), at, Datum::Text(b"a")];
    let new = [Datum::Text(b"1"), Datum::Null, Datum::Absent];
    let mut builder = BatchBuilder::default();
    builder.set_origin(Origin { commit: 143, time: 1_709_971_500_000_000, ..Origin::default() });
    let (old, new) = (Some(builder.row(old)), Some(builder.row(new)));
    builder.push(ChangeKind::Insert, &table, 0, None, old);
    builder.push(ChangeKind::Update, &table, 2, old, new);
    builder.push(ChangeKind::Delete, &table, 4, new, None);
    builder.push(ChangeKind::Schema, &table, 6, None, None);
    builder.push(ChangeKind::Truncate, &table, 8, None, None);
    builder.finish().unwrap()
}

fn encode(options: &FormatOptions, batch: &Batch, mut out: Messages) -> Result<Messages> {
    let mut encoder = Encoder::new(options);
    batch.changes().try_for_each(|change| encoder.encode(change, &mut out)).map(|()| out)
}

fn text(options: &FormatOptions, batch: &Batch) -> String {
    String::from_utf8(encode(options, batch, Messages::lines("\n")).unwrap().as_bytes().to_vec()).unwrap()
}

/// The history's lines, with its two rows shortened to `OLD` and `NEW`.
fn outline(options: &FormatOptions) -> Vec<String> {
    let separator = if options.format == Format::OggJson { ' ' } else { 'T' };
    let old = format!(r#"{{"id":1,"at":"2024-03-09{separator}08:05:00.250000","v":"a"}}"#);
    let text = text(options, &history()).replace(&old, "OLD").replace(r#"{"id":1,"at":null}"#, "NEW");
    text.lines().map(str::to_owned).collect()
}

#[test]
fn rows_marks_each_image() {
    let expected = [
        r#"{"kind":"+I","table":"d.s.t","row":OLD}"#,
        r#"{"kind":"-U","table":"d.s.t","row":OLD}"#,
        r#"{"kind":"+U","table":"d.s.t","row":NEW}"#,
        r#"{"kind":"-D","table":"d.s.t","row":NEW}"#,
        r#"{"kind":"T","table":"d.s.t"}"#,
    ];
    assert_eq!(outline(&FormatOptions::new(Format::Rows)), expected);
}

#[test]
fn ogg_json_writes_an_update_as_one_message_with_local_times() {
    let options =
        FormatOptions { time_zone: chrono_tz::Asia::Shanghai, ..FormatOptions::new(Format::OggJson) };
    let lines = outline(&options);
    let last: serde_json::Value = serde_json::from_str(lines.last().unwrap()).unwrap();
    let now = last["current_ts"].as_str().unwrap();
    assert_eq!((now.len(), &now[10..11]), (26, "T"));
    let expected = [
        ("I", 0, r#","after":OLD"#),
        ("U", 2, r#","before":OLD,"after":NEW"#),
        ("D", 4, r#","before":NEW"#),
        ("T", 8, ""),
    ];
    let expected = expected.map(|(op, ordinal, images)| {
        let times = format!(r#""op_ts":"2024-03-09 16:05:00.000000","current_ts":"{now}""#);
        let pos = format!("0000000000000000014300000000000{ordinal}");
        format!(r#"{{"table":"d.s.t","op_type":"{op}",{times},"pos":"{pos}","primary_keys":["id"]{images}}}"#)
    });
    assert_eq!(lines, expected);
}

#[test]
fn seatunnels_shapes_write_an_update_as_a_delete_and_an_insert() {
    let ogg = FormatOptions { ogg_style: OggStyle::SeaTunnel, ..FormatOptions::new(Format::OggJson) };
    let shapes = [
        (ogg, r#"{"data":ROW,"type":"INSERT"}"#, r#"{"data":ROW,"type":"DELETE"}"#),
        (
            FormatOptions::new(Format::DebeziumJson),
            r#"{"before":null,"after":ROW,"op":"c"}"#,
            r#"{"before":ROW,"after":null,"op":"d"}"#,
        ),
        (FormatOptions::new(Format::Json), "ROW", "ROW"),
    ];
    for (options, insert, delete) in shapes {
        let expected = [(insert, "OLD"), (delete, "OLD"), (insert, "NEW"), (delete, "NEW")];
        assert_eq!(outline(&options), expected.map(|(shape, row)| shape.replace("ROW", row)));
    }
}

/// What follows `type` in Canal's and in Maxwell's messages of the history, up to the ordinal.
const CANAL_TAIL: &str = r#""database":"d","schema":"s","table":"t","pkNames":["id"],"ts":1709971500000,"es":1709971500000,"pos":"0000000000000000014300000000000"#;
const MAXWELL_TAIL: &str = r#""database":"d","schema":"s","table":"t","primary_key_columns":["id"],"ts":1709971500000,"pos":"0000000000000000014300000000000"#;

#[test]
fn canal_has_lists_of_rows_and_a_truncate_and_maxwell_has_neither() {
    let lines = |format, tail| -> Vec<_> {
        outline(&FormatOptions::new(format)).iter().map(|line| line.replace(tail, "…")).collect()
    };
    // The update stays one message, since its new row lacks a value.
    let canal = [
        r#"{"old":null,"data":[OLD],"type":"INSERT","isDdl":false,…0"}"#,
        r#"{"old":[OLD],"data":[NEW],"type":"UPDATE","isDdl":false,…2"}"#,
        r#"{"old":null,"data":[NEW],"type":"DELETE","isDdl":false,…4"}"#,
        r#"{"old":null,"data":null,"type":"TRUNCATE","isDdl":true,"sql":"TRUNCATE TABLE `t`",…8"}"#,
    ];
    assert_eq!(lines(Format::CanalJson, CANAL_TAIL), canal);
    let maxwell = [
        r#"{"old":null,"data":OLD,"type":"insert",…0"}"#,
        r#"{"old":OLD,"data":NEW,"type":"update",…2"}"#,
        r#"{"old":null,"data":NEW,"type":"delete",…4"}"#,
    ];
    assert_eq!(lines(Format::MaxwellJson, MAXWELL_TAIL), maxwell);
}

#[test]
fn an_update_of_a_whole_row_is_a_delete_and_an_insert_unless_it_is_merged() {
    let mut builder = BatchBuilder::default();
    builder.set_origin(Origin { commit: 143, time: 1_709_971_500_000_999, ..Origin::default() });
    let [old, new] = [Datum::Null, Datum::Text(b"0.50")].map(|value| builder.row([Datum::Text(b"1"), value]));
    builder.push(
        ChangeKind::Update,
        &table("t", &[("id", "int4"), ("v", "numeric")]),
        2,
        Some(old),
        Some(new),
    );
    let update = builder.finish().unwrap();
    let written = |merges_updates| -> Vec<_> {
        let options = FormatOptions { merges_updates, ..FormatOptions::new(Format::MaxwellJson) };
        let records = encode(&options, &update, Messages::records()).unwrap();
        let shorten = |value| str::from_utf8(value).unwrap().replace(MAXWELL_TAIL, "…");
        records.iter().map(|it| format!("{:?} {}", it.image.unwrap(), shorten(it.value.unwrap()))).collect()
    };
    let halves = [
        r#"Before {"old":null,"data":{"id":1,"v":null},"type":"delete",…2"}"#,
        r#"After {"old":null,"data":{"id":1,"v":0.50},"type":"insert",…3"}"#,
    ];
    assert_eq!(written(false), halves);
    assert_eq!(
        written(true),
        [r#"After {"old":{"id":1,"v":null},"data":{"id":1,"v":0.50},"type":"update",…2"}"#]
    );
}

#[test]
fn csv_and_text_keep_the_place_of_an_absent_value() {
    let (old, new) = ("1,2024-03-09T08:05:00.250000,a", "1,,__debezium_unavailable_value");
    for format in [Format::Csv, Format::Text] {
        assert_eq!(outline(&FormatOptions::new(format)), [old, old, new, new]);
    }
}

#[test]
fn no_value_can_pass_for_a_delimiter() {
    let table = table("t", &[("a,b", "text"), ("c|", "text"), ("d", "text"), ("e", "text[]")]);
    let values = [Datum::Text(b"\"x\",|\r\n\\"), Datum::Text(b""), Datum::Null, Datum::Text(b"{a,NULL}")];
    let batch = insert(&table, &values);
    let csv = FormatOptions::new(Format::Csv);
    assert_eq!(text(&csv, &batch), "\"\"\"x\"\",|\r\n\\\",\"\",,\"[\"\"a\"\",null]\"\n");
    assert_eq!(Delimited::new(&csv).header(&table, "|"), br#""a,b","c|",d,e|"#);
    let piped = FormatOptions { field_delimiter: "||".into(), ..FormatOptions::new(Format::Text) };
    assert_eq!(text(&piped, &batch).trim_end(), r#""x",\|\r\n\\||||||["a",null]"#);
}

#[test]
fn names_stay_text_and_a_row_with_nothing_sent_is_an_object() {
    let table = table("t\"\n", &[("a\"\\", "int4")]);
    let rows = FormatOptions::new(Format::Rows);
    let line = |datum| text(&rows, &insert(&table, &[datum]));
    assert_eq!(line(Datum::Null).trim_end(), r#"{"kind":"+I","table":"d.s.t\"\n","row":{"a\"\\":null}}"#);
    assert!(line(Datum::Absent).ends_with(":{}}\n"));
}

#[test]
fn our_own_truncate_stops_a_format_that_cannot_carry_it() {
    let mut builder = BatchBuilder::default();
    builder.set_origin(Origin { snapshot: true, ..Origin::default() });
    builder.push(ChangeKind::Truncate, &table("t", &[("id", "int4")]), 0, None, None);
    let marker = builder.finish().unwrap();
    let encode = |format| encode(&FormatOptions::new(format), &marker, Messages::lines("\n"));
    for (carries, cannot) in [(Format::Rows, Format::Csv), (Format::CanalJson, Format::MaxwellJson)] {
        assert_eq!(encode(carries).unwrap().len(), 1);
        assert_eq!(encode(cannot).unwrap_err().kind(), ErrorKind::Fatal);
    }
}

#[test]
fn records_name_the_image_that_gives_their_key() {
    let images = |format| {
        let records = encode(&FormatOptions::new(format), &history(), Messages::records()).unwrap();
        assert!(records.iter().all(|message| message.value.is_some_and(|value| value.ends_with(b"}"))));
        records.iter().map(|message| message.image).collect::<Vec<_>>()
    };
    let (before, after) = (Some(Image::Before), Some(Image::After));
    assert_eq!(images(Format::Rows), [after, before, after, before, None]);
    assert_eq!(images(Format::OggJson), [after, after, before, None]);
}

#[test]
fn lines_leave_out_what_only_a_broker_takes() {
    let fill = |mut out: Messages| {
        let word = |word: &'static str| {
            move |out: &mut Vec<u8>| {
                out.extend_from_slice(word.as_bytes());
                Ok(())
            }
        };
        out.push(None, word("value")).unwrap();
        out.push_tombstone(Image::Before);
        out.address("topic", word("key")).unwrap();
        out
    };
    assert_eq!(fill(Messages::lines("\r\n")).as_bytes(), b"value\r\n");
    let expected = [
        Message { image: None, value: Some(b"value"), key: None, topic: None },
        Message { image: Some(Image::Before), value: None, key: Some(b"key"), topic: Some("topic") },
    ];
    assert_eq!(fill(Messages::records()).iter().collect::<Vec<_>>(), expected);
}
