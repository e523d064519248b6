//! Each producer's shape, the filters, and what is refused.

use super::*;
use crate::{ErrorKind, Reader};

#[test]
fn each_operation_gives_its_rows() {
    let input = r#"
        {"table":"S.T","op_type":"I","before":null,"after":{"ID":1,"W":5.10}}
        {"before":{"ID":1,"W":5.10},"after":{"ID":1,"W":null},"op_type":" U ","table":"S.T","tokens":{"R":"x"}}
        {"table":"S.T","op_type":"D","before":{"ID":1}}
        null
        {"table":"S.T","op_type":"T"}"#;
    let expected = [
        r#"+I S.T {"ID":1,"W":5.10}"#,
        r#"-U S.T {"ID":1,"W":5.10}"#,
        r#"+U S.T {"ID":1,"W":null}"#,
        r#"-D S.T {"ID":1}"#,
        "T S.T",
    ];
    assert_eq!(ogg(&[], input).rows(), expected);
}

#[test]
fn both_of_seatunnels_shapes_are_read() {
    let input = r#"
        {"data":{"id":1},"type":"INSERT"}{"data":{"id":1},"type":"DELETE"}
        {"before":null,"after":{"id":2},"op_type":"D","table":"d.s.t","op_ts":1700000000250}"#;
    let expected = [r#"+I s.u {"id":1}"#, r#"-D s.u {"id":1}"#, r#"-D d.s.t {"id":2}"#];
    assert_eq!(ogg(&[("schema.table", "s.u")], input).rows(), expected);
    let relayed = convert(Format::OggJson, Format::OggJson, &[], input.as_bytes());
    assert_mentions(&relayed.lines[2], &[r#""op_ts":"2023-11-14 22:13:20.250000""#, r#""before":{"id":2}"#]);
}

#[test]
fn a_message_holds_any_number_of_operations() {
    let mut reader = Reader::new(Format::OggJson, &[]).unwrap();
    let [a, b] = [1, 2].map(|id| insert("t", id));
    let mut ordinals = |message: &str| {
        let batch = reader.read(message.as_bytes()).unwrap();
        batch.changes().map(|change| change.position().ordinal()).collect::<Vec<_>>()
    };
    for message in [format!("{a}{b}"), format!("\u{feff}{a}\r\n{b}\n"), format!("[{a},null,{b}]")] {
        assert_eq!(ordinals(&message), [0, 2]);
    }
    for empty in ["", " \n", "null", "[]"] {
        assert!(ordinals(empty).is_empty());
    }
}

#[test]
fn a_relayed_message_keeps_its_table_time_position_and_keys() {
    for (table, pos) in [("A.B", "00000000000000000000143"), ("a..b.c", r#"x\"y"#), ("t", &"01".repeat(16))] {
        let head = format!(r#"{{"table":"{table}","op_type":"U","op_ts":"2020-05-13 15:40:06.123456789""#);
        let tail = format!(
            r#""pos":"{pos}","primary_keys":["B","A"],"before":{{"A":1,"B":2}},"after":{{"A":1,"B":2}}}}"#
        );
        let zone = [("server-time-zone", "Asia/Shanghai")];
        let lines =
            convert(Format::OggJson, Format::OggJson, &zone, format!("{head},{tail}").as_bytes()).lines;
        assert!(lines[0].starts_with(&head) && lines[0].ends_with(&tail), "{lines:?}");
    }
}

#[test]
fn the_commit_time_is_in_the_servers_zone() {
    let mut reader = Reader::new(Format::OggJson, &[("server-time-zone", "+08:00")]).unwrap();
    let batch = reader.read(br#"{"op_type":"T","op_ts":"1970-01-01 08:00:01.5","pos":"00143"}"#).unwrap();
    let change = batch.changes().next().unwrap();
    assert_eq!((change.origin().time, change.position().commit()), (1_500_000, 143));
}

#[test]
fn a_change_of_key_is_a_delete_and_an_insert_with_every_known_column() {
    let update = |images: &str| format!(r#"{{"table":"t","op_type":"U","primary_keys":["id"],{images}}}"#);
    let moved = update(r#""before":{"id":1,"v":"a"},"after":{"id":2}"#);
    assert_eq!(ogg(&[], &moved).rows(), [r#"-D t {"id":1,"v":"a"}"#, r#"+I t {"id":2,"v":"a"}"#]);
    let partial =
        update(r#""before":{},"after":{"id":1,"v":"b"}"#) + &update(r#""before":{"id":1},"after":{"v":"c"}"#);
    let expected =
        [r#"-U t {"id":1}"#, r#"+U t {"id":1,"v":"b"}"#, r#"-U t {"id":1}"#, r#"+U t {"id":1,"v":"c"}"#];
    assert_eq!(ogg(&[], &partial).rows(), expected);
}

#[test]
fn declared_columns_match_in_any_case_and_missing_is_not_null() {
    let fields = [("schema.fields.v", "string"), ("schema.fields.id", "int"), ("schema.fields.w", "int")];
    let input =
        r#"{"table":"t","op_type":"I","primary_keys":["ID"],"after":{"ID":"1","V":"x","v":"y","EXTRA":1}}"#;
    let lines = convert(Format::OggJson, Format::OggJson, &fields, input.as_bytes()).lines;
    assert!(lines[0].ends_with(r#""primary_keys":["id"],"after":{"v":"y","id":1}}"#), "{lines:?}");
    assert_mentions(&ogg(&fields[..1], &insert("t", 1)).error(), &["none of the row's columns", "\"id\""]);
}

#[test]
fn filters_test_the_first_and_last_parts() {
    let input =
        ["PROD.S.ORDERS", "PROD2.ORDERS", "PROD.ORDERS_OLD", "XPROD.ORDERS"].map(|table| insert(table, 1));
    let kept = |database, table| {
        let options = [("ogg_json.database.include", database), ("ogg_json.table.include", table)];
        let rows = ogg(&options, &input.concat()).rows();
        rows.iter().map(|row| row.split(' ').nth(1).unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kept("PROD", "ORDERS|X"), "PROD.S.ORDERS");
    assert_eq!(kept("^PROD", "^(X|ORDERS)$"), "PROD.S.ORDERS PROD2.ORDERS");
    assert_eq!(kept("PROD", "^ORD"), "PROD.S.ORDERS PROD.ORDERS_OLD");
    let filter = [("ogg_json.table.include", "A")];
    assert!(ogg(&filter, r#"{"table":"B","op_type":"?"}"#).rows().is_empty());
    assert_mentions(&ogg(&filter, r#"{"op_type":"T"}"#).error(), &["no `table`"]);
}

#[test]
fn a_bad_message_is_an_error_with_its_line_or_is_counted() {
    let wide: Vec<_> = (0..=4096).map(|index| format!(r#""c{index}":1"#)).collect();
    let wide = format!(r#"{{"op_type":"I","after":{{{}}}}}"#, wide.join(","));
    let cases = [
        (r#"{"op_type":"U","after":{"id":1}}"#, "REPLICA IDENTITY FULL"),
        (r#"{"op_type":"D","before":null}"#, "REPLICA IDENTITY FULL"),
        (r#"{"table":"t","op_type":"D","before":{}}"#, "REPLICA IDENTITY FULL"),
        (r#"{"op_type":"U","before":{"id":1}}"#, "no `after`"),
        (r#"{"op_type":"XX"}"#, r#"unknown operation "XX""#),
        (r#"{"data":{},"type":"UPSERT"}"#, r#"unknown operation "UPSERT""#),
        ("{}", "no `op_type`"),
        (r#"{"op_type":"I","after":[1]}"#, "`after` is [1], not an object"),
        (r#"{"op_type":"I","after":{"a":1,"a":2}}"#, "twice"),
        (r#"{"op_type":"T","primary_keys":"id"}"#, "a list of names"),
        (r#"{"op_type":"T",}"#, "not valid JSON: trailing comma, at byte 16"),
        ("12", "not a JSON object"),
        ("[12]", "12 is not an object"),
        (&wide, "over 4096 columns"),
    ];
    for (bad, cause) in cases {
        let input = format!("{}\n\n{bad}\n{}", insert("t", 1), insert("t", 2));
        let strict = ogg(&[], &input);
        assert_eq!(strict.lines.len(), 1);
        assert_mentions(&strict.error(), &["line 3: ", cause, "ogg_json.ignore-parse-errors"]);
        let lenient = ogg(&[LENIENT], &input);
        assert_eq!(
            (lenient.rows().len(), lenient.skipped),
            (2, Skipped { messages: 1, fields: 0 }),
            "{cause}"
        );
    }
}

#[test]
fn a_bad_field_is_an_error_or_null_or_loses_its_message() {
    let input = r#"{"table":"t","op_type":"I","op_ts":"soon","after":{"id":"x"}}"#;
    let id = ("schema.fields.id", "int");
    assert_mentions(
        &ogg(&[id], input).error(),
        &[r#"column id of table t holds "x", which is not a valid int"#],
    );
    assert_mentions(&ogg(&[], input).error(), &[r#"the commit time is "soon""#]);
    let lenient = ogg(&[id, LENIENT], input);
    assert_eq!(lenient.rows(), [r#"+I t {"id":null}"#]);
    assert_eq!(lenient.skipped, Skipped { messages: 0, fields: 2 });
    let skipping = ogg(&[id, ("format_error_handle_way", "skip")], input);
    assert_eq!((skipping.rows().len(), skipping.skipped), (0, Skipped { messages: 1, fields: 0 }));
}

#[test]
fn debezium_is_read_with_or_without_its_wrapper() {
    let source = r#""source":{"db":"d","schema":"s","table":"t","ts_ms":1}"#;
    let input = format!(
        r#"{{"before":null,"after":{{"id":1}},"op":"c"}}
        {{"schema":{{}},"payload":{{"after":{{"id":1,"v":"a"}},"op":"r",{source}}}}}
        {{"before":{{"id":1}},"after":{{"id":1,"v":"__debezium_unavailable_value"}},"op":"u",{source}}}
        {{"schema":null,"payload":null}}
        {{"op":"t",{source}}}"#
    );
    let read = |options, input: &str| convert(Format::DebeziumJson, Format::Rows, options, input.as_bytes());
    let expected = [
        r#"+I input {"id":1}"#,
        r#"+I d.s.t {"id":1,"v":"a"}"#,
        r#"-U d.s.t {"id":1}"#,
        r#"+U d.s.t {"id":1}"#,
        "T d.s.t",
    ];
    assert_eq!(read(&[], &input).rows(), expected);

    let update = r#"{"before":null,"after":{"id":1,"v":2},"op":"u"}"#;
    assert_mentions(&read(&[], update).error(), &["REPLICA IDENTITY FULL"]);
    let keyed = read(&[("schema.primaryKey.columnNames", "id")], update);
    assert_eq!(keyed.rows(), [r#"-U input {"id":1}"#, r#"+U input {"id":1,"v":2}"#]);
}

#[test]
fn wrong_options_are_listed_together_and_idle_ones_warn() {
    let wrong = [("schema.fields.a", "varchar"), ("ogg_json.table.include", "("), ("max_message_bytes", "0")];
    let error = Reader::new(Format::OggJson, &wrong).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidJob);
    assert_mentions(&error.to_string(), &wrong.map(|(name, _)| name));
    assert_mentions(&Reader::new(Format::Csv, &[]).unwrap_err().to_string(), &["csv cannot be read"]);
    let idle = Reader::new(Format::Json, &[LENIENT, ("max_message_byte", "1")]).unwrap();
    assert_mentions(&idle.warnings().concat(), &["has no effect", "did you mean `max_message_bytes`"]);
}

#[test]
fn every_format_is_read_inside_kafka_connects_wrapper() {
    let wrap = |fields: &str, payload: &str| {
        format!(r#"{{"schema":{{"type":"struct","fields":[{fields}]}},"payload":{payload}}}"#)
    };
    let as_string = serde_json::to_string(&insert("t", 2)).unwrap();
    let input = [&insert("t", 1), &as_string, "null"].map(|payload| wrap("", payload)).concat();
    assert_eq!(ogg(&[], &input).rows(), [r#"+I t {"id":1}"#, r#"+I t {"id":2}"#]);
    assert_mentions(&ogg(&[], &wrap("", "7")).error(), &["`payload` is 7, not an object"]);

    let column = r#"{"field":"v","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}"#;
    let decimal = [("schema.fields.v", "decimal(9,2)")];
    let described = format!(r#"{{"field":"after","fields":[{column}]}}"#);
    let message = wrap(&described, r#"{"op_type":"I","before":null,"after":{"v":"APo="}}"#);
    assert_eq!(ogg(&decimal, &message).rows(), [r#"+I input {"v":2.50}"#]);

    let json = |options, input: &str| convert(Format::Json, Format::Json, options, input.as_bytes()).lines;
    assert_eq!(json(&decimal, &wrap(column, r#"{"v":"APo="}"#)), [r#"{"v":2.50}"#]);
    let row = r#"{"schema":"public","payload":{"v":1}}"#;
    assert_eq!(json(&[], row), [row]);
}

#[test]
fn an_update_without_an_old_image_goes_by_its_key() {
    let update = |rest: &str| format!(r#"{{"table":"t","op_type":"U",{rest}"after":{{"id":1,"v":2}}}}"#);
    let expected = [r#"-U t {"id":1}"#, r#"+U t {"id":1,"v":2}"#];
    assert_eq!(ogg(&[], &update(r#""primary_keys":["id"],"#)).rows(), expected);
    assert_eq!(ogg(&[], &update(r#""primary_keys":["id"],"before":null,"#)).rows(), expected);
    assert_eq!(ogg(&[("schema.primaryKey.columnNames", "id")], &update("")).rows(), expected);
    for unusable in ["", r#""primary_keys":["other"],"#] {
        assert_mentions(
            &ogg(&[], &update(unusable)).error(),
            &["no `before`", "schema.primaryKey.columnNames"],
        );
    }
}

#[test]
fn a_relayed_change_of_key_is_known_by_its_one_position() {
    let moved =
        r#"{"op_type":"U","pos":"143","primary_keys":["id"],"before":{"id":1,"v":0},"after":{"id":2}}"#;
    let relayed = convert(Format::OggJson, Format::OggJson, &[], moved.as_bytes()).lines.concat();
    let batch = Reader::new(Format::OggJson, &[]).unwrap().read(relayed.as_bytes()).unwrap();
    let halves: Vec<_> = batch.changes().map(|change| change.key_change()).collect();
    assert_eq!(halves, [Some(crate::KeyChange::Old), Some(crate::KeyChange::New)]);
}

#[test]
fn a_key_of_every_column_counts_as_none_and_is_relayed_as_it_was() {
    let message = |rest: &str| format!(r#"{{"table":"t","primary_keys":["B","A"],{rest}}}"#);
    let widths = |options, messages: &[&str]| {
        let input: String = messages.iter().map(|rest| message(rest)).collect();
        let batch = Reader::new(Format::OggJson, options).unwrap().read(input.as_bytes()).unwrap();
        batch.changes().map(|change| change.table().key().len()).collect::<Vec<_>>()
    };
    let (whole, wider) =
        (r#""op_type":"I","after":{"A":1,"B":2}"#, r#""op_type":"I","after":{"A":1,"B":2,"C":3}"#);
    let delete = r#""op_type":"D","before":{"A":1,"B":2}"#;
    assert_eq!(widths(&[], &[delete, whole, delete]), [0, 0, 0]);
    assert_eq!(widths(&[], &[delete, wider, delete, whole]), [0, 2, 2, 2]);
    assert_eq!(widths(&[], &[&format!(r#""pos":"{}",{whole}"#, "0".repeat(32))]), [2]);
    assert_eq!(widths(&[("schema.primaryKey.columnNames", "A,B")], &[whole]), [2]);
    assert_eq!(widths(&[("schema.primaryKey.columnNames", "[]")], &[wider]), [0]);
    let declared = [("schema.fields.a", "int"), ("schema.fields.b", "int"), ("schema.fields.d", "int")];
    assert_eq!(widths(&declared[..2], &[delete, whole, wider]), [0, 0, 2]);
    assert_eq!(widths(&declared, &[delete, whole]), [2, 0]);

    let relayed = convert(Format::OggJson, Format::OggJson, &[], message(whole).as_bytes()).lines;
    assert_mentions(&relayed[0], &[r#""primary_keys":["B","A"]"#]);
    for before in ["", r#""before":{},"#] {
        let update = message(&format!(r#""op_type":"U",{before}"after":{{"A":1,"B":2}}"#));
        assert_mentions(&ogg(&[], &update).error(), &["no `before`"]);
    }
}
