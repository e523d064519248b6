//! Each spelling of each type.

use super::*;

/// The value as `json` writes it, or `None` if it is refused.
fn read_as(format: Format, options: Pairs<'_>, message: &str) -> Option<String> {
    let converted = convert(format, Format::Json, options, message.as_bytes());
    converted
        .outcome
        .ok()
        .map(|()| converted.lines[0][r#"{"v":"#.len()..].strip_suffix('}').unwrap().to_owned())
}

fn read(ty: &str, value: &str) -> Option<String> {
    let options = [("schema.fields.v", ty), ("server-time-zone", "America/New_York")];
    read_as(Format::Json, &options, &format!(r#"{{"v":{value}}}"#))
}

#[track_caller]
fn check(ty: &str, accepted: &[(&str, &str)], refused: &[&str]) {
    for (value, expected) in accepted {
        assert_eq!(read(ty, value).as_deref(), Some(*expected), "{value} as {ty}");
    }
    for value in refused {
        assert_eq!(read(ty, value), None, "{value} as {ty}");
    }
}

#[test]
fn without_a_schema_every_digit_passes_through() {
    for value in
        ["1234567890123456789012345678901234567890.10", "3E+2", "-0.0", r#""007""#, r#"{"a":[1.0," "]}"#]
    {
        assert_eq!(read_as(Format::Json, &[], &format!(r#"{{"v": {value} }}"#)).unwrap(), value);
    }
    assert_eq!(read_as(Format::Json, &[], r#"{"v":"\ud800"}"#), None);
}

#[test]
fn numbers_may_be_quoted_and_are_never_cut() {
    let integers = [(r#"" +007""#, "7"), ("3E+2", "300"), ("12.00", "12"), ("-0", "0")];
    check("int", &integers, &["1.5", "2147483648", r#""""#, "true", "[1]", r#""NaN""#]);
    check("smallint", &[("-32768", "-32768")], &["32768"]);
    check("bigint", &[("9223372036854775807", "9223372036854775807")], &["9223372036854775808"]);
    let decimals = [
        ("12.500", "12.500"),
        (r#""-.5""#, "-0.5"),
        (r#""05.""#, "5"),
        ("3E+2", "300"),
        ("1.25e1", "12.5"),
        ("1.20E-3", "0.00120"),
        ("123456789012345678901234567890.1", "123456789012345678901234567890.1"),
        (r#""NaN""#, r#""NaN""#),
    ];
    check("Decimal(10, 2)", &decimals, &["1e1001", r#"".""#, r#""1,5""#, r#""--1""#]);
    check(
        "double",
        &[("1.0E10", "10000000000.0"), (r#""-Infinity""#, r#""-Infinity""#)],
        &["1e999", r#""x""#],
    );
    check("float", &[(r#""2.7""#, "2.7")], &["1e39"]);
}

#[test]
fn text_booleans_bytes_and_collections() {
    check("boolean", &[("true", "true"), (r#""FALSE""#, "false"), ("1", "true")], &["2", r#""maybe""#]);
    let strings =
        [("4.10", r#""4.10""#), (r#""\u8ba2\n""#, r#""订\n""#), (r#"{ "a": 1 }"#, r#""{\"a\":1}""#)];
    check("string", &strings, &[r#""\udc00""#]);
    check("bytes", &[(r#""AP8=""#, r#""AP8=""#), (r#""""#, r#""""#)], &[r#""*""#]);
    let texts = r#"["NULL",null,"a\"\\,{}",""]"#;
    check("array<string>", &[(texts, texts), ("[]", "[]")], &[r#""a""#]);
    check("array<array<int>>", &[(r#"[["1"],[null]]"#, "[[1],[null]]")], &["[[[[[[[1]]]]]]]", "[1.5]"]);
    check("map<string, int>", &[(r#"{"a": 1}"#, r#"{"a":1}"#)], &[]);
}

#[test]
fn an_array_cannot_grow_without_bound_as_its_numbers_are_spelled_out() {
    let length = |count| {
        read("array<decimal>", &format!("[{}]", vec!["1e999"; count].join(","))).map(|text| text.len())
    };
    assert_eq!([length(100), length(5000)], [Some(100_101), None]);
}

#[test]
fn every_spelling_of_a_timestamp_is_read() {
    let quoted = |text: &str| format!("\"{text}\"");
    let same = |ty, spellings: &[&str], expected| {
        spellings.iter().for_each(|text| check(ty, &[(&quoted(text), &quoted(expected))], &[]));
    };
    let local = [
        "2024-03-09 08:05:00",
        "2024-03-09T08:05",
        "2024-03-09:08:05:00",
        "2024-03-09:08:05:00.000000000",
        "2024/3/9 8:05:00",
        "2024.03.09 08:05:00.0",
        "20240309080500",
        "2024年03月09日 08时05分00秒",
        "2024-03-09 13:05:00Z",
        "2024-03-09T21:05:00+0800",
        "2024-03-09:21:05:00 +08:00",
        "2024-03-09 21:05:00 Asia/Shanghai",
    ];
    same("timestamp", &local, "2024-03-09T08:05:00.000000");
    same("timestamp_tz", &local, "2024-03-09T13:05:00.000000Z");
    same("timestamp", &["2024-03-09 08:05:00.123456789"], "2024-03-09T08:05:00.123456789");
    // Clocks skipped the first and showed the second twice.
    same("timestamp_tz", &["2024-03-10 02:30:00"], "2024-03-10T07:30:00.000000Z");
    same("timestamp_tz", &["2024-11-03 01:30:00"], "2024-11-03T05:30:00.000000Z");
    same("date", &["2024-03-09", "20240309", "2024年3月9日", "2024-03-09:00:00:00"], "2024-03-09");
    for text in ["-0043-03-15", "+10000-01-01", "-infinity"] {
        same("date", &[text], text);
    }
    same("time", &["08:05:00.25", "080500.250"], "08:05:00.250000");
    check("date", &[], &[r#""2023-02-29""#, r#""2024-03-09 08:05:00""#, "19791"]);
    check("timestamp", &[], &[r#""2024-03-09 25:00:00""#, r#""2024-03-09 08:05:00 Mars""#, "1709971500000"]);
    check("time", &[], &[r#""08:05:00+08""#, r#""08:05:00.1234567890""#]);
}

#[test]
fn debeziums_counts_and_bytes_follow_its_schema_or_else_the_declared_type() {
    let decimal = r#""name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"},"#;
    let cases = [
        ("date", "", "-1", r#""1969-12-31""#),
        ("date", "", "-2147483648", r#""-infinity""#),
        ("timestamp", "", "9223372036825200000", r#""infinity""#),
        ("timestamp(3)", "", "-9223372036832400", r#""-infinity""#),
        ("time", "", "86400000000", r#""24:00:00.000000""#),
        ("time", "", "1500", r#""00:00:00.001500""#),
        ("time(3)", "", "1500", r#""00:00:01.500000""#),
        ("timestamp", "", "1709971500250", r#""2024-03-09T08:05:00.250000""#),
        ("timestamp", "", "1709971500250000", r#""2024-03-09T08:05:00.250000""#),
        ("timestamp", "", "63072000000000", r#""1972-01-01T00:00:00.000000""#),
        ("timestamp", "", "-63158400000000", r#""1968-01-01T00:00:00.000000""#),
        ("timestamp", "", "253402300799999999", r#""9999-12-31T23:59:59.999999""#),
        ("timestamp", "", "1709971500250000001", r#""2024-03-09T08:05:00.250000001""#),
        ("timestamp(6)", "", "-1", r#""1969-12-31T23:59:59.999999""#),
        ("timestamp", r#""name":"io.debezium.time.MicroTimestamp","#, "1", r#""1970-01-01T00:00:00.000001""#),
        ("decimal(9,2)", decimal, r#""/wA=""#, "-2.56"),
        ("decimal(9,2)", decimal, "2.50", "2.50"),
        ("decimal(38,2)", decimal, r#""AQAAAAAAAAAA""#, "184467440737095516.16"),
        ("decimal", "", r#"{"scale":1,"value":"GQ=="}"#, "2.5"),
        ("double", "", r#"{"scale":1,"value":"GQ=="}"#, "2.5"),
        ("bigint", "", r#"{"scale":0,"value":"5w=="}"#, "-25"),
        ("decimal", "", r#""NAN""#, r#""NaN""#),
        ("decimal", "", r#""NEGATIVE_INFINITY""#, r#""-Infinity""#),
    ];
    for (ty, described, value, expected) in cases {
        let schema = format!(r#"{{"fields":[{{"field":"after","fields":[{{{described}"field":"v"}}]}}]}}"#);
        let message = format!(r#"{{"schema":{schema},"payload":{{"op":"c","after":{{"v":{value}}}}}}}"#);
        let read = read_as(Format::DebeziumJson, &[("schema.fields.v", ty)], &message);
        assert_eq!(read.as_deref(), Some(expected), "{value} as {ty}");
    }
}

#[test]
fn bytes_are_read_as_their_type_says() {
    check("bytes(hex)", &[(r#""00ff10AB""#, r#""AP8Qqw==""#)], &[r#""AP8Q""#, r#""0""#]);
    check("array<bytes(hex)>", &[(r#"["00ff10",null]"#, r#"["AP8Q",null]"#)], &[]);
    check("bytes(base64)", &[(r#""00ff10AB""#, r#""00ff10AB""#)], &[]);
}
