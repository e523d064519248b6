//! Canal's and Maxwell's messages, as the tools that write them spell them.

use super::*;
use crate::Reader;

fn canal(options: Pairs<'_>, input: &str) -> Converted {
    convert(Format::CanalJson, Format::Rows, options, input.as_bytes())
}

fn maxwell(options: Pairs<'_>, input: &str) -> Converted {
    convert(Format::MaxwellJson, Format::Rows, options, input.as_bytes())
}

/// A message of Canal's own about a table with the key `id`.
fn flat(ty: &str, data: &str, old: &str) -> String {
    format!(
        r#"{{"data":{data},"database":"shop","es":1709971500000,"gtid":"","id":7,"isDdl":false,
            "mysqlType":{{"id":"bigint(20) unsigned","v":"varchar(20)","n":"DECIMAL(30,2)","b":"blob"}},
            "old":{old},"pkNames":["id"],"sql":"","sqlType":{{"id":-5,"v":12,"n":3,"b":2004}},
            "table":"t","ts":1709971500218,"type":"{ty}"}}"#
    )
}

#[test]
fn each_row_of_a_message_has_its_own_old_values_and_a_null_among_them_counts() {
    let input = [
        flat("INSERT", r#"[{"id":"1","v":null,"n":"0.50"},{"id":"2","v":"7","n":"1.00"}]"#, "null"),
        flat(
            "UPDATE",
            r#"[{"id":"1","v":"a","n":"0.50"},{"id":"2","v":"7","n":null},{"id":"9","v":"c","n":"3"}]"#,
            r#"[{"v":null},{"n":"1.00"},{"id":"3"}]"#,
        ),
        flat("DELETE", r#"[{"id":"18446744073709551615","v":"","n":"-0.10"}]"#, "null"),
    ];
    let expected = [
        r#"+I shop.t {"id":1,"v":null,"n":0.50}"#,
        r#"+I shop.t {"id":2,"v":"7","n":1.00}"#,
        r#"-U shop.t {"id":1,"v":null,"n":0.50}"#,
        r#"+U shop.t {"id":1,"v":"a","n":0.50}"#,
        r#"-U shop.t {"id":2,"v":"7","n":1.00}"#,
        r#"+U shop.t {"id":2,"v":"7","n":null}"#,
        r#"-D shop.t {"id":3,"v":"c","n":3}"#,
        r#"+I shop.t {"id":9,"v":"c","n":3}"#,
        r#"-D shop.t {"id":18446744073709551615,"v":"","n":-0.10}"#,
    ];
    assert_eq!(canal(&[], &input.join("\n")).rows(), expected);
    let fields =
        [("schema.fields.id", "decimal"), ("schema.fields.v", "string"), ("schema.fields.n", "decimal")];
    assert_eq!(canal(&fields, &input.join("\n")).rows(), expected);

    let batch = Reader::new(Format::CanalJson, &[]).unwrap().read(input[1].as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(batch.changes().map(|change| change.position().ordinal())), [0, 2, 4, 5]);
    assert!(batch.changes().all(|change| change.origin().time == 1_709_971_500_000_000));
}

#[test]
fn canals_bytes_are_one_character_each_and_seatunnels_are_base64() {
    let own = flat("INSERT", r#"[{"id":"1","b":" \u0000ÿ"}]"#, "null");
    let seatunnel = r#"{"data":[{"id":1,"b":"IAD/"}],"type":"INSERT","database":"shop","table":"t"}"#;
    for fields in [&[][..], &[("schema.fields.id", "int"), ("schema.fields.b", "bytes")]] {
        assert_eq!(canal(fields, &(own.clone() + seatunnel)).rows(), [r#"+I shop.t {"id":1,"b":"IAD/"}"#; 2]);
        assert_mentions(&canal(fields, &own.replace('ÿ', "订")).error(), &["column b", "ISO 8859-1"]);
    }
}

#[test]
fn a_types_name_counts_for_more_than_its_code() {
    let read = |types: &str, value: &str| {
        canal(&[], &format!(r#"{{"type":"INSERT",{types},"data":[{{"v":"{value}"}}]}}"#)).rows().concat()
    };
    for (types, value, expected) in [
        (r#""mysqlType":{"v":"text"},"sqlType":{"v":2004}"#, "é", r#""é""#),
        (r#""mysqlType":{"v":"enum('a','b')"},"sqlType":{"v":4}"#, "2", r#""2""#),
        (r#""mysqlType":{"v":"point"},"sqlType":{"v":2004}"#, "a", r#""YQ==""#),
        (r#""mysqlType":{"v":"double"}"#, "1.0E-7", "1.0E-7"),
        (r#""mysqlType":{"v":"int"}"#, "007", r#""007""#),
        (r#""mysqlType":{"v":"int"}"#, "1,2", r#""1,2""#),
        (r#""mysqlType":null,"sqlType":{"v":4}"#, "7", "7"),
    ] {
        assert_eq!(read(types, value), format!(r#"+I input {{"v":{expected}}}"#), "{types}");
    }
}

#[test]
fn of_all_ddl_only_a_truncate_is_a_change() {
    let ddl = |ty: &str, table: &str| {
        format!(
            r#"{{"data":null,"database":"shop","es":1,"isDdl":true,"mysqlType":null,"old":null,"pkNames":null,
                "sql":"…","sqlType":null,"table":"{table}","type":"{ty}"}}"#
        )
    };
    let kinds = ["CREATE", "ALTER", "ERASE", "RENAME", "CINDEX", "TRUNCATE", "NOT_YET_INVENTED"];
    let input = kinds.map(|ty| ddl(ty, "t")).concat() + &ddl("QUERY", "") + &ddl("TRUNCATE", "other");
    let read = canal(&[("canal_json.table.include", "t")], &input);
    assert_eq!((read.rows(), read.skipped), (vec!["T shop.t".to_owned()], Skipped::default()));
}

#[test]
fn maxwells_own_messages_are_read() {
    let input = r#"
        {"type":"table-create","database":"shop","table":"t","def":{"columns":[]},"ts":1709971500000,"sql":"…"}
        {"database":"shop","table":"t","type":"bootstrap-start","ts":1709971500,"data":{}}
        {"database":"shop","table":"t","type":"bootstrap-insert","ts":1709971500,"primary_key_columns":["id"],"data":{"id":1,"v":null}}
        {"database":"shop","table":"t","type":"bootstrap-complete","ts":1709971500,"data":{}}
        {"database":"shop","table":"t","type":"update","ts":1709971500,"xid":9,"xoffset":0,"data":{"id":1,"v":["a"]},"old":{"v":null}}
        {"database":"shop","table":"t","type":"update","ts":1709971500,"xid":9,"commit":true,"data":{"id":1,"v":["a"]}}
        {"database":"shop","table":"t","type":"update","ts":1709971500,"data":{"id":1},"old":{"v":["a"]}}
        {"database":"shop","table":"t","type":"update","ts":1709971500,"primary_key":[2],"primary_key_columns":["id"],"data":{"id":2,"v":0.50},"old":{"id":1}}
        {"type":"table-alter","database":"shop","table":"t","old":{"columns":[]},"def":{},"ts":1709971500000}
        {"database":"shop","table":"t","type":"delete","ts":"1709971500000","position":"log.000006:800911","data":{"id":2,"v":0.50}}"#;
    let expected = [
        r#"+I shop.t {"id":1,"v":null}"#,
        r#"-U shop.t {"id":1,"v":null}"#,
        r#"+U shop.t {"id":1,"v":["a"]}"#,
        r#"-U shop.t {"id":1,"v":["a"]}"#,
        r#"+U shop.t {"id":1,"v":["a"]}"#,
        r#"-U shop.t {"id":1,"v":["a"]}"#,
        r#"+U shop.t {"id":1,"v":null}"#,
        r#"-D shop.t {"id":1,"v":0.50}"#,
        r#"+I shop.t {"id":2,"v":0.50}"#,
        r#"-D shop.t {"id":2,"v":0.50}"#,
    ];
    assert_eq!(maxwell(&[], input).rows(), expected);
    let batch = Reader::new(Format::MaxwellJson, &[]).unwrap().read(input.as_bytes()).unwrap();
    assert!(batch.changes().all(|change| change.origin().time == 1_709_971_500_000_000));
}

#[test]
fn seatunnels_shapes_are_read_in_both_formats() {
    let input = r#"{"data":{"id":1},"type":"INSERT"}
        {"old":null,"data":[{"id":1}],"type":"DELETE","database":null,"table":null,"ts":null}
        {"schema":{"type":"string"},"payload":"{\"data\":{\"id\":2},\"type\":\"insert\"}"}"#;
    let expected = [r#"+I input {"id":1}"#, r#"-D input {"id":1}"#, r#"+I input {"id":2}"#];
    assert_eq!([canal(&[], input).rows(), maxwell(&[], input).rows()], [expected; 2]);
}

#[test]
fn a_key_of_every_column_is_a_real_one() {
    let message = br#"{"type":"INSERT","pkNames":["a","b"],"data":[{"a":"1","b":"2"}]}"#;
    let batch = Reader::new(Format::CanalJson, &[]).unwrap().read(message).unwrap();
    assert_eq!(batch.tables()[0].key(), [0, 1]);
}

#[test]
fn patterns_test_whole_members_whatever_dots_they_hold() {
    let insert = |(database, table)| {
        format!(
            r#"{{"database":"{database}","table":"{table}","type":"insert","data":{{"in":"{database}"}}}}"#
        )
    };
    let input = [("a.b", "c"), ("a", "b.c"), ("ab", "b.c")].map(insert).concat();
    let patterns = [("maxwell_json.database.include", "a"), ("maxwell_json.table.include", r"b\.c")];
    assert_eq!(maxwell(&patterns, &input).rows(), [r#"+I a.b.c {"in":"a"}"#]);
    assert_mentions(&Reader::new(Format::CanalJson, &patterns).unwrap().warnings()[0], &["has no effect"]);
}

#[test]
fn a_bad_message_says_what_is_wrong_and_a_bad_row_is_skipped_alone() {
    for (input, expected) in [
        (r#"{"data":[{"id":1}]}"#.to_owned(), "no `type`"),
        (flat("UPSERT", "[]", "null"), "unknown operation \"UPSERT\""),
        (flat("XAROLLBACK", "null", "null"), "unknown operation"),
        (flat("UPDATE", "null", "null"), "binlog_format = ROW"),
        (flat("INSERT", "7", "null"), "`data` is 7, not a row"),
        (flat("UPDATE", r#"[{"id":"1"},{"id":"2"}]"#, "[{}]"), "`data` has 2 rows, but `old` has 1"),
        (r#"{"type":"UPDATE","data":[{"id":1}]}"#.to_owned(), "no `before` image"),
    ] {
        assert_mentions(&canal(&[], &input).error(), &[expected, "canal_json.ignore-parse-errors"]);
    }
    let input = flat("INSERT", r#"[{"id":"1"},7,{"id":"x"},{"id":"4"}]"#, "null");
    let read = canal(&[("format_error_handle_way", "skip"), ("schema.fields.id", "int")], &input);
    assert_eq!(read.rows(), [r#"+I shop.t {"id":1}"#, r#"+I shop.t {"id":4}"#]);
    assert_eq!(read.skipped.messages, 2);
}

#[test]
fn many_rows_under_long_names_are_refused_at_once() {
    let (name, rows) = ("t".repeat(1 << 20), vec!["{}"; 1000].join(","));
    let input = format!(r#"{{"type":"INSERT","table":"{name}","data":[{rows}]}}"#);
    assert_mentions(&canal(&[], &input).error(), &["1000 rows", "Send fewer rows"]);
}

#[test]
fn an_update_of_a_table_whose_columns_are_unknown_is_not_split() {
    let input =
        r#"{"table":"SHOP.T","op_type":"U","primary_keys":["ID"],"before":{"ID":1},"after":{"ID":1,"V":2}}"#;
    let start = r#"{"old":[{"ID":1}],"data":[{"ID":1,"V":2}],"type":"UPDATE","isDdl":false,"database":"SHOP","table":"T","#;
    let lines = convert(Format::OggJson, Format::CanalJson, &[], input.as_bytes()).lines;
    assert!(matches!(&lines[..], [line] if line.starts_with(start)), "{lines:?}");
}
