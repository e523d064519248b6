//! The value table, and text that does not fit it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::JsonObject;
use super::value::{Separator, write_json, write_plain};
use crate::model::sample::{insert, table};
use crate::model::{Datum, Result, Spelling};

/// The value as JSON. Typed access has to agree on whether the text fits.
fn json(ty: &str, text: &str) -> Result<String> {
    let table = table("t", &[("v", ty)]);
    let batch = insert(&table, &[Datum::Text(text.as_bytes())]);
    let row = batch.changes().next().unwrap().after().unwrap();
    let mut out = Vec::new();
    let written = JsonObject::new(&table).write(row, &mut out);
    assert_eq!(row.get(0).is_ok(), written.is_ok(), "{ty} {text:?}");
    written.map(|()| String::from_utf8(out[r#"{"v":"#.len()..out.len() - 1].to_vec()).unwrap())
}

fn scalar(spelling: Spelling, text: &str) -> Option<String> {
    let mut out = Vec::new();
    write_json(spelling, Separator::T, text.as_bytes(), &mut out).map(|()| String::from_utf8(out).unwrap())
}

/// A type, the texts that servers print for one value, and its JSON.
const VALUES: &[(&str, &[&str], &str)] = &[
    ("bool", &["t", "true"], "true"),
    ("bool", &["f", "false"], "false"),
    ("int1", &["255"], "255"),
    ("int8", &["-9007199254740993"], "-9007199254740993"),
    ("numeric", &["0.50", ".50"], "0.50"),
    ("numeric", &["-0.25", "-.25"], "-0.25"),
    ("numeric", &["300"], "300"),
    ("numeric", &[".000000000000000000000000000001"], "0.000000000000000000000000000001"),
    ("numeric", &["NaN"], r#""NaN""#),
    ("numeric", &["-Infinity"], r#""-Infinity""#),
    ("float4", &["0.1", ".100000001"], "0.1"),
    ("float4", &["3.4028235e+38", "3.40282347e+38"], "3.4028235e38"),
    ("float4", &["1e+06", "1000000"], "1000000.0"),
    ("float8", &["0.30000000000000004", ".300000000000000044"], "0.30000000000000004"),
    ("float8", &["1"], "1.0"),
    ("float8", &["-0"], "-0.0"),
    ("float8", &["1e-05", "1.00000000000000008e-05"], "0.00001"),
    ("float8", &["9.999999999999999e+22", "9.99999999999999916e+22"], "1e23"),
    ("float8", &["5e-324", "4.94065645841246544e-324"], "5e-324"),
    ("float8", &["Infinity", "Inf"], r#""Infinity""#),
    ("float8", &["NaN", "Nan"], r#""NaN""#),
    ("bytea", &[r"\xdeadbeef"], r#""3q2+7w==""#),
    ("blob", &["DEADBEEF"], r#""3q2+7w==""#),
    ("bytea", &[r"\x"], r#""""#),
    ("date", &["2024-02-29"], r#""2024-02-29""#),
    ("date", &["0044-03-15 BC"], r#""-0043-03-15""#),
    ("date", &["0001-02-29 BC"], r#""0000-02-29""#),
    ("date", &["5874897-12-31"], r#""+5874897-12-31""#),
    ("date", &["-infinity"], r#""-infinity""#),
    ("time", &["08:05:00.25"], r#""08:05:00.250000""#),
    ("time", &["24:00:00"], r#""24:00:00.000000""#),
    ("time", &["08:05:00.1234567"], r#""08:05:00.123456700""#),
    ("timestamp", &["1969-12-31 23:59:59.9995"], r#""1969-12-31T23:59:59.999500""#),
    ("timestamp", &["294276-12-31 23:59:59.999999"], r#""+294276-12-31T23:59:59.999999""#),
    ("timestamp", &["infinity"], r#""infinity""#),
    ("smalldatetime", &["2024-03-09 08:05:00"], r#""2024-03-09T08:05:00.000000""#),
    (
        "timestamptz",
        &["1890-01-01 00:00:00+00", "1890-01-01 08:05:43+08:05:43", "1889-12-31 20:30:00-03:30"],
        r#""1890-01-01T00:00:00.000000Z""#,
    ),
    (
        "timestamptz",
        &["0001-01-01 00:30:00+01", "0001-12-31 23:30:00+00 BC"],
        r#""0000-12-31T23:30:00.000000Z""#,
    ),
    ("date", &["0000-00-00"], r#""0000-00-00""#),
    ("timestamptz", &["0000-00-00 00:00:00+00", "0000-00-00 00:00:00"], r#""0000-00-00T00:00:00.000000Z""#),
    ("time", &["-838:59:59.5"], r#""-838:59:59.500000""#),
    ("text", &["tab\t\"订单\"\\\u{1}"], r#""tab\t\"订单\"\\\u0001""#),
    ("jsonb", &[r#"{"k": 9007199254740993}"#], r#""{\"k\": 9007199254740993}""#),
    ("int4[]", &["{}"], "[]"),
    ("int4[]", &["{{1,NULL},{3,4}}", "[0:1][-1:0]={{1,NULL},{3,4}}"], "[[1,null],[3,4]]"),
    ("numeric[]", &["{0.5,NaN}", "{.5,NaN}"], r#"[0.5,"NaN"]"#),
    ("text[]", &[r#"{"","NULL",NULL,"a,\"b\"\\","{}",订}"#], r#"["","NULL",null,"a,\"b\"\\","{}","订"]"#),
    ("bytea[]", &[r#"{"\\x00ff"}"#], r#"["AP8="]"#),
    (
        "timestamp[]",
        &[r#"{"0044-03-15 12:00:00 BC",infinity}"#],
        r#"["-0043-03-15T12:00:00.000000","infinity"]"#,
    ),
];

#[test]
fn each_value_has_one_spelling_whichever_server_printed_it() {
    for (ty, texts, expected) in VALUES {
        for text in *texts {
            assert_eq!(json(ty, text).unwrap(), *expected, "{ty} {text}");
        }
    }
}

#[test]
fn text_that_does_not_fit_is_an_error_that_names_table_and_column() {
    let too_deep = format!("{}{}", "{".repeat(100), "}".repeat(100));
    let misfits: &[(&str, &[&str])] = &[
        ("bool", &["", "yes"]),
        ("int4", &["", "-", "01", "+1", "1.5", "1,\"x\":2"]),
        ("numeric", &["", ".", "-", "1.", "1e", "1e+", "00.5", "1.2.3", "$1.50"]),
        ("float8", &["", "1e999", "0x10", "nan"]),
        ("float4", &["1e39"]),
        ("bytea", &[r"\x0", r"\xzz", r"\000"]),
        ("date", &["2023-02-29", "2024-13-01", "24-01-01", "03/09/2024", "2024-03-09 "]),
        ("time", &["24:00:60", "08:60:00", "--08:00:00", "08:05", "08:05:00.", "08:05:00.1234567890"]),
        ("timestamp", &["2024-03-09", "2024-03-09 08:05:00+00"]),
        ("timestamptz", &["2024-03-09 08:05:00", "2024-03-09 08:05:00+8", "2024-03-09 08:05:00+01:02:03:04"]),
        ("int4[]", &["", "1", "{", "{1,}", "{,1}", "{1}}", "{1}{2}", "{x}", "{{1}{2}}", "{\"1", &too_deep]),
    ];
    for (ty, texts) in misfits {
        for text in *texts {
            let error = json(ty, text).expect_err(text).to_string();
            assert!(error.starts_with("column v of table d.s.t holds"), "{error}");
        }
    }
}

#[test]
fn mutated_text_gives_valid_json_or_an_error() {
    const BYTES: &[u8] = b"0123456789+-.:eE \"\\{},[]=xBCN\n";
    let mut random = fastrand::Rng::with_seed(1);
    for (ty, texts, _) in VALUES {
        for _ in 0..300 {
            let mut text: Vec<char> = texts[random.usize(..texts.len())].chars().collect();
            let at = random.usize(..text.len());
            let other = char::from(BYTES[random.usize(..BYTES.len())]);
            match random.u8(..4) {
                0 => text.truncate(at),
                1 => text.insert(at, other),
                2 => drop(text.remove(at)),
                _ => text[at] = other,
            }
            if let Ok(json) = json(ty, &String::from_iter(text)) {
                serde_json::from_str::<serde::de::IgnoredAny>(&json).expect(&json);
            }
        }
    }
}

#[test]
fn short_floats_are_spelled_as_parsing_would_spell_them() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..30_000 {
        let (digits, scale) = (random.u32(1..=17), random.usize(..=17));
        let digits = format!("{:0>1$}", random.u64(..10_u64.pow(digits)), scale + random.usize(..2));
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let text = if scale == 0 { format!("-{whole}") } else { format!("{whole}.{fraction}") };
        let mut shortest = ryu::Buffer::new();
        assert_eq!(scalar(Spelling::Float8, &text).unwrap(), shortest.format(text.parse::<f64>().unwrap()));
        assert_eq!(scalar(Spelling::Float4, &text).unwrap(), shortest.format(text.parse::<f32>().unwrap()));
    }
}

#[test]
fn a_float_with_all_its_digits_reads_back_the_same() {
    let mut random = fastrand::Rng::with_seed(3);
    for value in (0..10_000).map(|_| f64::from_bits(random.u64(..))).filter(|value| value.is_finite()) {
        let spelled = scalar(Spelling::Float8, &format!("{value:.17e}")).unwrap();
        assert_eq!(spelled.parse::<f64>().unwrap().to_bits(), value.to_bits());
        assert_eq!(scalar(Spelling::Float8, &format!("{value:e}")).unwrap(), spelled);
    }
}

#[test]
fn binary_values_of_any_length_are_one_base64_string() {
    let bytes: Vec<u8> = (0..=255).cycle().take(800).collect();
    for bytes in (0..bytes.len()).map(|length| &bytes[..length]) {
        let expected = format!("\"{}\"", BASE64_STANDARD.encode(bytes));
        assert_eq!(scalar(Spelling::Binary, &hex::encode_upper(bytes)).unwrap(), expected);
    }
}

#[test]
fn relayed_json_keeps_its_digits_and_stays_on_one_line() {
    assert_eq!(scalar(Spelling::RawJson, "[1.50,\r\n 1e400]").unwrap(), "[1.50, 1e400]");
    assert_eq!(scalar(Spelling::RawJson, "[1,"), None);
}

#[test]
fn a_relayed_string_loses_its_quotes_and_escapes_as_plain_text() {
    for (json, expected) in [(r#""a b""#, "a b"), (r#""\u8ba2\"""#, "订\""), ("1.50", "1.50")] {
        let mut out = Vec::new();
        write_plain(Spelling::RawJson, json.as_bytes(), &mut out).unwrap();
        assert_eq!(out, expected.as_bytes());
    }
}
