use super::dialect::Dialect;
use super::dialect::opengauss::OpenGauss;
use super::dialect::postgres::Postgres;
use super::value::{Codec, Empty};
use crate::model::{ColumnType, Datum, Spelling};

fn ty(name: &str) -> ColumnType {
    match name.strip_suffix("[]") {
        Some(element) => ty(element).into_array(b','),
        None if name == "message" => ColumnType { spelling: Spelling::RawJson, ..ty("json") },
        None => ColumnType::new(name, -1),
    }
}

/// The literal, or the reason for refusing the value.
fn literal(dialect: &dyn Dialect, from: &str, to: &ColumnType, text: &str) -> String {
    let codec = Codec::new(dialect.values(), &ty(from), to);
    codec.literal(Datum::Text(text.as_bytes())).unwrap_or_else(|error| error.to_string())
}

fn postgres() -> Postgres {
    Postgres { types: [].into() }
}

#[cfg(feature = "mysql")]
#[test]
fn mysql_gets_each_value_exactly_or_not_at_all() {
    use super::dialect::mysql::{MySql, mysql_type};
    for (from, to, text, expected) in [
        ("text", "longtext", r"it's \", r"'it''s \'"),
        ("text", "int", "1 OR 1", "'1 OR 1'"),
        ("text", "longblob", "'", "X'27'"),
        ("text", "varchar(2)", "订单 ", "it is too long"),
        ("bpchar", "char(4)", "a   ", "'a'"),
        ("message", "char(4)", r#""a ""#, "'a'"),
        ("text", "char(4)", " a", "' a'"),
        ("text", "char(4)", "a ", "its trailing spaces would be lost"),
        ("varchar", "char(4)", "a ", "its trailing spaces would be lost"),
        ("int4", "bit(8)", "10", "B'00001010'"),
        ("message", "bit(8)", "10", "B'00001010'"),
        ("message", "bit(2)", r#""10""#, "B'10'"),
        ("bit", "bit(3)", "010", "B'010'"),
        ("int4", "bit(8)", "-1", "it is neither a string of bits nor an unsigned integer"),
        ("blob", "bit(8)", "10", "it is neither a string of bits nor an unsigned integer"),
        ("float8", "double(10,2)", "1.25", "1.25e0"),
        ("float8", "double(10,2) unsigned", "1.255", "it would be rounded"),
        ("float8", "double(10,0)", "0", "0e0"),
        ("float4", "float(7,2)", "0.125", "it would be rounded"),
        ("bool", "tinyint(1)", "t", "1"),
        ("bool", "bit(1)", "f", "B'0'"),
        ("int8", "bigint", "-9223372036854775807", "-9223372036854775807"),
        ("int8", "double", "9007199254740993", "it would be rounded"),
        ("numeric", "decimal(5,2)", "-.500", "-0.500"),
        ("numeric", "decimal(5,2)", "0.505", "it would be rounded"),
        ("numeric", "int", "7.00", "7"),
        ("numeric", "int", "7.5", "it would be rounded"),
        ("float4", "float", ".100000001", "1.0000000149011612e-1"),
        ("float4", "double", ".100000001", "1e-1"),
        ("float8", "float", "0.123456789", "it would be rounded"),
        ("bytea", "longblob", r"\x00ff", "X'00ff'"),
        ("timestamptz", "datetime(6)", "2024-03-09 08:05:00.25+08", "'2024-03-09 00:05:00.250000'"),
        ("timestamp", "datetime(1)", "2024-03-09 08:05:00.25", "its seconds would be rounded"),
        ("timestamp", "date", "2024-03-09 08:05:00", "its time of day would be lost"),
        ("date", "date", "0044-03-15 BC", "it is not in the years 1 to 9999"),
        ("date", "date", "-infinity", "it is not in the years 1 to 9999"),
        ("text[]", "json", r#"{{a,NULL},{"it's","\""}}"#, r#"'[["a",null],["it''s","\""]]'"#),
        ("message", "longblob", r#""AP8=""#, "X'00ff'"),
        ("message", "datetime(6)", r#""2024-03-09T08:05:00.250000Z""#, "'2024-03-09 08:05:00.250000'"),
        ("message", "tinyint(1)", "true", "1"),
    ] {
        assert_eq!(literal(&MySql, from, &mysql_type(to), text), expected, "{from} {text} as {to}");
    }
}

#[test]
fn postgres_gets_each_value_exactly_or_not_at_all() {
    for (from, to, text, expected) in [
        ("blob", ty("bytea"), "00FF", r"'\x00FF'"),
        ("bytea", ty("raw"), r"\x00ff", "'00ff'"),
        ("numeric", ColumnType::numeric(5, -2), "1250", "it would be rounded"),
        ("numeric", ColumnType::numeric(5, 2), "NaN", "'NaN'"),
        ("time", ColumnType::new("time", 0), "08:05:00.5", "its seconds would be rounded"),
        ("timestamp", ty("timestamp"), "2024-03-09 08:05:00.000000001", "its seconds would be rounded"),
        ("timestamptz", ty("timestamptz"), "2024-03-09 08:05:00.25+05:30", "'2024-03-09 08:05:00.25+05:30'"),
        ("date", ty("timestamp"), "0044-03-15 BC", "'0044-03-15 BC'"),
        ("text", ty("text"), "a\0", "it has a NUL character"),
        ("message", ty("text[]"), r#"[["[\n",null],["\"\\",1]]"#, "'{{\"[\n\",NULL},{\"\\\"\\\\\",\"1\"}}'"),
    ] {
        assert_eq!(literal(&postgres(), from, &to, text), expected, "{from} {text}");
    }
}

#[test]
fn an_empty_string_becomes_null_only_on_request() {
    let dialect = |empty| OpenGauss { types: [].into(), has_shorter_strings: false, empty };
    let write = |empty| literal(&dialect(empty), "text", &ty("text"), "");
    assert_eq!([Empty::Kept, Empty::Null].map(write), ["''", "NULL"]);
    assert!(write(Empty::Refused).contains("empty_as_null"));
}

#[test]
fn copy_escapes_what_would_end_a_field() {
    let (codec, mut out) = (Codec::new(postgres().values(), &ty("text"), &ty("text")), Vec::new());
    codec.write_copy(Datum::Text(b"a\t\\N\r\n"), &mut out).unwrap();
    codec.write_copy(Datum::Null, &mut out).unwrap();
    assert_eq!(out, br"a\t\\N\r\n\N");
}

#[test]
fn elements_of_arrays_are_not_rounded() {
    let cents = ColumnType::numeric(9, 2).into_array(b',');
    assert_eq!(literal(&postgres(), "numeric[]", &cents, "{1.25,NULL}"), "'{1.25,NULL}'");
    assert_eq!(literal(&postgres(), "numeric[]", &cents, "{{1},{1.255}}"), "it would be rounded");
    assert_eq!(literal(&postgres(), "float8[]", &ty("float4[]"), "{0.1234567891}"), "it would be rounded");
    assert_eq!(literal(&postgres(), "text", &cents, "{1.255}"), "it would be rounded");
    assert_eq!(literal(&postgres(), "message", &cents, "[1.255]"), "it would be rounded");
    assert_eq!(literal(&postgres(), "json[]", &ty("jsonb[]"), "{1,true}"), "'{1,true}'");
}

#[cfg(feature = "mysql")]
#[test]
fn mysql_json_gets_only_numbers_that_it_keeps() {
    let written = |json| literal(&super::dialect::mysql::MySql, "jsonb", &ty("jsonb"), json);
    let kept = r#"{"a\"0.12345678901234567890": [true, -0.50, 18446744073709551615]}"#;
    assert_eq!(written(kept), format!("'{kept}'"));
    assert_eq!(written("[0.12345678901234567890]"), "a number in it would be rounded");
}
