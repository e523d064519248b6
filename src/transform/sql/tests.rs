use std::sync::Arc;

use chrono_tz::Tz;

use super::sample::compute;
use super::{Depends, Query, Value, functions};
use crate::model::{Column, ColumnType, Spelling, Table, TableName, sample};

const EXAMPLES: &str = include_str!("examples.txt");

/// Each column's name, type and value.
const ROW: &[(&str, &str, Option<&str>)] = &[
    ("i", "int4", Some("7")),
    ("n", "numeric", Some("-.50")),
    ("nan", "numeric", Some("NaN")),
    ("f", "float4", Some(".1")),
    ("name", "text", Some("Joy Ding")),
    ("Mixed Case", "varchar", Some("x")),
    ("nothing", "text", None),
    ("padded", "bpchar", Some("ab   ")),
    ("id", "uuid", Some("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
    ("span", "interval", Some("2 days")),
    ("doc", "jsonb", Some(r#"{"a": [1, 2.50], "b.c": "x\"y", "z": null}"#)),
    ("raw", "bytea", Some(r"\x00ff")),
    ("list", "int4[]", Some("{{2,NULL},{10,9}}")),
    ("d", "date", Some("2024-01-31")),
    ("ts", "timestamp", Some("2024-01-31 13:04:05.25")),
    ("tz", "timestamptz", Some("2024-03-09 20:05:00+00")),
    ("forever", "timestamp", Some("infinity")),
    ("bad", "int4", Some("x")),
    ("loose_number", "", Some("10.5")),
    ("loose_text", "", Some(r#""a\"b""#)),
];

fn table() -> Arc<Table> {
    let typed = sample::table("t", &Vec::from_iter(ROW.iter().map(|&(name, ty, _)| (name, ty))));
    let loose = ColumnType { spelling: Spelling::RawJson, ..ColumnType::new("text", -1) };
    let columns = typed.columns().iter().map(|column| match &*column.ty.name {
        "" => Column::new(&column.name, loose.clone()),
        _ => column.clone(),
    });
    Arc::new(Table::new(TableName::new("d", "s", "t"), columns.collect(), vec![0]))
}

fn outcome(expression: &str) -> Result<String, String> {
    let row = ROW.iter().map(|&(.., value)| value).collect();
    let value = compute(expression, &table(), "Asia/Shanghai", &[row])?.remove(0)?;
    Ok(value.unwrap_or_else(|| "NULL".to_owned()))
}

fn refusal(query: &str) -> String {
    Query::parse(query).unwrap_err()
}

#[test]
fn every_example_gives_its_result() {
    let examples = EXAMPLES.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let wrong = examples.filter_map(|line| {
        let (expression, expected) = line.split_once(" => ").unwrap();
        let outcome = outcome(expression);
        let is_right = match (&outcome, expected.strip_prefix('!')) {
            (Err(error), Some(part)) => error.contains(part),
            _ => outcome.as_deref() == Ok(expected),
        };
        (!is_right).then(|| format!("{line}, but gave {outcome:?}\n"))
    });
    assert_eq!(wrong.collect::<String>().lines().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_manual_lists_every_function() {
    let manual = include_str!("../../../docs/sql.md");
    for name in functions::all().flat_map(|function| function.names) {
        assert!(manual.contains(name), "{name}");
    }
}

#[test]
fn no_arguments_make_a_function_panic_or_show_a_value() {
    let constants = [
        "NULL",
        "''",
        "'%'",
        "'DAY'",
        "'yyyyMMdd'",
        "0",
        "-1",
        "9223372036854775807",
        "-9223372036854775808",
    ];
    let mut arguments = Vec::from_iter(ROW.iter().map(|(name, ..)| format!("`{name}`")));
    arguments.extend(constants.map(str::to_owned));
    let (mut random, mut computed) = (fastrand::Rng::with_seed(1), 0);
    for function in functions::all() {
        for _ in 0..30 {
            let count = random.usize(*function.arity.start()..=6.min(*function.arity.end()));
            let chosen = Vec::from_iter((0..count).map(|_| &*arguments[random.usize(..arguments.len())]));
            let name = function.names[0];
            match outcome(&format!("`{name}`({})", chosen.join(", "))) {
                Ok(_) => computed += 1,
                Err(error) => assert!(!error.contains("Joy") && !error.contains("2024"), "{error}"),
            }
        }
    }
    assert!(computed > 700, "{computed}");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (query, part) in [
        ("SELECT a FROM t JOIN u ON t.a = u.a", "JOIN is not"),
        ("SELECT a FROM t, u", "JOIN is not"),
        ("SELECT * FROM dual LATERAL VIEW OUTER EXPLODE(SPLIT(a, ',')) AS a", "LATERAL VIEW is not"),
        ("SELECT DISTINCT a FROM t", "DISTINCT is not"),
        ("SELECT a FROM t GROUP BY a", "GROUP BY a is not"),
        ("SELECT a FROM t ORDER BY a LIMIT 1", "ORDER BY a LIMIT 1 is not"),
        ("WITH u AS (SELECT 1) SELECT a FROM u", "WITH u"),
        ("SELECT a FROM t UNION SELECT a FROM u", "UNION is not"),
        ("SELECT a FROM (SELECT a FROM t) u", "subquery"),
        ("SELECT a FROM t WHERE a IN (SELECT 1)", "subquery"),
        ("SELECT a FROM t TABLESAMPLE BERNOULLI (1)", "FROM takes only a name"),
        ("SELECT COUNT(*) FROM t", "COUNT is not supported"),
        ("SELECT MD5(a) OVER () FROM t", "MD5(a) OVER () is not"),
        ("SELECT vector_dims(a) FROM t", "VECTOR_DIMS is not supported"),
        ("SELECT MAP('a', 1) FROM t", "MAP is not supported"),
        ("SELECT a + INTERVAL '1' DAY FROM t", "Use DATEADD"),
        ("SELECT a & 1 FROM t", "operator & is not"),
        ("SELECT my_own_thing(a) FROM t", "(UDFs) are not supported"),
        ("SELECT uper(a) FROM t", "Did you mean UPPER?"),
        ("SELECT LEFT(a) FROM t", "LEFT takes 2 arguments, not 1"),
        ("SELECT a FROM t WHERE ts > DATEADD(NOW(), -1)", "WHERE cannot use NOW"),
        ("SELECT a FROM t WHERE", "Expected: an expression"),
        ("SELECT CASE WHEN a THEN 1 FROM t", "Expected: END"),
        ("SELECT FROM t", "Expected"),
        ("SELECT 'a FROM t", "Unterminated"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("DELETE FROM t", "one statement"),
        ("", "one statement"),
    ] {
        assert!(refusal(query).contains(part), "{query}: {}", refusal(query));
    }
}

#[test]
fn a_query_may_be_long_but_not_deep() {
    let list = Vec::from_iter((0..50_000).map(|number| number.to_string())).join(",");
    assert_eq!(outcome(&format!("i IN ({list})")).unwrap(), "t");
    assert_eq!(outcome(&format!("{}i = 7", "i = 0 OR ".repeat(3000))).unwrap(), "t");
    assert_eq!(outcome(&format!("i{}", " + 1.0".repeat(120))).unwrap(), "127.0");
    assert!(refusal(&format!("SELECT 1{}", "+1".repeat(9000))).contains("128 levels"));
    assert!(refusal(&format!("SELECT 1{}", "+1".repeat(100_000))).contains("10000 names"));
    assert!(refusal(&format!("SELECT 1 ORDER BY 1{}", "+1".repeat(9990))).contains("ORDER BY"));
    for opening in
        ["(", "NOT ", "- ", "CAST(", "CEIL(", "TRIM(", "ARRAY(", "POSITION(", "CASE WHEN ", "DATE(", "ARRAY<"]
    {
        for depth in [40, 3000] {
            refusal(&format!("SELECT {}", opening.repeat(depth)));
        }
    }
}

#[test]
fn a_step_says_what_each_column_is_made_of() {
    let query = "select T.NAME as who, i + 1, cast(n as decimal(5, 1)) n, uuid() u, rand(1) r from fake t where i > 0";
    let step = Query::parse(query).unwrap().step(&table(), Tz::UTC, false).unwrap();
    let columns = step.columns.iter().map(|(column, value)| match value {
        Value::Input(index) => format!("{} is column {index}", column.name),
        Value::Computed(it) => {
            format!("{} {:?} {:?} {:?} {}", column.name, column.data_type(), it.inputs, it.depends, it.text)
        }
    });
    let expected = [
        "who is column 4",
        r#"i + 1 Int [0] OnRow (+ "i" 1) in UTC"#,
        r#"n Decimal { precision: 5, scale: 1 } [1] OnRow (CAST "n" DECIMAL(5, 1)) in UTC"#,
        "u String [] OnMoment (UUID) in UTC",
        "r Double [] OnRow (RAND 1) in UTC",
    ];
    assert_eq!(columns.collect::<Vec<_>>(), expected);
    assert_eq!(step.filter.map(|filter| (filter.inputs, filter.depends)), Some((vec![0], Depends::OnRow)));
}

#[test]
fn every_mistake_of_a_query_is_told_at_once() {
    let query = Query::parse("SELECT nmae, name + 1 FROM t WHERE i").unwrap();
    let error = query.step(&table(), Tz::UTC, false).err().unwrap().to_string();
    for part in ["did you mean name?", "+ takes numbers", "WHERE takes BOOLEAN, not i (INT)"] {
        assert!(error.contains(part), "{error}");
    }
}
