use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value as Json, json};

use super::*;

/// A block as a list of pairs, so that order and repeats show.
fn block(entries: &[Entry]) -> Json {
    entries.iter().map(|entry| json!({ entry.key.as_str(): value(&entry.node) })).collect()
}

fn value(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Text(text) => json!(text),
        Value::List(items) => json!({ "[]": items.iter().map(value).collect::<Json>() }),
        Value::Block(entries) => block(entries),
    }
}

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Json, String> {
    match parse_document(text, &Variables::new(variables).unwrap()) {
        Ok(entries) => Ok(block(&entries)),
        Err(SyntaxError { at, message }) => Err(format!("{}:{}: {message}", at.line, at.column)),
    }
}

fn scalar(text: &str, variables: &[(&str, &str)]) -> Json {
    parse(&format!("key = {text}"), variables).unwrap()[0]["key"].clone()
}

#[test]
fn reads_every_separator_and_comment() {
    let text = "# one\na = 1, b: two // three\nc { d.e = s.t },\n\"f g\".h = [1\n2, \"3\",]\ni =\n  { }";
    let expected = json!([
        {"a": "1"}, {"b": "two"}, {"c": [{"d.e": "s.t"}]}, {"f g.h": {"[]": ["1", "2", "3"]}}, {"i": []}
    ]);
    assert_eq!(parse(text, &[]), Ok(expected.clone()));
    assert_eq!(parse(&format!("{}\r\n", text.replace('\n', "\r\n")), &[]), Ok(expected));
}

#[test]
fn reads_a_job_that_was_put_on_one_line() {
    let expected = json!([{"env": [{"a": "1"}, {"b.c": "X"}, {"d": "two words"}, {"e": [{"f": "g"}]}]}]);
    assert_eq!(parse(r#"env { a = 1 b.c = "X" d = two words e { f = g } }"#, &[]), Ok(expected));
}

#[test]
fn reads_strings() {
    assert_eq!(scalar(r#""a\\.b\t\"\u4e2d\ud83d\ude00 # //""#, &[]), "a\\.b\t\"中😀 # //");
    assert_eq!(scalar("\"\"\"a\\.b\r\n\"c\"\"\"\"", &[]), "a\\.b\n\"c\"");
    assert_eq!(scalar("openGauss@123  # comment", &[]), "openGauss@123");
    assert_eq!(scalar("null", &[]), Json::Null);
    assert_eq!(scalar("\"null\"", &[]), "null");
}

#[test]
fn repeats_stay_apart_until_they_are_merged() {
    let entries =
        parse_document("a { x = 1, y = 1 }\nb = 1\na { y = 2 }\nb = 2", &Variables::new(&[]).unwrap());
    let entries = entries.unwrap();
    assert_eq!(entries.len(), 4);
    assert_eq!(block(&merge_repeats(entries)), json!([{"a": [{"x": "1"}, {"y": "2"}]}, {"b": "2"}]));
}

#[test]
fn fills_in_variables() {
    let variables = [("host", "db"), ("empty", ""), ("tricky", "\" } ${host}"), ("nothing", "null")];
    for (text, expected) in [
        ("${host}", "db"),
        (r#""//"${host}":5432""#, "//db:5432"),
        (r#""${host}/${host:other}""#, "db/db"),
        (r#""${empty:default} ${unset:a:b} <${empty}>""#, "default a:b <>"),
        (r#""${unset} ${""#, "${unset} ${"),
        (r#""${tricky}""#, "\" } ${host}"),
        ("${nothing}", "null"),
        (r#""${table_name:t}_${host}""#, "${table_name:t}_db"),
        ("x_${table_name}", "x_${table_name}"),
        ("${CARGO_PKG_NAME}", "gauss-cdc"),
        (r#""${CARGO_PKG_NAME}""#, "${CARGO_PKG_NAME}"),
    ] {
        assert_eq!(scalar(text, &variables), expected, "{text}");
    }
    assert_eq!(scalar("${?GAUSS_CDC_UNSET}", &[]), Json::Null);
    assert!(Variables::new(&[("table_name", "t")]).is_err());
}

#[test]
fn errors_give_the_place_and_never_the_text() {
    for (text, expected) in [
        ("a {\n  password = \"s3cret\n}", "2:14: this string has no closing quote"),
        ("名 = \"s3\\cret\"", "1:8: this is not a valid escape; write a backslash as \\\\"),
        ("a = \"\\ud83d\"", "1:6: this is not a valid escape; write a backslash as \\\\"),
        ("a {\n b { }", "1:3: this `{` has no closing `}`"),
        ("a = [1, 2", "1:5: this `[` has no closing `]`"),
        ("a = 1 }", "1:7: this `}` closes nothing"),
        ("{ } s3cret", "1:5: there is more text after the job's closing `}`"),
        ("password s3cret", "1:9: expected `=`, `:` or `{` after the option's name"),
        ("url = jdbc:postgresql://h", "1:11: a value that holds this character needs double quotes"),
        ("password =\nuser = x", "2:1: expected a value; one that holds `=` needs double quotes"),
        ("a = ,", "1:5: expected a value"),
        ("a = 1,,", "1:7: expected an option's name"),
        ("a += 1", "1:3: `+=` is not supported; write the whole list"),
        ("include \"x\"", "1:1: `include` is not supported; put the whole job in one file"),
        ("a = ${s3cret", "1:5: this `${` has no closing `}`"),
        ("a = ${s3cret}", "1:5: this variable is not set; pass it with -i name=value, or in the environment"),
    ] {
        assert_eq!(parse(text, &[]), Err(expected.to_owned()), "{text}");
    }
}

#[test]
fn nesting_and_expansion_are_bounded() {
    let nested = |depth| format!("a = {}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(parse(&nested(MAX_DEPTH), &[]).is_ok());
    assert_eq!(parse(&nested(100_000), &[]), Err("1:37: blocks and lists may nest only 32 deep".to_owned()));

    let large = "x".repeat(MAX_BYTES / 4 + 1);
    for text in ["a = \"${v}${v}${v}${v}\"", "a = [${v}, ${v}, ${v}, ${v}]"] {
        assert!(parse(text, &[("v", &large)]).unwrap_err().ends_with("the job exceeds 4 MiB"), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_json_string_reads_back(key in any::<String>(), text in "[^$]*") {
        let document = json!({ key.as_str(): [text] });
        let expected = json!([{ key: { "[]": [text] } }]);
        prop_assert_eq!(parse(&format!("{document:#}"), &[]), Ok(expected));
    }
}
